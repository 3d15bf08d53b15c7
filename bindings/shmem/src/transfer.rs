//! Puts and gets, between this PE's memory and a symmetric address on a PE of the world.

use std::ffi::c_int;
use std::ptr;

use convoy_shmem_table::{Access, Completion, Strides, Target};

use crate::args::byte_len;
use crate::call::Call;
use crate::memory::Place;

impl Call {
    /// # Safety
    /// The source has `len` bytes until the put is complete at the origin.
    #[inline(always)]
    pub unsafe fn put(self, dest: usize, source: *const u8, len: usize, pe: c_int, by: Completion) {
        // SAFETY: as the caller promises, and a mapped place has `len` bytes too.
        unsafe {
            match self.state().memory.mapped(dest, len, pe) {
                Some(dest) => copy(source, dest, len),
                None => self.put_remotely(dest, source, len, pe, by),
            }
        }
    }

    /// # Safety
    /// The destination has `len` bytes until the get is complete.
    #[inline(always)]
    pub unsafe fn get(self, dest: *mut u8, source: usize, len: usize, pe: c_int, by: Completion) {
        // SAFETY: as the caller promises, and a mapped place has `len` bytes too.
        unsafe {
            match self.state().memory.mapped(source, len, pe) {
                Some(source) => copy(source, dest, len),
                None => self.get_remotely(dest, source, len, pe, by),
            }
        }
    }

    /// # Safety
    /// As for [`Call::put`].
    #[cold]
    #[inline(never)]
    pub unsafe fn put_remotely(
        self,
        dest: usize,
        source: *const u8,
        len: usize,
        pe: c_int,
        by: Completion,
    ) {
        if len > 0 {
            // SAFETY: as the caller promises.
            unsafe {
                self.access(self.locate_remote(dest, len, pe), Access::Put { source, len }, by)
            }
        }
    }

    /// # Safety
    /// As for [`Call::get`].
    #[cold]
    #[inline(never)]
    pub unsafe fn get_remotely(
        self,
        dest: *mut u8,
        source: usize,
        len: usize,
        pe: c_int,
        by: Completion,
    ) {
        if len > 0 {
            // SAFETY: as the caller promises.
            unsafe {
                self.access(self.locate_remote(source, len, pe), Access::Get { dest, len }, by)
            }
        }
    }

    /// # Safety
    /// The source has the elements that the strides describe.
    pub unsafe fn put_strided(self, dest: usize, source: *const u8, strides: Strides, pe: c_int) {
        let Strides { count, width, at_origin, at_target } = strides;
        // SAFETY: as the caller promises, and all the elements at the target have been located.
        unsafe {
            match self.locate_strided(dest, strides, pe) {
                None => {}
                Some(Place::Mapped(dest)) => {
                    copy_strided((source, at_origin), (dest, at_target), count, width);
                }
                Some(Place::Remote(target)) => {
                    self.access(
                        target,
                        Access::StridedPut { source, strides },
                        Completion::AtReturn,
                    );
                }
            }
        }
    }

    /// # Safety
    /// The destination has the elements that the strides describe.
    pub unsafe fn get_strided(self, dest: *mut u8, source: usize, strides: Strides, pe: c_int) {
        let Strides { count, width, at_origin, at_target } = strides;
        // SAFETY: as the caller promises, and all the elements at the target have been located.
        unsafe {
            match self.locate_strided(source, strides, pe) {
                None => {}
                Some(Place::Mapped(source)) => {
                    copy_strided((source, at_target), (dest, at_origin), count, width);
                }
                Some(Place::Remote(target)) => {
                    self.access(target, Access::StridedGet { dest, strides }, Completion::AtReturn);
                }
            }
        }
    }

    /// Checks that all the elements are symmetric, and finds the first, if there is one.
    fn locate_strided(self, first: usize, strides: Strides, pe: c_int) -> Option<Place> {
        let step = byte_len(self, strides.at_target.unsigned_abs(), strides.width);
        byte_len(self, strides.count, strides.width);
        let reach = byte_len(self, strides.count.checked_sub(1)?, step);
        let lowest = if strides.at_target < 0 { first.wrapping_sub(reach) } else { first };
        self.check_symmetric(lowest, reach + strides.width);
        Some(self.locate(first, strides.width, pe))
    }

    /// # Safety
    /// The memory that the access names stays valid until it is complete at the origin.
    pub unsafe fn access(self, target: Target, access: Access, by: Completion) {
        // SAFETY: as the caller promises.
        unsafe { (self.state().host.access)(self.0, &target, &access, by) }
    }
}

/// Works as [`ptr::copy`] does. A single word takes a single store, since its target may be waiting
/// for it and then reset it, and `memcpy` stores such a word twice.
///
/// # Safety
/// As for [`ptr::copy`], unless `len` is 0.
#[inline(always)]
pub unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: as the caller promises.
    unsafe {
        match len {
            8 => to.cast::<u64>().write_unaligned(from.cast::<u64>().read_unaligned()),
            4 => to.cast::<u32>().write_unaligned(from.cast::<u32>().read_unaligned()),
            2 => to.cast::<u16>().write_unaligned(from.cast::<u16>().read_unaligned()),
            _ => ptr::copy(from, to, len),
        }
    }
}

/// Copies `count` elements of `width` bytes. Each side is an address and a stride in elements.
///
/// # Safety
/// Both sides have those elements.
pub unsafe fn copy_strided(
    (from, from_stride): (*const u8, isize),
    (to, to_stride): (*mut u8, isize),
    count: usize,
    width: usize,
) {
    macro_rules! copy_as {
        ($element:ty) => {
            for index in 0..count as isize {
                let element = from.cast::<$element>().offset(index * from_stride).read_unaligned();
                to.cast::<$element>().offset(index * to_stride).write_unaligned(element);
            }
        };
    }
    // SAFETY: as the caller promises.
    unsafe {
        match width {
            1 => copy_as!(u8),
            2 => copy_as!(u16),
            4 => copy_as!(u32),
            8 => copy_as!(u64),
            _ => copy_as!(u128),
        }
    }
}
