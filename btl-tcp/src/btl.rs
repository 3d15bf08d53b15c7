//! The implementation of the `Btl` trait.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;
use std::task;
use std::time::Duration;

use convoy_core::bootstrap::RankInfo;
use convoy_core::btl::{
    Btl, BufferRelease, Header, Limits, Outcome, Refused, Region, Sink, Sleep, Token, Urgency,
};
use convoy_core::engine::Progress;
use convoy_core::peer::{Peer, ProcTable};
use convoy_core::{Result, error};
use mio::net::TcpListener;
use mio::{Events, Interest, Poll, Registry, Waker};
use rustc_hash::FxHashSet;

use crate::acceptor::Acceptor;
use crate::address::{self, LocalAddresses};
use crate::buffer::BufferPool;
use crate::endpoints::Endpoints;
use crate::flush_thread::FlushThread;
use crate::interfaces;
use crate::keys::{Keyring, Mode};
use crate::listen::{Listeners, listen};
use crate::polling::{EndpointActivity, EpollResult, EpollSchedule};
use crate::resources::{EventSource, SharedResources};
use crate::send_stream::SendStream;
use crate::settings::{Counters, Settings};
use crate::socket::{capped_buffer_sizes, open_raising_fd_limit};
use crate::state::TcpState;

/// The most epoll events that one poll takes, which bounds the time that a poll spends in this BTL.
const MAX_EVENTS: usize = 64;

pub struct Tcp {
    flush_thread: FlushThread,
    epoll: Poll,
    events: Events,
    epoll_schedule: EpollSchedule,
    /// The last poll left nothing to do until an epoll event comes, and nothing has been sent
    /// since.
    is_idle: bool,
    proc_table: Option<Rc<ProcTable>>,
    limits: Limits,
    address: Vec<u8>,
}

impl Tcp {
    pub fn open(
        settings: Settings,
        counters: Counters,
        mode: Mode,
        rank_info: &RankInfo,
    ) -> Result<Self> {
        let is_oversubscribed = rank_info.oversubscribed;
        let keyring = Keyring::new(mode, &rank_info.job)
            .map_err(|why| error!(Other, "cannot draw a key for mpi_encrypt: {why}"))?;
        let mut local = LocalAddresses::find(&settings)?;
        let Listeners { mut listeners, socket_addrs } = listen(&local.selected, &settings)?;
        let address = address::with_public_key(local.publish(&socket_addrs), keyring.public_key());
        let (epoll, registry, waker) = create_epoll(&mut listeners)
            .map_err(|why| error!(Other, "cannot set up epoll for TCP: {why}"))?;
        let limits = settings.limits();
        let mut resources = SharedResources::new(registry, settings, counters);
        for message in listeners.iter().flat_map(|it| capped_buffer_sizes(it, &resources.settings))
        {
            resources.pending_reports.warn("btl_tcp_buffer_size", message);
        }
        let state = TcpState::new(
            Endpoints::new(local, keyring),
            Acceptor::new(listeners),
            resources,
            waker,
            is_oversubscribed,
        );
        Ok(Self {
            flush_thread: FlushThread::new(state),
            epoll,
            events: Events::with_capacity(MAX_EVENTS),
            epoll_schedule: EpollSchedule::new(is_oversubscribed),
            is_idle: false,
            proc_table: None,
            limits,
            address,
        })
    }

    /// Runs `work` on the state, with the key of the endpoint to `peer`, which it makes on first
    /// use.
    #[inline]
    fn with_endpoint<T>(&mut self, peer: Peer, work: impl FnOnce(&mut TcpState, usize) -> T) -> T {
        let proc_table = self.proc_table.as_deref().expect("a BTL is started before it sends");
        self.is_idle = false;
        self.flush_thread.with_state(|state| {
            let key = state.endpoints.key_for_sending(peer, proc_table);
            work(state, key)
        })
    }

    #[inline]
    fn send_copied(
        &mut self,
        to: Peer,
        header: &Header,
        len: usize,
        urgency: Urgency,
        append: impl FnOnce(&mut SendStream, &mut BufferPool),
    ) -> bool {
        let accepted = self.with_endpoint(to, |state, first| {
            let key = if urgency == Urgency::Bulk {
                state.lane_for_bulk(first, len)
            } else {
                Some(first)
            };
            let Some(key) = key else { return false };
            state.send(key, header, len, urgency, append)
        });
        if !accepted {
            self.epoll_schedule.make_due_now();
        }
        accepted
    }

    #[inline(never)]
    fn poll_state(&mut self, calls_epoll: bool, sink: &mut dyn Sink) -> bool {
        let Some(proc_table) = self.proc_table.as_deref() else { return false };
        self.flush_thread.with_state(|state| {
            if calls_epoll {
                let mut result = EpollResult::NothingNew;
                match self.epoll.poll(&mut self.events, Some(Duration::ZERO)) {
                    Err(why) if why.kind() != ErrorKind::Interrupted => {
                        sink.failed(error!(Other, "cannot poll the TCP connections: {why}"));
                    }
                    _ => {
                        for event in &self.events {
                            if state.handle_event(event, proc_table) == EpollResult::Useful {
                                result = EpollResult::Useful;
                            }
                        }
                    }
                }
                self.epoll_schedule.record_call(result);
            }
            let worked = state.poll(proc_table, sink);
            let activity = state.activity();
            self.epoll_schedule.limit_interval(activity);
            self.is_idle = !state.has_work() && activity != EndpointActivity::Hot;
            worked || state.has_work()
        })
    }
}

fn create_epoll(listeners: &mut [TcpListener]) -> io::Result<(Poll, Registry, Waker)> {
    let epoll = open_raising_fd_limit(Poll::new)?;
    let registry = open_raising_fd_limit(|| epoll.registry().try_clone())?;
    let waker = open_raising_fd_limit(|| Waker::new(&registry, EventSource::Waker.into()))?;
    for listener in listeners {
        registry.register(listener, EventSource::Listeners.into(), Interest::READABLE)?;
    }
    Ok((epoll, registry, waker))
}

impl Btl for Tcp {
    fn limits(&self) -> Limits {
        self.limits
    }

    fn address(&self) -> Vec<u8> {
        self.address.clone()
    }

    fn start(&mut self, proc_table: Rc<ProcTable>) -> Result<()> {
        self.proc_table = Some(proc_table);
        Ok(())
    }

    fn reaches(&mut self, peer: Peer) -> Result<(), String> {
        let proc_table = self.proc_table.as_deref().ok_or("it has not been started")?;
        if peer == proc_table.me() {
            return Err("it does not join a process to itself".into());
        }
        self.flush_thread
            .with_state(|state| state.endpoints.local_addresses.addresses_of(peer, proc_table))
            .map(drop)
    }

    fn path(&mut self, peer: Peer) -> Option<String> {
        let mut addresses: Vec<_> = self.flush_thread.with_state(|state| {
            let lanes = state.endpoints.lanes(peer).keys();
            lanes.filter_map(|key| state.endpoints[key].local_address()).collect()
        });
        let mut seen = FxHashSet::default();
        addresses.retain(|&address| seen.insert(address));
        let interfaces = interfaces::list().ok()?;
        let describe = |address| {
            let interface = interfaces.iter().find(|it| it.net.addr() == address)?;
            Some(format!("{} ({address})", interface.name))
        };
        addresses.into_iter().filter_map(describe).reduce(|all, next| format!("{all} and {next}"))
    }

    fn stripe_len(&mut self, to: Peer) -> usize {
        let proc_table = self.proc_table.clone().expect("a BTL is started before it sends");
        self.with_endpoint(to, |state, first| state.prepare_stripe(first, &proc_table))
    }

    fn send_with(
        &mut self,
        to: Peer,
        header: &Header,
        len: usize,
        urgency: Urgency,
        fill: &mut dyn FnMut(&mut [u8]),
    ) -> Result<(), Refused> {
        Refused::unless(self.send_copied(to, header, len, urgency, |stream, pool| {
            fill(stream.append_space(len, pool))
        }))
    }

    fn send(
        &mut self,
        to: Peer,
        header: &Header,
        payload: &[u8],
        urgency: Urgency,
    ) -> Result<(), Refused> {
        Refused::unless(self.send_copied(to, header, payload.len(), urgency, |stream, pool| {
            stream.append_copy(payload, pool)
        }))
    }

    unsafe fn send_zero_copy(
        &mut self,
        to: Peer,
        header: &Header,
        payload: Region,
        token: Token,
        release: BufferRelease,
    ) -> Outcome {
        self.with_endpoint(to, |state, first| {
            let key = match release {
                BufferRelease::Bulk => state.lane_for_bulk(first, payload.len()),
                BufferRelease::Soon | BufferRelease::OnReceive => Some(first),
            };
            // SAFETY: this function's caller makes the same promise.
            key.map_or(Outcome::Refused, |key| unsafe {
                state.send_zero_copy(key, header, payload, token, release)
            })
        })
    }

    fn poll(&mut self, sink: &mut dyn Sink) -> Progress {
        let calls_epoll = self.epoll_schedule.is_due();
        Progress::made_if((calls_epoll || !self.is_idle) && self.poll_state(calls_epoll, sink))
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.epoll.registry().as_fd())
    }

    fn arm(&mut self) -> Sleep {
        self.flush_thread.with_state(|state| {
            state.is_armed = !state.has_work();
            if state.is_armed { Sleep::UntilWoken } else { Sleep::No }
        })
    }

    fn disarm(&mut self) {
        self.epoll_schedule.make_due_now();
        self.flush_thread.with_state(|state| state.is_armed = false);
    }

    fn disconnect(&mut self, peer: Peer) {
        self.is_idle = false;
        self.flush_thread.with_state(|state| state.disconnect(peer));
    }

    fn is_disconnecting(&mut self, peer: Peer) -> bool {
        self.flush_thread.with_state(|TcpState { endpoints, .. }| {
            endpoints.lanes(peer).keys().any(|key| endpoints[key].is_disconnecting())
        })
    }

    fn forget(&mut self, peer: Peer) -> Result<(), Refused> {
        Refused::unless(self.flush_thread.with_state(|state| state.endpoints.forget(peer)))
    }

    fn evict(&mut self, peer: Peer, sink: &mut dyn Sink) -> task::Poll<()> {
        if let Some(proc_table) = self.proc_table.as_deref() {
            self.is_idle = false;
            self.flush_thread.with_state(|state| state.evict(peer, proc_table, sink));
        }
        task::Poll::Ready(())
    }

    fn close(&mut self) -> task::Poll<()> {
        self.is_idle = false;
        let is_closed = self.flush_thread.with_state(TcpState::close);
        if is_closed { task::Poll::Ready(()) } else { task::Poll::Pending }
    }
}
