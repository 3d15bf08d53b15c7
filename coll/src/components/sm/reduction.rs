//! Long reductions, of which each rank computes a share.
//!
//! In a round, each rank publishes a fragment of its vector in its *slot*, which is a buffer in
//! shared memory. It reduces one chunk of all the fragments, in the order of the ranks, and then
//! copies out whichever reduced chunks it wants.

use convoy_core::Result;
use convoy_core::buffer::Buffer;
use convoy_core::coll::{Call, Team};
use convoy_core::op::Reducer;

use super::errors;
use super::rounds::Stage;
use super::slots::SharedSlots;
use crate::parts::{Chunks, copy_overlap, root_rank};

/// A Reduce, an Allreduce or a Reduce_scatter, which differ in what a rank wants of the result.
#[derive(Clone, Copy)]
pub struct Reduction<'a> {
    pub send: &'a Buffer,
    /// The buffer for this rank's part of the result, which begins at the byte `out_start`.
    pub out: Option<&'a Buffer>,
    pub out_start: usize,
    pub reducer: &'a Reducer,
}

impl<'a> Reduction<'a> {
    #[inline(always)]
    pub fn of(team: &Team, call: &'a Call) -> Option<Self> {
        let (send, out, out_start, reducer) = match call {
            Call::Allreduce(call) => (&call.send, Some(&call.receive), 0, &call.reducer),
            Call::Reduce(call) => {
                let out = (root_rank(call.root) == team.rank()).then_some(&call.receive);
                (&call.send, out, 0, &call.reducer)
            }
            Call::ReduceScatter(call) | Call::ReduceScatterBlock(call) => {
                let start = team.rank().checked_sub(1).map_or(0, |previous| call.ends[previous]);
                (&call.send, Some(&call.receive), start, &call.reducer)
            }
            _ => return None,
        };
        Some(Self { send, out, out_start, reducer })
    }
}

pub async fn reduce(team: &Team, slots: &SharedSlots, reduction: Reduction<'_>) -> Result<()> {
    let Reduction { send, out, out_start, reducer } = reduction;
    let (me, len, unit) = (team.rank(), send.len(), reducer.unit());
    // Chunks of whole cache lines keep a rank from writing to a line that another is reading.
    let chunk_unit = if 64usize.is_multiple_of(unit) { 64 } else { unit };
    let (mut start, mut result) = (0, Ok(()));
    loop {
        // The first round is as narrow as that of a rank whose vector is wrongly short.
        if start > 0 {
            slots.widen_round();
        }
        slots.wait(team, || slots.acquire_slot()).await?;
        if start == 0 {
            errors::check_not_revoked(team, slots)?;
        }
        let fragment = send.slice(start..len.min(start + slots.capacity() / unit * unit));
        let chunks = Chunks::new(fragment.len(), team.size(), chunk_unit);
        let slot = |rank| slots.slot_data(rank, fragment.len());
        for others in [0..me, me + 1..team.size()].map(|ranks| chunks.byte_range(ranks)) {
            slot(me).slice(others.clone()).copy_from(&fragment.slice(others));
        }
        slots.post_input(len);
        slots.arrive(|_| true);
        if !slots.wait(team, || slots.poll_all_inputs(len)).await? {
            let error = errors::of_inputs(team, slots, len);
            slots.finish_round();
            return Err(error);
        }

        let operand =
            |rank| chunks.slice(&if rank == me { fragment.clone() } else { slot(rank) }, me);
        let reduced = combine_all(reducer, team.size(), operand, &chunks.slice(&slot(me), me));
        slots.post_stage(if reduced.is_ok() { Stage::Reduced } else { Stage::ReductionFailed });
        result = result.and(reduced);
        // Without this, a rank that sleeps would be woken once for each of many chunks.
        if slots.tree.is_some() {
            slots.wait(team, || slots.barrier()).await?;
        }

        let wanted =
            out.filter(|out| out_start < start + fragment.len() && start < out_start + out.len());
        if let Some(out) = wanted {
            for rank in (0..team.size()).map(|distance| team.rank_ahead(distance)) {
                if slots.wait(team, || slots.poll_reduction(rank)).await? != Stage::Reduced {
                    result = result.and(Err(errors::of_reduction()));
                }
                let chunk = chunks.slice(&slot(rank), rank);
                copy_overlap(out, out_start, &chunk, start + chunks.start(rank));
            }
        }
        slots.finish_round();
        start += fragment.len();
        if start == len {
            return result;
        }
    }
}

/// Sets `out` to the reduction of `count` operands, in their order. There are at least two.
#[inline(always)]
pub fn combine_all(
    reducer: &Reducer,
    count: usize,
    operand: impl Fn(usize) -> Buffer,
    out: &Buffer,
) -> Result<()> {
    reducer.combine(&operand(0), &operand(1), out)?;
    (2..count).try_for_each(|index| reducer.combine(out, &operand(index), out))
}
