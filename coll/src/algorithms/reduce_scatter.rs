//! Reductions of which each rank gets a part. The parts may differ in length.
//!
//! In the costs, p is the number of ranks and n is the length of the whole vector in bytes. A
//! [`Hypercube`] has a power of two of vertices. Each *extra* rank beyond that number is paired
//! with a *proxy* rank, which acts for it.

use std::ops::Range;

use convoy_core::Result;
use convoy_core::buffer::Buffer;
use convoy_core::coll::{ReduceScatter, Team};
use convoy_core::op::Reducer;

use super::{reduce, ring, scatter};
use crate::parts::{Hypercube, InFlight, Role, powers_of_two_below, receive_and_reduce};

/// Reduces to rank 0, which scatters the result. That takes 2(p − 1) messages.
pub async fn through_root(team: &Team, call: &ReduceScatter) -> Result<()> {
    let whole = reduce::to_rank_zero(team, &call.send, &call.reducer).await?;
    scatter::scatter_blocks(team, |rank| part_for_rank(call, &whole, rank), &call.receive, 0).await
}

/// The ranks halve the vector log₂ p times, which moves n bytes in all, and a last round takes each
/// part to its owner (Thakur and others, 2005).
pub async fn butterfly(team: &Team, call: &ReduceScatter) -> Result<()> {
    let ReduceScatter { send, receive, reducer, .. } = call;
    let cube = Hypercube::new(team);
    let holder = cube.acting_rank_at(cube.bit_reversed(cube.vertex));
    if let Role::Extra { proxy } = cube.role {
        team.send(send, proxy).await?;
        return team.receive(receive, holder).await;
    }
    let work = send.scratch_beside(send.len())?;
    recursive_halving(team, &cube, send, &work, reducer, |chunk| {
        part_start(call, cube.first_rank_at(chunk))
    })
    .await?;
    let chunk = cube.bit_reversed(cube.vertex);
    let owners =
        (cube.first_rank_at(chunk)..cube.first_rank_at(chunk + 1)).filter(|&it| it != team.rank());
    let mut sends =
        InFlight::post(owners.map(|rank| team.send(&part_for_rank(call, &work, rank), rank)));
    if holder == team.rank() {
        team.copy_to_self(&part_for_rank(call, &work, holder), receive);
    } else {
        team.receive(receive, holder).await?;
    }
    sends.wait_all().await
}

/// Every rank sends each part straight to its owner, in p − 1 rounds that move n bytes in all. The
/// operation must commute (Thakur and others, 2005).
pub async fn pairwise(team: &Team, call: &ReduceScatter) -> Result<()> {
    let ReduceScatter { send, receive, reducer, .. } = call;
    let own = part_for_rank(call, send, team.rank());
    // In place, the receive buffer holds the other ranks' parts until those have been sent.
    // Programs also expect the bytes beyond the result to stay unchanged.
    let spare = send.aliases(receive).then(|| own.scratch_beside(own.len())).transpose()?;
    let out = spare.as_ref().unwrap_or(receive);
    let mut mine = &own;
    for distance in 1..team.size() {
        let to = team.rank_ahead(distance);
        let sent = team.send(&part_for_rank(call, send, to), to);
        receive_and_reduce(team, team.rank_behind(distance), mine, out, reducer).await?;
        sent.await?;
        mine = out;
    }
    receive.copy_from(mine);
    Ok(())
}

/// The parts go around a ring in segments, which moves n bytes over each link. The operation must
/// commute.
pub async fn segmented_ring(team: &Team, call: &ReduceScatter, segment_size: usize) -> Result<()> {
    let (work, part) = (call.send.scratch_beside(call.send.len())?, |rank| {
        part_start(call, rank)..call.ends[rank]
    });
    ring::reduce_scatter(team, &call.send, &work, &call.reducer, part, segment_size).await?;
    team.copy_to_self(&part_for_rank(call, &work, team.rank()), &call.receive);
    Ok(())
}

/// Reduces by recursive halving. That leaves in `work` the chunk whose number is this rank's
/// vertex, [bit-reversed](Hypercube::bit_reversed). `start` gives the offset of each chunk. An
/// extra rank does not call this, and sends its whole vector to its proxy instead.
pub(super) async fn recursive_halving(
    team: &Team,
    cube: &Hypercube,
    send: &Buffer,
    work: &Buffer,
    reducer: &Reducer,
    start: impl Fn(usize) -> usize,
) -> Result<()> {
    let bytes = |chunks: Range<usize>| start(chunks.start)..start(chunks.end);
    let mut mine = send;
    if let Role::Proxy { extra } = cube.role {
        receive_and_reduce(team, extra, mine, work, reducer).await?;
        mine = work;
    }
    for bit in powers_of_two_below(cube.vertex_count) {
        let ((kept, given), partner) = (cube.kept_and_given_chunks(bit), cube.partner(bit));
        let sent = team.send(&mine.slice(bytes(given)), partner);
        let (operand, out) = (mine.slice(bytes(kept.clone())), work.slice(bytes(kept)));
        receive_and_reduce(team, partner, &operand, &out, reducer).await?;
        sent.await?;
        mine = work;
    }
    work.copy_from(mine);
    Ok(())
}

/// Returns a rank's part of a whole vector.
pub(crate) fn part_for_rank(call: &ReduceScatter, whole: &Buffer, rank: usize) -> Buffer {
    whole.slice(part_start(call, rank)..call.ends[rank])
}

fn part_start(call: &ReduceScatter, rank: usize) -> usize {
    rank.checked_sub(1).map_or(0, |previous| call.ends[previous])
}
