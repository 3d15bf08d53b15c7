//! How the members of a new communicator agree on its context id (CID).
//!
//! The exchanges use fixed algorithms and not the parent's coll modules. They therefore work even
//! between ranks whose settings differ, and can report that difference.
//!
//! A `Team` is the set of ranks, and the tag, with which one collective call sends and receives.

use convoy_coll::algorithms::bcast;
use convoy_core::buffer::{Buffer, Plain};
use convoy_core::coll::{Preference, Team};
use convoy_core::comm::CommId;
use convoy_core::engine::Engine;
use convoy_core::info::Info;
use convoy_core::{Result, ensure};
use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

/// The path between two groups, as in `MPI_Intercomm_create`: the leaders exchange messages, and
/// each broadcasts what it gets to its own group.
pub struct LeaderBridge {
    /// This process's group.
    pub local: Team,
    /// The rank of the leader in `local`.
    pub leader: usize,
    /// A team that contains the remote leader, and its rank there. Only the local leader has this.
    pub remote_leader: Option<(Team, usize)>,
}

impl LeaderBridge {
    /// Returns the bridge between the two groups of an intercommunicator's team.
    pub fn for_intercomm(team: &Team) -> Self {
        let remote_leader = (team.rank() == 0).then(|| (team.clone(), 0));
        Self { local: team.local(), leader: 0, remote_leader }
    }

    /// Sends this leader's `ours` to the other group, and returns the other's `count` values.
    pub async fn exchange_with_remote_group<T: Plain>(
        &self,
        ours: &[T],
        count: usize,
    ) -> Result<Vec<T>> {
        self.clean_up_on_error(async {
            let theirs = Buffer::scratch(count * size_of::<T>())?;
            if let Some((team, other)) = &self.remote_leader {
                let ours = Buffer::encode(ours)?;
                team.clean_up_on_error(team.exchange(&ours, *other, &theirs, *other)).await?;
            }
            bcast::binomial(&self.local, &theirs, self.leader).await?;
            Ok(theirs.decode())
        })
        .await
    }

    /// Swaps lists whose lengths only their leaders know.
    pub async fn exchange_list_with_remote_group<T: Plain>(&self, ours: &[T]) -> Result<Vec<T>> {
        let count = self.exchange_with_remote_group(&[ours.len()], 1).await?[0];
        self.exchange_with_remote_group(ours, count).await
    }

    /// Runs steps whose failure must reach both groups. See [`Team::clean_up_on_error`].
    pub async fn clean_up_on_error<T>(&self, steps: impl Future<Output = Result<T>>) -> Result<T> {
        let result = self.local.clean_up_on_error(steps).await;
        match &self.remote_leader {
            Some((team, _)) => team.clean_up_on_error(async { result }).await,
            None => result,
        }
    }
}

/// One member's input to an allreduce that takes the maximum of each field.
///
/// The greatest id becomes the CID. Each hash travels with its bitwise complement, which shows
/// whether the members agree: `max(hash) == !max(!hash)` only if all the hashes are equal.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, Serialize, Deserialize)]
#[repr(C)]
pub struct CidProposal {
    id: u64,
    /// A hash of the coll settings, and its complement.
    settings: [u32; 2],
    /// A hash of the coll preference in the info hints, and its complement. A rank that passes no
    /// hints has zeros.
    preference: [u32; 2],
}

impl CidProposal {
    pub fn new(CommId(id): CommId, fingerprint: u64) -> Self {
        Self { id, settings: with_complement(fingerprint), preference: [0; 2] }
    }

    pub fn with_hints(self, hints: &Info) -> Self {
        Self { preference: with_complement(Preference::of(hints).fingerprint()), ..self }
    }

    /// Agrees with the team, and with the remote group too if its communicator has one.
    pub async fn allreduce(self, team: &Team) -> Result<CommId> {
        if team.comm().is_inter() {
            return self.allreduce_with_remote_group(&LeaderBridge::for_intercomm(team)).await;
        }
        team.allreduce_value(self, Self::max).await?.agreed_cid(team.comm().engine())
    }

    pub async fn allreduce_with_remote_group(self, bridge: &LeaderBridge) -> Result<CommId> {
        let ours = bridge.clean_up_on_error(bridge.local.allreduce_value(self, Self::max)).await?;
        let theirs = bridge.exchange_with_remote_group(&[ours], 1).await?;
        ours.max(theirs[0]).agreed_cid(bridge.local.comm().engine())
    }

    /// Agrees with a team whose proposals have all been gathered.
    pub fn agree_among(all: impl Iterator<Item = Self>, team: &Team) -> Result<CommId> {
        all.fold(Self::new_zeroed(), Self::max).agreed_cid(team.comm().engine())
    }

    /// Replaces the id by a greater one of this process's own. Two roots that decide in turn, when
    /// the first has died, thus never give different communicators the same id.
    pub fn with_new_id(self, engine: &Engine) -> Self {
        let greatest = CommId(self.id).adopt(engine);
        Self { id: CommId::propose(engine).unwrap_or(greatest).0, ..self }
    }

    pub fn max(self, other: Self) -> Self {
        let both = |[a, b]: [u32; 2], [c, d]: [u32; 2]| [a.max(c), b.max(d)];
        Self {
            id: self.id.max(other.id),
            settings: both(self.settings, other.settings),
            preference: both(self.preference, other.preference),
        }
    }

    pub fn agreed_cid(self, engine: &Engine) -> Result<CommId> {
        let are_equal =
            |[greatest, greatest_complement]: [u32; 2]| greatest == !greatest_complement;
        ensure!(
            are_equal(self.settings),
            NotSame,
            "the ranks of the new communicator have different coll parameters; a control variable \
             of scope ALL_EQ must be written with the same value on every rank, of every job"
        );
        ensure!(
            are_equal(self.preference) || self.preference == [0; 2],
            NotSame,
            "the ranks passed different values for the info key {}; pass the same on every rank",
            Preference::KEYS[0]
        );
        Ok(CommId(self.id).adopt(engine))
    }
}

/// Folds a hash to 32 bits, since `MPI_Comm_split` gathers a proposal from every rank.
fn with_complement(hash: u64) -> [u32; 2] {
    let folded = (hash ^ hash >> u32::BITS) as u32;
    [folded, !folded]
}
