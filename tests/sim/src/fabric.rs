//! A simulated BTL whose connections break, as reliable queue pairs do.
//!
//! A frame reaches the peer's adapter in one step, and its sender learns of that in a later one. A
//! get or a put is likewise done before it is reported. Each end notices a break by itself.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::rc::Rc;
use std::task::Poll;

use convoy_core::btl::{
    Btl, Header, Key, Limits, Outcome, Refused, Region, Sink, Sleep, Token, Urgency,
};
use convoy_core::engine::Progress;
use convoy_core::peer::{Peer, ProcTable};
use convoy_core::{Result, error};
use fastrand::Rng;
use slab::Slab;

use crate::Conditions;

/// What goes wrong in a fabric.
#[derive(Clone, Debug)]
pub struct Outages {
    /// The rank whose port is down, and the steps in which it is.
    pub rank: usize,
    pub steps: Vec<Range<u64>>,
    /// The chance that a poll closes a connection for no reason, as a full cache does.
    pub close_chance: f32,
    pub has_backup: bool,
    /// The adapter drops the frames that it has acknowledged and not yet stored, when it fails.
    pub loses_frames: bool,
}

struct Transfer {
    from: Region,
    into: Region,
    token: Token,
    is_done: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Unconnected,
    Connected,
    /// The other end has gone, and this one does not know.
    Orphaned,
    /// The next poll reports the connection as closed.
    Closing,
}

/// One rank's end of its connection to one peer.
#[derive(Default)]
struct End {
    state: State,
    unconfirmed: VecDeque<(Header, Vec<u8>)>,
    /// How many of those the peer's adapter has.
    transmitted: usize,
    arrived: VecDeque<(Header, Vec<u8>)>,
    transfers: Vec<Transfer>,
    is_probing: bool,
}

impl End {
    fn orphan(&mut self) {
        if self.state == State::Connected {
            self.state = State::Orphaned;
        }
    }

    fn is_busy(&self) -> bool {
        !self.unconfirmed.is_empty() || !self.transfers.is_empty()
    }
}

pub(crate) struct Fabric {
    conditions: Conditions,
    outages: Outages,
    rng: Rng,
    /// The ends, by their owners and peers.
    ends: BTreeMap<(Peer, Peer), End>,
    pub registered: Slab<Region>,
    pub step: u64,
    /// How many frames were sent after the last outage.
    pub late_frames: usize,
}

impl Fabric {
    pub fn new(conditions: Conditions, outages: Outages) -> Self {
        let (rng, ends) = (Rng::with_seed(conditions.seed), BTreeMap::new());
        Self { conditions, outages, rng, ends, registered: Slab::new(), step: 0, late_frames: 0 }
    }

    pub fn has_work_for(&self, rank: Peer) -> bool {
        self.ends.iter().filter(|((owner, _), _)| *owner == rank).any(|(&(_, peer), end)| {
            end.is_busy()
                || !end.arrived.is_empty()
                || end.state == State::Closing
                || end.is_probing && self.is_up(rank, peer)
        })
    }

    fn is_up(&self, one: Peer, other: Peer) -> bool {
        ![one, other].contains(&Peer(self.outages.rank as u32))
            || one == other
            || !self.outages.steps.iter().any(|steps| steps.contains(&self.step))
    }

    fn end(&mut self, owner: Peer, peer: Peer) -> &mut End {
        self.ends.entry((owner, peer)).or_default()
    }

    fn poll_end(&mut self, me: Peer, peer: Peer, sink: &mut dyn Sink) {
        let is_up = self.is_up(me, peer);
        let closes = me != peer && self.rng.f32() < self.outages.close_chance;
        let end = self.end(me, peer);
        let (state, is_busy, is_probing) = (end.state, end.is_busy(), end.is_probing);
        match state {
            State::Closing => self.disconnect(me, peer, false, sink),
            State::Connected if closes => self.disconnect(me, peer, false, sink),
            State::Connected if is_up => self.carry(me, peer, sink),
            State::Unconnected if is_up && (is_busy || is_probing) => self.connect(me, peer),
            State::Orphaned if is_up && is_probing => self.disconnect(me, peer, false, sink),
            // The timeout is a few steps, so that a short outage may go unnoticed.
            _ if is_busy && self.rng.u8(..3) == 0 => self.disconnect(me, peer, true, sink),
            _ => {}
        }
        while self.rng.u8(..4) > 0
            && let Some((header, payload)) = self.end(me, peer).arrived.pop_front()
        {
            sink.deliver(peer, &header, &payload);
        }
    }

    /// A peer that still has the last connection must report its end first.
    fn connect(&mut self, me: Peer, peer: Peer) {
        if self.end(peer, me).state != State::Unconnected {
            return self.end(peer, me).state = State::Closing;
        }
        self.end(me, peer).state = State::Connected;
        self.end(peer, me).state = State::Connected;
    }

    fn carry(&mut self, me: Peer, peer: Peer, sink: &mut dyn Sink) {
        let mut rng = self.rng.fork();
        let end = self.end(me, peer);
        let confirmed = rng.usize(..=end.transmitted);
        end.unconfirmed.drain(..confirmed);
        let (from, to) = (end.transmitted - confirmed, end.unconfirmed.len());
        end.transmitted = rng.usize(from..=to);
        let frames = Vec::from_iter(end.unconfirmed.range(from..end.transmitted).cloned());
        for transfer in end.transfers.extract_if(.., |it| it.is_done && rng.bool()) {
            sink.finished(transfer.token);
        }
        for transfer in end.transfers.iter_mut().filter(|it| !it.is_done && rng.bool()) {
            // SAFETY: both regions stay valid until the transfer is reported, and are as long.
            unsafe {
                transfer.into.cast::<u8>().copy_from(transfer.from.cast(), transfer.from.len())
            };
            transfer.is_done = true;
        }
        self.end(peer, me).arrived.extend(frames);
    }

    fn disconnect(&mut self, me: Peer, peer: Peer, has_failed: bool, sink: &mut dyn Sink) {
        let is_lossy = self.outages.loses_frames && me.index() == self.outages.rank;
        let end = std::mem::take(self.end(me, peer));
        self.end(me, peer).is_probing = end.is_probing;
        for (header, payload) in end.arrived.iter().filter(|_| !is_lossy) {
            sink.deliver(peer, header, payload);
        }
        for (header, payload) in &end.unconfirmed {
            sink.undelivered(peer, header, payload);
        }
        sink.route_lost(peer, has_failed.then(|| error!(Other, "the fabric is down.")));
        let is_told = !has_failed && self.is_up(me, peer);
        let other = self.end(peer, me);
        other.orphan();
        if is_told && other.state == State::Orphaned {
            other.state = State::Closing;
        }
    }
}

pub(crate) struct Port {
    pub me: Peer,
    pub fabric: Rc<RefCell<Fabric>>,
}

impl Port {
    fn start(&mut self, peer: Peer, from: Region, into: Region, token: Token) -> Outcome {
        let mut fabric = self.fabric.borrow_mut();
        let end = fabric.end(self.me, peer);
        if end.state != State::Connected {
            return Outcome::Refused;
        }
        end.transfers.push(Transfer { from, into, token, is_done: false });
        Outcome::Pending
    }

    fn remote(&self, key: &Key, offset: usize, len: usize) -> Region {
        let mut whole = self.fabric.borrow().registered[key[0] as usize];
        // SAFETY: a region stays valid while it is registered.
        Region::from(&mut unsafe { whole.as_mut() }[offset..][..len])
    }
}

impl Btl for Port {
    fn limits(&self) -> Limits {
        self.fabric.borrow().conditions.limits
    }

    fn address(&self) -> Vec<u8> {
        Vec::new()
    }

    fn start(&mut self, _: Rc<ProcTable>) -> Result<()> {
        Ok(())
    }

    fn reaches(&mut self, _: Peer) -> Result<(), String> {
        Ok(())
    }

    fn send_with(
        &mut self,
        to: Peer,
        header: &Header,
        len: usize,
        _: Urgency,
        fill: &mut dyn FnMut(&mut [u8]),
    ) -> Result<(), Refused> {
        let mut fabric = self.fabric.borrow_mut();
        let (capacity, step) = (fabric.conditions.capacity, fabric.step);
        let is_late = fabric.outages.steps.iter().all(|steps| steps.end <= step);
        let end = fabric.end(self.me, to);
        Refused::unless(end.state != State::Closing && end.unconfirmed.len() < capacity)?;
        let mut payload = vec![0; len];
        fill(&mut payload);
        end.unconfirmed.push_back((*header, payload));
        fabric.late_frames +=
            usize::from(is_late && to.index() == fabric.outages.rank && to != self.me);
        Ok(())
    }

    fn register(&mut self, _: Peer, region: Region) -> Option<Key> {
        self.expose(region)
    }

    fn expose(&mut self, region: Region) -> Option<Key> {
        Some([self.fabric.borrow_mut().registered.insert(region) as u64, 0, 0, 0])
    }

    fn deregister(&mut self, key: Key) {
        self.fabric.borrow_mut().registered.remove(key[0] as usize);
    }

    unsafe fn get(
        &mut self,
        from: Peer,
        key: &Key,
        at: usize,
        into: Region,
        token: Token,
    ) -> Outcome {
        self.start(from, self.remote(key, at, into.len()), into, token)
    }

    unsafe fn put(
        &mut self,
        to: Peer,
        key: &Key,
        at: usize,
        from: Region,
        token: Token,
    ) -> Outcome {
        self.start(to, from, self.remote(key, at, from.len()), token)
    }

    fn poll(&mut self, sink: &mut dyn Sink) -> Progress {
        let mut fabric = self.fabric.borrow_mut();
        let has_work = fabric.has_work_for(self.me);
        let ends = fabric.ends.keys().filter(|&&(owner, _)| owner == self.me && has_work);
        for (_, peer) in Vec::from_iter(ends.copied()) {
            fabric.poll_end(self.me, peer, sink);
        }
        Progress::made_if(has_work)
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn arm(&mut self) -> Sleep {
        Sleep::UntilWoken
    }

    fn disarm(&mut self) {}

    fn can_reset(&self) -> bool {
        true
    }

    fn reset(&mut self, peer: Peer) {
        self.fabric.borrow_mut().end(self.me, peer).state = State::Closing;
        self.fabric.borrow_mut().end(peer, self.me).orphan();
    }

    fn probe(&mut self, peer: Peer) -> bool {
        let mut fabric = self.fabric.borrow_mut();
        let is_up = fabric.is_up(self.me, peer);
        let end = fabric.end(self.me, peer);
        end.is_probing = !(is_up && end.state == State::Connected);
        !end.is_probing
    }

    fn close(&mut self) -> Poll<()> {
        Poll::Ready(())
    }
}
