//! Floods, and frames that no correct peer sends.

use std::panic::{AssertUnwindSafe, catch_unwind};

use convoy_core::Class;
use convoy_core::btl::{Header, Limits};
use convoy_core::buffer::Buffer;
use convoy_core::coll::Form;
use convoy_core::pml::{Mode, Queue};
use convoy_sim::{Aborted, Conditions, Job};
use fastrand::Rng;

use crate::protocols::post;

const BUDGET: usize = 64 << 10;
const MESSAGE: usize = 1024;

fn with_budget(size: usize, seed: u64) -> Job {
    let limits = Limits { eager: MESSAGE, copied_frame: 512, ..Conditions::of(seed).limits };
    let conditions = Conditions { limits, capacity: 8, ..Conditions::of(seed) };
    Job::new(size, conditions, &[("pml_unexpected_limit", &BUDGET.to_string())])
}

#[test]
fn a_flood_on_a_slow_receiver_stays_within_the_budget() {
    for seed in 0..6 {
        let job = with_budget(4, seed);
        job.run(async |rank| {
            let buffer = Buffer::copy_of(&[0; MESSAGE]).unwrap();
            for _ in 0..if rank.number() == 0 { 3 * 400 } else { 400 } {
                if rank.number() > 0 {
                    rank.sent(rank.world.send(&buffer, 0, 0, Mode::Standard)).await;
                    continue;
                }
                rank.pause(10).await;
                assert!(rank.world.queued_sources(Queue::Unexpected).len() * MESSAGE < 2 * BUDGET);
                let request_id =
                    rank.engine().pml().receive(&buffer, rank.world.pattern(None, None));
                rank.wait(request_id).await;
            }
        });
        assert_eq!(job.warnings(), [""; 0]);
    }
}

#[test]
fn a_long_wait_for_a_slow_sender_gives_a_fast_one_no_more_room() {
    for seed in 0..4 {
        let job = with_budget(3, seed);
        job.run(async |rank| {
            let buffer = Buffer::copy_of(&[0; MESSAGE]).unwrap();
            for round in 0..300 {
                if rank.number() == 1 && round % 100 == 0 {
                    rank.pause(10_000).await;
                }
                if rank.number() > 0 {
                    rank.sent(rank.world.send(&buffer, 0, 0, Mode::Standard)).await;
                    continue;
                }
                for sender in 1..3 {
                    rank.wait(post(rank, &buffer, sender, 0)).await;
                    assert!(
                        rank.world.queued_sources(Queue::Unexpected).len() * MESSAGE < 2 * BUDGET
                    );
                }
            }
        });
        assert_eq!(job.warnings(), [""; 0]);
    }
}

#[test]
fn a_task_that_fails_ends_only_when_its_transfers_have() {
    for seed in 0..40 {
        with_budget(2, seed).run(async |rank| {
            let buffer = Buffer::copy_of(&[0; 50 * MESSAGE]).unwrap();
            let task = rank.world.next_team(Form::Nonblocking).task(async move |team| {
                if team.rank() == 1 {
                    let receive = team.receive(&buffer, 0);
                    team.exchange_empty(0, 0).await?;
                    return receive.await;
                }
                team.receive(&Buffer::EMPTY, 1).await?;
                let _sent = [&buffer, &Buffer::EMPTY].map(|data| team.send(data, 1));
                Buffer::scratch(usize::MAX).map(drop)
            });
            let task = rank.engine().tasks().start(task);
            if rank.number() == 0 {
                assert_eq!(rank.join(task).await.unwrap_err().class(), Class::NoMem);
                assert_eq!(rank.engine().pml().unfinished().count(), 0);
            } else {
                rank.engine().tasks().release(task);
            }
        });
    }
}

#[test]
fn sends_head_to_head_past_the_budget_finish_with_one_warning_a_rank() {
    for seed in 0..12 {
        let job = with_budget(2, seed);
        job.run(async |rank| {
            let (buffer, other) = (Buffer::copy_of(&[0; MESSAGE]).unwrap(), 1 - rank.number());
            for _ in 0..300 {
                rank.sent(rank.world.send(&buffer, other, 0, Mode::Standard)).await;
            }
            for _ in 0..300 {
                rank.wait(post(rank, &buffer, other, 0)).await;
            }
        });
        let warnings = job.warnings();
        assert_eq!(warnings.len(), 2, "{warnings:?}");
        assert!(warnings.iter().all(|warning| warning.contains("pml_unexpected_limit")));
    }
}

#[test]
fn sends_round_a_ring_go_on_past_the_limit() {
    for seed in 0..6 {
        let job = with_budget(3, seed);
        job.run(async |rank| {
            let (buffer, me) = (Buffer::copy_of(&[0; MESSAGE]).unwrap(), rank.number());
            for _ in 0..300 {
                rank.sent(rank.world.send(&buffer, (me + 1) % 3, 0, Mode::Standard)).await;
            }
            for _ in 0..300 {
                rank.wait(post(rank, &buffer, (me + 2) % 3, 0)).await;
            }
        });
        assert_eq!(job.warnings().len(), 3);
    }
}

#[test]
fn a_receiver_that_needs_the_last_message_of_a_flood_gets_it() {
    for seed in 0..12 {
        let job = with_budget(2, seed);
        job.run(async |rank| {
            let buffer = Buffer::copy_of(&[0; MESSAGE]).unwrap();
            if rank.number() == 0 {
                rank.wait(post(rank, &buffer, 1, 199)).await;
                return;
            }
            for tag in 0..200 {
                rank.sent(rank.world.send(&buffer, 0, tag, Mode::Standard)).await;
            }
        });
        assert_eq!(job.warnings().len(), 1);
    }
}

// The kinds of frame, as in the pml's `wire` module.
const MATCH: u64 = 0;
const RTS: u64 = 1;
const EAGER_FRAG: u64 = 3;
const CTS: u64 = 4;
const FRAG: u64 = 5;
const CANCEL: u64 = 6;
const CANCELLED: u64 = 7;
const CANCEL_EAGER: u64 = 10;
const UNKNOWN_KIND: u64 = 200;

/// Lays a header out as the pml does. `ids` holds the tag or the ids of the send and the receive.
fn header(kind: u64, eager_len: u64, ids: u64, size_or_offset: u64) -> Header {
    [kind | eager_len << 32, ids, 0, size_or_offset]
}

/// Makes a random frame whose ids are small, so that they often belong to operations in progress.
fn plausible_frame(rng: &mut Rng) -> (Header, Vec<u8>) {
    let mut size = || [0, 0, 32, 64, 64, 128, 128, 256, u64::MAX][rng.usize(..9)];
    let (eager_len, size_or_offset, payload_len) = (size(), size(), size() as usize % 257);
    let kinds = [
        MATCH,
        RTS,
        EAGER_FRAG,
        EAGER_FRAG,
        CTS,
        CTS,
        FRAG,
        FRAG,
        FRAG,
        CANCEL,
        CANCELLED,
        CANCEL_EAGER,
        UNKNOWN_KIND,
    ];
    let (kind, ids) = (kinds[rng.usize(..kinds.len())], rng.u64(..3) | rng.u64(..5) << 32);
    (header(kind, eager_len, ids, size_or_offset), vec![0; payload_len])
}

#[test]
fn garbled_frames_end_the_job_with_a_message_and_never_a_panic() {
    let mut aborts = 0;
    for seed in 0..1500 {
        let mut rng = Rng::with_seed(seed);
        let conditions = Conditions::of(seed);
        let job = Job::new(
            2,
            Conditions { limits: Limits { get: 0, ..conditions.limits }, ..conditions },
            &[],
        );
        // Half of the time the first frame is sound, and leaves a message partly delivered.
        if rng.bool() {
            job.inject(1, 0, header([MATCH, RTS][rng.usize(..2)], 128, 0, 128), vec![0; 64]);
        }
        for _ in 0..3 {
            let (header, payload) = plausible_frame(&mut rng);
            job.inject(1, 0, header, payload);
        }
        let program = async |rank: &convoy_sim::Rank| {
            let buffer = Buffer::copy_of(&[0; 128]).unwrap();
            if rank.number() == 0 {
                let receives = [0, 1].map(|tag| post(rank, &buffer, 1, tag));
                let sends = [0, 1].map(|tag| rank.world.send(&buffer, 1, tag, Mode::Synchronous));
                for request_id in receives.into_iter().chain(sends.into_iter().flatten()) {
                    rank.engine().pml().abandon(request_id);
                }
            }
        };
        if let Err(cause) = catch_unwind(AssertUnwindSafe(|| job.run(program))) {
            let Aborted(message) = *cause.downcast().unwrap_or_else(|_| panic!("seed {seed}"));
            assert!(message.contains("on simulated sent a frame that makes no sense"), "{message}");
            aborts += 1;
        }
    }
    assert!(aborts > 1000, "{aborts}");
}

#[test]
fn a_fragment_that_overtakes_the_eager_part_of_its_message_is_refused() {
    for direct_chance in [0.0, 1.0] {
        let job = Job::new(2, Conditions { direct_chance, ..Conditions::IDEAL }, &[]);
        job.run(async |rank| {
            let request_id = post(rank, &Buffer::scratch(128).unwrap(), 1, 0);
            rank.engine().pml().abandon(request_id);
        });
        for header in
            [header(MATCH, 128, 0, 128), header(FRAG, 0, 0, 64), header(EAGER_FRAG, 0, 0, 0)]
        {
            job.inject(1, 0, header, vec![0; 64]);
        }
        let ending = catch_unwind(AssertUnwindSafe(|| job.run(async |_| {})));
        assert!(ending.unwrap_err().is::<Aborted>());
    }
}
