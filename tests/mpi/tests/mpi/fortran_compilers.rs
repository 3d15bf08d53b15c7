//! Fortran compilers other than the one that built the installation. These tests need only that
//! one, and `ci/toolchains` runs the real ones.

use crate::fortran::{NO_FORTRAN, has_fortran};
use crate::harness::Script;

/// Makes `./other`, which is gfortran under another version and logs each build of the modules.
fn with_another_compiler(text: &str) -> Script {
    let other = r#"#!/bin/bash
        [[ $1 != --version ]] || exec echo "${VERSION:-Other Fortran 1}"
        [[ $* != *convoy_modules.F90* ]] || echo built >>"$HOME/builds"
        exec gfortran "$@""#;
    Script::new(format!("chmod +x other; export CONVOY_FC=./other\n{text}")).file("other", other)
}

#[test]
fn the_modules_are_built_once_for_each_compiler() {
    require!(has_fortran(), "{NO_FORTRAN}");
    let text = r#"for name in f08 module; do mpifort -c "$REPOSITORY/tests/fortran/$name.f90" & jobs+=($!); done
        for job in "${jobs[@]}"; do wait $job; done
        for name in f08 module; do mpifort $name.o -Wl,-z,execstack -o $name; mpiexec -n 2 ./$name; done
        [[ $(mpifort --showme:compile) == "-I$HOME/.cache/convoy/fortran/"*" -I$PREFIX/include" ]]
        cat builds"#;
    with_another_compiler(text).run().prints(&("passed\n".repeat(4) + "built\n"));
}

#[test]
fn a_wrapper_that_is_its_own_compiler_does_not_wait_for_its_own_modules() {
    require!(has_fortran(), "{NO_FORTRAN}");
    Script::new("OMPI_FC=mpif90 mpifort a.f90").run().ends(1, &["runs this wrapper again"]);
}

#[test]
fn a_new_version_or_a_damaged_cache_has_them_built_again() {
    require!(has_fortran(), "{NO_FORTRAN}");
    // Small modules stand for the real ones, which take seconds to build.
    let text = r#"mkdir -p tree/{bin,include}; cp "$PREFIX/bin/convoy" tree/bin/mpifort; touch tree/include/mpif.h
        printf 'module %s\nend module\n' mpi mpi_ext >tree/include/convoy_modules.F90
        builds() { tree/bin/mpifort -show >/dev/null; wc -l <builds; }
        builds; builds
        rm .cache/convoy/fortran/*/mpi_ext.mod; builds
        VERSION='Other Fortran 2' builds
        echo '! A later release.' >>tree/include/convoy_modules.F90; builds"#;
    with_another_compiler(text).run().prints("1\n1\n2\n3\n4\n");
}

#[test]
fn the_installations_own_compiler_needs_no_cache() {
    require!(has_fortran(), "{NO_FORTRAN}");
    Script::new("mpifort -show >/dev/null; [[ ! -e .cache ]]").run().prints("");
}

#[test]
fn without_a_cache_the_installed_modules_are_tried() {
    require!(has_fortran(), "{NO_FORTRAN}");
    let text = r#"touch file
        XDG_CACHE_HOME=$PWD/file mpifort "$REPOSITORY/tests/fortran/f08.f90" 2>said
        grep -c 'no modules were built for this compiler: cannot write in .*XDG_CACHE_HOME' said
        mpiexec -n 2 ./a.out"#;
    with_another_compiler(text).run().prints("1\npassed\npassed\n");
}

#[test]
fn descriptors_are_read_or_refused() {
    require!(has_fortran(), "{NO_FORTRAN}");
    let text = "for case in flangs_are_read unknown_ones_are_refused; do mpiexec -n 2 ./descriptors $case; done";
    Script::new(text).program("descriptors").run().passes(4);
}
