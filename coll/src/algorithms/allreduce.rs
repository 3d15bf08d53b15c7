//! Reductions to all. Every rank gets the same bits, since each element is either computed once
//! and copied, or computed from the same operands in the same order.

use convoy_core::Result;
use convoy_core::coll::{Allreduce, Team};

use super::{allgather, bcast, reduce, reduce_scatter};
use crate::parts::{Branching, Cube, Seat, Shares, Tree};
use crate::parts::{fold_from, fold_while_sending, powers_of_two_below, segments};

/// log₂ p rounds that each move n bytes, and two more unless p is a power of two.
pub async fn recursive_doubling(team: &Team, call: &Allreduce) -> Result<()> {
    let Allreduce { send, receive, reducer } = call;
    let cube = Cube::new(team);
    let mut mine = send;
    match cube.seat {
        Seat::GuestOf(host) => return as_guest(team, call, host).await,
        Seat::HostOf(guest) => {
            fold_from(team, guest, mine, receive, reducer).await?;
            mine = receive;
        }
        Seat::Alone if cube.size == 1 => receive.copy_from(send),
        Seat::Alone => {}
    }
    for bit in powers_of_two_below(cube.size) {
        let partner = cube.across(bit);
        fold_while_sending(team, team.send(mine, partner), partner, mine, receive, reducer).await?;
        mine = receive;
    }
    if let Seat::HostOf(guest) = cube.seat {
        team.send(receive, guest).await;
    }
    Ok(())
}

/// Up a tree and down again, in the fewest messages: 2(p − 1).
pub async fn tree(team: &Team, call: &Allreduce, branching: Branching) -> Result<()> {
    let tree = Tree::new(team, 0, branching);
    reduce::up(team, &tree, &call.send, &call.receive, &call.reducer).await?;
    bcast::down(team, &call.receive, &tree).await;
    Ok(())
}

/// Rabenseifner's: the ranks halve the vector until each has reduced one share, then double it
/// again. 2 log₂ p rounds that move 2n bytes in all, and 2n more unless p is a power of two.
pub async fn rabenseifner(team: &Team, call: &Allreduce) -> Result<()> {
    let Allreduce { send, receive, reducer } = call;
    let cube = Cube::new(team);
    if let Seat::GuestOf(host) = cube.seat {
        return as_guest(team, call, host).await;
    }
    let shares = Shares::new(send.len(), cube.size, reducer.unit());
    reduce_scatter::halve(team, &cube, send, receive, reducer, |share| shares.start(share)).await?;
    for bit in powers_of_two_below(cube.size).rev() {
        let ((mine, theirs), partner) = (cube.halves(bit), cube.across(bit));
        let (data, into) = (receive.slice(shares.bytes(mine)), receive.slice(shares.bytes(theirs)));
        team.exchange(&data, partner, &into, partner).await;
    }
    if let Seat::HostOf(guest) = cube.seat {
        team.send(receive, guest).await;
    }
    Ok(())
}

/// Shares go around a ring to be reduced, and around again: 2(p − 1) rounds that move 2n bytes.
/// Unless `segment` is 0 it does that over and over with shares of that many bytes, which are then
/// still in the cache for their second lap. Only for an operation that commutes.
pub async fn ring(team: &Team, call: &Allreduce, segment: usize) -> Result<()> {
    let (size, unit) = (team.size(), call.reducer.unit());
    let (next, previous) = (team.ahead(1), team.behind(1));
    if size == 1 {
        call.receive.copy_from(&call.send);
    }
    for bytes in segments(call.send.len(), segment.saturating_mul(size), unit) {
        let shares = Shares::new(bytes.len(), size, unit);
        let (send, receive) = (call.send.slice(bytes.clone()), call.receive.slice(bytes));
        let share = |whole, distance| shares.of(whole, team.behind(distance));
        for lap in 1..size {
            let sent = team.send(&share(if lap == 1 { &send } else { &receive }, lap), next);
            let (mine, out) = (share(&send, lap + 1), share(&receive, lap + 1));
            fold_from(team, previous, &mine, &out, &call.reducer).await?;
            sent.await;
        }
        allgather::circulate(team, Some(next), Some(previous), |it| share(&receive, it)).await;
    }
    Ok(())
}

async fn as_guest(team: &Team, call: &Allreduce, host: usize) -> Result<()> {
    team.send(&call.send, host).await;
    team.receive(&call.receive, host).await;
    Ok(())
}
