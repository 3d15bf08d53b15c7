//! The objects of its host that a thread is confined to.

use crate::{Level, Sysfs, cpus};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Confinement {
    /// The host has no such object, as far as sysfs tells.
    Unknown,
    Several,
    /// The thread stays within the object whose lowest CPU this is.
    Within(u32),
}

/// Where a thread may run. It reads only the files that a question needs.
pub struct Binding {
    sysfs: Sysfs,
    cpus: Vec<u32>,
}

impl Binding {
    /// The calling thread's binding at this moment.
    pub fn current() -> Self {
        Self::new(Sysfs::of_this_host(), cpus::allowed().unwrap_or_default())
    }

    pub fn new(sysfs: Sysfs, cpus: Vec<u32>) -> Self {
        Self { sysfs, cpus }
    }

    pub fn confinement(&self, level: Level) -> Confinement {
        if level == Level::Host {
            return Confinement::Within(0);
        }
        let siblings = self.cpus.first().map(|&cpu| self.sysfs.siblings(cpu, level));
        match siblings.as_deref() {
            None | Some([]) => Confinement::Unknown,
            Some(all @ [lowest, ..]) if self.cpus.iter().all(|cpu| all.contains(cpu)) => {
                Confinement::Within(*lowest)
            }
            Some(_) => Confinement::Several,
        }
    }
}
