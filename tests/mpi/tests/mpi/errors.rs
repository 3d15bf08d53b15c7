//! Mistakes get errors that name them.

use crate::harness::{Job, Script};

const MPI_ERR_RANK: i32 = 6;
const MPI_ERR_OTHER: i32 = 16;

cases! { "errors":
    ibarrier_reports_a_bad_communicator_to_the_handler on 2,
    op_free_and_is_thread_main_refuse_bad_arguments on 1,
    bad_handles on 2,
    a_completed_request_cannot_be_waited_for_again on 1,
    messages_name_the_cause on 2,
    contents_that_do_not_fit_keep_no_datatype_alive on 1,
    arguments_are_checked on 1,
    some_calls_work_at_any_time on 2,
}

#[test]
fn param_check_switches_off_all_but_the_checks_of_handles() {
    for case in ["arguments_are_not_checked", "bad_handles"] {
        Job::new("errors", case).mca("mpi_param_check", "0").passes();
    }
}

#[test]
fn a_fatal_error_names_the_rank_the_call_and_the_cause() {
    let complaints = ["rank 1", "MPI_Send failed with MPI_ERR_RANK", "17"];
    Job::new("errors", "fatal_error").run().ends(MPI_ERR_RANK, &complaints);
}

#[test]
fn calls_outside_init_and_finalize_say_so() {
    for (case, complaint) in [
        ("before_init", "MPI_Barrier: called before MPI_Init"),
        ("after_finalize", "MPI_Comm_rank: called after MPI_Finalize"),
        ("init_after_finalize", "cannot be initialised again"),
    ] {
        Job::new("errors", case).run().ends(MPI_ERR_OTHER, &[complaint]);
        let alone = Script::new(format!("./errors {case}")).program("errors");
        alone.run().ends(MPI_ERR_OTHER, &[complaint]);
    }
}

#[test]
fn cxx_programs_may_throw_from_a_handler() {
    Job::new("throwing", "").passes();
}
