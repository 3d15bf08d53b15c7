//! Jobs that are saved by the real CRIU, and resumed.

use crate::harness::{Script, criu, is_installed};

/// `job` starts a command in the background. `advances` waits for 20 more rounds of the case `counts`,
/// and `finish` ends it and checks that the file `rounds` has each round once.
const PRELUDE: &str = r#"source "$REPOSITORY/ci/links.sh"
    set -E; trap 'echo "failed: $BASH_COMMAND" >&2; cat errors >&2' ERR
    rank_ids() { pgrep -P "$(pgrep -d, -P "$(pgrep -d, -P $pid -x convoy)")"; }
    job() { "$@" >>out 2>>errors & pid=$!; }
    advances() { eventually has_rounds 0 && eventually has_rounds $(($(wc -l <rounds) + 20)); }
    save() { eventually convoy why $pid &>/dev/null; convoy checkpoint "$@" $pid >>saves 2>>progress; }
    ends_with() { local status=0; wait $pid || status=$?; ((status == $1)) || { cat errors >&2; exit 9; }; }
    says() { eventually grep -qE -- "$1" errors || { echo "missing: $1"; cat errors; exit 9; } >&2; }
    finish() { touch stop; ends_with 0; seq "$(wc -l <rounds)" | cmp - rounds; grep passed out; }
    refused() { ! "${@:2}" 2>errors && says "$1"; }
    "#;

fn script(text: &str) -> Script {
    Script::new(format!("export CONVOY_MCA_checkpoint_criu={}\n{PRELUDE}{text}", criu()))
        .program("saved")
}

#[track_caller]
fn passes(ranks: usize, text: &str) {
    require_root!("CRIU");
    script(text).run().passes(ranks);
}

#[track_caller]
fn passes_on_cluster(ranks: usize, text: &str) {
    require_root!("CRIU");
    script(text).run_on_cluster(3).passes(ranks);
}

#[test]
fn a_stopped_job_and_its_output_go_on_where_they_were() {
    for fabric in ["sm", "tcp"] {
        passes(
            3,
            &format!(
                "job mpiexec --checkpoint-dir ck -n 3 --mca btl self,{fabric} sh -c './saved counts; true'
                save; advances; save --stop; ends_with 75; says 'convoy resume .*ck'
                [[ $(ls ck | xargs) == 'checkpoint-2 convoy.lock files' && $(stat -c %a ck ck/checkpoint-2 | uniq) == 700 ]]
                job convoy resume ck; advances; save --stop; ends_with 75
                job convoy resume ck; advances; finish; grep -v passed out | cmp - rounds
                refused 'its job has finished' convoy resume ck"
            ),
        );
    }
}

#[test]
fn a_killed_job_resumes_on_other_hosts_and_on_fewer() {
    passes_on_cluster(
        4,
        r#"has_ended() { ! grep -q @convoy-kept /proc/[0-9]*/net/unix 2>/dev/null; }
        job mpiexec --checkpoint-dir ck --host node0:2,node1:2 ./saved counts_and_overwrites_nothing
        for hosts in '' '--host node2,node0' '--host node1'; do
            advances; save; advances; kill -KILL $pid; ends_with 137 2>/dev/null; eventually has_ended
            job convoy resume ck $hosts; save
        done
        convoy why $pid | grep -q 'on node1'; advances; finish"#,
    );
}

#[test]
fn ranks_may_be_blocked_or_outside_mpi_in_an_epoch() {
    passes(
        3,
        "job mpiexec --checkpoint-dir ck --checkpoint-on USR1 -n 3 --mca btl self,tcp ./saved waits
        eventually test -e rounds; kill -USR1 $pid $(rank_ids); ends_with 75
        job convoy resume ck; save; finish",
    );
}

#[test]
fn a_job_restarts_when_it_loses_a_rank_or_a_host() {
    passes_on_cluster(
        4,
        r#"kill_a_rank() { kill -KILL "$(rank_ids | tail -n 1)"; }
        has_said() { grep -q "$1" errors; }
        job mpiexec --checkpoint-dir ck --restarts 3 --mca plm_heartbeat_timeout 6 --host node0:2,node1:2,node2:2 -n 4 \
            ./saved counts_and_overwrites_nothing
        advances; kill_a_rank; eventually has_said 'from the beginning (1 of 3)'
        save; advances; kill_a_rank; eventually has_said 'from checkpoint 1 (2 of 3)'
        save; advances; ip -n node1 link set eth0 down; eventually has_said 'from checkpoint 2 (3 of 3)'
        save; ssh node2 grep -q @convoy-kept /proc/net/unix; advances; finish"#,
    );
}

#[test]
fn a_slow_file_system_at_mpiexec_loses_no_host() {
    require!(is_installed("strace"), "this needs strace");
    passes_on_cluster(
        2,
        r#"job mpiexec --checkpoint-dir ck --mca plm_heartbeat_timeout 6 --host node1,node2 ./saved counts
        advances; strace -f -p $pid -o calls -e trace=/^rename -e inject=/^rename:delay_enter=11s:when=1 2>attached &
        tracer=$!; eventually grep -qs attached attached
        save; kill $tracer; grep -q DELAYED calls; advances; finish"#,
    );
}

#[test]
fn a_program_that_fails_by_itself_is_not_restarted() {
    passes(
        0,
        "refused 'status 3' mpiexec --checkpoint-dir ck --restarts 2 -n 2 sh -c 'exit 3'
        ! grep restarting errors",
    );
}

#[test]
fn a_full_disk_leaves_the_last_checkpoint_and_the_job() {
    let text = r#"mkdir disk; mount -t tmpfs -o size=1g,mode=700 tmpfs disk
        job mpiexec --checkpoint-dir disk/ck --checkpoint-every 1h -n 2 ./saved counts_and_overwrites_nothing 20
        advances; save; mount -o remount,size=$(($(du -sk disk | cut -f1) + 9000))k disk
        save --stop && exit 9; says 'not saved, and runs on'; says 'No space left|is full'
        advances; [[ $(ls disk/ck | xargs) == 'checkpoint-1 convoy.lock files' ]]
        kill $pid; ends_with 143; job convoy resume disk/ck; sleep 1; advances; finish"#;
    passes(
        2,
        &format!(
            "export -f $(compgen -A function); unshare --mount bash -euo pipefail <<'END'\n{text}\nEND"
        ),
    );
}

#[test]
fn a_damaged_or_foreign_checkpoint_is_refused() {
    passes(
        2,
        r#"refused 'cannot open' convoy resume ck
        job mpiexec --checkpoint-dir ck --checkpoint-every 1 -n 2 ./saved counts
        advances; says 'saved .*checkpoint-1'; refused 'another job is using' convoy resume ck
        save --stop; ends_with 75; cp -a ck good
        spoil() { (cd ck/checkpoint-* && eval "$2"); refused "$1" convoy resume ck; rm -r ck; cp -a good ck; }
        spoil 'damaged: .*pages-1.img' 'printf xyzzy | dd of=host-0/pages-1.img bs=1 seek=99 conv=notrunc status=none'
        spoil 'cannot read .*files.img' 'rm host-0/files.img'
        spoil 'damaged: .*/job' 'echo >>job'
        spoil 'damaged: .*manifest' 'truncate -s 20 manifest.json'
        spoil 'format 2, which needs a newer' 'sed -i "/format/s/1/2/" manifest.json'
        spoil 'was saved on vax' 'sed -i "/architecture/s/: .*/: \"vax\",/" manifest.json'
        spoil 'belongs to another user' 'chown nobody .'
        spoil 'other users can write' 'chmod o+w ..'
        spoil 'has no checkpoint' 'mv "$PWD" ../partial'
        refused 'not a folder that' convoy resume ck/checkpoint-*; refused 'cannot be given' convoy resume ck -n 3
        mv rounds moved; refused 'cannot read .*rounds' convoy resume ck; mv moved rounds
        job convoy resume ck; advances; finish"#,
    );
}

/// A later release is stood in for by an installation whose files have all changed.
#[test]
fn a_checkpoint_outlives_an_upgrade() {
    passes(
        2,
        r#"mkdir -p own/lib; cp -a "$PREFIX"/{bin,include} own; cp -a "$PREFIX"/lib/libmpi_abi* own/lib; PATH=$PWD/own/bin:$PATH
        job mpiexec --checkpoint-dir ck -x LD_PRELOAD="$PWD/own/lib/libmpi_abi.so.1" -n 2 ./saved counts
        advances; save --stop; ends_with 75
        echo new >>own/bin/convoy; echo new >own/lib/libmpi_abi.so.1
        job convoy resume ck; advances; save --stop; ends_with 75
        job convoy resume ck; advances; finish"#,
    );
}

#[test]
fn what_cannot_be_saved_is_said_at_once() {
    passes(
        2,
        r#"printf '#!/bin/sh\necho "Error (criu/vdso.c:1): too old" >&2; exit 1\n' | install /dev/stdin old
        refused 'absent is not installed' mpiexec --checkpoint-dir ck --mca checkpoint_criu absent -n 1 touch ran
        refused 'too old' mpiexec --checkpoint-dir ck --mca checkpoint_criu ./old -n 1 touch ran
        refused CAP_SYS_ADMIN setpriv --bounding-set -sys_admin mpiexec --checkpoint-dir ck --mca checkpoint_criu true -n 1 touch ran
        refused 'need --checkpoint-dir' mpiexec --restarts 1 -n 1 touch ran
        refused 'both --with-ft' mpiexec --with-ft ulfm --checkpoint-dir ck -n 1 touch ran
        refused 'none of HUP' mpiexec --checkpoint-dir ck --checkpoint-on KILL -n 1 touch ran
        [[ ! -e ran ]]; convoy doctor --mca checkpoint_criu ./old >errors || true; says 'too old'
        job mpiexec -n 1 sleep 60; eventually convoy why $pid &>/dev/null
        refused 'not started with --checkpoint-dir' convoy checkpoint $pid; kill $pid; ends_with 143
        job mpiexec --checkpoint-dir ck -n 2 ./saved has_a_port
        eventually test -e rounds; save && exit 9; says 'rank 1: it has a port open'; finish"#,
    );
}

/// The stand-in has no device for CRIU to refuse.
#[test]
fn a_job_that_uses_a_gpu_runs_on_unsaved() {
    require_root!("CRIU");
    let text = "job mpiexec --checkpoint-dir ck -n 2 ./features together 1 device
        advances; save && exit 9; says 'a buffer on a GPU'
        advances; touch stop; ends_with 0; cat out";
    script(&(crate::gpu::stand_in("cuda") + text)).program("features").run().passes(2);
}

#[test]
fn a_folder_that_the_hosts_do_not_share_is_refused() {
    passes_on_cluster(
        0,
        "refused 'on node1: .*shared file system' mpiexec --checkpoint-dir /tmp/ck --host node0,node1 true",
    );
}

#[test]
fn slurms_warning_saves_a_job_that_the_next_allocation_resumes() {
    let text = r#"unset CONVOY_MCA_btl_tcp_if_include; export -f $(compgen -A function)
        "$REPOSITORY/ci/test-cluster" --nodes 3 --slurm bash -ec '
            job salloc -Q -N2 --ntasks-per-node=2 mpiexec --checkpoint-dir ck --checkpoint-on USR1 ./saved counts
            advances; scancel --signal=USR1 1; ends_with 75
            job salloc -Q -w node1,node2 convoy resume ck; advances; finish'"#;
    passes(4, text);
}

#[test]
fn a_refused_resume_changes_no_file() {
    passes_on_cluster(
        2,
        r#"cp saved program; job mpiexec --checkpoint-dir ck --host node0,node1 ./program counts
        advances; save --stop; ends_with 75; echo later >>rounds; cp rounds before; cp -a ck good
        echo >>ck/checkpoint-1/host-1/pages-1.img; refused damaged convoy resume ck; rm -r ck; mv good ck
        echo >>program; refused 'program had .* bytes' convoy resume ck; cp saved program
        cmp before rounds; job convoy resume ck; save; advances; finish"#,
    );
}

#[test]
fn input_from_a_file_goes_on_and_a_pipe_prevents_a_restart() {
    passes(
        1,
        r#"seq 300000 >in; has_said() { grep -q "$1" errors; }
        mpiexec --checkpoint-dir ck --restarts 2 -n 1 ./saved reads <in >out 2>errors & pid=$!
        advances; kill -KILL $(rank_ids); eventually has_said 'from the beginning'
        save; advances; kill -KILL $(rank_ids); eventually has_said 'from checkpoint 1'
        save --stop; ends_with 75; job convoy resume ck; finish; cmp in rounds; rm rounds stop
        mpiexec --checkpoint-dir other --restarts 1 -n 1 ./saved reads < <(cat in || true) 2>errors & pid=$!
        advances; kill -KILL $(rank_ids); ends_with 1; says 'not restarted, since input'"#,
    );
}

#[test]
fn an_encrypted_job_goes_on_and_resumes() {
    passes(
        2,
        "job mpiexec --checkpoint-dir ck -n 2 --mca btl self,tcp --mca mpi_encrypt 1 ./saved counts
        save; advances; save --stop; ends_with 75; job convoy resume ck; advances; finish",
    );
}
