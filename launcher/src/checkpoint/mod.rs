//! Checkpoints: their folder, and the saving and restoring of one host's processes.
//!
//! In a savable job every host's agent, mpiexec's too, runs under a *keeper*. CRIU saves the agent
//! and its ranks as one tree of processes, so that their pipes and shared memory are kept. The keeper
//! stays outside that tree, and holds the link to mpiexec meanwhile.
//!
//! | Module | Job |
//! |---|---|
//! | `store` | The folder that `--checkpoint-dir` names, and its format |
//! | `images` | One host's part of a checkpoint |
//! | `files` | The files that saved processes have open or mapped |
//! | `criu` | Running CRIU |
//! | `namespaces` | The process ids, mounts and clock that restored processes expect |
//! | `keeper`, `handover` | The keeper's loop, and how it and its agent pass the link between them |

mod criu;
pub(crate) mod files;
pub(crate) mod handover;
mod images;
pub(crate) mod keeper;
mod namespaces;
pub(crate) mod store;

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use crate::Result;
use crate::protocol::Checksum;

/// Fails if this host cannot save or resume jobs with the program `criu`.
pub fn check_host(criu: &str) -> Result<()> {
    criu::Criu(criu).check().and_then(|()| namespaces::check())
}

fn checksum_of_file(path: &Path) -> io::Result<Checksum> {
    Ok(blake3::Hasher::new().update_reader(File::open(path)?)?.finalize().into())
}

/// Writes a new file through to the disk, and returns its checksum.
fn write_durably(path: &Path, bytes: &[u8]) -> Result<Checksum> {
    let write = || File::create_new(path).and_then(|mut it| it.write_all(bytes).and(it.sync_all()));
    write().map(|()| blake3::hash(bytes).into()).map_err(cannot("write", path))
}

/// Reads a file of a checkpoint that must have this checksum.
fn read_checked<T: serde::de::DeserializeOwned>(path: &Path, expected: &Checksum) -> Result<T> {
    let bytes = std::fs::read(path).map_err(cannot("read", path))?;
    let is_intact = blake3::hash(&bytes) == *expected;
    postcard::from_bytes(&bytes).ok().filter(|_| is_intact).ok_or_else(|| damaged(path))
}

fn sync(path: &Path) -> Result<()> {
    File::open(path).and_then(|file| file.sync_all()).map_err(cannot("write", path))
}

fn cannot(action: &str, path: &Path) -> impl FnOnce(io::Error) -> String {
    move |cause| format!("cannot {action} {}: {cause}", path.display())
}

fn damaged(path: &Path) -> String {
    format!("the checkpoint is damaged: {} has changed since it was saved", path.display())
}
