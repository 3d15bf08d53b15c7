//! The simulated BTL. It does all that the trait allows, and checks that the pml asks no more.

use std::cell::RefCell;
use std::os::fd::BorrowedFd;
use std::rc::Rc;
use std::task::Poll;

use convoy_core::Result;
use convoy_core::btl::{
    AwaitedWords, Btl, BufferRelease, Header, Key, Limits, Outcome, Refused, Region, Sink, Sleep,
    Token, Urgency, WordId,
};
use convoy_core::engine::Progress;
use convoy_core::peer::{Peer, ProcTable};

use crate::network::{Frame, Network, Payload, Pending, area_of};

pub struct Simulated {
    pub me: Peer,
    pub network: Rc<RefCell<Network>>,
    pub proc_table: Rc<ProcTable>,
}

impl Btl for Simulated {
    fn limits(&self) -> Limits {
        self.network.borrow().conditions.limits
    }

    fn address(&self) -> Vec<u8> {
        Vec::new()
    }

    fn start(&mut self, _: Rc<ProcTable>) -> Result<()> {
        Ok(())
    }

    fn reaches(&mut self, peer: Peer) -> Result<(), String> {
        // A real BTL reads the peer's address here, which may ask the launcher.
        self.proc_table.modex_value(peer, "simulated");
        Ok(())
    }

    fn stripe_len(&mut self, _: Peer) -> usize {
        if self.network.borrow_mut().is_delayed() { 64 } else { usize::MAX }
    }

    fn send_with(
        &mut self,
        to: Peer,
        header: &Header,
        len: usize,
        urgency: Urgency,
        fill: &mut dyn FnMut(&mut [u8]),
    ) -> Result<(), Refused> {
        assert!(len <= self.limits().copied_frame, "a copied frame of {len} bytes");
        let mut network = self.network.borrow_mut();
        let room = network.has_room(self.me, to);
        if room {
            let mut bytes = vec![0; len];
            fill(&mut bytes);
            network.post(self.me, to, *header, Payload::Copied(bytes), urgency == Urgency::Bulk);
        }
        Refused::unless(room)
    }

    unsafe fn send_zero_copy(
        &mut self,
        to: Peer,
        header: &Header,
        payload: Region,
        token: Token,
        release: BufferRelease,
    ) -> Outcome {
        assert!(payload.len() <= self.limits().zero_copy_frame, "too long to send in place");
        let mut network = self.network.borrow_mut();
        if !network.has_room(self.me, to) {
            return Outcome::Refused;
        }
        let (payload, outcome) = if network.rng.bool() {
            (Payload::Copied(read(payload)), Outcome::Done)
        } else {
            (Payload::ZeroCopy(payload, token), Outcome::Pending)
        };
        network.post(self.me, to, *header, payload, release == BufferRelease::Bulk);
        outcome
    }

    fn register(&mut self, _: Peer, region: Region) -> Option<Key> {
        let mut network = self.network.borrow_mut();
        (!network.is_delayed())
            .then(|| [network.registered.insert((self.me, region)) as u64, 0, 0, 0])
    }

    fn deregister(&mut self, key: Key) {
        let mut network = self.network.borrow_mut();
        if !network.is_dead(self.me) {
            network.registered.remove(key[0] as usize);
        }
    }

    unsafe fn get(
        &mut self,
        from: Peer,
        key: &Key,
        offset: usize,
        into: Region,
        token: Token,
    ) -> Outcome {
        assert!(into.len() <= self.limits().get, "too long to get");
        let (mut network, key) = (self.network.borrow_mut(), key[0] as usize);
        if !network.registered.contains(key) || network.is_dead(from) || network.is_delayed() {
            Outcome::Refused
        } else if network.rng.bool() {
            fetch(network.registered[key].1, offset, into);
            Outcome::Done
        } else {
            network.nics[self.me.index()].pending.push(Pending::Get {
                from,
                key,
                offset,
                into,
                token,
            });
            Outcome::Pending
        }
    }

    fn expose(&mut self, region: Region) -> Option<Key> {
        self.register(self.me, region)
    }

    unsafe fn put(
        &mut self,
        to: Peer,
        key: &Key,
        offset: usize,
        from: Region,
        token: Token,
    ) -> Outcome {
        assert!(from.len() <= self.limits().get, "too long to put");
        let mut network = self.network.borrow_mut();
        if network.is_dead(to) || network.is_delayed() {
            return Outcome::Refused;
        }
        let mut target = network.registered[key[0] as usize].1;
        // SAFETY: a region stays valid while it is exposed.
        let bytes = unsafe { target.as_mut() };
        bytes[offset..][..from.len()].copy_from_slice(&read(from));
        network.nics[self.me.index()].pending.push(Pending::Completion(to, token));
        Outcome::Pending
    }

    fn shared_area(&self, owner: Peer) -> Option<Region> {
        Some(area_of(&self.network.borrow().nics[owner.index()].area, 300 << 10))
    }

    fn set_awaited_words(&mut self, words: AwaitedWords) {
        self.network.borrow_mut().nics[self.me.index()].awaited_words = words;
    }

    fn notify(&mut self, word: WordId) {
        let (mut network, hosts) = (self.network.borrow_mut(), &self.proc_table.job().hosts);
        for rank in hosts.ranks_on(hosts.host_of(self.me.0)) {
            let nic = &mut network.nics[rank as usize];
            nic.is_notified |=
                [AwaitedWords::One(word), AwaitedWords::Several].contains(&nic.awaited_words);
        }
    }

    fn poll(&mut self, sink: &mut dyn Sink) -> Progress {
        self.network.borrow_mut().nics[self.me.index()].is_notified = false;
        let (network, me) = (&mut *self.network.borrow_mut(), self.me);
        network.nics[me.index()].refused = false;
        let mut busy = finish_pending(network, me, sink);
        let nic = &network.nics[me.index()];
        let silent = nic.unreported_deaths.last().copied().filter(|it| !nic.inbox.contains_key(it));
        if let Some(victim) = silent.filter(|_| !network.is_delayed()) {
            network.nics[me.index()].unreported_deaths.pop();
            sink.peer_failed(victim, convoy_core::error!(Other, "rank {} has died", victim.0));
            busy = true;
        }
        for (from, (frame, into, token)) in std::mem::take(&mut network.nics[me.index()].loans) {
            write(into, &payload_of(network, from, me, frame));
            sink.finished(token);
            busy = true;
        }
        let mut senders: Vec<Peer> = network.nics[me.index()].inbox.keys().copied().collect();
        network.rng.shuffle(&mut senders);
        for from in senders {
            while let Some(frame) = network.take(from, me) {
                busy = true;
                let (header, len) = (frame.header, length_of(&frame));
                let asks = network.rng.f32() < network.conditions.direct_chance;
                if let Some((into, token)) =
                    asks.then(|| sink.payload_destination(from, &header, len)).flatten()
                {
                    network.nics[me.index()].loans.insert(from, (frame, into, token));
                    break;
                }
                sink.deliver(from, &header, &payload_of(network, from, me, frame));
            }
        }
        Progress::made_if(busy)
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// The job wakes a rank whose port has work.
    fn arm(&mut self) -> Sleep {
        Sleep::UntilWoken
    }

    fn disarm(&mut self) {}

    fn evict(&mut self, peer: Peer, _: &mut dyn Sink) -> Poll<()> {
        let nic = &self.network.borrow().nics[self.me.index()];
        let has_frames = nic.inbox.contains_key(&peer) || nic.loans.contains_key(&peer);
        if has_frames { Poll::Pending } else { Poll::Ready(()) }
    }

    fn close(&mut self) -> Poll<()> {
        Poll::Ready(())
    }
}

/// Finishes some of a rank's pending operations, in any order.
fn finish_pending(network: &mut Network, me: Peer, sink: &mut dyn Sink) -> bool {
    let mut busy = false;
    for operation in std::mem::take(&mut network.nics[me.index()].pending) {
        if network.is_delayed() {
            network.nics[me.index()].pending.push(operation);
            continue;
        }
        busy = true;
        match operation {
            Pending::Completion(_, token) => sink.finished(token),
            Pending::Get { key, offset, into, token, .. } => {
                fetch(network.registered[key].1, offset, into);
                sink.finished(token);
            }
        }
    }
    busy
}

fn length_of(frame: &Frame) -> usize {
    match &frame.payload {
        Payload::Copied(bytes) => bytes.len(),
        Payload::ZeroCopy(region, _) => region.len(),
    }
}

/// Takes a frame's bytes, and so ends a zero-copy send.
fn payload_of(network: &mut Network, from: Peer, me: Peer, frame: Frame) -> Vec<u8> {
    match frame.payload {
        Payload::Copied(bytes) => bytes,
        Payload::ZeroCopy(region, token) => {
            network.nics[from.index()].pending.push(Pending::Completion(me, token));
            read(region)
        }
    }
}

fn fetch(from: Region, offset: usize, into: Region) {
    // SAFETY: a region stays valid while it is registered.
    write(into, &unsafe { from.as_ref() }[offset..offset + into.len()]);
}

fn read(region: Region) -> Vec<u8> {
    // SAFETY: the pml keeps a region valid until the operation on it is reported.
    unsafe { region.as_ref() }.to_vec()
}

fn write(mut region: Region, bytes: &[u8]) {
    // SAFETY: as in `read`.
    unsafe { region.as_mut() }.copy_from_slice(bytes);
}
