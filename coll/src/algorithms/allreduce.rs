//! Allreduce. Every rank gets the same bits, since each element is either computed once and copied,
//! or computed from the same operands in the same order.
//!
//! In the costs, p is the number of ranks and n is the length of the whole vector in bytes. A
//! [`Hypercube`] has a power of two of vertices. Each *extra* rank beyond that number is paired
//! with a *proxy* rank, which acts for it.

use convoy_core::Result;
use convoy_core::coll::{Allreduce, Team};

use super::{allgather, bcast, reduce, reduce_scatter, ring};
use crate::parts::{Branching, Chunks, Hypercube, Role, Tree};
use crate::parts::{powers_of_two_below, receive_and_reduce, reduce_while_sending};

/// Takes log₂ p rounds that each move n bytes, and two more unless p is a power of two (Thakur and
/// others, 2005).
pub async fn recursive_doubling(team: &Team, call: &Allreduce) -> Result<()> {
    let Allreduce { send, receive, reducer } = call;
    let cube = Hypercube::new(team);
    let mut mine = send;
    match cube.role {
        Role::Extra { proxy } => return delegate_to_proxy(team, call, proxy).await,
        Role::Proxy { extra } => {
            receive_and_reduce(team, extra, mine, receive, reducer).await?;
            mine = receive;
        }
        Role::Unpaired if cube.vertex_count == 1 => receive.copy_from(send),
        Role::Unpaired => {}
    }
    for bit in powers_of_two_below(cube.vertex_count) {
        let partner = cube.partner(bit);
        reduce_while_sending(team, team.send(mine, partner), partner, mine, receive, reducer)
            .await?;
        mine = receive;
    }
    if let Role::Proxy { extra } = cube.role {
        team.send(receive, extra).await?;
    }
    Ok(())
}

/// Reduces up a tree and broadcasts down it, which takes the fewest messages: 2(p − 1).
pub async fn tree(team: &Team, call: &Allreduce, branching: Branching) -> Result<()> {
    let tree = Tree::new(team, 0, branching);
    reduce::up_tree(team, &tree, &call.send, &call.receive, &call.reducer).await?;
    bcast::down_tree(team, &call.receive, &tree).await
}

/// The ranks halve the vector until each has reduced one chunk, and then double it again. That
/// takes 2 log₂ p rounds which move 2n bytes in all, and 2n more unless p is a power of two
/// (Rabenseifner, 2004).
pub async fn rabenseifner(team: &Team, call: &Allreduce) -> Result<()> {
    let Allreduce { send, receive, reducer } = call;
    let cube = Hypercube::new(team);
    if let Role::Extra { proxy } = cube.role {
        return delegate_to_proxy(team, call, proxy).await;
    }
    let chunks = Chunks::new(send.len(), cube.vertex_count, reducer.unit());
    reduce_scatter::recursive_halving(team, &cube, send, receive, reducer, |chunk| {
        chunks.start(chunk)
    })
    .await?;
    for bit in powers_of_two_below(cube.vertex_count).rev() {
        let ((mine, theirs), partner) = (cube.kept_and_given_chunks(bit), cube.partner(bit));
        let (data, into) =
            (receive.slice(chunks.byte_range(mine)), receive.slice(chunks.byte_range(theirs)));
        team.exchange(&data, partner, &into, partner).await?;
    }
    if let Role::Proxy { extra } = cube.role {
        team.send(receive, extra).await?;
    }
    Ok(())
}

/// Chunks go once around a ring to be reduced, and once more to be copied. That takes 2(p − 1)
/// rounds which move 2n bytes (Patarasuk and Yuan, 2009). The operation must commute.
pub async fn ring(team: &Team, Allreduce { send, receive, reducer }: &Allreduce) -> Result<()> {
    let (next, previous) = (team.rank_ahead(1), team.rank_behind(1));
    if team.size() == 1 {
        receive.copy_from(send);
    }
    let chunks = Chunks::new(send.len(), team.size(), reducer.unit());
    let chunk = |whole, distance| chunks.slice(whole, team.rank_behind(distance));
    for step in 1..team.size() {
        let sent = team.send(&chunk(if step == 1 { send } else { receive }, step), next);
        let (mine, out) = (chunk(send, step + 1), chunk(receive, step + 1));
        receive_and_reduce(team, previous, &mine, &out, reducer).await?;
        sent.await?;
    }
    allgather::pass_around_ring(team, Some(next), Some(previous), |it| chunk(receive, it)).await
}

/// Works as [`ring`] does, with each chunk pipelined in segments.
pub async fn segmented_ring(team: &Team, call: &Allreduce, segment_size: usize) -> Result<()> {
    let Allreduce { send, receive, reducer } = call;
    let chunks = Chunks::new(send.len(), team.size(), reducer.unit());
    let bytes = |rank| chunks.byte_range(rank..rank + 1);
    ring::reduce_scatter(team, send, receive, reducer, bytes, segment_size).await?;
    ring::allgather(team, |rank| chunks.slice(receive, rank), segment_size).await
}

/// An extra rank sends its data to its proxy, and receives the result from it.
async fn delegate_to_proxy(team: &Team, call: &Allreduce, proxy: usize) -> Result<()> {
    team.send(&call.send, proxy).await?;
    team.receive(&call.receive, proxy).await
}
