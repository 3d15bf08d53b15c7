//! Messages that wait for a receive.
//!
//! As with [posted receives](super::posted), a message is indexed only once it has been passed over.

use std::collections::VecDeque;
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
    place: Place,
    /// Its neighbours among its context's indexed messages, in order of arrival.
    earlier: Option<u32>,
    later: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    InLine,
    Indexed,
    /// A matched probe has hidden it.
    Claimed,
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
    /// In order of arrival, and all later than those in the two indices.
    line: VecDeque<u32>,
    /// Serves receives with no wildcard.
    by_pattern: Queues<u32>,
    /// The earliest and latest message of each context, for receives with a wildcard.
    by_arrival: FxHashMap<Context, (u32, u32)>,
    bytes: usize,
}

impl Unexpected {
    pub fn new() -> Self {
        let (messages, line, by_arrival) = Default::default();
        Self { messages, line, by_pattern: Queues::new(), by_arrival, bytes: 0 }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.messages.is_empty()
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

    #[inline]
    pub fn push(&mut self, from: Peer, opening: Opening, payload: SmallVec<[u8; 32]>) -> u32 {
        let message =
            Message { from, opening, payload, place: Place::InLine, earlier: None, later: None };
        self.bytes += message.footprint();
        let id = self.messages.insert(message) as u32;
        self.line.push_back(id);
        id
    }

    /// The earliest message that `wanted` matches.
    pub fn find(&mut self, wanted: &Pattern) -> Option<u32> {
        self.find_indexed(wanted).or_else(|| {
            self.pass_over(|message| wanted.admits(&message.pattern()));
            self.line.front().copied()
        })
    }

    fn find_indexed(&self, wanted: &Pattern) -> Option<u32> {
        match wanted.wildcards() {
            _ if self.by_pattern.is_empty() => None,
            0 => self.by_pattern.front(wanted),
            _ => self
                .indexed_in(wanted.context)
                .find(|(_, message)| wanted.admits(&message.pattern()))
                .map(|(id, _)| id),
        }
    }

    /// Indexes the messages in the line, up to the first at which to `stop`.
    #[inline]
    fn pass_over(&mut self, stop: impl Fn(&Message) -> bool) {
        while let Some(&id) = self.line.front().filter(|&&id| !stop(&self.messages[id as usize])) {
            self.line.pop_front();
            self.index(id);
        }
    }

    fn index(&mut self, id: u32) {
        let pattern = self.message(id).pattern();
        let earlier = match self.by_arrival.entry(pattern.context) {
            Entry::Occupied(mut ends) => Some(std::mem::replace(&mut ends.get_mut().1, id)),
            Entry::Vacant(ends) => {
                ends.insert((id, id));
                None
            }
        };
        if let Some(earlier) = earlier {
            self.message(earlier).later = Some(id);
        }
        let message = self.message(id);
        (message.place, message.earlier) = (Place::Indexed, earlier);
        self.by_pattern.push(pattern, id);
    }

    /// The queued message that a sender knows as its operation `send`, which waits for an answer.
    pub fn find_offer(&self, from: Peer, send: u32) -> Option<u32> {
        let is_it = |message: &Message| {
            let Message { opening, place, .. } = message;
            *place != Place::Claimed
                && message.from == from
                && opening.awaits_answer()
                && opening.send == send
        };
        self.messages.iter().find(|(_, message)| is_it(message)).map(|(id, _)| id as u32)
    }

    /// A context's queued messages, in order of arrival.
    pub fn in_context(&mut self, context: Context) -> impl Iterator<Item = (u32, &Message)> {
        self.pass_over(|_| false);
        self.indexed_in(context)
    }

    fn indexed_in(&self, context: Context) -> impl Iterator<Item = (u32, &Message)> {
        let with_message = |id: u32| (id, &self.messages[id as usize]);
        let first = self.by_arrival.get(&context).map(|&(first, _)| with_message(first));
        std::iter::successors(first, move |(_, message)| message.later.map(with_message))
    }

    /// Hides a message from every later search.
    #[inline]
    pub fn claim(&mut self, id: u32) {
        if self.line.front() == Some(&id) {
            self.line.pop_front();
        } else if self.message(id).place != Place::Claimed {
            self.unindex(id);
        }
        self.message(id).place = Place::Claimed;
    }

    fn unindex(&mut self, id: u32) {
        if self.message(id).place == Place::InLine {
            self.pass_over(|_| false);
        }
        let message = self.message(id);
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

    #[inline]
    pub fn remove(&mut self, id: u32) -> Message {
        self.claim(id);
        let message = self.messages.remove(id as usize);
        self.bytes -= message.footprint();
        message
    }
}
