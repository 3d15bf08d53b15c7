//! Runs CRIU, which saves and restores a tree of processes.

use std::ffi::OsStr;
use std::io;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::geteuid;

use crate::Result;
use crate::signals;

/// A resumed job is in the cgroups of its new allocation, and its ranks may hold locks on files.
const COMMON_OPTIONS: [&str; 3] = ["--manage-cgroups=ignore", "--file-locks", "-v1"];
/// How many of CRIU's errors are shown. The later ones follow from the first.
const SHOWN_ERRORS: usize = 2;

/// The program that the parameter `checkpoint_criu` names.
pub struct Criu<'a>(pub &'a str);

impl Criu<'_> {
    /// Fails if this host cannot save or restore processes.
    pub fn check(&self) -> Result<()> {
        if !geteuid().is_root() {
            return Err("CRIU and the namespaces of a resumed job need root".into());
        }
        self.run(&["check".as_ref()]).map_err(|cause| {
            format!("{cause}\nIt needs a CRIU that is newer than the kernel, which the parameter checkpoint_criu may name")
        })
    }

    /// Saves a process and its descendants, and leaves them as they are.
    pub fn dump(&self, root: i32, folder: &Path) -> Result<()> {
        // A deleted file that is still open, such as one of `tmpfile`, is saved whatever its size.
        let options = ["--leave-running", "--ghost-limit=2000M", &format!("--tree={root}")];
        self.run_on_images("dump", folder, &options)
    }

    /// Restores the tree, whose root becomes a child of this thread.
    pub fn restore(&self, folder: &Path) -> Result<()> {
        self.run_on_images("restore", folder, &["--restore-detached", "--restore-sibling"])
    }

    fn run_on_images(&self, action: &str, folder: &Path, options: &[&str]) -> Result<()> {
        let options = COMMON_OPTIONS.iter().chain(options).map(OsStr::new);
        let first = [action.as_ref(), "--images-dir".as_ref(), folder.as_os_str()];
        self.run(&Vec::from_iter(first.into_iter().chain(options)))
    }

    fn run(&self, arguments: &[&OsStr]) -> Result<()> {
        let mut path = std::env::var_os("PATH").unwrap_or_default();
        path.push(":/usr/local/sbin:/usr/sbin:/sbin");
        let mut command = Command::new(self.0);
        command.args(arguments).env("PATH", path).stdin(Stdio::null());
        signals::ignore_in_child(&mut command);
        signals::tie_to_this_process(&mut command);
        let output = command.output().map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound => format!("{} is not installed", self.0),
            _ => format!("cannot run {}: {cause}", self.0),
        })?;
        if output.status.success() {
            return Ok(());
        }
        let said = String::from_utf8_lossy(&[output.stderr, output.stdout].concat()).into_owned();
        // CRIU goes on after failing to raise that limit.
        let is_error = |line: &&str| line.contains("Error") && !line.contains("RLIMIT_NOFILE");
        let has_errors = said.lines().any(|line| is_error(&line));
        let errors = said.lines().filter(|line| is_error(line) || !has_errors);
        let is_about_socket =
            errors.clone().any(|line| line.contains("criu/sk-") || line.contains("criu/sockets"));
        let hint = if is_about_socket { ", since a rank has a socket of its own" } else { "" };
        let errors =
            String::from_iter(errors.take(SHOWN_ERRORS).map(|it| format!("\n  {}", it.trim())));
        Err(format!(
            "`criu {}` has failed ({}){hint}{errors}",
            arguments[0].display(),
            output.status
        ))
    }
}
