//! Up to three ranks of a fault-tolerant job die, the first of them at every step in turn.

use std::fmt::Debug;
use std::rc::Rc;

use convoy_core::coll::Form;
use convoy_core::comm::Comm;
use convoy_core::{Result, error};
use convoy_runtime::create::CommFactory;
use convoy_runtime::ft::Agreements;
use convoy_sim::{Conditions, Job, Rank};
use fastrand::Rng;

use crate::failures::short_cases;
use crate::model::{Case, Trial};

/// Draws the victims, with the roots of the tree most often. The later ones die within a few steps.
fn kills(rng: &mut Rng, size: usize, first_step: u64) -> Vec<(usize, u64)> {
    let (mut live, mut step) = (Vec::from_iter(0..size), first_step);
    let kill = |_| {
        let index = if rng.bool() { 0 } else { rng.usize(..live.len()) };
        let kill = (live.remove(index), step);
        step += rng.u64(..8);
        kill
    };
    (0..1 + first_step as usize % 3).take(size - 1).map(kill).collect()
}

/// Runs the program until a first kill comes too late to strike. All survivors must give the same
/// result, which `check` gets with their ranks.
fn at_every_step<T: PartialEq + Debug>(
    new: impl Fn() -> Job,
    (size, seed): (usize, u64),
    program: impl AsyncFn(&Rank) -> T,
    check: impl Fn(&[usize], &T),
) {
    let mut rng = Rng::with_seed(seed);
    for step in 0.. {
        let kills = kills(&mut rng, size, step);
        let (survivors, results): (Vec<_>, Vec<_>) =
            new().run_killing(&kills, &program).into_iter().unzip();
        assert!(results.iter().all(|it| *it == results[0]), "{results:?}: {kills:?}, seed {seed}");
        check(&survivors, &results[0]);
        if survivors.len() == size {
            return assert!(step > 0);
        }
    }
}

async fn shrink(rank: &Rank, agreements: &Rc<Agreements>, comm: &Rc<Comm>) -> Rc<Comm> {
    let (id, spec) = agreements.shrink(rank, comm).unwrap().await.unwrap().unwrap();
    rank.make(id, spec).unwrap()
}

fn members(comm: &Comm) -> Vec<usize> {
    comm.group().peers().map(|peer| peer.index()).collect()
}

#[test]
fn survivors_agree_on_the_flag_and_on_the_error() {
    for (seed, size) in (0..120).zip([2, 3, 4, 7, 12].into_iter().cycle()) {
        let program = async |rank: &Rank| {
            let (agreements, mut outcomes) = (Agreements::start(rank.engine()), Vec::new());
            for _ in 0..3 {
                let (flag, result) = agreements.agree(&rank.world, !(1 << rank.number())).await;
                let is_missing = |&other: &usize| flag >> other & 1 == 1;
                let (failed, missing) = (rank.world.failed(), (0..size).filter(is_missing));
                assert!(missing.clone().all(|it| failed.contains(rank.world.group().peer(it))));
                assert!(result.is_err() || missing.count() <= rank.world.acknowledge(0));
                outcomes.push((flag, result.is_ok()));
                rank.world.acknowledge(usize::MAX);
            }
            outcomes
        };
        let new = || Job::new(size, Conditions::of(seed), &[]);
        at_every_step(new, (size, seed), program, |survivors, outcomes| {
            assert!(
                outcomes.iter().all(|(flag, _)| survivors.iter().all(|it| flag >> it & 1 == 0))
            );
        });
    }
}

#[test]
fn survivors_shrink_to_one_communicator() {
    for (seed, size) in (0..90).zip([3, 5, 9].into_iter().cycle()) {
        let program = async |rank: &Rank| {
            let agreements = Agreements::start(rank.engine());
            let first = shrink(rank, &agreements, &rank.world).await;
            first.revoke(&error!(Revoked, "revoked"));
            let known = first.failed();
            let second = shrink(rank, &agreements, &first).await;
            assert!(known.peers().all(|peer| !second.group().contains(peer)));
            [first, second].map(|comm| (comm.id(), members(&comm)))
        };
        let new = || Job::new(size, Conditions::of(seed), &[]);
        at_every_step(new, (size, seed), program, |survivors, [_, (_, members)]| {
            assert!(survivors.iter().all(|rank| members.contains(rank)));
        });
    }
}

#[test]
fn each_collective_is_right_or_fails_and_succeeds_after_a_repair() {
    let settings = [("coll_sm_setup_after", "0"), ("coll_sm_fragment_size", "64")];
    for (seed, hosts) in (0..).zip([vec![0; 5], vec![0, 0, 1, 1, 2, 2], vec![0, 1, 2, 3, 4]]) {
        for index in 0..short_cases(hosts.len(), seed).len() {
            let attempt = async |comm: &Rc<Comm>| -> Result<()> {
                let cases = short_cases(comm.size(), seed);
                let case = cases[index % cases.len()];
                let (trial, call) =
                    Trial::prepare(comm, Case { root: members(comm)[case.root], ..case });
                comm.collective(Form::Blocking, &call)?.await.map(|()| trial.check())
            };
            let program = async |rank: &Rank| {
                let (agreements, mut comm) = (Agreements::start(rank.engine()), rank.world.clone());
                loop {
                    let result = attempt(&comm).await;
                    assert!(result.as_ref().err().is_none_or(|it| it.class().is_process_failure()));
                    match agreements.agree(&comm, result.is_ok().into()).await {
                        (1, Ok(())) => return members(&comm),
                        _ => comm = shrink(rank, &agreements, &comm).await,
                    }
                }
            };
            let new = || Job::placed(hosts.clone(), Conditions::of(seed + index as u64), &settings);
            at_every_step(new, (hosts.len(), seed), program, |_, _| {});
        }
    }
}

#[test]
fn an_agreement_costs_a_rank_three_messages_and_a_few_for_each_death() {
    for (size, dead, most) in [(1000, 0, 3), (1000, 3, 3 + 3 * 3)] {
        let job = Job::new(size, Conditions::IDEAL, &[]);
        let kills = Vec::from_iter((0..dead).map(|rank| (rank, 8 + rank as u64)));
        job.run_killing(&kills, async |rank| {
            Agreements::start(rank.engine()).agree(&rank.world, 1).await.0
        });
        let busiest = (0..size).map(|rank| job.frames_sent_by(rank)).max().unwrap();
        assert!(busiest <= most, "{busiest} with {dead} dead");
    }
}

#[test]
fn an_agreement_outlasts_hundreds_of_deaths() {
    let kills = Vec::from_iter((0..400).filter(|rank| rank % 4 != 3).map(|rank| (rank, 2)));
    let results = Job::new(400, Conditions::IDEAL, &[]).run_killing(&kills, async |rank| {
        members(&*shrink(rank, &Agreements::start(rank.engine()), &rank.world).await)
    });
    let survivors = Vec::from_iter(results.iter().map(|&(rank, _)| rank));
    assert!(survivors.len() == 100 && results.iter().all(|(_, members)| *members == survivors));
}
