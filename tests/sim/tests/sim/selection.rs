//! Which algorithm `tuned` picks.

use convoy_core::coll::{Collective, Form};
use convoy_sim::{Conditions, Job};

use crate::model::{Case, Trial};

const WITHOUT_SM: (&str, &str) = ("coll_sm_priority", "-1");

/// The algorithm that every rank of a new job uses for an allreduce.
fn chosen(job: Job, words: usize, commutes: bool) -> &'static str {
    let collective = Collective::Allreduce;
    let case = Case { collective, root: 0, words, in_place: false, commutes, salt: 0 };
    job.run(async |rank| {
        let (trial, call) = Trial::prepare(&rank.world, case);
        rank.world.collective(Form::Nonblocking, &call).unwrap().await.unwrap();
        trial.check();
    });
    let counters = convoy_coll::DESCRIPTORS.iter().flat_map(|component| component.counters);
    let used: Vec<_> = counters.filter(|counter| job.counter(counter.name) > 0).collect();
    assert_eq!(used.len(), 1);
    used[0].name.trim_start_matches("coll_tuned_allreduce_").trim_end_matches("_calls")
}

#[test]
fn a_forced_algorithm_beats_a_file_which_beats_the_built_in_rules() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "1 2 2  4 3  8 2 0 0  80 0 0 0  160 4 0 0  8 1  0 6 0 0").unwrap();
    let rules = ("coll_tuned_dynamic_rules_filename", file.path().to_str().unwrap());
    let forced = ("coll_tuned_allreduce_algorithm", "Basic_Linear");
    let job = |size, it: &[_]| Job::new(size, Conditions::IDEAL, &[it, &[WITHOUT_SM]].concat());
    assert_eq!(chosen(job(3, &[rules]), 1, true), "recursive_doubling");
    assert_eq!(chosen(job(4, &[rules]), 9, true), "binomial");
    assert_eq!(chosen(job(7, &[rules]), 10, true), "recursive_doubling");
    assert_eq!(chosen(job(7, &[rules]), 20, true), "ring");
    assert_eq!(chosen(job(7, &[rules]), 20, false), "recursive_doubling");
    assert_eq!(chosen(job(9, &[rules]), 20, true), "rabenseifner");
    assert_eq!(chosen(job(9, &[rules, forced]), 20, true), "linear");
    let off = ("coll_tuned_use_dynamic_rules", "0");
    assert_eq!(chosen(job(9, &[rules, forced, off]), 20, true), "recursive_doubling");
}

#[test]
fn the_built_in_rules_go_by_size_and_crowding() {
    let job = || Job::new(4, Conditions::IDEAL, &[WITHOUT_SM]);
    assert_eq!(chosen(job(), 1 << 12, true), "rabenseifner");
    assert_eq!(chosen(job(), 1 << 18, true), "segmented_ring");
    assert_eq!(chosen(job(), 1 << 17, false), "rabenseifner");
    assert_eq!(chosen(Job::oversubscribed(4, Conditions::IDEAL, &[WITHOUT_SM]), 1, true), "linear");
}
