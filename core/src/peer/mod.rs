//! The proc table: the processes that this one can talk to, like Open MPI's list of `ompi_proc_t`.
//! A *foreign* process is one of another job.

mod modex;

use std::cell::RefCell;
use std::fmt;
use std::rc::Rc;

pub use modex::ModexEntry;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::bootstrap::{Bootstrap, Job, JobId, Secret};

/// An index in this process's [`ProcTable`]. The index of a rank of its own job is that rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Peer(pub u32);

impl Peer {
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A process's name, which means the same in every process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Name {
    pub job: JobId,
    pub rank: u32,
}

/// A process of another job, as it described itself when the two jobs connected.
#[derive(Debug)]
pub struct ForeignProc {
    pub name: Name,
    /// The secret that only this process and the foreign one share. They cannot use a job's own
    /// secret, since that is never sent to another job.
    pub secret: Secret,
    pub host_name: String,
    /// The number that the other job gives to the host.
    pub host: u32,
    /// The process shares this one's network interfaces, so loopback reaches it.
    pub is_loopback_reachable: bool,
    pub entry: ModexEntry,
}

/// Every process that this one knows of: the ranks of its own job, and then those of other jobs.
///
/// The table keeps nothing for a rank of its own job until that rank's modex entry is needed.
pub struct ProcTable {
    me: Peer,
    job: Job,
    /// Gets the modex entry of a rank of this job.
    fetch: Box<dyn Fn(u32) -> ModexEntry>,
    /// The entries that have been fetched, by rank, without their host names.
    entries: RefCell<FxHashMap<u32, ModexEntry>>,
    /// The host names from those entries, by the host's number.
    host_names: RefCell<FxHashMap<u32, String>>,
    foreign: RefCell<ForeignProcs>,
}

#[derive(Default)]
struct ForeignProcs {
    /// Entry `i` is the process whose [`Peer`] index is the size of this job plus `i`.
    by_index: Vec<Rc<ForeignProc>>,
    by_name: FxHashMap<Name, Peer>,
    /// The indices of forgotten processes, which the next ones reuse.
    vacant: Vec<Peer>,
}

impl ProcTable {
    /// Makes a table that calls `fetch` at most once for each rank.
    pub fn new(job: Job, rank: u32, fetch: impl Fn(u32) -> ModexEntry + 'static) -> Self {
        Self {
            me: Peer(rank),
            job,
            fetch: Box::new(fetch),
            entries: RefCell::default(),
            host_names: RefCell::default(),
            foreign: RefCell::default(),
        }
    }

    /// Makes a table that asks the launcher. A job cannot outlive its launcher, so a failure to get
    /// an entry ends the job.
    pub fn from_bootstrap(bootstrap: Rc<dyn Bootstrap>, rank: u32) -> Self {
        Self::new(bootstrap.rank_info().job.clone(), rank, move |peer| match bootstrap.get(peer) {
            Ok(bytes) => bytes.into(),
            Err(error) => {
                let message = format!("rank {rank} cannot get the address of rank {peer}: {error}");
                bootstrap.abort(1, &message)
            }
        })
    }

    pub fn me(&self) -> Peer {
        self.me
    }

    /// Returns this process's own job.
    pub fn job(&self) -> &Job {
        &self.job
    }

    /// Stores the entry of a rank of this job, so that it need not be fetched.
    pub fn cache(&self, rank: u32, entry: &ModexEntry) {
        if let Some(name) = entry.get(ModexEntry::HOST) {
            let mut names = self.host_names.borrow_mut();
            let host = self.job.hosts.host_of(rank);
            names.entry(host).or_insert_with(|| String::from_utf8_lossy(name).into_owned());
        }
        // The host's name is stored once for each host, so each rank's entry need not repeat it.
        self.entries.borrow_mut().insert(rank, entry.without(ModexEntry::HOST));
    }

    /// Drops the entries of this job's ranks, which have published new ones.
    pub fn forget_entries(&self) {
        self.entries.take();
        self.host_names.take();
    }

    /// Whether [`ProcTable::modex_value`] can answer for `peer` without asking the launcher.
    pub fn is_cached(&self, peer: Peer) -> bool {
        self.is_foreign(peer) || self.entries.borrow().contains_key(&peer.0)
    }

    fn fetch_if_missing(&self, peer: Peer) {
        if !self.is_cached(peer) {
            self.cache(peer.0, &(self.fetch)(peer.0));
        }
    }

    /// Adds a process of another job, unless it is known already.
    pub fn add_foreign(&self, process: ForeignProc) -> Peer {
        if let Some(known) = self.find(process.name) {
            return known;
        }
        let ForeignProcs { by_index, by_name, vacant } = &mut *self.foreign.borrow_mut();
        let peer = vacant.pop().unwrap_or(Peer(self.job.size() + by_index.len() as u32));
        by_name.insert(process.name, peer);
        match by_index.get_mut((peer.0 - self.job.size()) as usize) {
            Some(slot) => *slot = Rc::new(process),
            None => by_index.push(Rc::new(process)),
        }
        peer
    }

    /// Frees the index of a process of another job. No group may still hold that index.
    pub fn forget(&self, peer: Peer) {
        let name = self.name(peer);
        let ForeignProcs { by_name, vacant, .. } = &mut *self.foreign.borrow_mut();
        vacant.extend(by_name.remove(&name));
    }

    /// Returns the processes of other jobs that have not been forgotten, in no order.
    pub fn foreign_peers(&self) -> Vec<Peer> {
        self.foreign.borrow().by_name.values().copied().collect()
    }

    pub fn foreign_count(&self) -> usize {
        self.foreign.borrow().by_name.len()
    }

    /// Whether a process of another job has ever been added, even if it has since been forgotten.
    pub fn has_ever_had_foreign_procs(&self) -> bool {
        !self.foreign.borrow().by_index.is_empty()
    }

    pub fn is_foreign(&self, peer: Peer) -> bool {
        peer.0 >= self.job.size()
    }

    fn foreign_proc(&self, peer: Peer) -> Option<Rc<ForeignProc>> {
        let index = peer.0.checked_sub(self.job.size())?;
        Some(self.foreign.borrow().by_index[index as usize].clone())
    }

    pub fn name(&self, peer: Peer) -> Name {
        self.foreign_proc(peer).map_or(Name { job: self.job.id, rank: peer.0 }, |it| it.name)
    }

    pub fn find(&self, name: Name) -> Option<Peer> {
        if name.job == self.job.id {
            return (name.rank < self.job.size()).then_some(Peer(name.rank));
        }
        self.foreign.borrow().by_name.get(&name).copied()
    }

    /// Returns the secret with which this process and `peer` authenticate each other.
    pub fn secret(&self, peer: Peer) -> Secret {
        if let Some(process) = self.foreign_proc(peer) {
            return process.secret.clone();
        }
        // If the launcher gave the job no secret, each rank has published a share in the modex. The
        // secret of two ranks is then the XOR of their shares.
        self.job.secret.clone().unwrap_or_else(|| {
            let share_of = |peer| self.modex_value(peer, ModexEntry::SECRET).unwrap_or_default();
            let shares = [share_of(self.me), share_of(peer)];
            let [ours, theirs] = shares.each_ref().map(|share| move |at| share.get(at).copied());
            Secret(std::array::from_fn(|at: usize| {
                ours(at).expect("a rank publishes its share") ^ theirs(at).unwrap_or(0)
            }))
        })
    }

    /// Returns the value that `peer` published under `key`. The first call for a rank asks the
    /// launcher, and waits if that rank has not started MPI.
    pub fn modex_value(&self, peer: Peer, key: &str) -> Option<Vec<u8>> {
        if let Some(process) = self.foreign_proc(peer) {
            return process.entry.get(key).map(Vec::from);
        }
        self.fetch_if_missing(peer);
        self.entries.borrow()[&peer.0].get(key).map(Vec::from)
    }

    /// Identifies a peer's host by the peer's job and the number that this job gives to the host.
    /// So processes of different jobs get different values even on one host. It never asks the
    /// launcher.
    #[inline]
    pub fn host(&self, peer: Peer) -> (JobId, u32) {
        match self.foreign_proc(peer) {
            Some(process) => (process.name.job, process.host),
            None => (self.job.id, self.job.hosts.host_of(peer.0)),
        }
    }

    /// Returns the name of a peer's host. The first call for another host may ask the launcher.
    pub fn host_name(&self, peer: Peer) -> String {
        if let Some(process) = self.foreign_proc(peer) {
            return process.host_name.clone();
        }
        let (_, host) = self.host(peer);
        if host == self.host(self.me).1 {
            return self.job.local_host_name.clone();
        }
        if !self.host_names.borrow().contains_key(&host) {
            self.fetch_if_missing(peer);
        }
        self.host_names.borrow().get(&host).cloned().unwrap_or_else(|| format!("host {host}"))
    }

    /// Whether the loopback network interface reaches `peer`.
    pub fn is_loopback_reachable(&self, peer: Peer) -> bool {
        match self.foreign_proc(peer) {
            Some(process) => process.is_loopback_reachable,
            None => self.host(peer) == self.host(self.me),
        }
    }

    /// Names a peer for the user, as in "rank 3 on node1".
    pub fn describe(&self, peer: Peer) -> impl fmt::Display + use<> {
        let job = if self.is_foreign(peer) { " of another job" } else { "" };
        format!("rank {}{job} on {}", self.name(peer).rank, self.host_name(peer))
    }
}

impl fmt::Debug for ProcTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("ProcTable");
        fields.field("me", &self.me).field("job", &self.job).finish_non_exhaustive()
    }
}
