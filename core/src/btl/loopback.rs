//! The `self` BTL: a process's frames to itself.

use std::collections::VecDeque;
use std::os::fd::BorrowedFd;
use std::rc::Rc;
use std::task::Poll;

use super::{Btl, Header, Key, Limits, Outcome, Refused, Region, Sink, Sleep, Token, Urgency};
use crate::Result;
use crate::engine::Progress;
use crate::peer::{Peer, ProcTable};

const MAX_FRAME: usize = 32 << 10;
/// The most bytes of payload that are queued. The limit is small so that the bytes are still in the
/// cache when they are delivered.
const CAPACITY: usize = 4 * MAX_FRAME;

pub struct Loopback {
    me: Peer,
    eager_limit: usize,
    /// Each frame's header, and where its payload ends in `payloads`.
    frames: VecDeque<(Header, usize)>,
    payloads: Vec<u8>,
}

impl Loopback {
    pub fn new(me: Peer, eager_limit: usize) -> Self {
        Self { me, eager_limit, frames: VecDeque::new(), payloads: Vec::new() }
    }
}

impl Btl for Loopback {
    fn limits(&self) -> Limits {
        Limits {
            eager: self.eager_limit,
            rendezvous_eager: self.eager_limit,
            copied_frame: MAX_FRAME,
            zero_copy_frame: 0,
            zero_copy_threshold: 0,
            get: 1 << 30,
        }
    }

    fn is_within_host(&self) -> bool {
        true
    }

    fn address(&self) -> Vec<u8> {
        Vec::new()
    }

    fn start(&mut self, _proc_table: Rc<ProcTable>) -> Result<()> {
        Ok(())
    }

    fn reaches(&mut self, peer: Peer) -> Result<(), String> {
        if peer == self.me { Ok(()) } else { Err("it is another process".into()) }
    }

    fn send_with(
        &mut self,
        _to: Peer,
        header: &Header,
        len: usize,
        _urgency: Urgency,
        fill: &mut dyn FnMut(&mut [u8]),
    ) -> Result<(), Refused> {
        let start = self.payloads.len();
        if start + len > CAPACITY {
            return Err(Refused);
        }
        self.payloads.resize(start + len, 0);
        fill(&mut self.payloads[start..]);
        self.frames.push_back((*header, start + len));
        Ok(())
    }

    fn register(&mut self, _reader: Peer, region: Region) -> Option<Key> {
        Some([region.cast::<u8>().as_ptr().expose_provenance() as u64, 0, 0, 0])
    }

    unsafe fn get(&mut self, _: Peer, key: &Key, offset: usize, into: Region, _: Token) -> Outcome {
        let from = std::ptr::with_exposed_provenance::<u8>(key[0] as usize + offset);
        // SAFETY: the key is this process's own, for a region that is still registered.
        unsafe { from.copy_to(into.cast().as_ptr(), into.len()) };
        Outcome::Done
    }

    fn poll(&mut self, sink: &mut dyn Sink) -> Progress {
        if self.frames.is_empty() {
            return Progress::Idle;
        }
        let mut start = 0;
        for (header, end) in self.frames.drain(..) {
            sink.deliver(self.me, &header, &self.payloads[start..end]);
            start = end;
        }
        self.payloads.clear();
        Progress::Made
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn arm(&mut self) -> Sleep {
        if self.frames.is_empty() { Sleep::UntilWoken } else { Sleep::No }
    }

    fn disarm(&mut self) {}

    fn close(&mut self) -> Poll<()> {
        Poll::Ready(())
    }
}
