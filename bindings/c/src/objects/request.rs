//! Request handles, and the steps that every Wait and Test is made of.

use std::cell::{Cell, RefCell};
use std::ffi::c_int;
use std::rc::Rc;

use convoy_core::request::{self, Activity, Status};
use convoy_core::{Result, error};
use convoy_runtime::{lock, watch};

use super::attributes::succeeded;
use super::staged::Staged;
use super::table::Table;
use super::{Comm, File, Kind};
use crate::abi::{self, Handle, handle_to_word as word};
use crate::args::{CType, IntoC, Memory, Out, StatusOut};
use crate::errors::{Blame, HasErrhandler};
use crate::language::{Language, call_fortran};
use crate::state::mpi;

/// Stands for every send that was complete when it began, so that those cost no table entry.
const SENT: Handle = Kind::Request.reserved();

pub struct Request {
    core: request::Request,
    origin: Origin,
}

enum Origin {
    /// Whose error handler a failure goes to. The request keeps it alive.
    Comm(Comm),
    File(File),
    Partitioned(Comm, Rc<Partitions>),
    Generalized(Rc<Generalized>),
    /// Any other, whose operation works on copies of the program's buffers.
    Staged(Box<(Origin, Vec<Staged>)>),
    Nowhere,
}

impl Origin {
    fn blame(&self) -> Option<Blame> {
        match self {
            Self::Comm(comm) | Self::Partitioned(comm, _) => Some(comm.blame()),
            Self::File(file) => Some(file.blame()),
            Self::Staged(staged) => staged.0.blame(),
            Self::Generalized(_) | Self::Nowhere => None,
        }
    }

    #[inline(always)]
    fn staged(&mut self) -> &mut [Staged] {
        if let Self::Staged(staged) = self { &mut staged.1 } else { &mut [] }
    }
}

pub struct Partitions {
    pub count: usize,
    /// None for a receive.
    pub sender: Option<Rc<convoy_core::partitioned::Sender>>,
}

/// An operation that the program carries out by itself.
pub struct Generalized {
    pub query: Option<unsafe extern "C-unwind" fn(Memory, StatusOut) -> c_int>,
    pub free: Option<unsafe extern "C-unwind" fn(Memory) -> c_int>,
    pub cancel: Option<unsafe extern "C-unwind" fn(Memory, c_int) -> c_int>,
    /// From Fortran it is the address of the program's variable, which callbacks may change.
    pub state: Memory,
    pub language: Language,
    pub complete: Cell<bool>,
    /// The program has freed its handle, which it still needs to complete the operation.
    pub abandoned: Cell<bool>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    /// Null or inactive.
    Idle,
    Pending,
    Over,
}

impl Request {
    #[inline(always)]
    pub fn new(core: request::Request, comm: Option<Comm>) -> Self {
        Self { core, origin: comm.map_or(Origin::Nowhere, Origin::Comm) }
    }

    pub fn partitioned(
        partitions: Partitions,
        comm: Comm,
        starter: impl Fn() -> Result<Activity> + 'static,
    ) -> Self {
        Self {
            core: request::Request::persistent(starter),
            origin: Origin::Partitioned(comm, Rc::new(partitions)),
        }
    }

    pub fn on_file(activity: Activity, file: File) -> Self {
        Self { core: request::Request::once(activity), origin: Origin::File(file) }
    }

    /// An operation that is under way goes on.
    fn release(self) {
        if let Some(activity) = self.core.activity {
            activity.release(mpi().engine());
        }
    }

    pub fn generalized(generalized: Generalized) -> Self {
        let generalized = Rc::new(generalized);
        let (watched, outsider) = (generalized.clone(), mpi().expect_outsider());
        let core = request::Request::once(Activity::Until(Rc::new(move || {
            let _while_the_request_lasts = &outsider;
            watched.complete.get()
        })));
        Self { core, origin: Origin::Generalized(generalized) }
    }
}

impl CType for Request {
    type Raw = Handle;
}

impl IntoC for Request {
    #[inline(always)]
    fn into_c(self) -> Result<Handle> {
        mpi().requests.0.borrow_mut().insert(self)
    }
}

impl Out<Request> {
    /// Stores a request for an activity on `comm`.
    #[inline(always)]
    pub fn start(&self, activity: Activity, comm: &Comm) -> Result<()> {
        if is_checked() {
            return self.start_with_handle(activity, Some(comm.clone()));
        }
        if let Activity::Sent = activity {
            self.set_raw(SENT);
            return Ok(());
        }
        self.set(Request::new(request::Request::once(activity), Some(comm.clone())))
    }

    /// Gives even a finished send a handle of its own, by which `--check` can know it.
    #[inline(never)]
    pub fn start_with_handle(&self, activity: Activity, comm: Option<Comm>) -> Result<()> {
        self.set(Request::new(request::Request::once(activity), comm))?;
        mpi().checker().inspect(|checker| checker.request_began(word(self.raw())));
        Ok(())
    }

    /// Stores a persistent request, each start of which calls `starter`.
    pub fn prepare(
        &self,
        comm: &Comm,
        starter: impl Fn() -> Result<Activity> + 'static,
    ) -> Result<()> {
        self.set(Request::new(request::Request::persistent(starter), Some(comm.clone())))
    }
}

/// Whether `--check` must hear of every request.
#[inline(always)]
fn is_checked() -> bool {
    watch::is_on() && mpi().checker().is_some()
}

/// With those that the program has freed, and whose copies of buffers may still be in use.
pub struct RequestTable(RefCell<Table<Request>>, RefCell<Vec<Request>>);

impl RequestTable {
    pub fn new() -> Self {
        Self(RefCell::new(Table::new(Kind::Request)), RefCell::default())
    }

    /// Looks at a request. `look` runs none of the program's code.
    #[inline(always)]
    fn with<T>(&self, handle: Handle, look: impl FnOnce(&mut Request) -> T) -> Result<T> {
        self.0.borrow_mut().get(handle).map(look).ok_or_else(|| Kind::Request.invalid(handle))
    }

    #[inline(always)]
    pub fn progress(&self, handle: Handle) -> Result<Progress> {
        match handle {
            _ if handle == SENT => Ok(Progress::Over),
            _ if handle == abi::REQUEST_NULL => Ok(Progress::Idle),
            _ => self.with(
                handle,
                #[inline(always)]
                |request| match &request.core.activity {
                    None => Progress::Idle,
                    Some(activity) if activity.is_over(mpi().engine()) => Progress::Over,
                    Some(_) => Progress::Pending,
                },
            ),
        }
    }

    /// Whether waiting for it would wait. A bad handle would not: it fails when it is completed.
    #[inline(always)]
    pub fn is_pending(&self, handle: Handle) -> bool {
        matches!(self.progress(handle), Ok(Progress::Pending))
    }

    /// Whether the handle names a request.
    #[inline(always)]
    pub fn check(&self, handle: Handle) -> Result<()> {
        if handle == SENT || handle == abi::REQUEST_NULL {
            Ok(())
        } else {
            self.with(handle, |_| ())
        }
    }

    /// Completes a request if it is of the commonest kinds and has ended well, and says whether.
    #[inline(always)]
    pub fn complete_quickly(&self, slot: &Cell<Handle>, status: StatusOut) -> bool {
        let received = |request: &mut Request| match request.origin {
            Origin::Comm(_) => request.core.take_received(mpi().engine()),
            _ => None,
        };
        let ending = match slot.get() {
            handle if handle == SENT => Status::Empty,
            _ if is_checked() => return false,
            handle => match self.0.borrow_mut().discard_if(handle, received) {
                Some(receipt) => Status::Received(receipt),
                None => return false,
            },
        };
        slot.set(abi::REQUEST_NULL);
        status.set(&ending);
        true
    }

    /// Ends a request that is not pending, and unless it is persistent frees it.
    pub fn complete(&self, slot: &Cell<Handle>, status: StatusOut) -> Result<()> {
        if self.complete_quickly(slot, status) {
            return Ok(());
        }
        let handle = slot.get();
        let take = |request: &mut Request| {
            request.origin.staged().iter_mut().for_each(Staged::write_back);
            (request.core.activity.take(), request.core.is_persistent())
        };
        let (activity, persistent) =
            if handle == abi::REQUEST_NULL { (None, true) } else { self.with(handle, take)? };
        let Some(activity) = activity else {
            status.set_empty();
            return Ok(());
        };
        mpi().checker().inspect(|checker| checker.request_ended(word(handle)));
        let (ending, mut result) = activity.finish(mpi().engine());
        status.set(&ending);
        if result.is_err() {
            self.blame(handle);
        }
        if !persistent {
            slot.set(abi::REQUEST_NULL);
            let request = self.0.borrow_mut().remove(handle);
            if let Some(Request { origin: Origin::Generalized(generalized), .. }) = &request {
                result = generalized.query(status).and(generalized.free());
            }
        }
        result
    }

    /// Reports on a request that is not pending, and leaves it as it is.
    pub fn inspect(&self, handle: Handle, status: StatusOut) -> Result<()> {
        if handle == SENT || self.progress(handle)? == Progress::Idle {
            status.set_empty();
            return Ok(());
        }
        mpi().checker().inspect(|checker| checker.request_ended(word(handle)));
        let peek = |request: &mut Request| {
            request.origin.staged().iter_mut().for_each(Staged::write_back);
            request.core.activity.as_ref().map(|activity| activity.peek(mpi().engine()))
        };
        let (ending, result) = self.with(handle, peek)?.unwrap_or((Status::Empty, Ok(())));
        status.set(&ending);
        result.inspect_err(|_| self.blame(handle))?;
        self.generalized(handle)?.map_or(Ok(()), |generalized| generalized.query(status))
    }

    pub fn start(&self, handle: Handle) -> Result<()> {
        let ready = |request: &mut Request| {
            request
                .core
                .starter()
                .inspect(|_| request.origin.staged().iter_mut().for_each(Staged::refresh))
        };
        let started = self.with(handle, ready)?.and_then(|starter| starter());
        let activity = started.inspect_err(|_| self.blame(handle))?;
        mpi().checker().inspect(|checker| checker.request_began(word(handle)));
        self.with(handle, |request| request.core.activity = Some(activity))
    }

    pub fn cancel(&self, handle: Handle) -> Result<()> {
        if handle == SENT {
            return Ok(());
        }
        if let Some(generalized) = self.generalized(handle)? {
            return generalized.cancel();
        }
        let cancel = |request: &mut Request| match &request.core.activity {
            Some(activity) => activity.cancel(mpi().engine()),
            None => Ok(()),
        };
        self.with(handle, cancel)?.inspect_err(|_| self.blame(handle))
    }

    /// An operation that is under way goes on.
    pub fn free(&self, handle: Handle) -> Result<()> {
        if handle == SENT {
            return Ok(());
        }
        let generalized = self.generalized(handle)?;
        if let Some(generalized) =
            generalized.as_ref().filter(|generalized| !generalized.complete.get())
        {
            generalized.abandoned.set(true);
            return Ok(());
        }
        mpi().checker().inspect(|checker| checker.request_ended(word(handle)));
        let request = self.0.borrow_mut().remove(handle);
        match request {
            Some(request @ Request { origin: Origin::Staged(_), .. }) => {
                self.1.borrow_mut().push(request)
            }
            Some(request) => request.release(),
            None => {}
        }
        generalized.map_or(Ok(()), |generalized| generalized.free())
    }

    /// Has a request keep the copies that its operation works on. One that is over needs none.
    pub fn hold(&self, handle: Handle, staged: Vec<Staged>) {
        let _ = self.with(handle, |request| {
            let origin = std::mem::replace(&mut request.origin, Origin::Nowhere);
            request.origin = Origin::Staged(Box::new((origin, staged)));
        });
        let is_over = |request: &mut Request| {
            request.core.activity.as_ref().is_none_or(|activity| activity.is_over(mpi().engine()))
        };
        self.1.borrow_mut().extract_if(.., is_over).for_each(Request::release);
    }

    pub fn complete_generalized(&self, handle: Handle) -> Result<()> {
        let generalized = self.generalized(handle)?;
        let generalized = generalized
            .ok_or_else(|| error!(Request, "the request is not from MPI_Grequest_start"))?;
        generalized.complete.set(true);
        if generalized.abandoned.get() { self.free(handle) } else { Ok(()) }
    }

    pub fn with_partitions(
        &self,
        handle: Handle,
        action: impl FnOnce(&Partitions) -> Result<()>,
    ) -> Result<()> {
        let partitions = self.with(handle, |request| match &request.origin {
            Origin::Partitioned(_, partitions) => Ok(partitions.clone()),
            _ => Err(error!(Request, "the request is not from MPI_Psend_init or MPI_Precv_init")),
        })?;
        partitions.and_then(|partitions| action(&partitions)).inspect_err(|_| self.blame(handle))
    }

    fn generalized(&self, handle: Handle) -> Result<Option<Rc<Generalized>>> {
        self.with(handle, |request| match &request.origin {
            Origin::Generalized(generalized) => Some(generalized.clone()),
            _ => None,
        })
    }

    #[cold]
    fn blame(&self, handle: Handle) {
        let blame = |request: &mut Request| request.origin.blame();
        mpi().blamed.replace(self.0.borrow_mut().get(handle).and_then(blame));
    }
}

impl Generalized {
    #[cold]
    fn query(&self, status: StatusOut) -> Result<()> {
        let Some(query) = self.query else { return Ok(()) };
        // SAFETY: the program gave this function for such arguments.
        let ask = |status: StatusOut| unsafe {
            match self.language {
                Language::C => query(self.state, status),
                _ => call_fortran!(query, self.state, status),
            }
        };
        let code = status.lend(|status| lock::unlocked(|| ask(status)));
        succeeded(code, "a generalized request's query function")
    }

    #[cold]
    fn free(&self) -> Result<()> {
        let Some(free) = self.free else { return Ok(()) };
        // SAFETY: the program gave this function for such an argument.
        let code = lock::unlocked(|| unsafe {
            match self.language {
                Language::C => free(self.state),
                _ => call_fortran!(free, self.state),
            }
        });
        succeeded(code, "a generalized request's free function")
    }

    fn cancel(&self) -> Result<()> {
        let (Some(cancel), complete) = (self.cancel, self.complete.get()) else { return Ok(()) };
        // SAFETY: the program gave this function for such arguments.
        let code = lock::unlocked(|| unsafe {
            match self.language {
                Language::C => cancel(self.state, complete.into()),
                _ => call_fortran!(cancel, self.state, &c_int::from(complete)),
            }
        });
        succeeded(code, "a generalized request's cancel function")
    }
}
