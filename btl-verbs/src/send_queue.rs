//! A connected queue pair, with the record of what its send queue holds.

use std::collections::VecDeque;
use std::{io, mem};

use crate::address::{Password, PortAddress};
use crate::ibv::{QueuePair, WorkRequest};
use crate::rail::{Rail, SIGNALLED, UNSIGNALLED};

/// A local rail, and the peer's port that it talks to.
#[derive(Clone, Copy)]
pub struct Contact {
    pub rail: usize,
    pub remote_rail: usize,
    pub port: PortAddress,
    pub password: Password,
}

/// What a signalled work request is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Frame,
    /// Its completion only shows that the earlier requests have arrived.
    Confirmation,
    /// One piece of the transfer with this key.
    Piece(usize),
    /// The last message of a process that is finalizing.
    Close,
}

pub struct SendQueue {
    pub queue_pair: QueuePair,
    /// The id from the request for this queue pair.
    pub id: u64,
    pub contact: Contact,
    /// It is on a further rail and the peer has asked for it, so only the peer posts requests.
    pub is_passive: bool,
    /// The queue pair is in the error state, and has completed the last receive that it had begun.
    pub has_had_last_receive: bool,
    /// The requests other than frames that wait for room.
    pub queued: VecDeque<(WorkRequest, Purpose)>,
    /// For each outstanding signalled request, the unsignalled frames before it, and its purpose.
    signalled: VecDeque<(u32, Purpose)>,
    entries_in_use: u32,
    /// The frames that have been posted since the last signalled request.
    unsignalled: u32,
}

impl SendQueue {
    pub fn new(queue_pair: QueuePair, id: u64, contact: Contact, is_passive: bool) -> Self {
        Self {
            queue_pair,
            id,
            contact,
            is_passive,
            has_had_last_receive: false,
            queued: VecDeque::new(),
            signalled: VecDeque::with_capacity(4),
            entries_in_use: 0,
            unsignalled: 0,
        }
    }

    /// Returns whether a request can be posted. If not, a completion that makes room is sure to
    /// come.
    #[inline]
    pub fn can_post(&self, rail: &Rail) -> bool {
        self.entries_in_use < self.queue_pair.depth && rail.free_entries > 0
    }

    pub fn is_idle(&self) -> bool {
        self.entries_in_use == 0 && self.queued.is_empty()
    }

    /// Returns whether the last requests are unsignalled, so that no completion would confirm them.
    pub fn needs_confirmation(&self) -> bool {
        self.unsignalled > 0 && self.queued.is_empty()
    }

    /// Returns whether a signalled request is outstanding. Only those use the program's memory.
    pub fn awaits_completion(&self) -> bool {
        !self.signalled.is_empty()
    }

    /// Posts a frame, for which there must be room. Unless `must_signal`, it is signalled only if it
    /// completes a run that fills half of the queue.
    #[inline]
    pub fn post_frame(
        &mut self,
        rail: &mut Rail,
        mut work: WorkRequest,
        must_signal: bool,
    ) -> io::Result<()> {
        let signals = must_signal
            || self.unsignalled + 1 >= self.queue_pair.depth / 2
            || !rail.is_half_free();
        work.set_id(if signals { SIGNALLED } else { UNSIGNALLED });
        if signals {
            work.set_signalled();
        }
        self.queue_pair.post(std::slice::from_mut(&mut work)).map_err(|error| error.cause)?;
        self.count_posted(rail, signals.then_some(Purpose::Frame));
        Ok(())
    }

    /// Posts as many queued requests as there is room for, in one batch, and returns their number. A
    /// quarter of the queue is left for frames, which long transfers would otherwise hold up.
    pub fn post_queued(
        &mut self,
        rail: &mut Rail,
        batch: &mut Vec<WorkRequest>,
    ) -> io::Result<usize> {
        let room = (self.queue_pair.depth / 4 * 3).saturating_sub(self.entries_in_use);
        let count = self.queued.len().min(room.min(rail.free_entries) as usize);
        if count == 0 {
            return Ok(0);
        }
        batch.clear();
        batch.extend(self.queued.range(..count).map(|(work, _)| {
            let mut work = work.clone();
            work.set_id(SIGNALLED);
            work.set_signalled();
            work
        }));
        let result = self.queue_pair.post(batch);
        for _ in 0..result.as_ref().map_or_else(|error| error.posted, |()| count) {
            let (_, purpose) = self.queued.pop_front().expect("it was in the batch");
            self.count_posted(rail, Some(purpose));
        }
        result.map(|()| count).map_err(|error| error.cause)
    }

    #[inline]
    fn count_posted(&mut self, rail: &mut Rail, purpose_if_signalled: Option<Purpose>) {
        self.entries_in_use += 1;
        rail.free_entries -= 1;
        match purpose_if_signalled {
            Some(purpose) => self.signalled.push_back((mem::take(&mut self.unsignalled), purpose)),
            None => self.unsignalled += 1,
        }
    }

    /// Accounts for the completion of the oldest signalled request. Returns the number of frames
    /// that it covers, and its purpose.
    #[inline]
    pub fn complete_oldest(&mut self, rail: &mut Rail) -> Option<(usize, Purpose)> {
        let (before, purpose) = self.signalled.pop_front()?;
        self.entries_in_use -= before + 1;
        rail.free_entries += before + 1;
        Some((before as usize + usize::from(purpose == Purpose::Frame), purpose))
    }

    /// Destroys the queue pair, and returns the purposes of the requests that never completed.
    pub fn destroy(self, rail: &mut Rail) -> impl Iterator<Item = Purpose> + use<> {
        rail.free_entries += self.entries_in_use;
        rail.owners.remove(&self.queue_pair.number);
        let posted = self.signalled.into_iter().map(|(_, purpose)| purpose);
        posted.chain(self.queued.into_iter().map(|(_, purpose)| purpose))
    }
}
