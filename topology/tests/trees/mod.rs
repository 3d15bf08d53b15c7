//! Sysfs trees in the shapes of real machines. The launcher's tests use them too.

use std::path::Path;

use convoy_topology::cpus::format_list;
use convoy_topology::{Sysfs, Topology};
use tempfile::TempDir;

/// A machine with two threads to a core. Each size counts cores, and 0 leaves the files out.
#[derive(Clone, Copy)]
pub struct Shape {
    pub cores: u32,
    pub package: u32,
    pub numa: u32,
    pub l3_cache: u32,
    /// The kernel's number for a core's first thread. The second's is higher by `cores`.
    pub number: fn(u32) -> u32,
}

/// Two EPYC 7543 with NPS2: a package has two NUMA nodes, each of four L3 caches of four cores.
pub const EPYC: Shape = Shape { cores: 64, package: 32, numa: 16, l3_cache: 4, number: |it| it };

/// Two Xeons with SNC2: a package's one L3 cache holds two NUMA nodes of four cores. As on many
/// boards, the kernel's numbers alternate between the packages, and then between the nodes.
pub const XEON: Shape = Shape {
    cores: 16,
    package: 8,
    numa: 4,
    l3_cache: 8,
    number: |core| core % 4 * 4 + core % 8 / 4 * 2 + core / 8,
};

/// The EPYC as a sandboxed container shows it, with no NUMA nodes and no caches.
pub const CONTAINER: Shape = Shape { numa: 0, l3_cache: 0, ..EPYC };

impl Shape {
    pub fn whole(&self) -> Topology {
        self.within(&Vec::from_iter(0..2 * self.cores))
    }

    /// What a process sees whose cgroup or affinity mask allows these CPUs.
    pub fn within(&self, allowed: &[u32]) -> Topology {
        Topology::read(&Sysfs::at(self.write().path()), allowed)
    }

    pub fn write(&self) -> TempDir {
        let tree = tempfile::tempdir().unwrap();
        for core in 0..self.cores {
            for cpu in self.cpus(core, 1) {
                self.write_cpu(&tree.path().join(format!("cpu/cpu{cpu}")), core);
            }
        }
        if let Some(nodes) = self.cores.checked_div(self.numa) {
            for node in 0..nodes {
                let file = tree.path().join(format!("node/node{node}/cpulist"));
                write(&file, &format_list(&self.cpus(node * self.numa, self.numa)));
            }
            // The last node has memory and no CPU, as one of CXL or HBM has.
            write(&tree.path().join(format!("node/node{nodes}/cpulist")), "");
            write(&tree.path().join("node/online"), &format!("0-{nodes}"));
        }
        tree
    }

    fn write_cpu(&self, folder: &Path, core: u32) {
        let list = |size| format_list(&self.cpus(core, size));
        write(&folder.join("topology/thread_siblings_list"), &list(1));
        write(&folder.join("topology/core_siblings_list"), &list(self.package));
        if self.l3_cache == 0 {
            return;
        }
        let caches = [
            ("1", "Data", 1),
            ("1", "Instruction", 1),
            ("2", "Unified", 1),
            ("3", "Unified", self.l3_cache),
        ];
        for (index, (level, kind, size)) in caches.into_iter().enumerate() {
            let cache = folder.join(format!("cache/index{index}"));
            write(&cache.join("level"), level);
            write(&cache.join("type"), kind);
            write(&cache.join("shared_cpu_list"), &list(size));
        }
    }

    /// The CPUs of the object of `size` cores that holds `core`.
    fn cpus(&self, core: u32, size: u32) -> Vec<u32> {
        let first_threads = (core / size * size..).take(size as usize).map(self.number);
        let mut cpus = Vec::from_iter(first_threads.flat_map(|cpu| [cpu, cpu + self.cores]));
        cpus.sort_unstable();
        cpus
    }
}

fn write(file: &Path, line: &str) {
    std::fs::create_dir_all(file.parent().unwrap()).unwrap();
    std::fs::write(file, format!("{line}\n")).unwrap();
}
