//! Making and merging intercommunicators.
//!
//! A `Team` is the set of ranks, and the tag, with which one collective call sends and receives. A
//! `LeaderBridge` joins two groups through their leaders.

use std::rc::Rc;

use convoy_core::bootstrap::JobId;
use convoy_core::coll::{Form, Team};
use convoy_core::comm::{Comm, CommSpec};
use convoy_core::group::Group;
use convoy_core::info::Info;
use convoy_core::peer::Name;
use convoy_core::{Result, ensure, error};

use super::cid::LeaderBridge;
use super::{CommFactory, propose_cid};
use crate::Process;
use crate::internal_coll;

/// How the leaders of two groups find each other.
pub struct Leaders<'a> {
    /// This group's leader.
    pub local: usize,
    /// The peer communicator, which contains the remote leader, and that leader's rank in it. Only
    /// the local leader has this.
    pub remote: Option<Result<(&'a Rc<Comm>, usize)>>,
    pub tag: i32,
}

impl Process {
    /// Implements `MPI_Intercomm_create`.
    pub fn create_intercomm(&self, comm: &Rc<Comm>, leaders: Leaders<'_>) -> Result<Rc<Comm>> {
        // The team has only that leader, since the peer communicator's other members may have failed.
        let locate_remote_leader = |(common, rank): (&Rc<Comm>, _)| {
            let leader = Rc::new(Group::range(common.targets().peer(rank), 1));
            (common.subset_team(leaders.tag).with_members(leader, 0), 0)
        };
        let remote_leader = leaders.remote.map(|remote| remote.map(locate_remote_leader));
        let bridge =
            self.build_leader_bridge(comm.next_team(Form::Blocking), leaders.local, remote_leader)?;
        self.create_intercomm_over_bridge(&bridge, Info::new())
    }

    /// Builds the bridge to the remote group. Only the leader reads the arguments that name the
    /// remote leader, so if they are wrong it broadcasts its error to every rank of `local`.
    pub(super) fn build_leader_bridge(
        &self,
        local: Team,
        leader: usize,
        remote_leader: Option<Result<(Team, usize)>>,
    ) -> Result<LeaderBridge> {
        let remote_leader = remote_leader.transpose();
        let outcome = || remote_leader.as_ref().map(drop).map_err(Clone::clone);
        let bridge = LeaderBridge {
            local,
            leader,
            remote_leader: remote_leader.clone().unwrap_or_default(),
        };
        self.block_on(bridge.clean_up_on_error(internal_coll::bcast_result(
            &bridge.local,
            leader,
            outcome,
        )))?;
        Ok(bridge)
    }

    /// Makes the intercommunicator between the groups at the two ends of a bridge.
    pub(super) fn create_intercomm_over_bridge(
        &self,
        bridge: &LeaderBridge,
        hints: Info,
    ) -> Result<Rc<Comm>> {
        let _pinned = self.pin_foreign_procs();
        let remote = self.exchange_group_members(bridge)?;
        self.agree_on_intercomm(bridge, Rc::new(remote), hints)
    }

    /// Agrees on a CID and makes the intercommunicator, once each group knows the members of the
    /// other.
    pub(crate) fn agree_on_intercomm(
        &self,
        bridge: &LeaderBridge,
        remote: Rc<Group>,
        hints: Info,
    ) -> Result<Rc<Comm>> {
        let (group, rank) = (bridge.local.members(), bridge.local.rank());
        let disjoint = remote.peers().all(|peer| !group.contains(peer));
        ensure!(
            disjoint,
            Comm,
            "the two groups of an intercommunicator must have no process in common"
        );
        let id = self.block_on(
            propose_cid(self, self.engine())?
                .with_hints(&hints)
                .allreduce_with_remote_group(bridge),
        )?;
        self.make(
            id,
            CommSpec { remote: Some(remote), hints, ..CommSpec::new(group.clone(), rank) },
        )
    }

    fn exchange_group_members(&self, bridge: &LeaderBridge) -> Result<Group> {
        let proc_table = self.engine().proc_table();
        let names = bridge.local.members().peers().map(|peer| proc_table.name(peer));
        let ours: Vec<_> = names.map(|name| [name.job.0, name.rank.into()]).collect();
        let theirs = self.block_on(bridge.exchange_list_with_remote_group(&ours))?;
        if ours.iter().chain(&theirs).any(|[job, _]| *job != ours[0][0]) {
            self.exchange_proc_info(bridge)?;
        }
        let find = |[job, rank]: [u64; 2]| {
            let peer = proc_table.find(Name { job: JobId(job), rank: rank as u32 });
            peer.ok_or_else(|| error!(Comm, "the other group's leader names an unknown process"))
        };
        theirs.into_iter().map(find).collect()
    }

    /// Implements `MPI_Intercomm_merge`. The group that passes `high` comes last.
    pub fn merge(&self, comm: &Rc<Comm>, high: bool) -> Result<Rc<Comm>> {
        let (local, remote) = (comm.group(), comm.targets());
        let bridge = LeaderBridge::for_intercomm(&comm.next_team(Form::Blocking));
        let their_high =
            self.block_on(bridge.exchange_with_remote_group(&[u8::from(high)], 1))?[0] != 0;
        let leader = |group: &Group| self.engine().proc_table().name(group.peer(0));
        let (group, rank) = if (high, leader(local)) < (their_high, leader(remote)) {
            (local.peers().chain(remote.peers()).collect(), comm.rank())
        } else {
            (remote.peers().chain(local.peers()).collect(), remote.size() + comm.rank())
        };
        let id =
            self.block_on(propose_cid(self, self.engine())?.allreduce_with_remote_group(&bridge))?;
        self.make(id, CommSpec::new(Rc::new(group), rank))
    }
}
