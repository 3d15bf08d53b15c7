//! The files that a tree of processes has open or mapped, as `/proc` shows them.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::cannot;
use crate::Result;

/// A file that was open for writing, and not only for appending. CRIU restores it only if it has the
/// size that it had.
#[derive(Serialize, Deserialize)]
pub struct WrittenFile {
    path: PathBuf,
    size: u64,
}

impl WrittenFile {
    /// The file is opened, so that an NFS client asks its server for the size.
    pub fn measure(path: PathBuf) -> Result<Self> {
        let metadata = File::open(&path).and_then(|file| file.metadata());
        Ok(Self { size: metadata.map_err(cannot("read", &path))?.len(), path })
    }

    /// Fails if the file has lost something since the checkpoint.
    pub fn check(&self) -> Result<()> {
        let (then, now) = (self.size, Self::measure(self.path.clone())?.size);
        if now >= then {
            return Ok(());
        }
        let shown = self.path.display();
        Err(format!("{shown} had {then} bytes at the checkpoint and has {now} now; put it back"))
    }

    /// Cuts off what was written since the checkpoint, which the program will write again.
    pub fn roll_back(&self) -> Result<()> {
        let file = File::options().write(true).open(&self.path);
        file.and_then(|file| file.set_len(self.size)).map_err(cannot("truncate", &self.path))
    }
}

/// Lists the `/proc` folders of a process's descendants.
fn descendants(root: i32) -> Vec<PathBuf> {
    let (mut all, mut next) = (vec![PathBuf::from(format!("/proc/{root}"))], 0);
    while let Some(process) = all.get(next) {
        let lists =
            entries(&process.join("task")).flat_map(|it| fs::read_to_string(it.join("children")));
        let lists = Vec::from_iter(lists).join(" ");
        all.extend(lists.split_whitespace().map(|child| Path::new("/proc").join(child)));
        next += 1;
    }
    all.split_off(1)
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Lists the regular files that the descendants of `root` have open for writing, each with whether
/// that is for appending.
pub fn open_for_writing(root: i32) -> BTreeSet<(PathBuf, bool)> {
    let describe = |link: PathBuf| {
        let details = link.parent()?.with_file_name("fdinfo").join(link.file_name()?);
        let details = fs::read_to_string(details).ok()?;
        let flags = details.lines().find_map(|line| line.strip_prefix("flags:"))?;
        let flags = i32::from_str_radix(flags.trim(), 8).ok()?;
        let path = fs::read_link(link).ok().filter(|it| it.is_absolute() && it.is_file())?;
        let is_appended =
            flags & (libc::O_ACCMODE | libc::O_APPEND) == libc::O_WRONLY | libc::O_APPEND;
        (flags & libc::O_ACCMODE != libc::O_RDONLY).then_some((path, is_appended))
    };
    descendants(root).iter().flat_map(|it| entries(&it.join("fd"))).filter_map(describe).collect()
}

/// Lists the programs and libraries of an installation that `root` or a descendant has mapped.
pub fn mapped_from(installation: &Path, root: i32) -> BTreeSet<PathBuf> {
    let is_convoys = |file: &PathBuf| {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        file.starts_with(installation.join("lib/convoy"))
            || file.parent() == Some(&installation.join("lib")) && name.starts_with("libmpi")
    };
    let maps = descendants(root).into_iter().flat_map(|it| entries(&it.join("map_files")));
    let libraries = maps.flat_map(fs::read_link).filter(is_convoys);
    libraries.chain(fs::read_link(format!("/proc/{root}/exe"))).filter(|it| it.is_file()).collect()
}

/// Writes through to the disk what this process's descendants have written to files, so that a
/// checkpoint never counts on data that is lost with a host.
pub fn sync_written() -> Result<()> {
    let files = open_for_writing(std::process::id() as i32);
    files.iter().try_for_each(|(path, _)| super::sync(path))
}
