//! A socket, together with its encryption if it has any.

use std::io;

use crate::handshake::Proof;
use crate::noise::{Cipher, Handshake};
use crate::records::Records;
use crate::socket::Socket;

pub struct Channel {
    pub socket: Socket,
    /// This is `None` in the clear, and until the handshake has yielded keys.
    pub records: Option<Box<Records>>,
}

impl From<Socket> for Channel {
    fn from(socket: Socket) -> Self {
        Self { socket, records: None }
    }
}

impl Channel {
    /// Takes the keys of a complete handshake, and returns its hash.
    pub fn begin_encrypting(&mut self, handshake: Handshake) -> io::Result<Proof> {
        let (hash, cipher) = handshake.finish()?;
        self.records = Some(Records::new(cipher).into());
        Ok(hash)
    }

    pub fn cipher(&mut self) -> Option<&mut Cipher> {
        self.records.as_mut().map(|records| &mut records.cipher)
    }

    /// Returns whether part of a record has been read.
    #[inline]
    pub fn is_inside_record(&self) -> bool {
        self.records.as_ref().is_some_and(|records| records.is_inside_record())
    }
}
