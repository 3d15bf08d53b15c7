//! Replacing the BTLs that reach other hosts, as a checkpoint must.
//!
//! The network is taken out of the pml, which sends nothing meanwhile. Once every frame that it had
//! accepted has arrived, all that is left of a message is in the pml's own state, and any other BTL
//! can carry the rest.

use std::task::Poll;

use super::{Btls, Pml};
use crate::engine::Progress;
use crate::peer::Peer;

/// The BTLs that have been taken out of a pml.
pub struct DetachedNetwork {
    btls: Btls,
    /// The peers that are still disconnecting.
    peers: Vec<Peer>,
}

impl Pml {
    /// Keeps the network from using RDMA, since a key would not outlive its BTL.
    pub fn make_network_replaceable(&mut self) {
        self.is_network_replaceable = true;
    }

    /// Takes the network out. The pml must not be used until [`Pml::attach_network`].
    pub fn detach_network(&mut self) -> DetachedNetwork {
        let peers = Vec::from_iter(self.linked_peers());
        let btls = self.btls.extract_if(.., |(_, btl)| !btl.is_within_host()).collect();
        DetachedNetwork { btls, peers }
    }

    /// Adds started BTLs, and chooses every peer's route afresh.
    pub fn attach_network(&mut self, btls: Btls) {
        self.btls.extend(btls);
        for peer in Vec::from_iter(self.linked_peers()) {
            self.state.endpoints.get_or_create(peer).route = None;
        }
    }
}

impl DetachedNetwork {
    pub fn is_empty(&self) -> bool {
        self.btls.is_empty()
    }

    /// Delivers the frames that have arrived.
    pub fn poll(&mut self, pml: &mut Pml) -> Progress {
        let polls = self.btls.iter_mut().map(|(_, btl)| btl.poll(&mut pml.state));
        Progress::made_if(polls.filter(|it| it.is_made()).count() > 0)
    }

    pub fn begin_draining(&mut self) {
        for (_, btl) in &mut self.btls {
            self.peers.iter().for_each(|&peer| btl.disconnect(peer));
        }
    }

    /// Whether the peers have every frame that this process has sent.
    pub fn is_drained(&mut self) -> bool {
        self.peers.retain(|&peer| self.btls.iter_mut().any(|(_, btl)| btl.is_disconnecting(peer)));
        self.peers.is_empty()
    }

    /// Takes a step in shutting down, and returns true when every BTL has closed.
    pub fn close(&mut self) -> bool {
        self.btls.iter_mut().map(|(_, btl)| btl.close()).filter(Poll::is_pending).count() == 0
    }
}
