//! Scatters.

use convoy_core::Result;
use convoy_core::buffer::Buffer;
use convoy_core::coll::{Scatter, Team};

use crate::parts::{Branching, Tree, Window, bytes_in, packed_in, rank_of};

/// The root sends straight to every rank. The blocks may differ in length.
pub async fn linear(team: &Team, Scatter { send, receive, root }: &Scatter) -> Result<()> {
    deal(team, |rank| send.block(rank), receive, rank_of(*root)).await;
    Ok(())
}

/// ⌈log₂ p⌉ rounds, for blocks of one length.
pub async fn binomial(team: &Team, Scatter { send, receive, root }: &Scatter) -> Result<()> {
    let tree = Tree::new(team, rank_of(*root), Branching::BINOMIAL);
    let each = if tree.parent.is_some() { receive.len() } else { bytes_in(send, 0..1) };
    let held = match tree.parent {
        Some(_) if tree.is_leaf() => receive.clone(),
        _ => Buffer::scratch(tree.span.len() * each)?,
    };
    match tree.parent {
        Some(parent) => team.receive(&held, parent).await,
        None => packed_in(&held, send, tree.span.clone().map(|it| tree.rank_of(it)))
            .for_each(|(block, packed)| packed.copy_from(&block)),
    }
    let place = |number: usize| (number - tree.span.start) * each;
    let mut departures =
        Window::open((tree.subtrees().rev()).map(|(child, span)| {
            team.send(&held.slice(place(span.start)..place(span.end)), child)
        }));
    // In place, the root's block is part of a send buffer, which must not be written.
    let own = if tree.parent.is_some() { held.slice(0..each) } else { send.block(team.rank()) };
    team.keep(&own, receive);
    departures.close().await;
    Ok(())
}

/// The root gives each rank its `block`.
pub(super) async fn deal(
    team: &Team,
    block: impl Fn(usize) -> Buffer,
    receive: &Buffer,
    root: usize,
) {
    if team.rank() != root {
        return team.receive(receive, root).await;
    }
    let others = (1..team.size()).map(|distance| team.ahead(distance));
    let mut departures = Window::open(others.map(|rank| team.send(&block(rank), rank)));
    team.keep(&block(root), receive);
    departures.close().await;
}
