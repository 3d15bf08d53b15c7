//! A batch is the reads or writes that one job of the [executor](crate::executor) makes, with no
//! help from the engine. A *run* is a contiguous part of the file.
//!
//! A read takes runs that lie close together in one call, with the gaps between them. This is data
//! sieving (Thakur, Gropp and Lusk, "Data Sieving and Collective I/O in ROMIO", 1999). A write
//! cannot do that, since it would put stale bytes back in gaps that other ranks may own.

use std::ops::Range;

use convoy_core::{Result, error};

use crate::raw_bytes::RawBytes;
use crate::storage::Storage;

/// The most that one call reads for sieving, which bounds the memory that it needs.
const MAX_SIEVE_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Read,
    Write,
}

/// Some runs of a file, and the memory that holds their bytes one after another.
pub struct Batch {
    pub direction: Direction,
    pub runs: Vec<Range<u64>>,
    pub memory: RawBytes,
}

impl Batch {
    /// Moves the bytes, and returns how many there were before the end of the file.
    pub fn execute(&self, storage: &Storage) -> Result<usize> {
        match self.direction {
            Direction::Read => self.read(storage),
            Direction::Write => self.write(storage),
        }
    }

    fn write(&self, storage: &Storage) -> Result<usize> {
        let mut written = 0;
        for run in &self.runs {
            let end = written + (run.end - run.start) as usize;
            storage.write(run.start, self.memory.slice(written..end))?;
            written = end;
        }
        Ok(written)
    }

    fn read(&self, storage: &Storage) -> Result<usize> {
        let (mut rest, mut filled, mut sieve) = (&self.runs[..], 0, Vec::<u8>::new());
        while !rest.is_empty() {
            let runs;
            (runs, rest) = rest.split_at(count_close_runs(rest, storage.read_overhead_bytes()));
            let (start, end) = (runs[0].start, runs[runs.len() - 1].end);
            let len = (end - start) as usize;
            let count;
            if runs.len() == 1 {
                count = storage.read(start, self.memory.slice(filled..filled + len))?;
                filled += count;
            } else {
                (sieve.try_reserve_exact(len))
                    .map_err(|_| error!(NoMem, "cannot allocate {len} bytes to read a file"))?;
                // SAFETY: the vector has this capacity, and is not used again in this iteration.
                let staging = unsafe { RawBytes::new(sieve.as_mut_ptr(), len) };
                count = storage.read(start, staging)?;
                for run in runs {
                    let place = |offset: u64| count.min((offset - start) as usize);
                    let found = staging.slice(place(run.start)..place(run.end));
                    self.memory.slice(filled..self.memory.len()).copy_from(found);
                    filled += found.len();
                }
            }
            if count < len {
                break;
            }
        }
        Ok(filled)
    }
}

/// Counts the runs from the first on that are worth reading in one call. Each must end within
/// `max_step` bytes of the one before it.
fn count_close_runs(runs: &[Range<u64>], max_step: u64) -> usize {
    let is_close = |pair: &&[Range<u64>]| {
        let (last, next) = (&pair[0], &pair[1]);
        next.start >= last.end
            && next.end - last.end <= max_step
            && next.end - runs[0].start <= MAX_SIEVE_BYTES
    };
    1 + runs.windows(2).take_while(is_close).count()
}
