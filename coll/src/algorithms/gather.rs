//! Gathers.
//!
//! In the costs, p is the number of ranks. A *block* is the data of one rank.

use convoy_core::Result;
use convoy_core::coll::{Gather, Team};

use crate::parts::{Branching, InFlight, Tree, root_rank, total_block_bytes, unpack};

/// Every rank sends straight to the root. The blocks may differ in length.
pub async fn linear(team: &Team, Gather { send, receive, root }: &Gather) -> Result<()> {
    let root = root_rank(*root);
    if team.rank() != root {
        return team.send(send, root).await;
    }
    let others = (1..team.size()).map(|distance| team.rank_ahead(distance));
    let mut receives = InFlight::post(others.map(|rank| team.receive(&receive.block(rank), rank)));
    team.copy_to_self(send, &receive.block(root));
    receives.wait_all().await
}

/// Gathers blocks of equal length up a binomial tree, in ⌈log₂ p⌉ rounds.
pub async fn binomial(team: &Team, Gather { send, receive, root }: &Gather) -> Result<()> {
    let tree = Tree::new(team, root_rank(*root), Branching::BINOMIAL);
    let block_len =
        if tree.parent.is_some() { send.len() } else { total_block_bytes(receive, 0..1) };
    let gathered = match tree.parent {
        Some(_) if tree.is_leaf() => send.clone(),
        _ => send.scratch_beside(tree.subtree_vranks.len() * block_len)?,
    };
    let offset = |vrank: usize| (vrank - tree.subtree_vranks.start) * block_len;
    let mut receives = InFlight::post(tree.subtrees().map(|(child, subtree_vranks)| {
        team.receive(
            &gathered.slice(offset(subtree_vranks.start)..offset(subtree_vranks.end)),
            child,
        )
    }));
    team.copy_to_self(send, &gathered.slice(0..block_len));
    receives.wait_all().await?;
    match tree.parent {
        Some(parent) => team.send(&gathered, parent).await?,
        None => {
            unpack(&gathered, receive, tree.subtree_vranks.clone().map(|it| tree.rank_of_vrank(it)))
        }
    }
    Ok(())
}
