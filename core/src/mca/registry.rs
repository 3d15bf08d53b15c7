//! The registry, which holds every parameter's value and every counter of one process.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{
    Assignment, Component, ComponentList, Kind, Origin, Parameter, Pvar, PvarCell, Scope, Setting,
    Value, unknown,
};
use crate::{Error, Result, ensure, error};

/// A parameter and its present value.
#[derive(Clone, Debug)]
pub struct ParameterEntry {
    pub declared: &'static Parameter,
    /// The index of its component in [`Registry::components`].
    pub component: usize,
    pub value: Value,
    pub origin: Origin,
}

/// A performance variable under one of its names: each alias has an entry of its own.
#[derive(Clone, Debug)]
pub struct PvarEntry {
    pub name: &'static str,
    pub declared: &'static Pvar,
    /// The index of its component in [`Registry::components`].
    pub component: usize,
    /// The storage, which stays zero for a variable that is bound to a communicator.
    pub cell: Arc<PvarCell>,
}

/// Why a write was refused.
#[derive(Debug)]
pub enum WriteError {
    /// The parameter is read-only, or the override file fixes it.
    Never,
    /// MPI is running, and has already acted on the old value.
    NotNow,
    Invalid(Error),
}

/// Holds the parameters and counters. Entries are only ever added, so indices stay valid.
#[derive(Debug, Default)]
pub struct Registry {
    state: RwLock<State>,
    generation: AtomicU64,
    home: Option<PathBuf>,
    file_warnings: Vec<String>,
}

#[derive(Clone, Debug, Default)]
struct State {
    components: Vec<Component>,
    parameters: Vec<ParameterEntry>,
    /// Indices into `parameters`, by name and by synonym. This is not a hash table, since Valgrind
    /// reports one that is alive at exit as possibly lost.
    names: BTreeMap<&'static str, usize>,
    pvars: Vec<PvarEntry>,
    /// Values for names that no component has declared yet, in increasing order of precedence.
    undeclared: Vec<Assignment>,
    /// See [`Registry::freeze`].
    frozen: bool,
}

impl Registry {
    /// Makes a registry. Of several assignments to one parameter, the last wins. `home` is the
    /// directory that `~/` stands for.
    pub fn new(
        components: &[Component],
        assignments: Vec<Assignment>,
        home: Option<PathBuf>,
    ) -> Result<Self> {
        let mut registry = Self { home, ..Self::default() };
        let mut state = State { undeclared: assignments, ..State::default() };
        registry.declare(&mut state, components)?;
        registry.state = RwLock::new(state);
        Ok(registry)
    }

    /// Makes a registry whose only values are these, as if they came from `--mca`.
    pub fn with_values<'a>(
        components: &[Component],
        values: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Self> {
        let assign = |(name, text)| Assignment::new(name, text, Origin::CommandLine);
        Self::new(components, values.into_iter().map(assign).collect(), None)
    }

    pub(super) fn with_warnings(self, file_warnings: Vec<String>) -> Self {
        Self { file_warnings, ..self }
    }

    /// Returns the warnings for the user: files that could not be read, and each unknown name with
    /// the nearest real one. It should be called once for the job, after plugins have been added.
    pub fn warnings(&self) -> Vec<String> {
        self.warnings_except(|_| false)
    }

    /// Returns the same as [`warnings`](Self::warnings), without the unknown names for which
    /// `is_ignored` holds.
    pub fn warnings_except(&self, is_ignored: impl Fn(&str) -> bool) -> Vec<String> {
        let state = self.state();
        let known: Vec<_> = state.names.keys().copied().collect();
        let last_by_name: BTreeMap<_, _> =
            state.undeclared.iter().map(|assignment| (&assignment.name, assignment)).collect();
        let unknown = last_by_name.values().filter(|unknown| !is_ignored(&unknown.name));
        let unknown = unknown.filter_map(|unknown| unknown::warning(unknown, &known));
        self.file_warnings.iter().cloned().chain(unknown).collect()
    }

    /// Adds a component that was found after the registry was made, such as a plugin. On an error
    /// nothing changes.
    pub fn add(&self, component: Component) -> Result<()> {
        let mut state = self.state_mut();
        let mut new_state = state.clone();
        self.declare(&mut new_state, &[component])?;
        *state = new_state;
        self.generation.fetch_add(1, Ordering::Release);
        Ok(())
    }

    fn declare(&self, state: &mut State, components: &[Component]) -> Result<()> {
        for component in components {
            state.declare(component)?;
        }
        let mut winners = FxHashMap::default();
        for assignment in std::mem::take(&mut state.undeclared) {
            match state.index_of(&assignment.name) {
                Some(index) => drop(winners.insert(index, assignment)),
                None => state.undeclared.push(assignment),
            }
        }
        // Only the value that wins is checked, so that a user can override a bad one in a system
        // file.
        for (index, assignment) in winners {
            self.assign(&mut state.parameters[index], assignment)?;
        }
        Ok(())
    }

    fn assign(&self, entry: &mut ParameterEntry, assignment: Assignment) -> Result<()> {
        let Assignment { name, text, origin } = assignment;
        let parsed = match entry.declared.kind {
            Kind::Path => self.expand_home(&text).and_then(|text| entry.declared.parse(&text)),
            _ => entry.declared.parse(&text),
        };
        entry.value = parsed.map_err(|wanted| {
            error!(Arg, "bad value \"{text:.200}\" for {name}, from {origin}: expected {wanted}")
        })?;
        entry.origin = origin;
        Ok(())
    }

    fn expand_home(&self, paths: &str) -> Result<String, String> {
        let expand = |path: &str| match (path.trim_start().strip_prefix("~/"), &self.home) {
            (None, _) => Ok(path.to_owned()),
            (Some(rest), Some(home)) => Ok(home.join(rest).display().to_string()),
            (Some(_), None) => Err("a path without ~/, since HOME is not set".to_owned()),
        };
        Ok(paths.split(',').map(expand).collect::<Result<Vec<_>, _>>()?.join(","))
    }

    /// Returns the value of the parameter with this name, if it exists and is a `T`.
    pub fn get<T: Setting>(&self, name: &str) -> Option<T> {
        let state = self.state();
        T::from_value(&state.parameters[state.index_of(name)?].value).ok()
    }

    /// Returns the value of a parameter that only Open MPI declares, if the user gave one and it is
    /// a `T`.
    pub fn get_undeclared<T: Setting>(&self, name: &str) -> Option<T> {
        let state = self.state();
        let given = state.undeclared.iter().rfind(|assignment| assignment.name == name)?;
        T::from_value(&Value::text(given.text.clone())).ok()
    }

    /// Returns those of the `available` components that the framework's own parameter, such as
    /// `btl`, allows.
    pub fn select<'a>(&self, framework: &str, available: &[&'a str]) -> Result<Vec<&'a str>> {
        let Some(entry) = self.index_of(framework).and_then(|index| self.parameter(index)) else {
            return Ok(available.to_vec());
        };
        let ParameterEntry { value, origin, .. } = entry;
        ComponentList::from_value(&value)
            .map_err(|wanted| error!(Arg, "expected {wanted}"))
            .and_then(|list| list.select(framework, available))
            .map_err(|e| e.context(format!("bad value \"{value}\" for {framework}, from {origin}")))
    }

    /// Changes a value on behalf of MPI_T.
    pub fn write(&self, name: &str, text: &str) -> Result<(), WriteError> {
        let state = &mut *self.state_mut();
        let unknown = || WriteError::Invalid(error!(Arg, "there is no parameter {name}"));
        let index = state.index_of(name).ok_or_else(unknown)?;
        let entry = &mut state.parameters[index];
        let overridden = matches!(entry.origin, Origin::OverrideFile { .. });
        if overridden || entry.declared.scope == Scope::Readonly {
            return Err(WriteError::Never);
        }
        if state.frozen && !entry.declared.anytime {
            return Err(WriteError::NotNow);
        }
        self.assign(entry, Assignment::new(name, text, Origin::Tool))
            .map_err(WriteError::Invalid)?;
        self.generation.fetch_add(1, Ordering::Release);
        Ok(())
    }

    /// Returns a number that changes with every write. To detect that a copy of some settings is
    /// stale, read this number before reading the settings.
    #[inline]
    pub fn generation(&self) -> u64 {
        self.generation.load(Ordering::Acquire)
    }

    /// Refuses later writes, except to parameters marked `anytime`. It must be called before
    /// reading the settings that MPI starts with.
    pub fn freeze(&self) {
        self.state_mut().frozen = true;
    }

    /// Returns the parameters that have one of `scopes`, with their values, sorted by name.
    pub fn values_in_scopes(&self, scopes: &[Scope]) -> Vec<(&'static str, String)> {
        let state = self.state();
        let shared = state.parameters.iter().filter(|entry| scopes.contains(&entry.declared.scope));
        let mut values: Vec<_> = shared
            .map(|entry| (entry.declared.name, entry.declared.kind.show(&entry.value)))
            .collect();
        values.sort_unstable();
        values
    }

    /// Returns a hash of [`Self::values_in_scopes`].
    /// It is equal in processes whose values are equal.
    pub fn fingerprint(&self, scopes: &[Scope]) -> u64 {
        FxBuildHasher.hash_one(self.values_in_scopes(scopes))
    }

    /// Returns the storage of a counter. An undeclared counter gets storage that no tool can see.
    pub fn cell(&self, name: &str) -> Arc<PvarCell> {
        let state = self.state();
        let entry = state.pvars.iter().find(|entry| entry.name == name);
        entry.map_or_else(Arc::default, |entry| Arc::clone(&entry.cell))
    }

    pub fn components(&self) -> Vec<Component> {
        self.state().components.clone()
    }

    pub fn parameters(&self) -> Vec<ParameterEntry> {
        self.state().parameters.clone()
    }

    pub fn parameter(&self, index: usize) -> Option<ParameterEntry> {
        self.state().parameters.get(index).cloned()
    }

    /// Finds a parameter by its name or a synonym.
    pub fn index_of(&self, name: &str) -> Option<usize> {
        self.state().index_of(name)
    }

    pub fn pvars(&self) -> Vec<PvarEntry> {
        self.state().pvars.clone()
    }

    pub fn pvar(&self, index: usize) -> Option<PvarEntry> {
        self.state().pvars.get(index).cloned()
    }

    // No update is ever left half done, so the state behind a poisoned lock is still valid.
    fn state(&self) -> RwLockReadGuard<'_, State> {
        self.state.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn state_mut(&self) -> RwLockWriteGuard<'_, State> {
        self.state.write().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn index_of(&self, name: &str) -> Option<usize> {
        let aliased = || self.names.get(unknown::resolve_component_alias(name)?.as_str());
        self.names.get(name).or_else(aliased).copied()
    }

    fn declare(&mut self, descriptor: &Component) -> Result<()> {
        let component = self.components.len();
        self.components.push(*descriptor);
        for declared in descriptor.parameters {
            for &name in [&declared.name].into_iter().chain(declared.synonyms) {
                let is_new = self.names.insert(name, self.parameters.len()).is_none();
                ensure!(is_new, Intern, "the parameter {name} is declared twice");
            }
            let (value, origin) = ((declared.default)(), Origin::Default);
            self.parameters.push(ParameterEntry { declared, component, value, origin });
        }
        for declared in descriptor.counters.iter().chain(descriptor.comm_counters) {
            let cell = Arc::default();
            for &name in [&declared.name].into_iter().chain(declared.aliases) {
                let is_new = self.pvars.iter().all(|entry| entry.name != name);
                ensure!(is_new, Intern, "the counter {name} is declared twice");
                self.pvars.push(PvarEntry { name, declared, component, cell: Arc::clone(&cell) });
            }
        }
        Ok(())
    }
}
