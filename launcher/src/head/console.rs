//! Writes the ranks' output and mpiexec's own messages to the standard streams and to files.

use std::collections::HashSet;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use convoy_bootstrap::wire::FamilyPosition;
use mio::Registry;
use rustix::fs::fstat;
use rustix::stdio::{stderr, stdout};

use super::files::OutputFiles;
use super::stream_writer::StreamWriter;
use crate::job::output::OutputStyle;
use crate::job::pattern::PatternValues;
use crate::node::limits;
use crate::protocol::{HostId, Launch, OUTPUT_WINDOW, Stream};

/// One stream of one rank.
type RankStream = (u32, Stream);

/// One of mpiexec's own standard streams.
struct StdStream {
    writer: StreamWriter,
    /// The rank and stream that wrote the last line, if that line is unfinished.
    unfinished_line_owner: Option<RankStream>,
}

pub struct Console {
    style: OutputStyle,
    /// Standard output, then standard error. If both are the same file there is only one entry, so
    /// that a single queue keeps their order.
    std_streams: Vec<StdStream>,
    files: OutputFiles,
    /// The ranks' streams whose last line in a file of `-outfile-pattern` or `-errfile-pattern` is
    /// unfinished.
    unfinished_lines_in_files: HashSet<RankStream>,
    /// Each rank's host.
    hosts: Vec<HostId>,
    /// Each host's name.
    host_names: Vec<String>,
    started: Instant,
    /// The exit status and the message for the first write error that `flush` has not yet returned.
    failure: Option<(u8, String)>,
}

impl Console {
    pub fn new(registry: &Registry, style: OutputStyle) -> Self {
        let identity = |file| fstat(file).ok().map(|status| (status.st_dev, status.st_ino));
        let distinct = if identity(stdout()) == identity(stderr()) { 1 } else { 2 };
        let std_stream = |file| StdStream {
            writer: StreamWriter::new(registry, file),
            unfinished_line_owner: None,
        };
        let std_streams = [stdout(), stderr()].into_iter().take(distinct).map(std_stream).collect();
        Self {
            style,
            std_streams,
            files: OutputFiles::default(),
            unfinished_lines_in_files: HashSet::new(),
            hosts: Vec::new(),
            host_names: Vec::new(),
            started: Instant::now(),
            failure: None,
        }
    }

    /// Records where the ranks run, and creates their output files.
    pub fn create_output_files(&mut self, launch: &Launch) -> Result<(), String> {
        self.hosts = launch.ranks.iter().map(|plan| plan.host).collect();
        self.host_names.clone_from(&launch.host_names);
        let streams = &[Stream::Out, Stream::Err][..if self.style.merge_stderr { 1 } else { 2 }];
        for rank in 0..self.hosts.len() as u32 {
            for rank_stream in streams.iter().map(|&stream| (rank, stream)) {
                // A spawned job does not truncate the file, since its parent may be writing to it.
                let redirected = self
                    .redirect_path(rank_stream)
                    .map(|path| (path, self.style.spawned_job_number.is_none()));
                for (path, truncate) in
                    self.copy_paths(rank_stream).map(|path| (path, true)).chain(redirected)
                {
                    OutputFiles::create(&path, truncate && !self.style.appends)
                        .map_err(|cause| cannot_write(&path, &cause))?;
                }
            }
        }
        Ok(())
    }

    pub fn queued_bytes(&self) -> usize {
        self.std_streams.iter().map(|std_stream| std_stream.writer.queued_bytes).sum()
    }

    /// Returns how many more bytes of output may be accepted.
    pub fn output_capacity(&self) -> usize {
        OUTPUT_WINDOW.saturating_sub(self.queued_bytes())
    }

    /// Prints a message of mpiexec's own on standard error.
    pub fn print_message(&mut self, message: &str) {
        let job = self
            .style
            .spawned_job_number
            .as_ref()
            .map(|job| format!("spawned job {job}: "))
            .unwrap_or_default();
        self.print(Stream::Err, format!("mpiexec: {job}{}\n", message.trim_end()));
    }

    /// Prints whole lines of mpiexec's own, after ending any line that a rank left unfinished.
    pub fn print(&mut self, stream: Stream, lines: String) {
        let std_stream = self.std_stream(stream);
        if std_stream.unfinished_line_owner.take().is_some() {
            std_stream.writer.push(Bytes::from_static(b"\n"));
        }
        std_stream.writer.push(lines.into());
    }

    /// Passes a piece of a rank's output to its destinations.
    pub fn write_rank_output(&mut self, rank: u32, stream: Stream, bytes: Bytes) {
        let stream = if self.style.merge_stderr { Stream::Out } else { stream };
        let rank_stream = (rank, stream);
        let mut is_copied = false;
        for path in self.copy_paths(rank_stream) {
            self.append(&path, &bytes);
            is_copied = true;
        }
        let (label, ends_line) = (self.label(rank_stream), bytes.ends_with(b"\n"));
        if let Some(path) = self.redirect_path(rank_stream) {
            let continues = self.unfinished_lines_in_files.remove(&rank_stream);
            self.unfinished_lines_in_files.extend((!ends_line).then_some(rank_stream));
            return self.append(&path, &labelled(&bytes, &label, continues));
        }
        if is_copied && self.style.writes_only_to_files {
            return;
        }
        let std_stream = self.std_stream(stream);
        let before = std::mem::replace(
            &mut std_stream.unfinished_line_owner,
            (!ends_line).then_some(rank_stream),
        );
        if label.is_empty() {
            return std_stream.writer.push(bytes);
        }
        if before.is_some_and(|other| other != rank_stream) {
            std_stream.writer.push(Bytes::from_static(b"\n"));
        }
        std_stream.writer.push(labelled(&bytes, &label, before == Some(rank_stream)).into());
    }

    /// Writes as much as the streams accept without blocking. An error holds the job's exit status
    /// and a message.
    pub fn flush(&mut self) -> Result<(), (u8, String)> {
        for (std_stream, name) in self.std_streams.iter_mut().zip(["output", "error"]) {
            if let Err(cause) = std_stream.writer.flush() {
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

    fn std_stream(&mut self, stream: Stream) -> &mut StdStream {
        let index = if stream == Stream::Out { 0 } else { self.std_streams.len() - 1 };
        &mut self.std_streams[index]
    }

    fn pattern_values(&self, rank: u32) -> PatternValues<'_> {
        let host = self.hosts.get(rank as usize).copied().unwrap_or_default();
        let host_name = self.host_names.get(host as usize).map_or("", String::as_str);
        PatternValues { rank, host, host_name, job: self.style.spawned_job_number.as_deref() }
    }

    fn label(&self, (rank, stream): RankStream) -> String {
        let (style, values) = (&self.style, self.pattern_values(rank));
        let mut label = if style.timestamp { timestamp() } else { String::new() };
        if style.tag {
            let host =
                if style.tag_host { format!("[{}]", values.host_name) } else { String::new() };
            label += &format!("[{},{rank}]{host}<{}>: ", style.job_number(), stream_name(stream));
        } else if let Some(prefix) = &style.prefix {
            label += &prefix.fill(&values, self.started.elapsed());
        }
        label
    }

    /// Returns the files that get an unlabelled copy of one stream of a rank.
    fn copy_paths(&self, (rank, stream): RankStream) -> impl Iterator<Item = PathBuf> + use<> {
        let style = &self.style;
        let in_tree = style.directory.as_ref().map(|directory| {
            directory.join(format!("{}/rank.{rank}/{}", style.job_number(), stream_name(stream)))
        });
        let named = style.file.clone().map(|mut file| {
            file.extend(
                style.spawned_job_number.iter().map(|job| OsString::from(format!(".{job}"))),
            );
            file.push(format!(".{rank}"));
            file.into()
        });
        in_tree.into_iter().chain(named)
    }

    /// Returns the file that gets one stream of a rank in place of mpiexec's own stream.
    fn redirect_path(&self, (rank, stream): RankStream) -> Option<PathBuf> {
        let pattern = if stream == Stream::Out { &self.style.stdout } else { &self.style.stderr };
        Some(pattern.as_ref()?.fill(&self.pattern_values(rank), Duration::ZERO).into())
    }

    fn append(&mut self, path: &Path, bytes: &[u8]) {
        if let Err(cause) = self.files.append(path, bytes) {
            self.failure.get_or_insert((1, cannot_write(path, &cause)));
        }
    }
}

impl OutputStyle {
    fn job_number(&self) -> &str {
        self.spawned_job_number.as_deref().unwrap_or(FamilyPosition::FIRST)
    }
}

/// Puts `label` before each line, except before a first line that `continues` an earlier piece.
fn labelled(bytes: &[u8], label: &str, continues: bool) -> Vec<u8> {
    let mut text = Vec::with_capacity(bytes.len() + label.len());
    for (index, line) in bytes.split_inclusive(|&byte| byte == b'\n').enumerate() {
        if index > 0 || !continues {
            text.extend_from_slice(label.as_bytes());
        }
        text.extend_from_slice(line);
    }
    text
}

fn cannot_write(path: &Path, cause: &io::Error) -> String {
    let directory = path.parent().filter(|it| *it != Path::new("")).unwrap_or(Path::new("."));
    let name = path.file_name().unwrap_or_default().display();
    format!("cannot write under {}: {name}: {}", directory.display(), limits::describe_error(cause))
}

fn stream_name(stream: Stream) -> &'static str {
    match stream {
        Stream::Out => "stdout",
        Stream::Err => "stderr",
    }
}

/// Returns the local time as a prefix for a line.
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
