//! What the pml keeps for each peer that it has dealt with.

use std::collections::VecDeque;
use std::sync::Arc;

use super::budget::Account;
use super::openings::Openings;
use super::tally::{Flow, Tallies, Tally};
use super::wire::Frame;
use crate::btl::Limits;
use crate::peer::Peer;

/// The BTL that serves a peer.
#[derive(Clone, Copy)]
pub(super) struct Route {
    pub btl: usize,
    pub limits: Limits,
    /// The longest message that is eager and fits in one copied frame.
    pub immediate: usize,
}

/// A prefix that is still arriving.
#[derive(Clone, Copy)]
pub(super) struct Inflow {
    pub target: Target,
    pub offset: usize,
    pub end: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Target {
    Receive(u32),
    Unexpected(u32),
    /// Its communicator has gone.
    Nowhere,
}

#[derive(Default)]
pub(super) struct Link {
    pub route: Option<Route>,
    pub tally: Arc<Tally>,
    /// Replies, which go before anything else.
    pub replies: VecDeque<Frame>,
    pub openings: Openings,
    /// Accepted sends with data to go.
    pub bulk: VecDeque<u32>,
    /// Receives with data to get.
    pub gets: VecDeque<u32>,
    pub inflow: Option<Inflow>,
    /// Some queue above may have work, and the peer is in [`Links::backlogged`].
    pub backlogged: bool,
    /// The peer has asked us to open no message.
    pub held: bool,
    /// We have since sent it [`Frame::Backlog`].
    pub told_of_backlog: bool,
    /// What its unexpected messages take here.
    pub account: Account,
}

impl Link {
    fn new(tally: Arc<Tally>) -> Box<Self> {
        Box::new(Self { tally, ..Self::default() })
    }

    pub fn is_drained(&self) -> bool {
        self.replies.is_empty()
            && self.openings.is_empty()
            && self.bulk.is_empty()
            && self.gets.is_empty()
    }
}

#[derive(Default)]
pub(super) struct Links {
    by_peer: Vec<Option<Box<Link>>>,
    pub backlogged: Vec<Peer>,
    pub tallies: Tallies,
}

impl Links {
    #[inline]
    pub fn get(&self, peer: Peer) -> Option<&Link> {
        self.by_peer.get(peer.index())?.as_deref()
    }

    pub fn peers(&self) -> impl Iterator<Item = Peer> {
        (0..).map(Peer).zip(&self.by_peer).filter_map(|(peer, link)| link.as_ref().map(|_| peer))
    }

    pub fn routes(&self) -> impl Iterator<Item = (Peer, Route)> {
        (0..)
            .map(Peer)
            .zip(&self.by_peer)
            .filter_map(|(peer, link)| Some((peer, link.as_ref()?.route?)))
    }

    #[inline(always)]
    pub fn of(&mut self, peer: Peer) -> &mut Link {
        if self.get(peer).is_none() {
            self.open(peer);
        }
        self.by_peer[peer.index()].as_mut().expect("the link has just been opened")
    }

    #[cold]
    fn open(&mut self, peer: Peer) {
        self.by_peer.resize_with(self.by_peer.len().max(peer.index() + 1), || None);
        self.by_peer[peer.index()] = Some(Link::new(self.tallies.open()));
    }

    #[inline(always)]
    pub fn tally(&mut self, peer: Peer, flow: Flow, size: usize) {
        self.of(peer).tally.count(flow, size);
    }

    /// The link to a peer, for a caller that is about to queue work on it.
    pub fn for_work(&mut self, peer: Peer) -> &mut Link {
        if !std::mem::replace(&mut self.of(peer).backlogged, true) {
            self.backlogged.push(peer);
        }
        self.of(peer)
    }

    /// Puts a peer back on the fast path, if it has just been listed and needs it no longer.
    pub fn retire_if_drained(&mut self, peer: Peer) {
        if self.backlogged.last() == Some(&peer) && self.of(peer).is_drained() {
            self.backlogged.pop();
            self.of(peer).backlogged = false;
        }
    }

    pub fn reply(&mut self, to: Peer, frame: Frame) {
        self.for_work(to).replies.push_back(frame);
    }
}
