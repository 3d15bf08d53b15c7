//! File handles.

use std::cell::{Cell, RefCell};
use std::ffi::c_int;
use std::ops::Deref;
use std::rc::{Rc, Weak};

use convoy_core::Result;
use convoy_runtime::IoThread;
use convoy_runtime::io::Representation;
use rustc_hash::FxHashMap;

use super::table::Table;
use super::{Errhandler, Kind, MemoryKinds, Object};
use crate::abi::{self, Handle};
use crate::args::{CType, FromC, Name, passed_as_is};
use crate::errors::{ErrorTarget, HasErrhandler};
use crate::state::Mpi;

#[derive(Clone)]
pub struct File(Rc<Details>);

pub struct Details {
    pub mpi: Mpi,
    pub core: Rc<convoy_runtime::io::File>,
    pub handle: Handle,
    pub amode: c_int,
    pub errhandler: RefCell<Errhandler>,
    pub memory_kinds: MemoryKinds,
    /// The number of bytes that a split collective has transferred. It is `Some` only between the
    /// begin call and the end call.
    pub split_collective: Cell<Option<usize>>,
}

/// An `MPI_File` that has not been checked. It is a pointer even where other handles are not.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct FileHandle(usize);

passed_as_is!(FileHandle);

impl From<Handle> for FileHandle {
    fn from(handle: Handle) -> Self {
        Self(abi::handle_to_word(handle))
    }
}

impl From<FileHandle> for Handle {
    fn from(file: FileHandle) -> Self {
        abi::handle_from_word(file.0)
    }
}

pub struct Files {
    table: RefCell<Table<File>>,
    /// The handler of `MPI_FILE_NULL`, which new files inherit.
    pub errhandler: RefCell<Errhandler>,
    /// The data representations that the program has registered.
    pub representations: RefCell<FxHashMap<String, Rc<dyn Representation>>>,
    /// The I/O thread that the open files share. It ends when the last of them is closed.
    executor: RefCell<Weak<IoThread>>,
}

impl Files {
    pub fn new() -> Self {
        let table = RefCell::new(Table::new(Kind::File));
        Self {
            table,
            errhandler: RefCell::new(Errhandler::Return(abi::ERRORS_RETURN)),
            representations: RefCell::default(),
            executor: RefCell::default(),
        }
    }

    pub fn executor(&self, mpi: Mpi) -> Rc<IoThread> {
        let mut shared = self.executor.borrow_mut();
        let executor = shared.upgrade().unwrap_or_else(|| Rc::new(IoThread::new(mpi.state())));
        *shared = Rc::downgrade(&executor);
        executor
    }

    pub fn insert(
        &self,
        mpi: Mpi,
        core: Rc<convoy_runtime::io::File>,
        amode: c_int,
        memory_kinds: MemoryKinds,
    ) -> Result<Handle> {
        let (errhandler, split_collective) = (self.errhandler.clone(), Cell::new(None));
        self.table.borrow_mut().insert_with(|handle| {
            File(Rc::new(Details {
                mpi,
                core,
                handle,
                amode,
                errhandler,
                memory_kinds,
                split_collective,
            }))
        })
    }

    /// Describes the file that has this private communicator, for the report of a deadlock.
    pub fn describe(&self, id: convoy_core::comm::CommId) -> Option<String> {
        let table = self.table.try_borrow().ok()?;
        let hints = table.values().find(|file| file.core.comm().id() == id)?.core.hints().ok()?;
        Some(hints.get("filename").map_or("a file".into(), |name| format!("the file {name}")))
    }

    pub fn remove(&self, file: &File) {
        self.table.borrow_mut().remove(file.handle);
    }

    /// Returns the handler for an error that concerns no open file.
    pub fn error_target(&self) -> ErrorTarget {
        ErrorTarget { handle: abi::FILE_NULL, errhandler: self.errhandler.borrow().clone() }
    }
}

impl Deref for File {
    type Target = Details;

    fn deref(&self) -> &Details {
        &self.0
    }
}

impl Object for File {
    const KIND: Kind = Kind::File;

    fn find(mpi: Mpi, handle: Handle) -> Option<Self> {
        mpi.files.table.borrow_mut().get(handle).cloned()
    }
}

impl CType for File {
    type Raw = FileHandle;
    type Access = Mpi;
}

impl FromC for File {
    unsafe fn from_c(mpi: Mpi, raw: FileHandle, _: Name) -> Result<Self> {
        Self::resolve(mpi, raw.into())
    }
}

impl HasErrhandler for File {
    fn error_target(&self) -> ErrorTarget {
        ErrorTarget { handle: self.handle, errhandler: self.errhandler.borrow().clone() }
    }

    fn fallback(mpi: Mpi) -> Option<ErrorTarget> {
        Some(mpi.files.error_target())
    }
}
