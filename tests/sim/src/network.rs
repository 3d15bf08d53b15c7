//! What is on its way between the ranks.

use std::collections::{BTreeMap, VecDeque};

use convoy_core::btl::{Header, Limits, Region, Token};
use convoy_core::peer::Peer;
use fastrand::Rng;
use slab::Slab;

/// How the network behaves.
#[derive(Clone, Copy, Debug)]
pub struct Weather {
    pub seed: u64,
    pub limits: Limits,
    /// How many frames may be on their way from one rank to another.
    pub capacity: usize,
    /// The chance of each delay and refusal.
    pub trouble: f32,
    /// The chance that a receiver is asked to lend memory for a frame.
    pub lending: f32,
}

impl Weather {
    /// Every frame takes exactly one step, so that steps count rounds.
    pub const CALM: Self = Self {
        seed: 0,
        limits: Limits {
            eager: 4096,
            prefix: 4096,
            copied_frame: 4096,
            in_place_frame: 0,
            in_place_from: 0,
            get: 0,
        },
        capacity: usize::MAX,
        trouble: 0.0,
        lending: 0.0,
    };

    pub fn of(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut pick = |choices: &[usize]| choices[rng.usize(..choices.len())];
        let limits = Limits {
            eager: pick(&[0, 8, 64, 100, 300, 4096]),
            prefix: pick(&[0, 70, 4096]),
            copied_frame: pick(&[64, 128, 1024]),
            in_place_frame: pick(&[0, 0, 64, 512]),
            in_place_from: pick(&[0, 40, 200]),
            get: pick(&[0, 0, 50, 1 << 20]),
        };
        let (capacity, trouble) = (pick(&[1, 2, 8, 1000]), pick(&[0, 10, 40]) as f32 / 100.0);
        Self { seed, limits, capacity, trouble, lending: pick(&[0, 1, 2]) as f32 / 2.0 }
    }
}

pub struct Frame {
    pub header: Header,
    pub payload: Payload,
    /// The step in which it was sent.
    pub sent: u64,
}

pub enum Payload {
    Copied(Vec<u8>),
    /// Read as late as can be, so that a sender that reuses its memory too soon is found out.
    InPlace(Region, Token),
}

/// An operation that a later poll finishes.
pub enum Errand {
    Report(Token),
    Get { key: usize, offset: usize, into: Region, token: Token },
}

#[derive(Default)]
#[repr(align(128))]
pub struct Lines {
    _words: [std::sync::atomic::AtomicU64; 16],
}

/// One rank's end of the network.
#[derive(Default)]
pub struct Port {
    /// No queue here is empty.
    pub inbox: BTreeMap<Peer, VecDeque<Frame>>,
    /// Frames whose payload is on its way into lent memory. Each holds up its sender's later frames.
    pub loans: BTreeMap<Peer, (Frame, Region, Token)>,
    pub errands: Vec<Errand>,
    /// A frame was refused since the last poll.
    pub refused: bool,
    /// A peer has rung since the last poll.
    pub rung: bool,
    /// Its shared area, made on first use.
    pub area: std::cell::OnceCell<Box<[Lines]>>,
}

impl Port {
    pub fn has_work(&self) -> bool {
        self.refused
            || self.rung
            || !(self.inbox.is_empty() && self.loans.is_empty() && self.errands.is_empty())
    }
}

pub struct Network {
    pub weather: Weather,
    pub rng: Rng,
    pub ports: Vec<Port>,
    pub registered: Slab<Region>,
    pub step: u64,
}

impl Network {
    pub fn new(size: usize, weather: Weather) -> Self {
        let ports = (0..size).map(|_| Port::default()).collect();
        let rng = Rng::with_seed(!weather.seed);
        Self { weather, rng, ports, registered: Slab::new(), step: 0 }
    }

    pub fn troubled(&mut self) -> bool {
        self.rng.f32() < self.weather.trouble
    }

    pub fn has_room(&mut self, from: Peer, to: Peer) -> bool {
        let queued = self.ports[to.index()].inbox.get(&from).map_or(0, VecDeque::len);
        let room = queued < self.weather.capacity && !self.troubled();
        self.ports[from.index()].refused |= !room;
        room
    }

    pub fn post(&mut self, from: Peer, to: Peer, header: Header, payload: Payload) {
        let frame = Frame { header, payload, sent: self.step };
        self.ports[to.index()].inbox.entry(from).or_default().push_back(frame);
    }

    /// The next frame from one rank to another, unless it is still on its way.
    pub fn take(&mut self, from: Peer, to: Peer) -> Option<Frame> {
        let delayed = self.troubled();
        let inbox = &mut self.ports[to.index()].inbox;
        let queue = inbox.get_mut(&from).filter(|queue| queue[0].sent < self.step && !delayed)?;
        let frame = queue.pop_front();
        if queue.is_empty() {
            inbox.remove(&from);
        }
        frame
    }
}
