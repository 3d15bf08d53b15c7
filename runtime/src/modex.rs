//! This rank's part in the modex: what it publishes, and how it waits for other ranks' entries.
//!
//! After a collective start, all ranks have passed a fence and every entry can be read. After a
//! local start, which a session makes, a peer may not have started yet. The proc table is the table
//! of known processes, and caches their entries.

use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use convoy_coll::algorithms::barrier;
use convoy_core::Result;
use convoy_core::bootstrap::{Bootstrap, Job, Startup};
use convoy_core::coll::{OVERSUBSCRIBED, Team};
use convoy_core::peer::{ModexEntry, Peer, ProcTable};
use convoy_core::pml::Btls;

use crate::{Process, settings_check};

/// The first and the longest pause between two looks at whether a rank has started. Each pause is
/// twice the last, so that a short wait stays short and a long one costs no CPU.
const FIRST_PAUSE: Duration = Duration::from_micros(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(10);

pub(crate) struct Modex {
    bootstrap: Rc<dyn Bootstrap>,
    startup: Startup,
    /// This rank's value of [`settings_check::modex_value`].
    settings: String,
}

impl Modex {
    /// Puts this rank's entry, and fences if the start is collective.
    pub fn publish(
        bootstrap: &Rc<dyn Bootstrap>,
        startup: Startup,
        settings: String,
        btls: &Btls,
    ) -> Result<(Rc<Self>, Rc<ProcTable>)> {
        let rank_info = bootstrap.rank_info();
        let modex = Rc::new(Self { bootstrap: bootstrap.clone(), startup, settings });
        let addresses = btls.iter().map(|(name, btl)| (name.clone(), btl.address())).collect();
        let entry = modex.put(&rank_info.job, addresses)?;
        let source = modex.clone();
        let fetch = move |rank| source.check_entry(rank, source.bootstrap.get(rank));
        let proc_table = ProcTable::new(rank_info.job.clone(), rank_info.rank, fetch);
        proc_table.cache(rank_info.rank, &entry);
        if startup == Startup::Collective {
            bootstrap.fence()?;
            let theirs = proc_table.modex_value(Peer(0), settings_check::KEY).unwrap_or_default();
            settings_check::ensure_equal(&modex.settings, &theirs, proc_table.describe(Peer(0)))?;
        } else {
            bootstrap.commit()?;
        }
        Ok((modex, Rc::new(proc_table)))
    }

    /// Begins a new round after a checkpoint, in which every rank has new addresses.
    pub fn publish_again(
        &self,
        proc_table: &ProcTable,
        host_name: &str,
        addresses: Vec<(String, Vec<u8>)>,
    ) -> Result<()> {
        let job = Job { local_host_name: host_name.into(), ..proc_table.job().clone() };
        let entry = self.put(&job, addresses)?;
        proc_table.forget_entries();
        proc_table.cache(proc_table.me().0, &entry);
        self.bootstrap.fence()
    }

    fn put(&self, job: &Job, addresses: Vec<(String, Vec<u8>)>) -> Result<ModexEntry> {
        let mut entry = convoy_bootstrap::new_modex_entry(job)?;
        entry.insert(settings_check::KEY, self.settings.as_bytes())?;
        if self.bootstrap.rank_info().oversubscribed {
            entry.insert(OVERSUBSCRIBED, &[])?;
        }
        for (name, address) in addresses {
            entry.insert(&name, &address)?;
        }
        self.bootstrap.put(entry.as_bytes()).map(|()| entry)
    }

    /// Checks an entry that has been fetched. A rank that has not fenced cannot compare its
    /// settings with rank 0's, which may never start, and so compares them with each peer's.
    ///
    /// A failure ends the job, since the other ranks of the operation would otherwise wait for
    /// ever.
    fn check_entry(&self, rank: u32, fetched: Result<Vec<u8>>) -> ModexEntry {
        let check = |entry: ModexEntry| {
            if self.startup == Startup::Local {
                let host = String::from_utf8_lossy(entry.get(ModexEntry::HOST).unwrap_or_default());
                let theirs = entry.get(settings_check::KEY).unwrap_or_default();
                settings_check::ensure_equal(
                    &self.settings,
                    theirs,
                    format_args!("rank {rank} on {host}"),
                )?;
            }
            Ok(entry)
        };
        fetched.map(ModexEntry::from).and_then(check).unwrap_or_else(|error| {
            let own = self.bootstrap.rank_info();
            let (me, host) = (own.rank, &own.job.local_host_name);
            self.bootstrap
                .abort(1, &format!("rank {me} on {host} cannot talk to rank {rank}: {error}"))
        })
    }
}

impl Process {
    /// Does what `MPI_Init` must, in a process that a session has started: waits for all ranks to
    /// start, and compares settings with rank 0.
    pub fn complete_world_startup(&self) -> Result<()> {
        self.fence_if_local_start()?;
        self.wait_until_peer_started(Peer(0))
    }

    fn fence_if_local_start(&self) -> Result<()> {
        match self.modex.startup {
            Startup::Collective => Ok(()),
            Startup::Local => self.poll_launcher(|| self.modex.bootstrap.poll_fence()),
        }
    }

    /// Waits until `peer` has started MPI. A first send to it would wait too, but would hold up
    /// this process's other operations and threads meanwhile.
    pub fn wait_until_peer_started(&self, peer: Peer) -> Result<()> {
        let proc_table = self.engine().proc_table();
        if self.modex.startup == Startup::Local && !proc_table.is_cached(peer) {
            // Another thread may fetch the entry meanwhile, and take the launcher's reply.
            let fetched = self.poll_launcher(|| match proc_table.is_cached(peer) {
                true => Ok(Poll::Ready(None)),
                false => Ok(self.modex.bootstrap.poll_get(peer.0)?.map(Some)),
            });
            if let Some(fetched) = fetched.transpose() {
                proc_table.cache(peer.0, &self.modex.check_entry(peer.0, fetched));
            }
        }
        Ok(())
    }

    /// Waits until every member of `team` has started MPI. All of them call it.
    ///
    /// It gets the entries of the peers that a dissemination barrier sends to, and then runs that
    /// barrier. It also gets the first member's, which the coll components consult.
    pub fn wait_until_members_started(&self, team: &Team) -> Result<()> {
        let (proc_table, mut members) = (self.engine().proc_table(), team.members().peers());
        // If the team is the whole job, all ranks will reach a fence, and after a fence the
        // launcher answers by its quickest means.
        if team.size() == self.world().size() && !members.any(|it| proc_table.is_foreign(it)) {
            self.fence_if_local_start()?;
        }
        let distances = (0..usize::BITS).map(|power| 1 << power).take_while(|&it| it < team.size());
        for rank in distances.map(|distance| team.rank_ahead(distance)).chain([0]) {
            self.wait_until_peer_started(team.members().peer(rank))?;
        }
        self.block_on(team.clean_up_on_error(barrier::dissemination(team)))
    }

    /// Calls `poll` until it is ready, and makes progress in between.
    fn poll_launcher<T>(&self, poll: impl Fn() -> Result<Poll<T>>) -> Result<T> {
        let mut pause = FIRST_PAUSE;
        loop {
            if let Poll::Ready(value) = poll()? {
                return Ok(value);
            }
            self.block_on(self.engine().delay(pause));
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }
}
