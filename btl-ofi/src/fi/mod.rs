//! Loads libfabric, and owns its objects.
//!
//! The library is loaded only on a host that has a use for it, since that takes a tenth of a second.
//! Most of its interface is inline functions that call through an object's tables, as `op!` does.

mod endpoint;

use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

pub use endpoint::{Completion, Context, Endpoint, Posted, Registration};
use libloading::Library;

#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks)]
pub mod sys {
    include!(concat!(env!("OUT_DIR"), "/libfabric.rs"));
}
use sys::*;

/// The newest version of the interface that this plugin knows: 1.18.
const VERSION: u32 = 1 << 16 | 18;
/// The first version that registers dmabufs: 1.20.
const DMABUF_VERSION: u32 = 1 << 16 | 20;
const CAPS_WITH_READS: u64 =
    (FI_MSG | FI_RMA | FI_READ | FI_REMOTE_READ | FI_SEND | FI_RECV) as u64;

/// The functions that libfabric exports.
pub struct Libfabric {
    /// The library's own version.
    version: u32,
    getinfo: unsafe extern "C" fn(
        u32,
        *const c_char,
        *const c_char,
        u64,
        *const fi_info,
        *mut *mut fi_info,
    ) -> c_int,
    dupinfo: unsafe extern "C" fn(*const fi_info) -> *mut fi_info,
    freeinfo: unsafe extern "C" fn(*mut fi_info),
    fabric: unsafe extern "C" fn(*mut fi_fabric_attr, *mut *mut fid_fabric, *mut ()) -> c_int,
    strerror: unsafe extern "C" fn(c_int) -> *const c_char,
}

impl Libfabric {
    /// Loads the library once. It is never unloaded.
    pub fn get() -> Result<&'static Self, String> {
        static LOADED: OnceLock<Result<Libfabric, String>> = OnceLock::new();
        let load = || Self::load().map_err(|cause| format!("{cause}; install libfabric"));
        LOADED.get_or_init(load).as_ref().map_err(String::clone)
    }

    fn load() -> Result<Self, libloading::Error> {
        // SAFETY: the signatures are those of rdma/fabric.h, and the library is kept for good.
        unsafe {
            let library = Box::leak(Box::new(Library::new("libfabric.so.1")?));
            Ok(Self {
                version: library.get::<unsafe extern "C" fn() -> u32>(b"fi_version")?(),
                getinfo: *library.get(b"fi_getinfo")?,
                dupinfo: *library.get(b"fi_dupinfo")?,
                freeinfo: *library.get(b"fi_freeinfo")?,
                fabric: *library.get(b"fi_fabric")?,
                strerror: *library.get(b"fi_strerror")?,
            })
        }
    }

    pub fn describe(&self, code: c_int) -> String {
        // SAFETY: there is a text for every code.
        unsafe { text((self.strerror)(code.abs())) }
    }

    fn check(&self, call: &str, code: c_int) -> Result<(), String> {
        if code < 0 { Err(format!("{call}: {}", self.describe(code))) } else { Ok(()) }
    }

    /// Lists the ways to open an endpoint with `provider`, or with any, best first. Those that can
    /// read a peer's memory are listed alone if there are any.
    pub fn offers(&'static self, provider: Option<&str>) -> Vec<Offer> {
        let with_reads = self.offers_with(provider, CAPS_WITH_READS);
        if with_reads.is_empty() { self.offers_with(provider, FI_MSG.into()) } else { with_reads }
    }

    /// Returns an offer like `plain` that also takes a GPU's memory, if its provider has one.
    pub fn offer_for_gpus(&'static self, plain: &Offer) -> Option<Offer> {
        let identity = |it: &Offer| (it.provider(), it.domain(), it.address_format());
        let offers = (self.version >= DMABUF_VERSION)
            .then(|| self.offers_with(Some(&plain.provider()), CAPS_WITH_READS | FI_HMEM))?;
        offers.into_iter().find(|offer| identity(offer) == identity(plain))
    }

    fn offers_with(&'static self, provider: Option<&str>, caps: u64) -> Vec<Offer> {
        let provider = provider.map(|name| CString::new(name).unwrap_or_default());
        // SAFETY: a new `fi_info` has all its attributes, and frees the name with them. Each entry of
        // the result is copied before that is freed.
        unsafe {
            let Some(hints) = Offer::copy(self, null()) else { return Vec::new() };
            let wanted = &mut *hints.info;
            (wanted.caps, wanted.mode) = (caps, FI_CONTEXT | FI_CONTEXT2 | FI_ASYNC_IOV);
            (*wanted.ep_attr).type_ = FI_EP_RDM;
            (*wanted.tx_attr).msg_order = FI_ORDER_SAS.into();
            (*wanted.rx_attr).msg_order = FI_ORDER_SAS.into();
            let domain = &mut *wanted.domain_attr;
            (domain.threading, domain.resource_mgmt) = (FI_THREAD_DOMAIN, FI_RM_ENABLED);
            domain.mr_mode =
                (FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT)
                    as c_int;
            if caps & FI_HMEM != 0 {
                domain.mr_mode |= FI_MR_HMEM as c_int;
            }
            (*wanted.fabric_attr).prov_name =
                provider.map_or(null_mut(), |name| libc::strdup(name.as_ptr()));
            let mut first = null_mut();
            if (self.getinfo)(VERSION.min(self.version), null(), null(), 0, wanted, &mut first) < 0
            {
                return Vec::new();
            }
            let all = std::iter::successors(first.as_ref(), |info| info.next.as_ref());
            let offers = all.filter_map(|info| Offer::copy(self, info)).collect();
            (self.freeinfo)(first);
            offers
        }
    }
}

/// One way to open an endpoint: a provider on one adapter or interface.
pub struct Offer {
    library: &'static Libfabric,
    info: *mut fi_info,
}

impl Offer {
    /// # Safety
    /// `info` is libfabric's, or is null for a blank one.
    unsafe fn copy(library: &'static Libfabric, info: *const fi_info) -> Option<Self> {
        // SAFETY: the caller promises.
        let info = unsafe { (library.dupinfo)(info) };
        (!info.is_null()).then(|| Self { library, info })
    }

    fn info(&self) -> &fi_info {
        // SAFETY: this value owns it.
        unsafe { &*self.info }
    }

    pub fn provider(&self) -> String {
        // SAFETY: an `fi_info` has all its attributes.
        unsafe { text((*self.info().fabric_attr).prov_name) }
    }

    pub fn domain(&self) -> String {
        // SAFETY: as above.
        unsafe { text((*self.info().domain_attr).name) }
    }

    pub fn address_format(&self) -> u32 {
        self.info().addr_format
    }

    /// Returns the adapter's address on the PCI bus, as sysfs writes it.
    pub fn pci_address(&self) -> Option<String> {
        // SAFETY: both pointers are null or valid, and the type says which field of the union is set.
        let fi_pci_attr { domain_id, bus_id, device_id, function_id } = unsafe {
            self.info()
                .nic
                .as_ref()?
                .bus_attr
                .as_ref()
                .filter(|it| it.bus_type == FI_BUS_PCI)?
                .attr
                .pci
        };
        Some(format!("{domain_id:04x}:{bus_id:02x}:{device_id:02x}.{function_id:x}"))
    }
}

impl Drop for Offer {
    fn drop(&mut self) {
        // SAFETY: this value owns it.
        unsafe { (self.library.freeinfo)(self.info) }
    }
}

/// # Safety
/// `text` is null or ends with a zero.
unsafe fn text(text: *const c_char) -> String {
    if text.is_null() {
        return String::new();
    }
    // SAFETY: the caller promises.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into()
}
