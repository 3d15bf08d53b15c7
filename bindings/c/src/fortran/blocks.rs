//! Other libraries' copies of the common blocks that hold the special constants, such as
//! `MPI_IN_PLACE`.
//!
//! A Fortran library may define the blocks itself. The loader binds them to Convoy's if the program
//! was linked with MPI, but not if `dlopen` loaded MPI, as it does under Python.

use std::ffi::CStr;

use parking_lot::RwLock;

use crate::abi::COMMON_BLOCKS;
use crate::loader::{self, Generation, Library};

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct BlockCopy {
    address: usize,
    /// The block's index in `COMMON_BLOCKS`.
    block: usize,
}

struct Copies {
    /// The dynamic loader's counts of loads and unloads at the time of the search. The search is
    /// repeated when they change.
    generation: Option<Generation>,
    /// The copies, sorted by address.
    sorted: Vec<BlockCopy>,
}

static COPIES: RwLock<Copies> = RwLock::new(Copies { generation: None, sorted: Vec::new() });

/// Translates an address in another library's copy of a block to Convoy's copy. Any other address
/// is returned unchanged.
#[inline(always)]
pub fn translate_to_our_copy(address: *const u8) -> *const u8 {
    if loader::was_loaded_by_dlopen() { translate(address) } else { address }
}

#[inline(never)]
fn translate(address: *const u8) -> *const u8 {
    let generation = Some(loader::generation());
    if let Some(copies) = Some(COPIES.read()).filter(|copies| copies.generation == generation) {
        return copies.translate(address);
    }
    // `COPIES` is not locked during the search, or it could deadlock: the search takes the dynamic
    // loader's lock, and another thread may hold that lock while it waits for `COPIES`.
    let copies = Copies { generation, sorted: search() };
    let translated = copies.translate(address);
    *COPIES.write() = copies;
    translated
}

impl Copies {
    fn translate(&self, address: *const u8) -> *const u8 {
        let below = &self.sorted[..self.sorted.partition_point(|it| it.address <= address.addr())];
        let Some(copy) = below.last() else { return address };
        let (ours, offset) = (&COMMON_BLOCKS[copy.block], address.addr() - copy.address);
        if offset < ours.size { ours.address.wrapping_add(offset) } else { address }
    }
}

#[cold]
fn search() -> Vec<BlockCopy> {
    let mut copies = Vec::new();
    for library in loader::library_paths().iter().filter_map(|path| Library::if_loaded(path)) {
        copies.extend(COMMON_BLOCKS.iter().enumerate().filter_map(|(block, ours)| {
            let name = CStr::from_bytes_with_nul(ours.symbol.as_bytes()).ok()?;
            Some(BlockCopy { address: library.symbol(name)?.addr().get(), block })
        }));
    }
    copies.sort_unstable();
    copies.dedup();
    copies
}
