//! Lends mpiexec's terminal to the debugger of `--debug`, which has a pseudo-terminal on its host.

use rustix::stdio::stdin;
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcsetattr};

/// While this lives, every key is passed on as it is typed, Ctrl-C too.
pub struct RawTerminal(Termios);

impl RawTerminal {
    pub fn enter() -> Option<Self> {
        let usual = tcgetattr(stdin()).ok()?;
        let mut raw = usual.clone();
        raw.make_raw();
        // The other ranks' lines still need their carriage returns.
        raw.output_modes = usual.output_modes;
        tcsetattr(stdin(), OptionalActions::Now, &raw).ok().map(|()| Self(usual))
    }
}

impl Drop for RawTerminal {
    fn drop(&mut self) {
        let _ = tcsetattr(stdin(), OptionalActions::Now, &self.0);
    }
}
