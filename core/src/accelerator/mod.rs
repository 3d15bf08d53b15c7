//! The accelerator framework: memory on a GPU, which the CPU may not touch.
//!
//! A [`Buffer`] that lies there refers to its [`Device`], and moves its bytes by that device's
//! copies. A copy that the driver refuses ends the job, since the device is then lost to the program
//! too.

mod cache;

use std::any::Any;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use zerocopy::{FromBytes, Immutable, IntoBytes};

pub use self::cache::{Cache, RECENT_USE};
use crate::buffer::Buffer;
use crate::datatype::Primitive;
use crate::op::Builtin;

/// The GPU drivers that the program has loaded.
pub trait Accelerators {
    /// Returns the allocation that holds an address, or `None` if that is in the host's memory.
    fn find(&self, address: usize) -> Option<Allocation>;

    /// Whether any driver had been loaded when [`Accelerators::find`] was last called.
    fn has_driver(&self) -> bool;

    /// Whether [`Accelerators::find`] has ever found an allocation.
    fn has_found_any(&self) -> bool;
}

/// One allocation of device memory or managed memory.
#[derive(Clone)]
pub struct Allocation {
    pub device: Rc<dyn Device>,
    pub addresses: Range<usize>,
    /// The driver's buffer id, if other processes can map the allocation. Unlike an address, it is
    /// never used again.
    pub ipc_id: Option<u64>,
    /// Keeps the allocation alive, if it is Convoy's own.
    pub owner: Option<Rc<dyn Any>>,
}

/// Each direction has a stream of its own, so that copies in different directions overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    ToHost,
    ToDevice,
    BetweenDevices,
}

/// A two-dimensional copy of `height` rows of `width` bytes. A *pitch* is the distance from one row
/// to the next.
#[derive(Clone, Copy, Debug)]
pub struct Copy2d {
    pub from: usize,
    pub from_pitch: usize,
    pub to: usize,
    pub to_pitch: usize,
    pub width: usize,
    pub height: usize,
}

/// What another process of the host needs in order to read some device memory.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct IpcKey {
    /// The driver's handle for the allocation.
    pub handle: [u8; 64],
    pub vendor: u64,
    /// A random number that stands for the exporting process.
    pub process: u64,
    pub ipc_id: u64,
    /// The allocation's addresses in that process.
    pub start: usize,
    pub end: usize,
    /// The address of the first byte to read.
    pub address: usize,
    /// Not 0 if the allocation is freed after this message, so that its mapping must not be kept.
    pub is_transient: u64,
}

/// The pages of an allocation, as the kernel can pass them to another device's driver.
pub struct Dmabuf {
    pub descriptor: OwnedFd,
    /// The address of the first page.
    pub address: usize,
    /// All of the pages.
    pub memory: Buffer,
    pub vendor: u64,
    /// The GPU's number among those that the process sees.
    pub ordinal: u32,
}

/// The end of the copies that had been started when it was recorded. Dropping it waits for them.
pub trait Event {
    fn has_happened(&self) -> bool;
}

/// A GPU, as one of the program's contexts sees it.
pub trait Device {
    /// Devices of different vendors cannot copy to each other.
    fn vendor(&self) -> u64;

    /// Up to this many bytes, data is sent and reduced by way of the host.
    fn eager_limit(&self) -> usize;

    /// # Safety
    /// Both sides stay valid until the copy has ended.
    unsafe fn start_copy(&self, direction: Direction, copy: Copy2d);

    /// Waits for the copies that have been started in a direction.
    fn synchronize(&self, direction: Direction);

    fn record_event(self: Rc<Self>, direction: Direction) -> Box<dyn Event>;

    /// Returns pinned host memory for one step of a pipeline, unless all of it is in use. Its length
    /// is a multiple of 64.
    fn staging_buffer(self: Rc<Self>) -> Option<Buffer>;

    /// Allocates at least `len` bytes on the device, unless it is full.
    fn allocate(self: Rc<Self>, len: usize) -> Option<Allocation>;

    /// Whether [`Device::export`] is worth trying.
    fn uses_ipc(&self) -> bool;

    fn export(&self, allocation: &Allocation, address: usize) -> Option<IpcKey>;

    /// Maps `len` bytes that a process of this host has exported, if the driver can.
    fn import(self: Rc<Self>, key: &IpcKey, len: usize) -> Option<Buffer>;

    fn export_dmabuf(&self, allocation: &Allocation) -> Option<Dmabuf>;

    /// The most bytes that stay registered with the network past their [`RECENT_USE`].
    fn dmabuf_cache_size(&self) -> usize;

    /// Whether [`Device::reduce`] can apply this operation.
    fn has_kernel(&self, op: Builtin, scalar: Primitive) -> bool;

    /// Sets `len` bytes at `out` to `left` op `right`, and waits for that.
    ///
    /// # Safety
    /// As for a [`Kernel`](crate::op::Kernel). All three are aligned, and are on this device.
    unsafe fn reduce(&self, op: Builtin, scalar: Primitive, addresses: [usize; 3], len: usize);
}
