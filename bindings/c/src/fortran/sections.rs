//! The buffers of `mpi_f08`, which come with a descriptor and need not be contiguous.

use std::ffi::c_int;

use convoy_core::datatype::{Constructor, Form};
use convoy_core::{Result, ensure};

use super::Ref;
use super::descriptors::{address, address_and_section};
use crate::abi::{self, Handle};
use crate::args::{Count, Memory};
use crate::entry;
use crate::objects::staged::{Section, SectionCopy};
use crate::objects::{Datatype, Kind, Object};
use crate::state::{self, Mpi};

/// The copies and datatypes that one call has made for its noncontiguous buffers.
#[derive(Default)]
pub struct Sections {
    staged: Vec<SectionCopy>,
    datatypes: Vec<Handle>,
}

/// Runs `call`. If the call makes a request, that request takes over the copies.
pub unsafe fn with_sections(
    name: &'static str,
    request: Option<Ref>,
    call: &mut dyn FnMut(&mut Sections) -> Result<c_int>,
) -> c_int {
    let mut sections = Sections::default();
    let outcome = call(&mut sections);
    if !sections.staged.is_empty() || !sections.datatypes.is_empty() {
        let made = request.filter(|_| matches!(outcome, Ok(abi::SUCCESS)));
        // SAFETY: see the parent module.
        sections.finish(made.map(|request| unsafe { request.handle(Kind::Request) }));
    }
    outcome.unwrap_or_else(|error| entry::anytime(name, || Err(error)))
}

impl Sections {
    /// Returns the address of the buffer's first element, whether or not the buffer is contiguous.
    pub unsafe fn first_element(&self, buffer: Ref) -> Memory {
        // SAFETY: see the parent module.
        unsafe { address(buffer) }
    }

    /// Returns the buffer's address, or fails if the buffer is not contiguous.
    pub unsafe fn require_contiguous(&self, buffer: Ref) -> Result<Memory> {
        // SAFETY: see the parent module.
        let (first, section) = unsafe { address_and_section(buffer) };
        ensure!(section.is_none(), Buffer, "this function takes only a contiguous array");
        Ok(first)
    }

    /// Returns the buffer's address if it is contiguous, and otherwise that of a contiguous copy.
    pub unsafe fn copy_if_noncontiguous(
        &mut self,
        buffer: Ref,
        is_written: bool,
    ) -> Result<Memory> {
        // SAFETY: see the parent module.
        let (first, section) = unsafe { address_and_section(buffer) };
        let Some(section) = section else { return Ok(first) };
        // SAFETY: the copy is dropped when the call returns, or together with the call's request.
        let mut staged = unsafe { SectionCopy::new(section, is_written) }?;
        let memory = staged.memory();
        self.staged.push(staged);
        Ok(memory)
    }

    /// Returns the address, count and datatype that describe `count` items in a buffer, without
    /// copying it.
    pub unsafe fn describe_with_datatype(
        &mut self,
        buffer: Ref,
        count: i64,
        datatype: Ref,
    ) -> Result<(Memory, i64, Handle)> {
        // SAFETY: see the parent module.
        let ((first, section), handle) =
            unsafe { (address_and_section(buffer), datatype.handle(Kind::Datatype)) };
        let Some(section) = section.filter(|_| count != 0) else {
            return Ok((first, count, handle));
        };
        let made = state::with_mpi(|mpi| make_section_datatype(mpi, &section, count, handle));
        let whole = made.ok_or_else(state::not_running)??;
        self.datatypes.push(whole);
        Ok((first, 1, whole))
    }

    #[cold]
    fn finish(self, request: Option<Handle>) {
        let Self { mut staged, datatypes } = self;
        state::with_mpi(|mpi| {
            for datatype in datatypes.into_iter().filter_map(|handle| Datatype::find(mpi, handle)) {
                datatype.release().expect("it has no attribute whose deletion could fail");
            }
            if !request.is_some_and(|request| mpi.requests.is_pending(request)) {
                for copy in &mut staged {
                    copy.write_back(mpi);
                }
            }
            if let Some(request) = request {
                mpi.requests.keep_section_copies(request, staged);
            }
        });
    }
}

/// Makes a datatype for the first `count` items in a section, each of the type `handle`.
fn make_section_datatype(
    mpi: Mpi,
    section: &Section,
    count: i64,
    handle: Handle,
) -> Result<Handle> {
    let (item, count) = (Datatype::resolve(mpi, handle)?, Count(count).get()?);
    let size = item.size();
    let is_dense = item.extent() == size as isize && item.lb() == 0 && item.true_lb() == 0;
    ensure!(
        is_dense && size > 0 && section.size.is_multiple_of(size),
        Type,
        "one-sided calls take an array section that is not contiguous only with the datatype \
             of its elements"
    );
    let capacity = section.len() * (section.size / size);
    ensure!(
        count <= capacity,
        Count,
        "the count is {count}, and the array section holds {capacity}"
    );
    let items = |element| (0..section.size).step_by(size).map(move |at| element as i64 + at as i64);
    let displacements = section.offsets().flat_map(items).take(count).collect();
    let constructor =
        Constructor::HindexedBlock { length: 1, displacements, old: item.get().clone() };
    let whole = Datatype::derive(mpi, constructor, Form::Int).inspect(Datatype::commit)?;
    Ok(whole.handle())
}
