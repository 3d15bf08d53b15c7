//! The thread that drives the provider while the program computes or sleeps.
//!
//! Most providers move data and make connections only inside a call, and not all have a descriptor
//! to sleep on. So the thread polls, at intervals that suit what may need it.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use convoy_plugin_support::system::{self, EventFd};
use parking_lot::{Condvar, Mutex};

use crate::state::State;

/// The time between two polls while sends are unfinished. It is one tick of a kernel at 250 Hz, so
/// the thread takes little time from the program.
const PERIOD: Duration = Duration::from_millis(4);
/// The time between two polls while a peer may be reading this process's memory, of which each poll
/// moves only a part.
const READ_PERIOD: Duration = Duration::from_micros(500);
/// The time between two polls with nothing to do. A peer's sends may need this process's provider
/// to answer, and that peer may be waiting to exit.
const IDLE_PERIOD: Duration = Duration::from_millis(250);
/// The thread goes on polling for this many periods, since a short send has no completion.
const TRAILING_PERIODS: u32 = 8;
/// While the program sleeps, the time between two polls is this share of its sleep so far, within
/// these limits.
const SLEEP_DIVISOR: u32 = 32;
const SLEEP_PERIODS: (Duration, Duration) = (Duration::from_micros(50), Duration::from_millis(8));

struct Locked {
    state: State,
    /// Since when the program has been asleep on the eventfd.
    armed_since: Option<Instant>,
    /// The thread is asleep for an [`IDLE_PERIOD`].
    is_idle: bool,
    should_exit: bool,
}

struct Shared {
    locked: Mutex<Locked>,
    wake_thread: Condvar,
    wake_program: EventFd,
}

/// The owner of the BTL's state. Dropping it ends the thread.
pub struct ProgressThread {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

impl ProgressThread {
    pub fn start(state: State) -> io::Result<Self> {
        let locked =
            Mutex::new(Locked { state, armed_since: None, is_idle: false, should_exit: false });
        let shared =
            Arc::new(Shared { locked, wake_thread: Condvar::new(), wake_program: EventFd::new()? });
        let for_thread = shared.clone();
        Ok(Self { shared, thread: Some(system::spawn("convoy-ofi", move || run(&for_thread))?) })
    }

    #[inline(always)]
    pub fn with_state<T>(&self, work: impl FnOnce(&mut State) -> T) -> T {
        let mut locked = self.shared.locked.lock();
        let result = work(&mut locked.state);
        if locked.is_idle && locked.state.has_posted {
            locked.is_idle = false;
            self.shared.wake_thread.notify_one();
        }
        result
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.shared.wake_program.as_fd()
    }

    pub fn arm(&self) -> Option<Duration> {
        let mut locked = self.shared.locked.lock();
        if locked.state.progress() {
            return Some(Duration::ZERO);
        }
        locked.armed_since = Some(Instant::now());
        self.shared.wake_thread.notify_one();
        locked.state.awaits_time_limit().then_some(PERIOD)
    }

    pub fn disarm(&self) {
        self.shared.locked.lock().armed_since = None;
        self.shared.wake_program.clear();
    }
}

impl Drop for ProgressThread {
    fn drop(&mut self) {
        self.shared.locked.lock().should_exit = true;
        self.shared.wake_thread.notify_one();
        if let Some(thread) = self.thread.take() {
            // If the thread has panicked, the message has been printed already.
            let _ = thread.join();
        }
    }
}

fn run(shared: &Shared) {
    let (mut locked, mut periods_left) = (shared.locked.lock(), 0u32);
    while !locked.should_exit {
        let is_busy = std::mem::take(&mut locked.state.has_posted) || locked.state.is_busy();
        periods_left = if is_busy { TRAILING_PERIODS } else { periods_left.saturating_sub(1) };
        let while_asleep = |since: Instant| {
            (since.elapsed() / SLEEP_DIVISOR).clamp(SLEEP_PERIODS.0, SLEEP_PERIODS.1)
        };
        let periods = [
            locked.armed_since.map(while_asleep),
            (periods_left > 0).then_some(PERIOD),
            locked.state.has_readers().then_some(READ_PERIOD),
        ];
        let period = periods.into_iter().flatten().min();
        locked.is_idle = period.is_none();
        shared.wake_thread.wait_for(&mut locked, period.unwrap_or(IDLE_PERIOD));
        if locked.state.progress() && locked.armed_since.is_some() {
            shared.wake_program.notify();
        }
    }
}
