//! OpenSHMEM's headers and exports, the ways to build with them, and binaries built for Open MPI's.

use crate::harness::{Script, is_installed, peers, prefix};

/// This is valid as C99 and as C++.
const HELLO: &str = r#"#include <mpp/shmem.h>
#include <pshmem.h>
#include <shmemx.h>
#include <stdio.h>
static int word;
int main(void) {
    shmem_init();
    shmem_int_p(&word, 1, (shmem_my_pe() + 1) % pshmem_n_pes());
    shmem_barrier_all();
    if (word) puts("passed");
    shmem_finalize();
    return 0;
}
"#;

fn script(text: &str) -> Script {
    Script::new(peers::prelude() + text).file("hello.c", HELLO)
}

#[test]
fn the_headers_are_strict_c_and_cxx() {
    require!(is_installed("c++"), "no C++ compiler is installed");
    let text = "strict='-Wall -Wextra -Wpedantic -Werror'
        for standard in c99 c11; do oshcc -std=$standard $strict hello.c; oshrun -n 2 ./a.out; done
        oshc++ -std=c++11 $strict -xc++ hello.c; oshrun -n 2 ./a.out";
    script(text).run().passes(6);
}

#[test]
fn the_example_counts_every_sample() {
    let text = r#"oshcc -O2 -Wall -Werror "$REPOSITORY/examples/histogram.c"
        oshrun -n 3 ./a.out | awk '{ sum += $2 } END { print NR, sum }'"#;
    script(text).run().prints("12 300000\n");
}

#[test]
fn a_program_builds_without_the_wrapper() {
    let text = r#"cc hello.c $(PKG_CONFIG_PATH=$PREFIX/lib/pkgconfig pkg-config --cflags --libs convoy-shmem)
        oshrun -n 2 ./a.out
        cc hello.c -no-pie -I"$PREFIX/include" -L"$PREFIX/lib" -Wl,-rpath,"$PREFIX/lib" -loshmem
        oshrun -n 2 ./a.out
        for libraries in -lconvoy_shmem '-loshmem -Wl,--no-as-needed -lmpi'; do
            cc hello.c -I"$PREFIX/include" -L"$PREFIX/lib" $libraries
            oshrun -n 2 ./a.out; oshrun -n 2 nice ./a.out
        done"#;
    script(text).run().passes(12);
}

/// The large constants come between the two segments that hold variables.
#[cfg(target_arch = "x86_64")]
#[test]
fn large_initialised_variables_are_symmetric_in_the_medium_code_model() {
    let text =
        "sed 's/static int word;/const int gap[99999] = {1}; static int words[99999] = {0, 1};/
            s/word\\b/words[0]/' hello.c >large.c
        oshcc -mcmodel=medium large.c; [[ $(readelf -lW a.out | grep -c 'LOAD.* RW') == 2 ]]
        oshrun -n 2 ./a.out; oshrun -n 2 --mca osc ^sm ./a.out";
    script(text).run().passes(4);
}

#[test]
fn a_program_mixes_with_the_mpi_of_any_abi() {
    let has_all = ["libmpi.so.12", "libmpi.so.40"].map(|it| prefix().join("lib").join(it).exists());
    require!(has_all == [true; 2], "Convoy was built without all three ABIS");
    let text = r#"for abi in mpich openmpi; do
            oshcc --abi $abi hello.c; oshrun -n 2 ./a.out
            oshcc --abi $abi "$REPOSITORY/tests/c/shmem_mixed.c"
            oshrun -n 2 ./a.out each_library_advances_while_the_other_waits
        done"#;
    script(text).run().passes(8);
}

#[test]
fn every_declared_routine_is_exported_under_both_names() {
    let text = r#"export LC_ALL=C
        sed -nE 's/^[a-z][^(]*[ *](\w+)\(.*\);$/\1/p' "$PREFIX"/include/{,p}shmem.h | sort >declared
        (($(wc -l <declared) > 3000))
        nm -D --defined-only -j "$PREFIX/lib/libconvoy_shmem.so.1" | sort | comm -13 - declared"#;
    script(text).run().prints("");
}

/// The one routine that is missing is an extension of Open MPI's own.
#[test]
fn the_routines_of_open_mpis_headers_are_exported() {
    require_peers!();
    let text = r#"export LC_ALL=C
        exported() { nm -D --defined-only -j "$1" | sort; }
        cat "$PEERS"/openmpi/include/{shmem,pshmem,shmemx,pshmemx,shmem-compat}.h | grep -oE '\w+' | sort -u |
            comm -12 - <(exported "$PEERS/openmpi/lib/liboshmem.so.40") |
            comm -23 - <(exported "$PREFIX/lib/libconvoy_shmem.so.1")"#;
    script(text).run().prints("shmemx_alltoall_global_nb\n");
}

#[test]
fn a_binary_from_open_mpis_oshcc_runs_unchanged() {
    require_peers!();
    let text = r#"for name in access teams mixed; do
            OSHMEM_CC=cc "$PEERS/openmpi/bin/oshcc" -w "$REPOSITORY/tests/c/shmem_$name.c" -Wl,-z,now -o $name
        done
        for launch in 'oshrun -n 2' 'oshrun -n 2 --mca osc ^sm --mca btl self,tcp env'; do
            $launch ./access every_type_is_put_and_got
            $launch ./access a_signal_follows_its_data
            $launch ./access each_comparison_holds_when_it_should
            $launch ./teams a_grid_may_have_a_short_last_row
            $launch ./teams a_context_numbers_pes_as_its_team_does
            $launch ./teams collectives_run_on_active_sets
            $launch ./mixed each_library_advances_while_the_other_waits
        done"#;
    script(text).run().passes(28);
}
