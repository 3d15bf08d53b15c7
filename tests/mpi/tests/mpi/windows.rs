//! Windows' hints, sizes, waits and memory.

use crate::harness::{Job, Script};

cases! { "window_waits":
    a_rank_that_polls_a_window_serves_others on 2,
    pollers_starve_nobody_of_a_lock on 6,
    a_reader_is_not_kept_behind_a_writer_for_ever on 4,
    readers_and_writers_exclude_each_other_in_two_threads on 4,
    an_origin_outside_mpi_holds_up_no_other on 3,
    an_epochs_memory_is_bounded_at_both_ends on 2,
}

cases! { "window_hints":
    a_window_keeps_allowed_hints_and_ignores_others on 2,
    allocated_memory_has_the_alignment_that_each_rank_asks_for on 3,
    a_shared_window_has_gaps_only_if_every_rank_allows_them on 3,
}

/// A job in which a rank that is outside MPI answers no access.
fn unattended(case: &str) -> Job {
    Job::new("window_waits", case).mca("mpi_window_thread", "0")
}

#[test]
fn no_access_waits_for_its_target() {
    unattended("no_access_waits_for_its_target").passes_on_each_fabric();
}

#[test]
fn waits_and_memory_are_bounded_without_the_thread_for_windows() {
    unattended("a_rank_that_polls_a_window_serves_others").passes_on_each_fabric();
    unattended("an_origin_outside_mpi_holds_up_no_other").ranks(3).passes_on_each_fabric();
    unattended("an_epochs_memory_is_bounded_at_both_ends").passes_on_each_fabric();
}

#[test]
fn a_lock_is_handed_over_before_its_holder_leaves_mpi() {
    Job::new("window_waits", "a_lock_is_handed_over_before_its_holder_leaves_mpi").passes();
}

/// More ranks than one socket can have unread messages for.
#[test]
fn every_rank_of_a_large_host_shares_a_window() {
    Job::new("window_waits", "every_rank_of_a_large_host_shares_a_window").ranks(300).passes();
}

#[test]
fn an_epoch_at_a_ranks_own_memory_is_bounded() {
    Job::new("window_waits", "an_epochs_memory_is_bounded_at_both_ends").ranks(1).passes();
}

/// The target then cannot fetch a long request's body by itself.
#[test]
fn an_origin_holds_up_no_other_without_single_copy() {
    let job = unattended("an_origin_outside_mpi_holds_up_no_other").ranks(3);
    job.mca("btl_sm_single_copy_mechanism", "none").mca("btl_sm_eager_limit", "4k").passes();
}

#[test]
fn private_memory_has_the_alignment_that_each_rank_asks_for() {
    let job =
        Job::new("window_hints", "allocated_memory_has_the_alignment_that_each_rank_asks_for");
    job.ranks(3).mca("osc", "^sm").passes();
}

#[test]
fn a_window_that_cannot_be_backed_is_refused_on_every_rank() {
    let overcommit = std::fs::read_to_string("/proc/sys/vm/overcommit_memory").unwrap();
    require!(overcommit.trim() != "1", "this host is set to grant any amount of memory");
    let script = "
        bytes=$((1024 * $(awk '/^(Mem|Swap)Total/ { sum += $2 } END { print sum }' /proc/meminfo)))
        for components in sm ^sm; do
            mpiexec -n 3 --mca osc $components ./window_hints a_window_that_cannot_be_backed_is_refused_on_every_rank $bytes
        done";
    Script::new(script).program("window_hints").run().passes(6);
}

#[test]
fn a_rank_that_stops_inside_an_accumulate_is_named_and_awaited() {
    let script = "
        mpiexec -n 2 ./window_waits a_holder_of_the_accumulate_lock_is_named stop 2>log &
        until grep -qs 'rank 0 .* has waited 5 s for rank 1 .* process [0-9]' log; do kill -0 $!; sleep 0.1; done
        touch 'go on'
        wait $!";
    Script::new(script).program("window_waits").run().passes(2);
}

/// The shell outlives the rank, so that the launcher is not the first to notice.
#[test]
fn a_rank_that_ends_inside_an_accumulate_ends_the_job() {
    let rank = "./window_waits a_holder_of_the_accumulate_lock_is_named end && sleep 100";
    Script::new(format!("! mpiexec -n 2 sh -c '{rank}'"))
        .program("window_waits")
        .run()
        .ends(0, &["rank 1", "ended in the middle of an access to a window"]);
}

#[test]
fn a_deadlock_names_the_holder_of_a_lock() {
    let job = Job::new("window_waits", "a_deadlock_names_the_holder_of_a_lock").ranks(3);
    job.run().ends(35, &["in MPI_Win_lock", "waiting for rank 2 on a window"]);
}

#[test]
fn segments_that_differ_are_gathered_or_asked_for() {
    let case = "sizes_and_displacement_units_may_differ_between_ranks";
    Job::new("windows", case).ranks(4).passes_on_each_fabric();
    let job = Job::new("windows", &format!("{case} on_demand")).ranks(4);
    job.mca("osc_pt2pt_gather_limit", "0").passes_on_each_fabric();
}

/// Only `sm` lets `MPI_Win_shared_query` reach another rank's memory.
#[test]
fn the_osc_parameter_and_the_priorities_select_a_component() {
    let script = "
        uses() { component=$1; shift; mpiexec -n 2 \"$@\" ./window_hints an_allocated_window_uses $component; }
        uses sm
        uses sm --mca osc ucx
        uses sm --mca osc ^pt2pt
        uses pt2pt --mca osc ^sm
        uses pt2pt --mca osc rdma
        uses pt2pt --mca osc_sm_priority 5
        uses pt2pt --mca osc_pt2pt_priority 200";
    Script::new(script).program("window_hints").run().passes(14);
}
