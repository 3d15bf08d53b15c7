//! The TCP BTL's handshake and frames, over loopback.
//!
//! Rank 0 calls rank 1 through a relay, which lets the handshake's first messages pass and then
//! puts the input in place of all that follows.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::rc::Rc;
use std::time::{Duration, Instant};

use convoy_btl_tcp::{COMPONENT, Counters, NAME};
use convoy_core::Error;
use convoy_core::bootstrap::{Job, JobId, RankInfo, Secret};
use convoy_core::btl::{Btl, Header, Region, Sink, Token, Urgency};
use convoy_core::mca::Registry;
use convoy_core::peer::{ModexEntry, Peer, ProcTable};
use rustix::net::sockopt::set_socket_linger;

use crate::{LONGEST_INPUT, MEBIBYTE, Parser};

const HANDSHAKE_MESSAGES: usize = 4;
const JOB: u64 = 1;
/// A time limit, which only stops a hang.
const TIME_LIMIT: Duration = Duration::from_secs(30);

/// The first byte says which message to replace. An input is accepted if it replaces the
/// handshake's last message, and that accepts the connection.
pub const HANDSHAKE: Parser = Parser {
    read: |input| {
        let Some((&step, rest)) = input.split_first() else { return false };
        let step = usize::from(step) % HANDSHAKE_MESSAGES;
        let misled = replace_message(step, rest);
        let is_connected = misled.counters.connections.get() > 0;
        // Only the verdict follows the proofs.
        assert!(step == 3 || !is_connected && misled.arrivals.bytes == 0, "a forgery was admitted");
        is_connected
    },
    most_bytes: 17 * MEBIBYTE,
    samples: || {
        let name = |rank: u32| [&JOB.to_le_bytes()[..], &rank.to_le_bytes()].concat();
        vec![
            [b"\0convoy3H", &name(0)[..], &name(1), &[0], &[7; 32], b"convoy2R", &[7; 64]].concat(),
            [&b"\x01convoy2C"[..], &[7; 64]].concat(),
            [&b"\x02convoy2R"[..], &[7; 64]].concat(),
            [&b"\x03convoy2V\x01"[..], &[0; 32]].concat(),
        ]
    },
};

pub const FRAMES: Parser = Parser {
    read: |input| {
        let Arrivals { bytes, is_corrupt, .. } =
            replace_message(HANDSHAKE_MESSAGES, input).arrivals;
        assert!(bytes <= input.len(), "more was delivered than was sent");
        !is_corrupt
    },
    // The longest payload that a frame may announce, and a little more.
    most_bytes: 17 * MEBIBYTE,
    samples: || {
        let frame = |kind: u32, len: u32| {
            [&kind.to_le_bytes()[..], &len.to_le_bytes(), &[0; 40], &vec![7; len as usize]].concat()
        };
        let (data, wanting_ack, ack, goodbye) = (0xDA7A, 0x1_DA7A, 0xAC4E, 0xB7E0);
        vec![
            [frame(data, 8), frame(ack, 0), frame(wanting_ack, 0), frame(goodbye, 0)].concat(),
            [frame(data, 300), frame(data, 1)].concat(),
        ]
    },
};

#[derive(Default)]
struct Arrivals {
    bytes: usize,
    is_corrupt: bool,
    has_failed: bool,
    lent: Vec<Vec<u8>>,
}

impl Sink for Arrivals {
    fn deliver(&mut self, _: Peer, _: &Header, payload: &[u8]) {
        self.bytes += payload.len();
    }

    fn payload_destination(
        &mut self,
        _: Peer,
        header: &Header,
        len: usize,
    ) -> Option<(Region, Token)> {
        (header[0].is_multiple_of(2) && len <= LONGEST_INPUT).then_some(())?;
        self.lent.push(vec![0; len]);
        Some((self.lent.last_mut()?[..].into(), Token(len as u64)))
    }

    fn finished(&mut self, Token(len): Token) {
        self.bytes += len as usize;
    }

    fn failed(&mut self, error: Error) {
        self.has_failed = true;
        self.is_corrupt |= error.to_string().contains("corrupt");
    }
}

struct Rank {
    /// The BTL is dropped before the buffers that it has been given.
    btl: Box<dyn Btl>,
    arrivals: Arrivals,
    counters: Counters,
}

impl Rank {
    fn open(job: &Job, rank: u32) -> Self {
        let values = [("btl_tcp_if_include", "127.0.0.1")];
        let registry = Registry::with_values(&[COMPONENT], values).unwrap();
        let rank_info = RankInfo {
            job: job.clone(),
            rank,
            app_number: 0,
            universe_size: 2,
            oversubscribed: true,
        };
        let btl = convoy_btl_tcp::open(&registry, &rank_info).unwrap();
        Self { btl, arrivals: Arrivals::default(), counters: Counters::attach(&registry) }
    }

    fn poll_until<T>(&mut self, mut outcome: impl FnMut(&Arrivals) -> Option<T>) -> T {
        let deadline = Instant::now() + TIME_LIMIT;
        loop {
            self.btl.poll(&mut self.arrivals);
            match outcome(&self.arrivals) {
                Some(outcome) => return outcome,
                None => assert!(Instant::now() < deadline, "the BTL hangs"),
            }
        }
    }
}

/// Replaces the message `step` with `input`, and returns the rank that got it, once that has hung
/// up.
fn replace_message(step: usize, input: &[u8]) -> Rank {
    let job = Job::on_one_host(JobId(JOB), Secret([3; 32]), 2, "here");
    let mut ranks = [0, 1].map(|rank| Rank::open(&job, rank));
    // Both ranks' published address is the relay's, so neither calls anything else.
    let relay = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut entry = ModexEntry::default();
    entry.insert(NAME, relay.local_addr().unwrap().to_string().as_bytes()).unwrap();
    for (number, rank) in (0..).zip(&mut ranks) {
        let entry = entry.clone();
        rank.btl
            .start(Rc::new(ProcTable::new(job.clone(), number, move |_| entry.clone())))
            .unwrap();
    }
    ranks[0].btl.reaches(Peer(1)).unwrap();
    assert!(ranks[0].btl.send(Peer(1), &[0; 4], &[], Urgency::Now).is_ok());

    relay.set_nonblocking(true).unwrap();
    let port = convoy_btl_tcp::decode_addresses(&ranks[1].btl.address()).unwrap()[0];
    let sockets =
        [ranks[0].poll_until(|_| relay.accept().ok()).0, TcpStream::connect(port).unwrap()];
    for socket in &sockets {
        socket.set_nonblocking(true).unwrap();
        // Or connections that have ended would use up the ports.
        set_socket_linger(socket, Some(Duration::ZERO)).unwrap();
    }
    let mut bytes = [0; 256];
    for speaker in (0..step).map(|message| message % 2) {
        let len = ranks[speaker].poll_until(|_| (&sockets[speaker]).read(&mut bytes).ok());
        (&sockets[1 - speaker]).write_all(&bytes[..len]).unwrap();
    }

    let hearer = 1 - step % 2;
    let mut socket = &sockets[hearer];
    socket.write_all(input).unwrap();
    // It fails if the rank has hung up already.
    let _ = socket.shutdown(Shutdown::Write);
    let mut rank = ranks.into_iter().nth(hearer).unwrap();
    rank.poll_until(|arrivals| {
        let has_hung_up = match socket.read(&mut bytes) {
            Ok(len) => len == 0,
            Err(error) => error.kind() != std::io::ErrorKind::WouldBlock,
        };
        (has_hung_up || arrivals.has_failed).then_some(())
    });
    rank
}
