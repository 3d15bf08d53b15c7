//! The four messages by which two processes authenticate each other, and agree where their streams
//! resume.
//!
//! The client, which is the process that connects, sends [`Hello`]. The server sends [`Challenge`],
//! the client [`Response`], and the server [`Decision`]. Frames follow only if the server has
//! accepted the connection.

use std::io::{self, ErrorKind};

use convoy_core::bootstrap::{JobId, Secret};
use convoy_core::peer::Name;
use rustix::rand::{GetRandomFlags, getrandom};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::authentication::FirstMessage;
use crate::channel::Channel;
use crate::noise::TAG_LEN;

pub type Nonce = [u8; 32];
pub type Proof = [u8; 32];

pub fn fresh_nonce() -> io::Result<Nonce> {
    let mut nonce = Nonce::default();
    // A request of up to 256 bytes is never cut short (getrandom(2)).
    rustix::io::retry_on_intr(|| getrandom(&mut nonce, GetRandomFlags::empty()))?;
    Ok(nonce)
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct WireName {
    job: U64,
    rank: U32,
}

impl From<Name> for WireName {
    fn from(name: Name) -> Self {
        Self { job: name.job.0.into(), rank: name.rank.into() }
    }
}

impl From<WireName> for Name {
    fn from(name: WireName) -> Self {
        Self { job: JobId(name.job.get()), rank: name.rank.get() }
    }
}

/// The state that one side sends in a handshake. From it the other side learns where to continue
/// its stream after a lost connection, and whether the handshake is stale.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct StreamState {
    /// The number of bytes that this end has received of the other end's stream.
    pub received: U64,
    /// The number of [`Response`]s that this end has sent. Once a connection is established, all
    /// the responses up to this count are stale.
    pub responses_sent: U64,
    /// The generation number of this side's endpoint, which is never 0. It changes after each
    /// disconnection, when the streams start again from byte 0.
    pub generation: U64,
    /// The other end's generation, or 0 if this generation has had no connection yet.
    pub peer_generation: U64,
}

impl StreamState {
    /// Returns whether the other end has begun a new generation since this end was last connected
    /// to it.
    pub fn has_missed_new_generation_of(&self, theirs: &Self) -> bool {
        self.peer_generation != 0 && self.peer_generation != theirs.generation
    }
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Hello {
    pub from: WireName,
    pub to: WireName,
    /// Which of the two processes' connections this is.
    pub lane: u8,
    pub nonce: Nonce,
}

#[derive(Clone, Copy, PartialEq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Challenge {
    pub nonce: Nonce,
    pub proof: Proof,
}

impl Challenge {
    /// The client has reached a process other than the one that it named. No valid proof is all
    /// zeros, so the client gives this address up.
    pub const WRONG_PROCESS: Self = Self { nonce: [0; 32], proof: [0; 32] };
    /// The server does not know the client's job yet, or has disconnected from it.
    pub const UNKNOWN_CLIENT: Self = Self { nonce: [1; 32], proof: [0; 32] };
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Response {
    pub proof: Proof,
    pub stream_state: StreamState,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Decision {
    /// This is 0 when another connection between the two processes takes precedence.
    pub accepted: u8,
    pub stream_state: StreamState,
}

/// The first bytes of a message, which name the protocol, its version and the message's type.
pub type Magic = [u8; 8];

pub trait Message: Copy + FromBytes + IntoBytes + Immutable {
    const MAGIC: Magic;

    /// Sends the message in one write, for which a new socket always has room.
    fn send(self, channel: &mut Channel) -> io::Result<()> {
        let bytes = match channel.cipher() {
            None => [&Self::MAGIC, self.as_bytes()].concat(),
            Some(cipher) => [&Self::MAGIC, &cipher.seal_to_vec(self.as_bytes())?[..]].concat(),
        };
        if channel.socket.send(&bytes)? < bytes.len() {
            return Err(ErrorKind::WriteZero.into());
        }
        Ok(())
    }
}

impl Message for Hello {
    const MAGIC: Magic = *b"convoy3H";
}

impl FirstMessage for Hello {
    const ENCRYPTED_MAGIC: Magic = *b"convoy1E";
}

impl Message for Challenge {
    const MAGIC: Magic = *b"convoy2C";
}

impl Message for Response {
    const MAGIC: Magic = *b"convoy2R";
}

impl Message for Decision {
    const MAGIC: Magic = *b"convoy2V";
}

/// Collects a handshake message from a nonblocking socket.
#[derive(Default)]
pub struct MessageReader(Vec<u8>);

impl MessageReader {
    /// Returns the next message, and reads nothing beyond it. Fails with `WouldBlock` until the
    /// message is complete, and with `InvalidData` at the first byte that cannot belong to it.
    pub fn receive<M: Message>(&mut self, channel: &mut Channel) -> io::Result<M> {
        let body_len = size_of::<M>() + channel.cipher().map_or(0, |_| TAG_LEN);
        loop {
            let (magic, body) = self.0.split_at(self.0.len().min(M::MAGIC.len()));
            if !M::MAGIC.starts_with(magic) {
                let why = "answered by another program, or another version of Convoy";
                return Err(io::Error::new(ErrorKind::InvalidData, why));
            }
            if body.len() == body_len {
                let opened = channel.cipher().map(|it| it.open_to_vec(body)).transpose()?;
                let message = M::read_from_bytes(opened.as_deref().unwrap_or(body))
                    .expect("the body has the message's length");
                self.0.clear();
                return Ok(message);
            }
            let mut missing = vec![0; M::MAGIC.len() + body_len - self.0.len()];
            let count = channel.socket.receive(&mut missing)?;
            self.0.extend(&missing[..count]);
        }
    }
}

/// The two proofs of one handshake. The comparison of a `Hash` takes constant time.
pub struct Proofs {
    pub client: blake3::Hash,
    pub server: blake3::Hash,
}

/// The key that two processes derive from the secret that they share.
#[derive(Clone)]
pub struct PairKey([u8; 32]);

impl PairKey {
    pub fn new(secret: &Secret) -> Self {
        Self(blake3::derive_key("Convoy TCP handshake 1", &secret.0))
    }

    /// Computes both proofs. Each covers both names, both nonces and the prover's role, so it
    /// cannot be replayed in another handshake or reflected in this one.
    pub fn proofs(&self, hello: &impl Message, challenge: &Nonce) -> Proofs {
        let prove = |role: &Magic| {
            blake3::keyed_hash(&self.0, &[role, hello.as_bytes(), challenge].concat())
        };
        Proofs { client: prove(&Response::MAGIC), server: prove(&Challenge::MAGIC) }
    }
}
