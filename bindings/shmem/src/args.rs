//! The pointers that C passes.
//!
//! Only an entry point makes an [`In`] or an [`Out`] from C's pointer, and the standard has the
//! program keep as many elements there as the call names. Their methods rely on that.

use std::ffi::c_void;

use crate::call::{Call, require};

/// An address that must be symmetric, which is checked before each use.
#[repr(transparent)]
pub struct Symmetric<T>(pub *mut T);
/// The same, which the header declares as `const`.
pub type ConstSymmetric<T> = Symmetric<T>;

/// Any memory of this PE that the routine reads.
#[repr(transparent)]
pub struct In<T>(*const T);

/// Any memory of this PE that the routine writes.
#[repr(transparent)]
pub struct Out<T>(*mut T);

/// The `...` of a prototype. Stable Rust cannot define one, and the routine reads nothing from it.
#[allow(dead_code)]
#[repr(transparent)]
pub struct Variadic(*const c_void);

macro_rules! copy_for_any_element {
    ($($pointer:ident),+) => {$(
        impl<T> Clone for $pointer<T> {
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<T> Copy for $pointer<T> {}
    )+};
}
copy_for_any_element!(Symmetric, In, Out);

impl<T> Symmetric<T> {
    #[inline(always)]
    pub fn address(self) -> usize {
        self.0.addr()
    }
}

impl<T> In<T> {
    /// Returns the address of `len` bytes.
    #[inline(always)]
    pub fn bytes(self, call: Call, len: usize) -> *const u8 {
        non_null(call, self.0.cast_mut().cast(), len, "the source")
    }

    /// Returns `count` elements, or `None` for a null pointer.
    pub fn slice<'a>(self, count: usize) -> Option<&'a [T]> {
        // SAFETY: see the module's comment.
        (!self.0.is_null()).then(|| unsafe { std::slice::from_raw_parts(self.0, count) })
    }
}

impl<T> Out<T> {
    /// Returns the address of `len` bytes.
    #[inline(always)]
    pub fn bytes(self, call: Call, len: usize) -> *mut u8 {
        non_null(call, self.0.cast(), len, "the place for the result")
    }

    pub fn set(self, call: Call, value: T) {
        self.set_at(call, 0, value);
    }

    pub fn set_at(self, call: Call, index: usize, value: T) {
        let first = self.bytes(call, size_of::<T>()).cast::<T>();
        // SAFETY: see the module's comment.
        unsafe { first.add(index).write_unaligned(value) }
    }
}

#[inline(always)]
fn non_null(call: Call, address: *mut u8, len: usize, what: &'static str) -> *mut u8 {
    #[cold]
    #[inline(never)]
    fn check_empty(call: Call, len: usize, what: &str) {
        require!(call, len == 0, "{what} is a null pointer; pass the address of {len} bytes");
    }
    if address.is_null() {
        check_empty(call, len, what);
    }
    address
}

/// Returns the length of `count` elements of `width` bytes.
#[inline(always)]
pub fn byte_len(call: Call, count: usize, width: usize) -> usize {
    #[cold]
    #[inline(never)]
    fn too_long(call: Call, count: usize) -> ! {
        call.fail(format_args!("{count} elements exceed 2^63 bytes; check for a negative count"))
    }
    if count > isize::MAX as usize / width.max(1) {
        too_long(call, count);
    }
    count * width
}
