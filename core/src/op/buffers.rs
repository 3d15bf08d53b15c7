//! Applies an operation to buffers of any layout, in any kind of memory.
//!
//! The operands and the output are equally long, and the output is the same memory as an operand or
//! apart from it.

use super::Reducer;
use crate::Result;
use crate::buffer::{Buffer, HOST_STEP_BYTES};

/// Two staging buffers of this size stay in the first-level cache.
const STAGING_BUFFER_BYTES: usize = 8 << 10;

impl Reducer {
    /// Sets `out` to `left` op `right`. It may call a user-defined function.
    #[inline]
    pub fn combine(&self, left: &Buffer, right: &Buffer, out: &Buffer) -> Result<()> {
        assert!(left.len() == out.len() && right.len() == out.len(), "operands are equally long");
        let address = |buffer: &Buffer| buffer.region().map(|region| region.cast::<u8>().as_ptr());
        match (address(left), address(right), address(out)) {
            // SAFETY: each buffer's memory is valid, they are equally long, and callers cut buffers
            // only between operands. Two buffers are either the same memory or disjoint.
            (Some(left), Some(right), Some(to)) => unsafe {
                self.combine_bytes(left, right, to, out.len())
            },
            _ => self.combine_staged(left, right, out),
        }
    }

    fn combine_staged(&self, left: &Buffer, right: &Buffer, out: &Buffer) -> Result<()> {
        if out.is_empty() || self.combine_on_device(left, right, out).is_some() {
            return Ok(());
        }
        let has_device = [left, right, out].into_iter().any(Buffer::is_on_device);
        let step = if has_device { HOST_STEP_BYTES } else { STAGING_BUFFER_BYTES };
        let step = ((step / self.unit).max(1) * self.unit).min(out.len());
        // The memory is allocated first, so a failure leaves the output as it was.
        let staging = Buffer::scratch(2 * step)?;
        for start in (0..out.len()).step_by(step) {
            let bytes = start..out.len().min(start + step);
            let [first, second] = [0, step].map(|at| staging.slice(at..at + bytes.len()));
            first.copy_from(&left.slice(bytes.clone()));
            second.copy_from(&right.slice(bytes.clone()));
            self.combine(&first, &second, &second)?;
            out.slice(bytes).copy_from(&second);
        }
        Ok(())
    }

    /// Runs the kernel of the output's device. Returns `None` if the output is short, or if the
    /// device lacks the kernel or the memory.
    fn combine_on_device(&self, left: &Buffer, right: &Buffer, out: &Buffer) -> Option<()> {
        let (op, scalar, len) = (self.builtin?, self.scalar?, out.len());
        let device = out.device_if_long(len).filter(|device| device.has_kernel(op, scalar))?;
        let address =
            |buffer: &Buffer| buffer.address_on(device).filter(|it| it.is_multiple_of(self.unit));
        let packed = |buffer: &Buffer| match address(buffer) {
            Some(_) => Some(buffer.clone()),
            None => Buffer::device_scratch(device, len).inspect(|copy| copy.copy_from(buffer)),
        };
        let (left, right) = (packed(left)?, packed(right)?);
        let result = match address(out) {
            Some(_) => out.clone(),
            None => Buffer::device_scratch(device, len)?,
        };
        let addresses = [address(&left)?, address(&right)?, address(&result)?];
        // SAFETY: the three are equally long and aligned, and are the same memory or disjoint.
        unsafe { device.reduce(op, scalar, addresses, len) };
        out.copy_from(&result);
        Some(())
    }
}
