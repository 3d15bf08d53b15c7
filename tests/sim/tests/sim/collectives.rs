//! Every collective against the model, with delays and refusals.

use std::cell::Cell;
use std::rc::Rc;

use convoy_core::Class;
use convoy_core::buffer::Buffer;
use convoy_core::coll::{Allgather, Alltoall, Bcast, Blocks, Call, Collective, Form, Root};
use convoy_core::comm::{Comm, CommSpec};
use convoy_core::group::Group;
use convoy_core::mca::Kind;
use convoy_core::peer::Peer;
use convoy_core::topology::{Cartesian, Topology};
use convoy_sim::{Conditions, Job, Rank};
use fastrand::Rng;

use crate::memory::{BLANK, Memory, pattern};
use crate::model::{Case, Trial};

/// Open MPI's ids go up to this.
pub const IDS: std::ops::RangeInclusive<i32> = 1..=9;

pub fn cases(size: usize, seed: u64, repeats: usize) -> Vec<Case> {
    let mut rng = Rng::with_seed(seed);
    let kinds = Collective::ALL.iter().filter(|kind| !Collective::NEIGHBOURHOOD.contains(kind));
    let kinds = kinds.flat_map(|&kind| std::iter::repeat_n(kind, repeats));
    kinds.map(|kind| Case::random(kind, size, &mut rng)).collect()
}

pub async fn one_by_one(comm: &Rc<Comm>, cases: &[Case]) {
    for &case in cases {
        let (trial, call) = Trial::prepare(comm, case);
        comm.collective(Form::Blocking, &call).unwrap().await.unwrap();
        trial.check();
    }
}

/// A job in which each collective that has an algorithm `id` is made to use it, and their names.
pub fn forcing(id: i32, size: usize, seed: u64) -> (Job, Vec<&'static str>) {
    let mut rng = Rng::with_seed(seed);
    let (mut values, mut forced) = (Vec::new(), Vec::new());
    for parameter in convoy_coll::DESCRIPTORS.iter().flat_map(|component| component.parameters) {
        if matches!(parameter.kind, Kind::Enum(names) if names.name_of(id.into()).is_some()) {
            let name = parameter.name;
            values.push((name.to_owned(), id.to_string()));
            values
                .push((format!("{name}_segmentsize"), [0, 4, 20, 128][rng.usize(..4)].to_string()));
            values.push((format!("{name}_chain_fanout"), rng.usize(..6).to_string()));
            forced.push(name.trim_start_matches("coll_tuned_").trim_end_matches("_algorithm"));
        }
    }
    let values: Vec<_> = values.iter().map(|(name, value)| (&**name, &**value)).collect();
    (Job::new(size, Conditions::of(seed), &values), forced)
}

#[test]
fn every_tuned_algorithm_agrees_with_the_model() {
    let counters = convoy_coll::DESCRIPTORS.iter().flat_map(|component| component.counters);
    let mut unused: Vec<_> = counters.map(|counter| counter.name).collect();
    unused.retain(|name| name.starts_with("coll_tuned_") && name.ends_with("_calls"));
    for (id, size) in IDS.flat_map(|id| (1..=33).map(move |size| (id, size))) {
        let seed = (size * 100) as u64 + id as u64;
        let (job, forced) = forcing(id, size, seed);
        let mut cases = cases(size, seed, if size <= 9 { 12 } else { 3 });
        cases.retain(|case| forced.contains(&case.collective.name()));
        job.run(async |rank| one_by_one(&rank.world, &cases).await);
        unused.retain(|counter| job.counter(counter) == 0);
    }
    assert_eq!(unused, [""; 0]);
}

#[test]
fn each_component_agrees_with_the_model_as_it_comes() {
    for size in 1..=33 {
        let conditions = |variant| Conditions::of(size as u64 * 3 + variant);
        let basic = Job::new(size, conditions(0), &[("coll", "basic")]);
        for job in [
            basic,
            Job::new(size, conditions(1), &[]),
            Job::oversubscribed(size, conditions(2), &[]),
        ] {
            let cases = cases(size, size as u64, if size <= 5 { 8 } else { 1 });
            job.run(async |rank| one_by_one(&rank.world, &cases).await);
        }
    }
}

#[test]
fn more_ranks_than_a_window_holds() {
    let cases = cases(70, 3, 1).into_iter().map(|case| Case { words: 2, in_place: false, ..case });
    let cases: Vec<_> = cases.collect();
    let limits = convoy_core::btl::Limits { eager: 0, ..Conditions::IDEAL.limits };
    let job = Job::new(70, Conditions { limits, ..Conditions::of(7) }, &[("coll", "basic")]);
    job.run(async |rank| one_by_one(&rank.world, &cases).await);
}

#[test]
fn intercommunicators_agree_with_the_model() {
    for (seed, (low, high)) in
        [(1, 1), (1, 4), (2, 2), (3, 2), (5, 8), (7, 1), (40, 3)].into_iter().enumerate()
    {
        let mut cases = cases(low + high, seed as u64, 6);
        cases.retain(|case| !matches!(case.collective, Collective::Scan | Collective::Exscan));
        Job::new(low + high, Conditions::of(seed as u64), &[]).run(async |rank| {
            let groups = [Group::range(Peer(0), low), Group::range(Peer(low as u32), high)];
            let [mut ours, mut theirs] = groups.map(Rc::new);
            if rank.number() >= low {
                (ours, theirs) = (theirs, ours);
            }
            let place = ours.rank_of(Peer(rank.number() as u32)).unwrap();
            let spec = CommSpec { remote: Some(theirs), ..CommSpec::new(ours, place) };
            one_by_one(&rank.comm(0, spec), &cases).await;
        });
    }
}

#[test]
fn many_are_in_flight_at_once_and_end_in_any_order() {
    for (seed, size) in (0..24).map(|seed| (seed, 1 + seed as usize % 12)) {
        let cases = cases(size, seed, 2);
        Job::new(size, Conditions::of(seed), &[]).run(async |rank| {
            let mut rng = Rng::with_seed(rank.number() as u64);
            let mut started = Vec::new();
            for &case in &cases {
                let (trial, call) = Trial::prepare(&rank.world, case);
                let task = rank.world.collective(Form::Nonblocking, &call).unwrap();
                started.push((trial, rank.engine().tasks().start(task)));
                rank.pause(rng.usize(..3)).await;
            }
            rng.shuffle(&mut started);
            for (trial, task) in started {
                rank.join(task).await.unwrap();
                trial.check();
            }
        });
    }
}

#[test]
fn persistent_ones_restart_in_an_order_of_each_ranks_own() {
    for (seed, size) in (0..18).map(|seed| (seed, 1 + seed as usize % 9)) {
        let cases = cases(size, seed, 1);
        Job::new(size, Conditions::of(seed), &[]).run(async |rank| {
            let mut rng = Rng::with_seed(rank.number() as u64);
            let prepared = cases.iter().map(|&case| Trial::prepare(&rank.world, case));
            let mut all: Vec<_> =
                prepared.map(|(it, call)| (it, rank.world.persistent(call))).collect();
            for _ in 0..3 {
                rng.shuffle(&mut all);
                let tasks =
                    all.iter().map(|(_, start)| rank.engine().tasks().start(start().unwrap()));
                for (task, (trial, _)) in tasks.collect::<Vec<_>>().into_iter().zip(&all) {
                    rank.join(task).await.unwrap();
                    trial.check();
                }
            }
        });
    }
}

#[test]
fn no_rank_leaves_a_barrier_early() {
    for (id, size) in [1, 3, 4, 6].into_iter().flat_map(|id| (2..=13).map(move |size| (id, size))) {
        let (job, _) = forcing(id, size, size as u64);
        for late in 0..size {
            let entered = Cell::new(0);
            job.run(async |rank| {
                rank.pause(if rank.number() == late { 200 } else { 0 }).await;
                entered.set(entered.get() + 1);
                rank.world.collective(Form::Nonblocking, &Call::Barrier).unwrap().await.unwrap();
                assert_eq!(entered.get(), size);
            });
        }
    }
}

#[test]
fn a_truncated_rank_gets_an_error_and_keeps_nobody_waiting() {
    Job::new(8, Conditions::of(5), &[("coll", "basic")]).run(async |rank| {
        let data = Buffer::copy_of(&vec![1; if rank.number() == 4 { 8 } else { 800 }]).unwrap();
        let call = Call::Bcast(Bcast { data, root: Root::Rank(0) });
        let result = rank.world.collective(Form::Blocking, &call).unwrap().await;
        let wanted = (rank.number() == 4).then_some(Class::Truncate);
        assert_eq!(result.err().map(|error| error.class()), wanted);
        one_by_one(&rank.world, &cases(8, 0, 1)).await;
    });
}

#[test]
fn neighbours_on_a_grid_get_the_blocks_that_face_them() {
    for (seed, dims) in [[1, 1], [2, 1], [2, 2], [3, 2], [4, 3]].into_iter().enumerate() {
        for periods in [[true, true], [false, true], [false, false]] {
            let size = (dims[0] * dims[1]) as usize;
            let grid = Rc::new(Topology::Cartesian(Cartesian::new(&dims, &periods, size).unwrap()));
            let job = Job::new(size, Conditions::of(seed as u64), &[]);
            job.run(async |rank| exchange_halos(rank, &grid).await);
        }
    }
}

async fn exchange_halos(rank: &Rank, grid: &Rc<Topology>) {
    const WORDS: usize = 20;
    let (me, mut rng) = (rank.number(), Rng::with_seed(rank.number() as u64));
    let comm = rank.comm(0, CommSpec { topology: Some(grid.clone()), ..rank.world.spec().clone() });
    let face = |owner, side| pattern([owner, side, 0], WORDS);
    let send = Memory::in_any_layout(&[0, 1, 2, 3].map(|side| face(me, side)).concat(), &mut rng);
    let blocks =
        |memory: &Memory| Blocks::Uniform { whole: memory.buffer.clone(), each: 8 * WORDS };
    for gathers in [true, false] {
        let halo = Memory::in_any_layout(&[BLANK; 4 * WORDS], &mut rng);
        let (send, receive) = (blocks(&send), blocks(&halo));
        let call = match gathers {
            true => Call::NeighborAllgather(Allgather { send: send.block(0), receive }),
            false => Call::NeighborAlltoall(Alltoall { send: Some(send), receive }),
        };
        comm.collective(Form::Blocking, &call).unwrap().await.unwrap();
        let wanted =
            grid.neighbours(me).sources.into_iter().enumerate().flat_map(|(side, source)| {
                source.map_or(vec![BLANK; WORDS], |it| face(it, if gathers { 0 } else { side ^ 1 }))
            });
        assert_eq!(halo.words(), wanted.collect::<Vec<_>>());
    }
}
