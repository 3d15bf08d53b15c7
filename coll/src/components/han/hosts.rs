//! How a communicator's ranks lie on the hosts. Each rank works it out alone, with no message.

use std::rc::Rc;

use convoy_core::coll::Team;
use convoy_core::comm::Shape;
use convoy_core::group::Group;
use convoy_core::peer::Directory;
use rustc_hash::FxHashMap;

/// Hosts are numbered in the order of their lowest ranks, which lead them.
pub struct Hosts {
    host_of: Box<[u32]>,
    /// The ranks, host by host, and where each host's begin there.
    ranks: Box<[u32]>,
    starts: Box<[u32]>,
    neighbours: Rc<Group>,
    leaders: Rc<Group>,
    /// Whether each host's ranks are consecutive.
    pub keep_order: bool,
}

/// One rank's teams in one operation.
pub struct Teams {
    pub host: Team,
    /// This host's leader, as a rank of `host`.
    pub leader: usize,
    /// The leaders, if this rank is one.
    pub across: Option<Team>,
}

impl Hosts {
    /// None unless there are two levels: several hosts, and several ranks on one of them.
    pub fn of(Shape { group, rank, .. }: &Shape, directory: &Directory) -> Option<Self> {
        let mut numbers = FxHashMap::default();
        let number = |peer| {
            let next = numbers.len() as u32;
            *numbers.entry(directory.host(peer)).or_insert(next)
        };
        let host_of: Box<[u32]> = group.peers().map(number).collect();
        if numbers.len() == 1 || numbers.len() == group.size() {
            return None;
        }
        let host = |rank: &u32| host_of[*rank as usize];
        let mut ranks: Box<[u32]> = (0..group.size() as u32).collect();
        ranks.sort_by_key(host);
        let start = |number| ranks.partition_point(|rank| host(rank) < number) as u32;
        let starts: Box<[u32]> = (0..=numbers.len() as u32).map(start).collect();
        let peer = |rank: &u32| group.peer(*rank as usize);
        let neighbours = ranks.iter().filter(|it| host(it) == host_of[*rank]).map(peer).collect();
        let leaders = starts[..numbers.len()].iter().map(|&at| peer(&ranks[at as usize])).collect();
        let (neighbours, leaders) = (Rc::new(neighbours), Rc::new(leaders));
        Some(Self { keep_order: host_of.is_sorted(), host_of, ranks, starts, neighbours, leaders })
    }

    pub fn count(&self) -> usize {
        self.leaders.size()
    }

    pub fn host_of(&self, rank: usize) -> usize {
        self.host_of[rank] as usize
    }

    /// Every rank, host by host.
    pub fn all_ranks(&self) -> impl ExactSizeIterator<Item = usize> {
        self.ranks.iter().map(|&rank| rank as usize)
    }

    pub fn ranks_on(&self, host: usize) -> impl ExactSizeIterator<Item = usize> {
        self.run(host).iter().map(|&rank| rank as usize)
    }

    /// The teams in which `root` leads its host, which saves its data a hop.
    pub fn teams(&self, team: &Team, root: usize) -> Teams {
        let (here, there) = (self.host_of(team.rank()), self.host_of(root));
        let (place, leader) =
            (self.place(team.rank()), if here == there { self.place(root) } else { 0 });
        let leaders = || match self.place(root) {
            0 => self.leaders.clone(),
            _ => {
                let mut leaders: Vec<_> = self.leaders.peers().collect();
                leaders[there] = team.members().peer(root);
                Rc::new(leaders.into_iter().collect())
            }
        };
        let across = (place == leader).then(|| team.among(leaders(), here));
        Teams { host: team.among(self.neighbours.clone(), place), leader, across }
    }

    fn run(&self, host: usize) -> &[u32] {
        &self.ranks[self.starts[host] as usize..self.starts[host + 1] as usize]
    }

    /// A rank's number among those of its host.
    fn place(&self, rank: usize) -> usize {
        self.run(self.host_of(rank)).partition_point(|&other| (other as usize) < rank)
    }
}
