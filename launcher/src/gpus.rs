//! Shares a host's GPUs out among its ranks, for `--gpus-per-rank`.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use serde::{Deserialize, Serialize};

use crate::{Result, own_path};

/// What `convoy info --gpus --json` prints.
#[derive(Default, Serialize, Deserialize)]
pub struct Inventory {
    pub gpus: Vec<Gpu>,
    /// Why a driver that is installed cannot be used.
    pub faults: Vec<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Gpu {
    /// The accelerator component that serves it.
    pub component: String,
    pub name: String,
    pub pci_address: String,
    /// The CPUs of its NUMA node.
    pub near_cpus: Vec<u32>,
    /// The variable that chooses a process's GPUs, and the word for this one there.
    pub variable: String,
    pub word: String,
    pub uses_ipc: bool,
    pub uses_dmabuf: bool,
}

impl Inventory {
    /// Lists the GPUs that a program with these variables would see. Another process does that,
    /// since a driver that has started keeps threads and memory for good.
    pub fn seen_with(variables: &[(OsString, OsString)]) -> Result<Self> {
        let mut command = Command::new(own_path()?);
        command.arg0("convoy").args(["info", "--gpus", "--json"]).envs(variables.iter().cloned());
        let output = command.stdin(Stdio::null()).output().map_err(|cause| cause.to_string())?;
        serde_json::from_slice(&output.stdout).map_err(|_| {
            let complaint = String::from_utf8_lossy(output.stderr.trim_ascii());
            format!("`convoy info --gpus` has failed ({}): {complaint}", output.status)
        })
    }

    /// Returns the variable that gives each rank `each` GPUs. A rank is the CPUs that it is bound to.
    pub fn share_out(mut self, ranks: &[&[u32]], each: usize) -> Result<Vec<(String, String)>> {
        // The variable of one vendor does not name the other's GPUs.
        let variable = self.gpus.first().map(|gpu| gpu.variable.clone()).unwrap_or_default();
        self.gpus.retain(|gpu| gpu.variable == variable);
        if self.gpus.len() < each {
            let faults: String = self.faults.iter().map(|fault| format!("; {fault}")).collect();
            return Err(format!("it has {} (see `convoy info --gpus`){faults}", self.gpus.len()));
        }
        let words = |chosen: Vec<usize>| {
            Vec::from_iter(chosen.into_iter().map(|gpu| &*self.gpus[gpu].word)).join(",")
        };
        let chosen = assign(&self.gpus, ranks, each).into_iter();
        Ok(chosen.map(|chosen| (variable.clone(), words(chosen))).collect())
    }
}

/// Gives ranks the GPUs that are near them, up to an even share for each GPU. The rest get the least
/// used, since a far GPU of one's own is better than a near one that is shared.
fn assign(gpus: &[Gpu], ranks: &[&[u32]], each: usize) -> Vec<Vec<usize>> {
    let share = (ranks.len() * each / gpus.len()).max(1);
    let (mut users, mut chosen) = (vec![0; gpus.len()], vec![Vec::new(); ranks.len()]);
    for only_near in [true, false] {
        for (cpus, own) in ranks.iter().zip(&mut chosen) {
            let is_near = |gpu: usize| {
                !cpus.is_empty() && cpus.iter().all(|cpu| gpus[gpu].near_cpus.contains(cpu))
            };
            while own.len() < each
                && let Some(gpu) = (0..gpus.len())
                    .filter(|&gpu| !own.contains(&gpu))
                    .filter(|&gpu| !only_near || is_near(gpu) && users[gpu] < share)
                    .min_by_key(|&gpu| (users[gpu], !is_near(gpu)))
            {
                users[gpu] += 1;
                own.push(gpu);
            }
        }
    }
    chosen
}
