//! Gathers to all. In every algorithm the blocks may differ in length.

use std::ops::Range;

use convoy_core::Result;
use convoy_core::buffer::Buffer;
use convoy_core::coll::{Allgather, Blocks, Team};

use super::{alltoall, bcast};
use crate::parts::{Branching, Cube, Seat, Tree, Window, bytes_in, packed_in, powers_of_two_below};

/// Every rank sends straight to every other: one round, and p(p − 1) messages.
pub async fn direct(team: &Team, Allgather { send, receive }: &Allgather) -> Result<()> {
    let transfers = alltoall::transfers(team, |_| send.clone(), |rank| receive.block(rank));
    let mut transfers = Window::open(transfers);
    team.keep(send, &receive.block(team.rank()));
    transfers.close().await;
    Ok(())
}

/// Rank 0 gathers, and sends the whole to each rank: two rounds, and 2(p − 1) messages.
pub async fn linear(team: &Team, Allgather { send, receive }: &Allgather) -> Result<()> {
    let whole = Joined::new(team, receive)?;
    if team.rank() == 0 {
        let blocks = packed_in(&whole.bytes, receive, 0..team.size()).enumerate().skip(1);
        let mut arrivals = Window::open(blocks.map(|(rank, (_, into))| team.receive(&into, rank)));
        team.keep(send, &whole.of(0..1));
        arrivals.close().await;
    } else {
        team.send(send, 0).await;
    }
    bcast::down(team, &whole.bytes, &Tree::new(team, 0, Branching::Flat)).await;
    whole.deliver(team);
    Ok(())
}

/// ⌈log₂ p⌉ rounds at any size, and a copy at the end.
pub async fn bruck(team: &Team, Allgather { send, receive }: &Allgather) -> Result<()> {
    let size = team.size();
    let nearest = |count| (0..count).map(|distance| team.ahead(distance));
    let known = Buffer::scratch(bytes_in(receive, 0..size))?;
    let end = |count| bytes_in(receive, nearest(count));
    team.keep(send, &known.slice(0..end(1)));
    for distance in powers_of_two_below(size) {
        let count = distance.min(size - distance);
        let data = known.slice(0..end(count));
        let into = known.slice(end(distance)..end(distance + count));
        team.exchange(&data, team.behind(distance), &into, team.ahead(distance)).await;
    }
    packed_in(&known, receive, nearest(size)).for_each(|(block, packed)| block.copy_from(&packed));
    Ok(())
}

/// log₂ p rounds between pairs, and two more unless p is a power of two.
pub async fn recursive_doubling(
    team: &Team,
    Allgather { send, receive }: &Allgather,
) -> Result<()> {
    let (cube, whole) = (Cube::new(team), Joined::new(team, receive)?);
    if let Seat::GuestOf(host) = cube.seat {
        team.send(send, host).await;
        team.receive(&whole.bytes, host).await;
        whole.deliver(team);
        return Ok(());
    }
    team.keep(send, &whole.of(team.rank()..team.rank() + 1));
    if let Seat::HostOf(guest) = cube.seat {
        team.receive(&whole.of(guest..guest + 1), guest).await;
    }
    for bit in powers_of_two_below(cube.size) {
        let face = |first: usize| whole.of(cube.first_at(first)..cube.first_at(first + bit));
        let (mine, partner) = (cube.corner & !(bit - 1), cube.across(bit));
        team.exchange(&face(mine), partner, &face(mine ^ bit), partner).await;
    }
    if let Seat::HostOf(guest) = cube.seat {
        team.send(&whole.bytes, guest).await;
    }
    whole.deliver(team);
    Ok(())
}

/// p − 1 rounds between neighbours, with no scratch memory.
pub async fn ring(team: &Team, Allgather { send, receive }: &Allgather) -> Result<()> {
    team.keep(send, &receive.block(team.rank()));
    let block = |distance| receive.block(team.behind(distance));
    circulate(team, Some(team.ahead(1)), Some(team.behind(1)), block).await;
    Ok(())
}

/// Passes blocks around the ring. `block` gives the one that began that many ranks behind.
pub(super) async fn circulate(
    team: &Team,
    next: Option<usize>,
    previous: Option<usize>,
    block: impl Fn(usize) -> Buffer,
) {
    for distance in 1..team.size() {
        let sent = next.map(|next| team.send(&block(distance - 1), next));
        if let Some(previous) = previous {
            team.receive(&block(distance), previous).await;
        }
        if let Some(sent) = sent {
            sent.await;
        }
    }
}

/// All the blocks end to end: the receive buffer itself where they lie so, or else scratch memory.
struct Joined<'a> {
    bytes: Buffer,
    blocks: &'a Blocks,
}

impl<'a> Joined<'a> {
    fn new(team: &Team, blocks: &'a Blocks) -> Result<Self> {
        let len = bytes_in(blocks, 0..team.size());
        let bytes = match blocks {
            Blocks::Even { whole, .. } => whole.slice(0..len),
            Blocks::Listed(_) => Buffer::scratch(len)?,
        };
        Ok(Self { bytes, blocks })
    }

    fn of(&self, ranks: Range<usize>) -> Buffer {
        self.bytes.slice(bytes_in(self.blocks, 0..ranks.start)..bytes_in(self.blocks, 0..ranks.end))
    }

    fn deliver(&self, team: &Team) {
        if let Blocks::Listed(_) = self.blocks {
            packed_in(&self.bytes, self.blocks, 0..team.size())
                .for_each(|(block, packed)| block.copy_from(&packed));
        }
    }
}
