//! This host's GPUs, and the paths that their messages take.

use std::path::Path;

use convoy_core::mca::Registry;
use convoy_launcher::gpus::{Gpu, Inventory};
use convoy_runtime::accelerator::{Settings, Vendor};
use convoy_topology::cpus;

pub fn inventory(registry: &Registry) -> Inventory {
    let (settings, mut inventory) = (Settings::read(registry), Inventory::default());
    for vendor in Vendor::ALL.into_iter().filter(|vendor| vendor.is_allowed(registry)) {
        let found = vendor.gpus().unwrap_or(Ok(Vec::new()));
        let note_fault =
            |why| inventory.faults.push(format!("{} is not used, since {why}", vendor.name()));
        let found = found.map_err(note_fault).unwrap_or_default();
        // The driver numbers only the GPUs that a batch system or the user has left visible.
        let variables = vendor.visibility_variables();
        let visible = variables.iter().find_map(|name| std::env::var(name).ok());
        let mut words = visible.iter().flat_map(|list| list.split(',')).map(str::trim);
        for (ordinal, gpu) in found.into_iter().enumerate() {
            let near_cpus = cpus::near(&Path::new("/sys/bus/pci/devices").join(&gpu.pci_address));
            inventory.gpus.push(Gpu {
                component: vendor.name().into(),
                name: gpu.name,
                pci_address: gpu.pci_address,
                near_cpus: near_cpus.unwrap_or_default(),
                variable: variables[0].into(),
                word: words.next().map_or_else(|| ordinal.to_string(), String::from),
                uses_ipc: settings.ipc,
                uses_dmabuf: settings.dmabuf && gpu.exports_dmabufs,
            });
        }
    }
    inventory
}

pub fn describe(Gpu { component, word, name, pci_address, near_cpus, .. }: &Gpu) -> String {
    let near =
        (!near_cpus.is_empty()).then(|| format!(", near CPUs {}", cpus::format_list(near_cpus)));
    format!("{component} {word}: {name} at {pci_address}{}", near.unwrap_or_default())
}

/// Says how long messages travel. `has_rdma` is `None` if the network is not known.
pub fn describe_paths(gpu: &Gpu, has_rdma: Option<bool>) -> String {
    const STAGED: &str = "through pinned memory on the host";
    let within = if gpu.uses_ipc { "from GPU to GPU by IPC" } else { STAGED };
    let between = match has_rdma {
        _ if !gpu.uses_dmabuf => STAGED.into(),
        Some(false) => STAGED.into(),
        Some(true) => "by RDMA through dmabuf, if the adapter takes it".into(),
        None => format!("by RDMA through dmabuf if an adapter takes it, and otherwise {STAGED}"),
    };
    format!("long messages go {within} within a host, and between hosts {between}")
}

/// Returns a section of `convoy info`, unless no driver is installed.
pub fn section(Inventory { gpus, faults }: &Inventory) -> Option<String> {
    let paths = gpus.first().map(|gpu| describe_paths(gpu, None));
    let lines = gpus.iter().map(describe).chain(paths).chain(faults.iter().cloned());
    let text: String = lines.map(|line| format!("  {line}\n")).collect();
    (!text.is_empty()).then(|| format!("GPUs:\n{text}\n"))
}
