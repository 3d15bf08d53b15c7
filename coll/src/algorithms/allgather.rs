//! Allgather and Allgatherv. In every algorithm the blocks may differ in length.
//!
//! In the costs, p is the number of ranks. A *block* is the data of one rank. A [`Hypercube`] has a
//! power of two of vertices. Each *extra* rank beyond that number is paired with a *proxy* rank,
//! which acts for it.

use std::ops::Range;

use convoy_core::Result;
use convoy_core::buffer::Buffer;
use convoy_core::coll::{Allgather, Blocks, Team};

use super::{alltoall, bcast, ring};
use crate::parts::{
    Branching, Hypercube, InFlight, Role, Tree, blocks_with_packed_slices, powers_of_two_below,
    total_block_bytes, unpack,
};

/// Every rank sends straight to every other, in one round of p(p − 1) messages.
pub async fn direct(team: &Team, Allgather { send, receive }: &Allgather) -> Result<()> {
    let transfers = alltoall::post_transfers(team, |_| send.clone(), |rank| receive.block(rank));
    let mut transfers = InFlight::post(transfers);
    team.copy_to_self(send, &receive.block(team.rank()));
    transfers.wait_all().await
}

/// Rank 0 gathers the blocks and sends all of them to each rank, in two rounds and 2(p − 1)
/// messages.
pub async fn linear(team: &Team, Allgather { send, receive }: &Allgather) -> Result<()> {
    let whole = PackedBlocks::new(team, receive)?;
    if team.rank() == 0 {
        let blocks =
            blocks_with_packed_slices(&whole.bytes, receive, 0..team.size()).enumerate().skip(1);
        let mut receives =
            InFlight::post(blocks.map(|(rank, (_, into))| team.receive(&into, rank)));
        team.copy_to_self(send, &whole.slice_for_ranks(0..1));
        receives.wait_all().await?;
    } else {
        team.send(send, 0).await?;
    }
    bcast::down_tree(team, &whole.bytes, &Tree::new(team, 0, Branching::Flat)).await?;
    whole.unpack(team);
    Ok(())
}

/// Takes ⌈log₂ p⌉ rounds at any size, and one copy at the end (Bruck and others, 1997).
pub async fn bruck(team: &Team, Allgather { send, receive }: &Allgather) -> Result<()> {
    let size = team.size();
    let nearest = |count| (0..count).map(|distance| team.rank_ahead(distance));
    let gathered = send.scratch_beside(total_block_bytes(receive, 0..size))?;
    let end = |count| total_block_bytes(receive, nearest(count));
    team.copy_to_self(send, &gathered.slice(0..end(1)));
    for distance in powers_of_two_below(size) {
        let count = distance.min(size - distance);
        let data = gathered.slice(0..end(count));
        let into = gathered.slice(end(distance)..end(distance + count));
        team.exchange(&data, team.rank_behind(distance), &into, team.rank_ahead(distance)).await?;
    }
    unpack(&gathered, receive, nearest(size));
    Ok(())
}

/// Takes log₂ p rounds between pairs, and two more unless p is a power of two (Thakur and others,
/// 2005).
pub async fn recursive_doubling(
    team: &Team,
    Allgather { send, receive }: &Allgather,
) -> Result<()> {
    let (cube, whole) = (Hypercube::new(team), PackedBlocks::new(team, receive)?);
    if let Role::Extra { proxy } = cube.role {
        team.send(send, proxy).await?;
        team.receive(&whole.bytes, proxy).await?;
        whole.unpack(team);
        return Ok(());
    }
    team.copy_to_self(send, &whole.slice_for_ranks(team.rank()..team.rank() + 1));
    if let Role::Proxy { extra } = cube.role {
        team.receive(&whole.slice_for_ranks(extra..extra + 1), extra).await?;
    }
    for bit in powers_of_two_below(cube.vertex_count) {
        let subcube = |first: usize| {
            whole.slice_for_ranks(cube.first_rank_at(first)..cube.first_rank_at(first + bit))
        };
        let (mine, partner) = (cube.vertex & !(bit - 1), cube.partner(bit));
        team.exchange(&subcube(mine), partner, &subcube(mine ^ bit), partner).await?;
    }
    if let Role::Proxy { extra } = cube.role {
        team.send(&whole.bytes, extra).await?;
    }
    whole.unpack(team);
    Ok(())
}

/// Takes p − 1 rounds between neighbours, and no scratch memory (Thakur and others, 2005).
pub async fn ring(team: &Team, Allgather { send, receive }: &Allgather) -> Result<()> {
    team.copy_to_self(send, &receive.block(team.rank()));
    let block = |distance| receive.block(team.rank_behind(distance));
    pass_around_ring(team, Some(team.rank_ahead(1)), Some(team.rank_behind(1)), block).await
}

/// Works as [`ring`] does, with each block pipelined in segments.
pub async fn segmented_ring(team: &Team, call: &Allgather, segment_size: usize) -> Result<()> {
    team.copy_to_self(&call.send, &call.receive.block(team.rank()));
    ring::allgather(team, |rank| call.receive.block(rank), segment_size).await
}

/// Passes blocks around the ring of ranks. `block(k)` is the block that started at this rank minus
/// k, modulo p.
pub(super) async fn pass_around_ring(
    team: &Team,
    next: Option<usize>,
    previous: Option<usize>,
    block: impl Fn(usize) -> Buffer,
) -> Result<()> {
    for distance in 1..team.size() {
        let sent = next.map(|next| team.send(&block(distance - 1), next));
        if let Some(previous) = previous {
            team.receive(&block(distance), previous).await?;
        }
        if let Some(sent) = sent {
            sent.await?;
        }
    }
    Ok(())
}

/// All the blocks, packed end to end. This is the receive buffer itself if that has this layout,
/// and otherwise scratch memory.
struct PackedBlocks<'a> {
    bytes: Buffer,
    blocks: &'a Blocks,
}

impl<'a> PackedBlocks<'a> {
    fn new(team: &Team, blocks: &'a Blocks) -> Result<Self> {
        let len = total_block_bytes(blocks, 0..team.size());
        let bytes = match blocks {
            Blocks::Uniform { whole, .. } => whole.slice(0..len),
            Blocks::Separate(_) => blocks.block(team.rank()).scratch_beside(len)?,
        };
        Ok(Self { bytes, blocks })
    }

    fn slice_for_ranks(&self, ranks: Range<usize>) -> Buffer {
        self.bytes.slice(
            total_block_bytes(self.blocks, 0..ranks.start)
                ..total_block_bytes(self.blocks, 0..ranks.end),
        )
    }

    fn unpack(&self, team: &Team) {
        if let Blocks::Separate(_) = self.blocks {
            unpack(&self.bytes, self.blocks, 0..team.size());
        }
    }
}
