//! The commands, run from shell scripts as a user would, with real processes and real sshd.

mod cluster;
mod exit;
mod harness;
mod joining;
mod options;
mod placement;
mod streams;
mod wrappers;
