//! The parts of its host to which a process is confined, from its binding and from sysfs.

use std::fs;
use std::path::{Path, PathBuf};

use convoy_rte::cpus::{allowed_cpus, parse_list};

/// A kind of part. They bear the names that hwloc gives them, which is what programs ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    Machine,
    Package,
    NumaNode,
    L3Cache,
    L2Cache,
    L1Cache,
    Core,
    Thread,
}

impl Resource {
    /// As a rule, each holds the next.
    pub const ALL: [Self; 8] = [
        Self::Machine,
        Self::Package,
        Self::NumaNode,
        Self::L3Cache,
        Self::L2Cache,
        Self::L1Cache,
        Self::Core,
        Self::Thread,
    ];
    const PROVIDER: &str = "hwloc://";

    fn spellings(self) -> &'static [&'static str] {
        match self {
            Self::Machine => &["Machine", "mpi_shared_memory", "host", "node"],
            Self::Package => &["Package", "socket"],
            Self::NumaNode => &["NUMANode", "numa"],
            Self::L3Cache => &["L3Cache", "L3"],
            Self::L2Cache => &["L2Cache", "L2"],
            Self::L1Cache => &["L1Cache", "L1", "L1dCache"],
            Self::Core => &["Core"],
            Self::Thread => &["PU", "hwthread"],
        }
    }

    /// The name that MPI's info objects hold.
    pub fn uri(self) -> String {
        format!("{}{}", Self::PROVIDER, self.spellings()[0])
    }

    pub fn named(name: &str) -> Option<Self> {
        let name = name.strip_prefix(Self::PROVIDER).unwrap_or(name);
        let is_named = |it: &Self| it.spellings().iter().any(|own| own.eq_ignore_ascii_case(name));
        Self::ALL.into_iter().find(is_named)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Confinement {
    /// The host has no such part, as far as sysfs tells.
    Unknown,
    Several,
    /// The one whose lowest CPU this is.
    Within(u32),
}

/// Where the calling thread may run now.
pub struct Binding {
    sysfs: PathBuf,
    cpus: Vec<u32>,
}

impl Binding {
    pub fn current() -> Self {
        Self { sysfs: "/sys/devices/system".into(), cpus: allowed_cpus().unwrap_or_default() }
    }

    pub fn confinement(&self, resource: Resource) -> Confinement {
        if resource == Resource::Machine {
            return Confinement::Within(0);
        }
        let siblings = self.cpus.first().and_then(|&cpu| self.siblings(cpu, resource));
        match siblings.as_deref() {
            None | Some([]) => Confinement::Unknown,
            Some(all @ [lowest, ..]) if self.cpus.iter().all(|cpu| all.contains(cpu)) => {
                Confinement::Within(*lowest)
            }
            Some(_) => Confinement::Several,
        }
    }

    /// The CPUs of the part that holds `cpu`.
    fn siblings(&self, cpu: u32, resource: Resource) -> Option<Vec<u32>> {
        let folder = self.sysfs.join(format!("cpu/cpu{cpu}"));
        let file = match resource {
            Resource::Machine => self.sysfs.join("cpu/online"),
            Resource::Package => folder.join("topology/core_siblings_list"),
            Resource::NumaNode => entries(&folder, "node").next()?.join("cpulist"),
            Resource::L3Cache => cache(&folder, "3")?,
            Resource::L2Cache => cache(&folder, "2")?,
            Resource::L1Cache => cache(&folder, "1")?,
            Resource::Core => folder.join("topology/thread_siblings_list"),
            Resource::Thread => return Some(vec![cpu]),
        };
        fs::read_to_string(file).ok().map(|list| parse_list(&list))
    }
}

fn entries(folder: &Path, start: &str) -> impl Iterator<Item = PathBuf> {
    let all = fs::read_dir(folder).into_iter().flatten().flatten();
    all.filter(move |it| it.file_name().to_string_lossy().starts_with(start)).map(|it| it.path())
}

/// The list of the CPUs that share a CPU's cache for data at some level.
fn cache(cpu: &Path, level: &str) -> Option<PathBuf> {
    let is = |file: PathBuf, word| fs::read_to_string(file).is_ok_and(|text| text.trim() == word);
    let caches = cpu.join("cache");
    let found = entries(&caches, "index")
        .find(|cache| is(cache.join("level"), level) && !is(cache.join("type"), "Instruction"));
    found.map(|cache| cache.join("shared_cpu_list"))
}

#[cfg(test)]
mod tests {
    use super::Confinement::{Several, Unknown, Within};
    use super::*;

    #[test]
    fn a_process_is_within_the_parts_that_hold_all_of_its_cpus() {
        let sysfs = tempfile::tempdir().unwrap();
        let files = [
            ("topology/core_siblings_list", "8-15,24-31"),
            ("topology/thread_siblings_list", "13,29"),
            ("node3/cpulist", "12-15,28-31"),
            ("cache/index0/level", "1"),
            ("cache/index0/type", "Instruction"),
            ("cache/index0/shared_cpu_list", "0-31"),
            ("cache/index1/level", "2"),
            ("cache/index1/shared_cpu_list", "12-13,28-29"),
        ];
        for (name, text) in files {
            let file = sysfs.path().join("cpu/cpu13").join(name);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, format!("{text}\n")).unwrap();
        }
        let parts = |cpus: &[u32]| {
            let binding = Binding { sysfs: sysfs.path().into(), cpus: cpus.into() };
            Resource::ALL.map(|resource| binding.confinement(resource))
        };
        let above = [Within(0), Within(8), Within(12), Unknown];
        assert_eq!(
            parts(&[13, 29]),
            *[above, [Within(12), Unknown, Within(13), Several]].as_flattened()
        );
        assert_eq!(parts(&[13, 14]), *[above, [Several, Unknown, Several, Several]].as_flattened());
    }
}
