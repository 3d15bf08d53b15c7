//! `mpiexec --check`, and Valgrind.

use std::process::Command;

use crate::harness::{FABRICS, Job, Script};

#[track_caller]
fn finds(case: &str, ranks: usize, words: &[&str]) {
    let command = format!("mpiexec -n {ranks} --check ./mistakes {case}");
    Script::new(command).program("mistakes").run().ends(1, words);
}

#[test]
fn collectives_that_differ_are_named() {
    finds("kinds_differ", 2, &["rank 0", "rank 1", "MPI_Barrier", "MPI_Bcast (root 0, 4 bytes)"]);
    finds("roots_differ", 4, &["MPI_Bcast (root 0, 4 bytes)", "MPI_Bcast (root 1, 4 bytes)"]);
    finds("ops_differ", 3, &["MPI_Allreduce (MPI_SUM, 4 bytes)", "(MPI_MAX, 4 bytes)"]);
    finds("lengths_differ", 2, &["MPI_Ibcast (root 0, 4 bytes)", "(root 0, 8 bytes)"]);
    finds("one_rank_makes_a_communicator", 2, &["called MPI_Comm_dup", "called MPI_Finalize"]);
}

#[test]
fn a_short_block_is_an_error() {
    let script = Script::new("! mpiexec -n 2 --check ./mistakes a_block_is_short");
    let words = ["MPI_Gatherv", "rank 1 sent 4 bytes where this rank expects 8"];
    script.program("mistakes").run().ends(0, &words);
}

#[test]
fn misused_buffers_are_named() {
    finds("send_buffer_changes", 2, &["changed the send buffer of MPI_Isend to rank 1 (tag 7"]);
    finds("collective_buffer_changes", 2, &["rank 1", "changed the send buffer of MPI_Iallreduce"]);
    finds("receives_overlap", 2, &["MPI_Recv from rank 0 (tag 2", "MPI_Irecv from rank 0 (tag 1"]);
}

#[test]
fn leftovers_are_listed() {
    let leftovers = [
        "never completed the request of MPI_Irecv from any rank (tag 3",
        "never received a message from rank 0 (tag 4, 8 bytes, a communicator",
        "never received a message from rank 2 (tag 5, 4 bytes, MPI_COMM_WORLD)",
    ];
    finds("things_are_left", 3, &leftovers);
}

#[test]
fn a_correct_program_raises_nothing() {
    for ranks in [2, 5] {
        Job::new("mistakes", "none").ranks(ranks).mca("mpi_check", "1").passes_on_each_fabric();
    }
}

#[test]
fn a_correct_program_is_clean_under_valgrind() {
    require!(Command::new("valgrind").arg("--version").output().is_ok(), "valgrind is missing");
    for fabric in FABRICS {
        let valgrind = "valgrind -q --leak-check=full --error-exitcode=9";
        let command = format!("mpiexec -n 2 --mca btl self,{fabric} {valgrind} ./mistakes none");
        Script::new(command).program("mistakes").run().passes(2);
    }
}
