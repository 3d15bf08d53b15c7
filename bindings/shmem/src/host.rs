//! Finds the MPI library whose engine this library uses, and loads one if the process has none.

use std::ffi::{CStr, CString, OsStr, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::OnceLock;

use convoy_shmem_table::{self as table, Table};

/// The library of each ABI, in the order in which they are tried.
const LIBRARIES: [&str; 3] = ["libmpi_abi.so.1", "libmpi.so.12", "libmpi.so.40"];

/// Returns the host's table, or says why there is none.
pub fn table() -> Result<&'static Table, &'static str> {
    static TABLE: OnceLock<Result<&'static Table, String>> = OnceLock::new();
    TABLE.get_or_init(find).as_ref().copied().map_err(String::as_str)
}

fn find() -> Result<&'static Table, String> {
    // `dlopen` also finds a library that is not in the global scope, as mpi4py's is not.
    let loaded = LIBRARIES.iter().find_map(|name| Some((name, open(name, libc::RTLD_NOLOAD)?)));
    let (name, library) = match loaded {
        Some(loaded) => loaded,
        None => {
            let directory = own_path().parent().unwrap_or(Path::new("."));
            let installed = LIBRARIES.iter().find(|name| directory.join(name).exists());
            let name = installed.unwrap_or(&LIBRARIES[0]);
            let path = directory.join(name);
            let failure = || format!("cannot load {}; install Convoy again", path.display());
            (name, open(&path, 0).ok_or_else(failure)?)
        }
    };
    // SAFETY: the library is open, and is never closed. The symbol is a table that begins with its
    // version, whatever that is.
    unsafe {
        let table = libc::dlsym(library, table::SYMBOL.as_ptr()).cast::<Table>();
        if table.is_null() || table.cast::<u32>().read() != table::VERSION {
            return Err(format!(
                "this process's {name} is not from the Convoy that has {}; start the program with \
                 that Convoy's oshrun, or build all its parts with one oshcc",
                own_path().display()
            ));
        }
        Ok(&*table)
    }
}

fn open(path: impl AsRef<OsStr>, flags: i32) -> Option<*mut c_void> {
    let path = CString::new(path.as_ref().as_bytes()).ok()?;
    // SAFETY: the path has its terminator. The message of a failure is cleared, so that the program
    // does not take it for its own.
    unsafe {
        let library = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | flags);
        libc::dlerror();
        (!library.is_null()).then_some(library)
    }
}

fn own_path() -> &'static Path {
    // SAFETY: zero is valid for the structure. The address lies in this library, so `dladdr` gives
    // its name, which lasts since the library is never unloaded.
    let name = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(own_path as *const c_void, &mut info);
        CStr::from_ptr(info.dli_fname)
    };
    Path::new(OsStr::from_bytes(name.to_bytes()))
}
