//! A rank's part in a checkpoint.
//!
//! A thread waits for mpiexec's orders. It takes the global lock, which stops the rank's MPI
//! wherever that is, and lets go of the network. The agent then stops the process, and CRIU saves it
//! with the host's other ranks and the memory that they share. The same code follows whether the job
//! just goes on or is restored elsewhere: the thread opens the network anew, and does a new modex.

use std::cell::Cell;
use std::thread;
use std::time::Duration;

use convoy_bootstrap::SaveChannel;
use convoy_bootstrap::wire::{SaveOrder, SaveStep};
use convoy_core::pml::DetachedNetwork;
use convoy_core::{Result, error};
use rustix::thread::{CpuSet, Pid, sched_getaffinity, sched_setaffinity};

use crate::lock::{self, Locked};
use crate::{Process, threads, transports};

/// How long the thread sleeps when a poll of the network has found nothing.
const PAUSE: Duration = Duration::from_micros(200);

#[derive(Default)]
pub(crate) struct CheckpointState {
    /// The process is closing its connections by itself, or has done so.
    pub is_leaving: Cell<bool>,
}

impl Process {
    /// Starts the thread if the job is savable.
    pub(crate) fn start_checkpoint_thread(&'static self) -> Result<()> {
        if !self.engine().bootstrap().is_savable() {
            return Ok(());
        }
        let channel = SaveChannel::open(self.rank_info().rank)?;
        let (process, handle) = (Locked::new(self), self.handle());
        let serve = move || {
            while let Ok(order) = channel.next_order() {
                let SaveOrder::Step { attempt, .. } = order else { continue };
                handle.enable_lock_for_convoy();
                let (process, channel) = (&process, &channel);
                if let Err(cause) = lock::with(|held| {
                    process.get(held).take_part(channel, attempt).map_err(|it| it.to_string())
                }) {
                    handle.abort(1, format_args!("cannot go on after a checkpoint: {cause}"));
                }
            }
        };
        threads::spawn("convoy-save", serve).map(drop)
    }

    fn take_part(&self, channel: &SaveChannel, attempt: u32) -> Result<()> {
        // A thread that sleeps on the network's descriptors comes to wait for the lock instead.
        self.wait_state.wakeup().wake();
        self.end_stall();
        if let Some(reason) = self.reason_not_to_save() {
            return channel.report(attempt, Err(reason.into()));
        }
        channel.report(attempt, Ok(()))?;
        if !matches!(channel.next_order()?, SaveOrder::Step { step: SaveStep::Drain, .. }) {
            return Ok(());
        }
        let had_network = self.release_network(channel, attempt)?;
        let bindings = thread_bindings();
        channel.report(attempt, Ok(()))?;

        let SaveOrder::Continue { host_name, may_bind } = channel.next_order()? else {
            return Err(error!(Intern, "mpiexec has ordered a step after the last"));
        };
        // CRIU restores no binding. One that this host does not allow is left out.
        for (thread, cpus) in bindings.iter().filter(|_| may_bind) {
            let _ = sched_setaffinity(Some(*thread), cpus);
        }
        self.reopen_network(had_network, &host_name)
    }

    fn reason_not_to_save(&self) -> Option<&'static str> {
        if self.checkpoint.is_leaving.get() {
            Some("it is finalizing, or has no session open")
        } else if self.engine().has_used_gpu() {
            // CRIU has plugins that save a GPU, but the ranks' mappings of each other's would be stale.
            Some("it has passed MPI a buffer on a GPU")
        } else {
            self.may_meet_other_jobs().then_some("it has a port open, or has met another job")
        }
    }

    /// Takes the steps from `Drain` to `Release`, and returns whether the process had a network.
    fn release_network(&self, channel: &SaveChannel, attempt: u32) -> Result<bool> {
        let mut network = self.engine().pml().detach_network();
        let poll_until = |network: &mut DetachedNetwork, done: &dyn Fn(&mut _) -> bool| loop {
            // A last poll follows, which reports the sends that have ended.
            let was_done = done(network);
            match network.poll(&mut self.engine().pml()).is_made() {
                true => {}
                false if was_done => return,
                false => thread::sleep(PAUSE),
            }
        };
        network.begin_draining();
        for is_done in [DetachedNetwork::is_drained, DetachedNetwork::close] {
            poll_until(&mut network, &is_done);
            channel.report(attempt, Ok(()))?;
            // The peers may still need answers.
            poll_until(&mut network, &|_| channel.has_order());
            channel.next_order()?;
        }
        Ok(!network.is_empty())
    }

    fn reopen_network(&self, had_network: bool, host_name: &str) -> Result<()> {
        let engine = self.engine();
        let mut btls = match had_network {
            true => transports::reopen_network(crate::registry()?, engine.shared_bootstrap())?,
            false => Vec::new(),
        };
        let mut addresses = engine.pml().addresses();
        addresses.extend(btls.iter().map(|(name, btl)| (name.clone(), btl.address())));
        self.modex.publish_again(engine.proc_table(), host_name, addresses)?;
        for (_, btl) in &mut btls {
            btl.start(engine.proc_table().clone())?;
        }
        engine.pml().attach_network(btls);
        self.wait_state.refresh_descriptors(engine);
        Ok(())
    }
}

fn thread_bindings() -> Vec<(Pid, CpuSet)> {
    let threads = std::fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    let ids = threads.filter_map(|it| Pid::from_raw(it.file_name().to_str()?.parse().ok()?));
    ids.filter_map(|id| Some((id, sched_getaffinity(Some(id)).ok()?))).collect()
}
