//! A context's staging buffers and scratch memory. Both are kept for later calls, since the driver
//! takes far longer to allocate or pin memory than to copy it.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ptr::NonNull;
use std::rc::Rc;

use convoy_core::accelerator::Allocation;
use convoy_core::btl::Region;
use convoy_core::buffer::Buffer;

use crate::context::Context;
use crate::driver::{Common, flag, output};

/// No page is larger, and two pinned ranges may not share one.
const STAGING_ALIGNMENT: usize = 64 << 10;
const MIN_SCRATCH_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct Pools {
    idle_staging: RefCell<Vec<Region>>,
    staging_bytes: Cell<usize>,
    /// The oldest is first.
    idle_scratch: RefCell<VecDeque<Block>>,
}

/// An allocation on the device.
#[derive(Clone, Copy)]
struct Block {
    address: usize,
    len: usize,
    ipc_id: Option<u64>,
}

struct StagingLease(Rc<Context>, Region);

impl Drop for StagingLease {
    fn drop(&mut self) {
        self.0.pools.idle_staging.borrow_mut().push(self.1);
    }
}

struct ScratchLease(Rc<Context>, Block);

impl Drop for ScratchLease {
    fn drop(&mut self) {
        self.0.pools.idle_scratch.borrow_mut().push_back(self.1);
        self.0.trim_scratch(self.0.shared.settings.scratch_cache_size);
    }
}

impl Context {
    pub fn take_staging_buffer(self: Rc<Self>) -> Option<Buffer> {
        let idle = self.pools.idle_staging.borrow_mut().pop();
        let region = idle.or_else(|| self.allocate_staging())?;
        // SAFETY: the region is never freed, and goes back to the pool only with its lease.
        Some(unsafe { Buffer::owned_by(Rc::new(StagingLease(self, region)), region) })
    }

    /// The memory is the host's own and not the driver's, so a BTL can go on sending from it after
    /// the program has destroyed the context.
    fn allocate_staging(&self) -> Option<Region> {
        let (settings, total) = (&self.shared.settings, &self.pools.staging_bytes);
        let len = settings.staging_size / 64 * 64;
        let layout = Layout::from_size_align(len, STAGING_ALIGNMENT).ok()?.pad_to_align();
        if total.get() + layout.size() > settings.staging_limit {
            return None;
        }
        // SAFETY: the size is not zero.
        let address = NonNull::new(unsafe { System.alloc_zeroed(layout) })?;
        total.update(|total| total + layout.size());
        // SAFETY: the memory is never freed. If it cannot be pinned, its copies are only slower.
        let pin =
            |api: &Common| unsafe { (api.pin)(address.as_ptr(), layout.size(), flag::PORTABLE) };
        let _ = self.try_with(|api| pin(api).ok());
        Some(Region::slice_from_raw_parts(address, len))
    }

    pub fn take_scratch(self: Rc<Self>, len: usize) -> Option<Allocation> {
        // With eight sizes to each doubling, a block suits later calls and wastes little.
        let len = len.max(MIN_SCRATCH_BYTES);
        let len = len.checked_next_multiple_of(1 << (len.ilog2() - 3))?;
        let idle = {
            let mut idle = self.pools.idle_scratch.borrow_mut();
            idle.iter().rposition(|block| block.len == len).and_then(|index| idle.remove(index))
        };
        let block = idle.or_else(|| self.allocate_scratch(len)).or_else(|| {
            self.trim_scratch(0);
            self.allocate_scratch(len)
        })?;
        Some(Allocation {
            addresses: block.address..block.address + len,
            ipc_id: block.ipc_id,
            owner: Some(Rc::new(ScratchLease(self.clone(), block))),
            device: self,
        })
    }

    fn allocate_scratch(&self, len: usize) -> Option<Block> {
        // SAFETY: the call gets a place for its result.
        let address = self.try_with(|api| output(|it| unsafe { (api.allocate)(it, len) })).ok()?;
        let info = self.driver.pointer_info(address).ok().flatten();
        Some(Block { address, len, ipc_id: info.and_then(|info| info.ipc_id()) })
    }

    /// Frees the oldest idle blocks, until at most `limit` bytes are left.
    fn trim_scratch(&self, limit: usize) {
        let mut idle = self.pools.idle_scratch.borrow_mut();
        let mut total: usize = idle.iter().map(|block| block.len).sum();
        while total > limit
            && let Some(Block { address, len, .. }) = idle.pop_front()
        {
            total -= len;
            // SAFETY: nothing uses the block. If the context has failed, the block has gone with it.
            let _ = self.try_with(|api| unsafe { (api.free)(address) }.ok());
        }
    }
}
