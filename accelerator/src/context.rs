//! Convoy's streams, events and kernels in one of the program's contexts.
//!
//! Nothing here is given back to the driver. The program may destroy the context whenever MPI has
//! none of its buffers, and that frees it all.

use std::cell::{Cell, OnceCell, RefCell};
use std::ffi::CString;
use std::os::fd::{FromRawFd, OwnedFd};
use std::rc::Rc;

use convoy_core::accelerator::{Allocation, Copy2d, Device, Direction, Dmabuf, Event, IpcKey};
use convoy_core::buffer::Buffer;
use convoy_core::datatype::Primitive;
use convoy_core::float::with_traps_disabled;
use convoy_core::op::Builtin;
use rustc_hash::FxHashMap;

use crate::driver::{Common, ContextName, Driver, Handle, PointerInfo, Status, flag, output};
use crate::framework::Shared;
use crate::ipc::IpcCache;
use crate::pools::Pools;
use crate::ptx::{self, Number};
use crate::vendor::Vendor;

pub struct Context {
    pub vendor: Vendor,
    pub driver: Rc<dyn Driver>,
    name: ContextName,
    /// For a context that has no id, the address and the buffer id of an allocation that goes with it.
    canary: OnceCell<(usize, u64)>,
    /// The highest buffer id that has been seen while the context was alive.
    newest_buffer: Cell<u64>,
    pub shared: Rc<Shared>,
    /// There is a stream for each [`Direction`].
    streams: [OnceCell<Handle>; 3],
    idle_events: RefCell<Vec<Handle>>,
    /// The kernels that have been asked for. One that the driver could not compile is `None`.
    kernels: RefCell<FxHashMap<(Builtin, Number), Option<Handle>>>,
    pub pools: Pools,
    pub ipc: IpcCache,
}

impl Context {
    pub fn new(
        vendor: Vendor,
        driver: Rc<dyn Driver>,
        name: ContextName,
        shared: Rc<Shared>,
    ) -> Rc<Self> {
        let context = Rc::new(Self {
            vendor,
            driver,
            name,
            canary: OnceCell::new(),
            newest_buffer: Cell::new(0),
            shared,
            streams: Default::default(),
            idle_events: RefCell::default(),
            kernels: RefCell::default(),
            pools: Pools::default(),
            ipc: IpcCache::default(),
        });
        // The driver may be shut down by the time that MPI's state is freed.
        std::mem::forget(context.clone());
        // SAFETY: the call gets a place for its result.
        let allocate = |api: &Common| output(|it| unsafe { (api.allocate)(it, 1) });
        if name.id.is_none()
            && let Ok(address) = context.try_with(allocate)
            && let Some(id) = context.buffer_id_at(address)
        {
            context.canary.get_or_init(|| (address, id));
        }
        context
    }

    fn buffer_id_at(&self, address: usize) -> Option<u64> {
        self.driver.pointer_info(address).ok()?.map(|info| info.buffer_id)
    }

    /// Whether an allocation that has this context's name is in this context, and not in a later one.
    pub fn is_alive_for(&self, allocation: &PointerInfo) -> bool {
        let is_known = allocation.buffer_id <= self.newest_buffer.get();
        self.newest_buffer.update(|newest| newest.max(allocation.buffer_id));
        is_known || self.canary.get().is_none_or(|&(at, id)| self.buffer_id_at(at) == Some(id))
    }

    /// Starts to copy one row. The driver refuses one that runs on into the next allocation, as the
    /// blocks of a datatype may, so that is copied in parts.
    ///
    /// # Safety
    /// As for [`Driver::start_copy`].
    unsafe fn start_row(
        &self,
        to: usize,
        from: usize,
        len: usize,
        stream: Handle,
    ) -> Result<(), Status> {
        // SAFETY: as the caller promises.
        let Err(refusal) = unsafe { self.driver.start_copy(to, from, len, stream) }.ok() else {
            return Ok(());
        };
        let end_of = |address| Some(self.driver.pointer_info(address).ok()??.addresses.end);
        let until_next = |start: usize| {
            end_of(start)
                .filter(|&end| end < start + len && end_of(end).is_some())
                .map(|end| end - start)
        };
        let first = [to, from].into_iter().filter_map(until_next).min().ok_or(refusal)?;
        // SAFETY: these are the same bytes.
        unsafe {
            self.start_row(to, from, first, stream)?;
            self.start_row(to + first, from + first, len - first, stream)
        }
    }

    /// Runs `work` with this context as the thread's current one.
    pub fn try_with<T>(
        &self,
        work: impl FnOnce(&Common) -> Result<T, Status>,
    ) -> Result<T, Status> {
        let previous = self.driver.enter(self.name.handle)?;
        let result = work(self.driver.common());
        self.driver.leave(previous);
        result
    }

    /// Works as [`Context::try_with`] does, and ends the job if that fails.
    fn with<T>(&self, doing: &str, work: impl FnOnce(&Common) -> Result<T, Status>) -> T {
        self.try_with(work).unwrap_or_else(|status| {
            self.shared.abort(&format!(
                "the GPU's driver cannot {doing}: {}. Check that the buffer's count and datatype fit \
                 its allocation, that it is not freed before the call has completed, and that no \
                 kernel of the program's has failed.",
                self.driver.describe(status)
            ))
        })
    }

    fn stream(&self, direction: Direction) -> Handle {
        // SAFETY: the call gets a place for its result.
        let create =
            |api: &Common| output(|it| unsafe { (api.create_stream)(it, flag::NON_BLOCKING) });
        *self.streams[direction as usize].get_or_init(|| self.with("make a stream", create))
    }

    fn kernel(&self, op: Builtin, scalar: Primitive) -> Option<(Handle, Number)> {
        let number = Number::of(op, scalar).filter(|_| self.shared.settings.kernels)?;
        let compile = || {
            let text = CString::new(ptx::module(op, number)?).ok()?;
            let compiled = with_traps_disabled(|| self.try_with(|_| self.driver.compile(&text)));
            if let Err(status) = compiled
                && status != Status::NOT_SUPPORTED
            {
                let message = format!(
                    "reductions of GPU buffers go by way of the host, since the driver cannot compile \
                     a kernel: {}",
                    self.driver.describe(status)
                );
                self.shared.warn("accelerator_kernel", &message);
            }
            compiled.ok()
        };
        let kernel = *self.kernels.borrow_mut().entry((op, number)).or_insert_with(compile);
        kernel.map(|kernel| (kernel, number))
    }
}

impl Device for Context {
    fn vendor(&self) -> u64 {
        self.vendor as u64
    }

    fn eager_limit(&self) -> usize {
        self.shared.settings.eager_limit
    }

    unsafe fn start_copy(&self, direction: Direction, copy: Copy2d) {
        let Copy2d { from, from_pitch, to, to_pitch, width, height } = copy;
        let (stream, counters) = (self.stream(direction), &self.shared.counters);
        if direction != Direction::BetweenDevices {
            counters.host_bytes.add((width * height) as u64);
        }
        // SAFETY: as the caller promises.
        self.with("copy a buffer", |_| unsafe {
            // The driver refuses a pitch that is past its limit, and rows in several allocations.
            if height > 1 && self.driver.start_copy_2d(copy, stream).ok().is_ok() {
                counters.copies.add(1);
                return Ok(());
            }
            counters.copies.add(height as u64);
            (0..height).try_for_each(|row| {
                self.start_row(to + row * to_pitch, from + row * from_pitch, width, stream)
            })
        });
    }

    fn synchronize(&self, direction: Direction) {
        let stream = self.stream(direction);
        self.shared.counters.waits.add(1);
        // SAFETY: the stream is this context's.
        self.with("finish a copy", |api| unsafe { (api.synchronize_stream)(stream) }.ok());
    }

    fn record_event(self: Rc<Self>, direction: Direction) -> Box<dyn Event> {
        let (stream, idle) = (self.stream(direction), self.idle_events.borrow_mut().pop());
        // SAFETY: the first call gets a place for its result, and both handles are this context's.
        let handle = self.with("record an event", |api| unsafe {
            let event =
                idle.map_or_else(|| output(|it| (api.create_event)(it, flag::DISABLE_TIMING)), Ok)?;
            (api.record_event)(event, stream).ok().map(|()| event)
        });
        Box::new(RecordedEvent { context: self, handle, has_happened: Cell::new(false) })
    }

    fn staging_buffer(self: Rc<Self>) -> Option<Buffer> {
        self.take_staging_buffer()
    }

    fn allocate(self: Rc<Self>, len: usize) -> Option<Allocation> {
        self.take_scratch(len)
    }

    fn uses_ipc(&self) -> bool {
        self.shared.settings.ipc && !self.ipc.has_failed_to_export()
    }

    fn export(&self, allocation: &Allocation, address: usize) -> Option<IpcKey> {
        self.ipc_key(allocation, address)
    }

    fn import(self: Rc<Self>, key: &IpcKey, len: usize) -> Option<Buffer> {
        self.map(key, len)
    }

    fn export_dmabuf(&self, allocation: &Allocation) -> Option<Dmabuf> {
        let api = self.driver.dmabuf_api().filter(|_| self.shared.settings.dmabuf)?;
        let (page, addresses) = (rustix::param::page_size(), &allocation.addresses);
        let address = addresses.start / page * page;
        let len = addresses.end.next_multiple_of(page) - address;
        // SAFETY: the call gets a place for its result.
        let export = |it| unsafe { (api.export)(it, address, len, flag::HANDLE_TYPE_DMABUF, 0) };
        let descriptor = self.try_with(|_| output(export)).ok()?;
        // SAFETY: the descriptor is new. Only the bytes of messages under way are copied.
        let (descriptor, memory) = unsafe {
            let allocation = Allocation { owner: None, ..allocation.clone() };
            (OwnedFd::from_raw_fd(descriptor), Buffer::on_device(allocation, address, len))
        };
        Some(Dmabuf {
            descriptor,
            address,
            memory,
            vendor: self.vendor(),
            ordinal: self.name.ordinal,
        })
    }

    fn dmabuf_cache_size(&self) -> usize {
        self.shared.settings.dmabuf_cache_size
    }

    fn has_kernel(&self, op: Builtin, scalar: Primitive) -> bool {
        self.kernel(op, scalar).is_some()
    }

    unsafe fn reduce(
        &self,
        op: Builtin,
        scalar: Primitive,
        [left, right, out]: [usize; 3],
        len: usize,
    ) {
        let (kernel, number) =
            self.kernel(op, scalar).expect("the caller has asked for the kernel");
        let (arguments, stream) =
            ([left, right, out, len / number.bytes], self.stream(Direction::BetweenDevices));
        // SAFETY: as the caller promises.
        let launch = |_: &Common| unsafe { self.driver.launch(kernel, arguments, stream) }.ok();
        self.with("reduce a buffer", launch);
        self.shared.counters.reductions.add(1);
        self.synchronize(Direction::BetweenDevices);
    }
}

struct RecordedEvent {
    context: Rc<Context>,
    handle: Handle,
    has_happened: Cell<bool>,
}

impl Event for RecordedEvent {
    fn has_happened(&self) -> bool {
        // SAFETY: the event is this context's.
        let query = |api: &Common| match unsafe { (api.query_event)(self.handle) } {
            Status::NOT_READY => Ok(false),
            status => status.ok().map(|()| true),
        };
        self.has_happened.set(self.context.with("finish a copy", query));
        self.has_happened.get()
    }
}

impl Drop for RecordedEvent {
    fn drop(&mut self) {
        if !self.has_happened.get() {
            self.context.shared.counters.waits.add(1);
            // SAFETY: the event is this context's. If the driver has failed, it copies nothing more.
            let _ =
                self.context.try_with(|api| unsafe { (api.synchronize_event)(self.handle) }.ok());
        }
        self.context.idle_events.borrow_mut().push(self.handle);
    }
}
