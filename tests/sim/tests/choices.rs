//! Compares the built-in choice of algorithms with all others, by the simulator's clock.

use convoy_coll::{Network, tuned_algorithms};
use convoy_core::buffer::Buffer;
use convoy_core::coll::{
    Allgather, Allreduce, Alltoall, Bcast, Blocks, Call, Collective, Gather, Reduce, ReduceScatter,
    Root, Scatter,
};
use convoy_core::datatype::{Datatype, Primitive};
use convoy_core::op::{Builtin, Op};
use convoy_sim::TimedJob;

const COLLECTIVES: [Collective; 9] = {
    use Collective::*;
    [Barrier, Bcast, Reduce, Allreduce, ReduceScatterBlock, Allgather, Alltoall, Gather, Scatter]
};
const NETWORKS: [(&str, Network); 2] =
    [("ethernet", Network::ETHERNET), ("infiniband", Network::INFINIBAND)];
/// The built-in choice may take this many hundredths of the best algorithm's time.
const MOST_PERCENT: u64 = 120;

#[derive(Clone, Copy)]
struct Sample {
    network: Network,
    hosts: usize,
    ranks_per_host: usize,
    collective: Collective,
    /// The whole vector, which is all the blocks of a collective that has one for each rank.
    bytes: usize,
}

impl Sample {
    fn time(self, parameters: &[(&str, &str)], limit: u64) -> Option<(u64, String)> {
        let parameters =
            [parameters, &[("coll_sm_setup_after", "0"), ("pml_unexpected_limit", "1024g")]]
                .concat();
        let (job, call) = (
            TimedJob::new(self.hosts, self.ranks_per_host, self.network, &parameters),
            self.call(),
        );
        if self.ranks_per_host > 1 {
            job.time(|_| Call::Barrier, u64::MAX);
        }
        Some((job.time(|_| call.clone(), limit)?, job.algorithms_used().join("+")))
    }

    /// Makes a call that all ranks can share, since its data means nothing.
    fn call(self) -> Call {
        let (ranks, root) = (self.hosts * self.ranks_per_host, Root::Rank(0));
        let each = (self.bytes / ranks).max(8) / 8 * 8;
        let vector = || Buffer::scratch(self.bytes).unwrap();
        let block = || Buffer::scratch(each).unwrap();
        let whole = || Buffer::scratch(each * ranks).unwrap();
        let blocks = || Blocks::Uniform { whole: whole(), each };
        let reducer =
            Op::builtin(Builtin::Bor).reducer(&Datatype::primitive(Primitive::Uint64)).unwrap();
        match self.collective {
            Collective::Bcast => Call::Bcast(Bcast { data: vector(), root }),
            Collective::Reduce => {
                Call::Reduce(Reduce { send: vector(), receive: vector(), reducer, root })
            }
            Collective::Allreduce => {
                Call::Allreduce(Allreduce { send: vector(), receive: vector(), reducer })
            }
            Collective::ReduceScatterBlock => {
                let ends = (1..=ranks).map(|rank| rank * each).collect();
                Call::ReduceScatterBlock(ReduceScatter {
                    send: whole(),
                    receive: block(),
                    ends,
                    reducer,
                })
            }
            Collective::Allgather => {
                Call::Allgather(Allgather { send: block(), receive: blocks() })
            }
            Collective::Alltoall => {
                Call::Alltoall(Alltoall { send: Some(blocks()), receive: blocks() })
            }
            Collective::Gather => Call::Gather(Gather { send: block(), receive: blocks(), root }),
            Collective::Scatter => {
                Call::Scatter(Scatter { send: blocks(), receive: block(), root })
            }
            _ => Call::Barrier,
        }
    }

    /// Returns the time of the built-in choice, and that of the best algorithm, and what both ran.
    fn compare(self) -> (u64, u64, String) {
        let (built_in, chosen) = self.time(&[], u64::MAX).unwrap();
        let (mut best, mut best_name) = (built_in, "built-in".to_owned());
        let key = format!("coll_tuned_{}_algorithm", self.collective.name());
        let (segment_key, fanout_key) =
            (format!("{key}_segmentsize"), format!("{key}_tree_fanout"));
        for algorithm in tuned_algorithms(self.collective) {
            let is_tree = matches!(self.collective, Collective::Bcast | Collective::Reduce);
            let has_segments = algorithm == "segmented_ring"
                || (is_tree && !algorithm.contains("gather") && algorithm != "rabenseifner");
            let segments = [0, 8 << 10, 32 << 10, 256 << 10]
                .into_iter()
                .filter(|&size| size == 0 || (has_segments && size < self.bytes));
            let fanouts = if ["knomial", "chain"].contains(&algorithm) {
                &["2", "4", "8"][..]
            } else {
                &["0"]
            };
            for (segment, fanout) in
                segments.flat_map(|size| fanouts.iter().map(move |it| (size.to_string(), it)))
            {
                // The forced algorithm serves all ranks, or only the levels of han.
                for priority in ["38", "-1"].into_iter().take(self.ranks_per_host) {
                    let forced = [
                        (&*key, algorithm),
                        (&segment_key, &segment),
                        (&fanout_key, fanout),
                        ("coll_tuned_dynamic_rules_priority", priority),
                    ];
                    if let Some((time, _)) =
                        self.time(&forced, best).filter(|(time, _)| *time < best)
                    {
                        (best, best_name) =
                            (time, format!("{algorithm} {segment} {fanout} {priority}"));
                    }
                }
            }
        }
        (built_in, best, format!("{best_name}, by {chosen}"))
    }
}

/// Prints each sample's ratio, and fails if any is too high.
fn check(shapes: &[(usize, usize)], sizes: &[usize]) {
    let (mut count, mut misses) = (0, 0);
    for ((name, network), &(hosts, ranks_per_host)) in
        NETWORKS.into_iter().flat_map(|it| shapes.iter().map(move |shape| (it, shape)))
    {
        for collective in COLLECTIVES {
            let sizes = if collective == Collective::Barrier { &sizes[..1] } else { sizes };
            // The ranks' scratch memory together must fit in a workstation.
            for &bytes in sizes.iter().filter(|&bytes| bytes * hosts * ranks_per_host <= 1 << 30) {
                let (built_in, best, best_name) =
                    Sample { network, hosts, ranks_per_host, collective, bytes }.compare();
                let percent = 100 * built_in / best;
                println!(
                    "{name} {hosts}x{ranks_per_host} {} {bytes}: {built_in} ns, {percent}% of {best_name}",
                    collective.name()
                );
                (count, misses) = (count + 1, misses + usize::from(percent > MOST_PERCENT));
            }
        }
    }
    assert_eq!(misses, 0, "of {count}");
}

#[test]
fn on_a_few_hosts_the_built_in_choice_is_near_the_best() {
    check(&[(3, 1), (6, 1), (16, 1)], &[8, 20 << 10, 1 << 20]);
}

#[test]
#[ignore = "takes minutes; `make check-model` runs it"]
fn on_up_to_1024_hosts_the_built_in_choice_is_near_the_best() {
    let shapes = [(2, 1), (3, 1), (8, 1), (24, 1), (100, 1), (1024, 1), (2, 128), (8, 32), (64, 8)];
    check(&shapes, &[8, 1 << 10, 20 << 10, 200 << 10, 4 << 20]);
}

/// The times that this prints are to be compared with those of `bench/compare hosts`.
#[test]
fn on_slow_links_long_collectives_take_little_more_than_the_links_need() {
    let network = Network { megabits_per_second: 200, ..Network::ETHERNET };
    for (collective, bytes, bytes_on_a_link) in [
        (Collective::Allreduce, 4 << 20, 7 << 20),
        (Collective::Allreduce, 64 << 10, 112 << 10),
        (Collective::Bcast, 1 << 20, 1 << 20),
        (Collective::ReduceScatterBlock, 4 << 20, 7 << 19),
        (Collective::Allgather, 256 << 10, 224 << 10),
        (Collective::Alltoall, 16 << 10, 28 << 10),
        (Collective::Alltoall, 4 << 20, 7 << 20),
    ] {
        let (time, _) = Sample { network, hosts: 8, ranks_per_host: 2, collective, bytes }
            .time(&[], u64::MAX)
            .unwrap();
        let least = network.time_on_link(bytes_on_a_link);
        println!(
            "{} {bytes}: {} µs, and the links need {}",
            collective.name(),
            time / 1000,
            least / 1000
        );
        assert!((least..least * 13 / 10).contains(&time));
    }
}
