//! Registers the program's buffers, and reads a peer's.

use std::ops::Range;
use std::ptr::NonNull;
use std::rc::Rc;

use convoy_plugin::{Dmabuf, Host, Key, Outcome, Region, Remote, Sink};
use zerocopy::{FromBytes, IntoBytes, transmute};

use super::State;
use crate::fi::sys::{FI_READ, FI_REMOTE_READ};
use crate::fi::{Context, Posted, Registration};

/// The most reads that the provider has at a time. The completion queue has room for them.
pub const MAX_READS: usize = 256;

/// The contents of a [`Key`].
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct RemoteKey {
    base: u64,
    len: u64,
    key: u64,
    /// The region's index, which only its owner uses.
    region: u32,
    is_dmabuf: u32,
}

/// A GPU's memory that is registered.
pub struct DmabufRegion {
    start: usize,
    registration: Rc<Registration>,
}

pub struct Read {
    context: Context,
    peer: u32,
    from: u64,
    /// The peer's address and key.
    remote: (u64, u64),
    into: Region,
    local: Option<Rc<Registration>>,
    token: u64,
}

impl Read {
    pub fn deregister(&mut self) {
        self.local = None;
    }
}

impl State {
    /// Nothing is cached here. Most providers for which registering is slow keep a cache of their own.
    pub fn register(&mut self, memory: Region) -> Option<Key> {
        let registration = self.endpoint.register(memory, FI_REMOTE_READ).ok()?;
        let (base, key, len) = (registration.base, registration.key(), memory.len() as u64);
        self.counters.registrations.add(1);
        let region = self.regions.insert(registration) as u32;
        Some(transmute!(RemoteKey { base, len, key, region, is_dmabuf: 0 }))
    }

    pub fn register_dmabuf(&mut self, dmabuf: &Dmabuf) -> Option<Key> {
        let registration =
            self.endpoint.takes_dmabufs.then(|| self.endpoint.register_dmabuf(dmabuf))?.ok()?;
        let (base, key, len) = (registration.base, registration.key(), dmabuf.len as u64);
        self.counters.registrations.add(1);
        let (start, registration) = (dmabuf.base, Rc::new(registration));
        let region = self.dmabufs.insert(DmabufRegion { start, registration }) as u32;
        Some(transmute!(RemoteKey { base, len, key, region, is_dmabuf: 1 }))
    }

    pub fn deregister(&mut self, key: &Key) {
        match transmute!(*key) {
            RemoteKey { region, is_dmabuf: 0, .. } => drop(self.regions.remove(region as usize)),
            RemoteKey { region, .. } => drop(self.dmabufs.remove(region as usize)),
        }
    }

    /// Returns `None` if the read is refused.
    pub fn start_read(
        &mut self,
        host: &Host,
        remote: Remote,
        into: Region,
        token: u64,
    ) -> Option<Outcome> {
        let local = self.endpoint.register_if_needed(into, FI_READ).ok()?;
        self.queue_read(host, remote, (into, local.map(Rc::new)), token)
    }

    pub fn start_read_into_dmabuf(
        &mut self,
        host: &Host,
        remote: Remote,
        (into, bytes): (&Key, Range<usize>),
        token: u64,
    ) -> Option<Outcome> {
        let RemoteKey { region, .. } = transmute!(*into);
        let DmabufRegion { start, registration } = &self.dmabufs[region as usize];
        let first = NonNull::new(std::ptr::without_provenance_mut(start + bytes.start))?;
        let local = (Region::slice_from_raw_parts(first, bytes.len()), Some(registration.clone()));
        self.queue_read(host, remote, local, token)
    }

    fn queue_read(
        &mut self,
        host: &Host,
        remote: Remote,
        (into, local): (Region, Option<Rc<Registration>>),
        token: u64,
    ) -> Option<Outcome> {
        let (Remote { peer, offset, .. }, RemoteKey { base, len, key, .. }) =
            (remote, transmute!(remote.key));
        let from = self.destination(host, peer)?.address;
        offset.checked_add(into.len()).filter(|&end| end as u64 <= len)?;
        let context = Context::new((self.pool.contexts.len() + self.reads.vacant_key()) as u64);
        let remote = (base.wrapping_add(offset as u64), key);
        let read =
            self.reads.insert(Box::new(Read { context, peer, from, remote, into, local, token }));
        self.links.get_mut(&peer)?.reads += 1;
        self.unposted_reads.push(read);
        self.counters.bytes_read.add(into.len() as u64);
        self.has_posted = true;
        self.post_reads();
        Some(Outcome::Pending)
    }

    /// Returns whether the provider has taken any of the reads that wait.
    pub(super) fn post_reads(&mut self) -> bool {
        let mut unposted = std::mem::take(&mut self.unposted_reads);
        let (before, mut refusing) = (unposted.len(), Vec::new());
        let mut under_way = self.reads.len() - before;
        unposted.retain(|&key| {
            let Read { context, peer, from, remote, into, local, .. } = &*self.reads[key];
            let posted = match &self.links[peer].failure {
                Some((cause, _)) => Posted::Failed(cause.clone()),
                None if under_way >= MAX_READS || refusing.contains(peer) => return true,
                // SAFETY: the caller of `get` keeps the memory, and the box keeps the context.
                None => unsafe {
                    self.endpoint.read(*into, local.as_deref(), *from, *remote, context)
                },
            };
            match posted {
                Posted::Yes => under_way += 1,
                Posted::Later => {
                    refusing.push(*peer);
                    return true;
                }
                Posted::Failed(cause) => {
                    let (peer, _) = self.remove_read(key);
                    self.fail(peer, &cause);
                }
            }
            false
        });
        self.unposted_reads = unposted;
        self.unposted_reads.len() < before
    }

    pub(super) fn finish_read(
        &mut self,
        key: usize,
        outcome: Result<usize, String>,
        sink: &mut Sink,
    ) {
        let (peer, token) = self.remove_read(key);
        match outcome {
            Ok(_) => sink.finished(token),
            Err(cause) => self.fail(peer, &cause),
        }
    }

    /// Returns the read's peer and token.
    fn remove_read(&mut self, key: usize) -> (u32, u64) {
        let Read { peer, token, .. } = *self.reads.remove(key);
        self.links.entry(peer).or_default().reads -= 1;
        (peer, token)
    }
}
