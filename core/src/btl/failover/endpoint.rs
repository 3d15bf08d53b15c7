//! What this layer keeps for one peer: the counts of its frames, which outlive any connection.

use std::collections::{BTreeMap, VecDeque};

use rustc_hash::FxHashMap;

use super::State;
use super::transfers::Stream;
use super::wire::Marker;
use crate::Error;
use crate::btl::Header;
use crate::peer::Peer;

/// How many new frames may follow a change of route before the peer has confirmed it. The peer
/// holds them while earlier ones are still on the old route, so this bounds its memory.
const UNCONFIRMED_FRAMES: u32 = 256;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Route {
    #[default]
    Primary,
    Backup,
}

pub struct Frame {
    pub header: Header,
    pub payload: Vec<u8>,
}

#[derive(Default)]
pub struct Endpoints {
    by_peer: FxHashMap<Peer, Box<Endpoint>>,
    /// The peers that have frames of this layer's own to send.
    pub scheduled: Vec<Peer>,
    generations: u64,
}

#[derive(Default)]
pub struct Endpoint {
    /// A frame of the layer above may go straight to the primary.
    pub is_clear: bool,
    pub route: Route,
    /// The number of the next frame to send.
    pub sent: u64,
    /// The marker that must precede that frame. Its `next` is set when it leaves.
    pub marker: Option<Marker>,
    generation: u64,
    /// The latest marker that wants confirming, and the frames that may be sent until it is.
    pub unconfirmed: Option<(u64, u32)>,
    markers_made: u64,
    /// The frames that go before any new one.
    pub backlog: VecDeque<Frame>,
    /// The frames that the primary is giving back.
    pub undelivered: Vec<Frame>,
    pub streams: VecDeque<Stream>,
    pub is_scheduled: bool,
    pub wants_disconnect: bool,
    pub incoming: Incoming,
    pub peer_has_lost_primary: bool,
    pub has_lost_backup: bool,
    /// Why the primary was lost, for the message if the peer fails after all.
    pub first_loss: Option<Error>,
    pub failure: Option<Error>,
    pub has_reported_failure: bool,
}

#[derive(Default)]
pub struct Incoming {
    /// The number of the next frame to deliver.
    pub expected: u64,
    /// For each route, the number of the next frame to arrive by it.
    pub next_on: [u64; 2],
    pub early: BTreeMap<u64, Frame>,
    pub generation: u64,
    /// A marker to confirm once all the frames before it have been delivered.
    pub to_confirm: Option<Marker>,
    /// The peer will not send the frames below this number again.
    pub sent_for_good: u64,
}

impl Incoming {
    /// Whether frames are missing that only the primary could have brought. That takes an adapter
    /// which acknowledges a frame and then fails before it has stored it.
    pub fn has_gap_after_draining(&self) -> bool {
        self.expected < self.sent_for_good
    }
}

impl Endpoint {
    /// Puts the frames that the primary has given back in front of those that wait.
    pub fn take_back_frames(&mut self) {
        self.sent -= self.undelivered.len() as u64;
        for frame in self.undelivered.drain(..).rev() {
            self.backlog.push_front(frame);
        }
        self.mark(false);
    }

    pub fn move_to(&mut self, route: Route, has_lost_primary: bool) {
        self.route = route;
        self.markers_made += 1;
        let frames_left = self.unconfirmed.map_or(UNCONFIRMED_FRAMES, |(_, left)| left);
        self.unconfirmed = Some((self.markers_made, frames_left));
        self.mark(has_lost_primary);
    }

    fn mark(&mut self, has_lost_primary: bool) {
        let id = self.unconfirmed.map_or(0, |(id, _)| id);
        self.marker = Some(Marker { next: 0, id, generation: self.generation, has_lost_primary });
        self.is_clear = false;
    }

    /// Whether something must be sent even if the layer above sends no more. A marker that nobody
    /// waits for stays, or closing an idle connection would open it again.
    pub fn has_work(&self) -> bool {
        !self.backlog.is_empty()
            || !self.streams.is_empty()
            || self.marker.is_some_and(|marker| marker.id != 0)
            || self.wants_disconnect
    }

    pub fn update_is_clear(&mut self) {
        self.is_clear = self.route == Route::Primary
            && self.marker.is_none()
            && self.unconfirmed.is_none()
            && self.backlog.is_empty()
            && self.failure.is_none();
    }

    pub fn give_up(&mut self, cause: Error) {
        let is_scheduled = self.is_scheduled;
        *self = Self {
            failure: Some(cause),
            has_reported_failure: true,
            is_scheduled,
            ..Self::default()
        };
    }
}

impl Endpoints {
    #[inline(always)]
    pub fn get(&mut self, peer: Peer) -> Option<&mut Endpoint> {
        self.by_peer.get_mut(&peer).map(|endpoint| &mut **endpoint)
    }

    pub fn remove(&mut self, peer: Peer) {
        self.by_peer.remove(&peer);
        self.scheduled.retain(|&other| other != peer);
    }
}

impl State {
    /// Returns a peer's endpoint, which is made on first use.
    pub(super) fn endpoint(&mut self, peer: Peer) -> &mut Endpoint {
        let is_foreign = self.is_foreign(peer);
        let Endpoints { by_peer, generations, .. } = &mut self.endpoints;
        by_peer.entry(peer).or_insert_with(|| {
            let mut endpoint = Box::new(Endpoint { is_clear: true, ..Endpoint::default() });
            // One of two jobs may forget the other, and count from 0 when they meet again.
            if is_foreign {
                *generations += 1;
                endpoint.generation = *generations;
                endpoint.mark(false);
            }
            endpoint
        })
    }

    pub(super) fn schedule_if_needed(&mut self, peer: Peer) {
        let endpoint = self.endpoint(peer);
        endpoint.update_is_clear();
        if endpoint.has_work() && !std::mem::replace(&mut endpoint.is_scheduled, true) {
            self.endpoints.scheduled.push(peer);
        }
    }

    /// Queues a frame of this layer's own, which is counted like any other.
    pub(super) fn queue(&mut self, peer: Peer, header: Header, payload: &[u8]) {
        self.endpoint(peer).backlog.push_back(Frame { header, payload: payload.into() });
        self.schedule_if_needed(peer);
    }
}
