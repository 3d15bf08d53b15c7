//! The exchange of ports' names over the program's own socket, for `MPI_Comm_join`.
//!
//! A name holds its port's secret. So with encryption each end begins a Noise handshake, and
//! answers the other's with its name. The two share nothing beforehand, and must trust that the
//! socket leads to the right process.

use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;

use super::messages::{receive_clear, send_clear};
use crate::keys::Mode;
use crate::noise::{Credentials, Handshake};

/// The start of the first message of an end that encrypts. No name begins so.
const ENCRYPTED_MAGIC: &[u8] = b"convoy1J";
/// `MPI_MAX_PORT_NAME` of any ABI, and a handshake's own bytes, are less.
const MESSAGE_LIMIT: usize = 2 << 10;

/// Sends `own_name` and returns the other end's, and reads nothing beyond that.
pub fn exchange_names(socket: BorrowedFd<'_>, own_name: &str, mode: Mode) -> io::Result<String> {
    let exchange = |message: &[u8]| {
        send_clear(socket, message)?;
        receive_clear(socket, MESSAGE_LIMIT)
    };
    let mismatch = || io::Error::new(ErrorKind::InvalidData, super::describe_mismatch(mode));
    let name = match mode {
        Mode::Clear => {
            let name = exchange(own_name.as_bytes())?;
            if name.starts_with(ENCRYPTED_MAGIC) {
                return Err(mismatch());
            }
            name
        }
        Mode::Encrypted => {
            let mut ours = Handshake::initiator(&Credentials::Anonymous, ENCRYPTED_MAGIC)?;
            let mut theirs = Handshake::responder(&Credentials::Anonymous, ENCRYPTED_MAGIC)?;
            let first = exchange(&[ENCRYPTED_MAGIC, &ours.write(&[])?].concat())?;
            theirs.read(first.strip_prefix(ENCRYPTED_MAGIC).ok_or_else(mismatch)?)?;
            ours.read(&exchange(&theirs.write(own_name.as_bytes())?)?)?
        }
    };
    Ok(String::from_utf8_lossy(&name).into_owned())
}
