//! Gathers.

use convoy_core::Result;
use convoy_core::buffer::Buffer;
use convoy_core::coll::{Gather, Team};

use crate::parts::{Branching, Tree, Window, bytes_in, packed_in, rank_of};

/// Every rank sends straight to the root. The blocks may differ in length.
pub async fn linear(team: &Team, Gather { send, receive, root }: &Gather) -> Result<()> {
    let root = rank_of(*root);
    if team.rank() != root {
        team.send(send, root).await;
        return Ok(());
    }
    let others = (1..team.size()).map(|distance| team.ahead(distance));
    let mut arrivals = Window::open(others.map(|rank| team.receive(&receive.block(rank), rank)));
    team.keep(send, &receive.block(root));
    arrivals.close().await;
    Ok(())
}

/// ⌈log₂ p⌉ rounds, for blocks of one length.
pub async fn binomial(team: &Team, Gather { send, receive, root }: &Gather) -> Result<()> {
    let tree = Tree::new(team, rank_of(*root), Branching::BINOMIAL);
    let each = if tree.parent.is_some() { send.len() } else { bytes_in(receive, 0..1) };
    let gathered = match tree.parent {
        Some(_) if tree.is_leaf() => send.clone(),
        _ => Buffer::scratch(tree.span.len() * each)?,
    };
    let place = |number: usize| (number - tree.span.start) * each;
    let mut arrivals = Window::open(tree.subtrees().map(|(child, span)| {
        team.receive(&gathered.slice(place(span.start)..place(span.end)), child)
    }));
    team.keep(send, &gathered.slice(0..each));
    arrivals.close().await;
    match tree.parent {
        Some(parent) => team.send(&gathered, parent).await,
        None => packed_in(&gathered, receive, tree.span.clone().map(|it| tree.rank_of(it)))
            .for_each(|(block, packed)| block.copy_from(&packed)),
    }
    Ok(())
}
