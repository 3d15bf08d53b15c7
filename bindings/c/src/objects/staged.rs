//! Contiguous copies of Fortran's array sections, for an operation to work on.

use convoy_core::{Result, error};

use crate::args::Memory;

/// Elements at regular distances in the program's memory.
pub struct Section {
    pub first: Memory,
    /// Of an element, in bytes.
    pub size: usize,
    /// Each dimension's number of elements and their distance in bytes. The first varies fastest.
    pub dimensions: Vec<(usize, isize)>,
}

impl Section {
    pub fn len(&self) -> usize {
        self.dimensions.iter().map(|&(extent, _)| extent).product()
    }

    /// How far each element is from the first, in Fortran's order.
    pub fn offsets(&self) -> impl Iterator<Item = isize> {
        let (mut place, mut offset) = (vec![0; self.dimensions.len()], 0);
        (0..self.len()).map(move |_| {
            let this = offset;
            for (index, &(extent, stride)) in place.iter_mut().zip(&self.dimensions) {
                (*index, offset) = (*index + 1, offset + stride);
                if *index < extent {
                    break;
                }
                (*index, offset) = (0, offset - extent as isize * stride);
            }
            this
        })
    }
}

pub struct Staged {
    section: Section,
    /// In words of the widest alignment that an element can need.
    copy: Vec<u128>,
    /// The copy as it last agreed with the section, or None if the operation only reads. Just the bytes
    /// that differ go back, since the program may meanwhile use elements that the operation does not.
    agreed: Option<Vec<u128>>,
}

impl Staged {
    /// # Safety
    /// The section is the program's buffer for an operation, and this lasts no longer than that may.
    pub unsafe fn new(section: Section, is_written: bool) -> Result<Self> {
        let bytes = section.len() * section.size;
        let room = || {
            let (mut room, words) = (Vec::new(), bytes.div_ceil(size_of::<u128>()));
            room.try_reserve_exact(words).map_err(|_| {
                error!(
                    NoMem,
                    "cannot copy an array section of {bytes} bytes; pass a contiguous array"
                )
            })?;
            room.resize(words, 0);
            Ok::<_, convoy_core::Error>(room)
        };
        let mut staged =
            Self { section, copy: room()?, agreed: is_written.then(room).transpose()? };
        staged.refresh();
        Ok(staged)
    }

    pub fn memory(&mut self) -> Memory {
        Memory(self.copy.as_mut_ptr().cast())
    }

    pub fn is_written(&self) -> bool {
        self.agreed.is_some()
    }

    /// Copies the section again, as an operation is about to start.
    pub fn refresh(&mut self) {
        let (copy, Section { first, size, .. }) = (self.memory().0, &self.section);
        for (index, offset) in self.section.offsets().enumerate() {
            // SAFETY: it is an element of the section, and the copy has room for all of them.
            unsafe {
                copy.add(index * size).copy_from_nonoverlapping(first.0.offset(offset), *size)
            };
        }
        if let Some(agreed) = &mut self.agreed {
            agreed.copy_from_slice(&self.copy);
        }
    }

    /// Gives the program what an operation that is over has stored.
    pub fn write_back(&mut self) {
        let Some(agreed) = self.agreed.as_mut().filter(|agreed| **agreed != self.copy) else {
            return;
        };
        let (new, old) = (self.copy.as_ptr().cast::<u8>(), agreed.as_ptr().cast::<u8>());
        let Section { first, size, .. } = self.section;
        for (index, offset) in self.section.offsets().enumerate() {
            for (byte, at) in (index * size..).take(size).enumerate() {
                // SAFETY: as for `refresh`.
                unsafe {
                    if *new.add(at) != *old.add(at) {
                        *first.0.offset(offset).add(byte) = *new.add(at);
                    }
                }
            }
        }
        agreed.copy_from_slice(&self.copy);
    }
}
