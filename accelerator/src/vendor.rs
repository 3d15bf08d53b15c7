//! The components, and the libraries by which each is known.

use std::ffi::{CStr, CString};
use std::rc::Rc;

use convoy_core::loader::{self, Library};
use convoy_core::mca::Registry;

use crate::cuda::Cuda;
use crate::driver::{Driver, Gpu};
use crate::rocm::Rocm;
use crate::settings::Settings;

/// The discriminants are those of the plugin interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    Cuda,
    Rocm,
}

impl Vendor {
    pub const ALL: [Self; 2] = [Self::Cuda, Self::Rocm];

    /// The component's name, which is also that of the vendor's memory allocation kind.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cuda => "cuda",
            Self::Rocm => "rocm",
        }
    }

    /// The environment variables that choose a process's GPUs. The first that is set counts.
    pub fn visibility_variables(self) -> &'static [&'static str] {
        match self {
            Self::Cuda => &["CUDA_VISIBLE_DEVICES"],
            Self::Rocm => &["HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"],
        }
    }

    fn sonames(self) -> &'static [&'static CStr] {
        match self {
            Self::Cuda => &[c"libcuda.so.1"],
            Self::Rocm => &[c"libamdhip64.so.7", c"libamdhip64.so.6", c"libamdhip64.so.5"],
        }
    }

    /// Whether a library is this vendor's driver. Python's wheels add a hash to the name of theirs.
    fn is_driver(self, path: &CStr) -> bool {
        let name = path.to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        match self {
            Self::Cuda => name.starts_with(b"libcuda.so"),
            Self::Rocm => name.starts_with(b"libamdhip64"),
        }
    }

    pub(crate) fn loaded_among(self, paths: &[CString]) -> Option<Library> {
        Library::if_loaded(paths.iter().find(|path| self.is_driver(path))?)
    }

    fn load(self) -> Option<Library> {
        // SAFETY: a driver does nothing until it is called.
        self.sonames().iter().find_map(|name| unsafe { Library::load(name) })
    }

    /// Looks up the driver's functions, and fails with the name of one that it lacks.
    pub(crate) fn bind(self, library: Library) -> Result<Rc<dyn Driver>, &'static str> {
        Ok(match self {
            Self::Cuda => Rc::new(Cuda::bind(library)?),
            Self::Rocm => Rc::new(Rocm::bind(library)?),
        })
    }

    pub fn is_allowed(self, registry: &Registry) -> bool {
        Settings::read(registry).components.allows(self.name())
    }

    /// Whether the program can pass this vendor's buffers: the component is allowed, and the driver
    /// is loaded or installed. It is left as it was.
    pub fn is_usable(self, registry: &Registry) -> bool {
        self.is_allowed(registry)
            && (self.loaded_among(&loader::library_paths()).or_else(|| self.load()))
                .is_some_and(|library| self.bind(library).is_ok())
    }

    /// Starts the driver in a command of Convoy's, and lists the GPUs that it may use. Returns `None`
    /// if the driver is not installed.
    pub fn gpus(self) -> Option<Result<Vec<Gpu>, String>> {
        let driver = self.bind(self.load()?).map_err(|name| format!("its driver lacks {name}"));
        Some(driver.and_then(|driver| {
            let gpus =
                driver.gpus().map_err(|it| format!("its driver fails: {}", driver.describe(it)));
            // The driver now has threads, and cannot be unloaded.
            std::mem::forget(driver);
            gpus
        }))
    }
}
