//! Chooses a BTL for each peer, and polls, arms and closes all the BTLs.

use std::os::fd::{AsRawFd, RawFd};
use std::task::Poll;

use super::endpoint::{Route, SendState};
use super::failure::Fault;
use super::wire::MAX_EAGER;
use super::{Pml, State};
use crate::btl::{Btl, Hint, Limits, Region, Sleep};
use crate::engine::Progress;
use crate::error;
use crate::peer::Peer;

impl Pml {
    /// Polls each BTL once, and sends what that has made possible.
    #[inline(always)]
    pub fn poll(&mut self) -> Progress {
        let mut progress = Progress::Idle;
        for (_, btl) in &mut self.btls {
            progress |= btl.poll(&mut self.state);
        }
        if self.tolerance.is_some() {
            progress |= self.poll_detector();
        }
        if !self.state.faults.is_empty() {
            self.handle_faults();
            progress = Progress::Made;
        }
        if !self.timers.is_empty() {
            progress |= self.poll_timers();
        }
        progress |= self.flush();
        if !self.watched_words.is_empty() {
            progress |= self.poll_watched_words();
        }
        if progress == Progress::Idle && self.has_paused_senders() {
            self.count_idle_poll();
            // The caller may sleep next, so any `Resume` must leave now.
            progress = self.flush();
        }
        progress
    }

    /// Whether only a peer's frame can give the pml more to do.
    pub(crate) fn is_idle(&self) -> bool {
        let State { endpoints, operations, faults, .. } = &self.state;
        self.timers.is_empty()
            && endpoints.scheduled.is_empty()
            && operations.woken.is_empty()
            && faults.is_empty()
            && !self.has_paused_senders()
    }

    /// A count that grows whenever a blocking call must test its condition again.
    #[inline]
    pub(crate) fn wake_ups(&self) -> u64 {
        self.state.operations.wake_ups
    }

    /// The descriptors to sleep on.
    pub fn descriptors(&self) -> Vec<RawFd> {
        let of_btls = self.btls.iter().filter_map(|(_, btl)| Some(btl.descriptor()?.as_raw_fd()));
        of_btls.chain(self.detector_descriptor()).collect()
    }

    /// Prepares the descriptors for a sleep, after a poll that found nothing.
    pub fn arm(&mut self) -> Sleep {
        self.is_armed = true;
        self.publish_awaited_words();
        let own = self.check_paused_before_sleep().min(self.timers.longest_sleep());
        let own = own.min(self.arm_detector()).min(self.state.longest_sleep_for_events());
        let sleep = self.btls.iter_mut().map(|(_, btl)| btl.arm()).fold(own, Sleep::min);
        // The watched words are read after the BTLs are armed. A peer that writes one later then
        // wakes this process, so no write is missed.
        if self.watched_words.iter().any(|(_, watch)| watch.needs_wake_up()) {
            Sleep::No
        } else {
            sleep
        }
    }

    pub fn disarm(&mut self) {
        self.is_armed = false;
        for (_, btl) in &mut self.btls {
            btl.disarm();
        }
        // A notice may have ended the sleep, and the next poll must see it.
        self.failure_detector().map(|detector| detector.refresh());
    }

    /// Adds a started BTL, as the least preferred.
    pub fn add_btl(&mut self, name: &str, btl: Box<dyn Btl>) {
        self.btls.push((name.into(), btl));
    }

    /// Returns the name and the address of each BTL.
    pub fn addresses(&self) -> Vec<(String, Vec<u8>)> {
        self.btls.iter().map(|(name, btl)| (name.clone(), btl.address())).collect()
    }

    /// Whether the BTLs have taken every frame that was queued.
    pub fn is_flushed(&self) -> bool {
        let endpoints = &self.state.endpoints;
        // A peer that has paused this rank will send `Resume`, so this rank must stay to take it.
        endpoints.scheduled.is_empty()
            && endpoints.iter().all(|(_, it)| it.state != SendState::Paused)
    }

    /// The peers that a frame has gone to or come from.
    pub fn linked_peers(&self) -> impl Iterator<Item = Peer> {
        self.state.endpoints.iter().map(|(peer, _)| peer)
    }

    /// Calls [`Btl::disconnect`] on the peer's BTL.
    pub fn disconnect(&mut self, peer: Peer) {
        if let Some(btl) = self.btl_in_use(peer) {
            btl.disconnect(peer);
        }
    }

    pub fn is_disconnecting(&mut self, peer: Peer) -> bool {
        self.btl_in_use(peer).is_some_and(|btl| btl.is_disconnecting(peer))
    }

    fn btl_in_use(&mut self, peer: Peer) -> Option<&mut Box<dyn Btl>> {
        self.state.endpoints.get(peer).filter(|endpoint| endpoint.state != SendState::Failed)?;
        let route = self.route(peer)?;
        Some(&mut self.btls[route.btl].1)
    }

    /// Calls [`Btl::forget`] on every BTL, and returns true if no queued frame or connection
    /// remains for the peer. The endpoint and its counts stay, for the next process that gets the
    /// index.
    pub fn forget_peer(&mut self, peer: Peer) -> bool {
        let endpoint = self.state.endpoints.get(peer);
        let is_forgotten = endpoint
            .is_none_or(|it| it.is_drained() && it.state != SendState::Paused)
            && self.btls.iter_mut().all(|(_, btl)| btl.forget(peer).is_ok());
        if is_forgotten && self.state.failures.for_peer(peer).is_some() {
            self.state.failures.forget_peer(peer);
            self.state.endpoints.get_or_create(peer).state = SendState::Open;
        }
        is_forgotten
    }

    /// Takes a step in shutting down, and returns true when every BTL has closed.
    pub fn close(&mut self) -> bool {
        self.is_closing = true;
        self.btls.iter_mut().map(|(_, btl)| btl.close()).filter(Poll::is_pending).count() == 0
    }

    /// Passes a registration-cache hint to every BTL.
    pub fn hint(&mut self, hint: Hint, region: Region) {
        for (_, btl) in &mut self.btls {
            btl.hint(hint, region);
        }
    }

    /// Returns the name of the BTL that would serve a peer, without making an endpoint.
    pub fn transport(&mut self, peer: Peer) -> Option<&str> {
        self.btls.iter_mut().find_map(|(name, btl)| btl.reaches(peer).ok().map(|()| name.as_str()))
    }

    /// Lists each peer that has been sent to, with the name and the path of its BTL.
    pub fn routes(&mut self) -> Vec<(Peer, String)> {
        let routes = self.state.endpoints.iter().filter_map(|(peer, it)| Some((peer, it.route?)));
        let describe = |(peer, route): (Peer, Route)| {
            let (name, btl) = &mut self.btls[route.btl];
            let path = btl.path(peer).map(|path| format!(" over {path}")).unwrap_or_default();
            (peer, format!("{name}{path}"))
        };
        routes.map(describe).collect()
    }

    /// Returns a peer's route. If no BTL reaches the peer, that leaves a fault to handle.
    #[inline]
    pub(super) fn route(&mut self, peer: Peer) -> Option<Route> {
        self.state.endpoints.get_or_create(peer).route.or_else(|| self.choose_route(peer))
    }

    #[cold]
    fn choose_route(&mut self, peer: Peer) -> Option<Route> {
        let (endpoint, mut reasons) = (self.state.endpoints.get_or_create(peer), String::new());
        if endpoint.state == SendState::Failed {
            return None;
        }
        for (index, (name, btl)) in self.btls.iter_mut().enumerate() {
            if let Err(reason) = btl.reaches(peer) {
                reasons += &format!("\n  {name}: {reason}");
                continue;
            }
            let mut limits = clamp_to_protocol(btl.limits());
            if self.is_network_replaceable && !btl.is_within_host() {
                limits.get = 0;
            }
            endpoint.counts.btl.get_or_init(|| name.clone());
            endpoint.route =
                Some(Route { btl: index, limits, max_send_immediate: max_send_immediate(&limits) });
            return endpoint.route;
        }
        let cause = error!(
            ProcAborted,
            "no transport reaches {}:{reasons}\nMend one of these, or if the parameter `btl` is set, \
             add a transport to it that reaches that rank.",
            self.proc_table.describe(peer)
        );
        self.state.faults.push(Fault::Peer(peer, cause));
        None
    }
}

/// Limits a BTL's eager sizes to what the protocol allows. The eager part of a rendezvous ends on a
/// multiple of 64, as frames do, so that it splits no element of a reduction.
fn clamp_to_protocol(limits: Limits) -> Limits {
    let eager = limits.eager.min(MAX_EAGER);
    Limits { eager, rendezvous_eager: limits.rendezvous_eager.min(eager) / 64 * 64, ..limits }
}

fn max_send_immediate(limits: &Limits) -> usize {
    let copied = limits.eager.min(limits.copied_frame);
    if limits.zero_copy_frame == 0 { copied } else { copied.min(limits.zero_copy_threshold) }
}
