//! Datatypes: how they are made, and how their data moves to and from a packed stream.
//!
//! A constructor compiles its type at once, from the compiled forms of its children, into a
//! layout (where the bytes lie) and a signature (what they mean). Committing has nothing left to do.

mod array;
mod bounds;
mod construct;
mod contents;
mod copy;
mod external;
mod fortran;
mod layout;
mod map;
mod primitive;
mod recipe;
mod signature;
mod walk;

use std::fmt;
use std::rc::Rc;

pub use contents::{Combiner, Contents, Integer};
pub use fortran::TypeClass;
pub use primitive::{Kind, Precision, Primitive};
pub use recipe::{Darray, Distribution, Form, Order, Recipe, Subarray};

use copy::Mover;
use map::TypeMap;
use walk::Coalescer;

/// The most levels of nesting that may remain once a type is simplified. It bounds the stack that
/// packing takes. Levels that simplify away, such as duplicates and resizings, are unlimited.
pub const DEPTH_LIMIT: usize = 512;

/// An immutable datatype.
///
/// The *packed stream* of a buffer is the data of its elements, one after another in type-map
/// order, with no gaps.
pub struct Datatype {
    map: TypeMap,
    extent: isize,
    /// The most elements that lie as one run.
    run_limit: usize,
    recipe: Recipe,
    form: Form,
}

impl Datatype {
    /// The bytes of data in one element.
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

    /// The strictest alignment among the type's primitives.
    #[inline]
    pub fn alignment(&self) -> usize {
        self.map.bounds.alignment
    }

    /// The offset from the base at which `count` elements lie as one unbroken run, if they do.
    #[inline]
    pub fn run(&self, count: usize) -> Option<isize> {
        (count <= self.run_limit).then_some(self.map.layout.at)
    }

    /// The arguments that the type was made from.
    pub fn recipe(&self) -> &Recipe {
        &self.recipe
    }

    /// The predefined type that this is. A duplicate of one is not predefined.
    #[inline]
    pub fn named(&self) -> Option<Primitive> {
        match self.recipe {
            Recipe::Named(primitive) => Some(primitive),
            _ => None,
        }
    }

    /// The one predefined type that all of the data has, if there is one.
    #[inline]
    pub fn homogeneous(&self) -> Option<Primitive> {
        self.map.signature.homogeneous()
    }

    /// The types of the value and the index, if all of the data is pairs of one kind, named or not.
    #[inline]
    pub fn pair(&self) -> Option<(Primitive, Primitive)> {
        self.map.signature.pair()
    }

    /// How many basic elements the first `bytes` of the packed stream hold, unless they end inside
    /// one. A pair counts as two.
    pub fn elements_in(&self, bytes: usize) -> Option<usize> {
        self.map.signature.elements_in(bytes)
    }

    /// How many bytes of the packed stream its first `elements` basic elements take, unless that
    /// overflows or the type has no data to count.
    pub fn bytes_of(&self, elements: usize) -> Option<usize> {
        self.map.signature.bytes_of(elements)
    }

    /// Calls `visit` with each basic type of one element, in order, and how many of it come next.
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
        // SAFETY: the walk visits `into.len()` bytes, which the caller vouches for.
        let mut mover = unsafe { Mover::<true>::new(base.cast_mut(), into.as_mut_ptr()) };
        walk::elements(&mut mover, &self.map.layout, self.extent, offset, into.len());
    }

    /// Stores `from` as the packed stream of the buffer at `base`, from its byte `offset` on.
    ///
    /// # Safety
    /// As for [`Self::pack`], with the data writable.
    #[inline]
    pub unsafe fn unpack(&self, base: *mut u8, offset: usize, from: &[u8]) {
        // SAFETY: as in `pack`; this mover only reads the stream.
        let mut mover = unsafe { Mover::<false>::new(base, from.as_ptr().cast_mut()) };
        walk::elements(&mut mover, &self.map.layout, self.extent, offset, from.len());
    }

    /// Calls `visit` with the offset from the base and the length of each longest run that holds
    /// the `len` bytes of the packed stream from `offset` on, in stream order.
    pub fn for_each_run(&self, offset: usize, len: usize, mut visit: impl FnMut(isize, usize)) {
        let mut runs = Coalescer::new(&mut visit);
        walk::elements(&mut runs, &self.map.layout, self.extent, offset, len);
        runs.flush();
    }

    fn take_children(&mut self, into: &mut Vec<Rc<Self>>) {
        let recipe = std::mem::replace(&mut self.recipe, Recipe::Named(Primitive::Byte));
        into.extend_from_slice(recipe.children());
    }
}

/// Frees ancestors in a loop, since a chain of them can be longer than the stack is deep.
impl Drop for Datatype {
    fn drop(&mut self) {
        let mut orphans = Vec::new();
        self.take_children(&mut orphans);
        while let Some(orphan) = orphans.pop() {
            if let Some(mut last) = Rc::into_inner(orphan) {
                last.take_children(&mut orphans);
            }
        }
    }
}

/// Describes the type for the user.
impl fmt::Display for Datatype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.named(), self.homogeneous()) {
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
