//! The registration of a rank's segment, which lets a BTL with RDMA carry out puts and gets.
//!
//! A *segment* is the memory that one rank contributes to the window.

use std::ptr::NonNull;

use convoy_core::btl::{Hint, Region};
use convoy_core::buffer::Buffer;
use convoy_core::engine::Engine;
use convoy_core::osc::Segment;
use convoy_core::pml::RemoteKey;

pub struct Registration {
    region: Region,
    /// The key is not usable if no BTL offers RDMA.
    pub key: RemoteKey,
}

impl Registration {
    /// Registers a segment, unless it is empty or on a GPU. A dynamic window's segment is empty.
    pub fn new(engine: &Engine, segment: Segment) -> Option<Self> {
        let base = NonNull::new(segment.base)
            .filter(|_| segment.size > 0 && !is_on_device(engine, segment.base))?;
        let (region, mut pml) = (Region::slice_from_raw_parts(base, segment.size), engine.pml());
        pml.hint(Hint::Cacheable, region);
        Some(Self { region, key: pml.expose(region) })
    }

    pub fn deregister(self, engine: &Engine) {
        let mut pml = engine.pml();
        pml.deregister(self.key);
        pml.hint(Hint::Invalidate, self.region);
    }
}

pub fn is_on_device(engine: &Engine, address: *mut u8) -> bool {
    // SAFETY: the byte is never used.
    engine.locate(unsafe { Buffer::bytes(address, 1) }).is_on_device()
}
