//! The collectives that often need no waiting: barrier, broadcast, gather, scatter and short
//! reductions. In a round, a rank publishes at most one fragment of its data in its *slot*, which
//! is a buffer in shared memory.
//!
//! Among ranks that are running, these take less time than making a task does. So each is not a
//! future, but a function that goes as far as it can and can be resumed. The call runs it first,
//! and a task takes over only if it would block.

use convoy_core::Result;
use convoy_core::buffer::Buffer;
use convoy_core::coll::{Blocks, Call, Gather, Scatter, Team};

use super::errors::{self, NO_INPUT};
use super::reduction::{Reduction, combine_all};
use super::rounds::{Stage, StepResult};
use super::slots::SharedSlots;
use super::tree::RADIX;
use crate::parts::{copy_overlap, root_rank};

/// Up to this many bytes from all the ranks together, each of a few ranks reduces all of them. That
/// is cheaper than the second wait which sharing out the work would take.
const MAX_BYTES_READ_BY_ALL: usize = 8 << 10;
/// Up to this many bytes from each, many ranks reduce in their tree. For longer vectors, the work
/// at its few nodes would outweigh the waits that it saves.
const MAX_BYTES_IN_TREE: usize = 4 << 10;

/// With the default slots, the root of a broadcast then has up to 2 MiB on its way.
const MAX_FRAGMENTS_PER_ROUND: usize = 8;

/// Whether [`resume`] runs the call.
#[inline(always)]
pub fn serves(team: &Team, slots: &SharedSlots, call: &Call) -> bool {
    let Some(Reduction { send, reducer, .. }) = Reduction::of(team, call) else {
        return matches!(call, Call::Barrier | Call::Bcast(_) | Call::Gather(_) | Call::Scatter(_));
    };
    send.len() <= slots.capacity()
        && match &slots.tree {
            None => send.len() * team.size() <= MAX_BYTES_READ_BY_ALL,
            Some(tree) => {
                send.len() <= MAX_BYTES_IN_TREE && (tree.keeps_rank_order || reducer.commutes())
            }
        }
}

/// Continues a collective until it ends or would block. `done` begins at 0, and counts the bytes or
/// the ranks that earlier calls have dealt with.
#[inline(always)]
pub fn resume(
    team: &Team,
    slots: &SharedSlots,
    call: &Call,
    done: &mut usize,
) -> StepResult<Result<()>> {
    match call {
        Call::Barrier => slots.barrier().map(Ok),
        Call::Bcast(call) => bcast(team, slots, &call.data, root_rank(call.root), done),
        Call::Gather(call) => gather(team, slots, call, done),
        Call::Scatter(call) => scatter(team, slots, call, done),
        _ => reduce(team, slots, Reduction::of(team, call).expect("it is a reduction")),
    }
}

#[inline(never)]
fn bcast(
    team: &Team,
    slots: &SharedSlots,
    data: &Buffer,
    root: usize,
    offset: &mut usize,
) -> StepResult<Result<()>> {
    if team.rank() == root {
        return publish(team, slots, data, offset);
    }
    let copy_out = |fragment: &Buffer, start, _| copy_overlap(data, 0, fragment, start);
    Ok(read(team, slots, root, offset, copy_out)?.and_then(|len| match len > data.len() {
        true => Err(errors::of_length(team, root, len, data.len())),
        false => Ok(()),
    }))
}

/// The root publishes all the blocks, and each rank copies out its own.
#[inline(never)]
fn scatter(
    team: &Team,
    slots: &SharedSlots,
    Scatter { send, receive, root }: &Scatter,
    offset: &mut usize,
) -> StepResult<Result<()>> {
    let (me, root) = (team.rank(), root_rank(*root));
    if let Blocks::Uniform { whole, each } = send
        && me == root
    {
        let result = publish(team, slots, &whole.slice(0..each * team.size()), offset)?;
        return Ok(result.map(|()| team.copy_to_self(&send.block(me), receive)));
    }
    let copy_out = |fragment: &Buffer, start, len: usize| {
        let each = len / team.size();
        copy_overlap(&receive.slice(0..each.min(receive.len())), me * each, fragment, start);
    };
    let len = read(team, slots, root, offset, copy_out)?;
    Ok(len.map(|len| team.check_block_length(root, len / team.size(), receive.len())))
}

/// Says where the fragments of a message go that one rank publishes. Each round takes one fragment
/// in the slot of each of a few ranks, from the publisher on. So among many readers, of which the
/// slowest lags further behind, the publisher can also run further ahead.
struct Fragments {
    publisher: usize,
    per_round: usize,
}

impl Fragments {
    #[inline(always)]
    fn new(team: &Team, publisher: usize) -> Self {
        Self { publisher, per_round: (team.size() / RADIX).clamp(1, MAX_FRAGMENTS_PER_ROUND) }
    }

    /// Returns the rank whose slot has the fragment at `offset`, and whether it ends a round.
    #[inline(always)]
    fn place(&self, team: &Team, slots: &SharedSlots, offset: usize) -> (usize, bool) {
        let index = if offset == 0 { 0 } else { offset / slots.capacity() % self.per_round };
        let rank = self.publisher + index;
        (if rank < team.size() { rank } else { rank - team.size() }, index + 1 == self.per_round)
    }
}

/// Copies each fragment of `data` in once.
#[inline(always)]
fn publish(
    team: &Team,
    slots: &SharedSlots,
    data: &Buffer,
    offset: &mut usize,
) -> StepResult<Result<()>> {
    let fragments = Fragments::new(team, team.rank());
    loop {
        slots.acquire_slot()?;
        if *offset == 0
            && let Err(error) = team.check_revoked()
        {
            slots.post_input(errors::no_input(&error));
            slots.finish_round();
            return Ok(Err(error));
        }
        let (holder, ends_round) = fragments.place(team, slots, *offset);
        let fragment = data.slice(*offset..data.len().min(*offset + slots.capacity()));
        slots.slot_data(holder, fragment.len()).copy_from(&fragment);
        slots.post_input_at(holder, data.len());
        *offset += fragment.len();
        if *offset == data.len() {
            slots.finish_round();
            slots.prefetch_slot(team.rank(), fragment.len());
            return Ok(Ok(()));
        }
        if ends_round {
            slots.finish_round();
        }
    }
}

/// Passes each fragment that `root` publishes to `copy_out`, with its offset and the length of the
/// whole. Returns that length.
#[inline(always)]
fn read(
    team: &Team,
    slots: &SharedSlots,
    root: usize,
    offset: &mut usize,
    copy_out: impl Fn(&Buffer, usize, usize),
) -> StepResult<Result<usize>> {
    let fragments = Fragments::new(team, root);
    loop {
        let (holder, ends_round) = fragments.place(team, slots, *offset);
        let len = slots.poll_input(holder)?;
        if len >= NO_INPUT {
            slots.finish_round();
            return Ok(Err(errors::of_length(team, root, len, 0)));
        }
        let fragment = slots.slot_data(holder, len.saturating_sub(*offset).min(slots.capacity()));
        copy_out(&fragment, *offset, len);
        *offset += fragment.len();
        if *offset >= len {
            slots.finish_round();
            return Ok(Ok(len));
        }
        if ends_round {
            slots.finish_round();
        }
    }
}

/// Takes one round, so a block must fit in a slot.
#[inline(never)]
fn gather(
    team: &Team,
    slots: &SharedSlots,
    Gather { send, receive, root }: &Gather,
    ranks_done: &mut usize,
) -> StepResult<Result<()>> {
    if team.rank() != root_rank(*root) {
        return publish(team, slots, send, &mut 0);
    }
    for rank in slots.other_ranks().skip(*ranks_done) {
        let (len, block) = (slots.poll_input(rank)?, receive.block(rank));
        if len >= NO_INPUT {
            slots.finish_round();
            return Ok(Err(errors::of_length(team, rank, len, 0)));
        }
        block.copy_from(&slots.slot_data(rank, len.min(slots.capacity())));
        team.check_block_length(rank, len, block.len());
        *ranks_done += 1;
    }
    slots.finish_round();
    team.copy_to_self(send, &receive.block(team.rank()));
    Ok(Ok(()))
}

/// Takes one round. With a tree, the last rank to arrive at each node reduces its children's slots
/// into the first of them. Otherwise each rank that wants the result reduces all the slots.
#[inline(never)]
fn reduce(team: &Team, slots: &SharedSlots, reduction: Reduction<'_>) -> StepResult<Result<()>> {
    let Reduction { send, out, out_start, reducer } = reduction;
    let (me, len) = (team.rank(), send.len());
    let slot = |rank| slots.slot_data(rank, len);
    if slots.stage() == Stage::Empty {
        slots.acquire_slot()?;
        if let Err(error) = errors::check_not_revoked(team, slots) {
            return Ok(Err(error));
        }
        slot(me).copy_from(send);
        slots.post_input(len);
        if let Some(tree) = &slots.tree {
            slots.arrive(|node| {
                let children = &node.children;
                let partial =
                    if node.is_root { slots.result_data(tree, len) } else { slot(children[0]) };
                combine_all(reducer, children.len(), |child| slot(children[child]), &partial)
                    .is_ok()
            });
        }
    }
    let result = match (out, &slots.tree) {
        (None, _) => Ok(()),
        _ if !slots.poll_all_inputs(len)? => Err(errors::of_inputs(team, slots, len)),
        (Some(out), Some(tree)) => {
            copy_overlap(out, out_start, &slots.result_data(tree, len), 0);
            Ok(())
        }
        (Some(out), None) => {
            // The others' reads have taken this rank's slot from its cache, so the send buffer is
            // faster to read. That works unless a partial result has overwritten it.
            let is_intact = (me < 2 && out_start == 0) || !send.aliases(out);
            let operand = |rank| {
                let whole = if rank == me && is_intact { send.clone() } else { slot(rank) };
                whole.slice(out_start..out_start + out.len())
            };
            combine_all(reducer, team.size(), operand, out)
        }
    };
    slots.finish_round();
    Ok(result)
}
