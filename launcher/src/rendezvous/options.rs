//! The options of a rendezvous, and the node rank that a platform gives in their place.

use std::ffi::OsString;
use std::path::PathBuf;

use super::Address;
use super::messages::NodeRank;
use crate::Result;
use crate::text::parse_count;

/// The variables in which platforms number a job's hosts from 0: Kubernetes' Indexed Jobs and
/// LeaderWorkerSets, Kubeflow and Azure ML, AWS Batch, Google's Batch, and Slurm.
const NODE_RANK_VARIABLES: [&str; 7] = [
    "JOB_COMPLETION_INDEX",
    "LWS_WORKER_INDEX",
    "PET_NODE_RANK",
    "NODE_RANK",
    "AWS_BATCH_JOB_NODE_INDEX",
    "BATCH_TASK_INDEX",
    "SLURM_NODEID",
];

#[derive(Clone, Default)]
pub struct RendezvousOptions {
    pub address: Option<Address>,
    pub host_count: Option<u32>,
    pub node_rank: Option<u32>,
    pub token_file: Option<PathBuf>,
    /// The words of the command line that must be the same on every host.
    pub command: Vec<OsString>,
}

impl RendezvousOptions {
    /// The options whose values may differ between hosts.
    pub const PER_HOST: [&str; 3] = ["--rendezvous", "--node-rank", "--token-file"];

    pub fn is_wanted(&self) -> bool {
        self.address.is_some()
            || self.host_count.is_some()
            || self.node_rank.is_some()
            || self.token_file.is_some()
    }

    pub(super) fn address_and_host_count(&self) -> Result<(Address, u32)> {
        let address = self.address.clone();
        let address =
            address.ok_or("--nodes, --node-rank and --token-file need --rendezvous HOST:PORT")?;
        Ok((address, self.host_count.ok_or("--rendezvous needs --nodes N, the number of hosts")?))
    }

    pub(super) fn node_rank(&self, host_count: u32) -> Result<Option<NodeRank>> {
        let read = |name| Some((name, std::env::var(name).ok().filter(|it| !it.is_empty())?));
        let given = self.node_rank.map(|number| ("--node-rank", number.to_string()));
        let Some((source, text)) = given.or_else(|| NODE_RANK_VARIABLES.into_iter().find_map(read))
        else {
            return Ok(None);
        };
        let number =
            parse_count(&text, 0).ok().filter(|&number| number < host_count).ok_or_else(|| {
                format!(
                    "{source} is {text:.40}, but the node ranks of {host_count} hosts are 0 to {}",
                    host_count - 1
                )
            })?;
        Ok(Some(NodeRank { number, source: source.into() }))
    }
}
