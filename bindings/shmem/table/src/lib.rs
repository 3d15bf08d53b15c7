//! The table through which the OpenSHMEM library uses the engine of an MPI library, its *host*.
//!
//! A process must have one engine, and its MPI library may be that of any ABI. So the OpenSHMEM
//! library links none of them, and looks this table up in the one that is loaded. A function of the
//! table that fails ends the job, as OpenSHMEM has no error handlers.
//!
//! This crate is internal: its API may change in any release.

use std::ffi::{CStr, c_void};

/// The symbol under which each MPI library exports its [`Table`].
pub const SYMBOL: &CStr = c"convoy_shmem_table";
/// This grows with every change to the types of this crate.
pub const VERSION: u32 = 1;

/// The name of the routine that the program has called.
pub type CallName = &'static &'static str;

#[repr(C)]
pub struct Table {
    pub version: u32,
    /// Starts the engine unless MPI has done so. The call is collective.
    pub open: extern "C" fn(CallName, ThreadLevel) -> Job,
    /// Completes all accesses, and frees the memory and the communicators. The call is collective.
    pub close: extern "C" fn(CallName),
    /// Ends the job with this status. Any thread may call it at any time.
    pub abort: extern "C" fn(i32, Text<'_>) -> !,
    /// Shows a message, once for each topic. The arguments are the topic and the message.
    pub warn: extern "C" fn(Text<'_>, Text<'_>),
    /// Allocates so many bytes for each PE with this alignment, in memory that the PEs of a host
    /// share if they can. The call is collective, and is made once.
    pub allocate: extern "C" fn(CallName, usize, usize) -> Allocation,
    /// Returns the PE that has this rank in [`Allocation::neighbors`].
    pub neighbor: extern "C" fn(usize) -> Neighbor,
    /// Opens these bytes, which stay valid until `close`, to `access`. The call is collective.
    pub expose: unsafe extern "C" fn(CallName, Segment, *mut u8, usize),
    /// Starts an access, whose memory stays valid until it is complete at the origin.
    pub access: unsafe extern "C" fn(CallName, &Target, &Access, Completion),
    /// Completes the accesses so far, at the origin and at the targets.
    pub quiet: extern "C" fn(CallName, Targets),
    /// Polls the engine once, for a program that may be calling in a loop.
    pub poll: extern "C" fn(CallName),
    /// Makes progress until the function returns true for the argument that follows it.
    pub wait: unsafe extern "C" fn(CallName, Condition, *mut c_void),
    /// Makes a communicator of some ranks of another. Only its members call this.
    pub split: extern "C" fn(CallName, Comm, Ranks) -> Comm,
    pub free: extern "C" fn(Comm),
    /// Runs a collective, whose memory must be valid.
    pub collective: unsafe extern "C" fn(CallName, Comm, &Collective),
}

pub type Condition = unsafe extern "C" fn(*mut c_void) -> bool;

/// A string slice with C's layout.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Text<'a> {
    start: *const u8,
    len: usize,
    borrowed: std::marker::PhantomData<&'a str>,
}

impl<'a> Text<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { start: text.as_ptr(), len: text.len(), borrowed: std::marker::PhantomData }
    }

    pub fn as_str(self) -> &'a str {
        // SAFETY: these are the parts of a `&'a str`.
        unsafe { str::from_utf8_unchecked(std::slice::from_raw_parts(self.start, self.len)) }
    }
}

/// The levels of thread support, with the values that `shmem.h` gives them.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub enum ThreadLevel {
    Single,
    Funneled,
    Serialized,
    Multiple,
}

#[repr(C)]
pub struct Job {
    pub my_pe: usize,
    pub n_pes: usize,
    pub world: Comm,
    /// The value of `oshmem_symmetric_size`.
    pub symmetric_size: usize,
    /// What `oshmem_share_static_data` comes to in this process.
    pub may_share_static_data: bool,
    /// Whether a PE that spins keeps another from running.
    pub is_oversubscribed: bool,
}

/// A communicator that only OpenSHMEM uses.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Comm(pub usize);

#[repr(C)]
pub struct Allocation {
    /// The PEs whose memory this one has mapped, itself included, in ascending order.
    pub neighbors: Comm,
    pub neighbor_count: usize,
}

#[repr(C)]
pub struct Neighbor {
    pub pe: usize,
    /// The address of that PE's memory in this process.
    pub base: *mut u8,
}

/// The ranks `first`, `first + stride` and so on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Ranks {
    pub first: i32,
    pub stride: i32,
    pub size: i32,
}

/// The parts of a PE's symmetric memory.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub enum Segment {
    Heap,
    StaticData,
    /// The large initialised variables of a program that was built with `-mcmodel=medium`.
    LargeData,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Target {
    pub pe: usize,
    pub segment: Segment,
    pub offset: usize,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub enum Targets {
    One(usize),
    All,
}

/// When the program may use the memory of an access again.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub enum Completion {
    AtReturn,
    AtQuiet,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub enum Access {
    Put {
        source: *const u8,
        len: usize,
    },
    /// A put that takes effect before any later atomic on the same segment of the same PE.
    OrderedPut {
        source: *const u8,
        len: usize,
    },
    Get {
        dest: *mut u8,
        len: usize,
    },
    StridedPut {
        source: *const u8,
        strides: Strides,
    },
    StridedGet {
        dest: *mut u8,
        strides: Strides,
    },
    /// An update of a word of 4 or 8 bytes. Its old value goes to `fetched`, unless that is null.
    Atomic {
        atomic: Atomic,
        width: usize,
        fetched: *mut u8,
    },
}

/// The layout of `count` elements of `width` bytes. The strides are in elements.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Strides {
    pub count: usize,
    pub width: usize,
    pub at_origin: isize,
    pub at_target: isize,
}

/// An atomic operation. The operand for a word of 4 bytes is in the low half.
#[derive(Clone, Copy)]
#[repr(C)]
pub enum Atomic {
    Fetch,
    Set(u64),
    Swap(u64),
    Add(u64),
    And(u64),
    Or(u64),
    Xor(u64),
    CompareSwap { expected: u64, new: u64 },
}

/// A collective on contiguous bytes. `len` is the length of one PE's block.
#[derive(Clone, Copy)]
#[repr(C)]
pub enum Collective {
    Barrier,
    Broadcast {
        data: *mut u8,
        len: usize,
        root: usize,
    },
    Allgather {
        dest: *mut u8,
        source: *const u8,
        len: usize,
    },
    /// `lens` has the length of each PE's block.
    Allgatherv {
        dest: *mut u8,
        source: *const u8,
        lens: *const usize,
    },
    Alltoall {
        dest: *mut u8,
        source: *const u8,
        len: usize,
    },
    Allreduce {
        dest: *mut u8,
        source: *const u8,
        len: usize,
        op: Op,
        number: Number,
    },
}

#[derive(Clone, Copy)]
#[repr(C)]
pub enum Op {
    And,
    Or,
    Xor,
    Max,
    Min,
    Sum,
    Prod,
}

/// The types that can be reduced.
#[derive(Clone, Copy)]
#[repr(C)]
pub enum Number {
    Int8,
    Int16,
    Int32,
    Int64,
    Uint8,
    Uint16,
    Uint32,
    Uint64,
    Float,
    Double,
    LongDouble,
    ComplexFloat,
    ComplexDouble,
}
