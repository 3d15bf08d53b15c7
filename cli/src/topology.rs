//! The CPUs that a host allows us, and how they group into cores, NUMA nodes and packages.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use convoy_rte::cpus::{WORD_BITS, allowed_cpus, parse_list};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Host,
    Package,
    Numa,
    Core,
    Thread,
}

/// Each object is named by a number that only its own CPUs share. Sorting puts neighbours together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cpu {
    pub package: u32,
    pub numa: u32,
    pub core: u32,
    pub id: u32,
}

impl Cpu {
    pub fn object(&self, level: Level) -> u32 {
        match level {
            Level::Host => 0,
            Level::Package => self.package,
            Level::Numa => self.numa,
            Level::Core => self.core,
            Level::Thread => self.id,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Topology {
    /// Sorted, and never empty.
    pub cpus: Vec<Cpu>,
    /// How many CPUs can be kept busy, within both the affinity mask and the cgroup's quota.
    pub parallelism: usize,
}

impl Topology {
    pub fn of_this_host() -> io::Result<Self> {
        let allowed = allowed_cpus()?;
        let parallelism = std::thread::available_parallelism().map_or(allowed.len(), usize::from);
        Ok(Self { cpus: describe(Path::new("/sys/devices/system"), &allowed), parallelism })
    }

    /// The allowed CPUs of each object at a level.
    pub fn objects(&self, level: Level) -> Vec<Vec<Cpu>> {
        group(&self.cpus, level)
    }
}

pub fn group(cpus: &[Cpu], level: Level) -> Vec<Vec<Cpu>> {
    let (mut groups, mut places) = (Vec::<Vec<Cpu>>::new(), BTreeMap::new());
    for &cpu in cpus {
        let place = *places.entry(cpu.object(level)).or_insert(groups.len());
        groups.resize_with(places.len(), Vec::new);
        groups[place].push(cpu);
    }
    groups
}

/// Reads one file for each object, not for each CPU. What sysfs does not tell is taken to be flat.
pub fn describe(sysfs: &Path, allowed: &[u32]) -> Vec<Cpu> {
    let list = |file: &Path| parse_list(&std::fs::read_to_string(file).unwrap_or_default());
    let siblings = |file: &str| {
        let mut first_sibling = BTreeMap::new();
        for &id in allowed {
            if !first_sibling.contains_key(&id) {
                let siblings = list(&sysfs.join(format!("cpu/cpu{id}/topology/{file}")));
                first_sibling.extend(siblings.iter().map(|&sibling| (sibling, siblings[0])));
            }
        }
        first_sibling
    };
    let (cores, packages) = (siblings("thread_siblings_list"), siblings("core_siblings_list"));
    let mut numa_nodes = BTreeMap::new();
    for node in list(&sysfs.join("node/online")) {
        let cpus = list(&sysfs.join(format!("node/node{node}/cpulist")));
        numa_nodes.extend(cpus.into_iter().map(|id| (id, node)));
    }
    let locate = |&id: &u32| Cpu {
        package: packages.get(&id).copied().unwrap_or(0),
        numa: numa_nodes.get(&id).copied().unwrap_or(0),
        core: cores.get(&id).copied().unwrap_or(id),
        id,
    };
    let mut cpus: Vec<_> = allowed.iter().map(locate).collect();
    cpus.sort_unstable();
    cpus
}

/// Writes ascending numbers as `0-3,8`.
pub fn format_list(numbers: &[u32]) -> String {
    let runs = numbers.chunk_by(|one, next| one + 1 == *next).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}

pub fn mask_of(cpus: &[u32]) -> Vec<libc::c_ulong> {
    let mut mask = vec![0; cpus.iter().max().map_or(0, |&last| last as usize / WORD_BITS + 1)];
    for &cpu in cpus {
        mask[cpu as usize / WORD_BITS] |= 1 << (cpu as usize % WORD_BITS);
    }
    mask
}

/// Binds this process, unless the mask is empty. Async-signal-safe.
pub fn bind_to(mask: &[libc::c_ulong]) -> io::Result<()> {
    if mask.is_empty() {
        return Ok(());
    }
    // SAFETY: the size given is that of the buffer.
    if unsafe { libc::sched_setaffinity(0, size_of_val(mask), mask.as_ptr().cast()) } < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(())
}
