//! Finds the MPI functions that a PMPI profiler may have interposed, so that the Fortran entry
//! points call the profiler's definitions.

use std::ffi::{CStr, c_void};
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use crate::loader;

/// A symbol that a profiler may have replaced. The compiler would bind a direct call to Convoy's
/// definition, so the symbol is looked up on first use.
pub struct InterposableSymbol {
    name: &'static CStr,
    found: AtomicPtr<c_void>,
}

impl InterposableSymbol {
    pub const fn new(name: &'static CStr) -> Self {
        Self { name, found: AtomicPtr::new(ptr::null_mut()) }
    }

    /// Returns the function that the loader finds for the symbol, or `ours` if it finds none.
    ///
    /// # Safety
    /// `F` is the type of that function.
    #[inline(always)]
    pub unsafe fn or<F>(&self, ours: F) -> F {
        const { assert!(size_of::<F>() == size_of::<*mut c_void>()) };
        let found = self.found.load(Relaxed);
        let found = if found.is_null() { self.find() } else { found };
        // SAFETY: the caller guarantees the function's type.
        if found.is_null() { ours } else { unsafe { std::mem::transmute_copy(&found) } }
    }

    #[cold]
    fn find(&self) -> *mut c_void {
        let found = loader::symbol(self.name).map_or(ptr::null_mut(), |found| found.as_ptr());
        self.found.store(found, Relaxed);
        found
    }
}
