//! The soft limit on the memory that unexpected messages take.
//!
//! Past the limit, each peer that adds to the pile is asked to hold back. A correct program may
//! need a message that is held back before it takes any that it has, so a process that waits and
//! consumes nothing raises its limit.

use super::link::Links;
use super::wire::Frame;
use crate::peer::Peer;

pub(super) struct Budget {
    configured: usize,
    limit: usize,
    holding: Vec<Peer>,
    /// Idle polls since a message was last consumed.
    stalled: u32,
}

impl Budget {
    /// A few tens of microseconds of spinning.
    const STALL_POLLS: u32 = 1024;

    pub fn new(bytes: usize) -> Self {
        Self { configured: bytes, limit: bytes, holding: Vec::new(), stalled: 0 }
    }

    #[inline]
    pub fn is_holding(&self) -> bool {
        !self.holding.is_empty()
    }

    #[inline]
    pub fn grew(&mut self, bytes: usize, sender: Peer, links: &mut Links) {
        if bytes > self.limit && !std::mem::replace(&mut links.of(sender).holding, true) {
            self.holding.push(sender);
            links.reply(sender, Frame::Hold);
        }
    }

    #[inline]
    pub fn shrank(&mut self, bytes: usize, links: &mut Links) {
        self.stalled = 0;
        if bytes <= self.configured / 2 {
            self.limit = self.configured;
        }
        if self.is_holding() && bytes <= self.limit / 2 {
            self.resume(links);
        }
    }

    /// Counts a poll that found nothing while peers are held, and says whether the limit was raised.
    pub fn idled(&mut self, bytes: usize, links: &mut Links) -> bool {
        self.stalled += 1;
        if self.stalled < Self::STALL_POLLS {
            return false;
        }
        self.stalled = 0;
        self.resume(links);
        let limit = bytes.saturating_add(self.configured / 4);
        let raised = limit > self.limit;
        self.limit = self.limit.max(limit);
        raised
    }

    fn resume(&mut self, links: &mut Links) {
        for peer in self.holding.drain(..) {
            links.of(peer).holding = false;
            links.reply(peer, Frame::Resume);
        }
    }
}
