//! Memory that can be passed to a system call without the engine's lock.

use std::ops::Range;

use convoy_core::buffer::Buffer;

/// Contiguous memory that a system call reads or fills, perhaps on another thread. It is not a
/// slice, since the memory may be constant or not yet initialized.
#[derive(Clone, Copy)]
pub struct RawBytes {
    address: *mut u8,
    len: usize,
}

// SAFETY: whoever makes one promises that the memory stays valid, and that nothing else uses it.
unsafe impl Send for RawBytes {}
// SAFETY: as above. A shared reference gives no more than a copy does.
unsafe impl Sync for RawBytes {}

impl RawBytes {
    /// # Safety
    /// The memory stays valid, and nothing else uses it, for as long as the result is used.
    pub unsafe fn new(address: *mut u8, len: usize) -> Self {
        Self { address, len }
    }

    /// Describes a buffer, which is contiguous.
    ///
    /// # Safety
    /// As for [`RawBytes::new`].
    pub unsafe fn from_buffer(buffer: &Buffer) -> Self {
        let region = buffer.region().expect("the buffer is contiguous");
        Self { address: region.cast().as_ptr(), len: region.len() }
    }

    pub fn address(self) -> *mut u8 {
        self.address
    }

    pub fn len(self) -> usize {
        self.len
    }

    pub fn slice(self, bytes: Range<usize>) -> Self {
        assert!(bytes.start <= bytes.end && bytes.end <= self.len, "slice outside its memory");
        Self { address: self.address.wrapping_add(bytes.start), len: bytes.len() }
    }

    /// Overwrites the first bytes with all of `source`, which is other memory.
    pub fn copy_from(self, source: Self) {
        assert!(source.len <= self.len, "copy outside its memory");
        // SAFETY: both were made under the contract of `RawBytes::new`.
        unsafe { self.address.copy_from_nonoverlapping(source.address, source.len) }
    }

    pub fn fill_with_zeros(self) {
        // SAFETY: the contract of `RawBytes::new` covers these bytes.
        unsafe { self.address.write_bytes(0, self.len) }
    }
}
