//! The command line, and what ranks find in their environment.

use crate::harness::shell;

#[test]
fn ranks_get_both_launchers_variables() {
    shell(
        "mpiexec -H localhost:4 -n 1 true : -n 1 printenv OMPI_COMM_WORLD_{RANK,SIZE,LOCAL_RANK,LOCAL_SIZE,NODE_RANK} \
            OMPI_UNIVERSE_SIZE PMI_{RANK,SIZE} MPI_LOCAL{RANKID,NRANKS} | xargs",
    )
    .prints("1 2 1 2 1 4 1 2 1 2\n");
}

#[test]
fn variables_go_to_the_job_or_to_one_program() {
    shell(
        r#"show=(sh -c 'echo $PMI_RANK $A $B $C $D $E')
        mpiexec -x A=a=a -genv B b -genv C=c -env D d -n 1 "${show[@]}" : -x E=e -n 1 "${show[@]}" | sort"#,
    )
    .prints("0 a=a b c d\n1 a=a b c e\n");
    shell("mpiexec -x UNSET -n 1 true").ends(0, &["UNSET is not set"]);
}

#[test]
fn what_follows_the_program_is_its_own() {
    shell(r#"mpiexec --np=1 --allow-run-as-root --oversubscribe -- printf '<%s>' -n --help '' 'a b' $'\xff' | tr '\377' X"#)
        .prints("<-n><--help><><a b><X>");
}

#[test]
fn an_application_file_holds_a_program_a_line() {
    shell("mkdir sub; printf '%s\\r\\n' '# job' '-n 1 echo \"a  b\"' '' '-n 1 -wdir sub sh -c \"basename $PWD\" # x' >app
        mpiexec --app app | sort")
        .prints("a  b\nsub\n");
}

#[test]
fn parameters_come_from_every_source() {
    let job = "-H localhost -n 2 true";
    let refusal = ["without oversubscribing"];
    shell(&format!("mpiexec --mca rmaps_base_oversubscribe 0 {job}")).ends(1, &refusal);
    shell(&format!("OMPI_MCA_rmaps_base_oversubscribe=no mpiexec {job}")).ends(1, &refusal);
    shell(&format!("OMPI_MCA_rmaps_base_oversubscribe=no mpiexec --oversubscribe {job}"))
        .prints("");
    shell(&format!("mpiexec --mca routed_radix banana {job}"))
        .ends(1, &["routed_radix", "banana", "--mca"]);
    shell("echo '-x FROM=file' >tune; mpiexec --tune tune -mca pml ob1 -n 1 printenv FROM CONVOY_COMMAND_LINE_MCA")
        .prints("file\n3:pml3:ob1\n");
}

#[test]
fn mistakes_are_explained() {
    for (arguments, complaint) in [
        ("", "no program"),
        ("-n 2", "no program"),
        ("-n 1 true : -n 1", "no program"),
        ("-n", "-n needs N"),
        ("-n 0 true", "from 1 to"),
        ("-n 99999999999 true", "from 1 to"),
        ("-n two true", "\"two\""),
        ("--hostfiel h true", "did you mean --hostfile?"),
        ("--tag-output=yes true", "takes no value"),
        ("--bind-to cor true", "package, numa, core"),
        ("--map-by ppr:2 true", "ppr:N:OBJECT"),
        ("--map-by slot:PE=9999 -n 1 true", "9999 CPUs"),
        ("--host -oProxyCommand=x true", "not a host name"),
        ("--host 'a;b' true", "not a host name"),
        ("--host 'n[0-1]' true", "give a range to -hosts-group"),
        ("--hostfile missing true", "cannot read the hostfile missing"),
        ("--hostfile /dev/zero true", "past the limit"),
        ("--app /dev/null", "/dev/null names no program"),
        ("--timeout soon true", "seconds"),
        ("-x =1 true", "needs a name"),
    ] {
        shell(&format!("mpiexec {arguments}")).ends(1, &["mpiexec: ", complaint]);
    }
}

#[test]
fn help_fits_and_the_manual_has_every_option() {
    let help = shell("mpiexec --help").stdout;
    let manual = include_str!("../../../docs/mpiexec.md");
    assert!(help.lines().all(|line| line.len() <= 100));
    let lines = help.lines().filter(|line| line.starts_with("  -"));
    let names =
        lines.flat_map(|line| line.split_whitespace().take_while(|word| word.starts_with('-')));
    for name in names.map(|name| name.trim_end_matches(',')) {
        assert!(
            manual.contains(&format!("`{name}`")) || manual.contains(&format!("`{name} ")),
            "{name}"
        );
    }
    shell("mpiexec --version | cut -d' ' -f1,2").prints("mpiexec (Convoy)\n");
}
