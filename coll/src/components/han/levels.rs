//! The two levels of a communicator: the ranks of this host, and the leaders of all hosts.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;

use convoy_core::coll::{Selection, Subgroup, Team};
use convoy_core::comm::CommSpec;
use convoy_core::group::Group;
use convoy_core::locality::HostLayout;
use convoy_core::task::Turns;

/// Hosts are numbered in the order of their lowest ranks, which are their leaders.
pub struct Levels {
    layout: HostLayout,
    /// The ranks of this host, for the steps before those between the hosts.
    pub before: HostLevel,
    /// The same ranks, for the steps after those. With two tables, one call's first steps need not
    /// wait for an earlier call's last.
    pub after: HostLevel,
    /// The group of the leaders. This rank's rank in it is the number of its host.
    leaders: Subgroup,
    ranks_by_host: OnceCell<Vec<Vec<usize>>>,
}

/// The ranks of this host, with a table that calls use in the order in which they began.
pub struct HostLevel {
    pub subgroup: Subgroup,
    pub turns: Turns,
    calls_begun: Cell<u64>,
}

impl HostLevel {
    pub fn take_turn(&self) -> u64 {
        self.calls_begun.replace(self.calls_begun.get() + 1)
    }
}

impl Levels {
    /// Returns `None` unless there are two levels: several hosts, and several ranks on one of them.
    pub fn new(comm: &CommSpec, selection: &Selection<'_>) -> Option<Self> {
        let (layout, me) =
            (HostLayout::of(&comm.group, selection.proc_table), comm.group.peer(comm.rank));
        if [1, comm.group.size()].contains(&layout.leaders.size()) {
            return None;
        }
        let subgroup = |group: &Group, rank| {
            let spec = CommSpec::new(Rc::new(group.clone()), rank);
            selection.subgroup(&CommSpec { hints: comm.hints.clone(), ..spec })
        };
        let local_rank = layout.local.rank_of(me)?;
        let host_level = || HostLevel {
            subgroup: subgroup(&layout.local, local_rank),
            turns: Turns::default(),
            calls_begun: Cell::new(0),
        };
        Some(Self {
            before: host_level(),
            after: host_level(),
            leaders: subgroup(&layout.leaders, layout.host_of(me, selection.proc_table)),
            layout,
            ranks_by_host: OnceCell::new(),
        })
    }

    /// Whether taking the ranks host by host keeps their order.
    pub fn is_block_mapped(&self) -> bool {
        self.layout.is_block_mapped
    }

    pub fn host_count(&self) -> usize {
        self.layout.leaders.size()
    }

    pub fn own_host_index(&self) -> usize {
        self.leaders.rank
    }

    pub fn local_size(&self) -> usize {
        self.layout.local.size()
    }

    pub fn local_rank(&self) -> usize {
        self.before.subgroup.rank
    }

    pub fn host_of(&self, team: &Team, rank: usize) -> usize {
        self.layout.host_of(team.members().peer(rank), team.comm().engine().proc_table())
    }

    /// Lists each host's ranks. The list takes memory in proportion to the number of ranks, so it
    /// is only for calls whose arguments also grow with that number.
    pub fn ranks_by_host(&self, team: &Team) -> &[Vec<usize>] {
        self.ranks_by_host.get_or_init(|| {
            let mut hosts = vec![Vec::new(); self.host_count()];
            for rank in 0..team.size() {
                hosts[self.host_of(team, rank)].push(rank);
            }
            hosts
        })
    }

    /// Returns the local rank of this host's leader, and the team of the leaders if this rank is
    /// one. `root` leads its own host, which saves its data a hop.
    pub fn leaders_for_root(&self, team: &Team, root: usize) -> (usize, Option<Team>) {
        let (root_host, root) = (self.host_of(team, root), team.members().peer(root));
        let leader_rank = self.layout.local.rank_of(root).unwrap_or(0);
        let leaders = (self.local_rank() == leader_rank).then(|| {
            let default_leaders = team.for_subgroup(&self.leaders);
            if default_leaders.members().peer(root_host) == root {
                return default_leaders;
            }
            let mut members: Vec<_> = default_leaders.members().peers().collect();
            members[root_host] = root;
            default_leaders
                .with_members(Rc::new(members.into_iter().collect()), default_leaders.rank())
        });
        (leader_rank, leaders)
    }
}
