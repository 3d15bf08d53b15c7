//! Refuses a process that has loaded two MPI libraries. Its calls would all go to one of them, and
//! some with the other's handles.

use std::ffi::{CStr, CString, c_int, c_void};

use convoy_core::{Result, bail};

/// `convoy_abi::MARK`, by which `mpiexec` tells this library from a rival.
#[unsafe(export_name = "convoy_library")]
static MARK: u8 = 0;

pub fn refuse() -> Result<()> {
    let Some(ours) = library_of(refuse as *const c_void) else { return Ok(()) };
    let rival =
        loaded_libraries().iter().filter_map(|path| implementer(path)).find(|it| *it != ours);
    let Some(rival) = rival else { return Ok(()) };
    bail!(
        Other,
        "this process has loaded two MPI libraries, {} and {}; build all of its parts against one",
        ours.to_string_lossy(),
        rival.to_string_lossy()
    )
}

/// The paths of those that have the name of an MPI library.
fn loaded_libraries() -> Vec<CString> {
    unsafe extern "C" fn note(
        info: *mut libc::dl_phdr_info,
        _: usize,
        paths: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a library's description, and the vector from below.
        let (path, paths) =
            unsafe { (CStr::from_ptr((*info).dlpi_name), &mut *paths.cast::<Vec<CString>>()) };
        if path.to_string_lossy().rsplit('/').next().is_some_and(convoy_abi::is_mpi_library) {
            paths.push(path.into());
        }
        0
    }
    let mut paths = Vec::<CString>::new();
    // SAFETY: `note` takes this vector.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut paths).cast()) };
    paths
}

/// Where a library has its functions: in itself, or if it is only another name, in the real one.
fn implementer(path: &CStr) -> Option<CString> {
    // SAFETY: the library is loaded already, so none of its code runs.
    unsafe {
        let library = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        if library.is_null() {
            return None;
        }
        let function = libc::dlsym(library, c"PMPI_Init".as_ptr());
        libc::dlclose(library);
        library_of(function)
    }
}

fn library_of(code: *const c_void) -> Option<CString> {
    // SAFETY: zero is valid for the structure, and `dladdr` fills it with a loaded library's name.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let found = libc::dladdr(code, &mut info) != 0 && !info.dli_fname.is_null();
        found.then(|| CStr::from_ptr(info.dli_fname).into())
    }
}
