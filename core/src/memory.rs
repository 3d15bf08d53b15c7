//! Allocation that tells the user why memory has run out.

use std::alloc::{GlobalAlloc, Layout, System};
use std::arch::asm;
use std::fmt;
use std::io::{Cursor, Write};
use std::ptr::NonNull;
use std::sync::OnceLock;

use crate::{Result, error};

/// Its `Display` names the resource limit that an allocation has run into, and allocates nothing.
pub struct Limit;

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let limits = [(libc::RLIMIT_AS, "address space", 'v'), (libc::RLIMIT_DATA, "data", 'd')];
        let mut set = limits.into_iter().filter_map(|(resource, what, flag)| {
            let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
            // SAFETY: the pointer is to a live `rlimit`.
            unsafe { libc::getrlimit(resource, &mut limit) };
            (limit.rlim_cur != libc::RLIM_INFINITY).then_some((limit.rlim_cur >> 10, what, flag))
        });
        match set.next() {
            Some((kibibytes, what, flag)) => {
                write!(
                    f,
                    "this process is limited to {kibibytes} KiB of {what}; raise `ulimit -{flag}`"
                )
            }
            None => f.write_str(
                "`ulimit -v` is unlimited, so the host has no more to give (see \
                 vm.overcommit_memory); put fewer ranks on it",
            ),
        }
    }
}

/// The system's allocator, which names the [`Limit`] when it fails.
///
/// Rust then aborts, and by itself would say only how many bytes it wanted. Code that reports a
/// failure in its own way calls [`System`].
pub struct Allocator;

// SAFETY: every call goes to `System` unchanged.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the contract is the caller's.
        report_if_null(unsafe { System.alloc(layout) }, layout.size())
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: likewise.
        report_if_null(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    #[inline]
    unsafe fn realloc(&self, address: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: likewise.
        report_if_null(unsafe { System.realloc(address, layout, size) }, size)
    }

    #[inline]
    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        // SAFETY: likewise.
        unsafe { System.dealloc(address, layout) }
    }
}

#[inline(always)]
fn report_if_null(address: *mut u8, size: usize) -> *mut u8 {
    if address.is_null() {
        report_out_of_memory(size);
    }
    address
}

#[cold]
fn report_out_of_memory(size: usize) {
    let mut line = Cursor::new([0; 256]);
    // The line fits, and if standard error is closed there is nobody to tell.
    let _ = writeln!(line, "convoy: out of memory: cannot allocate {size} bytes: {Limit}");
    let _ = std::io::stderr().write_all(&line.get_ref()[..line.position() as usize]);
}

static SHOULD_REFUSE_SCRATCH: OnceLock<fn(usize) -> bool> = OnceLock::new();

/// Makes each allocation of scratch memory fail for whose length `refuses` returns true. The
/// simulator uses this to run out of memory at every step in turn.
pub fn refuse_scratch_when(refuses: fn(usize) -> bool) {
    SHOULD_REFUSE_SCRATCH.get_or_init(|| refuses);
}

/// The memory of a scratch buffer.
pub(crate) struct Allocation {
    pub address: NonNull<u8>,
    layout: Layout,
}

impl Allocation {
    /// `malloc` gives this anyway, and it is enough for every predefined type.
    const ALIGNMENT: usize = 16;

    /// Allocates `len` bytes, or returns an error for the call.
    pub fn try_new(len: usize) -> Result<Self> {
        let is_refused = SHOULD_REFUSE_SCRATCH.get().is_some_and(|refuses| refuses(len));
        let allocation = if is_refused { None } else { Self::allocate(len) };
        allocation
            .ok_or_else(|| error!(NoMem, "cannot allocate {len} bytes of working memory: {Limit}"))
    }

    /// Allocates `len` bytes, or ends the process.
    pub fn new(len: usize) -> Self {
        Self::allocate(len).unwrap_or_else(|| {
            report_out_of_memory(len);
            std::process::abort()
        })
    }

    fn allocate(len: usize) -> Option<Self> {
        let layout = Layout::from_size_align(len.max(1), Self::ALIGNMENT).ok()?;
        // SAFETY: the size is not zero.
        let address = NonNull::new(unsafe { System.alloc(layout) })?;
        // If a peer sends too little, part of the memory stays uninitialised, and reading it would
        // be undefined behaviour. The compiler must assume that this `asm!` has written all of it.
        //
        // SAFETY: the template is a comment, and assembles to nothing.
        unsafe { asm!("/* {0} */", in(reg) address.as_ptr(), options(nostack, preserves_flags)) };
        Some(Self { address, layout })
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: `allocate` got the memory with this layout.
        unsafe { System.dealloc(self.address.as_ptr(), self.layout) }
    }
}
