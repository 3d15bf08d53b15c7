//! Shows the ranks' output and mpiexec's own messages.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::time::SystemTime;

use bytes::Bytes;
use convoy_rte::wire::Lineage;
use mio::Registry;
use rustix::fs::fstat;
use rustix::stdio::{stderr, stdout};

use super::options::Style;
use super::sink::Sink;
use crate::node::limits;
use crate::node::protocol::{OUTPUT_WINDOW, Stream};

type Writer = (u32, Stream);

struct Outlet {
    sink: Sink,
    /// Who wrote the last line, if it is unfinished.
    mid_line: Option<Writer>,
}

pub struct Console {
    style: Style,
    /// Standard output, then standard error unless it is the same file: that needs a single queue.
    outlets: Vec<Outlet>,
    files: HashMap<Writer, File>,
    /// The first failure to write that has not been taken.
    failure: Option<(u8, String)>,
}

impl Console {
    pub fn new(registry: &Registry, style: Style) -> Self {
        let identity = |file| fstat(file).ok().map(|status| (status.st_dev, status.st_ino));
        let distinct = if identity(stdout()) == identity(stderr()) { 1 } else { 2 };
        let outlet = |file| Outlet { sink: Sink::new(registry, file), mid_line: None };
        let outlets = [stdout(), stderr()].into_iter().take(distinct).map(outlet).collect();
        Self { style, outlets, files: HashMap::new(), failure: None }
    }

    pub fn queued(&self) -> usize {
        self.outlets.iter().map(|outlet| outlet.sink.queued).sum()
    }

    pub fn room(&self) -> usize {
        OUTPUT_WINDOW.saturating_sub(self.queued())
    }

    pub fn say(&mut self, message: &str) {
        let job =
            self.style.job.as_ref().map(|job| format!("spawned job {job}: ")).unwrap_or_default();
        self.print(Stream::Err, format!("mpiexec: {job}{}\n", message.trim_end()));
    }

    /// Prints whole lines of mpiexec's own.
    pub fn print(&mut self, stream: Stream, lines: String) {
        let outlet = self.outlet(stream);
        if outlet.mid_line.take().is_some() {
            outlet.sink.push(Bytes::from_static(b"\n"));
        }
        outlet.sink.push(lines.into());
    }

    pub fn show(&mut self, rank: u32, stream: Stream, bytes: Bytes) {
        let stream = if self.style.merge_stderr { Stream::Out } else { stream };
        let writer = (rank, stream);
        if let Err(cause) = self.copy_to_file(writer, &bytes) {
            let directory = self.style.directory.take().unwrap_or_default();
            let message =
                format!("cannot write under {}: {}", directory.display(), limits::explain(&cause));
            self.failure.get_or_insert((1, message));
        }
        let label = self.label(writer);
        let outlet = self.outlet(stream);
        let before =
            std::mem::replace(&mut outlet.mid_line, (!bytes.ends_with(b"\n")).then_some(writer));
        if label.is_empty() {
            return outlet.sink.push(bytes);
        }
        let mut text = Vec::with_capacity(bytes.len() + label.len());
        if before.is_some_and(|other| other != writer) {
            text.push(b'\n');
        }
        for (index, line) in bytes.split_inclusive(|&byte| byte == b'\n').enumerate() {
            if index > 0 || before != Some(writer) {
                text.extend_from_slice(label.as_bytes());
            }
            text.extend_from_slice(line);
        }
        outlet.sink.push(text.into());
    }

    /// Writes what fits. An error is the job's exit status, and why.
    pub fn flush(&mut self) -> Result<(), (u8, String)> {
        for (outlet, name) in self.outlets.iter_mut().zip(["output", "error"]) {
            if let Err(cause) = outlet.sink.flush() {
                let status = if cause.kind() == io::ErrorKind::BrokenPipe {
                    128 + libc::SIGPIPE as u8
                } else {
                    1
                };
                self.failure
                    .get_or_insert((status, format!("cannot write to standard {name}: {cause}")));
            }
        }
        self.failure.take().map_or(Ok(()), Err)
    }

    fn outlet(&mut self, stream: Stream) -> &mut Outlet {
        let index = if stream == Stream::Out { 0 } else { self.outlets.len() - 1 };
        &mut self.outlets[index]
    }

    fn label(&self, (rank, stream): Writer) -> String {
        let mut label = if self.style.timestamp { timestamp() } else { String::new() };
        if self.style.tag {
            label += &format!("[{},{rank}]<{}>: ", self.style.job_number(), name(stream));
        } else if self.style.prepend_rank {
            label += &format!("[{rank}] ");
        }
        label
    }

    fn copy_to_file(&mut self, writer: Writer, bytes: &[u8]) -> io::Result<()> {
        let Some(directory) = &self.style.directory else { return Ok(()) };
        let file = match self.files.entry(writer) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                entry.insert(create(&directory.join(self.style.job_number()), writer)?)
            }
        };
        file.write_all(bytes)
    }
}

impl Style {
    fn job_number(&self) -> &str {
        self.job.as_deref().unwrap_or(Lineage::FIRST)
    }
}

fn create(directory: &Path, (rank, stream): Writer) -> io::Result<File> {
    let directory = directory.join(format!("rank.{rank}"));
    std::fs::create_dir_all(&directory)?;
    File::create(directory.join(name(stream)))
}

fn name(stream: Stream) -> &'static str {
    match stream {
        Stream::Out => "stdout",
        Stream::Err => "stderr",
    }
}

/// The local time.
fn timestamp() -> String {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    // SAFETY: all zeros is a valid `tm`, and `localtime_r` writes only to it.
    let time = unsafe {
        let mut time: libc::tm = std::mem::zeroed();
        libc::localtime_r(&(now.as_secs() as _), &mut time);
        time
    };
    let (year, month, day) = (time.tm_year + 1900, time.tm_mon + 1, time.tm_mday);
    let (hour, minute, second, milli) =
        (time.tm_hour, time.tm_min, time.tm_sec, now.subsec_millis());
    format!("[{year}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}.{milli:03}] ")
}
