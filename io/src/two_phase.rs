//! Collective access by two-phase I/O (del Rosario, Bordawekar and Choudhary, "Improved Parallel
//! I/O via a Two-phase Run-time Access Strategy", 1993).
//!
//! The file is worked through in rounds. In each, every aggregator takes one block of the file, and
//! the ranks exchange with it the data that they have there, so that many small pieces become few
//! large accesses. An aggregator writes only bytes that it was sent, so it needs no lock and reads
//! nothing first.
//!
//! A rank whose file access fails still takes part in every round, and the ranks agree on the error
//! at the end. A rank that cannot take part, for lack of memory or of a peer, revokes the team.
//!
//! The ranks tell the aggregators of their [pieces] for many rounds at once, usually for the whole
//! access. Only that exchange involves every pair of ranks, and the [rounds](crate::rounds) do not.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use convoy_core::buffer::Buffer;
use convoy_core::coll::{Alltoall, Blocks, Call, Team};
use convoy_core::{Error, Result, error};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::pieces::{self, Cursor, END, Piece};
use crate::plan::Plan;
use crate::rounds::{Block, Round};
use crate::storage::Storage;
use crate::{Access, Direction};

/// A rank lists about this many pieces for one exchange, or as many as there are ranks. That bounds
/// the lists' memory, and makes the exchange cheap beside the pieces' own cost.
const PIECES_PER_EXCHANGE: usize = 16 << 10;

/// The blocks of one aggregator's that are planned at a time, times the ranks, are at most this. A
/// regular view is one piece at its rank, but becomes one in each block that it touches.
const CUT_PIECES_PER_EXCHANGE: u64 = 256 << 10;

/// What each rank tells all others at the start of an access.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct AccessSummary {
    /// The range of the file that covers the rank's data.
    start: u64,
    end: u64,
    bytes: u64,
    /// Not 0 if the rank's access cannot go through aggregators.
    must_be_independent: u64,
}

/// The first error of a rank's own system calls. The ranks agree on it at the end of the access.
#[derive(Default)]
pub struct FileOutcome(OnceCell<Error>);

impl FileOutcome {
    pub fn record(&self, result: Result<()>) {
        if let Err(error) = result {
            self.0.get_or_init(|| error);
        }
    }
}

impl Access {
    /// Moves the data together with the team's other ranks, and returns how many bytes of this
    /// rank's there were before the end of the file.
    pub(crate) async fn run_collective(&self, team: &Team) -> Result<usize> {
        let outcome = FileOutcome::default();
        outcome.record(self.argument_error.clone().map_or(Ok(()), Err));
        let moved = team.clean_up_on_error(self.run_phases(team, &outcome)).await?;
        team.agree(outcome.0.into_inner().map_or(Ok(()), Err)).await?;
        // A rank sees its own writes with no sync, although another host may have made them.
        if self.direction == Direction::Write && self.file.storage.has_private_cache() {
            self.file.run_syscalls_in_form(self.form, Storage::drop_stale_cache).await;
        }
        Ok(moved)
    }

    async fn run_phases(&self, team: &Team, outcome: &FileOutcome) -> Result<usize> {
        let (file, mut stream) = (&self.file, self.stream_range.clone());
        let plan = file.plan.borrow().clone();
        let mut must_be_independent = !self.view.is_ascending || file.is_atomic();
        if self.direction == Direction::Read {
            match file.run_syscalls_in_form(self.form, Storage::size).await {
                Ok(size) => stream.end = self.view.stream_end_within_file(stream.clone(), size),
                Err(_) => must_be_independent = true,
            }
        }
        let Range { start, end } = self.view.covering_file_range(&stream);
        let own = AccessSummary {
            start,
            end,
            bytes: stream.len() as u64,
            must_be_independent: must_be_independent.into(),
        };
        let summaries = team.allgather_value(own).await?;
        let mut spans: Vec<_> = summaries.iter().map(|it| it.start..it.end).collect();
        spans.retain(|span| !span.is_empty());
        spans.sort_unstable_by_key(|span| span.start);
        if summaries.iter().any(|it| it.must_be_independent != 0)
            || !plan.is_worth_aggregating(
                self.direction,
                &spans,
                summaries.iter().map(|it| u128::from(it.bytes)).sum(),
            )
        {
            let moved = self.run_independent().await;
            outcome.record(moved.clone().map(drop));
            return Ok(moved.unwrap_or(0));
        }

        // The aggregators must see this rank's earlier writes, and must not read stale bytes.
        let (has_private_cache, is_writable) = (file.storage.has_private_cache(), file.mode.write);
        if has_private_cache && is_writable {
            let flush = |storage: &Storage| {
                let flushed = storage.flush_for_other_hosts();
                storage.drop_stale_cache();
                flushed
            };
            outcome.record(file.run_syscalls_in_form(self.form, flush).await);
        }
        let (mut cursor, mut unplanned) =
            (Cursor::new(&self.view, stream.clone()), self.file_data.clone());
        let (mut end, last_end) = (0, spans.iter().map(|span| span.end).max().unwrap_or(0));
        while end != END {
            end = agree_on_end(team, &plan, &mut cursor, last_end).await?;
            let rounds = plan_rounds(team, &plan, &mut cursor, end, &mut unplanned).await?;
            self.run_rounds(team, rounds, outcome).await?;
        }
        if has_private_cache {
            outcome
                .record(file.run_syscalls_in_form(self.form, Storage::flush_for_other_hosts).await);
        }
        Ok(stream.len())
    }
}

/// Returns the offset up to which the ranks plan next. It is a boundary between blocks, or [`END`].
/// No rank has data from `last_end` on.
async fn agree_on_end(
    team: &Team,
    plan: &Plan,
    cursor: &mut Cursor<'_>,
    last_end: u64,
) -> Result<u64> {
    let own = [cursor.next_offset(), cursor.offset_after(PIECES_PER_EXCHANGE.max(team.size()))];
    let [start, limit] = team.allreduce_value(own, |[a, b], [c, d]| [a.min(c), b.min(d)]).await?;
    let most_rounds = (CUT_PIECES_PER_EXCHANGE / team.size() as u64).max(1);
    let most_bytes = plan.block_size.saturating_mul(most_rounds * plan.aggregators.len() as u64);
    let limit = limit.min(start.saturating_add(most_bytes));
    if limit >= last_end {
        return Ok(END);
    }
    let one_round = start / plan.block_size + plan.aggregators.len() as u64;
    Ok(one_round.max(limit / plan.block_size) * plan.block_size)
}

/// Tells each aggregator which pieces this rank has in its blocks before `end`, and returns this
/// rank's rounds by their numbers. It takes the pieces' data from the start of `unplanned`.
async fn plan_rounds(
    team: &Team,
    plan: &Plan,
    cursor: &mut Cursor<'_>,
    end: u64,
    unplanned: &mut Buffer,
) -> Result<BTreeMap<u64, Round>> {
    let block_number = |offset: u64| offset / plan.block_size;
    let round_number = |offset| block_number(offset) / plan.aggregators.len() as u64;
    let (mut rounds, mut lists) = (BTreeMap::<_, Round>::new(), vec![Vec::new(); team.size()]);
    while let start = cursor.next_offset()
        && start < end
    {
        let (rank, block_end) =
            (plan.aggregator_at(start), (block_number(start) + 1) * plan.block_size);
        let mut len = 0;
        while cursor.next_offset() < block_end {
            let piece = cursor.take_piece(block_end);
            len += piece.len * piece.count;
            lists[rank].push(piece);
        }
        rounds
            .entry(round_number(start))
            .or_default()
            .own_data
            .push((rank, unplanned.slice(0..len)));
        *unplanned = unplanned.slice(len..unplanned.len());
    }

    for (rank, list) in exchange_lists(team, &lists).await?.iter().enumerate() {
        for piece in list.decode::<Piece>() {
            let is_in_own_block = |span: &Range<u64>| {
                block_number(span.start) == block_number(span.end - 1)
                    && plan.aggregator_at(span.start) == team.rank()
            };
            let span = pieces::span(&piece).filter(is_in_own_block).ok_or_else(|| {
                error!(Intern, "rank {rank} sent a list that makes no sense; check that every host runs the same version of Convoy")
            })?;
            let round = rounds.entry(round_number(span.start)).or_default();
            round.block.get_or_insert_with(|| Block::new(span.clone())).push(rank, piece, span);
        }
    }
    Ok(rounds)
}

/// Sends each rank its list, and returns those that the ranks have sent.
async fn exchange_lists(team: &Team, lists: &[Vec<Piece>]) -> Result<Rc<[Buffer]>> {
    let (counts, each) = (Vec::from_iter(lists.iter().map(Vec::len)), size_of::<usize>());
    let their_counts = Buffer::scratch(size_of_val(&counts[..]))?;
    let send = Some(Blocks::Uniform { whole: Buffer::encode(&counts)?, each });
    let receive = Blocks::Uniform { whole: their_counts.clone(), each };
    team.collective(&Call::Alltoall(Alltoall { send, receive })).await?;

    let room = |count: usize| Buffer::scratch(count.saturating_mul(size_of::<Piece>()));
    let received: Rc<[Buffer]> =
        their_counts.decode().into_iter().map(room).collect::<Result<_>>()?;
    let encoded = lists.iter().map(|list| Buffer::encode(list)).collect::<Result<_>>()?;
    let (send, receive) = (Some(Blocks::Separate(encoded)), Blocks::Separate(received.clone()));
    team.collective(&Call::Alltoallv(Alltoall { send, receive })).await?;
    Ok(received)
}
