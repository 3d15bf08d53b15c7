//! Registers GPU memory with the network's adapter, which then reads and writes it directly.
//!
//! A whole allocation is registered at once, and is found again by its buffer id.

use std::ops::Range;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::accelerator::{Cache, RECENT_USE};
use crate::btl::{Btl, Key};
use crate::buffer::Buffer;

/// The most entries in the cache, each of which holds a descriptor.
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
}

struct Registration {
    key: Key,
    /// The address of the first registered byte.
    start: usize,
    _descriptor: OwnedFd,
}

#[derive(Default)]
pub(super) struct DmabufCache {
    /// The keys are the index of the BTL, the vendor and the buffer id.
    entries: Cache<(usize, u64, u64), Entry>,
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
        let entry = self.entries.get(&name).unwrap_or_else(|| {
            self.make_room_for(&addresses, (index, btl));
            let registration = device.export_dmabuf(allocation).and_then(|dmabuf| {
                let key = btl.register_dmabuf(&dmabuf)?;
                self.registered_bytes += addresses.len();
                Some(Registration { key, start: dmabuf.address, _descriptor: dmabuf.descriptor })
            });
            let entry = Rc::new(Entry { addresses, registration });
            self.entries.insert(name, entry.clone());
            entry
        });
        while self.registered_bytes > device.dmabuf_cache_size()
            && self.evict((index, btl), RECENT_USE, |it| it.registration.is_some())
        {}
        let &Registration { key, start, .. } = entry.registration.as_ref()?;
        Some((KeyAndOffset { key, offset: address - start }, entry))
    }

    fn make_room_for(&mut self, addresses: &Range<usize>, (index, btl): (usize, &mut dyn Btl)) {
        // The driver has given the addresses of freed allocations to this one.
        let is_stale =
            |it: &Entry| it.addresses.start < addresses.end && addresses.start < it.addresses.end;
        while self.evict((index, btl), Duration::ZERO, is_stale) {}
        while self.entries.entry_count() >= MAX_ENTRIES
            && self.evict((index, btl), Duration::ZERO, |_| true)
        {}
    }

    /// [Evicts](Cache::evict) and deregisters an entry of this BTL, and returns whether it has.
    fn evict(
        &mut self,
        (index, btl): (usize, &mut dyn Btl),
        min_age: Duration,
        chosen: impl Fn(&Entry) -> bool,
    ) -> bool {
        let evicted = self.entries.evict(min_age, |name, it| name.0 == index && chosen(it));
        let Some(entry) = evicted else { return false };
        if let Some(registration) = &entry.registration {
            self.registered_bytes -= entry.addresses.len();
            btl.deregister(registration.key);
        }
        true
    }
}
