//! Buffers in a GPU's memory.

use std::ptr;
use std::rc::Rc;

use super::{Backing, Buffer};
use crate::Result;
use crate::accelerator::{Accelerators, Allocation, Copy2d, Device, Direction, Event, IpcKey};
use crate::datatype::{Datatype, Rectangle};

/// The most host memory that a copy takes, if neither of its sides is contiguous there. A step of
/// this size takes several times as long as the driver needs to start it.
pub const HOST_STEP_BYTES: usize = 1 << 20;

pub(super) struct DeviceMemory {
    allocation: Allocation,
    /// The type of the elements, or `None` if the bytes are contiguous.
    pub datatype: Option<Rc<Datatype>>,
}

impl Buffer {
    /// Returns `len` contiguous bytes of an allocation.
    ///
    /// # Safety
    /// As for [`Buffer::bytes`], unless the allocation has an owner.
    pub unsafe fn on_device(allocation: Allocation, address: usize, len: usize) -> Self {
        let memory = Rc::new(DeviceMemory { allocation, datatype: None });
        let address = ptr::without_provenance_mut(address);
        Self { address, len, backing: Backing::Device { memory, start: 0 } }
    }

    /// Asks the drivers where a buffer of the program's lies. If a part of it is on a device, all of
    /// it is moved by that device's copies, which take host addresses too.
    pub(crate) fn located(self, accelerators: &dyn Accelerators) -> Self {
        let (allocation, datatype, start) = match &self.backing {
            _ if self.is_empty() => return self,
            Backing::Borrowed => (accelerators.find(self.address.addr()), None, 0),
            Backing::Scattered { datatype, start } => {
                (self.find_scattered(datatype, accelerators), Some(datatype.clone()), *start)
            }
            Backing::Scratch { .. } | Backing::Device { .. } => return self,
        };
        let Some(allocation) = allocation else { return self };
        let memory = Rc::new(DeviceMemory { allocation, datatype });
        Self { backing: Backing::Device { memory, start }, ..self }
    }

    fn find_scattered(
        &self,
        datatype: &Datatype,
        accelerators: &dyn Accelerators,
    ) -> Option<Allocation> {
        let find = |offset| accelerators.find(self.address.addr().wrapping_add_signed(offset));
        let mut found = find(datatype.true_lb())
            .or_else(|| find(datatype.true_lb() + datatype.true_extent() - 1));
        // With `MPI_BOTTOM`, each block may belong to an allocation of its own.
        if self.address.is_null() {
            datatype.for_each_run(0, datatype.size(), |at, _| {
                found = found.take().or_else(|| find(at));
            });
        }
        found
    }

    #[inline(always)]
    pub fn is_on_device(&self) -> bool {
        matches!(self.backing, Backing::Device { .. })
    }

    pub(crate) fn allocation(&self) -> Option<&Allocation> {
        let Backing::Device { memory, .. } = &self.backing else { return None };
        Some(&memory.allocation)
    }

    pub fn device(&self) -> Option<&Rc<dyn Device>> {
        self.allocation().map(|allocation| &allocation.device)
    }

    /// Returns the buffer's device, if `len` bytes are too many to go by way of the host.
    #[inline(always)]
    pub(crate) fn device_if_long(&self, len: usize) -> Option<&Rc<dyn Device>> {
        #[cold]
        fn check(buffer: &Buffer, len: usize) -> Option<&Rc<dyn Device>> {
            buffer.device().filter(|device| len > device.eager_limit())
        }
        if self.is_on_device() { check(self, len) } else { None }
    }

    /// Returns the address of a buffer that is contiguous, in whatever memory.
    fn contiguous_address(&self) -> Option<usize> {
        let (base, layout) = self.placement();
        layout.is_none().then_some(base.addr())
    }

    /// Returns the address of a buffer that is contiguous, and inside one allocation of `device`.
    pub(crate) fn address_on(&self, device: &Rc<dyn Device>) -> Option<usize> {
        let (address, allocation) = (self.contiguous_address()?, self.allocation()?);
        let fits = address.checked_add(self.len)? <= allocation.addresses.end;
        (fits && Rc::ptr_eq(&allocation.device, device)).then_some(address)
    }

    pub(crate) fn device_scratch(device: &Rc<dyn Device>, len: usize) -> Option<Self> {
        let allocation = device.clone().allocate(len)?;
        let address = allocation.addresses.start;
        // SAFETY: the allocation has an owner.
        Some(unsafe { Self::on_device(allocation, address, len) })
    }

    /// Allocates [scratch memory](Buffer::scratch) for data that comes from this buffer or goes to
    /// it. That is on the same device, if the data is long and the device has room.
    #[inline]
    pub fn scratch_beside(&self, len: usize) -> Result<Self> {
        let on_device = self.device_if_long(len).and_then(|it| Self::device_scratch(it, len));
        on_device.map_or_else(|| Self::scratch(len), Ok)
    }

    /// Returns a contiguous copy in [the same kind of memory](Buffer::scratch_beside).
    pub fn duplicate_beside(&self) -> Result<Self> {
        self.scratch_beside(self.len).inspect(|copy| copy.copy_from(self))
    }

    /// Returns the key with which another process of the host can read these bytes, and the buffer to
    /// keep until it has. Bytes that it could not map in one piece are first packed on the device.
    pub(crate) fn export(&self) -> Option<(IpcKey, Self)> {
        let device = self.device().filter(|device| device.uses_ipc())?;
        let key = |buffer: &Self| device.export(buffer.allocation()?, buffer.address_on(device)?);
        key(self).map(|key| (key, self.clone())).or_else(|| {
            let packed = Self::device_scratch(device, self.len)?;
            let key = key(&packed)?;
            packed.copy_from(self);
            Some((key, packed))
        })
    }

    /// Starts to copy all of `source` to a buffer of the same length. One of the two is on a device,
    /// and the other is contiguous.
    ///
    /// # Safety
    /// The caller keeps both buffers until it has dropped the event.
    pub(crate) unsafe fn start_copy_from(&self, source: &Self) -> Box<dyn Event> {
        // SAFETY: dropping the event waits for the copies.
        let (device, direction) = unsafe { start_copies(source, self) };
        device.clone().record_event(direction)
    }

    #[cold]
    pub(super) fn read_from_device(&self, offset: usize, into: &mut [u8]) {
        // SAFETY: the slice outlives the copy.
        let into = unsafe { Self::bytes(into.as_mut_ptr(), into.len()) };
        into.copy_with_device(&self.slice(offset..offset + into.len), into.len);
    }

    #[cold]
    pub(super) fn write_to_device(&self, offset: usize, from: &[u8]) {
        // SAFETY: the slice outlives the copy, which only reads it.
        let from = unsafe { Self::bytes(from.as_ptr().cast_mut(), from.len()) };
        self.slice(offset..offset + from.len).copy_with_device(&from, from.len);
    }

    /// Copies the first `len` bytes of `source`, where one of the two is on a device.
    #[cold]
    pub(super) fn copy_with_device(&self, source: &Self, len: usize) {
        if len == 0 {
            return;
        }
        let (from, to) = (source.slice(0..len), self.slice(0..len));
        let is_contiguous = |buffer: &Self| buffer.contiguous_address().is_some();
        let shared_device = (from.device().zip(to.device()))
            .and_then(|(one, other)| (one.vendor() == other.vendor()).then_some(other));
        let is_direct = match shared_device {
            Some(_) => is_contiguous(&from) || is_contiguous(&to),
            None => from.region().is_some() || to.region().is_some(),
        };
        if is_direct {
            // SAFETY: both buffers outlive the wait.
            let (device, direction) = unsafe { start_copies(&from, &to) };
            return device.synchronize(direction);
        }
        let packed = shared_device.and_then(|device| Self::device_scratch(device, len));
        let packed = packed.unwrap_or_else(|| Self::small(len.min(HOST_STEP_BYTES)));
        for start in (0..len).step_by(packed.len.max(1)) {
            packed.copy_from(&from.slice(start..len));
            to.slice(start..len).copy_from(&packed);
        }
    }
}

/// Starts the copies between two buffers of one length, as [`Buffer::start_copy_from`] describes.
///
/// # Safety
/// Both stay valid until the copies have ended.
unsafe fn start_copies<'a>(from: &'a Buffer, to: &'a Buffer) -> (&'a Rc<dyn Device>, Direction) {
    let (device, direction) = match (from.device(), to.device()) {
        (Some(_), Some(device)) => (device, Direction::BetweenDevices),
        (None, Some(device)) => (device, Direction::ToDevice),
        (Some(device), None) => (device, Direction::ToHost),
        (None, None) => unreachable!("one of the buffers is on a device"),
    };
    let packs = to.contiguous_address().is_some();
    let (elements, packed) = if packs { (from, to) } else { (to, from) };
    let packed = packed.contiguous_address().expect("one of the buffers is contiguous");
    let (base, layout) = elements.placement();
    let start = |Rectangle { at, pitch, position, packed_pitch, width, height }| {
        let sides =
            [(base.addr().wrapping_add_signed(at), pitch), (packed + position, packed_pitch)];
        let [(from, from_pitch), (to, to_pitch)] = if packs { sides } else { [sides[1], sides[0]] };
        let copy = Copy2d { from, from_pitch, to, to_pitch, width, height };
        // SAFETY: as the caller promises.
        unsafe { device.start_copy(direction, copy) }
    };
    match layout {
        _ if elements.is_empty() => {}
        Some((datatype, offset)) => datatype.for_each_rectangle(offset, elements.len, start),
        None => start(Rectangle::row(0, 0, elements.len)),
    }
    (device, direction)
}
