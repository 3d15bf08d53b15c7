//! How the members of a group lie on the hosts. A rank works that out alone, with no message.

use rustc_hash::FxHashMap;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::bootstrap::{HostMap, JobId};
use crate::group::Group;
use crate::peer::{Peer, ProcTable};

/// Where on its host a process is bound: the package, the NUMA node and the L3 cache, in that
/// order. Each is a number that is the same for all processes inside that object, or
/// [`CpuLocation::ANYWHERE`] if the process may leave it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct CpuLocation(pub [u32; 3]);

impl CpuLocation {
    pub const ANYWHERE: u32 = u32::MAX;
    pub const UNBOUND: Self = Self([Self::ANYWHERE; 3]);
}

/// The hosts of a group's members. Hosts are numbered in the order of their lowest ranks. The
/// memory that this takes grows with the number of hosts and with the ranks of one host, and not
/// with the size of the group.
pub struct HostLayout {
    /// The members on this process's host.
    pub local: Group,
    /// The lowest rank of each host.
    pub leaders: Group,
    /// Whether the ranks of each host are consecutive.
    pub is_block_mapped: bool,
    /// The number of each host. It is `None` for the group of the whole job, whose numbers are
    /// those of the [`HostMap`].
    host_numbers: Option<FxHashMap<(JobId, u32), u32>>,
}

impl HostLayout {
    pub fn of(group: &Group, proc_table: &ProcTable) -> Self {
        let hosts = &proc_table.job().hosts;
        if group.is_range(Peer(0), hosts.size() as usize) {
            return Self::of_job(hosts, proc_table.me());
        }
        let (here, mut host_numbers) = (proc_table.host(proc_table.me()), FxHashMap::default());
        let (mut local, mut leaders) = (Vec::new(), Vec::new());
        let (mut previous, mut is_block_mapped) = (None, true);
        for peer in group.peers() {
            let host = proc_table.host(peer);
            if previous.replace(host) != Some(host) {
                is_block_mapped &= !host_numbers.contains_key(&host);
                host_numbers.entry(host).or_insert_with(|| {
                    leaders.push(peer);
                    leaders.len() as u32 - 1
                });
            }
            local.extend((host == here).then_some(peer));
        }
        let [local, leaders] = [local, leaders].map(Group::from_iter);
        Self { local, leaders, is_block_mapped, host_numbers: Some(host_numbers) }
    }

    /// Computes the layout of the whole job from its [`HostMap`], without visiting every rank.
    fn of_job(hosts: &HostMap, Peer(me): Peer) -> Self {
        let all = 0..hosts.host_count();
        let leaders: Group =
            all.clone().flat_map(|host| hosts.ranks_on(host).next()).map(Peer).collect();
        let ends = leaders.peers().skip(1).chain([Peer(hosts.size())]);
        let spans = leaders.peers().zip(ends).map(|(first, end)| end.index() - first.index());
        let is_block_mapped = all.map(|host| hosts.ranks_on(host).count()).eq(spans);
        let local = hosts.ranks_on(hosts.host_of(me)).map(Peer).collect();
        Self { local, leaders, is_block_mapped, host_numbers: None }
    }

    /// Returns the number of a member's host.
    pub fn host_of(&self, member: Peer, proc_table: &ProcTable) -> usize {
        let host = proc_table.host(member);
        self.host_numbers.as_ref().map_or(host.1, |host_numbers| host_numbers[&host]) as usize
    }
}
