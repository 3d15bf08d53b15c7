//! The options for the ranks' output and for mpiexec's own reports.

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::pattern::Pattern;
use crate::Result;

/// How the ranks' output is labelled, and where it goes.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct OutputStyle {
    /// The job's number, if it was spawned.
    pub spawned_job_number: Option<String>,
    pub tag: bool,
    /// Whether the tag also names the rank's host.
    pub tag_host: bool,
    pub prefix: Option<Pattern>,
    pub timestamp: bool,
    /// Whether output files keep what an earlier run of the job wrote.
    pub appends: bool,
    pub merge_stderr: bool,
    /// The directory under which each rank's output is copied, as in Open MPI.
    pub directory: Option<PathBuf>,
    /// The prefix of the name of each rank's copy, as in Open MPI.
    pub file: Option<OsString>,
    /// Whether output goes only to those copies, and not to mpiexec's streams.
    pub writes_only_to_files: bool,
    /// The pattern for the files that replace mpiexec's standard output, as in Hydra.
    pub stdout: Option<Pattern>,
    /// The same for standard error.
    pub stderr: Option<Pattern>,
}

/// The reports that the user has asked for.
#[derive(Default)]
pub struct DisplayOptions {
    pub allocation: bool,
    pub topology: bool,
    pub bindings: bool,
    pub rank_map: bool,
    pub exit_codes: bool,
    pub pid_file: Option<PathBuf>,
}

impl DisplayOptions {
    pub fn report_pid(&self) -> Result<()> {
        let Some(path) = &self.pid_file else { return Ok(()) };
        let line = format!("{}\n", std::process::id());
        let written = match path.to_str() {
            Some("-") => std::io::stdout().write_all(line.as_bytes()),
            Some("+") => std::io::stderr().write_all(line.as_bytes()),
            _ => std::fs::write(path, line),
        };
        written.map_err(|cause| format!("--report-pid: cannot write {}: {cause}", path.display()))
    }
}
