//! Write a loadable BTL in Rust: implement [`Transport`] in a `cdylib`, and name it in [`export!`].
//!
//! `docs/plugins.md` describes the contract. A panic in a plugin aborts the process.
//!
//! The host is the Convoy library that has loaded the plugin. A frame is what a BTL carries, like a
//! fragment in Open MPI: a 32-byte header and a payload. The sink is the set of pml callbacks to
//! which a poll reports frames and completions. A token is the number that identifies an operation
//! when it completes.

pub mod abi;
mod host;
mod table;

use std::ffi::CStr;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::time::Duration;

pub use abi::{Dmabuf, Header, Key, Limits, Name};
pub use host::{Counter, Host, Sink};
#[doc(hidden)]
pub use table::table;

/// Memory that stays valid until the operation on it ends.
pub type Region = NonNull<[u8]>;

/// The immediate result of an operation that uses the caller's memory in place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Outcome {
    Refused = abi::REFUSED,
    Done = abi::DONE,
    /// [`Sink::finished`] will report its token.
    Pending = abi::PENDING,
}

#[derive(Clone, Copy, Debug)]
pub enum Atomic {
    FetchAdd(u64),
    CompareSwap { expected: u64, new: u64 },
}

/// A place in a peer's registered memory.
#[derive(Clone, Copy, Debug)]
pub struct Remote {
    pub peer: u32,
    pub key: Key,
    pub offset: usize,
}

/// A BTL. Each method implements the entry of that name in `convoy_btl.h`. An error is a text that
/// tells the user the reason.
pub trait Transport: Sized {
    const HELP: &CStr;
    const PRIORITY: i32;
    /// The transport has [`Transport::forget`], and so serves the processes of other jobs.
    const CAN_FORGET: bool = false;
    /// The transport has [`Transport::reset`] and [`Transport::probe`], and gives back the frames of
    /// a lost connection.
    const CAN_RESET: bool = false;
    /// Whether [`Transport::evict`] is implemented.
    const CAN_EVICT: bool = false;
    /// Whether [`Transport::register_dmabuf`] and [`Transport::get_into_dmabuf`] are implemented.
    const TAKES_DMABUFS: bool = false;

    /// Asks `host` for every parameter and counter that `open` will ask for.
    fn declare(_host: &Host) {}
    fn open(host: Host) -> Result<Self, String>;
    fn limits(&self, limits: &mut Limits);
    fn address(&self) -> &[u8];
    fn start(&mut self) -> Result<(), String> {
        Ok(())
    }
    fn reaches(&mut self, peer: u32) -> Result<(), String>;
    /// Sends a frame whose payload `fill` writes, or returns false without calling `fill` if the
    /// transport has no space now. `burst` says that more frames may follow, so this one may wait
    /// for them for a bounded time.
    fn send(
        &mut self,
        to: u32,
        header: &Header,
        len: usize,
        burst: bool,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool;
    fn poll(&mut self, sink: &mut Sink) -> bool;
    fn descriptor(&self) -> BorrowedFd<'_>;
    /// Prepares the descriptor for a sleep, and returns how long the process may sleep. `None`
    /// means until it is woken.
    fn arm(&mut self) -> Option<Duration>;
    fn disarm(&mut self) {}
    fn close(&mut self) -> bool;

    /// # Safety
    /// `payload` stays readable until the operation is over.
    unsafe fn send_in_place(&mut self, _to: u32, _: &Header, _payload: Region, _: u64) -> Outcome {
        Outcome::Refused
    }
    /// Registers memory for `reader` to get from. With no `reader`, every peer may get, put and
    /// apply atomics.
    fn register(&mut self, _reader: Option<u32>, _region: Region) -> Option<Key> {
        None
    }
    fn deregister(&mut self, _key: &Key) {}
    /// # Safety
    /// `into` stays writable until the operation is over.
    unsafe fn get(&mut self, _from: Remote, _into: Region, _token: u64) -> Outcome {
        Outcome::Refused
    }
    /// # Safety
    /// `from` stays readable until the operation is over.
    unsafe fn put(&mut self, _to: Remote, _from: Region, _token: u64) -> Outcome {
        Outcome::Refused
    }
    /// # Safety
    /// `previous` stays writable until the operation is over.
    unsafe fn atomic(&mut self, _: Remote, _: Atomic, _previous: NonNull<u64>, _: u64) -> Outcome {
        Outcome::Refused
    }
    /// Hints that `region` stays mapped until it is passed to [`Transport::leaving`].
    fn lasting(&mut self, _region: Region) {}
    /// Hints that a region that was passed to [`Transport::lasting`] may now be unmapped.
    fn leaving(&mut self, _region: Region) {}
    fn path(&mut self, _peer: u32) -> Option<String> {
        None
    }
    fn disconnect(&mut self, _peer: u32) {}
    fn is_disconnecting(&mut self, _peer: u32) -> bool {
        false
    }
    fn forget(&mut self, _peer: u32) -> bool {
        true
    }
    fn reset(&mut self, _peer: u32) {}
    fn probe(&mut self, _peer: u32) -> bool {
        false
    }
    fn evict(&mut self, _peer: u32) -> bool {
        true
    }
    fn register_dmabuf(&mut self, _dmabuf: &Dmabuf) -> Option<Key> {
        None
    }
    /// Gets into some bytes of the dmabuf that has the key `into`.
    fn get_into_dmabuf(&mut self, _: Remote, _into: &Key, _: Range<usize>, _: u64) -> Outcome {
        Outcome::Refused
    }
}

/// Exports a [`Transport`] as the library's plugin.
#[macro_export]
macro_rules! export {
    ($transport:ty) => {
        #[unsafe(no_mangle)]
        extern "C" fn convoy_btl_entry(_version: u32) -> *const $crate::abi::Table {
            const { &$crate::table::<$transport>() }
        }
    };
}
