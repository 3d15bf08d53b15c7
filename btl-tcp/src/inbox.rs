//! The stream from one peer, cut into frames. It resumes at any byte, on any connection.

use std::io::{self, ErrorKind};

use convoy_core::btl::{Region, Sink, Token};
use convoy_core::peer::Peer;

use crate::buffer::Block;
use crate::frame::{HEAD_LEN, Head, Kind};
use crate::site::Site;
use crate::socket::Socket;

/// The most that is read before its destination is known, and so the most that is copied twice.
pub const READ_AHEAD: usize = 16 << 10;

/// What is read beyond a payload that goes straight to its place. Another is likely to follow.
const READ_BEYOND: usize = 1 << 10;

enum Destination {
    Lent(Region, Token),
    Gathered(Block),
}

// SAFETY: the lender leaves the region alone until its token is reported.
unsafe impl Send for Destination {}

/// A frame whose payload is on its way.
struct Unfinished {
    head: Head,
    destination: Destination,
    filled: usize,
}

impl Unfinished {
    fn missing(&mut self) -> &mut [u8] {
        let whole = match &mut self.destination {
            // SAFETY: the sink lent the region for this frame alone, until its token is reported.
            Destination::Lent(region, _) => unsafe { region.as_mut() },
            Destination::Gathered(block) => block.bytes(),
        };
        &mut whole[self.filled..self.head.len]
    }
}

pub struct Inbox {
    pub from: Peer,
    /// The first `head_len` bytes of a head that is on its way.
    head: [u8; HEAD_LEN],
    head_len: usize,
    unfinished: Option<Unfinished>,
    /// How many bytes of this stream have arrived.
    pub received: u64,
    /// How many bytes of the opposite stream the peer says that it has.
    pub acknowledged: u64,
    pub ack_wanted: bool,
    pub said_goodbye: bool,
    /// Its goodbye was a [`Kind::Parting`].
    pub parted: bool,
}

impl Inbox {
    pub fn new(from: Peer) -> Self {
        Self {
            from,
            head: [0; HEAD_LEN],
            head_len: 0,
            unfinished: None,
            received: 0,
            acknowledged: 0,
            ack_wanted: false,
            said_goodbye: false,
            parted: false,
        }
    }

    /// Reads once, reports what that completes, and says whether the socket may hold more.
    ///
    /// A malformed stream fails with `InvalidData`.
    #[inline]
    pub fn read(
        &mut self,
        socket: &Socket,
        ahead: &mut [u8],
        site: &mut Site,
        sink: &mut dyn Sink,
    ) -> io::Result<bool> {
        let (placed, count, room) = match &mut self.unfinished {
            None => (0, socket.receive(ahead)?, ahead.len()),
            Some(frame) => {
                let missing = frame.missing();
                let count = socket.receive_vectored(missing, &mut ahead[..READ_BEYOND])?;
                let placed = count.min(missing.len());
                (placed, count - placed, READ_BEYOND)
            }
        };
        self.received += (placed + count) as u64;
        self.note_placed(placed, site, sink);
        self.parse(&ahead[..count], site, sink)
            .map_err(|why| io::Error::new(ErrorKind::InvalidData, why))?;
        Ok(count == room || self.unfinished.is_some())
    }

    fn parse(
        &mut self,
        mut bytes: &[u8],
        site: &mut Site,
        sink: &mut dyn Sink,
    ) -> Result<(), String> {
        while let Some(head) = self.take_head(&mut bytes) {
            let head = Head::decode(head)?;
            if head.kind == Kind::Data && self.said_goodbye {
                return Err("a frame follows the last one".into());
            }
            self.acknowledged = self.acknowledged.max(head.received);
            let Some((payload, rest)) = bytes.split_at_checked(head.len) else {
                self.await_payload(head, bytes, site, sink);
                break;
            };
            if head.kind == Kind::Data {
                sink.deliver(self.from, &head.header, payload);
            }
            self.note_whole(&head, site);
            bytes = rest;
        }
        Ok(())
    }

    /// Takes a head from the front of `bytes`, or all of them if they do not complete one.
    #[inline]
    fn take_head(&mut self, bytes: &mut &[u8]) -> Option<[u8; HEAD_LEN]> {
        if let (0, Some((head, rest))) = (self.head_len, bytes.split_first_chunk()) {
            *bytes = rest;
            return Some(*head);
        }
        let (part, rest) = bytes.split_at(bytes.len().min(HEAD_LEN - self.head_len));
        *bytes = rest;
        self.head[self.head_len..][..part.len()].copy_from_slice(part);
        self.head_len += part.len();
        (self.head_len == HEAD_LEN).then(|| {
            self.head_len = 0;
            self.head
        })
    }

    fn await_payload(&mut self, head: Head, first: &[u8], site: &mut Site, sink: &mut dyn Sink) {
        let destination = match sink.lend(self.from, &head.header, head.len) {
            Some((region, token)) => Destination::Lent(region, token),
            None => Destination::Gathered(Block::new(head.len, &mut site.spares)),
        };
        let frame = self.unfinished.insert(Unfinished { head, destination, filled: 0 });
        frame.missing()[..first.len()].copy_from_slice(first);
        frame.filled = first.len();
    }

    #[inline]
    fn note_placed(&mut self, count: usize, site: &mut Site, sink: &mut dyn Sink) {
        let whole = self.unfinished.take_if(|frame| {
            frame.filled += count;
            frame.filled == frame.head.len
        });
        let Some(Unfinished { head, destination, .. }) = whole else { return };
        match destination {
            Destination::Lent(_, token) => sink.finished(token),
            Destination::Gathered(mut block) => {
                sink.deliver(self.from, &head.header, block.bytes());
                block.recycle(&mut site.spares);
            }
        }
        self.note_whole(&head, site);
    }

    #[inline]
    fn note_whole(&mut self, head: &Head, site: &Site) {
        self.ack_wanted |= head.wants_ack;
        self.parted |= head.kind == Kind::Parting;
        self.said_goodbye |= self.parted || head.kind == Kind::Goodbye;
        if head.kind == Kind::Data {
            site.counters.frames_received.add(1);
            site.counters.bytes_received.add(head.len as u64);
        }
    }
}
