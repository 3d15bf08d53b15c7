//! Barriers.

use convoy_core::Result;
use convoy_core::buffer::Buffer;
use convoy_core::coll::Team;

use super::bcast;
use crate::parts::{Branching, Cube, Seat, Tree, Window, powers_of_two_below};

/// ⌈log₂ p⌉ rounds, in each of which every rank signals one other.
pub async fn dissemination(team: &Team) -> Result<()> {
    for distance in powers_of_two_below(team.size()) {
        team.signal_and_await(team.ahead(distance), team.behind(distance)).await;
    }
    Ok(())
}

/// log₂ p rounds between pairs, which suits TCP, and two more unless p is a power of two.
pub async fn recursive_doubling(team: &Team) -> Result<()> {
    let cube = Cube::new(team);
    match cube.seat {
        Seat::GuestOf(host) => {
            team.signal_and_await(host, host).await;
            return Ok(());
        }
        Seat::HostOf(guest) => team.receive(&Buffer::EMPTY, guest).await,
        Seat::Alone => {}
    }
    for bit in powers_of_two_below(cube.size) {
        team.signal_and_await(cube.across(bit), cube.across(bit)).await;
    }
    if let Seat::HostOf(guest) = cube.seat {
        team.send(&Buffer::EMPTY, guest).await;
    }
    Ok(())
}

/// Up a tree and down again, in the fewest messages: 2(p − 1).
pub async fn tree(team: &Team, branching: Branching) -> Result<()> {
    let tree = Tree::new(team, 0, branching);
    fan_in(team, &tree).await;
    bcast::down(team, &Buffer::EMPTY, &tree).await;
    Ok(())
}

/// The root leaves when every rank has entered.
pub(crate) async fn fan_in(team: &Team, tree: &Tree) {
    Window::open(tree.children().map(|child| team.receive(&Buffer::EMPTY, child))).close().await;
    if let Some(parent) = tree.parent {
        team.send(&Buffer::EMPTY, parent).await;
    }
}
