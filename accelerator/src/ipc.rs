//! Handles with which the processes of a host map each other's GPU memory.
//!
//! Opening a handle takes as long as copying many megabytes, so mappings are cached. They are found
//! by buffer id, since the driver gives a freed address to a later allocation.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use convoy_core::accelerator::{Allocation, Cache, IpcKey, RECENT_USE};
use convoy_core::buffer::Buffer;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::context::Context;
use crate::driver::{IpcHandle, Status, flag, output};

/// The most handles that a context keeps for its own allocations, and the most mappings.
const MAX_ENTRIES: usize = 1024;

#[derive(Default)]
pub struct IpcCache {
    /// The handles of this context's allocations, by buffer id.
    handles: RefCell<FxHashMap<u64, IpcHandle>>,
    has_failed_to_export: Cell<bool>,
    /// The mappings of other processes' allocations, by process and buffer id.
    mappings: RefCell<Cache<(u64, u64), Mapping>>,
    mapped_bytes: Cell<usize>,
    /// The processes whose handles this context cannot open.
    unreachable: RefCell<FxHashSet<u64>>,
}

impl IpcCache {
    pub fn has_failed_to_export(&self) -> bool {
        self.has_failed_to_export.get()
    }
}

struct Mapping {
    context: Rc<Context>,
    address: usize,
    /// The allocation's addresses in the process that owns it.
    original: Range<usize>,
}

impl Drop for Mapping {
    fn drop(&mut self) {
        self.context.ipc.mapped_bytes.update(|bytes| bytes - self.original.len());
        // SAFETY: no buffer refers to the mapping. If the context has failed, it has gone with it.
        let _ = self.context.try_with(|api| unsafe { (api.close_ipc)(self.address) }.ok());
    }
}

impl Context {
    pub fn ipc_key(&self, allocation: &Allocation, address: usize) -> Option<IpcKey> {
        let (ipc_id, Range { start, end }) = (allocation.ipc_id?, allocation.addresses.clone());
        let mut handles = self.ipc.handles.borrow_mut();
        if !handles.contains_key(&ipc_id) {
            if handles.len() == MAX_ENTRIES {
                handles.clear();
            }
            // SAFETY: the call gets a place for its result, and the start of an allocation.
            match self.try_with(|api| output(|it| unsafe { (api.ipc_handle)(it, start) })) {
                Ok(handle) => handles.insert(ipc_id, handle),
                // HIP does not tell which of the program's allocations can be exported.
                Err(_) if allocation.owner.is_none() => return None,
                Err(status) => {
                    self.ipc.has_failed_to_export.set(true);
                    self.warn_of_host_path("export its memory", status);
                    return None;
                }
            };
        }
        let (IpcHandle(handle), vendor) = (handles[&ipc_id], self.vendor as u64);
        let is_cached = end - start <= self.shared.settings.scratch_cache_size;
        let (process, is_transient) =
            (self.shared.process, (allocation.owner.is_some() && !is_cached).into());
        Some(IpcKey { handle, vendor, process, ipc_id, start, end, address, is_transient })
    }

    pub fn map(self: Rc<Self>, key: &IpcKey, len: usize) -> Option<Buffer> {
        let offset = key.address.checked_sub(key.start)?;
        if key.vendor != self.vendor as u64 || len > key.end.checked_sub(key.address)? {
            return None;
        }
        // A process cannot open its own handle, and need not.
        let (start, owner) = match key.process == self.shared.process {
            true => (key.start, None),
            false => self.mapping(key).map(|it| (it.address, Some(it as _)))?,
        };
        self.shared.counters.ipc_bytes.add(len as u64);
        let addresses = start..start + (key.end - key.start);
        let allocation = Allocation { device: self, addresses, ipc_id: None, owner };
        // SAFETY: the sender keeps its buffer until it hears that this process has read it.
        Some(unsafe { Buffer::on_device(allocation, start + offset, len) })
    }

    fn mapping(self: &Rc<Self>, key: &IpcKey) -> Option<Rc<Mapping>> {
        let known = self.ipc.mappings.borrow_mut().get(&(key.process, key.ipc_id));
        known.or_else(|| self.open(key))
    }

    fn open(self: &Rc<Self>, key: &IpcKey) -> Option<Rc<Mapping>> {
        if !self.shared.settings.ipc || self.ipc.unreachable.borrow().contains(&key.process) {
            return None;
        }
        let mut mappings = self.ipc.mappings.borrow_mut();
        // The driver has given the addresses of freed allocations to this one.
        mappings.retain(|&(process, _), it| {
            process != key.process || it.original.end <= key.start || key.end <= it.original.start
        });
        while mappings.entry_count() >= MAX_ENTRIES
            && mappings.evict(Duration::ZERO, |_, _| true).is_some()
        {}
        drop(mappings);
        let (handle, flags) = (IpcHandle(key.handle), flag::LAZY_ENABLE_PEER_ACCESS);
        // SAFETY: the call gets a place for its result, and the driver checks the handle.
        let opened = self.try_with(|api| output(|it| unsafe { (api.open_ipc)(it, handle, flags) }));
        let address = opened.inspect_err(|&status| {
            if status != Status::OUT_OF_MEMORY {
                self.ipc.unreachable.borrow_mut().insert(key.process);
            }
            self.warn_of_host_path("map another rank's memory", status);
        });
        let (address, original) = (address.ok()?, key.start..key.end);
        self.ipc.mapped_bytes.update(|bytes| bytes + original.len());
        self.shared.counters.ipc_opens.add(1);
        let mapping = Rc::new(Mapping { context: self.clone(), address, original });
        if key.is_transient == 0 {
            self.ipc.mappings.borrow_mut().insert((key.process, key.ipc_id), mapping.clone());
        }
        Some(mapping)
    }

    /// Closes mappings that are no longer in use, until the rest fit in the cache.
    pub fn trim_mappings(&self) {
        while self.ipc.mapped_bytes.get() > self.shared.settings.ipc_cache_size
            && self.ipc.mappings.borrow_mut().evict(RECENT_USE, |_, _| true).is_some()
        {}
    }

    fn warn_of_host_path(&self, what: &str, status: Status) {
        let message = format!(
            "messages between GPUs go by way of the host, since the driver cannot {what}: {}. That \
             needs GPUs with peer access, and living ranks that share their PID and IPC namespaces. \
             With accelerator_ipc set to 0 it is not tried.",
            self.driver.describe(status)
        );
        self.shared.warn("accelerator_ipc", &message);
    }
}
