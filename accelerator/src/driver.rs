//! What the components have in common. CUDA's driver API and HIP differ in little but names.

use std::ffi::{CStr, c_char, c_int, c_uint};
use std::ops::Range;

use convoy_core::accelerator::Copy2d;

/// A context, a stream, an event, a module or a kernel.
pub type Handle = usize;

/// A `CUresult` or a `hipError_t`. The two agree on the values here.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
#[must_use]
pub struct Status(pub c_int);

impl Status {
    pub const INVALID_VALUE: Self = Self(1);
    pub const OUT_OF_MEMORY: Self = Self(2);
    pub const NO_DEVICE: Self = Self(100);
    pub const NOT_READY: Self = Self(600);
    pub const NOT_SUPPORTED: Self = Self(801);

    pub fn ok(self) -> Result<(), Self> {
        if self.0 == 0 { Ok(()) } else { Err(self) }
    }
}

/// Returns what a call stores through its pointer.
pub fn output<T: Default>(call: impl FnOnce(*mut T) -> Status) -> Result<T, Status> {
    let mut value = T::default();
    call(&raw mut value).ok().map(|()| value)
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct IpcHandle(pub [u8; 64]);

impl Default for IpcHandle {
    fn default() -> Self {
        Self([0; 64])
    }
}

/// Declares a table of a driver's functions, each of which returns a [`Status`].
macro_rules! functions {
    ($table:ident { $($field:ident($($argument:ty),*) = $($name:literal)|+;)+ }) => {
        pub struct $table {
            $(pub $field: unsafe extern "C" fn($($argument),*) -> $crate::driver::Status,)+
        }

        impl $table {
            /// Takes the name in this `column` of each row, and fails with one that is missing.
            pub fn bind(
                library: &convoy_core::loader::Library,
                column: usize,
            ) -> Result<Self, &'static str> {
                Ok(Self {$($field: {
                    let name = [$($name),+][column];
                    let address = library.symbol(name).ok_or(name.to_str().unwrap_or_default())?;
                    // SAFETY: the vendor's header gives the function this signature.
                    unsafe {
                        std::mem::transmute::<
                            std::ptr::NonNull<std::ffi::c_void>,
                            unsafe extern "C" fn($($argument),*) -> $crate::driver::Status,
                        >(address)
                    }
                },)+})
            }
        }
    };
}
pub(crate) use functions;

functions! {
    Common {
        init(c_uint) = c"cuInit" | c"hipInit";
        device_count(*mut c_int) = c"cuDeviceGetCount" | c"hipGetDeviceCount";
        device(*mut c_int, c_int) = c"cuDeviceGet" | c"hipDeviceGet";
        device_name(*mut c_char, c_int, c_int) = c"cuDeviceGetName" | c"hipDeviceGetName";
        pci_address(*mut c_char, c_int, c_int) = c"cuDeviceGetPCIBusId" | c"hipDeviceGetPCIBusId";
        create_stream(*mut Handle, c_uint) = c"cuStreamCreate" | c"hipStreamCreateWithFlags";
        synchronize_stream(Handle) = c"cuStreamSynchronize" | c"hipStreamSynchronize";
        create_event(*mut Handle, c_uint) = c"cuEventCreate" | c"hipEventCreateWithFlags";
        record_event(Handle, Handle) = c"cuEventRecord" | c"hipEventRecord";
        query_event(Handle) = c"cuEventQuery" | c"hipEventQuery";
        synchronize_event(Handle) = c"cuEventSynchronize" | c"hipEventSynchronize";
        allocate(*mut usize, usize) = c"cuMemAlloc_v2" | c"hipMalloc";
        free(usize) = c"cuMemFree_v2" | c"hipFree";
        pin(*mut u8, usize, c_uint) = c"cuMemHostRegister_v2" | c"hipHostRegister";
        ipc_handle(*mut IpcHandle, usize) = c"cuIpcGetMemHandle" | c"hipIpcGetMemHandle";
        open_ipc(*mut usize, IpcHandle, c_uint) = c"cuIpcOpenMemHandle_v2" | c"hipIpcOpenMemHandle";
        close_ipc(usize) = c"cuIpcCloseMemHandle" | c"hipIpcCloseMemHandle";
    }
}

functions! {
    DmabufApi {
        export(*mut c_int, usize, usize, c_uint, u64) =
            c"cuMemGetHandleForAddressRange" | c"hipMemGetHandleForAddressRange";
    }
}

/// The flags of those functions, which are the same for both vendors.
pub mod flag {
    /// The stream does not wait for the program's default stream.
    pub const NON_BLOCKING: u32 = 1;
    pub const DISABLE_TIMING: u32 = 2;
    /// The memory counts as pinned in every context.
    pub const PORTABLE: u32 = 1;
    pub const LAZY_ENABLE_PEER_ACCESS: u32 = 1;
    pub const HANDLE_TYPE_DMABUF: u32 = 1;
}

/// One of the program's contexts. HIP has one for each device.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ContextName {
    pub handle: Handle,
    /// This tells a context from an earlier one that had the same handle. Only CUDA 12 and later give one.
    pub id: Option<u64>,
    /// The number of the context's GPU, among those that the process sees.
    pub ordinal: u32,
}

/// What a driver knows of the allocation that holds some address.
pub struct PointerInfo {
    pub context: ContextName,
    pub addresses: Range<usize>,
    /// Later allocations have higher ids. It is 0 if the driver gives none.
    pub buffer_id: u64,
    pub is_ipc_capable: bool,
}

impl PointerInfo {
    pub fn ipc_id(&self) -> Option<u64> {
        self.is_ipc_capable.then_some(self.buffer_id)
    }
}

/// What a thread had before it entered a context.
#[derive(Default)]
pub struct ThreadState {
    pub context: Handle,
    /// HIP keeps each thread's last error for the program to ask for.
    pub had_error: bool,
}

#[derive(Clone, Debug)]
pub struct Gpu {
    pub name: String,
    /// The name of the GPU's folder in `/sys/bus/pci/devices`.
    pub pci_address: String,
    pub exports_dmabufs: bool,
}

pub trait Driver {
    fn common(&self) -> &Common;

    /// There is none before CUDA 11.7 and ROCm 7.
    fn dmabuf_api(&self) -> Option<&DmabufApi>;

    fn exports_dmabufs(&self, _device: c_int) -> bool {
        self.dmabuf_api().is_some()
    }

    fn error_name(&self, status: Status) -> Option<&'static CStr>;

    /// Returns `None` for the host's memory, pinned or not.
    fn pointer_info(&self, address: usize) -> Result<Option<PointerInfo>, Status>;

    /// Makes a context the thread's current one, and returns what [`Driver::leave`] needs to undo that.
    fn enter(&self, context: Handle) -> Result<ThreadState, Status>;

    fn leave(&self, previous: ThreadState);

    /// # Safety
    /// Both sides stay valid until the copy has ended.
    unsafe fn start_copy(&self, to: usize, from: usize, len: usize, stream: Handle) -> Status;

    /// # Safety
    /// As for [`Driver::start_copy`].
    unsafe fn start_copy_2d(&self, copy: Copy2d, stream: Handle) -> Status;

    /// Has the driver compile a kernel of [`ptx`](crate::ptx) for the current context.
    fn compile(&self, _ptx: &CStr) -> Result<Handle, Status> {
        Err(Status::NOT_SUPPORTED)
    }

    /// # Safety
    /// The arguments are valid for the kernel until it has ended.
    unsafe fn launch(&self, _kernel: Handle, _arguments: [usize; 4], _stream: Handle) -> Status {
        Status::NOT_SUPPORTED
    }
}

impl dyn Driver {
    pub fn describe(&self, status: Status) -> String {
        let name = self.error_name(status).map(CStr::to_string_lossy);
        name.map_or_else(|| format!("error {}", status.0), String::from)
    }

    pub fn gpus(&self) -> Result<Vec<Gpu>, Status> {
        let api = self.common();
        // SAFETY: each call gets a place for its result, of the length that it is told.
        unsafe {
            let text = |get: unsafe extern "C" fn(_, _, _) -> Status, device| {
                let mut text = [0 as c_char; 256];
                get(text.as_mut_ptr(), text.len() as c_int - 1, device).ok()?;
                Ok(CStr::from_ptr(text.as_ptr()).to_string_lossy().into_owned())
            };
            let describe = |ordinal| {
                let device = output(|it| (api.device)(it, ordinal))?;
                let pci_address = text(api.pci_address, device)?.to_lowercase();
                let exports_dmabufs = self.exports_dmabufs(device);
                Ok(Gpu { name: text(api.device_name, device)?, pci_address, exports_dmabufs })
            };
            match (api.init)(0).ok().and_then(|()| output(|it| (api.device_count)(it))) {
                Err(Status::NO_DEVICE) => Ok(Vec::new()),
                count => (0..count?).map(describe).collect(),
            }
        }
    }
}
