//! Starting and ending MPI (MPI 5.0, "The World Model").

use convoy_runtime::ThreadLevel;

use super::prelude::*;
use crate::state::{self, threading};

const LEVELS: [(i32, ThreadLevel); 4] = [
    (abi::THREAD_SINGLE, ThreadLevel::Single),
    (abi::THREAD_FUNNELED, ThreadLevel::Funneled),
    (abi::THREAD_SERIALIZED, ThreadLevel::Serialized),
    (abi::THREAD_MULTIPLE, ThreadLevel::Multiple),
];

pub(super) fn decode_thread_level(level: i32) -> Result<ThreadLevel> {
    let known =
        LEVELS.iter().find(|(number, _)| *number == level).map(|&(_, thread_level)| thread_level);
    known.ok_or_else(|| {
        error!(Arg, "{level} is no level of thread support; pass one of the MPI_THREAD_ constants")
    })
}

pub(super) fn encode_thread_level(thread_level: ThreadLevel) -> i32 {
    LEVELS[thread_level as usize].0
}

fn start(thread_level: ThreadLevel) -> Result<()> {
    ensure!(
        !state::is_finalized(),
        Other,
        "MPI has been finalized, and cannot be initialised again"
    );
    ensure!(
        !state::is_initialized(),
        Other,
        "MPI is already initialised; MPI_Initialized tells whether it is"
    );
    state::initialize(thread_level, Errhandler::initial().on_failure_to_start())
}

#[mpi(anytime)]
fn init(_argc: Option<InOut<i32>>, _argv: ArgvPointer) -> Result<()> {
    start(ThreadLevel::Single)
}

#[mpi(anytime)]
fn init_thread(
    _argc: Option<InOut<i32>>,
    _argv: ArgvPointer,
    required: i32,
    provided: Out<i32>,
) -> Result<()> {
    start(decode_thread_level(required)?)?;
    provided.set(required)
}

#[mpi]
fn finalize(mpi: Mpi) -> Result<()> {
    let is_active = state::is_initialized() && !state::is_finalized();
    ensure!(
        is_active,
        Other,
        "there is no MPI_Init for this call to end; sessions end with MPI_Session_finalize"
    );
    // Libraries clean up in the delete callbacks of these attributes, and may use MPI there.
    let Comms { comm_self, world, .. } = &mpi.comms;
    let deleted = [comm_self, world].map(|comm| comm.attributes.clear(comm.handle()));
    deleted.into_iter().collect::<Result<()>>()?;
    state::finalize(mpi)
}

#[mpi(anytime)]
fn initialized(flag: Out<bool>) -> Result<()> {
    flag.set(state::is_initialized())
}

#[mpi(anytime)]
fn finalized(flag: Out<bool>) -> Result<()> {
    flag.set(state::is_finalized())
}

#[mpi(anytime)]
fn query_thread(provided: Out<i32>) -> Result<()> {
    provided.set(encode_thread_level(threading()?.level))
}

#[mpi(anytime)]
fn is_thread_main(flag: Option<Out<bool>>) -> Result<()> {
    let main_thread = threading()?.main_thread;
    // Open MPI returns `MPI_ERR_COMM` here too.
    let flag = flag.ok_or_else(|| error!(Comm, "the argument flag is a null pointer"))?;
    flag.set(rustix::thread::gettid() == main_thread)
}

/// Ends the whole job. Only a fault-tolerant job outlives a call on a communicator of one.
#[mpi(anytime)]
fn abort(comm: Opaque<Comm>, errorcode: i32) -> Result<()> {
    if comm.0 != abi::COMM_WORLD && Comm::rank_and_size(comm.0).is_some_and(|it| it.size == 1) {
        state::abort_alone(errorcode, format_args!("called MPI_Abort with error code {errorcode}"));
    }
    let who = if state::is_running() { "" } else { "the program " };
    state::abort(errorcode, format_args!("{who}called MPI_Abort with error code {errorcode}"))
}
