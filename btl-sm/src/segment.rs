//! The memory that a host's ranks share: a mailbox for each.
//!
//! A mailbox is a control block and some rings. Ring 0 is the inbox, which any peer may write under
//! its lock. Each other ring is claimed by one busy peer for good. A page costs nothing until it
//! is touched.

use std::io;
use std::os::fd::BorrowedFd;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU64;

use rustix::mm::{MapFlags, ProtFlags};

use crate::cells;
use crate::record::{LINE, lines_for};
use crate::ring::Lines;
use crate::settings::Settings;

/// Processors fetch cache lines in pairs, so words with different writers sit this far apart.
#[repr(C, align(128))]
pub struct Apart<T>(pub T);

#[repr(C)]
pub struct Control {
    pub doorbell: Apart<AtomicU64>,
    /// Changes whenever the owner polls.
    pub heartbeat: Apart<AtomicU64>,
    pub admission: Apart<Admission>,
}

#[repr(C)]
pub struct Admission {
    pub inbox_lock: AtomicU64,
    pub inbox_position: AtomicU64,
    /// Changed under the lock.
    pub rings_claimed: AtomicU64,
}

#[repr(C, align(128))]
struct RingControl {
    consumed: AtomicU64,
    starved: AtomicU64,
}

#[derive(Clone, Copy)]
pub struct Geometry {
    ranks: usize,
    /// In each mailbox, the inbox included.
    pub rings: usize,
    ring_lines: u64,
    /// The bytes from one ring to the next, and from one control block to the next.
    ring_stride: usize,
    control_stride: usize,
    cell_size: usize,
    /// The bytes that each rank has for the layers above.
    area: usize,
}

impl Geometry {
    const PAGE: usize = 4096;

    pub fn new(ranks: usize, settings: &Settings) -> Self {
        let rings = 1 + settings.max_rings.min(ranks - 1);
        let longest = lines_for(settings.frame_size());
        let ring_lines =
            (settings.ring_size as u64 / LINE as u64).max(2 * longest).next_power_of_two();
        let ring_stride = ((ring_lines + longest) as usize * LINE).next_multiple_of(Self::PAGE);
        let control_stride = size_of::<Control>() + rings * size_of::<RingControl>();
        let cell_size = settings.frame_size();
        let area = settings.area_size.next_multiple_of(Self::PAGE);
        Self { ranks, rings, ring_lines, ring_stride, control_stride, cell_size, area }
    }

    pub fn bytes(&self) -> usize {
        let cells =
            (self.ranks * cells::FOR_EACH_RANK * self.cell_size).next_multiple_of(Self::PAGE);
        self.cells_start() + cells + self.ranks * self.area
    }

    /// The cells lie behind the rings.
    fn cells_start(&self) -> usize {
        self.controls_bytes() + self.ranks * self.rings * self.ring_stride
    }

    /// The control blocks lie together, so that looking at every peer's touches few pages.
    fn controls_bytes(&self) -> usize {
        (self.ranks * self.control_stride).next_multiple_of(Self::PAGE)
    }
}

pub struct Segment {
    base: NonNull<u8>,
    pub geometry: Geometry,
}

impl Segment {
    pub fn map(memory: BorrowedFd<'_>, geometry: Geometry) -> io::Result<Self> {
        if rustix::fs::fstat(memory)?.st_size as usize != geometry.bytes() {
            return Err(io::Error::other(
                "the ranks of this host disagree on the btl_sm parameters",
            ));
        }
        let (access, len) = (ProtFlags::READ | ProtFlags::WRITE, geometry.bytes());
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let base =
            unsafe { rustix::mm::mmap(ptr::null_mut(), len, access, MapFlags::SHARED, memory, 0)? };
        Ok(Self { base: NonNull::new(base.cast()).ok_or(io::ErrorKind::OutOfMemory)?, geometry })
    }

    /// It has room for the longest frame.
    pub fn cell(&self, index: usize) -> Option<NonNull<u8>> {
        let Geometry { ranks, cell_size, .. } = self.geometry;
        // SAFETY: it lies in the mapping.
        (index < ranks * cells::FOR_EACH_RANK)
            .then(|| unsafe { self.base.add(self.geometry.cells_start() + index * cell_size) })
    }

    /// A rank's memory for the layers above. These lie at the end.
    pub fn area(&self, rank: usize) -> NonNull<[u8]> {
        let Geometry { ranks, area, .. } = self.geometry;
        assert!(rank < ranks);
        // SAFETY: it lies in the mapping.
        let start = unsafe { self.base.add(self.geometry.bytes() - (ranks - rank) * area) };
        NonNull::slice_from_raw_parts(start, area)
    }

    /// # Safety
    /// The result is not used after the segment is dropped.
    pub unsafe fn control(&self, rank: usize) -> &'static Control {
        assert!(rank < self.geometry.ranks);
        // SAFETY: it lies in the mapping, is aligned, and holds only atomics.
        unsafe { self.base.add(rank * self.geometry.control_stride).cast().as_ref() }
    }

    /// # Safety
    /// The result is not used after the segment is dropped.
    pub unsafe fn ring(&self, rank: usize, index: usize) -> Ring {
        let Geometry { ranks, rings, ring_lines, ring_stride, control_stride, .. } = self.geometry;
        assert!(rank < ranks && index < rings);
        let control =
            rank * control_stride + size_of::<Control>() + index * size_of::<RingControl>();
        let data = self.geometry.controls_bytes() + (rank * rings + index) * ring_stride;
        // SAFETY: both lie in the mapping, and the control is aligned and holds only atomics.
        unsafe {
            Ring {
                control: self.base.add(control).cast().as_ref(),
                data: self.base.add(data),
                ring_lines,
            }
        }
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        // SAFETY: those who took references into the mapping have promised to be done with them.
        let _ = unsafe { rustix::mm::munmap(self.base.as_ptr().cast(), self.geometry.bytes()) };
    }
}

#[derive(Clone, Copy)]
pub struct Ring {
    control: &'static RingControl,
    data: NonNull<u8>,
    ring_lines: u64,
}

impl Ring {
    /// Where a line begins. The longest record fits behind it.
    #[inline(always)]
    pub fn address(&self, line: u64) -> *mut u8 {
        self.data.as_ptr().wrapping_add(self.line_at(line) as usize * LINE)
    }
}

impl Lines for Ring {
    type Word = AtomicU64;

    #[inline(always)]
    fn count(&self) -> u64 {
        self.ring_lines
    }

    #[inline(always)]
    fn first_word(&self, line: u64) -> &AtomicU64 {
        // SAFETY: the line is in the ring and aligned. Its first word is plain payload only between
        // the release and the acquire that pass a record from one process to the other.
        unsafe { AtomicU64::from_ptr(self.address(line).cast()) }
    }

    #[inline(always)]
    fn consumed(&self) -> &AtomicU64 {
        &self.control.consumed
    }

    #[inline(always)]
    fn starved(&self) -> &AtomicU64 {
        &self.control.starved
    }
}
