//! Buffered sends (MPI 5.0, section 3.6).
//!
//! The program's attached buffer sets how much may be in flight. The copies themselves are in
//! Convoy's own memory, so the buffer never fragments and its pages are never touched.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use convoy_core::buffer::Buffer;
use convoy_core::comm::Comm;
use convoy_core::engine::{Engine, Progress};
use convoy_core::pml::{Mode, RequestId};
use convoy_core::request::ActiveRequest;
use convoy_core::{Error, Result, ensure};

use crate::Process;

/// A buffered send that the pml has not completed.
struct PendingSend {
    request: RequestId,
    bytes: usize,
    /// How many sends the buffer had taken before this one.
    sequence: u64,
}

/// The accounting for one attached buffer.
pub struct BsendBuffer {
    engine: Rc<Engine>,
    capacity: usize,
    used: Cell<usize>,
    next_sequence: Cell<u64>,
    pending: RefCell<VecDeque<PendingSend>>,
    /// The error of the first send that failed after its call had returned. Every flush reports it.
    failure: RefCell<Option<Error>>,
}

impl BsendBuffer {
    /// Makes a buffer of `capacity` bytes. `usize::MAX` stands for `MPI_BUFFER_AUTOMATIC`.
    pub fn new(process: &Process, capacity: usize) -> Rc<Self> {
        Rc::new(Self {
            engine: process.engine().clone(),
            capacity,
            used: Cell::new(0),
            next_sequence: Cell::new(0),
            pending: RefCell::default(),
            failure: RefCell::default(),
        })
    }

    /// Sends a copy of `data`, and returns a request that is already complete. The request can be
    /// cancelled only if `mode` is [`Mode::StandardNonblocking`].
    pub fn send(
        self: &Rc<Self>,
        comm: &Comm,
        data: &Buffer,
        to: usize,
        tag: i32,
        mode: Mode,
    ) -> Result<ActiveRequest> {
        let bytes = data.len();
        self.reap_oldest();
        while bytes > self.capacity - self.used.get() {
            let made_progress = self.engine.progress().is_made();
            ensure!(
                self.reap_all().is_made() || made_progress,
                Buffer,
                "a buffered send of {bytes} bytes does not fit in the attached buffer, of whose {} \
                 bytes {} are in use; attach a larger one, or MPI_BUFFER_AUTOMATIC",
                self.capacity,
                self.used.get()
            );
        }
        let request = comm.send(&data.duplicate_beside()?, to, tag, mode);
        let eager_id = self.engine.pml().latest_eager_id();
        let sequence = self.next_sequence.replace(self.next_sequence.get() + 1);
        if let Some(request) = request {
            self.used.set(self.used.get() + bytes);
            self.pending.borrow_mut().push_back(PendingSend { request, bytes, sequence });
        } else if mode == Mode::StandardNonblocking {
            return Ok(ActiveRequest::Eager(eager_id));
        }
        let buffer = self.clone();
        let take_request = move || {
            buffer
                .remove_pending(sequence)
                .map_or(ActiveRequest::Eager(eager_id), ActiveRequest::Send)
        };
        Ok(if mode == Mode::StandardNonblocking {
            ActiveRequest::Buffered(Rc::new(take_request))
        } else {
            ActiveRequest::Sent
        })
    }

    /// Removes a send that is still pending, frees its space, and returns its pml request.
    fn remove_pending(&self, sequence: u64) -> Option<RequestId> {
        let mut pending = self.pending.borrow_mut();
        let index = pending.binary_search_by_key(&sequence, |send| send.sequence).ok()?;
        let PendingSend { request, bytes, .. } = pending.remove(index)?;
        self.used.set(self.used.get() - bytes);
        Some(request)
    }

    /// Returns a request that completes when all the sends so far have completed.
    pub fn flush(self: &Rc<Self>) -> ActiveRequest {
        let (buffer, next_sequence) = (self.clone(), self.next_sequence.get());
        ActiveRequest::Polled(Rc::new(move || {
            buffer.reap_oldest();
            let is_flushed = buffer
                .pending
                .borrow()
                .front()
                .is_none_or(|oldest| oldest.sequence >= next_sequence);
            is_flushed.then(|| buffer.failure.borrow().clone().map_or(Ok(()), Err))
        }))
    }

    /// Frees the space of completed sends, oldest first, up to the first that is still pending.
    fn reap_oldest(&self) {
        let mut pending = self.pending.borrow_mut();
        while let Some(oldest) = pending.pop_front() {
            if let Some(unfinished) = self.reap(oldest) {
                return pending.push_front(unfinished);
            }
        }
    }

    /// Frees the space of every send that has completed.
    fn reap_all(&self) -> Progress {
        let before = self.pending.take();
        let count = before.len();
        self.pending.replace(before.into_iter().filter_map(|send| self.reap(send)).collect());
        Progress::made_if(self.pending.borrow().len() < count)
    }

    /// Frees the space of `send` if it has completed. Otherwise it returns `send`.
    fn reap(&self, send: PendingSend) -> Option<PendingSend> {
        let finished = self.engine.pml().finish(send.request);
        match finished {
            Ok(completion) => {
                self.used.set(self.used.get() - send.bytes);
                if let Err(error) = self.engine.check(&completion) {
                    self.failure.borrow_mut().get_or_insert(error);
                }
                None
            }
            Err(request) => Some(PendingSend { request, ..send }),
        }
    }
}

impl Drop for BsendBuffer {
    fn drop(&mut self) {
        for send in self.pending.take() {
            self.engine.pml().abandon(send.request);
        }
    }
}
