//! Calls a user-defined operation, which expects its buffers in its datatype's layout and not
//! packed (MPI 5.0, "User-Defined Reduction Operations").

use std::rc::Rc;
use std::slice;

use super::UserFunction;
use super::kernel::copy_left;
use crate::Result;
use crate::datatype::{Datatype, Elements};

/// Sets `out` to `left` op `right`, unpacking only the operands that the function cannot use in
/// place.
///
/// # Safety
/// As for a [`super::Kernel`].
pub(super) unsafe fn combine(
    function: &UserFunction,
    datatype: &Rc<Datatype>,
    left: *const u8,
    right: *const u8,
    out: *mut u8,
    bytes: usize,
) -> Result<()> {
    if bytes == 0 {
        return Ok(());
    }
    let count = bytes / datatype.size();
    let (mut in_scratch, mut inout_scratch) = (Elements::default(), Elements::default());
    // SAFETY: each operand has `bytes`, and each scratch buffer has room for `count` elements.
    // `left` is copied away before `out`, which may be the same memory, is written.
    unsafe {
        let unpacked = |packed: *const u8, scratch: &mut Elements| {
            let base = scratch.reserve(datatype, count)?;
            datatype.unpack(base, 0, slice::from_raw_parts(packed, bytes));
            Result::<_>::Ok(base)
        };
        let direct_out = base_in_place(datatype, out);
        let input = match base_in_place(datatype, left) {
            Some(base) if left != out.cast_const() || direct_out.is_none() => base,
            _ => unpacked(left, &mut in_scratch)?,
        };
        if let Some(inout) = direct_out {
            copy_left(right, left, out, bytes);
            function(input, inout, count, datatype);
        } else {
            let inout = unpacked(right, &mut inout_scratch)?;
            function(input, inout, count, datatype);
            datatype.pack(inout, 0, slice::from_raw_parts_mut(out, bytes));
        }
    }
    Ok(())
}

/// Returns the base address at which packed data is also a valid buffer of the datatype, if there
/// is one. A type with padding never has one, even for one element, because a C function that
/// assigns a struct writes its padding too.
fn base_in_place(datatype: &Datatype, packed: *const u8) -> Option<*mut u8> {
    let offset = datatype.contiguous_offset(usize::MAX)?;
    let base = packed.wrapping_offset(offset.wrapping_neg()).cast_mut();
    // Programs often describe a struct as an array of bytes, so the alignment that its size implies
    // is required too.
    let implied = 1 << datatype.size().trailing_zeros().min(MAX_ALIGNMENT.ilog2());
    base.addr().is_multiple_of(datatype.alignment().max(implied)).then_some(base)
}

/// The alignment of C's `max_align_t`.
const MAX_ALIGNMENT: usize = 16;
