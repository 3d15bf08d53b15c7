//! Symmetric memory: how it is laid out, and where an address of this PE is on another.
//!
//! Each PE has one allocation, which the PEs of its host map. The heap comes first, and then the
//! place to which the static data is moved.

use std::ffi::c_int;
use std::fmt;
use std::ptr::{self, NonNull};

use convoy_shmem_table::{Comm, Job, Neighbor, Segment, Table, Target};

use crate::call::{Call, require};
use crate::{collective, environment, static_data};

/// The alignment of every PE's heap, and so the greatest that a block can have.
pub const HEAP_ALIGNMENT: usize = 2 << 20;

pub struct Memory {
    pub heap: Region,
    pub static_data: Region,
    large_data: Region,
    /// Whether some of some PE's memory is reached only through the host.
    pub has_remote_parts: bool,
}

/// One of the segments.
pub struct Region {
    pub base: *mut u8,
    pub len: usize,
    /// Where this process has the segment of each PE from `first_mapped` on, or null.
    mapped: Box<[*mut u8]>,
    first_mapped: usize,
}

/// Where some symmetric bytes of some PE are.
#[derive(Clone, Copy)]
pub enum Place {
    Mapped(*mut u8),
    Remote(Target),
}

/// The PEs that share memory with this one.
pub struct Neighbors {
    pub comm: Comm,
    pub pes: Vec<usize>,
}

impl Memory {
    /// Allocates the heap, and makes it and the static data accessible. The call is collective.
    pub fn new(call: Call, host: &Table, job: &Job) -> (Self, Neighbors) {
        let runs = static_data::find();
        let size = environment::symmetric_size(call).unwrap_or(job.symmetric_size);
        // The PEs' programs and settings may differ, and all must use one layout.
        let [size, data_space, large_space] =
            collective::max(call, host, job.world, [size, runs[0].len(), runs[1].len()]);
        let heap_len = size.max(1).next_multiple_of(static_data::page_size());
        let run_offsets = [heap_len, heap_len + data_space];
        let total = heap_len + data_space + large_space;
        let allocation = (host.allocate)(call.0, total, HEAP_ALIGNMENT);
        let neighbors =
            Vec::from_iter((0..allocation.neighbor_count).map(|it| (host.neighbor)(it)));
        let (own, others): (Vec<_>, Vec<_>) = neighbors.iter().partition(|it| it.pe == job.my_pe);
        let own = own[0];
        for other in &others {
            // SAFETY: this only keeps the other PEs' memory out of this process's core file.
            unsafe { libc::madvise(other.base.cast(), total, libc::MADV_DONTDUMP) };
        }

        // SAFETY: the space after the heap is new, and the setting vouches for the other threads.
        let share = |run: usize| unsafe {
            runs[run].is_empty()
                || static_data::share(run, runs[run].clone(), own.base.add(run_offsets[run]))
        };
        let is_unshared =
            !(others.is_empty() || job.may_share_static_data && (0..runs.len()).all(share));
        let is_incomplete = neighbors.len() < job.n_pes;
        let [is_any_unshared] = collective::max(call, host, job.world, [is_unshared.into()]);
        let is_any_unshared = is_any_unshared != 0;

        let region_of = |run: usize| {
            let base = ptr::with_exposed_provenance_mut(runs[run].start);
            let sharing = others.iter().filter(|_| !is_any_unshared);
            let theirs = sharing.map(|it| (it.pe, it.base.wrapping_add(run_offsets[run])));
            Region::new(base, runs[run].len(), theirs.chain([(job.my_pe, base)]).collect())
        };
        let heaps = neighbors.iter().map(|&Neighbor { pe, base }| (pe, base));
        let memory = Self {
            heap: Region::new(own.base, heap_len, heaps.collect()),
            static_data: region_of(0),
            large_data: region_of(1),
            has_remote_parts: is_incomplete || is_any_unshared,
        };
        for (segment, region, is_exposed) in [
            (Segment::Heap, &memory.heap, is_incomplete),
            (Segment::StaticData, &memory.static_data, memory.has_remote_parts),
            (Segment::LargeData, &memory.large_data, memory.has_remote_parts && large_space > 0),
        ] {
            if is_exposed {
                // SAFETY: the host keeps the heap until it is closed, and static data lasts for ever.
                unsafe { (host.expose)(call.0, segment, region.base, region.len) };
            }
        }
        let pes = neighbors.iter().map(|it| it.pe).collect();
        (memory, Neighbors { comm: allocation.neighbors, pes })
    }

    /// Returns the segment that holds all of `len` bytes at `address`, and their offset in it.
    #[inline(always)]
    pub fn find(&self, address: usize, len: usize) -> Option<(Segment, &Region, usize)> {
        if let Some(offset) = self.heap.offset_of(address, len) {
            Some((Segment::Heap, &self.heap, offset))
        } else if let Some(offset) = self.static_data.offset_of(address, len) {
            Some((Segment::StaticData, &self.static_data, offset))
        } else {
            Some((Segment::LargeData, &self.large_data, self.large_data.offset_of(address, len)?))
        }
    }

    /// Returns where this process has the bytes of `pe`, if it has.
    #[inline(always)]
    pub fn mapped(&self, address: usize, len: usize, pe: c_int) -> Option<*mut u8> {
        let (_, region, offset) = self.find(address, len)?;
        let base = region.mapped.get((pe as usize).wrapping_sub(region.first_mapped))?;
        Some(NonNull::new(*base)?.as_ptr().wrapping_add(offset))
    }
}

impl Region {
    fn new(base: *mut u8, len: usize, bases: Vec<(usize, *mut u8)>) -> Self {
        let pes = || bases.iter().map(|&(pe, _)| pe);
        let (first_mapped, last) = (pes().min().unwrap_or(0), pes().max().unwrap_or(0));
        let mut mapped = vec![ptr::null_mut(); last - first_mapped + 1];
        for (pe, base) in bases {
            mapped[pe - first_mapped] = base;
        }
        Self { base, len, mapped: mapped.into(), first_mapped }
    }

    #[inline(always)]
    pub fn offset_of(&self, address: usize, len: usize) -> Option<usize> {
        let offset = address.wrapping_sub(self.base.addr());
        (offset < self.len && len <= self.len - offset).then_some(offset)
    }
}

impl fmt::Display for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let others = self.mapped.iter().filter(|base| !base.is_null()).count() - 1;
        write!(f, "of {} bytes at {:p}, with that of {others} more PEs mapped", self.len, self.base)
    }
}

impl Call {
    /// Finds `len` bytes, which are at least one, on a PE of the world. It ends the job if they are
    /// not symmetric, or if there is no such PE.
    #[inline(always)]
    pub fn locate(self, address: usize, len: usize, pe: c_int) -> Place {
        match self.state().memory.mapped(address, len, pe) {
            Some(address) => Place::Mapped(address),
            None => Place::Remote(self.locate_remote(address, len, pe)),
        }
    }

    #[cold]
    #[inline(never)]
    pub fn locate_remote(self, address: usize, len: usize, pe: c_int) -> Target {
        let last = self.state().n_pes - 1;
        require!(self, pe as usize <= last, "there is no PE {pe}; the job's PEs are 0 to {last}");
        let (segment, offset) = self.check_symmetric(address, len);
        Target { pe: pe as usize, segment, offset }
    }

    /// Returns the segment and the offset of `len` bytes, and ends the job if they are not symmetric.
    #[inline]
    pub fn check_symmetric(self, address: usize, len: usize) -> (Segment, usize) {
        let found = self.state().memory.find(address, len);
        let (segment, _, offset) = found.unwrap_or_else(|| self.fail_not_symmetric(address, len));
        (segment, offset)
    }

    #[cold]
    #[inline(never)]
    fn fail_not_symmetric(self, address: usize, len: usize) -> ! {
        let name = match self.state().memory.find(address, 1) {
            Some((Segment::Heap, ..)) => "the symmetric heap",
            Some(_) => "the program's global variables",
            None => self.fail(format_args!(
                "the address {address:#x} is not symmetric; use memory from shmem_malloc, or a \
                 global or static variable of the executable that is not const"
            )),
        };
        self.fail(format_args!(
            "the {len} bytes at {address:#x} go past the end of {name}; check the count"
        ))
    }
}
