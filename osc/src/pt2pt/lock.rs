//! The lock on one process's part of a window, as its server keeps it.
//!
//! It goes to the first in line, and if that one wants to share it, to all who do. A request is
//! answered with no data when it is granted. One that gives way to a writer is first answered with
//! the nanoseconds after which its origin may insist.

use std::collections::VecDeque;
use std::time::Instant;

use convoy_core::Result;
use convoy_core::buffer::Buffer;
use convoy_core::comm::Comm;
use convoy_core::fairness::deferral;
use convoy_core::pml::Mode;

use crate::LockKind;

#[derive(Clone, Copy)]
pub struct Applicant {
    pub origin: usize,
    /// Of its answers.
    pub tag: i32,
    pub kind: LockKind,
}

#[derive(Default)]
pub struct Lock {
    holders: usize,
    exclusive: bool,
    queue: VecDeque<Applicant>,
    /// When the queue formed or the lock was last handed over. None while there is no queue.
    awaited_since: Option<Instant>,
}

impl Lock {
    pub fn ask(&mut self, comm: &Comm, applicant: Applicant) -> Result<()> {
        if self.admits(applicant.kind) {
            let time = self.awaited_since.map(|since| deferral(since.elapsed()));
            let Some(time) = time.filter(|time| !time.is_zero()) else {
                self.grant(comm, applicant);
                return Ok(());
            };
            let answer = Buffer::encode(&[time.as_nanos() as u64])?;
            comm.send_detached(&answer, applicant.origin, applicant.tag, Mode::Standard);
        }
        self.awaited_since.get_or_insert_with(Instant::now);
        self.queue.push_back(applicant);
        Ok(())
    }

    /// Lets an origin that has given way share the lock, unless a writer has it by now.
    pub fn insist(&mut self, comm: &Comm, origin: usize) {
        let is_due = |it: &Applicant| it.origin == origin && self.admits(it.kind);
        let place = self.queue.iter().position(is_due);
        if let Some(applicant) = place.and_then(|place| self.queue.remove(place)) {
            self.grant(comm, applicant);
        }
    }

    pub fn release(&mut self, comm: &Comm) {
        self.holders = self.holders.saturating_sub(1);
        if self.holders > 0 {
            return;
        }
        let Some(first) = self.queue.pop_front() else { return };
        self.grant(comm, first);
        if first.kind == LockKind::Shared {
            for applicant in std::mem::take(&mut self.queue) {
                match applicant.kind {
                    LockKind::Shared => self.grant(comm, applicant),
                    LockKind::Exclusive => self.queue.push_back(applicant),
                }
            }
        }
        self.awaited_since = (!self.queue.is_empty()).then(Instant::now);
    }

    fn admits(&self, kind: LockKind) -> bool {
        self.holders == 0 || (kind == LockKind::Shared && !self.exclusive)
    }

    fn grant(&mut self, comm: &Comm, Applicant { origin, tag, kind }: Applicant) {
        (self.holders, self.exclusive) = (self.holders + 1, kind == LockKind::Exclusive);
        comm.send_detached(&Buffer::EMPTY, origin, tag, Mode::Standard);
    }
}
