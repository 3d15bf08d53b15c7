//! Messages that wait for a receive.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;
use slab::Slab;
use smallvec::SmallVec;

use super::queues::{Pattern, Queues};
use super::wire::{Context, Opening};
use crate::peer::Peer;

pub(super) struct Message {
    pub from: Peer,
    pub opening: Opening,
    /// As much of the prefix as has arrived, or the key of a keyed message.
    pub payload: SmallVec<[u8; 32]>,
    /// False once a matched probe has claimed it.
    queued: bool,
    /// Its neighbours among its context's messages, in order of arrival.
    earlier: Option<u32>,
    later: Option<u32>,
}

impl Message {
    pub fn pattern(&self) -> Pattern {
        self.opening.pattern(self.from)
    }

    fn footprint(&self) -> usize {
        size_of::<Self>() + self.opening.prefix
    }
}

impl Opening {
    #[inline]
    pub(super) fn pattern(&self, from: Peer) -> Pattern {
        Pattern { context: self.envelope.context, source: from, tag: self.envelope.tag }
    }
}

pub(super) struct Unexpected {
    messages: Slab<Message>,
    /// Serves receives with no wildcard.
    by_pattern: Queues<u32>,
    /// The earliest and latest message of each context, for receives with a wildcard.
    by_arrival: FxHashMap<Context, (u32, u32)>,
    bytes: usize,
}

impl Unexpected {
    pub fn new() -> Self {
        let by_arrival = FxHashMap::default();
        Self { messages: Slab::new(), by_pattern: Queues::new(), by_arrival, bytes: 0 }
    }

    /// The memory that the messages take, or will when their prefixes are whole.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn iter(&self) -> impl Iterator<Item = &Message> {
        self.messages.iter().map(|(_, message)| message)
    }

    pub fn message(&mut self, id: u32) -> &mut Message {
        &mut self.messages[id as usize]
    }

    pub fn push(&mut self, from: Peer, opening: Opening, payload: SmallVec<[u8; 32]>) -> u32 {
        let id = self.messages.vacant_key() as u32;
        let earlier = match self.by_arrival.entry(opening.envelope.context) {
            Entry::Occupied(mut ends) => Some(std::mem::replace(&mut ends.get_mut().1, id)),
            Entry::Vacant(ends) => {
                ends.insert((id, id));
                None
            }
        };
        if let Some(earlier) = earlier {
            self.message(earlier).later = Some(id);
        }
        let message = Message { from, opening, payload, queued: true, earlier, later: None };
        self.bytes += message.footprint();
        self.by_pattern.push(message.pattern(), id);
        self.messages.insert(message);
        id
    }

    /// The earliest message that `wanted` matches.
    #[inline(always)]
    pub fn find(&self, wanted: &Pattern) -> Option<u32> {
        if self.by_pattern.is_empty() { None } else { self.search(wanted) }
    }

    fn search(&self, wanted: &Pattern) -> Option<u32> {
        match wanted.wildcards() {
            0 => self.by_pattern.front(wanted),
            wildcards => self
                .in_context(wanted.context)
                .find(|(_, message)| message.pattern().widened(wildcards) == *wanted)
                .map(|(id, _)| id),
        }
    }

    /// The queued message that a sender knows as its operation `send`, which waits for an answer.
    pub fn find_offer(&self, from: Peer, send: u32) -> Option<u32> {
        let is_it = |message: &Message| {
            let Message { opening, queued, .. } = message;
            *queued && message.from == from && opening.awaits_answer() && opening.send == send
        };
        self.messages.iter().find(|(_, message)| is_it(message)).map(|(id, _)| id as u32)
    }

    /// A context's queued messages, in order of arrival.
    pub fn in_context(&self, context: Context) -> impl Iterator<Item = (u32, &Message)> {
        let with_message = |id: u32| (id, &self.messages[id as usize]);
        let first = self.by_arrival.get(&context).map(|&(first, _)| with_message(first));
        std::iter::successors(first, move |(_, message)| message.later.map(with_message))
    }

    /// Hides a message from every later search.
    pub fn claim(&mut self, id: u32) {
        let message = self.message(id);
        if !std::mem::take(&mut message.queued) {
            return;
        }
        let (pattern, earlier, later) = (message.pattern(), message.earlier, message.later);
        self.by_pattern.remove(&pattern, |other| other == id);
        if let Some(earlier) = earlier {
            self.message(earlier).later = later;
        }
        if let Some(later) = later {
            self.message(later).earlier = earlier;
        }
        if let Entry::Occupied(mut ends) = self.by_arrival.entry(pattern.context) {
            match (earlier, later) {
                (None, None) => drop(ends.remove()),
                (None, Some(later)) => ends.get_mut().0 = later,
                (Some(earlier), None) => ends.get_mut().1 = earlier,
                (Some(_), Some(_)) => {}
            }
        }
    }

    pub fn remove(&mut self, id: u32) -> Message {
        self.claim(id);
        let message = self.messages.remove(id as usize);
        self.bytes -= message.footprint();
        message
    }
}
