//! OpenSHMEM programs at run time.

use crate::harness::{FABRICS, Job, Script};

/// On one host the PEs map each other's memory whatever the BTL, unless `osc` leaves out `sm`.
fn passes_by_each_path(job: &Job) {
    job.passes();
    job.mca("oshmem_share_static_data", "never").passes();
    job.mca("osc", "^sm").passes_on_each_fabric();
}

/// Declares a module with a test for each case, which must pass by each path, and with one that runs
/// them all where some PEs share a host and others do not.
macro_rules! access_cases {
    ($module:ident $program:literal: $($case:ident on $($ranks:literal)&+,)+) => {
        mod $module {
            use super::*;
            $(
                #[test]
                fn $case() {
                    for ranks in [$($ranks),+] {
                        passes_by_each_path(&Job::new($program, stringify!($case)).ranks(ranks));
                    }
                }
            )+

            #[test]
            fn on_two_hosts() {
                pass_on_two_hosts($program, &[$(stringify!($case)),+]);
            }
        }
    };
}

/// The PEs are dealt out in turn, so those of a host have no consecutive numbers.
fn pass_on_two_hosts(program: &'static str, cases: &[&str]) {
    require_root!("the test cluster");
    let launch = "oshrun --host node0:2,node1:2 --map-by node --bind-to none \
        --mca mpi_yield_when_idle 1";
    let script = String::from_iter(cases.iter().map(|it| format!("{launch} ./{program} {it}\n")));
    Script::new(script).program(program).run_on_cluster(2).passes(4 * cases.len());
}

access_cases! { memory "shmem_memory":
    blocks_are_symmetric_aligned_and_reused on 1 & 3,
    a_block_keeps_its_contents_when_it_grows_or_moves on 2,
    global_and_static_variables_are_symmetric on 1 & 3,
    a_thread_loses_no_store_while_the_library_starts on 2,
    a_child_of_fork_has_its_own_variables on 2,
    an_old_program_never_finalizes on 3,
}

access_cases! { access "shmem_access":
    every_type_is_put_and_got on 3,
    a_put_of_any_length_frees_its_source on 2,
    many_small_puts_all_arrive on 2,
    a_quiet_completes_a_lone_put_and_those_after_it on 3,
    strides_may_be_long_or_negative on 2,
    a_fence_orders_data_before_its_flag on 2,
    a_signal_follows_its_data on 2,
    every_atomic_gives_the_old_value on 2,
    atomics_from_near_and_far_lose_no_update on 3,
    each_comparison_holds_when_it_should on 1,
    waits_cover_all_any_or_some_of_an_array on 2,
    a_put_alone_ends_a_wait on 2,
    a_lock_excludes_and_completes_its_holders_puts on 4,
    threads_access_wait_and_lock_at_once on 2,
    a_target_that_only_computes_serves_every_access on 2,
    a_put_arrives_while_its_origin_only_computes on 2,
}

access_cases! { teams "shmem_teams":
    a_split_numbers_its_members on 5,
    a_context_numbers_pes_as_its_team_does on 3,
    collectives_move_data_in_any_team on 1 & 5,
    collectives_run_on_active_sets on 5,
}

cases! { "shmem_teams":
    a_split_that_makes_no_sense_fails on 2,
    a_grid_may_have_a_short_last_row on 5,
    contexts_run_out_and_come_back on 1,
    every_type_is_reduced on 3,
    a_long_reduction_works_in_place on 3,
}

access_cases! { mixed "shmem_mixed":
    mpi_works_after_shmem_init_alone on 2,
    each_library_advances_while_the_other_waits on 3,
    a_profiler_sees_only_the_programs_calls on 2,
}

#[test]
fn pointers_reach_the_memory_that_is_mapped() {
    let job = |counts| {
        Job::new("shmem_memory", &format!("pointers_reach_mapped_memory {counts}")).ranks(3)
    };
    job("3 3").passes_on_each_fabric();
    job("3 1").mca("oshmem_share_static_data", "never").passes();
    job("1 1").mca("osc", "^sm").passes();
    pass_on_two_hosts("shmem_memory", &["pointers_reach_mapped_memory 2 2"]);
}

fn with_memory_program(text: &str) -> Script {
    Script::new(text).program("shmem_memory")
}

#[test]
fn the_heap_has_the_size_that_is_asked_for() {
    for (launch, bytes) in [
        ("SHMEM_SYMMETRIC_SIZE=1.5M oshrun", 3 << 19),
        ("SMA_SYMMETRIC_SIZE=65536 oshrun", 1 << 16),
        ("SHMEM_SYMMETRIC_HEAP_SIZE=128k oshrun", 1 << 17),
        ("oshrun --mca oshmem_symmetric_size 1m", 1 << 20),
    ] {
        let text = format!("{launch} -n 2 ./shmem_memory a_full_heap_gives_null {bytes}");
        let outcome = with_memory_program(&text).run();
        outcome.ends(0, &["shmem_malloc: returns NULL", "raise SHMEM_SYMMETRIC_SIZE"]);
        assert_eq!(outcome.stdout, "passed\n".repeat(2));
    }
}

#[test]
fn a_heap_that_cannot_be_had_is_explained() {
    let run = |size| {
        let launch = "oshrun -n 2 ./shmem_memory the_library_describes_itself";
        with_memory_program(&format!("SHMEM_SYMMETRIC_SIZE={size} {launch}")).run()
    };
    run("lots").ends(1, &["SHMEM_SYMMETRIC_SIZE is \"lots\"; give a size"]);
    run("64T").ends(1, &["lower SHMEM_SYMMETRIC_SIZE"]);
}

#[test]
fn a_program_runs_without_a_launcher_and_prints_what_is_asked_for() {
    let text = "SHMEM_INFO=1 SHMEM_DEBUG=1 ./shmem_memory the_library_describes_itself";
    with_memory_program(text)
        .run()
        .ends(0, &["OpenSHMEM 1.5", "now 268435456 bytes", "PE 0: heap"]);
}

#[test]
fn a_global_exit_flushes_output_and_gives_the_job_its_status() {
    for status in [0, 7] {
        let job = Job::new("shmem_memory", &format!("one_pe_ends_the_job {status}"));
        let outcome = job.ranks(3).run();
        assert_eq!(outcome.ends(status, &[]).stdout.trim_end(), "unflushed");
    }
}

#[test]
fn the_libraries_start_and_end_in_any_order() {
    for steps in [
        "mpi shmem shmem mpi",
        "mpi shmem mpi shmem",
        "shmem mpi mpi shmem",
        "shmem mpi shmem mpi",
        "shmem shmem mpi mpi",
        "mpi shmem mpi",
    ] {
        let job = Job::new("shmem_mixed", &format!("the_libraries_start_and_end_in_order {steps}"));
        job.passes();
        job.mca("osc", "^sm").over("tcp").passes();
    }
}

/// The profiler traps in every function of MPI, under both its names.
#[test]
fn an_mpi_profiler_sees_no_inner_call() {
    let text = r#"nm -D --defined-only "$PREFIX/lib/libmpi_abi.so.1" |
            awk '$2 ~ /[TW]/ && $3 ~ /^P?MPI_/ { print "void " $3 "(void) __attribute__((alias(\"trap\")));" }
                END { print "static void trap(void) { __builtin_trap(); }" }' | cc -shared -fPIC -xc - -o traps.so
        run() { oshrun -n 2 --mca osc ^sm -x LD_PRELOAD="$PWD/traps.so" "$@"; }
        run ./shmem_teams collectives_move_data_in_any_team
        run ./shmem_access a_signal_follows_its_data
        if run ./shmem_mixed mpi_works_after_shmem_init_alone 2>/dev/null; then echo 'the traps are idle'; fi"#;
    let script = Script::new(text).program("shmem_teams").program("shmem_access");
    script.program("shmem_mixed").run().passes(4);
}

#[test]
fn each_mistake_is_named_with_its_routine() {
    for (mistake, message) in [
        ("before_init", "shmem_my_pe: called before shmem_init"),
        ("thread_level", "shmem_init_thread: 9 is no thread level"),
        ("after_mpi", "shmem_init: called after MPI_Finalize"),
        ("pe_too_high", "shmem_long_p: there is no PE 2; the job's PEs are 0 to 1"),
        ("pe_negative", "shmem_long_atomic_inc: there is no PE -1"),
        ("pe_outside_team", "shmem_ctx_long_g: there is no PE 2; those of the context's team"),
        ("not_symmetric", "is not symmetric; use memory from shmem_malloc"),
        ("past_the_heap", "go past the end of the symmetric heap"),
        ("stride_past_the_data", "go past the end of the program's global variables"),
        ("negative_count", "check for a negative count"),
        ("null_source", "shmem_long_put: the source is a null pointer"),
        ("misaligned", "is not a multiple of 8"),
        ("signal_op", "shmem_long_put_signal: sig_op must be"),
        ("comparison", "shmem_long_wait_until: 17 is no comparison"),
        ("wait_on_stack", "is not symmetric"),
        ("freed_twice", "has been freed already"),
        ("sizes_differ", "shmem_malloc: the block is not at the same place on all PEs"),
        ("lock_not_held", "shmem_clear_lock: this PE does not hold the lock"),
        ("lock_held", "shmem_set_lock: this PE holds the lock already"),
        ("root", "shmem_long_broadcast: the root is 2"),
        ("active_set", "logPE_stride 1 and PE_size 2 must lie in 0 to 1"),
        ("stale_team", "is not a team, or has been destroyed"),
        ("stale_context", "is not a context, or it or its team has been destroyed"),
        ("invalid_context", "shmem_ctx_long_p: the context is SHMEM_CTX_INVALID"),
        ("predefined_team", "shmem_team_destroy: the team is predefined"),
        ("after_finalize", "shmem_barrier_all: called after shmem_finalize"),
    ] {
        let job = Job::new("shmem_mistakes", &format!("make {mistake}"));
        job.run().ends(1, &[message]);
        job.mca("osc", "^sm").over("tcp").run().ends(1, &[message]);
    }
}

#[test]
fn a_deadlock_of_collectives_names_the_routines() {
    for fabric in FABRICS {
        let job = Job::new("shmem_mistakes", "make deadlock").over(fabric);
        job.run().ends(35, &["in shmem_barrier_all", "in shmem_team_sync"]);
    }
}
