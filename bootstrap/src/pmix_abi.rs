//! The types and constants of the PMIx standard's ABI that both a rank and the launcher use.

use std::ffi::{CStr, c_char, c_int};

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};

pub const LIBRARY_VARIABLE: &str = "CONVOY_PMIX_LIBRARY";
pub const WHOLE_JOB: u32 = u32::MAX - 1;

pub const SUCCESS: c_int = 0;
pub const OPERATION_SUCCEEDED: c_int = -157;

const BOOL: u16 = 1;
pub(crate) const STRING: u16 = 3;
const UINT16: u16 = 13;
pub(crate) const UINT32: u16 = 14;
const INFO: u16 = 24;
pub(crate) const BYTE_OBJECT: u16 = 27;
const DATA_ARRAY: u16 = 39;
const PROC_RANK: u16 = 40;

/// Loads the site's libpmix for good.
pub fn load_library() -> Result<&'static Library, libloading::Error> {
    let name = std::env::var_os(LIBRARY_VARIABLE).unwrap_or_else(|| "libpmix.so.2".into());
    // SAFETY: loading it only runs its own initialisers. Its plugins look for its symbols in the
    // global scope.
    let library = unsafe { Library::open(Some(name), RTLD_NOW | RTLD_GLOBAL) }?;
    Ok(Box::leak(Box::new(library)))
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Proc {
    pub namespace: [c_char; 256],
    pub rank: u32,
}

impl Proc {
    pub fn new(namespace: &str, rank: u32) -> Self {
        Self { namespace: padded(namespace), rank }
    }
}

#[repr(C)]
pub struct Value {
    pub(crate) kind: u16,
    pub(crate) data: Data,
}

impl Value {
    pub fn number(number: u32) -> Self {
        Self { kind: UINT32, data: Data { number } }
    }

    pub fn short(short: u16) -> Self {
        Self { kind: UINT16, data: Data { short } }
    }

    pub fn rank(number: u32) -> Self {
        Self { kind: PROC_RANK, data: Data { number } }
    }

    pub fn text(text: &'static CStr) -> Self {
        Self { kind: STRING, data: Data { text: text.as_ptr() } }
    }

    /// The memory is never freed.
    pub fn array(items: Vec<Info>) -> Self {
        let array = Array { kind: INFO, length: items.len(), start: items.leak().as_ptr() };
        Self { kind: DATA_ARRAY, data: Data { array: Box::leak(Box::new(array)) } }
    }
}

#[repr(C)]
pub(crate) union Data {
    flag: bool,
    short: u16,
    pub number: u32,
    pub text: *const c_char,
    pub bytes: Bytes,
    array: *const Array,
    largest: [u64; 3],
}

#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Bytes {
    pub start: *const u8,
    pub length: usize,
}

#[repr(C)]
struct Array {
    kind: u16,
    length: usize,
    start: *const Info,
}

#[repr(C)]
pub struct Info {
    key: [c_char; 512],
    flags: u32,
    value: Value,
}

impl Info {
    pub fn new(key: &str, value: Value) -> Self {
        Self { key: padded(key), flags: 0, value }
    }

    /// Makes a directive whose value is true.
    pub fn flag(key: &str) -> Self {
        Self::new(key, Value { kind: BOOL, data: Data { flag: true } })
    }
}

/// Returns a C string in an array. The text is one of Convoy's own, and so fits.
fn padded<const N: usize>(text: &str) -> [c_char; N] {
    std::array::from_fn(|index| text.as_bytes().get(index).map_or(0, |&byte| byte as c_char))
}
