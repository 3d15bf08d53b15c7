//! Opening and closing a file, and its settings. Functions that are `async` are collective.

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::rc::Rc;

use convoy_core::coll::{Call, Form, Team};
use convoy_core::comm::Comm;
use convoy_core::info::Info;
use convoy_core::{Result, ensure};
use rustix::fs::OFlags;

use crate::View;
use crate::pointer::SharedPointer;
use crate::storage::{self, Storage};
use crate::two_phase::Plan;

#[derive(Clone, Copy, Debug)]
pub struct Mode {
    pub read: bool,
    pub write: bool,
    pub create: bool,
    pub exclusive: bool,
    pub append: bool,
    pub sequential: bool,
    pub delete_on_close: bool,
}

pub struct File {
    /// The file's own, which the program never sees.
    comm: Rc<Comm>,
    pub(crate) storage: Storage,
    /// As the program gave it.
    name: String,
    pub(crate) mode: Mode,
    view: RefCell<Rc<View>>,
    /// In etypes.
    pub(crate) position: Cell<u64>,
    pub(crate) shared: SharedPointer,
    atomic: Cell<bool>,
    pub(crate) plan: Cell<Plan>,
}

impl File {
    /// `mode` is an error at a rank that was given a bad one, so that all fail together.
    pub async fn open(
        comm: Rc<Comm>,
        path: &Path,
        mode: Result<Mode>,
        hints: &Info,
    ) -> Result<Rc<Self>> {
        let team = comm.next_team(Form::Blocking);
        let mode = team.agree(mode).await?;
        let Mode { read, write, create, exclusive, append, sequential, delete_on_close } = mode;
        let bits = [read, write, create, exclusive, append, sequential, delete_on_close]
            .iter()
            .fold(0, |bits, &bit| bits << 1 | u64::from(bit));
        team.check_same(bits, "the access mode").await?;

        let access = if !write {
            OFlags::RDONLY
        } else if read {
            OFlags::RDWR
        } else {
            OFlags::WRONLY
        };
        let mut creation = OFlags::empty();
        creation.set(OFlags::CREATE, create);
        creation.set(OFlags::EXCL, create && exclusive);
        let permissions =
            hints.get("file_perm").and_then(|text| u32::from_str_radix(text.trim(), 8).ok());
        let open = |flags| Storage::open(path, flags, permissions.unwrap_or(0o666));
        // One rank makes the file before the others look for it.
        let first =
            team.agree((comm.rank() == 0).then(|| open(access | creation)).transpose()).await?;
        let opened = first
            .map_or_else(|| open(access), Ok)
            .and_then(|storage| Ok((storage.size()?, storage)));
        let (size, storage) = team.agree(opened).await?;

        let start = if append { size } else { 0 };
        let file = Self {
            storage,
            name: path.to_string_lossy().into(),
            mode,
            view: RefCell::new(Rc::new(View::whole()?)),
            position: Cell::new(start),
            shared: SharedPointer::new(comm.clone(), start),
            atomic: Cell::new(false),
            plan: Cell::new(Plan::new(&comm)),
            comm,
        };
        file.set_hints(hints).await?;
        Ok(Rc::new(file))
    }

    pub async fn close(&self) -> Result<()> {
        let written = self.team().agree(self.storage.check_writes()).await;
        self.shared.retire();
        if self.mode.delete_on_close {
            self.at_first_rank(|| storage::delete(self.storage.path())).await?;
        }
        written
    }

    pub fn comm(&self) -> &Rc<Comm> {
        &self.comm
    }

    /// The team for the next collective call on the file.
    pub fn team(&self) -> Team {
        self.comm.next_team(Form::Blocking)
    }

    pub fn size(&self) -> Result<u64> {
        self.storage.size()
    }

    pub async fn resize(&self, size: Result<u64>) -> Result<()> {
        self.change_size(size, |size| self.storage.resize(size)).await
    }

    pub async fn preallocate(&self, size: Result<u64>) -> Result<()> {
        self.change_size(size, |size| self.storage.reserve(size)).await
    }

    /// `size` is an error at a rank that was given a bad one, so that all fail together.
    async fn change_size(
        &self,
        size: Result<u64>,
        change: impl FnOnce(u64) -> Result<()>,
    ) -> Result<()> {
        self.check_random_access()?;
        self.check_writable()?;
        let size = self.team().agree(size).await?;
        self.team().check_same(size, "the size").await?;
        self.at_first_rank(|| change(size)).await
    }

    pub async fn sync(&self) -> Result<()> {
        self.team().agree(if self.mode.write { self.storage.sync() } else { Ok(()) }).await
    }

    pub fn view(&self) -> Rc<View> {
        self.view.borrow().clone()
    }

    /// `view` is an error at a rank that was given a bad one, so that all fail together.
    pub async fn set_view(&self, view: Result<View>) -> Result<()> {
        let team = self.team();
        let view = team.agree(view).await?;
        self.shared.set(0);
        self.position.set(0);
        self.view.replace(Rc::new(view));
        // No rank may use the shared pointer before rank 0 has reset it.
        team.collective(&Call::Barrier).await
    }

    /// Where the shared pointer is, in bytes, once every rank has stopped moving it.
    pub async fn current_displacement(&self) -> Result<u64> {
        ensure!(
            self.mode.sequential,
            Arg,
            "MPI_DISPLACEMENT_CURRENT is only for a file opened with MPI_MODE_SEQUENTIAL"
        );
        self.team().collective(&Call::Barrier).await?;
        self.view().byte_offset(self.shared.advance(0).await?)
    }

    pub fn is_atomic(&self) -> bool {
        self.atomic.get()
    }

    pub async fn set_atomic(&self, atomic: bool) -> Result<()> {
        self.team().check_same(atomic.into(), "the flag").await.map(|()| self.atomic.set(atomic))
    }

    /// Rank 0's hints hold, since the ranks must plan alike.
    pub async fn set_hints(&self, hints: &Info) -> Result<()> {
        self.plan.set(
            self.team().gather_all(self.plan.get().with_hints(hints, self.comm.size())).await?[0],
        );
        Ok(())
    }

    /// The hints that are in use.
    pub fn hints(&self) -> Result<Info> {
        let mut hints = self.plan.get().hints()?;
        // A name that is too long for a value is left out.
        let _ = hints.set("filename", &self.name);
        Ok(hints)
    }

    pub(crate) fn check_writable(&self) -> Result<()> {
        ensure!(
            self.mode.write,
            ReadOnly,
            "{} was opened with MPI_MODE_RDONLY",
            self.storage.path().display()
        );
        Ok(())
    }

    pub(crate) fn check_random_access(&self) -> Result<()> {
        ensure!(
            !self.mode.sequential,
            UnsupportedOperation,
            "the file was opened with MPI_MODE_SEQUENTIAL, and allows only the shared pointer"
        );
        Ok(())
    }

    async fn at_first_rank(&self, action: impl FnOnce() -> Result<()>) -> Result<()> {
        self.team().agree(if self.comm.rank() == 0 { action() } else { Ok(()) }).await
    }
}
