//! One rank's access, by itself.
//!
//! A read takes runs that lie close together in one piece, with the gaps between them ("data
//! sieving"). A write cannot: it would put back stale bytes in the gaps, which others may own.

use std::ops::Range;

use convoy_core::Result;
use convoy_core::buffer::Buffer;

use crate::storage::Storage;
use crate::{Access, Direction};

/// The most that is packed, unpacked or sieved at a time.
const STAGE_BYTES: usize = 1 << 20;

impl Access {
    pub(crate) async fn run_alone(&self) -> Result<usize> {
        let file = &self.file;
        // Atomic mode orders only the accesses through one collective open, and one of them must write.
        if file.is_atomic() && file.mode.write && !self.stream.is_empty() {
            let bytes = self.view.span(&self.stream);
            return file.exclusively(bytes, self.direction, || self.move_in_stages()).await;
        }
        self.move_in_stages()
    }

    fn move_in_stages(&self) -> Result<usize> {
        if self.stored.region().is_some() {
            return self.move_bytes(self.stream.start, &self.stored);
        }
        let (len, mut moved) = (self.stored.len(), 0);
        let stage = Buffer::scratch(len.min(STAGE_BYTES))?;
        while moved < len {
            let stage = stage.slice(0..(len - moved).min(STAGE_BYTES));
            let rest = self.stored.slice(moved..len);
            if self.direction == Direction::Write {
                stage.copy_from(&rest);
            }
            let count = self.move_bytes(self.stream.start + moved, &stage)?;
            if self.direction == Direction::Read {
                rest.copy_from(&stage.slice(0..count));
            }
            moved += count;
            if count < stage.len() {
                break;
            }
        }
        Ok(moved)
    }

    /// Moves the stream's bytes from `start` on, until the first failure or the end of the file.
    fn move_bytes(&self, start: usize, bytes: &Buffer) -> Result<usize> {
        let (storage, stream) = (&self.file.storage, start..start + bytes.len());
        if self.direction == Direction::Read {
            let mut sieve = Sieve::new(storage, bytes);
            self.view.for_each_run(stream, |offset, len| sieve.add(offset..offset + len as u64));
            return sieve.finish();
        }
        let mut written = Ok(0);
        self.view.for_each_run(stream, |offset, len| {
            if let Ok(done) = written {
                written =
                    storage.write(offset, &bytes.slice(done..done + len)).map(|()| done + len);
            }
        });
        written
    }
}

/// Reads runs of a file into a buffer, one after another.
struct Sieve<'a> {
    storage: &'a Storage,
    into: &'a Buffer,
    filled: usize,
    /// The runs that the next read will take, ascending.
    runs: Vec<Range<u64>>,
    stage: Buffer,
    /// False from the end of the file on.
    going: Result<bool>,
}

impl<'a> Sieve<'a> {
    const MOST_RUNS: usize = 1 << 14;

    fn new(storage: &'a Storage, into: &'a Buffer) -> Self {
        Self { storage, into, filled: 0, runs: Vec::new(), stage: Buffer::EMPTY, going: Ok(true) }
    }

    fn add(&mut self, run: Range<u64>) {
        if let Some((first, last)) = self.runs.first().zip(self.runs.last()) {
            let is_near = run.start >= last.end
                && run.end - last.end <= self.storage.bytes_worth_a_call()
                && run.end - first.start <= STAGE_BYTES as u64;
            if !is_near || self.runs.len() == Self::MOST_RUNS {
                self.flush();
            }
        }
        self.runs.push(run);
    }

    fn finish(mut self) -> Result<usize> {
        self.flush();
        self.going.map(|_| self.filled)
    }

    fn flush(&mut self) {
        if let Ok(true) = self.going {
            self.going = self.read();
        }
        self.runs.clear();
    }

    /// Says whether the file held all of the runs.
    fn read(&mut self) -> Result<bool> {
        let Some((first, last)) = self.runs.first().zip(self.runs.last()) else { return Ok(true) };
        let (start, len) = (first.start, (last.end - first.start) as usize);
        let rest = |filled| self.into.slice(filled..self.into.len());
        if self.runs.len() == 1 {
            let count = self.storage.read(start, &rest(self.filled).slice(0..len))?;
            self.filled += count;
            return Ok(count == len);
        }
        if self.stage.len() < len {
            self.stage = Buffer::scratch(len)?;
        }
        let count = self.storage.read(start, &self.stage.slice(0..len))?;
        for run in &self.runs {
            let place = |offset: u64| count.min((offset - start) as usize);
            let found = self.stage.slice(place(run.start)..place(run.end));
            rest(self.filled).copy_from(&found);
            self.filled += found.len();
        }
        Ok(count == len)
    }
}
