//! Registers GPU memory with the network's adapter, which then reads and writes it directly.
//!
//! A whole allocation is registered at once, and is found again by its buffer id.

use std::cell::Cell;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Instant;

use rustc_hash::FxHashMap;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::accelerator::RECENT_USE;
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
    last_used: Cell<Instant>,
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
    registered_bytes: usize,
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
            // The driver has given the addresses of freed allocations to this one.
            let is_stale = |it: &Entry| {
                it.addresses.start < addresses.end && addresses.start < it.addresses.end
            };
            while self.evict_oldest((index, btl), is_stale) {}
            while self.entries.len() >= MAX_ENTRIES && self.evict_oldest((index, btl), |_| true) {}
            let registration = device.export_dmabuf(allocation).and_then(|dmabuf| {
                let key = btl.register_dmabuf(&dmabuf)?;
                self.registered_bytes += addresses.len();
                Some(Registration { key, start: dmabuf.address, _descriptor: dmabuf.descriptor })
            });
            let entry = Entry { addresses, registration, last_used: Cell::new(Instant::now()) };
            self.entries.insert(name, Rc::new(entry));
        }
        let (entry, now) = (self.entries[&name].clone(), Instant::now());
        entry.last_used.set(now);
        let is_old =
            |it: &Entry| it.registration.is_some() && now - it.last_used.get() > RECENT_USE;
        while self.registered_bytes > device.dmabuf_cache_size()
            && self.evict_oldest((index, btl), is_old)
        {}
        let &Registration { key, start, .. } = entry.registration.as_ref()?;
        Some((KeyAndOffset { key, offset: address - start }, entry))
    }

    /// Drops the BTL's oldest entry that is `chosen` and idle, and returns whether there was one.
    fn evict_oldest(
        &mut self,
        (index, btl): (usize, &mut dyn Btl),
        chosen: impl Fn(&Entry) -> bool,
    ) -> bool {
        let idle =
            self.entries.iter().filter(|(name, it)| name.0 == index && Rc::strong_count(it) == 1);
        let oldest = idle.filter(|(_, it)| chosen(it)).min_by_key(|(_, it)| it.last_used.get());
        let Some((&name, entry)) = oldest else { return false };
        if let Some(registration) = &entry.registration {
            self.registered_bytes -= entry.addresses.len();
            btl.deregister(registration.key);
        }
        self.entries.remove(&name).is_some()
    }
}
