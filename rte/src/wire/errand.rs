//! What a rank asks of whoever starts jobs for it, and what a spawned job's launcher is told.
//!
//! Each spawned job has a launcher of its own, started with [`SPAWNED_FLAG`] by the parent job's
//! mpiexec, or by the spawning rank if there is none. Its standard input is a socket, the tie, on
//! which come an [`Order`] and then [`Direction`]s, and on which it sends [`News`].

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

/// [`super::VERSION`] follows it.
pub const SPAWNED_FLAG: &str = "--convoy-spawned";

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Errand {
    Spawn(Spawn),
    Name(NameErrand),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum NameErrand {
    Publish { service: String, port: String },
    Unpublish { service: String, port: String },
    Lookup { service: String, family_only: bool },
}

/// An error is a sentence for the user.
pub type Answer = Result<Fruit, String>;

#[derive(Serialize, Deserialize)]
pub enum Fruit {
    /// How many ranks run each program.
    Spawned(Vec<u32>),
    /// The port that was published, withdrawn or found.
    Port(String),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Spawn {
    pub programs: Vec<Wish>,
    /// Where the parents wait.
    pub port: String,
    /// The spawning rank's working directory.
    pub directory: OsString,
    /// The parameters in its environment, which the new ranks must share.
    pub variables: Vec<(OsString, OsString)>,
}

/// One program of a spawn.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Wish {
    /// With its arguments.
    pub command: Vec<OsString>,
    pub ranks: u32,
    pub info: Vec<(String, String)>,
}

/// How many ranks run on each of some hosts. A host may be listed more than once.
pub type Load = Vec<(String, u32)>;

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub spawn: Spawn,
    pub lineage: Lineage,
    /// The slots that are taken.
    pub load: Load,
    /// The options that mpiexec passes on. None if a rank gives the order.
    pub heritage: Option<Vec<u8>>,
}

/// A job's place among those that stem from one launch.
#[derive(Clone, Serialize, Deserialize)]
pub struct Lineage {
    pub family: u64,
    /// 1 for the first job; 2, 3 and so on for its children; 2.1 for the first child of job 2.
    pub number: String,
    pub universe_size: u32,
}

impl Lineage {
    pub const FIRST: &str = "1";

    pub fn founder(family: u64, universe_size: u32) -> Self {
        Self { family, number: Self::FIRST.into(), universe_size }
    }

    /// `ordinal` counts from 1.
    pub fn child(&self, ordinal: u64) -> Self {
        let number = match self.number.as_str() {
            Self::FIRST => (ordinal + 1).to_string(),
            parent => format!("{parent}.{ordinal}"),
        };
        Self { number, ..*self }
    }
}

/// When the tie closes, the job is ended too.
#[derive(Serialize, Deserialize)]
pub enum Direction {
    Signal(i32),
    End,
}

#[derive(Serialize, Deserialize)]
pub enum News {
    /// Every rank has called `MPI_Init`.
    Started { counts: Vec<u32>, load: Load },
    /// The job is being ended, and the user has been told why. Unless a rank `died`, this may be
    /// no more than the echo of another job's failure.
    Failed { status: u8, died: bool },
    /// The last word of a job that started.
    Ended { status: u8 },
    /// The last word of one that did not.
    Refused(String),
}
