//! The transport: opening, sending frames, sleeping and closing.

mod arrivals;
mod connections;
mod transfers;

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::NonNull;
use std::time::Duration;

use convoy_plugin::{Atomic, Header, Host, Key, Limits, Outcome, Region, Remote, Sink, Transport};
use rustc_hash::FxHashSet;
use rustix::event::epoll;
use rustix::rand::{GetRandomFlags, getrandom};
use slab::Slab;
use zerocopy::IntoBytes;

use self::transfers::{Transfer, addresses};
use crate::address::{Address, Port};
use crate::discovery::{self, Site};
use crate::door::Door;
use crate::ibv::{self, Completion, CompletionQueue, Work};
use crate::link::{Duty, LANE, Link};
use crate::rail::Rail;
use crate::registrations::Registrations;
use crate::settings::{Counters, Settings};
use crate::system;
use crate::warden::Warden;

const HEADER: usize = size_of::<Header>();

/// The fields are dropped in order: queue pairs go before the memory that they may write to.
pub struct Engine {
    warden: Warden,
    links: Vec<Link>,
    rails: Vec<Rail>,
    registrations: Registrations,
    /// By peer.
    link_of: Vec<Option<u32>>,
    called: FxHashSet<u32>,
    /// Links that have something to post.
    listed: Vec<usize>,
    transfers: Slab<Transfer>,
    /// Scratch space, kept so that no message allocates.
    batch: Vec<Work>,
    inline: Vec<u8>,
    /// For each rail, completions that have been taken and not yet handled.
    taken: Vec<Vec<Completion>>,
    failure: Option<String>,
    closing: bool,
    descriptor: OwnedFd,
    address: Address,
    settings: Settings,
    counters: Counters,
    host: Host,
}

impl Engine {
    fn new(host: Host, settings: Settings, sites: Vec<Site>) -> io::Result<Self> {
        let name = host.my_name();
        let (frame, count) = (settings.max_send_size as u32, sites.len() as u32);
        let mut address =
            Address { job: name.job, rank: name.rank, frame, rails: count, ..Address::default() };
        getrandom(&mut address.password, GetRandomFlags::empty())?;
        let descriptor = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let watch = |other: BorrowedFd<'_>| {
            epoll::add(&descriptor, other, epoll::EventData::new_u64(0), epoll::EventFlags::IN)
        };

        let mut lockable = system::lockable_bytes().unwrap_or(usize::MAX);
        let budget = lockable / 2 / sites.len();
        let (mut rails, mut doors) = (Vec::new(), Vec::new());
        for (site, port) in sites.into_iter().zip(&mut address.ports) {
            let door = Door::new(&site)?;
            *port = Port { door: door.number(), ..site.port };
            let rail = Rail::new(site, &settings, host.ranks(), budget)?;
            watch(rail.sockets.completions.descriptor())?;
            lockable = lockable.saturating_sub(rail.pinned_bytes + Door::PINNED_BYTES);
            doors.push((rail.sockets.clone(), door));
            rails.push(rail);
        }
        let warden = Warden::start(address, doors, settings.clone())?;
        watch(warden.bell().as_fd())?;
        let devices = rails.iter().map(|rail| rail.sockets.site.device.clone()).collect();
        Ok(Self {
            warden,
            links: Vec::new(),
            // A device's queues are locked memory too, so they are left a share.
            registrations: Registrations::new(devices, &settings, lockable / 4 * 3, host.clone()),
            link_of: Vec::new(),
            called: FxHashSet::default(),
            listed: Vec::new(),
            transfers: Slab::new(),
            batch: Vec::new(),
            inline: vec![0; settings.max_inline_data as usize],
            taken: rails.iter().map(|_| Vec::with_capacity(CompletionQueue::BATCH)).collect(),
            rails,
            failure: None,
            closing: false,
            descriptor,
            address,
            settings,
            counters: Counters::attach(&host),
            host,
        })
    }
}

impl Transport for Engine {
    const HELP: &CStr = c"Messages over InfiniBand and RoCE.";
    const PRIORITY: i32 = 50;

    fn declare(host: &Host) {
        Settings::read(host);
        Counters::attach(host);
    }

    fn open(host: Host) -> Result<Self, String> {
        let settings = Settings::read(&host);
        ibv::prepare_for_fork().map_err(|error| format!("cannot make `fork` safe: {error}"))?;
        let sites = discovery::sites(&settings)?;
        let names = sites.iter().map(Site::name).collect::<Vec<_>>().join(", ");
        Self::new(host.clone(), settings, sites).map_err(|error| {
            let mut reason = format!("cannot set up {names}: {error}");
            if error.kind() == io::ErrorKind::OutOfMemory {
                reason += &format!("; {}", system::MEMLOCK_REMEDY);
            }
            // The hardware is there, so the user expects it to be used.
            host.warn("setup", &format!("verbs is not used: {reason}"));
            reason
        })
    }

    fn limits(&self, limits: &mut Limits) {
        limits.eager = self.settings.eager_limit;
        limits.copied_frame = self.settings.max_send_size / 64 * 64;
        limits.get = self.settings.rdma_pipeline_frag_size;
    }

    fn address(&self) -> &[u8] {
        self.address.as_bytes()
    }

    fn reaches(&mut self, peer: u32) -> Result<(), String> {
        let pairs = self.address_of(peer).and_then(|theirs| self.address.pairs(&theirs));
        pairs.map(drop).inspect_err(|reason| {
            let (me, peer) = (self.host.describe(self.host.me()), self.host.describe(peer));
            self.host.warn("unreached", &format!("{me} does not use verbs with {peer}: {reason}"));
        })
    }

    /// A frame of a burst is posted at once too: nothing would post it if the program left MPI.
    #[inline]
    fn send(
        &mut self,
        to: u32,
        header: &Header,
        len: usize,
        _: bool,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        let Some(index) = self.open_link(to) else { return false };
        let link = &mut self.links[index];
        if !link.account.may_send() {
            self.post_for(index);
            return false;
        }
        let (lane, len) = (&mut link.queues[LANE], HEADER + len);
        let rail = &mut self.rails[lane.rail];
        if !lane.has_room(rail) {
            return false;
        }
        let write = |frame: &mut [u8]| {
            frame[..HEADER].copy_from_slice(header.as_bytes());
            fill(&mut frame[HEADER..]);
        };
        let (mut work, duty) = if len <= lane.pair.inline {
            write(&mut self.inline[..len]);
            (Work::send_inline(&self.inline[..len], link.account.spend()), None)
        } else {
            let Some(slot) = rail.free_slots.pop() else { return false };
            write(rail.outbound.bytes(slot, len));
            let memory = rail.outbound.memory(slot, len);
            (Work::send(Some(memory), link.account.spend()), Some(Duty::Slot(slot)))
        };
        lane.admit(rail, &mut work, duty);
        if let Err(error) = lane.pair.post(std::slice::from_mut(&mut work)) {
            self.cannot_post(index, LANE, &error);
        }
        self.counters.work_requests.add(1);
        self.counters.bytes_copied.add((len - HEADER) as u64);
        true
    }

    fn poll(&mut self, sink: &mut Sink) -> bool {
        let mut worked = self.hear_news();
        for rail in 0..self.rails.len() {
            worked |= self.poll_rail(rail, sink);
        }
        if worked && !self.listed.is_empty() {
            self.post_listed();
        }
        self.failure.take().inspect(|failure| sink.failed(failure));
        worked
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }

    fn arm(&mut self) -> Option<Duration> {
        let mut busy = self.warden.has_news() || self.failure.is_some();
        for (rail, taken) in self.rails.iter().zip(&mut self.taken) {
            // What completed before the queue was armed raises no event.
            busy |= rail.sockets.completions.arm().is_err();
            rail.sockets.completions.poll(taken);
            busy |= !taken.is_empty();
        }
        busy.then_some(Duration::ZERO)
    }

    fn disarm(&mut self) {
        self.warden.bell().silence();
        self.rails.iter().for_each(|rail| rail.sockets.completions.acknowledge());
    }

    fn close(&mut self) -> bool {
        self.closing = true;
        let unfinished = (0..self.links.len()).filter(|&link| !self.part_from(link)).count();
        unfinished == 0 && !self.warden.has_news()
    }

    fn register(&mut self, reader: Option<u32>, region: Region) -> Option<Key> {
        self.make_key(region, reader.is_none())
    }

    fn deregister(&mut self, key: &Key) {
        self.registrations.release(transfers::registration_of(key));
    }

    unsafe fn get(&mut self, from: Remote, into: Region, token: u64) -> Outcome {
        self.transfer(from, into, false, token).unwrap_or(Outcome::Refused)
    }

    unsafe fn put(&mut self, to: Remote, from: Region, token: u64) -> Outcome {
        self.transfer(to, from, true, token).unwrap_or(Outcome::Refused)
    }

    unsafe fn atomic(
        &mut self,
        at: Remote,
        operation: Atomic,
        previous: NonNull<u64>,
        token: u64,
    ) -> Outcome {
        self.apply(at, operation, previous, token).unwrap_or(Outcome::Refused)
    }

    fn lasting(&mut self, region: Region) {
        self.registrations.lasting(addresses(region));
    }

    fn leaving(&mut self, region: Region) {
        self.registrations.leaving(addresses(region));
    }
}
