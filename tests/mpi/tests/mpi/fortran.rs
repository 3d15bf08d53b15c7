//! The programs in `tests/fortran`, in each of Fortran's three interfaces.

use crate::harness::{FABRICS, Script, peers, prefix};

pub const NO_FORTRAN: &str = "Convoy was built without gfortran, or with FORTRAN=no";

pub fn has_fortran() -> bool {
    prefix().join("include/mpi_f08.mod").exists()
}

/// `$ABIS` are those that the installation has, and `$INTERFACES` the flags that `interface.h`
/// takes.
pub fn script(text: &str) -> Script {
    let prelude = r#"ABIS=standard INTERFACES='-DHEADER -DMODULE -DF08' SOURCES=$REPOSITORY/tests/fortran
        for abi in mpich openmpi; do [[ ! -e $PREFIX/lib/convoy/$abi ]] || ABIS+=" $abi"; done
        "#;
    Script::new(format!("{prelude}{text}"))
}

fn abis() -> usize {
    1 + ["mpich", "openmpi"]
        .iter()
        .filter(|abi| prefix().join("lib/convoy").join(abi).exists())
        .count()
}

#[track_caller]
fn passes(source: &str, flags: &str) {
    require!(has_fortran(), "{NO_FORTRAN}");
    let text = format!(
        "for abi in $ABIS; do
            mpifort --abi $abi -O2 {flags} $SOURCES/{source} -o program
            for fabric in {}; do mpiexec -n 3 --mca btl self,$fabric ./program; done
        done",
        FABRICS.join(" ")
    );
    script(&text).run().passes(3 * FABRICS.len() * abis());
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
fn parts_of_elements_are_buffers_for_calls_that_keep_them() {
    passes("parts.f90", "-std=f2018 -Wall -Werror -O0");
}

#[test]
fn a_library_has_the_special_constants_in_any_order_of_loading() {
    require!(has_fortran(), "{NO_FORTRAN}");
    // GNU ld leaves the common blocks to Convoy. With gold, as with a peer, the library has its
    // own.
    let text = r#"cc "$REPOSITORY/tests/c/interpreter.c" -o interpreter; mpifort $SOURCES/child.f90 -o child
        for abi in $ABIS; do for interface in $INTERFACES; do
            mpifort --abi $abi -w -fPIC $interface -c $SOURCES/constants.F90
            for linker in bfd gold; do
                mpifort --abi $abi -fuse-ld=$linker -shared constants.o -o one.so; cp one.so two.so
                mpi=$(ldd one.so | awk '/libmpi/ { print $3 }')
                for before in '' ":$mpi" :./two.so; do mpiexec -n 1 ./interpreter $before ./one.so; done
            done
        done; done"#;
    script(text).run().passes(abis() * 3 * 2 * 3);
}

#[test]
fn a_library_that_hides_its_symbols_has_them_too() {
    require!(has_fortran(), "{NO_FORTRAN}");
    let text = r#"cc "$REPOSITORY/tests/c/interpreter.c" -o interpreter; mpifort $SOURCES/child.f90 -o child
        echo '{ global: run; local: *; };' >exports
        for abi in $ABIS; do
            mpifort --abi $abi -fPIC -DF08 $SOURCES/constants.F90 -shared -Wl,--version-script=exports,-Bsymbolic -o one.so
            mpiexec -n 1 ./interpreter ./one.so
        done"#;
    script(text).run().passes(abis());
}

#[test]
fn flags_that_change_the_default_kinds_change_no_declaration() {
    require!(has_fortran(), "{NO_FORTRAN}");
    let text = r#"mpifort $SOURCES/child.f90 -o child
        echo 'interface; subroutine run() bind(C); end; end interface; call run; end' >main.f90
        for interface in $INTERFACES; do for flag in -fdefault-real-8 -fdefault-real-16 -fdefault-integer-8; do
            mpifort -w $flag $interface $SOURCES/constants.F90 main.f90 -o program 2>>said
            mpiexec -n 1 ./program
        done; done
        grep -c 'keep 4 bytes under -fdefault-integer-8' said"#;
    script(text).run().prints(&("passed\n".repeat(9) + "3\n"));
}

#[test]
fn a_profiler_in_c_sees_each_call_once() {
    require!(has_fortran(), "{NO_FORTRAN}");
    let text = r#"for abi in $ABIS; do export CONVOY_ABI=$abi
            mpicc -fPIC -c "$REPOSITORY/tests/c/profiler.c"; mpicc -shared profiler.o -o profiler.so
            for interface in $INTERFACES; do
                mpifort -w $interface -c $SOURCES/profiled.F90
                mpifort profiled.o -o plain; mpifort profiled.o profiler.o -o linked
                mpiexec -n 1 -x LD_PRELOAD=$PWD/profiler.so ./plain 2>&1
                mpiexec -n 1 ./linked 2>&1
            done
        done"#;
    let calls = "Init Barrier Irecv Wait Allreduce Comm_create_keyval Comm_get_attr Finalize";
    let seen: String = calls.split(' ').map(|name| format!("C: MPI_{name}\n")).collect();
    script(text).run().prints(&seen.repeat(abis() * 3 * 2));
}

#[test]
fn a_call_that_a_profiler_in_fortran_has_seen_passes_the_one_in_c_by() {
    require!(has_fortran(), "{NO_FORTRAN}");
    let text = r#"mpicc -c "$REPOSITORY/tests/c/profiler.c" -o in_c.o
        for interface in $INTERFACES; do
            mpifort -w $interface $SOURCES/{profiled,profiler}.F90 in_c.o -o program
            mpiexec -n 1 ./program 2>&1 | grep 'Barrier\|Irecv'
        done"#;
    script(text).run().prints(&"Fortran: MPI_Barrier\nFortran: MPI_Irecv\n".repeat(3));
}

#[test]
fn what_both_peers_offer_builds_with_mpifort() {
    passes("removed.F90", "-w -DMODULE");
}

#[test]
fn a_binary_finds_the_code_of_a_peers_module() {
    require!(has_fortran(), "{NO_FORTRAN}");
    require_peers!();
    // Only a newer gfortran reads this MPICH's module, so `ci/libraries` tries Debian's.
    let text = "compiler=gfortran
        peer_cc openmpi -DMODULE $SOURCES/removed.F90 -lmpi_usempi_ignore_tkr -lmpi_mpifh -o openmpi
        mpiexec -n 1 ./openmpi";
    script(&(peers::prelude() + text)).run().passes(1);
}

#[test]
fn a_binary_built_with_a_peers_mpi_f08_runs_on_convoy() {
    require!(has_fortran(), "{NO_FORTRAN}");
    require_peers!();
    // Only a newer gfortran reads this MPICH's module, so `ci/toolchains` tries that.
    let text = "compiler=gfortran
        for kind in '-fPIC -pie' '-fno-pic -no-pie'; do
            peer_cc openmpi $kind $SOURCES/portable_f08.f90 -lmpi_usempif08 -lmpi_mpifh -o theirs
            mpiexec -n 3 ./theirs
        done
        mpifort $SOURCES/portable_f08.f90 -o ours; mpiexec -n 3 ./ours";
    script(&(peers::prelude() + text)).run().passes(9);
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
    require_peers!();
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
    require_peers!();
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
        zcat "$PREFIX/include/mpi_f08.mod" | grep -oP 'P?MPI_\w+_cfi' | sort -u -o declared declared -
        (($(wc -l <declared) > 1500))
        nm -D --defined-only -j "$PREFIX/lib/libmpi_abi.so.1" | sort | comm -23 declared -"#;
    Script::new(script).run().prints("");
}

#[test]
fn without_a_compiler_the_build_says_so_and_goes_on() {
    let script = r#"mkdir -p generated tree/include; touch generated/{mpif.h,convoy_modules.F90}
        FC=absent "$REPOSITORY/bindings/fortran/install" generated tree | grep -c 'Not building the Fortran'"#;
    Script::new(script).run().prints("1\n");
}
