//! End-to-end tests: the programs in `tests/c`, built by `mpicc` and run by `mpiexec`.

#[macro_use]
mod harness;

mod aliases;
mod background;
mod binaries;
mod build_tools;
mod chapters;
mod checking;
mod checkpoints;
mod cluster;
mod collectives;
mod command_lines;
mod compatibility;
mod components;
mod containers;
mod dynamic;
mod encryption;
mod errors;
mod events;
mod exports;
mod faults;
mod files;
mod fortran;
mod functions;
mod growth;
mod header;
mod info;
mod installation;
mod jobs;
mod links;
mod mca;
mod messages;
mod process;
mod profiling;
mod rendezvous;
mod reports;
mod scale;
mod sessions;
mod stacks;
mod stuck;
mod threads;
mod tools;
mod ulfm;
mod windows;
mod wrappers;
