//! Faults that a job can be run with: a rank that dies, or an allocation that fails.

use std::cell::Cell;
use std::rc::Rc;

use convoy_core::peer::Peer;
use convoy_core::pml::OnPeerFailure;

use crate::{Job, Rank};

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// The rank stops for good before this step. Each other rank learns of that at a later poll.
    Kill { rank: usize, step: u64 },
    /// The rank's allocation of scratch memory with this number fails. `Buffer::small` never does.
    OutOfMemory { rank: usize, allocation: u64 },
}

thread_local! {
    /// How many more allocations of the rank whose turn it is succeed. `None` is all of them.
    static ALLOCATIONS_LEFT: Cell<Option<u64>> = const { Cell::new(None) };
}

pub(crate) fn watch_scratch_memory() {
    convoy_core::memory::refuse_scratch_when(refuses_allocation);
}

fn refuses_allocation(len: usize) -> bool {
    crate::timed::SCRATCH_BYTES.set(crate::timed::SCRATCH_BYTES.get().wrapping_add(len));
    let left = ALLOCATIONS_LEFT.get();
    ALLOCATIONS_LEFT.set(left.and_then(|left| left.checked_sub(1)));
    left == Some(0)
}

/// A fault that has yet to strike, and further ranks that die before the given steps.
#[derive(Default)]
pub(crate) struct PendingFault(Cell<Option<Fault>>, Vec<(usize, u64)>);

impl PendingFault {
    pub fn of_kills(kills: &[(usize, u64)]) -> Self {
        Self(Cell::new(None), kills.into())
    }

    /// Lists the ranks that die before the step `now`.
    pub fn victims_at(&self, now: u64) -> impl Iterator<Item = usize> {
        let first = match self.0.get() {
            Some(Fault::Kill { rank, step }) if step == now => self.0.take().map(|_| rank),
            _ => None,
        };
        self.1.iter().filter(move |&&(_, step)| step == now).map(|&(rank, _)| rank).chain(first)
    }

    pub fn during_turn_of(&self, current: usize, turn: impl FnOnce()) {
        match self.0.get() {
            Some(Fault::OutOfMemory { rank, allocation }) if rank == current => {
                ALLOCATIONS_LEFT.set(Some(allocation));
                turn();
                let left = ALLOCATIONS_LEFT.take();
                self.0.set(left.map(|allocation| Fault::OutOfMemory { rank, allocation }));
            }
            _ => turn(),
        }
    }
}

impl Job {
    /// Runs a program once for each step at which `rank` could die, and once for each of its
    /// allocations that could fail. Each run has a new job, and must leave nothing behind.
    ///
    /// Returns how many runs there were of each kind.
    pub fn under_every_fault(
        new: impl Fn() -> Self,
        rank: usize,
        program: impl AsyncFn(&Rank, Fault),
    ) -> [usize; 2] {
        watch_scratch_memory();
        let strikes = |fault| {
            let (job, pending) = (new(), PendingFault(Cell::new(Some(fault)), Vec::new()));
            for rank in job.ranks() {
                rank.engine().pml().on_peer_failure(|| OnPeerFailure::FailOperations);
            }
            job.run_with(&pending, async |rank| program(rank, fault).await);
            job.assert_no_leaks(fault);
            pending.0.get().is_none()
        };
        let kills = (0..).take_while(|&step| strikes(Fault::Kill { rank, step })).count();
        let refusals =
            (0..).take_while(|&allocation| strikes(Fault::OutOfMemory { rank, allocation }));
        [kills, refusals.count()]
    }

    fn assert_no_leaks(self, fault: Fault) {
        let is_alive = |rank: &&Rank| !rank.network.borrow().is_dead(Peer(rank.number() as u32));
        let survivors = self.ranks().iter().filter(is_alive);
        let engines: Vec<_> = survivors.map(|rank| Rc::downgrade(rank.engine())).collect();
        for engine in engines.iter().filter_map(|engine| engine.upgrade()) {
            assert_eq!(engine.pml().request_count(), 0, "requests are left after {fault:?}");
            assert!(engine.tasks().is_empty(), "tasks are left after {fault:?}");
        }
        drop(self);
        assert!(
            engines.iter().all(|it| it.upgrade().is_none()),
            "an engine is left after {fault:?}"
        );
    }
}
