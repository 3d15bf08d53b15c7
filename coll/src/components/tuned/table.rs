//! Every algorithm that `tuned` can run, with the ids and names that select it in Open MPI.
//!
//! A collective begins with its name and its id in a classic rules file. Each row then has an
//! algorithm's own name, its ids and names in Open MPI, any condition on the call, and its task.

use convoy_core::coll::{Bcast, Call, Collective, Reduce, Team};
use convoy_core::mca::{Enumeration, Kind, Parameter, Pvar, PvarClass};
use convoy_core::task::Task;

use super::catalog::{Algorithm, Catalog, catalogs, parameter};
use crate::algorithms::Branching::{Binary, Chains, Flat, Knomial};
use crate::algorithms::*;
use crate::parts::root_rank;

const BINOMIAL: Branching = Branching::BINOMIAL;

catalogs! { |team, options|
    "allgather" 0 Allgather, Call::Allgather(call) => {
        "linear" [1 "linear"] => team.run(call, allgather::linear),
        "bruck" [2 "bruck", 7 "sparbit"] => team.run(call, allgather::bruck),
        "recursive_doubling" [3 "recursive_doubling"] => team.run(call, allgather::recursive_doubling),
        "ring" [4 "ring", 5 "neighbor"] => team.run(call, allgather::ring),
        "direct" [6 "two_proc", 8 "direct_messaging"] => team.run(call, allgather::direct),
        "segmented_ring" [9 "segmented_ring"] => team.run(call, async move |team, call| {
            allgather::segmented_ring(team, call, options.segment_size_or_default()).await
        }),
    }
    "allgatherv" 1 Allgatherv, Call::Allgatherv(call) => {
        "linear" [1 "default"] => team.run(call, allgather::linear),
        "bruck" [2 "bruck", 6 "sparbit"] => team.run(call, allgather::bruck),
        "ring" [3 "ring", 4 "neighbor"] => team.run(call, allgather::ring),
        "direct" [5 "two_proc", 7 "direct_messaging"] => team.run(call, allgather::direct),
        "segmented_ring" [9 "segmented_ring"] => team.run(call, async move |team, call| {
            allgather::segmented_ring(team, call, options.segment_size_or_default()).await
        }),
    }
    "allreduce" 2 Allreduce, Call::Allreduce(call) => {
        "linear" [1 "basic_linear"] =>
            team.run(call, async |team, call| allreduce::tree(team, call, Flat).await),
        "binomial" [2 "nonoverlapping"] =>
            team.run(call, async |team, call| allreduce::tree(team, call, BINOMIAL).await),
        "recursive_doubling" [3 "recursive_doubling"] => team.run(call, allreduce::recursive_doubling),
        "ring" [4 "ring"] if call.reducer.commutes() => team.run(call, allreduce::ring),
        "segmented_ring" [5 "segmented_ring"] if call.reducer.commutes() =>
            team.run(call, async move |team, call| {
                allreduce::segmented_ring(team, call, options.segment_size_or_default()).await
            }),
        "rabenseifner" [6 "rabenseifner"] => team.run(call, allreduce::rabenseifner),
    }
    "alltoall" 3 Alltoall, Call::Alltoall(call) => {
        "linear" [1 "linear", 4 "linear_sync", 5 "two_proc"] => team.run(call, alltoall::linear),
        "pairwise" [2 "pairwise"] => team.run(call, alltoall::pairwise),
        "bruck" [3 "modified_bruck"] => team.run(call, alltoall::bruck),
    }
    "alltoallv" 4 Alltoallv, Call::Alltoallv(call) => {
        "linear" [1 "basic_linear"] => team.run(call, alltoall::linear),
        "pairwise" [2 "pairwise"] => team.run(call, alltoall::pairwise),
    }
    "barrier" 6 Barrier, Call::Barrier => {
        "linear" [1 "linear"] => team.task(async |team| barrier::tree(team, Flat).await),
        "dissemination" [2 "double_ring", 4 "bruck", 5 "two_proc", 7 "dissemination"] =>
            team.task(barrier::dissemination),
        "recursive_doubling" [3 "recursive_doubling"] => team.task(barrier::recursive_doubling),
        "tree" [6 "tree"] => team.task(async |team| barrier::tree(team, BINOMIAL).await),
    }
    "bcast" 7 Bcast, Call::Bcast(call) => {
        "linear" [1 "basic_linear"] => bcast_down(team, call, Flat, options.segment_size),
        "chain" [2 "chain"] =>
            bcast_down(team, call, Chains(options.fanout_or_default()), options.segment_size),
        "pipeline" [3 "pipeline"] =>
            bcast_down(team, call, Chains(1), options.segment_size_or_default()),
        "binary" [4 "split_binary_tree", 5 "binary_tree"] =>
            bcast_down(team, call, Binary, options.segment_size),
        "binomial" [6 "binomial"] => bcast_down(team, call, BINOMIAL, options.segment_size),
        "knomial" [7 "knomial"] =>
            bcast_down(team, call, Knomial(options.fanout_or_default()), options.segment_size),
        "scatter_allgather" [8 "scatter_allgather", 9 "scatter_allgather_ring"] =>
            team.run(call, async |team, call| {
                bcast::scatter_allgather(team, &call.data, root_rank(call.root)).await
            }),
    }
    "exscan" 8 Exscan, Call::Exscan(call) => {
        "linear" [1 "linear"] => team.run(call, scan::exclusive_linear),
        "recursive_doubling" [2 "recursive_doubling"] => team.run(call, scan::exclusive_recursive_doubling),
    }
    "gather" 9 Gather, Call::Gather(call) => {
        "linear" [1 "basic_linear", 3 "linear_sync"] => team.run(call, gather::linear),
        "binomial" [2 "binomial"] => team.run(call, gather::binomial),
    }
    "reduce" 11 Reduce, Call::Reduce(call) => {
        "linear" [1 "linear"] => reduce_up(team, call, Flat, options.segment_size),
        "chain" [2 "chain"] =>
            reduce_up(team, call, Chains(options.fanout_or_default()), options.segment_size),
        "pipeline" [3 "pipeline"] =>
            reduce_up(team, call, Chains(1), options.segment_size_or_default()),
        "binary" [4 "binary", 6 "in-order_binary"] =>
            reduce_up(team, call, Binary, options.segment_size),
        "binomial" [5 "binomial"] => reduce_up(team, call, BINOMIAL, options.segment_size),
        "rabenseifner" [7 "rabenseifner"] => team.run(call, reduce::rabenseifner),
        "knomial" [8 "knomial"] =>
            reduce_up(team, call, Knomial(options.fanout_or_default()), options.segment_size),
    }
    "reduce_scatter" 12 ReduceScatter, Call::ReduceScatter(call) => {
        "through_root" [1 "non-overlapping"] => team.run(call, reduce_scatter::through_root),
        "butterfly" [2 "recursive_halving", 4 "butterfly"] => team.run(call, reduce_scatter::butterfly),
        "pairwise" [3 "ring"] if call.reducer.commutes() => team.run(call, reduce_scatter::pairwise),
        "segmented_ring" [6 "segmented_ring"] if call.reducer.commutes() =>
            team.run(call, async move |team, call| {
                reduce_scatter::segmented_ring(team, call, options.segment_size_or_default()).await
            }),
    }
    "reduce_scatter_block" 13 ReduceScatterBlock, Call::ReduceScatterBlock(call) => {
        "through_root" [1 "basic_linear"] => team.run(call, reduce_scatter::through_root),
        "butterfly" [2 "recursive_doubling", 3 "recursive_halving", 4 "butterfly"] =>
            team.run(call, reduce_scatter::butterfly),
        "pairwise" [5 "pairwise"] if call.reducer.commutes() => team.run(call, reduce_scatter::pairwise),
        "segmented_ring" [6 "segmented_ring"] if call.reducer.commutes() =>
            team.run(call, async move |team, call| {
                reduce_scatter::segmented_ring(team, call, options.segment_size_or_default()).await
            }),
    }
    "scan" 14 Scan, Call::Scan(call) => {
        "linear" [1 "linear"] => team.run(call, scan::linear),
        "recursive_doubling" [2 "recursive_doubling"] => team.run(call, scan::recursive_doubling),
    }
    "scatter" 15 Scatter, Call::Scatter(call) => {
        "linear" [1 "basic_linear", 3 "linear_nb"] => team.run(call, scatter::linear),
        "binomial" [2 "binomial"] => team.run(call, scatter::binomial),
    }
}

fn bcast_down(team: Team, call: &Bcast, branching: Branching, segment_size: usize) -> Task {
    team.run(call, async move |team, call| {
        bcast::tree(team, &call.data, root_rank(call.root), branching, segment_size).await
    })
}

fn reduce_up(team: Team, call: &Reduce, branching: Branching, segment_size: usize) -> Task {
    team.run(call, async move |team, call| reduce::tree(team, call, branching, segment_size).await)
}
