//! The components, each of which picks algorithms for the communicators that it serves.

mod basic;
mod han;
mod inter;
mod reproducible;
mod single_rank;
mod sm;
mod tuned;

use convoy_core::Result;
use convoy_core::coll::Component;
use convoy_core::mca::{self, ComponentList, Registry, Verbosity};
pub use tuned::{Network, algorithms as tuned_algorithms};

convoy_core::parameters! {
    pub struct Settings: "coll" {
        /// The collective components to use, with commas between, or after `^` those to leave out.
        components: ComponentList = ComponentList::default(), level 2, name "coll", scope AllEq, anytime;
        /// At 10 or more, each new communicator prints the component that serves each function.
        base_verbose: Verbosity = Verbosity::ERROR, level 8, anytime;
        /// The component in each slot of a communicator, as in barrier=han,ibarrier=han. It is read
        /// through MPI_T, with a handle that is bound to the communicator.
        base_modules: String = String::new(), level 5, scope Readonly, per_comm;
    }
}

pub const DESCRIPTORS: &[mca::Component] = &[
    mca::Component::framework("coll", "Collective operations.").parameters(Settings::DECLARED),
    single_rank::DESCRIPTOR,
    basic::DESCRIPTOR,
    han::DESCRIPTOR,
    inter::DESCRIPTOR,
    reproducible::DESCRIPTOR,
    sm::DESCRIPTOR,
    tuned::DESCRIPTOR,
    tuned::CATALOG_DESCRIPTOR,
];

type Open = fn(&Registry) -> Result<Box<dyn Component>>;

const AVAILABLE: [(&str, Open); 7] = [
    (single_rank::DESCRIPTOR.name, single_rank::open),
    (reproducible::DESCRIPTOR.name, reproducible::open),
    (inter::DESCRIPTOR.name, inter::open),
    (han::DESCRIPTOR.name, han::open),
    (tuned::DESCRIPTOR.name, tuned::open),
    (sm::DESCRIPTOR.name, sm::open),
    (basic::DESCRIPTOR.name, basic::open),
];

/// Opens the components that the user allows, with their settings as they are now.
pub fn components(registry: &Registry) -> Result<Vec<Box<dyn Component>>> {
    let allowed = registry.select("coll", &AVAILABLE.map(|(name, _)| name))?;
    (AVAILABLE.iter().filter(|(name, _)| allowed.contains(name)))
        .map(|(_, open)| open(registry))
        .collect()
}
