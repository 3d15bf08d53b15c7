//! Dynamic process management, which Open MPI calls DPM: how jobs start each other, connect and
//! disconnect (MPI 5.0, "The Dynamic Process Model").
//!
//! Two groups connect when their leaders exchange, through a port, a description of every member.
//! From then on they talk over TCP, and their communicator is like any other. A spawn launches a
//! job and then accepts its connection.
//!
//! A foreign process is one that belongs to another job.

mod connect;
mod connections;
mod forget;
mod helper_thread;
mod names;
mod proc_info;
mod spawn;

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use convoy_bootstrap::DpmClient;
use convoy_btl_tcp::port::Port;
use convoy_coll::algorithms::barrier;
use convoy_core::Result;
use convoy_core::bootstrap::Secret;
use convoy_core::coll::Form;
use convoy_core::comm::Comm;
use convoy_core::peer::Peer;
use convoy_core::stall::Action;
pub use spawn::{SpawnCommand, Spawned};

use self::connections::Connections;
use self::forget::ForeignProcGc;
use crate::Process;

/// What a process keeps about other jobs.
#[derive(Default)]
pub(crate) struct DpmState {
    ports: RefCell<Vec<Arc<Port>>>,
    /// The client that carries spawn, name and connection requests to the launcher.
    client: OnceCell<DpmClient>,
    /// This process's half of the secret that it shares with each foreign process.
    secret: OnceCell<Secret>,
    /// How many threads wait for a helper thread, and not for a message.
    helper_thread_waiters: Cell<usize>,
    parent: Cell<Option<Rc<Comm>>>,
    connections: RefCell<Connections>,
    gc: ForeignProcGc,
}

impl Process {
    pub(crate) fn dpm_client(&self) -> &DpmClient {
        let launcher =
            || crate::components::install_prefix().unwrap_or_default().join("bin/convoy");
        self.dpm.client.get_or_init(|| DpmClient::new(self.rank_info(), launcher))
    }

    /// Whether another job may end a wait in this process. If so, this job's counts of messages in
    /// flight cannot prove a deadlock.
    pub(crate) fn has_dpm_activity(&self) -> bool {
        self.dpm.helper_thread_waiters.get() > 0
            || self.engine().proc_table().has_ever_had_foreign_procs()
    }

    pub(crate) fn may_meet_other_jobs(&self) -> bool {
        self.has_dpm_activity() || !self.dpm.ports.borrow().is_empty()
    }

    /// Implements `MPI_Comm_disconnect`: waits for all operations on `comm`, and leaves its jobs
    /// free to end without each other.
    pub fn disconnect(&self, comm: &Rc<Comm>) -> Result<()> {
        let (engine, id, pin) = (self.engine(), comm.id(), self.pin_foreign_procs());
        self.wait_until(|| {
            engine.pml().unfinished().all(|(_, pattern)| pattern.context.comm() != id)
        });
        // The launcher is told before the barrier. Thus no process returns until every process has
        // told its launcher.
        self.remove_connections(comm)?;
        let everyone = comm.group().union(comm.targets());
        // Both groups of an intercommunicator must number the processes alike.
        let mut peers: Vec<_> = everyone.peers().collect();
        peers.sort_by_key(|&peer| engine.proc_table().name(peer));
        let barrier_among = |peers: &[Peer]| {
            let rank = peers.iter().position(|&peer| peer == engine.proc_table().me()).unwrap_or(0);
            let group = Rc::new(peers.iter().copied().collect());
            let team = comm.next_team(Form::Blocking).with_members(group, rank);
            self.block_on(team.clean_up_on_error(barrier::dissemination(&team)))
        };
        if let Err(error) = barrier_among(&peers) {
            // Another member may still need this process to answer, so the jobs stay connected.
            return self.add_connections(comm).and(Err(error));
        }

        let (foreign, own): (Vec<_>, Vec<_>) =
            peers.iter().partition(|&&peer| engine.proc_table().is_foreign(peer));
        if !foreign.is_empty() {
            self.disconnect_from(&foreign);
            // A rank that fails ends its whole job, so none may return until all have disconnected.
            barrier_among(&own)?;
        }
        drop(pin);
        self.forget_unused_foreign_procs();
        Ok(())
    }

    /// Closes the BTLs' connections to each peer, so that either process may end without the other.
    pub fn disconnect_from(&self, peers: &[Peer]) {
        let pml = || self.engine().pml();
        for &peer in peers {
            pml().disconnect(peer);
        }
        for &peer in peers {
            self.wait_until(|| !pml().is_disconnecting(peer));
        }
    }

    /// Closes the ports, and finishes the sends to other jobs. The barrier of `MPI_Finalize` covers
    /// only this job's messages.
    pub(crate) fn finish_dpm(&self) {
        for port in &self.dpm.ports.take() {
            port.close();
        }
        let engine = self.engine();
        self.wait_until(|| {
            let pml = engine.pml();
            let mut sends = pml.unfinished().filter(|(action, _)| *action == Action::Send);
            !sends.any(|(_, pattern)| engine.proc_table().is_foreign(pattern.source))
        });
    }

    /// Withdraws this process's names and waits for the jobs that it launched itself, as the last
    /// step of finalizing.
    pub(crate) fn close_dpm_client(&self) {
        if let Some(client) = self.dpm.client.get() {
            client.close();
        }
    }
}
