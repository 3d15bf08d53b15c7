//! Distinguishes a new signal from the copies of one signal that a batch system has sent to every
//! host.
//!
//! An agent is Convoy's per-host daemon, like Open MPI's `prted`. On its own host, mpiexec acts as
//! the agent.

use std::collections::{HashMap, HashSet};
use std::time::Instant;

use crate::protocol::HostId;
use crate::signals::DUPLICATE_SIGNAL_WINDOW;

/// The process that received a signal from outside the job.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum SignalReceiver {
    Mpiexec,
    SignalRelay,
    Agent(HostId),
    /// The launcher or an agent of the spawned job with this number.
    Spawned(String),
}

/// For each signal number, when a new one last arrived, and which processes have received it since.
#[derive(Default)]
pub struct DuplicateSignalFilter(HashMap<i32, (Instant, HashSet<SignalReceiver>)>);

impl DuplicateSignalFilter {
    /// Records a signal. It counts as new unless another process received it within
    /// [`DUPLICATE_SIGNAL_WINDOW`], and this one has not yet.
    pub fn is_new(&mut self, signal: i32, receiver: SignalReceiver, now: Instant) -> bool {
        let recent =
            self.0.get_mut(&signal).filter(|(since, _)| now < *since + DUPLICATE_SIGNAL_WINDOW);
        if recent.is_some_and(|(_, receivers)| receivers.insert(receiver.clone())) {
            return false;
        }
        self.0.insert(signal, (now, HashSet::from([receiver])));
        true
    }
}
