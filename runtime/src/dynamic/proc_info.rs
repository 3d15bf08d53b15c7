//! The modex between jobs: how processes of different jobs learn each other's names and addresses.
//!
//! A `LeaderBridge` joins two groups through their leaders. The proc table is the table of known
//! processes.

use convoy_btl_tcp::port;
use convoy_core::bootstrap::{JobId, Secret};
use convoy_core::coll::{OVERSUBSCRIBED, Team};
use convoy_core::group::Group;
use convoy_core::peer::{ForeignProc, ModexEntry, Name};
use convoy_core::{Result, error};
use serde::{Deserialize, Serialize};

use crate::Process;
use crate::create::cid::LeaderBridge;
use crate::{internal_coll, transports};

/// What a process tells the processes of another job about itself.
#[derive(Serialize, Deserialize)]
pub(super) struct ProcInfo {
    job: u64,
    rank: u32,
    /// This process's half of the shared secret. See [`Process::half_secret`].
    secret: [u8; 32],
    host_name: String,
    host: u32,
    /// An id that is equal for processes that share their network interfaces.
    network: [u8; 8],
    /// The modex entry, which holds the address on each network.
    entry: Vec<u8>,
}

impl Process {
    /// Makes every member of each group known to every member of the other.
    pub(crate) fn exchange_proc_info(&self, bridge: &LeaderBridge) -> Result<()> {
        let ours = self.gather_proc_info(&bridge.local, bridge.leader);
        let theirs =
            self.block_on(bridge.exchange_list_with_remote_group(&internal_coll::pack(&ours)))?;
        // Only the leader knows whether every member could describe itself.
        self.block_on(internal_coll::bcast_result(&bridge.local, bridge.leader, || {
            ours.map(drop)
        }))?;
        self.add_procs(internal_coll::unpack(&theirs)?).map(drop)
    }

    /// Gathers every member's description at `leader`, in order of rank.
    pub(super) fn gather_proc_info(&self, team: &Team, leader: usize) -> Result<Vec<ProcInfo>> {
        let proc_table = self.engine().proc_table();
        let own = self.proc_info().map_err(|it| it.context(proc_table.describe(proc_table.me())));
        let all =
            self.block_on(internal_coll::gather_bytes(team, leader, &internal_coll::pack(&own)))?;
        all.unwrap_or_default().iter().map(|bytes| internal_coll::unpack(bytes)).collect()
    }

    fn proc_info(&self) -> Result<ProcInfo> {
        let proc_table = self.engine().proc_table();
        let (me, mut entry) = (proc_table.me(), ModexEntry::default());
        for (name, address) in self.network_addresses()? {
            entry.insert(&name, &address)?;
        }
        if let Some(value) = proc_table.modex_value(me, OVERSUBSCRIBED) {
            entry.insert(OVERSUBSCRIBED, &value)?;
        }
        let Name { job: JobId(job), rank } = proc_table.name(me);
        Ok(ProcInfo {
            job,
            rank,
            secret: self.half_secret()?,
            host_name: proc_table.host_name(me),
            host: proc_table.host(me).1,
            network: port::network(),
            entry: entry.as_bytes().into(),
        })
    }

    /// Returns this process's random bytes. The secret that two processes of different jobs share
    /// is the XOR of their halves.
    fn half_secret(&self) -> Result<[u8; 32]> {
        let fresh = convoy_bootstrap::system::random()
            .map_err(|cause| error!(Other, "cannot draw a secret: {cause}"))?;
        Ok(self.dpm.secret.get_or_init(|| Secret(fresh)).0)
    }

    /// Returns this process's address on each network, and first opens those that the job has done
    /// without so far. TCP is always among them, since the other job may have no other.
    fn network_addresses(&self) -> Result<Vec<(String, Vec<u8>)>> {
        let engine = self.engine();
        let addresses = || {
            let mut all = engine.pml().addresses();
            all.retain(|(name, _)| !transports::WITHIN_HOST.contains(&name.as_str()));
            all
        };
        let open = Vec::from_iter(addresses().into_iter().map(|(name, _)| name));
        for (name, mut btl) in
            transports::open_for_other_jobs(crate::registry()?, engine.shared_bootstrap(), &open)?
        {
            btl.start(engine.proc_table().clone())?;
            engine.pml().add_btl(&name, btl);
            self.wait_state.refresh_descriptors(engine);
        }
        Ok(addresses())
    }

    /// Adds processes to the proc table, unless they are known already, and returns their group.
    pub(super) fn add_procs(&self, members: Vec<ProcInfo>) -> Result<Group> {
        let (ours, here) = (self.half_secret()?, port::network());
        let add = |ProcInfo { job, rank, secret, host_name, host, network, entry }| {
            self.engine().proc_table().add_foreign(ForeignProc {
                name: Name { job: JobId(job), rank },
                secret: Secret(std::array::from_fn(|index| ours[index] ^ secret[index])),
                host_name,
                host,
                is_loopback_reachable: network == here,
                entry: entry.into(),
            })
        };
        let group: Group = members.into_iter().map(add).collect();
        group.peers().for_each(|peer| self.engine().pml().note_new_peer(peer));
        Ok(group)
    }
}
