//! The collectives of User-Level Failure Mitigation (ULFM), which succeed although members have
//! failed or the communicator is revoked: `MPIX_Comm_agree` and `MPIX_Comm_shrink`.

mod agreements;
mod consensus;
mod members;
mod messages;
mod vote;

use std::rc::Rc;

pub use agreements::Agreements;
use convoy_core::comm::{Comm, CommId, CommSpec};
use convoy_core::group::Group;
use convoy_core::{Result, error};

use self::members::Members;
use self::vote::Vote;
use crate::Process;
use crate::create::{CommFactory, propose_cid};

impl Agreements {
    /// Begins `MPIX_Comm_agree`. The future gives the AND of the flags, which on an
    /// intercommunicator are the remote group's. With it comes an error if a member has failed, and
    /// some other had not acknowledged that. Every survivor gets the same.
    pub fn agree(
        self: &Rc<Self>,
        comm: &Rc<Comm>,
        flag: i32,
    ) -> impl Future<Output = (i32, Result<()>)> + use<> {
        let members = Members::of(comm);
        let decision = self.decide(members.clone(), Vote::on_flag(&members, flag));
        async move {
            let decision = decision.await;
            let unacknowledged = decision.failed.difference(&decision.acknowledged).next();
            let result = unacknowledged.map_or(Ok(()), |&index| members.check(index));
            let result = result.map_err(|cause| {
                error!(ProcFailed, "{cause}, and not every rank had acknowledged that failure")
            });
            (decision.flags[members.side_of_targets()], result)
        }
    }

    /// Begins `MPIX_Comm_shrink`. The future describes the communicator of the survivors. It gives
    /// `None` for an intercommunicator whose remote group has none.
    pub fn shrink(
        self: &Rc<Self>,
        factory: &dyn CommFactory,
        comm: &Rc<Comm>,
    ) -> Result<impl Future<Output = Result<Option<(CommId, CommSpec)>>> + use<>> {
        let (members, comm) = (Members::of(comm), comm.clone());
        let proposal = propose_cid(factory, comm.engine())?;
        let decision = self.decide(members.clone(), Vote::on_cid(proposal));
        Ok(async move {
            let Vote { failed, cid, .. } = decision.await;
            let cid = cid.ok_or_else(|| {
                error!(
                    Other,
                    "some ranks called MPIX_Comm_agree where others called MPIX_Comm_shrink"
                )
            })?;
            let id = cid.agreed_cid(comm.engine())?;
            let failed: Group = failed.into_iter().map(|index| members.peer(index)).collect();
            let survivors = |group: &Rc<Group>| Rc::new(group.difference(&failed));
            let (group, remote) =
                (survivors(comm.group()), comm.spec().remote.as_ref().map(survivors));
            let rank = group.rank_of(comm.engine().proc_table().me());
            let rank = rank.filter(|_| remote.iter().all(|remote| remote.size() > 0));
            Ok(rank.map(|rank| (id, CommSpec { remote, ..CommSpec::new(group, rank) })))
        })
    }
}

impl Process {
    /// Whether the job goes on when a process fails.
    #[inline]
    pub fn is_fault_tolerant(&self) -> bool {
        self.engine().pml().failure_detector().is_some()
    }

    pub fn agreements(&self) -> &Rc<Agreements> {
        self.agreements.get_or_init(|| Agreements::start(self.engine()))
    }

    /// Implements `MPIX_Comm_shrink`.
    pub fn shrink(&self, comm: &Rc<Comm>) -> Result<Option<Rc<Comm>>> {
        let survivors = self.block_on(self.agreements().shrink(self, comm)?)?;
        survivors.map(|(id, spec)| self.make(id, spec)).transpose()
    }

    /// Implements `MPIX_Comm_revoke`.
    pub fn revoke(&self, comm: &Comm) {
        comm.revoke(&error!(Revoked, "the communicator was revoked with MPIX_Comm_revoke"));
    }
}
