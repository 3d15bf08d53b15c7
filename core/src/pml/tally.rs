//! Counts of the messages to and from each peer, from which tools get every other such count.
//!
//! A message so costs two additions at each end, however many variables follow it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use super::Pml;
use crate::peer::Peer;

#[derive(Clone, Copy)]
pub enum Flow {
    /// By the program's own sends.
    Sent,
    /// Inside collectives and the like.
    SentInternally,
    Received,
}

/// Any thread may read it. Its one writer holds the engine, and so needs no locked instruction.
#[derive(Default)]
pub struct Tally {
    /// Messages and bytes, for each [`Flow`].
    flows: [[AtomicU64; 2]; 3],
    pub(super) btl: OnceLock<String>,
}

impl Tally {
    #[inline(always)]
    pub(super) fn count(&self, flow: Flow, size: usize) {
        let [messages, bytes] = &self.flows[flow as usize];
        messages.store(messages.load(Relaxed).wrapping_add(1), Relaxed);
        bytes.store(bytes.load(Relaxed).wrapping_add(size as u64), Relaxed);
    }

    pub fn messages(&self, flow: Flow) -> u64 {
        self.flows[flow as usize][0].load(Relaxed)
    }

    pub fn bytes(&self, flow: Flow) -> u64 {
        self.flows[flow as usize][1].load(Relaxed)
    }

    pub fn messages_sent(&self) -> u64 {
        self.messages(Flow::Sent).wrapping_add(self.messages(Flow::SentInternally))
    }

    pub fn bytes_sent(&self) -> u64 {
        self.bytes(Flow::Sent).wrapping_add(self.bytes(Flow::SentInternally))
    }

    pub fn goes_by(&self, btl: &str) -> bool {
        self.btl.get().is_some_and(|own| own == btl)
    }
}

/// The tallies of all the peers that a process has dealt with. A clone sees later ones too.
#[derive(Clone, Default)]
pub struct Tallies(Arc<Mutex<Vec<Arc<Tally>>>>);

impl Tallies {
    pub(super) fn open(&self) -> Arc<Tally> {
        let tally = Arc::<Tally>::default();
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push(tally.clone());
        tally
    }

    pub fn sum(&self, measure: impl Fn(&Tally) -> u64) -> u64 {
        let tallies = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        tallies.iter().map(|tally| measure(tally)).fold(0, u64::wrapping_add)
    }
}

impl Pml {
    pub fn tallies(&self) -> &Tallies {
        &self.state.links.tallies
    }

    /// None if no message has passed.
    pub fn tally(&self, peer: Peer) -> Option<&Tally> {
        self.state.links.get(peer).map(|link| &*link.tally)
    }
}
