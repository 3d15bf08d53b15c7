//! Notices a process that has loaded two MPI libraries. Its calls would all go to one of them, some
//! with the other's handles, or else to one that was never started.

use std::ffi::{CStr, CString};
use std::fmt;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use convoy_abi::Abi;
use convoy_core::{Result, bail};

use crate::loader::{self, Library};

static NAMED: AtomicBool = AtomicBool::new(false);

/// For the start of MPI.
pub fn refuse() -> Result<()> {
    if let Some(pair) = Pair::find() {
        NAMED.store(true, Relaxed);
        bail!(Other, "{pair}");
    }
    // Another maker's library that comes later runs none of our code as it is loaded. It ends the
    // process once it is called, since nothing has started it.
    extern "C" fn at_exit() {
        warn();
    }
    // SAFETY: the function is this library's, which is never unloaded.
    unsafe { libc::atexit(at_exit) };
    Ok(())
}

/// For when a second library may have come: this one is loaded, or is given a foreign handle.
#[cold]
pub fn warn() {
    if let Some(pair) = Pair::find().filter(Pair::is_ours_to_name)
        && !NAMED.swap(true, Relaxed)
    {
        // One write keeps the line whole, and a closed stream is no reason to fail.
        _ = std::io::stderr().write_all(format!("convoy: warning: {pair}\n").as_bytes());
    }
}

/// The paths of this library and of a rival, in the order of their loading.
struct Pair {
    first: CString,
    second: CString,
}

impl Pair {
    fn find() -> Option<Self> {
        let ours = loader::own_path()?;
        let paths = loader::paths().into_iter();
        let named_so = paths.filter(|path| convoy_abi::is_mpi_library(&file_name(path)));
        let libraries: Vec<_> = named_so.filter_map(|path| implementer(&path)).collect();
        let rival = libraries.iter().find(|&path| *path != ours)?.clone();
        let (first, second) = if libraries[0] == ours { (ours, rival) } else { (rival, ours) };
        Some(Self { first, second })
    }

    /// If the second is another library of Convoy's, that one has spoken as it was loaded.
    fn is_ours_to_name(&self) -> bool {
        let is_convoys = Library::at(&self.second).and_then(|it| it.symbol(loader::MARK_NAME));
        is_convoys.is_none() || loader::own_path().as_ref() == Some(&self.second)
    }
}

impl fmt::Display for Pair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (first, second) = (self.first.to_string_lossy(), self.second.to_string_lossy());
        write!(f, "this process has loaded two MPI libraries, {first} and {second}; ")?;
        write!(f, "build all of its parts for the first")?;
        let abi = Abi::of_library(&file_name(&self.first));
        abi.map_or(Ok(()), |abi| write!(f, ", as `mpicc --abi {}` does", abi.name))
    }
}

fn file_name(path: &CStr) -> String {
    path.to_string_lossy().rsplit('/').next().unwrap_or_default().to_owned()
}

/// Where a library has its functions: in itself, or if it is only another name, in the real one.
fn implementer(path: &CStr) -> Option<CString> {
    loader::path_of(Library::at(path)?.symbol(c"PMPI_Init")?)
}
