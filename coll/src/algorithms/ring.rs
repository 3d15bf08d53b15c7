//! Pipelines around the ring of ranks, in which each link carries data from start to end.
//!
//! Every rank has a *block* of the vector, and blocks may differ in length. A block travels in
//! segments. A rank passes each segment on as soon as it has arrived, with a few in flight at a
//! time. So a segment need be no longer than the eager limit, and no link waits for a CTS.

use std::collections::VecDeque;
use std::ops::Range;

use convoy_core::Result;
use convoy_core::buffer::Buffer;
use convoy_core::coll::{Team, Transfer};
use convoy_core::op::Reducer;

use crate::parts::{post_reduction, segment_ranges};

/// The segments of a block that go around the ring together. The link has the later ones to carry
/// while the first is being received and reduced. More would only lengthen the queues, in which
/// TCP's acknowledgements wait too.
pub const SEGMENTS_IN_FLIGHT: usize = 4;

/// Copies the `block` of each rank to all others, in p − 1 rounds (Thakur and others, 2005).
pub async fn allgather(
    team: &Team,
    block: impl Fn(usize) -> Buffer,
    segment_size: usize,
) -> Result<()> {
    let bytes = |round: usize| 0..block(team.rank_behind(round)).len();
    let part = |round, bytes| block(team.rank_behind(round)).slice(bytes);
    let receive = |round, bytes| Ok(team.receive(&part(round, bytes), team.rank_behind(1)));
    pipeline(team, bytes, segment_size.max(1), part, receive).await
}

/// Reduces the vectors so that each rank ends with its own block in `work`, in p − 1 rounds
/// (Patarasuk and Yuan, 2009). `block` gives the bytes of a rank's block. The operation must
/// commute, and `work` may be the same memory as `send`.
pub async fn reduce_scatter(
    team: &Team,
    send: &Buffer,
    work: &Buffer,
    reducer: &Reducer,
    block: impl Fn(usize) -> Range<usize>,
    segment_size: usize,
) -> Result<()> {
    let bytes = |round: usize| block(team.rank_behind(round + 1));
    if team.size() == 1 {
        work.copy_from(send);
    }
    let outgoing = |round, bytes| if round == 0 { send } else { work }.slice(bytes);
    let receive = |_, bytes| post_reduction(team, team.rank_behind(1), send, work, bytes, reducer);
    let segment_size = (segment_size / reducer.unit()).max(1) * reducer.unit();
    pipeline(team, bytes, segment_size, outgoing, receive).await
}

/// In round k, this rank sends the `bytes` of k and receives those of k + 1. `outgoing` returns a
/// part of what a round sends, and `receive` posts the receive that brings such a part.
async fn pipeline<F: Future<Output = Result<()>>>(
    team: &Team,
    bytes: impl Fn(usize) -> Range<usize>,
    segment_size: usize,
    outgoing: impl Fn(usize, Range<usize>) -> Buffer,
    receive: impl Fn(usize, Range<usize>) -> Result<F>,
) -> Result<()> {
    let longest = (0..team.size()).map(|round| bytes(round).len()).max().unwrap_or(0);
    let mut in_flight = VecDeque::<(Option<F>, Option<Transfer<'_>>)>::new();
    for together in segment_ranges(longest, segment_size.saturating_mul(SEGMENTS_IN_FLIGHT), 1) {
        for round in 0..team.size() {
            for segment in segment_ranges(together.len(), segment_size, 1) {
                if round > 0 {
                    let (received, sent) = in_flight.pop_front().expect("the last round began it");
                    await_if_any(received).await?;
                    await_if_any(sent).await?;
                }
                let part_in = |round| {
                    let Range { start, end } = bytes(round);
                    let at = |offset| end.min(start + together.start + offset);
                    Some(at(segment.start)..at(segment.end)).filter(|part| !part.is_empty())
                };
                if round + 1 < team.size() {
                    let received =
                        part_in(round + 1).map(|it| receive(round + 1, it)).transpose()?;
                    let sent = part_in(round)
                        .map(|it| team.send(&outgoing(round, it), team.rank_ahead(1)));
                    in_flight.push_back((received, sent));
                }
            }
        }
    }
    Ok(())
}

async fn await_if_any(transfer: Option<impl Future<Output = Result<()>>>) -> Result<()> {
    match transfer {
        Some(transfer) => transfer.await,
        None => Ok(()),
    }
}
