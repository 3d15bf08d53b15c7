//! What mpiexec and its agents say to each other, down and up the tree of hosts.
//!
//! Both ends are the same release, which [`GREETING`] proves before any frame is sent.
//!
//! An agent is Convoy's per-host daemon, like Open MPI's `prted`. A node is the part of mpiexec or
//! of an agent that runs one host's ranks and starts further agents. A stall is a blocked rank's
//! report of what it waits for.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use convoy_bootstrap::wire::{DpmRequest, DpmResult, SaveOrder};
use convoy_core::ft::{Notice, Revocation};
use convoy_core::peer::Name;
use convoy_core::stall::Stall;
use convoy_topology::{MemoryPolicy, Topology};
use serde::{Deserialize, Serialize};

/// Makes the binary an agent, whatever its name.
pub const AGENT_FLAG: &str = "--convoy-agent";

/// Follows [`AGENT_FLAG`], and makes the binary the [keeper](crate::checkpoint) of an agent.
pub const KEEPER_ARGUMENT: &str = "keeper";

/// Follows [`AGENT_FLAG`], before any other argument, and puts a tunnel in front of
/// the agent.
pub const TUNNEL_ARGUMENT: &str = "tunnel";

/// Marks the end of whatever the remote login shell printed. The version and a newline follow.
pub const GREETING: &[u8] = b"\0convoy-agent ";

/// Returns the release, with a digest of the files that define these messages. So two builds whose
/// messages differ refuse each other, and no number has to be raised by hand.
pub fn version() -> String {
    let sources = [
        include_str!("protocol.rs"),
        include_str!("rendezvous/messages.rs"),
        convoy_bootstrap::wire::DEFINITIONS,
    ];
    let lines = sources.into_iter().flat_map(str::lines).map(str::trim);
    let code = lines.filter(|line| !line.starts_with("//")).flat_map(str::bytes);
    // This is the 32-bit FNV-1a hash.
    let mix = |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    format!("{} (protocol {:08x})", env!("CARGO_PKG_VERSION"), code.fold(0x811c_9dc5, mix))
}

/// The flow-control window for output. A node stops reading its ranks' output while this many bytes
/// are in flight.
pub const OUTPUT_WINDOW: usize = 512 << 10;

/// The most ranks in a job.
pub const MAX_RANKS: u32 = 1 << 20;

/// A host's number in the tree. Mpiexec's own host is [`MPIEXEC_HOST`].
pub type HostId = u32;
pub const MPIEXEC_HOST: HostId = 0;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Host {
    pub id: HostId,
    pub name: String,
    pub user: Option<String>,
    /// The port of its ssh server, if the hostfile gives one.
    pub port: Option<u16>,
    /// The host's component, in a heterogeneous Slurm job.
    pub het_group: Option<u32>,
    /// This is set in a savable job. The keeper gets the host as the link's first frame.
    pub keeper: Option<Keeper>,
}

pub type Checksum = [u8; 32];

/// The orders of the process that [keeps](crate::checkpoint) a host's agent.
#[derive(Clone, Serialize, Deserialize)]
pub struct Keeper {
    /// Whether the host is mpiexec's own, and so needs no remote shell.
    pub is_local: bool,
    /// Whether no other agent of the job runs there.
    pub is_alone: bool,
    pub criu: String,
    /// The folder of checkpoints, and the text of its lock file.
    pub directory: PathBuf,
    pub token: String,
    /// The checkpoint to restore the agent from, and the checksum of the host's index there.
    pub saved: Option<(PathBuf, Checksum)>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct RemoteShell {
    /// The program and its arguments, to which the host and the command are appended.
    pub command: Vec<String>,
    pub shell_kind: ShellKind,
    pub agent_path: OsString,
    /// The most agents that one node starts.
    pub radix: usize,
    /// How many seconds a node may be silent before it counts as lost.
    pub heartbeat_timeout: u32,
    /// The value of `mpi_encrypt`.
    pub is_encrypted: bool,
}

/// How the program of a [`RemoteShell`] is told what to run, and where.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum ShellKind {
    /// The program takes a host and a command, as ssh does.
    Login,
    Slurm,
    /// The program is the agent, and runs here whatever the host is called.
    Fork,
    /// There is no program. The command's one word names the socket of a
    /// rendezvous's relay, which takes a [`RelayRequest`].
    Rendezvous,
}

/// Asks for a new agent on a host. The rest of the connection is the link to that agent.
#[derive(Serialize, Deserialize)]
pub struct RelayRequest {
    pub host: String,
    pub has_keeper: bool,
}

/// A message that travels from mpiexec towards the agents.
#[derive(Serialize, Deserialize)]
pub enum DownMessage {
    /// Tells a node which host it is, and the hosts of its subtree, on which agents must be
    /// started. Each host answers [`UpMessage::Ready`].
    Connect {
        host: Host,
        descendants: Vec<Host>,
        shell: RemoteShell,
    },
    Launch(Launch),
    /// Every rank has put its modex entry of this round.
    Fenced {
        round: u32,
    },
    /// Takes the place of [`DownMessage::Fenced`] in a job that runs on another MPI library. The
    /// entries are in order of rank.
    AllEntries {
        round: u32,
        entries: Vec<Bytes>,
    },
    /// Answers the [`RankEvent::Get`] of a rank on `host`.
    Entry {
        host: HostId,
        key: EntryKey,
        entry: Bytes,
    },
    /// Standard input for a rank, which answers with [`RankEvent::InputConsumed`]. Empty bytes mean
    /// the end of the input.
    Input {
        host: HostId,
        rank: u32,
        bytes: Bytes,
    },
    /// Flow control: this many bytes of the agent's output have been passed on, so it may send as
    /// many more.
    Credit(usize),
    /// A heartbeat, which goes no further than the next node. [`UpMessage::Heartbeat`] is the same.
    Heartbeat,
    /// Asks every rank whether its stall still holds. Those that say yes give
    /// [`RankEvent::StallConfirmed`].
    ConfirmStall {
        query_id: u64,
    },
    Dpm {
        to: Requester,
        answer: DpmResult,
    },
    /// Goes to every rank of a fault-tolerant job, even one that joins later.
    Notice(Notice),
    /// Answers every [`RankEvent::Leaving`].
    MayLeave,
    Kill {
        rank: u32,
    },
    /// Goes to every rank of a savable job. Each answers a step with [`RankEvent::Stepped`].
    SaveOrder(SaveOrder),
    /// Each host that has ranks answers with [`SaveReport::Stopped`].
    StopRanks,
    /// Each host that has ranks saves them into this folder, and answers with [`SaveReport::Saved`].
    SaveInto(PathBuf),
    ContinueRanks,
    /// Every host's part of the checkpoint is sound, so the keepers may change files and restore.
    Restore,
    /// Each host that has ranks answers with [`UpMessage::Stacks`].
    GetStacks,
    /// The debugger lets go of the ranks that were [held](Launch::holds_ranks).
    Release,
    Signal(i32),
    /// Ends the ranks: with `signal` at first, and after `grace` with SIGKILL.
    End {
        signal: i32,
        grace: Duration,
    },
}

/// A process that waits for the reply to a [`DpmRequest`].
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Requester {
    pub host: HostId,
    /// A number that is unique among the host's requests.
    pub request_id: u64,
}

/// Names a modex entry. A rank's first put is in round 1, and each later put is in the next round.
/// The count goes on across the programs that a script runs as that rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct EntryKey {
    pub round: u32,
    pub rank: u32,
}

/// All that the nodes need to start a job's ranks.
#[derive(Clone, Serialize, Deserialize)]
pub struct Launch {
    pub id: u64,
    pub secret: [u8; 32],
    pub universe_size: u32,
    pub parent_port: Option<String>,
    /// The name of each host. This and `oversubscribed` are indexed by [`HostId`].
    pub host_names: Vec<String>,
    pub oversubscribed: Vec<bool>,
    pub programs: Vec<Program>,
    pub ranks: Vec<RankPlan>,
    /// Mpiexec's `PATH`, where a program is looked for last.
    pub search_path: OsString,
    /// Whether mpiexec's standard output is a terminal. If so, each rank writes to a
    /// pseudo-terminal.
    pub interactive: bool,
    /// An install tree to put on remote ranks' search paths.
    pub prefix: Option<OsString>,
    pub memory: Option<MemoryPolicy>,
    pub gpus_per_rank: Option<u32>,
    pub is_fault_tolerant: bool,
    pub is_savable: bool,
    /// The signal that saves the job. A batch system may send it to the ranks too.
    pub ignored_signal: Option<i32>,
    /// Whether the agents trace their ranks, to read the stack of one that crashes.
    pub watches_ranks: bool,
    /// Whether the ranks wait in `MPI_Init` for [`DownMessage::Release`].
    pub holds_ranks: bool,
    pub debugged: Option<DebuggedRank>,
}

/// The rank that runs under gdb.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct DebuggedRank {
    pub rank: u32,
    /// The rows and columns of mpiexec's terminal, if it has one.
    pub terminal: Option<(u16, u16)>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Program {
    /// The program and its arguments, so it is never empty.
    pub command: Vec<OsString>,
    /// The working directory. If it is empty, each host's ranks keep that of their agent.
    pub directory: OsString,
    /// Whether the user chose the directory. If so, it is an error if a host cannot enter it.
    pub directory_required: bool,
    /// The directories to search for the program before any others.
    pub search_directories: Vec<OsString>,
    /// The value of `MPI_APPNUM`. The default is the program's index.
    pub app_number: Option<u32>,
    /// The variables of mpiexec's environment that are sent to remote ranks. Local ranks inherit
    /// them.
    pub forwarded: Vec<(OsString, OsString)>,
    pub variables: Vec<(OsString, OsString)>,
    /// The variables that no rank inherits. A name may end in `*`.
    pub unset: Vec<OsString>,
    /// The variables of mpiexec's that local ranks do not inherit.
    pub unset_on_mpiexec_host: Vec<OsString>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct RankPlan {
    pub host: HostId,
    pub program: u32,
    /// The CPUs that the rank is bound to. An unbound rank has none.
    pub cpus: Vec<u32>,
    pub input: Input,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Input {
    Nothing,
    /// The rank reads mpiexec's own descriptor.
    Inherited,
    Forwarded,
}

/// A message that travels from a node towards mpiexec. The code also calls it a report.
#[derive(Serialize, Deserialize)]
pub enum UpMessage {
    Ready {
        host: HostId,
        topology: Topology,
    },
    Rank(u32, RankEvent),
    /// A rank has been started as this process, or this descendant of it has called `MPI_Init`.
    Process {
        rank: u32,
        pid: i32,
        program: PathBuf,
    },
    Stacks(RankStacks),
    Output {
        rank: u32,
        stream: Stream,
        bytes: Bytes,
    },
    Warn {
        topic: String,
        message: String,
    },
    Dpm(Requester, DpmRequest),
    /// An agent has got a signal, which mpiexec acts on for the whole job.
    Caught {
        host: HostId,
        signal: i32,
    },
    /// The job cannot go on, for a reason that no rank caused.
    Failure {
        status: u8,
        message: String,
    },
    /// The link to these hosts has broken, and their agents will kill their ranks.
    HostsLost {
        hosts: Vec<HostId>,
        message: String,
    },
    Save(HostId, SaveReport),
    /// A keeper waits for [`DownMessage::Restore`].
    Verified,
    Heartbeat,
    /// An agent's last message: everything at and below it has ended and been reported.
    Done,
}

/// The text of each stack on a host, with the ranks that have it.
pub type RankStacks = BTreeMap<String, Vec<u32>>;

#[derive(Serialize, Deserialize)]
pub enum SaveReport {
    Stopped(Result<(), String>),
    /// How many bytes the host has saved so far.
    Written(u64),
    /// The checksum of the host's index.
    Saved(Result<Checksum, String>),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum RankEvent {
    /// An MPI process has joined as the rank, with this version of the ranks' protocol.
    Joined {
        version: u32,
    },
    /// A process has joined as the rank over PMI or PMIx.
    JoinedOnOtherLibrary {
        protocol: String,
    },
    /// The rank has published its modex entry of this round.
    Put {
        round: u32,
        entry: Bytes,
    },
    /// The rank waits for every rank's entry of its round.
    Fence,
    /// The rank waits for an entry that its agent does not have.
    Get(EntryKey),
    Stalled(Box<Stall>),
    /// The rank confirms that its last stall still holds.
    StallConfirmed {
        query_id: u64,
    },
    /// The rank is making progress again, so its last stall no longer holds.
    StallWithdrawn,
    /// The rank has closed its last session, or has opened one again.
    Idle(bool),
    /// The rank of a fault-tolerant job cannot reach a process, and waits for a notice of that.
    Unreachable {
        process: Name,
        cause: String,
    },
    Revoked(Revocation),
    /// The rank of a fault-tolerant job waits in `MPI_Finalize`.
    Leaving,
    /// The rank takes part in checkpoints from now on.
    Savable,
    Stepped {
        attempt: u32,
        result: Result<(), String>,
    },
    Finalized,
    Aborted {
        status: i32,
        message: String,
    },
    /// The last chunk of input has been written to the rank, or else its input has closed and
    /// `wants_more` is false.
    InputConsumed {
        wants_more: bool,
    },
    /// The MPI process disconnected without finalizing, and the wrapper that started it is still
    /// running.
    DisconnectedWithoutFinalize,
    /// A fault is killing the rank's MPI process, at this stack if that could be read.
    Crashed(Option<String>),
    /// The rank has exited. `was_told_to_end` is true if it had not failed when the launcher began
    /// to end it.
    Exited {
        exit: Exit,
        was_told_to_end: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Exit {
    Code(u8),
    Signal(u8),
}

impl Exit {
    /// Returns the status that a shell would give, which for a signal is 128 more than its number.
    pub fn status(self) -> u8 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => signal.saturating_add(128),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Stream {
    Out,
    Err,
}
