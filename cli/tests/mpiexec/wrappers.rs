//! mpicc and mpicxx.

use crate::harness::{Outcome, shell};

/// Runs a script with an install tree, whose path is replaced by `P` in the output.
fn installed(tree: &str, script: &str) -> Outcome {
    shell(&format!(
        r#"tree="$(pwd -P)/{tree}"; mkdir -p "$tree"/{{bin,lib,include}}; ln -L bin/convoy "$tree/bin/convoy"
        for name in mpicc mpicxx; do ln -s "$tree/bin/convoy" bin/$name; done
        {{ {script}; }} | sed "s|$tree|P|g""#
    ))
}

#[test]
fn build_tools_get_their_answers() {
    let link = "-LP/lib -Wl,-rpath,P/lib -lmpi_abi";
    for (command, answer) in [
        ("mpicc -show", format!("cc -IP/include {link}")),
        ("mpicxx --showme a.cc", format!("c++ -IP/include a.cc {link}")),
        ("mpicc -show -c a.c", "cc -IP/include -c a.c".into()),
        ("mpicc -compile-info", "cc -IP/include".into()),
        ("mpicc -link-info", format!("cc -IP/include {link}")),
        ("mpicc --showme:compile", "-IP/include".into()),
        ("mpicc -showme:link", link.into()),
        ("mpicc --showme:libdirs", "P/lib".into()),
        ("mpicc --showme:version", format!("Convoy {}", env!("CARGO_PKG_VERSION"))),
        ("OMPI_CC='ccache gcc' MPICH_CC=x mpicc --showme:command", "ccache gcc".into()),
        ("CONVOY_CXX=a OMPI_CXX=b mpicxx --showme:command", "a".into()),
        ("MPICH_CC=x mpicc -cc=y --showme:command", "y".into()),
        ("CONVOY_CC='echo ran' mpicc -v", "ran -IP/include -v".into()),
    ] {
        installed("tree", command).prints(&format!("{answer}\n"));
    }
    installed("tree", "mpicc --showme:colour").ends(1, &["ask for compile"]);
    installed("tree", "CONVOY_CC=nonesuch mpicc a.c")
        .ends(1, &["cannot run nonesuch", "CONVOY_CC"]);
}

#[test]
fn a_wrapper_that_is_its_own_compiler_says_so() {
    for setting in ["MPICH_CC=mpicc", "OMPI_CC='env mpicc'", "CONVOY_CC='sh hidden'"] {
        let script = format!("echo 'exec mpicc \"$@\"' >hidden; {setting} mpicc a.c");
        installed("tree", &script).ends(1, &["runs this wrapper again", "MPICH_CC"]);
    }
}

#[test]
fn programs_build_and_run_from_any_prefix() {
    let script = r#"echo 'int answer(void);' >"$tree/include/mpi.h"
        echo 'int answer(void) { return 42; }' | cc -shared -fPIC -xc - -o "$tree/lib/libmpi_abi.so"
        printf '#include <mpi.h>\nint main(void) { return answer(); }\n' >a.c
        mpicc -Werror -c a.c && mpicc a.o -o direct; ./direct; echo $?
        eval "$(mpicc -show a.c -o shown)"; ./shown; echo $?"#;
    for tree in ["plain", "with blank, and comma"] {
        installed(tree, script).prints("42\n42\n");
    }
}
