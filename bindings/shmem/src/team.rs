//! Teams: which PEs they have, and their handles.

use std::collections::BTreeSet;
use std::ffi::c_int;
use std::sync::Mutex;

use convoy_shmem_table::{Comm, Job, Ranks};

use crate::call::Call;
use crate::collective::Group;
use crate::handles::{self, Handles};
use crate::memory::Neighbors;
use crate::state::lock;

/// A `shmem_team_t`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Team(usize);

/// Open MPI's header reads the predefined handles from these variables.
#[unsafe(export_name = "oshmem_team_world")]
static OPEN_MPI_WORLD: Team = Team::WORLD;
#[unsafe(export_name = "oshmem_team_shared")]
static OPEN_MPI_SHARED: Team = Team::SHARED;

pub struct Teams {
    world: TeamState,
    shared: TeamState,
    others: Handles<TeamState>,
}

pub struct TeamState {
    pub members: Members,
    pub group: Group,
    pub num_contexts: c_int,
    /// The handles of the team's contexts.
    pub contexts: Mutex<BTreeSet<usize>>,
}

/// The PEs of a team. Every team comes from strided splits of a predefined one, so it is an
/// arithmetic sequence of that one's PEs.
#[derive(Clone, Copy)]
pub struct Members {
    ranks: Ranks,
    /// The PEs of `SHMEM_TEAM_SHARED` in ascending order, if the team comes from that one.
    among: Option<&'static [usize]>,
}

impl Members {
    pub fn size(self) -> c_int {
        self.ranks.size
    }

    /// Returns the number in the world of the team's PE `pe`.
    #[inline]
    pub fn to_world(self, pe: c_int) -> Option<c_int> {
        let Ranks { first, stride, size } = self.ranks;
        let rank = (0..size).contains(&pe).then(|| first + pe * stride)?;
        Some(self.among.map_or(rank, |pes| pes[rank as usize] as c_int))
    }

    /// Returns the team's number for a PE of the world.
    pub fn position_of(self, world_pe: c_int) -> Option<c_int> {
        match self.among {
            Some(pes) => position(self.ranks, pes.binary_search(&(world_pe as usize)).ok()? as i32),
            None => position(self.ranks, world_pe),
        }
    }
}

/// Returns the sequence, unless it repeats a rank or leaves the ranks below `limit`.
pub fn checked_ranks(first: i32, stride: i32, size: i32, limit: i32) -> Option<Ranks> {
    let stride = if size == 1 { 1 } else { stride };
    let last = stride.checked_mul(size.checked_sub(1)?)?.checked_add(first)?;
    let is_valid =
        size > 0 && stride != 0 && [first, last].iter().all(|it| (0..limit).contains(it));
    is_valid.then_some(Ranks { first, stride, size })
}

pub fn position(Ranks { first, stride, size }: Ranks, rank: i32) -> Option<i32> {
    let (index, remainder) = ((rank - first) / stride, (rank - first) % stride);
    (remainder == 0 && (0..size).contains(&index)).then_some(index)
}

impl TeamState {
    fn new(members: Members, comm: Comm, my_pe: usize, num_contexts: c_int) -> Self {
        let rank = members.position_of(my_pe as c_int).expect("a PE has only its own teams");
        let group = Group { comm, rank: rank as usize, size: members.size() as usize };
        Self { members, group, num_contexts, contexts: Mutex::default() }
    }

    /// Makes the team of some of this one's PEs, or returns [`Team::INVALID`] if this PE is not
    /// among them.
    pub fn split(&self, call: Call, ranks: Ranks, num_contexts: c_int) -> Team {
        if position(ranks, self.group.rank as i32).is_none() {
            return Team::INVALID;
        }
        let (state, Ranks { first, stride, .. }) = (call.state(), self.members.ranks);
        let comm = (state.host.split)(call.0, self.group.comm, ranks);
        let ranks = Ranks {
            first: first + ranks.first * stride,
            stride: stride * ranks.stride,
            size: ranks.size,
        };
        let team = Self::new(Members { ranks, ..self.members }, comm, state.my_pe, num_contexts);
        Team(state.teams.others.insert(team).unwrap_or_else(|| {
            let limit = handles::CAPACITY;
            call.fail(format_args!(
                "a PE can make {limit} teams; destroy those that are not in use"
            ))
        }))
    }
}

impl Teams {
    pub fn new(job: &Job, neighbors: Neighbors) -> Self {
        let predefined = |comm, size: usize, among| {
            let ranks = Ranks { first: 0, stride: 1, size: size as i32 };
            TeamState::new(Members { ranks, among }, comm, job.my_pe, 0)
        };
        Self {
            world: predefined(job.world, job.n_pes, None),
            shared: predefined(neighbors.comm, neighbors.pes.len(), Some(neighbors.pes.leak())),
            others: Handles::new(),
        }
    }
}

impl Team {
    pub const INVALID: Self = Self(0);
    pub const WORLD: Self = Self(1);
    pub const SHARED: Self = Self(2);

    /// Returns `None` for `SHMEM_TEAM_INVALID`, and ends the job if the handle is of no team.
    #[inline]
    pub fn get(self, call: Call) -> Option<&'static TeamState> {
        let teams = &call.state().teams;
        match self {
            Self::INVALID => None,
            Self::WORLD => Some(&teams.world),
            Self::SHARED => Some(&teams.shared),
            Self(handle) => Some(teams.others.get(handle).unwrap_or_else(|| self.fail_stale(call))),
        }
    }

    /// Destroys the team and its contexts.
    pub fn destroy(self, call: Call) {
        let state = call.state();
        // SAFETY: the standard has the program use neither the team nor its contexts any more.
        unsafe {
            let team = state.teams.others.remove(self.0).unwrap_or_else(|| self.fail_stale(call));
            for &context in lock(&team.contexts).iter() {
                state.contexts.remove(context);
            }
            (state.host.free)(team.group.comm);
        }
    }

    #[cold]
    fn fail_stale(self, call: Call) -> ! {
        call.fail(format_args!(
            "{:#x} is not a team, or has been destroyed; use one from shmem_team_split_strided or \
             shmem_team_split_2d",
            self.0
        ))
    }
}
