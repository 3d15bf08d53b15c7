//! Buffers that grow on demand, and a pool through which connections share the large ones.

use std::mem;

use bytes::BytesMut;

/// The most memory that an idle connection keeps, so that many idle peers cost little.
const IDLE_CAPACITY: usize = 8 << 10;

/// The most large buffers in the pool. Only a few connections are busy at a time.
const MAX_POOLED_BUFFERS: usize = 4;

/// The most bytes of payload buffers in the pool, which is what one busy connection keeps
/// unacknowledged.
const MAX_POOLED_PAYLOAD_BYTES: usize = 4 << 20;

/// A byte queue that takes a large allocation from the pool when it grows.
#[derive(Default)]
pub struct CopyBuffer {
    pub bytes: BytesMut,
    is_large: bool,
}

/// Large allocations for reuse. Their pages are already mapped, and likely to be in the cache.
#[derive(Default)]
pub struct BufferPool {
    buffers: Vec<BytesMut>,
    /// The buffer that was used most recently comes last.
    payload_buffers: Vec<Vec<u8>>,
}

/// The memory of one payload. Unlike a [`CopyBuffer`], it never moves and is not zeroed for
/// each use.
pub struct PayloadBuffer {
    /// This is a `Vec` because moving a `Box` would invalidate the pointers into it.
    memory: Vec<u8>,
    len: usize,
}

impl PayloadBuffer {
    pub fn new(len: usize, pool: &mut BufferPool) -> Self {
        let size = len.next_power_of_two();
        let memory = match pool.payload_buffers.iter().rposition(|memory| memory.len() == size) {
            Some(index) => pool.payload_buffers.remove(index),
            None => vec![0; size],
        };
        Self { memory, len }
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        &mut self.memory[..self.len]
    }

    pub fn recycle(self, pool: &mut BufferPool) {
        pool.payload_buffers.push(self.memory);
        let mut kept: usize = pool.payload_buffers.iter().map(Vec::len).sum();
        while kept > MAX_POOLED_PAYLOAD_BYTES && pool.payload_buffers.len() > 1 {
            kept -= pool.payload_buffers.remove(0).len();
        }
    }
}

impl CopyBuffer {
    #[inline(always)]
    pub fn reserve(&mut self, more: usize, pool: &mut BufferPool) {
        if !self.is_large && self.bytes.len() + more > IDLE_CAPACITY {
            self.make_large(pool);
        }
        self.bytes.reserve(more);
    }

    #[inline(never)]
    fn make_large(&mut self, pool: &mut BufferPool) {
        self.is_large = true;
        if let Some(mut spare) = pool.buffers.pop() {
            spare.extend_from_slice(&self.bytes);
            self.bytes = spare;
        }
    }

    /// Returns a large allocation to the pool once it holds few bytes.
    #[inline]
    pub fn shrink(&mut self, pool: &mut BufferPool) {
        if self.is_large && self.bytes.len() <= IDLE_CAPACITY / 2 {
            let bytes = BytesMut::from(&self.bytes[..]);
            mem::replace(self, Self { bytes, is_large: false }).recycle(pool);
        }
    }

    fn recycle(mut self, pool: &mut BufferPool) {
        if self.is_large && pool.buffers.len() < MAX_POOLED_BUFFERS {
            self.bytes.clear();
            // A request for more than the capacity moves the cursor back to the start of the
            // allocation, which is the part most likely to be in the cache.
            let _ = self.bytes.try_reclaim(self.bytes.capacity() + 1);
            pool.buffers.push(self.bytes);
        }
    }
}
