//! The backup, as the pml sees it. The pml uses it for the peers that the primary does not reach.

use std::cell::RefMut;
use std::os::fd::BorrowedFd;
use std::rc::Rc;
use std::task::Poll;

use super::endpoint::Route;
use super::receiving::Receiver;
use super::{Failover, Handle};
use crate::Result;
use crate::btl::{
    Btl, BufferRelease, Header, Limits, Outcome, Refused, Region, Sink, Sleep, Token, Urgency,
};
use crate::engine::Progress;
use crate::peer::{Peer, ProcTable};

pub struct Backup(pub(super) Handle);

impl Backup {
    fn btl(&self) -> RefMut<'_, dyn Btl> {
        RefMut::map(self.0.shared.borrow_mut(), |shared| {
            shared.backup.as_deref_mut().expect("this handle was made for a backup")
        })
    }
}

impl Btl for Backup {
    fn limits(&self) -> Limits {
        Limits { get: 0, ..self.btl().limits() }
    }

    fn address(&self) -> Vec<u8> {
        self.btl().address()
    }

    fn start(&mut self, proc_table: Rc<ProcTable>) -> Result<()> {
        self.btl().start(proc_table)
    }

    fn reaches(&mut self, peer: Peer) -> Result<(), String> {
        self.btl().reaches(peer)
    }

    fn path(&mut self, peer: Peer) -> Option<String> {
        self.btl().path(peer)
    }

    fn stripe_len(&mut self, to: Peer) -> usize {
        self.btl().stripe_len(to)
    }

    fn send_with(
        &mut self,
        to: Peer,
        header: &Header,
        len: usize,
        urgency: Urgency,
        fill: &mut dyn FnMut(&mut [u8]),
    ) -> Result<(), Refused> {
        self.btl().send_with(to, header, len, urgency, fill)
    }

    fn send(
        &mut self,
        to: Peer,
        header: &Header,
        payload: &[u8],
        urgency: Urgency,
    ) -> Result<(), Refused> {
        self.btl().send(to, header, payload, urgency)
    }

    unsafe fn send_zero_copy(
        &mut self,
        to: Peer,
        header: &Header,
        payload: Region,
        token: Token,
        release: BufferRelease,
    ) -> Outcome {
        // SAFETY: this function's caller makes the same promise.
        unsafe { self.btl().send_zero_copy(to, header, payload, token, release) }
    }

    fn poll(&mut self, sink: &mut dyn Sink) -> Progress {
        self.0.shared.borrow_mut().poll(Route::Backup, sink)
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.0.descriptor()
    }

    fn arm(&mut self) -> Sleep {
        self.btl().arm()
    }

    fn disarm(&mut self) {
        self.btl().disarm();
    }

    fn disconnect(&mut self, peer: Peer) {
        self.btl().disconnect(peer);
    }

    fn is_disconnecting(&mut self, peer: Peer) -> bool {
        self.btl().is_disconnecting(peer)
    }

    fn forget(&mut self, peer: Peer) -> Result<(), Refused> {
        self.btl().forget(peer)
    }

    fn evict(&mut self, peer: Peer, sink: &mut dyn Sink) -> Poll<()> {
        let Failover { backup, state, .. } = &mut *self.0.shared.borrow_mut();
        let receiver = &mut Receiver { route: Route::Backup, state, sink };
        backup.as_mut().map_or(Poll::Ready(()), |backup| backup.evict(peer, receiver))
    }

    /// The backup stays open for as long as the primary may give frames back.
    fn close(&mut self) -> Poll<()> {
        let is_primary_closed = self.0.shared.borrow().is_primary_closed;
        if is_primary_closed { self.btl().close() } else { Poll::Pending }
    }
}
