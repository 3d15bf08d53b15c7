//! What is on its way between the ranks.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use convoy_core::bootstrap::JobId;
use convoy_core::btl::{AwaitedWords, Header, Limits, Region, Token};
use convoy_core::ft::Notice;
use convoy_core::peer::Peer;
use fastrand::Rng;
use slab::Slab;

/// How the network behaves.
#[derive(Clone, Copy, Debug)]
pub struct Conditions {
    pub seed: u64,
    pub limits: Limits,
    /// How many frames may be on their way from one rank to another.
    pub capacity: usize,
    /// The chance of each delay and refusal.
    pub delay_chance: f32,
    /// The chance that a receiver is asked where to store a payload.
    pub direct_chance: f32,
}

impl Conditions {
    /// Every frame takes exactly one step, so that steps count rounds.
    pub const IDEAL: Self = Self {
        seed: 0,
        limits: Limits {
            eager: 4096,
            rendezvous_eager: 4096,
            copied_frame: 4096,
            zero_copy_frame: 0,
            zero_copy_threshold: 0,
            get: 0,
        },
        capacity: usize::MAX,
        delay_chance: 0.0,
        direct_chance: 0.0,
    };

    pub fn of(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut pick = |choices: &[usize]| choices[rng.usize(..choices.len())];
        let limits = Limits {
            eager: pick(&[0, 8, 64, 100, 300, 4096]),
            rendezvous_eager: pick(&[0, 70, 4096]),
            copied_frame: pick(&[64, 128, 1024]),
            zero_copy_frame: pick(&[0, 0, 64, 512]),
            zero_copy_threshold: pick(&[0, 40, 200]),
            get: pick(&[0, 0, 50, 1 << 20]),
        };
        let (capacity, delay_chance) = (pick(&[1, 2, 8, 1000]), pick(&[0, 10, 40]) as f32 / 100.0);
        Self { seed, limits, capacity, delay_chance, direct_chance: pick(&[0, 1, 2]) as f32 / 2.0 }
    }
}

pub struct Frame {
    pub header: Header,
    pub payload: Payload,
    /// The step in which it was sent.
    pub sent: u64,
    is_bulk: bool,
}

pub enum Payload {
    Copied(Vec<u8>),
    /// The payload is read as late as can be, so that a sender that reuses its memory too soon is
    /// found out.
    ZeroCopy(Region, Token),
}

/// An operation that a later poll finishes.
pub enum Pending {
    Completion(Peer, Token),
    Get { from: Peer, key: usize, offset: usize, into: Region, token: Token },
}

impl Pending {
    fn peer(&self) -> Peer {
        let (Self::Completion(peer, _) | Self::Get { from: peer, .. }) = *self;
        peer
    }
}

#[derive(Default)]
#[repr(align(128))]
pub struct Lines {
    _words: [std::sync::atomic::AtomicU64; 16],
}

/// Returns a rank's shared area, which is made on first use.
pub fn area_of(area: &OnceCell<Box<[Lines]>>, bytes: usize) -> Region {
    let fresh =
        || std::iter::repeat_with(Lines::default).take(bytes / size_of::<Lines>()).collect();
    let area = &**area.get_or_init(fresh);
    Region::slice_from_raw_parts(std::ptr::NonNull::from(area).cast(), size_of_val(area))
}

/// One rank's end of the network.
#[derive(Default)]
pub struct Nic {
    /// No queue here is empty.
    pub inbox: BTreeMap<Peer, VecDeque<Frame>>,
    /// Frames whose payload is on its way into lent memory. Each holds up its sender's later
    /// frames.
    pub loans: BTreeMap<Peer, (Frame, Region, Token)>,
    pub pending: Vec<Pending>,
    /// A frame was refused since the last poll.
    pub refused: bool,
    /// The words for which the rank last went to sleep.
    pub awaited_words: AwaitedWords,
    /// A peer has notified this rank since the last poll.
    pub is_notified: bool,
    /// The dead peers that the BTL has yet to report.
    pub unreported_deaths: Vec<Peer>,
    /// What the failure detector has yet to tell this rank, and whether the rank waits for that.
    pub notices: Vec<Notice>,
    pub awaits_notice: bool,
    pub frames_sent: usize,
    /// The rank's shared area, which is made on first use.
    pub area: OnceCell<Box<[Lines]>>,
}

impl Nic {
    pub fn has_work(&self) -> bool {
        self.refused
            || !(self.unreported_deaths.is_empty() && self.notices.is_empty())
            || self.is_notified
            || !(self.inbox.is_empty() && self.loans.is_empty() && self.pending.is_empty())
    }
}

pub struct Network {
    pub conditions: Conditions,
    pub rng: Rng,
    pub nics: Vec<Nic>,
    /// Each registered region, with its owner.
    pub registered: Slab<(Peer, Region)>,
    dead: BTreeSet<Peer>,
    pub is_fault_tolerant: bool,
    /// The ranks that are simulated. A frame to any other comes back from it.
    running: Range<u32>,
    pub step: u64,
}

impl Network {
    pub fn new(size: usize, running: Range<u32>, conditions: Conditions) -> Self {
        let nics = (0..size).map(|_| Nic::default()).collect();
        let rng = Rng::with_seed(!conditions.seed);
        Self {
            conditions,
            rng,
            nics,
            registered: Slab::new(),
            dead: BTreeSet::new(),
            is_fault_tolerant: false,
            running,
            step: 0,
        }
    }

    /// Stops a rank. Its memory is lost, and so are the frames on their way to and from it. In a
    /// fault-tolerant job some of its first frames still arrive, and a BTL may never notice its death.
    pub fn kill(&mut self, victim: Peer) {
        self.dead.insert(victim);
        self.registered.retain(|_, (owner, _)| *owner != victim);
        let area = std::mem::take(&mut self.nics[victim.index()].area);
        self.nics[victim.index()] = Nic { area, ..Nic::default() };
        for nic in &mut self.nics {
            let may_arrive = nic.loans.remove(&victim).is_none() && self.is_fault_tolerant;
            let frames = nic.inbox.remove(&victim).into_iter().flatten();
            let arrives = |frame: &Frame| {
                may_arrive && matches!(frame.payload, Payload::Copied(_)) && self.rng.bool()
            };
            let arriving = VecDeque::from_iter(frames.take_while(arrives));
            nic.inbox.extend((!arriving.is_empty()).then_some((victim, arriving)));
            nic.pending.retain(|operation| operation.peer() != victim);
            let notices = !self.is_fault_tolerant || self.rng.bool();
            nic.unreported_deaths.extend(notices.then_some(victim));
        }
        let cause = format!("rank {} has died", victim.0);
        self.announce(&Notice::Failed { job: JobId(1), ranks: vec![victim.0], cause });
    }

    pub fn announce(&mut self, notice: &Notice) {
        for nic in self.nics.iter_mut().filter(|_| self.is_fault_tolerant) {
            nic.notices.push(notice.clone());
        }
    }

    pub fn is_dead(&self, rank: Peer) -> bool {
        self.dead.contains(&rank)
    }

    /// Lists the memory of `rank` that the network may still read or write.
    pub fn borrowed_from(&self, rank: Peer) -> Vec<Region> {
        let in_place = |frame: &Frame| match frame.payload {
            Payload::ZeroCopy(region, _) => Some(region),
            Payload::Copied(_) => None,
        };
        let own = &self.nics[rank.index()];
        let queued = self.nics.iter().flat_map(|nic| nic.inbox.get(&rank)).flatten();
        let arriving =
            self.nics.iter().flat_map(|nic| nic.loans.get(&rank)).map(|(frame, ..)| frame);
        let gets = own.pending.iter().filter_map(|operation| match *operation {
            Pending::Get { into, .. } => Some(into),
            Pending::Completion(..) => None,
        });
        let registered = self.registered.iter().filter(|(_, (owner, _))| *owner == rank);
        (queued.chain(arriving).filter_map(in_place))
            .chain(own.loans.values().map(|&(_, into, _)| into))
            .chain(gets)
            .chain(registered.map(|(_, &(_, region))| region))
            .collect()
    }

    pub fn is_delayed(&mut self) -> bool {
        self.rng.f32() < self.conditions.delay_chance
    }

    pub fn has_room(&mut self, from: Peer, to: Peer) -> bool {
        let queued = self.nics[to.index()].inbox.get(&from).map_or(0, VecDeque::len);
        if self.is_dead(to) || self.is_dead(from) {
            return false;
        }
        let room = queued < self.conditions.capacity && !self.is_delayed();
        self.nics[from.index()].refused |= !room;
        room
    }

    pub fn post(&mut self, from: Peer, to: Peer, header: Header, payload: Payload, is_bulk: bool) {
        if !self.running.contains(&to.0) {
            return self.post(to, from, as_sent_by(to, header), payload, is_bulk);
        }
        self.nics[from.index()].frames_sent += 1;
        let may_overtake = self.is_delayed();
        let queue = self.nics[to.index()].inbox.entry(from).or_default();
        let passable = queue.iter().rev().take_while(|it| may_overtake && (is_bulk || it.is_bulk));
        let place = queue.len() - self.rng.usize(..=passable.count());
        queue.insert(place, Frame { header, payload, sent: self.step, is_bulk });
    }

    /// Takes the next frame from one rank to another, unless it is still on its way.
    pub fn take(&mut self, from: Peer, to: Peer) -> Option<Frame> {
        let delayed = self.is_delayed();
        let inbox = &mut self.nics[to.index()].inbox;
        let queue = inbox.get_mut(&from).filter(|queue| queue[0].sent < self.step && !delayed)?;
        let frame = queue.pop_front();
        if queue.is_empty() {
            inbox.remove(&from);
        }
        frame
    }
}

/// Puts `sender` in the envelope of a message's first frame, as its rank in a copy of the world.
fn as_sent_by(Peer(sender): Peer, [first, rest @ ..]: Header) -> Header {
    const SOURCE: u64 = 0xffff_ff00;
    let has_envelope = first as u8 <= 2;
    let first = if has_envelope { first & !SOURCE | u64::from(sender) << 8 } else { first };
    [first, rest[0], rest[1], rest[2]]
}
