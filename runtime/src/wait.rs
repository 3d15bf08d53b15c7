//! How a call waits: it polls, perhaps yields the CPU between polls, and then sleeps in the kernel.
//! [`idling`](crate::idling) decides when.
//!
//! The engine is the one value that holds a process's pml, its BTLs and its tasks (the collectives
//! in progress). To poll is to run its progress function once, like `opal_progress`. A local call
//! is an MPI call that completes without waiting for another rank.

use std::cell::{Cell, RefCell};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use convoy_core::bootstrap::RankInfo;
use convoy_core::btl::Sleep;
use convoy_core::engine::{Engine, Progress};
use convoy_core::mca::Registry;
use convoy_core::pml::{Completion, Event, RequestId};
use convoy_core::request::{ActiveRequest, Status};
use convoy_core::task::{Task, TaskHandle};
use convoy_core::{Result, error};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec};
use smallvec::SmallVec;

use crate::Process;
use crate::idling::{Idling, Step};
use crate::lock::{self, Held};
use crate::settings::{Counters, Settings};
use crate::sleepers::{Condition, KernelSleep};

/// The settings and the descriptors with which a blocked call spins, yields and sleeps.
pub(crate) struct WaitState {
    /// The number of idle polls before the clock is first read, and between readings.
    polls_per_clock_read: u32,
    idling: Idling,
    /// Counts the calls of [`Process::progress_occasionally`] and [`Process::progress_now`].
    local_call_count: Cell<u8>,
    descriptors: RefCell<Rc<[RawFd]>>,
    /// Other threads write to this to wake the one that sleeps in the kernel.
    eventfd: OwnedFd,
    counters: Counters,
}

impl WaitState {
    /// A call that must not block sleeps for this long in place of a yield, while yields are
    /// costly.
    const SHORT_SLEEP: Duration = Duration::from_micros(20);

    pub fn new(engine: &Engine, registry: &Registry) -> Result<Self> {
        let settings = Settings::read(registry);
        let is_oversubscribed =
            settings.yield_when_idle || engine.bootstrap().rank_info().oversubscribed;
        let ranks_per_cpu = is_oversubscribed.then(|| {
            let RankInfo { job, rank, oversubscribed, .. } = engine.bootstrap().rank_info();
            let cpus = convoy_topology::cpus::allowed().map_or(1, |cpus| cpus.len());
            let ranks = if *oversubscribed { job.ranks_on_host_of(*rank).count() } else { 1 };
            (ranks / cpus.max(1)) as u32
        });
        Ok(Self {
            polls_per_clock_read: if is_oversubscribed { 0 } else { 32 },
            idling: Idling::new(
                ranks_per_cpu,
                Duration::from_micros(settings.spin_microseconds.into()),
            ),
            local_call_count: Cell::new(0),
            descriptors: RefCell::new(engine.pml().descriptors().into()),
            eventfd: Wakeup::new_eventfd()?,
            counters: Counters::attach(registry),
        })
    }

    /// Lets another rank run, if ranks outnumber CPUs.
    #[inline]
    fn yield_cpu(&self, held: Held<'_>) {
        if !self.idling.is_oversubscribed() {
            return;
        }
        let now = Instant::now();
        let mut period = self.idling.begin(now);
        if self.idling.next_step(&mut period, now) == Step::Yield {
            held.unlocked(std::thread::yield_now);
            self.idling.note_yield(&mut period, Instant::now());
        } else {
            held.unlocked(|| std::thread::sleep(Self::SHORT_SLEEP));
        }
    }

    pub fn wakeup(&self) -> Wakeup<'_> {
        Wakeup::of(&self.eventfd)
    }

    /// Reads the BTLs' descriptors again after a BTL has been opened, and wakes a thread that is
    /// sleeping on the old set.
    pub fn refresh_descriptors(&self, engine: &Engine) {
        self.descriptors.replace(engine.pml().descriptors().into());
        self.wakeup().wake();
    }
}

/// The eventfd that ends the current sleep in the kernel, or else the next one. Any thread may
/// use it, without the lock.
#[derive(Clone, Copy)]
pub(crate) struct Wakeup<'a>(BorrowedFd<'a>);

impl<'a> Wakeup<'a> {
    pub fn new_eventfd() -> Result<OwnedFd> {
        rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
            .map_err(|cause| error!(Other, "cannot make an eventfd: {cause}; raise `ulimit -n`"))
    }

    pub fn of(eventfd: &'a OwnedFd) -> Self {
        Self(eventfd.as_fd())
    }

    pub fn wake(self) {
        // The count cannot overflow: each sleep that it ends clears it.
        let _ = rustix::io::write(self.0, &1u64.to_ne_bytes());
    }

    /// Sleeps until this eventfd, a BTL's descriptor or the launcher's is readable.
    pub fn block(self, btls: &[RawFd], sleep: Sleep, launcher_fd: Option<BorrowedFd<'_>>) {
        let timeout = match sleep {
            Sleep::AtMost(time) => Timespec::try_from(time).ok(),
            _ => None,
        };
        // SAFETY: each BTL keeps its descriptor for life, and the engine outlives every wait.
        let btls = btls.iter().map(|&raw| unsafe { BorrowedFd::borrow_raw(raw) });
        let all = [self.0].into_iter().chain(btls).chain(launcher_fd);
        let mut polled: SmallVec<[_; 8]> =
            all.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        // A signal ends the sleep early, which does no harm.
        let _ = rustix::event::poll(&mut polled, timeout.as_ref());
        if !polled[0].revents().is_empty() {
            let _ = rustix::io::read(self.0, &mut [0; 8]);
        }
    }
}

impl Process {
    /// Polls once or twice unless `done` holds already, and returns whether it holds. It never
    /// blocks.
    #[inline]
    pub fn test_with_progress(&self, mut done: impl FnMut() -> bool) -> bool {
        done() || self.progress_then_test(done)
    }

    /// Works as [`Process::test_with_progress`] does, for a caller that has just found `done`
    /// false.
    #[inline]
    pub fn progress_then_test(&self, mut done: impl FnMut() -> bool) -> bool {
        if self.engine().progress().is_made() {
            // A poll may stop at the frame that completes the last posted receive while more frames
            // are queued, so a second poll follows.
            return done() || self.engine().progress().is_made() && done();
        }
        // The program is probably in a loop, waiting for a rank that needs this CPU.
        self.wait_state.yield_cpu(self.held());
        false
    }

    /// Whether a waiting rank gives up its CPU at once, and does not spin.
    pub fn is_oversubscribed(&self) -> bool {
        self.wait_state.idling.is_oversubscribed()
    }

    /// Polls on every 16th call, so that a loop of local calls still serves the other ranks.
    #[inline(always)]
    pub fn progress_occasionally(&self) {
        if self.count_local_call().is_multiple_of(16) {
            self.progress_for_local_call();
        }
    }

    /// Polls once, for a local call that programs repeat while they wait for another rank.
    #[inline(always)]
    pub fn progress_now(&self) {
        self.count_local_call();
        self.progress_for_local_call();
    }

    #[inline(always)]
    fn count_local_call(&self) -> u8 {
        let local_call_count = self.wait_state.local_call_count.get().wrapping_add(1);
        self.wait_state.local_call_count.set(local_call_count);
        local_call_count
    }

    /// Polls once. On every 256th local call, an idle rank also lets another have its CPU.
    #[inline(never)]
    fn progress_for_local_call(&self) {
        if self.engine().progress() == Progress::Idle && self.wait_state.local_call_count.get() == 0
        {
            self.wait_state.yield_cpu(self.held());
        }
    }

    /// Waits for an operation, and returns how it ended.
    #[inline(always)]
    pub fn wait_for(&self, active: ActiveRequest) -> (Status, Result<()>) {
        self.wait_until(
            #[inline(always)]
            || active.is_over(self.engine()),
        );
        active.finish(self.engine())
    }

    /// Waits for a send or a receive, and frees it.
    #[inline(always)]
    pub fn wait_for_completion(&self, request: RequestId) -> Completion {
        let engine = &**self.engine();
        self.wait_until(
            #[inline(always)]
            || engine.pml().is_over(&request),
        );
        engine.pml().finish(request).expect("the operation is over")
    }

    /// Makes progress until `done` holds. Another thread may evaluate `done`, so it must change
    /// nothing.
    #[inline(always)]
    pub fn wait_until(&self, mut done: impl FnMut() -> bool) {
        if done() {
            return;
        }
        for _ in 0..self.wait_state.polls_per_clock_read {
            if self.engine().progress().is_made() && done() {
                return;
            }
        }
        self.wait_slow_path(&mut done);
    }

    /// Runs a collective until it completes. It also polls now and then, so that a loop of
    /// collectives that never wait still makes progress for the other ranks.
    #[inline(always)]
    pub fn finish_collective(&self, task: Task) -> Result<()> {
        let result = if task.is_done() { Ok(()) } else { self.block_on(task) };
        self.progress_occasionally();
        result
    }

    /// Starts a collective that the program will wait for later.
    #[inline(always)]
    pub fn begin_collective(&self, task: Task) -> TaskHandle {
        let task = self.engine().tasks().start(task);
        // Polling may release the lock, and `--check` has yet to tie this call's buffers to its
        // request.
        if self.checker().is_none() {
            self.progress_occasionally();
        }
        task
    }

    /// Runs a future to its end, as a blocking call does.
    #[inline(always)]
    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        let mut future = pin!(future);
        loop {
            // The count is read first, since during a user's callback another thread may end what
            // the future awaits.
            let changes = self.engine().changes();
            if let Poll::Ready(output) =
                future.as_mut().poll(&mut Context::from_waker(Waker::noop()))
            {
                return output;
            }
            self.wait_until(|| self.engine().changes() != changes);
        }
    }

    /// Makes progress until `done` holds, where another process may make it hold by a plain store.
    /// A store wakes nobody, so each sleep lasts for a small part of the time waited so far.
    pub fn wait_for_store(&self, done: &mut Condition<'_>) {
        const NAPS_IN_WAIT: u32 = 16;
        const LONGEST_NAP: Duration = Duration::from_millis(1);
        let (WaitState { idling, polls_per_clock_read, .. }, held) =
            (&self.wait_state, self.held());
        // The launcher cannot see a store that is on its way, so it must not end the job.
        let _inhibitor = self.inhibit_deadlock_report();
        let mut idle = None;
        'waiting: loop {
            for _ in 0..=*polls_per_clock_read {
                if self.engine().progress().is_made() {
                    idle = None;
                    self.end_stall();
                }
                if done() {
                    break 'waiting;
                }
            }
            let now = Instant::now();
            let (began, period) = idle.get_or_insert_with(|| (now, idling.begin(now)));
            let nap = ((now - *began) / NAPS_IN_WAIT).clamp(WaitState::SHORT_SLEEP, LONGEST_NAP);
            match idling.next_step(period, now) {
                Step::Spin => held.sleepers().unlock_between_polls(held, || ()),
                Step::Yield => {
                    held.sleepers().unlock_between_polls(held, std::thread::yield_now);
                    idling.note_yield(period, Instant::now());
                }
                // A thread that leaves the polling to another would park with no time limit.
                Step::Sleep if held.sleepers().has_poller() => {
                    held.unlocked(|| std::thread::sleep(nap));
                }
                Step::Sleep => self.sleep_at_most(Sleep::AtMost(nap), &mut || false),
            }
        }
        if let Some((_, period)) = idle {
            idling.end(period, Instant::now);
        }
        self.end_stall();
    }

    #[inline(never)]
    fn wait_slow_path(&self, done: &mut Condition<'_>) {
        self.spin_then_sleep(done);
        self.end_stall();
    }

    #[inline(always)]
    fn spin_then_sleep(&self, done: &mut Condition<'_>) {
        let (WaitState { idling, polls_per_clock_read, .. }, held) =
            (&self.wait_state, self.held());
        let mut idle_period = None;
        loop {
            let mut busy = false;
            for _ in 0..=*polls_per_clock_read {
                busy = self.engine().progress().is_made();
                if busy {
                    if let Some(period) = idle_period.take() {
                        idling.end(period, Instant::now);
                    }
                    if done() {
                        return;
                    }
                }
            }
            let now = Instant::now();
            let period = idle_period.get_or_insert_with(|| idling.begin(now));
            match if busy { Step::Spin } else { idling.next_step(period, now) } {
                Step::Spin => {
                    self.end_stall();
                    held.sleepers().unlock_between_polls(held, || ());
                }
                Step::Yield => {
                    held.sleepers().unlock_between_polls(held, std::thread::yield_now);
                    idling.note_yield(period, Instant::now());
                }
                Step::Sleep if done() => return,
                Step::Sleep => self.sleep(done),
            }
            if done() {
                return;
            }
        }
    }

    /// Sleeps until something may have happened. The last poll found nothing.
    pub(crate) fn sleep(&self, done: &mut Condition<'_>) {
        self.sleep_at_most(Sleep::UntilWoken, done);
    }

    fn sleep_at_most(&self, limit: Sleep, done: &mut Condition<'_>) {
        let (engine, wait_state, held) = (&**self.engine(), &self.wait_state, self.held());
        held.enable_lock_if_requested();
        if lock::is_enabled() && held.sleepers().has_poller() {
            return held.sleepers().park(held, done);
        }
        let (max_sleep, launcher_fd) = self.report_stall_if_due();
        self.take_over_from_window_thread();
        let sleep = engine.pml().arm().min(max_sleep).min(limit);
        if sleep != Sleep::No {
            wait_state.counters.sleeps.add(1);
            let began = engine.pml().is_observed().then(Instant::now);
            let descriptors = wait_state.descriptors.borrow().clone();
            let (btls, wakeup) = (&*descriptors, wait_state.wakeup());
            let block = || wakeup.block(btls, sleep, launcher_fd);
            if lock::is_enabled() {
                held.sleepers().sleep_in_kernel(held, done, KernelSleep { wakeup, engine }, block);
            } else {
                block();
            }
            if let Some(began) = began {
                engine.pml().emit(Event::Slept(began.elapsed()));
            }
        }
        engine.pml().disarm();
        self.hand_back_to_window_thread();
    }
}
