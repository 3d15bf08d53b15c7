//! The `pt2pt` component: an origin sends requests to a server in the target, which runs whenever
//! that process is inside MPI, and otherwise on the runtime's thread for windows.
//! Each request is atomic, since the server holds the engine's lock.
//! Puts and gets bypass the server where a BTL offers RDMA, and accumulates never do.
//!
//! A rank that cannot keep up its side of the protocol revokes the window's communicator. Every
//! wait on the window then fails on all ranks, and the window can only be freed.
//!
//! A *segment* is the memory that one rank contributes to the window. A *request* here is a message
//! to a server, and not an `MPI_Request`.

mod atomic;
mod coalescing;
mod exposed;
mod flow_control;
mod lock;
mod predefined;
mod rdma;
mod requests;
mod segments;
mod server;
mod synchronization;
mod target_state;
mod wire;

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::{Rc, Weak};

use convoy_core::comm::Comm;
use convoy_core::mca::{self, Registry};
use convoy_core::osc::{
    Access, Component, Creating, Creation, Flavor, LockKind, Module, Operand, Pending, Segment,
    Target, Targets, WindowSpec,
};
use convoy_core::request::ActiveRequest;
use convoy_core::shm::Mapping;
use convoy_core::{Class, Result, error};
use rustc_hash::{FxHashMap, FxHashSet};

use self::coalescing::DeferredWrites;
use self::rdma::Registration;
use self::segments::{RemoteSegment, RemoteSegments};
use self::server::Server;
use self::target_state::TargetState;
use self::wire::{Ack, Run};

convoy_core::parameters! {
    pub struct Settings: "osc_pt2pt" {
        /// Of the components that can serve a window, the one with the highest priority does.
        priority: i32 = 10, level 6, scope AllEq;
        /// If the ranks' sizes, displacement units or RDMA keys differ, a window of at most this
        /// many ranks gathers them all when it is made. In a larger one, a rank asks for those of a
        /// target before it first accesses that target.
        gather_limit: u32 = 64, level 6, scope AllEq;
    }
}

pub const DESCRIPTOR: mca::Component =
    mca::Component::new("osc", "pt2pt", "Any window, by messages.").parameters(Settings::DECLARED);

pub fn open(registry: &Registry) -> Box<dyn Component> {
    Box::new(Pt2ptComponent(Settings::read(registry)))
}

struct Pt2ptComponent(Settings);

impl Component for Pt2ptComponent {
    fn name(&self) -> &'static str {
        DESCRIPTOR.name
    }

    fn query(&self, flavor: Flavor) -> Option<i32> {
        (!matches!(flavor, Flavor::Shared(_))).then_some(self.0.priority)
    }

    unsafe fn create<'a>(&'a self, spec: &'a WindowSpec) -> Creating<'a> {
        Box::pin(async move {
            // SAFETY: as the caller promises.
            let module = unsafe { Pt2pt::new(spec, self.0.gather_limit as usize) }.await?;
            Ok(Creation::Created(module))
        })
    }
}

struct Pt2pt {
    this: Weak<Self>,
    comm: Rc<Comm>,
    local_segment: Segment,
    segments: RemoteSegments,
    server: Rc<Server>,
    registration: Cell<Option<Registration>>,
    /// The targets with which something is in progress.
    targets: RefCell<FxHashMap<usize, TargetState>>,
    /// During an epoch from `MPI_Win_lock_all`, the targets whose locks have been asked for.
    locked_by_lock_all: RefCell<Option<FxHashSet<usize>>>,
    /// The sequence numbers of the latest request and of the latest access, to any target.
    last_request_sequence: Cell<u64>,
    last_access_sequence: Cell<u64>,
    /// The memory that all unfinished transfers and queued accesses keep.
    origin_memory_in_use: Cell<usize>,
    /// The short writes that have not been sent yet, for each of a few targets.
    deferred_writes: RefCell<Vec<DeferredWrites>>,
    /// The emptied vectors of the last such writes, which save the next ones their allocations.
    spare_vectors: Cell<(Vec<Run>, Vec<u8>)>,
    /// The memory of a window from `MPI_Win_allocate`.
    _allocation: Option<Mapping>,
}

impl Pt2pt {
    /// # Safety
    /// As for [`Component::create`].
    async unsafe fn new(spec: &WindowSpec, gather_limit: usize) -> Result<Rc<Self>> {
        let (comm, mut local_segment) = (&spec.comm, spec.local);
        let mut allocation = None;
        if spec.flavor == Flavor::Allocate {
            let mapping = allocate(local_segment.size, spec.alignment)?;
            let base = mapping.base().as_ptr();
            let shift = if local_segment.size > 0 {
                base.addr().wrapping_neg() % spec.alignment
            } else {
                0
            };
            local_segment.base = base.wrapping_add(shift);
            allocation = Some(mapping);
        }
        let registration = Registration::new(comm.engine(), local_segment);
        let segment_description = RemoteSegment {
            // Only the target knows what is attached to a dynamic window, so origins pass any
            // address.
            size: if spec.flavor == Flavor::Dynamic {
                i64::MAX as usize
            } else {
                local_segment.size
            },
            disp_unit: local_segment.disp_unit,
            key: registration.as_ref().map(|it| it.key).unwrap_or_default(),
        };
        let started = async {
            let segments =
                RemoteSegments::exchange(comm, segment_description, gather_limit).await?;
            // SAFETY: the segment is the allocation, which the module keeps, or the caller's
            // memory.
            Ok((segments, unsafe {
                Server::start(comm.clone(), local_segment, segment_description)
            }?))
        };
        let (segments, server) = match started.await {
            Ok(started) => started,
            Err(error) => {
                if let Some(registration) = registration {
                    registration.deregister(comm.engine());
                }
                return Err(error);
            }
        };
        Ok(Rc::new_cyclic(|this| Self {
            this: this.clone(),
            comm: comm.clone(),
            local_segment,
            segments,
            server,
            registration: Cell::new(registration),
            targets: RefCell::default(),
            locked_by_lock_all: RefCell::default(),
            last_request_sequence: Cell::new(0),
            last_access_sequence: Cell::new(0),
            origin_memory_in_use: Cell::new(0),
            deferred_writes: RefCell::default(),
            spare_vectors: Cell::default(),
            _allocation: allocation,
        }))
    }

    /// Returns a reference to the module for a task or a request, which outlives the call.
    fn to_rc(&self) -> Rc<Self> {
        self.this.upgrade().expect("the module is in use")
    }

    fn with_target<T>(&self, rank: usize, change: impl FnOnce(&mut TargetState) -> T) -> T {
        change(self.targets.borrow_mut().entry(rank).or_default())
    }
}

/// Allocates `size` bytes, with enough padding to align them to more than a page.
fn allocate(size: usize, alignment: usize) -> Result<Mapping> {
    let padding = if size > 0 { alignment.saturating_sub(rustix::param::page_size()) } else { 0 };
    Mapping::private(size + padding).map_err(|cause| {
        error!(NoMem, "cannot allocate {size} bytes: {cause}; {}", convoy_core::memory::Limit)
    })
}

impl Module for Pt2pt {
    fn segment(&self, rank: usize) -> Segment {
        if rank == self.comm.rank() {
            return self.local_segment;
        }
        let disp_unit = self.segments.get(rank).map_or(1, |segment| segment.disp_unit);
        Segment { base: std::ptr::null_mut(), size: 0, disp_unit }
    }

    unsafe fn attach(&self, addresses: Range<i64>) -> Result<()> {
        self.server.attach(addresses)
    }

    fn detach(&self, address: i64) -> Result<()> {
        self.server.detach(address)
    }

    unsafe fn access<'a>(&'a self, access: Access<Operand<'a>>, target: Target<'a>) -> Pending<'a> {
        match self.start_access(access.map(Operand::to_buffer), target) {
            Ok(()) if !self.is_over_memory_limit() => Pending::DONE,
            Ok(()) => Pending::new(async move {
                self.wait_for_memory().await;
                Ok(())
            }),
            // The bounds are checked before anything is issued.
            Err(error) if error.class() == Class::RmaRange => Pending::failed(error),
            Err(error) => Pending::new(async move {
                // The pieces that were issued use the operands. The next flush reports their
                // errors.
                let _ = self.complete_locally(&[target.rank]).await;
                Err(error)
            }),
        }
    }

    fn begin_flush(&self, rank: usize) {
        self.send_deferred_writes_with_ack(rank);
    }

    fn local_completion_request(&self, rank: usize) -> ActiveRequest {
        self.send_deferred_writes_to(rank);
        let (module, last_sequence) = (self.to_rc(), self.last_access_sequence.get());
        ActiveRequest::Polled(Rc::new(move || {
            module
                .is_locally_complete(rank, last_sequence)
                .then(|| module.check_no_failed_access(rank))
        }))
    }

    fn flush(&self, targets: Targets) -> Pending<'_> {
        Pending::new(async move {
            self.complete_at_both_ends(&self.ranks_to_flush(targets), Ack::Flush).await
        })
    }

    fn flush_local(&self, targets: Targets) -> Pending<'_> {
        Pending::new(async move { self.complete_locally(&self.ranks_to_flush(targets)).await })
    }

    fn lock(&self, rank: usize, kind: LockKind) -> Pending<'_> {
        Pending::new(async move {
            // This call waits for the target anyway, and the epoch's accesses then need not.
            self.fetch_segment(rank).await?;
            self.lock_target(rank, kind).await
        })
    }

    fn unlock(&self, rank: usize, _kind: LockKind) -> Pending<'_> {
        Pending::new(self.unlock_target(rank))
    }

    fn lock_all(&self) -> Pending<'_> {
        Pending::new(self.lock_all_lazily())
    }

    fn unlock_all(&self) -> Pending<'_> {
        Pending::new(self.unlock_all_targets())
    }

    fn free(&self) -> Pending<'_> {
        Pending::new(async move {
            // Only a call that failed can have left transfers behind.
            let drained = self.complete_locally(&self.ranks_to_flush(Targets::All)).await;
            if let Some(registration) = self.registration.take() {
                registration.deregister(self.comm.engine());
            }
            self.server.stop().await;
            drained
        })
    }
}
