//! The entry point of a spawned job's launcher.

use std::ffi::OsString;

use convoy_bootstrap::wire::{self, LaunchRequest, ToParent};

use super::{Head, parent};
use crate::Result;
use crate::job::Job;
use crate::job::spawned::spawned_job_options;
use crate::node::limits;
use crate::node::outbox::encode_frame;

pub fn run(arguments: &[OsString]) -> Result<u8> {
    if arguments != [OsString::from(wire::VERSION.to_string())] {
        return Err(format!("{} is for the MPI library of this release", wire::SPAWNED_FLAG));
    }
    let unreadable = |cause| format!("cannot read the request to spawn a job: {cause}");
    let mut control = parent::control_socket().map_err(unreadable)?;
    let request: LaunchRequest =
        control.receive().map_err(unreadable)?.ok_or("no request came to spawn a job")?;
    let plan = || {
        let job = Job::describe(spawned_job_options(request)?)?;
        job.remote_hosts_to_start().map(|remote_hosts| (job, remote_hosts))
    };
    match plan() {
        Ok((job, remote_hosts)) => Head::start(job, remote_hosts, Some(control), None)
            .and_then(Head::run)
            .map_err(|it| limits::describe_error(&it)),
        Err(reason) => {
            control.close_with(encode_frame(&ToParent::Refused(reason)));
            Ok(1)
        }
    }
}
