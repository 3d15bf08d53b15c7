//! Convoy's commands. They are one binary, which chooses a command by the name that it is called
//! by.
//!
//! This crate is internal: it is a library only so that its parts can be tested.

mod arguments;
mod checkpoint;
mod doctor;
mod env;
mod gpus;
mod info;
mod jobs;
mod manual;
mod mpiexec;
mod output;
pub mod tune;
mod wrapper;

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;

use convoy_launcher::{Result, head, protocol, roles};

use self::output::{USAGE, VERSION, print_line};
use self::wrapper::Language;

/// Runs the command that the process's arguments name, and returns its exit status.
pub fn main() -> u8 {
    let mut arguments = std::env::args_os();
    let called = PathBuf::from(arguments.next().unwrap_or_default());
    let arguments: Vec<_> = arguments.collect();
    // A suffix, as in Debian's `mpicc.convoy`, makes no difference.
    let name = called.file_stem().unwrap_or_default().to_string_lossy();
    dispatch(&name, &arguments).unwrap_or_else(|message| {
        let _ = writeln!(std::io::stderr(), "{name}: {message}");
        1
    })
}

fn dispatch(name: &str, arguments: &[OsString]) -> Result<u8> {
    let first = arguments.first().map(|word| word.to_string_lossy());
    match (name, first.as_deref()) {
        (_, Some(protocol::AGENT_FLAG)) => roles::run(&arguments[1..]),
        (_, Some(convoy_bootstrap::wire::SPAWNED_FLAG)) => head::spawned::run(&arguments[1..]),
        ("mpiexec" | "mpirun" | "oshrun", _) => mpiexec::run(arguments),
        ("mpicc", _) => wrapper::run(Language::C, arguments),
        ("mpicxx" | "mpic++" | "mpiCC", _) => wrapper::run(Language::Cxx, arguments),
        ("mpifort" | "mpif90" | "mpif77", _) => wrapper::run(Language::Fortran, arguments),
        ("oshcc", _) => wrapper::run_for_shmem(Language::C, arguments),
        ("oshcxx" | "oshc++", _) => wrapper::run_for_shmem(Language::Cxx, arguments),
        ("ompi_info", _) => info::compat::ompi_info(arguments),
        ("mpichversion", _) => info::compat::mpichversion(arguments),
        (_, Some("run")) => mpiexec::run(&arguments[1..]),
        (_, Some("ps")) => jobs::ps(&arguments[1..]),
        (_, Some("why")) => jobs::why(&arguments[1..]),
        (_, Some("checkpoint")) => checkpoint::checkpoint(&arguments[1..]),
        (_, Some("resume")) => checkpoint::resume(&arguments[1..]),
        (_, Some("doctor")) => doctor::run(&arguments[1..]),
        (_, Some("cc")) => wrapper::run(Language::C, &arguments[1..]),
        (_, Some("c++")) => wrapper::run(Language::Cxx, &arguments[1..]),
        (_, Some("fortran")) => wrapper::run(Language::Fortran, &arguments[1..]),
        (_, Some("env")) => env::run(&arguments[1..]),
        (_, Some("tune")) => tune::run(&arguments[1..]),
        (_, Some("info")) => info::run(&arguments[1..]),
        (_, Some("manual")) => manual::run(&arguments[1..]),
        (_, Some("--version" | "-V")) => print_line(format!("Convoy {VERSION}")),
        (_, Some("--help" | "-h" | "help")) => print_line(USAGE),
        (_, Some(other)) => Err(format!("there is no command `{other}`\n\n{USAGE}")),
        (_, None) => Err(format!("no command was given\n\n{USAGE}")),
    }
}
