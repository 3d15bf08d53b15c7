//! A menu is the algorithms of one collective, under Open MPI's names and ids.

use convoy_core::coll::{Call, Collective, Team};
use convoy_core::mca::{Enumeration, Kind, Parameter, Scope, Setting, Value};
use convoy_core::task::Task;

pub struct Menu {
    pub collective: Collective,
    /// The collective's number in a classic rules file.
    pub id: usize,
    pub names: &'static Enumeration,
    pub algorithms: &'static [Algorithm],
}

pub struct Algorithm {
    /// The ids that mean it.
    pub ids: &'static [i32],
    /// The name of the variable that counts its calls.
    pub counter: &'static str,
    /// Gives the team back if it cannot serve the call.
    pub start: fn(Team, &Call, Knobs) -> Result<Task, Team>,
}

/// What a rule says besides its algorithm. Zero leaves either to the algorithm.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Knobs {
    pub fanout: usize,
    pub segment: usize,
}

impl Knobs {
    /// The number of chains, or the radix of a k-nomial tree.
    pub fn width(self) -> usize {
        if self.fanout == 0 { 4 } else { self.fanout }
    }

    /// The segment size, for an algorithm that is pointless without one.
    pub fn segment_or_default(self) -> usize {
        if self.segment == 0 { 128 << 10 } else { self.segment }
    }
}

impl Menu {
    /// The index of the algorithm that an id means. Id 0 means none.
    pub fn algorithm(&self, id: i32) -> Option<usize> {
        self.algorithms.iter().position(|algorithm| algorithm.ids.contains(&id))
    }
}

/// A parameter of a menu, which is 0 unless it is set.
pub const fn parameter<T: Setting>(
    name: &'static str,
    synonyms: &'static [&'static str],
    kind: Kind,
    help: &'static str,
) -> Parameter {
    let mut parameter = Parameter::new::<T>(name, help, 5, &|| Value::Number(0));
    (parameter.kind, parameter.synonyms) = (kind, synonyms);
    (parameter.scope, parameter.anytime) = (Scope::AllEq, true);
    parameter
}

/// Declares `MENUS`, with their `PARAMETERS` and `COUNTERS`. A row is an algorithm's own name,
/// Open MPI's ids and names that mean it, any condition on the call, and its task.
macro_rules! menus {
    (|$team:ident, $knobs:ident| $($op:literal $id:literal $collective:ident, $call:pat => {
        $($name:literal [$($number:literal $alias:literal),+] $(if $fits:expr)? => $task:expr,)+
    })+) => {
        pub const MENUS: &[Menu] = &[$(Menu {
            collective: Collective::$collective,
            id: $id,
            names: menus!(@names $op $($($number $alias)+)+),
            algorithms: &[$(Algorithm {
                ids: &[$($number),+],
                counter: concat!("coll_tuned_", $op, "_", $name, "_calls"),
                start: |$team, call, #[allow(unused_variables)] $knobs| match call {
                    $call $(if $fits)? => Ok($task),
                    _ => Err($team),
                },
            }),+],
        }),+];

        pub const PARAMETERS: &[Parameter] = &[$(
            parameter::<i32>(
                concat!("coll_tuned_", $op, "_algorithm"),
                &[],
                Kind::Enum(menus!(@names $op $($($number $alias)+)+)),
                concat!("The algorithm for every ", $op, " that it can serve. With 0 the rules choose."),
            ),
            parameter::<usize>(
                concat!("coll_tuned_", $op, "_algorithm_segmentsize"),
                &[],
                Kind::Size,
                concat!("The bytes in a segment of a forced ", $op, " algorithm that has segments."),
            ),
            parameter::<u32>(
                concat!("coll_tuned_", $op, "_algorithm_tree_fanout"),
                &[
                    concat!("coll_tuned_", $op, "_algorithm_chain_fanout"),
                    concat!("coll_tuned_", $op, "_algorithm_knomial_radix"),
                ],
                Kind::Unsigned,
                concat!("The chains or the radix of a forced ", $op, " algorithm that has them. 0 means 4."),
            ),
        )+];

        pub const COUNTERS: &[Pvar] = &[$($(Pvar::new(
            concat!("coll_tuned_", $op, "_", $name, "_calls"),
            PvarClass::Counter,
            concat!("Times that ", $op, ", in any form, ran the algorithm ", $name, "."),
        ), Pvar::new(
            concat!("coll_tuned_", $op, "_", $name, "_active"),
            PvarClass::Level,
            concat!("Calls of ", $op, " in progress with the algorithm ", $name, "."),
        ), Pvar::new(
            concat!("coll_tuned_", $op, "_", $name, "_active_peak"),
            PvarClass::HighWatermark,
            concat!("The most calls of ", $op, " in progress with the algorithm ", $name, "."),
        ), Pvar::new(
            concat!("coll_tuned_", $op, "_", $name, "_active_time"),
            PvarClass::Timer,
            concat!("The time for which ", $op, " was in progress with the algorithm ", $name, "."),
        ),)+)+];
    };
    (@names $op:literal $($number:literal $alias:literal)+) => {
        &Enumeration {
            name: concat!("coll_tuned_", $op, "_algorithms"),
            items: &[(0, "ignore"), $(($number, $alias)),+],
        }
    };
}
pub(super) use menus;
