//! RDMA between the program's buffers: get, put and atomics.

use std::ops::Range;
use std::ptr::NonNull;

use convoy_plugin::{Atomic, Key, Outcome, Region, Remote, Sink};
use rdma_sys::ibv_sge;

use super::Engine;
use crate::ibv::Work;
use crate::link::{Duty, SIGNALS};
use crate::registrations::Purpose;

/// A shorter stripe costs more in requests than a second port gains.
const LEAST_STRIPE: usize = 32 << 10;
/// A key is an address, a length beneath a registration's id, and a remote key for each rail.
const LENGTH_BITS: u32 = 40;

pub struct Transfer {
    token: u64,
    pieces: usize,
    memory: Memory,
}

enum Memory {
    Registered(usize),
    /// An atomic's result lands in a send buffer, and is copied from there.
    Fetched {
        rail: usize,
        slot: u32,
        previous: NonNull<u64>,
    },
}

pub fn addresses(region: Region) -> Range<usize> {
    let start = region.cast::<u8>().as_ptr() as usize;
    start..start + region.len()
}

pub fn registration_of(key: &Key) -> usize {
    (key[1] >> LENGTH_BITS) as usize
}

fn remote_key(key: &Key, rail: usize) -> u32 {
    (key[2 + rail / 2] >> (rail % 2 * 32)) as u32
}

/// Where `len` bytes begin, unless they end outside the region. A kept registration may be longer.
fn remote_address(&Remote { key, offset, .. }: &Remote, len: usize) -> Option<u64> {
    let size = key[1] % (1 << LENGTH_BITS);
    (offset.checked_add(len)? as u64 <= size).then(|| key[0].wrapping_add(offset as u64))
}

impl Engine {
    pub(super) fn make_key(&mut self, region: Region, window: bool) -> Option<Key> {
        let bytes =
            Some(addresses(region)).filter(|it| (1..1 << LENGTH_BITS).contains(&it.len()))?;
        let purpose = if window { Purpose::Window } else { Purpose::Source };
        let id = self.registrations.acquire(bytes.clone(), purpose)?;
        let mut key = [bytes.start as u64, (id << LENGTH_BITS | bytes.len()) as u64, 0, 0];
        for rail in 0..self.rails.len() {
            let remote_key = self.registrations.on_rail(id, rail).remote_key;
            key[2 + rail / 2] |= u64::from(remote_key) << (rail % 2 * 32);
        }
        Some(key)
    }

    /// Registers one piece of a message and starts it, so that it moves while the next is registered.
    pub(super) fn transfer(
        &mut self,
        remote: Remote,
        local: Region,
        write: bool,
        token: u64,
    ) -> Option<Outcome> {
        let (index, bytes) = (self.open_link(remote.peer)?, addresses(local));
        let (there, len) = (remote_address(&remote, bytes.len())?, bytes.len());
        if len == 0 {
            return Some(Outcome::Done);
        }
        let purpose = if write { Purpose::Source } else { Purpose::Destination };
        let id = self.registrations.acquire(bytes.clone(), purpose)?;
        let queues = &mut self.links[index].queues[SIGNALS..];
        let limits = queues.iter().map(|queue| self.rails[queue.rail].sockets.site.longest_message);
        let stripe = limits.fold(len.div_ceil(queues.len()).max(LEAST_STRIPE), usize::min);
        let pieces = len.div_ceil(stripe);
        let transfer =
            self.transfers.insert(Transfer { token, pieces, memory: Memory::Registered(id) });
        for (piece, offset) in (0..len).step_by(stripe).enumerate() {
            let queue = &mut queues[piece % queues.len()];
            let memory = ibv_sge {
                addr: (bytes.start + offset) as u64,
                length: stripe.min(len - offset) as u32,
                lkey: self.registrations.on_rail(id, queue.rail).local_key,
            };
            let key = remote_key(&remote.key, queue.remote_rail);
            let work = Work::transfer(write, memory, there + offset as u64, key);
            queue.waiting.push_back((work, Duty::Piece { transfer }));
        }
        if write { &self.counters.bytes_written } else { &self.counters.bytes_read }
            .add(len as u64);
        self.post_for(index);
        Some(Outcome::Pending)
    }

    pub(super) fn apply(
        &mut self,
        at: Remote,
        operation: Atomic,
        previous: NonNull<u64>,
        token: u64,
    ) -> Option<Outcome> {
        let index = self.open_link(at.peer)?;
        let there = remote_address(&at, 8).filter(|address| address % 8 == 0)?;
        // Devices are not atomic with respect to each other, so all peers use the target's first.
        let queue =
            self.links[index].queues[SIGNALS..].iter_mut().find(|it| it.remote_rail == 0)?;
        let rail =
            Some(&mut self.rails[queue.rail]).filter(|it| it.sockets.site.device.has_atomics())?;
        let slot = rail.free_slots.pop()?;
        let memory = Memory::Fetched { rail: queue.rail, slot, previous };
        let transfer = self.transfers.insert(Transfer { token, pieces: 1, memory });
        let work =
            Work::atomic(operation, rail.outbound.memory(slot, 8), there, remote_key(&at.key, 0));
        queue.waiting.push_back((work, Duty::Piece { transfer }));
        self.post_for(index);
        Some(Outcome::Pending)
    }

    pub(super) fn piece_moved(&mut self, transfer: usize, sink: &mut Sink) {
        self.transfers[transfer].pieces -= 1;
        if self.transfers[transfer].pieces > 0 {
            return;
        }
        let Transfer { token, memory, .. } = self.transfers.remove(transfer);
        match memory {
            Memory::Registered(id) => self.registrations.release(id),
            Memory::Fetched { rail, slot, previous } => {
                let rail = &mut self.rails[rail];
                let fetched = rail.outbound.bytes(slot, 8).as_ptr();
                // SAFETY: the caller of `atomic` keeps `previous` writable until now.
                unsafe { previous.cast::<u8>().as_ptr().copy_from(fetched, 8) };
                rail.free_slots.push(slot);
            }
        }
        sink.finished(token);
    }
}
