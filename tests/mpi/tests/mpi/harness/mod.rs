//! Builds the test programs and runs them, each time in a scratch directory with a bare
//! environment.
//!
//! `CONVOY_PREFIX` names the installation under test. Without it, `make PROFILE=dev` builds one.

mod build;
mod job;
mod outcome;
pub mod peers;
mod script;

pub use build::{criu, prefix};
pub use job::{FABRICS, Job};
pub use outcome::Outcome;
pub use script::{Script, is_installed};

/// Declares a test for each `case on ranks` of a program, which must pass on every fabric.
macro_rules! cases {
    ($program:literal: $($case:ident on $($ranks:literal)&+,)+) => {$(
        #[test]
        fn $case() {
            for ranks in [$($ranks),+] {
                crate::harness::Job::new($program, stringify!($case)).ranks(ranks).passes_on_each_fabric();
            }
        }
    )+};
}

/// Leaves a test that cannot run here, saying why. In CI every test must run.
macro_rules! require {
    ($condition:expr, $($reason:tt)+) => {
        if !$condition {
            assert!(std::env::var("CI").as_deref() != Ok("true"), $($reason)+);
            // Not `eprintln`, which the test runner hides.
            let line = format!("skipped in {}: {}\n", module_path!(), format_args!($($reason)+));
            return std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes()).unwrap();
        }
    };
}

/// Leaves a test unless this process is root. The argument says what needs that.
macro_rules! require_root {
    ($what:literal) => {
        require!(rustix::process::geteuid().is_root(), "{} needs root", $what)
    };
}

macro_rules! require_peers {
    () => {
        let missing = crate::harness::peers::missing();
        require!(missing.is_none(), "{}", missing.unwrap());
    };
}
