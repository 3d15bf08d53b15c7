//! `include/convoy_btl.h` in Rust. The header documents each field.

use std::ffi::{c_char, c_int, c_void};

pub const VERSION: u32 = 1;

pub const REFUSED: u32 = 0;
pub const DONE: u32 = 1;
pub const PENDING: u32 = 2;

pub const INTEGER: u32 = 0;
pub const SIZE: u32 = 1;
pub const BOOLEAN: u32 = 2;
pub const TEXT: u32 = 3;

pub const EVENTS: u32 = 0;
pub const SUM: u32 = 1;
pub const LEVEL: u32 = 2;

pub const FETCH_ADD: u32 = 0;
pub const COMPARE_SWAP: u32 = 1;

pub const LASTING: u32 = 0;
pub const LEAVING: u32 = 1;

pub const CUDA: u32 = 0;
pub const ROCM: u32 = 1;

pub const BURST: u32 = 1;
pub const EVERYONE: u32 = u32::MAX;

pub type Header = [u64; 4];
pub type Key = [u64; 4];

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Dmabuf {
    pub size: usize,
    pub base: usize,
    pub len: usize,
    pub descriptor: c_int,
    pub vendor: u32,
    pub ordinal: u32,
}

/// A process's name, which means the same in every process.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Name {
    pub job: u64,
    pub rank: u64,
}

#[repr(C)]
pub struct Parameter {
    pub size: usize,
    pub name: *const c_char,
    pub help: *const c_char,
    pub kind: u32,
    pub level: u32,
    pub number: i64,
    pub least: i64,
    pub greatest: i64,
    pub text: *const c_char,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Limits {
    pub size: usize,
    pub eager: usize,
    pub copied_frame: usize,
    pub in_place_frame: usize,
    pub in_place_from: usize,
    pub get: usize,
}

#[repr(C)]
pub struct Host {
    pub size: usize,
    pub number: unsafe extern "C" fn(*const Host, *const Parameter) -> i64,
    pub text: unsafe extern "C" fn(*const Host, *const Parameter) -> *const c_char,
    pub counter: unsafe extern "C" fn(*const Host, *const c_char, *const c_char, u32) -> *mut u64,
    pub warn: unsafe extern "C" fn(*const Host, *const c_char, *const c_char),
    pub explain: unsafe extern "C" fn(*const Host, *const c_char),
    pub me: u32,
    pub ranks: u32,
    pub my_name: Name,
    pub address_of: unsafe extern "C" fn(*const Host, u32, &mut usize) -> *const u8,
    pub describe: unsafe extern "C" fn(*const Host, u32) -> *const c_char,
    pub find: unsafe extern "C" fn(*const Host, &Name, &mut u32) -> bool,
    /// The table of an older host ends before these fields.
    pub ranks_on_host: u32,
    pub is_requested: bool,
    pub is_fault_tolerant: bool,
}

#[repr(C)]
pub struct Sink {
    pub size: usize,
    pub deliver: unsafe extern "C" fn(*mut Sink, u32, &Header, *const u8, usize),
    pub lend: unsafe extern "C" fn(*mut Sink, u32, &Header, usize, &mut u64) -> *mut u8,
    pub finished: unsafe extern "C" fn(*mut Sink, u64),
    pub failed: unsafe extern "C" fn(*mut Sink, *const c_char),
    /// The sink of an older host ends before these entries.
    pub peer_failed: unsafe extern "C" fn(*mut Sink, u32, *const c_char),
    pub undelivered: unsafe extern "C" fn(*mut Sink, u32, &Header, *const u8, usize),
    pub route_lost: unsafe extern "C" fn(*mut Sink, u32, *const c_char),
}

pub type Btl = *mut c_void;
pub type Fill = unsafe extern "C" fn(*mut c_void, *mut u8, usize);
pub type Transfer = unsafe extern "C" fn(Btl, u32, &Key, usize, *mut u8, usize, u64) -> u32;
pub type Atomic = unsafe extern "C" fn(Btl, u32, &Key, usize, u32, u64, u64, *mut u64, u64) -> u32;
pub type Send = unsafe extern "C" fn(Btl, u32, &Header, usize, u32, Fill, *mut c_void) -> bool;
pub type SendInPlace = unsafe extern "C" fn(Btl, u32, &Header, *const u8, usize, u64) -> u32;
pub type Entry = unsafe extern "C" fn(u32) -> *const Table;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Table {
    pub size: usize,
    pub version: u32,
    pub priority: i32,
    pub help: *const c_char,

    pub open: Option<unsafe extern "C" fn(*const Host) -> Btl>,
    pub destroy: Option<unsafe extern "C" fn(Btl)>,
    pub limits: Option<unsafe extern "C" fn(Btl, &mut Limits)>,
    pub address: Option<unsafe extern "C" fn(Btl, &mut usize) -> *const u8>,
    pub reaches: Option<unsafe extern "C" fn(Btl, u32) -> bool>,
    pub send: Option<Send>,
    pub poll: Option<unsafe extern "C" fn(Btl, *mut Sink) -> bool>,
    pub descriptor: Option<unsafe extern "C" fn(Btl) -> c_int>,
    pub arm: Option<unsafe extern "C" fn(Btl) -> i64>,
    pub close: Option<unsafe extern "C" fn(Btl) -> bool>,

    pub declare: Option<unsafe extern "C" fn(*const Host)>,
    pub start: Option<unsafe extern "C" fn(Btl) -> bool>,
    pub disarm: Option<unsafe extern "C" fn(Btl)>,
    pub send_in_place: Option<SendInPlace>,
    pub register_memory: Option<unsafe extern "C" fn(Btl, u32, *mut u8, usize, &mut Key) -> bool>,
    pub deregister_memory: Option<unsafe extern "C" fn(Btl, &Key)>,
    pub get: Option<Transfer>,
    pub put: Option<Transfer>,
    pub atomic: Option<Atomic>,
    pub hint: Option<unsafe extern "C" fn(Btl, u32, *mut u8, usize)>,
    pub path: Option<unsafe extern "C" fn(Btl, u32) -> *const c_char>,
    pub disconnect: Option<unsafe extern "C" fn(Btl, u32)>,
    pub is_disconnecting: Option<unsafe extern "C" fn(Btl, u32) -> bool>,
    pub forget: Option<unsafe extern "C" fn(Btl, u32) -> bool>,
    pub reset: Option<unsafe extern "C" fn(Btl, u32)>,
    pub probe: Option<unsafe extern "C" fn(Btl, u32) -> bool>,
    pub evict: Option<unsafe extern "C" fn(Btl, u32) -> bool>,
    pub register_dmabuf: Option<unsafe extern "C" fn(Btl, &Dmabuf, &mut Key) -> bool>,
    pub get_into_dmabuf:
        Option<unsafe extern "C" fn(Btl, u32, &Key, usize, &Key, usize, usize, u64) -> u32>,
}
