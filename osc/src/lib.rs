//! One-sided communication.
//!
//! A [`Window`] keeps MPI's rules of synchronisation, and hands the accesses themselves to one of
//! two components: `sm` where every rank can map every other's memory, and `pt2pt` elsewhere. All
//! of a window's ranks use the same one, so its atomic operations cannot meet the other's.
//!
//! This crate is internal: its API may change in any release.

// Programs turn floating-point traps on.
#![deny(clippy::float_arithmetic)]

mod access;
mod active;
mod alignment;
mod backing;
mod epoch;
mod mapping;
mod memory;
mod passive;
mod pt2pt;
mod sm;
mod window;

pub use access::{Access, Target, Update};
use convoy_core::mca::{Component, ComponentList};
pub use memory::Part;
pub use sm::Spot;
pub use window::{Flavour, LockKind, Window};

convoy_core::parameters! {
    pub struct Settings: "osc" {
        /// The components to use, or after `^` to leave out. `pt2pt` is always there for windows
        /// that `sm` cannot serve, and `sm` for those of `MPI_Win_allocate_shared`.
        components: ComponentList = ComponentList::default(), level 2, name "osc", scope AllEq;
    }
}

pub const DESCRIPTORS: &[Component] = &[
    Component::framework("osc", "One-sided communication.").parameters(Settings::DECLARED),
    Component::new(
        "osc",
        "sm",
        "Windows that MPI allocates on one host, by loads, stores and atomics.",
    ),
    Component::new("osc", "pt2pt", "Any window, by messages."),
];

/// The tags on a window's own communicator.
mod tag {
    /// A request to the `pt2pt` component's server.
    pub const REQUEST: i32 = 0;
    pub const POSTED: i32 = 1;
    pub const COMPLETED: i32 = 2;
    /// From here up, each tag serves one request, or the handing over of an `sm` lock.
    pub const FIRST_ANSWER: i32 = 3;
}
