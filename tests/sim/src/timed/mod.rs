//! The simulator with a clock, which times collectives on clusters that nobody has at hand.
//!
//! It is a discrete-event simulation of real engines. Each rank has a core, and each host one link
//! to a switch that is never the bottleneck. A frame costs both ranks the network's overhead, and
//! takes its turn on the sender's link and then on the receiver's. Long payloads are not moved, so
//! the results of the collectives mean nothing. Times are in nanoseconds.

mod btl;
mod fabric;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::task::{Context, Waker};

use convoy_coll::Network;
use convoy_core::bootstrap::HostMap;
use convoy_core::coll::{Call, Form};
use convoy_core::comm::Comm;
use convoy_core::peer::{ModexEntry, Peer};

use self::btl::Timed;
use self::fabric::{Fabric, time_to_copy};
use crate::launch::Launch;

thread_local! {
    /// The bytes of scratch memory that have been allocated in this rank's turn.
    pub(crate) static SCRATCH_BYTES: Cell<usize> = const { Cell::new(0) };
}

pub struct TimedJob {
    worlds: Vec<Rc<Comm>>,
    fabric: Rc<RefCell<Fabric>>,
    launch: Launch,
}

impl TimedJob {
    pub fn new(
        hosts: usize,
        ranks_per_host: usize,
        network: Network,
        parameters: &[(&str, &str)],
    ) -> Self {
        crate::fault::watch_scratch_memory();
        let size = (hosts * ranks_per_host) as u32;
        let mut entry = ModexEntry::default();
        if network == Network::INFINIBAND {
            entry.insert("verbs", &[]).expect("the key is short");
        }
        let launch = Launch::new(HostMap::by_slot(size, ranks_per_host as u32), parameters, entry);
        let fabric = Rc::new(RefCell::new(Fabric::new(hosts, ranks_per_host, network)));
        let start = |rank| {
            launch.start(rank, |_| vec![Box::new(Timed { me: Peer(rank), fabric: fabric.clone() })])
        };
        Self { worlds: (0..size).map(start).collect(), fabric, launch }
    }

    /// Names the algorithms of `tuned` that have run.
    pub fn algorithms_used(&self) -> Vec<&'static str> {
        let counters = convoy_coll::DESCRIPTORS.iter().flat_map(|component| component.counters);
        let used = counters.filter(|counter| self.launch.registry.cell(counter.name).get() > 0);
        used.filter_map(|counter| counter.name.strip_prefix("coll_tuned_")?.strip_suffix("_calls"))
            .collect()
    }

    /// Starts a blocking call on all ranks at once, and returns the time until the last has ended.
    /// Returns `None` as soon as that is over `limit`, and the job is then of no more use.
    ///
    /// A rank pays for a copy of each frame that the network cannot put in place, which is how it
    /// pays for a reduction. In other collectives it also pays for filling its scratch memory.
    pub fn time(&self, call: impl Fn(usize) -> Call, limit: u64) -> Option<u64> {
        let pays_for_scratch = !call(0).collective().name().contains("reduce");
        let start = self.fabric.borrow_mut().wake_all();
        let mut tasks = Vec::from_iter(self.worlds.iter().map(|_| None));
        let (mut has_ended, mut running, mut end) = (vec![false; tasks.len()], tasks.len(), start);
        while running > 0 {
            let rank = self.fabric.borrow_mut().next_turn().expect("the collective does not hang");
            let (world, engine) = (&self.worlds[rank], self.worlds[rank].engine());
            SCRATCH_BYTES.set(0);
            let mut progress = engine.progress();
            if !has_ended[rank] {
                let begin = || {
                    Box::pin(
                        world.collective(Form::Blocking, &call(rank)).expect("a module takes it"),
                    )
                };
                let polled = tasks[rank]
                    .get_or_insert_with(begin)
                    .as_mut()
                    .poll(&mut Context::from_waker(Waker::noop()));
                has_ended[rank] =
                    polled.map(|result| result.expect("the collective succeeds")).is_ready();
                running -= usize::from(has_ended[rank]);
                let mut fabric = self.fabric.borrow_mut();
                fabric.spend(
                    rank,
                    if pays_for_scratch { time_to_copy(SCRATCH_BYTES.get()) } else { 0 },
                );
                end = end.max(fabric.clock(rank));
            }
            progress |= engine.progress();
            let may_sleep = !progress.is_made() && crate::job::may_sleep(engine);
            if !may_sleep {
                self.fabric.borrow_mut().wake_now(rank);
            }
            if end - start > limit {
                return None;
            }
        }
        Some(end - start)
    }
}

impl Drop for TimedJob {
    fn drop(&mut self) {
        self.worlds.iter().for_each(|world| world.engine().tasks().clear());
    }
}
