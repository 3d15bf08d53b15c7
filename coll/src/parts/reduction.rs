//! The steps of a reduction. Buffers that are not contiguous are copied through contiguous staging
//! buffers here, and nowhere else.
//!
//! In each step the operands and the output are equally long, and the output is the same memory as
//! an operand or apart from it.

use std::ops::Range;

use convoy_core::Result;
use convoy_core::buffer::Buffer;
use convoy_core::coll::{Side, Team, Transfer};
use convoy_core::op::Reducer;

use super::segment_ranges;

/// Two staging buffers of this size stay in the first-level cache.
const STAGING_BUFFER_BYTES: usize = 8 << 10;

/// Sets `out` to `left` op `right`.
#[inline]
pub fn combine(reducer: &Reducer, left: &Buffer, right: &Buffer, out: &Buffer) -> Result<()> {
    assert!(left.len() == out.len() && right.len() == out.len(), "operands are equally long");
    let address = |buffer: &Buffer| buffer.region().map(|region| region.cast::<u8>().as_ptr());
    match (address(left), address(right), address(out)) {
        // SAFETY: each buffer's memory is valid, they are equally long, and algorithms cut buffers
        // only between operands. Two buffers are either the same memory or disjoint.
        (Some(left), Some(right), Some(to)) => unsafe {
            reducer.combine(left, right, to, out.len())
        },
        _ => combine_staged(reducer, left, right, out),
    }
}

fn combine_staged(reducer: &Reducer, left: &Buffer, right: &Buffer, out: &Buffer) -> Result<()> {
    let staging_len = STAGING_BUFFER_BYTES.max(reducer.unit()).min(out.len());
    let staging = Buffer::scratch(2 * staging_len)?;
    for bytes in segment_ranges(out.len(), staging_len, reducer.unit()) {
        let (first, second) =
            (staging.slice(0..bytes.len()), staging.slice(staging_len..staging_len + bytes.len()));
        first.copy_from(&left.slice(bytes.clone()));
        second.copy_from(&right.slice(bytes.clone()));
        combine(reducer, &first, &second, &second)?;
        out.slice(bytes).copy_from(&second);
    }
    Ok(())
}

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
    let theirs = if out.aliases(mine) { Buffer::scratch(out.len())? } else { out.clone() };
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
                let theirs = Buffer::scratch(out.len())?;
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
    let theirs = Buffer::scratch(out.len())?;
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
        Side::Left => combine(reducer, theirs, mine, out),
        Side::Right => combine(reducer, mine, theirs, out),
    }
}
