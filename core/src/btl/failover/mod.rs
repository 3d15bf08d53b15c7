//! Keeps a peer's frames flowing when its connection is lost, on a new one or on another BTL.
//!
//! The *primary* is a BTL that [can reset](Btl::can_reset), such as verbs. The *backup* is one that
//! loses nothing by itself, such as TCP. [`protect`] puts a layer between those two and the pml,
//! which sees each as before and never learns of a loss.
//!
//! Both ends count the frames. The primary gives back those that may not have arrived, and they are
//! sent again behind a [marker](wire::Control::Resume) that has the number of the first. The
//! receiver drops what it has had, and holds what is early. So a healthy connection carries no
//! acknowledgement and no sequence number, and a sender never waits in order to change its route.

mod backup;
mod endpoint;
mod primary;
mod receiving;
mod sending;
mod transfers;
mod wire;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::rc::Rc;

use self::backup::Backup;
use self::endpoint::{Endpoints, Route};
use self::primary::Primary;
use self::receiving::{Loss, Receiver};
use self::transfers::Transfers;
use super::{Btl, Sink};
use crate::engine::Progress;
use crate::peer::{Peer, ProcTable};
use crate::{Error, error};

/// Returns the BTLs to use in place of `primary` and `backup`.
pub fn protect(
    primary: Box<dyn Btl>,
    backup: Option<Box<dyn Btl>>,
) -> (Box<dyn Btl>, Option<Box<dyn Btl>>) {
    let descriptor_of = |btl: &dyn Btl| btl.descriptor().map(|it| it.as_raw_fd());
    let (descriptor, backup_descriptor) =
        (descriptor_of(&*primary), backup.as_deref().map(descriptor_of));
    let longest_frame = primary.limits().copied_frame;
    let shared = Rc::new(RefCell::new(Failover {
        longest_frame: backup
            .iter()
            .map(|it| it.limits().copied_frame)
            .fold(longest_frame, usize::min),
        primary,
        backup,
        state: State::default(),
        displaced: VecDeque::new(),
        unprobed: 0,
        is_closing: false,
        is_primary_closed: false,
    }));
    let handle = |descriptor| Handle { shared: shared.clone(), descriptor };
    let backup = backup_descriptor.map(|it| Box::new(Backup(handle(it))) as Box<dyn Btl>);
    (Box::new(Primary(handle(descriptor))), backup)
}

/// The reference to the shared state that [`Primary`] and [`Backup`] each hold.
struct Handle {
    shared: Rc<RefCell<Failover>>,
    descriptor: Option<RawFd>,
}

impl Handle {
    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        // SAFETY: a BTL keeps its descriptor for life, and `shared` keeps the BTL.
        self.descriptor.map(|raw| unsafe { BorrowedFd::borrow_raw(raw) })
    }
}

struct Failover {
    primary: Box<dyn Btl>,
    backup: Option<Box<dyn Btl>>,
    /// The longest payload that both BTLs take.
    longest_frame: usize,
    state: State,
    /// The peers whose frames go by the backup.
    displaced: VecDeque<Peer>,
    /// How many of those have not been probed since the primary last made progress.
    unprobed: usize,
    is_closing: bool,
    is_primary_closed: bool,
}

/// Everything that a BTL's poll may change.
#[derive(Default)]
struct State {
    endpoints: Endpoints,
    transfers: Transfers,
    /// A sink may not call a BTL, so these losses and resets wait until the poll has ended.
    losses: Vec<Loss>,
    to_reset: Vec<Peer>,
    proc_table: Option<Rc<ProcTable>>,
}

impl State {
    fn describe(&self, peer: Peer) -> String {
        let proc_table = self.proc_table.as_ref().expect("a BTL is started before it has a peer");
        proc_table.describe(peer).to_string()
    }

    fn is_foreign(&self, peer: Peer) -> bool {
        self.proc_table.as_ref().is_some_and(|proc_table| proc_table.is_foreign(peer))
    }

    /// Fails a peer as soon as the primary has let go of its memory.
    fn doom(&mut self, peer: Peer, cause: Error) {
        let endpoint = self.endpoint(peer);
        if endpoint.failure.is_none() {
            endpoint.failure = Some(cause);
            endpoint.is_clear = false;
            self.to_reset.push(peer);
        }
    }
}

impl Failover {
    #[inline]
    fn poll(&mut self, route: Route, sink: &mut dyn Sink) -> Progress {
        let btl = match (route, &mut self.backup) {
            (Route::Backup, Some(backup)) => backup,
            _ => &mut self.primary,
        };
        let progress = btl.poll(&mut Receiver { route, state: &mut self.state, sink });
        let State { endpoints, losses, to_reset, .. } = &self.state;
        if endpoints.scheduled.len() | losses.len() | to_reset.len() | self.displaced.len() == 0 {
            return progress;
        }
        self.recover(route, progress, sink)
    }

    #[inline(never)]
    fn recover(&mut self, route: Route, mut progress: Progress, sink: &mut dyn Sink) -> Progress {
        for loss in std::mem::take(&mut self.state.losses) {
            self.handle_loss(loss, sink);
            progress = Progress::Made;
        }
        for peer in std::mem::take(&mut self.state.to_reset) {
            self.primary.reset(peer);
            progress = Progress::Made;
        }
        progress |= self.flush_scheduled();
        if route == Route::Primary {
            if progress.is_made() {
                self.unprobed = self.displaced.len();
            }
            progress |= self.probe_one();
        }
        progress
    }

    #[cold]
    fn handle_loss(&mut self, Loss { peer, cause, is_final }: Loss, sink: &mut dyn Sink) {
        if self.state.endpoint(peer).has_reported_failure {
            return;
        }
        let is_foreign = self.state.is_foreign(peer);
        let endpoint = self.state.endpoint(peer);
        let has_gap = endpoint.incoming.has_gap_after_draining();
        let is_broken = cause.is_some() || std::mem::take(&mut endpoint.peer_has_lost_primary);
        // Another job's process may have opened its backup later, and outside this layer.
        let can_move = is_broken
            && !is_foreign
            && !endpoint.has_lost_backup
            && self.backup.as_mut().is_some_and(|backup| backup.reaches(peer).is_ok());
        let was_on_primary = self.state.endpoint(peer).route == Route::Primary;
        let mut failure = self.state.endpoint(peer).failure.take();
        if !self.state.resend_transfers(peer) {
            let peer = self.state.describe(peer);
            let cause = error!(ProcAborted, "an atomic operation on {peer} may not have been done");
            failure.get_or_insert(cause);
        }
        if has_gap {
            failure.get_or_insert(self.state.lost_frames(peer));
        }
        if is_final && !can_move && was_on_primary {
            failure = failure.or(cause.clone());
        }
        if let Some(failure) = failure {
            return self.fail(peer, failure, sink);
        }
        if !was_on_primary {
            return;
        }
        if let Some(cause) = &cause {
            let next = if can_move { "takes another route" } else { "waits for a new connection" };
            sink.warn("btl_failover", format!("{cause} Its traffic {next}, and nothing is lost."));
        }
        let endpoint = self.state.endpoint(peer);
        endpoint.take_back_frames();
        if can_move {
            endpoint.move_to(Route::Backup, cause.is_some());
            self.displaced.push_back(peer);
        }
        endpoint.first_loss = endpoint.first_loss.take().or(cause);
        self.state.schedule_if_needed(peer);
    }

    fn fail(&mut self, peer: Peer, mut cause: Error, sink: &mut dyn Sink) {
        let endpoint = self.state.endpoint(peer);
        if let Some(first) = endpoint.first_loss.take() {
            cause = Error::new(cause.class(), format!("{first}\nAfter that, {cause}"));
        }
        endpoint.give_up(cause.clone());
        self.state.transfers.drop_all_of(peer);
        self.displaced.retain(|&other| other != peer);
        // A peer that has had all that it needs is free to exit once this process is closing too.
        if !self.is_closing {
            sink.peer_failed(peer, cause);
        }
    }

    /// Moves one peer back to the primary if that works again. One probe in a poll keeps the other
    /// peers' messages fast.
    fn probe_one(&mut self) -> Progress {
        self.unprobed = self.unprobed.min(self.displaced.len());
        if self.unprobed == 0 || self.is_closing {
            self.unprobed = 0;
            return Progress::Idle;
        }
        self.unprobed -= 1;
        self.displaced.rotate_right(1);
        let peer = self.displaced[0];
        let endpoint = self.state.endpoint(peer);
        // The marker on the backup must leave first, since it tells the peer to look for a gap.
        if !self.primary.probe(peer) || endpoint.marker.is_some() {
            return Progress::Idle;
        }
        self.displaced.pop_front();
        endpoint.move_to(Route::Primary, false);
        endpoint.first_loss = None;
        self.state.schedule_if_needed(peer);
        Progress::Made
    }
}
