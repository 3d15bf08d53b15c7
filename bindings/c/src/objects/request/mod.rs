//! Requests, and how the calls that start operations make them.
//!
//! A [`Request`] is the object behind an `MPI_Request`. Its `ActiveRequest` is the operation in
//! progress. A send that completes as it starts gets no such object: see [`completed_send_handle`].

mod generalized;
mod table;

use std::rc::Rc;

use convoy_core::Result;
use convoy_core::pml::{EagerSendId, Pattern};
use convoy_core::request::ActiveRequest;
use convoy_runtime::instrument;
pub use generalized::Generalized;
pub use table::{RequestTable, Search};

use super::staged::SectionCopy;
use super::{Comm, File, Kind, Win};
use crate::abi::{self, Handle, handle_to_word};
use crate::args::{CType, IntoC, Out, out_of_line};
use crate::errors::{ErrorTarget, HasErrhandler};
use crate::state::Mpi;

/// Returns the handle for a send that completed as it started. The handle needs no table entry,
/// since it contains the eager send id, which is all that `MPI_Cancel` needs.
#[inline(always)]
fn completed_send_handle(EagerSendId(eager_id): EagerSendId) -> Handle {
    abi::handle_from_key((Kind::COMPLETED_SEND << EagerSendId::BITS) | eager_id)
}

#[inline(always)]
fn eager_id_of(handle: Handle) -> Option<EagerSendId> {
    let key = abi::handle_to_key(handle)
        .filter(|key| key >> EagerSendId::BITS == Kind::COMPLETED_SEND)?;
    Some(EagerSendId(key % (1 << EagerSendId::BITS)))
}

pub struct Request {
    /// The operation, or `None` while a persistent request is inactive.
    active: Option<ActiveRequest>,
    /// The communicator whose error handler a failure goes to. The request keeps it alive.
    comm: Option<Comm>,
    /// This is `None` for a nonpersistent send, receive or collective, unless it uses copies of
    /// Fortran's array sections.
    extras: Option<Box<Extras>>,
}

/// The fields that few requests need. They are boxed to keep [`Request`] small.
#[derive(Default)]
struct Extras {
    /// Starts the next operation of a persistent request. It may run the program's callbacks, so
    /// it is called with nothing borrowed.
    start: Option<Rc<dyn Fn() -> Result<ActiveRequest>>>,
    owner: Option<Owner>,
    partitions: Option<Rc<Partitions>>,
    generalized: Option<Rc<Generalized>>,
    /// The copies of Fortran's array sections on which the operation works.
    staged: Vec<SectionCopy>,
}

/// The object whose error handler a failure goes to, for a request that has no communicator.
enum Owner {
    File(File),
    Window(Win),
}

/// The state of a partitioned send or receive.
pub struct Partitions {
    pub count: usize,
    /// The peer and tag for deadlock reports, or `None` for `MPI_PROC_NULL`.
    pub pattern: Option<Pattern>,
    /// This is `None` for a receive.
    pub sender: Option<Rc<convoy_core::partitioned::Sender>>,
}

impl Request {
    /// Makes a request that is not persistent.
    #[inline(always)]
    pub fn nonpersistent(active: ActiveRequest, comm: Option<Comm>) -> Self {
        Self { active: Some(active), comm, extras: None }
    }

    fn persistent(comm: Comm, start: impl Fn() -> Result<ActiveRequest> + 'static) -> Self {
        let extras = Extras { start: Some(Rc::new(start)), ..Extras::default() };
        Self { active: None, comm: Some(comm), extras: Some(Box::new(extras)) }
    }

    pub fn partitioned(
        partitions: Partitions,
        comm: Comm,
        start: impl Fn() -> Result<ActiveRequest> + 'static,
    ) -> Self {
        let mut request = Self::persistent(comm, start);
        request.extras_mut().partitions = Some(Rc::new(partitions));
        request
    }

    pub fn on_file(active: ActiveRequest, file: File) -> Self {
        let mut request = Self::nonpersistent(active, None);
        request.extras_mut().owner = Some(Owner::File(file));
        request
    }

    pub fn on_window(active: ActiveRequest, window: &Win) -> Self {
        // An access that is already complete cannot fail, and so needs no allocation.
        let can_fail = !matches!(active, ActiveRequest::Sent);
        let mut request = Self::nonpersistent(active, None);
        if can_fail {
            request.extras_mut().owner = Some(Owner::Window(window.clone()));
        }
        request
    }

    pub fn generalized(mpi: Mpi, generalized: Generalized) -> Self {
        let generalized = Rc::new(generalized);
        let (polled, inhibitor) = (generalized.clone(), mpi.inhibit_deadlock_report());
        let poll = move || {
            let _while_the_request_lasts = &inhibitor;
            polled.is_complete.get().then_some(Ok(()))
        };
        let mut request = Self::nonpersistent(ActiveRequest::Polled(Rc::new(poll)), None);
        request.extras_mut().generalized = Some(generalized);
        request
    }

    fn extras_mut(&mut self) -> &mut Extras {
        self.extras.get_or_insert_default()
    }

    /// Whether the request holds nothing but its communicator.
    #[inline(always)]
    fn has_only_comm(&self) -> bool {
        self.active.is_none() && self.extras.is_none()
    }

    fn is_persistent(&self) -> bool {
        self.extras.as_ref().is_some_and(|extras| extras.start.is_some())
    }

    fn partitions(&self) -> Option<&Rc<Partitions>> {
        self.extras.as_ref()?.partitions.as_ref()
    }

    fn staged(&mut self) -> &mut [SectionCopy] {
        self.extras.as_mut().map_or(&mut [], |extras| &mut extras.staged)
    }

    /// Copies the results from the contiguous copies back to Fortran's array sections.
    fn write_back(&mut self, mpi: Mpi) {
        for section in self.staged() {
            section.write_back(mpi);
        }
    }

    fn error_target(&self) -> Option<ErrorTarget> {
        if let Some(comm) = &self.comm {
            return Some(comm.error_target());
        }
        Some(match self.extras.as_ref()?.owner.as_ref()? {
            Owner::File(file) => file.error_target(),
            Owner::Window(window) => window.error_target(),
        })
    }

    /// Drops the request. An operation that is under way goes on.
    fn release(self, mpi: Mpi) {
        drop(self.into_comm(mpi));
    }

    /// Drops all of the request but its communicator.
    #[inline(always)]
    fn into_comm(self, mpi: Mpi) -> Option<Comm> {
        // Dropping each field separately, in inlined code, lets the compiler omit the drops of
        // fields that it knows to be `None`.
        let Self { active, comm, extras } = self;
        if let Some(active) = active {
            active.release(mpi.engine());
        }
        if let Some(extras) = extras {
            drop(extras);
        }
        comm
    }
}

impl CType for Request {
    type Raw = Handle;
    type Access = Mpi;
}

impl IntoC for Request {
    #[inline(always)]
    fn into_c(self, mpi: Mpi) -> Result<Handle> {
        mpi.requests.table.borrow_mut().insert(self)
    }
}

impl Out<Request> {
    /// Stores a request for an operation on `comm`.
    #[inline(never)]
    pub fn set_active(&self, active: ActiveRequest, comm: &Comm) -> Result<()> {
        match active {
            ActiveRequest::Sent => self.set_completed_send(EagerSendId::NONE, comm),
            ActiveRequest::Eager(eager_id) => self.set_completed_send(eager_id, comm),
            active => self.set_table_entry(|| active, Some(comm.clone())),
        }
    }

    /// Stores the request of a send that is complete, which takes no entry in the table.
    #[inline(always)]
    pub fn set_completed_send(&self, eager_id: EagerSendId, comm: &Comm) -> Result<()> {
        // The correctness checker (`--check`) identifies a request by its handle, so each request
        // needs a unique one from the table.
        if is_checker_enabled(self.access) {
            return out_of_line(move || {
                self.set_table_entry(|| ActiveRequest::Eager(eager_id), Some(comm.clone()))
            });
        }
        self.set_raw(completed_send_handle(eager_id));
        Ok(())
    }

    /// Stores a request that has an entry in the table, and whose operation `active` builds in
    /// place.
    #[inline(always)]
    pub fn set_table_entry(
        &self,
        active: impl FnOnce() -> ActiveRequest,
        comm: Option<Comm>,
    ) -> Result<()> {
        let mpi = self.access;
        let handle = mpi.requests.table.borrow_mut().insert_with(
            #[inline(always)]
            |_| Request::nonpersistent(active(), comm),
        )?;
        self.set_raw(handle);
        if instrument::is_enabled()
            && let Some(checker) = mpi.checker()
        {
            checker.on_request_started(handle_to_word(handle));
        }
        Ok(())
    }

    /// Stores a persistent request, each start of which calls `starter`.
    pub fn set_persistent(
        &self,
        comm: &Comm,
        starter: impl Fn() -> Result<ActiveRequest> + 'static,
    ) -> Result<()> {
        self.set(Request::persistent(comm.clone(), starter))
    }
}

/// Whether `--check` is on, in which case every request is reported to the checker.
#[inline(always)]
fn is_checker_enabled(mpi: Mpi) -> bool {
    instrument::is_enabled() && mpi.checker().is_some()
}
