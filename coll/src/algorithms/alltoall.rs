//! Alltoall, Alltoallv and Alltoallw.
//!
//! In the costs, p is the number of ranks. A *block* is the data that one rank sends to one other.

use convoy_core::Result;
use convoy_core::buffer::Buffer;
use convoy_core::coll::{Alltoall, Blocks, Team, Transfer};

use crate::parts::{InFlight, pack, powers_of_two_below, total_block_bytes, unpack};

/// Every rank sends straight to every other, and exchanges with 32 ranks at a time. The blocks may
/// differ in length.
pub async fn linear(team: &Team, call: &Alltoall) -> Result<()> {
    exchange_blocks(team, call, 32).await
}

/// Exchanges with one rank at a time, so that long blocks do not compete for the network (Thakur
/// and others, 2005).
pub async fn pairwise(team: &Team, call: &Alltoall) -> Result<()> {
    exchange_blocks(team, call, 1).await
}

/// Takes ⌈log₂ p⌉ rounds that each move half of the blocks, which must all have the same length. A
/// block travels 2ᵏ ranks ahead in round k if that bit is set in the distance that it has to go
/// (Bruck and others, 1997).
pub async fn bruck(team: &Team, Alltoall { send, receive }: &Alltoall) -> Result<()> {
    let (size, each) = (team.size(), total_block_bytes(receive, 0..1));
    let rotated = Blocks::Uniform { whole: Buffer::scratch(size * each)?, each };
    let (outgoing, incoming) =
        (Buffer::scratch(size / 2 * each)?, Buffer::scratch(size / 2 * each)?);
    for distance in 0..size {
        let block = send.as_ref().unwrap_or(receive).block(team.rank_ahead(distance));
        team.copy_to_self(&block, &rotated.block(distance));
    }
    for bit in powers_of_two_below(size) {
        let moving = || (bit..size).filter(move |distance| distance & bit != 0);
        let len = moving().count() * each;
        let (data, into) = (outgoing.slice(0..len), incoming.slice(0..len));
        pack(&data, &rotated, moving());
        team.exchange(&data, team.rank_ahead(bit), &into, team.rank_behind(bit)).await?;
        unpack(&into, &rotated, moving());
    }
    for distance in 0..size {
        receive.block(team.rank_behind(distance)).copy_from(&rotated.block(distance));
    }
    Ok(())
}

async fn exchange_blocks(team: &Team, call: &Alltoall, ranks_at_a_time: usize) -> Result<()> {
    let Alltoall { send: Some(send), receive } = call else {
        return in_place(team, &call.receive).await;
    };
    let transfers = post_transfers(team, |rank| send.block(rank), |rank| receive.block(rank));
    let mut transfers = InFlight::post_up_to(2 * ranks_at_a_time, transfers);
    team.copy_to_self(&send.block(team.rank()), &receive.block(team.rank()));
    transfers.wait_all().await
}

/// In round k, two ranks whose sum is k, modulo p, swap their blocks. This needs scratch memory for
/// one block.
async fn in_place(team: &Team, blocks: &Blocks) -> Result<()> {
    for round in 0..team.size() {
        let partner = (round + team.size() - team.rank()) % team.size();
        let block = blocks.block(partner);
        if partner != team.rank() && !block.is_empty() {
            team.exchange(&block.duplicate_beside()?, partner, &block, partner).await?;
        }
    }
    Ok(())
}

/// Posts a send to each other rank and a receive from each, the nearest first, so that no rank is
/// everybody's first target. Empty blocks, which are most of a sparse exchange, are not sent.
#[inline(always)]
pub(super) fn post_transfers<'a>(
    team: &'a Team,
    data: impl Fn(usize) -> Buffer,
    into: impl Fn(usize) -> Buffer,
) -> impl Iterator<Item = Transfer<'a>> {
    (2..2 * team.size()).filter_map(move |step| {
        if step % 2 == 0 {
            let to = team.rank_ahead(step / 2);
            let data = data(to);
            (!data.is_empty()).then(|| team.send(&data, to))
        } else {
            let from = team.rank_behind(step / 2);
            let into = into(from);
            (!into.is_empty()).then(|| team.receive(&into, from))
        }
    })
}
