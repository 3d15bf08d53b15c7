//! Host memory for elements in their datatype's own layout, as the program's callbacks and the
//! conversions to other representations expect them.

use std::mem::MaybeUninit;
use std::rc::Rc;

use smallvec::SmallVec;

use super::Datatype;
use crate::buffer::Buffer;
use crate::{Result, error};

#[repr(align(64))]
struct CacheLine(#[expect(dead_code, reason = "only its room is used")] MaybeUninit<[u8; 64]>);

/// Room for unpacked elements, which is on the stack if they are few.
#[derive(Default)]
pub struct Elements(SmallVec<[CacheLine; 4]>);

impl Elements {
    /// Makes room for the data and the padding of `count` elements, and returns an aligned base
    /// address.
    pub(crate) fn reserve(&mut self, datatype: &Datatype, count: usize) -> Result<*mut u8> {
        let line = size_of::<CacheLine>() as i128;
        let (lb, extent) = (datatype.lb() as i128, datatype.extent() as i128);
        let data = datatype.true_lb() as i128;
        let last = (count as i128 - 1) * extent;
        let low = data.min(lb).min(lb + extent) + last.min(0);
        let high = (data + datatype.true_extent() as i128).max(lb).max(lb + extent) + last.max(0);
        let start = low - low.rem_euclid(line);
        let lines = usize::try_from((high - start + line - 1) / line).ok();
        lines.and_then(|lines| self.0.try_reserve_exact(lines).ok()).ok_or_else(|| {
            error!(NoMem, "no room for the {} bytes that the elements span", high - low)
        })?;
        Ok(self.0.as_mut_ptr().cast::<u8>().wrapping_offset(-start as isize))
    }

    /// Calls `work` with a base address at which the CPU may use the elements of `buffer`, whose own
    /// base is `base`. Elements on a device are copied to the host, and the first `written` bytes of
    /// their packed stream are copied back.
    pub fn with_host_address(
        (buffer, base): (&Buffer, *mut u8),
        datatype: &Rc<Datatype>,
        written: usize,
        work: impl FnOnce(*mut u8) -> Result<()>,
    ) -> Result<()> {
        if !buffer.is_on_device() {
            return work(base);
        }
        let (mut room, count) = (Self::default(), buffer.len() / datatype.size());
        let base = room.reserve(datatype, count)?;
        // SAFETY: the room holds that many elements, and outlives the buffer.
        let on_host = unsafe { Buffer::typed(base, count, datatype) }?;
        on_host.copy_from(buffer);
        work(base).map(|()| buffer.copy_from(&on_host.slice(0..written)))
    }
}
