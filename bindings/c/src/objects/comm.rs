//! Communicator handles.

use std::cell::{Cell, RefCell};
use std::ops::Deref;
use std::rc::Rc;

use convoy_core::comm;
use convoy_core::info::Info;
use convoy_core::pml::OnPeerFailure;
use convoy_core::{Class, Error, Result, ensure};
use convoy_runtime::{BsendBuffer, Process};

use super::table::Table;
use super::{Attributes, Errhandler, Kind, Object, RankAndSize, Session, comm_ranks};
use crate::abi::{self, Handle};
use crate::args::{IntoC, Memory, check};
use crate::errors::{ErrorTarget, HasErrhandler};
use crate::state::Mpi;

#[derive(Clone)]
pub struct Comm(Rc<Details>);

pub struct Details {
    pub mpi: Mpi,
    core: Rc<comm::Comm>,
    handle: Cell<Handle>,
    /// This is `None` until the program sets a handler. Until then the initial error handler
    /// applies.
    errhandler: RefCell<Option<Errhandler>>,
    pub attributes: Attributes,
    pub name: RefCell<String>,
    pub hints: RefCell<Info>,
    pub attached_buffer: RefCell<Option<AttachedBuffer>>,
    /// The session from which the communicator is derived.
    pub session: Option<Session>,
}

/// A buffer for buffered sends, with the address and size that the program attached.
pub struct AttachedBuffer {
    pub buffer: Rc<BsendBuffer>,
    pub address: Memory,
    pub size: usize,
}

pub struct Comms {
    pub world: Comm,
    /// `MPI_COMM_SELF`
    pub comm_self: Comm,
    /// The handle of the parent intercommunicator, which is stale once the program has freed it.
    pub parent: Handle,
    table: RefCell<Table<Comm>>,
}

impl Comms {
    pub fn new(mpi: Mpi, process: &Process) -> Self {
        process.set_group_lister(|held| {
            Mpi::if_running(held).map_or(Vec::new(), |mpi| mpi.groups.all())
        });
        process.engine().pml().on_peer_failure(move || {
            match mpi.comms.default_for_errors().errhandler() {
                Errhandler::Fatal | Errhandler::Abort => OnPeerFailure::EndJob,
                Errhandler::Return(_) | Errhandler::User(_) => OnPeerFailure::FailOperations,
            }
        });
        let predefined = |core: &Rc<comm::Comm>, handle, name: &str| {
            let comm = Comm::new(mpi, core.clone(), None, None);
            comm.set_handle(handle);
            comm.name.replace(name.to_owned());
            comm
        };
        let mut table = Table::new(Kind::Comm);
        let parent = process.take_parent().and_then(|core| {
            table.insert_with(|handle| predefined(&core, handle, "MPI_COMM_PARENT")).ok()
        });
        Self {
            parent: parent.unwrap_or(abi::COMM_NULL),
            world: predefined(process.world(), abi::COMM_WORLD, "MPI_COMM_WORLD"),
            comm_self: predefined(process.comm_self(), abi::COMM_SELF, "MPI_COMM_SELF"),
            table: RefCell::new(table),
        }
    }

    pub fn name_of(&self, id: comm::CommId) -> Option<String> {
        let table = self.table.try_borrow().ok()?;
        let mut all = [&self.world, &self.comm_self].into_iter().chain(table.values());
        Some(all.find(|comm| comm.core().id() == id)?.name.try_borrow().ok()?.clone())
    }

    /// Returns the communicator on which errors that concern no object are raised. Since MPI 4.0
    /// that is `MPI_COMM_SELF` (MPI 5.0, "Error Handling"). Older programs set a handler only on
    /// `MPI_COMM_WORLD`, so that one is used while `MPI_COMM_SELF` has none.
    pub fn default_for_errors(&self) -> Comm {
        if self.comm_self.errhandler.borrow().is_some() { &self.comm_self } else { &self.world }
            .clone()
    }
}

impl Comm {
    fn new(
        mpi: Mpi,
        core: Rc<comm::Comm>,
        errhandler: Option<Errhandler>,
        session: Option<Session>,
    ) -> Self {
        Self(Rc::new(Details {
            mpi,
            handle: Cell::new(abi::COMM_NULL),
            errhandler: RefCell::new(errhandler),
            hints: RefCell::new(core.spec().hints.clone()),
            attributes: Attributes::default(),
            name: RefCell::default(),
            attached_buffer: RefCell::default(),
            session,
            core,
        }))
    }

    /// Makes a communicator with no handle, which only carries an error handler and a session.
    pub fn placeholder(mpi: Mpi, errhandler: Errhandler, session: Option<Session>) -> Self {
        Self::new(mpi, mpi.comm_self().clone(), Some(errhandler), session)
    }

    /// Gives a handle to a communicator that was made from this one. It inherits this one's error
    /// handler and session.
    pub fn child(&self, core: Rc<comm::Comm>) -> Result<Self> {
        let child =
            Self::new(self.mpi, core, self.errhandler.borrow().clone(), self.session.clone());
        child.set_handle(self.mpi.comms.table.borrow_mut().insert(child.clone())?);
        Ok(child)
    }

    /// Makes this placeholder's handle refer to `core`, unless the program has freed it.
    pub fn give_handle_to(&self, core: Rc<comm::Comm>) {
        let successor =
            Self::new(self.mpi, core, self.errhandler.borrow().clone(), self.session.clone());
        let mut table = self.mpi.comms.table.borrow_mut();
        if let Some(entry) = table.get(self.handle()).filter(|it| Rc::ptr_eq(&it.0, &self.0)) {
            successor.set_handle(self.handle());
            *entry = successor;
        }
    }

    fn set_handle(&self, handle: Handle) {
        self.0.handle.set(handle);
        if Kind::Comm.is_table_handle(handle) {
            comm_ranks::insert(handle, RankAndSize::of(self.core()));
        }
    }

    /// Returns this process's rank and the communicator's size without taking the lock, or `None`
    /// if the handle is invalid or MPI is not running.
    #[inline]
    pub fn rank_and_size(handle: Handle) -> Option<RankAndSize> {
        let world = crate::state::world_rank_and_size()?;
        match handle {
            _ if handle == abi::COMM_WORLD => Some(world),
            _ if handle == abi::COMM_SELF => Some(RankAndSize { rank: 0, size: 1 }),
            _ => comm_ranks::get(handle),
        }
    }

    /// Deletes the attributes and frees the handle. Pending operations complete normally (MPI 5.0,
    /// "Communicator Destructors").
    pub fn free(&self) -> Result<()> {
        let (handle, name) = (self.handle(), self.name.borrow().clone());
        ensure!(
            Kind::Comm.is_table_handle(handle),
            Comm,
            "{name} is predefined, and cannot be freed"
        );
        self.attributes.clear(handle)?;
        comm_ranks::remove(handle);
        let _entry = self.mpi.comms.table.borrow_mut().remove(handle);
        Ok(())
    }

    #[inline(always)]
    pub fn core(&self) -> &Rc<comm::Comm> {
        &self.0.core
    }

    pub fn handle(&self) -> Handle {
        self.0.handle.get()
    }

    pub fn errhandler(&self) -> Errhandler {
        self.errhandler.borrow().clone().unwrap_or_else(Errhandler::initial)
    }

    pub fn set_errhandler(&self, errhandler: Errhandler) {
        self.errhandler.replace(Some(errhandler));
    }

    /// Returns the communicator, or fails if it is an intercommunicator.
    pub fn require_intra(&self) -> Result<&Rc<comm::Comm>> {
        ensure!(!self.core().is_inter(), Comm, "this function does not take an intercommunicator");
        Ok(self.core())
    }

    pub fn require_inter(&self) -> Result<&Rc<comm::Comm>> {
        ensure!(self.core().is_inter(), Comm, "this function needs an intercommunicator");
        Ok(self.core())
    }

    /// Checks the rank of a destination or a source, and returns `None` for `MPI_PROC_NULL`.
    #[inline(always)]
    pub fn checked_peer_rank(&self, rank: i32) -> Result<Option<usize>> {
        match rank as usize {
            index if index < self.core().targets().size() => Ok(Some(index)),
            _ if rank == abi::PROC_NULL => Ok(None),
            _ => Err(self.no_such_rank(Class::Rank, rank)),
        }
    }

    /// A blocking send or receive fails on a revoked communicator, even if its peer is `MPI_PROC_NULL`.
    #[inline(always)]
    pub fn check_revoked_for_null_peer(&self) -> Result<()> {
        #[cold]
        fn check(comm: &comm::Comm) -> Result<()> {
            comm.check_revoked()
        }
        check(self.core())
    }

    #[cold]
    pub fn no_such_rank(&self, class: Class, rank: i32) -> Error {
        let (name, last) = (self.name.borrow(), self.core().targets().size() - 1);
        let name = if name.is_empty() { "the communicator" } else { &name };
        let side = if self.core().is_inter() { "the remote group of " } else { "" };
        Error::new(
            class,
            format_args!("there is no rank {rank} in {side}{name}, whose ranks are 0 to {last}"),
        )
    }

    /// Checks the tag of a message (MPI 5.0, section 3.2.3). `MPI_TAG_UB` is the greatest `int`.
    #[inline(always)]
    pub fn checked_tag(tag: i32) -> Result<i32> {
        #[cold]
        fn negative(tag: i32) -> Result<i32> {
            ensure!(tag != abi::ANY_TAG, Tag, "MPI_ANY_TAG is only for receives and probes");
            check!(tag >= 0, Tag, "the tag {tag} is negative");
            Ok(tag & i32::MAX)
        }
        if tag >= 0 { Ok(tag) } else { negative(tag) }
    }
}

impl Deref for Comm {
    type Target = Details;

    #[inline(always)]
    fn deref(&self) -> &Details {
        &self.0
    }
}

impl Object for Comm {
    const KIND: Kind = Kind::Comm;

    #[inline(always)]
    fn find(mpi: Mpi, handle: Handle) -> Option<Self> {
        let comms = &mpi.comms;
        if handle == abi::COMM_WORLD {
            Some(comms.world.clone())
        } else if handle == abi::COMM_SELF {
            Some(comms.comm_self.clone())
        } else {
            comms.table.borrow_mut().get(handle).cloned()
        }
    }
}

impl HasErrhandler for Comm {
    fn error_target(&self) -> ErrorTarget {
        ErrorTarget { handle: self.handle(), errhandler: self.errhandler() }
    }
}

impl IntoC for Comm {
    fn into_c(self, _: Mpi) -> Result<Handle> {
        Ok(self.handle())
    }
}
