//! Messages of any length, each after its length, on a socket that is waited for.
//!
//! With encryption the length is a Noise message of its own, so that nothing is allocated or
//! awaited on a stranger's word. As many others follow as the message needs.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};

use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags};

use super::wait_for_any;
use crate::channel::Channel;
use crate::noise::{MAX_PLAINTEXT_LEN, TAG_LEN};

const PREFIX_LEN: usize = size_of::<u64>();

pub fn send_message(channel: &mut Channel, message: &[u8]) -> io::Result<()> {
    let Some(cipher) = channel.cipher() else { return send_clear(channel.socket.as_fd(), message) };
    let mut sealed = cipher.seal_to_vec(&prefix_of(message))?;
    for part in message.chunks(MAX_PLAINTEXT_LEN) {
        sealed.extend(cipher.seal_to_vec(part)?);
    }
    write_all(channel.socket.as_fd(), &sealed)
}

/// Reads what [`send_message`] wrote, and nothing beyond it.
pub fn receive_message(channel: &mut Channel, limit: usize) -> io::Result<Vec<u8>> {
    let socket = channel.socket.as_fd();
    let Some(records) = &mut channel.records else { return receive_clear(socket, limit) };
    let mut open = |len: usize| {
        io::Result::Ok(records.cipher.open_to_vec(&read_exact(socket, len + TAG_LEN)?)?)
    };
    let (len, mut message) = (announced_len(&open(PREFIX_LEN)?, limit)?, Vec::new());
    while message.len() < len {
        message.extend(open(MAX_PLAINTEXT_LEN.min(len - message.len()))?);
    }
    Ok(message)
}

/// Writes a message to a socket of any kind.
pub fn send_clear(socket: BorrowedFd<'_>, message: &[u8]) -> io::Result<()> {
    write_all(socket, &[&prefix_of(message), message].concat())
}

/// Reads what [`send_clear`] wrote, and nothing beyond it.
pub fn receive_clear(socket: BorrowedFd<'_>, limit: usize) -> io::Result<Vec<u8>> {
    read_exact(socket, announced_len(&read_exact(socket, PREFIX_LEN)?, limit)?)
}

fn prefix_of(message: &[u8]) -> [u8; PREFIX_LEN] {
    (message.len() as u64).to_le_bytes()
}

fn announced_len(prefix: &[u8], limit: usize) -> io::Result<usize> {
    let len = u64::from_le_bytes(prefix.try_into().map_err(io::Error::other)?);
    if len > limit as u64 {
        let why = format!("the other end announced {len} bytes, and the limit is {limit}");
        return Err(io::Error::new(ErrorKind::InvalidData, why));
    }
    Ok(len as usize)
}

fn write_all(socket: BorrowedFd<'_>, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match rustix::net::send(socket, bytes, SendFlags::NOSIGNAL) {
            Ok(count) => bytes = &bytes[count..],
            Err(Errno::AGAIN | Errno::INTR) => wait_for_any([(socket, PollFlags::OUT)], None)?,
            Err(errno) => return Err(errno.into()),
        }
    }
    Ok(())
}

fn read_exact(socket: BorrowedFd<'_>, len: usize) -> io::Result<Vec<u8>> {
    let (mut bytes, mut filled) = (vec![0; len], 0);
    while filled < len {
        match rustix::net::recv(socket, &mut bytes[filled..], RecvFlags::empty()) {
            Ok((0, _)) => {
                return Err(io::Error::new(ErrorKind::UnexpectedEof, "closed by the other end"));
            }
            Ok((count, _)) => filled += count,
            Err(Errno::AGAIN | Errno::INTR) => wait_for_any([(socket, PollFlags::IN)], None)?,
            Err(errno) => return Err(errno.into()),
        }
    }
    Ok(bytes)
}
