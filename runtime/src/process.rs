//! The parts of a process's MPI, and how they are put together at start-up.
//!
//! The engine is the one value that holds a process's pml, its BTLs and its tasks (the collectives
//! in progress).

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use convoy_bootstrap::FtSettings;
use convoy_core::bootstrap::{Bootstrap, RankInfo, Startup};
use convoy_core::coll::{Component, Preference};
use convoy_core::comm::{Comm, CommId, CommSpec};
use convoy_core::engine::Engine;
use convoy_core::group::Group;
use convoy_core::locality::CpuLocation;
use convoy_core::mca::{Origin, Registry, Verbosity};
use convoy_core::peer::Peer;
use convoy_core::pml::MAX_RANKS;
use convoy_core::{Result, ensure};
use convoy_topology::{Binding, Confinement, Level};

use crate::checkpoint::CheckpointState;
use crate::dynamic::DpmState;
use crate::ft::Agreements;
use crate::instrument::Instruments;
use crate::lock::Held;
use crate::modex::Modex;
use crate::progress_thread::ProgressThread;
use crate::settings::Settings;
use crate::stall::StallState;
use crate::wait::WaitState;
use crate::window_thread::WindowThread;
use crate::{settings_check, transports};

/// MPI's levels of thread support.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ThreadLevel {
    Single,
    Funneled,
    Serialized,
    Multiple,
}

/// All the state of MPI in one process. The global lock protects all of it. [`Process::handle`]
/// offers the few operations that other threads may do without the lock.
pub struct Process {
    /// The token that proves that the global lock is held. Whoever can reach a `Process` holds it.
    held: Held<'static>,
    /// The process's rank and host, as error messages give them.
    pub(crate) name: String,
    engine: Rc<Engine>,
    pub(crate) modex: Rc<Modex>,
    world: Rc<Comm>,
    comm_self: Rc<Comm>,
    registry: &'static Arc<Registry>,
    pub(crate) instruments: Rc<Instruments>,
    coll_selector: RefCell<Rc<CollSelector>>,
    pub(crate) wait_state: WaitState,
    pub(crate) progress_thread: ProgressThread,
    pub(crate) window_thread: WindowThread,
    pub(crate) stall_state: StallState,
    pub(crate) dpm: DpmState,
    pub(crate) checkpoint: CheckpointState,
    pub(crate) agreements: OnceCell<Rc<Agreements>>,
}

/// The coll components, set up from the parameters, from which a new communicator selects its
/// modules.
pub(crate) struct CollSelector {
    /// The registry's generation when this was made. That number changes with every write to a
    /// parameter.
    generation: u64,
    components: Vec<Box<dyn Component>>,
    /// A hash of the coll settings, which must be equal on all ranks of a communicator.
    pub fingerprint: u64,
    verbose: bool,
}

impl CollSelector {
    fn new(registry: &Registry) -> Result<Rc<Self>> {
        let generation = registry.generation();
        let components = convoy_coll::components(registry)?;
        let fingerprint = settings_check::fingerprint(registry, &components);
        let verbose = convoy_coll::Settings::read(registry).base_verbose >= Verbosity::COMPONENT;
        Ok(Rc::new(Self { generation, components, fingerprint, verbose }))
    }

    /// Makes a communicator. `name` identifies it in the report that `coll_base_verbose` asks for.
    pub fn make(&self, engine: &Rc<Engine>, id: CommId, spec: CommSpec, name: &str) -> Rc<Comm> {
        let known: Vec<_> = self.components.iter().map(|component| component.name()).collect();
        for unknown in Preference::of(&spec.hints).names().filter(|it| !known.contains(it)) {
            let message = format!(
                "a communicator's coll preference names {unknown:?}, which is passed over: the \
                 components in use are {}",
                known.join(", ")
            );
            engine.bootstrap().warn(&message, &message);
        }
        let comm = Comm::new(engine, id, spec, &self.components);
        if self.verbose && comm.rank() == 0 {
            let (me, size) = (engine.proc_table().describe(engine.proc_table().me()), comm.size());
            let table = comm.table().to_string();
            convoy_bootstrap::say(&format!(
                "{me}: coll modules of {name}, size {size}:\n{}",
                table.trim_end()
            ));
        }
        comm
    }
}

impl Process {
    /// Opens the BTLs, does the modex, and builds the engine and the predefined communicators.
    pub(crate) fn build(
        held: Held<'static>,
        bootstrap: &Rc<dyn Bootstrap>,
        startup: Startup,
    ) -> Result<Self> {
        let registry = crate::registry()?;
        registry.freeze();
        let rank_info = bootstrap.rank_info();
        let (size, rank) = (rank_info.job.size() as usize, rank_info.rank);
        ensure!(
            size <= MAX_RANKS,
            Other,
            "a job has at most {MAX_RANKS} ranks, and this one has {size}"
        );
        if rank == 0 {
            show_parameters(registry);
        }
        let (ft, detector) = (FtSettings::read(registry), bootstrap.clone().failure_detector());
        ensure!(
            !ft.enable || detector.is_some() || size == 1,
            Other,
            "mpi_ft_enable is set, but only Convoy's launcher can tell the ranks who has failed; \
             start the job with `mpiexec --with-ft ulfm`"
        );

        // The profiler begins with a barrier of the world.
        let startup = if is_profiled(registry) { Startup::Collective } else { startup };
        let coll_selector = CollSelector::new(registry)?;
        // Plugins declare their parameters as they are opened.
        let btls = transports::open(registry, bootstrap, startup);
        for warning in crate::plugins::warnings(registry) {
            bootstrap.warn(&warning, &warning);
        }
        let mut btls = btls?;
        let settings = settings_check::modex_value(registry, coll_selector.fingerprint);
        let (modex, proc_table) = Modex::publish(bootstrap, startup, settings, &btls)?;
        for (_, btl) in &mut btls {
            btl.start(proc_table.clone())?;
        }

        let name = proc_table.describe(proc_table.me()).to_string();
        let engine = Engine::new(btls, proc_table, bootstrap.clone(), registry);
        if let Some(detector) = detector {
            let grace_period = Duration::from_millis(ft.grace_milliseconds.into());
            engine.pml().tolerate_failures(detector, grace_period);
        }
        if bootstrap.is_savable() {
            engine.pml().make_network_replaceable();
        }
        let prefix = crate::components::install_prefix();
        if let Some(accelerators) =
            convoy_accelerator::open(registry, bootstrap.clone(), prefix.as_deref(), name.clone())?
        {
            engine.set_accelerators(accelerators);
        }
        engine.locate_cpus_with(cpu_location);
        let spec =
            |first, size, rank| CommSpec::new(Rc::new(Group::range(Peer(first), size)), rank);
        Ok(Self {
            held,
            world: coll_selector.make(
                &engine,
                CommId::WORLD,
                spec(0, size, rank as usize),
                "MPI_COMM_WORLD",
            ),
            comm_self: coll_selector.make(&engine, CommId::SELF, spec(rank, 1, 0), "MPI_COMM_SELF"),
            wait_state: WaitState::new(&engine, registry)?,
            progress_thread: ProgressThread::default(),
            window_thread: WindowThread::default(),
            stall_state: StallState::new(Settings::read(registry).abort_on_deadlock),
            instruments: Rc::default(),
            dpm: DpmState::default(),
            checkpoint: CheckpointState::default(),
            agreements: OnceCell::new(),
            coll_selector: RefCell::new(coll_selector),
            name,
            modex,
            registry,
            engine,
        })
    }

    #[inline(always)]
    pub fn held(&self) -> Held<'static> {
        self.held
    }

    /// Chooses the engine of a new communicator, which [`Comm::engine`] returns from then on. A
    /// process has only one so far.
    pub(crate) fn engine_for(&self, _spec: &CommSpec) -> &Rc<Engine> {
        &self.engine
    }

    #[inline(always)]
    pub fn engine(&self) -> &Rc<Engine> {
        &self.engine
    }

    pub fn rank_info(&self) -> &RankInfo {
        self.engine.bootstrap().rank_info()
    }

    pub(crate) fn registry(&self) -> &Registry {
        self.registry
    }

    pub fn world(&self) -> &Rc<Comm> {
        &self.world
    }

    /// Returns `MPI_COMM_SELF`.
    pub fn comm_self(&self) -> &Rc<Comm> {
        &self.comm_self
    }

    pub(crate) fn settings(&self) -> Settings {
        Settings::read(self.registry)
    }

    /// Returns the coll components for the current values of the parameters.
    pub(crate) fn coll_selector(&self) -> Result<Rc<CollSelector>> {
        if self.coll_selector.borrow().generation != self.registry.generation() {
            self.coll_selector.replace(CollSelector::new(self.registry)?);
        }
        Ok(self.coll_selector.borrow().clone())
    }
}

fn cpu_location() -> CpuLocation {
    let binding = Binding::current();
    CpuLocation([Level::Package, Level::Numa, Level::L3Cache].map(|level| {
        match binding.confinement(level) {
            Confinement::Within(lowest_cpu) => lowest_cpu,
            Confinement::Unknown | Confinement::Several => CpuLocation::ANYWHERE,
        }
    }))
}

fn is_profiled(registry: &Registry) -> bool {
    let parameter = |name| registry.parameter(registry.index_of(name)?);
    let mut outputs = ["mpi_profile", "mpi_trace"].into_iter().filter_map(parameter);
    outputs.any(|output| output.origin != Origin::Default)
}

/// Returns the value of `mpi_param_check`. It is read only when a check has failed.
pub fn is_param_check_enabled() -> bool {
    crate::registry().ok().is_none_or(|registry| Settings::read(registry).param_check)
}

fn show_parameters(registry: &Registry) {
    let wanted = Settings::read(registry).show_mca_params.to_ascii_lowercase();
    if ["", "0", "none"].contains(&wanted.as_str()) {
        return;
    }
    let with_defaults = wanted.split(',').any(|word| ["all", "default"].contains(&word));
    for entry in registry.parameters() {
        if with_defaults || entry.origin != Origin::Default {
            convoy_bootstrap::say(&format!(
                "{} = {} ({})",
                entry.declared.name, entry.value, entry.origin
            ));
        }
    }
}
