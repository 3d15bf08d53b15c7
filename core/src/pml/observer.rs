//! Lets a profiler, a checker or a tool follow messages. With none, each place costs one branch.

use std::rc::Rc;
use std::time::Duration;

use super::operation::Operation;
use super::unexpected::Message;
use super::wire::Opening;
use super::{Envelope, Pml, State};
use crate::buffer::Buffer;
use crate::comm::CommId;
use crate::peer::Peer;

/// A message, or what a receive asks for.
#[derive(Clone, Copy, Debug)]
pub struct Traffic {
    /// The other end. A receive may have [`super::Pattern::ANY_SOURCE`].
    pub peer: Peer,
    pub envelope: Envelope,
    pub size: usize,
}

#[derive(Clone, Copy)]
pub enum Notice<'a> {
    SendBegun(Traffic, &'a Buffer),
    ReceivePosted(Traffic, &'a Buffer),
    /// A message has arrived before its receive, and is kept.
    Kept(Traffic),
    /// It is kept no longer, for whatever reason.
    Released(Traffic),
    Matched(Traffic),
    /// Its communicator has gone with the message unreceived.
    Discarded(Traffic),
    CommMade {
        id: CommId,
        size: usize,
        rank: usize,
    },
    Slept(Duration),
}

pub trait Observer {
    /// The pml is borrowed meanwhile, so this calls neither it nor the program.
    fn notice(&self, notice: Notice<'_>);
}

impl Message {
    pub(super) fn traffic(&self) -> Traffic {
        self.opening.traffic(self.from)
    }
}

impl Opening {
    #[inline(always)]
    pub(super) fn traffic(&self, from: Peer) -> Traffic {
        Traffic { peer: from, envelope: self.envelope, size: self.size }
    }
}

#[inline(always)]
fn tell<'a>(observer: &Option<Rc<dyn Observer>>, notice: impl FnOnce() -> Notice<'a>) {
    #[cold]
    #[inline(never)]
    fn pass(observer: &Rc<dyn Observer>, notice: Notice<'_>) {
        observer.notice(notice);
    }
    if let Some(observer) = observer {
        pass(observer, notice());
    }
}

impl State {
    #[inline(always)]
    pub(super) fn tell<'a>(&self, notice: impl FnOnce() -> Notice<'a>) {
        tell(&self.observer, notice);
    }

    #[cold]
    pub(super) fn tell_of_receive(&self, id: u32) {
        let Operation { ref buffer, peer, envelope, size, .. } = self.operations[id];
        self.tell(|| Notice::ReceivePosted(Traffic { peer, envelope, size }, buffer));
    }

    #[inline(always)]
    pub(super) fn tell_of_queue<'a>(&self, notice: impl FnOnce() -> Notice<'a>) {
        tell(&self.queue_observer, notice);
    }
}

impl Pml {
    /// Passes on every notice.
    pub fn observe(&mut self, observer: Rc<dyn Observer>) {
        self.observe_queue(observer.clone());
        self.state.observer = Some(observer);
    }

    /// Passes on [`Notice::Kept`] and [`Notice::Released`], which an expected message never causes.
    pub fn observe_queue(&mut self, observer: Rc<dyn Observer>) {
        self.state.queue_observer = Some(observer);
    }

    #[inline(always)]
    pub fn is_observed(&self) -> bool {
        self.state.observer.is_some()
    }

    /// Passes on what has happened outside the pml.
    pub fn tell(&self, notice: Notice<'_>) {
        self.state.tell(|| notice);
    }

    /// Every message that has arrived and has no receive.
    pub fn kept(&self) -> Vec<Traffic> {
        self.state.unexpected.iter().map(Message::traffic).collect()
    }

    /// Like [`Pml::transport`], for a peer that there may be no need to reach.
    pub fn transport_if_any(&mut self, peer: Peer) -> Option<&str> {
        self.btls.iter_mut().find_map(|(name, btl)| btl.reaches(peer).ok().map(|_| name.as_str()))
    }
}
