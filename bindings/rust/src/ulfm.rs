//! Going on when ranks fail, in a job that was started with `--with-ft ulfm`.

use convoy_core::group::Group;

use crate::{Comm, Result};

impl Comm<'_> {
    /// Makes every call on this communicator fail, on all its ranks, with `MPIX_ERR_REVOKED`. That
    /// frees those who wait for a rank that has given up. The calls below still work.
    pub fn revoke(&self) {
        self.job.with_lock(|state| state.process.revoke(&self.core));
    }

    /// Returns whether any rank is known to have revoked the communicator.
    pub fn is_revoked(&self) -> bool {
        self.job.with_lock(|state| {
            state.process.progress_now();
            self.core.check_revoked().is_err()
        })
    }

    /// Returns the ranks that are known to have failed, in the order in which that became known.
    pub fn failed(&self) -> Vec<usize> {
        self.job.with_lock(|state| {
            state.process.progress_now();
            self.ranks_of(&self.core.failed())
        })
    }

    /// Acknowledges up to `count` of the first [failed](Comm::failed) ranks, and returns all that
    /// are acknowledged. Those no longer fail a receive from any rank, or an agreement.
    pub fn acknowledge(&self, count: usize) -> Vec<usize> {
        self.job.with_lock(|_| {
            self.core.acknowledge(count);
            self.ranks_of(&self.core.acknowledged())
        })
    }

    fn ranks_of(&self, members: &Group) -> Vec<usize> {
        members.peers().filter_map(|peer| self.core.group().rank_of(peer)).collect()
    }

    /// Replaces `flag` by the bitwise AND of the live ranks' flags. The call is collective. It
    /// fails on all ranks or on none: it does if some have not acknowledged a failure, and `flag`
    /// is valid even then.
    pub fn agree(&self, flag: &mut i32) -> Result<()> {
        self.job.call(&"MPIX_Comm_agree", |state| {
            let agreement = state.process.agreements().agree(&self.core, *flag);
            let result;
            (*flag, result) = state.process.block_on(agreement);
            result
        })
    }

    /// Makes a communicator of the ranks that have not failed. The call is collective.
    ///
    /// ```
    /// convoy::run(|world| {
    ///     let mut is_well = i32::from(world.barrier().is_ok());
    ///     if world.agree(&mut is_well).is_err() || is_well == 0 {
    ///         world.shrink()?.barrier()?;
    ///     }
    ///     Ok(())
    /// });
    /// ```
    pub fn shrink(&self) -> Result<Self> {
        self.job.call(&"MPIX_Comm_shrink", |state| {
            let survivors = state.process.shrink(&self.core)?;
            Ok(Self::new(self.job, survivors.expect("this rank has survived")))
        })
    }
}
