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
/// Up to here a copy costs less than finding a registration, let alone making one.
const LONGEST_STAGED: usize = 4 << 10;
/// A key is an address, a length beneath a registration's id, and a remote key for each rail.
const LENGTH_BITS: u32 = 40;

pub struct Transfer {
    token: u64,
    pieces: usize,
    memory: Memory,
}

/// A put or a get that is about to be queued.
struct Errand {
    link: usize,
    key: Key,
    there: u64,
    local: Region,
    write: bool,
    token: u64,
}

enum Memory {
    Registered(usize),
    /// A send buffer stands in for the program's memory, to which what was fetched is then copied.
    Staged {
        rail: usize,
        slot: u32,
        fetched: Option<Region>,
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

    pub(super) fn transfer(
        &mut self,
        remote: Remote,
        local: Region,
        write: bool,
        token: u64,
    ) -> Option<Outcome> {
        let (link, there) = (self.open_link(remote.peer)?, remote_address(&remote, local.len())?);
        if local.is_empty() {
            return Some(Outcome::Done);
        }
        let errand = Errand { link, key: remote.key, there, local, write, token };
        self.queue_staged(&errand).or_else(|| self.queue_in_place(&errand))?;
        let counter = if write { &self.counters.bytes_written } else { &self.counters.bytes_read };
        counter.add(local.len() as u64);
        self.post_for(link);
        Some(Outcome::Pending)
    }

    fn queue_staged(
        &mut self,
        &Errand { link, ref key, there, local, write, token }: &Errand,
    ) -> Option<()> {
        let (queue, len) = (&mut self.links[link].queues[SIGNALS], local.len());
        let short = len <= LONGEST_STAGED.min(self.settings.max_send_size);
        let rail = short.then(|| &mut self.rails[queue.rail])?;
        let slot = rail.free_slots.pop()?;
        if write {
            // SAFETY: the caller of `put` vouches for the region.
            rail.outbound.bytes(slot, len).copy_from_slice(unsafe { local.as_ref() });
        }
        let memory = Memory::Staged { rail: queue.rail, slot, fetched: (!write).then_some(local) };
        let transfer = self.transfers.insert(Transfer { token, pieces: 1, memory });
        let key = remote_key(key, queue.remote_rail);
        let work = Work::transfer(write, rail.outbound.memory(slot, len), there, key);
        queue.waiting.push_back((work, Duty::Piece { transfer }));
        self.counters.bytes_copied.add(len as u64);
        Some(())
    }

    /// Registers one piece of a message, which then moves while the next is registered.
    fn queue_in_place(
        &mut self,
        &Errand { link, ref key, there, local, write, token }: &Errand,
    ) -> Option<()> {
        let (bytes, len) = (addresses(local), local.len());
        let purpose = if write { Purpose::Source } else { Purpose::Destination };
        let id = self.registrations.acquire(bytes.clone(), purpose)?;
        let queues = &mut self.links[link].queues[SIGNALS..];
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
            let key = remote_key(key, queue.remote_rail);
            let work = Work::transfer(write, memory, there + offset as u64, key);
            queue.waiting.push_back((work, Duty::Piece { transfer }));
        }
        Some(())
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
        let fetched = Some(Region::slice_from_raw_parts(previous.cast(), 8));
        let memory = Memory::Staged { rail: queue.rail, slot, fetched };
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
            Memory::Staged { rail, slot, fetched } => {
                let rail = &mut self.rails[rail];
                if let Some(mut into) = fetched {
                    let bytes = rail.outbound.bytes(slot, into.len());
                    // SAFETY: the caller of `get` or `atomic` keeps the region writable until now.
                    unsafe { into.as_mut() }.copy_from_slice(bytes);
                }
                rail.free_slots.push(slot);
            }
        }
        sink.finished(token);
    }
}
