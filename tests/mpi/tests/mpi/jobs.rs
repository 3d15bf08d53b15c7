//! How jobs of real MPI programs start and end.

use crate::harness::{FABRICS, Job, Script};

#[test]
fn a_program_with_no_launcher_is_a_job_of_one() {
    Script::new("./jobs exchange 1").program("jobs").run().passes(1);
}

#[test]
fn an_exit_status_is_never_lost() {
    for fabric in FABRICS {
        let script = format!(
            "for _ in {{1..100}}; do
                mpiexec --mca btl self,{fabric} -n 2 ./jobs exit_at_once 2>>complaints || echo $?
            done"
        );
        Script::new(script).program("jobs").run().prints(&"3\n".repeat(100));
    }
}

#[test]
fn an_abort_keeps_its_status_and_last_words() {
    for fabric in FABRICS {
        let outcome = Job::new("jobs", "last_words").over(fabric).run();
        outcome.ends(42, &["famous last words\n", "rank 1", "MPI_Abort"]);
    }
}

#[test]
fn death_by_a_signal_is_128_more_than_its_number() {
    for fabric in FABRICS {
        for signal in [9, 11, 15] {
            let job = Job::new("jobs", &format!("die_by_signal {signal}")).over(fabric);
            job.run().ends(128 + signal, &["rank 1", &format!("signal {signal}")]);
        }
    }
}

#[test]
fn a_rank_may_start_a_job_of_its_own() {
    for fabric in FABRICS {
        let job = Job::new("jobs", "run_a_command 'mpiexec -n 3 ./jobs exchange 3'");
        job.over(fabric).run().passes(2 + 3);
    }
}
