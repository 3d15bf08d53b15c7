//! What a program imports from the modules of MPICH or Open MPI beside the MPI routines:
//! `MPI_Sizeof`, the comparisons of handles, the predefined handles, and gfortran's descriptions of
//! the types. gfortran names each `__MODULE_MOD_NAME`.

use std::ffi::c_int;

use super::Ref;
use crate::abi;

/// Defines `MPI_Sizeof` for a type of `$bytes` bytes. The parts are concatenated to form its
/// symbol.
macro_rules! sizeof {
    ($bytes:literal: $($part:expr),+) => {
        const _: () = {
            #[unsafe(export_name = concat!($($part),+))]
            unsafe extern "C" fn sizeof(_variable: Ref, size: Ref, ierror: Ref) {
                // SAFETY: see the module `fortran`.
                unsafe {
                    size.set::<c_int>($bytes);
                    ierror.set_ierror(abi::SUCCESS);
                }
            }
        };
    };
}

/// Calls `$then` for each kind of handle, after the given arguments.
macro_rules! for_each_kind {
    ($then:ident!($($argument:tt)*)) => {
        for_each_kind!($then!($($argument)*):
            comm datatype errhandler file group info message op request session win);
    };
    ($then:ident!$arguments:tt: $($kind:ident)+) => {
        $(for_each_kind!($then!$arguments, $kind);)+
    };
    ($then:ident!($($argument:tt)*), $kind:ident) => { $then!($($argument)*: $kind); };
}

/// Defines `==` and `/=` for a kind of handle, with the kind between a prefix and a suffix.
macro_rules! comparisons {
    ($prefix:literal, $equal:literal, $unequal:literal: $kind:ident) => {
        const _: () = {
            #[unsafe(export_name = concat!($prefix, stringify!($kind), $equal))]
            extern "C" fn equal(a: &c_int, b: &c_int) -> c_int {
                (a == b).into()
            }
            #[unsafe(export_name = concat!($prefix, stringify!($kind), $unequal))]
            extern "C" fn unequal(a: &c_int, b: &c_int) -> c_int {
                (a != b).into()
            }
        };
    };
}

/// gfortran's description of a derived type, its "vtab". A program imports it to store a value of
/// the type in a `class(*)` variable.
#[repr(C)]
struct TypeDescription<const INTEGERS: usize> {
    hash: u32,
    size: usize,
    parent: usize,
    default: &'static [c_int; INTEGERS],
    copy: extern "C" fn(&[c_int; INTEGERS], *mut [c_int; INTEGERS]),
    finalizer: usize,
    deallocator: usize,
}

impl<const INTEGERS: usize> TypeDescription<INTEGERS> {
    const fn new(qualified_name: &str) -> Self {
        // The hash is sdbm's, cut to eight digits, as in gfortran's own descriptions.
        let (mut hash, mut rest) = (0_u32, qualified_name.as_bytes());
        while let [byte, others @ ..] = rest {
            (hash, rest) = (hash.wrapping_mul(65599).wrapping_add(*byte as u32), others);
        }
        Self {
            hash: hash % 100_000_000,
            size: size_of::<[c_int; INTEGERS]>(),
            parent: 0,
            default: const { &[0; INTEGERS] },
            copy: Self::copy,
            finalizer: 0,
            deallocator: 0,
        }
    }

    extern "C" fn copy(from: &[c_int; INTEGERS], to: *mut [c_int; INTEGERS]) {
        // SAFETY: gfortran passes memory for a value of the type.
        unsafe { to.write(*from) }
    }
}

/// Describes a module's type for a kind of handle, or for a status.
macro_rules! type_description {
    ($module:literal: status) => { type_description!($module, abi::F_STATUS_SIZE as usize, status); };
    ($module:literal: $kind:ident) => { type_description!($module, 1, $kind); };
    ($module:literal, $integers:expr, $kind:ident) => {
        const _: () = {
            #[unsafe(export_name =
                concat!("__", $module, "_MOD___vtab_", $module, "_Mpi_", stringify!($kind)))]
            static DESCRIPTION: TypeDescription<{ $integers }> =
                TypeDescription::new(concat!($module, "_Mpi_", stringify!($kind)));
        };
    };
}

/// Describes all the types of a module.
macro_rules! type_descriptions {
    ($($module:literal),+) => {$(
        for_each_kind!(type_description!($module));
        type_description!($module: status);
    )+};
}

/// Calls `handle_variable!(NAME = VALUE)` for each predefined handle, with its name in lower case.
/// gfortran keeps a named constant of a derived type in a variable of its module.
macro_rules! handle_variables {
    () => {
        include!(concat!(env!("OUT_DIR"), "/handle_variables.rs"));
    };
}

macro_rules! variable {
    ($value:literal: $($part:expr),+) => {
        const _: () = {
            #[unsafe(export_name = concat!($($part),+))]
            static VARIABLE: c_int = $value;
        };
    };
}

#[cfg(abi = "mpich")]
mod mpich;
#[cfg(abi = "openmpi")]
mod openmpi;
