//! The component `sm`. A simulated rank sleeps until it is rung, so a lost wake-up is a hang.

use std::cell::Cell;

use convoy_core::Class;
use convoy_core::buffer::Buffer;
use convoy_core::coll::{Allreduce, Bcast, Call, Collective, Form, Root};
use convoy_core::datatype::{Datatype, Primitive};
use convoy_core::locality::CpuLocation;
use convoy_core::op::{Builtin, Op};
use convoy_sim::{Conditions, Job};
use fastrand::Rng;

use crate::collectives::one_by_one;
use crate::model::{Case, Trial};

/// A simulated rank has room for one set of slots of this fragment size.
const LARGE: &str = "32k";

fn job(size: usize, seed: u64, fragment: &str) -> Job {
    let parameters = [
        ("coll_sm_priority", "90"),
        ("coll_sm_max_size", "1g"),
        ("coll_sm_setup_after", "1"),
        ("coll_sm_fragment_size", fragment),
    ];
    Job::new(size, Conditions::of(seed), &parameters)
}

fn cases(size: usize, seed: u64, count: usize) -> Vec<Case> {
    use Collective::*;
    let mut rng = Rng::with_seed(seed);
    let case =
        |_| Case::random([Barrier, Bcast, Reduce, Allreduce][rng.usize(..4)], size, &mut rng);
    (0..count).map(case).collect()
}

/// Cases of every collective that the component offers, none of which it declines.
fn cases_of_all_kinds(size: usize, seed: u64, fragment_words: usize) -> Vec<Case> {
    use Collective::*;
    let mut cases = crate::collectives::cases(size, seed, 3);
    cases.retain(|it| !matches!(it.collective, Gatherv | Scatterv | Alltoallw | Scan | Exscan));
    for case in &mut cases {
        case.in_place &= !matches!(case.collective, Alltoall | Alltoallv);
        if matches!(case.collective, Gather | Scatter) {
            case.words %= fragment_words + 1;
        }
    }
    Rng::with_seed(seed).shuffle(&mut cases);
    // This one goes to the next module, which a reduction need not.
    cases.insert(0, Case::random(Barrier, size, &mut Rng::with_seed(seed)));
    cases
}

#[test]
fn it_agrees_with_the_model() {
    for size in (2..=20).chain([33]) {
        for (fragment, words) in [("72", 9), (LARGE, 90)] {
            let (job, cases) =
                (job(size, size as u64, fragment), cases_of_all_kinds(size, size as u64, words));
            job.run(async |rank| one_by_one(&rank.world, &cases).await);
            assert_eq!(job.counter("coll_sm_calls"), ((cases.len() - 1) * size) as u64);
        }
    }
}

#[test]
fn it_agrees_with_the_model_however_the_ranks_are_bound() {
    for (seed, size) in (0..).zip([9, 12, 17, 24, 40, 70]) {
        let mut cases = cases_of_all_kinds(size, seed, 20);
        cases.iter_mut().for_each(|case| case.words %= 20);
        let job = job(size, seed, "256");
        job.run(async |rank| {
            let (me, mut rng) =
                (rank.number() as u32, Rng::with_seed(seed << 8 | rank.number() as u64));
            let cache = [me / 3, me % 5, rng.u32(..12)][seed as usize % 3];
            rank.engine().locate_cpus_with(move || CpuLocation([cache / 4, cache / 2, cache]));
            one_by_one(&rank.world, &cases).await
        });
        assert_eq!(job.counter("coll_sm_calls"), ((cases.len() - 1) * size) as u64);
    }
}

#[test]
fn nonblocking_and_persistent_ones_overlap_with_or_without_room() {
    for (seed, fragment) in (0..16).flat_map(|seed| [(seed, "72"), (seed, LARGE)]) {
        let size = 2 + seed as usize % 12;
        let (job, cases) = (job(size, seed, fragment), cases(size, seed, 10));
        job.run(async |rank| {
            let (mut rng, tasks) = (Rng::with_seed(rank.number() as u64), rank.engine().tasks());
            let prepare = || cases.iter().map(|&case| Trial::prepare(&rank.world, case));
            let mut kept: Vec<_> =
                prepare().map(|(it, call)| (it, rank.world.persistent(call))).collect();
            for _ in 0..3 {
                rng.shuffle(&mut kept);
                let restarted: Vec<_> =
                    kept.iter().map(|(_, start)| tasks.start(start().unwrap())).collect();
                let mut started = Vec::new();
                for (trial, call) in prepare() {
                    let task = rank.world.collective(Form::Nonblocking, &call).unwrap();
                    started.push((trial, tasks.start(task)));
                    rank.pause(rng.usize(..4)).await;
                }
                one_by_one(&rank.world, &cases[..2]).await;
                for (trial, task) in started {
                    rank.join(task).await.unwrap();
                    trial.check();
                }
                for (task, (trial, _)) in restarted.into_iter().zip(&kept) {
                    rank.join(task).await.unwrap();
                    trial.check();
                }
            }
        });
        assert_eq!(job.counter("coll_sm_refusals") > 0, fragment == LARGE);
    }
}

#[test]
fn freed_communicators_give_their_memory_back() {
    let (job, cases) = (job(5, 1, LARGE), cases(5, 1, 6));
    assert!(matches!(cases[0].collective, Collective::Reduce | Collective::Allreduce));
    job.run(async |rank| {
        for number in 0..40 {
            one_by_one(&rank.comm(number, rank.world.spec().clone()), &cases).await;
            // All have freed it after this, which itself takes no shared memory.
            rank.world.next_team(Form::Blocking).agree(Ok(())).await.unwrap();
        }
    });
    assert_eq!((job.counter("coll_sm_calls"), job.counter("coll_sm_refusals")), (40 * 6 * 5, 0));
}

#[test]
fn no_rank_leaves_a_barrier_early() {
    for (size, late) in [5, 19].into_iter().flat_map(|size| (0..size).map(move |late| (size, late)))
    {
        let job = job(size, 2, "72");
        job.run(async |rank| one_by_one(&rank.world, &cases(size, 0, 3)).await);
        let entered = Cell::new(0);
        job.run(async |rank| {
            rank.pause(if rank.number() == late { 200 } else { 0 }).await;
            entered.set(entered.get() + 1);
            rank.world.collective(Form::Blocking, &Call::Barrier).unwrap().await.unwrap();
            assert_eq!(entered.get(), size);
        });
    }
}

#[test]
fn lengths_that_disagree_are_an_error_that_harms_no_later_call() {
    [4, 11].into_iter().for_each(disagree_on_lengths);
}

fn disagree_on_lengths(size: usize) {
    job(size, 3, "72").run(async |rank| {
        one_by_one(&rank.world, &cases(size, 0, 2)).await;
        let odd = rank.number() == 2;
        let data = Buffer::copy_of(&vec![1; if odd { 8 } else { 800 }]).unwrap();
        let reducer =
            Op::builtin(Builtin::Max).reducer(&Datatype::primitive(Primitive::Uint64)).unwrap();
        let sum = Call::Allreduce(Allreduce { send: data.clone(), receive: data.clone(), reducer });
        for (call, fails) in [(Call::Bcast(Bcast { data, root: Root::Rank(0) }), odd), (sum, true)]
        {
            let result = rank.world.collective(Form::Blocking, &call).unwrap().await;
            assert_eq!(result.err().map(|error| error.class()), fails.then_some(Class::Truncate));
        }
        one_by_one(&rank.world, &cases(size, 1, 12)).await;
    });
}
