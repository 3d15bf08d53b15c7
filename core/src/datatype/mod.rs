//! Datatypes (MPI 5.0, chapter 5): how they are made, and how their data moves to and from a packed
//! stream. This module does the work of Open MPI's datatype engine and convertor.
//!
//! A constructor compiles its type at once, from the compiled forms of its children, into a layout
//! (where the bytes lie) and a type signature (which basic types they hold). `MPI_Type_commit`
//! therefore has nothing to compute.

mod array;
mod bounds;
mod construct;
mod constructor;
mod contents;
mod copy;
mod elements;
mod external;
mod fortran;
mod layout;
mod map;
mod primitive;
mod rectangles;
mod signature;
mod strided_runs;
mod walk;

use std::fmt;
use std::rc::Rc;

pub use constructor::{Constructor, Darray, Distribution, Form, Order, Subarray};
pub use contents::{Combiner, Contents, Integer};
pub use elements::Elements;
pub use fortran::TypeClass;
pub use primitive::{Kind, Precision, Primitive};
pub use rectangles::Rectangle;
pub use strided_runs::StridedRuns;

use copy::Copier;
use map::TypeMap;
use walk::Coalescer;

/// The most levels of nesting that may remain once a type is simplified. It bounds the stack that
/// packing uses. Levels that simplify away, such as duplicates and resized types, are unlimited.
pub const DEPTH_LIMIT: usize = 512;

/// An immutable datatype.
///
/// The *packed stream* of a buffer is the data of its elements, one after another in type-map
/// order, with no gaps.
pub struct Datatype {
    map: TypeMap,
    extent: isize,
    /// The largest count of elements that is contiguous in memory.
    max_contiguous_count: usize,
    constructor: Constructor,
    form: Form,
}

impl Datatype {
    /// Returns the bytes of data in one element.
    #[inline]
    pub fn size(&self) -> usize {
        self.map.layout.size
    }

    #[inline]
    pub fn lb(&self) -> isize {
        self.map.bounds.outer.start
    }

    #[inline]
    pub fn extent(&self) -> isize {
        self.extent
    }

    #[inline]
    pub fn true_lb(&self) -> isize {
        self.map.bounds.data.start
    }

    #[inline]
    pub fn true_extent(&self) -> isize {
        self.map.bounds.data.len()
    }

    /// Returns the strictest alignment among the type's primitives.
    #[inline]
    pub fn alignment(&self) -> usize {
        self.map.bounds.alignment
    }

    /// Returns the offset from the base at which the data of `count` elements begins, if that data
    /// is contiguous.
    #[inline]
    pub fn contiguous_offset(&self, count: usize) -> Option<isize> {
        (count <= self.max_contiguous_count).then_some(self.map.layout.at)
    }

    /// Returns the constructor and the arguments that made the type.
    pub fn constructor(&self) -> &Constructor {
        &self.constructor
    }

    /// Returns the predefined type that this is, if any. A duplicate of one is not predefined.
    #[inline]
    pub fn named(&self) -> Option<Primitive> {
        match self.constructor {
            Constructor::Named(primitive) => Some(primitive),
            _ => None,
        }
    }

    /// Returns the predefined type of the data, if all of it has the same one.
    #[inline]
    pub fn sole_primitive(&self) -> Option<Primitive> {
        self.map.signature.sole_primitive()
    }

    /// Returns the types of the value and of the index, if all of the data is value-index pairs of
    /// one kind, named or not.
    #[inline]
    pub fn pair(&self) -> Option<(Primitive, Primitive)> {
        self.map.signature.pair()
    }

    /// Returns how many basic elements the first `bytes` of the packed stream hold, as
    /// `MPI_Get_elements` does, or `None` if those bytes end inside an element. A pair counts as
    /// two.
    pub fn elements_in(&self, bytes: usize) -> Option<usize> {
        self.map.signature.elements_in(bytes)
    }

    /// Returns how many bytes of the packed stream its first `elements` basic elements take, or
    /// `None` if that overflows or the type has no data.
    pub fn bytes_of(&self, elements: usize) -> Option<usize> {
        self.map.signature.bytes_of(elements)
    }

    /// Calls `visit` with each basic type of one element, in order, and with how many times that
    /// type is repeated there.
    pub fn for_each_scalar(
        &self,
        mut visit: impl FnMut(Primitive, usize) -> crate::Result<()>,
    ) -> crate::Result<()> {
        self.map.signature.for_each_scalar(1, &mut visit)
    }

    /// Fills `into` with the packed stream of the buffer at `base`, from its byte `offset` on.
    ///
    /// # Safety
    /// The data in that part of the stream must be readable and must not overlap `into`. If the
    /// type's size is 0, `into` must be empty. `base` itself may be null or dangle.
    #[inline]
    pub unsafe fn pack(&self, base: *const u8, offset: usize, into: &mut [u8]) {
        // SAFETY: the walk visits `into.len()` bytes, which the caller guarantees are readable.
        let mut copier = unsafe { Copier::<true>::new(base.cast_mut(), into.as_mut_ptr()) };
        walk::visit_elements(&mut copier, &self.map.layout, self.extent, offset, into.len());
    }

    /// Stores `from` as the packed stream of the buffer at `base`, from its byte `offset` on.
    ///
    /// # Safety
    /// As for [`Self::pack`], with the data writable.
    #[inline]
    pub unsafe fn unpack(&self, base: *mut u8, offset: usize, from: &[u8]) {
        // SAFETY: as in `pack`. This copier only reads the stream.
        let mut copier = unsafe { Copier::<false>::new(base, from.as_ptr().cast_mut()) };
        walk::visit_elements(&mut copier, &self.map.layout, self.extent, offset, from.len());
    }

    /// Calls `visit`, in stream order, with the offset from the base and the length of each maximal
    /// contiguous run that holds the `len` bytes of the packed stream from `offset` on.
    pub fn for_each_run(&self, offset: usize, len: usize, mut visit: impl FnMut(isize, usize)) {
        let mut runs = Coalescer::new(&mut visit);
        walk::visit_elements(&mut runs, &self.map.layout, self.extent, offset, len);
        runs.flush();
    }

    /// Works as [`Datatype::for_each_run`] does, but passes many equal runs at equal distances in
    /// one call. Adjacent runs may then come separately.
    pub fn for_each_strided_runs(&self, offset: usize, len: usize, visit: impl FnMut(StridedRuns)) {
        let mut collector = strided_runs::Collector::new(visit);
        walk::visit_elements(&mut collector, &self.map.layout, self.extent, offset, len);
        collector.flush();
    }

    fn take_children(&mut self, into: &mut Vec<Rc<Self>>) {
        let constructor =
            std::mem::replace(&mut self.constructor, Constructor::Named(Primitive::Byte));
        into.extend_from_slice(constructor.children());
    }
}

/// Frees the types that this one was made from in a loop, since a long chain of them would overflow
/// the stack if it were freed recursively.
impl Drop for Datatype {
    fn drop(&mut self) {
        let mut pending = Vec::new();
        self.take_children(&mut pending);
        while let Some(child) = pending.pop() {
            if let Some(mut last) = Rc::into_inner(child) {
                last.take_children(&mut pending);
            }
        }
    }
}

/// Describes the type for the user.
impl fmt::Display for Datatype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.named(), self.sole_primitive()) {
            (Some(named), _) => f.write_str(named.name()),
            (None, Some(primitive)) => write!(f, "a derived datatype of {}", primitive.name()),
            (None, None) => f.write_str("a derived datatype of several basic types"),
        }
    }
}

impl fmt::Debug for Datatype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self} (size {}, lb {}, extent {})", self.size(), self.lb(), self.extent)
    }
}
