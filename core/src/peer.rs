//! The table of processes that this one can talk to.

use std::cell::RefCell;
use std::fmt;
use std::rc::Rc;

use crate::rte::{Job, JobId, Secret};
use crate::{Result, ensure};

/// An index in this process's [`Directory`]. In its own job a rank's index is the rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Peer(pub u32);

impl Peer {
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A process's name, which means the same in every process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Name {
    pub job: JobId,
    pub rank: u32,
}

/// What a rank publishes when it starts: named entries, such as each BTL's address.
#[derive(Clone, Debug, Default)]
pub struct Card(Vec<u8>);

impl Card {
    /// The most bytes in a key or in a value.
    pub const FIELD_LIMIT: usize = u16::MAX as usize;

    pub fn insert(&mut self, key: &str, value: &[u8]) -> Result<()> {
        let longest = key.len().max(value.len());
        ensure!(longest <= Self::FIELD_LIMIT, Intern, "the address of {key} exceeds 65,535 bytes");
        for field in [key.as_bytes(), value] {
            self.0.extend((field.len() as u16).to_le_bytes());
            self.0.extend(field);
        }
        Ok(())
    }

    /// A damaged card has no entries from the damage on.
    pub fn get(&self, key: &str) -> Option<&[u8]> {
        let mut rest = self.0.as_slice();
        let mut field = || {
            let (len, tail) = rest.split_first_chunk()?;
            let (field, tail) = tail.split_at_checked(u16::from_le_bytes(*len).into())?;
            rest = tail;
            Some(field)
        };
        std::iter::from_fn(|| field().zip(field()))
            .find_map(|(name, value)| (name == key.as_bytes()).then_some(value))
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

impl From<Vec<u8>> for Card {
    fn from(bytes: Vec<u8>) -> Self {
        Self(bytes)
    }
}

/// A job, and the card of each of its ranks.
#[derive(Debug)]
pub struct Roster {
    pub job: Job,
    pub cards: Vec<Card>,
}

/// Every process that this one knows of: its own job first, then the jobs that it has met.
#[derive(Debug)]
pub struct Directory {
    me: Peer,
    /// Each roster with the index of its rank 0, in ascending order.
    rosters: RefCell<Vec<(Peer, Rc<Roster>)>>,
}

impl Directory {
    pub fn new(own: Rc<Roster>, rank: u32) -> Self {
        Self { me: Peer(rank), rosters: RefCell::new(vec![(Peer(0), own)]) }
    }

    pub fn me(&self) -> Peer {
        self.me
    }

    /// The roster that holds `peer`, and its rank there.
    pub fn locate(&self, peer: Peer) -> (Rc<Roster>, u32) {
        let rosters = self.rosters.borrow();
        let (first, roster) = &rosters[rosters.partition_point(|(first, _)| *first <= peer) - 1];
        (roster.clone(), peer.0 - first.0)
    }

    pub fn name(&self, peer: Peer) -> Name {
        let (roster, rank) = self.locate(peer);
        Name { job: roster.job.id, rank }
    }

    pub fn find(&self, name: Name) -> Option<Peer> {
        let rosters = self.rosters.borrow();
        let (first, roster) = rosters.iter().find(|(_, roster)| roster.job.id == name.job)?;
        (name.rank < roster.job.size()).then(|| Peer(first.0 + name.rank))
    }

    /// The secret of the job that `peer` belongs to.
    pub fn secret(&self, peer: Peer) -> Secret {
        self.locate(peer).0.job.secret.clone()
    }

    /// The entry that `peer` published under `key`.
    pub fn published(&self, peer: Peer, key: &str) -> Option<Vec<u8>> {
        let (roster, rank) = self.locate(peer);
        roster.cards[rank as usize].get(key).map(Vec::from)
    }

    /// A value that is equal for the ranks of one job on one host, and for no others.
    pub fn host(&self, peer: Peer) -> (JobId, u32) {
        let (roster, rank) = self.locate(peer);
        (roster.job.id, roster.job.host_of[rank as usize])
    }

    /// Names a peer for the user: "rank 3 on node1".
    pub fn describe(&self, peer: Peer) -> impl fmt::Display + use<> {
        let (roster, rank) = self.locate(peer);
        let host = &roster.job.hosts[roster.job.host_of[rank as usize] as usize];
        format!("rank {rank} on {host}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_cut_short_yields_only_its_whole_entries() {
        let mut card = Card::default();
        card.insert("sm", b"").unwrap();
        card.insert("tcp", b"address").unwrap();
        assert_eq!(card.get("tcp"), Some(&b"address"[..]));
        assert_eq!(card.get("verbs"), None);
        for len in 6..card.as_bytes().len() {
            let cut = Card::from(card.as_bytes()[..len].to_vec());
            assert_eq!((cut.get("sm"), cut.get("tcp")), (Some(&b""[..]), None));
        }
    }
}
