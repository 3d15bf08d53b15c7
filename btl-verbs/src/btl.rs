//! The plugin's entry points, which open the BTL and pass calls on to its state.

use std::ffi::CStr;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::NonNull;
use std::time::Duration;

use convoy_plugin::{
    Atomic, Dmabuf, Header, Host, Key, Limits, Outcome, Region, Remote, Sink, Transport,
};
use convoy_plugin_support::warn_of_unreached;
use rustix::event::epoll;
use zerocopy::IntoBytes;

use crate::address::Address;
use crate::discovery::{Inventory, LocalPort};
use crate::ibv::{self, RdmaDirection};
use crate::manager::Manager;
use crate::registrations::{RegistrationPurpose, address_range};
use crate::selection::choose_ports;
use crate::settings::{Counters, Settings};
use crate::state::{State, published_address_of};
use crate::system;

/// Without a registration cache, a message up to this length is cheaper to copy than to register.
const EAGER_LIMIT_WITHOUT_CACHE: usize = 64 << 10;

pub struct VerbsBtl {
    manager: Manager,
    /// An epoll set of the completion channels and the manager's eventfd.
    epoll_fd: OwnedFd,
    address: Address,
    host: Host,
}

impl VerbsBtl {
    fn new(host: Host, settings: Settings, ports: Vec<LocalPort>) -> io::Result<Self> {
        let (state, connection_qps) = State::new(&host, settings, ports)?;
        let (address, epoll_fd) = (state.address, epoll::create(epoll::CreateFlags::CLOEXEC)?);
        let watch = |other: BorrowedFd<'_>| {
            epoll::add(&epoll_fd, other, epoll::EventData::new_u64(0), epoll::EventFlags::IN)
        };
        state.rails.iter().try_for_each(|rail| watch(rail.completions.channel_fd()))?;
        let manager = Manager::start(state, connection_qps)?;
        watch(manager.event_fd().as_fd())?;
        Ok(Self { manager, epoll_fd, address, host })
    }

    /// Opens the BTL, and says whether the host has an adapter that the user would expect to be used.
    fn open_on_best_ports(host: &Host) -> Result<Self, (String, Expectation)> {
        let (settings, expected) = (Settings::read(host), |reason| (reason, Expectation::Verbs));
        ibv::prepare_for_fork().map_err(|error| {
            expected(format!("cannot make `fork` safe: {error}; set RDMAV_FORK_SAFE=1"))
        })?;
        let Inventory { usable, faulty, unplugged, excluded } = Inventory::take(&settings);
        if usable.is_empty() {
            let has_adapter = faulty.len() + unplugged.len() > 0;
            return Err(match [faulty, unplugged, excluded].concat().join("; ") {
                reasons if has_adapter => expected(reasons),
                _ if !settings.if_include.is_empty() => expected(format!(
                    "btl_verbs_if_include = {} leaves no port here (see `ibv_devices`)",
                    settings.if_include
                )),
                reasons if !reasons.is_empty() => (reasons, Expectation::Nothing),
                _ => {
                    let reason = "this host has no RDMA device (`ibv_devices` lists none)";
                    (reason.into(), Expectation::Nothing)
                }
            });
        }
        if !faulty.is_empty() {
            host.warn("port", &format!("verbs does without a port: {}", faulty.join("; ")));
        }
        let addresses = Vec::from_iter(usable.iter().map(|port| port.address));
        let chosen = choose_ports(&addresses, settings.max_btls, host.me() as usize);
        let ports = Vec::from_iter(chosen.into_iter().map(|index| usable[index].clone()));
        drop(usable);
        let names = ports.iter().map(LocalPort::name).collect::<Vec<_>>().join(", ");
        Self::new(host.clone(), settings, ports).map_err(|error| {
            let lacks_memory = error.kind() == io::ErrorKind::OutOfMemory;
            let remedy = lacks_memory.then(|| format!("; {}", system::MEMLOCK_REMEDY));
            expected(format!("cannot set up {names}: {error}{}", remedy.unwrap_or_default()))
        })
    }
}

/// What a user would expect of a host on which the BTL cannot be opened.
#[derive(PartialEq, Eq)]
enum Expectation {
    Verbs,
    Nothing,
}

impl Transport for VerbsBtl {
    const HELP: &CStr = c"Messages over InfiniBand and RoCE.";
    const PRIORITY: i32 = 50;
    const CAN_FORGET: bool = true;
    const CAN_RESET: bool = true;
    const TAKES_DMABUFS: bool = true;

    fn declare(host: &Host) {
        Settings::read(host);
        Counters::attach(host);
    }

    fn open(host: Host) -> Result<Self, String> {
        Self::open_on_best_ports(&host).map_err(|(reason, expectation)| {
            if expectation == Expectation::Verbs {
                host.warn("setup", &format!("verbs is not used: {reason}"));
            }
            reason
        })
    }

    fn limits(&self, limits: &mut Limits) {
        self.manager.with_state(|State { settings, registrations, .. }| {
            let least = if registrations.is_denied() { EAGER_LIMIT_WITHOUT_CACHE } else { 0 };
            limits.eager = settings.eager_limit.max(least);
            limits.copied_frame = settings.max_send_size / 64 * 64;
            limits.get = settings.rdma_pipeline_frag_size;
        });
    }

    fn address(&self) -> &[u8] {
        self.address.as_bytes()
    }

    fn reaches(&mut self, peer: u32) -> Result<(), String> {
        let theirs = published_address_of(&self.host, peer);
        let Err(reason) = theirs.and_then(|it| self.address.port_pairs_with(&it)) else {
            return Ok(());
        };
        warn_of_unreached(&self.host, "verbs", peer, &reason);
        Err(reason)
    }

    /// Posts the frame at once, even in a burst, because nothing would post it if the program left
    /// MPI.
    #[inline]
    fn send(
        &mut self,
        to: u32,
        header: &Header,
        len: usize,
        _is_burst: bool,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        self.manager.with_state(|state| state.send(&self.host, to, header, len, fill))
    }

    #[inline]
    fn poll(&mut self, sink: &mut Sink) -> bool {
        self.manager.with_state(|state| state.poll(&self.host, sink))
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.epoll_fd.as_fd()
    }

    fn arm(&mut self) -> Option<Duration> {
        self.manager.with_state(|state| {
            for rail in state.rails.iter().filter(|rail| rail.is_dead) {
                // Its channel may be readable for good. This fails once it has been done.
                let _ = epoll::delete(&self.epoll_fd, rail.completions.channel_fd());
            }
            state.arm()
        })
    }

    fn disarm(&mut self) {
        self.manager.with_state(State::disarm);
        self.manager.event_fd().clear();
    }

    fn close(&mut self) -> bool {
        self.manager.with_state(State::close)
    }

    fn register(&mut self, reader: Option<u32>, region: Region) -> Option<Key> {
        let purpose = reader.map_or(RegistrationPurpose::Window, |_| RegistrationPurpose::Source);
        self.manager.with_state(|state| state.register(&self.host, region, purpose))
    }

    fn deregister(&mut self, key: &Key) {
        self.manager.with_state(|state| state.deregister(key));
    }

    unsafe fn get(&mut self, from: Remote, into: Region, token: u64) -> Outcome {
        let start = |state: &mut State| {
            state.start_rdma(&self.host, from, into, RdmaDirection::Read, token)
        };
        self.manager.with_state(start).unwrap_or(Outcome::Refused)
    }

    fn register_dmabuf(&mut self, dmabuf: &Dmabuf) -> Option<Key> {
        self.manager.with_state(|state| state.register_dmabuf(dmabuf))
    }

    fn get_into_dmabuf(
        &mut self,
        from: Remote,
        into: &Key,
        bytes: Range<usize>,
        token: u64,
    ) -> Outcome {
        let start =
            |state: &mut State| state.start_get_into_dmabuf(&self.host, from, (into, bytes), token);
        self.manager.with_state(start).unwrap_or(Outcome::Refused)
    }

    unsafe fn put(&mut self, to: Remote, from: Region, token: u64) -> Outcome {
        let start =
            |state: &mut State| state.start_rdma(&self.host, to, from, RdmaDirection::Write, token);
        self.manager.with_state(start).unwrap_or(Outcome::Refused)
    }

    unsafe fn atomic(
        &mut self,
        at: Remote,
        operation: Atomic,
        previous: NonNull<u64>,
        token: u64,
    ) -> Outcome {
        let start =
            |state: &mut State| state.start_atomic(&self.host, at, operation, previous, token);
        self.manager.with_state(start).unwrap_or(Outcome::Refused)
    }

    fn lasting(&mut self, region: Region) {
        self.manager.with_state(|it| it.registrations.add_persistent_range(address_range(region)));
    }

    fn leaving(&mut self, region: Region) {
        self.manager
            .with_state(|it| it.registrations.remove_persistent_range(address_range(region)));
    }

    fn path(&mut self, peer: u32) -> Option<String> {
        self.manager.with_state(|state| state.path(peer))
    }

    fn disconnect(&mut self, peer: u32) {
        self.manager.with_state(|state| state.disconnect(peer));
    }

    fn is_disconnecting(&mut self, peer: u32) -> bool {
        self.manager.with_state(|state| state.is_disconnecting(peer))
    }

    fn forget(&mut self, peer: u32) -> bool {
        self.manager.with_state(|state| state.forget(peer))
    }

    fn reset(&mut self, peer: u32) {
        self.manager.with_state(|state| state.reset(&self.host, peer));
    }

    fn probe(&mut self, peer: u32) -> bool {
        self.manager.with_state(|state| state.probe(&self.host, peer))
    }
}
