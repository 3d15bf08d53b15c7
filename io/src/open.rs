//! Opening a file, and choosing its driver.

use std::cell::{Cell, RefCell};
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use convoy_core::Result;
use convoy_core::coll::{Form, Team};
use convoy_core::comm::Comm;
use convoy_core::info::Info;
use convoy_core::mca::Registry;
use rustix::fs::OFlags;

use crate::atomic::AtomicMode;
use crate::driver::lustre::{self, Striping};
use crate::driver::{Driver, JobSpan};
use crate::executor::{Executor, run_unlocked};
use crate::hints::{BufferingHints, CreationHints};
use crate::plan::{Plan, ranks_by_host};
use crate::pointer::SharedPointer;
use crate::storage::{Storage, with_remedy};
use crate::{File, Settings, View};

/// The access mode of `MPI_File_open`.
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

impl Mode {
    fn bits(self) -> u64 {
        let Self { read, write, create, exclusive, append, sequential, delete_on_close } = self;
        [read, write, create, exclusive, append, sequential, delete_on_close]
            .iter()
            .fold(0, |bits, &bit| bits << 1 | u64::from(bit))
    }

    fn open_flags(self) -> OFlags {
        match (self.read, self.write) {
            (_, false) => OFlags::RDONLY,
            (true, true) => OFlags::RDWR,
            (false, true) => OFlags::WRONLY,
        }
    }
}

/// The system calls that open a file at one rank.
#[derive(Clone, Copy)]
struct Opener<'a> {
    path: &'a Path,
    mode: Mode,
    /// The driver that `io_driver` asks for.
    requested_driver: Driver,
    span: JobSpan,
}

impl Opener<'_> {
    fn open(self) -> Result<Storage> {
        Storage::open(self.path, self.mode.open_flags(), 0)
    }

    /// Opens the file, and creates it if there is none. If Lustre refuses the striping hints, this
    /// returns its reason too.
    fn create(self, creation: CreationHints) -> Result<(Storage, Option<io::Error>)> {
        let mut flags = self.mode.open_flags() | OFlags::CREATE;
        flags.set(OFlags::EXCL, self.mode.exclusive);
        flags.set(lustre::DELAY_LAYOUT, creation.layout.is_some());
        let storage = Storage::open(self.path, flags, creation.permissions.unwrap_or(0o666))?;
        let is_on_lustre = |requested_driver| {
            Self { requested_driver, ..self }.choose_driver(&storage) == Driver::Lustre
        };
        let layout = creation
            .layout
            .filter(|_| is_on_lustre(self.requested_driver) || is_on_lustre(Driver::Auto));
        let applied = layout.map(|layout| storage.with_file(|file| layout.apply(file.as_fd())));
        let Some(Err(cause)) = applied else { return Ok((storage, None)) };
        // A file that was there already keeps its layout. A new file gets the default layout from
        // an ordinary open.
        Ok((self.open()?, Some(cause).filter(|cause| cause.kind() != ErrorKind::AlreadyExists)))
    }

    fn choose_driver(self, storage: &Storage) -> Driver {
        match self.requested_driver {
            _ if !storage.is_regular() => Driver::Posix,
            Driver::Auto => (storage.with_file(|file| Ok(Driver::detect(file.as_fd(), self.span))))
                .unwrap_or(Driver::Buffered),
            requested_driver => requested_driver,
        }
    }
}

/// A file that is being opened. If that fails, dropping this closes the file with the engine's lock
/// released.
struct PartlyOpenFile<'a> {
    executor: &'a dyn Executor,
    storage: Option<Storage>,
}

impl PartlyOpenFile<'_> {
    fn run_syscalls<T: Send>(&mut self, calls: impl FnOnce(&mut Storage) -> T + Send) -> T {
        let storage = self.storage.as_mut().expect("the file has been opened");
        run_unlocked(self.executor, || calls(storage))
    }
}

impl Drop for PartlyOpenFile<'_> {
    fn drop(&mut self) {
        if let Some(storage) = self.storage.take() {
            run_unlocked(self.executor, || drop(storage));
        }
    }
}

impl File {
    /// Opens a file on its private communicator. The call is collective. `mode` is an error at a
    /// rank that was given a bad one, so that all fail together.
    pub async fn open(
        comm: Rc<Comm>,
        executor: Rc<dyn Executor>,
        path: &Path,
        mode: Result<Mode>,
        hints: &Info,
        registry: &Registry,
    ) -> Result<Rc<Self>> {
        let team = comm.next_team(Form::Blocking);
        let opened = async {
            let mode = team.agree(mode).await?;
            team.check_same(mode.bits(), "the access mode").await?;
            let requested_driver = Settings::read(registry).driver;
            let opener = Opener { path, mode, requested_driver, span: job_span(&comm) };
            let file = Self::open_with(&team, executor, opener, hints).await?;
            let hinted = file.set_hints(hints).await;
            if hinted.is_err() {
                file.shared_pointer.stop_server(&hinted).await;
                // The error that stopped the opening is the one to report.
                let _ = file.run_syscalls(Storage::close);
            }
            hinted.map(|()| Rc::new(file))
        };
        opened.await.inspect_err(|error| {
            // The other ranks may be waiting for this one, or may already be using the file.
            if error.class().may_differ_between_ranks() {
                comm.revoke(error);
            }
        })
    }

    async fn open_with(
        team: &Team,
        executor: Rc<dyn Executor>,
        opener: Opener<'_>,
        hints: &Info,
    ) -> Result<Self> {
        let (comm, mode) = (team.comm(), opener.mode);
        let creation =
            if mode.create { CreationHints::new(hints) } else { CreationHints::default() };
        let mut opening = PartlyOpenFile { executor: &*executor, storage: None };
        // Rank 0 makes the file before the others look for it.
        let mut opened = Ok(());
        if team.rank() == 0 && mode.create {
            opened =
                run_unlocked(&*executor, || opener.create(creation)).map(|(storage, refusal)| {
                    opening.storage = Some(storage);
                    if let Some(cause) = refusal {
                        warn_of_refused_layout(comm, opener.path, &cause);
                    }
                });
        }
        if mode.create {
            opened = Ok(team.agree(opened).await?);
        }
        if opening.storage.is_none() {
            opened =
                run_unlocked(&*executor, || opener.open()).map(|it| opening.storage = Some(it));
        }
        team.agree(opened).await?;

        // An NFS server's own ranks see a local disk, and must still take their part in flushing.
        let (local_driver, hosts) =
            (opening.run_syscalls(|it| opener.choose_driver(it)), ranks_by_host(comm));
        let [strictest] = team.max_values([local_driver as u64]).await?;
        let driver = Driver::from_number(strictest as i32).unwrap_or(Driver::Direct);
        let start = opening.run_syscalls(|storage| {
            storage.driver = driver;
            if local_driver == Driver::Direct && mode.write {
                bypass_cache(storage, hosts.len())?;
            }
            if mode.append { storage.size() } else { Ok(0) }
        });
        let start = team.agree(start).await?;

        let mut buffering = BufferingHints::default();
        if team.rank() == 0 && local_driver == Driver::Lustre {
            let striping =
                opening.run_syscalls(|it| it.with_file(|file| Ok(Striping::query(file.as_fd()))));
            buffering.striping = striping.unwrap_or_default();
        }
        let mut local_hints = Info::new();
        // A name that is too long for a value is left out.
        let _ = local_hints.set("filename", &opener.path.to_string_lossy());
        local_hints.set("convoy_io_driver", driver.name())?;
        if let Some(bits) = creation.permissions {
            local_hints.set("file_perm", &format!("{bits:04o}"))?;
        }
        let view = View::whole_file()?;
        let shared_pointer = SharedPointer::new(team, start).await?;
        Ok(Self {
            comm: comm.clone(),
            executor: executor.clone(),
            storage: Arc::new(opening.storage.take().expect("the file has been opened")),
            local_hints: RefCell::new(local_hints),
            mode,
            view: RefCell::new(Rc::new(view)),
            individual_pointer: Cell::new(start),
            shared_pointer,
            atomic: AtomicMode::default(),
            plan: RefCell::new(Rc::new(Plan::new(buffering, &hosts))),
            accesses_in_progress: Cell::new(0),
        })
    }
}

fn job_span(comm: &Comm) -> JobSpan {
    let engine = comm.engine();
    if engine.bootstrap().rank_info().job.host_count() > 1
        || engine.proc_table().has_ever_had_foreign_procs()
    {
        JobSpan::SeveralHosts
    } else {
        JobSpan::OneHost
    }
}

/// Bypasses the cache. If the file system refuses, that is an error only with several hosts.
fn bypass_cache(storage: &mut Storage, hosts: usize) -> Result<()> {
    match storage.bypass_cache() {
        Err(error) if hosts > 1 => Err(with_remedy(
            error,
            "hosts that write to one page of this file system would undo each other's writes; put \
             the file elsewhere, or if they never do, set io_driver to buffered",
        )),
        _ => Ok(()),
    }
}

fn warn_of_refused_layout(comm: &Comm, path: &Path, cause: &io::Error) {
    let message = format!(
        "Lustre refused the striping hints for {}, which gets its directory's layout: {cause}. \
         `lfs df` lists the targets that there are.",
        path.display()
    );
    comm.engine().bootstrap().warn("io_striping", &message);
}
