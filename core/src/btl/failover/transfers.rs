//! Finishes, by frames, the gets and puts that a lost connection has interrupted.
//!
//! Doing either of them twice is harmless, since nobody may use those bytes until it is complete.
//! That is not true of an atomic operation, so the loss of one fails its peer.

use rustc_hash::FxHashMap;
use slab::Slab;
use zerocopy::{FromBytes, IntoBytes};

use super::State;
use super::wire::Control;
use crate::btl::{Btl, Key, Outcome, Refused, Sink, Token, Urgency};
use crate::buffer::Buffer;
use crate::peer::Peer;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Get,
    Put,
    Atomic,
}

/// An operation of the layer above on a peer's memory.
pub struct Transfer {
    pub kind: Kind,
    pub peer: Peer,
    pub key: Key,
    pub offset: usize,
    /// The local memory. A get that is done by frames shrinks it as they arrive.
    pub local: Buffer,
    pub token: Token,
    pub is_by_frames: bool,
}

#[derive(Default)]
pub struct Transfers {
    pending: Slab<Transfer>,
    /// The regions that peers may access, each with the number of its registrations.
    regions: FxHashMap<Key, (Buffer, u32)>,
}

/// Bytes that are being sent in frames, straight from the memory that they lie in.
pub struct Stream {
    transfer: u64,
    rest: Buffer,
    /// For a put, the key and the offset of the next byte. Otherwise this answers a get.
    destination: Option<(Key, usize)>,
}

impl Transfers {
    /// Starts a transfer by calling `start` with the token for the primary.
    pub fn start(&mut self, transfer: Transfer, start: impl FnOnce(Token) -> Outcome) -> Outcome {
        let outcome = start(Token(self.pending.vacant_key() as u64));
        if outcome == Outcome::Pending {
            self.pending.insert(transfer);
        }
        outcome
    }

    /// Returns the token of the layer above for one that the primary has reported.
    pub fn finish(&mut self, Token(id): Token) -> Token {
        self.pending.remove(id as usize).token
    }

    pub fn drop_all_of(&mut self, peer: Peer) {
        self.pending.retain(|_, transfer| transfer.peer != peer);
    }

    pub fn add_region(&mut self, key: Key, region: Buffer) {
        self.regions.entry(key).or_insert((region, 0)).1 += 1;
    }

    pub fn remove_region(&mut self, key: Key) {
        match self.regions.get_mut(&key) {
            Some((_, count @ 2..)) => *count -= 1,
            _ => drop(self.regions.remove(&key)),
        }
    }

    pub fn region(&self, key: &Key, offset: u64, len: u64) -> Option<Buffer> {
        let (whole, _) = self.regions.get(key)?;
        Some(split(&split(whole, offset as usize)?.1, len as usize)?.0)
    }

    fn by_frames(&mut self, id: u64, peer: Peer, kind: Kind) -> Option<&mut Transfer> {
        let transfer = self.pending.get_mut(id as usize)?;
        (transfer.is_by_frames && transfer.peer == peer && transfer.kind == kind)
            .then_some(transfer)
    }
}

/// Divides a region at `at`, unless it is shorter than that.
fn split(region: &Buffer, at: usize) -> Option<(Buffer, Buffer)> {
    (at <= region.len()).then(|| (region.slice(0..at), region.slice(at..region.len())))
}

impl State {
    /// Begins the transfers again that the primary has dropped. Returns false if one cannot be.
    pub(super) fn resend_transfers(&mut self, peer: Peer) -> bool {
        let is_dropped = |transfer: &Transfer| transfer.peer == peer && !transfer.is_by_frames;
        let dropped = self.transfers.pending.iter().filter(|(_, transfer)| is_dropped(transfer));
        for id in Vec::from_iter(dropped.map(|(id, _)| id)) {
            self.transfers.pending[id].is_by_frames = true;
            let (Transfer { kind, key, offset, local, .. }, transfer) =
                (&self.transfers.pending[id], id as u64);
            let (key, offset, local) = (*key, *offset, local.clone());
            match kind {
                Kind::Get => {
                    let (offset, len) = (offset as u64, local.len() as u64);
                    self.queue(
                        peer,
                        Control::Read { transfer, offset, len }.encode(),
                        key.as_bytes(),
                    );
                }
                Kind::Put => {
                    self.stream(
                        peer,
                        Stream { transfer, rest: local, destination: Some((key, offset)) },
                    );
                }
                Kind::Atomic => return false,
            }
        }
        true
    }

    fn stream(&mut self, peer: Peer, stream: Stream) {
        self.endpoint(peer).streams.push_back(stream);
        self.schedule_if_needed(peer);
    }

    /// Acts on a frame of a transfer. Returns `None` for one that no correct peer sends.
    pub(super) fn serve_transfer(
        &mut self,
        from: Peer,
        control: Control,
        payload: &[u8],
        sink: &mut dyn Sink,
    ) -> Option<()> {
        match control {
            Control::Read { transfer, offset, len } => {
                let rest =
                    self.transfers.region(&Key::read_from_bytes(payload).ok()?, offset, len)?;
                self.stream(from, Stream { transfer, rest, destination: None });
            }
            Control::Data { transfer: id } => {
                let transfer = self.transfers.by_frames(id, from, Kind::Get)?;
                let next;
                (next, transfer.local) = split(&transfer.local, payload.len())?;
                next.write(0, payload);
                if transfer.local.is_empty() {
                    sink.finished(self.transfers.finish(Token(id)));
                }
            }
            Control::Write { transfer, offset, is_last } => {
                let (key, bytes) = Key::read_from_prefix(payload).ok()?;
                self.transfers.region(&key, offset, bytes.len() as u64)?.write(0, bytes);
                if is_last {
                    self.queue(from, Control::Written { transfer }.encode(), &[]);
                }
            }
            Control::Written { transfer: id } => {
                self.transfers.by_frames(id, from, Kind::Put)?;
                sink.finished(self.transfers.finish(Token(id)));
            }
            Control::Resume(_) | Control::Confirm { .. } => return None,
        }
        Some(())
    }
}

impl Stream {
    pub fn is_done(&self) -> bool {
        self.rest.is_empty()
    }

    pub fn send_next(
        &mut self,
        to: Peer,
        btl: &mut dyn Btl,
        longest: usize,
    ) -> Result<(), Refused> {
        let key = self.destination.as_ref().map_or(&[][..], |(key, _)| key.as_bytes());
        let len = self.rest.len().min(longest - key.len());
        let (next, rest) = split(&self.rest, len).expect("that many bytes are left");
        let (transfer, is_last) = (self.transfer, rest.is_empty());
        let control = match self.destination {
            Some((_, offset)) => Control::Write { transfer, offset: offset as u64, is_last },
            None => Control::Data { transfer },
        };
        btl.send_with(to, &control.encode(), key.len() + len, Urgency::Now, &mut |slot| {
            slot[..key.len()].copy_from_slice(key);
            next.read(0, &mut slot[key.len()..]);
        })?;
        self.rest = rest;
        self.destination.iter_mut().for_each(|(_, offset)| *offset += len);
        Ok(())
    }
}
