//! The list of components, and the process's registry of their parameters.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use convoy_core::Result;
use convoy_core::mca::{Component, Registry, Sources};

use crate::settings;

/// Returns the descriptors of every framework and every built-in component.
pub fn descriptors() -> Vec<Component> {
    let own = [
        settings::MPI,
        convoy_core::encryption::COMPONENT,
        crate::instrument::COMPONENT,
        convoy_core::pml::COMPONENT,
        crate::instrument::monitor::COMPONENT,
        settings::BTL,
        settings::BTL_SELF,
        convoy_btl_sm::COMPONENT,
        convoy_btl_tcp::COMPONENT,
    ];
    [
        &own,
        convoy_coll::DESCRIPTORS,
        convoy_osc::DESCRIPTORS,
        &[settings::OSHMEM],
        convoy_io::DESCRIPTORS,
        convoy_accelerator::DESCRIPTORS,
        convoy_bootstrap::DESCRIPTORS,
    ]
    .concat()
}

/// Returns the process's registry. It is read on first use and never freed, since MPI_T works
/// before `MPI_Init` and after `MPI_Finalize`.
pub fn registry() -> Result<&'static Arc<Registry>> {
    static REGISTRY: OnceLock<Result<Arc<Registry>>> = OnceLock::new();
    let load = || {
        let home = std::env::var_os("HOME").map(PathBuf::from);
        let sources =
            Sources::read(std::env::vars_os(), home.as_deref(), install_prefix().as_deref())?;
        sources.into_registry(&descriptors()).map(Arc::new)
    };
    REGISTRY.get_or_init(load).as_ref().map_err(Clone::clone)
}

/// Returns the installation that this code was loaded from, which is the directory above its `lib`
/// or `bin`.
pub(crate) fn install_prefix() -> Option<PathBuf> {
    // SAFETY: the structure is pointers, for which zero is valid, and `dladdr` fills it with a name
    // that lasts while this code is loaded.
    let file_of = |address: *const libc::c_void| unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let found = libc::dladdr(address, &mut info) != 0;
        (found && !info.dli_fname.is_null()).then(|| CStr::from_ptr(info.dli_fname))
    };
    let ours = file_of(install_prefix as *const _)?;
    // SAFETY: it only reads what the kernel gave the process.
    let executable = file_of(unsafe { libc::getauxval(libc::AT_PHDR) } as *const _);
    // The loader knows the executable only by `argv[0]`, which need not be a path.
    let file = match executable == Some(ours) {
        true => std::env::current_exe().ok()?,
        false => Path::new(OsStr::from_bytes(ours.to_bytes())).canonicalize().ok()?,
    };
    file.ancestors().nth(2).map(Path::to_owned)
}
