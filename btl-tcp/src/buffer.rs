//! Buffers that grow on demand, and give their memory to other connections when they drain.

use std::mem;

use bytes::BytesMut;

/// What a connection may keep while it is idle.
const SMALL: usize = 8 << 10;

/// How many large allocations wait to be used again. Others go back to the allocator.
const SPARES: usize = 4;

/// How many bytes of blocks wait to be used again.
const SPARE_BLOCKS: usize = 4 << 20;

#[derive(Default)]
pub struct Buffer {
    pub bytes: BytesMut,
    large: bool,
}

/// Large allocations, whose pages are already mapped and likely to be in the cache.
#[derive(Default)]
pub struct Spares {
    buffers: Vec<BytesMut>,
    /// The warmest last.
    blocks: Vec<Vec<u8>>,
}

/// The memory of one payload. Unlike a buffer's it never moves, and is not cleared for each use.
pub struct Block {
    /// Not a `Box`, whose move would end the life of pointers into it.
    memory: Vec<u8>,
    len: usize,
}

impl Block {
    pub fn new(len: usize, spares: &mut Spares) -> Self {
        let size = len.next_power_of_two();
        let memory = match spares.blocks.iter().rposition(|memory| memory.len() == size) {
            Some(place) => spares.blocks.remove(place),
            None => vec![0; size],
        };
        Self { memory, len }
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        &mut self.memory[..self.len]
    }

    pub fn recycle(self, spares: &mut Spares) {
        spares.blocks.push(self.memory);
        let mut kept: usize = spares.blocks.iter().map(Vec::len).sum();
        while kept > SPARE_BLOCKS && spares.blocks.len() > 1 {
            kept -= spares.blocks.remove(0).len();
        }
    }
}

impl Buffer {
    #[inline]
    pub fn reserve(&mut self, more: usize, spares: &mut Spares) {
        if !self.large && self.bytes.len() + more > SMALL {
            self.large = true;
            if let Some(mut spare) = spares.buffers.pop() {
                spare.extend_from_slice(&self.bytes);
                self.bytes = spare;
            }
        }
        self.bytes.reserve(more);
    }

    /// Gives up a large allocation that holds little.
    #[inline]
    pub fn shrink(&mut self, spares: &mut Spares) {
        if self.large && self.bytes.len() <= SMALL / 2 {
            let bytes = BytesMut::from(&self.bytes[..]);
            mem::replace(self, Self { bytes, large: false }).recycle(spares);
        }
    }

    fn recycle(mut self, spares: &mut Spares) {
        if self.large && spares.buffers.len() < SPARES {
            self.bytes.clear();
            // Asking for more than is left rewinds to the start, which is the warmest part.
            let _ = self.bytes.try_reclaim(self.bytes.capacity() + 1);
            spares.buffers.push(self.bytes);
        }
    }
}
