//! The queue of unexpected messages.
//!
//! As with [posted receives](super::posted), a message waits in a FIFO, and moves to a hash table
//! (the *index*) only when a receive has skipped it. It then has an entry for each combination of
//! wildcards (a *mask*) that receives use, so that no search scans the table.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use slab::Slab;
use smallvec::SmallVec;

use super::MessageInfo;
use super::queues::{EntryId, Pattern, Queues};
use super::wire::{Context, MatchHeader};
use crate::peer::Peer;

/// The number of values that [`Pattern::wildcards`] has.
const MASKS: usize = 4;
const ALL_WILDCARDS: usize = MASKS - 1;

pub(super) struct Message {
    pub from: Peer,
    pub header: MatchHeader,
    /// As much of the eager part as has arrived, or the key with which to read the message.
    pub payload: SmallVec<[u8; 32]>,
    place: Place,
    /// While the message is indexed, it has an entry for each mask of wildcards that is in use.
    entries: [EntryId; MASKS],
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    InFifo,
    Indexed,
    /// A matched probe has taken the message out of matching.
    Hidden,
}

/// The name by which a sender asks to cancel a message.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum SendName {
    /// A rendezvous is named by its sender's operation.
    Operation(Peer, u32),
    /// An eager message is named by its eager send id.
    Eager(Peer, u32),
}

impl Message {
    pub fn pattern(&self) -> Pattern {
        self.header.pattern(self.from)
    }

    pub fn info(&self) -> MessageInfo {
        self.header.info(self.from)
    }

    #[inline]
    pub fn footprint(&self) -> usize {
        size_of::<Self>() + self.header.eager_len()
    }

    fn send_name(&self) -> SendName {
        match self.header.needs_cts() {
            true => SendName::Operation(self.from, self.header.send),
            false => SendName::Eager(self.from, self.header.send),
        }
    }
}

pub(super) struct Unexpected {
    messages: Slab<Message>,
    /// These messages are in order of arrival, and are all later than those in the index.
    fifo: VecDeque<u32>,
    index: Queues<u32>,
    /// The masks that the index serves. Those with one wildcard are added when a receive first has
    /// them.
    is_mask_in_use: [bool; MASKS],
    /// The first cancellation builds this map, which is kept until no message is left.
    by_send_name: Option<FxHashMap<SendName, u32>>,
    bytes: usize,
}

impl Unexpected {
    pub fn new() -> Self {
        Self {
            messages: Slab::new(),
            fifo: VecDeque::new(),
            index: Queues::new(),
            is_mask_in_use: [true, false, false, true],
            by_send_name: None,
            bytes: 0,
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    /// The memory that the messages take, or will take when their eager parts have arrived.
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
    pub fn push(&mut self, from: Peer, header: MatchHeader, payload: SmallVec<[u8; 32]>) -> u32 {
        let message =
            Message { from, header, payload, place: Place::InFifo, entries: Default::default() };
        self.bytes += message.footprint();
        let id = self.messages.insert(message) as u32;
        self.fifo.push_back(id);
        if let Some(names) = &mut self.by_send_name {
            names.insert(self.messages[id as usize].send_name(), id);
        }
        id
    }

    /// Finds the earliest message that `wanted` matches.
    pub fn find(&mut self, wanted: &Pattern) -> Option<u32> {
        self.find_indexed(wanted).or_else(|| {
            self.index_until(|message| wanted.matches(&message.pattern()));
            self.fifo.front().copied()
        })
    }

    fn find_indexed(&mut self, wanted: &Pattern) -> Option<u32> {
        if self.index.is_empty() {
            return None;
        }
        if !self.is_mask_in_use[wanted.wildcards()] {
            self.add_mask(wanted.wildcards());
        }
        self.index.front(wanted)
    }

    #[cold]
    fn add_mask(&mut self, mask: usize) {
        self.is_mask_in_use[mask] = true;
        let in_order = self.index.iter().filter(|(key, _)| key.wildcards() == ALL_WILDCARDS);
        for id in in_order.map(|(_, id)| id).collect::<Vec<_>>() {
            let message = &mut self.messages[id as usize];
            message.entries[mask] = self.index.push(message.pattern().with_wildcards(mask), id);
        }
    }

    /// Moves messages from the FIFO to the index, up to the first for which `stop` is true.
    #[inline]
    fn index_until(&mut self, stop: impl Fn(&Message) -> bool) {
        while let Some(&id) = self.fifo.front().filter(|&&id| !stop(&self.messages[id as usize])) {
            self.fifo.pop_front();
            self.add_to_index(id);
        }
    }

    fn add_to_index(&mut self, id: u32) {
        let message = &mut self.messages[id as usize];
        message.place = Place::Indexed;
        for mask in (0..MASKS).filter(|&mask| self.is_mask_in_use[mask]) {
            message.entries[mask] = self.index.push(message.pattern().with_wildcards(mask), id);
        }
    }

    /// Finds a message that its sender may still cancel.
    pub fn find_by_send_name(&mut self, name: SendName) -> Option<u32> {
        let named = |(id, message): (usize, &Message)| (message.send_name(), id as u32);
        let names =
            (self.by_send_name).get_or_insert_with(|| self.messages.iter().map(named).collect());
        names.get(&name).copied().filter(|&id| self.messages[id as usize].place != Place::Hidden)
    }

    /// Lists a context's messages, in order of arrival.
    pub fn in_context(&mut self, context: Context) -> impl Iterator<Item = (u32, &Message)> {
        self.index_until(|_| false);
        let all = Pattern { context, source: Pattern::ANY_SOURCE, tag: Pattern::ANY_TAG };
        let messages = &self.messages;
        self.index.entries_with_key(all).map(move |id| (id, &messages[id as usize]))
    }

    /// Hides a message from every later search.
    #[inline]
    pub fn hide(&mut self, id: u32) {
        if self.fifo.front() == Some(&id) {
            self.fifo.pop_front();
        } else if self.message(id).place != Place::Hidden {
            self.unindex(id);
        }
        self.message(id).place = Place::Hidden;
    }

    fn unindex(&mut self, id: u32) {
        if self.message(id).place == Place::InFifo {
            self.index_until(|_| false);
        }
        let entries = self.message(id).entries;
        for mask in (0..MASKS).filter(|&mask| self.is_mask_in_use[mask]) {
            self.index.remove(entries[mask]);
        }
    }

    #[inline]
    pub fn remove(&mut self, id: u32) -> Message {
        self.hide(id);
        let message = self.messages.remove(id as usize);
        self.bytes -= message.footprint();
        if self.by_send_name.is_some() {
            self.forget_name(&message);
        }
        message
    }

    #[cold]
    fn forget_name(&mut self, message: &Message) {
        match &mut self.by_send_name {
            Some(names) if !self.messages.is_empty() => drop(names.remove(&message.send_name())),
            names => *names = None,
        }
    }
}
