//! What the wrappers build for each ABI, against the peers' headers and beside another MPI library.

use crate::fortran::{NO_FORTRAN, has_fortran};
use crate::harness::{Script, peers};

fn script(text: &str) -> Script {
    Script::new(peers::prelude() + text)
}

#[test]
fn every_name_that_both_peers_declare_is_declared() {
    require_peers!();
    let text = r#"names() { cc -E -dD -P -I"$1" -include mpi.h -xc /dev/null | grep -oE '\bP?MPI_\w+' | sort -u; }
        comm -12 <(names "$PEERS/mpich/include") <(names "$PEERS/openmpi/include") >both
        (($(wc -l <both) > 1000))
        for include in "$PREFIX"{,/lib/convoy/{mpich,openmpi}}/include; do names "$include" | comm -23 both -; done"#;
    script(text).run().prints("");
}

#[test]
fn each_header_compiles_strictly_and_runs_what_the_abis_differ_in() {
    require_peers!();
    let text = r#"strict='-Wall -Wextra -Wundef -Werror -fsyntax-only -pedantic'
        echo '#include <mpi.h>' >empty.c
        for abi in mpich openmpi; do
            mpicc --abi=$abi -std=c89 $strict -Wstrict-prototypes empty.c
            mpicxx --abi=$abi -std=c++11 $strict -x c++ empty.c
            CONVOY_ABI=$abi mpicc -Wall -Werror "$REPOSITORY/tests/c/forms.c" -o forms
            mpiexec -n 3 ./forms collectives_move_data
        done
        for abi in standard mpich openmpi; do
            mpicc --abi $abi -Wall -Werror "$REPOSITORY/tests/c/beyond.c" -o beyond; ./beyond everything
        done"#;
    script(text).run().passes(9);
}

#[test]
fn constants_and_types_are_the_peers() {
    require_peers!();
    // An address differs from run to run, so it is shown as its symbol. `typeid` gives a type's C++
    // name.
    let show = r#"#include <dlfcn.h>
        #include <mpi.h>
        #include <stddef.h>
        #include <stdio.h>
        #include <typeinfo>
        static void show(const char *name, long value) {
            Dl_info info;
            if (dladdr((void *)value, &info) && info.dli_sname) printf("%s %s\n", name, info.dli_sname);
            else printf("%s %ld\n", name, value);
        }
        #define SHOW(x) show(#x, (long)(x));
        #define TYPE(x) printf("%s %s %zu\n", #x, typeid(MPI_##x).name(), sizeof(MPI_##x));
        int main() {
            TYPE(Aint) TYPE(Count) TYPE(Offset) TYPE(Fint) TYPE(Status) TYPE(Comm) TYPE(Datatype) TYPE(Errhandler)
            TYPE(File) TYPE(Group) TYPE(Info) TYPE(Message) TYPE(Op) TYPE(Request) TYPE(Session) TYPE(Win)
            SHOW(offsetof(MPI_Status, MPI_SOURCE))
            #include "constants.h"
        }"#;
    let text = r#"macros() { cc -E -dD -P -I"$1" -include mpi.h -xc /dev/null | grep -oE '\bMPI_[A-Z0-9_]+\b' | sort -u; }
        for abi in mpich openmpi; do
            comm -12 <(macros "$PEERS/$abi/include") <(macros "$PREFIX/lib/convoy/$abi/include") |
                grep -vxE 'MPI_(SOURCE|TAG|ERROR)' | sed 's/.*/SHOW(&)/' >constants.h
            (($(wc -l <constants.h) > 300))
            compiler=c++ peer_cc $abi -fPIC -DMPICH_SKIP_MPICXX show.cc -o theirs
            mpicxx --abi $abi -fPIC show.cc -o ours
            diff <(mpiexec -n 1 ./theirs) <(./ours)
        done"#;
    script(text).file("show.cc", show).run().prints("");
}

#[test]
fn so_are_fortrans_constants() {
    require_peers!();
    require!(has_fortran(), "{NO_FORTRAN}");
    let text = r#"names() { cat "$@" | grep -i '^ *parameter' | grep -oP 'MPI_\w+(?= *=)' | sort -u; }
        for abi in mpich openmpi; do
            comm -12 <(names "$PEERS/$abi"/include/mpif*.h) <(names "$PREFIX/lib/convoy/$abi/include/mpif.h") >both
            (($(wc -l <both) > 230))
            { echo "include 'mpif.h'"; sed "s/.*/print *, '&', &/" both; echo end; } >show.f90
            compiler=gfortran peer_cc $abi show.f90 -o theirs; mpifort --abi $abi show.f90 -o ours
            diff <(./theirs) <(./ours)
        done"#;
    script(text).run().prints("");
}

#[test]
fn a_program_links_a_library_that_was_built_with_a_peer() {
    require_peers!();
    let library = "#include <mpi.h>
        int total(MPI_Comm comm) { int sum = 1; MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, comm); return sum; }";
    let program = "#include <mpi.h>
        int total(MPI_Comm);
        int main() { MPI_Init(0, 0); int sum = total(MPI_COMM_WORLD); MPI_Finalize(); return sum != 2; }";
    let text = r#"for abi in mpich openmpi; do
            compiler=c++ peer_cc $abi -DMPICH_SKIP_MPICXX -shared -fPIC total.cc -o libtotal.so
            flags="-L. -ltotal -Wl,-rpath,$PWD"
            mpicxx --abi $abi main.cc -o wrapped $flags -I"$PEERS/$abi/include" -L"$PEERS/$abi/lib" -lmpi
            c++ main.cc -o configured $(PKG_CONFIG_PATH=$PREFIX/lib/convoy/$abi/lib/pkgconfig pkg-config --cflags --libs mpi-cxx) $flags
            for program in ./wrapped ./configured; do
                [[ $(dirname "$(ldd $program | awk '/libmpi\.so/ { print $3 }')") -ef $PREFIX/lib ]]
                mpiexec -n 2 $program
            done
        done"#;
    script(text).file("total.cc", library).file("main.cc", program).run().prints("");
}

/// Runs `interpreter` on a library that starts MPI, and then on one that makes a call.
fn loading(first: &str, second: &str, launch: &str) -> String {
    let text = format!(
        r#"cc "$REPOSITORY/tests/c/interpreter.c" -o interpreter
        {first} -shared -fPIC start.c -o start.so; {second} -shared -fPIC call.c -o call.so
        {launch} ./interpreter ./start.so ./call.so 2>said || echo failed
        grep -o 'two MPI libraries.*' said | sed "s|$PREFIX/lib/||g; s|$PEERS/||g""#
    );
    let library = |call| format!("#include <mpi.h>\nvoid run(void) {{ {call}; }}");
    let script = script(&text).file("start.c", &library("MPI_Init(0, 0)"));
    script.file("call.c", &library("MPI_Barrier(MPI_COMM_WORLD)")).run().output().to_owned()
}

#[test]
fn a_second_mpi_library_is_named_however_late_it_comes() {
    require_peers!();
    let named = |first, second, abi| {
        format!(
            "failed\ntwo MPI libraries, {first} and {second}; build all of its parts for the first, \
             as `mpicc --abi {abi}` does\n"
        )
    };
    for launch in ["", "mpiexec -n 1 --abi mpich"] {
        let said = loading("mpicc --abi mpich", "mpicc", launch);
        assert_eq!(said, named("libmpi.so.12", "libmpi_abi.so.1", "mpich"));
    }
    for launch in ["", "mpiexec -n 1 --abi standard"] {
        let said = loading("mpicc", "peer_cc mpich", launch);
        assert_eq!(said, named("libmpi_abi.so.1", "mpich/lib/libmpi.so.12", "standard"));
    }
}

#[test]
fn an_abi_that_does_not_exist_is_refused_with_its_source() {
    Script::new("mpicc --abi lam a.c").run().ends(1, &["no ABI \"lam\", which --abi names"]);
    Script::new("CONVOY_ABI=lam mpicc a.c").run().ends(1, &["which CONVOY_ABI names"]);
}

#[test]
fn an_installation_names_its_wrappers_abi_however_the_file_was_saved() {
    require_peers!();
    let text = r#"mkdir -p tree/{bin,etc,lib/convoy/mpich}; cp "$PREFIX/bin/convoy" tree/bin/mpicc
        for saved in 'mpich\n' mpich '\xef\xbb\xbf\tmpich \r\n\r\n'; do
            printf "$saved" >tree/etc/convoy-wrapper-abi; tree/bin/mpicc --showme:abi
        done
        CONVOY_ABI=standard tree/bin/mpicc --showme:abi"#;
    script(text).run().prints("mpich\nmpich\nmpich\nstandard\n");
}
