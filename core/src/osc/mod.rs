//! The one-sided framework: every component is asked about each new window, and the one with the
//! highest priority makes the window's module.
//!
//! The caller of a module keeps MPI's rules on epochs, so a module gets only calls that the
//! current epoch allows. A module moves the data and provides the locks. All ranks of a window use
//! the same component, so the atomic operations of two components never act on one window.

mod access;
mod pending;
mod target;

use std::any::Any;
use std::ops::Range;
use std::pin::Pin;
use std::rc::Rc;

pub use access::{Access, Operand, Update};
pub use pending::Pending;
pub use target::Target;

use crate::comm::Comm;
use crate::request::ActiveRequest;
use crate::{Result, error};

/// A module may use the tags from this one up on its window's communicator.
pub const FIRST_MODULE_TAG: i32 = 2;

/// The function that made a window, as `MPI_WIN_CREATE_FLAVOR` reports it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    Create,
    Allocate,
    Shared(SharedLayout),
    Dynamic,
}

/// How the segments of a window from `MPI_Win_allocate_shared` lie in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SharedLayout {
    /// Each rank's segment begins where that of the rank before it ends.
    Contiguous,
    /// Each rank's segment begins on a page of its own.
    Noncontiguous,
}

impl Flavor {
    /// Whether MPI allocates the window's memory. Otherwise the program provides it.
    pub fn is_allocated(self) -> bool {
        matches!(self, Self::Allocate | Self::Shared(_))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockKind {
    Shared,
    Exclusive,
}

/// The targets whose accesses a flush completes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Targets {
    One(usize),
    All,
}

/// The memory that one rank contributes to a window.
#[derive(Clone, Copy, Debug)]
pub struct Segment {
    pub base: *mut u8,
    pub size: usize,
    pub disp_unit: usize,
}

/// What one rank asks for when it makes a window.
pub struct WindowSpec {
    /// A communicator that only this window uses.
    pub comm: Rc<Comm>,
    pub flavor: Flavor,
    /// This rank's segment. Its base counts only for [`Flavor::Create`].
    pub local: Segment,
    /// A power of two, to which this rank's memory is aligned if MPI allocates it.
    pub alignment: usize,
}

/// How a component's attempt to make a module has ended. It ends alike on every rank.
pub enum Creation {
    Created(Rc<dyn Module>),
    /// The component cannot serve the window after all, for this reason, and the next one may try.
    Declined(crate::Error),
}

pub type Creating<'a> = Pin<Box<dyn Future<Output = Result<Creation>> + 'a>>;

pub trait Component {
    fn name(&self) -> &'static str;

    /// Returns the component's priority, or `None` if it serves no window of this flavor. Every
    /// rank must answer alike.
    fn query(&self, flavor: Flavor) -> Option<i32>;

    /// Makes the module for a window. The call is collective. If it fails on some rank, the caller
    /// revokes the communicator, which makes it fail on the ranks that wait for that one.
    ///
    /// # Safety
    /// The memory that the program provides stays valid until [`Module::free`] has ended.
    unsafe fn create<'a>(&'a self, spec: &'a WindowSpec) -> Creating<'a>;
}

pub trait Module: Any {
    /// Returns a rank's segment as `MPI_Win_shared_query` reports it. The segment is empty if this
    /// process cannot load and store it.
    fn segment(&self, rank: usize) -> Segment;

    /// Opens a range of addresses in a dynamic window to accesses.
    ///
    /// # Safety
    /// The memory stays valid until it is detached.
    unsafe fn attach(&self, _addresses: Range<i64>) -> Result<()> {
        Err(error!(RmaFlavor, "the window's osc component does not attach memory"))
    }

    /// Closes the range that begins at `address`.
    fn detach(&self, _address: i64) -> Result<()> {
        Err(error!(RmaFlavor, "the window's osc component does not attach memory"))
    }

    /// Starts an access of at least one byte. The module checks its bounds with
    /// [`Target::locate`]. If it fails, nothing uses its operands any more.
    ///
    /// # Safety
    /// The target's elements hold at least `target.len` bytes, and each buffer that the operation
    /// uses has exactly so many.
    unsafe fn access<'a>(&'a self, access: Access<Operand<'a>>, target: Target<'a>) -> Pending<'a>;

    /// Returns a request that completes when the accesses so far to `rank` have completed at the
    /// origin.
    fn local_completion_request(&self, rank: usize) -> ActiveRequest;

    /// Sends what is held back for `rank`, in the way that makes a flush which follows it soonest done.
    fn begin_flush(&self, _rank: usize) {}

    /// Completes the accesses so far, at the origin and at the targets.
    fn flush(&self, targets: Targets) -> Pending<'_>;

    /// Completes the accesses so far at the origin.
    fn flush_local(&self, targets: Targets) -> Pending<'_>;

    fn lock(&self, rank: usize, kind: LockKind) -> Pending<'_>;

    /// Completes the accesses to `rank`, and then releases its lock.
    fn unlock(&self, rank: usize, kind: LockKind) -> Pending<'_>;

    /// Takes a shared lock on every rank. The module may put off each lock until the first access,
    /// unless the program can load and store that rank's segment.
    fn lock_all(&self) -> Pending<'_>;

    /// Completes all accesses, and then releases the locks of [`Module::lock_all`].
    fn unlock_all(&self) -> Pending<'_>;

    /// Stops serving the window, which no rank accesses any more unless the window has failed.
    /// Afterwards the module touches none of the program's memory, even if this fails.
    fn free(&self) -> Pending<'_>;
}
