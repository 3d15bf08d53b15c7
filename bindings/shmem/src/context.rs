//! Contexts. All of a PE's contexts share its windows, so a context only numbers the PEs as its team
//! does, and a quiet on one completes the accesses of all.

use std::ffi::c_int;

use crate::call::{Call, require};
use crate::state::lock;
use crate::team::{Members, Team};

/// A `shmem_ctx_t`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Ctx(usize);

/// Open MPI's header reads the predefined handle from this variable.
#[unsafe(export_name = "oshmem_ctx_default")]
static OPEN_MPI_DEFAULT: Ctx = Ctx::DEFAULT;

pub struct ContextState {
    team: Team,
    members: Members,
}

impl Ctx {
    pub const INVALID: Self = Self(0);
    pub const DEFAULT: Self = Self(3);

    /// Returns `None` for `SHMEM_TEAM_INVALID`, or if the PE has all the contexts that it can have.
    pub fn new(call: Call, team: Team) -> Option<Self> {
        let state = team.get(call)?;
        let handle = call.state().contexts.insert(ContextState { team, members: state.members })?;
        lock(&state.contexts).insert(handle);
        Some(Self(handle))
    }

    pub fn destroy(self, call: Call) {
        if let Some(team) = self.team(call).get(call) {
            lock(&team.contexts).remove(&self.0);
            // SAFETY: the standard has the program use the context no more.
            unsafe { call.state().contexts.remove(self.0) };
        }
    }

    pub fn team(self, call: Call) -> Team {
        match self {
            Self::INVALID => Team::INVALID,
            Self::DEFAULT => Team::WORLD,
            _ => self.get(call).team,
        }
    }

    /// Returns the number in the world of the PE that the context's team calls `pe`.
    #[inline(always)]
    pub fn world_pe(self, call: Call, pe: c_int) -> c_int {
        if self == Self::DEFAULT { pe } else { self.translate(call, pe) }
    }

    #[cold]
    #[inline(never)]
    fn translate(self, call: Call, pe: c_int) -> c_int {
        let members = self.get(call).members;
        members.to_world(pe).unwrap_or_else(|| {
            let last = members.size() - 1;
            call.fail(format_args!(
                "there is no PE {pe}; those of the context's team are 0 to {last}"
            ))
        })
    }

    fn get(self, call: Call) -> &'static ContextState {
        let context = call.state().contexts.get(self.0);
        context.unwrap_or_else(|| {
            let is_invalid = self == Self::INVALID;
            require!(call, !is_invalid, "the context is SHMEM_CTX_INVALID; check how it was made");
            call.fail(format_args!(
                "{:#x} is not a context, or it or its team has been destroyed; use one from \
                 shmem_ctx_create",
                self.0
            ))
        })
    }
}
