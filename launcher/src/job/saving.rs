//! The options that make a job savable.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// When a job is saved and restarted. A resumed job keeps these, unless it is given others.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct SavePolicy {
    pub every_seconds: Option<u32>,
    /// The signal on which the job is saved and stopped.
    pub signal: Option<i32>,
    pub restarts: Option<u32>,
}

impl SavePolicy {
    pub fn or(self, saved: Self) -> Self {
        Self {
            every_seconds: self.every_seconds.or(saved.every_seconds),
            signal: self.signal.or(saved.signal),
            restarts: self.restarts.or(saved.restarts),
        }
    }
}

#[derive(Default)]
pub struct SaveOptions {
    pub directory: Option<PathBuf>,
    pub policy: SavePolicy,
}

impl SaveOptions {
    pub fn check(&self, is_fault_tolerant: bool) -> crate::Result<()> {
        match &self.directory {
            None if self.policy != SavePolicy::default() => Err(
                "--checkpoint-every, --checkpoint-on and --restarts need --checkpoint-dir DIR".into(),
            ),
            Some(_) if is_fault_tolerant => Err(
                "a job cannot have both --with-ft and --checkpoint-dir; use --restarts to outlive failures".into(),
            ),
            _ => Ok(()),
        }
    }
}
