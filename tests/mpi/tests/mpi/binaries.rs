//! Binaries built for MPICH and for Open MPI, and our copies of their ABIs against the real ones.

use convoy_abi::{Constant, mpich, openmpi, standard};

use crate::harness::{Script, is_installed, peers};

/// Leaves a test unless both peers and our libraries for them are here.
const PEERS: [(&str, &[Constant], usize); 2] = [
    ("mpich", mpich::CONSTANTS, size_of::<mpich::Status>()),
    ("openmpi", openmpi::CONSTANTS, size_of::<openmpi::Status>()),
];

fn script(text: &str) -> Script {
    Script::new(peers::prelude() + text)
}

/// A program whose ranks make these checks.
fn checking(checks: &str) -> String {
    format!("#include \"check.h\"\nCASE(all) {{ char name[256]; int length; {checks} }}")
}

#[test]
fn constants_and_statuses_are_those_of_the_peers_headers() {
    require_peers!();
    for (peer, constants, status_size) in PEERS {
        assert!(constants.len() > 200);
        let check = |constant: &Constant| {
            let (name, value) = (constant.full_name(), constant.value);
            format!("CHECK({name} == ({})({value}LL));\n", constant.c_type)
        };
        let mut checks: String = constants.iter().map(check).collect();
        checks += &format!("CHECK_EQ(sizeof(MPI_Status), {status_size});");
        let text = format!("peer_cc {peer} checks.c -o checks; mpiexec -n 1 ./checks all");
        script(&text).file("checks.c", &checking(&checks)).run().passes(1);
    }
}

#[test]
fn each_predefined_datatype_is_the_one_that_the_header_names() {
    require_peers!();
    let is_datatype =
        |constant: &&Constant| standard::DATATYPES.contains(&(constant.value as usize));
    let datatypes = standard::CONSTANTS.iter().filter(|it| it.c_type == "MPI_Datatype");
    let check = |name: String| {
        let known_as = match name.as_str() {
            "MPI_LONG_LONG" => "MPI_LONG_LONG_INT",
            "MPI_C_FLOAT_COMPLEX" => "MPI_C_COMPLEX",
            other => other,
        };
        format!(
            "\n#ifdef {name}\nMPI_Type_get_name({name}, name, &length);
            CHECK(!strcmp(name, \"{known_as}\"));\n#endif\n"
        )
    };
    let checks: String =
        datatypes.filter(is_datatype).map(Constant::full_name).map(check).collect();
    let text = "for peer in mpich openmpi; do
        peer_cc $peer checks.c -o checks; mpiexec -n 1 ./checks all; done";
    script(text).file("checks.c", &checking(&checks)).run().passes(2);
}

#[test]
fn open_mpis_handles_have_the_integers_of_its_fortran_header() {
    require_peers!();
    let text = r##"sed -nE 's/ *parameter \((MPI_\w+)=([0-9]+)\)/#ifdef \1\nSAME(\1, \2);\n#endif/p' \
            "$PEERS"/openmpi/include/mpif-{,io-}handles.h >handles.h
        (($(grep -c SAME handles.h) > 100))
        peer_cc openmpi checks.c -o checks; mpiexec -n 1 ./checks all"##;
    let kinds = "Comm Errhandler File Group Info Message Op Request Session Win".split(' ');
    let choice = |function| -> String {
        kinds.clone().map(|kind| format!(", MPI_{kind}: MPI_{kind}_{function}")).collect()
    };
    let checks = format!(
        "\n#define SAME(x, number) CHECK_EQ(_Generic(x, MPI_Datatype: MPI_Type_c2f{})(x), number); \
        CHECK(_Generic(x, MPI_Datatype: MPI_Type_f2c{})(number) == x)\n#include \"handles.h\"\n",
        choice("c2f"),
        choice("f2c")
    );
    script(text).file("checks.c", &checking(&checks)).run().passes(1);
}

#[test]
fn we_export_what_the_peers_headers_name_at_the_peers_sizes() {
    require_peers!();
    let text = r#"objects() { nm -DS --defined-only "$@" | awk '$3 ~ /[BDR]/ { print $4, $2 }' | sort -u; }
        names() { nm -D --defined-only -j "$1" | sort; }
        for pair in mpich:libmpi.so.12 openmpi:libmpi.so.40; do
            peer=$PEERS/${pair%:*} library=lib/${pair#*:}
            join <(objects "$PREFIX/$library") <(objects "$peer/$library" "$peer"/lib/libmpi{fort,_mpifh}.so 2>/dev/null) |
                awk '$2 != $3 { print "wrong size:", $0 } END { if (NR < 3) print "compared too few" }'
            cc -E -dD -DMPICH_SUPPRESS_PROTOTYPES -I"$peer/include" "$peer/include/mpi.h" |
                grep -oE '\b(P?MPI_|OMPI_C_|ompi_mpi_|ompi_request_|ompi_message_)\w+' | sort -u |
                grep -v '^MPI_.*_FN' >declared # macros in C, and symbols only for other Fortran compilers
            names "$peer/$library" | comm -12 - declared | comm -23 - <(names "$PREFIX/$library")
        done"#;
    script(text).run().prints("");
}

#[test]
fn a_binary_runs_on_convoy_against_its_rpath() {
    require_peers!();
    // A program that is not position-independent gets its own copies of Open MPI's objects.
    let text = "for peer in mpich openmpi; do for kind in '-fPIC -pie' '-fno-pic -no-pie'; do
        peer_cc $peer $kind $REPOSITORY/tests/c/peers.c -o program; mpiexec -n 3 ./program everything
    done; done";
    script(text).run().passes(12);
}

#[test]
fn and_so_it_does_on_other_hosts_and_under_srun() {
    require_peers!();
    require_root!("the test cluster");
    let text = r#"unset CONVOY_MCA_btl_tcp_if_include
        for peer in mpich openmpi; do peer_cc $peer "$REPOSITORY/tests/c/peers.c" -o $peer; done
        "$REPOSITORY/ci/test-cluster" --slurm bash -ec 'for peer in mpich openmpi; do
            mpiexec --host node0,node1 ./$peer everything
            mpiexec --host node0,node1 --abi $peer env ./$peer everything
            (eval "$(convoy env --abi $peer)"; srun -N2 -n2 --mpi=pmi2 ./$peer everything)
        done'"#;
    script(text).run().passes(12);
}

#[test]
fn mpi_is_found_behind_another_library() {
    require_peers!();
    let text = r#"peer_cc openmpi -shared -fPIC -Dmain=run "$REPOSITORY/tests/c/peers.c" -o libinner.so
        echo 'int run(int, char **); int main(int n, char **words) { return run(n, words); }' >outer.c
        cc outer.c -o outer -L. -linner -Wl,-rpath,\$ORIGIN,--allow-shlib-undefined
        mpiexec -n 2 ./outer everything"#;
    script(text).run().passes(2);
}

#[test]
fn a_script_that_drops_the_auditor_is_told_that_it_is_not_on_convoy() {
    require_peers!();
    require_root!("the test cluster");
    for peer in ["mpich", "openmpi"] {
        let text = format!(
            "peer_cc {peer} $REPOSITORY/tests/c/peers.c -o program
            echo 'unset LD_AUDIT; ./program everything' >script
            if mpiexec -n 2 sh script >said 2>&1; then exit 1; fi
            grep -q 'running on another MPI library than Convoy' said || cat said
            mpiexec -n 2 --abi {peer} sh script"
        );
        script(&text).run_on_cluster(1).passes(2);
    }
}

#[test]
fn a_binary_needs_no_flag_under_a_wrapper() {
    require_peers!();
    let tools = ["numactl", "time", "gdb", "valgrind", "strace", "perf"];
    require!(tools.into_iter().all(is_installed), "install {}", tools.join(", "));
    let text = r#"printf '%s\n' '#!/bin/sh' 'name=gram; "$(dirname "$0")/pro$name" "$2"' >hiding; chmod +x hiding
        cpus=$(taskset -pc $$ | cut -d' ' -f6)
        for peer in mpich openmpi; do
            peer_cc $peer "$REPOSITORY/tests/c/peers.c" -o program
            for wrapper in 'env LD_PRELOAD=libm.so.6' nice "taskset -c $cpus" "numactl -C +0" 'stdbuf -oL' \
                'time -o /dev/null' 'gdb -q -batch -return-child-result -ex run --args' 'valgrind -q --tool=none' \
                'strace -o /dev/null' 'perf stat -e task-clock -o /dev/null'; do
                [[ $(mpiexec -n 2 $wrapper ./program everything 2>said | grep -c passed) == 2 ]] || cat said - <<<"$wrapper"
            done
            mpiexec -n 2 ./hiding - everything
        done"#;
    script(text).run().passes(4);
}

#[test]
fn valgrind_sees_a_binarys_heap_or_says_what_it_needs() {
    require_peers!();
    require!(is_installed("valgrind"), "valgrind is missing");
    // It only reads past the block, since a write would damage a heap that Valgrind does not watch.
    let overrun = "#include <mpi.h>
        #include <stdlib.h>
        int main(void) { MPI_Init(0, 0); int *ten = malloc(40), past = ten[10]; return MPI_Finalize(); }";
    let text = r#"peer_cc mpich -O0 overrun.c -o program
        echo 'valgrind ./program' >script
        findings() { mpiexec -n 1 "${@:2}" 2>&1 | grep -oE "$1|give mpiexec --abi" | xargs; }
        the_read='0 bytes after a block of size 40|SUMMARY: 1 errors'
        findings "$the_read" valgrind ./program
        findings "$the_read" --abi mpich sh script
        findings 'a block of size 40' sh script"#;
    let found = "0 bytes after a block of size 40 SUMMARY: 1 errors\n";
    let outcome = script(text).file("overrun.c", overrun).run();
    outcome.prints(&[found, found, "give mpiexec --abi\n"].concat());
}

#[test]
fn a_binary_under_a_wrapper_that_clears_the_environment_is_refused() {
    require_peers!();
    let text = r#"peer_cc mpich "$REPOSITORY/tests/c/peers.c" -o program
        mpiexec -n 2 -genvnone ./program everything; mpiexec -n 2 env -i ./program everything"#;
    let outcome = script(text).run();
    assert_eq!(outcome.ends(126, &["would have that load its own MPI"]).stdout, "passed\npassed\n");
}

#[test]
fn a_library_that_is_opened_later_gets_convoy_too_by_any_of_its_names() {
    require_peers!();
    let opener = r#"#include <dlfcn.h>
        int main(int count, char **words) {
            if (!dlopen(words[1], RTLD_NOW) || dlopen("./libmpi.so.12", RTLD_NOW)) return 9;
            int (*run)(int, char **) = dlsym(dlopen("./libinner.so", RTLD_NOW), "run");
            return run(count - 1, words + 1);
        }"#;
    let text = r#"cc opener.c -o opener -ldl
        peer_cc openmpi -shared -fPIC -Dmain=run "$REPOSITORY/tests/c/peers.c" -o libinner.so
        for first in libm.so.6 "$PEERS/openmpi/lib/libmpi.so"; do mpiexec -n 2 ./opener "$first" everything; done"#;
    script(text).file("opener.c", opener).run().passes(4);
}

#[test]
fn a_binary_with_a_sanitizer_or_a_greedy_allocator_needs_no_flag() {
    require_peers!();
    let text = r#"export ASAN_OPTIONS=detect_leaks=0 LSAN_OPTIONS=detect_leaks=0
        build() { peer_cc openmpi "$REPOSITORY/tests/c/peers.c" -o program "$@"; }
        echo ./program everything >script
        build -fsanitize=address
        for command in './program everything' 'sh script' '--abi openmpi sh script'; do mpiexec -n 1 $command; done
        build -fsanitize=leak; mpiexec -n 1 nice ./program everything
        echo '__thread char cache[4096]; char *get(void) { return cache; }' >greedy.c
        cc -shared -fPIC -ftls-model=initial-exec greedy.c -o libgreedy.so
        build -Wl,--no-as-needed "$PWD/libgreedy.so"; mpiexec -n 1 sh script"#;
    script(text).run().passes(5);
}

#[test]
fn two_abis_in_one_process_are_refused() {
    require_peers!();
    let build = "peer_cc mpich $REPOSITORY/tests/c/peers.c -o program\n";
    let run = |launch: &str| script(&format!("{build}{launch} ./program everything")).run();
    run("mpiexec -n 1 --abi openmpi")
        .ends(126, &["it needs libmpi.so.12", "--abi names the openmpi"]);
    run("LD_PRELOAD=$PREFIX/lib/libmpi.so.12:$PREFIX/lib/libmpi.so.40")
        .ends(mpich::ERR_OTHER, &["two MPI libraries", "libmpi.so.12", "libmpi.so.40"]);
}

#[test]
fn an_abi_that_convoy_lacks_is_refused() {
    let text = "echo 'int main(void) {}' >empty.c
        cc -shared empty.c -o libmpi.so.20 -Wl,-soname,libmpi.so.20
        cc empty.c -o program -Wl,--no-as-needed libmpi.so.20
        mpiexec -n 1 --abi lam true || mpiexec -n 1 ./program || mpiexec -n 1 nice ./program";
    Script::new(text).run().ends(
        126,
        &["there is no ABI \"lam\"", "libmpi.so.20, whose ABI Convoy lacks", "it is given"],
    );
}
