//! A catalog lists the algorithms of one collective, under Open MPI's names and ids.

use convoy_core::coll::{Call, Collective, Team};
use convoy_core::mca::{Enumeration, Kind, Parameter, Scope, Setting, Value};
use convoy_core::task::Task;

pub struct Catalog {
    pub collective: Collective,
    /// The collective's number in a classic rules file.
    pub classic_id: usize,
    pub names: &'static Enumeration,
    pub algorithms: &'static [Algorithm],
}

pub struct Algorithm {
    pub name: &'static str,
    /// The ids in Open MPI that select this algorithm.
    pub ids: &'static [i32],
    /// The name of the performance variable that counts its calls.
    pub calls_pvar_name: &'static str,
    /// Makes the task, or returns the team as the error if the algorithm cannot serve the call.
    pub start: fn(Team, &Call, Options) -> Result<Task, Team>,
}

/// The options that a rule gives its algorithm. A zero leaves the choice to the algorithm.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Options {
    pub fanout: usize,
    pub segment_size: usize,
}

impl Options {
    /// The number of chains, or the radix of a k-nomial tree.
    pub fn fanout_or_default(self) -> usize {
        if self.fanout == 0 { 4 } else { self.fanout }
    }

    /// The segment size, for an algorithm that needs one.
    pub fn segment_size_or_default(self) -> usize {
        if self.segment_size == 0 { 128 << 10 } else { self.segment_size }
    }
}

impl Catalog {
    /// Returns the index of the algorithm that has this name of Convoy's own.
    pub fn index_of_name(&self, name: &str) -> Option<usize> {
        self.algorithms.iter().position(|algorithm| algorithm.name == name)
    }

    /// Returns the index of the algorithm that an id selects. Id 0 selects none.
    pub fn algorithm_index(&self, id: i32) -> Option<usize> {
        self.algorithms.iter().position(|algorithm| algorithm.ids.contains(&id))
    }
}

/// Declares a parameter of a catalog, whose default is 0.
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

/// Declares `CATALOGS`, with their `PARAMETERS` and `COUNTERS`. A row has an algorithm's own name,
/// the ids and names that select it in Open MPI, any condition on the call, and its task.
macro_rules! catalogs {
    (|$team:ident, $options:ident| $($op:literal $id:literal $collective:ident, $call:pat => {
        $($name:literal [$($number:literal $alias:literal),+] $(if $fits:expr)? => $task:expr,)+
    })+) => {
        pub const CATALOGS: &[Catalog] = &[$(Catalog {
            collective: Collective::$collective,
            classic_id: $id,
            names: catalogs!(@names $op $($($number $alias)+)+),
            algorithms: &[$(Algorithm {
                name: $name,
                ids: &[$($number),+],
                calls_pvar_name: concat!("coll_tuned_", $op, "_", $name, "_calls"),
                start: |$team, call, #[allow(unused_variables)] $options| match call {
                    $call $(if $fits)? => Ok($task),
                    _ => Err($team),
                },
            }),+],
        }),+];

        pub const PARAMETERS: &[Parameter] = &[$(
            parameter::<i32>(
                concat!("coll_tuned_", $op, "_algorithm"),
                &[],
                Kind::Enum(catalogs!(@names $op $($($number $alias)+)+)),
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
pub(super) use catalogs;
