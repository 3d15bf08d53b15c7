//! How a rank that has no input, or one of the wrong length, tells the others.
//!
//! Every rank takes equally many rounds, whatever goes wrong, so that the next collective finds
//! them in step. Both faults show in the lengths of the first round, which is then the last.

use convoy_core::coll::Team;
use convoy_core::{Class, Error, Result, error};

use super::slots::SharedSlots;

/// A rank has no input if an earlier step of the operation has failed. In place of its length, it
/// then posts this bit plus the class of the error. No real length has this bit.
pub const NO_INPUT: usize = 1 << (usize::BITS - 1);

pub fn no_input(cause: &Error) -> usize {
    NO_INPUT + cause.class() as usize
}

/// Fails if the operation has been revoked, and then uses its first round to tell the others. It is
/// for a round in which every rank posts, and this rank must have acquired its slot.
#[inline(always)]
pub fn check_not_revoked(team: &Team, slots: &SharedSlots) -> Result<()> {
    #[cold]
    fn post_no_input(slots: &SharedSlots, cause: &Error) {
        slots.post_input(no_input(cause));
        slots.arrive(|_| false);
        slots.finish_round();
    }
    team.check_revoked().inspect_err(|cause| post_no_input(slots, cause))
}

/// Says why the inputs of a reduction, which all ranks have posted, give no result.
#[cold]
pub fn of_inputs(team: &Team, slots: &SharedSlots, len: usize) -> Error {
    match slots.other_ranks().find(|&rank| slots.posted_length(rank) != len) {
        Some(rank) => of_length(team, rank, slots.posted_length(rank), len),
        None => of_reduction(),
    }
}

#[cold]
pub fn of_reduction() -> Error {
    error!(NoMem, "a rank of this host had no memory for its part of the reduction")
}

#[cold]
pub fn of_length(team: &Team, rank: usize, theirs: usize, ours: usize) -> Error {
    if let Some(&class) = theirs.checked_sub(NO_INPUT).and_then(|index| Class::ALL.get(index)) {
        // The revocation has the whole cause, but may not have arrived yet.
        let generic_error = || {
            Error::new(class, format_args!("the call failed on another rank: {}", class.meaning()))
        };
        return team.check_revoked().err().unwrap_or_else(generic_error);
    }
    error!(
        Truncate,
        "rank {} passed {theirs} bytes where this rank passed {ours}; the ranks of a collective \
         must pass counts and datatypes that agree",
        team.rank_in_comm(rank)
    )
}
