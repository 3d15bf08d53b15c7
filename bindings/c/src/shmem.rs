//! Lends this library's engine to the OpenSHMEM library.

use convoy_runtime::ThreadLevel;
use convoy_shmem_host::table::{self, CallName, Job, Table, Text};

use crate::state;

/// The symbol `table::SYMBOL`.
#[unsafe(export_name = "convoy_shmem_table")]
static TABLE: Table = convoy_shmem_host::table_with(open, close, abort);

extern "C" fn open(call: CallName, level: table::ThreadLevel) -> Job {
    let level = match level {
        table::ThreadLevel::Single => ThreadLevel::Single,
        table::ThreadLevel::Funneled => ThreadLevel::Funneled,
        table::ThreadLevel::Serialized => ThreadLevel::Serialized,
        table::ThreadLevel::Multiple => ThreadLevel::Multiple,
    };
    if state::is_finalized() && !state::is_running() {
        state::abort(1, format_args!("{call}: called after MPI_Finalize; call it before that"));
    }
    // This comes first, since the client of another launcher may start threads of its own.
    let has_other_threads = convoy_runtime::program_threads() != Some(1);
    state::open_for_shmem(call, level, |mpi| {
        convoy_shmem_host::open(mpi.state(), has_other_threads)
    })
    .unwrap_or_else(|error| state::abort(1, format_args!("{call}: {error}")))
}

extern "C" fn close(call: CallName) {
    convoy_shmem_host::free_windows(call);
    state::with_mpi(|mpi| state::close_session(mpi, || convoy_shmem_host::close(mpi.held())));
}

extern "C" fn abort(status: i32, cause: Text<'_>) -> ! {
    state::abort(status, cause.as_str())
}
