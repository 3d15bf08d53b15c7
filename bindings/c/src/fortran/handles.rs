//! Handles that a call writes, and arrays of handles.

use std::ffi::c_int;

use convoy_runtime::lock;

use super::Ref;
use crate::abi::{self, Handle};
use crate::api::collective::neighbour;
use crate::args::Memory;
use crate::objects::{Comm, Datatype, Kind, Object};
use crate::state;

/// One handle, in the form `H` that C has it in.
pub struct Place<H> {
    handle: H,
    /// What Fortran passed, if the call reads it. That may be a constant, so it is not rewritten.
    passed: Option<Handle>,
}

impl<H: Copy + From<Handle> + Into<Handle>> Place<H> {
    #[inline(always)]
    pub unsafe fn of(argument: Ref, kind: Kind, is_read: bool) -> Self {
        // SAFETY: see the parent module.
        let passed = is_read.then(|| unsafe { argument.handle(kind) });
        Self { handle: passed.unwrap_or(kind.null()).into(), passed }
    }

    #[inline(always)]
    pub fn pointer(&mut self) -> *mut H {
        &raw mut self.handle
    }

    #[inline(always)]
    pub unsafe fn store(&self, argument: Ref) {
        if self.passed != Some(self.handle.into()) {
            // SAFETY: see the parent module.
            unsafe { argument.set(abi::handle_to_int(self.handle.into())) }
        }
    }
}

pub enum Handles {
    /// The ABI's handles are integers in C too.
    Shared(Ref),
    /// With the null handle, if the call only writes, and may leave some alone.
    Converted(Vec<Handle>, Option<Handle>),
}

impl Handles {
    pub unsafe fn of(array: Ref, kind: Kind, count: usize, is_read: bool) -> Self {
        if size_of::<Handle>() == size_of::<c_int>() {
            Self::Shared(array)
        } else if is_read {
            // SAFETY: see the parent module.
            Self::Converted(
                (0..count).map(|at| unsafe { array.at(at).handle(kind) }).collect(),
                None,
            )
        } else {
            Self::Converted(vec![kind.null(); count], Some(kind.null()))
        }
    }

    pub fn pointer(&mut self) -> *mut Handle {
        match self {
            Self::Shared(array) => array.0.cast(),
            Self::Converted(handles, _) => handles.as_mut_ptr(),
        }
    }

    pub unsafe fn store(&self, array: Ref) {
        let Self::Converted(handles, unwritten) = self else { return };
        for (at, &handle) in handles.iter().enumerate().filter(|&(_, &it)| Some(it) != *unwritten) {
            // SAFETY: see the parent module.
            unsafe { array.at(at).set(abi::handle_to_int(handle)) }
        }
    }
}

/// Something about an object, or the default if there is none, which the call then reports.
unsafe fn ask<O: Object, T: Default>(object: Ref, question: impl FnOnce(O) -> T) -> T {
    let _guard = lock::enter();
    // SAFETY: see the parent module.
    let handle = unsafe { object.handle(O::KIND) };
    state::running().and_then(|_| O::find(handle)).map(question).unwrap_or_default()
}

pub unsafe fn is_root(root: Ref, comm: Ref) -> bool {
    // SAFETY: see the parent module.
    unsafe { ask(comm, |comm: Comm| comm.core().rank() as c_int == root.value::<c_int>()) }
}

/// How many datatypes `MPI_Alltoallw` reads for a buffer.
pub unsafe fn partners(comm: Ref, buffer: Memory) -> usize {
    let count = |comm: Comm| if buffer.is_in_place() { 0 } else { comm.core().targets().size() };
    // SAFETY: see the parent module.
    unsafe { ask(comm, count) }
}

pub unsafe fn degrees(comm: Ref) -> (usize, usize) {
    // SAFETY: see the parent module.
    unsafe { ask(comm, |comm: Comm| neighbour::degrees(&comm).unwrap_or_default()) }
}

/// How many datatypes `MPI_Type_get_contents` gives.
pub unsafe fn children(datatype: Ref) -> usize {
    // SAFETY: see the parent module.
    unsafe { ask(datatype, |datatype: Datatype| datatype.contents().datatypes.len()) }
}
