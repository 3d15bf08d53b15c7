//! The conversions of arguments for the Fortran entry points, which `#[mpi]` generates.
//!
//! The calling conventions are those that gfortran and flang share. Every `unsafe` function here
//! has the same requirement: each [`Ref`] is the argument that the standard has the program pass in
//! that position.
//!
//! Each type that holds a converted argument has a method `pointer`, whose result is passed to the
//! C function. If the argument is written, the type also has `store`, which copies the result back
//! to Fortran.

mod blocks;
mod callbacks;
#[cfg(not(abi = "standard"))]
mod compat;
mod descriptors;
mod handles;
mod integers;
mod interposable;
mod sections;
mod text;

use std::ffi::c_int;

use convoy_abi::Sentinels;
pub use descriptors::{from_c_descriptor, refuse_descriptor, text_of_c_descriptor};
pub use handles::{
    HandleOut, Handles, alltoallw_type_count, contents_type_count, degrees, is_root,
};
pub use integers::{Addresses, Indices, Length};
pub use interposable::InterposableSymbol;
pub use sections::with_sections;
pub use text::{ArgvTable, StringArray, Text, TextOut};

use crate::abi::{self, Handle};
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

    pub fn address(self) -> usize {
        self.0.addr()
    }

    /// Returns an element of an array of default integers.
    #[inline(always)]
    fn at(self, index: usize) -> Self {
        Self(self.0.wrapping_add(index * size_of::<c_int>()))
    }

    /// Reads a count. A negative count is read as 0 here, and the C function rejects it.
    #[inline(always)]
    pub unsafe fn count(self) -> usize {
        // SAFETY: see the module.
        unsafe { self.value::<c_int>() }.max(0) as usize
    }

    /// Casts the reference to the pointer type that the C function takes.
    #[inline(always)]
    pub unsafe fn pointer<P>(self) -> P {
        const { assert!(size_of::<P>() == size_of::<Self>()) };
        // SAFETY: the type is a pointer, a wrapper of one, or an optional function.
        unsafe { std::mem::transmute_copy(&self) }
    }

    #[inline(always)]
    pub unsafe fn handle<H: From<Handle>>(self, kind: Kind) -> H {
        // SAFETY: see the module.
        kind.handle_from_int(unsafe { self.value() }).into()
    }

    /// Stores an error code, unless this is an optional `ierror` that is absent.
    #[inline(always)]
    pub unsafe fn set_ierror(self, code: c_int) {
        if !self.0.is_null() {
            // SAFETY: see the module.
            unsafe { self.set(code) }
        }
    }

    /// Returns C's constant if this is the address of one of Fortran's special constants, such as
    /// `MPI_IN_PLACE`. `constants` pairs the addresses that may be passed here with C's values.
    #[inline(always)]
    fn sentinel<const N: usize>(
        self,
        constants: impl Fn(&Sentinels) -> [(*const u8, usize); N],
    ) -> Option<Self> {
        let address = blocks::translate_to_our_copy(self.0);
        for sentinels in abi::ALL_SENTINELS {
            for (sentinel, constant) in constants(sentinels) {
                if sentinel == address {
                    return Some(Self(std::ptr::without_provenance_mut(constant)));
                }
            }
        }
        None
    }

    #[inline]
    pub fn buffer(self) -> Memory {
        let constant = self.sentinel(|it| {
            [
                (it.in_place, abi::IN_PLACE),
                (it.bottom, abi::BOTTOM),
                (it.buffer_automatic, abi::BUFFER_AUTOMATIC),
            ]
        });
        Memory(constant.unwrap_or(self).0)
    }

    #[inline]
    pub unsafe fn status<P>(self) -> P {
        let ignored = self.sentinel(|it| {
            [(it.status_ignore, abi::STATUS_IGNORE), (it.statuses_ignore, abi::STATUS_IGNORE)]
        });
        // SAFETY: a status is laid out as in C.
        unsafe { ignored.unwrap_or(self).pointer() }
    }

    pub fn weights(self) -> *mut c_int {
        let constant = self.sentinel(|it| {
            [(it.unweighted, abi::UNWEIGHTED), (it.weights_empty, abi::WEIGHTS_EMPTY)]
        });
        constant.unwrap_or(self).0.cast()
    }

    pub fn error_codes(self) -> *mut c_int {
        self.sentinel(|it| [(it.errcodes_ignore, abi::ERRCODES_IGNORE)]).unwrap_or(self).0.cast()
    }

    /// Whether this is `MPI_ARGV_NULL` or `MPI_ARGVS_NULL`.
    fn is_null_argv(self) -> bool {
        self.sentinel(|it| [(it.argv_null, 0), (it.argvs_null, 0)]).is_some()
    }

    /// Casts a subroutine to a C function type. The C function knows from the caller's language how
    /// to call it.
    pub unsafe fn callback<P>(self) -> P {
        let is_null = callbacks::is_null_conversion(self.0);
        // SAFETY: the type is an optional function.
        unsafe { if is_null { Self(std::ptr::null_mut()) } else { self }.pointer() }
    }
}

/// Defines `MPI_F_sync_reg`. The compiler cannot see into the call, and so keeps no part of the
/// buffer in a register.
macro_rules! sync_reg {
    ($($name:ident)+) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name(_buffer: Ref) {}
    )+};
}
sync_reg! {
    mpi_f_sync_reg_ pmpi_f_sync_reg_ mpi_f_sync_reg_f08ts_ pmpi_f_sync_reg_f08ts_
    MPI_F_sync_reg_cfi PMPI_F_sync_reg_cfi
}
#[cfg(abi = "mpich")]
sync_reg!(pmpir_f_sync_reg_f08ts_);
#[cfg(abi = "openmpi")]
sync_reg!(mpi_f_sync_reg_f08_ pmpi_f_sync_reg_f08_);

/// Defines conversions of statuses, for `mpif.h` and the other MPIs' modules. Convoy's modules have
/// their own. A status has the same layout in all interfaces.
macro_rules! status_conversions {
    ($($name:ident)+) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(from: Ref, to: Ref, ierror: Ref) {
            // SAFETY: see the module.
            unsafe {
                to.set(from.value::<abi::Status>());
                ierror.set_ierror(abi::SUCCESS);
            }
        }
    )+};
}
status_conversions!(mpi_status_f2f08_ pmpi_status_f2f08_ mpi_status_f082f_ pmpi_status_f082f_);
#[cfg(abi = "mpich")]
status_conversions! {
    __mpi_f08_types_MOD_mpi_status_f2f08 __mpi_f08_types_MOD_pmpi_status_f2f08
    __mpi_f08_types_MOD_mpi_status_f082f __mpi_f08_types_MOD_pmpi_status_f082f
}
#[cfg(abi = "openmpi")]
status_conversions! {
    mpi_status_f2f08_f08_ pmpi_status_f2f08_f08_ mpi_status_f082f_f08_ pmpi_status_f082f_f08_
}
