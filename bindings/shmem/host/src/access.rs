//! Puts, gets and atomics on memory that this PE has not mapped, as accesses to a window.

use std::cell::RefCell;
use std::rc::Rc;

use convoy_core::Result;
use convoy_core::datatype::{Datatype, Primitive};
use convoy_core::op::{Builtin, Op};
use convoy_core::osc::{self, Operand, Pending, Update};

use crate::memory::Exposed;
use crate::table::{Access, Atomic, CallName, Completion, Strides, Target, Targets};
use crate::{Host, enter};

/// A put of at most this length is copied, which costs less than waiting for RDMA to end.
const MAX_STAGED_BYTES: usize = 1 << 10;
/// The PE waits for its staged accesses each time that they have taken this much.
const STAGING_BYTES: usize = 64 << 10;

pub struct Origin {
    byte: Rc<Datatype>,
    /// The types of the words of 4 and of 8 bytes.
    words: [Rc<Datatype>; 2],
    ops: Vec<Rc<Op>>,
    /// Copies of the operands of accesses that may be under way. The vector never grows in place,
    /// so they do not move.
    staging: RefCell<Vec<u8>>,
}

impl Default for Origin {
    fn default() -> Self {
        Self {
            byte: Datatype::primitive(Primitive::Byte),
            words: [Primitive::Uint32, Primitive::Uint64].map(Datatype::primitive),
            ops: Builtin::ALL.iter().map(|&builtin| Op::builtin(builtin)).collect(),
            staging: RefCell::default(),
        }
    }
}

/// What the origin waits for once it has started an access.
enum Wait {
    /// The access uses none of the caller's memory.
    Nothing,
    /// The access uses the caller's memory until it is complete at the origin.
    ForCallersMemory,
}

pub unsafe extern "C" fn access(
    call: CallName,
    target: &Target,
    access: &Access,
    completion: Completion,
) {
    enter(call, |host| {
        // SAFETY: the caller keeps the memory valid.
        let wait = unsafe { host.start(target, *access) }?;
        let exposed @ Exposed { window, .. } = host.memory.exposed(target.segment);
        if let (Wait::ForCallersMemory, Completion::AtReturn) = (wait, completion) {
            return host.finish(window.flush_local(osc::Targets::One(target.pe))?);
        }
        if exposed.quiets_each_access.get() && exposed.unfinished_count() == 1 {
            // A program that has followed a lone access with a quiet is likely to do so again.
            window.begin_flush(target.pe);
        } else {
            // Asking for a request makes the module send what it would hold back until a flush.
            // Programs put a flag and then wait for the answer, with no quiet between.
            drop(window.local_completion_request(target.pe));
        }
        host.process.progress_occasionally();
        Ok(())
    });
}

pub extern "C" fn quiet(call: CallName, targets: Targets) {
    enter(call, |host| {
        for exposed in host.memory.all_exposed() {
            let started = exposed.started.get();
            match targets {
                _ if exposed.unfinished_count() == 0 => {}
                Targets::One(pe) => host.finish(exposed.window.flush(osc::Targets::One(pe))?)?,
                Targets::All => {
                    exposed.quiets_each_access.set(exposed.unfinished_count() == 1);
                    host.finish(exposed.window.flush(osc::Targets::All)?)?;
                    // Another thread's later quiet may have ended first.
                    exposed.completed.update(|completed| completed.max(started));
                }
            }
        }
        Ok(())
    });
}

impl Host {
    /// # Safety
    /// The memory that the access names stays valid for as long as the result says.
    unsafe fn start(&self, target: &Target, access: Access) -> Result<Wait> {
        let byte = &self.origin.byte;
        // SAFETY: as the caller promises. Each operand is as long as the data at the target.
        unsafe {
            match access {
                Access::Put { source, len } => {
                    let (data, wait) = self.data_to_put(source, len)?;
                    self.issue(osc::Access::Put(data), target, len, byte).map(|()| wait)
                }
                // Accumulates take effect in their order (MPI 5.0, "Ordering").
                Access::OrderedPut { source, len } => {
                    let (origin, wait) = self.data_to_put(source, len)?;
                    let update = self.update(Builtin::Replace, byte)?;
                    let access = osc::Access::Accumulate { update, origin, result: Operand::EMPTY };
                    self.issue(access, target, len, byte).map(|()| wait)
                }
                Access::Get { dest, len } => {
                    self.issue(osc::Access::Get(Operand::bytes(dest, len)), target, len, byte)?;
                    Ok(Wait::ForCallersMemory)
                }
                Access::StridedPut { source, strides } => {
                    let [ours, theirs] = self.vectors(strides)?;
                    let data = Operand::new(source.cast_mut(), 1, &ours)?;
                    self.issue(osc::Access::Put(data), target, 1, &theirs)?;
                    Ok(Wait::ForCallersMemory)
                }
                Access::StridedGet { dest, strides } => {
                    let [ours, theirs] = self.vectors(strides)?;
                    let data = Operand::new(dest, 1, &ours)?;
                    self.issue(osc::Access::Get(data), target, 1, &theirs)?;
                    Ok(Wait::ForCallersMemory)
                }
                Access::Atomic { atomic, width, fetched } => {
                    let word = &self.origin.words[usize::from(width == 8)];
                    let (result, wait) = match fetched.is_null() {
                        true => (Operand::EMPTY, Wait::Nothing),
                        false => (Operand::bytes(fetched, width), Wait::ForCallersMemory),
                    };
                    self.issue(self.atomic(atomic, word, result)?, target, 1, word).map(|()| wait)
                }
            }
        }
    }

    /// # Safety
    /// As for [`osc::Module::access`].
    unsafe fn issue(
        &self,
        access: osc::Access<Operand<'_>>,
        &Target { pe, segment, offset }: &Target,
        count: usize,
        datatype: &Rc<Datatype>,
    ) -> Result<()> {
        let (exposed, len) = (self.memory.exposed(segment), count * datatype.size());
        let target = osc::Target { rank: pe, displacement: offset as i64, count, datatype, len };
        exposed.started.update(|started| started + 1);
        // SAFETY: as the caller promises.
        self.finish(unsafe { exposed.window.access(access, target) }?)
    }

    fn finish(&self, pending: Pending<'_>) -> Result<()> {
        pending.unfinished().map_or(Ok(()), |rest| self.process.block_on(rest))
    }

    /// # Safety
    /// The bytes stay valid for as long as the result says.
    unsafe fn data_to_put(&self, source: *const u8, len: usize) -> Result<(Operand<'_>, Wait)> {
        if len > MAX_STAGED_BYTES {
            // SAFETY: as the caller promises.
            return Ok((unsafe { Operand::bytes(source.cast_mut(), len) }, Wait::ForCallersMemory));
        }
        self.reserve_staging(len)?;
        // SAFETY: as the caller promises.
        Ok((self.stage(unsafe { std::slice::from_raw_parts(source, len) }), Wait::Nothing))
    }

    fn atomic<'a>(
        &'a self,
        atomic: Atomic,
        word: &Rc<Datatype>,
        result: Operand<'a>,
    ) -> Result<osc::Access<Operand<'a>>> {
        self.reserve_staging(2 * word.size())?;
        let stage = |value: u64| match word.size() {
            4 => self.stage(&(value as u32).to_ne_bytes()),
            _ => self.stage(&value.to_ne_bytes()),
        };
        let (op, origin) = match atomic {
            Atomic::Fetch => (Builtin::NoOp, Operand::EMPTY),
            Atomic::Set(value) | Atomic::Swap(value) => (Builtin::Replace, stage(value)),
            Atomic::Add(value) => (Builtin::Sum, stage(value)),
            Atomic::And(value) => (Builtin::Band, stage(value)),
            Atomic::Or(value) => (Builtin::Bor, stage(value)),
            Atomic::Xor(value) => (Builtin::Bxor, stage(value)),
            Atomic::CompareSwap { expected, new } => {
                let (origin, compare) = (stage(new), stage(expected));
                return Ok(osc::Access::CompareAndSwap { origin, compare, result });
            }
        };
        Ok(osc::Access::Accumulate { update: self.update(op, word)?, origin, result })
    }

    fn update(&self, op: Builtin, datatype: &Rc<Datatype>) -> Result<Update> {
        let kernel = self.origin.ops[op as usize].kernel(datatype)?;
        Ok(Update { op, primitive: datatype.named().expect("the type is predefined"), kernel })
    }

    /// Returns the datatypes of a strided access, at the origin and at the target.
    fn vectors(&self, strides: Strides) -> Result<[Rc<Datatype>; 2]> {
        let (count, width) = (strides.count as i64, strides.width as i64);
        let vector = |stride: isize| {
            Datatype::vector(count, width, (stride as i64).saturating_mul(width), &self.origin.byte)
        };
        Ok([vector(strides.at_origin)?, vector(strides.at_target)?])
    }

    /// Makes room to stage `len` bytes. The caller then starts its access without waiting again.
    fn reserve_staging(&self, len: usize) -> Result<()> {
        let staging = &self.origin.staging;
        while staging.borrow().capacity() - staging.borrow().len() < len {
            // Other threads go on with the new vector while this one waits.
            let full = staging.replace(Vec::with_capacity(STAGING_BYTES));
            for exposed in self.memory.all_exposed() {
                self.finish(exposed.window.flush_local(osc::Targets::All)?)?;
            }
            drop(full);
        }
        Ok(())
    }

    fn stage(&self, data: &[u8]) -> Operand<'_> {
        let mut staging = self.origin.staging.borrow_mut();
        let start = staging.len();
        staging.extend_from_slice(data);
        // SAFETY: there was room, and the vector lasts until every access that uses it is complete.
        unsafe { Operand::bytes(staging.as_mut_ptr().add(start), data.len()) }
    }
}
