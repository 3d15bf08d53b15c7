//! Memory allocation kinds (MPI 5.0, section 11.4.3). Those of GPUs are from the side document "Memory
//! Allocation Kinds".

use std::cell::RefCell;

use convoy_core::Result;
use convoy_core::info::Info;
use convoy_runtime::accelerator::Vendor;

use super::Session;

pub const KEY: &str = "mpi_memory_alloc_kinds";
const ASSERTION_KEY: &str = "mpi_assert_memory_alloc_kinds";
/// The environment variable with the kinds that mpiexec's option or a spawn's info key has
/// requested.
const ENV_VARIABLE: &str = "CONVOY_MEMORY_ALLOC_KINDS";

const DEFAULTS: [&str; 2] = ["mpi", "system"];
const MPI_RESTRICTORS: [&str; 3] = ["alloc_mem", "win_allocate", "win_allocate_shared"];
const GPU_RESTRICTORS: [&str; 3] = ["host", "device", "managed"];

/// Whether the program can pass buffers that are on this vendor's GPUs.
pub fn is_usable(vendor: Vendor) -> bool {
    convoy_runtime::registry().is_ok_and(|registry| vendor.is_usable(registry))
}

fn entries(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|entry| !entry.is_empty())
}

fn is_supported(entry: &str) -> bool {
    let mut words = entry.split(':');
    let kind = words.next().unwrap_or_default();
    match Vendor::ALL.into_iter().find(|vendor| vendor.name() == kind) {
        Some(vendor) => words.all(|it| GPU_RESTRICTORS.contains(&it)) && is_usable(vendor),
        None if kind == "mpi" => words.all(|it| MPI_RESTRICTORS.contains(&it)),
        None => DEFAULTS.contains(&entry),
    }
}

/// Lists the requested kinds that are supported, as the request spelt them, and then the defaults.
/// If `request` is `None`, the kinds that the launcher requested are used.
pub fn granted(request: Option<&str>) -> String {
    let request = request.map(str::to_owned).or_else(|| std::env::var(ENV_VARIABLE).ok());
    let mut kinds = Vec::new();
    for entry in entries(request.as_deref().unwrap_or_default()).chain(DEFAULTS) {
        if is_supported(entry) && !kinds.contains(&entry) {
            kinds.push(entry);
        }
    }
    kinds.join(",")
}

/// The memory kinds that a session, a communicator, a window or a file reports in its info.
pub struct MemoryKinds {
    granted: String,
    asserted: RefCell<Option<String>>,
}

impl MemoryKinds {
    /// Starts with the kinds of the object's session, or with the world's if it has no session.
    pub fn new(session: Option<&Session>, hints: &Info) -> Self {
        let granted = session.map_or_else(|| granted(None), |it| it.memory_kinds.clone());
        let kinds = Self { granted, asserted: RefCell::default() };
        kinds.update(hints);
        kinds
    }

    /// Stores the value of `mpi_assert_memory_alloc_kinds`. It is ignored unless Convoy supports
    /// every kind in it.
    pub fn update(&self, hints: &Info) {
        if let Some(asserted) = hints.get(ASSERTION_KEY) {
            self.asserted.replace(entries(asserted).all(is_supported).then(|| asserted.to_owned()));
        }
    }

    pub fn to_info(&self) -> Result<Info> {
        let mut used = Info::new();
        used.set(KEY, &self.granted)?;
        if let Some(asserted) = &*self.asserted.borrow() {
            used.set(ASSERTION_KEY, asserted)?;
        }
        Ok(used)
    }
}
