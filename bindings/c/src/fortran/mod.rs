//! What the Fortran entry points, which `#[mpi]` makes, convert their arguments with.
//!
//! The conventions are gfortran's. Every `unsafe` function here asks the same of its caller: that each
//! [`Ref`] is the argument that the standard has the program pass in that place.
//!
//! A type that stands in for an argument has `pointer`, which C's function is given, and if the
//! argument is written, `store`, which hands the result to Fortran.

mod callbacks;
mod handles;
mod integers;
#[cfg(abi = "standard")]
mod sections;
mod text;

use std::ffi::c_int;

pub use handles::{Handles, Place, children, degrees, is_root, partners};
#[cfg(not(abi = "standard"))]
pub use integers::Addresses;
pub use integers::{Indices, Length};
#[cfg(abi = "standard")]
pub use sections::with_sections;
pub use text::{Room, Table, Text, Words};

use crate::abi::{self, Handle, SENTINELS};
use crate::args::Memory;
use crate::objects::Kind;

/// An argument, which Fortran passes by reference.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Ref(*mut u8);

impl Ref {
    #[inline(always)]
    pub unsafe fn value<T>(self) -> T {
        // SAFETY: see the module.
        unsafe { self.0.cast::<T>().read_unaligned() }
    }

    #[inline(always)]
    unsafe fn set<T>(self, value: T) {
        // SAFETY: see the module.
        unsafe { self.0.cast::<T>().write_unaligned(value) }
    }

    /// The element of an array of default integers.
    #[inline(always)]
    fn at(self, index: usize) -> Self {
        Self(self.0.wrapping_add(index * size_of::<c_int>()))
    }

    /// A negative one counts as 0 here, and the function refuses it.
    #[inline(always)]
    pub unsafe fn count(self) -> usize {
        // SAFETY: see the module.
        unsafe { self.value::<c_int>() }.max(0) as usize
    }

    /// As whichever pointer C's function takes.
    #[inline(always)]
    pub unsafe fn pointer<P>(self) -> P {
        const { assert!(size_of::<P>() == size_of::<Self>()) };
        // SAFETY: the type is a pointer, a wrapper of one, or an optional function.
        unsafe { std::mem::transmute_copy(&self) }
    }

    #[inline(always)]
    pub unsafe fn handle<H: From<Handle>>(self, kind: Kind) -> H {
        // SAFETY: see the module.
        kind.handle_of(unsafe { self.value() }).into()
    }

    /// Stores an error code, unless this is an optional `ierror` that is absent.
    #[inline(always)]
    pub unsafe fn report(self, code: c_int) {
        if !self.0.is_null() {
            // SAFETY: see the module.
            unsafe { self.set(code) }
        }
    }

    /// C's constant in place of Fortran's variable, if this is one of them.
    #[inline(always)]
    fn or_constant<const N: usize>(self, constants: [(*const u8, usize); N]) -> Self {
        let found = constants.into_iter().find(|&(sentinel, _)| sentinel == self.0);
        found.map_or(self, |(_, constant)| Self(std::ptr::without_provenance_mut(constant)))
    }

    #[inline]
    pub fn buffer(self) -> Memory {
        let constants = [
            (SENTINELS.in_place, abi::IN_PLACE),
            (SENTINELS.bottom, abi::BOTTOM),
            (SENTINELS.buffer_automatic, abi::BUFFER_AUTOMATIC),
        ];
        Memory(self.or_constant(constants).0)
    }

    #[inline]
    pub unsafe fn status<P>(self) -> P {
        let ignored = [SENTINELS.status_ignore, SENTINELS.statuses_ignore];
        // SAFETY: a status is laid out as in C.
        unsafe { self.or_constant(ignored.map(|it| (it, abi::STATUS_IGNORE))).pointer() }
    }

    pub fn weights(self) -> *mut c_int {
        let constants = [
            (SENTINELS.unweighted, abi::UNWEIGHTED),
            (SENTINELS.weights_empty, abi::WEIGHTS_EMPTY),
        ];
        self.or_constant(constants).0.cast()
    }

    pub fn error_codes(self) -> *mut c_int {
        self.or_constant([(SENTINELS.errcodes_ignore, abi::ERRCODES_IGNORE)]).0.cast()
    }

    /// The function that is given it knows from its language how to call it.
    pub unsafe fn callback<P>(self) -> P {
        // SAFETY: the type is an optional function.
        unsafe { self.or_constant(callbacks::null_conversions().map(|it| (it, 0))).pointer() }
    }
}

/// A call that the compiler cannot see into, so that it keeps no part of the buffer in a register.
macro_rules! sync_reg {
    ($($name:ident)+) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name(_buffer: Ref) {}
    )+};
}
sync_reg!(mpi_f_sync_reg_ pmpi_f_sync_reg_);
#[cfg(abi = "standard")]
sync_reg!(mpi_f_sync_reg_f08ts_ pmpi_f_sync_reg_f08ts_);
