//! `han`, `reproducible`, and a communicator's preference.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use convoy_core::buffer::Buffer;
use convoy_core::coll::{Allreduce, Call, Collective, Form, Preference, Reduce, Root, Slot};
use convoy_core::comm::Comm;
use convoy_core::datatype::{Datatype, Primitive};
use convoy_core::op::{Builtin, Op};
use convoy_sim::{Conditions, Job, Rank};
use fastrand::Rng;

use crate::collectives::{cases, one_by_one};
use crate::model::{Case, Trial};

fn module(comm: &Comm, collective: Collective) -> &'static str {
    comm.table().chosen(Slot(collective, Form::Nonblocking)).unwrap().0
}

fn preferring(rank: &Rank, number: u64, key: &str, value: &str) -> Rc<Comm> {
    let mut spec = rank.world.spec().clone();
    spec.hints.set(key, value).unwrap();
    rank.comm(number, spec)
}

/// Round-robin, in blocks, and at random.
fn placements(size: usize) -> [Vec<u32>; 3] {
    let (ranks, mut rng) = (0..size as u32, Rng::with_seed(size as u64));
    let random = ranks.clone().map(|_| rng.u32(..4)).collect();
    [ranks.clone().map(|it| it % 3).collect(), ranks.map(|it| (it + 1) / 3).collect(), random]
}

fn served_by(component: &str, comm: &Comm, cases: &[Case]) -> Vec<Case> {
    cases.iter().copied().filter(|case| module(comm, case.collective) == component).collect()
}

#[test]
fn han_agrees_with_the_model_at_any_placement() {
    for size in 4..=33 {
        for (seed, hosts) in (size as u64 * 3..).zip(placements(size)) {
            let two_levels = (2..size).contains(&BTreeSet::from_iter(&hosts).len());
            let cases = cases(size, seed, if size <= 9 { 8 } else { 2 });
            // With these, short cases have several segments, and blocks on both sides of the limit.
            let small = [("coll_han_segment_size", "40"), ("coll_han_max_alltoall_block", "200")];
            let settings = if size % 2 == 0 { &small[..] } else { &[] };
            Job::placed(hosts, Conditions::of(seed), settings).run(async |rank| {
                let cases = served_by("han", &rank.world, &cases);
                assert_eq!(!cases.is_empty(), two_levels);
                one_by_one(&rank.world, &cases).await;
            });
        }
    }
}

#[test]
fn han_agrees_with_the_model_on_long_vectors() {
    for hosts in placements(9).into_iter().take(2) {
        let cases = cases(9, 1, 2);
        Job::placed(hosts, Conditions::IDEAL, &[]).run(async |rank| {
            let mut cases = served_by("han", &rank.world, &cases);
            for (case, words) in cases.iter_mut().zip([3_000, 70_000].into_iter().cycle()) {
                let is_one_vector = matches!(
                    case.collective,
                    Collective::Bcast | Collective::Reduce | Collective::Allreduce
                );
                case.words = if is_one_vector { words } else { words / 16 };
            }
            one_by_one(&rank.world, &cases).await;
        });
    }
}

#[test]
fn nonblocking_calls_of_han_overlap_and_use_shared_memory_in_their_steps() {
    for (seed, hosts) in (0..12).zip(placements(10).into_iter().cycle()) {
        let settings = [("coll_sm_fragment_size", "256"), ("coll_han_segment_size", "64")];
        let (job, cases) =
            (Job::placed(hosts, Conditions::of(seed), &settings), cases(10, seed, 2));
        job.run(async |rank| {
            let (mut rng, mut started) = (Rng::with_seed(rank.number() as u64), Vec::new());
            for (index, &case) in cases.iter().enumerate() {
                let (trial, call) = Trial::prepare(&rank.world, case);
                let task = rank.world.collective(Form::Nonblocking, &call).unwrap();
                started.push((trial, rank.engine().tasks().start(task)));
                rank.pause(rng.usize(..3)).await;
                one_by_one(&rank.world, &cases[index..][..usize::from(index % 7 == 0)]).await;
            }
            for (trial, task) in started {
                rank.join(task).await.unwrap();
                trial.check();
            }
        });
        assert!(job.counter("coll_sm_calls") > 100);
    }
}

#[test]
fn han_sends_a_rank_one_message_from_each_host_in_an_alltoall() {
    let hosts = Vec::from_iter((0..32).map(|rank| rank / 8));
    let settings = [("coll_sm_setup_after", "0"), ("coll_sm_fragment_size", "1k")];
    for collective in [Collective::Alltoall, Collective::Alltoallv] {
        let job = Job::placed(hosts.clone(), Conditions::IDEAL, &settings);
        let case = Case { collective, root: 0, words: 4, in_place: false, commutes: true, salt: 2 };
        let [first, second] = [(); 2].map(|()| {
            job.run(async |rank| one_by_one(&rank.world, &[case]).await);
            job.counter("pml_messages_sent")
        });
        assert_eq!(second - first, 32 * 4);
    }
}

#[test]
fn reproducible_agrees_with_the_model() {
    for size in 2..=33 {
        let cases = cases(size, size as u64, 3);
        let job =
            Job::new(size, Conditions::of(size as u64), &[("coll", "reproducible,tuned,basic")]);
        job.run(async |rank| {
            let cases = served_by("reproducible", &rank.world, &cases);
            assert_eq!(cases.len(), 6 * 3);
            one_by_one(&rank.world, &cases).await;
        });
    }
}

/// The different bit patterns among all elements of sums whose every column is the same.
fn sums(size: usize, parameters: &[(&str, &str)]) -> usize {
    let seen = RefCell::new(BTreeSet::new());
    for (root, hosts) in placements(size).into_iter().enumerate() {
        Job::placed(hosts, Conditions::IDEAL, parameters).run(async |rank| {
            let mut rng = Rng::with_seed(rank.number() as u64);
            let term = ((rng.f64() - 0.5) * 1e3).powi(3).to_ne_bytes();
            let double = Datatype::primitive(Primitive::Double);
            for (count, to_all) in [(1, true), (3_000, true), (1, false), (3_000, false)] {
                let send = Buffer::copy_of(&term.repeat(count)).unwrap();
                let out = send.duplicate().unwrap();
                let (receive, reducer) =
                    (out.clone(), Op::builtin(Builtin::Sum).reducer(&double).unwrap());
                let call = match to_all {
                    true => Call::Allreduce(Allreduce { send, receive, reducer }),
                    false => {
                        Call::Reduce(Reduce { send, receive, reducer, root: Root::Rank(root) })
                    }
                };
                rank.world.collective(Form::Blocking, &call).unwrap().await.unwrap();
                if to_all || rank.number() == root {
                    seen.borrow_mut().extend(out.to_vec().as_chunks::<8>().0.iter().copied());
                }
            }
        });
    }
    seen.into_inner().len()
}

#[test]
fn reproducible_gives_the_same_bits_whatever_the_placement_count_or_root() {
    let sizes = [3, 6, 7, 8, 13, 16];
    for size in sizes {
        assert_eq!(sums(size, &[("coll_reproducible_priority", "70")]), 1);
    }
    assert!(sizes.into_iter().any(|size| sums(size, &[]) > 1), "the terms tell no orders apart");
}

#[test]
fn each_communicator_has_its_own_preference() {
    let [ours, open_mpis] = Preference::KEYS;
    Job::placed(vec![0, 1, 0, 1], Conditions::of(1), &[]).run(async |rank| {
        let expected = [
            (ours, "", ["han", "han"]),
            (ours, " Basic, tuned", ["basic", "basic"]),
            (open_mpis, "^han", ["tuned", "tuned"]),
            (ours, "^han,tuned", ["basic", "basic"]),
            (ours, "reproducible,^han", ["tuned", "reproducible"]),
            (ours, "libnbc", ["han", "han"]),
        ];
        for (number, (key, value, modules)) in (0..).zip(expected) {
            let comm = preferring(rank, number, key, value);
            assert_eq!(
                [Collective::Barrier, Collective::Reduce].map(|it| module(&comm, it)),
                modules
            );
            assert!(comm.table().summary().contains(&format!(",ibarrier={},", modules[0])));
            one_by_one(&comm, &cases(4, number, 1)).await;
        }
    });
}

#[test]
fn the_users_rules_can_go_before_han() {
    let forced = ("coll_tuned_barrier_algorithm", "tree");
    // Below han, the forced algorithm runs only between the two leaders.
    for (priority, calls) in [("-1", 2), ("36", 4)] {
        let parameters = [forced, ("coll_tuned_dynamic_rules_priority", priority)];
        let job = Job::placed(vec![0, 1, 0, 1], Conditions::IDEAL, &parameters);
        job.run(async |rank| {
            assert_eq!(module(&rank.world, Collective::Bcast), "han");
            rank.world.collective(Form::Blocking, &Call::Barrier).unwrap().await.unwrap();
        });
        assert_eq!(job.counter("coll_tuned_barrier_tree_calls"), calls);
    }
}
