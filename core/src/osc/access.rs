//! The operations that an origin can apply to a target's memory.

use std::rc::Rc;

use crate::buffer::{Buffer, copy};
use crate::datatype::{Datatype, Primitive};
use crate::engine::Engine;
use crate::op::{Builtin, Kernel, Reducer};
use crate::{Result, error};

/// One of MPI's RMA communication calls, with its buffers at the origin. Each buffer that the
/// operation uses is as long as the data at the target.
#[derive(Clone, Copy)]
pub enum Access<B> {
    Put(B),
    Get(B),
    /// `result` gets the target's old data, and is empty in `MPI_Accumulate`. `origin` is empty
    /// with `MPI_NO_OP`.
    Accumulate {
        update: Update,
        origin: B,
        result: B,
    },
    CompareAndSwap {
        origin: B,
        compare: B,
        result: B,
    },
}

/// A predefined operation on elements of a predefined type.
#[derive(Clone, Copy)]
pub struct Update {
    pub op: Builtin,
    pub primitive: Primitive,
    /// The function that combines elements. `MPI_NO_OP` has none.
    pub kernel: Option<Kernel>,
}

/// The first packed bytes of some elements in this process's memory. Unlike a [`Buffer`] it
/// borrows its datatype, so an inlined access keeps it in registers.
#[derive(Clone, Copy)]
pub struct Operand<'a> {
    address: *mut u8,
    len: usize,
    /// The type of the elements at `address`, or `None` if the bytes there are contiguous.
    scattered: Option<&'a Rc<Datatype>>,
    /// The engine that can tell which device the bytes are on, if they may be on one.
    locator: Option<&'a Engine>,
}

impl<'a> Operand<'a> {
    pub const EMPTY: Self =
        Self { address: std::ptr::dangling_mut(), len: 0, scattered: None, locator: None };

    /// Describes `count` elements of `datatype` at `base`.
    ///
    /// # Safety
    /// As for [`Buffer::typed`].
    #[inline(always)]
    pub unsafe fn new(base: *mut u8, count: usize, datatype: &'a Rc<Datatype>) -> Result<Self> {
        match (count as isize).checked_mul(datatype.size() as isize) {
            // SAFETY: as the caller promises.
            Some(len) => Ok(unsafe { Self::with_len(base, count, datatype, len as usize) }),
            None => Err(too_long(count, datatype.size())),
        }
    }

    /// Describes `len` contiguous bytes.
    ///
    /// # Safety
    /// As for [`Buffer::bytes`].
    pub unsafe fn bytes(address: *mut u8, len: usize) -> Self {
        Self { address, len, scattered: None, locator: None }
    }

    /// # Safety
    /// As for [`Operand::new`], and the elements hold at least `len` bytes.
    #[inline(always)]
    pub(super) unsafe fn with_len(
        base: *mut u8,
        count: usize,
        datatype: &'a Rc<Datatype>,
        len: usize,
    ) -> Self {
        match datatype.contiguous_offset(count) {
            Some(offset) => {
                Self { address: base.wrapping_offset(offset), len, scattered: None, locator: None }
            }
            None => Self { address: base, len, scattered: Some(datatype), locator: None },
        }
    }

    /// Has `locator`, if there is one, ask where the bytes are whenever they are used.
    #[inline(always)]
    pub fn located_by(self, locator: Option<&'a Engine>) -> Self {
        Self { locator, ..self }
    }

    /// Whether the bytes are contiguous, and known to be on the host.
    #[inline(always)]
    fn is_region(self) -> bool {
        self.scattered.is_none() && self.locator.is_none()
    }

    #[inline(always)]
    pub fn len(self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    /// Keeps at most the first `len` bytes.
    #[inline(always)]
    pub fn truncated(self, len: usize) -> Self {
        Self { len: len.min(self.len), ..self }
    }

    /// Returns the same bytes as a buffer, which may outlive the call.
    #[inline(always)]
    pub fn to_buffer(self) -> Buffer {
        // The fields are passed separately, so that the caller can keep the operand in registers.
        #[inline(never)]
        fn convert(
            address: *mut u8,
            len: usize,
            scattered: Option<&Rc<Datatype>>,
            locator: Option<&Engine>,
        ) -> Buffer {
            // SAFETY: the caller of the operand's constructor guarantees that the memory is valid.
            let buffer = unsafe {
                match scattered {
                    Some(datatype) if len > 0 => {
                        Buffer::typed(address, len.div_ceil(datatype.size()), datatype)
                            .expect("the length was checked when the operand was made")
                            .slice(0..len)
                    }
                    _ => Buffer::bytes(address, len),
                }
            };
            match locator {
                Some(engine) => engine.locate(buffer),
                None => buffer,
            }
        }
        convert(self.address, self.len, self.scattered, self.locator)
    }

    /// Fills the operand from `source`, which is at least as long.
    #[inline(always)]
    fn copy_from(self, source: Operand<'_>) {
        if self.is_region() && source.is_region() {
            // SAFETY: both are contiguous, and valid by the contracts of their constructors.
            unsafe { copy(source.address, self.address, self.len) }
        } else {
            copy_buffers(source.to_buffer(), self.to_buffer());
        }
    }
}

#[inline(never)]
fn copy_buffers(from: Buffer, to: Buffer) {
    to.copy_from(&from);
}

#[cold]
fn too_long(count: usize, size: usize) -> crate::Error {
    error!(Count, "{count} elements of {size} bytes exceed the limit of 2^63 bytes")
}

impl<B> Access<B> {
    /// Whether the access must be atomic with respect to others of its kind (MPI 5.0, "Atomicity").
    #[inline(always)]
    pub fn is_atomic(&self) -> bool {
        matches!(self, Self::Accumulate { .. } | Self::CompareAndSwap { .. })
    }

    /// Converts each of the buffers.
    #[inline(always)]
    pub fn map<C>(self, mut convert: impl FnMut(B) -> C) -> Access<C> {
        match self {
            Self::Put(origin) => Access::Put(convert(origin)),
            Self::Get(origin) => Access::Get(convert(origin)),
            Self::Accumulate { update, origin, result } => {
                Access::Accumulate { update, origin: convert(origin), result: convert(result) }
            }
            Self::CompareAndSwap { origin, compare, result } => Access::CompareAndSwap {
                origin: convert(origin),
                compare: convert(compare),
                result: convert(result),
            },
        }
    }
}

impl Access<Operand<'_>> {
    /// The size of the widest type that can be compared and swapped.
    pub const MAX_SWAP_BYTES: usize = 16;

    /// Carries the access out on memory of this process. The caller provides the atomicity.
    ///
    /// # Safety
    /// Each buffer that the operation uses is as long as `target`.
    #[inline(always)]
    pub unsafe fn apply(self, target: Operand<'_>) -> Result<()> {
        match self {
            Self::Put(origin) => target.copy_from(origin),
            Self::Get(origin) => origin.copy_from(target),
            Self::Accumulate { update, origin, result } => {
                result.copy_from(target);
                update.apply(origin, target)?;
            }
            Self::CompareAndSwap { origin, compare, result } => {
                // The result may be the same memory as either of the others, so all are read first.
                let read = |operand: Operand<'_>| {
                    let mut word = [0u8; Self::MAX_SWAP_BYTES];
                    staging_operand(&mut word, operand.len).copy_from(operand);
                    word
                };
                let (mut old, expected, mut new) = (read(target), read(compare), read(origin));
                if old == expected {
                    target.copy_from(staging_operand(&mut new, target.len));
                }
                result.copy_from(staging_operand(&mut old, target.len));
            }
        }
        Ok(())
    }
}

/// Describes the first `len` bytes of `staging`, for one copy.
#[inline(always)]
fn staging_operand(staging: &mut [u8], len: usize) -> Operand<'_> {
    Operand { address: staging[..len].as_mut_ptr(), len, scattered: None, locator: None }
}

impl Update {
    /// Returns the kernel, if it can be applied to each frame of a message as that arrives.
    pub fn kernel_for_frames(self) -> Option<Kernel> {
        self.kernel.filter(|_| 64usize.is_multiple_of(self.primitive.size()))
    }

    pub fn reducer(self) -> Option<Reducer> {
        self.kernel.map(|kernel| Reducer::of_kernel(self.op, self.primitive, kernel))
    }

    #[inline(always)]
    fn apply(self, origin: Operand<'_>, target: Operand<'_>) -> Result<()> {
        match (self.op, self.kernel) {
            (Builtin::Replace, _) => target.copy_from(origin),
            (Builtin::NoOp, _) | (_, None) => {}
            (_, Some(kernel)) if origin.is_region() && target.is_region() => {
                // SAFETY: the two are equally long, and the result replaces exactly one of them.
                unsafe { kernel(origin.address, target.address, target.address, target.len) }
            }
            (_, Some(kernel)) => {
                let reducer = (self.op, self.primitive, kernel);
                return combine_buffers(reducer, origin.to_buffer(), target.to_buffer());
            }
        }
        Ok(())
    }
}

#[inline(never)]
fn combine_buffers(
    (op, primitive, kernel): (Builtin, Primitive, Kernel),
    origin: Buffer,
    target: Buffer,
) -> Result<()> {
    Reducer::of_kernel(op, primitive, kernel).combine(
        &origin.slice(0..target.len()),
        &target,
        &target,
    )
}
