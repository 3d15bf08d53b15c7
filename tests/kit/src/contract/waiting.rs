//! Back-pressure, sleep and wake-ups.

use std::os::fd::AsRawFd;
use std::sync::{Mutex, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use convoy_core::btl::Sleep;
use convoy_core::peer::Peer;

use super::rank::DEADLINE;
use super::{Rank, SendCall, Trial, frames};

/// A time that is usually enough for another rank to fall asleep. No check fails if it is not.
pub const A_MOMENT: Duration = Duration::from_millis(20);

/// Fills the path to a partner that is not receiving.
pub fn send_until_refused(rank: &mut Rank<'_>, call: SendCall) {
    let len = rank.btl().limits().copied_frame.min(frames::LONGEST);
    fill_path(rank, len, call);
}

fn fill_path(rank: &mut Rank<'_>, len: usize, call: SendCall) {
    let (mut taken, partner, deadline) = (0, rank.partner(), Instant::now() + DEADLINE);
    loop {
        assert!(Instant::now() < deadline, "the BTL never stops working for a full path");
        let worked = rank.poll();
        if rank.try_send(partner, len, call) {
            taken += len;
            assert!(taken < 256 << 20, "the BTL buffers without bound");
        } else if !worked {
            return;
        }
    }
}

fn exchange_greetings(rank: &mut Rank<'_>) {
    rank.send(rank.partner(), 8, SendCall::NOW);
    rank.receive(rank.partner(), 1);
    rank.barrier();
}

/// Polls until the BTL is armed, with a descriptor that stays quiet.
fn arm_when_idle(rank: &mut Rank<'_>) {
    for _ in 0..1000 {
        rank.poll();
        if rank.btl().arm() != Sleep::No && !rank.is_woken_within(Duration::from_millis(2)) {
            return;
        }
        rank.btl().disarm();
    }
    panic!("the BTL is idle, but never lets its process sleep");
}

pub fn an_arrival_wakes_the_receiver(trial: Trial<'_>) {
    trial.run(|rank| {
        // The first frame comes from a peer that the receiver has never heard of.
        for total in 1..=3 {
            if rank.me == Peer(0) {
                rank.barrier();
                rank.send(Peer(1), 8, SendCall::NOW);
            } else {
                arm_when_idle(rank);
                rank.barrier_without_polling();
                assert!(rank.is_woken_within(DEADLINE), "frame {total} woke nobody");
                rank.btl().disarm();
                rank.receive(Peer(0), total);
            }
        }
    });
}

pub fn room_wakes_a_sender_that_was_refused(trial: Trial<'_>) {
    // The check runs before the two ranks have exchanged a frame, and after.
    for have_exchanged in [false, true] {
        let total = OnceLock::new();
        trial.run(|rank| {
            if have_exchanged {
                exchange_greetings(rank);
            }
            if rank.me == Peer(1) {
                rank.barrier_without_polling();
                thread::sleep(A_MOMENT);
                return rank.receive(Peer(0), *total.wait());
            }
            send_until_refused(rank, SendCall::NOW);
            total.set(rank.sent(Peer(1)) + 100).unwrap();
            rank.barrier_without_polling();
            let len = rank.btl().limits().copied_frame.min(frames::LONGEST);
            (0..100).for_each(|_| rank.send(Peer(1), len, SendCall::NOW));
        });
    }
}

/// A BTL's own thread may send what is queued while the process is between its last poll and its sleep.
pub fn room_that_comes_before_the_sleep_is_not_missed(trial: Trial<'_>) {
    let total = OnceLock::new();
    trial.run(|rank| {
        if rank.me == Peer(1) {
            rank.barrier_without_polling();
            return rank.receive(Peer(0), *total.wait());
        }
        // Frames this short may leave with no completion.
        fill_path(rank, 8, SendCall::NOW);
        total.set(rank.sent(Peer(1)) + 1).unwrap();
        rank.barrier_without_polling();
        thread::sleep(5 * A_MOMENT);
        if rank.btl().arm() == Sleep::UntilWoken {
            assert!(rank.is_woken_within(DEADLINE), "the room woke nobody");
        }
        rank.btl().disarm();
        rank.send(Peer(1), 8, SendCall::NOW);
    });
}

pub fn an_idle_process_can_sleep(trial: Trial<'_>) {
    trial.run(|rank| {
        let descriptor = |rank: &mut Rank<'_>| rank.btl().descriptor().map(|it| it.as_raw_fd());
        let first = descriptor(rank);
        exchange_greetings(rank);
        arm_when_idle(rank);
        rank.btl().disarm();
        assert_eq!(descriptor(rank), first, "the descriptor changed");
        rank.barrier();
    });
}

/// This happens when one thread sleeps and another makes calls.
pub fn an_armed_btl_still_sends_and_polls(trial: Trial<'_>) {
    trial.run(|rank| {
        exchange_greetings(rank);
        if rank.me == Peer(1) {
            rank.receive(Peer(0), 2);
            rank.barrier();
            return rank.send(Peer(0), 8, SendCall::NOW);
        }
        arm_when_idle(rank);
        assert!(rank.try_send(Peer(1), 8, SendCall::BURST), "an idle BTL refused a short frame");
        (0..100).for_each(|_| _ = rank.poll());
        rank.barrier_without_polling();
        assert!(rank.is_woken_within(DEADLINE), "polls made the BTL forget that it was armed");
        rank.btl().disarm();
        rank.receive(Peer(1), 2);
    });
}

pub fn a_burst_arrives_though_its_sender_never_calls_again(trial: Trial<'_>) {
    const BOUND: Duration = Duration::from_millis(50);
    const BURSTS: u64 = 6;
    const FRAMES: u64 = 8;
    let delays = Mutex::new(Vec::new());
    trial.run(|rank| {
        exchange_greetings(rank);
        for burst in 1..=BURSTS {
            if rank.me == Peer(1) {
                rank.receive(Peer(0), 1 + burst * FRAMES);
                rank.barrier();
                continue;
            }
            thread::sleep(A_MOMENT);
            (0..FRAMES).for_each(|_| rank.send(Peer(1), 8, SendCall::BURST));
            let sent = Instant::now();
            rank.barrier_without_polling();
            delays.lock().unwrap().push(sent.elapsed());
            rank.poll();
        }
    });
    // A loaded machine can delay some bursts by any amount.
    let delays = delays.into_inner().unwrap();
    assert!(delays.iter().any(|&delay| delay < BOUND), "bursts arrived after {delays:?}");
}
