//! Notices that the program has loaded a library, for the price of reading one word.
//!
//! The dynamic loader appends each new library to a list. Convoy keeps an empty library of its own,
//! the *sentinel*, at the end of that list, and watches the sentinel's link to the next entry. The
//! link of one of the program's libraries would not do, since the program may unload that.

use std::ffi::CString;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use convoy_core::loader::Library;

static ALWAYS: AtomicUsize = AtomicUsize::new(usize::MAX);
static NEVER: AtomicUsize = AtomicUsize::new(0);
static WATCHED: AtomicPtr<AtomicUsize> = AtomicPtr::new((&raw const NEVER).cast_mut());

/// Returns 0 if the program has loaded no GPU's driver, and otherwise a number as large as an
/// address. The caller holds MPI's lock.
#[inline(always)]
pub fn watched_word() -> usize {
    // SAFETY: the word is a static, or the link of a sentinel that is unloaded only under that lock.
    unsafe { &*WATCHED.load(Relaxed) }.load(Relaxed)
}

#[inline(always)]
pub fn may_be_loaded() -> bool {
    watched_word() != 0
}

fn watch(word: *const AtomicUsize) {
    WATCHED.store(word.cast_mut(), Relaxed);
}

pub(crate) struct Sentinel {
    path: Option<CString>,
    library: Option<Library>,
}

impl Sentinel {
    /// `prefix` is the installation.
    pub fn new(prefix: Option<&Path>) -> Self {
        let path = prefix.map(|prefix| prefix.join("lib/convoy/sentinel.so").into_os_string());
        Self { path: path.and_then(|path| CString::new(path.into_vec()).ok()), library: None }
    }

    /// Moves the sentinel to the end of the list. Without one, every call asks the loader.
    pub fn rearm(&mut self) {
        self.disarm();
        // SAFETY: the sentinel has no code.
        self.library = self.path.as_deref().and_then(|path| unsafe { Library::load(path) });
        match self.library.as_ref().and_then(Library::link_to_next) {
            Some(link) => watch(link.as_ptr().cast()),
            None => self.path = None,
        }
    }

    /// Makes every call ask where its buffers are.
    pub fn disarm(&mut self) {
        watch(&ALWAYS);
        self.library = None;
    }
}

impl Drop for Sentinel {
    fn drop(&mut self) {
        watch(&NEVER);
    }
}
