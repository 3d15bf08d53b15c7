//! The constants and layouts of each C ABI that Convoy offers.
//!
//! The libraries and the headers are made from these. For each module, a file in `linked/` adds the
//! symbols that the ABI's library exports. Only that library compiles the file, since anything that
//! links a crate also exports the crate's symbols.
//!
//! This crate is internal: its API may change in any release.

pub mod mpich;
pub mod openmpi;
pub mod standard;

/// The names by which programs and users know an ABI.
#[derive(Debug, PartialEq, Eq)]
pub struct Abi {
    pub name: &'static str,
    pub soname: &'static str,
    /// The other libraries that this ABI's programs link, such as the Fortran one. Convoy's
    /// versions are empty, and only depend on `soname`.
    pub companions: &'static [&'static str],
    /// Further library names that few programs link, and that are loaded only for those programs.
    /// Each is a path relative to `lib/`.
    pub aliases: &'static [&'static str],
    /// Empty libraries, each loaded only for a program that names it where the other MPI's own is
    /// missing. Each is a path relative to `lib/`.
    pub fallbacks: &'static [&'static str],
}

impl Abi {
    pub const ALL: [&Self; 3] = [&standard::ABI, &mpich::ABI, &openmpi::ABI];

    pub fn named(name: &str) -> Option<&'static Self> {
        Self::ALL.into_iter().find(|abi| abi.name == name)
    }

    /// Returns the ABI of the library that has this file name.
    pub fn for_library_name(name: &str) -> Option<&'static Self> {
        Self::ALL
            .into_iter()
            .find(|abi| abi.sonames().any(|soname| soname == name) || abi.alias(name).is_some())
    }

    pub fn alias(&self, name: &str) -> Option<&'static str> {
        find_file(self.aliases, name)
    }

    pub fn fallback(&self, name: &str) -> Option<&'static str> {
        find_file(self.fallbacks, name)
    }

    pub fn sonames(&self) -> impl Iterator<Item = &'static str> {
        std::iter::once(self.soname).chain(self.companions.iter().copied())
    }
}

fn find_file(paths: &[&'static str], name: &str) -> Option<&'static str> {
    paths.iter().copied().find(|path| path.rsplit('/').next() == Some(name))
}

/// A symbol that each of Convoy's libraries exports, and no other MPI's does.
pub const MARKER_SYMBOL: &str = "convoy_library";

/// Whether a file name is that of an MPI library, of any implementation and version.
pub fn is_mpi_library(file_name: &str) -> bool {
    let Some((stem, _)) = file_name.split_once(".so") else { return false };
    // Cray adds a compiler, and perhaps its version, as in `libmpi_gnu_91`.
    let (mut words, variants) =
        (stem.split('_'), ["abi", "amd", "aocc", "cray", "gnu", "intel", "nvidia", "pgi"]);
    matches!(words.next(), Some("libmpi" | "libmpich"))
        && words.next().is_none_or(|word| variants.contains(&word))
}

/// The kinds of handles that C and Fortran share.
pub const HANDLES: [&str; 11] = [
    "Comm",
    "Datatype",
    "Errhandler",
    "File",
    "Group",
    "Info",
    "Message",
    "Op",
    "Request",
    "Session",
    "Win",
];

/// A constant as the header declares it.
#[derive(Clone, Copy)]
pub struct Constant {
    /// The name without `MPI_`.
    pub name: &'static str,
    pub c_type: &'static str,
    pub value: i64,
}

impl Constant {
    /// Returns the name as programs spell it. `TWO_` stands for `2`, with which a Rust name cannot
    /// begin.
    pub fn full_name(&self) -> String {
        format!("MPI_{}", self.name.replace("TWO_", "2"))
    }

    /// Returns the kind, such as `Comm`, if this is a handle of a kind that Fortran has too.
    pub fn handle_kind(&self) -> Option<&'static str> {
        self.c_type.strip_prefix("MPI_").filter(|kind| HANDLES.contains(kind))
    }
}

/// A predefined datatype that MPICH or Open MPI adds to the standard's.
pub struct ExtraDatatype<Handle> {
    pub handle: Handle,
    pub name: &'static str,
    /// The standard type that has the same elements.
    pub equivalent: Handle,
}

/// Declares each constant for Rust, and lists them all in `CONSTANTS`.
macro_rules! constants {
    ($($c_type:literal as $rust_type:ty { $($name:ident = $value:expr),+ $(,)? })+) => {
        $($(pub const $name: $rust_type = $value;)+)+

        pub const CONSTANTS: &[$crate::Constant] = &[
            $($($crate::Constant { name: stringify!($name), c_type: $c_type, value: $name as i64 },)+)+
        ];
    };
}
use constants;

/// Lists an ABI's predefined values in the order of the corresponding enums of `convoy_core`.
#[macro_export]
macro_rules! predefined_tables {
    () => {
        /// The datatypes, in the order of `Primitive::ALL`.
        #[rustfmt::skip]
        pub const DATATYPES: &[Handle] = &[
            AINT, COUNT, OFFSET, PACKED, SHORT, INT, LONG, LONG_LONG, UNSIGNED_SHORT, UNSIGNED,
            UNSIGNED_LONG, UNSIGNED_LONG_LONG, FLOAT, C_FLOAT_COMPLEX, CXX_FLOAT_COMPLEX, DOUBLE,
            C_DOUBLE_COMPLEX, CXX_DOUBLE_COMPLEX, LOGICAL, INTEGER, REAL, COMPLEX, DOUBLE_PRECISION,
            DOUBLE_COMPLEX, CHARACTER, LONG_DOUBLE, C_LONG_DOUBLE_COMPLEX, CXX_LONG_DOUBLE_COMPLEX,
            FLOAT_INT, DOUBLE_INT, LONG_INT, TWO_INT, SHORT_INT, LONG_DOUBLE_INT, TWO_REAL,
            TWO_DOUBLE_PRECISION, TWO_INTEGER, C_BOOL, CXX_BOOL, WCHAR, INT8_T, UINT8_T, CHAR,
            SIGNED_CHAR, UNSIGNED_CHAR, BYTE, INT16_T, UINT16_T, INT32_T, UINT32_T, INT64_T,
            UINT64_T, LOGICAL1, INTEGER1, LOGICAL2, INTEGER2, REAL2, LOGICAL4, INTEGER4, REAL4,
            COMPLEX4, LOGICAL8, INTEGER8, REAL8, COMPLEX8, LOGICAL16, INTEGER16, REAL16, COMPLEX16,
            COMPLEX32,
        ];

        /// The operations, in the order of `Builtin::ALL`.
        #[rustfmt::skip]
        pub const OPS: &[Handle] = &[
            SUM, MIN, MAX, PROD, BAND, BOR, BXOR, LAND, LOR, LXOR, MINLOC, MAXLOC, REPLACE, NO_OP,
        ];

        /// The error classes, in the order of `Class::ALL`.
        #[rustfmt::skip]
        pub const ERROR_CLASSES: &[i32] = &[
            ERR_BUFFER, ERR_COUNT, ERR_TYPE, ERR_TAG, ERR_COMM, ERR_RANK, ERR_REQUEST, ERR_ROOT,
            ERR_GROUP, ERR_OP, ERR_TOPOLOGY, ERR_DIMS, ERR_ARG, ERR_UNKNOWN, ERR_TRUNCATE,
            ERR_OTHER, ERR_INTERN, ERR_PENDING, ERR_IN_STATUS, ERR_ACCESS, ERR_AMODE, ERR_ASSERT,
            ERR_BAD_FILE, ERR_BASE, ERR_CONVERSION, ERR_DISP, ERR_DUP_DATAREP, ERR_FILE_EXISTS,
            ERR_FILE_IN_USE, ERR_FILE, ERR_INFO_KEY, ERR_INFO_NOKEY, ERR_INFO_VALUE, ERR_INFO,
            ERR_IO, ERR_KEYVAL, ERR_LOCKTYPE, ERR_NAME, ERR_NO_MEM, ERR_NOT_SAME, ERR_NO_SPACE,
            ERR_NO_SUCH_FILE, ERR_PORT, ERR_QUOTA, ERR_READ_ONLY, ERR_RMA_ATTACH, ERR_RMA_CONFLICT,
            ERR_RMA_RANGE, ERR_RMA_SHARED, ERR_RMA_SYNC, ERR_SERVICE, ERR_SIZE, ERR_SPAWN,
            ERR_UNSUPPORTED_DATAREP, ERR_UNSUPPORTED_OPERATION, ERR_WIN, ERR_RMA_FLAVOR,
            ERR_PROC_ABORTED, ERR_VALUE_TOO_LARGE, ERR_SESSION, ERR_ERRHANDLER, ERR_ABI,
            ulfm::ERR_PROC_FAILED, ulfm::ERR_PROC_FAILED_PENDING, ulfm::ERR_REVOKED,
        ];
    };
}

/// Gives a `Status` the accessors of its fields `bytes` and `cancelled`. The byte count is stored
/// in two 32-bit halves, since a status from Fortran has only an integer's alignment.
macro_rules! status_accessors {
    () => {
        impl Status {
            #[inline]
            pub fn bytes(&self) -> usize {
                (self.bytes[1] as usize) << 32 | self.bytes[0] as usize
            }

            #[inline]
            pub fn set_bytes(&mut self, bytes: usize) {
                self.bytes = [bytes as u32, (bytes >> 32) as u32];
            }

            #[inline]
            pub fn cancelled(&self) -> bool {
                self.cancelled != 0
            }

            #[inline]
            pub fn set_cancelled(&mut self, cancelled: bool) {
                self.cancelled = cancelled.into();
            }
        }
    };
}
use status_accessors;

/// The addresses of the variables that Fortran passes for its special constants.
pub struct Sentinels {
    pub bottom: *const u8,
    pub in_place: *const u8,
    pub buffer_automatic: *const u8,
    pub status_ignore: *const u8,
    pub statuses_ignore: *const u8,
    pub errcodes_ignore: *const u8,
    pub unweighted: *const u8,
    pub weights_empty: *const u8,
    pub argv_null: *const u8,
    pub argvs_null: *const u8,
}

/// Returns the address that lies `offset` bytes into a common block.
pub const fn address_in_block<Block>(block: *const Block, offset: usize) -> *const u8 {
    block.cast::<u8>().wrapping_add(offset)
}

/// A Fortran common block that holds special constants.
pub struct CommonBlock {
    /// The block's symbol, with a terminating NUL.
    pub symbol: &'static str,
    /// The address of the copy to which the dynamic loader has bound this library.
    pub address: *const u8,
    pub size: usize,
}

/// Exports Fortran common blocks, each with its type, and lists them in `COMMON_BLOCKS`.
///
/// The blocks are placed in initialised data. GNU ld then treats a program's common blocks as
/// references to these, where it would otherwise give each library a copy of its own.
#[macro_export]
macro_rules! common_blocks {
    ($($name:ident: $type:ty),+ $(,)?) => {
        $(
            // SAFETY: a block holds only integers or characters.
            #[unsafe(no_mangle)]
            #[unsafe(link_section = concat!(".data.", stringify!($name)))]
            static mut $name: $type = unsafe { std::mem::zeroed() };
            // The linker warns if a program's block is more aligned than ours, as gfortran's is for
            // AVX-512. An aligned type would also change the size, which binaries depend on.
            std::arch::global_asm!(
                concat!(".pushsection .data.", stringify!($name), ", \"aw\""),
                ".balign 64",
                ".popsection"
            );
        )+

        pub const COMMON_BLOCKS: &[$crate::CommonBlock] = &[$($crate::CommonBlock {
            symbol: concat!(stringify!($name), "\0"),
            address: (&raw const $name).cast(),
            size: size_of::<$type>(),
        }),+];
    };
}

/// Exports the variables through which C code sees Fortran's `MPI_STATUS_IGNORE` and
/// `MPI_STATUSES_IGNORE`.
#[macro_export]
macro_rules! status_sentinels_for_c {
    () => {
        #[unsafe(no_mangle)]
        static mut MPI_F_STATUS_IGNORE: *const u8 = SENTINELS.status_ignore;
        #[unsafe(no_mangle)]
        static mut MPI_F_STATUSES_IGNORE: *const u8 = SENTINELS.statuses_ignore;
        #[unsafe(no_mangle)]
        static mut MPI_F08_STATUS_IGNORE: *const u8 = SENTINELS.status_ignore;
        #[unsafe(no_mangle)]
        static mut MPI_F08_STATUSES_IGNORE: *const u8 = SENTINELS.statuses_ignore;
    };
}
