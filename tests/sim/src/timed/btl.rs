//! The BTL of a timed job.

use std::cell::RefCell;
use std::os::fd::BorrowedFd;
use std::rc::Rc;
use std::task::Poll;

use convoy_core::Result;
use convoy_core::btl::{
    AwaitedWords, Btl, Header, Limits, Refused, Region, Sink, Sleep, Urgency, WordId,
};
use convoy_core::engine::Progress;
use convoy_core::peer::{Peer, ProcTable};

use super::fabric::{Fabric, Frame};
use crate::network::area_of;

const FRAME_BYTES: usize = 32 << 10;
/// Longer payloads are not moved. These are enough for what the components tell each other.
const MAX_MOVED_BYTES: usize = 2 << 10;
/// Each rank has room for the slots of two teams.
const AREA_BYTES: usize = 600 << 10;
static ZEROS: [u8; FRAME_BYTES] = [0; FRAME_BYTES];

pub struct Timed {
    pub me: Peer,
    pub fabric: Rc<RefCell<Fabric>>,
}

impl Btl for Timed {
    fn limits(&self) -> Limits {
        Limits {
            eager: self.fabric.borrow().network.eager_limit as usize,
            rendezvous_eager: 0,
            copied_frame: FRAME_BYTES,
            zero_copy_frame: 0,
            zero_copy_threshold: 0,
            get: 0,
        }
    }

    fn address(&self) -> Vec<u8> {
        Vec::new()
    }

    fn start(&mut self, _: Rc<ProcTable>) -> Result<()> {
        Ok(())
    }

    fn reaches(&mut self, _: Peer) -> Result<(), String> {
        Ok(())
    }

    fn send_with(
        &mut self,
        to: Peer,
        header: &Header,
        len: usize,
        _: Urgency,
        fill: &mut dyn FnMut(&mut [u8]),
    ) -> Result<(), Refused> {
        let mut fabric = self.fabric.borrow_mut();
        Refused::unless(fabric.has_room(self.me, to))?;
        let mut payload = (len <= MAX_MOVED_BYTES).then(|| vec![0; len]);
        payload.iter_mut().for_each(|bytes| fill(bytes));
        fabric.send(to, Frame { from: self.me, header: *header, len, payload });
        Ok(())
    }

    fn shared_area(&self, owner: Peer) -> Option<Region> {
        let fabric = self.fabric.borrow();
        fabric
            .is_local(self.me, owner)
            .then(|| area_of(&fabric.cores[owner.index()].area, AREA_BYTES))
    }

    fn set_awaited_words(&mut self, words: AwaitedWords) {
        self.fabric.borrow_mut().cores[self.me.index()].awaited_words = words;
    }

    fn notify(&mut self, word: WordId) {
        self.fabric.borrow_mut().notify(self.me, word);
    }

    fn poll(&mut self, sink: &mut dyn Sink) -> Progress {
        let mut fabric = self.fabric.borrow_mut();
        let Some(frame) = fabric.cores[self.me.index()].inbox.pop_front() else {
            return Progress::Idle;
        };
        let Frame { from, header, len, payload } = &frame;
        let destination =
            payload.is_none().then(|| sink.payload_destination(*from, header, *len)).flatten();
        match destination {
            Some((_, token)) => sink.finished(token),
            None => sink.deliver(*from, header, payload.as_deref().unwrap_or(&ZEROS[..*len])),
        }
        fabric.spend_on_arrival(self.me, &frame, destination.is_some());
        Progress::Made
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn arm(&mut self) -> Sleep {
        Sleep::UntilWoken
    }

    fn disarm(&mut self) {}

    fn close(&mut self) -> Poll<()> {
        Poll::Ready(())
    }
}
