//! One call of the program: its name, its errors and its waits.

use std::ffi::c_void;
use std::fmt::Display;
use std::io::Write;
use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::sync::atomic::fence;

use convoy_shmem_table::{CallName, Targets, Text};

use crate::host;
use crate::state::{self, State};

/// Ends the job unless a condition holds. OpenSHMEM has no other way to report a mistake.
macro_rules! require {
    ($call:expr, $condition:expr, $($message:tt)+) => {
        if !$condition {
            $call.fail(format_args!($($message)+))
        }
    };
}
pub(crate) use require;

#[derive(Clone, Copy)]
pub struct Call(pub CallName);

impl Call {
    /// Returns the library's state, and ends the job if it is not running.
    #[inline(always)]
    pub fn state(self) -> &'static State {
        state::running().unwrap_or_else(|| self.fail_not_running())
    }

    #[cold]
    #[inline(never)]
    pub fn fail_not_running(self) -> ! {
        match state::has_ended() {
            true => self.fail("called after shmem_finalize; OpenSHMEM cannot be used again"),
            false => self.fail("called before shmem_init; call shmem_init first"),
        }
    }

    #[cold]
    #[inline(never)]
    pub fn fail(self, cause: impl Display) -> ! {
        self.end_job(1, &format!("{}: {cause}", self.0))
    }

    pub fn end_job(self, status: i32, message: &str) -> ! {
        match host::table() {
            Ok(host) => (host.abort)(status, Text::new(message)),
            Err(_) => {
                // If standard error is closed there is nobody to tell.
                let _ = std::io::stderr().write_all(format!("convoy: {message}\n").as_bytes());
                std::process::exit(status)
            }
        }
    }

    /// Shows a warning, unless the job has shown one on this topic.
    #[cold]
    pub fn warn(self, topic: &str, cause: impl Display) {
        (self.state().host.warn)(Text::new(topic), Text::new(&format!("{}: {cause}", self.0)));
    }

    /// Completes this PE's accesses.
    #[inline(always)]
    pub fn quiet(self) {
        let state = self.state();
        if state.memory.has_remote_parts {
            (state.host.quiet)(self.0, Targets::All);
        }
        fence(SeqCst);
    }

    /// Lets the engine and other PEs go on, for a test that has failed.
    pub fn poll(self) {
        (self.state().host.poll)(self.0);
    }

    /// Waits until `attempt`, which reads this PE's memory, gives a result.
    #[inline]
    pub fn wait_for<R>(self, mut attempt: impl FnMut() -> Option<R>) -> R {
        let mut result = attempt();
        if result.is_none() {
            self.wait_until(&mut || {
                result = attempt();
                result.is_some()
            });
        }
        fence(Acquire);
        result.expect("the wait has ended")
    }

    fn wait_until(self, mut condition: &mut dyn FnMut() -> bool) {
        unsafe extern "C" fn evaluate(condition: *mut c_void) -> bool {
            // SAFETY: the argument is the one from below.
            unsafe { (*condition.cast::<&mut dyn FnMut() -> bool>())() }
        }
        let state = self.state();
        for _ in 0..state.spins_before_polling {
            std::hint::spin_loop();
            if condition() {
                return;
            }
        }
        // SAFETY: `evaluate` takes this argument.
        unsafe { (state.host.wait)(self.0, evaluate, (&raw mut condition).cast()) }
    }
}
