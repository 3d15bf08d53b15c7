//! What the latency algorithms cost at scale, in calm conditions, where a step is a round.

use convoy_core::buffer::Buffer;
use convoy_core::coll::{Allreduce, Bcast, Call, Form, Root};
use convoy_core::datatype::{Datatype, Primitive};
use convoy_core::op::{Builtin, Op};
use convoy_sim::{Conditions, Job, Rank};

use crate::memory::{bytes_of, word_type, words_of};

const SIZE: u64 = 4096;

async fn run(rank: &Rank, call: Call) {
    rank.world.collective(Form::Blocking, &call).unwrap().await.unwrap();
}

#[test]
fn four_thousand_ranks_take_the_rounds_and_messages_that_theory_says() {
    let job = Job::new(SIZE as usize, Conditions::IDEAL, &[("coll_sm_priority", "-1")]);
    let mut before = 0;
    let mut messages = || {
        let now = job.counter("pml_messages_sent");
        now - std::mem::replace(&mut before, now)
    };
    let word = |rank: &Rank| Buffer::copy_of(&bytes_of(&[rank.number() as u64])).unwrap();

    let rounds = job.run(async |rank| run(rank, Call::Barrier).await);
    assert_eq!((rounds, messages()), (12, 12 * SIZE));

    // A tree of radix 4.
    let rounds = job.run(async |rank| {
        let data = word(rank);
        run(rank, Call::Bcast(Bcast { data: data.clone(), root: Root::Rank(1234) })).await;
        assert_eq!(words_of(&data), [1234]);
    });
    assert_eq!((rounds, messages()), (6, SIZE - 1));

    let rounds = job.run(async |rank| {
        let (sum, reducer) =
            (word(rank), Op::builtin(Builtin::Sum).reducer(&word_type(1)).unwrap());
        run(rank, Call::Allreduce(Allreduce { send: word(rank), receive: sum.clone(), reducer }))
            .await;
        assert_eq!(words_of(&sum), [SIZE * (SIZE - 1) / 2]);
    });
    assert_eq!((rounds, messages()), (12, 12 * SIZE));
}

#[test]
fn a_sum_that_depends_on_order_has_the_same_bits_on_every_rank_and_in_every_run() {
    for (id, size) in (1..=6).flat_map(|id| [3, 8, 13].map(|size| (id.to_string(), size))) {
        let first = std::cell::OnceCell::new();
        for seed in 0..4 {
            let job =
                Job::new(size, Conditions::of(seed), &[("coll_tuned_allreduce_algorithm", &id)]);
            job.run(async |rank| {
                let mut rng = fastrand::Rng::with_seed(rank.number() as u64);
                let terms =
                    [(); 50].map(|()| ((rng.f64() - 0.5) * 10f64.powi(rng.i32(0..9))).to_bits());
                let sum = Buffer::copy_of(&bytes_of(&terms)).unwrap();
                let double = Datatype::primitive(Primitive::Double);
                let reducer = Op::builtin(Builtin::Sum).reducer(&double).unwrap();
                let (send, receive) = (sum.clone(), sum.clone());
                run(rank, Call::Allreduce(Allreduce { send, receive, reducer })).await;
                assert_eq!(&words_of(&sum), first.get_or_init(|| words_of(&sum)));
            });
        }
    }
}
