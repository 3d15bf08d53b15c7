//! Connects the [PMI servers](crate::pmi) to this host's ranks, and to the job's modex.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::net::TcpListener;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;

use bytes::Bytes;
use convoy_bootstrap::wire::MAX_FRAME;
use convoy_core::bootstrap::HostMap;
use mio::{Interest, Registry};

use super::LocalRanks;
use crate::node::channel::Channel;
use crate::node::events::{EventSource, read_chunk, register_descriptor, register_nonblocking};
use crate::node::outbox::{Outbox, encode_frame};
use crate::pmi::{self, Event, PmiJob, Reader, Server, pmix};
use crate::protocol::{Host, Launch, RankEvent, UpMessage};

/// Without a PMIx server, each rank of Open MPI would silently run as a job of one. This invalid
/// setting makes that library stop, and print the value as its error.
const OPEN_MPI_GUARD: (&str, &str) =
    ("OMPI_MCA_pml", "CONVOY--loaded-Open-MPI--give-mpiexec--abi=openmpi");

/// MPICH 5 refuses to choose when it is offered both PMI and PMIx.
const MPICH_PROTOCOL: (&str, &str) = ("MPIR_CVAR_PMI_VERSION", "1");

/// What a rank is given, so that another MPI library finds the job.
pub struct PmiAccess {
    pub socket: OwnedFd,
    pub variables: Vec<(&'static str, String)>,
}

struct PmiSocket {
    socket: UnixStream,
    reader: Reader,
    outbox: Outbox,
}

enum Pmix {
    Absent,
    Listening(TcpListener),
    /// `fence` is the round of the fence that is under way.
    Running {
        helper: Channel,
        fence: Option<u32>,
    },
}

/// This host's servers of PMI and PMIx. They are made when the first rank starts that may load
/// another MPI library.
pub struct PmiServers {
    job: PmiJob,
    server: Server,
    /// The socket of each such rank, by its index.
    sockets: BTreeMap<usize, PmiSocket>,
    /// The round of the PMI-1 or PMI-2 fence that is under way.
    pmi_fence: Option<u32>,
    pmix: Pmix,
}

pub fn pmi_job(launch: &Launch, host: &Host, hosts: HostMap) -> PmiJob {
    let mut seen = HashSet::new();
    let used = launch.ranks.iter().map(|plan| plan.host).filter(|&host| seen.insert(host));
    let local = (0..).zip(&launch.ranks).filter(|(_, plan)| plan.host == host.id);
    let app_number = |program: u32| launch.programs[program as usize].app_number.unwrap_or(program);
    PmiJob {
        name: format!("convoy-{:x}", launch.id),
        universe_size: launch.universe_size,
        hosts,
        host_names: used.map(|host| launch.host_names[host as usize].clone()).collect(),
        local_ranks: local.map(|(rank, plan)| (rank, app_number(plan.program))).collect(),
    }
}

impl PmiServers {
    pub fn new(registry: &Registry, job: PmiJob, launch: &Launch) -> io::Result<Self> {
        // A savable job may resume where its port is taken. A host may have no loopback.
        let listener = (!launch.is_savable).then(pmix::listen).and_then(io::Result::ok);
        if let Some(listener) = &listener {
            register_descriptor(registry, listener, EventSource::Pmix, Interest::READABLE)?;
        }
        let pmix = listener.map_or(Pmix::Absent, Pmix::Listening);
        Ok(Self {
            server: Server::new(job.clone()),
            job,
            sockets: BTreeMap::new(),
            pmi_fence: None,
            pmix,
        })
    }

    pub fn admit(&mut self, registry: &Registry, index: usize) -> io::Result<PmiAccess> {
        let (socket, theirs) = UnixStream::pair()?;
        register_nonblocking(
            registry,
            &socket,
            EventSource::Pmi(index),
            Interest::READABLE | Interest::WRITABLE,
        )?;
        self.sockets.insert(
            index,
            PmiSocket { socket, reader: Reader::default(), outbox: Outbox::default() },
        );
        let mut variables = vec![(pmi::SOCKET_VARIABLE, theirs.as_raw_fd().to_string())];
        if std::env::var_os(MPICH_PROTOCOL.0).is_none() {
            variables.push((MPICH_PROTOCOL.0, MPICH_PROTOCOL.1.into()));
        }
        variables.extend(match &self.pmix {
            Pmix::Listening(listener) => pmix::client_variables(
                &self.job,
                listener.local_addr()?.port(),
                self.job.local_ranks[index].0,
            ),
            _ => vec![(OPEN_MPI_GUARD.0, OPEN_MPI_GUARD.1.into())],
        });
        Ok(PmiAccess { socket: theirs.into(), variables })
    }

    /// Serves what a rank has sent on its socket, up to its next event.
    fn next_event(&mut self, index: usize) -> Option<Event> {
        loop {
            let PmiSocket { socket, reader, outbox } = self.sockets.get_mut(&index)?;
            // A rank that has gone is reported when it is reaped.
            let _ = outbox.flush(&socket);
            let served = reader
                .pop()
                .and_then(|it| it.map(|command| self.server.serve(index, command)).transpose());
            match served {
                Ok(None) => reader.push(&read_chunk(socket).filter(|chunk| !chunk.is_empty())?),
                Ok(Some(outcome)) => {
                    self.send(outcome.replies);
                    if outcome.event.is_some() {
                        return outcome.event;
                    }
                }
                Err(message) => {
                    // The socket stays open, so that the rank's own complaints do not hide this.
                    *reader = Reader::default();
                    return Some(Event::Aborted { status: 1, message });
                }
            }
        }
    }

    fn send(&mut self, replies: Vec<(usize, String)>) {
        for (index, reply) in replies {
            if let Some(PmiSocket { socket, outbox, .. }) = self.sockets.get_mut(&index) {
                outbox.push(reply.into());
                let _ = outbox.flush(socket);
            }
        }
    }

    /// Returns the helper's next report.
    fn next_pmix_report(&mut self) -> Option<pmix::Report> {
        let Pmix::Running { helper, .. } = &mut self.pmix else { return None };
        helper.receive().unwrap_or_else(|_| {
            self.pmix = Pmix::Absent;
            let message = "has lost its PMIx server, which has died".into();
            Some((self.job.local_ranks[0].0, Event::Aborted { status: 1, message }))
        })
    }

    /// Ends the fence of a round, whose entries are those of all ranks.
    pub fn end_fence(&mut self, round: u32, entries: &[Bytes]) {
        if let Pmix::Running { helper, fence } = &mut self.pmix
            && fence.take_if(|it| *it == round).is_some()
        {
            return helper.send(encode_frame(&Bytes::from(entries.concat())));
        }
        if self.pmi_fence.take_if(|it| *it == round).is_some() {
            let replies = self.server.end_fence(entries);
            self.send(replies);
        }
    }
}

impl LocalRanks {
    pub fn serve_pmi(&mut self, index: usize, reports: &mut Vec<UpMessage>) {
        while let Some(event) = self.pmi.as_mut().and_then(|pmi| pmi.next_event(index)) {
            self.on_pmi_event(index, event, reports);
        }
    }

    /// Starts the PMIx helper, since something has connected to its port.
    pub fn start_pmix(&mut self, registry: &Registry) -> io::Result<()> {
        if let Some(PmiServers { job, pmix, .. }) = &mut self.pmi
            && let Pmix::Listening(listener) = pmix
        {
            registry.deregister(&mut mio::unix::SourceFd(&listener.as_raw_fd()))?;
            let mut helper = Channel::new(pmix::start_helper(listener)?, MAX_FRAME)
                .register(registry, EventSource::Pmix)?;
            helper.send(encode_frame(job));
            *pmix = Pmix::Running { helper, fence: None };
        }
        Ok(())
    }

    pub fn serve_pmix(&mut self, reports: &mut Vec<UpMessage>) {
        while let Some((rank, event)) = self.pmi.as_mut().and_then(PmiServers::next_pmix_report) {
            let Some(index) = self.index_of(rank) else { continue };
            match event {
                Event::Fence(mut data) => {
                    let mut round = None;
                    for index in 0..self.processes.len() {
                        round = Some(self.put_and_fence(index, std::mem::take(&mut data), reports));
                    }
                    if let Some(PmiServers { pmix: Pmix::Running { fence, .. }, .. }) =
                        &mut self.pmi
                    {
                        *fence = round;
                    }
                }
                _ => self.on_pmi_event(index, event, reports),
            }
        }
    }

    fn on_pmi_event(&mut self, index: usize, event: Event, reports: &mut Vec<UpMessage>) {
        let Some(process) = self.processes.get_mut(index) else { return };
        let event = match event {
            // With a round for joining, mpiexec notices a rank that exits and never will join. The
            // others may wait for it where no server sees them.
            Event::Joined(protocol) => {
                let joined = RankEvent::JoinedOnOtherLibrary { protocol };
                reports.push(UpMessage::Rank(process.rank, joined));
                self.put_and_fence(index, Bytes::new(), reports);
                return;
            }
            Event::Fence(entry) => {
                let round = self.put_and_fence(index, entry, reports);
                return self.pmi.iter_mut().for_each(|pmi| pmi.pmi_fence = Some(round));
            }
            Event::Finalized => RankEvent::Finalized,
            Event::Aborted { .. } if self.ending => return,
            Event::Aborted { status, message } => {
                self.outputs.drain(process.rank, reports);
                let (rank, host) = (process.rank, &self.welcome.host_name);
                RankEvent::Aborted { status, message: format!("rank {rank} on {host} {message}") }
            }
        };
        reports.push(UpMessage::Rank(process.rank, event));
    }

    /// Puts a rank's entry of its next round and enters the fence. Returns that round.
    fn put_and_fence(&mut self, index: usize, entry: Bytes, reports: &mut Vec<UpMessage>) -> u32 {
        let (rank, round) = (self.processes[index].rank, self.modex.begin_round(index));
        reports.extend(
            [RankEvent::Put { round, entry }, RankEvent::Fence].map(|it| UpMessage::Rank(rank, it)),
        );
        round
    }
}
