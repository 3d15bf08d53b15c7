//! What is read from the sysfs of several kinds of machine, and from this one's.

mod trees;

use convoy_topology::Confinement::{Several, Unknown, Within};
use convoy_topology::cpus::{self, format_list, parse_list};
use convoy_topology::{Binding, Level, Sysfs, Topology};
use trees::{CONTAINER, EPYC, XEON};

fn counts(topology: &Topology) -> [usize; 8] {
    Level::ALL.map(|level| topology.objects(level).len())
}

fn lists(topology: &Topology, level: Level) -> Vec<String> {
    let list = |object: Vec<convoy_topology::Cpu>| {
        let mut ids = Vec::from_iter(object.iter().map(|cpu| cpu.id));
        ids.sort_unstable();
        format_list(&ids)
    };
    topology.objects(level).into_iter().map(list).collect()
}

#[test]
fn an_epyc_has_several_l3_caches_in_a_numa_node() {
    let epyc = EPYC.whole();
    assert_eq!(counts(&epyc), [1, 2, 4, 16, 64, 64, 64, 128]);
    assert_eq!(lists(&epyc, Level::Package), ["0-31,64-95", "32-63,96-127"]);
    assert_eq!(lists(&epyc, Level::L3Cache)[..2], ["0-3,64-67", "4-7,68-71"]);
    assert_eq!(lists(&epyc, Level::Thread)[..3], ["0", "64", "1"]);
}

#[test]
fn a_xeon_has_several_numa_nodes_in_an_l3_cache() {
    let xeon = XEON.whole();
    assert_eq!(counts(&xeon), [1, 2, 4, 2, 16, 16, 16, 32]);
    assert_eq!(lists(&xeon, Level::L3Cache), lists(&xeon, Level::Package));
    assert_eq!(lists(&xeon, Level::Numa)[1], "2,6,10,14,18,22,26,30");
    assert_eq!(lists(&xeon, Level::Core)[..5], ["0,16", "4,20", "8,24", "12,28", "2,18"]);
}

#[test]
fn a_container_has_only_what_its_cgroup_allows() {
    let allowed = [30, 31, 32, 33, 94, 95, 100];
    assert_eq!(lists(&EPYC.within(&allowed), Level::L3Cache), ["30-31,94-95", "32-33", "100"]);
    let sandboxed = CONTAINER.within(&allowed);
    assert_eq!(counts(&sandboxed), [1, 2, 1, 2, 5, 5, 5, 7]);
    assert_eq!(lists(&sandboxed, Level::Core), ["30,94", "31,95", "32", "33", "100"]);
    let bare = Topology::read(&Sysfs::at("/nonexistent"), &allowed);
    assert_eq!(counts(&bare), [1, 1, 1, 1, 7, 7, 7, 7]);
}

#[test]
fn a_thread_is_within_the_objects_that_hold_all_of_its_cpus() {
    let (epyc, container) = (EPYC.write(), CONTAINER.write());
    let objects = |tree: &tempfile::TempDir, cpus: &[u32]| {
        let binding = Binding::new(Sysfs::at(tree.path()), cpus.into());
        Level::ALL.map(|level| binding.confinement(level))
    };
    let above = [Within(0), Within(32), Within(48), Within(52)];
    let core = [Within(53), Within(53), Within(53), Several];
    assert_eq!(objects(&epyc, &[53, 117]), *[above, core].as_flattened());
    assert_eq!(objects(&epyc, &[53, 54]), *[above, [Several; 4]].as_flattened());
    assert_eq!(
        objects(&container, &[53]),
        [Within(0), Within(32), Unknown, Unknown, Unknown, Unknown, Within(53), Within(53)]
    );
}

#[test]
fn this_host_has_the_cpus_of_its_affinity_mask() {
    let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
    let listed = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap();
    assert_eq!(lists(&Topology::of_this_host().unwrap(), Level::Host), [listed.trim()]);
    assert_eq!(parse_list(listed), cpus::allowed().ok());
}

#[test]
fn a_list_keeps_its_order_or_is_refused() {
    assert_eq!(parse_list("8, 0-2\n"), Some(vec![8, 0, 1, 2]));
    for list in ["", "1,", "2-1", "a", "-1", "0-4000000000", "0-16383,0"] {
        assert_eq!(parse_list(list), None, "{list}");
    }
}
