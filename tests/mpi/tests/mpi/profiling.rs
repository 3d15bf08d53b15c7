//! The profiling interface, and the library's symbols.

use std::collections::BTreeSet;

use crate::harness::Script;
use crate::header::{Prototype, further_prototypes, prototypes};

#[test]
fn the_library_exports_just_what_the_header_declares_and_each_in_both_names() {
    let functions =
        r#"nm -D --defined-only "$PREFIX/lib/libmpi_abi.so.1" | awk '$2 ~ /[TW]/ { print $3 }'"#;
    let listing = Script::new(functions).run();
    // The module `mpi_f08` declares those that take Fortran's descriptors.
    let is_for_c = |name: &&str| {
        name.contains("MPI_") && !name.ends_with("_cfi") || name.contains("MPIX_Comm_")
    };
    let exported: BTreeSet<_> =
        listing.output().lines().filter(is_for_c).map(String::from).collect();
    let declared = prototypes().into_iter().chain(further_prototypes());
    let declared = declared.map(|prototype| prototype.name).collect();
    let unmatched: Vec<_> = exported.symmetric_difference(&declared).collect();
    assert!(unmatched.is_empty(), "only exported, or only declared: {unmatched:?}");
    for name in &exported {
        let twin = name.strip_prefix('P').map_or_else(|| format!("P{name}"), String::from);
        assert!(exported.contains(&twin), "{name} has no twin");
    }
}

#[test]
fn a_preloaded_tool_sees_each_call_once() {
    let wrap = |Prototype { text, name, parameters }| {
        format!("{text} {{ puts(__func__); return P{name}({}); }}\n", parameters.join(", "))
    };
    let wrappers = prototypes().into_iter().filter(|prototype| prototype.name.starts_with("MPI_"));
    let tool =
        format!("#include <mpi.h>\n#include <stdio.h>\n{}", String::from_iter(wrappers.map(wrap)));
    let script = "mpicc -Wall -Werror -shared -fPIC tool.c -o tool.so
        mpiexec -n 1 env LD_PRELOAD=./tool.so ./jobs composite_calls : \
            -n 1 sh -c 'exec ./jobs composite_calls >/dev/null' | xargs";
    Script::new(script).program("jobs").file("tool.c", &tool).run().prints(
        "MPI_Init_thread MPI_Comm_rank MPI_Comm_size MPI_Comm_dup MPI_Sendrecv_replace \
         MPI_Allreduce MPI_Allreduce MPI_Allreduce MPI_Bcast_c MPI_Pcontrol MPI_Comm_free \
         MPI_Finalize passed\n",
    );
}
