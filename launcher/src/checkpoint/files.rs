//! The files that a tree of processes has open or mapped, as `/proc` shows them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::cannot;
use crate::Result;
use crate::protocol::Checksum;

/// A file that was open or mapped. CRIU restores it only if it has the size that it had, unless it was
/// open for nothing but appending.
#[derive(Serialize, Deserialize)]
pub struct UsedFile {
    path: PathBuf,
    size: u64,
    /// For a program or a library, the checksum of its first page, which has its build id.
    start: Option<Checksum>,
    is_written: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Access {
    Append,
    Read,
    Write,
}

impl UsedFile {
    /// Reads a file's size and first page. It opens the file, so that an NFS client asks its server.
    fn measure(path: PathBuf, is_written: bool) -> Result<Self> {
        let mut page = Vec::new();
        let read = |file: File| (&file).take(4096).read_to_end(&mut page).and(file.metadata());
        let size = File::open(&path).and_then(read).map_err(cannot("read", &path))?.len();
        let start = page.starts_with(b"\x7fELF").then(|| blake3::hash(&page).into());
        Ok(Self { path, size, start, is_written })
    }

    /// Fails if the file has changed in a way that cannot be rolled back.
    pub fn check(&self) -> Result<()> {
        let (now, shown) =
            (Self::measure(self.path.clone(), self.is_written)?, self.path.display());
        if now.size < self.size || now.size > self.size && !self.is_written {
            Err(format!(
                "{shown} had {} bytes at the checkpoint and has {} now; put it back",
                self.size, now.size
            ))
        } else if now.start != self.start && !self.is_written {
            Err(format!("{shown} has been rebuilt since the checkpoint; put it back"))
        } else {
            Ok(())
        }
    }

    /// Cuts off what was written since the checkpoint, which the program will write again.
    pub fn roll_back(&self) -> Result<()> {
        if !self.is_written {
            return Ok(());
        }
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

/// Lists the regular files that the descendants of `root` have open, each with its strongest access.
fn open_files(root: i32) -> BTreeMap<PathBuf, Access> {
    let describe = |link: PathBuf| {
        let details = link.parent()?.with_file_name("fdinfo").join(link.file_name()?);
        let details = fs::read_to_string(details).ok()?;
        let flags = details.lines().find_map(|line| line.strip_prefix("flags:"))?;
        let flags = i32::from_str_radix(flags.trim(), 8).ok()?;
        let access = match flags & libc::O_ACCMODE {
            libc::O_RDONLY => Access::Read,
            libc::O_WRONLY if flags & libc::O_APPEND != 0 => Access::Append,
            _ => Access::Write,
        };
        Some((fs::read_link(link).ok().filter(|it| is_on_disk(it))?, access))
    };
    let links = descendants(root).into_iter().flat_map(|it| entries(&it.join("fd")));
    // Of the entries for one file, the last stays.
    BTreeSet::from_iter(links.filter_map(describe)).into_iter().collect()
}

fn is_on_disk(path: &Path) -> bool {
    path.is_absolute() && path.is_file() && !path.starts_with("/proc") && !path.starts_with("/sys")
}

fn mapped_files(root: i32) -> BTreeSet<PathBuf> {
    let links = descendants(root).into_iter().flat_map(|it| entries(&it.join("map_files")));
    links.flat_map(fs::read_link).filter(|it| is_on_disk(it)).collect()
}

/// Measures the files that the descendants of `root` use, apart from those in `except`.
pub fn used_files(root: i32, except: &BTreeSet<PathBuf>) -> Result<Vec<UsedFile>> {
    let mapped = mapped_files(root).into_iter().map(|path| (path, Access::Read));
    let mut files = BTreeMap::from_iter(mapped.chain(open_files(root)));
    files.retain(|path, access| *access != Access::Append && !except.contains(path));
    files
        .into_iter()
        .map(|(path, access)| UsedFile::measure(path, access == Access::Write))
        .collect()
}

/// Lists the programs and libraries of an installation that `root` or a descendant has mapped.
pub fn mapped_from(installation: &Path, root: i32) -> BTreeSet<PathBuf> {
    let is_convoys = |file: &PathBuf| {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        file.starts_with(installation.join("lib/convoy"))
            || file.parent() == Some(&installation.join("lib")) && name.starts_with("libmpi")
    };
    let program = fs::read_link(format!("/proc/{root}/exe")).ok().filter(|it| it.is_file());
    mapped_files(root).into_iter().filter(is_convoys).chain(program).collect()
}

/// Writes through to the disk what this process's descendants have written to files, so that a
/// checkpoint never counts on data that is lost with a host.
pub fn sync_written() -> Result<()> {
    let mut files = open_files(std::process::id() as i32).into_iter();
    files.try_for_each(
        |(path, access)| if access == Access::Read { Ok(()) } else { super::sync(&path) },
    )
}
