//! A rank dies, or runs out of memory, at every step of each kind of operation. No survivor may
//! hang, leak, get wrong data with no error, or have a buffer in use after its call.

use std::rc::Rc;

use convoy_core::Class;
use convoy_core::coll::{Collective, Form};
use convoy_core::comm::{Comm, CommSpec};
use convoy_core::group::Group;
use convoy_core::peer::Peer;
use convoy_core::pml::Mode;
use convoy_sim::{Conditions, Fault, Job, Rank};

use crate::collectives::{IDS, cases, forcing};
use crate::memory::{BLANK, Memory, pattern};
use crate::model::{Case, Trial};

pub fn class_of(fault: Fault) -> Class {
    match fault {
        Fault::Kill { .. } => Class::ProcAborted,
        Fault::OutOfMemory { .. } => Class::NoMem,
    }
}

/// Runs each case as a blocking call. Only one may fail for lack of memory: the communicator
/// serves the later ones as before.
async fn each_fails_or_is_right(rank: &Rank, comm: &Rc<Comm>, cases: &[Case], fault: Fault) {
    let mut failures = 0;
    for &case in cases {
        let (trial, call) = Trial::prepare(comm, case);
        let result = comm.collective(Form::Blocking, &call).unwrap().await;
        assert!(rank.is_idle(), "a buffer is in use after {case:?} under {fault:?}");
        match result {
            Ok(()) => trial.check(),
            Err(error) => {
                assert_eq!(error.class(), class_of(fault), "{error}");
                failures += 1;
            }
        }
    }
    assert!(failures <= 1 || matches!(fault, Fault::Kill { .. }), "{failures} after {fault:?}");
}

fn under_every_fault(new: impl Fn() -> Job, victim: usize, cases: &[Case]) -> [usize; 2] {
    Job::under_every_fault(new, victim, async |rank, fault| {
        each_fails_or_is_right(rank, &rank.world, cases, fault).await;
    })
}

/// Cases that are short enough to run once for each of their steps.
pub fn short_cases(size: usize, seed: u64) -> Vec<Case> {
    let shorten = |case: Case| Case { words: case.words % 24, ..case };
    cases(size, seed, 1).into_iter().map(shorten).collect()
}

#[test]
fn every_tuned_algorithm_fails_cleanly() {
    let mut refusals = 0;
    for (id, size) in IDS.flat_map(|id| [3, 6].map(|size| (id, size))) {
        let seed = (size * 100) as u64 + id as u64;
        let forced = forcing(id, size, seed).1;
        let cases = short_cases(size, seed).into_iter();
        for (index, case) in cases.filter(|it| forced.contains(&it.collective.name())).enumerate() {
            let runs = under_every_fault(|| forcing(id, size, seed).0, index % size, &[case, case]);
            assert!(runs[0] > 0);
            refusals += runs[1];
        }
    }
    assert!(refusals > 100, "{refusals}");
}

#[test]
fn so_do_those_through_shared_memory_and_in_two_levels() {
    use Collective::*;
    let settings = [
        ("coll_sm_setup_after", "0"),
        ("coll_sm_fragment_size", "64"),
        ("coll_han_segment_size", "32"),
        ("coll_han_max_alltoall_block", "100"),
    ];
    let placements = [vec![0; 3], vec![0, 0, 0, 1, 1], vec![0, 1, 2, 0, 1, 0], vec![0; 9]];
    let mut refusals = 0;
    for (seed, hosts) in (0..8).zip(placements.iter().cycle()) {
        let mut cases = short_cases(hosts.len(), seed);
        cases.retain(|it| !matches!(it.collective, Gatherv | Scatterv | Alltoallw | Scan | Exscan));
        let new = || Job::placed(hosts.clone(), Conditions::of(seed), &settings);
        for (victim, cases) in [0, hosts.len() - 1].into_iter().cycle().zip(cases.chunks(2)) {
            refusals += under_every_fault(new, victim, &cases.repeat(2))[1];
        }
    }
    assert!(refusals > 50, "{refusals}");
}

#[test]
fn nonblocking_ones_in_flight_together_each_end() {
    for seed in 0..3 {
        let cases: Vec<_> =
            short_cases(4, seed).into_iter().skip(seed as usize).step_by(3).collect();
        let new = || Job::placed(vec![0, 0, 1, 1], Conditions::of(seed), &[]);
        Job::under_every_fault(new, seed as usize, async |rank, fault| {
            let start = |&case| {
                let (trial, call) = Trial::prepare(&rank.world, case);
                let task = rank.world.collective(Form::Nonblocking, &call).unwrap();
                (trial, rank.engine().tasks().start(task))
            };
            for (trial, task) in cases.iter().map(start).collect::<Vec<_>>() {
                match rank.join(task).await {
                    Ok(()) => trial.check(),
                    Err(error) => assert_eq!(error.class(), class_of(fault), "{error}"),
                }
            }
            assert!(rank.is_idle());
        });
    }
}

#[test]
fn sends_and_receives_of_every_protocol_fail_when_their_peer_does() {
    for (seed, words) in (0..24).zip([0, 1, 20, 90].into_iter().cycle()) {
        let new = || Job::new(3, Conditions::of(seed), &[]);
        let [kills, _] = Job::under_every_fault(new, 1, async |rank, _| {
            let (me, engine) = (rank.number(), rank.engine());
            for other in [1, 0, 2].into_iter().filter(|&other| other != me) {
                let data = Memory::new(&pattern([me, other, 0], words), 1);
                let into = Memory::new(&vec![BLANK; words], 1 + seed as usize % 2);
                let mode =
                    if seed % 3 == 0 { Mode::Synchronous } else { Mode::StandardNonblocking };
                let send = rank.world.send(&data.buffer, other, 0, mode);
                let wanted = rank.world.pattern(Some(other), Some(0));
                let receive = engine.pml().receive(&into.buffer, wanted);
                let received = engine.wait(receive).await.map(drop);
                if received.is_ok() {
                    assert_eq!(into.words(), pattern([other, me, 0], words));
                }
                let sent = match send {
                    Some(send) => engine.wait(send).await.map(drop),
                    None => Ok(()),
                };
                assert!(rank.is_idle());
                if let Err(error) = received.and(sent) {
                    assert_eq!((other, error.to_string().as_str()), (1, "rank 1 has died"));
                }
            }
        });
        assert!(kills > 0);
    }
}

#[test]
fn a_wildcard_fails_only_on_a_communicator_that_has_the_dead_rank() {
    Job::under_every_fault(
        || Job::new(3, Conditions::of(1), &[]),
        2,
        async |rank, _| {
            let (me, engine, word) = (rank.number(), rank.engine(), Memory::new(&[0], 1));
            if me == 2 {
                rank.pause(3).await;
                return rank.sent(rank.world.send(&word.buffer, 0, 0, Mode::Standard)).await;
            }
            let pair = rank.comm(0, CommSpec::new(Rc::new(Group::range(Peer(0), 2)), me));
            if me == 1 {
                rank.pause(20).await;
                return rank.sent(pair.send(&word.buffer, 0, 0, Mode::Standard)).await;
            }
            let post = |comm: &Comm| engine.pml().receive(&word.buffer, comm.pattern(None, None));
            let (in_pair, in_world) = (post(&pair), post(&rank.world));
            if engine.wait(in_world).await.is_err() {
                let probed = engine.pml().probe(&rank.world.pattern(None, None)).unwrap();
                assert_eq!(engine.check(&probed).unwrap_err().class(), Class::ProcAborted);
            }
            assert_eq!(engine.wait(in_pair).await.unwrap().source, 1);
        },
    );
}
