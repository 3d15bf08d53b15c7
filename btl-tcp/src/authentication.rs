//! The first two messages of a handshake, in the clear or with encryption, for peers and for ports.
//!
//! With encryption the hello is followed by Noise's first message and is its prologue, and the
//! [`Challenge`] is Noise's second message. The rest of the handshake is then encrypted, and the
//! client's proof is the hash of the Noise handshake.

use std::io;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::channel::Channel;
use crate::handshake::{Challenge, Magic, Message, MessageReader, PairKey, Proof, fresh_nonce};
use crate::keys::{Key, Mode};
use crate::noise::{self, Forged, Handshake};

/// The payload that makes Noise's second message as long as a [`Challenge`].
const CHALLENGE_PADDING: &[u8] = &[0; size_of::<Challenge>() - noise::HANDSHAKE_LEN];

/// A message with which a client begins.
pub trait FirstMessage: Message {
    /// This takes the place of [`Message::MAGIC`] when the client encrypts.
    const ENCRYPTED_MAGIC: Magic;

    fn prologue(&self) -> Vec<u8> {
        [&Self::ENCRYPTED_MAGIC, self.as_bytes()].concat()
    }
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C, packed)]
struct WithNoise<H> {
    hello: H,
    noise: [u8; noise::HANDSHAKE_LEN],
}

impl<H: FirstMessage> Message for WithNoise<H> {
    const MAGIC: Magic = H::ENCRYPTED_MAGIC;
}

/// The client's side, until the challenge has come.
pub struct Greeting<H>(Sent<H>);

enum Sent<H> {
    Clear(H, PairKey),
    Encrypted(WithNoise<H>, Handshake),
}

impl<H: FirstMessage> Greeting<H> {
    pub fn new(hello: H, key: &Key) -> io::Result<Self> {
        Ok(Self(match key {
            Key::Clear(key) => Sent::Clear(hello, key.clone()),
            Key::Encrypted(credentials) => {
                let mut handshake = Handshake::initiator(credentials, &hello.prologue())?;
                let noise = handshake.write(&[])?[..].try_into().map_err(io::Error::other)?;
                Sent::Encrypted(WithNoise { hello, noise }, handshake)
            }
        }))
    }

    pub fn send(&self, channel: &mut Channel) -> io::Result<()> {
        match &self.0 {
            Sent::Clear(hello, _) => hello.send(channel),
            Sent::Encrypted(hello, _) => hello.send(channel),
        }
    }

    /// Checks the server's proof, and returns the client's. A wrong proof is [`Forged`].
    pub fn verify(self, challenge: &Challenge, channel: &mut Channel) -> io::Result<Proof> {
        match self.0 {
            Sent::Clear(hello, key) => {
                let proofs = key.proofs(&hello, &challenge.nonce);
                if proofs.server != challenge.proof {
                    return Err(Forged.into());
                }
                Ok(proofs.client.into())
            }
            Sent::Encrypted(_, mut handshake) => {
                handshake.read(challenge.as_bytes())?;
                channel.begin_encrypting(handshake)
            }
        }
    }
}

/// The server's side, from the hello until the challenge has been sent.
pub struct ReceivedHello<H> {
    pub hello: H,
    noise: Option<[u8; noise::HANDSHAKE_LEN]>,
}

impl<H: FirstMessage> ReceivedHello<H> {
    pub fn read(reader: &mut MessageReader, channel: &mut Channel, mode: Mode) -> io::Result<Self> {
        Ok(match mode {
            Mode::Clear => Self { hello: reader.receive(channel)?, noise: None },
            Mode::Encrypted => {
                let WithNoise { hello, noise } = reader.receive(channel)?;
                Self { hello, noise: Some(noise) }
            }
        })
    }

    /// Sends the challenge, and returns the proof that the client must give.
    pub fn challenge(&self, key: &Key, channel: &mut Channel) -> io::Result<blake3::Hash> {
        match key {
            Key::Clear(key) => {
                let nonce = fresh_nonce()?;
                let proofs = key.proofs(&self.hello, &nonce);
                Challenge { nonce, proof: proofs.server.into() }.send(channel)?;
                Ok(proofs.client)
            }
            Key::Encrypted(credentials) => {
                let mut handshake = Handshake::responder(credentials, &self.hello.prologue())?;
                if let Err(forged) = self.noise.ok_or(Forged).and_then(|it| handshake.read(&it)) {
                    Challenge::WRONG_PROCESS.send(channel)?;
                    return Err(forged.into());
                }
                let message = handshake.write(CHALLENGE_PADDING)?;
                let challenge = Challenge::read_from_bytes(&message).expect("it has been padded");
                challenge.send(channel)?;
                channel.begin_encrypting(handshake).map(Into::into)
            }
        }
    }
}
