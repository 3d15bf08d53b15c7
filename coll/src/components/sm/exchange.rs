//! Allgather and Alltoall, with blocks of any lengths.
//!
//! Each rank lays all that it sends end to end, as its *stream*, and publishes one fragment of that
//! in each round. Every other rank copies out the part of the fragment that is for it. The memory
//! that this takes does not depend on the number of ranks.

use std::ops::Range;

use convoy_core::Result;
use convoy_core::buffer::Buffer;
use convoy_core::coll::{Allgather, Blocks, Team};

use super::errors::{self, NO_INPUT};
use super::slots::SharedSlots;
use crate::parts::copy_overlap;

/// Programs repeat an exchange, so a rank claims this much of its next slot in advance. For a longer
/// stream, the processor's own prefetching hides the misses.
const MAX_PREFETCHED_BYTES: usize = 4 << 10;

pub async fn allgather(team: &Team, slots: &SharedSlots, call: &Allgather) -> Result<()> {
    let stream = Stream::new(call.send.len(), [call.send.clone()].into_iter());
    exchange(team, slots, &call.send, stream, &call.receive, |_, len, _| 0..len).await
}

/// A stream begins with the block for the next rank, so that in each round every rank has about as
/// much to copy out. Blocks whose lengths vary are preceded by a table of where each begins.
pub async fn alltoall(
    team: &Team,
    slots: &SharedSlots,
    send: &Blocks,
    receive: &Blocks,
) -> Result<()> {
    let own = &send.block(team.rank());
    let blocks = || (1..team.size()).map(|distance| send.block(team.rank_ahead(distance)));
    if let Blocks::Uniform { each, .. } = send {
        let locate = |distance: usize, len: usize, _: &Buffer| {
            let each = len / (team.size() - 1);
            (distance - 1) * each..distance * each
        };
        let stream = Stream::new(each * (team.size() - 1), blocks());
        exchange(team, slots, own, stream, receive, locate).await
    } else {
        let (table, mut len) = (Buffer::small(table_bytes(team)), table_bytes(team));
        for (index, block) in blocks().chain([Buffer::EMPTY]).enumerate() {
            table.write(index * size_of::<usize>(), &len.to_ne_bytes());
            len += block.len();
        }
        let locate = |distance: usize, _, first_fragment: &Buffer| {
            let entries = (distance - 1) * size_of::<usize>()..(distance + 1) * size_of::<usize>();
            // A rank that has called another collective by mistake may have posted no table.
            if entries.end > first_fragment.len() {
                return 0..0;
            }
            let [start, end] = first_fragment.slice(entries).value();
            start..end
        };
        let stream = Stream::new(len, [table].into_iter().chain(blocks()));
        exchange(team, slots, own, stream, receive, locate).await
    }
}

/// Returns the length of the table of an Alltoallv, which must fit in one round.
pub fn table_bytes(team: &Team) -> usize {
    team.size() * size_of::<usize>()
}

/// This rank's stream, as the buffers that are still to be published.
struct Stream<I> {
    len: usize,
    current: Buffer,
    later: I,
}

impl<I: Iterator<Item = Buffer>> Stream<I> {
    fn new(len: usize, pieces: I) -> Self {
        Self { len, current: Buffer::EMPTY, later: pieces }
    }

    fn fill(&mut self, fragment: &Buffer) {
        let mut filled = 0;
        while filled < fragment.len() {
            if self.current.is_empty() {
                self.current = self.later.next().expect("the pieces add up to the stream");
            }
            let count = self.current.len().min(fragment.len() - filled);
            fragment.slice(filled..filled + count).copy_from(&self.current);
            self.current = self.current.slice(count..self.current.len());
            filled += count;
        }
    }
}

/// A block that has not been copied out whole in the first round.
struct Unfinished {
    sender: usize,
    stream_len: usize,
    /// The offset of the block in the sender's stream.
    start: usize,
    into: Buffer,
}

/// `locate` returns the bytes for this rank in the stream of the rank that is some distance behind
/// it. It gets that distance, the length of the stream, and its first fragment. `own` is what this
/// rank sends to itself.
async fn exchange(
    team: &Team,
    slots: &SharedSlots,
    own: &Buffer,
    mut stream: Stream<impl Iterator<Item = Buffer>>,
    receive: &Blocks,
    locate: impl Fn(usize, usize, &Buffer) -> Range<usize>,
) -> Result<()> {
    let (mut offset, mut longest, mut unfinished) = (0, stream.len, Vec::new());
    loop {
        slots.widen_round();
        slots.wait(team, || slots.acquire_slot()).await?;
        if offset == 0 {
            errors::check_not_revoked(team, slots)?;
        }
        let end = offset + slots.capacity();
        let fragment =
            |rank, len: usize| slots.slot_data(rank, len.min(end).saturating_sub(offset));
        stream.fill(&fragment(team.rank(), stream.len));
        slots.post_input(stream.len);
        slots.arrive(|_| true);
        if offset == 0 {
            // The rank would otherwise idle while the others' flags cross to its core.
            team.copy_to_self(own, &receive.block(team.rank()));
        }
        slots.wait(team, || slots.poll_all_inputs(stream.len)).await?;

        for &Unfinished { sender, stream_len, start, ref into } in &unfinished {
            copy_overlap(into, start, &fragment(sender, stream_len), offset);
        }
        for distance in (1..team.size()).take_while(|_| offset == 0) {
            let sender = team.rank_behind(distance);
            let stream_len = slots.posted_length(sender);
            if stream_len >= NO_INPUT {
                slots.finish_round();
                return Err(errors::of_length(team, sender, stream_len, 0));
            }
            let (fragment, block) = (fragment(sender, stream_len), receive.block(sender));
            let bytes = locate(distance, stream_len, &fragment);
            team.check_block_length(sender, bytes.len(), block.len());
            let (start, into) =
                (bytes.start.min(stream_len), block.slice(0..bytes.len().min(block.len())));
            copy_overlap(&into, start, &fragment, 0);
            if start + into.len() > end && !into.is_empty() {
                unfinished.push(Unfinished { sender, stream_len, start, into });
            }
            longest = longest.max(stream_len);
        }
        slots.finish_round();
        offset = end;
        if offset >= longest {
            slots.prefetch_slot(team.rank(), stream.len.min(MAX_PREFETCHED_BYTES));
            return Ok(());
        }
    }
}
