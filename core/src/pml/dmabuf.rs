//! Registers GPU memory with the network's adapter, which then reads and writes it directly.
//!
//! A whole allocation is registered at once, and is found again by its buffer id.

use std::cell::Cell;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::btl::{Btl, Key};
use crate::buffer::Buffer;

/// Each entry holds a descriptor.
const MAX_ENTRIES: usize = 128;

/// The payload of an RGET whose bytes begin inside a registered region.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct KeyAndOffset {
    pub key: Key,
    pub offset: usize,
}

impl KeyAndOffset {
    /// A payload that is only a key stands for the start of its region.
    pub fn decode(payload: &[u8]) -> Option<Self> {
        let at_start = Key::read_from_bytes(payload).map(|key| Self { key, offset: 0 });
        at_start.ok().or_else(|| Self::read_from_bytes(payload).ok())
    }
}

/// An allocation that a BTL has been asked to register. It stays registered while a message holds it.
pub(super) struct Entry {
    addresses: Range<usize>,
    /// There is none if the driver or the BTL has refused.
    registration: Option<Registration>,
    last_used: Cell<u64>,
}

struct Registration {
    key: Key,
    /// The address of the first registered byte.
    start: usize,
    _descriptor: OwnedFd,
}

#[derive(Default)]
pub(super) struct DmabufCache {
    /// By the index of the BTL, the vendor and the buffer id.
    entries: FxHashMap<(usize, u64, u64), Rc<Entry>>,
    /// Counts the look-ups.
    clock: u64,
}

impl DmabufCache {
    /// Returns where a buffer lies in memory that the BTL of this index has registered, unless the
    /// buffer is not contiguous on a device, or cannot be registered.
    #[cold]
    pub fn register(
        &mut self,
        (index, btl): (usize, &mut dyn Btl),
        buffer: &Buffer,
    ) -> Option<(KeyAndOffset, Rc<Entry>)> {
        let allocation = buffer.allocation().filter(|_| btl.takes_dmabufs())?;
        let (device, addresses) = (&allocation.device, allocation.addresses.clone());
        let (address, name) =
            (buffer.address_on(device)?, (index, device.vendor(), allocation.ipc_id?));
        if !self.entries.contains_key(&name) {
            self.make_room((index, btl), &addresses, device.dmabuf_cache_size());
            let registration = device.export_dmabuf(allocation).and_then(|dmabuf| {
                let key = btl.register_dmabuf(&dmabuf)?;
                Some(Registration { key, start: dmabuf.address, _descriptor: dmabuf.descriptor })
            });
            let entry = Entry { addresses, registration, last_used: Cell::new(0) };
            self.entries.insert(name, Rc::new(entry));
        }
        let entry = &self.entries[&name];
        self.clock += 1;
        entry.last_used.set(self.clock);
        let &Registration { key, start, .. } = entry.registration.as_ref()?;
        Some((KeyAndOffset { key, offset: address - start }, entry.clone()))
    }

    /// Drops the entries of freed allocations whose addresses the new one has, and then those that
    /// have been idle longest, until the new one fits within `limit` bytes.
    fn make_room(&mut self, (index, btl): (usize, &mut dyn Btl), new: &Range<usize>, limit: usize) {
        let is_live = |it: &Entry| it.addresses.end <= new.start || new.end <= it.addresses.start;
        let registered_len =
            |it: &Entry| it.registration.as_ref().map_or(0, |_| it.addresses.len());
        let mut total =
            new.len() + self.entries.values().map(|it| registered_len(it)).sum::<usize>();
        loop {
            let is_full = total > limit || self.entries.len() >= MAX_ENTRIES;
            let evictable = self.entries.iter().filter(|&(&(owner, ..), it)| {
                owner == index && Rc::strong_count(it) == 1 && (is_full || !is_live(it))
            });
            let first = evictable.min_by_key(|(_, it)| (is_live(it), it.last_used.get()));
            let Some((&name, entry)) = first else { return };
            total -= registered_len(entry);
            entry.registration.iter().for_each(|it| btl.deregister(it.key));
            self.entries.remove(&name);
        }
    }
}
