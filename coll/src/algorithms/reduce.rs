//! Reductions to one rank.
//!
//! In the costs, p is the number of ranks and n is the length of the whole vector in bytes. A
//! [`Hypercube`] has a power of two of vertices. Each *extra* rank beyond that number is paired
//! with a *proxy* rank, which acts for it.

use convoy_core::Result;
use convoy_core::buffer::Buffer;
use convoy_core::coll::{Reduce, Team};
use convoy_core::op::Reducer;

use super::reduce_scatter;
use crate::parts::{Branching, Chunks, Hypercube, Role, Tree};
use crate::parts::{powers_of_two_below, receive_and_reduce, root_rank, segment_ranges};

/// Reduces up a tree, `segment_size` bytes at a time unless that is 0.
pub async fn tree(
    team: &Team,
    call: &Reduce,
    branching: Branching,
    segment_size: usize,
) -> Result<()> {
    let Reduce { send, receive, reducer, root } = call;
    let root = root_rank(*root);
    // Only a tree whose top is rank 0 keeps the order of the ranks.
    let top = if reducer.commutes() { root } else { 0 };
    let tree = Tree::new(team, top, branching);
    let work = match team.rank() {
        rank if rank == root => receive.clone(),
        rank if rank == top => send.scratch_beside(send.len())?,
        _ if tree.is_leaf() => Buffer::EMPTY,
        _ => send.scratch_beside(
            segment_ranges(send.len(), segment_size, reducer.unit()).next().map_or(0, |it| it.end),
        )?,
    };
    for bytes in segment_ranges(send.len(), segment_size, reducer.unit()) {
        // A rank that only passes segments on uses the same memory for each.
        let work_range =
            if work.len() >= send.len() { bytes.clone() } else { 0..bytes.len().min(work.len()) };
        up_tree(team, &tree, &send.slice(bytes), &work.slice(work_range), reducer).await?;
    }
    match team.rank() {
        _ if top == root => {}
        rank if rank == top => team.send(&work, root).await?,
        rank if rank == root => team.receive(receive, top).await?,
        _ => {}
    }
    Ok(())
}

/// The ranks halve the vector until each has reduced one chunk, and the root gathers the chunks. No
/// rank moves much over 2n bytes (Rabenseifner, 2004).
pub async fn rabenseifner(team: &Team, call: &Reduce) -> Result<()> {
    let Reduce { send, receive, reducer, root } = call;
    let root = root_rank(*root);
    let cube = Hypercube::with_vertex_for(team, root);
    if let Role::Extra { proxy } = cube.role {
        return team.send(send, proxy).await;
    }
    let work = if team.rank() == root { receive.clone() } else { send.scratch_beside(send.len())? };
    let chunks = Chunks::new(send.len(), cube.vertex_count, reducer.unit());
    reduce_scatter::recursive_halving(team, &cube, send, &work, reducer, |chunk| {
        chunks.start(chunk)
    })
    .await?;
    for bit in powers_of_two_below(cube.vertex_count).rev() {
        let (mine, theirs) = cube.kept_and_given_chunks(bit);
        if (cube.vertex ^ cube.vertex_of(root)) & bit != 0 {
            team.send(&work.slice(chunks.byte_range(mine)), cube.partner(bit)).await?;
            break;
        }
        team.receive(&work.slice(chunks.byte_range(theirs)), cube.partner(bit)).await?;
    }
    Ok(())
}

/// Reduces into `work` at the top of a tree. The other inner ranks use their `work` as scratch
/// memory, and a leaf needs none.
pub(super) async fn up_tree(
    team: &Team,
    tree: &Tree,
    send: &Buffer,
    work: &Buffer,
    reducer: &Reducer,
) -> Result<()> {
    let mut mine = send;
    for child in tree.children() {
        receive_and_reduce(team, child, mine, work, reducer).await?;
        mine = work;
    }
    match tree.parent {
        Some(parent) => team.send(mine, parent).await?,
        None => work.copy_from(mine),
    }
    Ok(())
}

/// Reduces up a binomial tree into new memory, which at rank 0 holds the result.
pub(super) async fn to_rank_zero(team: &Team, send: &Buffer, reducer: &Reducer) -> Result<Buffer> {
    let tree = Tree::new(team, 0, Branching::BINOMIAL);
    let only_sends = tree.is_leaf() && tree.parent.is_some();
    let work = send.scratch_beside(if only_sends { 0 } else { send.len() })?;
    up_tree(team, &tree, send, &work, reducer).await?;
    Ok(work)
}
