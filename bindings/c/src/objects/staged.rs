//! Contiguous copies of Fortran's array sections, on which an operation works instead (MPI 5.0,
//! "Problems Due to Data Copying and Sequence Association with Subscript Triplets").

use std::slice;

use convoy_core::buffer::Buffer;
use convoy_core::datatype::{Constructor, Datatype, Form, Primitive};
use convoy_core::{Result, error};
use convoy_runtime::accelerator;

use crate::args::Memory;
use crate::state::{self, Mpi};

/// An array section: elements at regular distances in the program's memory.
pub struct Section {
    pub first: Memory,
    /// The size of an element in bytes.
    pub size: usize,
    /// Each dimension's number of elements and their distance in bytes. The first varies fastest.
    pub dimensions: Vec<(usize, isize)>,
}

impl Section {
    pub fn len(&self) -> usize {
        self.dimensions.iter().map(|&(extent, _)| extent).product()
    }

    /// Lists the offset of each element from the first, in Fortran's array element order.
    pub fn offsets(&self) -> impl Iterator<Item = isize> {
        let (mut indices, mut offset) = (vec![0; self.dimensions.len()], 0);
        (0..self.len()).map(move |_| {
            let this = offset;
            for (index, &(extent, stride)) in indices.iter_mut().zip(&self.dimensions) {
                (*index, offset) = (*index + 1, offset + stride);
                if *index < extent {
                    break;
                }
                (*index, offset) = (0, offset - extent as isize * stride);
            }
            this
        })
    }

    /// Returns the section as a buffer, if it is on a GPU.
    fn on_device(&self, mpi: Mpi) -> Option<Buffer> {
        if !accelerator::may_be_loaded() {
            return None;
        }
        let (mut layout, mut length) = (Datatype::primitive(Primitive::Byte), self.size as i64);
        for &(extent, stride) in &self.dimensions {
            let (count, stride) = (extent as i64, stride as i64);
            let constructor = Constructor::Hvector { count, length, stride, old: layout };
            (layout, length) = (Datatype::new(constructor, Form::Int).ok()?, 1);
        }
        // SAFETY: the datatype covers the section's elements, which are the program's buffer.
        let buffer = unsafe { Buffer::typed(self.first.0, 1, &layout) }.ok()?;
        Some(mpi.engine().locate(buffer)).filter(Buffer::is_on_device)
    }
}

/// A contiguous copy of an array section. An operation uses the copy in place of the section.
pub struct SectionCopy {
    section: Section,
    /// The copy, in words of the widest alignment that an element can need.
    copy: Vec<u128>,
    /// The copy as it was when it last equalled the section, or `None` if the operation only reads.
    /// Only the bytes that differ from this are written back, since the program may meanwhile use
    /// elements that the operation does not.
    snapshot: Option<Vec<u128>>,
}

impl SectionCopy {
    /// # Safety
    /// The section is the program's buffer for an operation, and the result lives no longer than
    /// the program must keep that buffer.
    pub unsafe fn new(section: Section, is_written: bool) -> Result<Self> {
        let bytes = section.len() * section.size;
        let allocate = || {
            let (mut storage, words) = (Vec::new(), bytes.div_ceil(size_of::<u128>()));
            storage.try_reserve_exact(words).map_err(|_| {
                error!(
                    NoMem,
                    "cannot copy an array section of {bytes} bytes; pass a contiguous array"
                )
            })?;
            storage.resize(words, 0);
            Ok::<_, convoy_core::Error>(storage)
        };
        let mut staged =
            Self { section, copy: allocate()?, snapshot: is_written.then(allocate).transpose()? };
        state::with_mpi(|mpi| staged.refresh(mpi)).ok_or_else(state::not_running)?;
        Ok(staged)
    }

    pub fn memory(&mut self) -> Memory {
        Memory(self.copy.as_mut_ptr().cast())
    }

    pub fn is_written(&self) -> bool {
        self.snapshot.is_some()
    }

    /// Copies the section again, before an operation starts.
    pub fn refresh(&mut self, mpi: Mpi) {
        let (copy, Section { first, size, .. }) = (self.memory().0, &self.section);
        // SAFETY: each source is in the section, and the copy has room for all of its elements.
        unsafe {
            match self.section.on_device(mpi) {
                Some(section) => Buffer::bytes(copy, section.len()).copy_from(&section),
                None => self.section.offsets().enumerate().for_each(|(index, offset)| {
                    copy.add(index * size).copy_from_nonoverlapping(first.0.offset(offset), *size)
                }),
            }
        }
        if let Some(snapshot) = &mut self.snapshot {
            snapshot.copy_from_slice(&self.copy);
        }
    }

    /// Copies what a completed operation has stored back into the section.
    pub fn write_back(&mut self, mpi: Mpi) {
        let Some(snapshot) = self.snapshot.as_mut().filter(|snapshot| **snapshot != self.copy)
        else {
            return;
        };
        let Section { first, size, .. } = self.section;
        let bytes = |words: &[u128]| {
            // SAFETY: the words hold the section's bytes, and do not change during this call.
            unsafe { slice::from_raw_parts(words.as_ptr().cast::<u8>(), self.section.len() * size) }
        };
        let (new, old) = (bytes(&self.copy), bytes(snapshot));
        if let Some(section) = self.section.on_device(mpi) {
            write_changes(&section, new, old);
        } else {
            for (index, offset) in self.section.offsets().enumerate() {
                let element = (index * size..).take(size).enumerate();
                for (byte, at) in element.filter(|&(_, at)| new[at] != old[at]) {
                    // SAFETY: as for `refresh`.
                    unsafe { *first.0.offset(offset).add(byte) = new[at] };
                }
            }
        }
        snapshot.copy_from_slice(&self.copy);
    }
}

/// Writes the bytes in which `new` differs from `old` to a section on a GPU, with one copy each way.
fn write_changes(section: &Buffer, new: &[u8], old: &[u8]) {
    let changes = || (0..new.len()).filter(|&at| new[at] != old[at]);
    let Some((first, last)) = changes().next().zip(changes().next_back()) else { return };
    let span = section.slice(first..last + 1);
    let mut merged = span.to_vec();
    changes().for_each(|at| merged[at - first] = new[at]);
    span.write(0, &merged);
}
