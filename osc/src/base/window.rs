//! Making a window, accessing it and freeing it.
//!
//! A *segment* is the memory that one rank contributes to the window.

use std::any::Any;
use std::rc::Rc;

use convoy_core::comm::Comm;
use convoy_core::osc::{
    Access, Creation, Flavor, Module, Operand, Pending, Segment, SharedLayout, Target, Targets,
    WindowSpec,
};
use convoy_core::request::ActiveRequest;
use convoy_core::{Error, Result, ensure};

use super::capacity::{self, Capacity};
use super::epoch::Epochs;
use crate::components::{Components, InlinedModule};
use crate::messages::{barrier, max_values};

pub struct Window {
    /// The window's private communicator, which the program never sees.
    pub(super) comm: Rc<Comm>,
    pub(super) epochs: Epochs,
    pub(super) module: Rc<dyn Module>,
    /// The same module as its concrete type, if it is the one whose calls are inlined.
    pub(super) inlined_module: Option<Rc<InlinedModule>>,
    flavor: Flavor,
    size: usize,
    first_nonempty_rank: usize,
}

impl Window {
    /// Makes a window. The call is collective.
    ///
    /// # Safety
    /// The memory that the program provides stays valid until the window is freed.
    pub async unsafe fn new(mut spec: WindowSpec, components: &Components) -> Result<Self> {
        let comm = spec.comm.clone();
        // A rank that fails by itself revokes the communicator, since the others may be waiting for
        // it or may already be using the window. A refusal that all ranks agree on needs no such
        // step.
        let revoke = |error: &Error| comm.revoke(error);
        let needs_contiguous = spec.flavor == Flavor::Shared(SharedLayout::Contiguous);
        // The maximum of the complements is the complement of the minimum.
        let rank_complement = if spec.local.size > 0 { !(comm.rank() as u64) } else { 0 };
        let own = [spec.local.size as u64, needs_contiguous.into(), rank_complement];
        let [largest, any_needs_contiguous, rank_complement] =
            max_values(&comm, own).await.inspect_err(revoke)?;
        // A single rank that counts on contiguous segments decides the layout for all.
        if any_needs_contiguous != 0 {
            spec.flavor = Flavor::Shared(SharedLayout::Contiguous);
        }
        if spec.flavor.is_allocated() {
            let capacity = capacity::check(&comm, spec.local.size as u64, largest).await;
            if let Capacity::Exceeded(refusal) = capacity.inspect_err(revoke)? {
                return Err(refusal);
            }
        }
        // SAFETY: as the caller promises.
        let module = match unsafe { components.create(&spec) }.await.inspect_err(revoke)? {
            Creation::Created(module) => module,
            Creation::Declined(refusal) => return Err(refusal),
        };
        Ok(Self {
            epochs: Epochs::default(),
            inlined_module: (module.clone() as Rc<dyn Any>).downcast().ok(),
            module,
            flavor: spec.flavor,
            size: comm.size(),
            first_nonempty_rank: if largest == 0 { 0 } else { !rank_complement as usize },
            comm,
        })
    }

    /// Checks that no epoch is open, as [`Window::free`] requires.
    pub fn check_no_open_epoch(&self) -> Result<()> {
        self.epochs.check_no_access_epoch()?;
        self.epochs.check_no_exposure_epoch()
    }

    /// Ends the use of the window, even if it fails. The call is collective.
    pub async fn free(&self) -> Result<()> {
        // No rank may leave while another can still access its memory (MPI 5.0, "Window
        // Destruction").
        let synchronized = barrier(&self.comm).await.inspect_err(|error| self.comm.revoke(error));
        let freed = self.module.free().await;
        synchronized.and(freed)
    }

    pub fn comm(&self) -> &Rc<Comm> {
        &self.comm
    }

    /// Returns the number of ranks.
    #[inline(always)]
    pub fn size(&self) -> usize {
        self.size
    }

    /// Whether accesses are loads and stores that complete inside the call.
    #[inline(always)]
    pub fn is_inlined(&self) -> bool {
        self.inlined_module.is_some()
    }

    pub fn flavor(&self) -> Flavor {
        self.flavor
    }

    /// Returns a rank's segment, which is empty if this process cannot load and store it.
    pub fn segment(&self, rank: usize) -> Segment {
        self.module.segment(rank)
    }

    pub fn local_segment(&self) -> Segment {
        self.segment(self.comm.rank())
    }

    /// Returns the lowest rank whose segment is not empty, or 0 if all are empty.
    pub fn first_nonempty_rank(&self) -> usize {
        self.first_nonempty_rank
    }

    /// # Safety
    /// The memory stays valid until it is detached.
    pub unsafe fn attach(&self, base: *mut u8, size: usize) -> Result<()> {
        let start = self.dynamic_address(base)?;
        // SAFETY: as the caller promises.
        unsafe { self.module.attach(start..start.saturating_add_unsigned(size as u64)) }
    }

    pub fn detach(&self, base: *mut u8) -> Result<()> {
        self.module.detach(self.dynamic_address(base)?)
    }

    fn dynamic_address(&self, base: *mut u8) -> Result<i64> {
        ensure!(
            self.flavor == Flavor::Dynamic,
            RmaFlavor,
            "the window was not made with MPI_Win_create_dynamic"
        );
        Ok(base.expose_provenance() as i64)
    }

    /// Checks that the epoch allows an access, and starts it.
    ///
    /// # Safety
    /// As for [`Module::access`].
    #[inline(always)]
    pub unsafe fn access<'a>(
        &'a self,
        access: Access<Operand<'a>>,
        target: Target<'a>,
    ) -> Result<Pending<'a>> {
        // This is read before the epoch's check, whose calls would make the compiler read it again.
        let inlined_module = self.inlined_module.as_deref();
        self.epochs.check_access(target.rank)?;
        if target.len == 0 {
            return Ok(Pending::DONE);
        }
        // Both arms call `Module::access`. In the first the compiler sees the function, and
        // reduces it to the few instructions that the caller's kind of access needs.
        // SAFETY: as the caller promises.
        Ok(unsafe {
            match inlined_module {
                Some(module) => module.access(access, target),
                None => self.access_through_vtable((access, target)),
            }
        })
    }

    /// Calls the module through its trait object. The arguments are a tuple so that the caller
    /// copies them only on this path. If the call took the address of the caller's own access, that
    /// access would have to stay in memory on the inlined path too.
    ///
    /// # Safety
    /// As for [`Module::access`].
    #[inline(never)]
    unsafe fn access_through_vtable<'a>(
        &'a self,
        (access, target): (Access<Operand<'a>>, Target<'a>),
    ) -> Pending<'a> {
        // SAFETY: as the caller promises.
        unsafe { self.module.access(access, target) }
    }

    /// Checks that the epoch allows the request-based accesses, which need a passive target epoch
    /// (MPI 5.0, "Request-based RMA Communication Operations").
    pub fn check_request_access(&self, rank: usize) -> Result<()> {
        self.epochs.check_passive_epoch(Targets::One(rank))
    }

    /// Returns a request that completes when the accesses so far to `rank` have completed at the
    /// origin.
    pub fn local_completion_request(&self, rank: usize) -> ActiveRequest {
        self.module.local_completion_request(rank)
    }

    /// Sends what is held back for `rank`, for a caller that expects a flush to follow.
    pub fn begin_flush(&self, rank: usize) {
        self.module.begin_flush(rank);
    }
}
