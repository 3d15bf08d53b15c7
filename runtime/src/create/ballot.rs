//! The exchanges by which the members of a new communicator agree on it.
//! Like [`talk`](crate::talk), they use fixed algorithms.

use convoy_coll::algorithms::{allreduce, bcast};
use convoy_core::buffer::{Buffer, Plain};
use convoy_core::coll::{Allreduce, Preference, Team};
use convoy_core::comm::CommId;
use convoy_core::datatype::{Datatype, Primitive};
use convoy_core::info::Info;
use convoy_core::op::{Builtin, Op};
use convoy_core::{Result, ensure};
use zerocopy::IntoBytes;

/// Two groups, whose leaders can talk to each other.
pub struct Bridge {
    pub local: Team,
    pub leader: usize,
    /// At the leader: a team that holds the other leader, and its rank there.
    pub across: Option<(Team, usize)>,
}

impl Bridge {
    /// The bridge that an intercommunicator's team is.
    pub fn of(team: &Team) -> Self {
        let across = (team.rank() == 0).then(|| (team.clone(), 0));
        Self { local: team.local(), leader: 0, across }
    }

    /// Gives the other group this leader's `ours`, and every rank here the other's `count` values.
    pub async fn swap<T: Plain>(&self, ours: &[T], count: usize) -> Result<Vec<T>> {
        let theirs = Buffer::scratch(count * size_of::<T>())?;
        if let Some((team, other)) = &self.across {
            team.exchange(&Buffer::encode(ours)?, *other, &theirs, *other).await;
        }
        bcast::binomial(&self.local, &theirs, self.leader).await?;
        Ok(theirs.decode())
    }

    /// [`Bridge::swap`], for a list whose length only its leader knows.
    pub async fn swap_list<T: Plain>(&self, ours: &[T]) -> Result<Vec<T>> {
        let count = self.swap(&[ours.len()], 1).await?[0];
        self.swap(ours, count).await
    }
}

/// A proposal for an id, with the fingerprint of the proposer's settings and its complement. The
/// greatest of each tells the id, and whether all the fingerprints were equal. The last two do the
/// same for preferences, and are zero if the proposer has no say in them.
#[derive(Clone, Copy)]
pub struct Ballot([u64; 5]);

impl Ballot {
    pub fn new(id: CommId, fingerprint: u64) -> Self {
        Self([id.0, fingerprint, !fingerprint, 0, 0])
    }

    /// The ballot of a member of a communicator that is made with hints.
    pub fn preferring(self, hints: &Info) -> Self {
        let (Self([id, fingerprint, complement, ..]), preference) =
            (self, Preference::of(hints).fingerprint());
        Self([id, fingerprint, complement, preference, !preference])
    }

    /// The verdict of everyone in the team's communicator, or in the team if it is one group.
    pub async fn cast(self, team: &Team) -> Result<CommId> {
        if team.comm().is_inter() {
            self.cast_across(&Bridge::of(team)).await
        } else {
            self.count(team).await?.verdict(team)
        }
    }

    pub async fn cast_across(self, bridge: &Bridge) -> Result<CommId> {
        let Self(ours) = self.count(&bridge.local).await?;
        let theirs = bridge.swap(&ours, ours.len()).await?;
        Self(std::array::from_fn(|index| ours[index].max(theirs[index]))).verdict(&bridge.local)
    }

    async fn count(self, team: &Team) -> Result<Self> {
        let reducer = Op::builtin(Builtin::Max).reducer(&Datatype::primitive(Primitive::Uint64))?;
        let (votes, mut greatest) = (Buffer::encode(&self.0)?, self.0);
        let call = Allreduce { send: votes.clone(), receive: votes.clone(), reducer };
        allreduce::recursive_doubling(team, &call).await?;
        votes.read(0, greatest.as_mut_bytes());
        Ok(Self(greatest))
    }

    fn verdict(self, team: &Team) -> Result<CommId> {
        let Self([id, fingerprint, complement, preference, opposite]) = self;
        ensure!(
            fingerprint == !complement,
            NotSame,
            "the ranks of the new communicator have different coll parameters; a control variable \
             of scope ALL_EQ must be written with the same value on every rank, of every job"
        );
        ensure!(
            preference == !opposite || (preference, opposite) == (0, 0),
            NotSame,
            "the ranks passed different values for the info key {}; pass the same on every rank",
            Preference::KEYS[0]
        );
        Ok(CommId(id).adopt(team.comm().engine()))
    }
}
