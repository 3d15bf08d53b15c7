//! The life of a link: calling, posting what waits, parting and failing.

use std::io;

use convoy_plugin::Name;
use zerocopy::FromBytes;

use super::Engine;
use crate::address::Address;
use crate::credit::Signal;
use crate::ibv::{Event, Work};
use crate::link::{Duty, LANE, Link, Parting, SIGNALS};
use crate::warden::{News, QueuePairs};

const CHECK_THE_PORT: &str = "Check the port and its cable (`ibv_devinfo`), and the kernel's log";

impl Engine {
    pub(super) fn address_of(&self, peer: u32) -> Result<Address, String> {
        let bytes = self.host.address_of(peer).ok_or(
            "it has no active RDMA port, lacks libibverbs, or was told not to use verbs \
             (`--mca btl_base_verbose 10` tells which)",
        )?;
        Address::read_from_bytes(&bytes).map_err(|_| "it has another version of the plugin".into())
    }

    /// The link to a peer if it can be sent on. Otherwise one is on its way.
    #[inline]
    pub(super) fn open_link(&mut self, peer: u32) -> Option<usize> {
        let link = self.link_to(peer);
        if link.is_none() {
            self.call(peer);
        }
        link.filter(|&link| self.links[link].open)
    }

    #[inline]
    fn link_to(&self, peer: u32) -> Option<usize> {
        self.link_of.get(peer as usize)?.map(|link| link as usize)
    }

    #[cold]
    fn call(&mut self, peer: u32) {
        if self.called.insert(peer)
            && let Ok(address) = self.address_of(peer)
        {
            self.warden.call(address);
        }
    }

    #[inline]
    pub(super) fn hear_news(&mut self) -> bool {
        let any = self.warden.has_news();
        if any {
            self.warden.news().into_iter().for_each(|news| self.act_on(news));
        }
        any
    }

    #[cold]
    fn act_on(&mut self, news: News) {
        match news {
            News::Receiving(name, queue_pairs) => self.adopt(name, queue_pairs),
            News::Sending(name) => {
                if let Some(link) = self.host.find(name).and_then(|peer| self.link_to(peer)) {
                    self.links[link].open = true;
                }
            }
            News::Unreachable { peer, rail, cause } => {
                let Some(peer) = self.host.find(peer) else { return };
                match self.link_to(peer).map(|link| &mut self.links[link]) {
                    // The last hello was lost, but the peer has been heard since.
                    Some(Link { open: true, .. }) => {}
                    Some(link) if self.closing => link.parting = Parting::OVER,
                    _ => self.fail(peer, rail, &cause),
                }
            }
            News::Fault { rail, event: Event { what, queue_pair } } => {
                let named = queue_pair.and_then(|number| self.rails[rail].links.get(&number));
                let uses_rail = |link: &&Link| link.queues.iter().any(|queue| queue.rail == rail);
                let link =
                    named.map(|&link| &self.links[link]).or(self.links.iter().find(uses_rail));
                if let Some(link) = link.filter(|link| !(self.closing && link.parting.heard)) {
                    let cause = format!("the device reports \"{what}\". {CHECK_THE_PORT}");
                    self.fail(link.peer, rail, &cause);
                }
            }
        }
    }

    fn adopt(&mut self, name: Name, queue_pairs: QueuePairs) {
        let Some(peer) = self.host.find(name) else {
            self.failure =
                Some(format!("rank {} of an unknown job connected over verbs", name.rank));
            return;
        };
        let index = self.links.len();
        for ((rail, _), pair) in &queue_pairs {
            self.rails[*rail].links.insert(pair.number, index);
        }
        self.links.push(Link::new(index, peer, queue_pairs));
        self.link_of.resize(self.link_of.len().max(peer as usize + 1), None);
        self.link_of[peer as usize] = Some(index as u32);
        self.counters.connections.add(1);
    }

    pub(super) fn post_listed(&mut self) {
        let count = self.listed.len();
        for position in 0..count {
            let link = self.listed[position];
            self.links[link].listed = false;
            self.post_for(link);
        }
        self.listed.drain(..count);
    }

    /// Posts a link's signals and waiting requests, and lists it if some are left.
    pub(super) fn post_for(&mut self, index: usize) {
        let link = &mut self.links[index];
        // After its farewell a process sends nothing, since the peer may be gone.
        for signal in link.account.outbox.drain(..).filter(|_| !link.parting.said) {
            let work = Work::send(None, signal.encode());
            link.queues[SIGNALS].waiting.push_back((work, Duty::Nothing));
            self.counters.signals_sent.add(1);
        }
        let mut left = false;
        for (number, queue) in link.queues.iter_mut().enumerate() {
            let rail = &mut self.rails[queue.rail];
            if let Err(error) = queue.post_waiting(rail, &mut self.batch, &self.counters) {
                return self.cannot_post(index, number, &error);
            }
            left |= !queue.waiting.is_empty();
        }
        if left && !std::mem::replace(&mut link.listed, true) {
            self.listed.push(index);
        }
    }

    /// Takes a step in closing a link, and says whether that is over. Both ends stay until each has
    /// heard that the other's frames were acknowledged, since a lost acknowledgement is asked again.
    pub(super) fn part_from(&mut self, index: usize) -> bool {
        let link = &mut self.links[index];
        if link.open && !link.parting.said {
            if link.queues[LANE].needs_flush() {
                link.queues[LANE].waiting.push_back((Work::flush(), Duty::Nothing));
            } else if link.queues.iter().all(|queue| queue.is_idle())
                && link.account.outbox.is_empty()
            {
                let work = Work::send(None, Signal::Farewell.encode());
                link.queues[SIGNALS].waiting.push_back((work, Duty::Farewell));
                link.parting.said = true;
            }
            self.post_for(index);
        }
        let parting = &self.links[index].parting;
        parting.delivered && parting.heard
    }

    #[cold]
    pub(super) fn cannot_post(&mut self, link: usize, queue: usize, error: &io::Error) {
        let link = &self.links[link];
        let cause = format!("a request was refused: {error}. {CHECK_THE_PORT}");
        self.fail(link.peer, link.queues[queue].rail, &cause);
    }

    /// The first failure is the cause, and the rest are its echoes.
    #[cold]
    pub(super) fn fail(&mut self, peer: u32, rail: usize, cause: &str) {
        let (peer, port) = (self.host.describe(peer), self.rails[rail].sockets.site.name());
        self.failure
            .get_or_insert(format!("the verbs connection to {peer} failed on {port}: {cause}."));
    }
}
