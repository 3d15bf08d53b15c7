//! Publishes ports under service names (MPI 5.0, "Name Publishing").

use convoy_bootstrap::wire::{DpmReply, DpmRequest, NameRequest};
use convoy_core::info::Info;
use convoy_core::{Class, Error, Result, error};

use crate::Process;

/// The most bytes in the name of a service or a port: `MPI_MAX_PORT_NAME`, less C's terminator.
const LONGEST_NAME: usize = 1023;

impl Process {
    pub fn publish_name(&self, service: &str, port: &str) -> Result<()> {
        let (service, port) =
            (checked_name(service, Class::Service)?, checked_name(port, Class::Port)?);
        self.name_request(Class::Service, NameRequest::Publish { service, port }).map(drop)
    }

    pub fn unpublish_name(&self, service: &str, port: &str) -> Result<()> {
        let (service, port) =
            (checked_name(service, Class::Service)?, checked_name(port, Class::Port)?);
        self.name_request(Class::Service, NameRequest::Unpublish { service, port }).map(drop)
    }

    pub fn lookup_name(&self, service: &str, hints: &Info) -> Result<String> {
        // A family is a job together with all the jobs that it has spawned, directly or not.
        let (service, family_only) =
            (checked_name(service, Class::Name)?, hints.get("range") == Some("nspace"));
        self.name_request(Class::Name, NameRequest::Lookup { service, family_only })
    }

    fn name_request(&self, class: Class, request: NameRequest) -> Result<String> {
        let client = self.dpm_client();
        match self.in_helper_thread(|| client.run(DpmRequest::Name(request)))? {
            Ok(DpmReply::Port(port)) => Ok(port),
            Ok(_) => Err(error!(Intern, "mpiexec answered another question")),
            Err(reason) => Err(Error::new(class, reason)),
        }
    }
}

fn checked_name(name: &str, class: Class) -> Result<String> {
    match name.len() {
        1..=LONGEST_NAME => Ok(name.into()),
        len => {
            Err(Error::new(class, format_args!("a name has 1 to {LONGEST_NAME} bytes, not {len}")))
        }
    }
}
