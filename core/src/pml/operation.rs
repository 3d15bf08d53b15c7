//! Sends and receives in progress.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut, Range};
use std::rc::Rc;

use super::device::Staged;
use super::dmabuf;
use super::wire::{Envelope, Protocol};
use super::{EagerSendId, Failure, Pattern};
use crate::btl::{Key, Region, Token};
use crate::buffer::{Buffer, Payload};
use crate::copy::{MAX_CACHED_LEN, copy_non_temporal};
use crate::op::Kernel;
use crate::peer::Peer;
use crate::task::TaskId;

/// The id of a send or receive that has been posted. Its holder must pass it to
/// [`Pml::finish`](super::Pml::finish) or [`Pml::abandon`](super::Pml::abandon).
#[derive(Debug)]
#[must_use]
pub struct RequestId(pub(super) u32);

/// How a send or receive ended, or what a probe found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Completion {
    /// The sender's rank in the communicator.
    pub source: u32,
    pub tag: i32,
    /// The length of the message.
    pub size: usize,
    /// The bytes of the message that fitted in the buffer.
    pub received: usize,
    pub cancelled: bool,
    /// [`Pml::error`](super::Pml::error) turns this into an error for the program.
    pub failure: Option<Failure>,
}

/// Makes a receive combine the arriving data with `operand`, straight from the BTL's memory, and
/// store the result in its buffer.
///
/// The operand and the receive's buffer are contiguous and equally long, and are the same memory or
/// disjoint. The operand lasts until the receive is finished or abandoned. The size of the kernel's
/// elements divides 64, so that no frame splits one.
#[derive(Clone, Copy)]
pub(crate) struct Reduction {
    pub kernel: Kernel,
    pub operand: *const u8,
    /// Whether the arriving data is the kernel's left operand.
    pub arrival_is_left: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// A send whose first frame has not left.
    Queued,
    AwaitingCts,
    /// A send that needs no CTS, or has had it.
    Sending,
    /// A receive that has matched no message.
    Posted,
    /// A receive that is reading the sender's buffer.
    Getting,
    Receiving,
    Complete,
    Cancelled,
    Failed(Failure),
    /// A receive from any source that is still posted, although a possible sender has failed. It
    /// counts as over, so that a wait returns. Its holder may let it fail, or wait for it again.
    Interrupted(Failure),
    /// No operation has this id now.
    Vacant,
}

/// Who learns that an operation has ended.
#[derive(Clone, Copy)]
pub(super) enum Waiter {
    /// The holder of the [`RequestId`], which polls it.
    Holder,
    Task(TaskId),
    /// The operation was abandoned, and is removed when it ends.
    Nobody,
    /// A task that has failed has withdrawn the operation. The task must not return until the
    /// operation has ended, since the operation still uses its buffer.
    FailedTask,
}

pub(super) struct Operation {
    pub buffer: Buffer,
    /// Until a receive is matched, this and the envelope are what it asks for.
    pub peer: Peer,
    pub envelope: Envelope,
    pub stage: Stage,
    pub waiter: Waiter,
    /// The length of the message.
    pub size: usize,
    /// The bytes that need no more work. The operation is complete when this reaches `size`.
    pub bytes_done: usize,
    pub reduction: Option<Reduction>,
    /// A receive of an eager message has none.
    pub rendezvous: Option<Box<RendezvousState>>,
}

/// The state of a rendezvous, or of an eager send that could not leave at once.
pub(super) struct RendezvousState {
    pub protocol: Protocol,
    pub eager_len: usize,
    /// The first byte that has not been sent. A receive counts here the bytes of its eager part, of
    /// its gets, and of the fragments that have begun to arrive.
    pub next_offset: usize,
    /// The operation at the other end.
    pub remote_id: u32,
    /// The key of the sender's registered buffer, in the RGET protocol.
    pub key: Option<Key>,
    /// Where the message begins in the region of that key.
    pub key_offset: usize,
    /// A send's first frame carries this IPC key or dmabuf key, if its buffer is on a device.
    pub device_key: Option<Rc<[u8]>>,
    /// The registration of a buffer on a device.
    pub dmabuf: Option<Rc<dmabuf::Entry>>,
    /// The bytes of a buffer on a device that are passing through the host.
    pub staged: VecDeque<Staged>,
    pub eager_id: EagerSendId,
    /// A send's position in its endpoint's queue.
    pub queue_position: usize,
    /// Set once a send is being cancelled: how it ends if the receiver drops the message.
    pub stage_if_cancelled: Option<Stage>,
    /// How the operation ends when all its bytes are done.
    pub final_stage: Stage,
    /// What a receive has added to [`Operations::long_receive_bytes`].
    long_receive_bytes: usize,
    /// Whether a receive uses non-temporal stores.
    bypasses_cache: bool,
}

impl RendezvousState {
    pub fn new(protocol: Protocol, eager_len: usize) -> Box<Self> {
        Box::new(Self {
            protocol,
            eager_len,
            next_offset: 0,
            remote_id: 0,
            key: None,
            key_offset: 0,
            device_key: None,
            dmabuf: None,
            staged: VecDeque::new(),
            eager_id: EagerSendId::NONE,
            queue_position: 0,
            stage_if_cancelled: None,
            final_stage: Stage::Complete,
            long_receive_bytes: 0,
            bypasses_cache: false,
        })
    }

    pub fn for_device(protocol: Protocol, key: &[u8]) -> Box<Self> {
        let mut state = Self::new(protocol, 0);
        state.device_key = Some(key.into());
        state
    }

    /// Drops the state, and returns its `long_receive_bytes`.
    #[inline(never)]
    #[expect(clippy::boxed_local, reason = "freeing the box is what is kept out of line")]
    fn free(self: Box<Self>) -> usize {
        self.long_receive_bytes
    }
}

impl Operation {
    const VACANT: Self = Self {
        buffer: Buffer::EMPTY,
        peer: Peer(0),
        envelope: Envelope::NONE,
        stage: Stage::Vacant,
        waiter: Waiter::Holder,
        size: 0,
        bytes_done: 0,
        reduction: None,
        rendezvous: None,
    };

    #[inline]
    pub fn is_over(&self) -> bool {
        use Stage::*;
        matches!(self.stage, Complete | Cancelled | Failed(_) | Interrupted(_))
    }

    pub fn is_in_progress(&self) -> bool {
        !matches!(self.stage, Stage::Complete | Stage::Cancelled | Stage::Failed(_) | Stage::Vacant)
    }

    /// The `source` of a send's pattern is its destination.
    pub fn pattern(&self) -> Pattern {
        Pattern { context: self.envelope.context, source: self.peer, tag: self.envelope.tag }
    }

    pub fn rendezvous(&mut self) -> &mut RendezvousState {
        self.rendezvous.as_mut().expect("an operation of several steps has this state")
    }

    /// Returns how the operation ended, if it has.
    #[inline(always)]
    pub fn completion(&self) -> Option<Completion> {
        self.success().or_else(|| match self.stage {
            Stage::Cancelled => Some(Completion { cancelled: true, ..self.empty_completion() }),
            Stage::Failed(why) | Stage::Interrupted(why) => {
                Some(Completion { failure: Some(why), ..self.empty_completion() })
            }
            _ => None,
        })
    }

    /// Returns the completion of an operation that has succeeded.
    #[inline(always)]
    pub fn success(&self) -> Option<Completion> {
        if self.stage != Stage::Complete {
            return None;
        }
        let received = self.size.min(self.buffer.len());
        Some(Completion { size: self.size, received, ..self.empty_completion() })
    }

    #[inline(always)]
    fn empty_completion(&self) -> Completion {
        let Envelope { source, tag, .. } = self.envelope;
        Completion { source, tag, size: 0, received: 0, cancelled: false, failure: None }
    }

    /// Stores bytes of the message, and drops those that do not fit in the buffer.
    #[inline(always)]
    pub fn store(&self, offset: usize, bytes: &[u8]) {
        let Some(capacity) = self.buffer.len().checked_sub(offset) else { return };
        let bytes = &bytes[..bytes.len().min(capacity)];
        match &self.reduction {
            None => self.buffer.write(offset, bytes),
            Some(reduction) => reduction.apply(bytes, offset, &self.buffer),
        }
    }

    /// Stores bytes that follow the eager part, with non-temporal stores if the message is long.
    pub fn store_fragment(&self, offset: usize, bytes: &[u8]) {
        let bypasses_cache = self.rendezvous.as_ref().is_some_and(|it| it.bypasses_cache);
        match self.direct_region(offset..offset + bytes.len()).filter(|_| bypasses_cache) {
            // SAFETY: the region is valid, and as long as the bytes.
            Some(to) => unsafe {
                copy_non_temporal(bytes.as_ptr(), to.cast().as_ptr(), bytes.len())
            },
            None => self.store(offset, bytes),
        }
    }

    /// Returns the memory for these bytes of the message, if a BTL may write them there itself.
    pub fn direct_region(&self, bytes: Range<usize>) -> Option<Region> {
        self.buffer.region_of(bytes).filter(|_| self.reduction.is_none())
    }
}

impl Reduction {
    #[inline(never)]
    fn apply(&self, arrival: &[u8], offset: usize, out: &Buffer) {
        let out = out.region_of(offset..offset + arrival.len()).expect("the buffer is contiguous");
        let (left, right) = (arrival.as_ptr(), self.operand.wrapping_add(offset));
        let (left, right) = if self.arrival_is_left { (left, right) } else { (right, left) };
        // SAFETY: all three ranges are valid and equally long, and only `out` and the operand may
        // be the same memory.
        unsafe { (self.kernel)(left, right, out.cast().as_ptr(), arrival.len()) }
    }
}

/// Returns the token for `len` bytes of operation `id`.
pub(super) fn token(id: u32, len: usize) -> Token {
    Token(u64::from(id) << 32 | len as u64)
}

pub(super) fn parse_token(Token(token): Token) -> (u32, usize) {
    ((token >> 32) as u32, token as u32 as usize)
}

#[derive(Default)]
pub(super) struct Operations {
    /// This is not a `Slab`, which would copy a whole operation on each insertion and removal.
    slots: Vec<Operation>,
    free: Vec<u32>,
    /// The tasks to poll, because something that they wait for has happened.
    pub woken: VecDeque<TaskId>,
    /// Counts the events after which a blocking call must test its condition again.
    pub wake_ups: u64,
    /// How many operations have [`Waiter::FailedTask`].
    pub withdrawn_count: usize,
    /// The failed tasks that wait for `withdrawn_count` to reach 0.
    pub failed_tasks: Vec<TaskId>,
    /// The total size of the long messages that receives have matched, and whose requests the
    /// program has not yet completed. Once that exceeds the cache, further messages are stored with
    /// non-temporal stores, since they would only evict what the program is about to read.
    long_receive_bytes: usize,
}

impl Operations {
    #[inline(always)]
    pub fn insert(
        &mut self,
        buffer: impl Payload,
        peer: Peer,
        envelope: Envelope,
        stage: Stage,
    ) -> u32 {
        let id = self.free.pop().unwrap_or_else(|| self.grow());
        let operation = &mut self[id];
        operation.size = buffer.size();
        operation.peer = peer;
        operation.envelope = envelope;
        operation.stage = stage;
        operation.waiter = Waiter::Holder;
        operation.bytes_done = 0;
        operation.reduction = None;
        operation.buffer.assign(buffer);
        id
    }

    #[cold]
    fn grow(&mut self) -> u32 {
        self.slots.push(Operation::VACANT);
        self.slots.len() as u32 - 1
    }

    #[inline(always)]
    pub fn remove(&mut self, id: u32) {
        self.remove_if(id, |_| Some(()));
    }

    /// Removes an operation if `read` returns a value for it.
    #[inline(always)]
    pub fn remove_if<T>(
        &mut self,
        id: u32,
        read: impl FnOnce(&Operation) -> Option<T>,
    ) -> Option<T> {
        let operation = &mut self[id];
        let value = read(operation)?;
        operation.stage = Stage::Vacant;
        // A staged copy reads the buffer until it is dropped.
        let long_receive_bytes = operation.rendezvous.take().map(RendezvousState::free);
        operation.buffer.release();
        if let Some(bytes) = long_receive_bytes {
            self.long_receive_bytes -= bytes;
        }
        self.free.push(id);
        Some(value)
    }

    /// Gives the state of a rendezvous to a receive that has matched a long message.
    pub fn begin_rendezvous(&mut self, id: u32, protocol: Protocol) -> &mut RendezvousState {
        let mut rendezvous = RendezvousState::new(protocol, 0);
        rendezvous.long_receive_bytes = self[id].size.min(MAX_CACHED_LEN + 1);
        self.long_receive_bytes += rendezvous.long_receive_bytes;
        rendezvous.bypasses_cache = self.long_receive_bytes > MAX_CACHED_LEN;
        self[id].rendezvous.insert(rendezvous)
    }

    pub fn len(&self) -> usize {
        self.slots.len() - self.free.len()
    }

    pub fn has_long_receives(&self) -> bool {
        self.long_receive_bytes > 0
    }

    pub fn in_progress(&self) -> impl Iterator<Item = (u32, &Operation)> {
        (0..).zip(&self.slots).filter(|(_, operation)| operation.is_in_progress())
    }

    /// Returns the operation that a frame names, if it is with that peer and at that stage.
    pub fn find(&mut self, id: u32, peer: Peer, stage: Stage) -> Option<&mut Operation> {
        let operation = self.slots.get_mut(id as usize)?;
        (operation.peer == peer && operation.stage == stage).then_some(operation)
    }

    /// Counts bytes as done, and ends the operation if they were its last.
    #[inline(always)]
    pub fn advance(&mut self, id: u32, bytes: usize) {
        let operation = &mut self[id];
        operation.bytes_done += bytes;
        if operation.bytes_done == operation.size
            && matches!(operation.stage, Stage::Sending | Stage::Receiving)
        {
            let stage = operation.rendezvous.as_ref().map_or(Stage::Complete, |it| it.final_stage);
            self.end(id, stage);
        }
    }

    #[inline(always)]
    pub fn end(&mut self, id: u32, stage: Stage) {
        let operation = &mut self[id];
        operation.stage = stage;
        let waiter = operation.waiter;
        self.wake_waiter(id, waiter);
    }

    /// Tells the waiter of an operation that it has ended.
    #[inline(always)]
    pub fn wake_waiter(&mut self, id: u32, waiter: Waiter) {
        self.wake_ups += 1;
        if matches!(waiter, Waiter::Holder) {
            return;
        }
        match waiter {
            Waiter::Task(task) => self.woken.push_back(task),
            _ => self.remove_abandoned(id),
        }
    }

    #[inline(never)]
    fn remove_abandoned(&mut self, id: u32) {
        if matches!(self[id].waiter, Waiter::FailedTask) {
            self.withdrawn_count -= 1;
            self.woken.extend(self.failed_tasks.drain(..));
        }
        self.remove(id);
    }

    /// Wakes a task, so that it tests its condition again. `None` stands for a blocking call.
    pub fn wake(&mut self, task: Option<TaskId>) {
        self.wake_ups += 1;
        self.woken.extend(task);
    }
}

impl Index<u32> for Operations {
    type Output = Operation;

    #[inline]
    fn index(&self, id: u32) -> &Operation {
        &self.slots[id as usize]
    }
}

impl IndexMut<u32> for Operations {
    #[inline]
    fn index_mut(&mut self, id: u32) -> &mut Operation {
        &mut self.slots[id as usize]
    }
}
