//! The shared-memory BTL, for ranks on one host.
//!
//! Each rank receives through ring buffers in a shared segment. Ring 0 is its FIFO, which all
//! senders share under a lock. Each other ring is a fast box, which belongs to one sender. A ring
//! is an array of *slots*, each of one cache line. A *record* takes one or more slots, and usually
//! holds one frame (a pml header and a payload). A long payload may lie outside the ring, in a
//! *fragment buffer*.
//!
//! This crate is internal: its API may change in any release.

// A program may trap on any floating-point exception.
#![cfg_attr(not(test), deny(clippy::float_arithmetic))]

mod doorbell;
mod fifo;
mod frag_buffers;
mod handover;
mod local_peer;
#[cfg(test)]
mod model;
mod module;
mod record;
mod ring;
mod segment;
mod server;
mod settings;
mod setup;
mod single_copy;
mod store_tuner;
mod sync;
#[cfg(test)]
mod tests;

use std::io;
use std::os::fd::BorrowedFd;
use std::rc::Rc;
use std::task::Poll;

use convoy_core::bootstrap::{RankInfo, Startup};
use convoy_core::btl::{
    AwaitedWords, Btl, Header, Key, Limits, Outcome, Refused, Region, Sink, Sleep, Token, Urgency,
    WordId,
};
use convoy_core::engine::Progress;
use convoy_core::mca::Registry;
use convoy_core::peer::{Peer, ProcTable};
use convoy_core::{Error, Result, ensure, error};
use rustix::io::Errno;
use zerocopy::IntoBytes;

use crate::handover::Address;
use crate::module::{Fault, Module};
use crate::record::RecordHeader;
use crate::server::Server;
pub use crate::settings::COMPONENT;
use crate::settings::{Counters, Settings};
use crate::setup::Setup;

/// With [`Startup::Collective`], [`Btl::start`] must follow a fence of the whole job.
pub fn open(registry: &Registry, rank_info: &RankInfo, startup: Startup) -> Result<Box<dyn Btl>> {
    Ok(Box::new(Sm::open(registry, rank_info, startup)?))
}

struct Sm {
    /// This field is dropped first, because the server hands out the module's memory.
    server: Option<Server>,
    module: Option<Module>,
    /// The module, while it has a fault. The layers above may still point into its memory.
    faulty_module: Option<Module>,
    /// This is set if the rank attaches to the segment in `start`, and not in `open`.
    setup: Option<Setup>,
    /// The proc table, if the rank started without a fence and so may have peers that have not
    /// attached.
    proc_table: Option<Rc<ProcTable>>,
    settings: Settings,
    address: Address,
    oversubscribed: bool,
}

impl Sm {
    fn open(registry: &Registry, rank_info: &RankInfo, startup: Startup) -> Result<Self> {
        let (settings, counters) = (Settings::read(registry), Counters::attach(registry));
        let setup =
            Setup::new(rank_info, Settings::read(registry), counters).map_err(setup_error)?;
        let most = RecordHeader::MAX_SENDERS;
        ensure!(
            setup.ranks.len() <= most,
            Other,
            "shared memory serves at most {most} ranks on a host; use `--mca btl ^sm`"
        );
        if settings.uses_single_copy() {
            single_copy::allow_siblings_to_read();
        }
        let address = Address {
            socket: setup.socket.address(),
            awaits_segment: (startup == Startup::Collective).into(),
        };
        let (setup, module, server) = match startup {
            Startup::Collective => (Some(setup), None, None),
            Startup::Local => {
                let (module, server) = setup.attach_without_fence().map_err(setup_error)?;
                (None, Some(module), server)
            }
        };
        let oversubscribed = rank_info.oversubscribed;
        Ok(Self {
            server,
            module,
            faulty_module: None,
            setup,
            proc_table: None,
            settings,
            address,
            oversubscribed,
        })
    }

    /// Returns the module, with or without a fault.
    fn attached_module(&self) -> Option<&Module> {
        self.module.as_ref().or(self.faulty_module.as_ref())
    }

    /// Moves the module to `faulty_module` if a refused send has found a fault, so that a poll
    /// needs no check for faults. Always returns false, which is the result of that send.
    #[cold]
    fn set_aside_if_faulty(&mut self) -> bool {
        if let Some(module) = self.module.take_if(|module| module.fault.is_some()) {
            self.faulty_module = Some(module);
        }
        false
    }

    /// Reports the fault of the module in `faulty_module`, and returns true if there was one.
    #[cold]
    fn report_fault(&mut self, sink: &mut dyn Sink) -> bool {
        let Some(module) = &mut self.faulty_module else { return false };
        match module.fault.take() {
            None => return false,
            Some(Fault::Fatal(cause)) => sink.failed(cause),
            Some(Fault::PeerDied(peer, cause)) => {
                // No frame of the peer's may follow the report.
                module.drain_all(sink);
                sink.peer_failed(peer, cause);
                self.module = self.faulty_module.take();
            }
        }
        true
    }
}

impl Btl for Sm {
    fn limits(&self) -> Limits {
        Limits {
            eager: self.settings.eager_limit,
            rendezvous_eager: self.settings.eager_limit,
            copied_frame: self.settings.max_frame_payload(),
            zero_copy_frame: 0,
            zero_copy_threshold: 0,
            // Between two gets of this size, the receiver checks whether the sender is back in MPI
            // and could send.
            get: if self.settings.uses_single_copy() { 512 << 10 } else { 0 },
        }
    }

    fn is_within_host(&self) -> bool {
        true
    }

    fn address(&self) -> Vec<u8> {
        self.address.as_bytes().into()
    }

    fn start(&mut self, proc_table: Rc<ProcTable>) -> Result<()> {
        match self.setup.take() {
            Some(setup) => {
                self.module = Some(setup.attach_after_fence(&proc_table).map_err(setup_error)?)
            }
            None => self.proc_table = Some(proc_table),
        }
        Ok(())
    }

    fn reaches(&mut self, peer: Peer) -> Result<(), String> {
        let Some(module) =
            self.attached_module().filter(|module| module.local_rank_of(peer).is_some())
        else {
            return Err("it is on another host".into());
        };
        // Getting the address waits for the peer to start. By then the peer has attached, unless it
        // is in `MPI_Init`, and will be sent this segment after the fence.
        let address = self.proc_table.as_ref().and_then(|it| setup::published_address_of(peer, it));
        if module.has_joined_segment(peer) || address.is_some_and(|it| it.awaits_segment != 0) {
            return Ok(());
        }
        Err("it has exited, does not use shared memory, or is in another network namespace".into())
    }

    fn send_with(
        &mut self,
        to: Peer,
        header: &Header,
        len: usize,
        _urgency: Urgency,
        fill: &mut dyn FnMut(&mut [u8]),
    ) -> Result<(), Refused> {
        let Some(module) = &mut self.module else { return Err(Refused) };
        Refused::unless(
            module.send(to, header, len, Urgency::Now, fill) || self.set_aside_if_faulty(),
        )
    }

    fn send(
        &mut self,
        to: Peer,
        header: &Header,
        payload: &[u8],
        urgency: Urgency,
    ) -> Result<(), Refused> {
        let Some(module) = &mut self.module else { return Err(Refused) };
        Refused::unless(
            module.send_bytes(to, header, payload, urgency) || self.set_aside_if_faulty(),
        )
    }

    fn register(&mut self, _reader: Peer, region: Region) -> Option<Key> {
        let address = region.cast::<u8>().as_ptr().expose_provenance();
        self.settings.uses_single_copy().then_some([address as u64, region.len() as u64, 0, 0])
    }

    unsafe fn get(
        &mut self,
        from: Peer,
        key: &Key,
        offset: usize,
        into: Region,
        _: Token,
    ) -> Outcome {
        let Some(module) = &mut self.module else { return Outcome::Refused };
        // SAFETY: the caller promises that `into` is writable.
        let read = unsafe { module.get(from, key, offset, into, self.oversubscribed) };
        if read { Outcome::Done } else { Outcome::Refused }
    }

    fn shared_area(&self, owner: Peer) -> Option<Region> {
        self.attached_module()?.area(owner)
    }

    fn set_awaited_words(&mut self, words: AwaitedWords) {
        if let Some(module) = &mut self.module {
            module.set_awaited_words(words);
        }
    }

    fn notify(&mut self, word: WordId) {
        if let Some(module) = self.attached_module() {
            module.notify(word);
        }
    }

    fn poll(&mut self, sink: &mut dyn Sink) -> Progress {
        Progress::made_if(match &mut self.module {
            Some(module) => module.poll(sink),
            None => self.report_fault(sink),
        })
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.attached_module().map(Module::descriptor)
    }

    fn arm(&mut self) -> Sleep {
        match (&mut self.module, &self.faulty_module) {
            (Some(module), _) => module.arm(),
            (None, Some(Module { fault: Some(_), .. })) => Sleep::No,
            (None, _) => Sleep::UntilWoken,
        }
    }

    fn disarm(&mut self) {
        if let Some(module) = &mut self.module {
            module.disarm();
        }
    }

    /// Nothing here borrows memory beyond a call. A lock that the peer holds is taken over by the
    /// first rank that needs it.
    fn evict(&mut self, peer: Peer, sink: &mut dyn Sink) -> Poll<()> {
        if let Some(module) = self.module.as_mut().filter(|it| it.local_rank_of(peer).is_some()) {
            module.drain_all(sink);
        }
        Poll::Ready(())
    }

    /// There is nothing to flush: an accepted frame is in memory that lasts as long as its
    /// receiver.
    fn close(&mut self) -> Poll<()> {
        self.server = None;
        Poll::Ready(())
    }
}

fn setup_error(cause: io::Error) -> Error {
    let remedy = match Errno::from_io_error(&cause) {
        Some(Errno::MFILE | Errno::NFILE) => {
            "each rank needs a descriptor for each rank of its host: raise `ulimit -n`"
        }
        Some(Errno::NOMEM) => "raise `ulimit -v`, or lower btl_sm_ring_size or btl_sm_max_rings",
        Some(Errno::CONNREFUSED) => "ranks in different network namespaces need `--mca btl ^sm`",
        _ => "`--mca btl ^sm` does without it",
    };
    error!(Other, "cannot set up shared memory: {cause}; {remedy}")
}
