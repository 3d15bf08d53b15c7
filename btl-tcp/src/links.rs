//! The table of links, each made on first use.

use std::ops::{Index, IndexMut};

use convoy_core::peer::{Directory, Peer};
use slab::Slab;

use crate::address::{Contact, Local};
use crate::link::Link;
use crate::site::Source;

pub struct Links {
    pub local: Local,
    /// Links are never removed, so the keys are those below the length.
    links: Slab<Link>,
    key_of_peer: Vec<Option<u32>>,
    /// The links of peers that are forgotten, for others to take over.
    vacant: Vec<usize>,
}

impl Links {
    pub fn new(local: Local) -> Self {
        Self { local, links: Slab::new(), key_of_peer: Vec::new(), vacant: Vec::new() }
    }

    pub fn keys(&self) -> std::ops::Range<usize> {
        0..self.links.len()
    }

    #[inline]
    pub fn key(&mut self, peer: Peer, directory: &Directory) -> usize {
        match self.key_of_peer.get(peer.index()) {
            Some(&Some(key)) => key as usize,
            _ => self.add(peer, directory),
        }
    }

    #[cold]
    fn add(&mut self, peer: Peer, directory: &Directory) -> usize {
        let key = self.vacant.pop().unwrap_or(self.links.vacant_key());
        self.key_of_peer.resize(self.key_of_peer.len().max(peer.index() + 1), None);
        self.key_of_peer[peer.index()] = Some(key as u32);
        let contact = Contact::new(peer, directory, &self.local);
        match self.links.get_mut(key) {
            Some(link) => link.renew(contact, peer),
            None => drop(self.links.insert(Link::new(contact, Source::Link(key), peer))),
        }
        key
    }

    /// Gives the peer's link up unless it is open, and says whether it has none now.
    pub fn forget(&mut self, peer: Peer) -> bool {
        let Some(slot @ &mut Some(key)) = self.key_of_peer.get_mut(peer.index()) else {
            return true;
        };
        let link = &mut self.links[key as usize];
        if link.is_open() {
            return false;
        }
        // A caller that has been challenged for this link is refused from now on.
        link.renew(link.contact.clone(), peer);
        *slot = None;
        self.vacant.push(key as usize);
        true
    }
}

impl Index<usize> for Links {
    type Output = Link;

    #[inline]
    fn index(&self, key: usize) -> &Link {
        &self.links[key]
    }
}

impl IndexMut<usize> for Links {
    #[inline]
    fn index_mut(&mut self, key: usize) -> &mut Link {
        &mut self.links[key]
    }
}
