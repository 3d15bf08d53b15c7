//! Making communicators (MPI 5.0, sections 7.4.2 and 7.6.2).
//!
//! A `Team` is the set of ranks, and the tag, with which one collective call sends and receives.
//! Each constructor takes one team from the parent communicator and does all its steps on that. A
//! rank that fails half-way thus still uses the same tag as the others for the parent's next
//! collective.
//!
//! A `CommSpec` describes a communicator: its groups, this process's rank, its topology and its
//! info hints.

pub(crate) mod cid;
mod groups;
mod inter;
mod split;
mod split_type;
mod topology;

use std::rc::Rc;

use convoy_core::coll::{Form, Team};
use convoy_core::comm::{Comm, CommId, CommSpec};
use convoy_core::engine::Engine;
use convoy_core::group::Group;
use convoy_core::info::Info;
use convoy_core::task::Task;
use convoy_core::{Result, ensure};
pub use groups::GroupWithLeader;
pub use inter::Leaders;
pub use split::split;
pub use split_type::{SplitType, split_by_type};
pub use topology::Edge;

use self::cid::CidProposal;
use crate::Process;

/// What the constructors need from a process. It is a trait so that the simulator in the tests can
/// stand in for a [`Process`].
pub trait CommFactory {
    /// A hash of the settings that decide which coll modules a new communicator gets.
    fn fingerprint(&self) -> Result<u64>;

    fn make(&self, id: CommId, spec: CommSpec) -> Result<Rc<Comm>>;
}

impl CommFactory for Process {
    fn fingerprint(&self) -> Result<u64> {
        Ok(self.coll_selector()?.fingerprint)
    }

    fn make(&self, id: CommId, spec: CommSpec) -> Result<Rc<Comm>> {
        let comm =
            self.coll_selector()?.make(self.engine_for(&spec), id, spec, "a new communicator");
        self.add_connections(&comm).map(|()| comm)
    }
}

pub(crate) fn propose_cid(factory: &dyn CommFactory, engine: &Engine) -> Result<CidProposal> {
    Ok(CidProposal::new(CommId::propose(engine)?, factory.fingerprint()?))
}

/// Begins a duplication, as `MPI_Comm_idup` does. Returns the duplicate and the task that agrees on
/// its context id (CID). The duplicate must not be used until that task has ended.
pub fn duplicate(
    factory: &dyn CommFactory,
    comm: &Rc<Comm>,
    hints: Info,
) -> Result<(Rc<Comm>, Task)> {
    let proposal = propose_cid(factory, comm.engine())?.with_hints(&hints);
    let duplicate = factory.make(CommId::PENDING, CommSpec { hints, ..comm.spec().clone() })?;
    let pending = duplicate.clone();
    let agree =
        async move |team: &Team| proposal.allreduce(team).await.map(|id| pending.set_id(id));
    Ok((duplicate, comm.next_team(Form::Nonblocking).task(agree)))
}

/// Agrees on an id with the whole team, and makes a communicator on each rank that has a spec.
/// Communicators that have no process in common can share an id.
async fn make_if_member(
    factory: &dyn CommFactory,
    team: &Team,
    spec: Option<CommSpec>,
) -> Result<Option<Rc<Comm>>> {
    let proposal = propose_cid(factory, team.comm().engine())?;
    let proposal = spec.as_ref().map_or(proposal, |spec| proposal.with_hints(&spec.hints));
    let id = proposal.allreduce(team).await?;
    spec.map(|spec| factory.make(id, spec)).transpose()
}

impl Process {
    /// See [`duplicate`].
    pub fn duplicate(&self, comm: &Rc<Comm>, hints: Info) -> Result<(Rc<Comm>, Task)> {
        duplicate(self, comm, hints)
    }

    /// Makes a duplicate with no info hints, and waits until it can be used. Windows and files use
    /// one for their own messages, and the Rust binding uses it for `MPI_Comm_dup`.
    pub fn duplicate_blocking(&self, comm: &Rc<Comm>) -> Result<Rc<Comm>> {
        let (duplicate, agreement) = self.duplicate(comm, Info::new())?;
        self.block_on(agreement).map(|()| duplicate)
    }

    /// `MPI_Comm_create`, which every rank of `comm` calls.
    pub fn create(&self, comm: &Rc<Comm>, group: &Rc<Group>) -> Result<Option<Rc<Comm>>> {
        let spec = subgroup_spec(comm, group)?;
        if comm.is_inter() {
            let rank = spec.map(|spec| spec.rank as i32);
            return self.block_on(split(
                self,
                comm,
                rank.map(|_| 0),
                rank.unwrap_or(0),
                Info::new(),
            ));
        }
        self.block_on(make_if_member(self, &comm.next_team(Form::Blocking), spec))
    }

    /// `MPI_Comm_create_group`, which only the members of `group` need call.
    pub fn create_group(
        &self,
        comm: &Rc<Comm>,
        group: &Rc<Group>,
        tag: i32,
    ) -> Result<Option<Rc<Comm>>> {
        let Some(spec) = subgroup_spec(comm, group)? else { return Ok(None) };
        let team = comm.subset_team(self.tag_for_group(tag, group));
        let team = team.with_members(group.clone(), spec.rank);
        self.block_on(make_if_member(self, &team, Some(spec)))
    }
}

fn subgroup_spec(comm: &Comm, group: &Rc<Group>) -> Result<Option<CommSpec>> {
    let is_inside = group.peers().all(|peer| comm.group().contains(peer));
    ensure!(is_inside, Group, "the group holds a process that is not in the communicator");
    Ok(group
        .rank_of(comm.engine().proc_table().me())
        .map(|rank| CommSpec::new(group.clone(), rank)))
}
