//! The programs in `tests/fortran`, one for each of Fortran's three interfaces.

use crate::harness::{FABRICS, Script, peers, prefix};

const NO_FORTRAN: &str = "Convoy was built without gfortran, or with FORTRAN=no";

fn has_fortran() -> bool {
    prefix().join("include/mpi_f08.mod").exists()
}

#[track_caller]
fn passes(source: &str, flags: &str) {
    require!(has_fortran(), "{NO_FORTRAN}");
    let script = format!(
        "mpifort -O2 {flags} $REPOSITORY/tests/fortran/{source} -o program
        for fabric in {}; do mpiexec -n 3 --mca btl self,$fabric ./program; done",
        FABRICS.join(" ")
    );
    Script::new(script).run().passes(3 * FABRICS.len());
}

#[test]
fn the_header() {
    // It has no interfaces, so the compiler warns of buffers of several types.
    passes("header.f", "-w");
}

#[test]
fn the_module_mpi() {
    passes("module.f90", "-Wall -Werror");
}

#[test]
fn the_module_mpi_f08() {
    passes("f08.f90", "-std=f2018 -Wall -Werror");
}

#[test]
fn the_modules_catch_a_wrong_argument() {
    require!(has_fortran(), "{NO_FORTRAN}");
    let compile = |text: &str| Script::new("mpifort -c wrong.f90").file("wrong.f90", text).run();
    compile("use mpi\ncall MPI_Barrier(MPI_COMM_WORLD)\nend").ends(1, &["ierror"]);
    compile("use mpi_f08\ncall MPI_Barrier(MPI_INTEGER)\nend").ends(1, &["no specific subroutine"]);
}

#[test]
fn a_binary_built_with_a_peers_header_runs_on_convoy() {
    require!(has_fortran(), "{NO_FORTRAN}");
    require!(peers::missing().is_none(), "{}", peers::missing().unwrap());
    let script = "compiler=gfortran
        for pair in mpich:mpifort openmpi:mpi_mpifh; do
            peer_cc ${pair%:*} -fallow-argument-mismatch $REPOSITORY/tests/fortran/header.f -l${pair#*:} -o program
            mpiexec -n 3 ./program
        done";
    Script::new(peers::prelude() + script).run().passes(6);
}

#[test]
fn a_peers_module_has_other_names_for_the_routines_that_take_a_c_pointer() {
    require!(has_fortran(), "{NO_FORTRAN}");
    require!(peers::missing().is_none(), "{}", peers::missing().unwrap());
    let script = "compiler=gfortran
        peer_cc openmpi -I$PEERS/openmpi/lib $REPOSITORY/tests/fortran/c_pointer.f90 -lmpi_mpifh -o program
        nm -D program | grep -c _cptr_
        mpiexec -n 2 ./program";
    Script::new(peers::prelude() + script).run().prints("4\npassed\npassed\n");
}

#[test]
fn a_program_builds_without_the_wrapper() {
    require!(has_fortran(), "{NO_FORTRAN}");
    let script = "export PKG_CONFIG_PATH=$PREFIX/lib/pkgconfig
        for flags in \"$(pkg-config --cflags --libs mpi-fort)\" \\
            \"-I$PREFIX/include -L$PREFIX/lib -Wl,-rpath,$PREFIX/lib -lmpi_usempif08 -lmpi_mpifh -lmpi\"; do
            gfortran -O2 $REPOSITORY/tests/fortran/f08.f90 $flags -o program; mpiexec -n 2 ./program
        done";
    Script::new(script).run().passes(4);
}

#[test]
fn the_library_has_each_routine_that_the_modules_declare() {
    require!(has_fortran(), "{NO_FORTRAN}");
    let script = r#"zcat "$PREFIX"/include/mpi{,_f08}.mod | tr '\n' ' ' | tr -s ' ' | sed 's/( /(/g' |
            grep -oP "'\Kp?mpi_\w+(?=' '\w*' '' \d+ \(\(PROCEDURE \S+ \S+ BODY [^)]*EXTERNAL)" |
            sed 's/$/_/' | sort -u >declared
        (($(wc -l <declared) > 1500))
        nm -D --defined-only -j "$PREFIX/lib/libmpi_abi.so.1" | sort | comm -23 declared -"#;
    Script::new(script).run().prints("");
}

#[test]
fn without_a_compiler_the_build_says_so_and_goes_on() {
    let script = r#"mkdir -p generated tree/include; touch generated/mpif.h
        FC=absent "$REPOSITORY/bindings/fortran/install" . tree | grep -c 'Not building the Fortran'"#;
    Script::new(script).run().prints("1\n");
}
