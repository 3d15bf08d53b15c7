//! Registrations of the program's memory, kept for reuse only where they cannot go stale.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::sync::Arc;

use convoy_plugin::Host;
use slab::Slab;

use crate::ibv::access::{LOCAL_WRITE, REMOTE_ATOMIC, REMOTE_READ, REMOTE_WRITE};
use crate::ibv::{Device, Registration};
use crate::settings::{Counters, Settings};
use crate::system::MEMLOCK_REMEDY;
use crate::unmaps::Unmaps;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Source,
    Destination,
    /// Peers may write to it, so it covers no byte more than was asked, and is never kept.
    Window,
}

struct Entry {
    pages: Range<usize>,
    /// One for each rail.
    keys: Vec<Registration>,
    users: u32,
    last_used: u64,
    watched: bool,
}

pub struct Registrations {
    devices: Vec<Arc<Device>>,
    entries: Slab<Entry>,
    /// The start and the id of each entry that may be used again.
    reusable: BTreeSet<(usize, usize)>,
    /// The start and end of memory that the host has promised to keep mapped, and how many times.
    lasting: BTreeMap<(usize, usize), u32>,
    /// Started on first use.
    unmaps: OnceCell<Option<Arc<Unmaps>>>,
    /// Counted once for each rail, as the kernel counts.
    pinned: usize,
    cap: usize,
    /// `ulimit -l` set the cap, and the user has not been told.
    owes_advice: bool,
    clock: u64,
    page: usize,
    host: Host,
    counters: Counters,
}

impl Registrations {
    const MOST_REUSABLE: usize = 1024;
    /// How many entries that start at or before an address are tried.
    const SEARCHED: usize = 16;

    pub fn new(
        devices: Vec<Arc<Device>>,
        settings: &Settings,
        lockable: usize,
        host: Host,
    ) -> Self {
        Self {
            devices,
            entries: Slab::new(),
            reusable: BTreeSet::new(),
            lasting: BTreeMap::new(),
            unmaps: if settings.registration_cache != 0 { OnceCell::new() } else { None.into() },
            pinned: 0,
            cap: settings.max_pinned.min(lockable),
            owes_advice: lockable < settings.max_pinned,
            clock: 0,
            page: crate::system::page_size(),
            counters: Counters::attach(&host),
            host,
        }
    }

    pub fn on_rail(&self, id: usize, rail: usize) -> &Registration {
        &self.entries[id].keys[rail]
    }

    /// Pins `bytes` until [`Self::release`], if the limits allow.
    pub fn acquire(&mut self, bytes: Range<usize>, purpose: Purpose) -> Option<usize> {
        self.clock += 1;
        let pages = bytes.start / self.page * self.page..bytes.end.next_multiple_of(self.page);
        self.hear_of_losses();
        if purpose != Purpose::Window
            && let Some(id) = self.find(&pages)
        {
            let entry = &mut self.entries[id];
            (entry.users, entry.last_used) = (entry.users + 1, self.clock);
            self.counters.registrations_reused.add(1);
            return Some(id);
        }
        let cost = pages.len() * self.devices.len();
        while cost <= self.cap && self.pinned + cost > self.cap && self.evict() {}
        if self.pinned + cost > self.cap {
            self.advise();
            return None;
        }
        if self.reusable.len() >= Self::MOST_REUSABLE {
            self.evict();
        }
        let (keys, writable) = self.pin(&bytes, &pages, purpose)?;
        let keepable = writable && purpose != Purpose::Window;
        // A page that lasting memory shares with other memory lasts as long.
        let earlier = self.lasting.range(..=(bytes.start, usize::MAX)).rev();
        let lasts = earlier.take(Self::SEARCHED).any(|(&(_, end), _)| bytes.end <= end);
        let watched = keepable
            && !lasts
            && self.unmaps.get_or_init(Unmaps::listen).as_ref().is_some_and(|it| it.watch(&pages));
        let start = pages.start;
        let id =
            self.entries.insert(Entry { pages, keys, users: 1, last_used: self.clock, watched });
        if watched || (keepable && lasts) {
            self.reusable.insert((start, id));
        }
        self.pinned += cost;
        self.counters.registrations.add(1);
        self.counters.pinned_bytes.set(self.pinned as u64);
        Some(id)
    }

    pub fn release(&mut self, id: usize) {
        let entry = &mut self.entries[id];
        entry.users -= 1;
        if !self.reusable.contains(&(entry.pages.start, id)) {
            self.retire(id);
        }
    }

    pub fn lasting(&mut self, bytes: Range<usize>) {
        *self.lasting.entry((bytes.start, bytes.end)).or_default() += 1;
    }

    pub fn leaving(&mut self, bytes: Range<usize>) {
        let range = (bytes.start, bytes.end);
        if let Some(promises @ 2..) = self.lasting.remove(&range) {
            self.lasting.insert(range, promises - 1);
        }
        self.forget(&bytes);
    }

    fn find(&mut self, pages: &Range<usize>) -> Option<usize> {
        let earlier = self.reusable.range(..=(pages.start, usize::MAX)).rev().take(Self::SEARCHED);
        let &(start, id) = { earlier }.find(|(_, id)| self.entries[*id].pages.end >= pages.end)?;
        if self.entries[id].watched {
            if !self.unmaps()?.is_settled(&(pages.start..pages.start + self.page)) {
                self.retire(id);
            }
            self.hear_of_losses();
        }
        self.reusable.contains(&(start, id)).then_some(id)
    }

    /// Registers on every rail, and says whether the memory was writable.
    fn pin(
        &mut self,
        bytes: &Range<usize>,
        pages: &Range<usize>,
        purpose: Purpose,
    ) -> Option<(Vec<Registration>, bool)> {
        let mut writable = true;
        loop {
            let register = |device: &Arc<Device>| match purpose {
                Purpose::Window => {
                    let atomics = if device.has_atomics() { REMOTE_ATOMIC } else { 0 };
                    let access = LOCAL_WRITE | REMOTE_READ | REMOTE_WRITE | atomics;
                    Registration::new(device, bytes.clone(), access)
                }
                _ if writable => {
                    Registration::new(device, pages.clone(), LOCAL_WRITE | REMOTE_READ)
                }
                _ => Registration::new(device, pages.clone(), REMOTE_READ),
            };
            match self.devices.iter().map(register).collect::<io::Result<_>>() {
                Ok(keys) => return Some((keys, writable)),
                Err(error) if error.kind() == io::ErrorKind::OutOfMemory => {
                    if !self.evict() {
                        self.advise();
                        return None;
                    }
                }
                Err(_) if writable && purpose == Purpose::Source => writable = false,
                Err(_) => return None,
            }
        }
    }

    fn unmaps(&self) -> Option<&Unmaps> {
        self.unmaps.get()?.as_deref()
    }

    fn hear_of_losses(&mut self) {
        let Some(losses) = self.unmaps().map(Unmaps::take_losses) else { return };
        losses.ranges().iter().for_each(|range| self.forget(range));
    }

    fn forget(&mut self, range: &Range<usize>) {
        let ids = self.reusable.range(..(range.end, 0)).map(|&(_, id)| id);
        let stale: Vec<_> = ids.filter(|&id| self.entries[id].pages.end > range.start).collect();
        stale.into_iter().for_each(|id| self.retire(id));
    }

    /// Drops the idle entry that was used longest ago, if there is one.
    fn evict(&mut self) -> bool {
        let idle = self.entries.iter().filter(|(_, entry)| entry.users == 0);
        let oldest = idle.min_by_key(|(_, entry)| entry.last_used).map(|(id, _)| id);
        oldest.inspect(|&id| self.retire(id)).is_some()
    }

    /// Ends an entry's reuse, and unpins it unless it is in use.
    fn retire(&mut self, id: usize) {
        self.reusable.remove(&(self.entries[id].pages.start, id));
        if self.entries[id].users > 0 {
            return;
        }
        let Entry { pages, watched, .. } = self.entries.remove(id);
        self.pinned -= pages.len() * self.devices.len();
        self.counters.pinned_bytes.set(self.pinned as u64);
        // A watch splits the kernel's map of the process, so it is not left behind.
        let overlaps =
            |other: &Entry| other.pages.start < pages.end && pages.start < other.pages.end;
        if watched && !self.entries.iter().any(|(_, other)| overlaps(other)) {
            self.unmaps().inspect(|unmaps| unmaps.unwatch(&pages));
        }
    }

    fn advise(&mut self) {
        if std::mem::take(&mut self.owes_advice) {
            let message = format!(
                "the limit on locked memory leaves verbs {} KiB for messages, so longer ones are \
                 copied, which is slower; {MEMLOCK_REMEDY}",
                self.cap >> 10
            );
            self.host.warn("memlock", &message);
        }
    }
}

impl Drop for Registrations {
    fn drop(&mut self) {
        while self.evict() {}
    }
}
