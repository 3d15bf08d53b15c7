//! Mapping and binding on hardware that this machine lacks, and the hostfile parser under noise.

use convoy_cli::plan::hosts::{Allocation, Selection};
use convoy_cli::plan::mapping::Mapper;
use convoy_cli::plan::policy::Policy;
use convoy_cli::plan::{binding, hostfile};
use convoy_topology::cpus::format_list;
use convoy_topology::{Sysfs, Topology};

/// Two packages, each of two NUMA nodes of two cores. Core `n` has the threads `n` and `n + 8`.
fn server(allowed: &[u32]) -> Topology {
    let sysfs = tempfile::tempdir().unwrap();
    let write = |file: String, first: u32, cores: u32| {
        let (path, last) = (sysfs.path().join(file), first + cores - 1);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, format!("{first}-{last},{}-{}\n", first + 8, last + 8)).unwrap();
    };
    for cpu in 0..16 {
        write(format!("cpu/cpu{cpu}/topology/thread_siblings_list"), cpu % 8, 1);
        write(format!("cpu/cpu{cpu}/topology/core_siblings_list"), cpu % 8 / 4 * 4, 4);
    }
    (0..4).for_each(|node| write(format!("node/node{node}/cpulist"), node * 2, 2));
    std::fs::write(sysfs.path().join("node/online"), "0-3\n").unwrap();
    Topology::read(&Sysfs::at(sysfs.path()), allowed)
}

fn whole_server() -> Topology {
    server(&Vec::from_iter(0..16))
}

/// Each rank's CPUs, and whether the host is crowded.
fn place(topology: &Topology, count: Option<u32>, policy: &Policy) -> (Vec<Vec<u32>>, bool) {
    let allocation = Allocation::new("here", &[], [Selection::default()].iter()).unwrap();
    let mapper = Mapper { policy, shares: &allocation.shares, counts: &[count] };
    let seats = mapper.map(|_, level| topology.objects(level).len() as u32).unwrap().seats;
    let mut in_order = seats.clone();
    in_order.sort_by_key(|seat| seat.ordinal);
    let binding = binding::bind(policy, topology, &in_order).unwrap();
    (
        seats.iter().map(|seat| binding.cpus[seat.ordinal as usize].clone()).collect(),
        binding.crowded,
    )
}

#[test]
fn policies_know_packages_numa_nodes_cores_and_threads() {
    let topology = whole_server();
    for (count, map_by, rank_by, bind_to, expected) in [
        (Some(2), "", "", "", "0-3,8-11 4-7,12-15"),
        (Some(3), "", "", "", "0-1,8-9 2-3,10-11 4-7,12-15"),
        (None, "", "", "", "0,8 1,9 2,10 3,11 4,12 5,13 6,14 7,15"),
        (Some(2), "", "", "core", "0,8 1,9"),
        (Some(2), "", "", "hwthread", "0 1"),
        (Some(3), "", "", "numa", "0-1,8-9 0-1,8-9 2-3,10-11"),
        (Some(3), "hwthread", "", "", "0 8 1"),
        (Some(3), "socket", "", "", "0-3,8-11 4-7,12-15 0-3,8-11"),
        (Some(4), "package", "", "core", "0,8 4,12 1,9 5,13"),
        (Some(4), "package", "fill", "core", "0,8 1,9 4,12 5,13"),
        (None, "ppr:2:package", "", "core", "0,8 1,9 4,12 5,13"),
        (None, "ppr:2:package", "span", "core", "0,8 4,12 1,9 5,13"),
        (None, "ppr:1:numa", "", "", "0-1,8-9 2-3,10-11 4-5,12-13 6-7,14-15"),
        (None, "slot:PE=3", "", "", "0-2,8-10 3-5,11-13"),
        (Some(2), "core:PE=2", "", "", "0-1,8-9 2-3,10-11"),
        (Some(2), "package:pe=2", "", "", "0-1,8-9 4-5,12-13"),
        (Some(2), "slot:PE=2:HWTCPUS", "", "", "0,8 1,9"),
        (Some(2), "core:PE=4", "", "hwthread", "0-1,8-9 2-3,10-11"),
        (Some(2), "", "", "core:2", "0-1,8-9 2-3,10-11"),
    ] {
        let mut policy = Policy::default();
        policy.set_mapping(map_by).unwrap();
        assert!(rank_by.is_empty() || policy.set_ranking(rank_by).is_ok());
        assert!(bind_to.is_empty() || policy.set_binding(bind_to).is_ok());
        let (cpus, crowded) = place(&topology, count, &policy);
        let shown = Vec::from_iter(cpus.iter().map(|set| format_list(set))).join(" ");
        assert_eq!((shown.as_str(), crowded), (expected, false), "{map_by} {rank_by} {bind_to}");
    }
}

#[test]
fn by_default_any_mask_is_shared_out_exactly() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..60 {
        let allowed: Vec<u32> = (0..16).filter(|&cpu| cpu == 5 || random.bool()).collect();
        let topology = server(&allowed);
        for count in 1..=allowed.len() as u32 {
            let (cpus, crowded) = place(&topology, Some(count), &Policy::default());
            assert!(!crowded && cpus.iter().all(|set| !set.is_empty()), "{cpus:?}");
            let mut all = cpus.concat();
            all.sort_unstable();
            assert_eq!(all, allowed, "{cpus:?}");
        }
    }
}

#[test]
fn a_quota_or_a_shared_cpu_makes_a_host_crowded() {
    let limited = Topology { parallelism: 2, ..whole_server() };
    assert_eq!(place(&limited, Some(3), &Policy::default()), (vec![vec![]; 3], true));

    let mut policy = Policy::default();
    policy.set_mapping("package").unwrap();
    assert!(place(&server(&[0, 4, 5, 6]), Some(3), &policy).1);
}

#[test]
fn no_hostfile_yields_a_name_that_ssh_or_a_shell_would_act_on() {
    let pieces = [
        "a", "b.c", "-", ":", "::1", "[", "]", "@", "%", "=", " ", "\n", "slots", "2", "#", "^",
        ";", "é", "\0",
    ];
    let mut random = fastrand::Rng::with_seed(2);
    let mut accepted = 0;
    for _ in 0..20_000 {
        let text: String =
            (0..random.usize(..7)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        for entry in hostfile::parse(&text).into_iter().chain(hostfile::parse_list(&text)).flatten()
        {
            accepted += 1;
            for word in entry.user.iter().chain([&entry.name]) {
                assert!(
                    !word.is_empty() && !word.starts_with('-') && !word.contains([';', ' ', '\0']),
                    "{text:?}"
                );
            }
        }
    }
    assert!(accepted > 1000);
}
