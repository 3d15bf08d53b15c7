//! Buffers that grow on demand, and give their memory to other connections when they drain.

use std::mem;

use bytes::BytesMut;

/// What a connection may keep while it is idle.
const SMALL: usize = 8 << 10;

/// How many large allocations wait to be used again. Others go back to the allocator.
const SPARES: usize = 4;

#[derive(Default)]
pub struct Buffer {
    pub bytes: BytesMut,
    large: bool,
}

/// Large allocations, whose pages are already mapped and likely to be in the cache.
#[derive(Default)]
pub struct Spares(Vec<BytesMut>);

impl Buffer {
    #[inline]
    pub fn reserve(&mut self, more: usize, spares: &mut Spares) {
        if !self.large && self.bytes.len() + more > SMALL {
            self.large = true;
            if let Some(mut spare) = spares.0.pop() {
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

    pub fn recycle(mut self, spares: &mut Spares) {
        if self.large && spares.0.len() < SPARES {
            self.bytes.clear();
            // Asking for more than is left rewinds to the start, which is the warmest part.
            let _ = self.bytes.try_reclaim(self.bytes.capacity() + 1);
            spares.0.push(self.bytes);
        }
    }
}
