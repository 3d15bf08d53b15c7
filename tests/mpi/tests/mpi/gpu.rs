//! Buffers in a GPU's memory. The tests use this host's GPU if it has one, and otherwise the stand-ins
//! of `tests/gpu/stand-in`. Those that need a driver to fail always use a stand-in.

use std::process::Command;
use std::sync::LazyLock;

use crate::fortran::{self, NO_FORTRAN, has_fortran};
use crate::harness::{Outcome, Script};

const VENDORS: [&str; 2] = ["cuda", "rocm"];
/// A block of one int, one that is eager, one just past that, and one of several staging buffers.
const EVERY_CALL: &str =
    "--mca accelerator_staging_size 16k ./gpu_calls every_call 1 300 1100 20000";

/// Returns the lines of a script that make its jobs use a stand-in.
pub fn stand_in(vendor: &str) -> String {
    static FOLDER: LazyLock<&str> = LazyLock::new(|| {
        let folder = concat!(env!("CARGO_TARGET_TMPDIR"), "/stand-in-gpus");
        let build = concat!(env!("CARGO_MANIFEST_DIR"), "/../gpu/stand-in/build");
        Outcome::of(Command::new(build).arg(folder)).prints("");
        folder
    });
    format!("export GPU_VENDOR={vendor} LD_LIBRARY_PATH='{}/{vendor}'\n", *FOLDER)
}

/// Returns such lines for each driver to test.
fn drivers() -> Vec<String> {
    static LISTED: LazyLock<String> =
        LazyLock::new(|| Script::new("convoy info --gpus").run().output().into());
    match VENDORS.into_iter().find(|vendor| LISTED.contains(&format!("\n  {vendor} "))) {
        Some(vendor) => vec![format!("export GPU_VENDOR={vendor}\n")],
        None => VENDORS.map(stand_in).into(),
    }
}

fn script(driver: &str, text: &str) -> Script {
    Script::new(format!("{driver}{text}")).program("gpu").program("gpu_calls")
}

#[track_caller]
fn passes_on_each_driver(ranks: usize, arguments: &str) {
    for driver in drivers() {
        script(&driver, &format!("mpiexec -n {ranks} {arguments}")).run().passes(ranks);
    }
}

#[track_caller]
fn passes_on_one_driver(ranks: usize, arguments: &str) {
    script(&drivers()[0], &format!("mpiexec -n {ranks} {arguments}")).run().passes(ranks);
}

fn on_stand_in(text: &str) -> Outcome {
    script(&stand_in("cuda"), text).run()
}

macro_rules! on_each_driver {
    ($($case:ident)+) => {$(
        #[test]
        fn $case() {
            passes_on_each_driver(2, concat!("./gpu ", stringify!($case)));
        }
    )+};
}

on_each_driver! {
    a_driver_may_be_loaded_late
    a_driver_may_be_loaded_first
    a_recycled_address_is_a_new_buffer
    a_strided_type_takes_few_copies
    buffers_may_be_on_a_gpu_that_is_not_current
    threads_share_the_gpus
    a_send_can_be_cancelled
    a_context_may_be_destroyed
    blocks_may_adjoin_in_different_allocations
}

#[test]
fn every_call_within_a_host() {
    passes_on_each_driver(3, EVERY_CALL);
}

#[test]
fn every_call_through_pinned_memory() {
    passes_on_one_driver(2, &format!("--mca accelerator_ipc 0 {EVERY_CALL}"));
}

#[test]
fn every_call_with_nothing_cached() {
    passes_on_one_driver(2, "--mca accelerator_scratch_cache_size 0 ./gpu_calls every_call 1100");
}

#[test]
fn every_call_between_hosts() {
    let hosts = "--host node0:2,node1:2 --bind-to none -x GPU_VENDOR";
    let text = format!("mpiexec {hosts} ${{LD_LIBRARY_PATH+-x LD_LIBRARY_PATH}} {EVERY_CALL}");
    require_root!("the test cluster");
    script(&drivers()[0], &text).run_on_cluster(2).passes(4);
}

#[test]
fn every_call_with_each_collective_algorithm() {
    let text = r#"for number in {1..9}; do
            forced=$(convoy info --markdown | sed -n "s/^| .\(coll_tuned_[a-z_]*_algorithm\). .*($number).*/--mca \1 $number/p")
            mpiexec -n 4 --mca coll ^sm ${forced:?} ./gpu_calls every_call 1100
        done"#;
    script(&drivers()[0], text).run().passes(9 * 4);
}

#[test]
fn every_call_under_the_checker_and_the_profiler() {
    let text = "mpiexec -n 2 --check --profile job.html ./gpu_calls every_call 1100 2>log | grep -c passed";
    script(&drivers()[0], text).run().prints("2\n");
}

#[test]
fn every_call_with_no_memory_to_spare() {
    let limits = "--mca accelerator_staging_limit 0 --mca accelerator_ipc_cache_size 0";
    let text =
        format!("STAND_IN_FREE_BYTES=60000 mpiexec -n 2 {limits} ./gpu_calls every_call 1500");
    on_stand_in(&text).passes(2);
}

#[test]
fn each_abi_takes_gpu_buffers() {
    let text = r#"for abi in $ABIS; do
            mpicc --abi $abi -w "$REPOSITORY/tests/c/gpu_calls.c" -o calls
            mpiexec -n 2 ./calls every_call 1100 | grep -c passed | grep -qx 2
        done"#;
    fortran::script(&format!("{}{text}", drivers()[0])).run().prints("");
}

#[test]
fn fortran_s_array_sections() {
    require!(has_fortran(), "{NO_FORTRAN}");
    let text = r#"cc -c "$REPOSITORY/tests/gpu/exports.c"
        mpifort -Wall -Werror $SOURCES/gpu.f90 exports.o -o program; mpiexec -n 3 ./program"#;
    fortran::script(&format!("{}{text}", drivers()[0])).run().passes(3);
}

#[test]
fn a_host_s_ranks_copy_from_gpu_to_gpu() {
    for ranks in [2, 4] {
        passes_on_each_driver(ranks, "./gpu a_host_s_ranks_copy_from_gpu_to_gpu");
    }
}

#[test]
fn copies_through_the_host_block_nothing() {
    let case = "./gpu copies_through_the_host_block_nothing";
    passes_on_each_driver(2, &format!("--mca btl self,tcp --mca accelerator_ipc 0 {case}"));
}

#[test]
fn a_short_buffer_is_not_overrun() {
    for ipc in 0..2 {
        let case = "./gpu a_short_buffer_is_not_overrun";
        passes_on_one_driver(2, &format!("--mca accelerator_ipc {ipc} {case}"));
    }
}

#[test]
fn kernels_agree_with_the_host() {
    passes_on_each_driver(1, "./gpu kernels_agree_with_the_host gpu");
}

#[test]
fn only_mappings_in_use_exceed_the_limit() {
    passes_on_one_driver(
        2,
        "--mca accelerator_ipc_cache_size 0 ./gpu only_mappings_in_use_exceed_the_limit",
    );
}

#[test]
fn sums_on_the_host_keep_their_bits() {
    passes_on_one_driver(4, "./gpu sums_on_the_host_keep_their_bits");
}

#[test]
fn a_mistyped_component_is_refused() {
    on_stand_in("mpiexec -n 1 --mca accelerator cuad ./gpu a_driver_may_be_loaded_late 2>&1 | grep -o 'no accel.*' || true")
        .prints("no accelerator component \"cuad\"; the available ones are cuda, rocm, null, ze\n");
}

#[test]
fn version_5_of_hip_numbers_its_memory_types_otherwise() {
    let text = "STAND_IN_HIP_VERSION=5 mpiexec -n 2 ./gpu_calls every_call 1100";
    script(&stand_in("rocm"), text).run().passes(2);
}

#[test]
fn what_the_driver_refuses_goes_through_the_host_with_one_warning() {
    for (denied, case, warning) in [
        ("ipc", "a_recycled_address_is_a_new_buffer", "cannot map another rank's memory"),
        ("ptx", "kernels_agree_with_the_host host", "cannot compile a kernel: INVALID_PTX"),
    ] {
        let outcome = on_stand_in(&format!("STAND_IN_DENY={denied} mpiexec -n 2 ./gpu {case}"));
        outcome.ends(0, &[warning]);
        assert!(outcome.stdout == "passed\n".repeat(2), "{outcome}");
        assert!(outcome.stderr.lines().count() == 1, "{outcome}");
    }
}

#[test]
fn a_count_past_the_allocation_ends_the_job_with_the_cause() {
    on_stand_in("mpiexec -n 1 ./gpu a_count_past_the_allocation")
        .ends(1, &["cannot copy a buffer: INVALID_VALUE", "count and datatype fit its allocation"]);
}

#[test]
fn the_stand_in_faults_when_the_cpu_touches_its_memory() {
    on_stand_in("mpiexec -n 2 --mca accelerator null ./gpu a_driver_may_be_loaded_late")
        .ends(128 + 11, &["Segmentation fault"]);
}

#[test]
fn programs_can_ask_which_gpus_are_supported() {
    let ask = "mpiexec -n 1 ./gpu queries; mpiexec -n 1 --mca accelerator null ./gpu queries";
    let none = "0 0 mpi,system passed\n";
    for (vendor, answer) in
        [("cuda", "1 0 cuda:device,mpi,system"), ("rocm", "0 1 rocm,mpi,system")]
    {
        let only = format!("{}export OMPI_MCA_accelerator={vendor}\n", stand_in(vendor));
        script(&only, ask).run().prints(&format!("{answer} passed\n{none}"));
    }
}

#[test]
fn info_and_doctor_show_the_gpus_and_their_paths() {
    on_stand_in("CUDA_VISIBLE_DEVICES=1 STAND_IN_DENY=dmabuf convoy info --gpus").prints(
        "GPUs:\n  cuda 1: Stand-in GPU at 0000:f2:00.0\n  long messages go from GPU to GPU by IPC \
         within a host, and between hosts through pinned memory on the host\n",
    );
    on_stand_in("convoy info | grep -c Stand-in; convoy doctor | grep -c 'Stand-in\\|by IPC'")
        .prints("2\n3\n");
    on_stand_in("STAND_IN_DENY=init convoy doctor | grep -o 'cuda is not.*'")
        .prints("cuda is not used, since its driver fails: SYSTEM_DRIVER_MISMATCH\n");
}

#[test]
fn mpiexec_shares_out_the_gpus_that_are_visible() {
    let text = r#"export STAND_IN_GPUS=a,b,c,d
        seen() { mpiexec -l "$@" printenv $variable | sort | cut -d ' ' -f 2 | xargs; }
        seen -n 5 --gpus-per-rank 1; seen -n 2 -gpus-per-proc 2
        seen -n 3 --gpus-per-rank 1 -x CUDA_VISIBLE_DEVICES=3,1"#;
    for (vendor, variable) in [("cuda", "CUDA_VISIBLE_DEVICES"), ("rocm", "HIP_VISIBLE_DEVICES")] {
        let driver = format!(
            "{}export OMPI_MCA_accelerator={vendor}; variable={variable}\n",
            stand_in(vendor)
        );
        script(&driver, text).run().prints("0 1 2 3 0\n0,1 2,3\n3 1 3\n");
    }
    on_stand_in("mpiexec -n 1 --gpus-per-rank 3 true")
        .ends(1, &["--gpus-per-rank 3 needs more GPUs on ", ": it has 2"]);
    on_stand_in("mpiexec --gpus-per-rank 1 true : --gpus-per-rank 2 true")
        .ends(1, &["for the whole job"]);
}

#[test]
fn a_rank_gets_the_gpu_that_is_near_its_core() {
    require_root!("changing sysfs");
    require!(std::thread::available_parallelism().unwrap().get() > 1, "it needs two CPUs");
    let text = r#"cpus=($(mpiexec -l -n 2 --bind-to hwthread awk '/^Cpus_allowed_list/ { print $2 }' /proc/self/status |
            sort | cut -d ' ' -f 2))
        mkdir -p devices/{a,b}; echo ${cpus[1]} >devices/a/local_cpulist; echo ${cpus[0]} >devices/b/local_cpulist
        STAND_IN_GPUS=a,b unshare -m sh -c 'mount --bind devices /sys/bus/pci/devices
            mpiexec -l -n 2 --bind-to hwthread --gpus-per-rank 1 printenv CUDA_VISIBLE_DEVICES' | sort"#;
    on_stand_in(text).prints("[0] 1\n[1] 0\n");
}
