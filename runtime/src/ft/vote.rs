//! The value on which the members of an agreement decide.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::members::Members;
use crate::create::cid::CidProposal;

/// One member's input, or the merge of several. Merging is commutative and idempotent, so a vote
/// that arrives twice, by an old path and by a repaired one, does no harm.
#[derive(Clone, Serialize, Deserialize)]
pub struct Vote {
    /// The AND of the flags of each [side](Members).
    pub flags: [i32; 2],
    /// The indices of the members that any voter knows to have failed.
    pub failed: BTreeSet<u32>,
    /// The indices of those whose failure every voter has acknowledged.
    pub acknowledged: BTreeSet<u32>,
    /// The id for the new communicator, if every voter is shrinking.
    pub cid: Option<CidProposal>,
}

impl Vote {
    pub fn on_flag(members: &Members, flag: i32) -> Self {
        let mut flags = [!0; 2];
        flags[members.own_side()] = flag;
        let acknowledged = members.indices_of(&members.comm().acknowledged());
        Self { flags, failed: BTreeSet::new(), acknowledged, cid: None }
    }

    pub fn on_cid(proposal: CidProposal) -> Self {
        Self {
            flags: [!0; 2],
            failed: BTreeSet::new(),
            acknowledged: BTreeSet::new(),
            cid: Some(proposal),
        }
    }

    pub fn merge(mut self, mut other: Self) -> Self {
        self.flags = [0, 1].map(|side| self.flags[side] & other.flags[side]);
        self.failed.append(&mut other.failed);
        self.acknowledged.retain(|index| other.acknowledged.contains(index));
        self.cid = self.cid.zip(other.cid).map(|(ours, theirs)| ours.max(theirs));
        self
    }
}
