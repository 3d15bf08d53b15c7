//! Owning wrappers for the objects of libibverbs. Each object keeps alive those that it was made
//! from.

mod completion;
mod queue;
mod work;

use std::ffi::{CStr, c_char, c_int};
use std::io;
use std::mem::{MaybeUninit, zeroed};
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

pub use completion::{Completion, CompletionQueue};
use convoy_plugin::Dmabuf;
pub use queue::{AddressHandle, QueuePair, SharedReceiveQueue};
use rdma_sys::*;
pub use work::{RdmaDirection, WorkRequest};

unsafe extern "C" {
    /// The function behind the inline `ibv_query_gid_ex`. rdma-sys declares neither of them.
    fn _ibv_query_gid_ex(
        context: *mut ibv_context,
        port: u32,
        index: u32,
        entry: *mut ibv_gid_entry,
        flags: u32,
        size: usize,
    ) -> c_int;

    /// The function behind the macro `ibv_reg_mr`, when that is given optional flags.
    fn ibv_reg_mr_iova2(
        domain: *mut ibv_pd,
        start: usize,
        len: usize,
        iova: u64,
        access: u32,
    ) -> *mut ibv_mr;
}

/// Marks types as `Send` and `Sync`, since libibverbs locks its objects itself.
macro_rules! thread_safe {
    ($($type:ty),+) => {$(
        // SAFETY: every verb may be called from any thread.
        unsafe impl Send for $type {}
        // SAFETY: as above.
        unsafe impl Sync for $type {}
    )+};
}
thread_safe!(Device, AddressHandle, Registration, CompletionQueue, QueuePair, SharedReceiveQueue);

fn non_null<T>(object: *mut T) -> io::Result<*mut T> {
    if object.is_null() { Err(io::Error::last_os_error()) } else { Ok(object) }
}

fn check_status(code: c_int) -> io::Result<()> {
    match code {
        0 => Ok(()),
        ..0 => Err(io::Error::last_os_error()),
        _ => Err(io::Error::from_raw_os_error(code)),
    }
}

unsafe fn string_from_c(text: *const c_char) -> String {
    // SAFETY: the caller passes a string of libibverbs.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into()
}

/// Calls `ibv_fork_init` on kernels that need it. There, a `fork` could otherwise leave the
/// registered pages to the child, and give this process copies.
pub fn prepare_for_fork() -> io::Result<()> {
    // SAFETY: neither call has a precondition.
    check_status(unsafe {
        if ibv_is_fork_initialized() == IBV_FORK_DISABLED { ibv_fork_init() } else { 0 }
    })
}

fn for_each_device(mut visit: impl FnMut(String, *mut ibv_device)) {
    let mut count = 0;
    // SAFETY: the list has `count` devices, and is freed after their last use.
    unsafe {
        let Ok(list) = non_null(ibv_get_device_list(&mut count)) else { return };
        for &device in std::slice::from_raw_parts(list, count as usize) {
            visit(string_from_c(ibv_get_device_name(device)), device);
        }
        ibv_free_device_list(list);
    }
}

pub fn device_names() -> Vec<String> {
    let mut names = Vec::new();
    for_each_device(|name, _| names.push(name));
    names.sort();
    names
}

pub struct Gid {
    pub index: u8,
    pub bytes: [u8; 16],
    pub kind: u32,
}

pub enum AsyncEvent {
    /// An error of one queue pair, or else of the whole device.
    Error { description: String, queue_pair: Option<u32> },
    /// A queue pair in the error state will take no more from its shared receive queue.
    LastReceive { queue_pair: u32 },
}

/// A device context and its protection domain.
pub struct Device {
    pub name: String,
    pub attributes: ibv_device_attr,
    context: *mut ibv_context,
    domain: *mut ibv_pd,
}

impl Device {
    pub fn open(name: &str) -> io::Result<Arc<Self>> {
        let mut context = Err(io::ErrorKind::NotFound.into());
        // SAFETY: the device is in a live list, and the attributes are plain data.
        unsafe {
            for_each_device(|other, device| {
                if other == name {
                    context = non_null(ibv_open_device(device));
                }
            });
            let mut device = Self {
                name: name.into(),
                attributes: zeroed(),
                context: context?,
                domain: zeroed(),
            };
            check_status(ibv_query_device(device.context, &mut device.attributes))?;
            device.domain = non_null(ibv_alloc_pd(device.context))?;
            rustix::io::ioctl_fionbio(device.async_event_fd(), true)?;
            Ok(Arc::new(device))
        }
    }

    /// Returns the highest retry count that is finite. Soft-RoCE retries without limit if the count
    /// is 7.
    pub fn max_retry_count(&self) -> u8 {
        const SOFT_ROCE_VENDORS: [u32; 2] = [0, 0xff_ffff];
        if SOFT_ROCE_VENDORS.contains(&self.attributes.vendor_id) { 6 } else { 7 }
    }

    /// Whether the device has InfiniBand's transport. RoCE has it too, and iWARP and EFA do not.
    pub fn has_infiniband_transport(&self) -> bool {
        // SAFETY: a context keeps its device.
        unsafe { (*(*self.context).device).transport_type == ibv_transport_type::IBV_TRANSPORT_IB }
    }

    pub fn has_atomics(&self) -> bool {
        self.attributes.atomic_cap != ibv_atomic_cap::IBV_ATOMIC_NONE
    }

    pub fn query_port(&self, number: u8) -> io::Result<ibv_port_attr> {
        // SAFETY: the attributes are plain data, of which the call fills a prefix.
        unsafe {
            let mut attributes: ibv_port_attr = zeroed();
            check_status(ibv_query_port(self.context, number, (&raw mut attributes).cast()))?;
            Ok(attributes)
        }
    }

    /// Returns an entry of a port's GID table, or `None` if that entry is empty.
    pub fn query_gid(&self, port: u8, index: u8) -> Option<Gid> {
        // SAFETY: the entry is plain data of the size that is given.
        unsafe {
            let (mut entry, size) = (zeroed(), size_of::<ibv_gid_entry>());
            let code =
                _ibv_query_gid_ex(self.context, port.into(), index.into(), &mut entry, 0, size);
            (code == 0).then_some(Gid { index, bytes: entry.gid.raw, kind: entry.gid_type })
        }
    }

    pub fn query_pkey(&self, port: u8, index: u16) -> Option<u16> {
        let mut pkey = 0;
        // SAFETY: the context is open.
        let code = unsafe { ibv_query_pkey(self.context, port, index.into(), &mut pkey) };
        (code == 0).then(|| u16::from_be(pkey))
    }

    pub fn async_event_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the context keeps it open.
        unsafe { BorrowedFd::borrow_raw((*self.context).async_fd) }
    }

    /// Acknowledges pending asynchronous events until one matters, and returns that. A port
    /// that goes down is no error, since it may be back before any queue pair has given up.
    pub fn next_async_event(&self) -> Option<AsyncEvent> {
        use ibv_event_type::*;
        let mut storage = MaybeUninit::<ibv_async_event>::zeroed();
        let event = storage.as_mut_ptr();
        // SAFETY: the code is read as an integer, since it may be none of the enumeration's. It
        // says which field of the union is set, and its object lives until the acknowledgement.
        unsafe {
            while ibv_get_async_event(self.context, event) == 0 {
                let code = (&raw const (*event).event_type).cast::<u32>().read();
                let find_code_in =
                    |kinds: [ibv_event_type; 3]| kinds.into_iter().find(|&it| it as u32 == code);
                let queue_pair_error = find_code_in([
                    IBV_EVENT_QP_FATAL,
                    IBV_EVENT_QP_REQ_ERR,
                    IBV_EVENT_QP_ACCESS_ERR,
                ]);
                let device_error =
                    find_code_in([IBV_EVENT_DEVICE_FATAL, IBV_EVENT_CQ_ERR, IBV_EVENT_SRQ_ERR]);
                let is_last_receive = code == IBV_EVENT_QP_LAST_WQE_REACHED as u32;
                let queue_pair = (is_last_receive || queue_pair_error.is_some())
                    .then(|| (*(*event).element.qp).qp_num);
                ibv_ack_async_event(event);
                if let Some(queue_pair) = queue_pair.filter(|_| is_last_receive) {
                    return Some(AsyncEvent::LastReceive { queue_pair });
                }
                if let Some(kind) = queue_pair_error.or(device_error) {
                    return Some(AsyncEvent::Error {
                        description: string_from_c(ibv_event_type_str(kind)),
                        queue_pair,
                    });
                }
            }
        }
        None
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: all that was made from the device has gone.
        unsafe {
            if !self.domain.is_null() {
                ibv_dealloc_pd(self.domain);
            }
            ibv_close_device(self.context);
        }
    }
}

pub mod access {
    use rdma_sys::ibv_access_flags as flags;

    pub const LOCAL_WRITE: u32 = flags::IBV_ACCESS_LOCAL_WRITE.0;
    pub const REMOTE_READ: u32 = flags::IBV_ACCESS_REMOTE_READ.0;
    pub const REMOTE_WRITE: u32 = flags::IBV_ACCESS_REMOTE_WRITE.0;
    pub const REMOTE_ATOMIC: u32 = flags::IBV_ACCESS_REMOTE_ATOMIC.0;
    /// A kernel or a device that lacks this ignores it. rdma-sys does not name it.
    pub const RELAXED_ORDERING: u32 = 1 << 20;
}

/// A memory region, which pins its pages.
pub struct Registration {
    raw: *mut ibv_mr,
    pub local_key: u32,
    pub remote_key: u32,
    _device: Arc<Device>,
}

impl Registration {
    pub fn new(device: &Arc<Device>, range: Range<usize>, access: u32) -> io::Result<Self> {
        let (start, len) = (range.start, range.len());
        // SAFETY: the kernel checks the range, and no byte of it is touched.
        unsafe {
            Self::own(device, ibv_reg_mr_iova2(device.domain, start, len, start as u64, access))
        }
    }

    /// The function is looked up by name, since rdma-core has it only from version 34 on.
    pub fn of_dmabuf(device: &Arc<Device>, dmabuf: &Dmabuf, access: u32) -> io::Result<Self> {
        type Register =
            unsafe extern "C" fn(*mut ibv_pd, u64, usize, u64, c_int, u32) -> *mut ibv_mr;
        let &Dmabuf { base, len, descriptor, .. } = dmabuf;
        // SAFETY: the signature is that of verbs.h, and the kernel checks the descriptor.
        unsafe {
            let symbol = libc::dlsym(libc::RTLD_DEFAULT, c"ibv_reg_dmabuf_mr".as_ptr());
            let register = std::mem::transmute::<*mut libc::c_void, Option<Register>>(symbol);
            let register = register.ok_or(io::ErrorKind::Unsupported)?;
            Self::own(device, register(device.domain, 0, len, base as u64, descriptor, access))
        }
    }

    /// # Safety
    /// `raw` is what a call has just returned for this device.
    unsafe fn own(device: &Arc<Device>, raw: *mut ibv_mr) -> io::Result<Self> {
        let raw = non_null(raw)?;
        // SAFETY: the call has succeeded.
        let ibv_mr { lkey: local_key, rkey: remote_key, .. } = unsafe { *raw };
        Ok(Self { raw, local_key, remote_key, _device: device.clone() })
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: this value owns the memory region.
        unsafe { ibv_dereg_mr(self.raw) };
    }
}
