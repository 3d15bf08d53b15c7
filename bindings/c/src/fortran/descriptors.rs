//! The two descriptors with which gfortran passes an array of assumed rank.

use std::ffi::c_int;
use std::mem::MaybeUninit;

use super::Ref;
use crate::args::Memory;
use crate::objects::staged::Section;

const MOST_DIMENSIONS: usize = 15;

/// gfortran's own, since version 8. Its dimensions follow.
#[repr(C)]
pub struct Descriptor {
    pub first: Ref,
    offset: isize,
    pub size: usize,
    version: c_int,
    rank: u8,
    type_code: u8,
    attribute: i16,
    /// The unit of the strides. It exceeds `size` where the elements are parts of larger ones.
    span: isize,
}

/// The `type_code` of a derived type, of which nothing is known but its size.
const DERIVED: u8 = 5;

#[repr(C)]
struct Dimension {
    stride: isize,
    lower: isize,
    upper: isize,
}

/// `CFI_cdesc_t`, as gfortran lays it out for a routine that is `bind(C)`. Its dimensions follow.
#[repr(C)]
struct CDescriptor {
    first: Ref,
    size: usize,
    _version: c_int,
    rank: u8,
    _attribute_and_type: [u8; 3],
}

#[repr(C)]
struct CDimension {
    _lower: isize,
    /// The last one of an array of assumed size is -1.
    extent: isize,
    /// Between elements, in bytes.
    distance: isize,
}

/// Room for a descriptor of any rank.
#[repr(C)]
pub struct Room {
    descriptor: Descriptor,
    dimensions: [MaybeUninit<Dimension>; MOST_DIMENSIONS],
}

/// Describes a buffer that has C's descriptor with gfortran's own.
#[inline]
pub unsafe fn from_c_descriptor(buffer: Ref, room: &mut MaybeUninit<Room>) -> Ref {
    let given = buffer.0.cast::<CDescriptor>();
    // SAFETY: see the parent module.
    let (&CDescriptor { first, size, rank, .. }, dimensions) = unsafe {
        let dimensions = given.add(1).cast::<CDimension>();
        (&*given, std::slice::from_raw_parts(dimensions, (*given).rank.into()))
    };
    let distances = dimensions.iter().map(|dimension| dimension.distance.unsigned_abs());
    let span = match distances.clone().all(|distance| distance.is_multiple_of(size)) {
        true => size,
        false => distances.fold(0, greatest_common_divisor),
    };
    let span = span.max(1) as isize;
    let descriptor = Descriptor {
        first,
        offset: 0,
        size,
        version: 0,
        rank,
        type_code: DERIVED,
        attribute: 0,
        span,
    };
    let unwritten = [const { MaybeUninit::uninit() }; MOST_DIMENSIONS];
    let room = room.write(Room { descriptor, dimensions: unwritten });
    for (place, given) in room.dimensions.iter_mut().zip(dimensions) {
        let stride = given.distance / span;
        place.write(Dimension { stride, lower: 1, upper: given.extent });
        room.descriptor.offset -= stride;
    }
    Ref(std::ptr::from_mut(room).cast())
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

/// The first element of a buffer, and its section if it is not contiguous.
#[inline]
pub unsafe fn examine(buffer: Ref) -> (Memory, Option<Section>) {
    let descriptor = buffer.0.cast::<Descriptor>();
    // SAFETY: see the parent module.
    let (&Descriptor { first, size, span, .. }, dimensions) = unsafe {
        let dimensions = descriptor.add(1).cast::<Dimension>();
        (&*descriptor, std::slice::from_raw_parts(dimensions, (*descriptor).rank.into()))
    };
    // The last extent of an array of assumed size is negative. Such an array is contiguous.
    let shape = dimensions.iter().map(|&Dimension { stride, lower, upper }| {
        ((upper - lower + 1).max(0) as usize, stride * span.max(size as isize))
    });
    let follow = |bytes: isize, (extent, stride)| {
        (extent == 1 || stride == bytes).then_some(bytes * extent as isize)
    };
    let is_contiguous = shape.clone().try_fold(size as isize, follow).is_some()
        || shape.clone().any(|(extent, _)| extent == 0);
    let first = first.buffer();
    (first, (!is_contiguous).then(|| Section { first, size, dimensions: shape.collect() }))
}
