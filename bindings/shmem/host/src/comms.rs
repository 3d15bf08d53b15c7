//! The communicators of teams and active sets.

use std::cell::RefCell;
use std::rc::Rc;

use convoy_core::comm::{Comm, CommId};
use convoy_core::group::Group;
use convoy_core::{Result, error};
use slab::Slab;

use crate::enter;
use crate::table::{self, CallName, Ranks};

#[derive(Default)]
pub struct Comms(RefCell<Slab<Rc<Comm>>>);

impl Comms {
    pub fn insert(&self, comm: Rc<Comm>) -> table::Comm {
        table::Comm(self.0.borrow_mut().insert(comm))
    }

    pub fn get(&self, comm: table::Comm) -> Result<Rc<Comm>> {
        let found = self.0.borrow().get(comm.0).cloned();
        found.ok_or_else(|| error!(Comm, "another thread has destroyed the team too early"))
    }

    pub fn contains(&self, id: CommId) -> bool {
        self.0.borrow().iter().any(|(_, comm)| comm.id() == id)
    }
}

pub extern "C" fn split(call: CallName, parent: table::Comm, ranks: Ranks) -> table::Comm {
    enter(call, |host| {
        let parent = host.comms.get(parent)?;
        let member = |index| parent.group().peer((ranks.first + index * ranks.stride) as usize);
        let group: Group = (0..ranks.size).map(member).collect();
        let comm = host.process.create_group(&parent, &Rc::new(group), 0)?;
        Ok(host.comms.insert(comm.expect("only members call this")))
    })
}

pub extern "C" fn free(comm: table::Comm) {
    enter(&"shmem_team_destroy", |host| {
        host.comms.0.borrow_mut().try_remove(comm.0);
        Ok(())
    });
}
