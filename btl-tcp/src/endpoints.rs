//! The table of endpoints. It grows with the number of peers in use, whatever the job's size. An
//! endpoint's *key* is its index in the table.
//!
//! A peer's endpoints are numbered, and the number is the endpoint's *lane*. Lane 0 carries every
//! frame that must arrive in order. The others carry only bulk data.

use std::ops::{Index, IndexMut, Range};

use convoy_core::peer::{Peer, ProcTable};
use rustc_hash::FxHashMap;
use slab::Slab;

use crate::address::{LocalAddresses, PeerContact};
use crate::endpoint::Endpoint;
use crate::keys::Keyring;
use crate::resources::EventSource;

/// The most connections between two processes.
pub const MAX_LANES: u8 = 8;

/// The keys of one peer's endpoints, by lane.
#[derive(Clone, Copy, Default)]
pub struct Lanes([Option<u32>; MAX_LANES as usize]);

impl Lanes {
    pub fn get(&self, lane: u8) -> Option<usize> {
        self.0[usize::from(lane)].map(|key| key as usize)
    }

    pub fn keys(self) -> impl Iterator<Item = usize> {
        (0..MAX_LANES).filter_map(move |lane| self.get(lane))
    }
}

pub struct Endpoints {
    pub local_addresses: LocalAddresses,
    pub keyring: Keyring,
    /// Endpoints are never removed, so the keys are the numbers below the length.
    endpoints: Slab<Endpoint>,
    lanes_of_peer: FxHashMap<Peer, Lanes>,
    /// The last result of [`Self::key_for_sending`], so that a series of sends to one peer needs
    /// only one hash look-up.
    last_used: Option<(Peer, usize)>,
    /// The keys of endpoints whose peers have been forgotten. New peers reuse them.
    vacant_keys: Vec<usize>,
}

impl Endpoints {
    pub fn new(local_addresses: LocalAddresses, keyring: Keyring) -> Self {
        Self {
            local_addresses,
            keyring,
            endpoints: Slab::new(),
            lanes_of_peer: FxHashMap::default(),
            last_used: None,
            vacant_keys: Vec::new(),
        }
    }

    pub fn keys(&self) -> Range<usize> {
        0..self.endpoints.len()
    }

    pub fn lanes(&self, peer: Peer) -> Lanes {
        self.lanes_of_peer.get(&peer).copied().unwrap_or_default()
    }

    /// Returns the key of the peer's lane 0. On first use, this makes the endpoint and reads the
    /// peer's address.
    #[inline]
    pub fn key_for_sending(&mut self, peer: Peer, proc_table: &ProcTable) -> usize {
        match self.last_used {
            Some((last, key)) if last == peer => key,
            _ => self.look_up(peer, proc_table),
        }
    }

    fn look_up(&mut self, peer: Peer, proc_table: &ProcTable) -> usize {
        let key = self.find_or_add(peer, 0, proc_table);
        self.resolve_addresses(key, proc_table);
        self.last_used = Some((peer, key));
        key
    }

    /// Returns the key of the peer's endpoint, and makes the endpoint if need be. It does not read
    /// the peer's address, which may cost a request to the launcher.
    pub fn find_or_add(&mut self, peer: Peer, lane: u8, proc_table: &ProcTable) -> usize {
        self.lanes(peer).get(lane).unwrap_or_else(|| self.add(peer, lane, proc_table))
    }

    /// Reads the address and the host of an endpoint's peer, unless the endpoint has them already.
    pub fn resolve_addresses(&mut self, key: usize, proc_table: &ProcTable) {
        let endpoint = &mut self.endpoints[key];
        if endpoint.contact.peer_addresses.is_none() {
            let addresses = self.local_addresses.addresses_of(endpoint.peer(), proc_table);
            endpoint.contact.peer_addresses = Some(addresses.unwrap_or_default());
            endpoint.contact.description = proc_table.describe(endpoint.peer()).to_string();
        }
    }

    #[cold]
    fn add(&mut self, peer: Peer, lane: u8, proc_table: &ProcTable) -> usize {
        let key = self.vacant_keys.pop().unwrap_or(self.endpoints.vacant_key());
        self.lanes_of_peer.entry(peer).or_default().0[usize::from(lane)] = Some(key as u32);
        let contact = PeerContact::new(peer, &self.keyring, proc_table);
        if let Some(endpoint) = self.endpoints.get_mut(key) {
            endpoint.reset(contact, peer);
        } else {
            self.endpoints.insert(Endpoint::new(contact, EventSource::Endpoint(key), peer));
        }
        self.endpoints[key].lane = lane;
        key
    }

    /// Frees the peer's endpoints for reuse. Returns false, and does nothing, if one is active.
    pub fn forget(&mut self, peer: Peer) -> bool {
        let lanes = self.lanes(peer);
        if lanes.keys().any(|key| self.endpoints[key].is_active()) {
            return false;
        }
        for key in lanes.keys() {
            // The new generation refuses a client that has already been challenged.
            let endpoint = &mut self.endpoints[key];
            endpoint.reset(endpoint.contact.clone(), peer);
            self.vacant_keys.push(key);
        }
        self.lanes_of_peer.remove(&peer);
        self.last_used = None;
        true
    }
}

impl Index<usize> for Endpoints {
    type Output = Endpoint;

    #[inline]
    fn index(&self, key: usize) -> &Endpoint {
        &self.endpoints[key]
    }
}

impl IndexMut<usize> for Endpoints {
    #[inline]
    fn index_mut(&mut self, key: usize) -> &mut Endpoint {
        &mut self.endpoints[key]
    }
}
