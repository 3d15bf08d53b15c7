//! Chooses algorithms between hosts from a model of the network (Alexandrov and others, "LogGP:
//! Incorporating Long Messages into the LogP Model", 1995).
//!
//! Each rank has a host and a link to itself, and the switch is never the bottleneck. All times are
//! in nanoseconds. `make check-model` compares the choices with what the simulator times.

use convoy_core::coll::Collective;

use super::catalog::{Catalog, Options};
use super::rules::{Rule, Rules};
use super::table::CATALOGS;
use crate::algorithms::ring::SEGMENTS_IN_FLIGHT;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Network {
    pub latency: u64,
    /// The time that a rank takes to send a short message, or to receive it.
    pub overhead: u64,
    pub megabits_per_second: u64,
    /// A longer message first takes a round trip.
    pub eager_limit: u64,
}

/// The model is evaluated twice for each doubling of the size up to this, which then stands for all
/// longer messages.
const LARGEST_SIZE: u64 = 1 << 30;
/// A long message travels in frames of about this size, so its copy overlaps with its transfer.
const FRAME_BYTES: u64 = 32 << 10;

/// An algorithm with its options, and the time that it would take.
struct Candidate {
    name: &'static str,
    options: Options,
    time: u64,
}

impl Network {
    /// A core copies or reduces about this many bytes in a nanosecond.
    pub const BYTES_COPIED_PER_NANOSECOND: u64 = 10;
    /// TCP over 10 Gbit/s Ethernet.
    pub const ETHERNET: Self = Self {
        latency: 15_000,
        overhead: 4_000,
        megabits_per_second: 10_000,
        eager_limit: 256 << 10,
    };
    /// 200 Gbit/s InfiniBand.
    pub const INFINIBAND: Self =
        Self { latency: 1_000, overhead: 200, megabits_per_second: 200_000, eager_limit: 12 << 10 };

    /// Returns the rules for a communicator with one rank on each of `hosts`.
    pub(super) fn rules(self, hosts: usize) -> Rules {
        Rules::of(
            CATALOGS
                .iter()
                .map(|catalog| (catalog.collective, self.rules_for(catalog, hosts as u64))),
        )
    }

    fn rules_for(self, catalog: &Catalog, hosts: u64) -> Vec<Rule> {
        let reduces = catalog.collective.name().contains("reduce");
        let (costs, mut rules) = (Costs { network: self, p: hosts, reduces }, Vec::<Rule>::new());
        let sizes = (3..=LARGEST_SIZE.ilog2()).flat_map(|log2| [3 << log2 >> 2, 1 << log2]);
        for size in sizes {
            let candidates = costs.candidates(catalog.collective, size);
            let Some(Candidate { name, options, .. }) =
                candidates.into_iter().min_by_key(|it| it.time)
            else {
                break;
            };
            let algorithm_index = catalog.index_of_name(name);
            let end = if size == LARGEST_SIZE { usize::MAX } else { size as usize };
            match rules.last_mut() {
                Some(last)
                    if (last.algorithm_index, last.options) == (algorithm_index, options) =>
                {
                    last.message_sizes = *last.message_sizes.start()..=end;
                }
                last => {
                    let start = last.map_or(0, |last| last.message_sizes.end() + 1);
                    rules.push(Rule { message_sizes: start..=end, algorithm_index, options });
                }
            }
        }
        rules
    }

    pub fn time_on_link(self, bytes: u64) -> u64 {
        bytes * 8_000 / self.megabits_per_second
    }
}

impl Candidate {
    fn new(name: &'static str, time: u64) -> Self {
        Self { name, options: Options { fanout: 0, segment_size: 0 }, time }
    }

    fn with_fanout(self, fanout: u64) -> Self {
        Self { options: Options { fanout: fanout as usize, ..self.options }, ..self }
    }

    /// Finds the best size for the segments of `len` bytes. `time` gets their number and mean
    /// length.
    fn segmented(name: &'static str, len: u64, time: impl Fn(u64, u64) -> u64) -> Self {
        let time = |size: u64| time(len.div_ceil(size).max(1), len.min(size));
        let size = (12..=20).map(|log2| 1 << log2).min_by_key(|&size| time(size)).unwrap_or(len);
        Self { name, options: Options { fanout: 0, segment_size: size as usize }, time: time(size) }
    }
}

/// The times of the algorithms on `p` hosts. In them, `n` is the message size of the rules.
#[derive(Clone, Copy)]
struct Costs {
    network: Network,
    p: u64,
    /// Whether a rank reduces what it receives.
    reduces: bool,
}

impl Costs {
    fn candidates(self, collective: Collective, n: u64) -> Vec<Candidate> {
        let (p, block, new) = (self.p, n / self.p, Candidate::new);
        let (copying, copy) = (Self { reduces: false, ..self }, time_to_copy(n));
        // The ranks beyond a power of two each send a message to their proxies, and get one back.
        let (cube_rounds, extra) = (u64::from(p.ilog2()), u64::from(!p.is_power_of_two()));
        let proxy_exchange = extra * (self.message(n) + copying.message(n));
        let halving =
            |costs: Self| (1..=cube_rounds).map(|round| costs.message(n >> round)).sum::<u64>();
        let distances = || (0..p.next_power_of_two().ilog2()).map(|round| 1 << round);
        let doubling: u64 =
            distances().map(|it: u64| copying.message(block * it.min(p - it))).sum();
        let send_to_all = copying.message(block) + (p - 2) * copying.gap(block);
        let eager_copy = if block <= self.network.eager_limit { time_to_copy(block) } else { 0 };
        let on_core = (p - 1) * (2 * self.overhead(block) + eager_copy);
        let exchange_with_all = send_to_all.max(on_core);
        match collective {
            Collective::Barrier => vec![
                new("recursive_doubling", cube_rounds * self.message(0) + proxy_exchange),
                new("dissemination", distances().count() as u64 * self.message(0)),
                new("linear", 2 * self.knomial(0, p)),
            ],
            Collective::Bcast => {
                self.trees(n, new("scatter_allgather", doubling + (p - 1) * self.message(block)))
            }
            Collective::Reduce => self.trees(
                n,
                new("rabenseifner", halving(self) + halving(copying) + extra * self.message(n)),
            ),
            Collective::Allreduce => vec![
                new("recursive_doubling", cube_rounds * self.message(n) + proxy_exchange),
                new("rabenseifner", halving(self) + halving(copying) + proxy_exchange),
                new("linear", self.knomial(n, p) + copying.knomial(n, p)),
                Candidate::segmented("segmented_ring", block, |count, len| {
                    favoured(self.ring(count, len) + copying.ring(count, len))
                }),
            ],
            Collective::ReduceScatter | Collective::ReduceScatterBlock => vec![
                new(
                    "butterfly",
                    halving(self) + extra * self.message(n) + copying.message(block * (1 + extra)),
                ),
                new("through_root", self.knomial(n, 2) + send_to_all),
                Candidate::segmented("segmented_ring", block, |count, len| self.ring(count, len)),
            ],
            Collective::Allgather | Collective::Allgatherv => {
                let mut candidates = vec![
                    new("bruck", doubling + copy),
                    // Connections to many hosts are worth having only for a clear gain.
                    new("direct", exchange_with_all + exchange_with_all * p.min(64) / 512),
                    Candidate::segmented("segmented_ring", block, |count, len| {
                        self.ring(count, len)
                    }),
                ];
                let in_place = new(
                    "recursive_doubling",
                    halving(self) + extra * (self.message(block) + self.message(n)),
                );
                candidates.extend((collective == Collective::Allgather).then_some(in_place));
                candidates
            }
            Collective::Alltoall => {
                let moving = |bit: u64| p / (2 * bit) * bit + (p % (2 * bit)).saturating_sub(bit);
                let bruck: u64 = distances().map(|it| self.message(block * moving(it))).sum();
                vec![new("bruck", bruck + 2 * copy), new("linear", exchange_with_all)]
            }
            Collective::Gather | Collective::Scatter => {
                vec![new("linear", send_to_all), new("binomial", doubling + copy + copy / 2)]
            }
            _ => Vec::new(),
        }
    }

    /// Lists the trees of a broadcast or a reduction, and one `other` algorithm.
    fn trees(self, n: u64, other: Candidate) -> Vec<Candidate> {
        let p = self.p;
        let knomial = |radix| {
            let time = |count: u64, len| {
                let children_of_root: u64 = self.knomial_levels(radix).sum();
                let (first, gap) = (self.knomial(len, radix), self.gap(len));
                if self.reduces {
                    // The root hears from its leaves while its other children still gather.
                    let at_root = self.message(len) + (count * children_of_root - 1) * gap;
                    at_root.max(first + (count - 1) * (radix.min(p) - 1) * gap)
                } else {
                    first + (count - 1) * children_of_root * gap
                }
            };
            Candidate::segmented("knomial", n, time).with_fanout(radix)
        };
        // On the slowest path, a segment waits for so many of its siblings to be sent first.
        let pipelined = |name, depth: u64, siblings: u64, children: u64| {
            Candidate::segmented(name, n, |count, len| {
                let step = (children * self.gap(len)).max(self.gap_in_both_directions(len));
                let first = depth * self.message(len) + siblings * self.gap(len);
                first + (count - 1) * (step + self.handshake(len))
            })
        };
        let chains = |count: u64| {
            let length = (p - 1).div_ceil(count);
            let count = (p - 1).div_ceil(length);
            pipelined("chain", length, count - 1, count).with_fanout(count)
        };
        let binary_depth = u64::from(p.ilog2());
        let mut candidates = Vec::from_iter([2, 3, 4, 8, 16].map(knomial));
        candidates.extend([1, 2, 4].map(chains));
        candidates.extend([
            pipelined("binary", binary_depth, u64::from((p + 1).ilog2()) - 1, 2.min(p - 1)),
            other,
        ]);
        candidates
    }

    /// The time for `count` segments of each rank's to go around the ring.
    fn ring(self, count: u64, len: u64) -> u64 {
        let (gap, message) = (self.gap_in_both_directions(len), self.message(len));
        let together = count.min(SEGMENTS_IN_FLIGHT as u64);
        let step = message.max(together * gap + self.handshake(len));
        let once_around = (self.p - 2) * step + step.max(message + (together - 1) * gap);
        count * once_around / together
    }

    /// The time for a message to go down a k-nomial tree, or up it.
    fn knomial(self, n: u64, radix: u64) -> u64 {
        self.knomial_levels(radix)
            .map(|children| self.message(n) + (children - 1) * self.gap(n))
            .sum()
    }

    /// Returns how many children the root has at each level of a k-nomial tree.
    fn knomial_levels(self, radix: u64) -> impl Iterator<Item = u64> {
        let reached = std::iter::successors(Some(1), move |reached| Some(reached * radix));
        reached.take_while(move |&it| it < self.p).map(move |it| radix.min(self.p.div_ceil(it)) - 1)
    }

    /// The time from the start of a send to the end of its receive.
    fn message(self, bytes: u64) -> u64 {
        let Network { latency, overhead, .. } = self.network;
        let (on_link, reducing) = (self.network.time_on_link(bytes), self.reducing(bytes));
        let not_overlapped = on_link.min(reducing) * bytes.min(FRAME_BYTES) / bytes.max(1);
        self.handshake(bytes) + latency + 2 * overhead + on_link.max(reducing) + not_overlapped
    }

    /// The round trip before a long message. It waits behind any data on the link, so it overlaps
    /// with no earlier segment.
    fn handshake(self, bytes: u64) -> u64 {
        let Network { latency, overhead, eager_limit, .. } = self.network;
        if bytes > eager_limit { 2 * (latency + 2 * overhead) } else { 0 }
    }

    /// The time from one of a rank's messages to its next.
    fn gap(self, bytes: u64) -> u64 {
        self.network.time_on_link(bytes).max(self.overhead(bytes) + self.reducing(bytes))
    }

    /// The same for a rank that both sends and receives.
    fn gap_in_both_directions(self, bytes: u64) -> u64 {
        self.network.time_on_link(bytes).max(2 * self.overhead(bytes) + self.reducing(bytes))
    }

    fn overhead(self, bytes: u64) -> u64 {
        let handshake = if bytes > self.network.eager_limit { 2 } else { 0 };
        (handshake + bytes.div_ceil(FRAME_BYTES).max(1)) * self.network.overhead
    }

    fn reducing(self, bytes: u64) -> u64 {
        if self.reduces { time_to_copy(bytes) } else { 0 }
    }
}

/// Counts an allreduce around a ring a tenth short. It uses one connection to one neighbour, and so
/// keeps nearer to the model on a real network than recursive halving does.
fn favoured(time: u64) -> u64 {
    time * 9 / 10
}

fn time_to_copy(bytes: u64) -> u64 {
    bytes / Network::BYTES_COPIED_PER_NANOSECOND
}
