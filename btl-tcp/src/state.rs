//! The BTL's state, which passes sends and epoll events on to the endpoints and the acceptor.
//!
//! An endpoint holds the streams to and from one peer, and its *key* is its index in the table of
//! endpoints. A *hot* endpoint has delivered data lately, so every poll reads it without asking
//! epoll.

use std::mem;

use convoy_core::btl::{BufferRelease, Header, Outcome, Region, Sink, Token, Urgency};
use convoy_core::peer::{Peer, ProcTable};
use mio::Waker;
use mio::event::Event;

use crate::acceptor::{Acceptor, AuthenticatedClient};
use crate::buffer::BufferPool;
use crate::endpoints::Endpoints;
use crate::keys::Mode;
use crate::polling::{CoarseTime, EndpointActivity, EpollResult, HotEndpoints};
use crate::receive_stream::READ_AHEAD_LEN;
use crate::records::MAX_SEALED_LEN;
use crate::resources::{EventSource, SharedResources};
use crate::send_stream::SendStream;

/// What [`TcpState::flush_pending`] has written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FlushResult {
    Something,
    Nothing,
}

pub struct TcpState {
    pub endpoints: Endpoints,
    pub resources: SharedResources,
    acceptor: Acceptor,
    /// The keys of the endpoints that the next poll serves.
    scheduled_keys: Vec<usize>,
    /// This is `None` on an oversubscribed host, where another rank has a better use for the CPU
    /// than reads that may find nothing.
    hot: Option<HotEndpoints>,
    /// Where bytes wait to be parsed. With encryption, each record is opened here.
    read_ahead: Box<[u8]>,
    /// The number of the current burst of sends. An endpoint writes its first frame of a burst at
    /// once, and merges the later ones. A poll ends the burst, and so does the coarse clock's next
    /// tick.
    burst_number: u64,
    burst_time: CoarseTime,
    is_closing: bool,
    waker: Waker,
    /// A thread is asleep on the epoll descriptor, or is about to be.
    pub is_armed: bool,
    /// Some endpoint has needed a flush since the flush thread last cleared this.
    pub flush_requested: bool,
}

impl TcpState {
    pub fn new(
        endpoints: Endpoints,
        acceptor: Acceptor,
        resources: SharedResources,
        waker: Waker,
        is_oversubscribed: bool,
    ) -> Self {
        let read_ahead_len = match endpoints.keyring.mode {
            Mode::Clear => READ_AHEAD_LEN,
            Mode::Encrypted => MAX_SEALED_LEN,
        };
        Self {
            endpoints,
            resources,
            acceptor,
            scheduled_keys: Vec::new(),
            hot: (!is_oversubscribed).then(HotEndpoints::default),
            read_ahead: vec![0; read_ahead_len].into(),
            burst_number: 1,
            burst_time: CoarseTime::default(),
            is_closing: false,
            waker,
            is_armed: false,
            flush_requested: false,
        }
    }

    /// Sends a frame whose payload `append` adds to the stream. Returns false if it is refused.
    #[inline]
    pub fn send(
        &mut self,
        key: usize,
        header: &Header,
        len: usize,
        urgency: Urgency,
        append: impl FnOnce(&mut SendStream, &mut BufferPool),
    ) -> bool {
        if urgency == Urgency::Burst {
            self.end_burst_if_stale();
        }
        let (endpoint, resources) = (&mut self.endpoints[key], &mut self.resources);
        endpoint.connect_if_unused(resources);
        let accepted = endpoint.can_accept_frame(resources);
        if accepted {
            append(endpoint.queue_header(header, len, resources), &mut resources.pool);
            let merges = urgency == Urgency::Burst
                && mem::replace(&mut endpoint.last_burst, self.burst_number) == self.burst_number
                && endpoint.unwritten_len() < resources.settings.merge_limit;
            if !merges {
                endpoint.write_queued(resources);
            }
        } else {
            endpoint.has_refused_frame = true;
        }
        self.schedule_remaining_work(key);
        if urgency != Urgency::Burst {
            self.write_merged_frames();
        }
        accepted
    }

    /// # Safety
    /// `payload` stays readable until the operation is over.
    pub unsafe fn send_zero_copy(
        &mut self,
        key: usize,
        header: &Header,
        payload: Region,
        token: Token,
        release: BufferRelease,
    ) -> Outcome {
        let (endpoint, resources) = (&mut self.endpoints[key], &mut self.resources);
        endpoint.connect_if_unused(resources);
        let outcome = if endpoint.can_accept_frame(resources) {
            // SAFETY: this function's caller makes the same promise.
            unsafe { endpoint.send_zero_copy(header, payload, token, release, resources) }
        } else {
            endpoint.has_refused_frame = true;
            Outcome::Refused
        };
        self.schedule_remaining_work(key);
        self.write_merged_frames();
        outcome
    }

    #[inline]
    fn end_burst_if_stale(&mut self) {
        let now = CoarseTime::now();
        if mem::replace(&mut self.burst_time, now) != now {
            self.burst_number += 1;
            self.write_merged_frames();
        }
    }

    /// Writes the frames that any endpoint has held back for merging.
    #[inline]
    fn write_merged_frames(&mut self) {
        for index in 0..self.scheduled_keys.len() {
            let key = self.scheduled_keys[index];
            if self.endpoints[key].can_write() {
                self.endpoints[key].write_queued(&mut self.resources);
                self.schedule_remaining_work(key);
            }
        }
    }

    /// Leaves an endpoint's remaining work to the next poll and to the flush thread. It must follow
    /// every change to an endpoint.
    #[inline(always)]
    pub fn schedule_remaining_work(&mut self, key: usize) {
        let endpoint = &mut self.endpoints[key];
        if endpoint.has_refused_frame && endpoint.can_accept_frame(&self.resources) {
            endpoint.has_refused_frame = false;
            self.resources.pending_reports.should_retry = true;
        }
        self.flush_requested |= endpoint.needs_flush();
        if endpoint.has_work() && !mem::replace(&mut endpoint.is_scheduled, true) {
            self.scheduled_keys.push(key);
        }
    }

    pub fn handle_event(&mut self, event: &Event, proc_table: &ProcTable) -> EpollResult {
        match event.token().into() {
            EventSource::Endpoint(key) => {
                self.endpoints[key].handle_event(event, &mut self.resources);
                self.schedule_remaining_work(key);
                if !event.is_readable() || self.hot_endpoints().any(|hot| hot == key) {
                    return EpollResult::NothingNew;
                }
            }
            EventSource::Client(key) => {
                self.acceptor.read_hello(key, &mut self.endpoints, proc_table, &self.resources);
                if let Some(client) =
                    self.acceptor.read_response(key, &self.endpoints, &self.resources)
                {
                    // The flush thread may have to reconnect, and it cannot use the proc table.
                    self.endpoints.resolve_addresses(client.endpoint, proc_table);
                    self.accept_client(client);
                }
            }
            EventSource::Listeners => self.acceptor.has_backlog = true,
            EventSource::Waker => {}
        }
        EpollResult::Useful
    }

    fn accept_client(&mut self, client: AuthenticatedClient) {
        let endpoint = &mut self.endpoints[client.endpoint];
        endpoint.accept(client.channel, client.stream_state, &mut self.resources);
        if self.is_closing {
            endpoint.close(&mut self.resources);
        }
        self.schedule_remaining_work(client.endpoint);
    }

    /// Serves each endpoint that has work once. Returns true if there was any work.
    #[inline]
    pub fn poll(&mut self, proc_table: &ProcTable, sink: &mut dyn Sink) -> bool {
        self.burst_number += 1;
        if self.acceptor.has_backlog {
            self.acceptor.accept(&mut self.endpoints, proc_table, &mut self.resources);
        }
        for key in self.hot.iter_mut().flat_map(HotEndpoints::begin_poll) {
            let endpoint = &mut self.endpoints[key];
            endpoint.assume_readable();
            if !mem::replace(&mut endpoint.is_scheduled, true) {
                self.scheduled_keys.push(key);
            }
        }
        let mut made_progress = false;
        let count = self.scheduled_keys.len();
        for index in 0..count {
            made_progress |= self.poll_endpoint(self.scheduled_keys[index], sink);
        }
        self.scheduled_keys.drain(..count);
        if !self.resources.pending_reports.is_empty() {
            self.resources.pending_reports.deliver(sink);
            made_progress = true;
        }
        made_progress
    }

    /// Does the work of [`Self::poll`] for one endpoint.
    #[inline]
    fn poll_endpoint(&mut self, key: usize, sink: &mut dyn Sink) -> bool {
        let endpoint = &mut self.endpoints[key];
        endpoint.is_scheduled = false;
        let writes = endpoint.can_write();
        if writes {
            endpoint.write_queued(&mut self.resources);
        }
        let received = endpoint.receive(&mut self.read_ahead, &mut self.resources, sink);
        if received > 0
            && let Some(hot) = &mut self.hot
        {
            hot.insert(key);
        }
        let fails = endpoint.has_unreported_failure();
        if fails {
            self.report_failure(key, sink);
        }
        self.schedule_remaining_work(key);
        writes || received > 0 || fails
    }

    /// Gives up all the lanes of a peer of which one has failed, and tells the sink.
    #[cold]
    fn report_failure(&mut self, key: usize, sink: &mut dyn Sink) {
        let peer = self.endpoints[key].peer();
        let lanes = self.endpoints.lanes(peer).keys();
        let causes = Vec::from_iter(lanes.filter_map(|key| self.endpoints[key].abandon()));
        // Sends that finished before the failure must not be reported after it.
        self.resources.pending_reports.deliver(sink);
        sink.peer_failed(peer, causes.into_iter().next().expect("this lane is failing"));
    }

    /// Delivers what a dead peer has sent, and gives up all its lanes. The failed endpoint stays, so
    /// that a connection which the peer had begun is refused.
    pub fn evict(&mut self, peer: Peer, proc_table: &ProcTable, sink: &mut dyn Sink) {
        self.endpoints.find_or_add(peer, 0, proc_table);
        for key in self.endpoints.lanes(peer).keys() {
            let endpoint = &mut self.endpoints[key];
            endpoint.assume_readable();
            while endpoint.receive(&mut self.read_ahead, &mut self.resources, sink) > 0 {}
            endpoint.abandon();
        }
        self.resources.pending_reports.deliver(sink);
    }

    /// Checks the link of each endpoint that has been active. The flush thread calls this once in
    /// each [`CHECK_INTERVAL`](crate::flush_thread::CHECK_INTERVAL).
    pub fn check_links(&mut self) {
        let mut keys = mem::take(&mut self.resources.watched_keys);
        // An endpoint that has reconnected is listed twice.
        keys.sort_unstable();
        keys.dedup();
        for key in keys {
            self.endpoints[key].check_link(&mut self.resources);
            self.schedule_remaining_work(key);
        }
    }

    /// Connects and writes on every endpoint whose peer may be waiting for that. It needs no sink
    /// and no epoll event, so the flush thread can call it.
    pub fn flush_pending(&mut self) -> FlushResult {
        // The peer's connection may have been made at the same time as this process's own, and be
        // the one that is kept.
        let challenged = self.acceptor.challenged_clients();
        let simultaneous =
            challenged.filter(|&(_, endpoint)| self.endpoints[endpoint].is_connecting());
        for (key, _) in simultaneous.collect::<Vec<_>>() {
            if let Some(client) = self.acceptor.read_response(key, &self.endpoints, &self.resources)
            {
                self.accept_client(client);
            }
        }
        let mut flushed = FlushResult::Nothing;
        for key in self.endpoints.keys() {
            let endpoint = &mut self.endpoints[key];
            if endpoint.needs_flush() {
                let before = endpoint.unwritten_len();
                endpoint.advance_connector(&mut self.resources);
                endpoint.write_queued(&mut self.resources);
                if endpoint.unwritten_len() != before {
                    flushed = FlushResult::Something;
                }
                self.schedule_remaining_work(key);
            }
        }
        flushed
    }

    pub fn disconnect(&mut self, peer: Peer) {
        for key in self.endpoints.lanes(peer).keys() {
            self.endpoints[key].disconnect(&mut self.resources);
            self.schedule_remaining_work(key);
        }
    }

    /// Starts to close every endpoint. Returns true once every endpoint has closed or has reported
    /// its failure.
    pub fn close(&mut self) -> bool {
        if !mem::replace(&mut self.is_closing, true) {
            for key in self.endpoints.keys() {
                self.endpoints[key].close(&mut self.resources);
                self.schedule_remaining_work(key);
            }
        }
        let is_complete = self.resources.pending_reports.is_empty()
            && !self.endpoints.keys().any(|key| self.endpoints[key].is_active());
        if is_complete {
            self.acceptor.close();
        }
        is_complete
    }

    /// Returns whether a poll has work that no epoll event will announce.
    #[inline]
    pub fn has_work(&self) -> bool {
        !self.scheduled_keys.is_empty()
            || self.acceptor.has_backlog
            || !self.resources.pending_reports.is_empty()
    }

    #[inline]
    pub fn wake_sleeper_if_needed(&self) {
        if self.is_armed && self.has_work() {
            // A write to an open eventfd cannot fail.
            let _ = self.waker.wake();
        }
    }

    #[inline]
    pub fn activity(&self) -> EndpointActivity {
        if self.hot_endpoints().next().is_some() {
            EndpointActivity::Hot
        } else if self.endpoints.keys().is_empty() {
            EndpointActivity::NoEndpoints
        } else {
            EndpointActivity::Idle
        }
    }

    #[inline]
    fn hot_endpoints(&self) -> impl Iterator<Item = usize> {
        self.hot.iter().flat_map(HotEndpoints::keys)
    }
}
