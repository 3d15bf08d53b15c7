//! The progress engine: one process's pml, BTLs and tasks, in a value and not in globals.

use std::cell::{Cell, LazyCell, OnceCell, RefCell, RefMut};
use std::future::poll_fn;
use std::ops::{BitOrAssign, Range};
use std::rc::Rc;
use std::task::Poll;

use crate::Result;
use crate::accelerator::Accelerators;
use crate::bootstrap::Bootstrap;
use crate::buffer::Buffer;
use crate::locality::CpuLocation;
use crate::mca::Registry;
use crate::peer::ProcTable;
use crate::pml::{Btls, Completion, Pml, RequestId};
use crate::task::{Pool, Tasks};

/// Whether a poll found anything to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Idle,
    Made,
}

impl Progress {
    #[inline(always)]
    pub fn made_if(has_worked: bool) -> Self {
        if has_worked { Self::Made } else { Self::Idle }
    }

    #[inline(always)]
    pub fn is_made(self) -> bool {
        self == Self::Made
    }
}

impl BitOrAssign for Progress {
    #[inline(always)]
    fn bitor_assign(&mut self, other: Self) {
        *self = Self::made_if(self.is_made() | other.is_made());
    }
}

pub struct Engine {
    pml: RefCell<Pml>,
    tasks: Tasks,
    pool: Rc<Pool>,
    proc_table: Rc<ProcTable>,
    bootstrap: Rc<dyn Bootstrap>,
    changes: Cell<u64>,
    cpu_location: OnceCell<LazyCell<CpuLocation, Box<dyn FnOnce() -> CpuLocation>>>,
    accelerators: OnceCell<Box<dyn Accelerators>>,
    has_gpu_driver: Cell<bool>,
    /// The counter from which [`CommId::propose`](crate::comm::CommId::propose) makes its next id.
    pub(crate) next_comm_id_count: Cell<u32>,
    /// The blocks of this process's shared area that may be in use, in ascending order.
    pub(crate) reserved_shared_blocks: RefCell<Vec<Range<usize>>>,
    /// Whether a collective fails on a message that is shorter than its buffer.
    pub(crate) refuses_short_transfers: Cell<bool>,
}

impl Engine {
    pub fn new(
        btls: Btls,
        proc_table: Rc<ProcTable>,
        bootstrap: Rc<dyn Bootstrap>,
        registry: &Registry,
    ) -> Rc<Self> {
        Rc::new(Self {
            pml: RefCell::new(Pml::new(btls, proc_table.clone(), bootstrap.clone(), registry)),
            tasks: Tasks::default(),
            pool: Rc::default(),
            proc_table,
            bootstrap,
            changes: Cell::new(0),
            cpu_location: OnceCell::new(),
            accelerators: OnceCell::new(),
            has_gpu_driver: Cell::new(false),
            next_comm_id_count: Cell::new(0),
            reserved_shared_blocks: RefCell::default(),
            refuses_short_transfers: Cell::new(false),
        })
    }

    pub fn refuse_short_transfers(&self) {
        self.refuses_short_transfers.set(true);
    }

    /// Gives the engine a way to find the process's binding. That reads sysfs, so it is called
    /// only when a collective first needs it.
    pub fn locate_cpus_with(&self, locate: impl FnOnce() -> CpuLocation + 'static) {
        self.cpu_location.get_or_init(|| LazyCell::new(Box::new(locate)));
    }

    pub fn cpu_location(&self) -> CpuLocation {
        self.cpu_location.get().map_or(CpuLocation::UNBOUND, |location| **location)
    }

    pub fn set_accelerators(&self, accelerators: Box<dyn Accelerators>) {
        self.accelerators.get_or_init(|| accelerators);
    }

    /// Returns a buffer of the program's with the kind of memory that it lies in.
    #[cold]
    #[inline(never)]
    pub fn locate(&self, buffer: Buffer) -> Buffer {
        let Some(accelerators) = self.accelerators.get() else { return buffer };
        let buffer = buffer.located(&**accelerators);
        self.has_gpu_driver.set(accelerators.has_driver());
        buffer
    }

    /// Whether the program had loaded a GPU's driver when it last passed a buffer.
    #[inline]
    pub fn has_gpu_driver(&self) -> bool {
        self.has_gpu_driver.get()
    }

    /// Whether the program has ever passed a buffer in a GPU's memory.
    pub fn has_used_gpu(&self) -> bool {
        self.accelerators.get().is_some_and(|accelerators| accelerators.has_found_any())
    }

    /// Borrows the pml for one operation. The borrow must end before an await or a user's callback.
    #[inline(always)]
    pub fn pml(&self) -> RefMut<'_, Pml> {
        self.pml.borrow_mut()
    }

    #[inline]
    pub fn tasks(&self) -> &Tasks {
        &self.tasks
    }

    #[inline]
    pub fn pool(&self) -> Rc<Pool> {
        self.pool.clone()
    }

    pub fn proc_table(&self) -> &Rc<ProcTable> {
        &self.proc_table
    }

    pub fn bootstrap(&self) -> &dyn Bootstrap {
        &*self.bootstrap
    }

    pub fn shared_bootstrap(&self) -> &Rc<dyn Bootstrap> {
        &self.bootstrap
    }

    /// A count that grows whenever something has happened that a blocking call may be waiting for.
    #[inline]
    pub fn changes(&self) -> u64 {
        self.pml().wake_ups().wrapping_add(self.changes.get())
    }

    /// Makes every [`Engine::until`] test its condition again, although no operation has ended.
    pub fn note_change(&self) {
        self.changes.set(self.changes.get() + 1);
    }

    /// Waits for a condition. A task must not use this, since only a blocking call polls
    /// its future after every change. [`Comm::until`](crate::comm::Comm::until) can also fail.
    pub fn until(&self, mut condition: impl FnMut() -> bool) -> impl Future<Output = ()> {
        poll_fn(move |_| if condition() { Poll::Ready(()) } else { Poll::Pending })
    }

    /// Waits for a send or a receive, and fails if it has failed. If the future is dropped before
    /// that, the operation is [withdrawn](Pml::withdraw).
    pub fn wait(&self, request: RequestId) -> impl Future<Output = Result<Completion>> {
        struct Pending<'a>(&'a Engine, Option<RequestId>);
        impl Drop for Pending<'_> {
            fn drop(&mut self) {
                if let Some(request) = self.1.take() {
                    self.0.pml().withdraw(request);
                }
            }
        }
        let mut pending = Pending(self, Some(request));
        poll_fn(move |context| {
            let Pending(engine, slot) = &mut pending;
            let request = slot.take().expect("a future is not polled after its end");
            let polled = engine.pml().poll_request(request, context);
            match polled {
                Ok(completion) => Poll::Ready(engine.check(&completion).map(|()| completion)),
                Err(request) => {
                    *slot = Some(request);
                    Poll::Pending
                }
            }
        })
    }

    /// Returns the error of an operation that has failed.
    #[inline(always)]
    pub fn check(&self, completion: &Completion) -> Result<()> {
        completion.failure.map_or(Ok(()), |failure| Err(self.pml().error(failure)))
    }

    /// Waits until no [withdrawn](Pml::withdraw) operation uses its buffer.
    pub fn drain(&self) -> impl Future<Output = ()> {
        poll_fn(|context| self.pml().poll_drained(context))
    }

    /// Polls the BTLs a few times, and runs no task. Returns [`Progress::Idle`] only if that left
    /// nothing to do.
    pub fn poll_briefly(&self) -> Progress {
        /// A frame to this process and its answer take two polls, and a third finds nothing.
        const POLLS: usize = 4;
        let mut pml = self.pml();
        Progress::made_if((0..POLLS).all(|_| pml.poll().is_made()) || !pml.is_idle())
    }

    /// Polls the BTLs, and then only the [servers](Tasks::start_server) among the tasks that have
    /// been woken. Returns the progress of each of the two.
    pub fn progress_servers(&self) -> (Progress, Progress) {
        let (polled, mut served, mut others) = (self.pml().poll(), Progress::Idle, Vec::new());
        let next_woken = || self.pml().next_woken();
        while let Some(task) = next_woken() {
            if self.tasks.is_server(task) {
                self.tasks.wake(task);
                self.note_change();
                served = Progress::Made;
            } else {
                others.push(task);
            }
        }
        others.into_iter().for_each(|task| self.pml().wake(Some(task)));
        (polled, served)
    }

    /// Polls the BTLs, and then the tasks that have been woken.
    #[inline(always)]
    pub fn progress(&self) -> Progress {
        let mut progress = self.pml().poll();
        loop {
            let Some(task) = self.pml().next_woken() else { return progress };
            self.tasks.wake(task);
            self.note_change();
            progress = Progress::Made;
        }
    }
}
