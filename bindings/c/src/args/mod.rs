//! The parameter types of the MPI functions. Each converts and checks what C passes, so that the
//! functions' bodies seldom dereference the program's pointers themselves.
//!
//! A value of these types lives no longer than the call that it was passed to.

mod array;
mod buffer;
mod pointer;
mod scalar;
mod status;
mod text;

use std::ptr::NonNull;

pub use array::{Array, ArrayMut, Counts, Displacements, Range, Weights, WeightsOut};
pub(crate) use buffer::with_payload;
pub use buffer::{In, Memory, out_of_line};
use convoy_core::{Error, Result, error};
use convoy_runtime::lock::Held;
pub use pointer::{CountOut, InOut, Out};
pub use scalar::{Aint, Bytes, Count, Large, Offset, Opaque, Raw};
pub use status::{StatusEdit, StatusIn, StatusOut, StatusesOut};
pub use text::{Argv, ArgvPointer, Argvs, RootStr, Str, StrOut};

use crate::state::Mpi;

/// The name of a parameter in the standard, for error messages.
pub type Name = &'static str;

/// A parameter type. `Raw` is the C type in which the program passes it.
pub trait CType {
    type Raw: Copy;
    /// The token that a conversion of this type needs. A function that does not hold the lock can
    /// supply only `()`.
    type Access: Access;
}

/// A zero-sized token that says which state a conversion may use. `()` allows none. `Held` proves
/// that the global lock is held, even if MPI is not running. `Mpi` allows all of MPI's state.
pub trait Access: Copy {
    fn from_mpi(mpi: Mpi) -> Self;
}

impl Access for () {
    #[inline(always)]
    fn from_mpi(_: Mpi) {}
}

impl Access for Held<'static> {
    #[inline(always)]
    fn from_mpi(mpi: Mpi) -> Self {
        mpi.held()
    }
}

impl Access for Mpi {
    #[inline(always)]
    fn from_mpi(mpi: Mpi) -> Self {
        mpi
    }
}

pub trait FromC: CType + Sized {
    /// # Safety
    /// `raw` is what the standard asks the program to pass: a pointer is null, or valid for the
    /// call.
    unsafe fn from_c(access: Self::Access, raw: Self::Raw, name: Name) -> Result<Self>;
}

pub trait IntoC: CType {
    fn into_c(self, access: Self::Access) -> Result<Self::Raw>;
}

/// A parameter type that has a wider C type in a function's large-count variant (MPI 5.0, "Support
/// for Large Count and Large Byte Displacement").
pub trait Widening: Sized {
    type Int: Copy;
    type Large: Copy;

    /// # Safety
    /// As for [`FromC::from_c`].
    unsafe fn from_int(raw: Self::Int, name: Name) -> Result<Self>;

    /// # Safety
    /// As for [`FromC::from_c`].
    unsafe fn from_large(raw: Self::Large, name: Name) -> Result<Self>;
}

/// Declares that types which need no conversion are passed as they are.
macro_rules! passed_as_is {
    ($($type:ty),+) => {$(
        impl $crate::args::CType for $type {
            type Raw = Self;
            type Access = ();
        }

        impl $crate::args::FromC for $type {
            #[inline(always)]
            unsafe fn from_c((): (), raw: Self, _: $crate::args::Name) -> convoy_core::Result<Self> {
                Ok(raw)
            }
        }

        impl $crate::args::IntoC for $type {
            #[inline(always)]
            fn into_c(self, (): ()) -> convoy_core::Result<Self> {
                Ok(self)
            }
        }
    )+};
}
pub(crate) use passed_as_is;

/// Works as `ensure!` does, for the checks that `mpi_param_check` switches off.
macro_rules! check {
    ($condition:expr, $($error:tt)+) => {
        if !$condition && $crate::args::param_check_is_enabled() {
            convoy_core::bail!($($error)+);
        }
    };
}
pub(crate) use check;

#[cold]
pub fn param_check_is_enabled() -> bool {
    convoy_runtime::is_param_check_enabled()
}

#[inline(always)]
fn non_null<T>(pointer: *const T, name: Name) -> Result<NonNull<T>> {
    NonNull::new(pointer.cast_mut()).ok_or_else(|| null_pointer(name))
}

/// Rejects a null pointer, for a function that must choose its error handler before it reports one.
pub fn required<T>(argument: Option<T>, name: Name) -> Result<T> {
    argument.ok_or_else(|| null_pointer(name))
}

#[cold]
pub fn null_pointer(name: Name) -> Error {
    error!(Arg, "the argument {name} is a null pointer")
}
