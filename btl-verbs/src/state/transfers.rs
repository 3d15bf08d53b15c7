//! RDMA on the program's buffers: get, put and atomics.
//!
//! One such operation is a *transfer*, and each of its work requests is a *piece*. A short transfer
//! is *staged*, which means that it is copied through a send buffer.

use std::ops::Range;
use std::ptr::NonNull;

use convoy_plugin::{Atomic, Dmabuf, Host, Key, Outcome, Region, Remote, Sink};
use rdma_sys::ibv_sge;
use zerocopy::{FromBytes, IntoBytes};

use super::State;
use crate::address::MAX_RAILS;
use crate::endpoint::FRAME_QUEUE;
use crate::ibv::{RdmaDirection, WorkRequest};
use crate::pool::SendPool;
use crate::registrations::{RegistrationPurpose, address_range};
use crate::send_queue::{Contact, Purpose};

/// The shortest transfer that is striped. Below this length, the extra work requests cost more than
/// the other ports gain.
const MIN_STRIPED_LEN: usize = 64 << 10;
/// The longest transfer that is copied through a send buffer. Up to this length, a copy costs less
/// than a look-up in the registration cache.
const MAX_STAGED_LEN: usize = 4 << 10;

/// The contents of a [`Key`], with which a peer reads or writes a registered region.
#[derive(Clone, Copy, FromBytes, IntoBytes)]
#[repr(C)]
struct RemoteKey {
    address: u64,
    /// The region's length is in the low [`Self::LEN_BITS`] bits. The bits above hold the id of the
    /// registration, which only the region's owner uses.
    len_and_registration: u64,
    /// The `rkey` on each of the owner's rails.
    rkeys: [u32; MAX_RAILS],
}

impl From<Key> for RemoteKey {
    fn from(key: Key) -> Self {
        zerocopy::transmute!(key)
    }
}

impl RemoteKey {
    const LEN_BITS: u32 = 40;
    const LENGTHS: Range<usize> = 1..1 << Self::LEN_BITS;

    fn registration(&self) -> usize {
        (self.len_and_registration >> Self::LEN_BITS) as usize
    }

    /// Returns the address of `len` bytes at `offset`, unless they end outside the region. The
    /// device cannot check that, because a cached registration may be longer than the region.
    fn checked_address_at(&self, offset: usize, len: usize) -> Option<u64> {
        let region_len = self.len_and_registration % (1 << Self::LEN_BITS);
        let fits = offset.checked_add(len)? as u64 <= region_len;
        fits.then(|| self.address.wrapping_add(offset as u64))
    }
}

/// A get, a put or an atomic operation that is in progress.
pub struct Transfer {
    /// The token to report, or `None` once a piece has failed.
    token: Option<u64>,
    /// The number of its work requests that have not completed.
    pieces_left: usize,
    memory: TransferMemory,
}

/// A put or a get whose pieces are being queued.
struct PutOrGet {
    endpoint: usize,
    transfer: usize,
    key: RemoteKey,
    direction: RdmaDirection,
}

/// The local memory that the device reads or writes in a transfer.
#[derive(Clone, Copy)]
enum TransferMemory {
    /// The program's own buffer, with the id of its entry in the registration cache.
    Registered(usize),
    /// The transfer uses a send buffer in place of the program's memory. What it fetches is then
    /// copied to `copy_result_to`.
    Staged { slot: u32, copy_result_to: Option<Region> },
}

impl State {
    pub fn register(
        &mut self,
        host: &Host,
        region: Region,
        purpose: RegistrationPurpose,
    ) -> Option<Key> {
        let bytes = address_range(region);
        if !RemoteKey::LENGTHS.contains(&bytes.len()) {
            return None;
        }
        let id = self.registrations.acquire(host, bytes.clone(), purpose)?;
        Some(self.key_for(id, bytes))
    }

    pub fn register_dmabuf(&mut self, dmabuf: &Dmabuf) -> Option<Key> {
        let id = RemoteKey::LENGTHS
            .contains(&dmabuf.len)
            .then(|| self.registrations.acquire_dmabuf(dmabuf))??;
        Some(self.key_for(id, dmabuf.base..dmabuf.base + dmabuf.len))
    }

    fn key_for(&self, id: usize, bytes: Range<usize>) -> Key {
        let mut key = RemoteKey {
            address: bytes.start as u64,
            len_and_registration: (id << RemoteKey::LEN_BITS | bytes.len()) as u64,
            rkeys: [0; MAX_RAILS],
        };
        for (rkey, rail) in key.rkeys.iter_mut().zip(&self.rails) {
            *rkey = self.registrations.keys(id, rail.device_index).remote;
        }
        zerocopy::transmute!(key)
    }

    pub fn deregister(&mut self, key: &Key) {
        self.registrations.release(RemoteKey::from(*key).registration());
    }

    /// Returns the peer's endpoint if it is open, and otherwise begins to connect.
    fn endpoint_for_rdma(&mut self, host: &Host, peer: u32) -> Option<usize> {
        let is_ready = |&index: &usize| {
            self.endpoints[index].is_open() && self.endpoints[index].address.is_some()
        };
        let ready = self.by_peer.get(&peer).copied().filter(is_ready);
        let index = ready
            .or_else(|| self.connect(host, peer))
            .filter(|&it| self.endpoints[it].is_open())?;
        self.note_use(index);
        Some(index)
    }

    /// Starts a get or a put. Returns `None` if it is refused.
    pub fn start_rdma(
        &mut self,
        host: &Host,
        remote: Remote,
        local: Region,
        direction: RdmaDirection,
        token: u64,
    ) -> Option<Outcome> {
        let (endpoint, key) =
            (self.endpoint_for_rdma(host, remote.peer)?, RemoteKey::from(remote.key));
        let (remote_address, len) =
            (key.checked_address_at(remote.offset, local.len())?, local.len());
        if len == 0 {
            return Some(Outcome::Done);
        }
        let memory = self.stage(local, direction).or_else(|| {
            let purpose = match direction {
                RdmaDirection::Read => RegistrationPurpose::Destination,
                RdmaDirection::Write => RegistrationPurpose::Source,
            };
            self.registrations
                .acquire(host, address_range(local), purpose)
                .map(TransferMemory::Registered)
        })?;
        let transfer =
            self.transfers.insert(Transfer { token: Some(token), pieces_left: 0, memory });
        let rdma = PutOrGet { endpoint, transfer, key, direction };
        match memory {
            TransferMemory::Registered(id) => {
                self.stripe(&rdma, id, address_range(local), remote_address)
            }
            TransferMemory::Staged { slot, .. } => {
                let rail = self.endpoints[endpoint].queues[FRAME_QUEUE].contact.rail;
                let sge = self.send_pool.buffers.sge(self.rails[rail].device_index, slot, len);
                self.queue_piece(&rdma, FRAME_QUEUE, sge, remote_address);
            }
        }
        let counter = match direction {
            RdmaDirection::Read => &self.counters.bytes_read,
            RdmaDirection::Write => &self.counters.bytes_written,
        };
        counter.add(len as u64);
        self.post_all(endpoint);
        Some(Outcome::Pending)
    }

    /// Starts a get into some bytes of a registered dmabuf. Returns `None` if it is refused.
    pub fn start_get_into_dmabuf(
        &mut self,
        host: &Host,
        remote: Remote,
        (into, bytes): (&Key, Range<usize>),
        token: u64,
    ) -> Option<Outcome> {
        let (endpoint, len) = (self.endpoint_for_rdma(host, remote.peer)?, bytes.len());
        let (key, into) = (RemoteKey::from(remote.key), RemoteKey::from(*into));
        let remote_address = key.checked_address_at(remote.offset, len).filter(|_| len > 0)?;
        let (start, id) =
            (into.checked_address_at(bytes.start, len)? as usize, into.registration());
        self.registrations.retain(id);
        let memory = TransferMemory::Registered(id);
        let transfer =
            self.transfers.insert(Transfer { token: Some(token), pieces_left: 0, memory });
        let rdma = PutOrGet { endpoint, transfer, key, direction: RdmaDirection::Read };
        self.stripe(&rdma, id, start..start + len, remote_address);
        self.counters.bytes_read.add(len as u64);
        self.post_all(endpoint);
        Some(Outcome::Pending)
    }

    /// Takes a send buffer for a short transfer, if one can be spared.
    fn stage(&mut self, local: Region, direction: RdmaDirection) -> Option<TransferMemory> {
        let (len, pool) = (local.len(), &mut self.send_pool);
        let is_short = len <= MAX_STAGED_LEN.min(self.settings.max_send_size);
        let slot = (is_short && pool.free.len() > pool.count / 4).then(|| pool.free.pop())??;
        if direction == RdmaDirection::Write {
            // SAFETY: the caller of `put` keeps the region readable.
            pool.buffers.slot_bytes(slot, len).copy_from_slice(unsafe { local.as_ref() });
        }
        self.counters.bytes_copied.add(len as u64);
        let copy_result_to = (direction == RdmaDirection::Read).then_some(local);
        Some(TransferMemory::Staged { slot, copy_result_to })
    }

    /// Shares a transfer out among the endpoint's rails by their speeds. The pml splits a long message
    /// into several transfers, so one of them moves while the next is registered.
    fn stripe(
        &mut self,
        rdma: &PutOrGet,
        registration: usize,
        bytes: Range<usize>,
        remote_address: u64,
    ) {
        let is_long = bytes.len() >= MIN_STRIPED_LEN;
        if is_long && self.rails.len() > 1 {
            self.request_further_rail(rdma.endpoint);
        }
        let speed_of = |state: &Self, number: usize| {
            let queue = &state.endpoints[rdma.endpoint].queues[number];
            let is_used = number == FRAME_QUEUE || is_long && !queue.is_passive;
            let speed =
                state.rails[queue.contact.rail].port.address.speed.min(queue.contact.port.speed);
            if is_used { usize::from(speed.max(1)) } else { 0 }
        };
        let numbers = 0..self.endpoints[rdma.endpoint].queues.len();
        let total: usize = numbers.clone().map(|number| speed_of(self, number)).sum();
        let (mut offset, mut speed_so_far) = (0, 0);
        for number in numbers {
            speed_so_far += speed_of(self, number);
            let end = (bytes.len() * speed_so_far / total).next_multiple_of(64).min(bytes.len());
            let rail = &self.rails[self.endpoints[rdma.endpoint].queues[number].contact.rail];
            let lkey = self.registrations.keys(registration, rail.device_index).local;
            let longest = rail.port.max_message_len;
            while offset < end {
                let len = longest.min(end - offset);
                let sge = ibv_sge { addr: (bytes.start + offset) as u64, length: len as u32, lkey };
                self.queue_piece(rdma, number, sge, remote_address + offset as u64);
                offset += len;
            }
        }
    }

    fn queue_piece(&mut self, rdma: &PutOrGet, queue: usize, local: ibv_sge, remote_address: u64) {
        let endpoint = &mut self.endpoints[rdma.endpoint];
        let (queue, purpose) = (&mut endpoint.queues[queue], Purpose::Piece(rdma.transfer));
        let Contact { rail, remote_rail, .. } = queue.contact;
        let (rkey, last_byte) =
            (rdma.key.rkeys[remote_rail], remote_address + u64::from(local.length) - 1);
        queue
            .queued
            .push_back((WorkRequest::rdma(rdma.direction, local, remote_address, rkey), purpose));
        self.transfers[rdma.transfer].pieces_left += 1;
        // A write completes when the peer's adapter has it, and a later message through another
        // adapter could reach memory first. A read is answered only once the write is there.
        let has_several_ports = endpoint.address.as_ref().is_some_and(|it| it.port_count > 1);
        if rdma.direction == RdmaDirection::Write && has_several_ports {
            let scratch =
                self.send_pool.buffers.sge(self.rails[rail].device_index, SendPool::SCRATCH, 1);
            queue.queued.push_back((
                WorkRequest::rdma(RdmaDirection::Read, scratch, last_byte, rkey),
                purpose,
            ));
            self.transfers[rdma.transfer].pieces_left += 1;
        }
    }

    /// Starts an atomic operation. Returns `None` if it is refused.
    pub fn start_atomic(
        &mut self,
        host: &Host,
        at: Remote,
        operation: Atomic,
        previous: NonNull<u64>,
        token: u64,
    ) -> Option<Outcome> {
        let (index, key) = (self.endpoint_for_rdma(host, at.peer)?, RemoteKey::from(at.key));
        let remote_address =
            key.checked_address_at(at.offset, 8).filter(|address| address % 8 == 0)?;
        // Atomics through different devices are not atomic with respect to each other, so every
        // peer uses the target's first rail.
        let mut queues = self.endpoints[index].queues.iter_mut();
        let queue = queues.find(|queue| !queue.is_passive && queue.contact.remote_rail == 0)?;
        let rail =
            Some(&self.rails[queue.contact.rail]).filter(|it| it.port.device.has_atomics())?;
        let slot = self.send_pool.free.pop()?;
        let copy_result_to = Some(Region::slice_from_raw_parts(previous.cast(), 8));
        let memory = TransferMemory::Staged { slot, copy_result_to };
        let transfer =
            self.transfers.insert(Transfer { token: Some(token), pieces_left: 1, memory });
        let sge = self.send_pool.buffers.sge(rail.device_index, slot, 8);
        let work = WorkRequest::atomic(operation, sge, remote_address, key.rkeys[0]);
        queue.queued.push_back((work, Purpose::Piece(transfer)));
        self.post_all(index);
        Some(Outcome::Pending)
    }

    /// Counts one of a transfer's work requests as successful. After the last, it reports the
    /// transfer.
    pub(super) fn finish_piece(&mut self, transfer: usize, sink: &mut Sink) {
        let Some(Transfer { token, memory, .. }) = self.remove_piece(transfer) else { return };
        if let TransferMemory::Staged { slot, copy_result_to: Some(mut into) } = memory {
            let bytes = self.send_pool.buffers.slot_bytes(slot, into.len());
            // SAFETY: the caller of `get` or `atomic` keeps the region writable until now.
            unsafe { into.as_mut() }.copy_from_slice(bytes);
        }
        self.free_memory(memory);
        token.into_iter().for_each(|token| sink.finished(token));
    }

    /// Counts one of a transfer's work requests as failed, so that the transfer is never reported.
    pub(super) fn cancel_piece(&mut self, transfer: usize) {
        self.transfers[transfer].token = None;
        if let Some(Transfer { memory, .. }) = self.remove_piece(transfer) {
            self.free_memory(memory);
        }
    }

    /// Removes one of a transfer's pieces, and returns the transfer if that was its last.
    fn remove_piece(&mut self, transfer: usize) -> Option<Transfer> {
        self.transfers[transfer].pieces_left -= 1;
        (self.transfers[transfer].pieces_left == 0).then(|| self.transfers.remove(transfer))
    }

    fn free_memory(&mut self, memory: TransferMemory) {
        match memory {
            TransferMemory::Registered(id) => self.registrations.release(id),
            TransferMemory::Staged { slot, .. } => self.send_pool.free.push(slot),
        }
    }
}
