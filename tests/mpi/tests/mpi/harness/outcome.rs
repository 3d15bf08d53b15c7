//! How a command ended, and what tests assert about it.

use std::fmt;
use std::process::{Command, Stdio};

pub struct Outcome {
    command: String,
    /// `None` if a signal killed it.
    status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn of(command: &mut Command) -> Self {
        let output = command.stdin(Stdio::null()).output();
        let output = output.unwrap_or_else(|cause| panic!("cannot run {command:?}: {cause}"));
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self {
            command: format!("{command:?}"),
            status: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    /// It succeeded, with exactly this output and no complaint.
    #[track_caller]
    pub fn prints(&self, expected: &str) {
        assert!(self.output() == expected, "expected {expected:?} from {self}");
    }

    /// So many ranks got through their case.
    #[track_caller]
    pub fn passes(&self, ranks: usize) {
        self.prints(&"passed\n".repeat(ranks));
    }

    /// What it printed, given that it succeeded with no complaint.
    #[track_caller]
    pub fn output(&self) -> &str {
        assert!(self.status == Some(0) && self.stderr.is_empty(), "{self}");
        &self.stdout
    }

    /// It ended with this status, and its standard error holds each of these.
    #[track_caller]
    pub fn ends(&self, status: i32, complaints: &[&str]) -> &Self {
        assert!(self.status == Some(status), "expected status {status} from {self}");
        for complaint in complaints {
            assert!(self.stderr.contains(complaint), "expected {complaint:?} from {self}");
        }
        self
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { command, status, stdout, stderr } = self;
        write!(f, "{command}\nstatus: {status:?}\nstdout:\n{stdout}stderr:\n{stderr}")
    }
}
