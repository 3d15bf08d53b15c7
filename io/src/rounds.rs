//! The rounds of two-phase I/O, in each of which an aggregator takes one block of the file.
//!
//! Every rank knows beforehand with whom it exchanges what in each round. So a round has no
//! collective, and a rank skips the rounds in which it has nothing to do. Data goes straight
//! between the program's buffer and its *pieces* of the block, which are its parts of the file
//! there.

use std::collections::BTreeMap;
use std::ops::Range;

use convoy_core::Result;
use convoy_core::buffer::Buffer;
use convoy_core::coll::{Form, Team, Transfer};
use futures_lite::future::zip;

use crate::pieces::{self, Piece};
use crate::raw_bytes::RawBytes;
use crate::storage::Storage;
use crate::two_phase::FileOutcome;
use crate::{Access, Direction};

/// One round, as one rank sees it.
#[derive(Default)]
pub struct Round {
    /// This rank's data in each aggregator's block.
    pub own_data: Vec<(usize, Buffer)>,
    /// The block that this rank aggregates, if any rank has data there.
    pub block: Option<Block>,
}

pub struct Block {
    /// The range of the file that covers the pieces.
    span: Range<u64>,
    pieces: Vec<Piece>,
    /// Each rank that has data in the block, with the indices of its pieces.
    ranks: Vec<(usize, Range<usize>)>,
}

impl Block {
    pub fn new(span: Range<u64>) -> Self {
        Self { span, pieces: Vec::new(), ranks: Vec::new() }
    }

    /// Adds a piece that covers `span`. All the pieces of one rank come together.
    pub fn push(&mut self, rank: usize, piece: Piece, span: Range<u64>) {
        self.span = self.span.start.min(span.start)..self.span.end.max(span.end);
        self.pieces.push(piece);
        match self.ranks.last_mut() {
            Some((last, indices)) if *last == rank => indices.end += 1,
            _ => self.ranks.push((rank, self.pieces.len() - 1..self.pieces.len())),
        }
    }
}

impl Access {
    /// Runs rounds, which are listed by their numbers.
    pub(crate) async fn run_rounds(
        &self,
        team: &Team,
        rounds: BTreeMap<u64, Round>,
        outcome: &FileOutcome,
    ) -> Result<()> {
        let spans = || rounds.values().filter_map(|round| Some(&round.block.as_ref()?.span));
        let longest = spans().map(|span| span.end - span.start).max().unwrap_or(0) as usize;
        let reads_ahead = self.direction == Direction::Read && spans().count() > 1;
        let buffers =
            [Buffer::scratch(longest)?, Buffer::scratch(if reads_ahead { longest } else { 0 })?];
        // A failed transfer may use a buffer until it has been cleaned up.
        match self.direction {
            Direction::Write => {
                team.clean_up_on_error(self.write_rounds(team, &rounds, &buffers[0], outcome)).await
            }
            Direction::Read => {
                team.clean_up_on_error(self.read_rounds(team, &rounds, &buffers, outcome)).await
            }
        }
    }

    async fn write_rounds(
        &self,
        team: &Team,
        rounds: &BTreeMap<u64, Round>,
        buffer: &Buffer,
        outcome: &FileOutcome,
    ) -> Result<()> {
        for round in rounds.values() {
            self.exchange(team, round, buffer).await?;
            let Some(Block { span, pieces, .. }) = &round.block else { continue };
            let (extents, origin) = (pieces::extents(pieces, span.clone()), span.start);
            // SAFETY: `buffer` outlives the job, which has ended when its future ends or is
            // dropped.
            let bytes = unsafe { RawBytes::from_buffer(buffer) };
            let write = move |storage: &Storage| {
                extents.into_iter().try_for_each(|Range { start, end }| {
                    storage.write(
                        start,
                        bytes.slice((start - origin) as usize..(end - origin) as usize),
                    )
                })
            };
            outcome.record(self.file.run_syscalls_in_form(self.form, write).await);
        }
        Ok(())
    }

    /// Reads each block into one buffer while the block before it is sent from the other.
    async fn read_rounds(
        &self,
        team: &Team,
        rounds: &BTreeMap<u64, Round>,
        buffers: &[Buffer; 2],
        outcome: &FileOutcome,
    ) -> Result<()> {
        let mut unread = rounds.values().filter_map(|round| round.block.as_ref());
        let [mut current, mut next] = buffers.each_ref();
        if let Some(first) = unread.next() {
            outcome.record(self.read_span(first.span.clone(), current, self.form).await);
        }
        for round in rounds.values() {
            let upcoming = round.block.as_ref().and_then(|_| unread.next());
            let read_ahead = async {
                if let Some(block) = upcoming {
                    outcome.record(self.read_in_background(block.span.clone(), next).await);
                }
            };
            zip(self.exchange(team, round, current), read_ahead).await.0?;
            if upcoming.is_some() {
                (current, next) = (next, current);
            }
        }
        Ok(())
    }

    /// Reads what is cached here and now, since another thread would only compete for this CPU.
    async fn read_in_background(&self, span: Range<u64>, buffer: &Buffer) -> Result<()> {
        let len = (span.end - span.start) as usize;
        // SAFETY: `buffer` outlives the job, which has ended when its future ends or is dropped.
        let into = unsafe { RawBytes::from_buffer(buffer) }.slice(0..len);
        let read_cached = move |storage: &Storage| storage.read_cached(span.start, into);
        let cached = self.file.run_syscalls_in_form(self.form, read_cached).await;
        if cached == len {
            return Ok(());
        }
        self.read_span(
            span.start + cached as u64..span.end,
            &buffer.slice(cached..len),
            Form::Nonblocking,
        )
        .await
    }

    async fn read_span(&self, span: Range<u64>, buffer: &Buffer, form: Form) -> Result<()> {
        // SAFETY: `buffer` outlives the job, which has ended when its future ends or is dropped.
        let into =
            unsafe { RawBytes::from_buffer(buffer) }.slice(0..(span.end - span.start) as usize);
        let read = move |storage: &Storage| {
            let count = storage.read(span.start, into);
            // Another process may have cut the file short since its size was taken.
            into.slice(*count.as_ref().unwrap_or(&0)..into.len()).fill_with_zeros();
            count.map(drop)
        };
        self.file.run_syscalls_in_form(form, read).await
    }

    /// Moves a round's data between the ranks and the aggregators. `buffer` holds this rank's block
    /// from the start of its span.
    async fn exchange(&self, team: &Team, round: &Round, buffer: &Buffer) -> Result<()> {
        let mut in_block = Vec::new();
        if let Some(Block { span, pieces, ranks }) = &round.block {
            let base = buffer.region().expect("scratch memory is contiguous").cast().as_ptr();
            for (rank, indices) in ranks {
                let datatype = pieces::datatype(&pieces[indices.clone()], span.start)?;
                // SAFETY: the pieces lie in the span, and `run_rounds` keeps the buffer for as long
                // as any transfer uses it.
                in_block.push((*rank, unsafe { Buffer::typed(base, 1, &datatype) }?));
            }
        }
        let (outgoing, incoming) = match self.direction {
            Direction::Write => (&round.own_data, &in_block),
            Direction::Read => (&in_block, &round.own_data),
        };
        let is_own = |(rank, _): &&(usize, Buffer)| *rank == team.rank();
        let receives =
            incoming.iter().filter(|it| !is_own(it)).map(|(rank, into)| team.receive(into, *rank));
        let sends =
            outgoing.iter().filter(|it| !is_own(it)).map(|(rank, data)| team.send(data, *rank));
        let transfers: Vec<Transfer<'_>> = receives.chain(sends).collect();
        if let Some(((_, data), (_, into))) =
            outgoing.iter().find(is_own).zip(incoming.iter().find(is_own))
        {
            into.copy_from(data);
        }
        for transfer in transfers {
            transfer.await?;
        }
        Ok(())
    }
}
