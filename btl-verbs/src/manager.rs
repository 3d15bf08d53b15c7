//! The connection manager: a thread that makes connections and reads the devices' asynchronous
//! events, even while the program is outside MPI. It delivers no frames.

use std::collections::VecDeque;
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use convoy_plugin_support::system::{self, EventFd};
use parking_lot::{Mutex, MutexGuard};
use rustix::event::{PollFd, PollFlags, poll};

use crate::connection_qp::ConnectionQp;
use crate::ibv::AsyncEvent;
use crate::settings::Settings;
use crate::state::{Datagram, State};

struct Shared {
    state: Mutex<State>,
    wake_program: EventFd,
    wake_manager: EventFd,
}

/// The owner of the BTL's state, which the program's threads reach through [`Self::with_state`].
/// Dropping it ends the thread.
pub struct Manager {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

impl Manager {
    pub fn start(state: State, connection_qps: Vec<ConnectionQp>) -> io::Result<Self> {
        let (wake_program, wake_manager) = (EventFd::new()?, EventFd::new()?);
        let settings = state.settings.clone();
        let shared = Arc::new(Shared { state: Mutex::new(state), wake_program, wake_manager });
        let worker =
            Worker { shared: shared.clone(), connection_qps, settings, unsent: VecDeque::new() };
        Ok(Self { shared, thread: Some(system::spawn("convoy-verbs", || worker.run())?) })
    }

    #[inline(always)]
    pub fn with_state<T>(&self, work: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.shared.state.lock();
        let result = work(&mut state);
        if state.has_work_for_manager {
            self.wake(&mut state);
        }
        // A rank that spins would otherwise take the lock again before the thread has woken.
        MutexGuard::unlock_fair(state);
        result
    }

    #[cold]
    fn wake(&self, state: &mut State) {
        state.has_work_for_manager = false;
        self.shared.wake_manager.notify();
    }

    /// Returns the eventfd that ends a sleep when the thread has left something for a poll.
    pub fn event_fd(&self) -> &EventFd {
        &self.shared.wake_program
    }
}

impl Drop for Manager {
    fn drop(&mut self) {
        self.with_state(|state| (state.should_exit, state.has_work_for_manager) = (true, true));
        if let Some(thread) = self.thread.take() {
            // If the thread has panicked, the message has been printed already.
            let _ = thread.join();
        }
    }
}

/// The datagram queue pairs are used outside the lock, since finding a neighbour can take a second.
struct Worker {
    shared: Arc<Shared>,
    /// One for each rail.
    connection_qps: Vec<ConnectionQp>,
    settings: Settings,
    /// The datagrams that have found their queue full.
    unsent: VecDeque<Datagram>,
}

impl Worker {
    /// Past this many, the oldest are dropped. Their senders' timers have run out by then.
    const MAX_UNSENT: usize = 4096;

    fn run(mut self) {
        let mut should_exit = false;
        while !should_exit {
            self.shared.wake_manager.clear();
            // The lock may take long to get, and the answers that come meanwhile have not been read.
            let now = Instant::now();
            let hellos = Vec::from_iter(self.connection_qps.iter_mut().map(ConnectionQp::receive));
            let mut state = self.shared.state.lock();
            for (rail, hellos) in hellos.into_iter().enumerate() {
                while let Some(event) = self.connection_qps[rail].port.device.next_async_event() {
                    state.handle_event(rail, event);
                }
                match hellos {
                    Ok(hellos) => state.handle_hellos(rail, &hellos, now),
                    Err(error) => {
                        let error =
                            AsyncEvent::Error { description: error.to_string(), queue_pair: None };
                        state.handle_event(rail, error);
                    }
                }
            }
            let is_alive = Vec::from_iter(state.rails.iter().map(|rail| !rail.is_dead));
            let due = state.run_timers(now);
            self.unsent.extend(state.outbox.drain(..));
            if state.is_armed && state.needs_poll {
                self.shared.wake_program.notify();
            }
            (should_exit, state.has_work_for_manager) = (state.should_exit, false);
            MutexGuard::unlock_fair(state);
            self.send_datagrams();
            if !should_exit {
                self.sleep(&is_alive, due.map(|due| due.saturating_duration_since(Instant::now())));
            }
        }
    }

    fn send_datagrams(&mut self) {
        self.unsent.drain(..self.unsent.len().saturating_sub(Self::MAX_UNSENT));
        self.unsent.retain(|Datagram { rail, to, hello }| {
            let connection_qp = &mut self.connection_qps[*rail];
            let must_wait = !connection_qp.can_send();
            if !must_wait {
                connection_qp.send(to, hello, &self.settings);
            }
            must_wait
        });
    }

    /// The descriptors of a device that has gone are always readable.
    fn sleep(&self, is_alive: &[bool], timeout: Option<Duration>) {
        let rails =
            self.connection_qps.iter().zip(is_alive).filter_map(|(it, alive)| alive.then_some(it));
        let rails =
            rails.flat_map(|it| [it.port.device.async_event_fd(), it.completions.channel_fd()]);
        let watch = |descriptor| PollFd::from_borrowed_fd(descriptor, PollFlags::IN);
        let mut all: Vec<_> = rails.chain([self.shared.wake_manager.as_fd()]).map(watch).collect();
        // The result does not matter, because the next pass checks every source.
        let _ = poll(&mut all, timeout.and_then(|time| time.try_into().ok()).as_ref());
    }
}
