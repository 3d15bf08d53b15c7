//! A reliable datagram endpoint, with the objects that it needs.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr::{NonNull, null_mut};

use convoy_plugin::{Dmabuf, Region, abi};

use super::sys::*;
use super::{Libfabric, Offer};

/// Calls a function of one of an object's tables, which takes that object first.
macro_rules! op {
    ($object:expr, $table:ident.$function:ident($($argument:expr),*)) => {
        ((*(*$object).$table).$function.expect("a provider has this"))($object.cast(), $($argument),*)
    };
}

/// The address that stands for any peer.
const ANY_ADDRESS: fi_addr_t = u64::MAX;
/// The most completions that one poll takes, which bounds the poll's time.
const MAX_COMPLETIONS_PER_POLL: usize = 16;

/// The flag of a registration whose memory is a [`MrDmabuf`]. Headers before 1.20 have neither.
const MR_DMABUF: u64 = 1 << 40;

/// `struct fi_mr_dmabuf`
#[repr(C)]
struct MrDmabuf {
    descriptor: c_int,
    offset: u64,
    len: usize,
    base: usize,
}

/// `struct fi_mr_attr` as every version begins it, and room for what later ones add.
#[derive(Default)]
#[repr(C)]
struct MrAttributes {
    dmabuf: usize,
    count: usize,
    access: u64,
    offset: u64,
    requested_key: u64,
    context_and_auth_key: [usize; 3],
    interface: fi_hmem_iface,
    ordinal: u64,
    later_fields: [usize; 8],
}

/// Memory that the provider may use during one operation, and the id under which that completes.
#[derive(Default)]
#[repr(C)]
pub struct Context {
    _providers: std::cell::UnsafeCell<fi_context2>,
    pub id: u64,
}

impl Context {
    pub fn new(id: u64) -> Self {
        Self { id, ..Self::default() }
    }

    fn as_ptr(&self) -> *mut c_void {
        (&raw const *self).cast_mut().cast()
    }
}

pub struct Completion {
    /// The id of the operation's context. A failure may have none.
    pub id: Option<u64>,
    /// The length of a received message, or why the operation has failed.
    pub outcome: Result<usize, String>,
    /// The operation was cancelled, or its message was longer than any that a peer sends.
    pub is_void: bool,
}

pub enum Posted {
    Yes,
    /// The provider has no room or no connection yet.
    Later,
    Failed(String),
}

/// An object of libfabric's, which is closed when it is dropped. Each begins with its `fid`.
struct Object<T>(*mut T);

impl<T> Object<T> {
    fn open(
        library: &Libfabric,
        call: &str,
        open: impl FnOnce(&mut *mut T) -> c_int,
    ) -> Result<Self, String> {
        let mut object = null_mut();
        library.check(call, open(&mut object)).map(|()| Self(object))
    }

    fn fid(&self) -> *mut fid {
        self.0.cast()
    }
}

impl<T> Drop for Object<T> {
    fn drop(&mut self) {
        // SAFETY: this value owns the object.
        unsafe { op!(self.fid(), ops.close()) };
    }
}

/// A memory region. It must be dropped before its endpoint.
pub struct Registration {
    region: Object<fid_mr>,
    /// What a peer adds its offset to.
    pub base: u64,
}

impl Registration {
    pub fn key(&self) -> u64 {
        // SAFETY: the region is open.
        unsafe { (*self.region.0).key }
    }
}

fn descriptor(registration: Option<&Registration>) -> *mut c_void {
    // SAFETY: the region is open.
    registration.map_or(null_mut(), |it| unsafe { (*it.region.0).mem_desc })
}

/// The fields are dropped in order, which is the reverse of that in which they were made.
pub struct Endpoint {
    endpoint: Option<Object<fid_ep>>,
    completions: Object<fid_cq>,
    addresses: Object<fid_av>,
    domain: Object<fid_domain>,
    _fabric: Object<fid_fabric>,
    library: &'static Libfabric,
    registration_mode: u32,
    /// The bits that a key may have, and the last key that this process has chosen.
    key_mask: u64,
    last_key: u64,
    pub max_inject_len: usize,
    /// The most that one read moves, or 0 if the provider cannot read.
    pub max_read_len: usize,
    pub max_receives: usize,
    pub takes_dmabufs: bool,
}

impl Endpoint {
    /// `seed` makes the keys of regions hard to guess, where the provider lets this process choose.
    pub fn open(offer: &Offer, operations: usize, seed: u64) -> Result<Self, String> {
        let (library, info) = (offer.library, offer.info);
        // SAFETY: each object is open when the next is made from it, and the attributes outlive
        // their calls.
        unsafe {
            let fabric = Object::open(library, "fi_fabric", |it| {
                (library.fabric)((*info).fabric_attr, it, null_mut())
            })?;
            let domain = Object::open(library, "fi_domain", |it| {
                op!(fabric.0, ops.domain(info, it, null_mut()))
            })?;
            let mut table =
                fi_av_attr { type_: (*(*info).domain_attr).av_type, ..Default::default() };
            let addresses = Object::open(library, "fi_av_open", |it| {
                op!(domain.0, ops.av_open(&mut table, it, null_mut()))
            })?;
            let mut queue =
                fi_cq_attr { size: operations, format: FI_CQ_FORMAT_MSG, ..Default::default() };
            let completions = Object::open(library, "fi_cq_open", |it| {
                op!(domain.0, ops.cq_open(&mut queue, it, null_mut()))
            })?;
            let endpoint = Object::open(library, "fi_endpoint", |it| {
                op!(domain.0, ops.endpoint(info, it, null_mut()))
            })?;
            library.check("fi_ep_bind", op!(endpoint.fid(), ops.bind(addresses.fid(), 0)))?;
            let both_ways = (FI_TRANSMIT | FI_RECV).into();
            library
                .check("fi_ep_bind", op!(endpoint.fid(), ops.bind(completions.fid(), both_ways)))?;
            library.check(
                "fi_enable",
                op!(endpoint.fid(), ops.control(FI_ENABLE as c_int, null_mut())),
            )?;
            let (limits, can_read) = (&*(*info).domain_attr, (*info).caps & u64::from(FI_RMA) != 0);
            Ok(Self {
                endpoint: Some(endpoint),
                completions,
                addresses,
                domain,
                _fabric: fabric,
                library,
                registration_mode: limits.mr_mode as u32,
                // The key with every bit set means that there is none.
                key_mask: u64::MAX >> (65 - 8 * limits.mr_key_size.clamp(1, 8)),
                last_key: seed,
                max_inject_len: (*(*info).tx_attr).inject_size,
                max_read_len: if can_read { (*(*info).ep_attr).max_msg_size } else { 0 },
                max_receives: (*(*info).rx_attr).size,
                takes_dmabufs: (*info).caps & FI_HMEM != 0,
            })
        }
    }

    fn raw(&self) -> *mut fid_ep {
        self.endpoint.as_ref().expect("the endpoint is stopped only when the BTL is dropped").0
    }

    /// Whether a region is bound to the endpoint, and so must be closed before it.
    pub fn binds_regions(&self) -> bool {
        self.registration_mode & FI_MR_ENDPOINT != 0
    }

    /// Closes the endpoint, after which the provider touches no buffer.
    pub fn stop(&mut self) {
        self.endpoint = None;
    }

    pub fn name(&self) -> Result<Vec<u8>, String> {
        let (mut name, mut len) = (vec![0; 256], 256);
        // SAFETY: the buffer is that long.
        let code = unsafe { op!(self.raw(), cm.getname(name.as_mut_ptr().cast(), &mut len)) };
        name.truncate(len);
        self.library.check("fi_getname", code).map(|()| name)
    }

    /// `name` is that of an endpoint of the same provider and address format.
    pub fn insert_address(&mut self, name: &[u8]) -> Result<u64, String> {
        let mut address = ANY_ADDRESS;
        // SAFETY: the name has the length that its format implies.
        let count = unsafe {
            op!(self.addresses.0, ops.insert(name.as_ptr().cast(), 1, &mut address, 0, null_mut()))
        };
        self.library
            .check("fi_av_insert", if count == 0 { -libc::EADDRNOTAVAIL } else { count })?;
        Ok(address)
    }

    /// Registers a local buffer if the provider needs that.
    pub fn register_if_needed(
        &mut self,
        memory: Region,
        access: u32,
    ) -> Result<Option<Registration>, String> {
        (self.registration_mode & FI_MR_LOCAL != 0)
            .then(|| self.register(memory, access))
            .transpose()
    }

    pub fn register(&mut self, memory: Region, access: u32) -> Result<Registration, String> {
        let (start, len) = (memory.cast::<c_void>().as_ptr(), memory.len());
        // SAFETY: the domain is open, and no byte of the memory is touched.
        self.open_region(start.addr(), |domain, key, region| unsafe {
            op!(domain, mr.reg(start, len, access.into(), 0, key, 0, region, null_mut()))
        })
    }

    pub fn register_dmabuf(&mut self, dmabuf: &Dmabuf) -> Result<Registration, String> {
        let &Dmabuf { base, len, descriptor, vendor, ordinal, .. } = dmabuf;
        let memory = MrDmabuf { descriptor, offset: 0, len, base };
        self.open_region(base, |domain, requested_key, region| {
            let attributes = MrAttributes {
                dmabuf: (&raw const memory).expose_provenance(),
                count: 1,
                access: (FI_READ | FI_REMOTE_READ).into(),
                requested_key,
                interface: if vendor == abi::CUDA { FI_HMEM_CUDA } else { FI_HMEM_ROCR },
                ordinal: ordinal.into(),
                ..MrAttributes::default()
            };
            // SAFETY: the domain is open, and the attributes outlive the call.
            unsafe { op!(domain, mr.regattr((&raw const attributes).cast(), MR_DMABUF, region)) }
        })
    }

    /// `register` is given the domain, and a key to ask for.
    fn open_region(
        &mut self,
        start: usize,
        register: impl FnOnce(*mut fid_domain, u64, &mut *mut fid_mr) -> c_int,
    ) -> Result<Registration, String> {
        self.last_key = self.last_key.wrapping_add(1);
        let (library, key) = (self.library, self.last_key & self.key_mask);
        let region = Object::open(library, "fi_mr_reg", |it| register(self.domain.0, key, it))?;
        // SAFETY: the region and the endpoint are open.
        unsafe {
            if self.binds_regions() {
                library.check("fi_mr_bind", op!(region.fid(), ops.bind(self.raw().cast(), 0)))?;
                library.check(
                    "fi_mr_enable",
                    op!(region.fid(), ops.control(FI_ENABLE as c_int, null_mut())),
                )?;
            }
            let base = if self.registration_mode & FI_MR_VIRT_ADDR != 0 { start as u64 } else { 0 };
            Ok(Registration { region, base })
        }
    }

    #[inline]
    fn posted(&self, code: isize) -> Posted {
        match -code as c_int {
            0 => Posted::Yes,
            libc::EAGAIN => Posted::Later,
            code => Posted::Failed(self.library.describe(code)),
        }
    }

    /// Sends a copy of the bytes, with no completion.
    #[inline]
    pub fn inject(&mut self, bytes: &[u8], to: u64) -> Posted {
        // SAFETY: the provider reads the bytes during the call.
        self.posted(unsafe { op!(self.raw(), msg.inject(bytes.as_ptr().cast(), bytes.len(), to)) })
    }

    /// # Safety
    /// The memory and the context stay in place until the operation completes.
    #[inline]
    pub unsafe fn send(
        &mut self,
        memory: Region,
        local: Option<&Registration>,
        to: u64,
        context: &Context,
    ) -> Posted {
        let (start, local) = (memory.cast().as_ptr(), descriptor(local));
        // SAFETY: the caller promises.
        self.posted(unsafe {
            op!(self.raw(), msg.send(start, memory.len(), local, to, context.as_ptr()))
        })
    }

    /// # Safety
    /// As for [`Self::send`].
    #[inline]
    pub unsafe fn receive(
        &mut self,
        memory: Region,
        local: Option<&Registration>,
        context: &Context,
    ) -> Posted {
        let (start, local) = (memory.cast().as_ptr(), descriptor(local));
        // SAFETY: the caller promises.
        self.posted(unsafe {
            op!(self.raw(), msg.recv(start, memory.len(), local, ANY_ADDRESS, context.as_ptr()))
        })
    }

    /// Reads at an address and with a key of the peer `from`.
    ///
    /// # Safety
    /// As for [`Self::send`].
    pub unsafe fn read(
        &mut self,
        memory: Region,
        local: Option<&Registration>,
        from: u64,
        (address, key): (u64, u64),
        context: &Context,
    ) -> Posted {
        let (start, local) = (memory.cast().as_ptr(), descriptor(local));
        // SAFETY: the caller promises.
        self.posted(unsafe {
            op!(
                self.raw(),
                rma.read(start, memory.len(), local, from, address, key, context.as_ptr())
            )
        })
    }

    /// Makes the provider progress, and appends what has completed.
    #[inline]
    pub fn poll(&mut self, into: &mut Vec<Completion>) {
        let mut batch = MaybeUninit::<[fi_cq_msg_entry; MAX_COMPLETIONS_PER_POLL]>::uninit();
        let batch = batch.as_mut_ptr().cast::<fi_cq_msg_entry>();
        // SAFETY: the call fills as many entries as it returns, each with a context of ours.
        unsafe {
            let count = op!(self.completions.0, ops.read(batch.cast(), MAX_COMPLETIONS_PER_POLL));
            for entry in (0..count).map(|index| batch.offset(index)) {
                into.push(Completion {
                    id: id_of((*entry).op_context),
                    outcome: Ok((*entry).len),
                    is_void: false,
                });
            }
            if count == -(FI_EAVAIL as isize) {
                into.extend(self.next_failure());
            }
        }
    }

    #[cold]
    fn next_failure(&mut self) -> Option<Completion> {
        // A newer library's entry may be longer than that of the headers.
        let mut entries = [fi_cq_err_entry::default(); 2];
        // SAFETY: the queue is open, and a context is ours.
        unsafe {
            let count = op!(self.completions.0, ops.readerr(entries.as_mut_ptr(), 0));
            let fi_cq_err_entry { op_context, err, prov_errno, .. } = entries[0];
            let cause =
                format!("{} (the provider's code is {prov_errno})", self.library.describe(err));
            let is_void = err == libc::ECANCELED || err == FI_ETRUNC as c_int;
            (count > 0).then(|| Completion { id: id_of(op_context), outcome: Err(cause), is_void })
        }
    }
}

/// # Safety
/// The pointer is null, or is to a [`Context`].
unsafe fn id_of(context: *mut c_void) -> Option<u64> {
    // SAFETY: the caller promises.
    NonNull::new(context.cast::<Context>()).map(|context| unsafe { context.as_ref() }.id)
}
