//! The table of mpiexec's options, and of the variables and parameters that say where ranks run.
//!
//! The rows come from the manuals of Open MPI 4 and 5, Hydra and Intel MPI. Each is obeyed, ignored
//! because it cannot change the result, or refused with a remedy. The parser, `--help`, the manual
//! page, the completions and the tables in the docs all read this table.

/// Makes rows that are obeyed. Each has its spellings, the names of its values, its help, and an
/// action on the options.
macro_rules! obeyed {
    ($($names:literal $values:literal $help:literal |$options:pat_param, $given:pat_param| $action:expr;)+) => {
        &[$($crate::job::table::Row {
            names: $names,
            values: $values,
            help: $help,
            effect: $crate::job::table::Effect::Obeyed(|$options, $given| {
                $action;
                Ok(())
            }),
        }),+]
    };
}

/// Makes rows that have no action. Each has its spellings, the names of its values, and a reason or
/// a remedy.
macro_rules! rows {
    ($effect:ident: $($names:literal $values:literal $help:literal;)+) => {
        &[$($crate::job::table::Row {
            names: $names,
            values: $values,
            help: $help,
            effect: $crate::job::table::Effect::$effect,
        }),+]
    };
}

mod directives;
mod foreign;
mod obeyed;
pub(crate) mod values;
pub mod variables;

use std::ffi::OsString;
use std::fmt::Write;

pub use self::values::change_policy;
use super::options::Options;
use crate::Result;

pub struct Row {
    /// The spellings, separated by spaces. Only Hydra or Intel MPI has those after a `|`.
    pub names: &'static str,
    /// A placeholder for each value that the option takes.
    pub values: &'static str,
    /// What the option does, why it can be ignored, or what to use in its place.
    pub help: &'static str,
    pub effect: Effect,
}

pub enum Effect {
    Obeyed(fn(&mut Options, &[OsString]) -> Result<()>),
    /// The row is one of Convoy's own parameters, which is read where it is declared.
    Declared,
    Ignored,
    Refused,
}

/// A title, and its rows.
pub type Group = (&'static str, &'static [Row]);

/// The options that are obeyed.
pub const GROUPS: &[Group] = &[
    ("For each program", obeyed::PROGRAM),
    ("Placement options", obeyed::PLACEMENT),
    ("Environment and parameters", obeyed::ENVIRONMENT),
    ("Input and output", obeyed::STREAMS),
    ("Reports", obeyed::REPORTS),
    ("Looking into a program", obeyed::TOOLS),
    ("Reaching other hosts", obeyed::REMOTE),
    ("Starting without ssh", obeyed::RENDEZVOUS),
    ("Checkpoints", obeyed::SAVING),
    ("The job", obeyed::JOB),
];

/// The other launchers' options that are not obeyed.
pub const FOREIGN_GROUPS: &[Group] = &[
    ("Options that are passed over", foreign::IGNORED),
    ("Options that are refused", foreign::REFUSED),
];

impl Row {
    pub fn spellings(&self) -> impl Iterator<Item = &'static str> + Clone + use<> {
        self.names.split_whitespace().filter(|name| *name != "|")
    }

    /// Whether only Hydra and Intel MPI have the option under the name that was typed.
    pub fn is_hydra_only(&self, typed: &str) -> bool {
        let hydra_names = self.names.split_once('|').unwrap_or_default().1;
        hydra_names.split_whitespace().any(|name| is_spelling_of(name, typed))
    }

    /// Applies the row to `options`. The caller puts the setting's name before an error.
    pub fn apply(&'static self, options: &mut Options, values: &[OsString]) -> Result<()> {
        match self.effect {
            Effect::Obeyed(action) => {
                let earlier = options.policy_changes.len();
                action(options, values)?;
                let changes =
                    options.policy_changes.drain(earlier..).map(|change| (self.names, change));
                options.current_app.policy_changes.extend(changes);
                Ok(())
            }
            Effect::Declared | Effect::Ignored => Ok(()),
            Effect::Refused => Err(format!("Convoy cannot obey this. {}", self.help)),
        }
    }
}

/// Whether `typed` spells the option `name`. One dash is as good as two, and `_` as good as `-`.
fn is_spelling_of(name: &str, typed: &str) -> bool {
    name.trim_start_matches('-') == typed.trim_start_matches('-').replace('_', "-")
}

pub fn find_option(typed: &str) -> Result<&'static Row> {
    let rows = GROUPS.iter().chain(FOREIGN_GROUPS).flat_map(|(_, rows)| *rows);
    if let Some(row) =
        rows.clone().find(|row| row.spellings().any(|name| is_spelling_of(name, typed)))
    {
        return Ok(row);
    }
    let wanted = typed.trim_start_matches('-');
    let distance = |name: &str| strsim::osa_distance(name.trim_start_matches('-'), wanted);
    let nearest = rows.flat_map(Row::spellings).min_by_key(|name| distance(name));
    Err(match nearest.filter(|name| distance(name) <= wanted.len() / 3) {
        Some(name) => format!("there is no option {typed}; did you mean {name}?"),
        None => format!("there is no option {typed}; --help lists them"),
    })
}

pub fn help() -> String {
    const INDENT: usize = 28;
    const WIDTH: usize = 100;
    let mut help = String::from(
        "Usage: mpiexec [OPTIONS] PROGRAM [ARGUMENTS] [: [OPTIONS] PROGRAM [ARGUMENTS]]...\n\n\
         Starts an MPI job, on this host or over ssh. Every option takes one dash or two.\n\n  \
         mpiexec -n 4 ./solver\n  mpiexec --host a:2,b:2 -x OMP_NUM_THREADS=4 ./solver",
    );
    for (title, rows) in GROUPS {
        let _ = write!(help, "\n\n{title}:");
        for row in *rows {
            let names = Vec::from_iter(row.spellings()).join(", ");
            let mut line = format!("  {names} {}", row.values).trim_end().to_owned();
            for (index, word) in row.help.replace('`', "").split(' ').enumerate() {
                if (index == 0 && line.len() >= INDENT) || line.len() + word.len() >= WIDTH {
                    let _ = write!(help, "\n{}", std::mem::take(&mut line));
                }
                line = format!("{line:INDENT$} {word}");
            }
            let _ = write!(help, "\n{line}");
        }
    }
    help + "\n\n`convoy manual tables` also lists the other launchers' options and variables."
}
