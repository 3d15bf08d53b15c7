//! The collectives on one vector: barrier, broadcast and the reductions. A long vector flows
//! through the levels in segments.

use convoy_core::buffer::Buffer;
use convoy_core::coll::{Allreduce, Bcast, Blocks, Call, Reduce, ReduceScatter, Scatter};
use convoy_core::op::Reducer;

use super::operation::Operation;
use crate::algorithms::reduce_scatter::part_for_rank;
use crate::parts::{consecutive_blocks, pack, root_rank, segment_ranges};

/// A byte is reduced to each leader and broadcast again, which takes fewer messages than two
/// barriers would. `reducer` may be any operation that accepts bytes.
pub async fn barrier(operation: &Operation<'_>, reducer: Reducer) {
    let (byte, root) = (Buffer::of_value(0_u8), operation.local_root);
    let fan_in = Reduce { send: byte.clone(), receive: byte.clone(), reducer, root };
    operation.before(Call::Reduce(fan_in)).await;
    operation.end_steps_before().await;
    operation.between_hosts(|| Call::Barrier).await;
    operation.after(Call::Bcast(Bcast { data: byte, root })).await;
}

pub async fn bcast(operation: &Operation<'_>, data: &Buffer, segment_size: usize) {
    let step = |bytes, root| Call::Bcast(Bcast { data: data.slice(bytes), root });
    operation
        .pipeline(
            segment_ranges(data.len(), segment_size, 1),
            |_| None,
            |bytes| step(bytes, operation.root_host),
            |bytes| Some(step(bytes, operation.local_root)),
        )
        .await;
}

pub async fn reduce(operation: &Operation<'_>, call: &Reduce, segment_size: usize) {
    let Reduce { send, reducer, .. } = call;
    let partial = match operation.team.rank() == root_rank(call.root) {
        true => call.receive.clone(),
        false => operation.scratch_beside(send, if operation.is_leader() { send.len() } else { 0 }),
    };
    let step = |send: &Buffer, bytes: std::ops::Range<usize>, root| {
        let receive =
            if operation.is_leader() { partial.slice(bytes.clone()) } else { Buffer::EMPTY };
        Call::Reduce(Reduce { send: send.slice(bytes), receive, reducer: reducer.clone(), root })
    };
    operation
        .pipeline(
            segment_ranges(send.len(), segment_size, reducer.unit()),
            |bytes| Some(step(send, bytes, operation.local_root)),
            |bytes| step(&partial, bytes, operation.root_host),
            |_| None,
        )
        .await;
}

pub async fn allreduce(operation: &Operation<'_>, call: &Allreduce, segment_size: usize) {
    let (Allreduce { send, receive, reducer }, root) = (call, operation.local_root);
    operation
        .pipeline(
            segment_ranges(send.len(), segment_size, reducer.unit()),
            |bytes| {
                let (send, receive) = (send.slice(bytes.clone()), receive.slice(bytes));
                Some(Call::Reduce(Reduce { send, receive, reducer: reducer.clone(), root }))
            },
            |bytes| {
                let (send, receive) = (receive.slice(bytes.clone()), receive.slice(bytes));
                Call::Allreduce(Allreduce { send, receive, reducer: reducer.clone() })
            },
            |bytes| Some(Call::Bcast(Bcast { data: receive.slice(bytes), root })),
        )
        .await;
}

/// Each leader reduces its host's vectors, gets the part of the result for its host, and scatters
/// that.
pub async fn reduce_scatter(operation: &Operation<'_>, call: &ReduceScatter) {
    let (ReduceScatter { send, receive, reducer, .. }, root) = (call, operation.local_root);
    let (levels, len) = (operation.levels, send.len());
    let partial = operation.scratch_beside(send, if operation.is_leader() { len } else { 0 });
    let local =
        Reduce { send: send.clone(), receive: partial.clone(), reducer: reducer.clone(), root };
    operation.before(Call::Reduce(local)).await;
    operation.end_steps_before().await;

    let mut parts = Blocks::NONE;
    let among_leaders = || {
        let hosts = levels.ranks_by_host(operation.team);
        let part_len = |&rank: &usize| part_for_rank(call, send, rank).len();
        let mut by_host = partial.clone();
        if !levels.is_block_mapped() {
            let by_rank =
                (0..operation.team.size()).map(|rank| part_for_rank(call, &partial, rank));
            by_host = operation.scratch_beside(send, len);
            pack(&by_host, &Blocks::Separate(by_rank.collect()), hosts.iter().flatten().copied());
        }
        let ends = hosts.iter().scan(0, |end, ranks| {
            *end += ranks.iter().map(part_len).sum::<usize>();
            Some(*end)
        });
        let own_lengths = || hosts[levels.own_host_index()].iter().map(part_len);
        let result = by_host.slice(0..own_lengths().sum());
        parts = consecutive_blocks(&result, own_lengths());
        let (ends, reducer) = (ends.collect(), reducer.clone());
        Call::ReduceScatter(ReduceScatter { send: by_host, receive: result, ends, reducer })
    };
    operation.between_hosts(among_leaders).await;
    operation.after(Call::Scatterv(Scatter { send: parts, receive: receive.clone(), root })).await;
}
