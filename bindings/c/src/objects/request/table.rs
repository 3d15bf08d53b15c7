//! The table of requests, and the steps that every Wait and Test is made of (MPI 5.0,
//! "Communication Completion").

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::task::{Poll, ready};

use convoy_core::pml::{EagerSendId, Pattern};
use convoy_core::request::{ActiveRequest, Status};
use convoy_core::stall::Action;
use convoy_core::{Error, Result, bail, ensure, error};
use rustc_hash::FxHashMap;

use super::{Generalized, Partitions, Request, eager_id_of, is_checker_enabled};
use crate::abi::{self, Handle, handle_to_word};
use crate::args::StatusOut;
use crate::objects::Kind;
use crate::objects::staged::SectionCopy;
use crate::objects::table::Table;
use crate::state::Mpi;

#[derive(Clone, Copy, PartialEq, Eq)]
enum RequestState {
    /// The request is null or inactive.
    Inactive,
    Pending,
    /// The operation has ended, but no wait or test has completed the request yet.
    Finished,
}

/// What a search of an array for a finished request has found.
#[derive(Clone, Copy)]
pub enum Search {
    NoneActive,
    NoneFinished,
    /// The first finished request has this index.
    Finished(usize),
}

pub struct RequestTable {
    mpi: Mpi,
    pub(super) table: RefCell<Table<Request>>,
    /// The requests that the program has freed while their operations may still use copies of array
    /// sections.
    freed_with_section_copies: RefCell<Vec<Request>>,
    /// Maps the handle of each completed send that is being cancelled to the table entry that was
    /// made for it. The handle itself cannot change, since the program may have copies of it.
    cancelled_sends: RefCell<FxHashMap<Handle, Handle>>,
    has_cancelled_sends: Cell<bool>,
}

impl RequestTable {
    pub fn new(mpi: Mpi) -> Self {
        Self {
            mpi,
            table: RefCell::new(Table::new(Kind::Request)),
            freed_with_section_copies: RefCell::default(),
            cancelled_sends: RefCell::default(),
            has_cancelled_sends: Cell::new(false),
        }
    }

    /// Whether the handle is that of a send which completed as it started, and is not being
    /// cancelled.
    #[inline(always)]
    fn is_completed_send(&self, handle: Handle) -> bool {
        eager_id_of(handle).is_some()
            && !(self.has_cancelled_sends.get() && self.table_handle(handle) != handle)
    }

    /// Returns the handle under which the table holds a request.
    #[cold]
    fn table_handle(&self, handle: Handle) -> Handle {
        self.cancelled_sends.borrow().get(&handle).copied().unwrap_or(handle)
    }

    /// Drops the record that a send is being cancelled, and returns the handle of its entry.
    fn forget_cancel(&self, handle: Handle) -> Handle {
        let mut cancelled_sends = self.cancelled_sends.borrow_mut();
        let entry = cancelled_sends.remove(&handle).unwrap_or(handle);
        self.has_cancelled_sends.set(!cancelled_sends.is_empty());
        entry
    }

    fn remove(&self, handle: Handle) -> Option<Request> {
        let entry = self.forget_cancel(handle);
        self.table.borrow_mut().remove(entry)
    }

    /// Runs `action` on a request. The table is borrowed meanwhile, so `action` must not call the
    /// program.
    #[inline(always)]
    fn with<T>(&self, handle: Handle, action: impl FnOnce(&mut Request) -> T) -> Result<T> {
        let mut table = self.table.borrow_mut();
        match table.get(handle) {
            Some(request) => Ok(action(request)),
            None => table
                .get(self.table_handle(handle))
                .map(action)
                .ok_or_else(|| Self::invalid_handle_error(handle)),
        }
    }

    #[cold]
    fn invalid_handle_error(handle: Handle) -> Error {
        match eager_id_of(handle) {
            Some(_) => {
                error!(Request, "the request is a plain send, which this function does not take")
            }
            None => Kind::Request.invalid_handle_error(handle),
        }
    }

    #[inline(always)]
    fn state(&self, handle: Handle) -> Result<RequestState> {
        match handle {
            _ if handle == abi::REQUEST_NULL => Ok(RequestState::Inactive),
            _ if self.is_completed_send(handle) => Ok(RequestState::Finished),
            _ => self.with(
                handle,
                #[inline(always)]
                |request| match &request.active {
                    None => RequestState::Inactive,
                    Some(active) if active.is_over(self.mpi.engine()) => RequestState::Finished,
                    Some(_) => RequestState::Pending,
                },
            ),
        }
    }

    /// Looks for the first finished request, and checks the handles up to it.
    pub fn find_finished(&self, variables: &[Cell<Handle>]) -> Result<Search> {
        /// A loop of `MPI_Waitany` leaves ever more null handles. This many are passed over at a
        /// time, by vector instructions.
        const GROUP: usize = 32;
        let mut search = Search::NoneActive;
        for (first, group) in (0..).step_by(GROUP).zip(variables.chunks(GROUP)) {
            let difference = |bits, variable: &Cell<Handle>| {
                bits | (handle_to_word(variable.get()) ^ handle_to_word(abi::REQUEST_NULL))
            };
            if <&[_; GROUP]>::try_from(group)
                .is_ok_and(|group| group.iter().fold(0, difference) == 0)
            {
                continue;
            }
            for (index, variable) in (first..).zip(group) {
                match self.state(variable.get())? {
                    RequestState::Finished => return Ok(Search::Finished(index)),
                    RequestState::Pending => search = Search::NoneFinished,
                    RequestState::Inactive => {}
                }
            }
        }
        Ok(search)
    }

    /// Whether a wait for the request would block. It would not for an invalid handle, whose error
    /// is raised on completion.
    #[inline(always)]
    pub fn is_pending(&self, handle: Handle) -> bool {
        matches!(self.state(handle), Ok(RequestState::Pending))
    }

    /// Returns the error of an operation that has ended or is interrupted, and leaves the request.
    fn error_of(&self, handle: Handle) -> Option<Error> {
        let engine = self.mpi.engine();
        let error = |request: &mut Request| {
            request.active.as_ref().filter(|it| it.is_over(engine))?.peek(engine).1.err()
        };
        self.with(handle, error).ok()?
    }

    /// Fails if the operation has.
    pub fn check_not_failed(&self, handle: Handle) -> Result<()> {
        self.error_of(handle).map_or(Ok(()), Err).inspect_err(|_| self.select_error_target(handle))
    }

    /// Whether the failure of a process, or a revocation, has ended or interrupted the operation.
    pub fn has_met_failure(&self, handle: Handle) -> bool {
        self.error_of(handle).is_some_and(|error| error.class().is_process_failure())
    }

    /// Checks that each handle is null or refers to a request.
    #[inline]
    pub fn check(&self, variables: &[Cell<Handle>]) -> Result<()> {
        let mut table = self.table.borrow_mut();
        let mut handles = variables.iter().map(Cell::get);
        let is_wrong = |&handle: &Handle| {
            eager_id_of(handle).is_none()
                && handle != abi::REQUEST_NULL
                && table.get(handle).is_none()
        };
        handles
            .find(is_wrong)
            .map_or(Ok(()), |handle| Err(Kind::Request.invalid_handle_error(handle)))
    }

    /// Completes a request unless it is pending, and frees it unless it is persistent. `variable`
    /// is the program's handle variable.
    #[inline(always)]
    pub fn try_complete(&self, variable: &Cell<Handle>, status: StatusOut) -> Poll<Result<()>> {
        let handle = variable.get();
        if self.is_completed_send(handle) {
            status.set(&Status::Empty);
            variable.set(abi::REQUEST_NULL);
            return Poll::Ready(Ok(()));
        }
        let mut table = self.table.borrow_mut();
        let Some(mut entry) = table.entry(handle) else {
            drop(table);
            return self.try_complete_without_entry(variable, status);
        };
        let request = entry.get();
        if request.active.is_none() {
            status.set_empty();
            return Poll::Ready(Ok(()));
        }
        let result = ready!(ActiveRequest::try_finish(
            &mut request.active,
            self.mpi.engine(),
            #[inline(always)]
            move |outcome| status.set(outcome),
        ));
        if result.is_err() || !request.has_only_comm() || is_checker_enabled(self.mpi) {
            drop(table);
            return Poll::Ready(self.finish_completion(variable, status, result));
        }
        let comm = entry.remove_with(
            #[inline(always)]
            |request| request.into_comm(self.mpi),
        );
        drop(table);
        variable.set(abi::REQUEST_NULL);
        drop(comm);
        Poll::Ready(Ok(()))
    }

    /// Completes a request that has no entry under its own handle: a null or invalid one, or a send
    /// that is being cancelled.
    #[inline(never)]
    fn try_complete_without_entry(
        &self,
        variable: &Cell<Handle>,
        status: StatusOut,
    ) -> Poll<Result<()>> {
        let (handle, entry) = (variable.get(), self.table_handle(variable.get()));
        if handle == abi::REQUEST_NULL {
            status.set_empty();
            return Poll::Ready(Ok(()));
        }
        if entry == handle {
            return Poll::Ready(Err(Self::invalid_handle_error(handle)));
        }
        let result = ready!(self.try_complete(&Cell::new(entry), status));
        self.forget_cancel(handle);
        variable.set(abi::REQUEST_NULL);
        Poll::Ready(result)
    }

    /// Does the rest of a completion that has an error, has extras or runs under `--check`.
    #[inline(never)]
    fn finish_completion(
        &self,
        variable: &Cell<Handle>,
        status: StatusOut,
        result: Result<()>,
    ) -> Result<()> {
        let handle = variable.get();
        // A receive that a failure has only interrupted is still active.
        if self.with(handle, |request| request.active.is_some())? {
            self.select_error_target(handle);
            return result;
        }
        let is_persistent = self.with(handle, |request| {
            request.write_back(self.mpi);
            request.is_persistent()
        })?;
        self.report_end_to_checker(handle);
        if result.is_err() {
            self.select_error_target(handle);
        }
        if is_persistent {
            return result;
        }
        variable.set(abi::REQUEST_NULL);
        match self.remove(handle).and_then(|request| request.extras?.generalized) {
            Some(generalized) => {
                generalized.query(self.mpi.held(), status).and(generalized.free(self.mpi.held()))
            }
            None => result,
        }
    }

    /// Completes a request that is not pending.
    pub fn complete(&self, variable: &Cell<Handle>, status: StatusOut) -> Result<()> {
        match self.try_complete(variable, status) {
            Poll::Ready(result) => result,
            Poll::Pending => {
                Err(error!(Request, "another thread has restarted the request during this call"))
            }
        }
    }

    /// Stores the status of a request that is not pending, and leaves the request as it is.
    pub fn inspect(&self, handle: Handle, status: StatusOut) -> Result<()> {
        if self.is_completed_send(handle) || self.state(handle)? == RequestState::Inactive {
            status.set_empty();
            return Ok(());
        }
        self.report_end_to_checker(handle);
        let peek = |request: &mut Request| {
            request.write_back(self.mpi);
            request.active.as_ref().map(|active| active.peek(self.mpi.engine()))
        };
        let (outcome, result) = self.with(handle, peek)?.unwrap_or((Status::Empty, Ok(())));
        status.set(&outcome);
        result.inspect_err(|_| self.select_error_target(handle))?;
        self.generalized(handle)?
            .map_or(Ok(()), |generalized| generalized.query(self.mpi.held(), status))
    }

    pub fn start(&self, handle: Handle) -> Result<()> {
        let prepare = |request: &mut Request| {
            let Some(start) = request.extras.as_ref().and_then(|extras| extras.start.clone())
            else {
                bail!(
                    Request,
                    "the request is not persistent; only the _init functions make requests to start"
                );
            };
            ensure!(
                request.active.is_none(),
                Request,
                "the request is already active; wait for it first"
            );
            for section in request.staged() {
                section.refresh(self.mpi);
            }
            Ok(start)
        };
        let started = self.with(handle, prepare)?.and_then(|start| start());
        let active = started.inspect_err(|_| self.select_error_target(handle))?;
        if let Some(checker) = self.mpi.checker() {
            checker.on_request_started(handle_to_word(handle));
        }
        self.with(handle, |request| request.active = Some(active))
    }

    pub fn cancel(&self, handle: Handle) -> Result<()> {
        if let Some(eager_id) = eager_id_of(handle).filter(|_| self.is_completed_send(handle)) {
            if eager_id == EagerSendId::NONE {
                return Ok(());
            }
            let send = Request::nonpersistent(ActiveRequest::Eager(eager_id), None);
            let entry = self.table.borrow_mut().insert(send)?;
            self.cancelled_sends.borrow_mut().insert(handle, entry);
            self.has_cancelled_sends.set(true);
        }
        if let Some(generalized) = self.generalized(handle)? {
            return generalized.cancel(self.mpi.held());
        }
        self.refuse_if_active_partitioned(handle, "cancelled")?;
        let cancel = |request: &mut Request| match &mut request.active {
            Some(active) => active.cancel(self.mpi.engine()),
            None => Ok(()),
        };
        self.with(handle, cancel)?.inspect_err(|_| self.select_error_target(handle))
    }

    /// Frees a request. An active operation goes on to its end (MPI 5.0, "Communication
    /// Completion").
    pub fn free(&self, handle: Handle) -> Result<()> {
        if self.is_completed_send(handle) {
            return Ok(());
        }
        self.refuse_if_active_partitioned(handle, "freed")?;
        self.write_back_or_refuse(handle)?;
        let generalized = self.generalized(handle)?;
        if let Some(generalized) =
            generalized.as_ref().filter(|generalized| !generalized.is_complete.get())
        {
            generalized.is_freed.set(true);
            return Ok(());
        }
        self.report_end_to_checker(handle);
        if let Some(mut request) = self.remove(handle) {
            if request.staged().is_empty() {
                request.release(self.mpi)
            } else {
                self.freed_with_section_copies.borrow_mut().push(request)
            }
        }
        generalized.map_or(Ok(()), |generalized| generalized.free(self.mpi.held()))
    }

    /// Hands a request the copies of array sections that its operation works on. It also drops the
    /// freed requests whose operations no longer need theirs.
    pub fn keep_section_copies(&self, handle: Handle, staged: Vec<SectionCopy>) {
        let _ = self.with(handle, |request| request.extras_mut().staged.extend(staged));
        let is_over = |request: &mut Request| {
            request.active.as_ref().is_none_or(|active| active.is_over(self.mpi.engine()))
        };
        for request in self.freed_with_section_copies.borrow_mut().extract_if(.., is_over) {
            request.release(self.mpi);
        }
    }

    pub fn complete_generalized(&self, handle: Handle) -> Result<()> {
        let generalized = self.generalized(handle)?;
        let generalized = generalized
            .ok_or_else(|| error!(Request, "the request is not from MPI_Grequest_start"))?;
        generalized.is_complete.set(true);
        if generalized.is_freed.get() { self.free(handle) } else { Ok(()) }
    }

    pub fn with_partitions(
        &self,
        handle: Handle,
        action: impl FnOnce(&Partitions) -> Result<()>,
    ) -> Result<()> {
        let partitions = self.with(handle, |request| request.partitions().cloned())?;
        let partitions = partitions.ok_or_else(|| {
            error!(Request, "the request is not from MPI_Psend_init or MPI_Precv_init")
        });
        partitions
            .and_then(|partitions| action(&partitions))
            .inspect_err(|_| self.select_error_target(handle))
    }

    /// Lists what each active partitioned request waits for.
    pub fn pending_partitioned(&self) -> Vec<(Action, Pattern)> {
        let Ok(table) = self.table.try_borrow() else { return Vec::new() };
        let describe = |request: &Request| {
            let Partitions { pattern, sender, .. } = &**request.partitions()?;
            request.active.as_ref().filter(|it| !it.is_over(self.mpi.engine()))?;
            let action = sender.as_ref().map_or(Action::PartitionedReceive, |sender| {
                Action::PartitionedSend { unready: sender.unready() }
            });
            Some((action, (*pattern)?))
        };
        table.values().filter_map(describe).collect()
    }

    /// Section 4.2.2 of MPI 5.0 forbids cancelling or freeing an active partitioned request.
    fn refuse_if_active_partitioned(&self, handle: Handle, past_participle: &str) -> Result<()> {
        let is_active =
            |request: &mut Request| request.partitions().is_some() && request.active.is_some();
        if self.with(handle, is_active)? {
            self.select_error_target(handle);
            bail!(
                Request,
                "an active partitioned request cannot be {past_participle}; wait for it first"
            );
        }
        Ok(())
    }

    /// Writes back the array sections of a request that is about to be freed. It fails if the
    /// operation is still storing into one, since no later call would write that back.
    fn write_back_or_refuse(&self, handle: Handle) -> Result<()> {
        let is_pending = self.is_pending(handle);
        let would_lose_data = |request: &mut Request| {
            if !is_pending && request.active.is_some() {
                request.write_back(self.mpi);
            }
            is_pending && request.staged().iter().any(SectionCopy::is_written)
        };
        if self.with(handle, would_lose_data)? {
            self.select_error_target(handle);
            bail!(
                Request,
                "an active request that stores into an array section with gaps cannot be freed; \
                 wait for it, or pass a contiguous array"
            );
        }
        Ok(())
    }

    fn generalized(&self, handle: Handle) -> Result<Option<Rc<Generalized>>> {
        self.with(handle, |request| request.extras.as_ref()?.generalized.clone())
    }

    /// Makes the current call raise its error on the request's communicator, file or window.
    #[cold]
    fn select_error_target(&self, handle: Handle) {
        let target = self.table.borrow_mut().get(handle).and_then(|request| request.error_target());
        if let Some(target) = target {
            target.select_for_current_call();
        }
    }

    fn report_end_to_checker(&self, handle: Handle) {
        if let Some(checker) = self.mpi.checker() {
            checker.on_request_ended(handle_to_word(handle));
        }
    }
}
