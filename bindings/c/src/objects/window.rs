//! Window handles.

use std::cell::RefCell;
use std::ffi::c_int;
use std::ops::Deref;
use std::rc::Rc;

use convoy_core::Result;
use convoy_core::info::Info;
use convoy_runtime::osc::{Flavour, Window};

use super::table::Table;
use super::{Attributes, Errhandler, Kind, MemoryKinds, Object, Value};
use crate::abi::{self, Handle};
use crate::args::Memory;
use crate::errors::{Blame, HasErrhandler};
use crate::state::mpi;

#[derive(Clone)]
pub struct Win(Rc<Details>);

pub struct Details {
    pub core: Rc<Window>,
    pub handle: Handle,
    pub errhandler: RefCell<Errhandler>,
    pub attributes: Attributes,
    pub name: RefCell<String>,
    pub hints: RefCell<Info>,
    pub memory_kinds: MemoryKinds,
    /// C gets the addresses of these predefined attributes.
    size: isize,
    unit: c_int,
    flavour: c_int,
    model: c_int,
}

pub struct Windows(RefCell<Table<Win>>);

impl Windows {
    pub fn new() -> Self {
        Self(RefCell::new(Table::new(Kind::Win)))
    }

    /// The window whose communicator this is, in words.
    pub fn describe(&self, id: convoy_core::comm::CommId) -> Option<String> {
        let table = self.0.try_borrow().ok()?;
        let name = table.values().find(|win| win.core.comm().id() == id)?.name.try_borrow().ok()?;
        Some(if name.is_empty() { "a window".into() } else { format!("the window {name}") })
    }

    pub fn insert(&self, core: Window, hints: Info, memory_kinds: MemoryKinds) -> Result<Handle> {
        let own = core.parts()[core.comm().rank()];
        let flavour = match core.flavour() {
            Flavour::Create => abi::WIN_FLAVOR_CREATE,
            Flavour::Allocate => abi::WIN_FLAVOR_ALLOCATE,
            Flavour::Shared { .. } => abi::WIN_FLAVOR_SHARED,
            Flavour::Dynamic => abi::WIN_FLAVOR_DYNAMIC,
        };
        self.0.borrow_mut().insert_with(|handle| {
            Win(Rc::new(Details {
                core: Rc::new(core),
                handle,
                errhandler: RefCell::new(Errhandler::Fatal),
                attributes: Attributes::default(),
                name: RefCell::default(),
                hints: RefCell::new(hints),
                memory_kinds,
                size: own.size as isize,
                unit: own.unit.try_into().unwrap_or(abi::UNDEFINED),
                flavour,
                model: abi::WIN_UNIFIED,
            }))
        })
    }

    pub fn remove(&self, win: &Win) {
        self.0.borrow_mut().remove(win.handle);
    }
}

impl Win {
    pub fn predefined_attribute(&self, key: c_int) -> Option<Value> {
        let int = |place: &c_int| Value::kept_in(place, *place as isize);
        Some(match key {
            abi::WIN_BASE => {
                Value::address(Memory(self.core.parts()[self.core.comm().rank()].base))
            }
            abi::WIN_SIZE => Value::kept_in(&self.size, self.size),
            abi::WIN_DISP_UNIT => int(&self.unit),
            abi::WIN_CREATE_FLAVOR => int(&self.flavour),
            abi::WIN_MODEL => int(&self.model),
            _ => return None,
        })
    }

    /// Checks the rank of a target. None is `MPI_PROC_NULL`.
    #[inline(always)]
    pub fn target(&self, rank: i32) -> Result<Option<usize>> {
        let size = self.core.parts().len();
        match rank as usize {
            index if index < size => Ok(Some(index)),
            _ if rank == abi::PROC_NULL => Ok(None),
            _ => Err(convoy_core::error!(
                Rank,
                "there is no rank {rank} in the window, whose ranks are 0 to {}",
                size - 1
            )),
        }
    }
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
    fn find(handle: Handle) -> Option<Self> {
        mpi().windows.0.borrow_mut().get(handle).cloned()
    }
}

impl HasErrhandler for Win {
    fn blame(&self) -> Blame {
        Blame { handle: self.handle, errhandler: self.errhandler.borrow().clone() }
    }
}
