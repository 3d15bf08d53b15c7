//! The stream to one peer: what is still to be written, and what may have to be written again.
//!
//! Positions count the stream's bytes from its beginning, across all the connections that carry it.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::iter;
use std::os::fd::AsFd;

use bytes::Buf;
use convoy_core::btl::{Region, Token};

use crate::buffer::{Block, Buffer, Spares};
use crate::site::Site;
use crate::socket::Socket;
use crate::splice;

/// The most pieces in one vectored write.
const PIECES: usize = 8;

/// A payload that lies outside the outbox's buffer.
struct Loan {
    at: u64,
    region: Region,
    lender: Lender,
}

enum Lender {
    /// The sender, until the peer has acknowledged all of it.
    Sender(Token),
    /// The sender, until its call returns.
    Briefly,
    Block(Block),
}

// SAFETY: the lender leaves the region alone until the loan ends, so any thread may read it.
unsafe impl Send for Loan {}

impl Loan {
    fn bytes(&self) -> &[u8] {
        // SAFETY: the caller of `Outbox::lend` keeps the region readable while the loan lasts.
        unsafe { self.region.as_ref() }
    }

    fn end(&self) -> u64 {
        self.at + self.region.len() as u64
    }

    fn can_be_spliced(&self) -> bool {
        self.region.len() >= splice::SHORTEST && !matches!(self.lender, Lender::Briefly)
    }
}

/// Holds the stream from `start` to `end`: `copied`, with `loans` in between.
#[derive(Default)]
pub struct Outbox {
    copied: Buffer,
    loans: VecDeque<Loan>,
    in_blocks: usize,
    start: u64,
    written: u64,
    end: u64,
}

impl Outbox {
    pub fn written(&self) -> u64 {
        self.written
    }

    pub fn end(&self) -> u64 {
        self.end
    }

    pub fn unwritten(&self) -> usize {
        (self.end - self.written) as usize
    }

    /// How many bytes are held in the outbox's own memory.
    pub fn copied(&self) -> usize {
        self.copied.bytes.len() + self.in_blocks
    }

    #[inline]
    pub fn copy(&mut self, bytes: &[u8], spares: &mut Spares) {
        self.copied.reserve(bytes.len(), spares);
        self.copied.bytes.extend_from_slice(bytes);
        self.end += bytes.len() as u64;
    }

    /// Appends `len` bytes for the caller to fill.
    pub fn slot(&mut self, len: usize, spares: &mut Spares) -> &mut [u8] {
        if len >= splice::SHORTEST {
            return self.slot_in_block(Block::new(len, spares));
        }
        let from = self.copied.bytes.len();
        self.copied.reserve(len, spares);
        self.copied.bytes.resize(from + len, 0);
        self.end += len as u64;
        &mut self.copied.bytes[from..]
    }

    fn slot_in_block(&mut self, mut block: Block) -> &mut [u8] {
        let mut region = Region::from(block.bytes());
        self.in_blocks += region.len();
        self.append_loan(region, Lender::Block(block));
        // SAFETY: the loan owns the memory, and nothing reads it while the outbox is borrowed.
        unsafe { region.as_mut() }
    }

    fn append_loan(&mut self, region: Region, lender: Lender) {
        self.loans.push_back(Loan { at: self.end, region, lender });
        self.end += region.len() as u64;
    }

    /// Appends a payload without copying it.
    ///
    /// # Safety
    /// `region` stays readable until `release` yields `token`, or with none until `copy_brief_loan`.
    pub unsafe fn lend(&mut self, region: Region, token: Option<Token>) {
        self.append_loan(region, token.map_or(Lender::Briefly, Lender::Sender));
    }

    /// Ends the loan without a token that was just appended, by copying what is still held of it.
    pub fn copy_brief_loan(&mut self, spares: &mut Spares) {
        if let Some(loan @ Loan { lender: Lender::Briefly, .. }) = self.loans.back() {
            self.copied.reserve(loan.region.len(), spares);
            self.copied.bytes.extend_from_slice(loan.bytes());
            self.loans.pop_back();
        }
    }

    /// Writes until nothing is left, or fails with `WouldBlock`.
    #[inline]
    pub fn write(&mut self, socket: &Socket, site: &Site) -> io::Result<()> {
        while self.written < self.end {
            let skip = (self.written - self.start) as usize;
            let count = if self.loans.is_empty() {
                socket.send(&self.copied.bytes[skip..])?
            } else {
                self.write_with_loans(socket, site)?
            };
            self.written += count as u64;
        }
        Ok(())
    }

    /// Splices the loan that is next, or else writes up to the first that can be spliced.
    fn write_with_loans(&self, socket: &Socket, site: &Site) -> io::Result<usize> {
        let ahead = self.loans.iter().find(|it| it.end() > self.written && it.can_be_spliced());
        let Some((loan, pipe)) = ahead.and_then(|loan| Some((loan, site.pipe()?))) else {
            return self.write_pieces(socket, self.end);
        };
        let Some(skip) = self.written.checked_sub(loan.at) else {
            return self.write_pieces(socket, loan.at);
        };
        match pipe.send(socket.as_fd(), &loan.bytes()[skip as usize..], loan.end() < self.end) {
            Some(sent) => sent.inspect(|&sent| site.counters.zero_copy_bytes.add(sent as u64)),
            None => self.write_pieces(socket, loan.end()),
        }
    }

    /// Writes towards `end`, which is the end of a piece.
    fn write_pieces(&self, socket: &Socket, end: u64) -> io::Result<usize> {
        let mut next = self.start;
        let unwritten = self.pieces().filter_map(|piece| {
            let skip = self.written.saturating_sub(next) as usize;
            next += piece.len() as u64;
            (skip < piece.len() && next <= end).then(|| IoSlice::new(&piece[skip..]))
        });
        let mut slices = [IoSlice::new(&[]); PIECES];
        let count = iter::zip(&mut slices, unwritten).map(|(slot, piece)| *slot = piece).count();
        socket.send_vectored(&slices[..count], end < self.end)
    }

    /// All that is held, in order.
    fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        let (mut at, mut copied) = (self.start, &self.copied.bytes[..]);
        self.loans.iter().map(Some).chain([None]).flat_map(move |loan| {
            let Some(loan) = loan else { return [copied, &[]] };
            let before;
            (before, copied) = copied.split_at((loan.at - at) as usize);
            at = loan.end();
            [before, loan.bytes()]
        })
    }

    /// Forgets the stream before `position`, which has been written, and notes the loans that end.
    #[inline]
    pub fn release(&mut self, position: u64, finished: &mut Vec<Token>, spares: &mut Spares) {
        if position <= self.start {
            return;
        }
        let mut copied = (position - self.start) as usize;
        while let Some(loan) = self.loans.front_mut().filter(|loan| loan.at < position) {
            if loan.end() > position {
                let released = (position - loan.at) as usize;
                copied -= released;
                loan.region = Region::from(&loan.bytes()[released..]);
                loan.at = position;
                break;
            }
            copied -= loan.region.len();
            match self.loans.pop_front().map(|loan| loan.lender) {
                Some(Lender::Sender(token)) => finished.push(token),
                Some(Lender::Block(mut block)) => {
                    self.in_blocks -= block.bytes().len();
                    block.recycle(spares);
                }
                Some(Lender::Briefly) | None => {}
            }
        }
        self.start = position;
        self.copied.bytes.advance(copied);
        self.copied.shrink(spares);
    }

    /// Goes back to write again from `position`, and says whether the bytes from there are held.
    #[must_use]
    pub fn rewind(&mut self, position: u64) -> bool {
        let held = (self.start..=self.written).contains(&position);
        if held {
            self.written = position;
        }
        held
    }
}
