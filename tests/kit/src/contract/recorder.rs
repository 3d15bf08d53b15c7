//! A sink that verifies all that it is told.

use std::collections::HashMap;

use convoy_core::Error;
use convoy_core::btl::{Header, Region, Sink, Token};
use convoy_core::peer::Peer;

use super::frames;

/// How a rank answers [`Sink::lend`].
#[derive(Clone, Copy, Debug)]
pub enum Lending {
    Never,
    Always,
    ByTurns,
}

/// Surrounds lent memory, and overwrites memory that a BTL has given back.
const FENCE: u8 = 0xFE;
const FENCE_LEN: usize = 64;

enum Purpose {
    Send,
    Frame { from: Peer },
    Get { expected: &'static [u8] },
}

struct Loan {
    purpose: Purpose,
    fenced: Vec<u8>,
}

pub struct Recorder {
    me: Peer,
    pub lending: Lending,
    asked_to_lend: u64,
    /// How many frames have come from each peer.
    pub received: Vec<u64>,
    pub failures: Vec<Error>,
    loans: HashMap<u64, Loan>,
    tokens: u64,
}

impl Recorder {
    pub fn new(me: Peer, size: u32) -> Self {
        Self {
            me,
            lending: Lending::ByTurns,
            asked_to_lend: 0,
            received: vec![0; size as usize],
            failures: Vec::new(),
            loans: HashMap::new(),
            tokens: 0,
        }
    }

    pub fn lend_for_send(&mut self, payload: &[u8]) -> (Region, Token) {
        self.open_loan(Purpose::Send, payload.len(), |memory| memory.copy_from_slice(payload))
    }

    pub fn lend_for_get(&mut self, expected: &'static [u8]) -> (Region, Token) {
        self.open_loan(Purpose::Get { expected }, expected.len(), |_| {})
    }

    /// Takes back memory that a BTL refused.
    pub fn withdraw(&mut self, token: Token) {
        self.loans.remove(&token.0);
    }

    /// How many of this rank's own operations are unfinished.
    pub fn pending(&self) -> usize {
        self.loans.values().filter(|loan| !matches!(loan.purpose, Purpose::Frame { .. })).count()
    }

    fn open_loan(
        &mut self,
        purpose: Purpose,
        len: usize,
        fill: impl Fn(&mut [u8]),
    ) -> (Region, Token) {
        self.tokens += 1;
        let loan = Loan { purpose, fenced: vec![FENCE; len + 2 * FENCE_LEN] };
        let memory = &mut self.loans.entry(self.tokens).or_insert(loan).fenced[FENCE_LEN..][..len];
        fill(memory);
        (memory.into(), Token(self.tokens))
    }

    fn check_header(&self, from: Peer, header: &Header, len: usize) {
        let sequence = self.received[from.index()];
        let expected = frames::header(from, self.me, sequence, len);
        assert_eq!(*header, expected, "the header of frame {sequence} from {from:?}");
        let overtaken =
            |loan: &Loan| matches!(loan.purpose, Purpose::Frame { from: it } if it == from);
        assert!(!self.loans.values().any(overtaken), "a frame from {from:?} overtook a loan");
    }

    fn check_payload(&mut self, from: Peer, payload: &[u8]) {
        let (sequence, len) = (self.received[from.index()], payload.len());
        let intact = payload == frames::payload(from, sequence, len);
        assert!(intact, "the {len} bytes of frame {sequence} from {from:?} are wrong");
        self.received[from.index()] += 1;
    }
}

impl Sink for Recorder {
    fn deliver(&mut self, from: Peer, header: &Header, payload: &[u8]) {
        self.check_header(from, header, payload.len());
        self.check_payload(from, payload);
    }

    fn lend(&mut self, from: Peer, header: &Header, len: usize) -> Option<(Region, Token)> {
        self.check_header(from, header, len);
        self.asked_to_lend += 1;
        let lends = match self.lending {
            Lending::Never => false,
            Lending::Always => true,
            Lending::ByTurns => self.asked_to_lend % 2 == 1,
        };
        lends.then(|| self.open_loan(Purpose::Frame { from }, len, |_| {}))
    }

    fn finished(&mut self, token: Token) {
        let Some(Loan { purpose, mut fenced }) = self.loans.remove(&token.0) else {
            panic!("{token:?} was reported, but is not pending");
        };
        let (before, rest) = fenced.split_at(FENCE_LEN);
        let (memory, after) = rest.split_at(rest.len() - FENCE_LEN);
        assert!(before.iter().chain(after).all(|&byte| byte == FENCE), "a loan was overrun");
        match purpose {
            Purpose::Send => {}
            Purpose::Frame { from } => self.check_payload(from, memory),
            Purpose::Get { expected } => assert!(memory == expected, "a get read the wrong bytes"),
        }
        // A BTL that still reads this memory now sends the wrong bytes.
        fenced.fill(FENCE);
        std::hint::black_box(&fenced);
    }

    fn failed(&mut self, error: Error) {
        self.failures.push(error);
    }
}
