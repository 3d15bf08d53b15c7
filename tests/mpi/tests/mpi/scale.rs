//! Many objects, and messages past the range of an `int`.

use crate::harness::Job;

cases! { "scale":
    many_communicators on 2,
}

/// One test, so that only one of these jobs holds its memory at a time.
#[test]
fn messages_of_gibibytes() {
    require!(available_gibibytes() >= 7, "two ranks with 3 GiB each need 7 GiB of free memory");
    for case in ["three_gibibytes", "broadcast_of_two_gibibytes"] {
        Job::new("scale", case).passes_on_each_fabric();
    }
}

fn available_gibibytes() -> u64 {
    let memory = std::fs::read_to_string("/proc/meminfo").unwrap();
    let kibibytes = memory.split_whitespace().skip_while(|&word| word != "MemAvailable:").nth(1);
    kibibytes.unwrap().parse::<u64>().unwrap() >> 20
}
