//! The progress thread of osc, which answers one-sided accesses while the program is outside MPI.
//!
//! It runs while the process has a window that is served by messages. It runs only those windows'
//! servers, and so none of the program's callbacks. While the program computes, the thread sleeps
//! on the BTLs' descriptors. That would make every message cost a wake-up, so while the program
//! keeps calling MPI the thread only looks in, after pauses that grow until it is of use again.

use std::cell::{Cell, OnceCell, RefCell};
use std::os::fd::{OwnedFd, RawFd};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use convoy_core::btl::Sleep;
use convoy_core::descriptor::above_stdio;
use convoy_core::engine::Progress;
use convoy_core::{Result, error};

use crate::lock::{self, Locked};
use crate::wait::Wakeup;
use crate::{Process, threads};

/// The name that the thread records in place of the name of an MPI function.
const PSEUDO_CALL_NAME: &str = "window server";
const SHORTEST_PAUSE: Duration = Duration::from_micros(20);
/// This bounds the delay of the first access after the program has stopped calling MPI. A look
/// takes under a hundredth of it from the program.
const LONGEST_PAUSE: Duration = Duration::from_millis(1);
/// How long the thread keeps polling after a request, since an epoch is several round trips.
const LINGER: Duration = Duration::from_micros(30);
/// A call of the program may leave a reply half sent, with no event to follow.
const LONGEST_SLEEP: Duration = Duration::from_millis(100);

thread_local! {
    static IS_WINDOW_THREAD: Cell<bool> = const { Cell::new(false) };
}

#[derive(Default)]
pub(crate) struct WindowThread {
    thread: RefCell<Option<JoinHandle<()>>>,
    eventfd: OnceCell<OwnedFd>,
    state: Cell<State>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Stopped,
    /// The thread will look again by itself.
    Running,
    /// The thread has armed the BTLs, and sleeps on their descriptors.
    Armed,
    /// A thread of the program sleeps inside MPI, and wakes this one when that sleep ends.
    Parked,
}

/// What the thread does until it looks again.
enum Next {
    Poll,
    Pause,
    Sleep(Vec<RawFd>, Sleep),
    Exit,
}

impl Process {
    /// Starts the thread if a window needs it and it is not running.
    pub fn start_window_thread(&'static self) {
        let is_wanted = self.settings().window_thread && !self.settings().async_progress;
        if is_wanted
            && self.window_thread.state.get() == State::Stopped
            && self.engine().tasks().has_servers()
            && let Err(error) = self.spawn_window_thread()
        {
            let message =
                format!("accesses to {} will wait until it calls MPI: {error}", self.name);
            self.engine().bootstrap().warn("window_thread", &message);
        }
    }

    fn spawn_window_thread(&'static self) -> Result<()> {
        let this = &self.window_thread;
        self.stop_window_thread();
        self.held().enable_lock();
        let eventfd = match this.eventfd.get() {
            Some(eventfd) => eventfd,
            None => {
                let eventfd = above_stdio(Wakeup::new_eventfd()?).map_err(|cause| {
                    error!(Other, "cannot move an eventfd: {cause}; raise `ulimit -n`")
                })?;
                this.eventfd.get_or_init(|| eventfd)
            }
        };
        let (process, wakeup) = (Locked::new(self), Wakeup::of(eventfd));
        let thread = threads::spawn("convoy-window", move || run(&process, wakeup))?;
        this.thread.replace(Some(thread));
        this.state.set(State::Running);
        Ok(())
    }

    pub(crate) fn stop_window_thread(&self) {
        let Some(thread) = self.window_thread.thread.take() else { return };
        if self.window_thread.state.get() == State::Stopped {
            // The thread has had its last look, and needs the lock no more.
            return drop(thread.join());
        }
        self.take_over_from_window_thread();
        self.window_thread.state.set(State::Stopped);
        self.window_thread.wake();
        // A panic of the thread has been printed already.
        let _ = self.held().unlocked(|| thread.join());
    }

    /// Lets a thread of the program arm the BTLs and sleep.
    #[inline]
    pub(crate) fn take_over_from_window_thread(&self) {
        if self.window_thread.state.get() == State::Armed {
            self.engine().pml().disarm();
            self.window_thread.state.set(State::Parked);
        }
    }

    /// Wakes the thread after a sleep of the program's, if it has been parked meanwhile.
    #[inline]
    pub(crate) fn hand_back_to_window_thread(&self) {
        if self.window_thread.state.get() == State::Parked {
            self.window_thread.state.set(State::Running);
            self.window_thread.wake();
        }
    }

    /// Polls once if nobody else does. `last_request` is when the thread was last of use.
    fn progress_once(&self, last_request: &mut Option<Instant>) -> Next {
        let (engine, held, state) = (self.engine(), self.held(), &self.window_thread.state);
        let was_armed = state.get() == State::Armed;
        if was_armed {
            engine.pml().disarm();
        }
        if state.get() == State::Stopped || !engine.tasks().has_servers() {
            state.set(State::Stopped);
            return Next::Exit;
        }
        if held.sleepers().is_one_in_kernel() {
            state.set(State::Parked);
            return Next::Sleep(Vec::new(), Sleep::UntilWoken);
        }
        state.set(State::Running);
        let program_has_called = held.current_call() != PSEUDO_CALL_NAME;
        held.set_current_call(&PSEUDO_CALL_NAME);
        // Polling would raise the quotas of paused senders, whose messages nobody takes yet.
        if held.sleepers().has_poller() || engine.pml().has_paused_senders() {
            return Next::Pause;
        }
        let is_lingering = last_request.is_some_and(|time| time.elapsed() < LINGER);
        let (polled, served) = engine.progress_servers();
        if served.is_made() || (polled.is_made() && is_lingering) {
            *last_request = Some(Instant::now());
            return Next::Poll;
        }
        if program_has_called || (was_armed && polled == Progress::Idle) {
            return Next::Pause;
        }
        if is_lingering || polled.is_made() {
            return if was_armed { Next::Pause } else { Next::Poll };
        }
        state.set(State::Armed);
        let sleep = engine.pml().arm().min(Sleep::AtMost(LONGEST_SLEEP));
        Next::Sleep(engine.pml().descriptors(), sleep)
    }
}

impl WindowThread {
    pub(crate) fn is_current() -> bool {
        IS_WINDOW_THREAD.get()
    }

    fn wake(&self) {
        if let Some(eventfd) = self.eventfd.get() {
            Wakeup::of(eventfd).wake();
        }
    }
}

fn run(process: &Locked<&'static Process>, wakeup: Wakeup<'_>) {
    IS_WINDOW_THREAD.set(true);
    // The kernel's usual slack of 50 µs would be most of a short pause. A refusal costs only that.
    let _ = rustix::thread::set_current_timer_slack(1000.try_into().ok());
    let (mut pause, mut last_request) = (SHORTEST_PAUSE, None);
    loop {
        let before = last_request;
        // Waiting for the lock would make each of the program's calls wake this thread.
        let next = lock::try_with(|held| process.get(held).progress_once(&mut last_request));
        if last_request != before {
            pause = SHORTEST_PAUSE;
        }
        match next.unwrap_or(Next::Pause) {
            Next::Poll | Next::Sleep(_, Sleep::No) => {}
            Next::Sleep(descriptors, sleep) => wakeup.block(&descriptors, sleep, None),
            Next::Pause => {
                wakeup.block(&[], Sleep::AtMost(pause), None);
                pause = LONGEST_PAUSE.min(2 * pause);
            }
            Next::Exit => return,
        }
    }
}
