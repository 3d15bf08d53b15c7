//! Encrypted connections, on a network that alters them.

use std::iter;
use std::thread;

use convoy_btl_tcp::NAME;
use convoy_core::bootstrap::RankInfo;
use convoy_core::peer::{ModexEntry, Peer};
use convoy_testkit::contract::{self, Modex, SendCall, Trial};
use fastrand::Rng;

use crate::faults::{cutting, route_through_relays};
use crate::relay::Damage;
use crate::{assert_mentions, counted_with, exchange, opener};

const ENCRYPT: (&str, &str) = ("mpi_encrypt", "true");

/// The bytes that the connecting end and the accepting end send before their first records.
const HANDSHAKE: [usize; 2] = [201, 129];
/// The bytes of the record that holds the frame of [`exchange`].
const RECORD: usize = 2 + 48 + 100 + 16;

#[test]
fn keeps_the_contract() {
    contract::check(NAME, opener(&[ENCRYPT]));
}

#[test]
fn keeps_the_contract_without_retention_and_with_a_small_socket() {
    let values = [ENCRYPT, ("btl_tcp_reconnect", "false"), ("btl_tcp_sndbuf", "100k")];
    contract::check_once(NAME, opener(&values));
}

#[test]
fn resets_at_any_byte_lose_nothing() {
    for seed in 0..10 {
        Trial::new(NAME, &opener(&[ENCRYPT])).editing_modex(&cutting(seed, 3000)).run(|rank| {
            let (mut rng, partner) = (Rng::with_seed(seed + u64::from(rank.me.0)), rank.partner());
            for round in 1..=10 {
                (0..3).for_each(|_| rank.send_any(partner, 200, &mut rng));
                rank.receive(partner, 3 * round);
            }
        });
    }
}

/// The harness checks every byte that is delivered, and the order of the frames.
#[test]
fn flips_replays_reorderings_and_cuts_deliver_nothing_wrong() {
    const FRAMES: u64 = 300;
    let plan = |me: Peer, peer: Peer| {
        let mut rng = Rng::with_seed(u64::from(me.0 << 8 | peer.0));
        move || {
            HANDSHAKE.map(|handshake| {
                let (at, len) = (handshake + rng.usize(..1 << 20), rng.usize(1..2000));
                match rng.u8(..5) {
                    0 => Damage::FlipAt(at),
                    1 => Damage::ReplayAt(at),
                    2 => Damage::DelayAt(at),
                    3 => Damage::DropAt(at),
                    _ => Damage::Omit { at, len },
                }
            })
        }
    };
    let edit = |me, modex: &mut Modex| route_through_relays(me, modex, |peer| plan(me, peer));
    let (open, counters) = counted_with(3, &[ENCRYPT]);
    Trial::new(NAME, &open).ranks(3).editing_modex(&edit).run(|rank| {
        let mut rng = Rng::with_seed(rank.me.0.into());
        for _ in 0..FRAMES {
            rank.others().for_each(|to| rank.send_any(to, 2 << 20, &mut rng));
        }
        rank.others().for_each(|from| rank.receive(from, FRAMES));
        rank.finish_operations();
    });
    assert!(counters.iter().map(|it| it.records_rejected.get()).sum::<u64>() >= 20, "{counters:?}");
    for counters in counters {
        assert_eq!(
            (counters.frames_received.get(), counters.zero_copy_bytes.get()),
            (2 * FRAMES, 0)
        );
    }
}

/// Rank 0 sends a frame and rank 1 answers it, with this damage to rank 0's first connection.
/// Returns how many records were rejected.
fn ask_and_answer_despite(damage: [Damage; 2]) -> u64 {
    let edit = |me, modex: &mut Modex| {
        route_through_relays(me, modex, |_| {
            let mut first = (me == Peer(0)).then_some(damage);
            move || first.take().unwrap_or([Damage::None; 2])
        });
    };
    let (open, counters) = counted_with(2, &[ENCRYPT]);
    Trial::new(NAME, &open).oversubscribed(true).editing_modex(&edit).run(|rank| {
        if rank.me == Peer(1) {
            rank.receive(Peer(0), 1);
        }
        exchange(rank);
        rank.barrier();
    });
    assert!(counters.iter().all(|it| it.frames_received.get() == 1), "{counters:?}");
    counters.iter().map(|it| it.records_rejected.get()).sum()
}

/// Runs `case` for all the inputs at once, since some of them wait for a timer.
fn for_each_at_once<T: Send>(inputs: impl IntoIterator<Item = T>, case: impl Fn(T) + Sync) {
    thread::scope(|scope| {
        for input in inputs {
            scope.spawn(|| case(input));
        }
    });
}

#[test]
fn damage_to_the_last_record_is_noticed_though_nothing_follows_it() {
    let damages = |start: usize| {
        [
            // This makes the record's length far greater.
            Damage::FlipAt(start),
            Damage::FlipAt(start + RECORD - 1),
            Damage::Omit { at: start + 1, len: RECORD },
            Damage::Omit { at: start + 50, len: 100 },
            Damage::DropAt(start),
            Damage::DelayAt(start),
        ]
    };
    let [forth, back] = HANDSHAKE.map(damages);
    let one_way = [forth.map(|it| [it, Damage::None]), back.map(|it| [Damage::None, it])];
    let both_ways = iter::zip(forth, back).map(<[_; 2]>::from);
    for_each_at_once(one_way.into_iter().flatten().chain(both_ways), |damage| {
        assert!(ask_and_answer_despite(damage) > 0, "{damage:?}");
    });
}

#[test]
fn a_damaged_handshake_is_made_again() {
    let damages = |direction: usize| {
        let last = HANDSHAKE[direction] - 1;
        let flips = (0..=last).step_by(8).map(Damage::FlipAt);
        let others = [0, last].map(|at| [Damage::ReplayAt(at), Damage::Omit { at, len: 1 }]);
        flips.chain(others.into_iter().flatten()).chain([Damage::DropAt(last)])
    };
    let (forth, back) =
        (damages(0).map(|it| [it, Damage::None]), damages(1).map(|it| [Damage::None, it]));
    for_each_at_once(forth.chain(back), |damage| _ = ask_and_answer_despite(damage));
}

/// Rank 0 sends a frame, of which every connection alters the first record. Checks rank 1's error.
fn fails_under_constant_damage(values: &[(&str, &str)], complaints: &[&str]) {
    let edit = |me: Peer, modex: &mut Modex| {
        let mut damage = [Damage::None; 2];
        damage[me.index()] = Damage::FlipAt(HANDSHAKE[me.index()] + 60);
        route_through_relays(me, modex, |_| move || damage);
    };
    Trial::new(NAME, &opener(values)).editing_modex(&edit).run(|rank| {
        if rank.me == Peer(0) {
            rank.send(Peer(1), 100, SendCall::NOW);
        } else {
            assert_mentions(rank.failure(), complaints);
            assert_eq!(rank.received(Peer(0)), 0);
            return rank.die();
        }
        assert_mentions(rank.failure(), &["rank 1 on testhost"]);
    });
}

#[test]
fn a_network_that_lets_nothing_through_intact_is_an_error() {
    fails_under_constant_damage(&[ENCRYPT], &["rank 0 on testhost", "nothing intact", "proxy"]);
}

#[test]
fn a_forged_record_is_an_error_without_retention() {
    let values = [ENCRYPT, ("btl_tcp_reconnect", "off")];
    fails_under_constant_damage(&values, &["rank 0 on testhost", "failed authentication"]);
}

#[test]
fn a_process_with_another_secret_is_refused() {
    let edit = |me, modex: &mut Modex| {
        modex.job.secret.as_mut().unwrap().0[31] ^= u8::from(me == Peer(1));
    };
    refuses_rank_1(Trial::new(NAME, &opener(&[ENCRYPT])).editing_modex(&edit));
}

fn refuses_rank_1(trial: Trial<'_>) {
    trial.run(|rank| {
        if rank.me == Peer(1) {
            rank.send(Peer(0), 8, SendCall::NOW);
            assert_mentions(rank.failure(), &["rank 0 on testhost", "not that rank"]);
        }
        rank.barrier();
        assert_eq!(rank.received(Peer(1)), 0);
    });
}

/// Under PMI the job has no secret.
#[test]
fn ranks_without_a_secret_prove_the_keys_that_they_have_published() {
    let open = |rank_info: &RankInfo| {
        let mut rank_info = rank_info.clone();
        rank_info.job.secret = None;
        opener(&[ENCRYPT])(&rank_info)
    };
    Trial::new(NAME, &open).run(exchange);

    // Rank 0 expects another key of rank 1.
    let edit = |me, modex: &mut Modex| {
        if me == Peer(0) {
            let mut address = modex.entries[1].get(NAME).unwrap().to_vec();
            let digit = address.len() - 10;
            address[digit] = if address[digit] == b'0' { b'1' } else { b'0' };
            modex.entries[1] = ModexEntry::default();
            modex.entries[1].insert(NAME, &address).unwrap();
        }
    };
    refuses_rank_1(Trial::new(NAME, &open).editing_modex(&edit));
}
