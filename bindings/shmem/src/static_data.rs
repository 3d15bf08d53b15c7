//! The executable's global and static variables, and their move into shared memory.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::ptr;
use std::sync::OnceLock;

/// How many runs of writable pages are symmetric. The first holds `.data` and `.bss`. Under
/// `-mcmodel=medium`, the linker puts `.ldata` in a second, behind the large constants.
pub const RUNS: usize = 2;

/// The runs that have been moved into shared memory.
static SHARED: [OnceLock<Range<usize>>; RUNS] = [const { OnceLock::new() }; RUNS];

thread_local! {
    /// The private copies of those runs that the child of this thread's `fork` is to have.
    static SNAPSHOTS: Cell<[*mut c_void; RUNS]> = const { Cell::new([libc::MAP_FAILED; RUNS]) };
}

/// A child runs the handlers of `fork` in the order of their registration, and the program's must not
/// store to variables that are still the parent's. So these are registered when the library is loaded.
#[used]
#[unsafe(link_section = ".init_array")]
static HANDLE_FORK: extern "C" fn() = {
    extern "C" fn register() {
        // SAFETY: the handlers are this library's, which is never unloaded.
        unsafe {
            libc::pthread_atfork(Some(take_snapshots), Some(drop_snapshots), Some(adopt_snapshots))
        };
    }
    register
};

pub fn page_size() -> usize {
    // SAFETY: it only reads what the kernel gave the process.
    unsafe { libc::getauxval(libc::AT_PAGESZ) as usize }
}

/// Returns the addresses of the executable's runs of writable pages. One that it lacks is empty.
pub fn find() -> [Range<usize>; RUNS] {
    unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, out: *mut c_void) -> c_int {
        // SAFETY: the loader describes the executable first, and `out` is the array from below.
        unsafe {
            let headers = std::slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into());
            *out.cast() = writable_pages((*info).dlpi_addr as usize, headers);
        }
        1
    }
    let mut runs = [const { 0..0 }; RUNS];
    // SAFETY: `visit` takes this argument.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut runs).cast()) };
    runs
}

fn writable_pages(load_address: usize, headers: &[libc::Elf64_Phdr]) -> [Range<usize>; RUNS] {
    let addresses = |header: &libc::Elf64_Phdr| {
        let start = load_address + header.p_vaddr as usize;
        start..start + header.p_memsz as usize
    };
    // The loader has made the start of the writable memory read-only after relocating it.
    let relro = headers.iter().find(|it| it.p_type == libc::PT_GNU_RELRO);
    let (relro_end, page) = (relro.map_or(0, |it| addresses(it).end), page_size());
    let mut segments = (headers.iter())
        .filter(|it| it.p_type == libc::PT_LOAD && it.p_flags & libc::PF_W != 0)
        .map(addresses)
        .filter(|it| it.end > relro_end)
        .map(|it| it.start.max(relro_end) / page * page..it.end.next_multiple_of(page))
        .peekable();
    std::array::from_fn(|_| {
        let mut run = segments.next().unwrap_or(0..0);
        while let Some(adjacent) = segments.next_if(|next| next.start <= run.end) {
            run.end = adjacent.end;
        }
        run
    })
}

/// Copies the `pages` of a run to `shared`, and maps that memory in their place. Returns whether the system has
/// allowed it. If not, the pages are as they were.
///
/// # Safety
/// `shared` is as much zeroed shared memory, and no other thread stores to the pages meanwhile.
pub unsafe fn share(run: usize, pages: Range<usize>, shared: *mut u8) -> bool {
    let start = ptr::with_exposed_provenance_mut::<c_void>(pages.start);
    // SAFETY: the new pages have the contents of the old. With an old size of 0, `mremap` maps shared
    // memory a second time.
    unsafe {
        copy_nonzero_words(start.cast(), shared.cast(), pages.len());
        let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
        if libc::mremap(shared.cast(), 0, pages.len(), flags, start) != start {
            return false;
        }
    }
    SHARED[run].get_or_init(|| pages);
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
extern "C" fn take_snapshots() {
    SNAPSHOTS.set(SHARED.each_ref().map(|run| run.get().map_or(libc::MAP_FAILED, private_copy)));
}

fn private_copy(pages: &Range<usize>) -> *mut c_void {
    let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANON);
    // SAFETY: the kernel chooses the address, and the new memory is as long as the pages.
    unsafe {
        let copy = libc::mmap(ptr::null_mut(), pages.len(), access, flags, -1, 0);
        if copy != libc::MAP_FAILED {
            copy_nonzero_words(ptr::with_exposed_provenance(pages.start), copy.cast(), pages.len());
        }
        copy
    }
}

/// Gives up this thread's snapshots, each with the pages of which it is a copy.
fn taken_snapshots() -> impl Iterator<Item = (&'static Range<usize>, *mut c_void)> {
    let snapshots = SNAPSHOTS.replace([libc::MAP_FAILED; RUNS]);
    SHARED.iter().zip(snapshots).filter_map(|(run, snapshot)| Some((run.get()?, snapshot)))
}

extern "C" fn drop_snapshots() {
    for (pages, snapshot) in taken_snapshots().filter(|&(_, it)| it != libc::MAP_FAILED) {
        // SAFETY: only the child uses the snapshot.
        unsafe { libc::munmap(snapshot, pages.len()) };
    }
}

extern "C" fn adopt_snapshots() {
    const FAILURE: &str = "convoy: a child of fork has no memory for its own copy of the program's \
        global variables; set oshmem_share_static_data to never\n";
    for (pages, snapshot) in taken_snapshots() {
        let (start, len) = (ptr::with_exposed_provenance_mut::<c_void>(pages.start), pages.len());
        // SAFETY: the snapshot has the contents of the pages, and the child has no other thread.
        unsafe {
            let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
            if libc::mremap(snapshot, len, len, flags, start) != start {
                libc::write(libc::STDERR_FILENO, FAILURE.as_ptr().cast(), FAILURE.len());
                libc::_exit(1);
            }
        }
    }
}
