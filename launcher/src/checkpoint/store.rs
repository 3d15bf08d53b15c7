//! The folder that holds a job's checkpoints. `docs/checkpoints.md` describes its format.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use convoy_bootstrap::system;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{cannot, checksum_of_file, damaged, read_checked, sync, write_durably};
use crate::protocol::{self, Checksum};
use crate::{Result, own_path};

const FORMAT: u32 = 1;
const LOCK: &str = "convoy.lock";
const FILES: &str = "files";
const MANIFEST: &str = "manifest.json";
const JOB: &str = "job";
const PREFIX: &str = "checkpoint-";
const PARTIAL: &str = "partial";
const FINISHED: &str = "finished";

/// The one file that every release can read. It names the program that can read the rest.
#[derive(Serialize, Deserialize)]
struct Manifest {
    format: u32,
    architecture: String,
    release: String,
    /// The checksums of that release's `convoy` and of the file [`JOB`], in hexadecimal.
    launcher: String,
    job: String,
}

/// What a checkpoint's folder turns out to hold.
pub enum Loaded<T> {
    Job(T),
    /// Another build has saved the checkpoint, and this copy of its `convoy` resumes it.
    Launcher(PathBuf),
}

/// The folder, which no other job can use for as long as this lives.
pub struct Store {
    pub directory: PathBuf,
    /// A random text in the lock file, by which other hosts know that they see the same folder.
    pub token: String,
    _lock: File,
}

impl Store {
    pub fn create(directory: &Path) -> Result<Self> {
        private_folder().recursive(true).create(directory).map_err(cannot("create", directory))?;
        let mut entries = fs::read_dir(directory).map_err(cannot("open", directory))?.flatten();
        if !directory.join(LOCK).exists() && entries.any(|it| it.file_name() != "lost+found") {
            return Err(format!(
                "{} has other files; give checkpoints a new or empty folder",
                directory.display()
            ));
        }
        Self::lock(directory)
    }

    pub fn open(directory: &Path) -> Result<Self> {
        fs::read_dir(directory).map_err(cannot("open", directory))?;
        if !directory.join(LOCK).exists() {
            return Err(format!(
                "{} is not a folder that --checkpoint-dir has named",
                directory.display()
            ));
        }
        Self::lock(directory)
    }

    fn lock(directory: &Path) -> Result<Self> {
        let directory = directory.canonicalize().map_err(cannot("open", directory))?;
        ensure_private(&directory)?;
        let path = directory.join(LOCK);
        let lock = File::options().write(true).create(true).truncate(false).mode(0o600).open(&path);
        let mut lock = lock.map_err(cannot("write", &path))?;
        // Some cluster file systems have no locks, and then nothing keeps a second job out.
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            return Err(format!("another job is using {}; end it first", directory.display()));
        }
        let token = system::random().map(|it| blake3::Hash::from_bytes(it).to_string());
        let token =
            token.and_then(|it| lock.write_all(it.as_bytes()).and(lock.sync_all()).map(|()| it));
        Ok(Self { token: token.map_err(cannot("write", &path))?, directory, _lock: lock })
    }

    pub fn folder(&self, number: u64) -> PathBuf {
        self.directory.join(format!("{PREFIX}{number}"))
    }

    /// Returns the number of the newest whole checkpoint.
    pub fn newest(&self) -> Option<u64> {
        let entries = fs::read_dir(&self.directory).into_iter().flatten().flatten();
        entries.filter_map(|it| it.file_name().to_str()?.strip_prefix(PREFIX)?.parse().ok()).max()
    }

    /// Makes the empty folder into which the next checkpoint is written.
    pub fn begin(&self) -> Result<PathBuf> {
        self.discard_partial();
        let folder = self.directory.join(PARTIAL);
        private_folder().create(&folder).map_err(cannot("create", &folder)).map(|()| folder)
    }

    pub fn discard_partial(&self) {
        // If it stays, the next `begin` says so.
        let _ = fs::remove_dir_all(self.directory.join(PARTIAL));
    }

    /// Completes the checkpoint whose hosts have all been saved, and returns its number. The rename
    /// makes it whole at one stroke.
    pub fn commit(&self, job: &impl Serialize) -> Result<u64> {
        let (partial, number) = (self.directory.join(PARTIAL), self.newest().unwrap_or(0) + 1);
        let job = postcard::to_stdvec(job).expect("it is plain data");
        let manifest = Manifest {
            format: FORMAT,
            architecture: std::env::consts::ARCH.into(),
            release: protocol::version(),
            launcher: hex(&keep_copy(&self.directory, &own_path()?)?),
            job: hex(&write_durably(&partial.join(JOB), &job)?),
        };
        let manifest = serde_json::to_vec_pretty(&manifest).expect("it is plain data");
        write_durably(&partial.join(MANIFEST), &manifest)?;
        sync(&partial)?;
        fs::rename(&partial, self.folder(number)).map_err(cannot("rename", &partial))?;
        sync(&self.directory).map(|()| number)
    }

    /// Removes a checkpoint. It is renamed first, so that no part of it is ever taken for a whole.
    pub fn remove(&self, number: u64) {
        if fs::rename(self.folder(number), self.directory.join(PARTIAL)).is_ok() {
            self.discard_partial();
        }
    }

    /// Sets aside the checkpoint of a job that has finished, since resuming it would cut back the job's
    /// results.
    pub fn retire(&self, number: u64) {
        let finished = self.directory.join(FINISHED);
        // If either fails, the checkpoint only stays where it is.
        let _ = fs::remove_dir_all(&finished);
        let _ = fs::rename(self.folder(number), finished);
    }

    /// Says why [`Store::newest`] has found nothing.
    pub fn why_empty(&self) -> String {
        let has_finished = self.directory.join(FINISHED).exists();
        let detail = if has_finished { ", since its job has finished" } else { "" };
        format!("{} has no checkpoint{detail}", self.directory.display())
    }

    pub fn load<T: DeserializeOwned>(&self, number: u64) -> Result<Loaded<T>> {
        let (folder, path) = (self.folder(number), self.folder(number).join(MANIFEST));
        ensure_private(&folder)?;
        let text = fs::read(&path).map_err(cannot("read", &path))?;
        let fields: serde_json::Value =
            serde_json::from_slice(&text).map_err(|_| damaged(&path))?;
        let refuse = |reason: String| Err(format!("{} {reason}", folder.display()));
        if let Some(format) = fields["format"].as_u64().filter(|&it| it > FORMAT.into()) {
            return refuse(format!("has format {format}, which needs a newer release of Convoy"));
        }
        let Manifest { architecture, launcher, job, .. } =
            serde_json::from_value(fields).map_err(|_| damaged(&path))?;
        if architecture != std::env::consts::ARCH {
            return refuse(format!("was saved on {architecture}, and can resume only there"));
        }
        let parse =
            |text| blake3::Hash::from_hex(text).map(Checksum::from).map_err(|_| damaged(&path));
        let (launcher, own) = (parse(&launcher)?, own_path()?);
        if checksum_of_file(&own).map_err(cannot("read", &own))? != launcher {
            return checked_copy(&self.directory, &launcher).map(Loaded::Launcher);
        }
        read_checked(&folder.join(JOB), &parse(&job)?).map(Loaded::Job)
    }
}

/// Fails unless this host sees the folder that mpiexec has locked.
pub(super) fn ensure_shared(directory: &Path, token: &str) -> Result<()> {
    if fs::read(directory.join(LOCK)).is_ok_and(|it| it == token.as_bytes()) {
        return Ok(());
    }
    Err(format!(
        "{} is not mpiexec's folder there; put it on a shared file system",
        directory.display()
    ))
}

/// Keeps a copy of one of Convoy's own files, for when the installation has changed.
pub(super) fn keep_copy(directory: &Path, file: &Path) -> Result<Checksum> {
    let checksum = checksum_of_file(file).map_err(cannot("read", file))?;
    let (folder, copy) = (directory.join(FILES), directory.join(FILES).join(hex(&checksum)));
    if !copy.exists() {
        // Every host may be making the same copy.
        let unique = system::random().map(u64::from_ne_bytes).map_err(cannot("name", &copy))?;
        let draft = directory.join(PARTIAL).join(format!("copy-{unique:x}"));
        private_folder().recursive(true).create(&folder).map_err(cannot("create", &folder))?;
        fs::copy(file, &draft).map_err(cannot("write", &draft))?;
        sync(&draft)?;
        fs::rename(&draft, &copy).map_err(cannot("write", &copy))?;
        sync(&folder)?;
    }
    Ok(checksum)
}

pub(super) fn checked_copy(directory: &Path, checksum: &Checksum) -> Result<PathBuf> {
    let copy = directory.join(FILES).join(hex(checksum));
    let found = checksum_of_file(&copy).map_err(cannot("read", &copy))?;
    if found == *checksum { Ok(copy) } else { Err(damaged(&copy)) }
}

pub(super) fn private_folder() -> DirBuilder {
    let mut builder = DirBuilder::new();
    builder.mode(0o700);
    builder
}

/// Fails unless only this user can write to a folder. Whoever can change a checkpoint can run code as
/// the user who resumes it.
fn ensure_private(folder: &Path) -> Result<()> {
    let (metadata, shown) = (folder.metadata().map_err(cannot("open", folder))?, folder.display());
    if !metadata.is_dir() {
        Err(format!("{shown} is not a folder"))
    } else if metadata.uid() != rustix::process::geteuid().as_raw() {
        Err(format!("{shown} belongs to another user; checkpoints need a folder of your own"))
    } else if metadata.mode() & 0o022 != 0 {
        Err(format!("other users can write to {shown}; run `chmod go-w` on it"))
    } else {
        Ok(())
    }
}

fn hex(checksum: &Checksum) -> String {
    blake3::Hash::from_bytes(*checksum).to_string()
}
