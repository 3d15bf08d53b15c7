//! The stream to one peer: what is still to be written, and what may have to be written again.
//!
//! Positions count the stream's bytes from its beginning, across all the connections that carry it.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::iter;

use bytes::Buf;
use convoy_core::btl::{Region, Token};

use crate::buffer::{Buffer, Spares};
use crate::frame::{HEAD_LEN, Head};
use crate::socket::Socket;

/// The most pieces in one vectored write.
const PIECES: usize = 8;

/// A payload that lies in its sender's memory.
struct Loan {
    at: u64,
    region: Region,
    token: Option<Token>,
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
}

/// Holds the stream from `start` to `end`: `copied`, with `loans` spliced in.
#[derive(Default)]
pub struct Outbox {
    copied: Buffer,
    loans: VecDeque<Loan>,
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
        self.copied.bytes.len()
    }

    /// Appends a head, with room behind it for `copied` bytes of payload.
    #[inline]
    pub fn begin(&mut self, head: &Head, copied: usize, spares: &mut Spares) {
        self.copied.reserve(HEAD_LEN + copied, spares);
        self.copy(&head.encode());
    }

    #[inline]
    pub fn copy(&mut self, bytes: &[u8]) {
        self.copied.bytes.extend_from_slice(bytes);
        self.end += bytes.len() as u64;
    }

    /// Appends `len` bytes for the caller to fill.
    #[inline]
    pub fn slot(&mut self, len: usize) -> &mut [u8] {
        let from = self.copied();
        self.copied.bytes.resize(from + len, 0);
        self.end += len as u64;
        &mut self.copied.bytes[from..]
    }

    /// Appends a payload without copying it.
    ///
    /// # Safety
    /// `region` stays readable until `release` yields `token`, or with none until `copy_brief_loan`.
    pub unsafe fn lend(&mut self, region: Region, token: Option<Token>) {
        self.loans.push_back(Loan { at: self.end, region, token });
        self.end += region.len() as u64;
    }

    /// Ends the loan without a token that was just appended, by copying what is still held of it.
    pub fn copy_brief_loan(&mut self, spares: &mut Spares) {
        if let Some(loan @ Loan { token: None, .. }) = self.loans.back() {
            self.copied.reserve(loan.region.len(), spares);
            self.copied.bytes.extend_from_slice(loan.bytes());
            self.loans.pop_back();
        }
    }

    /// Writes until nothing is left, or fails with `WouldBlock`.
    #[inline]
    pub fn write(&mut self, socket: &Socket) -> io::Result<()> {
        while self.written < self.end {
            let skip = (self.written - self.start) as usize;
            let count = if self.loans.is_empty() {
                socket.send(&self.copied.bytes[skip..])?
            } else {
                self.write_pieces(socket, skip)?
            };
            self.written += count as u64;
        }
        Ok(())
    }

    fn write_pieces(&self, socket: &Socket, mut skip: usize) -> io::Result<usize> {
        let unwritten = self.pieces().filter_map(|piece| {
            let skipped = skip.min(piece.len());
            skip -= skipped;
            (skipped < piece.len()).then(|| IoSlice::new(&piece[skipped..]))
        });
        let mut slices = [IoSlice::new(&[]); PIECES];
        let count = iter::zip(&mut slices, unwritten).map(|(slot, piece)| *slot = piece).count();
        socket.send_vectored(&slices[..count])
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
            finished.extend(loan.token);
            self.loans.pop_front();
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
