//! Splits each collective into steps inside the hosts, and one step among the hosts' leaders. Each
//! step is a whole collective, and is run by the module that was selected for it at its level.
//!
//! A rank goes on to its next step even when one has failed, since a module may count on every
//! rank beginning each [ordered](Team::is_begun_by_all_in_order) call. The failure has revoked the operation by
//! then, so the later steps fail too and nobody takes their data for a result.

use convoy_core::Result;
use convoy_core::buffer::Buffer;
use convoy_core::coll::{Allgather, Allreduce, Bcast, Blocks, Call, Gather, Reduce, Root, Team};
use convoy_core::op::Reducer;

use super::levels::{Levels, Teams};
use crate::algorithms::plain;
use crate::parts::{blocks_with_packed_slices, root_rank, total_block_bytes, unpack};

/// A byte is reduced to each leader and broadcast again, which takes fewer messages than two
/// barriers would. `reducer` may be any operation that accepts bytes.
pub async fn barrier(team: &Team, levels: &Levels, reducer: Reducer) -> Result<()> {
    let Teams { host, leader_rank, leaders } = levels.teams_for_root(team, 0);
    let (byte, root) = (Buffer::of_value(0_u8), Root::Rank(leader_rank));
    let fan_in = Reduce { send: byte.clone(), receive: byte.clone(), reducer, root };
    let mut result = run_step(&host, Call::Reduce(fan_in)).await;
    if let Some(leaders) = leaders {
        result = result.and(run_step(&leaders, Call::Barrier).await);
    }
    result.and(run_step(&host, Call::Bcast(Bcast { data: byte, root })).await)
}

pub async fn bcast(team: &Team, levels: &Levels, Bcast { data, root }: Bcast) -> Result<()> {
    let Teams { host, leader_rank, leaders } = levels.teams_for_root(team, root_rank(root));
    let mut result = Ok(());
    if let Some(leaders) = leaders {
        let root = Root::Rank(levels.host_of(team, root_rank(root)));
        result = run_step(&leaders, Call::Bcast(Bcast { data: data.clone(), root })).await;
    }
    result.and(run_step(&host, Call::Bcast(Bcast { data, root: Root::Rank(leader_rank) })).await)
}

pub async fn reduce(team: &Team, levels: &Levels, call: Reduce) -> Result<()> {
    let root = root_rank(call.root);
    let Teams { host, leader_rank, leaders } = levels.teams_for_root(team, root);
    let partial = match leaders {
        Some(_) if team.rank() != root => Buffer::scratch(call.send.len()),
        _ => Ok(call.receive),
    };
    // A step does not touch its buffers if the operation has already been revoked.
    let partial =
        partial.inspect_err(|error| team.revoke_operation(error)).unwrap_or(Buffer::EMPTY);
    let local = Reduce { receive: partial.clone(), root: Root::Rank(leader_rank), ..call };
    let result = run_step(&host, Call::Reduce(local.clone())).await;
    let Some(leaders) = leaders else { return result };
    let global = Reduce { send: partial, root: Root::Rank(levels.host_of(team, root)), ..local };
    result.and(run_step(&leaders, Call::Reduce(global)).await)
}

pub async fn allreduce(team: &Team, levels: &Levels, call: Allreduce) -> Result<()> {
    let Teams { host, leader_rank, leaders } = levels.teams_for_root(team, 0);
    let (Allreduce { send, receive, reducer }, root) = (call.clone(), Root::Rank(leader_rank));
    let mut result = run_step(&host, Call::Reduce(Reduce { send, receive, reducer, root })).await;
    let data = call.receive.clone();
    if let Some(leaders) = leaders {
        let in_place = Allreduce { send: data.clone(), ..call };
        result = result.and(run_step(&leaders, Call::Allreduce(in_place)).await);
    }
    result.and(run_step(&host, Call::Bcast(Bcast { data, root })).await)
}

/// The blocks travel packed, host by host, and each rank then puts them in their places.
pub async fn allgather(team: &Team, levels: &Levels, call: Allgather) -> Result<()> {
    let Teams { host, leader_rank, leaders } = levels.teams_for_root(team, 0);
    let (blocks, root, ranks) =
        (&call.receive, Root::Rank(leader_rank), levels.ranks_by_host(team));
    let len = total_block_bytes(blocks, 0..team.size());
    let (packed, host) = match blocks {
        Blocks::Uniform { whole, .. } if levels.is_block_mapped() => (whole.slice(0..len), host),
        // A rank whose allocation fails returns without beginning the steps.
        _ => (Buffer::scratch(len)?, host.not_begun_by_all()),
    };
    let mut gather = Gather { send: call.send, receive: Blocks::NONE, root };
    let result = if let Some(leaders) = leaders {
        let host_slices = ranks.iter().scan(0, |end, ranks| {
            let start =
                std::mem::replace(end, *end + total_block_bytes(blocks, ranks.iter().copied()));
            Some(packed.slice(start..*end))
        });
        let receive = Blocks::Separate(host_slices.collect());
        let send = receive.block(levels.own_host_index());
        let places = blocks_with_packed_slices(
            &send,
            blocks,
            ranks[levels.own_host_index()].iter().copied(),
        );
        gather.receive = Blocks::Separate(places.map(|(_, place)| place).collect());
        let gathered = run_step(&host, Call::Gatherv(gather)).await;
        gathered.and(run_step(&leaders, Call::Allgatherv(Allgather { send, receive })).await)
    } else {
        run_step(&host, Call::Gatherv(gather)).await
    };
    result.and(run_step(&host, Call::Bcast(Bcast { data: packed.clone(), root })).await)?;
    unpack(&packed, blocks, ranks.into_iter().flatten());
    Ok(())
}

/// Runs a whole collective on the team of one level.
async fn run_step(level: &Team, call: Call) -> Result<()> {
    // The parameter `coll` may leave no component that takes the step.
    let task =
        level.start_step(&call).or_else(|error| plain::start(level.clone(), &call).or(Err(error)));
    task?.await
}
