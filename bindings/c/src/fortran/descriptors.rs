//! The two descriptors with which an array of assumed rank is passed: the standard's, and
//! gfortran's own, which it gives to any routine that is not `bind(C)`.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::ops::RangeInclusive;

use convoy_core::bail;

use super::Ref;
use crate::args::Memory;
use crate::objects::staged::Section;
use crate::{abi, entry};

const MAX_DIMENSIONS: usize = 15;

/// The head of gfortran's own array descriptor, since version 8. The dimensions
/// follow it in memory.
#[repr(C)]
struct Descriptor {
    first: Ref,
    offset: isize,
    size: usize,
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

/// The head of a `CFI_cdesc_t`, which a `bind(C)` routine gets (Fortran 2018, section 18.5.3). The
/// standard fixes the order of the first three members. gfortran and flang also agree on the rank,
/// and on the dimensions, which follow the head in memory.
#[repr(C)]
struct CDescriptor {
    first: Ref,
    size: usize,
    version: c_int,
    rank: u8,
    /// Compilers order and number these differently, but never have them all zero.
    type_and_attribute: [u8; 3],
}

impl CDescriptor {
    /// Whether flang made this. It is also false for gfortran's own descriptor read as this type:
    /// that has an element's size in these bytes, which would have to exceed a terabyte.
    #[inline]
    fn is_flangs(&self) -> bool {
        self.type_and_attribute != [0; 3] && FLANG_VERSIONS.contains(&self.version)
    }
}

const GFORTRAN_VERSION: c_int = 1;
/// flang's versions are dates, such as 20180515 and 20240719.
const FLANG_VERSIONS: RangeInclusive<c_int> = 20180515..=20991231;

#[repr(C)]
struct CDimension {
    _lower: isize,
    /// This is -1 in the last dimension of an assumed-size array.
    extent: isize,
    /// The distance between elements in bytes.
    distance: isize,
}

/// Storage for a descriptor of any rank.
#[repr(C)]
pub struct DescriptorStorage {
    descriptor: Descriptor,
    dimensions: [MaybeUninit<Dimension>; MAX_DIMENSIONS],
}

/// Returns the descriptor that a routine's usual symbol takes in place of a C descriptor, or `None`
/// if the compiler's layout is unknown.
///
/// A profiler that replaces the symbol expects the descriptor that its compiler gives to a routine
/// without `bind(C)`. gfortran's is made in `storage`, and flang uses the same one everywhere.
#[inline]
pub unsafe fn from_c_descriptor(
    buffer: Ref,
    storage: &mut MaybeUninit<DescriptorStorage>,
) -> Option<Ref> {
    // SAFETY: see the parent module.
    let head = unsafe { buffer.value::<CDescriptor>() };
    if head.version == GFORTRAN_VERSION {
        // SAFETY: as above, and the layout is known.
        return Some(unsafe { convert(buffer, storage) });
    }
    head.is_flangs().then_some(buffer)
}

/// Raises the error for a C descriptor whose layout is unknown.
#[cold]
pub unsafe fn refuse_descriptor(routine: &'static str, ierror: Ref) {
    let code = entry::anytime(routine, || {
        bail!(
            Buffer,
            "mpi_f08 cannot read this compiler's array descriptors; compile with gfortran or \
             flang, or use the module mpi"
        )
    });
    // SAFETY: see the parent module.
    unsafe { ierror.set_ierror(code) }
}

/// Returns the address and the length of a string that has a C descriptor.
pub unsafe fn text_of_c_descriptor(text: Ref) -> (Ref, usize) {
    // SAFETY: see the parent module.
    let CDescriptor { first, size, .. } = unsafe { text.value() };
    (first, size)
}

/// Defines `MPI_Sizeof` for a variable that has this descriptor.
macro_rules! sizeof {
    ($descriptor:ty: $($name:ident)+) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(variable: Ref, size: Ref, ierror: Ref) {
            // SAFETY: see the parent module.
            unsafe {
                size.set(variable.value::<$descriptor>().size as c_int);
                ierror.set_ierror(abi::SUCCESS);
            }
        }
    )+};
}
sizeof!(Descriptor: mpi_sizeof_ pmpi_sizeof_);
sizeof!(CDescriptor: MPI_Sizeof_cfi PMPI_Sizeof_cfi);

/// Converts a C descriptor to gfortran's own, in `storage`.
#[inline]
unsafe fn convert(buffer: Ref, storage: &mut MaybeUninit<DescriptorStorage>) -> Ref {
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
    let unwritten = [const { MaybeUninit::uninit() }; MAX_DIMENSIONS];
    let storage = storage.write(DescriptorStorage { descriptor, dimensions: unwritten });
    for (dimension, given) in storage.dimensions.iter_mut().zip(dimensions) {
        let stride = given.distance / span;
        dimension.write(Dimension { stride, lower: 1, upper: given.extent });
        storage.descriptor.offset -= stride;
    }
    Ref(std::ptr::from_mut(storage).cast())
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

/// Returns the address of a buffer's first element, with which every descriptor begins.
#[inline]
pub unsafe fn address(buffer: Ref) -> Memory {
    // SAFETY: see the parent module.
    unsafe { buffer.value::<Ref>() }.buffer()
}

/// Returns the address of a buffer's first element, and its section if the buffer is not
/// contiguous. The descriptor is gfortran's own or flang's.
#[inline]
pub unsafe fn address_and_section(buffer: Ref) -> (Memory, Option<Section>) {
    let mut storage = MaybeUninit::uninit();
    // SAFETY: see the parent module. No descriptor is shorter than a `CDescriptor`.
    let buffer = unsafe {
        match buffer.value::<CDescriptor>().is_flangs() {
            true => convert(buffer, &mut storage),
            false => buffer,
        }
    };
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
    let extend_if_contiguous = |bytes: isize, (extent, stride)| {
        (extent == 1 || stride == bytes).then_some(bytes * extent as isize)
    };
    let is_contiguous = shape.clone().try_fold(size as isize, extend_if_contiguous).is_some()
        || shape.clone().any(|(extent, _)| extent == 0);
    let first = first.buffer();
    (first, (!is_contiguous).then(|| Section { first, size, dimensions: shape.collect() }))
}
