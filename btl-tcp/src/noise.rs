//! The Noise protocol, as the crate `snow` implements it. All encryption goes through this module.
//!
//! Section numbers refer to "The Noise Protocol Framework", revision 34.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::{error, fmt};

use snow::{Builder, HandshakeState, Keypair, TransportState};

/// The bytes by which a sealed message is longer than its plaintext.
pub const TAG_LEN: usize = 16;
/// The most bytes that one message can hold (section 3).
pub const MAX_PLAINTEXT_LEN: usize = u16::MAX as usize - TAG_LEN;
/// The length of a handshake message with no payload: an ephemeral public key, and a tag.
pub const HANDSHAKE_LEN: usize = 32 + TAG_LEN;

/// Each direction changes its key after this many messages (section 11.3). They hold under 64 GiB,
/// which is within the limit that RFC 8446, section 5.5, gives for one AES-GCM key.
const MESSAGES_PER_KEY: u64 = 1 << 20;

const WITH_SHARED_KEY: &str = "Noise_NNpsk0_25519_AESGCM_SHA256";
const WITH_STATIC_KEYS: &str = "Noise_KK_25519_AESGCM_SHA256";
const WITHOUT_KEYS: &str = "Noise_NN_25519_AESGCM_SHA256";

/// What the two ends of a handshake know beforehand, and prove to each other.
#[derive(Clone)]
pub enum Credentials {
    Shared([u8; 32]),
    /// Each end has its own key pair, and knows the other's public key.
    Static {
        own: Arc<Keypair>,
        theirs: Vec<u8>,
    },
    /// The ends prove nothing, so the handshake keeps out only those who cannot alter it.
    Anonymous,
}

impl Credentials {
    fn builder<'a>(&'a self, prologue: &'a [u8]) -> Result<Builder<'a>, snow::Error> {
        let builder = |protocol: &str| Builder::new(protocol.parse()?).prologue(prologue);
        match self {
            Self::Shared(key) => builder(WITH_SHARED_KEY)?.psk(0, key),
            Self::Static { own, theirs } => builder(WITH_STATIC_KEYS)?
                .local_private_key(&own.private)?
                .remote_public_key(theirs),
            Self::Anonymous => builder(WITHOUT_KEYS),
        }
    }
}

pub fn generate_keypair() -> io::Result<Keypair> {
    let generate = || Builder::new(WITH_STATIC_KEYS.parse()?).generate_keypair();
    generate().map_err(local_failure)
}

/// A handshake of two messages, in which both ends draw new ephemeral keys.
pub struct Handshake(Box<HandshakeState>);

impl Handshake {
    /// The handshake succeeds only if the responder has the same `prologue`.
    pub fn initiator(credentials: &Credentials, prologue: &[u8]) -> io::Result<Self> {
        let state = credentials.builder(prologue).and_then(Builder::build_initiator);
        Ok(Self(state.map_err(local_failure)?.into()))
    }

    pub fn responder(credentials: &Credentials, prologue: &[u8]) -> io::Result<Self> {
        let state = credentials.builder(prologue).and_then(Builder::build_responder);
        Ok(Self(state.map_err(local_failure)?.into()))
    }

    /// Returns this end's message.
    pub fn write(&mut self, payload: &[u8]) -> io::Result<Vec<u8>> {
        let mut message = vec![0; HANDSHAKE_LEN + payload.len()];
        let len = self.0.write_message(payload, &mut message).map_err(local_failure)?;
        message.truncate(len);
        Ok(message)
    }

    /// Checks the other end's message, and returns its payload.
    pub fn read(&mut self, message: &[u8]) -> Result<Vec<u8>, Forged> {
        let mut payload = vec![0; message.len()];
        let len = self.0.read_message(message, &mut payload).map_err(|_| Forged)?;
        payload.truncate(len);
        Ok(payload)
    }

    /// Returns the handshake's hash, which is the same at both ends (section 11.2), and its keys.
    pub fn finish(self) -> io::Result<([u8; 32], Cipher)> {
        let hash = self.0.get_handshake_hash().try_into().map_err(io::Error::other)?;
        Ok((hash, Cipher(self.0.into_transport_mode().map_err(local_failure)?)))
    }
}

/// The keys of one connection. Each direction numbers its messages, so a message opens only in its
/// own place.
pub struct Cipher(TransportState);

impl Cipher {
    /// Writes the sealed message to the start of `into`, and returns its length.
    #[inline]
    pub fn seal(&mut self, plaintext: &[u8], into: &mut [u8]) -> io::Result<usize> {
        let len = self.0.write_message(plaintext, into).map_err(local_failure)?;
        if self.0.sending_nonce().is_multiple_of(MESSAGES_PER_KEY) {
            self.0.rekey_outgoing();
        }
        Ok(len)
    }

    /// Returns the plaintext. `scratch` is best as long as `sealed`, or snow allocates a copy.
    #[inline]
    pub fn open<'a>(&mut self, sealed: &[u8], scratch: &'a mut [u8]) -> Result<&'a [u8], Forged> {
        let len = self.0.read_message(sealed, scratch).map_err(|_| Forged)?;
        if self.0.receiving_nonce().is_multiple_of(MESSAGES_PER_KEY) {
            self.0.rekey_incoming();
        }
        Ok(&scratch[..len])
    }

    pub fn seal_to_vec(&mut self, plaintext: &[u8]) -> io::Result<Vec<u8>> {
        let mut sealed = vec![0; plaintext.len() + TAG_LEN];
        self.seal(plaintext, &mut sealed).map(|_| sealed)
    }

    pub fn open_to_vec(&mut self, sealed: &[u8]) -> Result<Vec<u8>, Forged> {
        self.open(sealed, &mut vec![0; sealed.len()]).map(Vec::from)
    }
}

/// A message is not the one that the other end has sent, or that end has other credentials.
#[derive(Debug)]
pub struct Forged;

impl Forged {
    pub fn is_cause_of(error: &io::Error) -> bool {
        error.get_ref().is_some_and(|cause| cause.is::<Self>())
    }
}

impl fmt::Display for Forged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("what arrived failed authentication")
    }
}

impl error::Error for Forged {}

impl From<Forged> for io::Error {
    fn from(forged: Forged) -> Self {
        Self::new(ErrorKind::InvalidData, forged)
    }
}

fn local_failure(cause: snow::Error) -> io::Error {
    io::Error::other(format!("cannot encrypt: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn connect(client: &Credentials, server: &Credentials) -> io::Result<[Cipher; 2]> {
        let mut client = Handshake::initiator(client, b"names")?;
        let mut server = Handshake::responder(server, b"names")?;
        server.read(&client.write(&[])?)?;
        client.read(&server.write(&[])?)?;
        Ok([client.finish()?.1, server.finish()?.1])
    }

    const SHARED: &Credentials = &Credentials::Shared([1; 32]);

    #[test]
    fn the_same_bytes_never_look_the_same_on_two_connections() {
        let [[mut first, _], [mut second, mut server]] =
            [(); 2].map(|()| connect(SHARED, SHARED).unwrap());
        let [old, new] = [&mut first, &mut second].map(|it| it.seal_to_vec(b"again").unwrap());
        assert_ne!(old, new);
        assert!(server.open_to_vec(&old).is_err());
        assert_eq!(server.open_to_vec(&new).unwrap(), b"again");
    }

    #[test]
    fn knowing_both_public_keys_does_not_admit_a_third_party() {
        let [client, server, third] = [(); 3].map(|()| Arc::new(generate_keypair().unwrap()));
        let between = |own: &Arc<Keypair>, theirs: &Keypair| Credentials::Static {
            own: own.clone(),
            theirs: theirs.public.clone(),
        };
        assert!(connect(&between(&client, &server), &between(&server, &client)).is_ok());
        assert!(connect(&between(&third, &server), &between(&server, &client)).is_err());
        assert!(connect(&between(&client, &server), &between(&third, &client)).is_err());
    }

    #[test]
    fn both_ends_change_their_key_at_the_same_message() {
        let [mut client, mut server] = connect(SHARED, SHARED).unwrap();
        let (mut sealed, mut scratch) = ([0; 1 + TAG_LEN], [0; 1 + TAG_LEN]);
        for _ in 0..=MESSAGES_PER_KEY {
            client.seal(b"x", &mut sealed).unwrap();
            assert_eq!(server.open(&sealed, &mut scratch).unwrap(), b"x");
        }
        // An end that skips to this message still has the first key.
        let [mut client, mut server] = connect(SHARED, SHARED).unwrap();
        for _ in 0..=MESSAGES_PER_KEY {
            client.seal(b"x", &mut sealed).unwrap();
        }
        server.0.set_receiving_nonce(MESSAGES_PER_KEY);
        assert!(server.open(&sealed, &mut scratch).is_err());
    }
}
