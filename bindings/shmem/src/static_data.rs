//! The executable's global and static variables, and their move into shared memory.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::ptr;
use std::sync::OnceLock;

/// The pages that have been moved into shared memory.
static SHARED: OnceLock<Range<usize>> = OnceLock::new();

thread_local! {
    /// The private copy of those pages that the child of this thread's `fork` is to have.
    static SNAPSHOT: Cell<*mut c_void> = const { Cell::new(libc::MAP_FAILED) };
}

pub fn page_size() -> usize {
    // SAFETY: it only reads what the kernel gave the process.
    unsafe { libc::getauxval(libc::AT_PAGESZ) as usize }
}

/// Returns the addresses of the executable's first run of writable pages, which holds `.data` and
/// `.bss`.
pub fn find() -> Range<usize> {
    unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, out: *mut c_void) -> c_int {
        // SAFETY: the loader describes the executable first, and `out` is the range from below.
        unsafe {
            let headers = std::slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into());
            *out.cast() = writable_pages((*info).dlpi_addr as usize, headers);
        }
        1
    }
    let mut pages = 0..0;
    // SAFETY: `visit` takes this argument.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut pages).cast()) };
    pages
}

fn writable_pages(load_address: usize, headers: &[libc::Elf64_Phdr]) -> Range<usize> {
    let addresses = |header: &libc::Elf64_Phdr| {
        let start = load_address + header.p_vaddr as usize;
        start..start + header.p_memsz as usize
    };
    // The loader has made the start of the writable memory read-only after relocating it.
    let relro = headers.iter().find(|it| it.p_type == libc::PT_GNU_RELRO);
    let (relro_end, page) = (relro.map_or(0, |it| addresses(it).end), page_size());
    let segments = (headers.iter())
        .filter(|it| it.p_type == libc::PT_LOAD && it.p_flags & libc::PF_W != 0)
        .map(addresses)
        .filter(|it| it.end > relro_end)
        .map(|it| it.start.max(relro_end) / page * page..it.end.next_multiple_of(page));
    let join_if_adjacent = |run: Range<usize>, next: Range<usize>| match next.start <= run.end {
        true => run.start..next.end,
        false => run,
    };
    segments.reduce(join_if_adjacent).unwrap_or(0..0)
}

/// Copies `pages` to `shared`, and maps that memory in their place. Returns whether the system has
/// allowed it. If not, the pages are as they were.
///
/// # Safety
/// `shared` is as much zeroed shared memory, and no other thread stores to the pages meanwhile.
pub unsafe fn share(pages: Range<usize>, shared: *mut u8) -> bool {
    let start = ptr::with_exposed_provenance_mut::<c_void>(pages.start);
    // SAFETY: the new pages have the contents of the old. With an old size of 0, `mremap` maps shared
    // memory a second time. The handlers are this library's, which is never unloaded.
    unsafe {
        copy_nonzero_words(start.cast(), shared.cast(), pages.len());
        let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
        if libc::mremap(shared.cast(), 0, pages.len(), flags, start) != start {
            return false;
        }
        SHARED.get_or_init(|| pages);
        libc::pthread_atfork(Some(take_snapshot), Some(drop_snapshot), Some(adopt_snapshot));
    }
    true
}

/// Skipping zeros leaves untouched arrays without memory. It also keeps the compiler from calling
/// `memcpy`, in which AddressSanitizer would object to the gaps between variables.
///
/// # Safety
/// Both ranges are `len` bytes long, and begin on a page.
unsafe fn copy_nonzero_words(from: *const u64, to: *mut u64, len: usize) {
    for index in 0..len / size_of::<u64>() {
        // SAFETY: as the caller promises.
        unsafe {
            let word = from.add(index).read_volatile();
            if word != 0 {
                to.add(index).write(word);
            }
        }
    }
}

/// A child of `fork` would share its parent's variables. The copy is made before the fork, since the
/// parent goes on at once after it.
extern "C" fn take_snapshot() {
    let Some(pages) = SHARED.get() else { return };
    let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANON);
    // SAFETY: the kernel chooses the address, and the new memory is as long as the pages.
    unsafe {
        let snapshot = libc::mmap(ptr::null_mut(), pages.len(), access, flags, -1, 0);
        if snapshot != libc::MAP_FAILED {
            let from = ptr::with_exposed_provenance(pages.start);
            copy_nonzero_words(from, snapshot.cast(), pages.len());
        }
        SNAPSHOT.set(snapshot);
    }
}

extern "C" fn drop_snapshot() {
    if let Some(pages) = SHARED.get().filter(|_| SNAPSHOT.get() != libc::MAP_FAILED) {
        // SAFETY: only the child uses the snapshot.
        unsafe { libc::munmap(SNAPSHOT.replace(libc::MAP_FAILED), pages.len()) };
    }
}

extern "C" fn adopt_snapshot() {
    const FAILURE: &str = "convoy: a child of fork has no memory for its own copy of the program's \
        global variables; set oshmem_share_static_data to never\n";
    let Some(pages) = SHARED.get() else { return };
    let (start, len) = (ptr::with_exposed_provenance_mut::<c_void>(pages.start), pages.len());
    // SAFETY: the snapshot has the contents of the pages, and the child has no other thread.
    unsafe {
        let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
        if libc::mremap(SNAPSHOT.replace(libc::MAP_FAILED), len, len, flags, start) != start {
            libc::write(libc::STDERR_FILENO, FAILURE.as_ptr().cast(), FAILURE.len());
            libc::_exit(1);
        }
    }
}
