//! Other libraries' copies of the common blocks that hold the special constants.
//!
//! A Fortran library may define the blocks itself. The loader binds it to ours if the program was
//! started with MPI, but not if `dlopen` brought MPI in, as it does under Python.

use std::ffi::CStr;

use parking_lot::RwLock;

use crate::abi::COMMON_BLOCKS;
use crate::loader::{self, Generation, Library};

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct BlockCopy {
    address: usize,
    /// Its place in `COMMON_BLOCKS`.
    block: usize,
}

struct Copies {
    /// The loader's, when they were found.
    generation: Option<Generation>,
    /// In the order of their addresses.
    sorted: Vec<BlockCopy>,
}

static COPIES: RwLock<Copies> = RwLock::new(Copies { generation: None, sorted: Vec::new() });

/// For an address in a copy of a block, the same place in ours. Any other address stays as it is.
#[inline(always)]
pub fn in_our_copy(address: *const u8) -> *const u8 {
    if loader::was_opened_late() { translate(address) } else { address }
}

#[inline(never)]
fn translate(address: *const u8) -> *const u8 {
    let generation = Some(loader::generation());
    if let copies = COPIES.read()
        && copies.generation == generation
    {
        return copies.translate(address);
    }
    // The search takes the loader's lock, which a thread that waits for ours may hold.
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
    for library in loader::paths().iter().filter_map(|path| Library::at(path)) {
        copies.extend(COMMON_BLOCKS.iter().enumerate().filter_map(|(block, ours)| {
            let name = CStr::from_bytes_with_nul(ours.symbol.as_bytes()).ok()?;
            Some(BlockCopy { address: library.symbol(name)?.addr().get(), block })
        }));
    }
    copies.sort_unstable();
    copies.dedup();
    copies
}
