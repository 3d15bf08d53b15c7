//! One host's part of a checkpoint: CRIU's images, and an index of what restoring them needs.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::criu::Criu;
use super::files::{self, UsedFile};
use super::handover::Agent;
use super::namespaces::{self, Clocks};
use super::{cannot, checksum_of_file, damaged, read_checked, store, sync, write_durably};
use crate::Result;
use crate::protocol::{Checksum, HostId};

const INDEX: &str = "index";

#[derive(Serialize, Deserialize)]
pub struct Index {
    pub agent: Agent,
    pub clocks: Clocks,
    images: Vec<(OsString, Checksum)>,
    used_files: Vec<UsedFile>,
    /// Convoy's own files, of which the store has copies.
    installed_files: Vec<(PathBuf, Checksum)>,
}

pub fn folder_of(checkpoint: &Path, host: HostId) -> PathBuf {
    checkpoint.join(format!("host-{host}"))
}

pub fn size_of_folder(folder: &Path) -> u64 {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.flat_map(|entry| entry.metadata()).map(|file| file.len()).sum()
}

/// Saves an agent whose ranks are stopped, and returns the checksum of the index.
pub fn save(criu: &Criu, agent: &Agent, directory: &Path, folder: &Path) -> Result<Checksum> {
    store::private_folder().create(folder).map_err(cannot("create", folder))?;
    criu.dump(agent.pid, folder)?;
    let clocks = Clocks::now();
    let names =
        fs::read_dir(folder).and_then(|it| it.map(|entry| Ok(entry?.file_name())).collect());
    let names: Vec<OsString> = names.map_err(cannot("read", folder))?;
    // The checksums are taken from the page cache while the disk is busy.
    let (images, synced) = std::thread::scope(|scope| {
        let syncing = scope.spawn(|| names.iter().try_for_each(|name| sync(&folder.join(name))));
        let sum = |name: &OsString| {
            let path = folder.join(name);
            Ok((name.clone(), checksum_of_file(&path).map_err(cannot("read", &path))?))
        };
        (names.iter().map(sum).collect::<Result<_>>(), syncing.join().expect("it does not panic"))
    });
    synced?;
    let installed = files::mapped_from(&agent.installation, agent.pid);
    let keep = |file: PathBuf| store::keep_copy(directory, &file).map(|sum| (file, sum));
    let index = Index {
        agent: agent.clone(),
        clocks,
        images: images?,
        used_files: files::used_files(agent.pid, &installed)?,
        installed_files: installed.into_iter().map(keep).collect::<Result<_>>()?,
    };
    let index = postcard::to_stdvec(&index).expect("it is plain data");
    write_durably(&folder.join(INDEX), &index).and_then(|sum| sync(folder).map(|()| sum))
}

impl Index {
    /// Reads the index, and checks all that it lists. It changes nothing.
    pub fn verify(folder: &Path, checksum: &Checksum) -> Result<Self> {
        let index: Self = read_checked(&folder.join(INDEX), checksum)?;
        for (name, expected) in &index.images {
            let path = folder.join(name);
            if checksum_of_file(&path).map_err(cannot("read", &path))? != *expected {
                return Err(damaged(&path));
            }
        }
        index.used_files.iter().try_for_each(UsedFile::check).map(|()| index)
    }

    /// Keeps the threads and processes that start from now on from taking a saved one's id.
    pub fn reserve_ids(&self) {
        let thread_id = |(name, _): &(OsString, _)| {
            name.to_str()?.strip_prefix("core-")?.strip_suffix(".img")?.parse().ok()
        };
        namespaces::continue_ids_after(self.images.iter().filter_map(thread_id).max().unwrap_or(1));
    }

    /// Restores the agent and its ranks. The caller is the first process of new namespaces.
    pub fn restore(&self, criu: &Criu, directory: &Path, folder: &Path) -> Result<()> {
        for (path, checksum) in &self.installed_files {
            if checksum_of_file(path).map_err(cannot("read", path))? != *checksum {
                namespaces::cover(path, &store::checked_copy(directory, checksum)?)?;
            }
        }
        self.used_files.iter().try_for_each(UsedFile::roll_back)?;
        criu.restore(folder)
    }
}
