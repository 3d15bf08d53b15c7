//! The members of an agreement, numbered alike on all of them.

use std::rc::Rc;

use convoy_core::Result;
use convoy_core::comm::Comm;
use convoy_core::group::Group;
use convoy_core::peer::Peer;

/// A member's *index* is its rank. On an intercommunicator, the group whose first process has the
/// lesser name is *side* 0, and the indices of side 1 follow those of side 0.
#[derive(Clone)]
pub struct Members {
    comm: Rc<Comm>,
    own_side: usize,
}

impl Members {
    pub fn of(comm: &Rc<Comm>) -> Self {
        let leader = |group: &Group| comm.engine().proc_table().name(group.peer(0));
        let own_side = usize::from(leader(comm.group()) > leader(comm.targets()));
        Self { comm: comm.clone(), own_side }
    }

    pub fn comm(&self) -> &Comm {
        &self.comm
    }

    pub fn own_side(&self) -> usize {
        self.own_side
    }

    pub fn side_of_targets(&self) -> usize {
        self.own_side ^ usize::from(self.comm.is_inter())
    }

    fn group(&self, side: usize) -> &Group {
        if side == self.own_side { self.comm.group() } else { self.comm.targets() }
    }

    pub fn count(&self) -> u32 {
        (self.comm.size() + self.comm.spec().remote.as_ref().map_or(0, |it| it.size())) as u32
    }

    pub fn own_index(&self) -> u32 {
        (self.own_side * self.group(0).size() + self.comm.rank()) as u32
    }

    pub fn peer(&self, index: u32) -> Peer {
        match (index as usize).checked_sub(self.group(0).size()) {
            None => self.group(0).peer(index as usize),
            Some(rank) => self.group(1).peer(rank),
        }
    }

    pub fn index_of(&self, peer: Peer) -> Option<u32> {
        let on_side_1 = || Some(self.group(0).size() + self.group(1).rank_of(peer)?);
        self.group(0).rank_of(peer).or_else(on_side_1).map(|index| index as u32)
    }

    pub fn indices_of<T: FromIterator<u32>>(&self, group: &Group) -> T {
        group.peers().filter_map(|peer| self.index_of(peer)).collect()
    }

    /// Fails if this process knows that the member has failed.
    pub fn check(&self, index: u32) -> Result<()> {
        self.comm.engine().pml().check_peer(self.peer(index))
    }
}
