//! The BTL's state, which the program's threads and the connection manager share under one lock.
//!
//! Only the program's threads poll the completion queues and call Convoy. A method that takes a
//! [`Host`] or a [`Sink`] is theirs.

mod accepting;
mod cache;
mod closing;
mod completions;
mod draining;
mod farewells;
mod frames;
mod requesting;
mod suspects;
mod transfers;

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use convoy_plugin::{Host, Name, Sink};
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::rand::{GetRandomFlags, getrandom};
use slab::Slab;
use zerocopy::FromBytes;

use self::cache::ConnectionCache;
use self::farewells::Farewell;
use self::suspects::Suspects;
use self::transfers::Transfer;
use crate::address::{Address, PortAddress};
use crate::connection_qp::{ConnectionQp, Hello, Kind};
use crate::discovery::LocalPort;
use crate::endpoint::{Endpoint, Phase};
use crate::ibv::{Device, WorkRequest};
use crate::pool::SendPool;
use crate::rail::{PoolSizes, Rail};
use crate::registrations::RegistrationCache;
use crate::send_queue::Contact;
use crate::settings::{Counters, Settings};
use crate::system;

/// The longest sleep while a poll has work that no event announces, such as an end to report.
const POLL_INTERVAL: Duration = Duration::from_millis(1);

pub struct Datagram {
    pub rail: usize,
    pub to: PortAddress,
    pub hello: Hello,
}

/// The fields are dropped in order, so queue pairs are destroyed before the memory that they write
/// to.
pub struct State {
    /// Only the peers that this process has talked to have an endpoint.
    endpoints: Slab<Endpoint>,
    pub rails: Vec<Rail>,
    send_pool: SendPool,
    pub registrations: RegistrationCache,
    by_peer: FxHashMap<u32, usize>,
    by_name: FxHashMap<Name, usize>,
    /// The processes of other jobs that have called, and whose numbers the next poll looks up.
    strangers: Vec<Name>,
    /// The longest frame that every rail can send inline.
    max_inline_len: usize,
    /// Counts the uses of connections, which orders them by their last.
    use_count: u64,
    transfers: Slab<Transfer>,
    /// Scratch space for the work requests of one post, so that no message allocates.
    post_batch: Vec<WorkRequest>,

    /// The endpoints that have something to post, and have found no room.
    scheduled: Vec<usize>,
    /// The endpoints that are in [`Phase::Waiting`], in order.
    waiting: VecDeque<usize>,
    /// The endpoints that have a timer: those in a handshake, and those that probe.
    timed: FxHashSet<usize>,
    /// The endpoints whose connections are to end, and those in [`Phase::Draining`].
    ending: Vec<usize>,
    farewells: Vec<Farewell>,
    cache: ConnectionCache,
    suspects: Suspects,
    requests_made: u64,
    pub outbox: Vec<Datagram>,

    /// The manager has done something that the next poll must act on or report.
    pub needs_poll: bool,
    pub has_work_for_manager: bool,
    pub is_armed: bool,
    pub should_exit: bool,
    is_closing: bool,
    /// The pairs of ports that have not answered, with their peers. The next poll warns of them.
    unanswered: Vec<(u32, usize)>,
    /// An error that no single peer accounts for. The next poll reports it, which ends the job.
    fatal_error: Option<String>,
    pub address: Address,
    pub settings: Settings,
    counters: Counters,
}

// SAFETY: the raw pointers are to Convoy's counters and to the program's buffers, which any thread
// may use while it holds the lock.
unsafe impl Send for State {}

/// Reads a peer's address, which may cost a request to the launcher.
pub fn published_address_of(host: &Host, peer: u32) -> Result<Address, String> {
    let bytes = host.address_of(peer).ok_or(
        "it has no active RDMA port, lacks libibverbs, or was told not to use verbs \
         (`--mca btl_base_verbose 10` tells which)",
    )?;
    Address::read_from_bytes(&bytes).map_err(|_| "it has another version of the plugin".into())
}

impl State {
    /// Also returns each rail's datagram queue pair, for the connection manager.
    pub fn new(
        host: &Host,
        mut settings: Settings,
        ports: Vec<LocalPort>,
    ) -> io::Result<(Self, Vec<ConnectionQp>)> {
        let Name { job, rank } = host.my_name();
        let (max_send_size, port_count) = (settings.max_send_size as u32, ports.len() as u32);
        let mut address = Address { job, rank, max_send_size, port_count, ..Address::default() };
        getrandom(&mut address.password, GetRandomFlags::empty())?;
        let lockable = system::lockable_bytes().unwrap_or(usize::MAX);
        let sizes = PoolSizes::new(&settings, lockable / 2 / ports.len());
        let pools_len = (sizes.sends + sizes.receives) as usize * sizes.slot_len;
        let depth = ConnectionQp::depth_for(host.ranks(), lockable / ports.len());
        let pinned = ports.len() * (pools_len + ConnectionQp::pinned_bytes(depth));

        let (mut devices, mut rails, mut connection_qps) = (Vec::new(), Vec::new(), Vec::new());
        for (port, published) in ports.into_iter().zip(&mut address.ports) {
            let connection_qp = ConnectionQp::new(&port, depth)?;
            *published = PortAddress { connection_qp: connection_qp.number(), ..port.address };
            connection_qps.push(connection_qp);
            let known = devices.iter().position(|it: &Arc<Device>| Arc::ptr_eq(it, &port.device));
            let device_index = known.unwrap_or(devices.len());
            devices.extend(known.is_none().then(|| port.device.clone()));
            let rail = Rail::new(port, device_index, sizes)?;
            // No attribute of a device gives this limit, so a trial finds it.
            while rail.new_queue_pair(&settings).is_err() && settings.max_inline_data > 0 {
                settings.max_inline_data /= 2;
            }
            rail.new_queue_pair(&settings)?;
            rails.push(rail);
        }
        rails[0].prepare_to_receive()?;
        let state = Self {
            endpoints: Slab::new(),
            send_pool: SendPool::new(&devices, sizes.sends, sizes.slot_len)?,
            cache: ConnectionCache::new(&devices, &settings, host.ranks_on_host()),
            // The device's queues count as locked memory too, so a quarter is left for them.
            registrations: RegistrationCache::new(
                host,
                devices,
                &settings,
                lockable.saturating_sub(pinned) / 4 * 3,
            ),
            rails,
            by_peer: FxHashMap::default(),
            by_name: FxHashMap::default(),
            strangers: Vec::new(),
            max_inline_len: settings.max_inline_data as usize,
            use_count: 0,
            transfers: Slab::new(),
            post_batch: Vec::new(),
            scheduled: Vec::new(),
            waiting: VecDeque::new(),
            timed: FxHashSet::default(),
            ending: Vec::new(),
            farewells: Vec::new(),
            suspects: Suspects::default(),
            requests_made: 0,
            outbox: Vec::new(),
            needs_poll: false,
            has_work_for_manager: false,
            is_armed: false,
            should_exit: false,
            is_closing: false,
            unanswered: Vec::new(),
            fatal_error: None,
            address,
            settings,
            counters: Counters::attach(host),
        };
        Ok((state, connection_qps))
    }

    /// Returns the index of a peer's endpoint, which has the peer's address from then on.
    #[cold]
    fn endpoint_with_address(&mut self, host: &Host, peer: u32) -> Option<usize> {
        let known = self.by_peer.get(&peer).copied();
        if known.is_some_and(|index| self.endpoints[index].address.is_some()) {
            return known;
        }
        let address = published_address_of(host, peer).ok()?;
        let index = known.unwrap_or_else(|| self.add_endpoint(address.name(), peer));
        self.endpoints[index].address = Some(Box::new(address));
        Some(index)
    }

    fn add_endpoint(&mut self, name: Name, peer: u32) -> usize {
        let index = self.endpoints.insert(Endpoint::new(name, peer));
        self.by_peer.insert(peer, index);
        self.by_name.insert(name, index);
        index
    }

    /// Queues a hello, which the connection manager then sends.
    fn send_hello(&mut self, to: &Contact, kind: Kind, id: u64, argument: u64, queue_pair: u32) {
        let Address { job, rank, password: sender_password, ports, .. } = self.address;
        let (password, port, rail) = (to.password, ports[to.rail], to.rail as u32);
        let hello = Hello {
            password,
            sender_password,
            job,
            rank,
            id,
            argument,
            kind,
            queue_pair,
            port,
            rail,
        };
        self.outbox.push(Datagram { rail: to.rail, to: to.port, hello });
        self.has_work_for_manager = true;
    }

    #[inline]
    pub fn poll(&mut self, host: &Host, sink: &mut Sink) -> bool {
        let mut made_progress = false;
        for rail in 0..self.rails.len() {
            made_progress |= self.poll_rail(rail, sink) > 0;
        }
        if self.needs_poll || !self.ending.is_empty() || self.cache.is_room_wanted {
            made_progress |= self.maintain(host, sink);
        }
        if made_progress && !self.scheduled.is_empty() {
            self.post_scheduled();
        }
        made_progress
    }

    /// Does the rare work of a poll, and returns whether there was any.
    #[cold]
    fn maintain(&mut self, host: &Host, sink: &mut Sink) -> bool {
        let was_asked = std::mem::take(&mut self.needs_poll);
        for name in std::mem::take(&mut self.strangers) {
            if let Some(peer) = host.find(name).filter(|_| !self.by_name.contains_key(&name)) {
                self.add_endpoint(name, peer);
            }
        }
        for (peer, rail) in self.unanswered.drain(..) {
            let (me, peer) = (host.describe(host.me()), host.describe(peer));
            let port = self.rails[rail].port.name();
            let remedy = "check its cable and its address, or name it in btl_verbs_if_exclude";
            host.warn("rail", &format!("{me} has had no answer from {peer} on {port}, and does without that port; {remedy}"));
        }
        self.make_room();
        let has_reported = self.advance_endings(host, sink);
        if let Some(message) = self.fatal_error.take() {
            sink.failed(&message);
        }
        was_asked || has_reported
    }

    pub fn arm(&mut self) -> Option<Duration> {
        self.is_armed = true;
        let mut is_busy = self.needs_poll;
        for rail in self.rails.iter_mut().filter(|rail| !rail.is_dead) {
            // A completion that arrived before the queue was armed raises no event, so the queue is
            // polled once more.
            is_busy |= rail.completions.arm().is_err();
            rail.completions.poll(&mut rail.polled);
            is_busy |= !rail.polled.is_empty();
        }
        let has_timers = !self.ending.is_empty() || self.cache.is_room_wanted || self.is_closing;
        if is_busy { Some(Duration::ZERO) } else { has_timers.then_some(POLL_INTERVAL) }
    }

    pub fn disarm(&mut self) {
        self.is_armed = false;
        self.rails.iter().for_each(|rail| rail.completions.acknowledge_events());
    }

    pub fn path(&self, peer: u32) -> Option<String> {
        let queues = self.endpoints[*self.by_peer.get(&peer)?].queues.iter();
        let names =
            queues.filter(|it| !it.is_passive).map(|it| self.rails[it.contact.rail].port.name());
        names.reduce(|all, next| format!("{all} and {next}"))
    }

    pub fn probe(&mut self, host: &Host, peer: u32) -> bool {
        let Some(index) = self.endpoint_with_address(host, peer) else { return false };
        let endpoint = &mut self.endpoints[index];
        if endpoint.is_open() {
            return true;
        }
        if !std::mem::replace(&mut endpoint.is_probing, true) {
            (endpoint.has_failed, endpoint.is_wanted) = (false, false);
            self.timed.insert(index);
            self.has_work_for_manager = true;
        }
        false
    }

    pub fn forget(&mut self, peer: u32) -> bool {
        let Some(&index) = self.by_peer.get(&peer) else { return true };
        if !matches!(self.endpoints[index].phase, Phase::Unconnected) {
            self.disconnect(peer);
            return false;
        }
        self.by_name.remove(&self.endpoints.remove(index).name);
        self.by_peer.remove(&peer);
        self.timed.remove(&index);
        self.waiting.retain(|&other| other != index);
        self.scheduled.retain(|&other| other != index);
        self.ending.retain(|&other| other != index);
        true
    }
}
