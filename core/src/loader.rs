//! Queries of the dynamic loader about the libraries and symbols in this process.

use std::ffi::{CStr, CString, c_int, c_void};
use std::ops::ControlFlow;
use std::ptr::{self, NonNull};

/// A handle on a library, which stays loaded while the handle lives.
pub struct Library(NonNull<c_void>);

impl Library {
    /// # Safety
    /// The library's constructors and destructors are sound.
    pub unsafe fn load(path: &CStr) -> Option<Self> {
        // SAFETY: as the caller promises.
        non_null_or_clear_dlerror(unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY) }).map(Self)
    }

    /// Returns the address of the word in which the loader notes the next library that it loads.
    pub fn link_to_next(&self) -> Option<NonNull<usize>> {
        /// The public part of `struct link_map` is `l_addr`, `l_name`, `l_ld`, `l_next` and `l_prev`.
        const L_NEXT: usize = 3;
        let mut map: *mut usize = ptr::null_mut();
        // SAFETY: the handle is open, and this request stores a pointer.
        unsafe { libc::dlinfo(self.0.as_ptr(), libc::RTLD_DI_LINKMAP, (&raw mut map).cast()) };
        NonNull::new(map).and_then(|map| NonNull::new(map.as_ptr().wrapping_add(L_NEXT)))
    }

    pub fn if_loaded(path: &CStr) -> Option<Self> {
        // SAFETY: with `RTLD_NOLOAD` nothing new is loaded.
        non_null_or_clear_dlerror(unsafe {
            libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD)
        })
        .map(Self)
    }

    /// Returns the executable, whose scope includes every library that was loaded at start-up.
    pub fn program() -> Option<Self> {
        // SAFETY: a null path loads nothing.
        non_null_or_clear_dlerror(unsafe { libc::dlopen(ptr::null(), libc::RTLD_LAZY) }).map(Self)
    }

    /// Looks a symbol up in this library, and then in its dependencies.
    pub fn symbol(&self, name: &CStr) -> Option<NonNull<c_void>> {
        // SAFETY: the handle is open.
        non_null_or_clear_dlerror(unsafe { libc::dlsym(self.0.as_ptr(), name.as_ptr()) })
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        // SAFETY: the handle is open, and this is its last use.
        unsafe { libc::dlclose(self.0.as_ptr()) };
    }
}

/// Returns the definition to which a reference in this library would be bound.
pub fn symbol(name: &CStr) -> Option<NonNull<c_void>> {
    // SAFETY: the name has its terminator.
    non_null_or_clear_dlerror(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) })
}

/// Checks the result of a `dl` function. After a failure it clears `dlerror`, so that the program
/// does not mistake the message for its own.
fn non_null_or_clear_dlerror(result: *mut c_void) -> Option<NonNull<c_void>> {
    if result.is_null() {
        // SAFETY: the message is not used.
        unsafe { libc::dlerror() };
    }
    NonNull::new(result)
}

/// Returns the path of the library that contains `address`.
pub fn library_containing(address: NonNull<c_void>) -> Option<CString> {
    // SAFETY: zero is valid for the structure, and `dladdr` fills it with a loaded library's name.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let found = libc::dladdr(address.as_ptr(), &mut info) != 0 && !info.dli_fname.is_null();
        found.then(|| CStr::from_ptr(info.dli_fname).into())
    }
}

/// Returns the paths of all loaded libraries, in the order in which they were loaded.
pub fn library_paths() -> Vec<CString> {
    let mut paths = Vec::new();
    for_each_library(&mut |library| {
        // SAFETY: the loader has given the library's name.
        paths.push(unsafe { CStr::from_ptr(library.dlpi_name) }.into());
        ControlFlow::Continue(())
    });
    paths
}

/// How many libraries the dynamic loader has loaded and unloaded. It changes whenever the set of
/// libraries does.
pub type Generation = [u64; 2];

pub fn generation() -> Generation {
    let mut changes = [0; 2];
    for_each_library(&mut |library| {
        changes = [library.dlpi_adds, library.dlpi_subs];
        ControlFlow::Break(())
    });
    changes
}

type Visitor<'a> = &'a mut dyn FnMut(&libc::dl_phdr_info) -> ControlFlow<()>;

fn for_each_library(mut visitor: Visitor) {
    unsafe extern "C" fn call(info: *mut libc::dl_phdr_info, _: usize, with: *mut c_void) -> c_int {
        // SAFETY: the loader passes a library's description, and the visitor from below.
        unsafe { (*with.cast::<Visitor>())(&*info) }.is_break().into()
    }
    // SAFETY: `call` takes this visitor.
    unsafe { libc::dl_iterate_phdr(Some(call), (&raw mut visitor).cast()) };
}
