//! Notices that an endpoint's link has gone silent, and moves its connection to another and back.
//!
//! Silence is judged by the acknowledgements of the peer's kernel, which come whatever its process
//! is doing. A connection is given up only once a probe has had an answer over another link.

use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use super::{Endpoint, State};
use crate::connector::{ConnectProgress, Connector};
use crate::frame::FrameKind;
use crate::resources::{EventSource, SharedResources};
use crate::socket::SILENCE_BEFORE_FAILOVER;

/// After this long a connection counts as lost, as it does when keepalive finds it silent.
const SILENCE_BEFORE_LOSS: Duration = Duration::from_secs(60);
/// The pause between two probes of a link that a connection has left doubles up to this limit.
const MAX_PROBE_PAUSE: Duration = Duration::from_secs(32);

/// What the checks have found out about one connection's link.
#[derive(Default)]
pub(super) struct Watch {
    /// The bytes that had arrived at the last check.
    bytes_received: u64,
    /// Since when the kernel has been waiting for an acknowledgement.
    silent_since: Option<Instant>,
    /// That wait has lasted long enough to try another link.
    is_silent: bool,
    pub probe: Option<Connector>,
    /// When the last probe failed, and how many have.
    failed_probes: Option<(Instant, u32)>,
}

impl Watch {
    #[inline]
    pub fn is_probing(&self) -> bool {
        self.probe.is_some()
    }

    fn is_probe_due(&self, now: Instant) -> bool {
        let pause = |count: u32| MAX_PROBE_PAUSE.min(Duration::from_secs(1 << count.min(16)));
        self.probe.is_none()
            && self.failed_probes.is_none_or(|(at, count)| now - at >= pause(count))
    }
}

impl Endpoint {
    /// Has the flush thread check the link until the connection is idle again.
    #[inline]
    pub(super) fn watch(&mut self, resources: &mut SharedResources) {
        if !self.is_watched {
            self.begin_watch(resources);
        }
    }

    /// Loopback does not fall silent, so a connection on it is checked only for cuts.
    #[cold]
    fn begin_watch(&mut self, resources: &mut SharedResources) {
        self.is_watched = true;
        if let (State::Connected(connection), EventSource::Endpoint(key)) =
            (&self.state, self.event_source)
            && (connection.channel.records.is_some()
                || connection.peer_ip.is_some_and(|ip| !ip.is_loopback()))
        {
            resources.watched_keys.push(key);
        }
    }

    /// Whether the connection takes the link that its lane belongs on, and that link answers.
    pub fn is_on_its_link(&self) -> bool {
        let State::Connected(connection) = &self.state else { return false };
        self.home().is_none_or(|home| connection.peer_ip == Some(home.ip()))
            && !connection.watch.is_probing()
            && self.end_position.is_none()
    }

    /// Looks at the link once, and keeps the endpoint watched unless there is nothing to wait for.
    pub fn check_link(&mut self, resources: &mut SharedResources) {
        self.is_watched = false;
        let (now, home, received) = (Instant::now(), self.home(), self.incoming.bytes_received);
        let State::Connected(connection) = &mut self.state else { return };
        let (watch, current) = (&mut connection.watch, connection.peer_ip);
        let has_heard = std::mem::replace(&mut watch.bytes_received, received) != received;
        let unanswered = (!has_heard).then(|| connection.channel.socket.unanswered_for()).flatten();
        // An idle connection has had no acknowledgement for long, so the wait counts from a check.
        let silence = unanswered.map(|time| time.min(now - watch.silent_since.unwrap_or(now)));
        watch.silent_since = silence.map(|time| now - time);
        let is_silent = silence.is_some_and(|time| time >= SILENCE_BEFORE_FAILOVER);
        if silence.is_some_and(|time| time >= SILENCE_BEFORE_LOSS) {
            let why = format!("no answer in {} s", SILENCE_BEFORE_LOSS.as_secs());
            return self.handle_error(io::Error::new(ErrorKind::TimedOut, why), resources);
        }
        if std::mem::replace(&mut watch.is_silent, is_silent) != is_silent {
            (watch.probe, watch.failed_probes) = (None, None);
        }
        // Only one end brings a connection back, in case the two disagree on where it belongs.
        let leads = self.contact.own_name < self.contact.peer_name;
        let home = home.filter(|home| leads && current != Some(home.ip()));
        let others = self.contact.addresses().iter().copied().filter(|it| current != Some(it.ip()));
        let wanted = if is_silent { others.collect() } else { Vec::from_iter(home) };
        let may_move = resources.settings.reconnect && !wanted.is_empty();
        if may_move && watch.is_probe_due(now) {
            watch.probe = Some(Connector::new(wanted));
        }
        let is_stalled = !has_heard && self.incoming.is_inside_frame();
        if is_stalled && silence.is_none() && !self.is_closed_both_ways() {
            // A sender whose window was full probes only every few minutes, so this end must ask.
            self.queue_control_frame(FrameKind::Ack, resources);
            self.write_queued(resources);
        }
        self.check_for_cuts(has_heard, resources);
        self.advance_probe(resources);
        if has_heard || is_stalled || may_move || silence.is_some() {
            self.watch(resources);
        }
    }

    /// Moves the connection to the probe's link if the peer has answered there.
    #[cold]
    pub(super) fn advance_probe(&mut self, resources: &mut SharedResources) {
        if self.is_connecting() {
            return;
        }
        let progress = self.step_connector(resources);
        let State::Connected(connection) = &mut self.state else { return };
        let watch = &mut connection.watch;
        match progress {
            ConnectProgress::Waiting => {}
            ConnectProgress::Answered => {
                let mut connector = watch.probe.take().expect("the probe has been answered");
                if let Some(ip) = connection.peer_ip.filter(|_| watch.is_silent) {
                    let message = format!(
                        "the TCP link to {} at {ip} does not answer, so its traffic takes another \
                         until it does. Check the interfaces, the cables and the switch.",
                        self.contact.description
                    );
                    resources.pending_reports.warn("btl_tcp_failover", message);
                }
                resources.counters.link_changes.add(1);
                connector.add(self.contact.addresses().iter().copied());
                self.set_state(State::Connecting(connector));
                self.advance_connector(resources);
            }
            _ => {
                let count = watch.failed_probes.map_or(0, |(_, count)| count + 1);
                (watch.probe, watch.failed_probes) = (None, Some((Instant::now(), count)));
            }
        }
    }
}
