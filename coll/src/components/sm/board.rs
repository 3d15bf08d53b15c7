//! The shared memory of one group of ranks: each writes only its own part, and reads the others'.
//!
//! All ranks go through the same numbered rounds, and round r uses slot r mod 8 of each part. A slot
//! is a stamp, a length and data, so a short message arrives in the cache line that announces it.
//! A rank also says how many rounds it has left behind, which frees the others' slots.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use convoy_core::Result;
use convoy_core::buffer::Buffer;
use convoy_core::coll::{Allgather, Blocks, Team};
use convoy_core::engine::Engine;
use convoy_core::peer::Peer;
use convoy_core::shared::{self, Lease};

use crate::algorithms::{allgather, barrier};

const SLOTS: usize = 8;
/// Processors fetch cache lines in pairs.
const APART: usize = 128;
/// The offset in a part of its count of rounds, and those in a slot.
const ROUNDS_LEFT: usize = 0;
const LENGTH: usize = 8;
const DATA: usize = 16;
/// In place of the place of a part.
const NO_ROOM: usize = usize::MAX;

/// What a slot holds.
#[derive(Clone, Copy)]
pub enum Stage {
    Input = 1,
    /// The owner's share of it has been reduced.
    Reduced = 2,
}

pub struct Board {
    engine: Rc<Engine>,
    parts: Box<[Lease]>,
    others: Box<[Peer]>,
    me: usize,
    /// The bytes of data in a slot, and from one slot to the next.
    pub fragment: usize,
    stride: usize,
    round: Cell<u64>,
    /// Every rank is known to have left this many rounds.
    left_by_all: Cell<u64>,
}

impl Board {
    /// Every rank gets a board, or none does.
    pub async fn set_up(team: &Team, fragment: usize) -> Result<Option<Self>> {
        let (engine, members) = (team.comm().engine(), team.members());
        let stride = (DATA + fragment).next_multiple_of(APART);
        let (len, each) = (APART + SLOTS * stride, size_of::<usize>());
        let place = Lease::reserve(engine, len, members.peers()).unwrap_or(NO_ROOM);
        let (send, whole) =
            (Buffer::copy_of(&place.to_le_bytes())?, Buffer::scratch(each * team.size())?);
        let receive = Blocks::Even { whole: whole.clone(), each };
        allgather::bruck(team, &Allgather { send, receive }).await?;
        // Even if one is missing the rest are taken, since letting go of them is what frees them.
        let take = |(owner, &place)| Lease::take(engine, owner, usize::from_le_bytes(place), len);
        let places = whole.to_vec();
        let parts: Box<[_]> = members.peers().zip(places.as_chunks().0).filter_map(take).collect();
        if parts.len() < team.size() {
            return Ok(None);
        }
        let me = team.rank();
        let stamps = (0..SLOTS).map(|slot| APART + slot * stride);
        stamps.chain([ROUNDS_LEFT]).for_each(|offset| parts[me].word(offset).store(0, Relaxed));
        barrier::dissemination(team).await?;
        let others = members.peers().filter(|&peer| peer != members.peer(me)).collect();
        let (engine, round, left_by_all) = (engine.clone(), Cell::new(0), Cell::new(0));
        Ok(Some(Self { engine, parts, others, me, fragment, stride, round, left_by_all }))
    }

    pub fn other_ranks(&self) -> impl Iterator<Item = usize> + use<> {
        (0..self.me).chain(self.me + 1..self.parts.len())
    }

    /// Waits until this rank may write its slot of this round.
    #[inline]
    pub async fn claim(&self) {
        let needed = (self.round.get() + 1).saturating_sub(SLOTS as u64);
        if self.left_by_all.get() < needed {
            let mut least = u64::MAX;
            for rank in self.other_ranks() {
                let left = self.parts[rank].word(ROUNDS_LEFT);
                shared::reaches(&self.engine, left, needed).await;
                least = least.min(left.load(Acquire));
            }
            self.left_by_all.set(least);
        }
    }

    /// The first bytes of a rank's slot. They may be used until this rank leaves the round.
    #[inline]
    pub fn data(&self, rank: usize, len: usize) -> Buffer {
        assert!(len <= self.fragment, "more than a slot holds");
        let part = self.parts[rank].region().cast::<u8>().as_ptr();
        // SAFETY: the slot lies in the part, which is mapped for as long as the board has rounds.
        unsafe { Buffer::bytes(part.add(self.slot() + DATA), len) }
    }

    /// Shows this rank's slot to the others, with the length of its whole message.
    #[inline]
    pub fn post(&self, stage: Stage, length: usize) {
        let part = &self.parts[self.me];
        if let Stage::Input = stage {
            part.word(self.slot() + LENGTH).store(length as u64, Relaxed);
        }
        part.word(self.slot()).store(self.stamp(stage), Release);
        self.engine.pml().ring(&self.others);
    }

    /// Waits for a rank's post, and gives the length of its whole message.
    #[inline]
    pub async fn posted(&self, rank: usize, stage: Stage) -> usize {
        let part = &self.parts[rank];
        shared::reaches(&self.engine, part.word(self.slot()), self.stamp(stage)).await;
        part.word(self.slot() + LENGTH).load(Relaxed) as usize
    }

    #[inline]
    pub fn leave_round(&self) {
        self.round.set(self.round.get() + 1);
        self.parts[self.me].word(ROUNDS_LEFT).store(self.round.get(), Release);
        self.engine.pml().ring(&self.others);
    }

    #[inline]
    fn slot(&self) -> usize {
        APART + self.round.get() as usize % SLOTS * self.stride
    }

    #[inline]
    fn stamp(&self, stage: Stage) -> u64 {
        2 * self.round.get() + stage as u64
    }
}
