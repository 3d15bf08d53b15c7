//! The component `cuda`, on NVIDIA's driver API.

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_int, c_uint};
use std::ptr;

use convoy_core::accelerator::Copy2d;
use convoy_core::loader::Library;
use rustc_hash::FxHashMap;

use crate::driver::{
    Common, ContextName, DmabufApi, Driver, Handle, PointerInfo, Status, ThreadState, functions,
    output,
};
use crate::ptx;

functions! {
    Api {
        error_name(Status, *mut *const c_char) = c"cuGetErrorName";
        device_attribute(*mut c_int, c_uint, c_int) = c"cuDeviceGetAttribute";
        pointer_attributes(c_uint, *const Attribute, *const *mut u64, usize) = c"cuPointerGetAttributes";
        set_pointer_attribute(*const c_uint, Attribute, usize) = c"cuPointerSetAttribute";
        retain_primary_context(*mut Handle, c_int) = c"cuDevicePrimaryCtxRetain";
        push_context(Handle) = c"cuCtxPushCurrent_v2";
        pop_context(*mut Handle) = c"cuCtxPopCurrent_v2";
        copy(usize, usize, usize, Handle) = c"cuMemcpyAsync";
        copy_2d(*const Memcpy2d, Handle) = c"cuMemcpy2DAsync_v2";
        load_module(*mut Handle, *const c_char) = c"cuModuleLoadData";
        function(*mut Handle, Handle, *const c_char) = c"cuModuleGetFunction";
        launch(
            Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Handle,
            *const *const usize, usize
        ) = c"cuLaunchKernel";
    }
}

functions! {
    SinceVersion12 {
        context_id(Handle, *mut u64) = c"cuCtxGetId";
    }
}

functions! {
    ContextFlags {
        get(*mut c_uint) = c"cuCtxGetFlags";
        set(c_uint) = c"cuCtxSetFlags";
    }
}

/// `CUpointer_attribute`
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Attribute {
    Context = 1,
    MemoryType = 2,
    SyncMemops = 6,
    BufferId = 7,
    IsManaged = 8,
    DeviceOrdinal = 9,
    IsIpcCapable = 10,
    RangeStart = 11,
    RangeSize = 12,
}

const MEMORY_TYPE_DEVICE: u64 = 2;
const MEMORY_TYPE_UNIFIED: c_uint = 4;

/// The errors of a driver that has no memory to give out: it is not initialised, is shut down, is
/// the toolkit's stub, or has no context. An old one also calls a host address invalid.
const MEANS_HOST: [Status; 5] =
    [Status(3), Status(4), Status(34), Status(201), Status::INVALID_VALUE];

/// `CUDA_MEMCPY2D`
#[repr(C)]
pub struct Memcpy2d {
    from: Side,
    to: Side,
    width: usize,
    height: usize,
}

#[derive(Default)]
#[repr(C)]
struct Side {
    x: usize,
    y: usize,
    memory_type: c_uint,
    host: usize,
    device: usize,
    array: Handle,
    pitch: usize,
}

pub struct Cuda {
    common: Common,
    api: Api,
    dmabuf_api: Option<DmabufApi>,
    since_version_12: Option<SinceVersion12>,
    context_flags: Option<ContextFlags>,
    /// Each device's primary context is kept here under the device's ordinal.
    primary_contexts: RefCell<FxHashMap<c_int, Handle>>,
    _library: Library,
}

impl Cuda {
    pub fn bind(library: Library) -> Result<Self, &'static str> {
        Ok(Self {
            common: Common::bind(&library, 0)?,
            api: Api::bind(&library, 0)?,
            dmabuf_api: DmabufApi::bind(&library, 0).ok(),
            since_version_12: SinceVersion12::bind(&library, 0).ok(),
            context_flags: ContextFlags::bind(&library, 0).ok(),
            primary_contexts: RefCell::default(),
            _library: library,
        })
    }

    fn attributes<const N: usize>(
        &self,
        names: [Attribute; N],
        address: usize,
    ) -> Result<[u64; N], Status> {
        // The driver stores only the low bytes of an attribute that is narrower.
        const { assert!(cfg!(target_endian = "little")) };
        let mut values = [0; N];
        let places = values.each_mut().map(ptr::from_mut);
        // SAFETY: there is a place of 8 bytes for each attribute, and none is wider.
        let status = unsafe {
            (self.api.pointer_attributes)(N as c_uint, names.as_ptr(), places.as_ptr(), address)
        };
        status.ok().map(|()| values)
    }

    fn primary_context(&self, ordinal: c_int) -> Result<Handle, Status> {
        if let Some(&context) = self.primary_contexts.borrow().get(&ordinal) {
            return Ok(context);
        }
        // SAFETY: each call gets a place for its result.
        let context = unsafe {
            let device = output(|it| (self.common.device)(it, ordinal))?;
            output(|it| (self.api.retain_primary_context)(it, device))?
        };
        // Memory of no context refuses `SyncMemops`, and from CUDA 12.1 on this flag does the same.
        if let Some(api) = &self.context_flags {
            const SYNC_MEMOPS: c_uint = 0x80;
            let previous = self.enter(context)?;
            // SAFETY: the first call gets a place for its result, and the second takes no pointer.
            let _ =
                unsafe { output(|it| (api.get)(it)).map(|flags| (api.set)(flags | SYNC_MEMOPS)) };
            self.leave(previous);
        }
        self.primary_contexts.borrow_mut().insert(ordinal, context);
        Ok(context)
    }
}

impl Driver for Cuda {
    fn common(&self) -> &Common {
        &self.common
    }

    fn dmabuf_api(&self) -> Option<&DmabufApi> {
        self.dmabuf_api.as_ref()
    }

    fn exports_dmabufs(&self, device: c_int) -> bool {
        const DMA_BUF_SUPPORTED: c_uint = 124;
        // SAFETY: the call gets a place for its result.
        output(|it| unsafe { (self.api.device_attribute)(it, DMA_BUF_SUPPORTED, device) }) == Ok(1)
    }

    fn error_name(&self, status: Status) -> Option<&'static CStr> {
        let mut name = ptr::null();
        // SAFETY: on success the driver has stored a constant string.
        unsafe { (self.api.error_name)(status, &mut name).ok().ok().map(|()| CStr::from_ptr(name)) }
    }

    fn pointer_info(&self, address: usize) -> Result<Option<PointerInfo>, Status> {
        use Attribute::*;
        let [memory_type, is_managed] = match self.attributes([MemoryType, IsManaged], address) {
            Err(status) if MEANS_HOST.contains(&status) => return Ok(None),
            values => values?,
        };
        if memory_type != MEMORY_TYPE_DEVICE && is_managed == 0 {
            return Ok(None);
        }
        let names =
            [Context, DeviceOrdinal, SyncMemops, BufferId, IsIpcCapable, RangeStart, RangeSize];
        let [context, ordinal, is_synchronous, id, is_ipc_capable, start, size] =
            self.attributes(names, address)?;
        // Memory from a pool or from `cuMemCreate` belongs to no context.
        let handle =
            if context == 0 { self.primary_context(ordinal as c_int)? } else { context as Handle };
        // Without this, the program's `cudaMemcpy` may return before its bytes are in the buffer.
        if is_synchronous == 0 && context != 0 {
            let previous = self.enter(handle)?;
            // SAFETY: the attribute's value is an unsigned integer.
            let _ = unsafe { (self.api.set_pointer_attribute)(&1, SyncMemops, address) };
            self.leave(previous);
        }
        // SAFETY: the call gets a place for its result.
        let context_id =
            |api: &SinceVersion12| output(|it| unsafe { (api.context_id)(handle, it) });
        Ok(Some(PointerInfo {
            context: ContextName {
                handle,
                id: self.since_version_12.as_ref().map(context_id).transpose()?,
                ordinal: ordinal as u32,
            },
            addresses: start as usize..(start + size) as usize,
            buffer_id: id,
            is_ipc_capable: is_ipc_capable != 0 && is_managed == 0,
        }))
    }

    fn enter(&self, context: Handle) -> Result<ThreadState, Status> {
        // SAFETY: the program keeps a context for as long as MPI uses its memory.
        unsafe { (self.api.push_context)(context) }.ok().map(|()| ThreadState::default())
    }

    fn leave(&self, _previous: ThreadState) {
        // SAFETY: the call gets a place for its result. It cannot fail after a push.
        let _ = output(|it| unsafe { (self.api.pop_context)(it) });
    }

    unsafe fn start_copy(&self, to: usize, from: usize, len: usize, stream: Handle) -> Status {
        // SAFETY: as the caller promises.
        unsafe { (self.api.copy)(to, from, len, stream) }
    }

    unsafe fn start_copy_2d(&self, copy: Copy2d, stream: Handle) -> Status {
        let side = |device, pitch| Side {
            memory_type: MEMORY_TYPE_UNIFIED,
            device,
            pitch,
            ..Side::default()
        };
        let (from, to) = (side(copy.from, copy.from_pitch), side(copy.to, copy.to_pitch));
        // SAFETY: as the caller promises.
        unsafe {
            (self.api.copy_2d)(
                &Memcpy2d { from, to, width: copy.width, height: copy.height },
                stream,
            )
        }
    }

    fn compile(&self, text: &CStr) -> Result<Handle, Status> {
        // SAFETY: each call gets a place for its result, and a string with its terminator.
        unsafe {
            let module = output(|it| (self.api.load_module)(it, text.as_ptr()))?;
            output(|it| (self.api.function)(it, module, ptx::ENTRY.as_ptr()))
        }
    }

    unsafe fn launch(&self, kernel: Handle, arguments: [usize; 4], stream: Handle) -> Status {
        const THREADS_PER_BLOCK: usize = 256;
        /// This many blocks fill the largest GPU several times, and each thread loops over the rest.
        const MAX_BLOCKS: usize = 4096;
        let [.., count] = arguments;
        let blocks = count.div_ceil(THREADS_PER_BLOCK).min(MAX_BLOCKS) as c_uint;
        let (threads, places) =
            (THREADS_PER_BLOCK as c_uint, arguments.each_ref().map(ptr::from_ref));
        // SAFETY: as the caller promises. The driver copies the arguments before it returns.
        unsafe {
            (self.api.launch)(kernel, blocks, 1, 1, threads, 1, 1, 0, stream, places.as_ptr(), 0)
        }
    }
}
