//! Finds the objects of its host, such as a package or a core, that a thread is bound within.

use std::path::Path;

use crate::{Level, Sysfs, cpus};

/// Whether a thread's CPUs all lie within one object of some [`Level`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Confinement {
    /// sysfs shows no such object on this host.
    Unknown,
    /// The thread may run on several such objects.
    Several,
    /// The thread stays within one object, which is identified by its lowest CPU.
    Within(u32),
}

/// The CPUs on which a thread may run. It reads only the sysfs files that a query needs.
pub struct Binding {
    sysfs: Sysfs,
    cpus: Vec<u32>,
}

impl Binding {
    /// Returns the calling thread's current binding.
    pub fn current() -> Self {
        Self::new(Sysfs::of_this_host(), cpus::allowed().unwrap_or_default())
    }

    pub fn new(sysfs: Sysfs, cpus: Vec<u32>) -> Self {
        Self { sysfs, cpus }
    }

    /// Whether all the CPUs are local to a PCI device, such as `/sys/class/net/eth0/device`.
    pub fn is_near(&self, device: &Path) -> bool {
        cpus::near(device).is_some_and(|near| self.cpus.iter().all(|cpu| near.contains(cpu)))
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
