//! A rail: one device port, with the queues and buffers that all peers share on it.

use std::io;
use std::slice;
use std::sync::Arc;

use convoy_plugin::Header;
use rustc_hash::FxHashMap;

use crate::discovery::LocalPort;
use crate::ibv::{Completion, CompletionQueue, QueuePair, SharedReceiveQueue};
use crate::pool::BufferPool;
use crate::settings::Settings;

/// The `wr_id` of a request on a send queue. That of a receive is its slot, which is lower. A failed
/// completion has no valid opcode, so the id must tell what the request was.
pub const SIGNALLED: u64 = u64::MAX;
pub const UNSIGNALLED: u64 = u64::MAX - 1;

/// Receives are posted again this many at a time, which saves calls and locks.
const REPOST_BATCH: u32 = 16;

/// How many buffers there are, and how long each is.
#[derive(Clone, Copy)]
pub struct PoolSizes {
    pub slot_len: usize,
    pub sends: u32,
    /// The number on each rail.
    pub receives: u32,
}

impl PoolSizes {
    /// Gives fewer buffers than the settings ask for if those would pin more than `max_bytes`.
    pub fn new(settings: &Settings, max_bytes: usize) -> Self {
        let slot_len = (size_of::<Header>() + settings.max_send_size).next_multiple_of(64);
        let max_slots = (max_bytes / slot_len).try_into().unwrap_or(u32::MAX);
        Self {
            slot_len,
            sends: settings.send_buffers.min(max_slots / 3).max(4),
            receives: settings.receive_buffers.min(max_slots / 3 * 2).max(16),
        }
    }
}

/// The endpoint that a queue pair belongs to, and its index among that endpoint's queues.
#[derive(Clone, Copy)]
pub struct Owner {
    pub endpoint: usize,
    pub queue: usize,
}

pub struct Rail {
    pub port: LocalPort,
    /// The index of the port's device among those that the rank uses.
    pub device_index: usize,
    pub completions: Arc<CompletionQueue>,
    receives: Arc<SharedReceiveQueue>,
    /// The pool is made when the rail first carries a connection, since many carry only RDMA.
    pub receive_pool: Option<BufferPool>,
    sizes: PoolSizes,
    used_slots: Vec<u32>,
    /// The completions that have been polled and not yet handled.
    pub polled: Vec<Completion>,
    /// How many more work requests may be outstanding. Even an unsignalled one needs room in the
    /// completion queue, for the case that it fails.
    pub free_entries: u32,
    entries: u32,
    pub owners: FxHashMap<u32, Owner>,
    /// The device has reported a fatal error.
    pub is_dead: bool,
}

impl Rail {
    pub fn new(port: LocalPort, device_index: usize, mut sizes: PoolSizes) -> io::Result<Self> {
        /// With the default pools, the completion queue then has 4,096 entries.
        const ENTRIES_PER_SEND_BUFFER: u32 = 14;
        let limits = &port.device.attributes;
        let half_of_queue = limits.max_cqe as u32 / 2;
        sizes.receives = sizes.receives.min(limits.max_srq_wr as u32).min(half_of_queue);
        let entries = (ENTRIES_PER_SEND_BUFFER * sizes.sends - 1).min(half_of_queue);
        Ok(Self {
            completions: CompletionQueue::new(&port.device, sizes.receives + entries)?,
            receives: SharedReceiveQueue::new(&port.device, sizes.receives)?,
            port,
            device_index,
            receive_pool: None,
            sizes,
            used_slots: Vec::with_capacity(REPOST_BATCH as usize),
            polled: Vec::with_capacity(CompletionQueue::MAX_COMPLETIONS_PER_POLL),
            free_entries: entries,
            entries,
            owners: FxHashMap::default(),
            is_dead: false,
        })
    }

    /// Makes and posts the receive buffers, unless that has been done.
    pub fn prepare_to_receive(&mut self) -> io::Result<()> {
        if self.receive_pool.is_none() {
            let PoolSizes { receives, slot_len, .. } = self.sizes;
            let pool = BufferPool::new(slice::from_ref(&self.port.device), receives, slot_len)?;
            let pool = self.receive_pool.insert(pool);
            self.receives
                .post((0..receives).map(|slot| (slot.into(), pool.whole_slot_sge(slot))))?;
        }
        Ok(())
    }

    pub fn new_queue_pair(&self, settings: &Settings) -> io::Result<QueuePair> {
        let Settings { send_queue_depth: depth, max_inline_data, .. } = *settings;
        QueuePair::new_reliable(
            &self.port,
            &self.completions,
            &self.receives,
            depth,
            max_inline_data,
        )
    }

    /// Gives back the slot of a receive that has completed.
    #[inline]
    pub fn repost(&mut self, slot: u32) -> io::Result<()> {
        self.used_slots.push(slot);
        match &self.receive_pool {
            Some(pool)
                if self.used_slots.len() as u32 >= REPOST_BATCH.min(self.sizes.receives / 4) =>
            {
                let slots = self.used_slots.drain(..);
                self.receives.post(slots.map(|slot| (slot.into(), pool.whole_slot_sge(slot))))
            }
            _ => Ok(()),
        }
    }

    /// While this holds, a request may go unsignalled.
    #[inline]
    pub fn is_half_free(&self) -> bool {
        self.free_entries > self.entries / 2
    }

    /// Returns the most completions that the queue can hold.
    pub fn capacity(&self) -> usize {
        (self.entries + self.sizes.receives) as usize
    }
}
