//! A bash script, with the installation's commands on its PATH.

use std::os::unix::fs::symlink;
use std::process::Command;

use tempfile::TempDir;

use super::build::{REPOSITORY, prefix, program};
use super::outcome::Outcome;

/// For one job, and for a whole script. They only stop hangs, so they suit a busy machine.
const JOB_SECONDS: &str = "120";
const SCRIPT_SECONDS: &str = "300";

/// It stops at the first command that fails. `$PREFIX` and `$REPOSITORY` are set.
pub struct Script {
    text: String,
    /// The working and home directory.
    scratch: TempDir,
}

impl Script {
    pub fn new(text: impl Into<String>) -> Self {
        let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        Self { text: text.into(), scratch }
    }

    /// Gives the script a test program, as `./NAME`.
    pub fn program(self, name: &'static str) -> Self {
        symlink(program(name), self.scratch.path().join(name)).unwrap();
        self
    }

    pub fn file(self, name: &str, contents: &str) -> Self {
        let path = self.scratch.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, contents).unwrap();
        self
    }

    /// Runs it here, with TCP kept to loopback.
    pub fn run(self) -> Outcome {
        Outcome::of(self.command(&[]).env("CONVOY_MCA_btl_tcp_if_include", "lo"))
    }

    /// Runs it on `node0` of a new cluster, which needs root.
    pub fn run_on_cluster(self, nodes: u32) -> Outcome {
        self.run_on_cluster_with(&["--nodes", &nodes.to_string()])
    }

    /// The options are those of `ci/test-cluster`.
    pub fn run_on_cluster_with(self, options: &[&str]) -> Outcome {
        let cluster = format!("{REPOSITORY}/ci/test-cluster");
        Outcome::of(&mut self.command(&[&[&*cluster], options].concat()))
    }

    fn command(&self, wrapper: &[&str]) -> Command {
        let path = std::env::var("PATH").unwrap();
        let mut command = Command::new("timeout");
        command
            .args(["--kill-after=5", SCRIPT_SECONDS])
            .args(wrapper)
            .args(["bash", "-euo", "pipefail", "-c", &self.text])
            .current_dir(self.scratch.path())
            .env_clear()
            .env("PATH", format!("{}/bin:{path}", prefix().display()))
            .env("HOME", self.scratch.path())
            .env("PREFIX", prefix())
            .env("REPOSITORY", REPOSITORY)
            .env("MPIEXEC_TIMEOUT", JOB_SECONDS);
        command
    }
}

pub fn is_installed(program: &str) -> bool {
    std::env::split_paths(&std::env::var_os("PATH").unwrap()).any(|it| it.join(program).is_file())
}
