//! Connections that are reset or corrupted, and peers that die.

use convoy_btl_tcp::NAME;
use convoy_core::Class;
use convoy_core::peer::Peer;
use convoy_testkit::contract::{Modex, SendCall, Trial};
use fastrand::Rng;

use crate::relay::{self, Damage};
use crate::{assert_mentions, counted, endpoint_of, exchange, opener, publish};

/// The bytes that the connecting end sends before its first frame, and those of a frame's header.
const HANDSHAKE: usize = 137;
const HEAD: usize = 48;

pub fn route_through_relays<P>(me: Peer, modex: &mut Modex, plan: impl Fn(Peer) -> P)
where
    P: FnMut() -> [Damage; 2] + Send + 'static,
{
    for peer in (0..modex.job.size()).map(Peer).filter(|&peer| peer != me) {
        publish(peer, &[relay::to(endpoint_of(peer, modex), plan(peer))], modex);
    }
}

/// Cuts every connection within `longest` bytes, and some during their handshakes.
pub fn cutting(seed: u64, longest: usize) -> impl Fn(Peer, &mut Modex) + Sync {
    move |me, modex| {
        route_through_relays(me, modex, |peer| {
            let mut rng = Rng::with_seed(seed << 16 | u64::from(me.0 << 8 | peer.0));
            move || {
                let limits = [(); 2].map(|()| if rng.u8(..10) == 0 { HANDSHAKE } else { longest });
                limits.map(|limit| Damage::CutAfter(rng.usize(..limit)))
            }
        });
    }
}

#[test]
fn resets_in_mid_transfer_lose_nothing() {
    const FRAMES: u64 = 600;
    let (open, counters) = counted(3);
    Trial::new(NAME, &open).ranks(3).editing_modex(&cutting(1, 1 << 20)).run(|rank| {
        let mut rng = Rng::with_seed(rank.me.0.into());
        for _ in 0..FRAMES {
            rank.others().for_each(|to| rank.send_any(to, 2 << 20, &mut rng));
        }
        rank.others().for_each(|from| rank.receive(from, FRAMES));
        rank.finish_operations();
    });
    for counters in counters {
        assert_eq!((counters.connections.get(), counters.frames_received.get()), (2, 2 * FRAMES));
        assert!(counters.reconnections.get() >= 20, "{counters:?}");
        assert!(counters.zero_copy_bytes.get() > counters.bytes_sent.get() / 2, "{counters:?}");
    }
}

/// With cuts every few frames, some fall in headers, in acknowledgements and in the closing
/// exchange.
#[test]
fn resets_at_any_byte_lose_nothing() {
    for seed in 0..25 {
        Trial::new(NAME, &opener(&[])).editing_modex(&cutting(seed, 600)).run(|rank| {
            let (mut rng, partner) = (Rng::with_seed(seed + u64::from(rank.me.0)), rank.partner());
            for round in 1..=4 {
                (0..5).for_each(|_| rank.send_any(partner, 200, &mut rng));
                rank.receive(partner, 5 * round);
            }
        });
    }
}

#[test]
fn a_reset_is_an_error_without_retention() {
    let edit = |me, modex: &mut Modex| {
        route_through_relays(me, modex, |_| || [Damage::CutAfter(1000), Damage::None]);
    };
    let open = opener(&[("btl_tcp_reconnect", "off")]);
    Trial::new(NAME, &open).editing_modex(&edit).run(|rank| {
        if rank.me == Peer(0) {
            rank.send(Peer(1), 2000, SendCall::NOW);
        }
        let partner = format!("rank {} on testhost", rank.partner().0);
        assert_mentions(rank.failure(), &[&partner, "btl_tcp_reconnect"]);
    });
}

#[test]
fn a_peer_that_is_gone_is_named() {
    Trial::new(NAME, &opener(&[])).run(|rank| {
        exchange(rank);
        rank.barrier_without_polling();
        if rank.me == Peer(1) {
            return rank.die();
        }
        let error = rank.failure();
        assert_eq!(error.class(), Class::ProcAborted);
        assert_mentions(error, &["rank 1 on testhost", "127.0.0.1:", "refused"]);
    });
}

#[test]
fn a_malformed_frame_is_an_error() {
    // The top bytes of the second frame's kind, length and acknowledgement.
    for (offset, complaint) in [(1, "unknown kind"), (7, "the limit is"), (15, "acknowledges")] {
        let damage = [Damage::FlipAt(HANDSHAKE + HEAD + offset), Damage::None];
        let edit = |me, modex: &mut Modex| route_through_relays(me, modex, |_| move || damage);
        Trial::new(NAME, &opener(&[])).editing_modex(&edit).run(|rank| {
            if rank.me == Peer(0) {
                (0..2).for_each(|_| rank.send(Peer(1), 0, SendCall::NOW));
            } else {
                assert_mentions(rank.failure(), &["rank 0 on testhost", "corrupt", complaint]);
            }
            rank.barrier_without_polling();
            rank.die();
        });
    }
}
