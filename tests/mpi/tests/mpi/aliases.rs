//! Programs that ask for MPI by a rarer name. Each is linked to a stand-in that has only that name.

use crate::harness::{Script, prefix};

/// `build ABI SONAME SYMBOL...` makes `program`, and a library that has these symbols as well.
fn script(text: &str) -> Script {
    let build = r#"build() {
            mpicc --abi $1 -c "$REPOSITORY/tests/c/jobs.c" -o main.o
            { nm -u -j main.o | grep MPI_; printf '%s\n' "${@:3}"; } | sed '/^$/d; s/.*/void &(void) { __builtin_trap(); }/' >mpi.c
            cc -shared -fPIC mpi.c -Wl,-soname,$2 -o $2; cc main.o ./$2 -Wl,-rpath,"$PWD" -o program
        }
        "#;
    Script::new(format!("{build}{text}"))
}

#[test]
fn crays_names_stand_for_mpichs_abi() {
    require!(prefix().join("lib/libmpi.so.12").exists(), "Convoy was built without MPICH's ABI");
    let text = "for name in libmpi_gnu_91.so.12 libmpi_cray.so.12; do
            build mpich $name
            mpiexec -n 2 ./program exchange 2; mpiexec -n 2 env ./program exchange 2
            rm $name; mpiexec -n 2 ./program exchange 2
        done";
    script(text).run().passes(12);
}

#[test]
fn a_name_of_crays_that_we_lack_is_refused() {
    let text = "build standard libmpich_gnu_82.so.3; mpiexec -n 1 ./program";
    script(text).run().ends(126, &["libmpich_gnu_82.so.3, whose ABI Convoy lacks"]);
}

#[test]
fn the_standard_abis_first_name_is_taken_only_where_it_is_no_draft() {
    let run = |text: &str| script(&format!("build standard libmpi_abi.so.0 {text}")).run();
    let launch = "-n 2 ./program exchange 2";
    run(&format!(
        "MPI_Abi_get_fortran_booleans; mpiexec {launch}; mpiexec -n 2 env ./program exchange 2"
    ))
    .passes(4);
    run(&format!("; mpiexec --abi standard {launch}"))
        .ends(126, &["has a draft of the standard ABI"]);
    run(&format!("; rm *.so.0; mpiexec {launch}")).ends(126, &["give --abi standard"]);
    run(&format!("; rm *.so.0; mpiexec --abi standard {launch}")).passes(2);
}
