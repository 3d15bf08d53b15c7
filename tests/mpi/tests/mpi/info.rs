//! `convoy info`, the page that it makes, and `--report-transports`.

use crate::harness::Script;

#[test]
fn the_reference_page_is_current() {
    let script = "convoy info --markdown | diff - $REPOSITORY/docs/parameters.md ||
        echo 'run: convoy info --markdown >docs/parameters.md'";
    Script::new(script).run().prints("");
}

#[test]
fn a_parameter_shows_its_value_default_origin_and_help() {
    let script = Script::new("convoy info --param btl_vader_eager_limit");
    let outcome = script.file(".convoy/mca-params.conf", "\nbtl_sm_eager_limit = 2k\n").run();
    let shown = outcome.output().split_whitespace().collect::<Vec<_>>().join(" ");
    for words in [
        "btl_sm_eager_limit = \"2048\"",
        "mca-params.conf:2",
        "Default \"",
        "waiting for its receiver",
    ] {
        assert!(shown.contains(words), "{words:?} is not in {shown:?}");
    }
}

#[test]
fn parameters_are_chosen_by_change_by_level_and_by_component() {
    let names = |options: &str| {
        let script =
            format!("OMPI_MCA_btl=self,tcp convoy info {options} | sed -n 's/ = .*//p' | xargs");
        Script::new(script).run().output().to_owned()
    };
    assert_eq!(names("--changed"), "btl btl_tcp_if_include\n");
    assert_eq!(names("--param btl sm --level 3"), "btl_sm_single_copy_mechanism\n");
    assert!(names("").contains("mpi_param_check") && !names("").contains("btl_sm_ring_size"));
    assert!(names("--all").contains("btl_sm_ring_size"));
}

#[test]
fn json_holds_the_same() {
    let script = r#"convoy info --json --changed | python3 -c '
import json, sys
[it] = json.load(sys.stdin)["parameters"]
print(it["name"], it["value"], repr(it["default"]), it["origin"])'"#;
    Script::new(script).run().prints(
        "btl_tcp_if_include lo '' the environment variable CONVOY_MCA_btl_tcp_if_include\n",
    );
}

#[test]
fn mistakes_are_named() {
    Script::new("convoy info --param btl_sm_eager_limt")
        .run()
        .ends(1, &["the nearest is `btl_sm_eager_limit`"]);
    Script::new("convoy info --level 12").run().ends(1, &["a level is 1 to 9"]);
    Script::new("CONVOY_MCA_btl_sm_ring_size=big convoy info")
        .run()
        .ends(1, &["btl_sm_ring_size", "big"]);
}

#[test]
fn a_command_that_is_found_on_path_finds_its_plugins_and_files() {
    let text = r#"mkdir -p tree/{bin,etc}; cp "$PREFIX/bin/convoy" tree/bin; ln -s "$PREFIX/lib" tree
        echo 'btl_sm_eager_limit = 2k' >tree/etc/convoy-mca-params.conf
        PATH=$PWD/tree/bin:$PATH; convoy info --changed | grep -c 'btl_sm_eager_limit = "2048"'
        diff <(ls tree/lib/convoy | grep -c mca_btl_verbs) <(convoy info | grep -c '^  btl verbs')"#;
    Script::new(text).run().prints("1\n");
}

#[test]
fn a_mistyped_variable_is_named_and_no_other() {
    for (typed, meant) in [
        ("CONVOY_MCA_blt", "btl"),
        ("CONVOY_MAC_btl", "CONVOY_MCA_btl"),
        ("CONVOY_BTL_TCP_IF_INCLUDE", "CONVOY_MCA_btl_tcp_if_include"),
        ("ompi_mca_coll", "CONVOY_MCA_coll"),
        ("CONVOY_AIB", "CONVOY_ABI"),
    ] {
        let hint = format!("{typed}; the nearest name is {meant}\n");
        Script::new(format!("{typed}=x convoy info")).run().ends(0, &[&hint]);
    }
    Script::new("CONVOY_CC=cc OMPI_CC=cc MY_BTL=x convoy info >/dev/null").run().prints("");
}

#[test]
fn scripts_get_convoys_answers_from_the_peers_commands() {
    let version = env!("CARGO_PKG_VERSION");
    for (question, answer) in [
        ("ompi_info --version", format!("Convoy v{version}")),
        ("ompi_info | grep 'MPI API:'", "MPI API: 5.0.0".into()),
        ("ompi_info | grep -o 'MPI_THREAD_MULTIPLE: yes'", "MPI_THREAD_MULTIPLE: yes".into()),
        ("ompi_info | grep 'MCA btl: tcp'", format!("MCA btl: tcp (Component v{version})")),
        ("ompi_info | grep -ic ucx || true", "0".into()),
        (
            "ompi_info --parsable --all | grep mpi_built_with_cuda_support:value",
            "mca:mpi:base:param:mpi_built_with_cuda_support:value:true".into(),
        ),
        (
            "ompi_info -parsable --param btl tcp --level 9 | grep if_include",
            "mca:btl:tcp:param:btl_tcp_if_include:value:lo".into(),
        ),
        ("ompi_info --param pml ucx", String::new()),
        ("ompi_info --path libdir --parsable | sed s,$PREFIX,P,", "path:libdir:P/lib".into()),
        ("OMPI_CC=clang ompi_info -c | grep ' C compiler:'", "C compiler: clang".into()),
        ("mpichversion --version", format!("MPICH Version:      Convoy {version}")),
        ("MPICH_CC=clang mpichversion | grep CC:", "MPICH CC:           clang".into()),
    ] {
        assert_eq!(Script::new(question).run().output().trim(), answer, "{question}");
    }
    Script::new("ompi_info --path lib").run().ends(1, &["there is no path `lib`"]);
    Script::new("mpichversion --colour").run().ends(1, &["there is no option `--colour`"]);
}

#[test]
fn the_transport_of_each_pair_of_hosts_is_reported() {
    require_root!("the test cluster");
    let script =
        "mpiexec --report-transports --host node0:2,node1:2 --bind-to none ./jobs exchange 4";
    Script::new(script).program("jobs").run_on_cluster(2).ends(
        0,
        &[
            "node0 -> node0: sm (2 pairs of ranks)",
            "node0 -> node1: tcp over eth0 (10.77.0.1) (4 pairs of ranks)",
            "node1 -> node0: tcp over eth0 (10.77.0.2) (4 pairs of ranks)",
        ],
    );
}
