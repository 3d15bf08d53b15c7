//! One port's queues and buffers, which all peers share.

use std::io;
use std::sync::Arc;

use convoy_plugin::Header;
use rustc_hash::FxHashMap;

use crate::credit::Bank;
use crate::discovery::Site;
use crate::ibv::{CompletionQueue, SharedQueue};
use crate::pool::Pool;
use crate::settings::Settings;

/// What a completion is about. An error has no valid opcode, so the request's id must tell.
#[derive(Clone, Copy)]
pub enum Id {
    Frame { slot: u32 },
    Signal,
    Sent { link: usize, queue: usize },
}

impl Id {
    #[inline]
    pub fn encode(self) -> u64 {
        match self {
            Self::Frame { slot } => u64::from(slot) << 8,
            Self::Signal => 1,
            Self::Sent { link, queue } => (link << 8 | (2 + queue)) as u64,
        }
    }

    #[inline]
    pub fn decode(id: u64) -> Self {
        match id as u8 {
            0 => Self::Frame { slot: (id >> 8) as u32 },
            1 => Self::Signal,
            queue => Self::Sent { link: (id >> 8) as usize, queue: usize::from(queue) - 2 },
        }
    }
}

/// What a new queue pair is joined to.
#[derive(Clone)]
pub struct Sockets {
    pub site: Site,
    pub completions: Arc<CompletionQueue>,
    pub frames: Arc<SharedQueue>,
    /// Its receives have no memory.
    pub signals: Arc<SharedQueue>,
}

pub struct Rail {
    pub sockets: Sockets,
    pub inbound: Pool,
    pub outbound: Pool,
    pub free_slots: Vec<u32>,
    pub bank: Bank,
    /// How many more signalled requests the completion queue has room for.
    pub room: u32,
    /// The link of each queue pair's number.
    pub links: FxHashMap<u32, usize>,
    pub pinned_bytes: usize,
}

impl Rail {
    const SIGNALLED: u32 = 1024;
    /// The protocol leaves no more of one peer's signals unread.
    const SIGNALS_A_PEER: u32 = 8;

    /// Makes fewer buffers than the settings say if they would pin more than `budget` bytes.
    pub fn new(site: Site, settings: &Settings, ranks: u32, budget: usize) -> io::Result<Self> {
        let device = &site.device;
        let slot_len = (size_of::<Header>() + settings.max_send_size).next_multiple_of(64);
        let affordable = (budget / slot_len).try_into().unwrap_or(u32::MAX);
        let deepest = device.limits.max_srq_wr.min(device.limits.max_cqe / 4) as u32;
        let sends = settings.send_buffers.min(affordable / 4).max(4);
        let receives = settings.receive_buffers.min(affordable / 4 * 3).max(16).min(deepest);
        let signals = (Self::SIGNALS_A_PEER * ranks.max(32)).min(deepest);
        let room = Self::SIGNALLED.min(deepest);

        let inbound = Pool::new(device, receives, slot_len)?;
        let outbound = Pool::new(device, sends, slot_len)?;
        let sockets = Sockets {
            // The margin is for requests that are reported only because they failed.
            completions: CompletionQueue::new(device, receives + signals + 2 * room)?,
            frames: SharedQueue::new(device, receives)?,
            signals: SharedQueue::new(device, signals)?,
            site,
        };
        let rail = Self {
            sockets,
            inbound,
            outbound,
            free_slots: (0..sends).rev().collect(),
            bank: Bank::new(receives, settings.window),
            room,
            links: FxHashMap::default(),
            pinned_bytes: (sends + receives) as usize * slot_len,
        };
        rail.receive(0..receives, signals)?;
        Ok(rail)
    }

    #[inline]
    pub fn receive(&self, slots: impl Iterator<Item = u32>, signals: u32) -> io::Result<()> {
        let frames =
            slots.map(|slot| (Id::Frame { slot }.encode(), Some(self.inbound.whole(slot))));
        self.sockets.frames.post(frames)?;
        self.sockets.signals.post((0..signals).map(|_| (Id::Signal.encode(), None)))
    }
}
