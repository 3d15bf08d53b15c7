//! Checks a BTL against the contract in [`convoy_core::btl`].
//!
//! [`check`] runs the whole suite. A BTL's own tests can use the same harness, [`Trial`], in which
//! each rank is a thread, every frame that arrives is verified, and a hang becomes a failure.

mod delivery;
mod frames;
mod memory;
mod rank;
mod recorder;
mod trial;
mod waiting;

use convoy_core::Result;
use convoy_core::bootstrap::RankInfo;
use convoy_core::btl::Btl;

pub use rank::{Rank, SendCall};
pub use recorder::DirectReceive;
pub use trial::{Modex, Trial};

/// Runs the suite, and panics at the first failure. `component` is the key under which the BTL's
/// address is published.
pub fn check(component: &str, open: impl Fn(&RankInfo) -> Result<Box<dyn Btl>> + Sync) {
    for oversubscribed in [false, true] {
        println!("oversubscribed: {oversubscribed}");
        run_cases(Trial::new(component, &open).oversubscribed(oversubscribed));
    }
}

/// Runs half of [`check`], which suffices for a BTL that does not ask whether its host is
/// oversubscribed.
pub fn check_once(component: &str, open: impl Fn(&RankInfo) -> Result<Box<dyn Btl>> + Sync) {
    run_cases(Trial::new(component, &open));
}

fn run_cases(trial: Trial<'_>) {
    macro_rules! named {
        ($($case:path),+ $(,)?) => { [$((stringify!($case), $case as fn(Trial<'_>))),+] };
    }
    let cases = named![
        delivery::limits_are_well_formed,
        delivery::frames_keep_their_order_whichever_call_sent_them,
        delivery::every_size_is_copied_intact,
        delivery::many_send_to_one,
        delivery::all_send_to_all_at_once,
        delivery::replies_follow_requests,
        delivery::closing_loses_nothing_in_flight,
        memory::every_size_is_sent_in_place_intact,
        memory::large_frames_cross,
        memory::a_registered_region_can_be_read,
        memory::an_exposed_region_takes_puts_and_atomics,
        waiting::an_arrival_wakes_the_receiver,
        waiting::room_wakes_a_sender_that_was_refused,
        waiting::room_that_comes_before_the_sleep_is_not_missed,
        waiting::an_idle_process_can_sleep,
        waiting::an_armed_btl_still_sends_and_polls,
        waiting::a_burst_arrives_though_its_sender_never_calls_again,
    ];
    for (name, case) in cases {
        println!("{name}");
        case(trial);
    }
}
