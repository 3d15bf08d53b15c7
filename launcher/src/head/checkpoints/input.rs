//! Where a job is in its standard input, so that it can go on from there.

use std::fs::File;
use std::io::{Seek, SeekFrom, stdin};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::Result;

#[derive(Serialize, Deserialize)]
pub struct InputPosition {
    file: PathBuf,
    offset: u64,
}

impl InputPosition {
    /// Returns `None` unless mpiexec's input is a file with a name.
    pub fn now() -> Option<Self> {
        let file = std::fs::read_link("/proc/self/fd/0").ok().filter(|it| it.is_file())?;
        Some(Self { file, offset: rustix::fs::tell(stdin()).ok()? })
    }

    /// Makes the rest of the file mpiexec's input.
    pub fn go_back(&self) -> Result<()> {
        let reopen = || -> std::io::Result<()> {
            let mut file = File::open(&self.file)?;
            file.seek(SeekFrom::Start(self.offset))?;
            Ok(rustix::stdio::dup2_stdin(file)?)
        };
        reopen().map_err(|cause| {
            format!("cannot read the job's input {}: {cause}", self.file.display())
        })
    }
}
