//! A rank's view of a file (MPI 5.0, "File Views").
//!
//! The view's *stream* is the bytes that the rank can see, one after another with no gaps. A *run*
//! is a contiguous part of the file.

use std::ops::Range;
use std::rc::Rc;

use convoy_core::datatype::{Datatype, Primitive, StridedRuns};
use convoy_core::{Result, ensure, error};

use crate::representation::{Encoding, Representation, stored_datatype};

pub struct View {
    pub displacement: u64,
    pub etype: Rc<Datatype>,
    pub filetype: Rc<Datatype>,
    pub representation_name: String,
    pub(crate) representation: Option<Rc<dyn Representation>>,
    /// The stored size of the etype, in which offsets count.
    pub(crate) etype_size: usize,
    /// The filetype in the file's representation. The view tiles the file with it.
    stored_filetype: Rc<Datatype>,
    /// Whether later bytes of the stream always lie later in the file, so that none is there twice.
    pub(crate) is_ascending: bool,
}

impl View {
    pub fn new(
        displacement: u64,
        etype: Rc<Datatype>,
        filetype: Rc<Datatype>,
        representation_name: String,
        encoding: Encoding,
    ) -> Result<Self> {
        let representation = match encoding {
            Encoding::Native => None,
            Encoding::Custom(representation) => Some(representation),
        };
        let etype_size = stored_datatype(&etype, representation.as_deref())?.size();
        let stored_filetype = stored_datatype(&filetype, representation.as_deref())?;
        ensure!(etype_size > 0, Type, "the etype has no data");
        ensure!(
            stored_filetype.size() % etype_size == 0,
            Type,
            "the filetype has {} bytes, which is no multiple of the etype's {etype_size}",
            stored_filetype.size()
        );
        let (mut last, mut is_ordered, mut is_ascending) = (
            0..0,
            stored_filetype.extent() >= 0,
            stored_filetype.extent() >= stored_filetype.true_extent(),
        );
        stored_filetype.for_each_run(0, stored_filetype.size(), |at, len| {
            (is_ordered, is_ascending) =
                (is_ordered && at >= last.start, is_ascending && at >= last.end);
            last = at..at + len as isize;
        });
        ensure!(
            is_ordered,
            Type,
            "the displacements of a filetype must not be negative, and must not decrease"
        );
        Ok(Self {
            displacement,
            etype,
            filetype,
            representation_name,
            representation,
            etype_size,
            stored_filetype,
            is_ascending,
        })
    }

    /// Returns the view that a file begins with, which is all of its bytes.
    pub(crate) fn whole_file() -> Result<Self> {
        let byte = Datatype::primitive(Primitive::Byte);
        Self::new(0, byte.clone(), byte, "native".into(), Encoding::Native)
    }

    pub fn extent_in_file(&self, datatype: &Rc<Datatype>) -> Result<isize> {
        Ok(stored_datatype(datatype, self.representation.as_deref())?.extent())
    }

    /// Returns the byte of the file at which the etype at `offset` begins.
    pub fn byte_offset(&self, offset: u64) -> Result<u64> {
        if self.stored_filetype.size() == 0 {
            return Ok(self.displacement);
        }
        self.stream_range(offset, 1).map(|stream| self.file_offset(stream.start))
    }

    /// Returns the `len` bytes of the stream from the etype at `offset` on, if a file can hold
    /// them.
    pub(crate) fn stream_range(&self, offset: u64, len: usize) -> Result<Range<usize>> {
        ensure!(
            self.stored_filetype.size() > 0 || len == 0,
            Arg,
            "the file's view holds no data, since its filetype is empty"
        );
        let start = i128::from(offset) * self.etype_size as i128;
        let tiles = (start + len as i128) / self.stored_filetype.size().max(1) as i128;
        let end_of_last_tile =
            tiles.saturating_mul(self.stored_filetype.extent() as i128).saturating_add(
                self.stored_filetype.true_lb() as i128 + self.stored_filetype.true_extent() as i128,
            );
        let fits = (start + len as i128)
            .max(end_of_last_tile.saturating_add(self.displacement.into()))
            <= i64::MAX.into();
        let stream = fits.then(|| start as usize..start as usize + len);
        stream.ok_or_else(|| {
            error!(Arg, "the offset {offset} lies beyond the 2^63 bytes that a file can have")
        })
    }

    /// Calls `visit` with the offset in the file and the length of each run of part of the stream.
    pub(crate) fn for_each_run(&self, stream: Range<usize>, mut visit: impl FnMut(u64, usize)) {
        if !stream.is_empty() {
            self.stored_filetype.for_each_run(stream.start, stream.len(), |at, len| {
                visit(self.displacement + at as u64, len)
            });
        }
    }

    /// Works as [`View::for_each_run`] does, but passes regular runs together.
    pub(crate) fn for_each_strided_runs(
        &self,
        stream: Range<usize>,
        mut visit: impl FnMut(StridedRuns),
    ) {
        self.stored_filetype.for_each_strided_runs(stream.start, stream.len(), |runs| {
            visit(StridedRuns { at: self.displacement as isize + runs.at, ..runs })
        });
    }

    /// Returns the offset in the file of a byte of the stream.
    pub(crate) fn file_offset(&self, byte: usize) -> u64 {
        let mut offset = 0;
        self.for_each_run(byte..byte + 1, |at, _| offset = at);
        offset
    }

    /// Returns a range of the file that covers all of a part of the stream.
    pub(crate) fn covering_file_range(&self, stream: &Range<usize>) -> Range<u64> {
        if stream.is_empty() {
            return 0..0;
        }
        let slack = if self.is_ascending { 0 } else { self.stored_filetype.true_extent() as u64 };
        self.file_offset(stream.start).saturating_sub(slack)
            ..self.file_offset(stream.end - 1) + 1 + slack
    }

    /// Returns the first byte of a part of the stream that is not inside a file of `size` bytes.
    pub(crate) fn stream_end_within_file(
        &self,
        Range { mut start, mut end }: Range<usize>,
        size: u64,
    ) -> usize {
        while start < end {
            let middle = start.midpoint(end);
            if self.file_offset(middle) < size { start = middle + 1 } else { end = middle }
        }
        start
    }

    /// Returns the offset of the first etype that begins past the end of a file of `size` bytes.
    pub(crate) fn end_of_file_offset(&self, size: u64) -> u64 {
        let tiles = size.saturating_sub(self.displacement) as usize
            / self.stored_filetype.extent().max(1) as usize
            + 1;
        self.stream_end_within_file(0..tiles.saturating_mul(self.stored_filetype.size()), size)
            .div_ceil(self.etype_size) as u64
    }
}
