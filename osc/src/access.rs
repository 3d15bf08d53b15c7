//! What an origin can do to a target's memory.

use std::ops::Range;
use std::rc::Rc;

use convoy_core::Result;
use convoy_core::buffer::Buffer;
use convoy_core::datatype::{Datatype, Primitive};
use convoy_core::op::{Builtin, Kernel};

/// The data that an access names at its target.
pub struct Target<'a> {
    pub rank: usize,
    /// In the target's displacement units.
    pub displacement: i64,
    pub count: usize,
    pub datatype: &'a Rc<Datatype>,
}

/// Each buffer is as long as the target's data.
#[derive(Clone)]
pub enum Access {
    Put(Buffer),
    Get(Buffer),
    /// Fetches the old data into `result`, unless that is empty. `MPI_NO_OP` has no `origin`.
    Accumulate {
        update: Update,
        origin: Buffer,
        result: Buffer,
    },
    CompareAndSwap {
        origin: Buffer,
        compare: Buffer,
        result: Buffer,
    },
}

/// A predefined operation on elements of a predefined type.
#[derive(Clone, Copy)]
pub struct Update {
    pub op: Builtin,
    pub primitive: Primitive,
    /// There need be none for `MPI_REPLACE`, for `MPI_NO_OP`, or where there is no data.
    pub kernel: Option<Kernel>,
}

/// Some bytes of the packed data of elements that begin `offset` bytes into a target's memory.
pub(crate) struct Place<'a> {
    pub rank: usize,
    pub offset: i64,
    pub count: usize,
    pub datatype: &'a Rc<Datatype>,
    pub len: usize,
}

impl Place<'_> {
    /// From its lowest byte to its highest, unless that overflows.
    pub fn span(&self) -> Option<Range<i64>> {
        let datatype = self.datatype;
        let first = self.offset.checked_add(datatype.true_lb() as i64)?;
        let last =
            (self.count as i64 - 1).checked_mul(datatype.extent() as i64)?.checked_add(first)?;
        Some(first.min(last)..first.max(last).checked_add(datatype.true_extent() as i64)?)
    }

    /// # Safety
    /// The span is valid from `base` on.
    #[inline]
    pub unsafe fn buffer(&self, base: *mut u8) -> Result<Buffer> {
        // SAFETY: as the caller promises.
        unsafe {
            Buffer::typed(base.wrapping_offset(self.offset as isize), self.count, self.datatype)
        }
    }
}

impl Access {
    #[inline]
    pub(crate) fn is_atomic(&self) -> bool {
        !matches!(self, Self::Put(_) | Self::Get(_))
    }

    /// The same, with what it takes from the program's memory copied.
    pub(crate) fn with_data_copied(&self) -> Result<Self> {
        let mut copy = self.clone();
        match &mut copy {
            Self::Get(_) => {}
            Self::Put(origin) | Self::Accumulate { origin, .. } => *origin = origin.duplicate()?,
            Self::CompareAndSwap { origin, compare, .. } => {
                (*origin, *compare) = (origin.duplicate()?, compare.duplicate()?);
            }
        }
        Ok(copy)
    }

    /// Carries it out on memory that this process can reach. The caller sees to atomicity.
    #[inline]
    pub(crate) fn apply(&self, target: &Buffer) -> Result<()> {
        match self {
            Self::Put(origin) => target.copy_from(origin),
            Self::Get(origin) => origin.copy_from(target),
            Self::Accumulate { update, origin, result } => {
                result.copy_from(target);
                update.apply(origin, target)?;
            }
            Self::CompareAndSwap { origin, compare, result } => {
                // The result may be the same memory as either of the others.
                let [old, expected, new] = [target, compare, origin].map(word);
                if old == expected {
                    target.write(0, &new[..target.len()]);
                }
                result.write(0, &old[..target.len()]);
            }
        }
        Ok(())
    }
}

/// Holds the widest type that can be compared and swapped.
fn word(buffer: &Buffer) -> [u8; 16] {
    let mut word = [0; 16];
    buffer.read(0, &mut word[..buffer.len()]);
    word
}

impl Update {
    /// Small enough for two to stay in the first-level cache.
    const STAGE_BYTES: usize = 8 << 10;

    #[inline]
    fn apply(self, origin: &Buffer, target: &Buffer) -> Result<()> {
        match (self.op, self.kernel) {
            (Builtin::Replace, _) => target.copy_from(origin),
            (Builtin::NoOp, _) | (_, None) => {}
            (_, Some(kernel)) if combine(kernel, origin, target) => {}
            (_, Some(kernel)) => return self.apply_in_stages(kernel, origin, target),
        }
        Ok(())
    }

    fn apply_in_stages(self, kernel: Kernel, origin: &Buffer, target: &Buffer) -> Result<()> {
        let step = Self::STAGE_BYTES / self.primitive.size() * self.primitive.size();
        for start in (0..target.len()).step_by(step) {
            let bytes = start..target.len().min(start + step);
            let (part, staged) = (target.slice(bytes.clone()), origin.slice(bytes).duplicate()?);
            let sum = part.duplicate()?;
            assert!(combine(kernel, &staged, &sum), "a duplicate is in one piece");
            part.copy_from(&sum);
        }
        Ok(())
    }
}

/// Does nothing, and says so, unless both are in one piece.
#[inline]
fn combine(kernel: Kernel, origin: &Buffer, target: &Buffer) -> bool {
    let Some((from, to)) = origin.region().zip(target.region()) else { return false };
    let to = to.cast::<u8>().as_ptr();
    // SAFETY: the two are equally long, and the result replaces exactly one of them.
    unsafe { kernel(from.cast().as_ptr(), to, to, target.len()) };
    true
}
