//! The memory that an operation reads or writes, seen as a stream of packed bytes.

mod device;

use std::any::Any;
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::rc::Rc;
use std::sync::atomic::AtomicU8;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use self::device::DeviceMemory;
pub(crate) use self::device::HOST_STEP_BYTES;
use crate::btl::Region;
use crate::copy::MAX_CACHED_LEN;
pub use crate::copy::{copy, copy_by_string_instruction, copy_non_temporal};
use crate::datatype::{Datatype, Primitive};
use crate::memory::Allocation;
use crate::{Result, error};

/// A type whose values can be sent as the bytes that they have in memory.
pub trait Plain: FromBytes + IntoBytes + Immutable + Copy {}
impl<T: FromBytes + IntoBytes + Immutable + Copy> Plain for T {}

/// A range of the packed stream of some memory, which is its data in type-map order with no gaps.
/// It does the work of Open MPI's convertor. A clone or a slice refers to the same memory.
#[derive(Clone)]
pub struct Buffer {
    address: *mut u8,
    len: usize,
    backing: Backing,
}

#[derive(Clone)]
enum Backing {
    /// The buffer is contiguous memory of the program.
    Borrowed,
    /// The buffer is Convoy's own memory, which lives as long as any buffer refers to it.
    Scratch { _owner: Rc<dyn Any> },
    /// The buffer begins at byte `start` of the packed form of the program's elements at `address`.
    Scattered { datatype: Rc<Datatype>, start: usize },
    /// The buffer begins at byte `start` of data in a GPU's memory, which the CPU may not touch.
    Device { memory: Rc<DeviceMemory>, start: usize },
}

/// Contiguous host memory of the program, which is the commonest buffer. A span owns nothing, so it
/// can stay in registers where a [`Buffer`] would be built and moved in memory.
#[derive(Clone, Copy)]
pub struct Span(Region);

impl Span {
    pub const EMPTY: Self = Self(NonNull::slice_from_raw_parts(NonNull::dangling(), 0));

    /// # Safety
    /// As for [`Buffer::bytes`].
    #[inline(always)]
    pub unsafe fn new(address: NonNull<u8>, len: usize) -> Self {
        Self(NonNull::slice_from_raw_parts(address, len))
    }
}

/// The buffer of a send or a receive, whose code is written once and specialised for a [`Span`].
pub trait Payload: Copy {
    fn size(self) -> usize;

    /// Returns the memory, if it is contiguous and on the host.
    fn contiguous(self) -> Option<Region>;

    /// Whether the data is on a device, and too long to go by way of the host at once.
    #[inline(always)]
    fn is_long_on_device(self) -> bool {
        false
    }

    fn to_buffer(self) -> Buffer;

    /// Packs all the bytes into `into`, which is exactly as long.
    fn pack(self, into: &mut [u8]) {
        self.to_buffer().read(0, into);
    }
}

impl Payload for Span {
    #[inline(always)]
    fn size(self) -> usize {
        self.0.len()
    }

    #[inline(always)]
    fn contiguous(self) -> Option<Region> {
        Some(self.0)
    }

    #[inline(always)]
    fn to_buffer(self) -> Buffer {
        self.into()
    }
}

impl Payload for &Buffer {
    #[inline(always)]
    fn size(self) -> usize {
        self.len
    }

    #[inline(always)]
    fn contiguous(self) -> Option<Region> {
        self.region()
    }

    #[inline(always)]
    fn is_long_on_device(self) -> bool {
        self.device_if_long(self.len).is_some()
    }

    #[inline(always)]
    fn to_buffer(self) -> Buffer {
        self.clone()
    }

    #[inline(always)]
    fn pack(self, into: &mut [u8]) {
        self.read(0, into);
    }
}

impl From<Span> for Buffer {
    #[inline(always)]
    fn from(Span(region): Span) -> Self {
        Self { address: region.cast().as_ptr(), len: region.len(), backing: Backing::Borrowed }
    }
}

impl Buffer {
    pub const EMPTY: Self =
        Self { address: ptr::dangling_mut(), len: 0, backing: Backing::Borrowed };

    /// # Safety
    /// The bytes stay valid while any operation uses the buffer, and writable if it writes to it.
    #[inline]
    pub unsafe fn bytes(address: *mut u8, len: usize) -> Self {
        // A program may pass null with a count of zero, and a Rust slice may not hold null.
        let address = if len == 0 { ptr::dangling_mut() } else { address };
        Self { address, len, backing: Backing::Borrowed }
    }

    /// Returns the buffer of `count` elements of `datatype` at `base`.
    ///
    /// # Safety
    /// As for [`Buffer::bytes`], for every byte that the elements cover.
    #[inline(always)]
    pub unsafe fn typed(base: *mut u8, count: usize, datatype: &Rc<Datatype>) -> Result<Self> {
        let Some(len) = count.checked_mul(datatype.size()).filter(|&len| len as isize >= 0) else {
            return Err(too_long(count, datatype));
        };
        Ok(match datatype.contiguous_offset(count) {
            // SAFETY: the run is the bytes that the elements cover.
            Some(offset) => unsafe { Self::bytes(base.wrapping_offset(offset), len) },
            None if len == 0 => Self::EMPTY,
            None => {
                let backing = Backing::Scattered { datatype: datatype.clone(), start: 0 };
                Self { address: base, len, backing }
            }
        })
    }

    /// Allocates memory that is aligned for any type. Until they are written, its bytes are
    /// arbitrary.
    pub fn scratch(len: usize) -> Result<Self> {
        if len == 0 {
            return Ok(Self::EMPTY);
        }
        Allocation::try_new(len).map(|allocation| Self::owning(allocation, len))
    }

    /// Allocates scratch memory whose size does not depend on the program's data. As with a `Box`,
    /// the process ends if the allocation fails, so the caller has no error to handle.
    pub fn small(len: usize) -> Self {
        if len == 0 { Self::EMPTY } else { Self::owning(Allocation::new(len), len) }
    }

    /// Returns a buffer of any length that takes no memory. It discards what is written to it, and
    /// reads as arbitrary bytes.
    #[cold]
    pub fn discarding(len: usize) -> Self {
        static BYTE: AtomicU8 = AtomicU8::new(0);
        let datatype = Datatype::resized(0, 0, &Datatype::primitive(Primitive::Byte))
            .expect("a byte can have an extent of 0");
        Self { address: BYTE.as_ptr(), len, backing: Backing::Scattered { datatype, start: 0 } }
    }

    fn owning(allocation: Allocation, len: usize) -> Self {
        let region = NonNull::slice_from_raw_parts(allocation.address, len);
        // SAFETY: the allocation has that many bytes.
        unsafe { Self::owned_by(Rc::new(allocation), region) }
    }

    /// Returns scratch memory on the host that some other allocator has provided.
    ///
    /// # Safety
    /// The region is valid, and is used for nothing else, for as long as `owner` lives.
    pub unsafe fn owned_by(owner: Rc<dyn Any>, region: Region) -> Self {
        let backing = Backing::Scratch { _owner: owner };
        Self { address: region.cast().as_ptr(), len: region.len(), backing }
    }

    /// Returns a [small](Buffer::small) buffer that holds `value`.
    pub fn of_value<T: Plain>(value: T) -> Self {
        let buffer = Self::small(size_of::<T>());
        buffer.write(0, value.as_bytes());
        buffer
    }

    /// Reads the value at the start of the buffer.
    pub fn value<T: Plain>(&self) -> T {
        let mut value = T::new_zeroed();
        self.read(0, value.as_mut_bytes());
        value
    }

    /// Returns scratch memory that holds a copy of `bytes`.
    pub fn copy_of(bytes: &[u8]) -> Result<Self> {
        let copy = Self::scratch(bytes.len())?;
        copy.write(0, bytes);
        Ok(copy)
    }

    pub fn encode<T: Plain>(values: &[T]) -> Result<Self> {
        Self::copy_of(values.as_bytes())
    }

    /// Copies out as many whole values as the buffer holds.
    pub fn decode<T: Plain>(&self) -> Vec<T> {
        let mut values = vec![T::new_zeroed(); self.len / size_of::<T>()];
        self.read(0, values.as_mut_bytes());
        values
    }

    /// Returns a copy in contiguous scratch memory on the host.
    pub fn duplicate(&self) -> Result<Self> {
        let copy = Self::scratch(self.len)?;
        copy.copy_from(self);
        Ok(copy)
    }

    /// Drops whatever the buffer keeps alive, and makes it empty.
    #[inline(always)]
    pub(crate) fn release(&mut self) {
        self.len = 0;
        if !matches!(self.backing, Backing::Borrowed) {
            self.backing = Backing::Borrowed;
        }
    }

    /// Does what `*self = other.to_buffer()` does, but calls no drop code if neither buffer owns
    /// anything.
    #[inline(always)]
    pub(crate) fn assign(&mut self, other: impl Payload) {
        self.release();
        let other = other.to_buffer();
        (self.address, self.len) = (other.address, other.len);
        if !matches!(other.backing, Backing::Borrowed) {
            self.backing = other.backing;
        }
    }

    pub fn to_vec(&self) -> Vec<u8> {
        self.decode()
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub fn slice(&self, bytes: Range<usize>) -> Self {
        assert!(bytes.start <= bytes.end && bytes.end <= self.len, "slice outside its buffer");
        let mut slice = self.clone();
        slice.len = bytes.len();
        match &mut slice.backing {
            Backing::Scattered { start, .. } | Backing::Device { start, .. } => {
                *start += bytes.start
            }
            _ => slice.address = slice.address.wrapping_add(bytes.start),
        }
        slice
    }

    /// Returns the memory itself, if it is contiguous and the CPU may touch it.
    #[inline]
    pub fn region(&self) -> Option<Region> {
        self.region_of(0..self.len)
    }

    #[inline]
    pub(crate) fn region_of(&self, bytes: Range<usize>) -> Option<Region> {
        if !self.is_region() || bytes.end > self.len {
            return None;
        }
        let first = NonNull::new(self.address.wrapping_add(bytes.start))?;
        Some(NonNull::slice_from_raw_parts(first, bytes.len()))
    }

    #[inline(always)]
    fn is_region(&self) -> bool {
        matches!(self.backing, Backing::Borrowed | Backing::Scratch { .. })
    }

    /// Returns the address of contiguous bytes. For scattered ones it returns their base, their
    /// datatype, and the offset in its packed stream at which they begin.
    fn placement(&self) -> (*mut u8, Option<(&Rc<Datatype>, usize)>) {
        match &self.backing {
            Backing::Borrowed | Backing::Scratch { .. } => (self.address, None),
            Backing::Scattered { datatype, start } => (self.address, Some((datatype, *start))),
            Backing::Device { memory, start } => match &memory.datatype {
                Some(datatype) => (self.address, Some((datatype, *start))),
                None => (self.address.wrapping_add(*start), None),
            },
        }
    }

    /// Visits each range of addresses that the buffer covers.
    pub fn for_each_run(&self, mut visit: impl FnMut(Range<usize>)) {
        let (base, layout) = self.placement();
        let mut run = |offset, len| {
            let first = base.addr().wrapping_add_signed(offset);
            visit(first..first.saturating_add(len));
        };
        match layout {
            _ if self.is_empty() => {}
            Some((datatype, start)) => datatype.for_each_run(start, self.len, run),
            None => run(0, self.len),
        }
    }

    /// Whether the two begin at the same byte of the same memory, laid out alike.
    #[inline]
    pub fn aliases(&self, other: &Self) -> bool {
        #[inline(never)]
        fn identity(buffer: &Buffer) -> (*mut u8, Option<(*const Datatype, usize)>) {
            let (base, layout) = buffer.placement();
            (base, layout.map(|(datatype, start)| (Rc::as_ptr(datatype), start)))
        }
        match self.is_region() && other.is_region() {
            true => self.address == other.address,
            false => identity(self) == identity(other),
        }
    }

    /// Packs the bytes from `offset` on into `into`.
    #[inline]
    pub fn read(&self, offset: usize, into: &mut [u8]) {
        assert!(offset + into.len() <= self.len, "read outside its buffer");
        if !self.is_region() {
            return self.read_converting(offset, into);
        }
        // SAFETY: the range is inside the buffer, whose constructor was promised valid memory.
        unsafe { copy(self.address.add(offset), into.as_mut_ptr(), into.len()) }
    }

    #[inline(never)]
    fn read_converting(&self, offset: usize, into: &mut [u8]) {
        match &self.backing {
            // SAFETY: as in `read`.
            Backing::Scattered { datatype, start } => unsafe {
                datatype.pack(self.address, start + offset, into)
            },
            _ => self.read_from_device(offset, into),
        }
    }

    /// Unpacks `from` into the bytes from `offset` on.
    #[inline]
    pub fn write(&self, offset: usize, from: &[u8]) {
        assert!(offset + from.len() <= self.len, "write outside its buffer");
        if !self.is_region() {
            return self.write_converting(offset, from);
        }
        // SAFETY: the range is inside the buffer, whose constructor was promised valid memory.
        unsafe { copy(from.as_ptr(), self.address.add(offset), from.len()) }
    }

    #[inline(never)]
    fn write_converting(&self, offset: usize, from: &[u8]) {
        match &self.backing {
            // SAFETY: as in `write`.
            Backing::Scattered { datatype, start } => unsafe {
                datatype.unpack(self.address, start + offset, from)
            },
            _ => self.write_to_device(offset, from),
        }
    }

    /// Copies as many of the first bytes of `source` as fit.
    #[inline(always)]
    pub fn copy_from(&self, source: &Self) {
        let len = self.len.min(source.len);
        if !self.is_region() || !source.is_region() {
            self.convert_from(source, len);
        } else if self.address != source.address {
            // SAFETY: both are in one piece, and at least this long.
            unsafe { copy(source.address, self.address, len) }
        }
    }

    /// Works as [`Buffer::copy_from`] does, with non-temporal stores if the bytes outgrow the
    /// cache.
    #[inline(always)]
    pub fn copy_bulk_from(&self, source: &Self) {
        let len = self.len.min(source.len);
        let is_contiguous = || self.is_region() && source.is_region();
        if len >= MAX_CACHED_LEN && is_contiguous() && self.address != source.address {
            // SAFETY: both are in one piece, and at least this long.
            return unsafe { copy_non_temporal(source.address, self.address, len) };
        }
        self.copy_from(source);
    }

    #[inline(never)]
    fn convert_from(&self, source: &Self, len: usize) {
        // SAFETY: each region is valid, and the reference to it ends with the call that takes it.
        unsafe {
            match (source.region_of(0..len), self.region_of(0..len)) {
                _ if len == 0 || self.aliases(source) => {}
                _ if self.is_on_device() || source.is_on_device() => {
                    self.copy_with_device(source, len)
                }
                (Some(from), _) => self.write(0, from.as_ref()),
                (None, Some(mut to)) => source.read(0, to.as_mut()),
                (None, None) => self.repack_from(source, len),
            }
        }
    }

    fn repack_from(&self, source: &Self, len: usize) {
        const STEP: usize = 4096;
        let mut staging = [0; STEP];
        for offset in (0..len).step_by(STEP) {
            let staging = &mut staging[..STEP.min(len - offset)];
            source.read(offset, staging);
            self.write(offset, staging);
        }
    }
}

#[cold]
fn too_long(count: usize, datatype: &Datatype) -> crate::Error {
    error!(Count, "{count} elements of {} bytes exceed the limit of 2^63 bytes", datatype.size())
}
