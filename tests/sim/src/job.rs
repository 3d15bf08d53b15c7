//! A simulated job, and the loop that gives its ranks their turns.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Wake, Waker};

use convoy_core::bootstrap::HostMap;
use convoy_core::btl::{Btl, Header, Sleep, failover};
use convoy_core::coll::OVERSUBSCRIBED;
use convoy_core::engine::Engine;
use convoy_core::peer::{ModexEntry, Peer};

use crate::Rank;
use crate::btl::Simulated;
use crate::fabric::{Fabric, Outages, Port};
use crate::fault::PendingFault;
use crate::launch::Launch;
use crate::network::{Conditions, Network, Payload};

const STEP_LIMIT: u64 = 1_000_000;

pub struct Job {
    ranks: Vec<Rank>,
    network: Rc<RefCell<Network>>,
    /// The fabric, if the network is only its backup.
    fabric: Option<Rc<RefCell<Fabric>>>,
    launch: Launch,
}

impl Job {
    /// A job on one host, with these parameters.
    pub fn new(size: usize, conditions: Conditions, parameters: &[(&str, &str)]) -> Self {
        Self::placed(vec![0; size], conditions, parameters)
    }

    /// A job with each rank on the host of that number.
    pub fn placed(host_of: Vec<u32>, conditions: Conditions, parameters: &[(&str, &str)]) -> Self {
        let (hosts, entry) = (HostMap::from_hosts(host_of), ModexEntry::default());
        Self::with_entry(0..hosts.size(), hosts, conditions, parameters, entry)
    }

    /// A job whose ranks say that they outnumber their CPUs.
    pub fn oversubscribed(
        size: usize,
        conditions: Conditions,
        parameters: &[(&str, &str)],
    ) -> Self {
        let mut entry = ModexEntry::default();
        entry.insert(OVERSUBSCRIBED, &[]).expect("the key is short");
        Self::with_entry(
            0..size as u32,
            HostMap::by_slot(size as u32, size as u32),
            conditions,
            parameters,
            entry,
        )
    }

    /// A job that is too large to simulate whole. Only the ranks of one host run, and each frame
    /// that they send to another host comes back as if its destination had sent it. That is a true
    /// picture of protocols in which both partners do the same, such as recursive doubling.
    pub fn mirrored(
        size: u32,
        ranks_per_host: u32,
        host: u32,
        parameters: &[(&str, &str)],
    ) -> Self {
        let running = host * ranks_per_host..(host + 1) * ranks_per_host;
        Self::with_entry(
            running,
            HostMap::by_slot(size, ranks_per_host),
            Conditions::IDEAL,
            parameters,
            ModexEntry::default(),
        )
    }

    /// A job with one rank on each host, on a fabric that has outages.
    pub fn on_fabric(size: usize, conditions: Conditions, outages: Outages) -> Self {
        let (hosts, entry) = (HostMap::by_slot(size as u32, 1), ModexEntry::default());
        Self::build(0..size as u32, hosts, conditions, &[], entry, Some(outages))
    }

    fn with_entry(
        running: Range<u32>,
        hosts: HostMap,
        conditions: Conditions,
        parameters: &[(&str, &str)],
        entry: ModexEntry,
    ) -> Self {
        Self::build(running, hosts, conditions, parameters, entry, None)
    }

    fn build(
        running: Range<u32>,
        hosts: HostMap,
        conditions: Conditions,
        parameters: &[(&str, &str)],
        entry: ModexEntry,
        outages: Option<Outages>,
    ) -> Self {
        let has_backup = outages.as_ref().is_some_and(|it| it.has_backup);
        let fabric = outages.map(|it| Rc::new(RefCell::new(Fabric::new(conditions, it))));
        let network = Network::new(hosts.size() as usize, running.clone(), conditions);
        let (launch, network) =
            (Launch::new(hosts, parameters, entry), Rc::new(RefCell::new(network)));
        let start = |rank: u32| {
            let world = launch.start(rank, |proc_table| {
                let (me, network) = (Peer(rank), network.clone());
                let btl: Box<dyn Btl> =
                    Box::new(Simulated { me, network, proc_table: proc_table.clone() });
                let Some(fabric) = fabric.clone() else { return vec![btl] };
                let (mut primary, backup) =
                    failover::protect(Box::new(Port { me, fabric }), has_backup.then_some(btl));
                primary.start(proc_table.clone()).expect("the port is open");
                [primary].into_iter().chain(backup).collect()
            });
            Rank { world, components: launch.components.clone(), network: network.clone() }
        };
        Self { ranks: running.map(start).collect(), network, fabric, launch }
    }

    /// Runs a program on every rank, and returns how many steps followed the first. In a step each
    /// rank that is awake has one turn, unless it is delayed.
    pub fn run(&self, program: impl AsyncFn(&Rank)) -> u64 {
        self.run_with(&PendingFault::default(), program)
    }

    pub(crate) fn ranks(&self) -> &[Rank] {
        &self.ranks
    }

    pub(crate) fn run_with(&self, fault: &PendingFault, program: impl AsyncFn(&Rank)) -> u64 {
        let mut programs: Vec<_> =
            self.ranks.iter().map(|it| Some(Box::pin(program(it)))).collect();
        let flags: Vec<_> = self.ranks.iter().map(|_| Arc::new(IsAwake(true.into()))).collect();
        let wakers: Vec<_> = flags.iter().cloned().map(Waker::from).collect();
        let (mut running, mut last_end) = (programs.len(), 0);
        for step in 0..STEP_LIMIT {
            self.network.borrow_mut().step += 1;
            self.fabric.iter().for_each(|fabric| fabric.borrow_mut().step = step);
            for victim in fault.victims_at(step) {
                self.network.borrow_mut().kill(Peer(victim as u32));
                running -= usize::from(programs[victim].take().is_some());
                flags[victim].0.store(false, Relaxed);
            }
            let mut quiet = true;
            for (index, rank) in self.ranks.iter().enumerate() {
                let IsAwake(awake) = &*flags[index];
                let me = Peer(rank.number() as u32);
                let has_work = awake.load(Relaxed)
                    || self.network.borrow().nics[me.index()].has_work()
                    || self.fabric.iter().any(|fabric| fabric.borrow().has_work_for(me));
                if !has_work || self.network.borrow().is_dead(me) {
                    continue;
                }
                quiet = false;
                if self.network.borrow_mut().is_delayed() {
                    continue;
                }
                awake.store(false, Relaxed);
                fault.during_turn_of(index, || {
                    // As a blocking call does, a rank polls again whenever progress found anything.
                    rank.engine().progress();
                    let context = &mut Context::from_waker(&wakers[index]);
                    if programs[index]
                        .as_mut()
                        .is_some_and(|it| it.as_mut().poll(context).is_ready())
                    {
                        (programs[index], running, last_end) = (None, running - 1, step);
                    }
                    if rank.engine().progress().is_made() || !may_sleep(rank.engine()) {
                        awake.store(true, Relaxed);
                    }
                });
            }
            if quiet && running == 0 {
                assert!(self.network.borrow().registered.is_empty(), "memory is still registered");
                assert!(self.fabric.iter().all(|fabric| fabric.borrow().registered.is_empty()));
                return last_end;
            } else if quiet {
                // mpiexec does the same when every rank is blocked.
                let has_paused = |(rank, _): &(&Rank, _)| rank.engine().pml().has_paused_senders();
                let stuck_receivers: Vec<_> =
                    self.ranks.iter().zip(&flags).filter(has_paused).collect();
                if stuck_receivers.is_empty() {
                    break;
                }
                for (rank, flag) in stuck_receivers {
                    rank.engine().pml().raise_quotas();
                    flag.0.store(true, Relaxed);
                }
            }
        }
        let stuck: Vec<_> = (0..programs.len()).filter(|&rank| programs[rank].is_some()).collect();
        panic!("the job hangs at ranks {stuck:?} in {:?}", self.network.borrow().conditions);
    }

    /// Returns a performance variable, summed over the ranks.
    pub fn counter(&self, name: &str) -> u64 {
        assert!(
            self.launch.registry.pvars().iter().any(|it| it.declared.name == name),
            "no {name}"
        );
        self.launch.registry.cell(name).get()
    }

    /// Counts the modex entries that the ranks have fetched from the launcher between them.
    pub fn modex_gets(&self) -> usize {
        self.launch.launcher.gets.get()
    }

    /// Counts the frames that the fabric has taken for the rank with the outages, after the last.
    pub fn frames_after_outages(&self) -> usize {
        self.fabric.iter().map(|fabric| fabric.borrow().late_frames).sum()
    }

    pub fn warnings(&self) -> Vec<String> {
        self.launch.launcher.warnings.borrow().clone()
    }

    /// Sends a frame that no engine made.
    pub fn inject(&self, from: usize, to: usize, header: Header, payload: Vec<u8>) {
        let (from, to) = (Peer(from as u32), Peer(to as u32));
        self.network.borrow_mut().post(from, to, header, Payload::Copied(payload), false);
    }
}

impl Drop for Job {
    /// A task keeps its engine alive, and a rank that was killed has left its tasks unfinished.
    fn drop(&mut self) {
        for rank in &self.ranks {
            rank.engine().tasks().clear();
        }
    }
}

pub(crate) fn may_sleep(engine: &Engine) -> bool {
    let sleep = engine.pml().arm();
    engine.pml().disarm();
    // No time passes here, so flow control's delays never run out.
    sleep == Sleep::UntilWoken || sleep != Sleep::No && engine.pml().has_paused_senders()
}

struct IsAwake(AtomicBool);

impl Wake for IsAwake {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}
