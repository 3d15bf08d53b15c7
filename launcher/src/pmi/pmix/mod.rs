//! PMIx, which the host's libpmix serves in a helper process.
//!
//! Starting that library takes longer than starting a whole job, and few jobs need it. So the agent
//! only opens a port on loopback, and tells the ranks of it. It starts the helper when something
//! connects, and the helper passes the connections on to the library's own port.

mod library;
mod proxy;

use std::io::{self, stdin, stdout};
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use bytes::Bytes;
use convoy_bootstrap::wire::{Decoder, MAX_FRAME};
use convoy_bootstrap::{system, wire};

use super::{Event, PmiJob};
use crate::protocol::AGENT_FLAG;
use crate::signals;

/// Follows [`AGENT_FLAG`], and makes the binary the helper.
pub const ARGUMENT: &str = "pmix";

/// The server's own name, which its clients are told too.
const SERVER_NAMESPACE: &str = "convoy-server";
/// A client reads the variable of the newest protocol that it knows.
const ADDRESS_VARIABLES: [&str; 5] = [
    "PMIX_SERVER_URI41",
    "PMIX_SERVER_URI4",
    "PMIX_SERVER_URI3",
    "PMIX_SERVER_URI21",
    "PMIX_SERVER_URI2",
];
const CLIENT_SETTINGS: [(&str, &str); 5] = [
    ("PMIX_SECURITY_MODE", "native"),
    // A container need not see the server's files, so all data goes over the connection.
    ("PMIX_GDS_MODULE", "hash"),
    ("PMIX_BFROP_BUFFER_TYPE", "PMIX_BFROP_BUFFER_NON_DESC"),
    // Open MPI 4 would take a process that neither its daemon nor Slurm has started for a job of one.
    ("OMPI_MCA_ess", "pmi"),
    ("OMPI_MCA_schizo", "ompi"),
];

/// What the helper tells the agent: an event, and the rank that has caused it. A fence is that of
/// all the host's ranks.
pub type Report = (u32, Event);

pub fn listen() -> io::Result<TcpListener> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
}

/// Returns the variables that lead a rank's PMIx client to `port`.
pub fn client_variables(job: &PmiJob, port: u16, rank: u32) -> Vec<(&'static str, String)> {
    let address = format!("{SERVER_NAMESPACE}.0;tcp4://127.0.0.1:{port}");
    let host = &job.host_names[job.hosts.host_of(rank) as usize];
    let own = [
        ("PMIX_NAMESPACE", job.name.clone()),
        ("PMIX_RANK", rank.to_string()),
        ("PMIX_HOSTNAME", host.clone()),
    ];
    let addresses = ADDRESS_VARIABLES.map(|name| (name, address.clone()));
    own.into_iter()
        .chain(addresses)
        .chain(CLIENT_SETTINGS.map(|(name, value)| (name, value.into())))
        .collect()
}

/// Starts the helper. On the socket, it takes a [`PmiJob`] and then the data of each finished fence.
pub fn start_helper(listener: &TcpListener) -> io::Result<UnixStream> {
    let (ours, theirs) = UnixStream::pair()?;
    let mut command = Command::new(std::env::current_exe()?);
    command.args([AGENT_FLAG, ARGUMENT]).env("PMIX_MCA_gds", "hash").process_group(0);
    command.stdin(OwnedFd::from(theirs)).stdout(OwnedFd::from(listener.try_clone()?));
    signals::tie_to_this_process(command.stderr(Stdio::null()));
    command.spawn().map(|_| ours)
}

/// Runs the helper, until the agent ends.
pub fn run() -> io::Result<()> {
    let listener = TcpListener::from(stdout().as_fd().try_clone_to_owned()?);
    rustix::stdio::dup2_stdout(std::io::stderr())?;
    let mut decoder = Decoder::new(MAX_FRAME);
    let job: PmiJob = decoder.receive(stdin())?;
    // Another user's connection must not start the library, which may fail and so end the job.
    let first = proxy::accept(&listener)?;
    let port = library::start(&job).map_err(|cause| {
        report(job.local_ranks[0].0, Event::Aborted { status: 1, message: cause.clone() });
        io::Error::other(cause)
    })?;
    std::thread::Builder::new().spawn(move || {
        let _ = proxy::serve(first, &listener, port);
        std::process::exit(1);
    })?;
    loop {
        library::end_fence(decoder.receive::<Bytes>(stdin())?);
    }
}

/// Only one thread at a time calls this: the main one at first, and then the library's.
fn report(rank: u32, event: Event) {
    // If the agent has gone, the main thread ends the process.
    let _ = system::send_all(stdin(), &wire::encode(&(rank, event)));
}
