//! One process's MPI, as a value.

use std::cell::{Cell, RefCell, RefMut};
use std::ops::Range;
use std::rc::Rc;

use crate::mca::Registry;
use crate::peer::Directory;
use crate::pml::{Btls, Pml};
use crate::rte::Rte;
use crate::task::{Pool, Tasks};

pub struct Engine {
    pml: RefCell<Pml>,
    tasks: Tasks,
    pool: Rc<Pool>,
    directory: Rc<Directory>,
    rte: Rc<dyn Rte>,
    /// How many context ids this process has proposed.
    pub(crate) proposals: Cell<u32>,
    /// The parts of this process's shared area that may be in use, ascending.
    pub(crate) reserved: RefCell<Vec<Range<usize>>>,
    /// Whether a message that does not fill its buffer is an error in a collective.
    pub(crate) exact: Cell<bool>,
}

impl Engine {
    pub fn new(
        btls: Btls,
        directory: Rc<Directory>,
        rte: Rc<dyn Rte>,
        registry: &Registry,
    ) -> Rc<Self> {
        let pml = RefCell::new(Pml::new(btls, directory.clone(), rte.clone(), registry));
        let (tasks, pool, proposals, reserved, exact) = Default::default();
        Rc::new(Self { pml, tasks, pool, directory, rte, proposals, reserved, exact })
    }

    pub fn refuse_short_transfers(&self) {
        self.exact.set(true);
    }

    /// Borrows the pml for one operation: never across an await or a user's callback.
    #[inline(always)]
    pub fn pml(&self) -> RefMut<'_, Pml> {
        self.pml.borrow_mut()
    }

    #[inline]
    pub fn tasks(&self) -> &Tasks {
        &self.tasks
    }

    #[inline]
    pub fn pool(&self) -> Rc<Pool> {
        self.pool.clone()
    }

    pub fn directory(&self) -> &Rc<Directory> {
        &self.directory
    }

    pub fn rte(&self) -> &dyn Rte {
        &*self.rte
    }

    /// Polls a few times without running a task, and says whether that left nothing to do. A thread
    /// that leaves MPI asks this on behalf of one that armed the BTLs before its work, and sleeps.
    pub fn settle(&self) -> bool {
        let mut pml = self.pml();
        (0..4).any(|_| !pml.poll()) && pml.is_idle()
    }

    /// Polls the BTLs, then the tasks that are due, and says whether anything happened.
    #[inline(always)]
    pub fn progress(&self) -> bool {
        let mut busy = self.pml().poll();
        loop {
            let Some(task) = self.pml().next_woken() else { return busy };
            self.tasks.wake(task);
            busy = true;
        }
    }
}
