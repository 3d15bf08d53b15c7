//! A port goes down, at every step of each kind of operation. No byte may be lost, doubled or
//! reordered, and no call may fail.

use std::panic::{AssertUnwindSafe, catch_unwind};

use convoy_core::pml::Mode;
use convoy_sim::{Aborted, Conditions, Job, Outages, Rank};
use fastrand::Rng;

use crate::collectives::{cases, one_by_one};
use crate::memory::{BLANK, Memory, pattern};
use crate::model::Case;
use crate::protocols::post;
use crate::windows::use_created_window;

const RANKS: usize = 3;

fn outages(seed: u64, steps: Vec<std::ops::Range<u64>>) -> Outages {
    Outages {
        rank: seed as usize % RANKS,
        steps,
        close_chance: 0.0,
        has_backup: true,
        loses_frames: false,
    }
}

/// Runs a program once for each step at which an outage could begin, and returns how many of the
/// runs have lost a connection. Each seed has its own kind of outage.
fn with_an_outage_at_every_step(seed: u64, program: impl AsyncFn(&Rank)) -> usize {
    let mut conditions = Conditions::of(seed);
    conditions.limits.get = [50, 0, 1 << 20][seed as usize % 3];
    let run = |first: u64| {
        let (steps, has_backup) = match seed % 4 {
            0 => (Vec::from_iter(Some(first..u64::MAX)), true),
            1 => (vec![first..first + 8, first + 16..first + 24], true),
            2 => (Vec::from_iter(Some(first..first + 8)), false),
            _ => (vec![first..first + 3, first + 6..first + 30], true),
        };
        let close_chance = if seed % 5 == 4 { 0.02 } else { 0.0 };
        let outages = Outages { has_backup, close_chance, ..outages(seed, steps) };
        let job = Job::on_fabric(RANKS, conditions, outages);
        (job.run(&program) >= first).then(|| !job.warnings().is_empty())
    };
    (0..).map_while(run).filter(|&has_warned| has_warned).count()
}

/// Each rank sends messages of every protocol to the next, which takes them in order by one tag.
async fn pass_messages(rank: &Rank, seed: u64, count: usize) {
    let (me, mut rng) = (rank.number(), Rng::with_seed(seed));
    let (next, previous) = ((me + 1) % RANKS, (me + RANKS - 1) % RANKS);
    let mut pending = Vec::new();
    for index in 0..count {
        let (words, stride) = ([1, 9, 40, 130][rng.usize(..4)], rng.usize(1..3));
        let mode = [Mode::StandardNonblocking, Mode::Synchronous][rng.usize(..2)];
        let data = Memory::new(&pattern([me, index, 0], words), stride);
        let into = Memory::new(&vec![BLANK; words], stride);
        let requests =
            (rank.world.send(&data.buffer, next, 0, mode), post(rank, &into.buffer, previous, 0));
        pending.push((requests, data, into, pattern([previous, index, 0], words)));
        rank.pause(rng.usize(..3)).await;
    }
    for ((sent, received), _data, into, expected) in pending {
        rank.sent(sent).await;
        assert_eq!(rank.wait(received).await.failure, None);
        assert_eq!(into.words(), expected);
    }
}

#[test]
fn messages_outlive_an_outage_at_every_step() {
    for seed in 0..40 {
        let losses =
            with_an_outage_at_every_step(seed, async |rank| pass_messages(rank, seed, 6).await);
        assert!(losses > 5, "seed {seed}: {losses}");
    }
}

#[test]
fn collectives_outlive_an_outage_at_every_step() {
    for seed in 0..12 {
        let shorten = |case: Case| Case { words: case.words % 24, ..case };
        let some = cases(RANKS, seed, 1).into_iter().skip(seed as usize % 4).step_by(4);
        let cases = Vec::from_iter(some.map(shorten));
        let losses =
            with_an_outage_at_every_step(seed, async |rank| one_by_one(&rank.world, &cases).await);
        assert!(losses > 5, "seed {seed}: {losses}");
    }
}

/// The program checks counters that every rank adds to, under a lock and by atomics.
#[test]
fn one_sided_operations_outlive_an_outage_at_every_step() {
    for seed in 0..8 {
        let losses =
            with_an_outage_at_every_step(seed, async |rank| use_created_window(rank, 20).await);
        assert!(losses > 50, "seed {seed}: {losses}");
    }
}

#[test]
fn connections_that_are_closed_at_random_lose_nothing_and_draw_no_warning() {
    for seed in 0..100 {
        let outages = Outages { close_chance: 0.1, ..outages(seed, Vec::new()) };
        let job = Job::on_fabric(RANKS, Conditions::of(seed), outages);
        job.run(async |rank| pass_messages(rank, seed, 30).await);
        assert_eq!(job.warnings(), [""; 0]);
    }
}

#[test]
fn a_route_that_comes_back_is_used_again() {
    for seed in 0..20 {
        let job = Job::on_fabric(RANKS, Conditions::of(seed), outages(seed, vec![5..60; 1]));
        job.run(async |rank| pass_messages(rank, seed, 200).await);
        assert!(!job.warnings().is_empty() && job.frames_after_outages() > 50, "seed {seed}");
    }
}

#[test]
fn frames_that_an_adapter_loses_end_the_job_with_the_cause() {
    let mut aborts = 0;
    for seed in 0..200 {
        let outages = Outages { loses_frames: true, ..outages(seed, vec![20..u64::MAX; 1]) };
        let job = Job::on_fabric(RANKS, Conditions::of(seed), outages);
        let run = || job.run(async |rank| pass_messages(rank, seed, 30).await);
        if let Err(cause) = catch_unwind(AssertUnwindSafe(run)) {
            let Aborted(message) = *cause.downcast().unwrap_or_else(|_| panic!("seed {seed}"));
            assert!(message.contains("acknowledged messages from rank"), "{message}");
            aborts += 1;
        }
    }
    assert!(aborts > 0);
}
