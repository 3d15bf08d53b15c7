//! Programs, plugins, scripts and files that were made for release 92d18e1 run unchanged.
//!
//! `tests/compatibility/record` has recorded what that release installed. These tests compile the
//! release's own programs against its headers, link them to a stub that has its soname and its
//! symbols, and then run them with the installation under test in the stub's place.
//!
//! That release had no headers for MPICH's and Open MPI's ABIs. Programs for those are compiled
//! against the real libraries, as in `binaries.rs`.

use crate::fortran::{NO_FORTRAN, has_fortran};
use crate::harness::{FABRICS, Script, prefix};

/// Unpacks the record, and defines these functions:
///
/// - `make_stub` builds `lib/libmpi_abi.so.1`, each of whose functions traps.
/// - `link COMPILER ARGUMENT...` builds a program with the flags of the release's wrappers.
/// - `upgrade` replaces the stubs by the libraries under test.
/// - `missing OLD NEW` prints the lines of one sorted file that another lacks.
const PRELUDE: &str = r#"export LC_ALL=C; TOOLS=$REPOSITORY/tests/compatibility
    tar -xf "$TOOLS/92d18e1.tar.xz"
    make_stub() {
        awk '$2 == "function" { print "void " $1 "(void) __attribute__((alias(\"trap\")));" }
             $2 == "variable" { print "_Alignas(16) char " $1 "[" $3 "];" }
             END { print "static void trap(void) { __builtin_trap(); }" }' symbols/libmpi_abi.so.1 >stub.c
        mkdir lib; cc -shared -fPIC stub.c -Wl,-soname,libmpi_abi.so.1 -o lib/libmpi_abi.so.1
    }
    link() { "$@" -w -Iinclude -Llib -Wl,-rpath,"$PWD/lib" -l:libmpi_abi.so.1 -lm; }
    upgrade() { rm -r lib; ln -s "$PREFIX/lib" lib; }
    missing() { comm -23 "$1" "$2"; }
    "#;

fn script(text: &str) -> Script {
    Script::new(format!("{PRELUDE}{text}"))
}

#[test]
fn c_programs_run() {
    // Each entry is a number of ranks and a case. The cases of `forms` also run on the large-count
    // functions.
    const FORMS: [&str; 10] = [
        "3 collectives_move_data",
        "3 collectives_reduce",
        "3 collectives_reach_neighbours",
        "3 messages_go_in_every_mode",
        "2 communicators_and_sessions_have_buffers_of_their_own",
        "2 partitions_arrive",
        "1 each_constructor_picks_its_elements",
        "1 datatypes_tell_their_bounds_and_their_making",
        "3 files_are_accessed_in_every_way",
        "3 windows_of_each_flavour_take_every_access",
    ];
    const OBJECTS: [&str; 14] = [
        "1 info_objects_keep_their_keys",
        "1 the_abi_and_the_library_describe_themselves",
        "4 groups_and_communicators_have_the_members_asked_for",
        "4 topologies_tell_their_neighbours",
        "2 requests_and_statuses_can_be_looked_at",
        "1 datatypes_have_names_and_sizes",
        "1 attributes_are_kept_and_deleted",
        "1 a_handler_can_change_what_the_call_returns",
        "1 error_classes_are_added_raised_and_removed",
        "2 sessions_list_their_sets",
        "2 files_tell_their_state",
        "2 windows_tell_their_state_and_pair_up",
        "1 the_tool_interface_lists_what_it_has",
        "1 event_registrations_take_hints",
    ];
    let mut text = String::from(
        "make_stub; for name in forms large_forms objects; do link cc programs/$name.c -o $name; done
        upgrade\n",
    );
    let mut total_ranks = 0;
    for (program, cases) in [("forms", &FORMS[..]), ("large_forms", &FORMS), ("objects", &OBJECTS)]
    {
        for (ranks, case) in cases.iter().map(|entry| entry.split_once(' ').unwrap()) {
            text += &format!("mpiexec -n {ranks} ./{program} {case}\n");
            total_ranks += ranks.parse::<usize>().unwrap();
        }
    }
    script(&text).run().passes(total_ranks);
}

#[test]
fn fortran_programs_run() {
    require!(has_fortran(), "{NO_FORTRAN}");
    // The modules' own procedures were in a static library, so an old program carries the old ones.
    let text = format!(
        "make_stub; gfortran -ffree-line-length-none -J include -c include/modules.f90
        for source in header.f module.f90 f08.f90; do
            link gfortran -fallow-argument-mismatch -Wl,-z,execstack programs/$source modules.o -o ${{source%.*}}
        done
        upgrade
        for program in header module f08; do
            for fabric in {}; do mpiexec -n 3 --mca btl self,$fabric ./$program; done
        done",
        FABRICS.join(" ")
    );
    script(&text).run().passes(3 * 3 * FABRICS.len());
}

#[test]
fn the_example_plugin_carries_messages() {
    let text = r#"make_stub; link cc programs/forms.c -o forms; upgrade
        mkdir plugins; cc -shared -fPIC -Iinclude programs/mca_btl_unix.c -o plugins/mca_btl_unix.so
        for case in messages_go_in_every_mode collectives_move_data windows_of_each_flavour_take_every_access; do
            mpiexec -n 3 --mca mca_base_component_path "$PWD/plugins" --mca btl self,unix ./forms $case
        done"#;
    script(text).run().passes(9);
}

#[test]
fn data_in_each_representation_is_read_and_written_as_it_was() {
    let text = r#"mpicc "$TOOLS/stored.c"; mkdir new
        mpiexec -n 3 --wdir stored "$PWD/a.out" reads
        mpiexec -n 3 --wdir new "$PWD/a.out" writes
        for file in new/*; do cmp $file stored/${file#*/}; done"#;
    script(text).run().passes(6);
}

/// The one rule that the release found is a chain for broadcasts of 1,025 to 11,585 bytes.
#[test]
fn the_parameters_and_rules_of_convoy_tune_are_obeyed() {
    let text = r#"mpicc "$TOOLS/stored.c"
        chains() { mpiexec -n 2 "${@:2}" ./a.out counts_broadcasts $1 coll_tuned_bcast_chain_calls 2>&1 | grep -v passed; }
        chains 4096; chains 4096 --tune stored/tuned.conf; chains 1024 --tune stored/tuned.conf"#;
    script(text).run().prints("0\n1\n0\n");
}

#[test]
fn every_library_and_symbol_is_still_there() {
    require!(has_fortran(), "{NO_FORTRAN}");
    let has_abi = |soname| prefix().join(soname).exists();
    require!(has_abi("lib/libmpi.so.12") && has_abi("lib/libmpi.so.40"), "it needs all three ABIs");
    let text = r#"missing names/sonames <(ls "$PREFIX/lib")
        for old in symbols/*; do missing $old <("$TOOLS/list-symbols" "$PREFIX/lib/${old#*/}"); done"#;
    script(text).run().prints("");
}

#[test]
fn every_parameter_counter_command_and_option_is_still_there() {
    let text = r#"mkdir now; "$TOOLS/list-names" "$PREFIX" now
        [[ -e $PREFIX/lib/convoy/mca_btl_verbs.so ]] || sed -i -E '/^btl_(verbs|openib)_/d' names/*
        for list in parameters counters commands; do missing names/$list now/$list; done
        is_refused() { [[ $(mpiexec "--$1" 2>&1) == *'there is no option'* ]]; }
        is_refused never-an-option
        while read -r option; do if is_refused "$option"; then echo "$option"; fi; done <names/options"#;
    script(text).run().prints("");
}
