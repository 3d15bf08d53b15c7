//! What an origin can do to a target's memory.

use std::ops::Range;
use std::rc::Rc;

use convoy_core::buffer::Buffer;
use convoy_core::datatype::{Datatype, Primitive};
use convoy_core::op::{Builtin, Op};
use convoy_core::{Result, error};

/// The data that an access names at its target.
pub struct Target {
    pub rank: usize,
    /// In the target's displacement units.
    pub displacement: i64,
    pub count: usize,
    pub datatype: Rc<Datatype>,
}

/// Each buffer is as long as the target's data.
pub enum Access {
    Put(Buffer),
    Get(Buffer),
    /// Fetches the old data into `result`, unless that is empty. `MPI_NO_OP` has no `origin`.
    Accumulate {
        op: Builtin,
        primitive: Primitive,
        origin: Buffer,
        result: Buffer,
    },
    CompareAndSwap {
        origin: Buffer,
        compare: Buffer,
        result: Buffer,
    },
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
    pub(crate) fn is_atomic(&self) -> bool {
        !matches!(self, Self::Put(_) | Self::Get(_))
    }

    /// Carries it out on memory that this process can reach. The caller sees to atomicity.
    #[inline]
    pub(crate) fn apply(&self, target: &Buffer, arithmetic: &Arithmetic) -> Result<()> {
        match self {
            Self::Put(origin) => target.copy_from(origin),
            Self::Get(origin) => origin.copy_from(target),
            Self::Accumulate { op, primitive, origin, result } => {
                result.copy_from(target);
                arithmetic.accumulate(*op, *primitive, origin, target)?;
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

/// The predefined operations and types, each made when it is first needed.
pub(crate) struct Arithmetic {
    ops: [std::cell::OnceCell<Rc<Op>>; Builtin::ALL.len()],
    types: [std::cell::OnceCell<Rc<Datatype>>; Primitive::ALL.len()],
}

impl Default for Arithmetic {
    fn default() -> Self {
        Self { ops: Default::default(), types: std::array::from_fn(|_| Default::default()) }
    }
}

impl Arithmetic {
    /// Small enough for two to stay in the first-level cache.
    const STAGE_BYTES: usize = 8 << 10;

    pub fn datatype(&self, primitive: Primitive) -> &Rc<Datatype> {
        self.types[primitive as usize].get_or_init(|| Datatype::primitive(primitive))
    }

    fn accumulate(
        &self,
        op: Builtin,
        primitive: Primitive,
        origin: &Buffer,
        target: &Buffer,
    ) -> Result<()> {
        match op {
            Builtin::NoOp => return Ok(()),
            Builtin::Replace => {
                target.copy_from(origin);
                return Ok(());
            }
            _ => {}
        }
        let reducer = self.ops[op as usize]
            .get_or_init(|| Op::builtin(op))
            .reducer(self.datatype(primitive))?;
        let combine = |origin: &Buffer, target: &Buffer| {
            let (from, to) = origin.region().zip(target.region())?;
            let to = to.cast::<u8>().as_ptr();
            // SAFETY: the two are equally long, and the result replaces exactly one of them.
            Some(unsafe { reducer.combine(from.cast().as_ptr(), to, to, target.len()) })
        };
        if let Some(result) = combine(origin, target) {
            return result;
        }
        let step = Self::STAGE_BYTES / reducer.unit() * reducer.unit();
        for start in (0..target.len()).step_by(step) {
            let bytes = start..target.len().min(start + step);
            let (part, staged) = (target.slice(bytes.clone()), origin.slice(bytes).duplicate()?);
            let sum = part.duplicate()?;
            combine(&staged, &sum)
                .ok_or_else(|| error!(Intern, "scratch memory is not contiguous"))??;
            part.copy_from(&sum);
        }
        Ok(())
    }
}
