//! The rank's side of the launcher's failure detector.

use std::os::fd::{AsFd, BorrowedFd};

use convoy_core::ft::{FailureDetector, Notice, Revocation};
use convoy_core::peer::Name;
use rustix::time::{ClockId, Timespec, clock_gettime};

use super::Launched;
use super::connection::truncate;
use crate::wire::Request;

#[derive(Default)]
pub(super) struct FailureNews {
    pub notices: Vec<Notice>,
    /// A reply of any kind has been read since the notices were last taken. Its reader may not be
    /// the caller that waits for it, so the process must not sleep yet.
    pub has_unseen_reply: bool,
    pub has_asked_to_leave: bool,
    pub may_leave: bool,
    /// The tick of the coarse clock in which the socket was last looked at.
    looked_at: Option<Timespec>,
}

/// A failed send or read needs no handling here: the launcher has gone, and the lifeline is ending
/// this process.
impl FailureDetector for Launched {
    fn take_notices(&self) -> Vec<Notice> {
        let now = Some(clock_gettime(ClockId::MonotonicCoarse));
        if std::mem::replace(&mut self.news.borrow_mut().looked_at, now) != now {
            self.refresh();
        }
        let mut news = self.news.borrow_mut();
        news.has_unseen_reply = false;
        std::mem::take(&mut news.notices)
    }

    fn refresh(&self) -> bool {
        let _ = self.receive_all_that_arrived();
        self.news.borrow().has_unseen_reply
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.agent.as_fd())
    }

    fn confirm_failure(&self, process: Name, cause: &str) {
        // Once the ranks may leave, a peer that has gone is no failure.
        let is_settled = || {
            let news = self.news.borrow();
            news.may_leave || news.notices.iter().any(|it| it.announces_failure_of(process))
        };
        if !is_settled() {
            let _ =
                self.agent.send(&Request::Unreachable { process, cause: truncate(cause).into() });
        }
        while !is_settled() && self.receive().is_ok() {}
    }

    fn announce(&self, revocation: Revocation) {
        let cause = truncate(&revocation.cause).into();
        let _ = self.agent.send(&Request::Revoke(Revocation { cause, ..revocation }));
    }

    fn may_leave(&self) -> bool {
        let mut news = self.news.borrow_mut();
        if !std::mem::replace(&mut news.has_asked_to_leave, true) {
            let _ = self.agent.send(&Request::Leave);
        }
        news.may_leave
    }
}
