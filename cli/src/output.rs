//! What several commands print, and how they print it.

use std::io::Write;

use convoy_launcher::Result;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The help for `convoy` itself. The shell completions take the subcommands from it.
pub const USAGE: &str = "\
Usage: convoy COMMAND [ARGUMENTS]

  run         Start an MPI job (also installed as mpiexec and mpirun)
  ps          List your jobs on this host
  why         Show what a job's ranks are waiting for: `convoy why [JOB]`
  checkpoint  Save a job that was started with --checkpoint-dir
  resume      Continue a job from its checkpoint: `convoy resume DIR`
  doctor      Check that hosts are ready for jobs, and say how to fix them
  cc          Compile and link a C program (mpicc)
  c++         Compile and link a C++ program (mpicxx)
  fortran     Compile and link a Fortran program (mpifort)
  env         Print the settings that put Convoy under a binary: `convoy env --abi mpich`
  tune        Measure on your hosts, and write settings that beat the defaults
  info        Show the components and the parameters
  manual      Print mpiexec's manual page, or completions: `convoy manual man|bash|zsh|tables`

`convoy run --help` lists the launcher's options.";

/// Prints `text` and a newline, and returns the exit status 0. A closed pipe is not an error.
pub fn print_line(text: impl AsRef<[u8]>) -> Result<u8> {
    match std::io::stdout().write_all(&[text.as_ref(), b"\n"].concat()) {
        Err(cause) if cause.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(format!("cannot write to standard output: {cause}"))
        }
        _ => Ok(0),
    }
}
