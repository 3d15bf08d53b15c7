//! Small collectives for the steps of a call on a file. They need no memory, and work in any order
//! among other calls.

use convoy_core::Result;
use convoy_core::buffer::Plain;
use convoy_core::coll::Team;
use zerocopy::IntoBytes;

pub async fn barrier(team: &Team) -> Result<()> {
    team.agree(Ok(())).await
}

/// Returns rank 0's `value`.
pub async fn bcast_from_root<T: Plain>(team: &Team, value: T) -> Result<T> {
    // The other ranks contribute zeros to a bitwise or.
    let or = |mut ours: T, theirs: T| {
        for (byte, other) in ours.as_mut_bytes().iter_mut().zip(IntoBytes::as_bytes(&theirs)) {
            *byte |= other;
        }
        ours
    };
    team.allreduce_value(if team.rank() == 0 { value } else { T::new_zeroed() }, or).await
}
