//! The component `rocm`, on AMD's HIP runtime.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr::NonNull;

use convoy_core::accelerator::Copy2d;
use convoy_core::loader::Library;

use crate::driver::{
    Common, ContextName, DmabufApi, Driver, Handle, PointerInfo, Status, ThreadState, functions,
    output,
};

functions! {
    Api {
        version(*mut c_int) = c"hipRuntimeGetVersion";
        last_error() = c"hipPeekAtLastError";
        take_last_error() = c"hipGetLastError";
        pointer_attributes(*mut PointerAttributes, usize) = c"hipPointerGetAttributes";
        pointer_attribute(*mut u64, c_uint, usize) = c"hipPointerGetAttribute";
        address_range(*mut usize, *mut usize, usize) = c"hipMemGetAddressRange";
        current_device(*mut c_int) = c"hipGetDevice";
        set_device(c_int) = c"hipSetDevice";
        copy(usize, usize, usize, c_uint, Handle) = c"hipMemcpyAsync";
        copy_2d(usize, usize, usize, usize, usize, usize, c_uint, Handle) = c"hipMemcpy2DAsync";
    }
}

type ErrorName = unsafe extern "C" fn(Status) -> *const c_char;

/// `hipPointerAttribute_t`
#[derive(Default)]
#[repr(C)]
pub struct PointerAttributes {
    memory_type: c_uint,
    device: c_int,
    _addresses: [usize; 2],
    is_managed: c_int,
    _flags: c_uint,
}

const ATTRIBUTE_BUFFER_ID: c_uint = 7;
/// The runtime infers the direction of such a copy from its addresses.
const MEMCPY_DEFAULT: c_uint = 4;
const VERSION_6: c_int = 60_000_000;

pub struct Rocm {
    common: Common,
    api: Api,
    dmabuf_api: Option<DmabufApi>,
    error_name: ErrorName,
    _library: Library,
}

impl Rocm {
    pub fn bind(library: Library) -> Result<Self, &'static str> {
        let error_name = library.symbol(c"hipGetErrorName").ok_or("hipGetErrorName")?;
        Ok(Self {
            common: Common::bind(&library, 1)?,
            api: Api::bind(&library, 0)?,
            dmabuf_api: DmabufApi::bind(&library, 1).ok(),
            // SAFETY: HIP's header gives the function this signature.
            error_name: unsafe { std::mem::transmute::<NonNull<c_void>, ErrorName>(error_name) },
            _library: library,
        })
    }

    fn has_error(&self) -> bool {
        // SAFETY: it takes no argument.
        unsafe { (self.api.last_error)() }.ok().is_err()
    }

    /// Keeps the program from finding an error of Convoy's, and from losing its own.
    fn clear_error_unless(&self, had_error: bool) {
        if !had_error {
            // SAFETY: it takes no argument.
            let _ = unsafe { (self.api.take_last_error)() };
        }
    }

    fn query(&self, address: usize) -> Result<Option<PointerInfo>, Status> {
        let api = &self.api;
        // SAFETY: each call gets places for its results.
        unsafe {
            let attributes = match output(|it| (api.pointer_attributes)(it, address)) {
                // Before version 6 a host address is an error.
                Err(Status::INVALID_VALUE | Status::NO_DEVICE) => return Ok(None),
                attributes => attributes?,
            };
            // Version 6 renumbered the memory types.
            let device_type = if output(|it| (api.version)(it))? >= VERSION_6 { 2 } else { 1 };
            let (device, is_managed) = (attributes.device, attributes.is_managed != 0);
            if attributes.memory_type != device_type && !is_managed {
                return Ok(None);
            }
            let mut size = 0;
            let start = output(|it| (api.address_range)(it, &mut size, address))?;
            let id = output(|it| (api.pointer_attribute)(it, ATTRIBUTE_BUFFER_ID, address)).ok();
            Ok(Some(PointerInfo {
                context: ContextName { handle: device as Handle, id: None, ordinal: device as u32 },
                addresses: start..start + size,
                buffer_id: id.unwrap_or(0),
                is_ipc_capable: id.is_some() && !is_managed,
            }))
        }
    }
}

impl Driver for Rocm {
    fn common(&self) -> &Common {
        &self.common
    }

    fn dmabuf_api(&self) -> Option<&DmabufApi> {
        self.dmabuf_api.as_ref()
    }

    fn error_name(&self, status: Status) -> Option<&'static CStr> {
        // SAFETY: the runtime returns a constant string for any value.
        Some(unsafe { CStr::from_ptr((self.error_name)(status)) })
    }

    fn pointer_info(&self, address: usize) -> Result<Option<PointerInfo>, Status> {
        let had_error = self.has_error();
        let info = self.query(address);
        self.clear_error_unless(had_error);
        info
    }

    fn enter(&self, device: Handle) -> Result<ThreadState, Status> {
        let had_error = self.has_error();
        // SAFETY: the first call gets a place for its result, and the second takes no pointer.
        unsafe {
            let context = output(|it| (self.api.current_device)(it))? as Handle;
            (self.api.set_device)(device as c_int).ok().map(|()| ThreadState { context, had_error })
        }
    }

    fn leave(&self, previous: ThreadState) {
        // SAFETY: it takes no pointer. It cannot fail for a device that was current.
        let _ = unsafe { (self.api.set_device)(previous.context as c_int) };
        self.clear_error_unless(previous.had_error);
    }

    unsafe fn start_copy(&self, to: usize, from: usize, len: usize, stream: Handle) -> Status {
        // SAFETY: as the caller promises.
        unsafe { (self.api.copy)(to, from, len, MEMCPY_DEFAULT, stream) }
    }

    unsafe fn start_copy_2d(&self, copy: Copy2d, stream: Handle) -> Status {
        let Copy2d { from, from_pitch, to, to_pitch, width, height } = copy;
        // SAFETY: as the caller promises.
        unsafe {
            (self.api.copy_2d)(
                to,
                to_pitch,
                from,
                from_pitch,
                width,
                height,
                MEMCPY_DEFAULT,
                stream,
            )
        }
    }
}
