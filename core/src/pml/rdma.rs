//! Puts and gets that a BTL carries out on a peer's memory, with no help from that peer.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::operation::{Stage, token};
use super::{Envelope, Pml, RequestId};
use crate::btl::{Btl, Key, Outcome, Region};
use crate::buffer::Buffer;
use crate::peer::Peer;

/// The key with which a peer can put to and get from a region. The default key is not usable.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct RemoteKey {
    /// A hash of the name of the BTL that made the key, since no other BTL could use it.
    btl: u64,
    key: Key,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RmaOp {
    Put,
    Get,
}

fn btl_id(btl: &str) -> u64 {
    std::hash::BuildHasher::hash_one(&rustc_hash::FxBuildHasher, btl) | 1
}

impl RemoteKey {
    pub fn is_usable(&self) -> bool {
        self.btl != 0
    }
}

impl Pml {
    /// Registers `region` with the first BTL that can put and get, until [`Pml::deregister`].
    pub fn expose(&mut self, region: Region) -> RemoteKey {
        let is_lasting = |(_, btl): &&mut (_, Box<dyn Btl>)| {
            !self.is_network_replaceable || btl.is_within_host()
        };
        let mut btls = self.btls.iter_mut().filter(is_lasting);
        btls.find_map(|(name, btl)| Some(RemoteKey { key: btl.expose(region)?, btl: btl_id(name) }))
            .unwrap_or_default()
    }

    pub fn deregister(&mut self, remote_key: RemoteKey) {
        if let Some((_, btl)) =
            self.btls.iter_mut().find(|(name, _)| btl_id(name) == remote_key.btl)
        {
            btl.deregister(remote_key.key);
        }
    }

    /// Starts a put or a get between `local` and `offset` of the region that `peer` has exposed.
    ///
    /// Returns the operation, and how many of the first bytes it covers. The caller must move the
    /// rest in some other way, and all of them if this returns `None`.
    pub fn start_rdma(
        &mut self,
        op: RmaOp,
        local: &Buffer,
        peer: Peer,
        remote_key: &RemoteKey,
        offset: usize,
    ) -> Option<(RequestId, usize)> {
        let route = self.route(peer).filter(|_| self.state.failures.for_peer(peer).is_none())?;
        let (name, btl) = &mut self.btls[route.btl];
        if btl_id(name) != remote_key.btl || route.limits.get == 0 {
            return None;
        }
        let operations = &mut self.state.operations;
        let id = operations.insert(local, peer, Envelope::NONE, Stage::Sending);
        let (mut started, mut done) = (0, 0);
        while started < local.len() {
            let len = (local.len() - started).min(route.limits.get);
            let Some(piece) = local.region_of(started..started + len) else { break };
            let (key, at, token) = (&remote_key.key, offset + started, token(id, len));
            // SAFETY: the operation, which keeps its buffer, lasts until these bytes are done.
            let outcome = unsafe {
                match op {
                    RmaOp::Put => btl.put(peer, key, at, piece, token),
                    RmaOp::Get => btl.get(peer, key, at, piece, token),
                }
            };
            match outcome {
                Outcome::Refused => break,
                Outcome::Done => done += len,
                Outcome::Pending => {}
            }
            started += len;
        }
        if started == 0 {
            operations.remove(id);
            return None;
        }
        operations[id].size = started;
        operations.advance(id, done);
        Some((RequestId(id), started))
    }
}
