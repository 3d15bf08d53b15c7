//! The registration cache. A registration of the program's memory is kept for reuse only if the
//! cache will learn when that memory is unmapped.
//!
//! It learns that from the [`UnmapMonitor`], or from Convoy itself for a *persistent range*, which
//! is memory that Convoy has promised to keep mapped until further notice.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::{io, mem};

use convoy_plugin::{Dmabuf, Host, Region};
use slab::Slab;

use crate::ibv::access::{LOCAL_WRITE, RELAXED_ORDERING, REMOTE_ATOMIC, REMOTE_READ, REMOTE_WRITE};
use crate::ibv::{Device, Registration};
use crate::settings::{Counters, Settings};
use crate::system::{self, MEMLOCK_REMEDY};
use crate::unmap_monitor::UnmapMonitor;

/// The bytes that all the ranks of a host keep pinned for messages. With 128 ranks each has 128 MiB.
const PINNED_BYTES_PER_HOST: usize = 16 << 30;
/// The most entries that are kept for reuse, unless a rank's share of the adapter's is less.
const MAX_IDLE_ENTRIES: usize = 1 << 16;
/// The most entries that a look-up tries, of those that start at or before the address. A miss only
/// costs a new registration.
const MAX_SEARCHED: usize = 16;

/// Returns the range of addresses that a region covers.
pub fn address_range(region: Region) -> Range<usize> {
    let start = region.cast::<u8>().as_ptr() as usize;
    start..start + region.len()
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RegistrationPurpose {
    /// Data is read from the memory.
    Source,
    /// This process's RDMA read writes to the memory.
    Destination,
    /// The memory of an MPI window. Peers may write to it, so the registration covers exactly the
    /// bytes that were asked for, and is never reused.
    Window,
}

/// The local access that a registration allows.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Access {
    ReadOnly,
    Writable,
}

#[derive(Default)]
pub struct Keys {
    pub local: u32,
    pub remote: u32,
}

struct Entry {
    /// The host's pages that are pinned. A dmabuf has none.
    pages: Range<usize>,
    /// The registration with each device that has not failed.
    per_device: Vec<Option<Registration>>,
    reference_count: u32,
    last_used: u64,
    is_window: bool,
    /// The [`UnmapMonitor`] watches these pages.
    is_watched: bool,
}

enum Monitor {
    /// The user has turned it off, or has been told that it cannot run.
    Off,
    Denied(io::Error),
    /// Its thread starts on first use.
    Unstarted(Box<UnmapMonitor>),
    Running(Arc<UnmapMonitor>),
}

pub struct RegistrationCache {
    devices: Vec<Option<Arc<Device>>>,
    entries: Slab<Entry>,
    /// The start address and the id of each entry that may be reused.
    reusable: BTreeSet<(usize, usize)>,
    longest_reusable: usize,
    /// The ids of the entries that nothing uses, by their last use.
    idle: BTreeMap<u64, usize>,
    max_idle: usize,
    /// The ranges that Convoy has promised to keep mapped, each with its number of promises.
    persistent_ranges: BTreeMap<(usize, usize), u32>,
    monitor: Monitor,
    is_denied: bool,
    /// The pinned bytes, counted once for each device, as the kernel counts them.
    pinned_bytes: usize,
    max_pinned_bytes: usize,
    /// The bytes that are pinned for messages, counted once. Past `message_share`, idle entries are
    /// dropped and further messages are copied.
    message_bytes: usize,
    message_share: usize,
    /// `ulimit -l` has lowered the limit, and the user has not been warned yet.
    should_warn: bool,
    /// The number of calls of `acquire`, which orders the entries by their last use.
    acquire_count: u64,
    relaxed_ordering: u32,
    page_size: usize,
    counters: Counters,
}

impl RegistrationCache {
    pub fn new(
        host: &Host,
        devices: Vec<Arc<Device>>,
        settings: &Settings,
        lockable_bytes: usize,
    ) -> Self {
        let ranks = host.ranks_on_host() as usize;
        let share = |device: &Arc<Device>| device.attributes.max_mr as usize / 2 / ranks;
        let monitor = match settings.registration_cache {
            0 => Monitor::Off,
            _ => {
                UnmapMonitor::open().map(Box::new).map_or_else(Monitor::Denied, Monitor::Unstarted)
            }
        };
        let is_relaxed =
            settings.relaxed_ordering == 1 || settings.relaxed_ordering < 0 && system::is_amd();
        Self {
            max_idle: devices.iter().map(share).fold(MAX_IDLE_ENTRIES, usize::min),
            max_pinned_bytes: settings.max_pinned.saturating_mul(devices.len()).min(lockable_bytes),
            devices: devices.into_iter().map(Some).collect(),
            entries: Slab::new(),
            reusable: BTreeSet::new(),
            longest_reusable: 0,
            idle: BTreeMap::new(),
            persistent_ranges: BTreeMap::new(),
            is_denied: matches!(monitor, Monitor::Denied(_)),
            monitor,
            pinned_bytes: 0,
            message_bytes: 0,
            message_share: PINNED_BYTES_PER_HOST / ranks,
            should_warn: lockable_bytes < settings.max_pinned,
            acquire_count: 0,
            relaxed_ordering: if is_relaxed { RELAXED_ORDERING } else { 0 },
            page_size: system::page_size(),
            counters: Counters::attach(host),
        }
    }

    /// Whether the kernel or a sandbox keeps ordinary memory from being cached.
    pub fn is_denied(&self) -> bool {
        self.is_denied
    }

    pub fn keys(&self, id: usize, device: usize) -> Keys {
        let registration = self.entries[id].per_device[device].as_ref();
        registration
            .map(|it| Keys { local: it.local_key, remote: it.remote_key })
            .unwrap_or_default()
    }

    pub fn give_up_device(&mut self, device: usize) {
        self.devices[device] = None;
    }

    /// Registers `bytes` until [`Self::release`], and returns the entry's id. Returns `None` if the
    /// memory cannot be pinned.
    pub fn acquire(
        &mut self,
        host: &Host,
        bytes: Range<usize>,
        purpose: RegistrationPurpose,
    ) -> Option<usize> {
        self.acquire_count += 1;
        let is_window = purpose == RegistrationPurpose::Window;
        let pages = bytes.start / self.page_size * self.page_size
            ..bytes.end.next_multiple_of(self.page_size);
        if !is_window && let Some(id) = self.find_reusable(&pages) {
            let entry = &mut self.entries[id];
            self.idle.remove(&entry.last_used);
            (entry.reference_count, entry.last_used) =
                (entry.reference_count + 1, self.acquire_count);
            self.counters.registrations_reused.add(1);
            return Some(id);
        }
        self.make_room(host, pages.len(), purpose)?;
        let (per_device, access) = self.register_with_all(host, &bytes, &pages, purpose)?;
        let is_reusable = access == Access::Writable && !is_window;
        // If part of a page is promised to stay mapped, then the whole page stays mapped.
        let earlier = self.persistent_ranges.range(..=(bytes.start, usize::MAX)).rev();
        let stays_mapped = earlier.take(MAX_SEARCHED).any(|(&(_, end), _)| bytes.end <= end);
        let is_watched = is_reusable && !stays_mapped && self.watch(host, &pages);
        let (start, len, last_used) = (pages.start, pages.len(), self.acquire_count);
        let id = self.entries.insert(Entry {
            pages,
            per_device,
            reference_count: 1,
            last_used,
            is_window,
            is_watched,
        });
        if is_watched || (is_reusable && stays_mapped) {
            self.reusable.insert((start, id));
            self.longest_reusable = self.longest_reusable.max(len);
        }
        self.pinned_bytes += len * self.devices.len();
        self.message_bytes += if is_window { 0 } else { len };
        self.counters.registrations.add(1);
        self.counters.pinned_bytes.set(self.pinned_bytes as u64);
        Some(id)
    }

    /// Registers a GPU's memory until [`Self::release`]. Convoy itself caches such registrations.
    pub fn acquire_dmabuf(&mut self, dmabuf: &Dmabuf) -> Option<usize> {
        let access = LOCAL_WRITE | REMOTE_READ | self.relaxed_ordering;
        let register = |device| Registration::of_dmabuf(device, dmabuf, access);
        let each = self.devices.iter().map(|device| device.as_ref().map(register).transpose());
        let per_device = each.collect::<io::Result<_>>().ok()?;
        self.acquire_count += 1;
        self.counters.registrations.add(1);
        Some(self.entries.insert(Entry {
            pages: 0..0,
            per_device,
            reference_count: 1,
            last_used: self.acquire_count,
            is_window: false,
            is_watched: false,
        }))
    }

    /// Keeps an entry that is in use until one more [`Self::release`].
    pub fn retain(&mut self, id: usize) {
        self.entries[id].reference_count += 1;
    }

    /// Drops idle entries until `len` more bytes fit. One message that is being sent may exceed the
    /// rank's share, and so may the few pieces that are being read.
    fn make_room(&mut self, host: &Host, len: usize, purpose: RegistrationPurpose) -> Option<()> {
        let is_window = purpose == RegistrationPurpose::Window;
        let bytes_to_pin = len * self.devices.len();
        let is_over_limit = |it: &Self| it.pinned_bytes + bytes_to_pin > it.max_pinned_bytes;
        while bytes_to_pin <= self.max_pinned_bytes
            && (is_over_limit(self)
                || !is_window && self.message_bytes + len > self.message_share
                || self.idle.len() >= self.max_idle)
            && self.evict_oldest_idle().is_some()
        {}
        if is_over_limit(self) {
            self.warn_of_limit(host);
            return None;
        }
        (purpose != RegistrationPurpose::Source || self.message_bytes < self.message_share)
            .then_some(())
    }

    pub fn release(&mut self, id: usize) {
        let entry = &mut self.entries[id];
        entry.reference_count -= 1;
        if !self.reusable.contains(&(entry.pages.start, id)) {
            self.invalidate(id);
        } else if entry.reference_count == 0 {
            self.idle.insert(entry.last_used, id);
        }
        while self.message_bytes > self.message_share && self.evict_oldest_idle().is_some() {}
    }

    /// Notes a promise that `bytes` stay mapped, so that their registration can be reused without
    /// the [`UnmapMonitor`].
    pub fn add_persistent_range(&mut self, bytes: Range<usize>) {
        *self.persistent_ranges.entry((bytes.start, bytes.end)).or_default() += 1;
    }

    /// Withdraws one such promise, and invalidates the entries that overlap `bytes`.
    pub fn remove_persistent_range(&mut self, bytes: Range<usize>) {
        let range = (bytes.start, bytes.end);
        if let Some(promises @ 2..) = self.persistent_ranges.remove(&range) {
            self.persistent_ranges.insert(range, promises - 1);
        }
        self.invalidate_range(&bytes);
    }

    /// Returns the id of a reusable entry that covers `pages`.
    fn find_reusable(&mut self, pages: &Range<usize>) -> Option<usize> {
        self.invalidate_unmapped();
        let earlier = self.reusable.range(..=(pages.start, usize::MAX)).rev().take(MAX_SEARCHED);
        let &(start, id) = { earlier }.find(|(_, id)| self.entries[*id].pages.end >= pages.end)?;
        if let (true, Monitor::Running(monitor)) = (self.entries[id].is_watched, &self.monitor) {
            if !monitor.is_stable() {
                self.invalidate(id);
            }
            self.invalidate_unmapped();
        }
        self.reusable.contains(&(start, id)).then_some(id)
    }

    /// Registers the memory with every device. A source that is not writable is registered for
    /// reading only.
    fn register_with_all(
        &mut self,
        host: &Host,
        bytes: &Range<usize>,
        pages: &Range<usize>,
        purpose: RegistrationPurpose,
    ) -> Option<(Vec<Option<Registration>>, Access)> {
        let mut access = Access::Writable;
        loop {
            let register = |device: &Arc<Device>| match purpose {
                // A program may watch a window's memory for a put, so its writes stay in order.
                RegistrationPurpose::Window => {
                    let atomics = if device.has_atomics() { REMOTE_ATOMIC } else { 0 };
                    let flags = LOCAL_WRITE | REMOTE_READ | REMOTE_WRITE | atomics;
                    Registration::new(device, bytes.clone(), flags)
                }
                _ => {
                    let write = if access == Access::Writable { LOCAL_WRITE } else { 0 };
                    Registration::new(
                        device,
                        pages.clone(),
                        REMOTE_READ | write | self.relaxed_ordering,
                    )
                }
            };
            let each = self.devices.iter().map(|device| device.as_ref().map(register).transpose());
            match each.collect::<io::Result<_>>() {
                Ok(per_device) => return Some((per_device, access)),
                Err(error) if error.kind() == io::ErrorKind::OutOfMemory => {
                    if self.evict_oldest_idle().is_none() {
                        self.warn_of_limit(host);
                        return None;
                    }
                }
                Err(_) if access == Access::Writable && purpose == RegistrationPurpose::Source => {
                    access = Access::ReadOnly
                }
                Err(_) => return None,
            }
        }
    }

    fn watch(&mut self, host: &Host, pages: &Range<usize>) -> bool {
        let started = match mem::replace(&mut self.monitor, Monitor::Off) {
            Monitor::Off => return false,
            Monitor::Denied(cause) => Err(cause),
            Monitor::Unstarted(monitor) => monitor.start(),
            Monitor::Running(monitor) => Ok(monitor),
        };
        let warn = |cause: &io::Error| {
            let message = format!(
                "verbs registers the memory of each long message anew, which is slow, since \
                 userfaultfd cannot be used: {cause}; allow that call in the container's seccomp \
                 profile, use Linux 5.7 or later, or take buffers from MPI_Alloc_mem"
            );
            host.warn("cache", &message);
        };
        let Ok(monitor) = started.inspect_err(warn) else { return false };
        let is_watched = monitor.watch(pages);
        self.monitor = Monitor::Running(monitor);
        is_watched
    }

    /// Invalidates the entries whose memory has been unmapped.
    fn invalidate_unmapped(&mut self) {
        let Monitor::Running(monitor) = &self.monitor else { return };
        for range in monitor.take_unmapped().ranges() {
            self.invalidate_range(range);
        }
    }

    fn invalidate_range(&mut self, range: &Range<usize>) {
        let starts = (range.start.saturating_sub(self.longest_reusable), 0)..(range.end, 0);
        let ids = self.reusable.range(starts).map(|&(_, id)| id);
        let stale: Vec<_> = ids.filter(|&id| self.entries[id].pages.end > range.start).collect();
        for id in stale {
            self.invalidate(id);
        }
    }

    /// Invalidates the idle entry that was used longest ago, and returns its id.
    fn evict_oldest_idle(&mut self) -> Option<usize> {
        let (_, id) = self.idle.pop_first()?;
        self.invalidate(id);
        Some(id)
    }

    /// Returns how many entries it has dropped.
    pub fn evict_all_idle(&mut self) -> usize {
        std::iter::from_fn(|| self.evict_oldest_idle()).count()
    }

    /// Ends an entry's reuse, and deregisters it unless it is in use.
    fn invalidate(&mut self, id: usize) {
        self.reusable.remove(&(self.entries[id].pages.start, id));
        if self.entries[id].reference_count > 0 {
            return;
        }
        let Entry { pages, last_used, is_window, .. } = self.entries.remove(id);
        self.idle.remove(&last_used);
        self.pinned_bytes -= pages.len() * self.devices.len();
        self.message_bytes -= if is_window { 0 } else { pages.len() };
        self.counters.pinned_bytes.set(self.pinned_bytes as u64);
    }

    fn warn_of_limit(&mut self, host: &Host) {
        if mem::take(&mut self.should_warn) {
            let message = format!(
                "the limit on locked memory leaves verbs {} KiB for messages, so longer ones are \
                 copied, which is slower; {MEMLOCK_REMEDY}",
                self.max_pinned_bytes >> 10
            );
            host.warn("memlock", &message);
        }
    }
}
