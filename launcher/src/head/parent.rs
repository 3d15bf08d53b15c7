//! A spawned job's control socket, which leads to the process that started its launcher.
//!
//! A family is a launched job with all the jobs that it has spawned, directly or not.

use std::io;
use std::os::unix::net::UnixStream;

use convoy_bootstrap::wire::{Failure, FamilyEvent, ToChild, ToParent, UsedSlots};
use convoy_core::bootstrap::JobId;
use mio::Registry;
use rustix::process::{Pid, Signal, getppid, kill_process};

use crate::job::options::SpawnInfo;
use crate::node::channel::Channel;
use crate::node::events::EventSource;
use crate::node::outbox::encode_frame;
use crate::signals::FAILURE_GRACE_PERIOD;

pub struct Parent {
    /// The control socket, until its other end closes.
    control: Option<Channel>,
    /// The rank at the other end, if no mpiexec is there.
    spawning_rank: Option<SpawningRank>,
    /// The errors so far, until the job has started. The spawning call reports them.
    startup_errors: Option<Vec<String>>,
}

/// A spawning process that has no mpiexec to end it when a job that it is connected to fails.
struct SpawningRank {
    pid: Option<Pid>,
    job: u64,
    must_end: bool,
}

impl Parent {
    pub fn new(registry: &Registry, control: Channel, spawn_info: &SpawnInfo) -> io::Result<Self> {
        let spawning_rank =
            SpawningRank { pid: getppid(), job: spawn_info.parent_job, must_end: false };
        Ok(Self {
            control: Some(control.register(registry, EventSource::MainLoop)?),
            spawning_rank: spawn_info.pool.is_none().then_some(spawning_rank),
            startup_errors: Some(Vec::new()),
        })
    }

    /// Returns the parent's next message. If the parent has gone, returns what follows from that:
    /// the loss of an mpiexec ends the family, and the loss of a spawning rank ends the jobs that
    /// are connected to it.
    pub fn receive(&mut self) -> Option<ToChild> {
        self.control.as_mut()?.receive().unwrap_or_else(|_| {
            self.control = None;
            Some(match &self.spawning_rank {
                None => ToChild::End { signal: libc::SIGTERM, grace: FAILURE_GRACE_PERIOD },
                Some(SpawningRank { job, .. }) => {
                    let launch = Some(*job);
                    ToChild::Failed(Failure {
                        launch,
                        connected: Vec::new(),
                        cause_of_failure: None,
                    })
                }
            })
        })
    }

    /// Passes a signal to the mpiexec above. [`Parent::is_mpiexec`] must hold.
    pub fn forward_signal_to_mpiexec(&mut self, signal: i32) {
        self.send(&ToParent::Caught(signal));
    }

    /// Whether an mpiexec is at the other end of the control socket.
    pub fn is_mpiexec(&self) -> bool {
        self.control.is_some() && self.spawning_rank.is_none()
    }

    /// Keeps an error for the spawning call if the job has not started, and otherwise returns it to
    /// be shown.
    pub fn hold_if_starting(&mut self, message: String) -> Option<String> {
        let Some(startup_errors) = &mut self.startup_errors else { return Some(message) };
        startup_errors.push(message);
        None
    }

    pub fn report_started(&mut self, job: JobId, counts: Vec<u32>, used_slots: UsedSlots) {
        if self.startup_errors.take().is_some() {
            self.send(&ToParent::Started { job, counts, used_slots });
        }
    }

    pub fn report_event(&mut self, event: FamilyEvent) {
        self.send(&ToParent::Event(event));
    }

    pub fn report_failed(&mut self, failure: &Failure) {
        match &mut self.spawning_rank {
            _ if self.startup_errors.is_some() => {}
            Some(spawner) => spawner.must_end |= failure.connected.contains(&spawner.job),
            None => self.send(&ToParent::Failed(failure.clone())),
        }
    }

    /// Ends a spawning process that is connected to a failed job. The caller has shown the cause to
    /// the user.
    pub fn terminate_spawning_rank(&mut self) {
        // While the spawning process is still our parent, its process id cannot have been reused.
        if let Some(SpawningRank { pid, must_end: true, .. }) = &mut self.spawning_rank
            && let Some(pid) = pid.take().filter(|&pid| getppid() == Some(pid))
        {
            let _ = kill_process(pid, Signal::TERM);
        }
    }

    pub fn report_ended(mut self, status: u8, has_survivor: bool) {
        let last_report = match self.startup_errors.take().as_deref() {
            None => ToParent::Ended { status, has_survivor },
            Some([]) => {
                ToParent::Refused("the new processes ended without calling MPI_Init".into())
            }
            Some(startup_errors) => ToParent::Refused(startup_errors.join("\n")),
        };
        self.terminate_spawning_rank();
        if let Some(control) = self.control {
            control.close_with(encode_frame(&last_report));
        }
    }

    fn send(&mut self, report: &ToParent) {
        if let Some(control) = &mut self.control {
            control.send(encode_frame(report));
        }
    }
}

/// Returns the control socket, which is standard input.
pub fn control_socket() -> io::Result<Channel> {
    let socket = UnixStream::from(rustix::stdio::stdin().try_clone_to_owned()?);
    Ok(Channel::new(socket, convoy_bootstrap::wire::MAX_FRAME))
}
