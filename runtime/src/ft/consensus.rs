//! One member's part in one agreement, as a state machine that does no input or output.
//!
//! The algorithm is the Early Returning Agreement (Herault et al., SC '15). Votes go up a binary
//! tree, the root decides, and the decision comes down, so that a member sends three messages when
//! nobody dies. The tree mends itself: a member's parent is its nearest live ancestor, or else the
//! lowest live member, which is the root.
//!
//! The old root may have decided before it died, and some members may have returned since. So a
//! parent *queries* each child that it adopts, and a member that has decided answers with the
//! decision. A new root decides afresh only when every child has voted. A member votes only while
//! it is undecided, and takes no decision from a member that it knows to be dead. Thus no survivor
//! can hold the old decision then.

use std::collections::BTreeSet;

use convoy_core::peer::Peer;

use super::members::Members;
use super::vote::Vote;

/// The binary tree without its dead members.
struct Tree<'a> {
    count: u32,
    dead: &'a BTreeSet<u32>,
}

impl Tree<'_> {
    fn root(&self) -> u32 {
        (0..).find(|index| !self.dead.contains(index)).unwrap_or_default()
    }

    fn parent(&self, index: u32) -> Option<u32> {
        let above = |&index: &u32| Some(index.checked_sub(1)? / 2);
        let mut ancestors = std::iter::successors(above(&index), above);
        let nearest = ancestors.find(|ancestor| !self.dead.contains(ancestor));
        nearest.or_else(|| Some(self.root()).filter(|&root| root != index))
    }

    fn children(&self, index: u32) -> Vec<u32> {
        let mut candidates = Vec::from_iter((index == self.root()).then_some(0));
        candidates.extend(Self::first_children(index));
        let mut children = Vec::new();
        while let Some(next) = candidates.pop() {
            if self.dead.contains(&next) {
                candidates.extend(Self::first_children(next));
            } else if next < self.count && next != index {
                children.push(next);
            }
        }
        children
    }

    /// The children that a member has while none is dead, if the tree is large enough.
    fn first_children(index: u32) -> [u32; 2] {
        [2 * index + 1, 2 * index + 2]
    }
}

pub enum Step {
    Query(Peer),
    SendVote(Peer, Vote),
    Decide(Vote),
}

#[derive(Default)]
pub struct Consensus {
    /// This is set once the program has made its call here. Messages may come before that.
    members: Option<Members>,
    merged: Option<Vote>,
    voters: BTreeSet<Peer>,
    queried: BTreeSet<Peer>,
    /// The parent that has this member's vote.
    parent: Option<u32>,
    /// The members that have sent a vote or a query, and wait for the decision.
    pub waiting: BTreeSet<Peer>,
}

impl Consensus {
    pub fn begin(&mut self, members: Members, own: Vote) {
        self.members = Some(members);
        self.merge(own);
    }

    pub fn add_vote(&mut self, voter: Peer, vote: Vote) {
        self.voters.insert(voter);
        self.waiting.insert(voter);
        self.merge(vote);
    }

    fn merge(&mut self, vote: Vote) {
        self.merged = self.merged.take().into_iter().chain([vote]).reduce(Vote::merge);
    }

    /// Returns what to do now, after a vote has come or a member has failed.
    pub fn advance(&mut self) -> Vec<Step> {
        let (Some(members), Some(merged)) = (&self.members, &self.merged) else {
            return Vec::new();
        };
        let (me, dead) = (members.own_index(), members.indices_of(&members.comm().failed()));
        let tree = Tree { count: members.count(), dead: &dead };
        let mut missing = tree.children(me);
        missing.retain(|&child| !self.voters.contains(&members.peer(child)));
        if !missing.is_empty() {
            // A first child has had no other parent, from which it could have got a decision.
            missing.retain(|child| !Tree::first_children(me).contains(child));
            let adopted = missing.into_iter().map(|child| members.peer(child));
            return adopted.filter(|&peer| self.queried.insert(peer)).map(Step::Query).collect();
        }
        let vote = Vote { failed: &merged.failed | &dead, ..merged.clone() };
        match tree.parent(me) {
            None => vec![Step::Decide(vote)],
            Some(parent) if self.parent.replace(parent) == Some(parent) => Vec::new(),
            Some(parent) => vec![Step::SendVote(members.peer(parent), vote)],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parents_and_children_form_one_tree_whoever_is_dead() {
        let count = 10;
        for mask in 0..(1 << count) - 1 {
            let (dead, live): (BTreeSet<_>, _) = (0..count).partition(|it| mask >> it & 1 == 1);
            let tree = Tree { count, dead: &dead };
            for &index in &live {
                let mut children = tree.children(index);
                children.sort_unstable();
                let expected = live.iter().copied().filter(|&it| tree.parent(it) == Some(index));
                assert_eq!(children, Vec::from_iter(expected), "{index} without {dead:?}");
                assert_eq!(tree.parent(index).is_none(), live.first() == Some(&index));
            }
        }
    }
}
