//! Synchronisation in which the target takes no part: locks and flushes.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use convoy_core::engine::Engine;
use convoy_core::{Result, bail, ensure};
use smallvec::smallvec;

use crate::epoch::{Epoch, Hold};
use crate::window::Module;
use crate::{LockKind, Window};

impl Window {
    /// With `checks` off, the program promises that no other lock conflicts.
    pub async fn lock(&self, rank: usize, kind: LockKind, checks: bool) -> Result<()> {
        {
            let access = &mut self.epochs.borrow_mut().access;
            if !matches!(access, Epoch::Locked(_)) {
                access.check_closed()?;
                *access = Epoch::Locked(Default::default());
            }
            let locked = access.holds().is_some_and(|holds| holds.contains_key(&rank));
            ensure!(!locked, RmaSync, "rank {rank} is already locked; call MPI_Win_unlock first");
        }
        if checks {
            return self.acquire(rank, kind).await;
        }
        self.note(rank, Hold::Assumed);
        Ok(())
    }

    pub async fn unlock(&self, rank: usize) -> Result<()> {
        let hold = match &self.epochs.borrow().access {
            Epoch::Locked(holds) if holds.contains_key(&rank) => holds[&rank],
            _ => bail!(RmaSync, "rank {rank} was not locked with MPI_Win_lock"),
        };
        let released = self.release(rank, hold).await;
        let access = &mut self.epochs.borrow_mut().access;
        if access.holds().is_some_and(|holds| holds.remove(&rank).is_some() && holds.is_empty()) {
            *access = Epoch::Closed;
        }
        released
    }

    pub async fn lock_all(&self, checks: bool) -> Result<()> {
        self.epochs.borrow().access.check_closed()?;
        let lazily = checks && matches!(self.module, Module::Pt2pt(_));
        self.epochs.borrow_mut().access = Epoch::LockedAll { lazily, holds: Default::default() };
        // Memory that the program can load and store by itself must be locked at once.
        let reachable = (0..self.comm.size()).filter(|&rank| checks && self.is_mapped(rank));
        for rank in reachable {
            self.acquire(rank, LockKind::Shared).await?;
        }
        Ok(())
    }

    pub async fn unlock_all(&self) -> Result<()> {
        let holds = match &mut self.epochs.borrow_mut().access {
            Epoch::LockedAll { holds, .. } => std::mem::take(holds),
            _ => bail!(RmaSync, "the window was not locked with MPI_Win_lock_all"),
        };
        let mut result = self.complete_all().await;
        for (rank, hold) in holds {
            result = result.and(self.release(rank, hold).await);
        }
        self.epochs.borrow_mut().access = Epoch::Closed;
        result
    }

    /// Completes the accesses to one target or to all: at the origin only if `local`. If it returns
    /// a future, that does so.
    #[inline(always)]
    pub fn flush(
        &self,
        rank: Option<usize>,
        local: bool,
    ) -> Result<Option<impl Future<Output = Result<()>>>> {
        self.epochs.borrow().access.check_passive(rank)?;
        let pt2pt = match &self.module {
            Module::Pt2pt(pt2pt) => pt2pt,
            Module::Sm(_) if local => return Ok(None),
            Module::Sm(sm) => {
                sm.flush();
                return Ok(None);
            }
        };
        Ok(Some(async move {
            let ranks = rank.map_or_else(|| pt2pt.busy_targets(), |rank| smallvec![rank]);
            if !local {
                return pt2pt.flush(&ranks).await;
            }
            for rank in ranks {
                pt2pt.finish_locally(rank).await;
            }
            Ok(())
        }))
    }

    async fn acquire(&self, rank: usize, kind: LockKind) -> Result<()> {
        self.note(rank, Hold::Acquiring);
        match &self.module {
            Module::Sm(sm) => sm.lock(rank, kind).await,
            Module::Pt2pt(pt2pt) => pt2pt.lock(rank, kind).await?,
        }
        self.note(rank, Hold::Held(kind));
        Ok(())
    }

    async fn release(&self, rank: usize, hold: Hold) -> Result<()> {
        match (&self.module, hold) {
            (Module::Sm(sm), Hold::Held(kind)) => sm.unlock(rank, kind).await,
            (Module::Pt2pt(pt2pt), Hold::Held(_)) => pt2pt.unlock(rank).await?,
            (_, Hold::Assumed | Hold::Acquiring) => self.complete_at(rank).await?,
        }
        Ok(())
    }

    fn note(&self, rank: usize, hold: Hold) {
        if let Some(holds) = self.epochs.borrow_mut().access.holds() {
            holds.insert(rank, hold);
        }
    }
}

/// The output of `future`, unless `time` passes first.
pub(crate) async fn within<F: Future>(
    engine: &Engine,
    time: Duration,
    future: F,
) -> Option<F::Output> {
    let (mut future, mut pause) = (pin!(future), pin!(engine.pause(time)));
    poll_fn(|context| match future.as_mut().poll(context) {
        Poll::Ready(output) => Poll::Ready(Some(output)),
        Poll::Pending => pause.as_mut().poll(context).map(|()| None),
    })
    .await
}
