//! Atomics on a symmetric word of a PE of the world.
//!
//! A PE that has mapped the word uses the processor's instruction. So does the target's server for
//! the others, which keeps the two kinds atomic with each other.

use std::ffi::c_int;
use std::ptr;
use std::sync::atomic::{AtomicU32, AtomicU64};

use convoy_shmem_table::{Access, Atomic, Completion};

use crate::args::{Out, Symmetric};
use crate::call::{Call, require};
use crate::number::Word;

/// Applies an [`Atomic`] to an atomic integer of any width, and gives the old value.
macro_rules! apply_to {
    ($word:expr, $atomic:expr) => {{
        use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
        match $atomic {
            Atomic::Fetch => $word.load(Acquire),
            Atomic::Set(value) => {
                $word.store(value as _, Release);
                0
            }
            Atomic::Swap(value) => $word.swap(value as _, AcqRel),
            Atomic::Add(value) => $word.fetch_add(value as _, AcqRel),
            Atomic::And(value) => $word.fetch_and(value as _, AcqRel),
            Atomic::Or(value) => $word.fetch_or(value as _, AcqRel),
            Atomic::Xor(value) => $word.fetch_xor(value as _, AcqRel),
            Atomic::CompareSwap { expected, new } => $word
                .compare_exchange(expected as _, new as _, AcqRel, Acquire)
                .unwrap_or_else(|old| old),
        }
    }};
}
#[cfg(test)]
pub(crate) use apply_to;

impl Call {
    /// Applies an atomic, which is complete after the next quiet.
    #[inline(always)]
    pub fn update<T: Word>(self, word: Symmetric<T>, atomic: Atomic, pe: c_int) {
        if self.apply_if_mapped(word, atomic, pe).is_none() {
            // SAFETY: nothing is fetched.
            unsafe { self.apply_remotely(word, atomic, pe, ptr::null_mut(), Completion::AtQuiet) }
        }
    }

    /// Applies an atomic, and returns the word's old value.
    #[inline(always)]
    pub fn fetch<T: Word>(self, word: Symmetric<T>, atomic: Atomic, pe: c_int) -> T {
        self.apply_if_mapped(word, atomic, pe).unwrap_or_else(|| {
            let mut old = T::default();
            // SAFETY: the atomic is complete when this returns.
            unsafe { self.apply_remotely(word, atomic, pe, &raw mut old, Completion::AtReturn) };
            old
        })
    }

    /// Applies an atomic. The word's old value is in `fetched` after the next quiet.
    #[inline(always)]
    pub fn fetch_later<T: Word>(
        self,
        fetched: Out<T>,
        word: Symmetric<T>,
        atomic: Atomic,
        pe: c_int,
    ) {
        match self.apply_if_mapped(word, atomic, pe) {
            Some(old) => fetched.set(self, old),
            None => {
                let fetched = fetched.bytes(self, size_of::<T>()).cast();
                // SAFETY: the standard has the program keep the place until the quiet.
                unsafe { self.apply_remotely(word, atomic, pe, fetched, Completion::AtQuiet) }
            }
        }
    }

    #[inline(always)]
    fn apply_if_mapped<T: Word>(self, word: Symmetric<T>, atomic: Atomic, pe: c_int) -> Option<T> {
        let address = Some(word.address()).filter(|it| it.is_multiple_of(size_of::<T>()))?;
        let word = self.state().memory.mapped(address, size_of::<T>(), pe)?;
        // SAFETY: the word is mapped and aligned.
        Some(T::from_word(unsafe {
            match size_of::<T>() {
                4 => apply_to!(AtomicU32::from_ptr(word.cast()), atomic).into(),
                _ => apply_to!(AtomicU64::from_ptr(word.cast()), atomic),
            }
        }))
    }

    /// # Safety
    /// `fetched` is null, or stays valid until the atomic is complete.
    #[cold]
    #[inline(never)]
    unsafe fn apply_remotely<T>(
        self,
        word: Symmetric<T>,
        atomic: Atomic,
        pe: c_int,
        fetched: *mut T,
        by: Completion,
    ) {
        let (address, width) = (word.address(), size_of::<T>());
        let target = self.locate_remote(address, width, pe);
        self.check_aligned(address, width);
        // SAFETY: as the caller promises.
        unsafe {
            self.access(target, Access::Atomic { atomic, width, fetched: fetched.cast() }, by)
        }
    }

    pub fn check_aligned(self, address: usize, width: usize) {
        require!(
            self,
            address.is_multiple_of(width),
            "the address {address:#x} is not a multiple of {width}; align the variable to its size"
        );
    }
}
