//! One rank's access to a file, with no help from the others.
//!
//! Datatypes belong to the engine, so the access is cut into batches here. Each lists its runs of
//! the file and has its data in contiguous memory, and can then run without the engine's lock.
//!
//! A *run* is a contiguous part of the file. The view's *stream* is the bytes that the rank can
//! see, one after another with no gaps. A *job* is a closure of system calls, which the
//! [executor](crate::executor) runs.

use std::ops::Range;

use convoy_core::buffer::Buffer;
use convoy_core::coll::Form;
use convoy_core::{Result, error};

use crate::batch::Batch;
use crate::raw_bytes::RawBytes;
use crate::{Access, Direction};

/// The most memory that a batch of a blocking access takes for packed data, and again for its list
/// of runs. The data then stays in the cache between packing and writing.
const BLOCKING_BATCH_BYTES: usize = 1 << 20;
/// The same for a nonblocking access. Its next batch begins only when the program enters MPI, so a
/// larger batch overlaps more with the program.
const NONBLOCKING_BATCH_BYTES: usize = 16 << 20;
/// How much of the view is turned into runs between two checks of the length of their list.
const STREAM_BYTES_PER_STEP: usize = 64 << 10;

impl Access {
    /// Moves the data, and returns how many bytes there were before the end of the file.
    pub(crate) async fn run_independent(&self) -> Result<usize> {
        // Atomic mode orders only the accesses through one collective open, and one of them must
        // write (MPI 5.0, "File Consistency").
        let needs_lock = self.file.is_atomic() && self.file.mode.write;
        let limit = match self.form {
            // A lock is held for a single job, so that no rank waits for another to enter MPI.
            _ if needs_lock => usize::MAX,
            Form::Blocking => BLOCKING_BATCH_BYTES,
            _ => NONBLOCKING_BATCH_BYTES,
        };
        let (len, mut moved) = (self.file_data.len(), 0);
        let staging = match self.file_data.region() {
            Some(_) => None,
            None => Some(Buffer::scratch(len.min(limit))?),
        };
        while moved < len {
            let most = staging.as_ref().map_or(len, Buffer::len).min(len - moved);
            let start = self.stream_range.start + moved;
            let (runs, batch_len) = self.list_runs(start..start + most, limit)?;
            let part = self.file_data.slice(moved..moved + batch_len);
            let memory =
                staging.as_ref().map_or(part.clone(), |staging| staging.slice(0..batch_len));
            if staging.is_some() && self.direction == Direction::Write {
                memory.copy_from(&part);
            }
            // SAFETY: `memory` outlives the job, which has ended when its future ends or is
            // dropped.
            let bytes = unsafe { RawBytes::from_buffer(&memory) };
            let batch = Batch { direction: self.direction, runs, memory: bytes };
            let count = if needs_lock {
                self.file
                    .run_atomically(
                        self.form,
                        self.view.covering_file_range(&self.stream_range),
                        batch,
                    )
                    .await?
            } else {
                self.file
                    .run_syscalls_in_form(self.form, move |storage| batch.execute(storage))
                    .await?
            };
            if staging.is_some() && self.direction == Direction::Read {
                part.copy_from(&memory.slice(0..count));
            }
            moved += count;
            if count < batch_len {
                break;
            }
        }
        Ok(moved)
    }

    /// Lists the runs of the file that hold the first bytes of `stream`, until the list takes about
    /// `limit` bytes. It also returns how many bytes of the stream the runs hold.
    fn list_runs(&self, stream: Range<usize>, limit: usize) -> Result<(Vec<Range<u64>>, usize)> {
        let (mut runs, mut end) = (Vec::<Range<u64>>::new(), stream.start);
        let mut reserved = Ok(());
        while end < stream.end && size_of_val(&runs[..]) < limit && reserved.is_ok() {
            let next = stream.end.min(end + STREAM_BYTES_PER_STEP);
            self.view.for_each_run(end..next, |offset, len| match runs.last_mut() {
                Some(last) if last.end == offset => last.end += len as u64,
                _ => match runs.try_reserve(1) {
                    Ok(()) => runs.push(offset..offset + len as u64),
                    Err(cause) => reserved = Err(cause),
                },
            });
            end = next;
        }
        reserved.map_err(|_| error!(NoMem, "cannot list {} runs of a file", runs.len()))?;
        Ok((runs, end - stream.start))
    }
}
