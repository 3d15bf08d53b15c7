//! `convoy checkpoint` and `convoy resume`.

use std::ffi::OsString;

use convoy_launcher::{Result, head, query};
use lexopt::Arg::{Long, Value};

use crate::arguments::{Parser, parse_and_run, unexpected};
use crate::jobs::find_job;
use crate::output::print_line;

const CHECKPOINT_USAGE: &str = "\
Usage: convoy checkpoint [--stop] [JOB]

Saves a job that was started with --checkpoint-dir. JOB is its number in `convoy ps`, and is needed
only if you have several.

  --stop  End the job once it is saved";

const RESUME_USAGE: &str = "\
Usage: convoy resume DIR [OPTIONS]

Continues a job from the newest checkpoint in DIR. The options are those of mpiexec that name hosts,
reach them, shape the output, or save the job. With no hosts and no allocation, it uses those it had.";

pub fn checkpoint(arguments: &[OsString]) -> Result<u8> {
    let parse = |parser: &mut Parser| {
        let (mut job, mut stops) = (None, false);
        while let Some(argument) = parser.next()? {
            match argument {
                Long("stop") => stops = true,
                Value(number) if job.is_none() => job = Some(number),
                other => return Err(unexpected(other)),
            }
        }
        Ok((job, stops))
    };
    parse_and_run(arguments, CHECKPOINT_USAGE, parse, |(job, stops)| {
        let (number, name) = find_job(job)?;
        let saved = query::request_checkpoint(&name, stops, |progress| eprintln!("{progress}"));
        print_line(saved.map_err(|cause| format!("job {number}: {cause}"))?)
    })
}

pub fn resume(arguments: &[OsString]) -> Result<u8> {
    match arguments {
        [] => Err(format!("no folder was given\n\n{RESUME_USAGE}")),
        _ if arguments.iter().any(|word| word == "--help" || word == "-h") => {
            print_line(RESUME_USAGE)
        }
        [first, ..] if first.as_encoded_bytes().starts_with(b"-") => head::resume(arguments),
        [directory, options @ ..] => {
            head::resume(&[options, std::slice::from_ref(directory)].concat())
        }
    }
}
