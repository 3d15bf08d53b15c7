//! `MPI_Comm_split`.
//!
//! A `Team` is the set of ranks, and the tag, with which one collective call sends and receives.

use std::rc::Rc;

use convoy_core::Result;
use convoy_core::coll::{Form, Team};
use convoy_core::comm::{Comm, CommSpec};
use convoy_core::group::Group;
use convoy_core::info::Info;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::cid::{CidProposal, LeaderBridge};
use super::{CommFactory, make_if_member, propose_cid};
use crate::internal_coll;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct ColourAndKey {
    /// This is negative for a rank that joins no communicator.
    colour: i32,
    key: i32,
}

impl ColourAndKey {
    fn new(colour: Option<u32>, key: i32) -> Self {
        Self { colour: colour.map_or(-1, |colour| colour as i32), key }
    }

    /// Returns the members of `group` that have chosen this colour, in the order of their keys.
    fn group(self, all: &[Self], group: &Group) -> Rc<Group> {
        let mut ranks: Vec<_> =
            (0..all.len()).filter(|&rank| all[rank].colour == self.colour).collect();
        // The sort is stable, so equal keys keep the order of their ranks.
        ranks.sort_by_key(|&rank| all[rank].key);
        Rc::new(ranks.into_iter().map(|rank| group.peer(rank)).collect())
    }
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Entry {
    choice: ColourAndKey,
    proposal: CidProposal,
}

/// A `colour` of `None` is `MPI_UNDEFINED`.
pub async fn split(
    factory: &dyn CommFactory,
    comm: &Rc<Comm>,
    colour: Option<u32>,
    key: i32,
    hints: Info,
) -> Result<Option<Rc<Comm>>> {
    let team = comm.next_team(Form::Blocking);
    if comm.is_inter() {
        let spec = split_spec(&team, colour, key).await?;
        return make_if_member(factory, &team, spec.map(|spec| CommSpec { hints, ..spec })).await;
    }
    // The proposals for the id travel with the colours, so one collective does all. The parent's
    // modules can run it, since its ranks had the same settings when those were selected.
    let (own, proposal) = (ColourAndKey::new(colour, key), propose_cid(factory, comm.engine())?);
    let proposal = if colour.is_some() { proposal.with_hints(&hints) } else { proposal };
    let all = team.allgather_value_in_order(Entry { choice: own, proposal }).await?;
    let id = CidProposal::agree_among(all.iter().map(|entry| entry.proposal), &team)?;
    let choices = Vec::from_iter(all.iter().map(|entry| entry.choice));
    let spec = colour.and_then(|_| spec_of(&team, own.group(&choices, team.members())));
    spec.map(|spec| factory.make(id, CommSpec { hints, ..spec })).transpose()
}

/// Gathers the team's colours and keys, and returns the description of the new communicator that
/// this rank belongs to, if any.
pub(super) async fn split_spec(
    team: &Team,
    colour: Option<u32>,
    key: i32,
) -> Result<Option<CommSpec>> {
    let own = ColourAndKey::new(colour, key);
    let local = if team.comm().is_inter() { team.local() } else { team.clone() };
    let ours = internal_coll::allgather_value(&local, own).await?;
    let remote = match &team.comm().spec().remote {
        Some(remote) => Some(
            own.group(
                &LeaderBridge::for_intercomm(team)
                    .exchange_with_remote_group(&ours, remote.size())
                    .await?,
                remote,
            ),
        ),
        None => None,
    };
    if colour.is_none() || remote.as_ref().is_some_and(|remote| remote.size() == 0) {
        return Ok(None);
    }
    let spec = spec_of(team, own.group(&ours, local.members()));
    Ok(spec.map(|spec| CommSpec { remote, ..spec }))
}

fn spec_of(team: &Team, group: Rc<Group>) -> Option<CommSpec> {
    let rank = group.rank_of(team.comm().engine().proc_table().me())?;
    Some(CommSpec::new(group, rank))
}
