//! The simulated failure detector, and the jobs that use it.

use std::cell::RefCell;
use std::os::fd::BorrowedFd;
use std::rc::Rc;
use std::time::Duration;

use convoy_core::ft::{FailureDetector, Notice, Revocation};
use convoy_core::peer::{Name, Peer};

use crate::fault::PendingFault;
use crate::network::Network;
use crate::{Job, Rank};

/// Each rank gets the notices in their order, but after delays of its own.
struct Detector {
    me: Peer,
    network: Rc<RefCell<Network>>,
}

impl FailureDetector for Detector {
    fn take_notices(&self) -> Vec<Notice> {
        let network = &mut *self.network.borrow_mut();
        let nic = &mut network.nics[self.me.index()];
        let waiting = nic.notices.len();
        let is_due =
            std::mem::take(&mut nic.awaits_notice) || waiting > 0 && network.rng.u8(..3) == 0;
        nic.notices.drain(..if is_due { waiting } else { 0 }).collect()
    }

    /// The job wakes a rank that has notices.
    fn refresh(&self) -> bool {
        false
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn confirm_failure(&self, process: Name, cause: &str) {
        let mut network = self.network.borrow_mut();
        assert!(network.is_dead(Peer(process.rank)), "a live rank is suspected: {cause}");
        network.nics[self.me.index()].awaits_notice = true;
    }

    fn announce(&self, revocation: Revocation) {
        self.network.borrow_mut().announce(&Notice::Revoked(revocation));
    }

    fn may_leave(&self) -> bool {
        true
    }
}

impl Job {
    /// Runs a program in a fault-tolerant job, where each of `kills` names a rank and the step before
    /// which it dies. Returns the survivors, and their results.
    pub fn run_killing<T>(
        &self,
        kills: &[(usize, u64)],
        program: impl AsyncFn(&Rank) -> T,
    ) -> Vec<(usize, T)> {
        for rank in self.ranks() {
            let (me, network) = (Peer(rank.number() as u32), rank.network.clone());
            network.borrow_mut().is_fault_tolerant = true;
            rank.engine()
                .pml()
                .tolerate_failures(Rc::new(Detector { me, network }), Duration::ZERO);
        }
        let results = RefCell::new(Vec::new());
        self.run_with(&PendingFault::of_kills(kills), async |rank| {
            let result = program(rank).await;
            results.borrow_mut().push((rank.number(), result));
        });
        let (mut results, network) = (results.into_inner(), self.ranks()[0].network.borrow());
        results.retain(|&(rank, _)| !network.is_dead(Peer(rank as u32)));
        results.sort_by_key(|&(rank, _)| rank);
        results
    }

    /// Counts the frames that a rank has sent.
    pub fn frames_sent_by(&self, rank: usize) -> usize {
        self.ranks()[rank].network.borrow().nics[rank].frames_sent
    }
}
