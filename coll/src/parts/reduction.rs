//! The steps of a reduction.
//!
//! In each step the operands and the output are equally long, and the output is the same memory as
//! an operand or apart from it.

use std::ops::Range;

use convoy_core::Result;
use convoy_core::buffer::Buffer;
use convoy_core::coll::{Side, Team, Transfer};
use convoy_core::op::Reducer;

/// Receives from a rank, and sets `out` to the reduction of that data and `mine`. The lower rank's
/// data is the left operand.
pub async fn receive_and_reduce(
    team: &Team,
    from: usize,
    mine: &Buffer,
    out: &Buffer,
    reducer: &Reducer,
) -> Result<()> {
    if let Some(reduced) =
        team.receive_reducing(from, operand_side(team, from), (mine, 0), out, reducer)
    {
        return reduced.await;
    }
    let theirs = if out.aliases(mine) { out.scratch_beside(out.len())? } else { out.clone() };
    team.receive(&theirs, from).await?;
    combine_with_theirs_on(operand_side(team, from), reducer, &theirs, mine, out)
}

/// Works as [`receive_and_reduce`] does on some `bytes` of two vectors, but posts the receive now.
pub fn post_reduction<'a>(
    team: &'a Team,
    from: usize,
    mine: &'a Buffer,
    out: &Buffer,
    bytes: Range<usize>,
    reducer: &'a Reducer,
) -> Result<impl Future<Output = Result<()>> + use<'a>> {
    let (side, out) = (operand_side(team, from), out.slice(bytes.clone()));
    let (arrival, unreduced) =
        match team.receive_reducing(from, side, (mine, bytes.start), &out, reducer) {
            Some(reduced) => (reduced, None),
            None => {
                let theirs = out.scratch_beside(out.len())?;
                (team.receive(&theirs, from), Some(theirs))
            }
        };
    Ok(async move {
        arrival.await?;
        unreduced.map_or(Ok(()), |theirs| {
            combine_with_theirs_on(side, reducer, &theirs, &mine.slice(bytes), &out)
        })
    })
}

/// Runs [`receive_and_reduce`] while `mine` is being sent, and awaits that send too.
pub async fn reduce_while_sending(
    team: &Team,
    sent: Transfer<'_>,
    from: usize,
    mine: &Buffer,
    out: &Buffer,
    reducer: &Reducer,
) -> Result<()> {
    if sent.is_over() || !out.aliases(mine) {
        receive_and_reduce(team, from, mine, out, reducer).await?;
        return sent.await;
    }
    let theirs = out.scratch_beside(out.len())?;
    team.receive(&theirs, from).await?;
    sent.await?;
    combine_with_theirs_on(operand_side(team, from), reducer, &theirs, mine, out)
}

/// Returns the side of the operator on which another rank's operand goes.
#[inline]
fn operand_side(team: &Team, rank: usize) -> Side {
    if rank < team.rank() { Side::Left } else { Side::Right }
}

fn combine_with_theirs_on(
    side: Side,
    reducer: &Reducer,
    theirs: &Buffer,
    mine: &Buffer,
    out: &Buffer,
) -> Result<()> {
    match side {
        Side::Left => reducer.combine(theirs, mine, out),
        Side::Right => reducer.combine(mine, theirs, out),
    }
}
