//! Runs MPI-IO's system calls with the global lock released, and runs nonblocking file accesses on
//! a worker thread. A `Job` here is a closure for that thread, and not an MPI job.

use std::any::Any;
use std::cell::OnceCell;
use std::sync::mpsc::{Sender, channel};
use std::thread::JoinHandle;

use convoy_io::{Executor, Job};

use crate::{Process, threads};

/// The executor of a process's open files. Its thread starts with the first nonblocking access, and
/// ends when the executor is dropped.
pub struct IoThread {
    process: &'static Process,
    worker: OnceCell<Worker>,
}

struct Worker {
    jobs: Sender<Job>,
    thread: JoinHandle<()>,
    /// The process that has the thread. A child of `fork` has this structure too, but no thread.
    owner_pid: u32,
}

impl IoThread {
    pub fn new(process: &'static Process) -> Self {
        Self { process, worker: OnceCell::new() }
    }

    /// Returns the worker, after starting it if need be. The system may refuse a thread.
    fn worker(&self) -> Option<&Worker> {
        if self.worker.get().is_none() {
            let ((jobs, queue), wakeup) = (channel::<Job>(), self.process.wait_state.wakeup());
            let work = move || {
                for job in queue {
                    job();
                    wakeup.wake();
                }
            };
            let thread = threads::spawn("convoy-io", work).ok()?;
            self.worker.get_or_init(|| Worker { jobs, thread, owner_pid: std::process::id() });
        }
        self.worker.get()
    }
}

impl Executor for IoThread {
    fn run_unlocked(&self, work: &mut (dyn FnMut() + Send)) {
        self.process.held().unlocked(work);
    }

    fn submit(&self, job: Job) -> Box<dyn Any> {
        let unsent = match self.worker() {
            Some(worker) => worker.jobs.send(job).err().map(|error| error.0),
            None => Some(job),
        };
        // Without a thread the access runs here. That is still correct, but it does not overlap
        // with the program.
        if let Some(job) = unsent {
            self.process.held().unlocked(job);
        }
        Box::new(self.process.inhibit_deadlock_report())
    }
}

impl Drop for IoThread {
    fn drop(&mut self) {
        if let Some(Worker { jobs, thread, owner_pid }) = self.worker.take()
            && owner_pid == std::process::id()
        {
            // Every job belongs to an access that keeps this executor alive, so the thread is idle.
            drop(jobs);
            // A job passes its own panic to its task, so the thread has none to report.
            let _ = thread.join();
        }
    }
}
