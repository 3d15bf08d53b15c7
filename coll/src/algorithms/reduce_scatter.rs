//! Reductions of which each rank gets a part. The parts may differ in length.

use std::ops::Range;

use convoy_core::Result;
use convoy_core::buffer::Buffer;
use convoy_core::coll::{ReduceScatter, Team};
use convoy_core::op::Reducer;

use super::{reduce, scatter};
use crate::parts::{Cube, Seat, Window, fold_from, powers_of_two_below};

/// Reduces to rank 0, which scatters: 2(p − 1) messages.
pub async fn through_root(team: &Team, call: &ReduceScatter) -> Result<()> {
    let whole = reduce::to_first(team, &call.send, &call.reducer).await?;
    scatter::deal(team, |rank| part(call, &whole, rank), &call.receive, 0).await;
    Ok(())
}

/// The ranks halve the vector log₂ p times, which moves n bytes in all, and a last round takes each
/// part to its owner.
pub async fn butterfly(team: &Team, call: &ReduceScatter) -> Result<()> {
    let ReduceScatter { send, receive, reducer, .. } = call;
    let cube = Cube::new(team);
    let holder = cube.rank_at(cube.mirror(cube.corner));
    if let Seat::GuestOf(host) = cube.seat {
        team.send(send, host).await;
        team.receive(receive, holder).await;
        return Ok(());
    }
    let work = Buffer::scratch(send.len())?;
    halve(team, &cube, send, &work, reducer, |share| start(call, cube.first_at(share))).await?;
    let share = cube.mirror(cube.corner);
    let owners = (cube.first_at(share)..cube.first_at(share + 1)).filter(|&it| it != team.rank());
    let mut departures = Window::open(owners.map(|rank| team.send(&part(call, &work, rank), rank)));
    if holder == team.rank() {
        team.keep(&part(call, &work, holder), receive);
    } else {
        team.receive(receive, holder).await;
    }
    departures.close().await;
    Ok(())
}

/// Every rank sends each part straight to its owner: p − 1 rounds that move n bytes in all. Only
/// for an operation that commutes.
pub async fn pairwise(team: &Team, call: &ReduceScatter) -> Result<()> {
    let ReduceScatter { send, receive, reducer, .. } = call;
    let own = part(call, send, team.rank());
    // In place, the receive buffer holds the parts of others until they have left, and programs
    // count on what lies beyond the result staying as it is.
    let spare = send.aliases(receive).then(|| Buffer::scratch(own.len())).transpose()?;
    let out = spare.as_ref().unwrap_or(receive);
    let mut mine = &own;
    for distance in 1..team.size() {
        let to = team.ahead(distance);
        let sent = team.send(&part(call, send, to), to);
        fold_from(team, team.behind(distance), mine, out, reducer).await?;
        sent.await;
        mine = out;
    }
    receive.copy_from(mine);
    Ok(())
}

/// Leaves in `work` the reduction of one share, the [mirror](Cube::mirror) of this rank's corner.
/// `start` says where each share begins. A guest sends its whole vector to its host instead.
pub(super) async fn halve(
    team: &Team,
    cube: &Cube,
    send: &Buffer,
    work: &Buffer,
    reducer: &Reducer,
    start: impl Fn(usize) -> usize,
) -> Result<()> {
    let bytes = |shares: Range<usize>| start(shares.start)..start(shares.end);
    let mut mine = send;
    if let Seat::HostOf(guest) = cube.seat {
        fold_from(team, guest, mine, work, reducer).await?;
        mine = work;
    }
    for bit in powers_of_two_below(cube.size) {
        let ((kept, given), partner) = (cube.halves(bit), cube.across(bit));
        let sent = team.send(&mine.slice(bytes(given)), partner);
        let (operand, out) = (mine.slice(bytes(kept.clone())), work.slice(bytes(kept)));
        fold_from(team, partner, &operand, &out, reducer).await?;
        sent.await;
        mine = work;
    }
    work.copy_from(mine);
    Ok(())
}

/// A rank's part of a whole vector.
pub(super) fn part(call: &ReduceScatter, whole: &Buffer, rank: usize) -> Buffer {
    whole.slice(start(call, rank)..call.ends[rank])
}

fn start(call: &ReduceScatter, rank: usize) -> usize {
    rank.checked_sub(1).map_or(0, |previous| call.ends[previous])
}
