//! Making communicators from groups, with no parent communicator, as the Sessions Model does.
//!
//! A `Team` is the set of ranks, and the tag, with which one collective call sends and receives.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::rc::Rc;

use convoy_core::coll::Team;
use convoy_core::comm::{Comm, CommSpec};
use convoy_core::group::Group;
use convoy_core::info::Info;
use convoy_core::{Result, error};

use super::{CommFactory, propose_cid};
use crate::Process;

/// A group, and the rank of its leader.
pub struct GroupWithLeader {
    group: Rc<Group>,
    leader: usize,
}

impl GroupWithLeader {
    pub fn new(group: Rc<Group>, leader: i32) -> Result<Self> {
        match usize::try_from(leader) {
            Ok(leader) if leader < group.size() => Ok(Self { group, leader }),
            _ => Err(error!(Rank, "a group of {} has no rank {leader} to lead it", group.size())),
        }
    }
}

impl Process {
    /// `MPI_Comm_create_from_group`, which the members of `group` call.
    pub fn create_from_group(
        &self,
        group: Rc<Group>,
        stringtag: &str,
        hints: Info,
    ) -> Result<Rc<Comm>> {
        let team = self.team_for_group(&group, stringtag)?;
        self.wait_until_members_started(&team)?;
        let id =
            self.block_on(propose_cid(self, self.engine())?.with_hints(&hints).allreduce(&team))?;
        self.make(id, CommSpec { hints, ..CommSpec::new(group, team.rank()) })
    }

    /// `MPI_Intercomm_create_from_groups`. Only the local leader evaluates `theirs`.
    pub fn create_from_groups(
        &self,
        ours: GroupWithLeader,
        theirs: impl FnOnce() -> Result<GroupWithLeader>,
        stringtag: &str,
        hints: Info,
    ) -> Result<Rc<Comm>> {
        let local = self.team_for_group(&ours.group, stringtag)?;
        self.wait_until_members_started(&local)?;
        let locate_remote_leader = |theirs: GroupWithLeader| {
            self.wait_until_peer_started(theirs.group.peer(theirs.leader))?;
            let between_groups = self.team_without_comm(hash_of(stringtag));
            Ok((between_groups.with_members(theirs.group, local.rank()), theirs.leader))
        };
        let remote_leader =
            (local.rank() == ours.leader).then(|| theirs().and_then(locate_remote_leader));
        self.create_intercomm_over_bridge(
            &self.build_leader_bridge(local, ours.leader, remote_leader)?,
            hints,
        )
    }

    fn team_for_group(&self, group: &Rc<Group>, stringtag: &str) -> Result<Team> {
        let rank = group.rank_of(self.engine().proc_table().me());
        let rank = rank.ok_or_else(|| error!(Group, "this process is not in the group"))?;
        let seed = self.tag_for_group(hash_of(stringtag) as i32 & i32::MAX, group);
        Ok(self.team_without_comm(seed as u64).with_members(group.clone(), rank))
    }

    /// Returns the tag for a call by the members of `group`. A failure revokes that tag, and a
    /// program then passes the same one again with the survivors, so it must depend on the group.
    pub(super) fn tag_for_group(&self, tag: i32, group: &Group) -> i32 {
        if !self.is_fault_tolerant() {
            return tag;
        }
        let names = Vec::from_iter(group.peers().map(|peer| self.engine().proc_table().name(peer)));
        hash_of((tag, names)) as i32 & i32::MAX
    }

    /// Returns a team for processes that share no communicator, with a tag made from `seed`. That
    /// tag lies above those of agreements, and below that of `MPI_Finalize`.
    pub(crate) fn team_without_comm(&self, seed: u64) -> Team {
        self.world().runtime_team(i32::MAX - 1 - (seed % (1 << 30)) as i32)
    }
}

fn hash_of(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}
