//! The threads that sleep inside MPI under `MPI_THREAD_MULTIPLE`.
//!
//! At most one sleeps in the kernel on the BTLs' descriptors, and the others are parked with
//! `thread::park`. Each registers the condition that it waits for. A thread that releases the
//! global lock evaluates those conditions, and wakes the threads whose condition is true.

use std::cell::{Cell, RefCell};
use std::ptr::NonNull;
use std::thread::{self, Thread};

use convoy_core::engine::Engine;

use crate::lock::Held;
use crate::wait::Wakeup;

pub type Condition<'a> = dyn FnMut() -> bool + 'a;

/// What is needed to wake the thread that sleeps in the kernel.
#[derive(Clone, Copy)]
pub struct KernelSleep<'a> {
    pub wakeup: Wakeup<'a>,
    pub engine: &'a Engine,
}

enum SleepsIn {
    Kernel(KernelSleep<'static>),
    Park(Thread),
}

struct Sleeper {
    /// The condition lives on the sleeper's stack, which does not move while the sleeper is in the
    /// list.
    done: NonNull<Condition<'static>>,
    /// The MPI function that the thread is in.
    call: &'static str,
    sleeps_in: SleepsIn,
    is_woken: bool,
    /// The thread has not yet released the lock, so nothing has changed since it last polled.
    has_just_polled: bool,
}

pub struct Sleepers {
    list: RefCell<Vec<Sleeper>>,
    /// The number of threads that have released the lock only between two polls. They will poll
    /// again soon, on behalf of all threads. A thread that has released the lock to run the
    /// program's callback is not counted, since it may not be back for a long time.
    pollers: Cell<usize>,
}

impl Sleepers {
    pub const fn new() -> Self {
        Self { list: RefCell::new(Vec::new()), pollers: Cell::new(0) }
    }

    /// Runs `pause` without the lock, for a caller that then polls again or leaves MPI.
    pub fn unlock_between_polls(&self, held: Held<'_>, pause: impl FnOnce() + Send) {
        self.pollers.set(self.pollers.get() + 1);
        held.unlocked(pause);
        self.pollers.set(self.pollers.get() - 1);
    }

    /// Whether the caller may park and leave the polling to another thread.
    pub fn has_poller(&self) -> bool {
        self.pollers.get() > 0 || self.is_one_in_kernel()
    }

    pub fn is_one_in_kernel(&self) -> bool {
        self.list.borrow().iter().any(Sleeper::is_in_kernel)
    }

    /// Lists the MPI function of each thread that has not been woken.
    pub fn blocked_calls(&self) -> Vec<&'static str> {
        self.list.borrow().iter().filter(|it| !it.is_woken).map(|it| it.call).collect()
    }

    pub fn park(&self, held: Held<'_>, done: &mut Condition<'_>) {
        self.sleep(held, done, SleepsIn::Park(thread::current()), thread::park);
    }

    /// Sleeps by running `block`, which must return when the eventfd is written, if not before.
    pub fn sleep_in_kernel(
        &self,
        held: Held<'_>,
        done: &mut Condition<'_>,
        kernel: KernelSleep<'_>,
        block: impl FnOnce() + Send,
    ) {
        // SAFETY: `sleep` takes the entry off the list before it returns.
        let kernel_sleep =
            unsafe { std::mem::transmute::<KernelSleep<'_>, KernelSleep<'static>>(kernel) };
        self.sleep(held, done, SleepsIn::Kernel(kernel_sleep), block);
    }

    fn sleep(
        &self,
        held: Held<'_>,
        done: &mut Condition<'_>,
        sleeps_in: SleepsIn,
        block: impl FnOnce() + Send,
    ) {
        // SAFETY: the entry is removed before this returns, so it does not outlive the condition.
        let done =
            unsafe { std::mem::transmute::<&mut Condition<'_>, NonNull<Condition<'static>>>(done) };
        let call = held.current_call();
        self.list.borrow_mut().push(Sleeper {
            done,
            call,
            sleeps_in,
            is_woken: false,
            has_just_polled: true,
        });
        held.unlocked(block);
        let mut list = self.list.borrow_mut();
        let position =
            list.iter().position(|sleeper| std::ptr::addr_eq(sleeper.done.as_ptr(), done.as_ptr()));
        list.remove(position.expect("only a sleeper takes itself off the list"));
    }

    /// Wakes each thread whose condition now holds, and one more if nobody would poll otherwise.
    /// This is the last thing that is done under the lock.
    #[inline]
    pub fn wake_ready_threads(&self) {
        if !self.list.borrow().is_empty() {
            self.wake_each_ready();
        }
    }

    fn wake_each_ready(&self) {
        let mut list = self.list.borrow_mut();
        let has_no_poller = self.pollers.get() == 0;
        if let Some(sleeper) = list.iter_mut().find(|sleeper| sleeper.is_in_kernel())
            && let SleepsIn::Kernel(kernel) = sleeper.sleeps_in
            && !std::mem::take(&mut sleeper.has_just_polled)
            && has_no_poller
            && !sleeper.is_woken
            && kernel.engine.poll_briefly().is_made()
        {
            sleeper.wake();
        }
        for sleeper in list.iter_mut().filter(|sleeper| !sleeper.is_woken) {
            // SAFETY: the condition's thread is asleep or waiting for the lock, so nothing else
            // runs it.
            if unsafe { sleeper.done.as_mut()() } {
                sleeper.wake();
            }
        }
        if has_no_poller && !list.iter().any(|sleeper| sleeper.is_woken || sleeper.is_in_kernel()) {
            list[0].wake();
        }
    }
}

impl Sleeper {
    fn is_in_kernel(&self) -> bool {
        matches!(self.sleeps_in, SleepsIn::Kernel(_))
    }

    fn wake(&mut self) {
        self.is_woken = true;
        match &self.sleeps_in {
            SleepsIn::Kernel(kernel) => kernel.wakeup.wake(),
            SleepsIn::Park(thread) => thread.unpark(),
        }
    }
}
