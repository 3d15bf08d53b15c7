//! The target's side: a task that carries out each origin's requests in the order they were sent.
//!
//! The task never waits for one origin, so no origin can hold up another. A request that must wait
//! goes into its origin's backlog, with those that follow it, and another task works through that.
//!
//! A *run* is a contiguous range of the window's memory that a request names.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;

use convoy_core::buffer::Buffer;
use convoy_core::comm::Comm;
use convoy_core::datatype::{Constructor, Datatype, Form, Primitive};
use convoy_core::engine::Engine;
use convoy_core::op::Builtin;
use convoy_core::osc::{Access, LockKind, Operand, Segment, Update};
use convoy_core::pml::{Mode, RequestId};
use convoy_core::task::Task;
use convoy_core::{Error, Result, error};
use rustc_hash::{FxHashMap, FxHashSet};

use super::atomic;
use super::exposed::ExposedMemory;
use super::lock::{Lock, LockRequest};
use super::predefined::PredefinedCache;
use super::rdma::is_on_device;
use super::segments::RemoteSegment;
use super::wire::{self, Ack, Header, Opcode, Run};
use crate::messages::{try_finish, wait};

pub struct Server {
    comm: Rc<Comm>,
    base: *mut u8,
    exposed: ExposedMemory,
    /// Whether some of the window's memory is on a GPU, or has been.
    has_device_memory: Cell<bool>,
    segment_description: RemoteSegment,
    predefined: PredefinedCache,
    lock: RefCell<Lock>,
    /// For each origin, the data transfers of its long puts and its gets that may not have ended.
    transfers: RefCell<FxHashMap<usize, VecDeque<RequestId>>>,
    /// For each origin that has a task, the headers and inline bodies that the task has yet to
    /// take.
    backlogs: RefCell<FxHashMap<usize, VecDeque<(Header, Buffer)>>>,
    /// The origins that have tried to access memory outside the window, and have not yet been told.
    out_of_range_origins: RefCell<FxHashSet<usize>>,
    running_tasks: Cell<usize>,
}

impl Server {
    /// # Safety
    /// The segment, and any memory that is attached later, stays valid until [`Server::stop`] ends.
    pub unsafe fn start(
        comm: Rc<Comm>,
        segment: Segment,
        segment_description: RemoteSegment,
    ) -> Result<Rc<Self>> {
        let inbox = Buffer::scratch(size_of::<Header>() + wire::MAX_INLINE_BYTES)?;
        let server = Rc::new(Self {
            comm,
            base: segment.base,
            exposed: ExposedMemory::default(),
            has_device_memory: Cell::new(false),
            segment_description,
            predefined: PredefinedCache::default(),
            lock: RefCell::default(),
            transfers: RefCell::default(),
            backlogs: RefCell::default(),
            out_of_range_origins: RefCell::default(),
            running_tasks: Cell::new(0),
        });
        if segment.size > 0 {
            server.attach(0..segment.size as i64)?;
        }
        server.spawn(async move |server| server.listen(inbox).await);
        Ok(server)
    }

    /// Opens a range of offsets from the window's base to accesses.
    pub fn attach(&self, range: Range<i64>) -> Result<()> {
        let first = self.base.wrapping_offset(range.start as isize);
        if !range.is_empty() && is_on_device(self.comm.engine(), first) {
            self.has_device_memory.set(true);
        }
        self.exposed.attach(range)
    }

    pub fn detach(&self, start: i64) -> Result<()> {
        self.exposed.detach(start)
    }

    fn locator(&self) -> Option<&Engine> {
        self.has_device_memory.get().then(|| &**self.comm.engine())
    }

    /// Ends the server's tasks, and waits until no transfer uses the window's memory.
    pub async fn stop(&self) {
        if self.comm.check().is_ok() {
            let rank = self.comm.rank();
            self.comm.send_detached(&Buffer::EMPTY, rank, wire::REQUEST_TAG, Mode::Standard);
        }
        self.comm.engine().until(|| self.running_tasks.get() == 0).await;
        for request_id in self.transfers.take().into_values().flatten() {
            // The origin of a transfer that has failed sees the failure itself.
            let _ = wait(&self.comm, request_id).await;
        }
    }

    /// Runs `work` as a task. Its failure revokes the window, since origins would otherwise wait
    /// for its replies for ever.
    fn spawn(self: &Rc<Self>, work: impl AsyncFnOnce(&Rc<Self>) -> Result<()> + 'static) {
        let (engine, server) = (self.comm.engine(), self.clone());
        self.running_tasks.update(|count| count + 1);
        let task = Task::new(engine.pool(), || async move {
            if let Err(error) = work(&server).await {
                server.comm.revoke(&error);
            }
            server.running_tasks.update(|count| count - 1);
            Ok(())
        });
        engine.tasks().start_server(task);
    }

    /// Receives requests into `inbox` and handles them, until this rank sends the empty message.
    async fn listen(self: &Rc<Self>, inbox: Buffer) -> Result<()> {
        let any_request = self.comm.pattern(None, Some(wire::REQUEST_TAG));
        loop {
            let request_id = self.comm.engine().pml().receive(&inbox, any_request);
            let completion = wait(&self.comm, request_id).await?;
            let (origin, message) =
                (completion.source as usize, inbox.slice(0..completion.received));
            if message.is_empty() && origin == self.comm.rank() {
                return Ok(());
            }
            let header = Header::parse(&message).ok_or_else(|| malformed_request_error(origin))?;
            let body = message.slice(size_of::<Header>()..message.len());
            if self.must_wait(origin, header) {
                self.add_to_backlog(origin, header, body.duplicate()?);
            } else {
                self.execute(origin, header, &body)?;
                self.acknowledge(origin, header);
            }
        }
    }

    /// Whether a request must go into its origin's backlog instead of being carried out now.
    fn must_wait(&self, origin: usize, header: Header) -> bool {
        header.separate_body_len > 0
            || header.opcode == Opcode::LongAccumulate
            || self.backlogs.borrow().contains_key(&origin)
            || (header.ack != Ack::None && self.transfers.borrow().contains_key(&origin))
    }

    fn add_to_backlog(self: &Rc<Self>, origin: usize, header: Header, body: Buffer) {
        let has_task = self.backlogs.borrow().contains_key(&origin);
        self.backlogs.borrow_mut().entry(origin).or_default().push_back((header, body));
        if !has_task {
            self.spawn(async move |server| server.work_through_backlog(origin).await);
        }
    }

    /// Runs until an origin's backlog is empty.
    async fn work_through_backlog(&self, origin: usize) -> Result<()> {
        let next = || self.backlogs.borrow_mut().get_mut(&origin)?.pop_front();
        while let Some((header, mut body)) = next() {
            if header.separate_body_len > 0 {
                body = Buffer::scratch(header.separate_body_len as usize)?;
                let receive = self.receive_data(origin, header, body.clone());
                body = body.slice(0..wait(&self.comm, receive).await?.received);
            }
            if header.opcode == Opcode::LongAccumulate && self.has_device_memory.get() {
                self.accumulate_whole(origin, header, &body).await?;
            } else {
                self.execute(origin, header, &body)?;
            }
            // An origin's accumulates take effect in their order (MPI 5.0, "Ordering").
            if header.ack != Ack::None || header.opcode == Opcode::LongAccumulate {
                self.wait_for_transfers(origin).await?;
            }
            self.acknowledge(origin, header);
        }
        self.backlogs.borrow_mut().remove(&origin);
        Ok(())
    }

    /// Receives all the data of a long accumulate and then applies it, since a GPU's memory cannot be
    /// combined with each frame as that arrives.
    async fn accumulate_whole(&self, origin: usize, header: Header, body: &Buffer) -> Result<()> {
        let runs = header.split_body(body).map(|(runs, _)| runs).unwrap_or_default();
        let update = self.predefined.update(header.op, header.primitive);
        let (&[run], Some(reducer)) = (&runs[..], update.and_then(Update::reducer)) else {
            return Err(malformed_request_error(origin));
        };
        if !self.exposed.covers(run.offset, run.len) {
            return self.drop_out_of_range_access(origin, header);
        }
        // SAFETY: the run is exposed.
        let target = unsafe { self.operand_for(run) }.to_buffer();
        let data = target.scratch_beside(target.len())?;
        wait(&self.comm, self.receive_data(origin, header, data.clone())).await?;
        reducer.combine(&data, &target, &target)
    }

    /// # Safety
    /// The run is exposed.
    unsafe fn operand_for(&self, Run { offset, len }: Run) -> Operand<'_> {
        // SAFETY: as the caller promises.
        unsafe { Operand::bytes(self.base.wrapping_offset(offset as isize), len as usize) }
            .located_by(self.locator())
    }

    /// Waits for an origin's transfers. After a failure it leaves the rest to [`Server::stop`].
    async fn wait_for_transfers(&self, origin: usize) -> Result<()> {
        let next = || self.transfers.borrow_mut().get_mut(&origin)?.pop_front();
        while let Some(request_id) = next() {
            wait(&self.comm, request_id).await?;
        }
        self.transfers.borrow_mut().remove(&origin);
        Ok(())
    }

    fn execute(&self, origin: usize, header: Header, body: &Buffer) -> Result<()> {
        let request_lock = |kind| {
            let request = LockRequest { origin, reply_tag: header.reply_tag, kind };
            self.lock.borrow_mut().request(&self.comm, request)
        };
        match header.opcode {
            Opcode::LockShared => request_lock(LockKind::Shared),
            Opcode::LockExclusive => request_lock(LockKind::Exclusive),
            Opcode::EndDeferral => self.lock.borrow_mut().end_deferral(&self.comm, origin),
            Opcode::QuerySegment => {
                self.reply(origin, header, &Buffer::of_value(self.segment_description))
            }
            Opcode::NoOp => {}
            _ => self.access(origin, header, body)?,
        }
        Ok(())
    }

    fn access(&self, origin: usize, header: Header, body: &Buffer) -> Result<()> {
        let (runs, data) =
            header.split_body(body).ok_or_else(|| malformed_request_error(origin))?;
        if matches!(header.opcode, Opcode::CoalescedPut | Opcode::CoalescedAccumulate) {
            return self.apply_each(origin, header, &runs, &data);
        }
        if !runs.iter().all(|run| self.exposed.covers(run.offset, run.len)) {
            return self.drop_out_of_range_access(origin, header);
        }
        let layout;
        // SAFETY: every run is exposed.
        let target = unsafe {
            if let [run] = runs[..] {
                self.operand_for(run)
            } else {
                layout = self.datatype_for_runs(&runs)?;
                Operand::new(self.base, 1, &layout)?.located_by(self.locator())
            }
        };
        let transfer = match header.opcode {
            Opcode::LongPut => Some(self.receive_data(origin, header, target.to_buffer())),
            Opcode::LongAccumulate => {
                let update = self.predefined.update(header.op, header.primitive);
                let kernel = update.and_then(Update::kernel_for_frames).filter(|_| runs.len() == 1);
                let kernel = kernel.ok_or_else(|| malformed_request_error(origin))?;
                let data = self.comm.pattern(Some(origin), Some(header.data_tag()));
                Some(self.comm.engine().pml().receive_accumulating(
                    &target.to_buffer(),
                    data,
                    kernel,
                ))
            }
            Opcode::Get => {
                self.comm.send(&target.to_buffer(), origin, header.reply_tag, Mode::Standard)
            }
            _ => return self.apply(origin, header, target, &data),
        };
        transfer.map_or(Ok(()), |request_id| self.track_transfer(origin, request_id))
    }

    /// Drops an access that is out of range. If it expects data, it gets an empty reply.
    fn drop_out_of_range_access(&self, origin: usize, header: Header) -> Result<()> {
        self.out_of_range_origins.borrow_mut().insert(origin);
        match header.opcode {
            Opcode::LongPut | Opcode::LongAccumulate => {
                self.track_transfer(origin, self.receive_data(origin, header, Buffer::EMPTY))?
            }
            Opcode::Put | Opcode::Accumulate => {}
            _ => self.reply(origin, header, &Buffer::EMPTY),
        }
        Ok(())
    }

    /// Carries out the short accesses of a request one by one, and drops those out of range.
    fn apply_each(&self, origin: usize, header: Header, runs: &[Run], data: &Buffer) -> Result<()> {
        let update = match header.opcode {
            Opcode::CoalescedPut => None,
            _ => Some(
                self.predefined
                    .update(header.op, header.primitive)
                    .ok_or_else(|| malformed_request_error(origin))?,
            ),
        };
        let mut rest = data.clone();
        for &Run { offset, len } in runs {
            if len > rest.len() as u64 {
                return Err(malformed_request_error(origin));
            }
            let operand = as_operand(&rest).truncated(len as usize);
            rest = rest.slice(len as usize..rest.len());
            if !self.exposed.covers(offset, len) {
                self.out_of_range_origins.borrow_mut().insert(origin);
                continue;
            }
            let access = match update {
                Some(update) => {
                    Access::Accumulate { update, origin: operand, result: Operand::EMPTY }
                }
                None => Access::Put(operand),
            };
            // SAFETY: the run is exposed, and is as long as the operand, which `data` keeps alive.
            unsafe { atomic::apply(access, self.operand_for(Run { offset, len })) }?;
        }
        Ok(())
    }

    /// Carries out a request whose body holds its data.
    fn apply(&self, origin: usize, header: Header, target: Operand, data: &Buffer) -> Result<()> {
        let len = target.len();
        let has_reply = matches!(header.opcode, Opcode::GetAccumulate | Opcode::CompareAndSwap);
        let reply = if has_reply { Buffer::scratch(len)? } else { Buffer::EMPTY };
        let result = as_operand(&reply);
        let access = match (header.opcode, self.predefined.update(header.op, header.primitive)) {
            (Opcode::Put, _) if data.len() == len => Access::Put(as_operand(data)),
            (Opcode::CompareAndSwap, _)
                if data.len() == 2 * len && len <= Access::MAX_SWAP_BYTES =>
            {
                let (origin, compare) = (data.slice(0..len), data.slice(len..2 * len));
                let (origin, compare) = (as_operand(&origin), as_operand(&compare));
                Access::CompareAndSwap { origin, compare, result }
            }
            (Opcode::Accumulate | Opcode::GetAccumulate, Some(update))
                if update.op == Builtin::NoOp || data.len() == len =>
            {
                Access::Accumulate { update, origin: as_operand(data), result }
            }
            _ => return Err(malformed_request_error(origin)),
        };
        // SAFETY: the lengths have been checked, and `data` and `reply` keep the memory alive.
        unsafe { atomic::apply(access, target) }?;
        if has_reply {
            self.reply(origin, header, &reply);
        }
        Ok(())
    }

    fn datatype_for_runs(&self, runs: &[Run]) -> Result<Rc<Datatype>> {
        let (displacements, lengths) = runs.iter().map(|run| (run.offset, run.len as i64)).unzip();
        let old = self.predefined.datatype(Primitive::Byte).clone();
        Datatype::new(Constructor::Hindexed { lengths, displacements, old }, Form::LargeCount)
    }

    fn receive_data(&self, origin: usize, header: Header, into: Buffer) -> RequestId {
        let data = self.comm.pattern(Some(origin), Some(header.data_tag()));
        self.comm.engine().pml().receive(&into, data)
    }

    /// Keeps a transfer for the origin's next flush to wait for, and releases those that have
    /// ended.
    fn track_transfer(&self, origin: usize, request_id: RequestId) -> Result<()> {
        let mut transfers = self.transfers.borrow_mut();
        let request_ids = transfers.entry(origin).or_default();
        request_ids.push_back(request_id);
        while let Some(oldest) = request_ids.pop_front() {
            match try_finish(&self.comm, oldest) {
                Ok(outcome) => _ = outcome?,
                Err(oldest) => {
                    request_ids.push_front(oldest);
                    return Ok(());
                }
            }
        }
        transfers.remove(&origin);
        Ok(())
    }

    /// Sends the acknowledgement that a request asks for, if any.
    fn acknowledge(&self, origin: usize, header: Header) {
        if header.ack == Ack::None {
            return;
        }
        let was_out_of_range = self.out_of_range_origins.borrow_mut().remove(&origin);
        let ack = if was_out_of_range { Buffer::of_value(1u8) } else { Buffer::EMPTY };
        self.reply(origin, header, &ack);
        if header.ack == Ack::Unlock {
            self.lock.borrow_mut().release(&self.comm);
        }
    }

    fn reply(&self, origin: usize, header: Header, data: &Buffer) {
        self.comm.send_detached(data, origin, header.reply_tag, Mode::Standard);
    }
}

/// Describes some of the server's scratch memory, which the caller keeps alive.
fn as_operand(scratch: &Buffer) -> Operand<'static> {
    let region = scratch.region().expect("scratch memory is contiguous");
    // SAFETY: the region is the buffer's own.
    unsafe { Operand::bytes(region.cast().as_ptr(), region.len()) }
}

fn malformed_request_error(origin: usize) -> Error {
    error!(
        Intern,
        "rank {origin} of the window sent a request that makes no sense; check that every host \
         runs the same version of Convoy"
    )
}
