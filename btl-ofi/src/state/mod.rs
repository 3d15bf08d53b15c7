//! The BTL's state, which the program's threads and the progress thread share under one lock.

mod messages;
mod reads;

use std::ptr::NonNull;
use std::time::{Duration, Instant};

use convoy_plugin::{Host, Name, Region, Sink};
use rustc_hash::FxHashMap;
use slab::Slab;
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub use self::messages::OVERHEAD;
pub use self::reads::MAX_READS;
use self::reads::Read;
use crate::fi::sys::{FI_RECV, FI_SEND};
use crate::fi::{Completion, Context, Endpoint, Registration};
use crate::link::{Destination, Link};
use crate::settings::Counters;

/// In a fault-tolerant job, a peer's death is announced within this time of the error that it causes.
const NOTICE_TIME_LIMIT: Duration = Duration::from_secs(5);

/// What a process publishes, before the name of its endpoint.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Address {
    pub password: u64,
    /// A hash of the provider's name and of its address format.
    pub provider: u64,
    pub slot_len: u64,
}

/// Buffers of one size. Those for receives come first, and a slot's index is its context's id.
struct Pool {
    registration: Option<Registration>,
    memory: NonNull<[u8]>,
    contexts: Box<[Context]>,
    slot_len: usize,
    receives: usize,
}

impl Pool {
    #[inline]
    fn slot(&self, index: usize, len: usize) -> Region {
        assert!(index < self.contexts.len() && len <= self.slot_len);
        // SAFETY: the slot lies in the memory.
        Region::slice_from_raw_parts(unsafe { self.memory.cast().add(index * self.slot_len) }, len)
    }
}

pub struct State {
    pool: Pool,
    free_send_slots: Vec<usize>,
    /// The peer that each slot was last sent to, unless that has been forgotten.
    slot_owners: Vec<Option<u32>>,
    /// The slots for which no receive is posted.
    idle_receive_slots: Vec<usize>,
    /// Only the peers that this process has talked to have a link.
    links: FxHashMap<u32, Link>,
    /// The peers that have something to post or to report.
    scheduled: Vec<u32>,
    /// The messages from processes of other jobs that Convoy does not know yet.
    strangers: Vec<Vec<u8>>,
    reads: Slab<Box<Read>>,
    /// The keys of the reads that the provider has not taken yet.
    unposted_reads: Vec<usize>,
    /// The regions that peers may read.
    regions: Slab<Registration>,
    /// The regions on a GPU, which adapters read without this process's help.
    dmabufs: Slab<reads::DmabufRegion>,
    /// The completions that have been polled and not yet handled.
    polled: Vec<Completion>,
    generations: u32,
    is_closing: bool,
    has_evicted: bool,
    /// An error that names no peer, and when it came.
    loss: Option<(Instant, String)>,
    /// Room has come free, or a peer has failed, since the last poll. No completion need say so.
    has_changed: bool,
    /// Something has been posted since the progress thread last looked.
    pub has_posted: bool,
    name: Name,
    address: Address,
    counters: Counters,
    endpoint: Endpoint,
}

// SAFETY: libfabric's objects, Convoy's counters and the program's buffers may be used by any thread
// that holds the lock.
unsafe impl Send for State {}

impl Drop for State {
    fn drop(&mut self) {
        if !self.endpoint.binds_regions() {
            self.endpoint.stop();
        }
        self.pool.registration = None;
        self.regions.clear();
        self.dmabufs.clear();
        self.reads.iter_mut().for_each(|(_, read)| read.deregister());
        self.endpoint.stop();
        // SAFETY: the memory came from a box, and the provider no longer uses it.
        drop(unsafe { Box::from_raw(self.pool.memory.as_ptr()) });
    }
}

/// Splits what a peer has published, which may cost a request to the launcher.
pub fn published_address_of(host: &Host, peer: u32) -> Result<(Address, Vec<u8>), String> {
    let bytes = host
        .address_of(peer)
        .ok_or("it does not use libfabric (`--mca btl_base_verbose 10` tells why)")?;
    let (address, name) =
        Address::read_from_prefix(&bytes).map_err(|_| "it has another version of the plugin")?;
    Ok((address, name.into()))
}

impl State {
    pub fn new(
        host: &Host,
        mut endpoint: Endpoint,
        address: Address,
        buffers: usize,
    ) -> Result<Self, String> {
        let (receives, slot_len) = (buffers.min(endpoint.max_receives), address.slot_len as usize);
        let slots = receives + buffers;
        let memory = NonNull::from(vec![0; slots * slot_len].leak());
        let registration = endpoint.register_if_needed(memory, FI_SEND | FI_RECV)?;
        let contexts = (0..slots as u64).map(Context::new).collect();
        let mut state = Self {
            pool: Pool { registration, memory, contexts, slot_len, receives },
            free_send_slots: (receives..slots).rev().collect(),
            slot_owners: vec![None; slots],
            idle_receive_slots: (0..receives).collect(),
            links: FxHashMap::default(),
            scheduled: Vec::new(),
            strangers: Vec::new(),
            reads: Slab::new(),
            unposted_reads: Vec::new(),
            regions: Slab::new(),
            dmabufs: Slab::new(),
            polled: Vec::new(),
            generations: 0,
            is_closing: false,
            has_evicted: false,
            loss: None,
            has_changed: false,
            has_posted: false,
            name: host.my_name(),
            address,
            counters: Counters::attach(host),
            endpoint,
        };
        state.post_receives().map(|()| state)
    }

    /// Returns where a peer's messages go, unless it has failed.
    #[inline]
    fn destination(&mut self, host: &Host, peer: u32) -> Option<Destination> {
        match self.links.get(&peer) {
            Some(Link { failure: Some(_), .. }) => None,
            Some(&Link { destination: Some(destination), .. }) => Some(destination),
            _ => self.resolve(host, peer),
        }
    }

    #[cold]
    fn resolve(&mut self, host: &Host, peer: u32) -> Option<Destination> {
        let resolved =
            published_address_of(host, peer).and_then(|(Address { password, .. }, name)| {
                Ok(Destination { address: self.endpoint.insert_address(&name)?, password })
            });
        let destination = resolved.inspect_err(|cause| self.fail(peer, cause)).ok();
        self.links.entry(peer).or_default().destination = destination;
        destination
    }

    /// Marks a peer as failed. Only the first cause counts, because the others follow from it.
    #[cold]
    fn fail(&mut self, peer: u32, cause: &str) {
        let link = self.links.entry(peer).or_default();
        link.failure.get_or_insert((cause.into(), false));
        link.slots_held -= link.unposted.len();
        self.free_send_slots.extend(link.unposted.drain(..).map(|(slot, _)| slot));
        self.has_changed = true;
        self.schedule(peer);
    }

    fn schedule(&mut self, peer: u32) {
        if let Some(link) = self.links.get_mut(&peer)
            && !std::mem::replace(&mut link.is_scheduled, true)
        {
            self.scheduled.push(peer);
        }
    }

    /// Whether the provider has work that only a call into it will advance.
    pub fn is_busy(&self) -> bool {
        self.free_send_slots.len() + self.pool.receives < self.pool.contexts.len()
            || !self.reads.is_empty()
            || self.has_readers()
    }

    pub fn has_readers(&self) -> bool {
        !self.regions.is_empty()
    }

    /// Advances the provider with no sink, and returns whether a poll would have something to do.
    pub fn progress(&mut self) -> bool {
        self.endpoint.poll(&mut self.polled);
        self.has_changed |= self.post_waiting();
        self.has_changed || !self.polled.is_empty()
    }

    /// Offers the provider again what it has not taken, and returns whether it has taken any.
    fn post_waiting(&mut self) -> bool {
        let mut has_posted = self.post_reads();
        for position in 0..self.scheduled.len() {
            has_posted |= self.post_messages(self.scheduled[position]);
        }
        has_posted
    }

    #[inline]
    pub fn poll(&mut self, host: &Host, sink: &mut Sink) -> bool {
        if self.polled.is_empty() {
            self.endpoint.poll(&mut self.polled);
        }
        let mut made_progress = std::mem::take(&mut self.has_changed) || !self.polled.is_empty();
        if made_progress {
            let mut batch = std::mem::take(&mut self.polled);
            batch.drain(..).for_each(|completion| self.handle(completion, host, sink));
            self.polled = batch;
        }
        if self.loss.is_some() {
            self.report_loss(host, sink);
        }
        if let Err(cause) = self.post_receives() {
            sink.failed(&format!("libfabric has refused a receive buffer: {cause}"));
        }
        if self.scheduled.len() + self.unposted_reads.len() + self.strangers.len() > 0 {
            made_progress |= self.serve_scheduled(host, sink);
        }
        made_progress
    }

    #[inline]
    fn handle(
        &mut self,
        Completion { id, outcome, is_void }: Completion,
        host: &Host,
        sink: &mut Sink,
    ) {
        match (id.map(|id| id as usize), outcome) {
            (Some(slot), outcome) if slot < self.pool.receives => {
                match outcome {
                    Ok(len) => {
                        // SAFETY: the receive has completed, and is posted again only later.
                        self.receive(unsafe { self.pool.slot(slot, len).as_ref() }, host, sink)
                    }
                    Err(_) if is_void => {}
                    Err(cause) => self.note_loss("receive", &cause),
                }
                self.idle_receive_slots.push(slot);
            }
            (Some(slot), outcome) if slot < self.pool.contexts.len() => {
                self.free_send_slots.push(slot);
                if let Some(peer) = self.slot_owners[slot]
                    && let Some(link) = self.links.get_mut(&peer)
                {
                    link.slots_held -= 1;
                    outcome.err().inspect(|cause| self.fail(peer, cause));
                }
            }
            (Some(id), outcome) => self.finish_read(id - self.pool.contexts.len(), outcome, sink),
            (None, Err(cause)) => self.note_loss("send", &cause),
            (None, Ok(_)) => {}
        }
    }

    /// Notes an error that names no peer. It ends the job, unless a peer's death explains it.
    #[cold]
    fn note_loss(&mut self, operation: &str, cause: &str) {
        if !self.is_closing && !self.has_evicted {
            let advice = "Check that every rank is still running";
            let message = format!("a {operation} over libfabric has failed: {cause}. {advice}.");
            self.loss.get_or_insert((Instant::now(), message));
        }
    }

    #[cold]
    fn report_loss(&mut self, host: &Host, sink: &mut Sink) {
        let is_due = |(at, _): &mut (Instant, _)| {
            !host.is_fault_tolerant() || at.elapsed() >= NOTICE_TIME_LIMIT
        };
        if let Some((_, message)) = self.loss.take_if(is_due) {
            sink.failed(&message);
        }
    }

    /// A fault-tolerant job makes no reads, so the provider has none of the program's memory.
    pub fn evict(&mut self, peer: u32) -> bool {
        (self.has_evicted, self.loss) = (true, None);
        // The frames that have been polled are delivered first.
        if self.polled.is_empty() {
            self.fail(peer, "it is dead");
            self.links.entry(peer).or_default().failure = Some((String::new(), true));
        }
        self.polled.is_empty()
    }

    #[inline(never)]
    fn serve_scheduled(&mut self, host: &Host, sink: &mut Sink) -> bool {
        let strangers = self.strangers.len();
        for message in std::mem::take(&mut self.strangers) {
            self.receive(&message, host, sink);
        }
        let mut made_progress = self.post_waiting() || self.strangers.len() < strangers;
        for peer in std::mem::take(&mut self.scheduled) {
            made_progress |= self.send_bye_if_due(host, peer);
            let Some(link) = self.links.get_mut(&peer) else { continue };
            link.is_scheduled = false;
            let has_work = !link.unposted.is_empty() || link.is_bye_due();
            match &mut link.failure {
                Some((cause, is_reported @ false)) if link.reads == 0 => {
                    (*is_reported, made_progress) = (true, true);
                    // A peer that has had all that it needs is free to exit.
                    if !link.is_leaving {
                        let name = host.describe(peer);
                        let advice = "Check that it is still running; FI_LOG_LEVEL=warn shows more";
                        sink.peer_failed(
                            peer,
                            &format!("libfabric has lost {name}: {cause}. {advice}."),
                        );
                    }
                }
                Some((_, true)) => {}
                Some(_) => self.schedule(peer),
                None if has_work => self.schedule(peer),
                None => {}
            }
        }
        made_progress
    }

    pub fn disconnect(&mut self, host: &Host, peer: u32) {
        if let Some(link) = self.links.get_mut(&peer) {
            link.is_leaving = true;
            self.send_bye_if_due(host, peer);
        }
    }

    pub fn is_disconnecting(&mut self, host: &Host, peer: u32) -> bool {
        self.send_bye_if_due(host, peer);
        let Some(link) = self.links.get_mut(&peer) else { return false };
        link.is_leaving &= self.is_closing || !link.has_left();
        link.is_leaving && !link.has_left()
    }

    pub fn forget(&mut self, host: &Host, peer: u32) -> bool {
        self.disconnect(host, peer);
        let has_left = !self.is_disconnecting(host, peer);
        if has_left && let Some(link) = self.links.remove(&peer) {
            self.free_send_slots.extend(link.unposted.into_iter().map(|(slot, _)| slot));
            self.slot_owners
                .iter_mut()
                .filter(|owner| **owner == Some(peer))
                .for_each(|owner| *owner = None);
            self.scheduled.retain(|&other| other != peer);
        }
        has_left
    }

    pub fn close(&mut self, host: &Host) -> bool {
        self.is_closing = true;
        let peers = Vec::from_iter(self.links.keys().copied());
        peers.iter().for_each(|&peer| self.disconnect(host, peer));
        self.links.values().all(Link::has_left)
    }

    /// Whether something waits for a time limit, which no event announces.
    pub fn awaits_time_limit(&self) -> bool {
        self.is_closing || self.loss.is_some() || self.links.values().any(|link| link.is_leaving)
    }
}
