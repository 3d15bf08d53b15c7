//! Attaches a rank to its host's segment, in the way that suits how the rank starts MPI.

use std::io;
use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release};

use convoy_core::bootstrap::RankInfo;
use convoy_core::peer::{Peer, ProcTable};
use convoy_core::shm::Socket;
use zerocopy::FromBytes;

use crate::handover::{self, Address, SegmentAndEventfds};
use crate::module::Module;
use crate::segment::{Segment, SegmentLayout};
use crate::server::{self, JoinOutcome, Server, SocketName};
use crate::settings::{COMPONENT, Counters, Settings};
use crate::sync::FenceKind;

/// What a rank needs until it has attached.
pub struct Setup {
    pub socket: Socket,
    /// The kind of fence for all ranks of the host, if this rank makes the segment.
    fence_kind: FenceKind,
    /// Every rank of this host, in ascending order.
    pub ranks: Vec<Peer>,
    /// This rank's index in `ranks`.
    my_local_rank: usize,
    name: SocketName,
    settings: Settings,
    counters: Counters,
}

/// Returns what `peer` has published, if it uses shared memory.
pub fn published_address_of(peer: Peer, proc_table: &ProcTable) -> Option<Address> {
    Address::read_from_bytes(&proc_table.modex_value(peer, COMPONENT.name)?).ok()
}

impl Setup {
    pub fn new(rank_info: &RankInfo, settings: Settings, counters: Counters) -> io::Result<Self> {
        let RankInfo { job, rank, oversubscribed, .. } = rank_info;
        let ranks: Vec<_> = job.ranks_on_host_of(*rank).map(Peer).collect();
        Ok(Self {
            socket: Socket::open()?,
            fence_kind: FenceKind::choose(*oversubscribed),
            my_local_rank: ranks.partition_point(|peer| peer.0 < *rank),
            ranks,
            name: SocketName::new(job, *rank),
            settings,
            counters,
        })
    }

    /// Attaches without waiting for any other rank to do anything.
    pub fn attach_without_fence(self) -> io::Result<(Module, Option<Server>)> {
        let (listener, shared, fence_kind) = match server::join(&self.name, self.ranks.len())? {
            JoinOutcome::First(listener) => {
                (listener, self.create_segment()?, Some(self.fence_kind))
            }
            JoinOutcome::Later(listener, shared) => (listener, shared, None),
        };
        let (handle, eventfds) = (shared.memory.handle()?, shared.eventfds.clone());
        let segment = Segment::map(shared.memory, self.layout(), self.my_local_rank)?;
        if let Some(fence_kind) = fence_kind {
            segment.header().set_fence_kind(fence_kind);
        }
        let is_last = segment.header().ranks_attached_by_server.fetch_add(1, AcqRel) + 1
            == self.ranks.len() as u64;
        let module = self.into_module(segment, shared.eventfds)?;
        if is_last {
            listener.shut_down();
            return Ok((module, None));
        }
        Ok((module, Some(Server::start(listener, handle, eventfds)?)))
    }

    /// Attaches after a fence. The lowest rank that awaits the segment sends it to the others.
    pub fn attach_after_fence(self, proc_table: &ProcTable) -> io::Result<Module> {
        let address = |index: usize| published_address_of(self.ranks[index], proc_table);
        let awaits_segment = |index| address(index).is_some_and(|it| it.awaits_segment != 0);
        if (0..self.my_local_rank).any(awaits_segment) {
            let shared = SegmentAndEventfds::receive(&self.socket, self.ranks.len())?;
            let segment = Segment::map(shared.memory, self.layout(), self.my_local_rank)?;
            return self.into_module(segment, shared.eventfds);
        }
        let sm_ranks = (0..self.ranks.len()).filter_map(|index| Some((index, address(index)?)));
        let (waiting, attached): (Vec<_>, Vec<_>) =
            sm_ranks.partition(|(_, address)| address.awaits_segment != 0);
        // Ranks that began with a session have a segment already, unless they have all exited.
        let existing = match attached.is_empty() {
            true => None,
            false => match server::join(&self.name, self.ranks.len())? {
                JoinOutcome::First(_) => None,
                JoinOutcome::Later(_, shared) => Some(shared),
            },
        };
        let is_new = existing.is_none();
        let shared = existing.map_or_else(|| self.create_segment(), Ok)?;
        let handle = shared.memory.handle()?;
        let segment = Segment::map(shared.memory, self.layout(), self.my_local_rank)?;
        if is_new {
            segment.header().set_fence_kind(self.fence_kind);
        }
        for &(index, _) in &waiting {
            // SAFETY: the reference ends with this statement.
            unsafe { segment.control(index) }.owner.0.has_joined_segment.store(1, Release);
        }
        for (_, address) in waiting.iter().filter(|&&(index, _)| index != self.my_local_rank) {
            handover::send(&self.socket, &address.socket, &handle, &shared.eventfds)?;
        }
        self.into_module(segment, shared.eventfds)
    }

    fn layout(&self) -> SegmentLayout {
        SegmentLayout::new(self.ranks.len(), &self.settings)
    }

    fn create_segment(&self) -> io::Result<SegmentAndEventfds> {
        SegmentAndEventfds::create(self.ranks.len(), self.layout().bytes())
    }

    fn into_module(
        self,
        segment: Segment,
        eventfds: crate::module::Eventfds,
    ) -> io::Result<Module> {
        // SAFETY: the reference ends before the segment moves.
        let owner = unsafe { &segment.control(self.my_local_rank).owner.0 };
        if owner.process.id() != 0 {
            return Err(io::Error::other("an earlier program that ran as this rank has used it"));
        }
        // Peers read the cookie from this process's own memory, to check that the published PID
        // means this process in their PID namespace.
        let cookie = Box::new(self.socket.address().cookie);
        owner.cookie.store(*cookie, Relaxed);
        owner.cookie_address.store((&raw const *cookie).expose_provenance() as u64, Relaxed);
        owner.process.describe_self();
        owner.has_joined_segment.store(1, Release);
        Ok(Module::new(
            &self.ranks,
            self.my_local_rank,
            segment,
            eventfds,
            cookie,
            &self.settings,
            self.counters,
        ))
    }
}
