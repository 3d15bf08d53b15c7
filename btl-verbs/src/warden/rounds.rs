//! The warden's thread: the handshake that connects two ranks, and the watch on the device.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use convoy_plugin::Name;
use rustc_hash::FxHashMap;
use rustix::event::{PollFd, PollFlags, poll};

use super::{Desk, News, QueuePairs};
use crate::address::{Address, Pair};
use crate::door::{Door, Hello};
use crate::ibv::{Event, QueuePair};
use crate::rail::Sockets;
use crate::settings::Settings;
use crate::system;

/// The making of one connection.
struct Call {
    peer: Address,
    pairs: Vec<Pair>,
    queue_pairs: QueuePairs,
    /// How many of them are connected.
    connected: usize,
    /// The peer's are.
    satisfied: bool,
    began: Instant,
    repeat_at: Instant,
    last_error: Option<io::Error>,
}

pub(super) struct Rounds {
    desk: Arc<Desk>,
    me: Address,
    rails: Vec<(Sockets, Door)>,
    settings: Settings,
    calls: FxHashMap<Name, Call>,
    /// Those whose hellos are being repeated.
    dialling: Vec<Name>,
}

impl Rounds {
    const TICK: Duration = Duration::from_millis(20);

    pub fn new(
        desk: Arc<Desk>,
        me: Address,
        rails: Vec<(Sockets, Door)>,
        settings: Settings,
    ) -> Self {
        Self { desk, me, rails, settings, calls: FxHashMap::default(), dialling: Vec::new() }
    }

    pub fn run(mut self) {
        loop {
            self.desk.for_warden.silence();
            let mut mail = self.desk.mail();
            if mail.stop {
                return;
            }
            let wanted = std::mem::take(&mut mail.wanted);
            drop(mail);
            wanted.iter().for_each(|peer| self.begin(peer));
            for rail in 0..self.rails.len() {
                let site = &self.rails[rail].0.site;
                while let Some(event) = site.device.next_fault(site.number) {
                    self.desk.tell(News::Fault { rail, event });
                }
                match self.rails[rail].1.receive() {
                    Ok(hellos) => hellos.iter().for_each(|hello| self.hear(hello)),
                    Err(error) => {
                        let event = Event { what: error.to_string(), queue_pair: None };
                        self.desk.tell(News::Fault { rail, event });
                    }
                }
            }
            let mut dialling = std::mem::take(&mut self.dialling);
            dialling.retain(|&peer| self.repeat(peer));
            self.dialling = dialling;
            self.sleep();
        }
    }

    fn sleep(&self) {
        let ports = self.rails.iter();
        let ports =
            ports.flat_map(|(it, door)| [it.site.device.events(), door.completions.descriptor()]);
        let watch = |descriptor| PollFd::from_borrowed_fd(descriptor, PollFlags::IN);
        let all: Vec<BorrowedFd<'_>> = ports.chain([self.desk.for_warden.as_fd()]).collect();
        let timeout = Self::TICK.try_into().ok().filter(|_| !self.dialling.is_empty());
        // Whatever ends the wait, the next round looks at everything.
        let _ = poll(&mut all.into_iter().map(watch).collect::<Vec<_>>(), timeout.as_ref());
    }

    fn begin(&mut self, peer: &Address) {
        let Ok(pairs) = self.me.pairs(peer) else { return };
        if self.calls.contains_key(&peer.name()) {
            return;
        }
        let Settings { send_queue_depth: depth, max_inline_data, .. } = self.settings;
        let make = |(index, &pair): (usize, &Pair)| {
            let Sockets { site, completions, frames, signals } = &self.rails[pair.0].0;
            let (receives, inline) =
                if index == 0 { (frames, max_inline_data) } else { (signals, 0) };
            Ok((pair, Arc::new(QueuePair::reliable(site, completions, receives, depth, inline)?)))
        };
        let queue_pairs = match pairs[..1].iter().chain(&pairs).enumerate().map(make).collect() {
            io::Result::Ok(made) => made,
            Err(error) => {
                let remedy = system::MEMLOCK_REMEDY;
                let cause =
                    format!("cannot make a queue pair: {error}; if memory is short, {remedy}");
                return self.desk.tell(News::Unreachable {
                    peer: peer.name(),
                    rail: pairs[0].0,
                    cause,
                });
            }
        };
        let now = Instant::now();
        let call = Call {
            peer: *peer,
            pairs,
            queue_pairs,
            connected: 0,
            satisfied: false,
            began: now,
            repeat_at: now,
            last_error: None,
        };
        self.calls.insert(peer.name(), call);
        self.dialling.push(peer.name());
    }

    fn hear(&mut self, hello: &Hello) {
        if hello.password != self.me.password {
            return;
        }
        let name = hello.from.name();
        self.begin(&hello.from);
        let Some(call) = self.calls.get_mut(&name) else { return };
        while let Some(((here, there), pair)) = call.queue_pairs.get(call.connected) {
            let (site, port) = (&self.rails[*here].0.site, &call.peer.ports[*there]);
            // It fails when RoCE cannot resolve the neighbour, which the next hello tries again.
            if let Err(error) =
                pair.connect(site, port, hello.queue_pairs[call.connected], &self.settings)
            {
                return call.last_error = Some(error);
            }
            call.connected += 1;
            if call.connected == call.queue_pairs.len() {
                self.desk.tell(News::Receiving(name, call.queue_pairs.clone()));
            }
        }
        let newly_satisfied = hello.connected != 0 && !call.satisfied;
        call.satisfied |= newly_satisfied;
        if hello.satisfied == 0 {
            self.greet(name);
        }
        if newly_satisfied {
            self.desk.tell(News::Sending(name));
        }
    }

    /// Greets a peer again if it is time, and says whether to go on doing so.
    fn repeat(&mut self, peer: Name) -> bool {
        let Some(call) = self.calls.get(&peer).filter(|call| !call.satisfied) else { return false };
        let patience = self.settings.connect_timeout;
        if call.began.elapsed().as_secs() >= patience {
            let error = call.last_error.as_ref().map(|e| format!(" ({e})")).unwrap_or_default();
            let cause = format!(
                "no answer in {patience} s{error}. Check that the peer is alive and that \
                 `ibv_rc_pingpong` works between the hosts; see btl_verbs_if_include and \
                 btl_verbs_gid_index, or use `--mca btl ^verbs`"
            );
            self.desk.tell(News::Unreachable { peer, rail: call.pairs[0].0, cause });
            return false;
        }
        if Instant::now() >= call.repeat_at {
            self.greet(peer);
        }
        true
    }

    fn greet(&mut self, peer: Name) {
        let Some(call) = self.calls.get_mut(&peer) else { return };
        let mut hello = Hello { password: call.peer.password, from: self.me, ..Hello::default() };
        for (number, (_, pair)) in hello.queue_pairs.iter_mut().zip(&call.queue_pairs) {
            *number = pair.number;
        }
        hello.connected = (call.connected == call.queue_pairs.len()).into();
        hello.satisfied = call.satisfied.into();
        let (here, there) = call.pairs[0];
        let (sockets, door) = &mut self.rails[here];
        if let Err(error) =
            door.send(&sockets.site, &call.peer.ports[there], &self.settings, &hello)
        {
            call.last_error = Some(error);
        }
        // The pauses grow, so that a rank that all call at once can catch up.
        call.repeat_at = Instant::now() + Self::TICK + call.began.elapsed() / 4;
    }
}
