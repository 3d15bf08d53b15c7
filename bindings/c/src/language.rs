//! Which language called, for the functions that keep a program's callbacks or attributes.

use std::cell::Cell;
use std::ffi::c_int;

use convoy_core::Result;

use crate::abi::{self, Handle};
use crate::args::{Memory, Name};

// A callback that wants an `int` by reference is given the address of a word.
const _: () = assert!(cfg!(target_endian = "little"));

/// An `#[mpi]` function that has a parameter `language` of this type is told by its entry points.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Language {
    C,
    Fortran,
    /// Through a function of MPI-1, which keeps in a default integer what others keep in an address.
    Fortran77,
}

thread_local! {
    /// The Fortran call that is on its way through C's entry point, and the address of its callback
    /// or attribute. A profiler may make calls of its own in between, which pass other addresses.
    static UNDER_WAY: Cell<(Language, usize)> = const { Cell::new((Language::C, 0)) };
}

impl Language {
    /// Makes a call of C's entry point, which will know this language by the address `witness`.
    pub fn calls(self, witness: usize, call: impl FnOnce() -> c_int) -> c_int {
        let outer = UNDER_WAY.replace((self, witness));
        let code = call();
        UNDER_WAY.set(outer);
        code
    }

    /// The language of the call that has passed this callback or attribute.
    ///
    /// # Safety
    /// The type is a pointer, a wrapper of one, or an optional function.
    pub unsafe fn of<P>(witness: &P) -> Self {
        const { assert!(size_of::<P>() == size_of::<usize>()) };
        // SAFETY: the caller says so.
        let address: usize = unsafe { std::mem::transmute_copy(witness) };
        match UNDER_WAY.get() {
            (language, expected) if expected == address => language,
            _ => Self::C,
        }
    }

    /// A handle, for a callback that takes it by reference.
    pub fn word(self, handle: Handle) -> usize {
        match self {
            Self::C => abi::handle_to_word(handle),
            _ => abi::handle_to_int(handle) as u32 as usize,
        }
    }

    /// What C passes as a `void *`, and Fortran as a reference to an integer.
    pub fn read(self, argument: Memory, name: Name) -> Result<Memory> {
        match self {
            Self::C => Ok(argument),
            Self::Fortran => argument.read(name).map(Memory::from_address),
            Self::Fortran77 => {
                argument.read(name).map(|int: c_int| Memory::from_address(int as usize))
            }
        }
    }

    /// What C calls a key, if it is a predefined one.
    pub fn predefined_key(self, key: c_int) -> c_int {
        if self == Self::C { key } else { key.wrapping_sub(abi::FORTRAN_KEY_OFFSET) }
    }
}

/// Calls a function that came from Fortran in the guise of a C function, and gives its `ierror`.
/// Each argument is a reference or a pointer.
macro_rules! call_fortran {
    (@type $argument:expr) => { _ };
    ($function:expr $(, $argument:expr)*) => {{
        let mut ierror = $crate::abi::SUCCESS;
        let subroutine = std::mem::transmute::<
            *const (),
            unsafe extern "C-unwind" fn($($crate::language::call_fortran!(@type $argument),)* *mut i32),
        >($function as *const ());
        subroutine($($argument,)* &raw mut ierror);
        ierror
    }};
}
pub(crate) use call_fortran;
