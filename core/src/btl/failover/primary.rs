//! The primary, as the pml sees it.

use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::rc::Rc;
use std::task::Poll;

use super::Handle;
use super::endpoint::Route;
use super::transfers::{Kind, Transfer};
use crate::accelerator::Dmabuf;
use crate::btl::{
    Atomic, Btl, Header, Hint, Key, Limits, Outcome, Refused, Region, Sink, Sleep, Token, Urgency,
};
use crate::buffer::Buffer;
use crate::engine::Progress;
use crate::peer::{Peer, ProcTable};
use crate::{Result, error};

pub struct Primary(pub(super) Handle);

impl Primary {
    /// The layer above sends a transfer in frames if it is refused, as it is for a displaced peer.
    fn transfer(
        &mut self,
        transfer: Transfer,
        start: impl FnOnce(&mut dyn Btl, Token) -> Outcome,
    ) -> Outcome {
        let shared = &mut *self.0.shared.borrow_mut();
        let endpoint = shared.state.endpoint(transfer.peer);
        if endpoint.route == Route::Backup || endpoint.failure.is_some() {
            return Outcome::Refused;
        }
        shared.state.transfers.start(transfer, |token| start(&mut *shared.primary, token))
    }

    fn keep_region(
        &mut self,
        memory: Buffer,
        register: impl FnOnce(&mut dyn Btl) -> Option<Key>,
    ) -> Option<Key> {
        let shared = &mut *self.0.shared.borrow_mut();
        register(&mut *shared.primary)
            .inspect(|&key| shared.state.transfers.add_region(key, memory))
    }
}

fn transfer(
    kind: Kind,
    peer: Peer,
    key: &Key,
    offset: usize,
    local: Buffer,
    token: Token,
) -> Transfer {
    Transfer { kind, peer, key: *key, offset, local, token, is_by_frames: false }
}

fn buffer(region: Region) -> Buffer {
    // SAFETY: the layer above keeps a region for as long as its registration or its transfer lasts.
    unsafe { Buffer::bytes(region.cast().as_ptr(), region.len()) }
}

impl Btl for Primary {
    /// A zero-copy frame could not be given back.
    fn limits(&self) -> Limits {
        let shared = self.0.shared.borrow();
        Limits { copied_frame: shared.longest_frame, zero_copy_frame: 0, ..shared.primary.limits() }
    }

    fn address(&self) -> Vec<u8> {
        self.0.shared.borrow().primary.address()
    }

    fn start(&mut self, proc_table: Rc<ProcTable>) -> Result<()> {
        let mut shared = self.0.shared.borrow_mut();
        shared.state.proc_table = Some(proc_table.clone());
        shared.primary.start(proc_table)
    }

    fn reaches(&mut self, peer: Peer) -> Result<(), String> {
        self.0.shared.borrow_mut().primary.reaches(peer)
    }

    fn path(&mut self, peer: Peer) -> Option<String> {
        let shared = &mut *self.0.shared.borrow_mut();
        match (shared.state.endpoints.get(peer).map(|it| it.route), &mut shared.backup) {
            (Some(Route::Backup), Some(backup)) => {
                Some(format!("its backup on {}", backup.path(peer)?))
            }
            _ => shared.primary.path(peer),
        }
    }

    fn send_with(
        &mut self,
        to: Peer,
        header: &Header,
        len: usize,
        urgency: Urgency,
        fill: &mut dyn FnMut(&mut [u8]),
    ) -> Result<(), Refused> {
        let urgency = in_order(urgency);
        self.0.shared.borrow_mut().send(to, |btl| btl.send_with(to, header, len, urgency, fill))
    }

    fn send(
        &mut self,
        to: Peer,
        header: &Header,
        payload: &[u8],
        urgency: Urgency,
    ) -> Result<(), Refused> {
        self.0.shared.borrow_mut().send(to, |btl| btl.send(to, header, payload, in_order(urgency)))
    }

    fn register(&mut self, reader: Peer, region: Region) -> Option<Key> {
        let route = self.0.shared.borrow_mut().state.endpoint(reader).route;
        self.keep_region(buffer(region), |btl| {
            (route == Route::Primary).then(|| btl.register(reader, region))?
        })
    }

    fn expose(&mut self, region: Region) -> Option<Key> {
        self.keep_region(buffer(region), |btl| btl.expose(region))
    }

    fn deregister(&mut self, key: Key) {
        let mut shared = self.0.shared.borrow_mut();
        shared.state.transfers.remove_region(key);
        shared.primary.deregister(key);
    }

    unsafe fn get(
        &mut self,
        from: Peer,
        key: &Key,
        at: usize,
        into: Region,
        token: Token,
    ) -> Outcome {
        // SAFETY: this function's caller makes the same promise.
        let start = |btl: &mut dyn Btl, token| unsafe { btl.get(from, key, at, into, token) };
        self.transfer(transfer(Kind::Get, from, key, at, buffer(into), token), start)
    }

    fn takes_dmabufs(&self) -> bool {
        self.0.shared.borrow().primary.takes_dmabufs()
    }

    fn register_dmabuf(&mut self, dmabuf: &Dmabuf) -> Option<Key> {
        self.keep_region(dmabuf.memory.clone(), |btl| btl.register_dmabuf(dmabuf))
    }

    unsafe fn get_into_dmabuf(
        &mut self,
        from: Peer,
        key: &Key,
        at: usize,
        (into, bytes): (&Key, Range<usize>),
        token: Token,
    ) -> Outcome {
        let (offset, len) = (bytes.start as u64, bytes.len() as u64);
        let local = self.0.shared.borrow().state.transfers.region(into, offset, len);
        let Some(local) = local else { return Outcome::Refused };
        // SAFETY: this function's caller makes the same promise.
        let start = |btl: &mut dyn Btl, token| unsafe {
            btl.get_into_dmabuf(from, key, at, (into, bytes), token)
        };
        self.transfer(transfer(Kind::Get, from, key, at, local, token), start)
    }

    unsafe fn put(
        &mut self,
        to: Peer,
        key: &Key,
        at: usize,
        from: Region,
        token: Token,
    ) -> Outcome {
        // SAFETY: this function's caller makes the same promise.
        let start = |btl: &mut dyn Btl, token| unsafe { btl.put(to, key, at, from, token) };
        self.transfer(transfer(Kind::Put, to, key, at, buffer(from), token), start)
    }

    unsafe fn atomic(
        &mut self,
        at: Peer,
        key: &Key,
        offset: usize,
        operation: Atomic,
        previous: NonNull<u64>,
        token: Token,
    ) -> Outcome {
        let local = Region::slice_from_raw_parts(previous.cast(), size_of::<u64>());
        // SAFETY: this function's caller makes the same promise.
        let start = |btl: &mut dyn Btl, token| unsafe {
            btl.atomic(at, key, offset, operation, previous, token)
        };
        self.transfer(transfer(Kind::Atomic, at, key, offset, buffer(local), token), start)
    }

    fn hint(&mut self, hint: Hint, region: Region) {
        self.0.shared.borrow_mut().primary.hint(hint, region);
    }

    fn poll(&mut self, sink: &mut dyn Sink) -> Progress {
        self.0.shared.borrow_mut().poll(Route::Primary, sink)
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.0.descriptor()
    }

    fn arm(&mut self) -> Sleep {
        let mut shared = self.0.shared.borrow_mut();
        let sleep = shared.primary.arm();
        if shared.unprobed > 0 { Sleep::No } else { sleep }
    }

    fn disarm(&mut self) {
        self.0.shared.borrow_mut().primary.disarm();
    }

    fn disconnect(&mut self, peer: Peer) {
        let mut shared = self.0.shared.borrow_mut();
        if let Some(endpoint) = shared.state.endpoints.get(peer).filter(|it| it.failure.is_none()) {
            endpoint.wants_disconnect = true;
            shared.state.schedule_if_needed(peer);
            shared.flush_scheduled();
        }
    }

    fn is_disconnecting(&mut self, peer: Peer) -> bool {
        let shared = &mut *self.0.shared.borrow_mut();
        shared.state.endpoints.get(peer).is_some_and(|endpoint| endpoint.has_work())
            || shared.primary.is_disconnecting(peer)
            || shared.backup.as_mut().is_some_and(|backup| backup.is_disconnecting(peer))
    }

    fn forget(&mut self, peer: Peer) -> Result<(), Refused> {
        let mut shared = self.0.shared.borrow_mut();
        Refused::unless(shared.state.endpoints.get(peer).is_none_or(|it| !it.has_work()))?;
        shared.primary.forget(peer)?;
        shared.state.endpoints.remove(peer);
        Ok(())
    }

    fn evict(&mut self, peer: Peer, _: &mut dyn Sink) -> Poll<()> {
        let state = &mut self.0.shared.borrow_mut().state;
        state.doom(peer, error!(ProcFailed, "a process has failed"));
        if state.endpoint(peer).has_reported_failure { Poll::Ready(()) } else { Poll::Pending }
    }

    fn close(&mut self) -> Poll<()> {
        let mut shared = self.0.shared.borrow_mut();
        shared.is_closing = true;
        let is_closed = shared.state.endpoints.scheduled.is_empty()
            && shared.state.to_reset.is_empty()
            && shared.primary.close().is_ready();
        shared.is_primary_closed |= is_closed;
        if is_closed { Poll::Ready(()) } else { Poll::Pending }
    }
}

/// Frames are known by their count, so none may overtake another.
#[inline(always)]
fn in_order(urgency: Urgency) -> Urgency {
    if urgency == Urgency::Bulk { Urgency::Now } else { urgency }
}
