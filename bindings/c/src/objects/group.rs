//! Group handles.

use std::cell::RefCell;
use std::rc::Rc;

use convoy_core::{Result, group};

use super::table::Table;
use super::{Kind, Object};
use crate::abi::{self, Handle};
use crate::args::IntoC;
use crate::state::mpi;

pub struct Group(pub Rc<group::Group>);

pub struct Groups(RefCell<Table<Rc<group::Group>>>);

impl Groups {
    pub fn new() -> Self {
        Self(RefCell::new(Table::new(Kind::Group)))
    }

    /// `MPI_GROUP_EMPTY` may be freed, since constructors return it.
    pub fn free(&self, handle: Handle) -> Result<()> {
        Group::resolve(handle).map(|_| drop(self.0.borrow_mut().remove(handle)))
    }
}

impl From<group::Group> for Group {
    fn from(group: group::Group) -> Self {
        Self(Rc::new(group))
    }
}

impl Object for Group {
    const KIND: Kind = Kind::Group;

    fn find(handle: Handle) -> Option<Self> {
        if handle == abi::GROUP_EMPTY {
            return Some(group::Group::empty().into());
        }
        mpi().groups.0.borrow_mut().get(handle).cloned().map(Self)
    }
}

impl IntoC for Group {
    fn into_c(self) -> Result<Handle> {
        if self.0.size() == 0 {
            Ok(abi::GROUP_EMPTY)
        } else {
            mpi().groups.0.borrow_mut().insert(self.0)
        }
    }
}
