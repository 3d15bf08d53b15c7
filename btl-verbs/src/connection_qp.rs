//! A port's unreliable datagram queue pair, over which two processes make and end connections.

use std::io;
use std::slice;
use std::sync::Arc;
use std::time::{Duration, Instant};

use convoy_plugin::Name;
use rustc_hash::FxHashMap;
use zerocopy::{Immutable, IntoBytes, TryFromBytes};

use crate::address::{Password, PortAddress};
use crate::discovery::LocalPort;
use crate::ibv::{AddressHandle, CompletionQueue, QueuePair, SharedReceiveQueue, WorkRequest};
use crate::pool::BufferPool;
use crate::settings::Settings;

#[derive(Clone, Copy, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable)]
#[repr(u32)]
pub enum Kind {
    /// Asks for a connection.
    Request,
    /// Asks for a queue pair on a further rail. `argument` is the id of the connection.
    RequestRail,
    /// The sender's queue pair is ready. `argument` is the id of its own latest request, which is
    /// now void.
    Accept,
    /// The requester's queue pair is ready too.
    Ready,
    /// The sender cannot accept the request yet.
    Busy,
    /// The connection has ended. `argument` is the number of frames that it has brought.
    Bye,
    ByeReceived,
}

/// A datagram. Each kind may be lost or repeated without harm.
#[repr(C)]
#[derive(Clone, Copy, TryFromBytes, IntoBytes, Immutable)]
pub struct Hello {
    /// The receiver's password.
    pub password: Password,
    pub sender_password: Password,
    pub job: u64,
    pub rank: u64,
    /// The id that the requester has given to the queue pair that this is about.
    pub id: u64,
    pub argument: u64,
    pub kind: Kind,
    pub queue_pair: u32,
    /// The sender's port, and its index among the sender's rails.
    pub port: PortAddress,
    pub rail: u32,
}

const _: () = assert!(size_of::<Hello>() <= 256, "it must fit the least MTU");

impl Hello {
    pub fn sender(&self) -> Name {
        Name { job: self.job, rank: self.rank }
    }
}

/// The length of the global route header, which precedes every datagram in a receive buffer.
const GRH_LEN: usize = 40;
/// The least and the greatest depth of each queue. A hello that is dropped at a full queue is sent
/// again.
const DEPTHS: (u32, u32) = (96, 2048);
/// How long a port whose link address could not be found is left alone, at first and at most.
/// Looking for it blocks the thread for a second.
const UNRESOLVED_PAUSES: (Duration, Duration) = (Duration::from_secs(4), Duration::from_secs(128));

/// What is known of the way to a remote port, which all the ranks behind that port share.
enum Neighbour {
    Resolved(AddressHandle),
    Unresolved { since: Instant, pause: Duration },
}

pub struct ConnectionQp {
    queue_pair: QueuePair,
    pub completions: Arc<CompletionQueue>,
    receives: Arc<SharedReceiveQueue>,
    /// The slots for receives, followed by those for sends.
    pool: BufferPool,
    depth: u32,
    free_send_slots: Vec<u32>,
    /// A work request has failed, as a send does on a port that is down. That stops the queue pair.
    has_failed: bool,
    neighbours: FxHashMap<([u8; 16], u16), Neighbour>,
    pub port: LocalPort,
}

impl ConnectionQp {
    const SLOT_LEN: usize = GRH_LEN + size_of::<Hello>();

    /// Returns the depth for a job all of whose ranks may call at once. The buffers take at most a
    /// hundredth of the memory that may be locked.
    pub fn depth_for(ranks: u32, lockable_bytes: usize) -> u32 {
        let affordable =
            (lockable_bytes / 100 / Self::pinned_bytes(1)).try_into().unwrap_or(u32::MAX);
        ranks.min(affordable).clamp(DEPTHS.0, DEPTHS.1)
    }

    pub fn pinned_bytes(depth: u32) -> usize {
        2 * depth as usize * Self::SLOT_LEN
    }

    pub fn new(port: &LocalPort, depth: u32) -> io::Result<Self> {
        let completions = CompletionQueue::new(&port.device, 2 * depth)?;
        let receives = SharedReceiveQueue::new(&port.device, depth)?;
        let pool = BufferPool::new(slice::from_ref(&port.device), 2 * depth, Self::SLOT_LEN)?;
        receives.post((0..depth).map(|slot| (slot.into(), pool.whole_slot_sge(slot))))?;
        Ok(Self {
            queue_pair: QueuePair::new_datagram(port, &completions, &receives, depth)?,
            completions,
            receives,
            pool,
            depth,
            free_send_slots: (depth..2 * depth).collect(),
            has_failed: false,
            neighbours: FxHashMap::default(),
            port: port.clone(),
        })
    }

    pub fn number(&self) -> u32 {
        self.queue_pair.number
    }

    /// If this is false, a completion will come.
    pub fn can_send(&self) -> bool {
        !self.free_send_slots.is_empty()
    }

    /// Sends a hello, or drops it as the network might.
    pub fn send(&mut self, to: &PortAddress, hello: &Hello, settings: &Settings) {
        let key = (to.gid, to.lid);
        let pause = match self.neighbours.get(&key) {
            None => Some(UNRESOLVED_PAUSES.0),
            Some(&Neighbour::Unresolved { since, pause }) if since.elapsed() >= pause => {
                Some(UNRESOLVED_PAUSES.1.min(2 * pause))
            }
            Some(_) => None,
        };
        if let Some(pause) = pause {
            let unresolved = |_| Neighbour::Unresolved { since: Instant::now(), pause };
            let handle = AddressHandle::new(&self.port, to, settings);
            self.neighbours.insert(key, handle.map_or_else(unresolved, Neighbour::Resolved));
        }
        let Neighbour::Resolved(handle) = &self.neighbours[&key] else { return };
        let Some(slot) = self.free_send_slots.pop_if(|_| !self.has_failed) else { return };
        self.pool.slot_bytes(slot, size_of::<Hello>()).copy_from_slice(hello.as_bytes());
        let mut work = WorkRequest::send(Some(self.pool.sge(0, slot, size_of::<Hello>())));
        work.set_id(slot.into());
        work.set_signalled();
        if self.queue_pair.post_datagram(handle, to.connection_qp, work).is_err() {
            self.free_send_slots.push(slot);
        }
    }

    /// Returns the hellos that have arrived, and arms the completion queue for later ones.
    pub fn receive(&mut self) -> io::Result<Vec<Hello>> {
        self.completions.acknowledge_events();
        self.completions.arm()?;
        let (mut hellos, mut completions, mut used_slots) = (Vec::new(), Vec::new(), Vec::new());
        // The receives are posted again only after the loop, so that a flood cannot prolong it.
        loop {
            self.completions.poll(&mut completions);
            if completions.is_empty() {
                break;
            }
            for completion in completions.drain(..) {
                let slot = completion.id as u32;
                self.has_failed |= !completion.succeeded();
                if slot >= self.depth {
                    self.free_send_slots.push(slot);
                    continue;
                }
                let len = if completion.succeeded() { completion.len } else { 0 };
                let bytes = self.pool.slot_bytes(slot, len).get(GRH_LEN..);
                hellos.extend(Hello::try_read_from_bytes(bytes.unwrap_or_default()));
                used_slots.push(slot);
            }
        }
        // A reset would discard the completions of the sends that are still being flushed.
        if self.has_failed && self.free_send_slots.len() == self.depth as usize {
            self.has_failed = self.queue_pair.restart_datagrams(&self.port).is_err();
        }
        let receive = |&slot: &u32| (slot.into(), self.pool.whole_slot_sge(slot));
        self.receives.post(used_slots.iter().map(receive)).map(|()| hellos)
    }
}
