//! Window handles.

use std::cell::RefCell;
use std::ffi::c_int;
use std::ops::Deref;
use std::rc::Rc;

use convoy_core::Result;
use convoy_core::info::Info;
use convoy_core::osc::Flavor;
use convoy_runtime::osc::Window;

use super::table::Table;
use super::{AttributeValue, Attributes, Errhandler, Kind, MemoryKinds, Object};
use crate::abi::{self, Handle};
use crate::args::Memory;
use crate::errors::{ErrorTarget, HasErrhandler};
use crate::state::Mpi;

#[derive(Clone)]
pub struct Win(Rc<Details>);

pub struct Details {
    pub mpi: Mpi,
    pub core: Window,
    pub handle: Handle,
    pub errhandler: RefCell<Errhandler>,
    pub attributes: Attributes,
    pub name: RefCell<String>,
    pub hints: RefCell<Info>,
    pub memory_kinds: MemoryKinds,
    /// The values of the predefined attributes. They are stored here because C reads them by
    /// address.
    size: isize,
    disp_unit: c_int,
    flavor: c_int,
    model: c_int,
}

pub struct Windows(RefCell<Table<Win>>);

impl Windows {
    pub fn new() -> Self {
        Self(RefCell::new(Table::new(Kind::Win)))
    }

    /// Describes the window that has this private communicator, for the report of a deadlock.
    pub fn describe(&self, id: convoy_core::comm::CommId) -> Option<String> {
        let table = self.0.try_borrow().ok()?;
        let name = table.values().find(|win| win.core.comm().id() == id)?.name.try_borrow().ok()?;
        Some(if name.is_empty() { "a window".into() } else { format!("the window {name}") })
    }

    pub fn insert(
        &self,
        mpi: Mpi,
        core: Window,
        hints: Info,
        memory_kinds: MemoryKinds,
    ) -> Result<Handle> {
        let local = core.local_segment();
        let flavor = match core.flavor() {
            Flavor::Create => abi::WIN_FLAVOR_CREATE,
            Flavor::Allocate => abi::WIN_FLAVOR_ALLOCATE,
            Flavor::Shared(_) => abi::WIN_FLAVOR_SHARED,
            Flavor::Dynamic => abi::WIN_FLAVOR_DYNAMIC,
        };
        self.0.borrow_mut().insert_with(|handle| {
            Win(Rc::new(Details {
                mpi,
                core,
                handle,
                errhandler: RefCell::new(Errhandler::Fatal),
                attributes: Attributes::default(),
                name: RefCell::default(),
                hints: RefCell::new(hints),
                memory_kinds,
                size: local.size as isize,
                disp_unit: local.disp_unit.try_into().unwrap_or(abi::UNDEFINED),
                flavor,
                model: abi::WIN_UNIFIED,
            }))
        })
    }

    pub fn remove(&self, win: &Win) {
        self.0.borrow_mut().remove(win.handle);
    }
}

impl Win {
    pub fn predefined_attribute(&self, key: c_int) -> Option<AttributeValue> {
        let int = |place: &c_int| AttributeValue::stored_at(place, *place as isize);
        Some(match key {
            abi::WIN_BASE => AttributeValue::address(Memory(self.core.local_segment().base)),
            abi::WIN_SIZE => AttributeValue::stored_at(&self.size, self.size),
            abi::WIN_DISP_UNIT => int(&self.disp_unit),
            abi::WIN_CREATE_FLAVOR => int(&self.flavor),
            abi::WIN_MODEL => int(&self.model),
            _ => return None,
        })
    }

    /// Checks the rank of a target, and returns `None` for `MPI_PROC_NULL`.
    #[inline(always)]
    pub fn checked_peer_rank(&self, rank: i32) -> Result<Option<usize>> {
        let size = self.core.size();
        match rank as usize {
            index if index < size => Ok(Some(index)),
            _ if rank == abi::PROC_NULL => Ok(None),
            _ => Err(no_such_rank(rank, size)),
        }
    }
}

#[cold]
fn no_such_rank(rank: i32, size: usize) -> convoy_core::Error {
    let last = size - 1;
    convoy_core::error!(Rank, "there is no rank {rank} in the window, whose ranks are 0 to {last}")
}

impl Deref for Win {
    type Target = Details;

    #[inline]
    fn deref(&self) -> &Details {
        &self.0
    }
}

impl Object for Win {
    const KIND: Kind = Kind::Win;

    #[inline(always)]
    fn find(mpi: Mpi, handle: Handle) -> Option<Self> {
        mpi.windows.0.borrow_mut().get(handle).cloned()
    }
}

impl HasErrhandler for Win {
    fn error_target(&self) -> ErrorTarget {
        ErrorTarget { handle: self.handle, errhandler: self.errhandler.borrow().clone() }
    }
}
