//! Registered buffers of one size.

use std::io;
use std::ptr::null_mut;
use std::slice;
use std::sync::Arc;

use rdma_sys::ibv_sge;
use rustix::mm::{self, MapFlags, ProtFlags};

use crate::ibv::{Device, Registration, access};

pub struct Pool {
    registration: Registration,
    mapping: Mapping,
    slot_len: usize,
}

/// Pages of their own, so that no page is shared with the program when it forks.
struct Mapping {
    start: usize,
    len: usize,
}

impl Pool {
    pub fn new(device: &Arc<Device>, slots: u32, slot_len: usize) -> io::Result<Self> {
        let (len, rights) = (slots as usize * slot_len, ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the kernel chooses the place.
        let start = unsafe { mm::mmap_anonymous(null_mut(), len, rights, MapFlags::PRIVATE) }?;
        let mapping = Mapping { start: start as usize, len };
        let range = mapping.start..mapping.start + len;
        Ok(Self {
            registration: Registration::new(device, range, access::LOCAL_WRITE)?,
            mapping,
            slot_len,
        })
    }

    /// The start of a slot, as the device knows it.
    #[inline]
    pub fn memory(&self, slot: u32, len: usize) -> ibv_sge {
        let offset = slot as usize * self.slot_len;
        assert!(len <= self.slot_len && offset < self.mapping.len);
        let addr = (self.mapping.start + offset) as u64;
        ibv_sge { addr, length: len as u32, lkey: self.registration.local_key }
    }

    #[inline]
    pub fn whole(&self, slot: u32) -> ibv_sge {
        self.memory(slot, self.slot_len)
    }

    /// The start of a slot that is not posted.
    #[inline]
    pub fn bytes(&mut self, slot: u32, len: usize) -> &mut [u8] {
        // SAFETY: `memory` checks the bounds.
        unsafe { slice::from_raw_parts_mut(self.memory(slot, len).addr as *mut u8, len) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: it is ours, and no longer registered.
        let _ = unsafe { mm::munmap(self.start as _, self.len) };
    }
}
