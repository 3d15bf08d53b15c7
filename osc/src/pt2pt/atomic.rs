//! Applies an access to one aligned word with the processor's atomic instructions.
//!
//! MPI's accumulates all pass through the server, which makes them atomic anyway. But OpenSHMEM's
//! PEs on the target's host update the same words directly, and watch them while they change.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use convoy_core::Result;
use convoy_core::op::Builtin;
use convoy_core::osc::{Access, Operand};

/// Works as [`Access::apply`] does.
///
/// # Safety
/// As for [`Access::apply`], and no two operands overlap.
#[inline]
pub unsafe fn apply(access: Access<Operand<'_>>, target: Operand<'_>) -> Result<()> {
    macro_rules! apply_to {
        ($word:expr) => {{
            let word = $word;
            let mut old = word.load(Acquire);
            loop {
                let mut new = old;
                access.apply(Operand::bytes((&raw mut new).cast(), target.len()))?;
                if only_writes(&access) {
                    word.store(new, Release);
                    return Ok(());
                } else if new == old {
                    // A fetch may be from memory that cannot be written.
                    return Ok(());
                }
                match word.compare_exchange(old, new, AcqRel, Acquire) {
                    Ok(_) => return Ok(()),
                    Err(current) => old = current,
                }
            }
        }};
    }
    // SAFETY: the word is the target's memory, and its copy is as long. The access changes only
    // that copy and its result, so it can be repeated.
    unsafe {
        match (aligned_word(target), target.len()) {
            (Some(address), 4) => apply_to!(AtomicU32::from_ptr(address.cast())),
            (Some(address), _) => apply_to!(AtomicU64::from_ptr(address.cast())),
            (None, _) => access.apply(target),
        }
    }
}

#[inline]
fn only_writes(access: &Access<Operand<'_>>) -> bool {
    match access {
        Access::Put(_) => true,
        Access::Accumulate { update, result, .. } => {
            update.op == Builtin::Replace && result.is_empty()
        }
        Access::Get(_) | Access::CompareAndSwap { .. } => false,
    }
}

#[inline]
fn aligned_word(target: Operand<'_>) -> Option<*mut u8> {
    let region = matches!(target.len(), 4 | 8).then(|| target.to_buffer().region())??;
    Some(region.cast::<u8>().as_ptr()).filter(|address| address.addr().is_multiple_of(region.len()))
}
