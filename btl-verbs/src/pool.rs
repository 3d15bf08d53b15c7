//! A pool of registered buffers of one size, which are called slots.

use std::io;
use std::ops::Range;
use std::ptr::null_mut;
use std::slice;
use std::sync::Arc;

use rdma_sys::ibv_sge;
use rustix::mm::{self, MapFlags, ProtFlags};

use crate::ibv::{Device, Registration, access};

pub struct BufferPool {
    /// One for each device that the pool was made with.
    registrations: Vec<Registration>,
    mapping: Mapping,
    slot_len: usize,
}

/// Pages that are not shared with the program's data. A child of `fork` may lack registered pages,
/// and must not lose that data with them.
pub struct Mapping(Range<usize>);

impl Mapping {
    pub fn new(len: usize) -> io::Result<Self> {
        let rights = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address, so no existing mapping is replaced.
        let start = unsafe { mm::mmap_anonymous(null_mut(), len, rights, MapFlags::PRIVATE) }?;
        Ok(Self(start as usize..start as usize + len))
    }

    pub fn range(&self) -> Range<usize> {
        self.0.clone()
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this value owns the mapping, and nothing else refers to it any more.
        let _ = unsafe { mm::munmap(self.0.start as _, self.0.len()) };
    }
}

impl BufferPool {
    pub fn new(devices: &[Arc<Device>], slots: u32, slot_len: usize) -> io::Result<Self> {
        let mapping = Mapping::new(slots as usize * slot_len)?;
        let register = |device| Registration::new(device, mapping.range(), access::LOCAL_WRITE);
        let registrations = devices.iter().map(register).collect::<io::Result<_>>()?;
        Ok(Self { registrations, mapping, slot_len })
    }

    #[inline]
    fn address(&self, slot: u32, len: usize) -> usize {
        let address = self.mapping.0.start + slot as usize * self.slot_len;
        assert!(len <= self.slot_len && address < self.mapping.0.end);
        address
    }

    /// Returns the scatter/gather entry for the first `len` bytes of a slot, on one of the devices.
    #[inline]
    pub fn sge(&self, device: usize, slot: u32, len: usize) -> ibv_sge {
        let lkey = self.registrations[device].local_key;
        ibv_sge { addr: self.address(slot, len) as u64, length: len as u32, lkey }
    }

    /// Returns the entry for a whole slot of a pool that has one device.
    #[inline]
    pub fn whole_slot_sge(&self, slot: u32) -> ibv_sge {
        self.sge(0, slot, self.slot_len)
    }

    /// Returns the first `len` bytes of a slot, which the device must not be writing.
    #[inline]
    pub fn slot_bytes(&mut self, slot: u32, len: usize) -> &mut [u8] {
        // SAFETY: `address` checks the bounds.
        unsafe { slice::from_raw_parts_mut(self.address(slot, len) as *mut u8, len) }
    }
}

/// The buffers for sends, which all peers and rails share.
pub struct SendPool {
    pub buffers: BufferPool,
    pub free: Vec<u32>,
    pub count: usize,
}

impl SendPool {
    /// The slot that takes the bytes which are read only to be discarded.
    pub const SCRATCH: u32 = 0;

    pub fn new(devices: &[Arc<Device>], count: u32, slot_len: usize) -> io::Result<Self> {
        let buffers = BufferPool::new(devices, 1 + count, slot_len)?;
        Ok(Self { buffers, free: (1..=count).rev().collect(), count: count as usize })
    }

    /// While this holds, a slot may go to a frame whose completion is not sure to come soon.
    #[inline]
    pub fn is_half_free(&self) -> bool {
        self.free.len() > self.count / 2
    }
}
