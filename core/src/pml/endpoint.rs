//! What the pml keeps for each peer that it has exchanged a frame with.

use std::collections::VecDeque;
use std::sync::Arc;

use super::counts::{AllCounts, Direction, PeerCounts};
use super::device::IncomingCopy;
use super::flow_control::PeerUsage;
use super::send_queue::SendQueue;
use super::wire::Frame;
use crate::btl::Limits;
use crate::peer::Peer;

/// The BTL that serves a peer.
#[derive(Clone, Copy)]
pub(super) struct Route {
    pub btl: usize,
    pub limits: Limits,
    /// The longest message that is eager and fits in one copied frame.
    pub max_send_immediate: usize,
}

/// The eager part of a message (the bytes that are sent without waiting for a CTS), of which bytes
/// `offset..end` are yet to arrive.
#[derive(Clone, Copy)]
pub(super) struct PartialEager {
    pub destination: Destination,
    pub offset: usize,
    pub end: usize,
}

/// Where the rest of an eager part goes: to a receive, to an unexpected message, or nowhere.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Destination {
    Receive(u32),
    Unexpected(u32),
    Discard,
}

/// Whether a new message to the peer may begin.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum SendState {
    #[default]
    Open,
    /// The peer has sent [`Frame::Pause`].
    Paused,
    Failed,
}

#[derive(Default)]
pub(super) struct Endpoint {
    pub route: Option<Route>,
    pub state: SendState,
    pub counts: Arc<PeerCounts>,
    /// Control frames, which go before anything else.
    pub control: VecDeque<Frame>,
    pub sends: SendQueue,
    /// Sends that have had their CTS, and have fragments to go.
    pub frags: VecDeque<u32>,
    /// Receives that have yet to read the sender's buffer.
    pub gets: VecDeque<u32>,
    /// The copies of the peer's messages to a device, which may not have ended.
    pub incoming_copies: VecDeque<IncomingCopy>,
    /// Whether the peer is in [`Endpoints::scheduled`], as it is while a queue has work.
    pub is_scheduled: bool,
    pub partial_eager: Option<PartialEager>,
    /// Whether [`Frame::SendsQueued`] has gone to the peer since its last `Pause`.
    pub has_reported_queued_sends: bool,
    /// The memory that the peer's unexpected messages take here.
    pub usage: PeerUsage,
}

impl Endpoint {
    pub fn is_drained(&self) -> bool {
        self.control.is_empty()
            && self.sends.is_empty()
            && self.frags.is_empty()
            && self.gets.is_empty()
            && self.incoming_copies.is_empty()
    }

    pub fn clear_queues(&mut self) {
        self.control.clear();
        self.sends = SendQueue::default();
        self.frags.clear();
        self.gets.clear();
        self.incoming_copies.clear();
    }
}

/// The number of peers in one page of the two-level table of endpoints. In a job of 100,000 ranks,
/// a rank has 3 KiB of pointers to pages, and 2 KiB for each page that it uses.
const PAGE: usize = 256;
type Page = [Option<Box<Endpoint>>; PAGE];

#[derive(Default)]
pub(super) struct Endpoints {
    pages: Vec<Option<Box<Page>>>,
    /// The peers whose queues may have work.
    pub scheduled: Vec<Peer>,
    pub counts: AllCounts,
}

impl Endpoints {
    #[inline(always)]
    pub fn get(&self, peer: Peer) -> Option<&Endpoint> {
        self.pages.get(peer.index() / PAGE)?.as_ref()?[peer.index() % PAGE].as_deref()
    }

    /// Returns a peer's endpoint, which is made on first use.
    #[inline(always)]
    pub fn get_or_create(&mut self, peer: Peer) -> &mut Endpoint {
        if self.get(peer).is_none() {
            return self.open(peer);
        }
        let page = self.pages[peer.index() / PAGE].as_mut();
        page.and_then(|page| page[peer.index() % PAGE].as_mut()).expect("`get` has found it")
    }

    #[cold]
    fn open(&mut self, peer: Peer) -> &mut Endpoint {
        let page = peer.index() / PAGE;
        self.pages.resize_with(self.pages.len().max(page + 1), || None);
        let page = self.pages[page].get_or_insert_with(|| Box::new([const { None }; PAGE]));
        let endpoint = Endpoint { counts: self.counts.add_peer(), ..Endpoint::default() };
        page[peer.index() % PAGE].insert(Box::new(endpoint))
    }

    pub fn iter(&self) -> impl Iterator<Item = (Peer, &Endpoint)> {
        let pages = (0..).step_by(PAGE).zip(&self.pages);
        let slots =
            pages.flat_map(|(first, page)| (first..).zip(page.iter().flat_map(|it| it.iter())));
        slots.filter_map(|(index, endpoint)| Some((Peer(index), endpoint.as_deref()?)))
    }

    #[inline(always)]
    pub fn count(&mut self, peer: Peer, direction: Direction, size: usize) {
        self.get_or_create(peer).counts.count(direction, size);
    }

    /// Returns a peer's endpoint to a caller that is about to queue work on it.
    pub fn schedule(&mut self, peer: Peer) -> &mut Endpoint {
        if !std::mem::replace(&mut self.get_or_create(peer).is_scheduled, true) {
            self.scheduled.push(peer);
        }
        self.get_or_create(peer)
    }

    /// Undoes the latest [`Endpoints::schedule`] if the work is done, so that sends to the peer
    /// are immediate again.
    pub fn unschedule_if_drained(&mut self, peer: Peer) {
        if self.scheduled.last() == Some(&peer) && self.get_or_create(peer).is_drained() {
            self.scheduled.pop();
            self.get_or_create(peer).is_scheduled = false;
        }
    }

    pub fn queue_control(&mut self, to: Peer, frame: Frame) {
        if self.get_or_create(to).state != SendState::Failed {
            self.schedule(to).control.push_back(frame);
        }
    }
}
