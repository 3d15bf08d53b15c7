//! Broadcasts.

use convoy_core::Result;
use convoy_core::buffer::Buffer;
use convoy_core::coll::Team;

use super::allgather;
use crate::parts::{Branching, Shares, Tree, Window, segments};

/// ⌈log₂ p⌉ rounds.
pub async fn binomial(team: &Team, data: &Buffer, root: usize) -> Result<()> {
    tree(team, data, root, Branching::BINOMIAL, 0).await
}

/// Down a tree. Unless `segment` is 0, a rank passes on that many bytes while more arrive.
pub async fn tree(
    team: &Team,
    data: &Buffer,
    root: usize,
    branching: Branching,
    segment: usize,
) -> Result<()> {
    let tree = Tree::new(team, root, branching);
    if segment == 0 || segment >= data.len() {
        down(team, data, &tree).await;
        return Ok(());
    }
    let pieces = || segments(data.len(), segment, 1).map(|bytes| data.slice(bytes));
    let mut arrivals = Window::open(pieces().map_while(|it| Some(team.receive(&it, tree.parent?))));
    for piece in pieces() {
        arrivals.slide().await;
        pass_on(team, &piece, &tree).await;
    }
    Ok(())
}

/// Scatters down a binomial tree and gathers around a ring, so that no rank sends over 2n bytes.
pub async fn scatter_allgather(team: &Team, data: &Buffer, root: usize) -> Result<()> {
    let tree = Tree::new(team, root, Branching::BINOMIAL);
    let shares = Shares::new(data.len(), team.size(), 1);
    if let Some(parent) = tree.parent {
        team.receive(&data.slice(shares.bytes(tree.span.clone())), parent).await;
    }
    for (child, span) in tree.subtrees().rev() {
        team.send(&data.slice(shares.bytes(span)), child).await;
    }
    // The root's buffer may be read-only, and it lacks nothing.
    let share =
        |distance| shares.of(data, (tree.span.start + team.size() - distance) % team.size());
    let (next, previous) = (team.ahead(1), team.behind(1));
    let (to, from) = ((next != root).then_some(next), tree.parent.map(|_| previous));
    allgather::circulate(team, to, from, share).await;
    Ok(())
}

pub(crate) async fn down(team: &Team, data: &Buffer, tree: &Tree) {
    if let Some(parent) = tree.parent {
        team.receive(data, parent).await;
    }
    if !tree.is_leaf() {
        pass_on(team, data, tree).await;
    }
}

async fn pass_on(team: &Team, data: &Buffer, tree: &Tree) {
    Window::open(tree.children().rev().map(|child| team.send(data, child))).close().await;
}
