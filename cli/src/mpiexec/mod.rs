//! The launcher.
//!
//! It starts an agent on each other host, hears from all what hardware they have, places the ranks,
//! and then has every host start its own. On its own host it is the agent.

mod brood;
mod connections;
mod console;
mod copies;
mod display;
mod environment;
mod files;
mod head;
mod input;
mod job;
mod kin;
mod launcher;
mod layout;
mod options;
mod parent;
mod pattern;
mod policies;
mod profile;
mod resources;
mod roster;
mod sink;
pub mod site;
pub mod spawned;
pub mod table;
mod watch;

use std::ffi::OsString;

use self::head::Head;
use self::job::Job;
use self::options::{Options, Question};
use crate::node::limits;
use crate::{Result, VERSION, answer};

pub fn run(arguments: &[OsString]) -> Result<u8> {
    let options = Options::parse(arguments)?;
    match options.question {
        Some(Question::Help) => return answer(table::help()),
        Some(Question::Version) => return answer(format!("mpiexec (Convoy) {VERSION}")),
        None => {}
    }
    let job = Job::describe(options)?;
    let others = job.hosts_to_reach()?;
    job.options.display.report_pid()?;
    Head::start(job, others, None).and_then(Head::run).map_err(|cause| limits::explain(&cause))
}
