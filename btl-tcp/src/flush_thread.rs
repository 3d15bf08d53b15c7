//! The thread that connects and writes queued frames while the program is outside MPI.
//!
//! The thread works on a timer, so a steady stream of sends costs one wake-up in each period, and
//! not one for each send. It also checks that the links which are in use still answer. When it has
//! neither job, the thread sleeps until it is woken.

use std::mem;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use convoy_core::error;
use convoy_core::thread::spawn_with_signals_blocked;
use parking_lot::{Condvar, Mutex};

use crate::state::{FlushResult, TcpState};

/// The time between two flushes, which bounds the delay of a frame whose sender computes. It is one
/// tick of a kernel at 250 Hz, so the thread takes little time from the program.
const PERIOD: Duration = Duration::from_millis(4);
/// The period doubles up to this limit while the peers read nothing.
const MAX_PERIOD: Duration = Duration::from_millis(32);

/// The time between two checks of a link.
pub const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// The thread runs none of the program's code, so a small stack is enough.
const STACK_SIZE: usize = 128 << 10;

struct LockedState {
    state: TcpState,
    /// The thread's next flush is at most [`PERIOD`] away, so there is no need to wake it.
    is_flush_due_soon: bool,
    /// The thread sleeps with no time limit, or has not been started.
    is_idle: bool,
    should_exit: bool,
}

struct Shared {
    locked: Mutex<LockedState>,
    wake_up: Condvar,
}

/// The owner of the BTL's state, which the program's threads reach through [`Self::with_state`].
/// The thread itself starts when it is first needed.
pub struct FlushThread {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

impl FlushThread {
    pub fn new(state: TcpState) -> Self {
        let locked = Mutex::new(LockedState {
            state,
            is_flush_due_soon: false,
            is_idle: true,
            should_exit: false,
        });
        Self { shared: Arc::new(Shared { locked, wake_up: Condvar::new() }), thread: None }
    }

    /// Runs `work` under the mutex, and wakes the thread if `work` leaves something to flush.
    #[inline]
    pub fn with_state<T>(&mut self, work: impl FnOnce(&mut TcpState) -> T) -> T {
        let mut locked = self.shared.locked.lock();
        let result = work(&mut locked.state);
        if (locked.state.flush_requested && !locked.is_flush_due_soon)
            || (locked.is_idle && !locked.state.resources.watched_keys.is_empty())
        {
            wake(&self.shared, &mut self.thread, &mut locked);
        }
        locked.state.wake_sleeper_if_needed();
        result
    }
}

impl Drop for FlushThread {
    fn drop(&mut self) {
        self.shared.locked.lock().should_exit = true;
        self.shared.wake_up.notify_one();
        if let Some(thread) = self.thread.take() {
            // If the thread has panicked, the message has been printed already.
            let _ = thread.join();
        }
    }
}

/// Wakes the thread, or starts it.
#[cold]
fn wake(shared: &Arc<Shared>, thread: &mut Option<JoinHandle<()>>, locked: &mut LockedState) {
    (locked.is_flush_due_soon, locked.is_idle) = (true, false);
    if thread.is_some() {
        shared.wake_up.notify_one();
        return;
    }
    let shared = shared.clone();
    let builder = thread::Builder::new().name("convoy-tcp".into()).stack_size(STACK_SIZE);
    match spawn_with_signals_blocked(builder, move || run(&shared)) {
        Ok(started) => *thread = Some(started),
        Err(why) => locked.state.resources.pending_reports.failures.push(error!(
            Other,
            "cannot start the thread that TCP needs: {why}; raise the limit on processes \
             (ulimit -u, or the cgroup's pids.max) or on memory (ulimit -v)"
        )),
    }
}

fn run(shared: &Shared) {
    let mut locked = shared.locked.lock();
    let (mut timeout, mut next_check) = (Some(PERIOD), Instant::now() + CHECK_INTERVAL);
    while !locked.should_exit {
        locked.is_flush_due_soon = timeout == Some(PERIOD);
        let has_links_to_check = !locked.state.resources.watched_keys.is_empty();
        locked.is_idle = timeout.is_none() && !has_links_to_check;
        if let Some(timeout) = timeout {
            shared.wake_up.wait_for(&mut locked, timeout);
        } else if has_links_to_check {
            shared.wake_up.wait_until(&mut locked, next_check);
        } else {
            shared.wake_up.wait(&mut locked);
        }
        let was_woken = locked.is_flush_due_soon && timeout != Some(PERIOD);
        if was_woken || locked.should_exit {
            // The program is probably still inside MPI, and has one period to do the work itself.
            timeout = Some(PERIOD);
            continue;
        }
        let state = &mut locked.state;
        if Instant::now() >= next_check {
            state.check_links();
            next_check = Instant::now() + CHECK_INTERVAL;
        }
        let was_requested = mem::take(&mut state.flush_requested);
        let flushed = state.flush_pending();
        let is_unfinished = mem::take(&mut state.flush_requested);
        state.wake_sleeper_if_needed();
        timeout = match timeout {
            _ if was_requested || flushed == FlushResult::Something => Some(PERIOD),
            Some(timeout) if is_unfinished => Some(MAX_PERIOD.min(timeout * 2)),
            _ => None,
        };
    }
}
