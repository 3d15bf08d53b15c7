//! Jobs that form at a rendezvous, on hosts that have no sshd and share no namespace.

use crate::harness::{Outcome, Script, criu};

/// `start N COMMAND` runs a command in a pod on host N, with its errors in `said.N`. `meet` starts
/// mpiexec so, and `end` waits for pods and prints their statuses. `signal` signals a pod's command.
const PRELUDE: &str = r#"source "$REPOSITORY/ci/links.sh"
    export CONVOY_TOKEN=5f0c1d7e9a3b48c2a6d4e8f1; pods=(); leader=node0; nodes=3
    start() {
        ip netns exec node$(($1 % 10)) unshare --uts --ipc --pid --kill-child --mount-proc sh -c \
            'hostname $0; mount -t tmpfs tmpfs /dev/shm; exec "$@"' ${name:-node$(($1 % 10))} "${@:2}" >>out 2>said.$1 &
        pods[$1]=$!
    }
    meet() { start $1 mpiexec --rendezvous $leader:29400 --nodes $nodes "${@:2}"; }
    meet_all() { for ((n = 0; n < nodes; n++)); do meet $n "$@"; done; }
    end() { local all=(); for n; do wait ${pods[n]} && all+=(0) || all+=($?); done; echo "${all[@]}"; }
    signal() { pkill -$2 -P ${pods[$1]}; }
    inside() { nsenter --target $(pgrep -P ${pods[$1]}) --net --pid --mount "${@:2}"; }
    says() { eventually grep -sqE -- "$2" said.$1 || { cat said.$1 >&2; exit 9; }; }
    "#;

fn run(text: &str) -> Option<Outcome> {
    let script = Script::new(format!("{PRELUDE}{text}"));
    let programs = ["jobs", "stacks", "dynamic", "ulfm", "saved"];
    let script = programs.into_iter().fold(script, Script::program);
    rustix::process::geteuid()
        .is_root()
        .then(|| script.run_on_cluster_with(&["--nodes", "4", "--no-sshd"]))
}

#[track_caller]
fn prints(text: &str, expected: &str) {
    let outcome = run(text);
    require!(outcome.is_some(), "the test cluster needs root");
    outcome.unwrap().prints(expected);
}

#[test]
fn hosts_come_in_any_order_and_the_name_resolves_late() {
    let text = r#"leader=late.example.org; job=(-ppn 2 ./jobs two_ranks_on_each_host); nodes=4
        meet 2 "${job[@]}"; meet 1 "${job[@]}"; says 1 'waiting for the mpiexec that leads at late.*does not resolve'
        echo "10.77.0.2 $leader" >>/etc/hosts; meet 0 "${job[@]}"
        says 1 'waiting for 1 of 4 hosts: only node1, node0, node2 came'; says 2 'node1 is waiting for 1 of 4'
        meet 3 "${job[@]}"; end 0 1 2 3; grep -c passed out"#;
    prints(text, "0 0 0 0\n8\n");
}

#[test]
fn ranks_follow_the_node_ranks_or_else_the_names() {
    let text = r#"job=(-ppn 2 sh -c 'echo $PMI_RANK$(hostname)$OWN${PWD##*/with-}$CONVOY_TOKEN'); leader=10.77.0.1
        report() { end 0 1 2; sort out | xargs; rm out; }; mkdir with-{a,b}; ln -s ../out with-a; ln -s ../out with-b
        cd with-a; name=z meet 0 "${job[@]}"; name=n10 OWN=+ meet 1 "${job[@]}"; cd ../with-b; name=n9 meet 2 "${job[@]}"; cd ..; report
        printf '\xef\xbb\xbf%s\r\n' $CONVOY_TOKEN >token; job=(-ppn 1 sh -c 'echo $PMI_RANK$OWN'); name=same
        OWN=a meet 0 --node-rank 2 "${job[@]}"; JOB_COMPLETION_INDEX=1 OWN=b meet 1 "${job[@]}"
        CONVOY_TOKEN= NODE_RANK=0 OWN=c meet 2 --token-file token "${job[@]}"; report"#;
    prints(text, "0 0 0\n0za 1za 2n9b 3n9b 4n10+a 5n10+a\n0 0 0\n0c 1b 2a\n");
}

#[test]
fn every_host_ends_with_the_jobs_status() {
    let text = r#"meet_all -ppn 1 ./jobs last_words; end 0 1 2; says 0 'famous last words'; says 2 'status 42; its output is on node0'
        meet_all -ppn 1 ./missing; end 0 1 2
        meet_all --host elsewhere true; end 0 1 2; says 1 'node0, says: elsewhere is in --host'
        running() { rm -f out; meet_all -ppn 1 sh -c 'echo; exec sleep 100'; has_all() { (($(wc -l <out) == 3)); }; eventually has_all 2>/dev/null; }
        running; signal 1 TERM; end 0 1 2
        running; signal 1 KILL; end 0 2; says 0 'lost node1 and its ranks'
        running; signal 0 KILL; end 1 2; says 1 "lost the job's leader, node0"
        export CONVOY_MCA_plm_heartbeat_timeout=4; running; ip -n node2 link set eth0 down; end 0 1 2"#;
    prints(text, "42 42 42\n127 127 127\n1 1 1\n143 143 143\n1 1\n1 1\n1 1 1\n");
}

#[test]
fn signals_reach_the_whole_job_from_any_host() {
    let text = r#"export CONVOY_MCA_plm_heartbeat_timeout=4; is_up() { [[ $(wc -l <out) == $1 ]]; }
        meet_all -ppn 1 sh -c 'echo; exec sleep 100'; eventually is_up 3 2>/dev/null
        are() { [[ $(ps -C sleep -o stat=,args= | grep -c "^$1.* 100") == 3 ]]; }
        eventually are S; signal 0 TSTP; eventually are T; sleep 7
        signal 0 CONT; eventually are S; signal 1 HUP; end 0 1 2
        meet_all -n 1 sh -c 'echo; exec sleep 100'; eventually is_up 4
        eventually inside 2 convoy why &>/dev/null; signal 2 TERM; end 0 1 2"#;
    prints(text, "129 129 129\n143 143 143\n");
}

#[test]
fn a_leader_may_be_started_again_until_the_job_begins() {
    let text = r#"job=(-ppn 1 ./jobs exchange 3); meet 0 "${job[@]}"; meet 1 "${job[@]}"; says 1 'node0 is waiting'
        signal 0 KILL; end 0 >/dev/null; meet 0 "${job[@]}"; meet 2 "${job[@]}"; end 0 1 2"#;
    prints(text, "0 0 0\n");
}

#[test]
fn a_wait_names_the_missing_and_has_a_limit() {
    let text = r#"export CONVOY_MCA_plm_rendezvous_timeout=4; nodes=5
        meet 1 --node-rank 3 true; leader=node3 meet 2 true; meet 0 --node-rank 0 true; end 0 1 2
        says 0 'waited [0-9]+ s .plm_rendezvous_timeout. for 3 of 5 hosts: node ranks 1-2,4$'; says 1 'node ranks 1-2,4$'
        says 2 'for the mpiexec that leads at node3:29400: cannot connect'
        meet 0 true; eventually bash -c ': </dev/tcp/node0/29400' 2>/dev/null; signal 0 TERM; end 0"#;
    prints(text, "1 1 1\n143\n");
}

#[test]
fn a_host_that_does_not_belong_is_refused_and_the_job_goes_on() {
    let text = r#"job=(-ppn 1 ./jobs exchange 3); meet 0 --node-rank 0 "${job[@]}"; meet 1 --node-rank 1 "${job[@]}"
        refused() { meet 3 "${@:2}"; wait ${pods[3]} && exit 9; says 3 "$1"; }
        CONVOY_TOKEN=another-token-0123456789 refused "its token is not the leader's" --node-rank 2 "${job[@]}"
        says 0 'refused the mpiexec at 10.77.0.4: its token'
        for weak in secret passwordpasswordpassword; do CONVOY_TOKEN=$weak refused 'too weak.*openssl rand' "${job[@]}"; done
        (unset CONVOY_TOKEN; refused 'needs a secret token' "${job[@]}")
        refused 'on node3 has "exchange 4", where that on node0 has "exchange 3"' --node-rank 2 -ppn 1 ./jobs exchange 4
        refused 'node0 has a node rank, from --node-rank, and node3 has none' "${job[@]}"
        refused 'node ranks of 3 hosts are 0 to 2' --node-rank 3 "${job[@]}"
        says 0 'node rank 2$'; NODE_RANK=1 refused 'NODE_RANK gives node3 the node rank 1, which node1 has' "${job[@]}"
        sed 's/\/\/! What mpiexec and its agents/! What mpiexec and its agents\/\//' "$PREFIX/bin/convoy" >mpiexec; chmod +x mpiexec
        PATH=$PWD:$PATH refused 'it has Convoy .*, and the leader has .*; install one version' --node-rank 2 "${job[@]}"; rm mpiexec
        meet 2 --node-rank 2 "${job[@]}"; end 0 1 2; grep -c $CONVOY_TOKEN said.* | grep -v :0 || grep -c passed out
        mkfifo input; nodes=2; job=(-ppn 1 ./stacks one_reads); meet_all "${job[@]}"; eventually inside 1 convoy why &>/dev/null
        name=node1 refused 'a host called node1 has joined already' "${job[@]}"
        refused 'the job has its 2 hosts' "${job[@]}"; echo >input; end 0 1"#;
    prints(text, "0 0 0\n3\n0 0\n");
}

#[test]
fn strangers_cannot_end_or_stall_the_job() {
    let text = r#"job=(-ppn 1 ./stacks one_reads); mkfifo input; meet 0 "${job[@]}"; port=/dev/tcp/node0/29400
        eventually bash -c ": <$port" 2>/dev/null
        pester() {
            for _ in {1..600}; do exec {idle}<>$port; done
            for bytes in 'GET / HTTP/1.0\r\n\r\n' '\xff\xff\xff\xff' '\x31\0\0\0\x30%048d' '\0\0\0\0' '\xff\xff\0\0%70000s'; do
                (printf "$bytes" >$port) 2>/dev/null || true
            done
        }
        ulimit -n 2000; pester; meet 1 "${job[@]}"; meet 2 "${job[@]}"
        eventually inside 0 convoy why &>/dev/null; pester; echo >input; end 0 1 2; grep -c passed out"#;
    prints(text, "0 0 0\n3\n");
}

#[test]
fn any_host_can_ask_why() {
    let text = r#"mkfifo input; meet_all -ppn 2 ./stacks one_reads
        asks() { inside 1 convoy why --stacks 2>&1 | tee report | grep 'ranks 0-4: stacks.c:.* in MPI_Allreduce' >/dev/null; }
        eventually asks; sed '1,/^stacks:/d' report | grep -c 'pids .* on node0; .* on node1; [0-9]* on node2'; inside 2 convoy ps | grep -c one_reads
        echo >input; end 0 1 2"#;
    prints(text, "1\n1\n0 0 0\n");
}

#[test]
fn jobs_are_spawned_onto_the_hosts_that_met() {
    let text = r#"meet_all -n 1 ./dynamic placed 2 host node1:1,node2:1; end 0 1 2; cat out
        meet_all -n 1 ./dynamic placed 1 host node3; end 0 1 2; says 0 'node3: it has no mpiexec at the rendezvous'"#;
    prints(text, "0 0 0\n0/2 app 0 on node1\n1/2 app 0 on node2\npassed\n53 53 53\n");
}

#[test]
fn a_fault_tolerant_job_outlives_a_pod() {
    let text = r#"job=(--with-ft ulfm -ppn 2 ./ulfm a_rank_ends later); meet_all "${job[@]}"
        eventually test -e running; signal 1 KILL; end 0 2; says 0 'the job goes on.*lost node1'; grep -c passed out"#;
    prints(text, "0 0\n4\n");
}

#[test]
fn a_job_is_saved_and_resumed_on_other_pods() {
    let text = format!(
        r#"export CONVOY_MCA_checkpoint_criu={}; nodes=2
        meet_all --checkpoint-dir ck -ppn 2 ./saved counts; advances
        inside 1 convoy checkpoint --stop &>saves || cat saves >&2; end 0 1
        for n in 2 3; do start $n convoy resume ck --rendezvous node2:29400 --nodes 2; done
        advances; touch stop; end 2 3; seq "$(wc -l <rounds)" | cmp - rounds; grep -c passed out"#,
        criu()
    );
    prints(&text, "75 75\n0 0\n4\n");
}
