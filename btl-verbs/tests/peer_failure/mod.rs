//! The failure of one peer, against the contracts of `Sink::route_lost` and `Sink::peer_failed`.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use convoy_core::Error;
use convoy_core::btl::{Btl, Header, Outcome, Region, Sink, Token, Urgency};
use convoy_core::peer::Peer;
use convoy_testkit::contract::{SendCall, Trial};

use crate::opener;

const SURVIVOR: Peer = Peer(0);
const VICTIM: Peer = Peer(1);
const BYSTANDER: Peer = Peer(2);

/// A transfer of this length uses the program's memory directly.
const LONG: usize = 64 << 10;

/// A sink for which no frame and no token is ever complete. It keeps the failures, and the payloads
/// that are given back.
#[derive(Default)]
struct FailureSink(Vec<(Peer, Error)>, Vec<Vec<u8>>);

impl Sink for FailureSink {
    fn deliver(&mut self, from: Peer, _: &Header, _: &[u8]) {
        panic!("a frame came from {from:?}");
    }

    fn payload_destination(&mut self, _: Peer, _: &Header, _: usize) -> Option<(Region, Token)> {
        None
    }

    fn finished(&mut self, token: Token) {
        panic!("{token:?} was reported");
    }

    fn undelivered(&mut self, _: Peer, _: &Header, payload: &[u8]) {
        self.1.push(payload.into());
    }

    fn peer_failed(&mut self, peer: Peer, cause: Error) {
        self.0.push((peer, cause));
    }

    fn failed(&mut self, error: Error) {
        panic!("the whole BTL failed: {error}");
    }
}

fn poll_until_failures(btl: &mut dyn Btl, sink: &mut FailureSink, count: usize) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while sink.0.len() < count {
        assert!(Instant::now() < deadline, "no failure was reported");
        btl.poll(sink);
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn a_peer_that_dies_under_rdma_harms_no_other() {
    // The transfers below take every send buffer, and more entries than a send queue has.
    let open = opener(&[
        ("btl_verbs_ib_timeout", "16"),
        ("btl_verbs_connect_timeout", "1"),
        ("btl_verbs_send_buffers", "4"),
        ("btl_verbs_send_queue_depth", "4"),
    ]);
    let key = OnceLock::new();
    Trial::new("verbs", &open).ranks(3).run(|rank| {
        let region = Region::from(vec![0u8; LONG].leak());
        if rank.me == VICTIM {
            key.set(rank.btl().expose(region).unwrap()).unwrap();
        }
        if rank.me != BYSTANDER {
            rank.send(rank.partner(), 8, SendCall::NOW);
            rank.receive(rank.partner(), 1);
        }
        rank.barrier();
        if rank.me == VICTIM {
            rank.die();
        }
        rank.barrier_without_polling();

        if rank.me == SURVIVOR {
            let (btl, key, mut sink) = (rank.btl(), key.get().unwrap(), FailureSink::default());
            assert!(btl.send(VICTIM, &[0; 4], b"inline", Urgency::Now).is_ok());
            for (token, len) in (0..12).map(Token).zip([8, LONG].into_iter().cycle()) {
                let into = Region::slice_from_raw_parts(region.cast(), len);
                // SAFETY: the memory is never freed.
                assert_eq!(unsafe { btl.get(VICTIM, key, 0, into, token) }, Outcome::Pending);
            }
            poll_until_failures(btl, &mut sink, 1);
            let [(VICTIM, cause)] = &sink.0[..] else { panic!("{:?}", sink.0) };
            assert!(cause.to_string().contains("rank 1 on testhost"), "{cause}");
            // The connection is lost, and the peer is given up when no new one can be made.
            assert!(btl.send(VICTIM, &[0; 4], b"again", Urgency::Now).is_ok());
            poll_until_failures(btl, &mut sink, 2);
            assert_eq!(sink.1[sink.1.len() - 2..], [&b"inline"[..], b"again"]);
            assert!(btl.send(VICTIM, &[0; 4], b"late", Urgency::Now).is_err());
            // SAFETY: the memory is never freed.
            assert_eq!(unsafe { btl.get(VICTIM, key, 0, region, Token(99)) }, Outcome::Refused);
        }
        rank.barrier_without_polling();

        // These frames need the send buffers back. A second failure or a late token would fail the
        // waits, or the close that follows.
        if rank.me != VICTIM {
            let other = if rank.me == SURVIVOR { BYSTANDER } else { SURVIVOR };
            for _ in 0..20 {
                rank.send(other, 2000, SendCall::NOW);
            }
            rank.receive(other, 20);
        }
    });
}
