//! Scatters.
//!
//! In the costs, p is the number of ranks. A *block* is the data for one rank.

use convoy_core::Result;
use convoy_core::buffer::Buffer;
use convoy_core::coll::{Scatter, Team};

use crate::parts::{Branching, InFlight, Tree, pack, root_rank, total_block_bytes};

/// The root sends straight to every rank. The blocks may differ in length.
pub async fn linear(team: &Team, Scatter { send, receive, root }: &Scatter) -> Result<()> {
    scatter_blocks(team, |rank| send.block(rank), receive, root_rank(*root)).await
}

/// Scatters blocks of equal length down a binomial tree, in ⌈log₂ p⌉ rounds.
pub async fn binomial(team: &Team, Scatter { send, receive, root }: &Scatter) -> Result<()> {
    let tree = Tree::new(team, root_rank(*root), Branching::BINOMIAL);
    let block_len =
        if tree.parent.is_some() { receive.len() } else { total_block_bytes(send, 0..1) };
    let subtree_data = match tree.parent {
        Some(_) if tree.is_leaf() => receive.clone(),
        _ => receive.scratch_beside(tree.subtree_vranks.len() * block_len)?,
    };
    match tree.parent {
        Some(parent) => team.receive(&subtree_data, parent).await?,
        None => {
            pack(&subtree_data, send, tree.subtree_vranks.clone().map(|it| tree.rank_of_vrank(it)))
        }
    }
    let offset = |vrank: usize| (vrank - tree.subtree_vranks.start) * block_len;
    let mut sends = InFlight::post((tree.subtrees().rev()).map(|(child, subtree_vranks)| {
        team.send(
            &subtree_data.slice(offset(subtree_vranks.start)..offset(subtree_vranks.end)),
            child,
        )
    }));
    // In place, the root's block is part of a send buffer, which must not be written.
    let own = if tree.parent.is_some() {
        subtree_data.slice(0..block_len)
    } else {
        send.block(team.rank())
    };
    team.copy_to_self(&own, receive);
    sends.wait_all().await
}

/// The root gives each rank its `block`.
pub(super) async fn scatter_blocks(
    team: &Team,
    block: impl Fn(usize) -> Buffer,
    receive: &Buffer,
    root: usize,
) -> Result<()> {
    if team.rank() != root {
        return team.receive(receive, root).await;
    }
    let others = (1..team.size()).map(|distance| team.rank_ahead(distance));
    let mut sends = InFlight::post(others.map(|rank| team.send(&block(rank), rank)));
    team.copy_to_self(&block(root), receive);
    sends.wait_all().await
}
