//! What the ranks of a simulated job share, and how each gets its engine.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use convoy_core::bootstrap::{self, HostMap, JobId, RankInfo, Secret};
use convoy_core::btl::Btl;
use convoy_core::coll::Component;
use convoy_core::comm::{Comm, CommId, CommSpec};
use convoy_core::engine::Engine;
use convoy_core::group::Group;
use convoy_core::mca::Registry;
use convoy_core::peer::{ModexEntry, Peer, ProcTable};
use convoy_core::pml;

use crate::bootstrap::Launcher;

pub struct Launch {
    pub launcher: Rc<Launcher>,
    /// The ranks share it, so its counters are sums over the job.
    pub registry: Registry,
    pub components: Rc<[Box<dyn Component>]>,
    everyone: Rc<Group>,
}

impl Launch {
    /// Every rank has `entry` in the modex.
    pub fn new(hosts: HostMap, parameters: &[(&str, &str)], mut entry: ModexEntry) -> Self {
        let declared = [convoy_coll::DESCRIPTORS, &[pml::COMPONENT]].concat();
        let registry = Registry::with_values(&declared, parameters.iter().copied()).unwrap();
        assert_eq!(registry.warnings(), [""; 0]);
        let size = hosts.size();
        let job = bootstrap::Job {
            hosts,
            ..bootstrap::Job::on_one_host(JobId(1), Secret([0; 32]), size, "simulated")
        };
        entry.insert(ModexEntry::HOST, job.local_host_name.as_bytes()).unwrap();
        let rank_info =
            RankInfo { job, rank: 0, app_number: 0, universe_size: size, oversubscribed: false };
        Self {
            launcher: Rc::new(Launcher {
                rank_info,
                entry,
                gets: Cell::new(0),
                warnings: RefCell::default(),
            }),
            components: convoy_coll::components(&registry).unwrap().into(),
            registry,
            everyone: Rc::new(Group::range(Peer(0), size as usize)),
        }
    }

    /// Makes a rank's engine, and returns its `MPI_COMM_WORLD`.
    pub fn start(
        &self,
        rank: u32,
        btls: impl FnOnce(&Rc<ProcTable>) -> Vec<Box<dyn Btl>>,
    ) -> Rc<Comm> {
        let proc_table = Rc::new(ProcTable::from_bootstrap(self.launcher.clone(), rank));
        let btls =
            ["simulated", "backup"].map(String::from).into_iter().zip(btls(&proc_table)).collect();
        let engine = Engine::new(btls, proc_table, self.launcher.clone(), &self.registry);
        let spec = CommSpec::new(self.everyone.clone(), rank as usize);
        Comm::new(&engine, CommId::WORLD, spec, &self.components)
    }
}
