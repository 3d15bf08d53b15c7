//! The pseudo-terminals of ranks: for their output, and for a debugger.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{ioctl_tiocsctty, setsid};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{OptionalActions, Winsize, tcgetattr, tcsetattr, tcsetwinsize};

/// Returns this process's end of a new pseudo-terminal, and then the child's.
fn open() -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let ours = openpt(flags)?;
    unlockpt(&ours)?;
    let theirs = ioctl_tiocgptpeer(&ours, flags)?;
    Ok((ours, theirs))
}

/// Gives a command a controlling terminal. Returns where to read its output, and where to type.
pub fn give_to(
    command: &mut Command,
    (rows, columns): (u16, u16),
) -> io::Result<(OwnedFd, OwnedFd)> {
    let (ours, theirs) = open()?;
    tcsetwinsize(&ours, Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 })?;
    command.stdin(theirs.try_clone()?).stdout(theirs.try_clone()?).stderr(theirs);
    let take_control = || Ok(setsid().and_then(|_| ioctl_tiocsctty(rustix::stdio::stdin()))?);
    // SAFETY: `take_control` only makes system calls, and allocates nothing.
    unsafe { command.pre_exec(take_control) };
    Ok((ours.try_clone()?, ours))
}

/// Opens a pseudo-terminal to use like a pipe. Every language's runtime flushes each line that
/// is written to a terminal.
pub fn for_output() -> io::Result<(OwnedFd, OwnedFd)> {
    let (ours, theirs) = open()?;
    let mut modes = tcgetattr(&theirs)?;
    modes.make_raw();
    tcsetattr(&theirs, OptionalActions::Now, &modes)?;
    Ok((ours, theirs))
}
