//! Untyped pointers: message buffers, and other arguments that C declares as `void *`.
//!
//! A message buffer becomes a [`Span`] (an address and a length) on the fast path, and otherwise a
//! [`Buffer`], which supports any datatype.

use std::ptr::NonNull;

use convoy_core::buffer::{Buffer, Span};
use convoy_core::{Result, error};
use convoy_runtime::accelerator;

use super::{Count, Name, Raw, check, non_null, passed_as_is};
use crate::abi;
use crate::objects::Datatype;
use crate::state::Mpi;

/// `void *`
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Memory(pub *mut u8);

/// `const void *`
pub type In = Memory;

passed_as_is!(Memory);

// SAFETY: the address is in the program's memory, which the lock does not cover. The program's
// callbacks are given such addresses while the lock is released.
unsafe impl Send for Memory {}

// SAFETY: as for `Send`.
unsafe impl Sync for Memory {}

impl Memory {
    /// Returns the address of a pointer that Convoy only stores and later gives back to the
    /// program.
    pub fn address(self) -> usize {
        self.0.expose_provenance()
    }

    pub fn from_address(address: usize) -> Self {
        Self(std::ptr::with_exposed_provenance_mut(address))
    }

    pub const NULL: Self = Self(std::ptr::null_mut());

    #[inline]
    pub fn is_in_place(self) -> bool {
        self.0.addr() == abi::IN_PLACE
    }

    /// Whether the pointer is neither `MPI_BOTTOM` nor `MPI_IN_PLACE`.
    #[inline(always)]
    pub fn is_real_address(self) -> bool {
        self != Self::NULL && !self.is_in_place()
    }

    /// Describes the buffer as a [`Span`], if the datatype is predefined and has no gaps, the
    /// arguments are valid, and no GPU's driver is loaded. Otherwise the caller must use
    /// [`Memory::typed_buffer`].
    #[inline(always)]
    pub fn span(self, count: Count, datatype: Raw<Datatype>) -> Option<Span> {
        // The watched word is 0 or an address, so one comparison tests it and the size.
        let size = Datatype::predefined_contiguous_size(datatype)
            .filter(|&size| size > accelerator::watched_word())?;
        let count = u32::try_from(count.0).ok()?;
        match NonNull::new(self.0).filter(|_| !self.is_in_place()) {
            // SAFETY: the standard has the program keep the memory for as long as the operation
            // lasts.
            Some(address) => Some(unsafe { Span::new(address, count as usize * size) }),
            None => (count == 0).then_some(Span::EMPTY),
        }
    }

    /// Describes `count` elements of `datatype` at this address.
    #[inline(always)]
    pub fn typed_buffer(self, count: Count, datatype: Raw<Datatype>) -> Result<Buffer> {
        let count = count.get()?;
        Datatype::with_resolved(
            datatype,
            #[inline(always)]
            |datatype| self.elements(count, datatype),
        )
    }

    /// Works as [`Memory::typed_buffer`] does, for a datatype that has been looked up.
    #[inline(always)]
    pub fn elements(self, count: usize, datatype: &Datatype) -> Result<Buffer> {
        self.elements_at(0, count, datatype)
    }

    /// Describes `count` elements that begin `offset` bytes from this address.
    #[inline(always)]
    pub fn elements_at(self, offset: i64, count: usize, datatype: &Datatype) -> Result<Buffer> {
        datatype.check_committed()?;
        if !self.is_real_address() && count > 0 && datatype.size() > 0 {
            self.check_bottom_or_in_place(offset, datatype)?;
        }
        // SAFETY: the standard has the program keep the memory for as long as the operation lasts.
        let buffer = unsafe {
            Buffer::typed(self.0.wrapping_offset(offset as isize), count, datatype.get())
        };
        buffer.map(
            #[inline(always)]
            |buffer| located(datatype.mpi(), buffer),
        )
    }

    /// Checks a buffer that is `MPI_IN_PLACE` or null. A null pointer is `MPI_BOTTOM`, which is
    /// valid only with a datatype of absolute addresses (MPI 5.0, "Correct Use of Addresses").
    #[cold]
    fn check_bottom_or_in_place(self, offset: i64, datatype: &Datatype) -> Result<()> {
        const FIRST_PAGE: std::ops::Range<i64> = 0..4096;
        if self.is_in_place() {
            return Err(error!(Buffer, "MPI_IN_PLACE is not allowed for this buffer"));
        }
        let first = offset.wrapping_add(datatype.true_lb() as i64);
        check!(
            !FIRST_PAGE.contains(&first),
            Buffer,
            "the buffer is a null pointer, and its count is not 0"
        );
        Ok(())
    }

    /// Describes `len` bytes at this address.
    pub fn bytes(self, mpi: Mpi, len: usize, name: Name) -> Result<Buffer> {
        if len > 0 {
            non_null(self.0, name)?;
        }
        // SAFETY: the program passed this length for this memory.
        Ok(located(mpi, unsafe { Buffer::bytes(self.0, len) }))
    }

    /// Reads a value from an argument that the standard defines as pointing to a `T`.
    pub fn read<T: Copy>(self, name: Name) -> Result<T> {
        // SAFETY: the program passed a pointer to such a value.
        non_null(self.0, name).map(|place| unsafe { place.cast::<T>().read_unaligned() })
    }

    /// Writes a value to an argument that the standard defines as pointing to a `T`.
    pub fn write<T: Copy>(self, value: T, name: Name) -> Result<()> {
        self.write_all(&[value], name)
    }

    pub fn write_all<T: Copy>(self, values: &[T], name: Name) -> Result<()> {
        let place = non_null(self.0, name)?.as_ptr();
        // SAFETY: the program passed room for these values.
        unsafe { place.copy_from_nonoverlapping(values.as_ptr().cast(), size_of_val(values)) };
        Ok(())
    }

    pub fn read_all<T: Copy>(self, count: usize, name: Name) -> Result<Vec<T>> {
        (0..count)
            .map(|index| Self(self.0.wrapping_add(index * size_of::<T>())).read(name))
            .collect()
    }
}

/// Asks which kind of memory a buffer is in, if the program may have loaded a GPU's driver.
#[inline(always)]
fn located(mpi: Mpi, buffer: Buffer) -> Buffer {
    if accelerator::may_be_loaded() { mpi.engine().locate(buffer) } else { buffer }
}

/// Evaluates `$body` with `$data` bound to a message buffer. The body is compiled twice: inlined
/// for a [`Span`], which stays in registers, and in a separate function for any other buffer.
macro_rules! with_payload {
    ($buf:ident, $count:ident, $datatype:ident, |$data:ident| $body:expr) => {
        match $buf.span($count, $datatype) {
            Some($data) => $body,
            None => $crate::args::out_of_line(move || {
                let $data = &$buf.typed_buffer($count, $datatype)?;
                $body
            }),
        }
    };
}
pub(crate) use with_payload;

/// Runs `body` in a function that is never inlined, to keep a slow path out of its caller.
#[inline(never)]
pub fn out_of_line<T>(body: impl FnOnce() -> T) -> T {
    body()
}
