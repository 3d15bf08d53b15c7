//! Sends and receives the messages that carry frames and `Bye`s.

use convoy_plugin::{Header, Host, Name, Sink};
use zerocopy::{FromBytes, IntoBytes};

use super::State;
use crate::fi::Posted;
use crate::link::{CONNECT_TIME_LIMIT, Prefix, kind};

pub const OVERHEAD: usize = size_of::<Prefix>() + size_of::<Header>();
/// The longest message that the provider is asked to copy. A longer one is sent from its slot.
const MAX_INJECTED_LEN: usize = 256;
/// After this many messages with no completion, one has one. That bounds what a provider queues for
/// a peer that is not receiving.
const MAX_INJECTED_RUN: u32 = 64;

impl State {
    #[inline]
    pub fn send(
        &mut self,
        host: &Host,
        to: u32,
        header: &Header,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        let is_sent = self.send_message(host, to, kind::FRAME, OVERHEAD + len, |body| {
            let (start, payload) = body.split_at_mut(size_of::<Header>());
            start.copy_from_slice(header.as_bytes());
            fill(payload);
        });
        self.counters.frames_sent.add(is_sent.into());
        is_sent
    }

    /// `fill` writes what follows the prefix, in a message of `len` bytes.
    #[inline]
    fn send_message(
        &mut self,
        host: &Host,
        to: u32,
        kind: u32,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        let Some(destination) = self.destination(host, to) else { return false };
        let link = self.links.get_mut(&to).expect("a peer with a destination has a link");
        // A peer that computes keeps its slots, so it gets only a share of those that are left. The last
        // quarter is for peers that have none.
        let reserve = if link.slots_held == 0 {
            0
        } else {
            (self.pool.contexts.len() - self.pool.receives) / 4
        };
        if link.slots_held + reserve >= self.free_send_slots.len() {
            return false;
        }
        let slot = self.free_send_slots.pop().expect("more are free than the peer holds");
        let Name { job, rank } = self.name;
        let prefix = Prefix {
            password: destination.password,
            job,
            rank: rank as u32,
            kind,
            position: link.next_to_send,
        };
        // SAFETY: the slot was free.
        let (start, body) =
            unsafe { self.pool.slot(slot, len).as_mut() }.split_at_mut(size_of::<Prefix>());
        start.copy_from_slice(prefix.as_bytes());
        fill(body);
        link.next_to_send.number = link.next_to_send.number.wrapping_add(1);
        link.slots_held += 1;
        link.unposted.push_back((slot, len));
        self.slot_owners[slot] = Some(to);
        self.has_posted = true;
        self.post_messages(to);
        true
    }

    /// Posts a peer's messages until the provider has no room, and returns whether it has taken any.
    #[inline]
    pub(super) fn post_messages(&mut self, peer: u32) -> bool {
        let Some(link) = self.links.get_mut(&peer) else { return false };
        let before = link.unposted.len();
        while let (Some(&(slot, len)), Some(to)) = (link.unposted.front(), link.destination) {
            // A `Bye` has a completion, so that its sender stays until it has left.
            let injects = (OVERHEAD..=MAX_INJECTED_LEN.min(self.endpoint.max_inject_len))
                .contains(&len)
                && link.injected < MAX_INJECTED_RUN;
            let (memory, local) = (self.pool.slot(slot, len), self.pool.registration.as_ref());
            // SAFETY: the slot and its context are this message's until it completes.
            let posted = unsafe {
                match injects {
                    true => self.endpoint.inject(memory.as_ref(), to.address),
                    false => {
                        self.endpoint.send(memory, local, to.address, &self.pool.contexts[slot])
                    }
                }
            };
            match posted {
                Posted::Yes if injects => {
                    (link.injected, link.slots_held) = (link.injected + 1, link.slots_held - 1);
                    self.free_send_slots.push(slot);
                }
                Posted::Yes => link.injected = 0,
                Posted::Later if link.has_timed_out_connecting() => {
                    let seconds = CONNECT_TIME_LIMIT.as_secs();
                    let cause = format!(
                        "no connection after {seconds} s (btl_ofi_domain_include chooses the network)"
                    );
                    self.fail(peer, &cause);
                    return true;
                }
                Posted::Later => {
                    let has_posted = link.unposted.len() < before;
                    self.schedule(peer);
                    return has_posted;
                }
                Posted::Failed(cause) => {
                    self.fail(peer, &cause);
                    return true;
                }
            }
            link.unposted.pop_front();
        }
        before > 0
    }

    pub(super) fn send_bye_if_due(&mut self, host: &Host, peer: u32) -> bool {
        if !self.links.get(&peer).is_some_and(|link| link.is_bye_due()) {
            return false;
        }
        // A process of another job may run on for hours.
        let kind = if self.is_closing && peer < host.ranks() { kind::FINAL_BYE } else { kind::BYE };
        let is_sent = self.send_message(host, peer, kind, size_of::<Prefix>(), |_| {});
        match self.links.get_mut(&peer).filter(|_| is_sent) {
            Some(link) => {
                self.generations += 1;
                link.note_bye_sent(self.generations);
            }
            None => self.schedule(peer),
        }
        is_sent
    }

    #[inline]
    pub(super) fn post_receives(&mut self) -> Result<(), String> {
        while let Some(&slot) = self.idle_receive_slots.last() {
            let (memory, local) =
                (self.pool.slot(slot, self.pool.slot_len), self.pool.registration.as_ref());
            // SAFETY: the slot and its context are this receive's until it completes.
            match unsafe { self.endpoint.receive(memory, local, &self.pool.contexts[slot]) } {
                Posted::Yes => self.idle_receive_slots.pop(),
                Posted::Later => break,
                Posted::Failed(cause) => return Err(cause),
            };
        }
        Ok(())
    }

    /// Drops a message that lacks this process's password, since anybody may have sent it.
    #[inline]
    pub(super) fn receive(&mut self, message: &[u8], host: &Host, sink: &mut Sink) {
        let prefix = Prefix::read_from_prefix(message).map(|(prefix, _)| prefix);
        let Some(Prefix { job, rank, .. }) =
            prefix.ok().filter(|it| it.password == self.address.password)
        else {
            return;
        };
        let name = Name { job, rank: rank.into() };
        let Some(peer) = (job == self.name.job).then_some(rank).or_else(|| host.find(name)) else {
            return self.strangers.push(message.into());
        };
        let mut held = self.receive_from(peer, message, sink);
        while let Some(message) = held {
            held = self.receive_from(peer, &message, sink);
        }
    }

    /// Returns the message that follows this one, if that has come early.
    #[inline]
    fn receive_from(&mut self, peer: u32, message: &[u8], sink: &mut Sink) -> Option<Vec<u8>> {
        let (prefix, body) = Prefix::read_from_prefix(message).ok()?;
        let link =
            Some(self.links.entry(peer).or_default()).filter(|link| link.failure.is_none())?;
        if !link.accept(&prefix) {
            link.hold(prefix.position, message);
            return None;
        }
        let held = link.take_held();
        match Header::read_from_prefix(body) {
            Ok((header, payload)) => sink.deliver(peer, &header, payload),
            Err(_) => self.schedule(peer),
        }
        held
    }
}
