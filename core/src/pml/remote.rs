//! Puts and gets that a BTL carries out on a peer's memory, with no help from that peer.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::operation::{Operation, Stage, token};
use super::{Context, Envelope, Pml, Ticket};
use crate::btl::{Key, Outcome, Region};
use crate::buffer::Buffer;
use crate::peer::Peer;

/// What a peer needs to reach a region. The default reaches nothing.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Exposure {
    /// Stands for the name of the BTL that made the key, which no other could read.
    btl: u64,
    key: Key,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    Put,
    Get,
}

fn mark(btl: &str) -> u64 {
    std::hash::BuildHasher::hash_one(&rustc_hash::FxBuildHasher, btl) | 1
}

impl Exposure {
    pub fn is_usable(&self) -> bool {
        self.btl != 0
    }
}

impl Pml {
    /// Opens `region` to the peers of the first BTL that can do so, until [`Pml::conceal`].
    pub fn expose(&mut self, region: Region) -> Exposure {
        let mut btls = self.btls.iter_mut();
        btls.find_map(|(name, btl)| Some(Exposure { key: btl.expose(region)?, btl: mark(name) }))
            .unwrap_or_default()
    }

    pub fn conceal(&mut self, exposure: Exposure) {
        if let Some((_, btl)) = self.btls.iter_mut().find(|(name, _)| mark(name) == exposure.btl) {
            btl.deregister(exposure.key);
        }
    }

    /// Starts to move `local` to or from `offset` of what `peer` has exposed, and says how many of
    /// its first bytes that covers. The rest, or with `None` all, must go some other way.
    pub fn reach(
        &mut self,
        way: Way,
        local: &Buffer,
        peer: Peer,
        exposure: &Exposure,
        offset: usize,
    ) -> Option<(Ticket, usize)> {
        let route = self.route(peer);
        let (name, btl) = &mut self.btls[route.btl];
        if mark(name) != exposure.btl || route.limits.get == 0 {
            return None;
        }
        let unmatched = Envelope { context: Context(0), source: 0, tag: 0 };
        let operations = &mut self.state.operations;
        let id = operations
            .insert(|| Operation::new(local.clone(), peer, unmatched, Stage::Sending, None));
        let (mut started, mut done) = (0, 0);
        while started < local.len() {
            let len = (local.len() - started).min(route.limits.get);
            let Some(piece) = local.region_of(started..started + len) else { break };
            let (key, at, token) = (&exposure.key, offset + started, token(id, len));
            // SAFETY: the operation, which keeps its buffer, lasts until these bytes are settled.
            let outcome = unsafe {
                match way {
                    Way::Put => btl.put(peer, key, at, piece, token),
                    Way::Get => btl.get(peer, key, at, piece, token),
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
        operations.settle(id, done);
        Some((Ticket(id), started))
    }
}
