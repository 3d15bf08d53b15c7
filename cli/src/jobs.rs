//! `convoy ps` and `convoy why`, which query the running mpiexecs on this host.

use std::ffi::OsString;
use std::io;

use convoy_launcher::Result;
use convoy_launcher::query::{JobSummary, Topic, find_jobs, request_summary};
use lexopt::Arg::{Long, Value};

use crate::arguments::{Parser, parse_and_run, unexpected};
use crate::output::print_line;

const PS_USAGE: &str = "\
Usage: convoy ps

Lists your jobs whose mpiexec runs on this host. Root sees those of all users.";

const WHY_USAGE: &str = "\
Usage: convoy why [--stacks] [JOB]

Shows what each rank of a job is waiting for. JOB is its number in `convoy ps`, and is needed only if
you have several.

  --stacks  Also show where each rank is in the program's code";

pub fn ps(arguments: &[OsString]) -> Result<u8> {
    let parse = |parser: &mut Parser| match parser.next()? {
        Some(argument) => Err(unexpected(argument)),
        None => Ok(()),
    };
    parse_and_run(arguments, PS_USAGE, parse, |()| list_jobs())
}

pub fn why(arguments: &[OsString]) -> Result<u8> {
    let parse = |parser: &mut Parser| {
        let (mut job, mut topic) = (None, Topic::Summary);
        while let Some(argument) = parser.next()? {
            match argument {
                Long("stacks") => topic = Topic::Stacks,
                Value(number) if job.is_none() => job = Some(number),
                other => return Err(unexpected(other)),
            }
        }
        Ok((job, topic))
    };
    parse_and_run(arguments, WHY_USAGE, parse, show_waits)
}

fn list_jobs() -> Result<u8> {
    let mut lines =
        vec![format!("{:>8} {:>6} {:>8} {:>10}  COMMAND", "JOB", "RANKS", "BLOCKED", "TIME")];
    for (number, name) in find_jobs()? {
        match request_summary(&name, Topic::Summary) {
            Ok(JobSummary { ranks, blocked, seconds, command, .. }) => {
                let time =
                    format!("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
                lines.push(format!("{number:>8} {ranks:>6} {blocked:>8} {time:>10}  {command}"));
            }
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {
                lines
                    .push(format!("{number:>8} (its mpiexec does not answer, and may be stopped)"));
            }
            // The job has just ended, or belongs to another user.
            Err(_) => {}
        }
    }
    print_line(printable(&lines.join("\n")))
}

/// Returns the number and the socket of the job with this number, or of the only one.
pub fn find_job(wanted: Option<OsString>) -> Result<(u32, String)> {
    let mut jobs = Vec::from_iter(find_jobs()?);
    if let Some(wanted) = wanted {
        jobs.retain(|(number, _)| *wanted == *number.to_string());
    }
    match &jobs[..] {
        [job] => Ok(job.clone()),
        [] => Err(
            "you have no such job here; run this on mpiexec's host, where `convoy ps` lists yours"
                .into(),
        ),
        _ => Err("you have several jobs here; give the number that `convoy ps` shows".into()),
    }
}

fn show_waits((wanted, topic): (Option<OsString>, Topic)) -> Result<u8> {
    let (number, name) = &find_job(wanted)?;
    let JobSummary { command, report, .. } =
        request_summary(name, topic).map_err(|cause| match cause.kind() {
            io::ErrorKind::WouldBlock => {
                format!("job {number}'s mpiexec does not answer, and may be stopped")
            }
            _ => format!("cannot ask job {number}: {cause}"),
        })?;
    print_line(printable(&format!("job {number}: {command}\n{}", report.trim_end())))
}

/// Replaces control characters, since another user's text must not control root's terminal.
fn printable(text: &str) -> String {
    text.replace(|letter: char| letter.is_control() && letter != '\n', " ")
}
