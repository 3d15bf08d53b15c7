//! What every access to a window has in common: checking its arguments, and starting it.

use convoy_core::engine::Engine;
use convoy_core::osc::{Access, Operand, Pending, Target};
use convoy_core::request::ActiveRequest;
use convoy_runtime::accelerator;

use crate::api::prelude::*;

/// The target of an access, with its arguments checked.
#[derive(Clone, Copy)]
pub struct CheckedTarget<'a> {
    win: &'a Win,
    /// The target's rank, or `None` for `MPI_PROC_NULL`.
    rank: Option<usize>,
    displacement: Aint,
    count: usize,
    pub datatype: &'a Datatype,
}

impl<'a> CheckedTarget<'a> {
    #[inline(always)]
    pub fn new(
        rank: i32,
        displacement: Aint,
        count: Count,
        datatype: &'a Datatype,
        win: &'a Win,
    ) -> Result<Self> {
        datatype.check_committed()?;
        if displacement < 0 {
            return Err(negative_displacement(displacement));
        }
        Ok(Self {
            win,
            rank: win.checked_peer_rank(rank)?,
            displacement,
            count: count.get()?,
            datatype,
        })
    }

    /// Returns how many bytes the target's elements hold.
    #[inline(always)]
    pub fn len(self) -> usize {
        self.count.saturating_mul(self.datatype.size())
    }

    /// Starts an access to the first `len` bytes of the target's elements.
    ///
    /// # Safety
    /// `len` is at most [`CheckedTarget::len`], and is the length of each buffer that the operation
    /// uses.
    #[inline(always)]
    pub unsafe fn start(self, access: Access<Operand<'a>>, len: usize) -> Result<()> {
        let Self { win, displacement, count, datatype, .. } = self;
        let Some(rank) = self.rank else { return Ok(()) };
        // A long series of accesses must make progress, so that the targets' replies are received.
        // Accesses by load and store get no replies, and the calls with which programs poll a
        // window make progress themselves.
        if !win.core.is_inlined() {
            win.mpi.progress_occasionally();
        }
        let target = Target { rank, displacement, count, datatype: datatype.get(), len };
        // SAFETY: as the caller promises.
        wait_if_unfinished(win.mpi, unsafe { win.core.access(access, target) }?)
    }
}

/// Runs the progress engine on some calls. A program may poll a window in a loop for data that
/// another rank will write, and that rank may first need this one to make progress.
#[inline(always)]
pub fn progress_for_pollers(mpi: Mpi) {
    mpi.progress_occasionally();
}

/// Whether the window is accessed by load and store, and the origin buffer is contiguous and is
/// neither `MPI_BOTTOM` nor `MPI_IN_PLACE`. If so, and if no GPU's driver is loaded, the caller inlines
/// the access. Otherwise it runs the same code through [`access_out_of_line`].
#[inline(always)]
pub fn is_fast_path(memory: Memory, count: Count, datatype: &Datatype, win: &Win) -> bool {
    memory.is_real_address()
        && win.core.is_inlined()
        && datatype.is_committed()
        && usize::try_from(count.0).is_ok_and(|count| datatype.contiguous_offset(count).is_some())
}

/// Runs `access` in a function that is never inlined, to keep a slow path out of its caller.
#[inline(never)]
pub fn access_out_of_line(access: impl FnOnce() -> Result<()>) -> Result<()> {
    access()
}

/// Waits for the rest of a call, if the osc module could not finish it at once.
#[inline(always)]
fn wait_if_unfinished(mpi: Mpi, pending: Pending<'_>) -> Result<()> {
    #[inline(never)]
    fn wait(mpi: Mpi, rest: impl Future<Output = Result<()>>) -> Result<()> {
        mpi.block_on(rest)
    }
    pending.unfinished().map_or(Ok(()), |rest| wait(mpi, rest))
}

/// The engine that tells which device an operand is on, or `None` if no GPU's driver is loaded.
pub type Locator = Option<&'static Engine>;

#[inline(always)]
pub fn locator(mpi: Mpi) -> Locator {
    accelerator::may_be_loaded().then(|| &**mpi.state().engine())
}

/// Describes `count` elements of `datatype` in the program's memory.
#[inline(always)]
pub fn operand(
    memory: Memory,
    count: Count,
    datatype: &Datatype,
    locator: Locator,
) -> Result<Operand<'_>> {
    /// Checks `MPI_BOTTOM` and `MPI_IN_PLACE` by the rules for a message buffer.
    #[cold]
    fn check_bottom_or_in_place(memory: Memory, count: usize, datatype: &Datatype) -> Result<()> {
        memory.elements(count, datatype).map(drop)
    }
    let count = count.get()?;
    datatype.check_committed()?;
    if !memory.is_real_address() {
        check_bottom_or_in_place(memory, count, datatype)?;
    }
    // SAFETY: the standard has the program keep the memory for as long as the access lasts.
    Ok(unsafe { Operand::new(memory.0, count, datatype.get()) }?.located_by(locator))
}

/// Checks that `len` bytes fit in their destination. As in a message, they need not fill it.
#[inline(always)]
pub fn check_fits(len: usize, capacity: usize) -> Result<()> {
    #[cold]
    fn truncated(len: usize, capacity: usize) -> convoy_core::Error {
        error!(
            Truncate,
            "the access moves {len} bytes, and their destination has room for {capacity}"
        )
    }
    if len <= capacity { Ok(()) } else { Err(truncated(len, capacity)) }
}

#[cold]
fn negative_displacement(displacement: Aint) -> convoy_core::Error {
    error!(Disp, "the displacement {displacement} is negative")
}

/// Starts an access, and stores a request that completes when the access is complete at the origin.
pub fn with_request(
    win: &Win,
    rank: i32,
    request: Out<Request>,
    start: impl FnOnce() -> Result<()>,
) -> Result<()> {
    // A wait for a request that is complete from the start makes no progress, so this call does.
    progress_for_pollers(win.mpi);
    let rank = win.checked_peer_rank(rank)?;
    if let Some(rank) = rank {
        win.core.check_request_access(rank)?;
    }
    start()?;
    let active = rank.map_or(ActiveRequest::Sent, |rank| win.core.local_completion_request(rank));
    request.set(Request::on_window(active, win))
}
