//! The data symbols that the library for Open MPI's ABI exports, and the handles that are their
//! addresses.
//!
//! A key identifies an object that the program has made, in one of the library's handle tables.

use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed};

pub use convoy_abi::openmpi::*;
use convoy_abi::{ExtraDatatype, Sentinels, address_in_block};

/// The address of a predefined object, or the key of a table entry with [`KEY_FLAG`] set. A handle
/// is compared and never dereferenced, so an invalid one gives an error and not a crash.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Handle(*const u8);

// SAFETY: the pointer is never dereferenced.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

/// The bit that marks a key. No address in user space has it.
const KEY_FLAG: usize = 1 << 62;
/// The smallest key. The Fortran integers of predefined objects are all below it.
const MIN_KEY: u32 = 1 << 28;

/// Defines the predefined objects. The dynamic loader copies an object into each program that names
/// it (a copy relocation), so its size must be the same as in Open MPI.
macro_rules! objects {
    ($($c_type:literal with $null:ident of $size:literal { $($name:ident = $symbol:ident),+ $(,)? })+) => {
        $($(
            #[unsafe(no_mangle)]
            static mut $symbol: [u64; $size / 8] = [0; $size / 8];
            pub const $name: Handle = Handle((&raw const $symbol).cast());
        )+)+

        const OBJECTS: &[&[Handle]] = &[$(&[$($name),+]),+];

        #[inline(always)]
        fn objects_of_kind(null: Handle) -> &'static [Handle] {
            $(if null == $null { &[$($name),+] } else)+ { &[] }
        }
    };
}

convoy_abi::openmpi_objects!(objects);

convoy_abi::predefined_tables!();

convoy_abi::common_blocks! {
    mpi_fortran_bottom_: i32, mpi_fortran_in_place_: i32, mpi_fortran_errcodes_ignore_: i32,
    mpi_fortran_status_ignore_: [i32; 6], mpi_fortran_statuses_ignore_: [i32; 6],
    mpi_fortran_unweighted_: i32, mpi_fortran_weights_empty_: i32, mpi_fortran_argv_null_: u8,
    mpi_fortran_argvs_null_: u8, mpi_fortran_buffer_automatic_: i32,
}

pub const SENTINELS: Sentinels = Sentinels {
    bottom: address_in_block(&raw const mpi_fortran_bottom_, 0),
    in_place: address_in_block(&raw const mpi_fortran_in_place_, 0),
    buffer_automatic: address_in_block(&raw const mpi_fortran_buffer_automatic_, 0),
    status_ignore: address_in_block(&raw const mpi_fortran_status_ignore_, 0),
    statuses_ignore: address_in_block(&raw const mpi_fortran_statuses_ignore_, 0),
    errcodes_ignore: address_in_block(&raw const mpi_fortran_errcodes_ignore_, 0),
    unweighted: address_in_block(&raw const mpi_fortran_unweighted_, 0),
    weights_empty: address_in_block(&raw const mpi_fortran_weights_empty_, 0),
    argv_null: address_in_block(&raw const mpi_fortran_argv_null_, 0),
    argvs_null: address_in_block(&raw const mpi_fortran_argvs_null_, 0),
};

pub const ALL_SENTINELS: &[Sentinels] = &[SENTINELS];

convoy_abi::status_sentinels_for_c!();

pub const BOUND_MARKERS: Option<[Handle; 2]> = Some([LB, UB]);

pub const EXTRA_DATATYPES: &[ExtraDatatype<Handle>] = &[
    ExtraDatatype { handle: SHORT_FLOAT, name: "MPIX_SHORT_FLOAT", equivalent: REAL2 },
    ExtraDatatype {
        handle: C_SHORT_FLOAT_COMPLEX,
        name: "MPIX_C_SHORT_FLOAT_COMPLEX",
        equivalent: COMPLEX4,
    },
    ExtraDatatype {
        handle: CXX_SHORT_FLOAT_COMPLEX,
        name: "MPIX_CXX_SHORT_FLOAT_COMPLEX",
        equivalent: COMPLEX4,
    },
];

#[inline(always)]
pub const fn handle_from_key(key: u32) -> Handle {
    handle_from_word(KEY_FLAG | key as usize)
}

#[inline(always)]
pub fn handle_to_key(handle: Handle) -> Option<u32> {
    (handle_to_word(handle) ^ KEY_FLAG).try_into().ok()
}

#[inline(always)]
pub fn handle_from_int(int: i32, null: Handle) -> Handle {
    let predefined = objects_of_kind(null).get(int as u32 as usize);
    predefined.copied().unwrap_or(handle_from_key(int as u32))
}

#[inline]
pub fn handle_to_int(handle: Handle) -> i32 {
    let predefined = || Entry::of(handle).map(|entry| entry.int.load(Relaxed).into());
    handle_to_key(handle).or_else(predefined).unwrap_or(MIN_KEY - 1) as i32
}

#[inline(always)]
pub fn handle_to_word(handle: Handle) -> usize {
    handle.0.addr()
}

#[inline(always)]
pub const fn handle_from_word(word: usize) -> Handle {
    Handle(std::ptr::without_provenance(word))
}

#[inline(always)]
pub fn datatype_index(handle: Handle) -> usize {
    Entry::of(handle).map_or(usize::MAX, |entry| entry.datatype.load(Relaxed).into())
}

#[inline(always)]
pub fn op_index(handle: Handle) -> usize {
    Entry::of(handle).map_or(usize::MAX, |entry| entry.op.load(Relaxed).into())
}

/// The Fortran integer and the table indices of the predefined object at one address.
struct Entry {
    /// The object's address, or 0 if the entry is free.
    address: AtomicUsize,
    int: AtomicU8,
    datatype: AtomicU8,
    op: AtomicU8,
}

/// A hash table from addresses to entries. It is filled at load time, once relocation has fixed the
/// addresses.
static PREDEFINED_BY_ADDRESS: [Entry; 512] = [const { Entry::free() }; 512];

impl Entry {
    const fn free() -> Self {
        Self {
            address: AtomicUsize::new(0),
            int: AtomicU8::new(u8::MAX),
            datatype: AtomicU8::new(u8::MAX),
            op: AtomicU8::new(u8::MAX),
        }
    }

    /// Returns the handle's entry, or as the error the free entry where it would go. Objects are
    /// adjacent and at least 256 bytes long, so the first probe nearly always ends the search.
    #[inline(always)]
    fn search(handle: Handle) -> Result<&'static Self, &'static Self> {
        let mut slot = handle_to_word(handle) / 256;
        loop {
            let entry = &PREDEFINED_BY_ADDRESS[slot % PREDEFINED_BY_ADDRESS.len()];
            match entry.address.load(Relaxed) {
                address if address == handle_to_word(handle) => return Ok(entry),
                0 => return Err(entry),
                _ => slot += 1,
            }
        }
    }

    #[inline(always)]
    fn of(handle: Handle) -> Option<&'static Self> {
        Self::search(handle).ok()
    }
}

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = fill_predefined_table;

extern "C" fn fill_predefined_table() {
    fn index(mut list: impl Iterator<Item = Handle>, wanted: Handle) -> u8 {
        list.position(|other| other == wanted).map_or(u8::MAX, |index| index as u8)
    }
    let datatypes = DATATYPES.iter().copied().chain(EXTRA_DATATYPES.iter().map(|it| it.handle));
    for (int, &handle) in OBJECTS.iter().flat_map(|kind| kind.iter().enumerate()) {
        // Older headers give this type's two names an object each.
        let synonym = if handle == C_COMPLEX { C_FLOAT_COMPLEX } else { handle };
        let (Ok(entry) | Err(entry)) = Entry::search(handle);
        entry.address.store(handle_to_word(handle), Relaxed);
        entry.int.store(int as u8, Relaxed);
        entry.datatype.store(index(datatypes.clone(), synonym), Relaxed);
        entry.op.store(index(OPS.iter().copied(), handle), Relaxed);
    }
}
