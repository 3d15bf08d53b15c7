//! How this library was loaded.

use std::ffi::{CStr, CString, c_void};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub use convoy_core::loader::*;

/// The symbol `convoy_abi::MARKER_SYMBOL`, by which `mpiexec` tells this library from other MPI
/// libraries.
#[unsafe(export_name = "convoy_library")]
static MARKER_SYMBOL: u8 = 0;
pub const MARKER_SYMBOL_NAME: &CStr = c"convoy_library";

static LOADED_BY_DLOPEN: AtomicBool = AtomicBool::new(false);

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = on_load;

extern "C" fn on_load() {
    // A library that `dlopen` loads is not in the global scope until its constructors have run.
    let found = Library::program().and_then(|program| program.symbol(MARKER_SYMBOL_NAME));
    if found.and_then(library_containing) != own_path() {
        LOADED_BY_DLOPEN.store(true, Relaxed);
        crate::other_mpi::warn_if_loaded();
    }
}

/// Whether `dlopen` loaded this library. If so, other libraries may not see its symbols.
#[inline(always)]
pub fn was_loaded_by_dlopen() -> bool {
    LOADED_BY_DLOPEN.load(Relaxed)
}

pub fn own_path() -> Option<CString> {
    NonNull::new(on_load as *mut c_void).and_then(library_containing)
}
