//! Encrypts a byte stream between launcher processes with the Noise protocol.
//!
//! Each Noise message is one frame, which is called a record here.

use std::io;
use std::os::fd::AsFd;

use bytes::Bytes;
use convoy_bootstrap::wire::Decoder;
use snow::{Builder, HandshakeState, TransportState};

use super::outbox::{Outbox, encode_frame};

/// The pre-shared key, which both ends must have.
pub type Key = [u8; 32];

const WITH_KEY: &str = "Noise_NNpsk0_25519_AESGCM_SHA256";
/// This pattern proves nothing about the two ends, so whatever carries the handshake must reach the
/// right process. It protects the stream after that.
const WITHOUT_KEY: &str = "Noise_NN_25519_AESGCM_SHA256";
const MAX_RECORD: usize = u16::MAX as usize;
const TAG_LENGTH: usize = 16;
/// A handshake message is a public key and at most a tag.
const MAX_HANDSHAKE_RECORD: usize = 32 + TAG_LENGTH;
/// Each direction changes its key after this many records, which keeps a job's output within the
/// limit for one AES-GCM key (RFC 8446, section 5.5).
const RECORDS_PER_KEY: u64 = 1 << 10;

enum State {
    Handshake(Box<HandshakeState>),
    Transport(Box<TransportState>),
    Failed,
}

pub struct Cipher {
    state: State,
    records: Decoder,
    /// What was sent before the handshake had ended.
    held: Vec<u8>,
}

impl Cipher {
    /// Makes the end that speaks first, and queues its first record.
    pub fn initiator(key: Option<&Key>, outbox: &mut Outbox) -> io::Result<Self> {
        let mut handshake = builder(key)?.build_initiator().map_err(io::Error::other)?;
        write_handshake(&mut handshake, outbox)?;
        Ok(Self::new(handshake))
    }

    pub fn responder(key: Option<&Key>) -> io::Result<Self> {
        builder(key)?.build_responder().map(Self::new).map_err(io::Error::other)
    }

    fn new(handshake: HandshakeState) -> Self {
        // A record's frame has its length once more, in up to three bytes.
        let records = Decoder::new(MAX_RECORD + 3);
        Self { state: State::Handshake(handshake.into()), records, held: Vec::new() }
    }

    /// Encrypts `bytes` into `outbox`, at once or when the handshake ends.
    pub fn send(&mut self, bytes: &[u8], outbox: &mut Outbox) {
        let State::Transport(transport) = &mut self.state else {
            return self.held.extend_from_slice(bytes);
        };
        for chunk in bytes.chunks(MAX_RECORD - TAG_LENGTH) {
            let mut record = vec![0; chunk.len() + TAG_LENGTH];
            transport.write_message(chunk, &mut record).expect("the chunk fits a record");
            if transport.sending_nonce().is_multiple_of(RECORDS_PER_KEY) {
                transport.rekey_outgoing();
            }
            outbox.push(encode_frame(&Bytes::from(record)));
        }
    }

    /// Reads from `source` once, and gives `deliver` the text of each whole record. Returns the
    /// number of bytes read, which is 0 at the end of the stream.
    ///
    /// The error `PermissionDenied` means that the two ends have different keys. The responder has
    /// then queued an empty record, which tells the initiator so.
    pub fn receive(
        &mut self,
        source: impl AsFd,
        outbox: &mut Outbox,
        mut deliver: impl FnMut(&[u8]),
    ) -> io::Result<usize> {
        let count = self.records.fill(source)?;
        while let Some(record) = self.records.pop::<Bytes>()? {
            let mut text = vec![0; record.len()];
            match std::mem::replace(&mut self.state, State::Failed) {
                State::Handshake(handshake) => self.read_handshake(handshake, &record, outbox)?,
                State::Transport(mut transport) => {
                    let length =
                        transport.read_message(&record, &mut text).map_err(|_| forged())?;
                    if transport.receiving_nonce().is_multiple_of(RECORDS_PER_KEY) {
                        transport.rekey_incoming();
                    }
                    deliver(&text[..length]);
                    self.state = State::Transport(transport);
                }
                State::Failed => return Err(forged()),
            }
        }
        Ok(count)
    }

    fn read_handshake(
        &mut self,
        mut handshake: Box<HandshakeState>,
        record: &[u8],
        outbox: &mut Outbox,
    ) -> io::Result<()> {
        match (handshake.read_message(record, &mut []), handshake.is_initiator()) {
            (Ok(_), true) => {}
            (Ok(_), false) => write_handshake(&mut handshake, outbox)?,
            (Err(_), true) if record.is_empty() => return Err(different_keys()),
            (Err(_), false) if record.len() == MAX_HANDSHAKE_RECORD => {
                outbox.push(encode_frame(&Bytes::new()));
                return Err(different_keys());
            }
            (Err(_), _) => return Err(forged()),
        }
        let transport = handshake.into_transport_mode().map_err(io::Error::other)?;
        self.state = State::Transport(transport.into());
        let held = std::mem::take(&mut self.held);
        self.send(&held, outbox);
        Ok(())
    }
}

fn builder(key: Option<&Key>) -> io::Result<Builder<'_>> {
    let pattern = if key.is_some() { WITH_KEY } else { WITHOUT_KEY };
    let builder = Builder::new(pattern.parse().map_err(io::Error::other)?);
    match key {
        Some(key) => builder.psk(0, key).map_err(io::Error::other),
        None => Ok(builder),
    }
}

fn write_handshake(handshake: &mut HandshakeState, outbox: &mut Outbox) -> io::Result<()> {
    let mut record = [0; MAX_HANDSHAKE_RECORD];
    let length = handshake.write_message(&[], &mut record).map_err(io::Error::other)?;
    outbox.push(encode_frame(&Bytes::copy_from_slice(&record[..length])));
    Ok(())
}

fn different_keys() -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, "the two ends have different keys")
}

fn forged() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "encrypted bytes were changed on their way")
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixStream;

    use super::*;

    #[test]
    fn both_ends_change_their_key_at_the_same_record() {
        let (near, far) = UnixStream::pair().unwrap();
        let mut outbox = Outbox::default();
        let mut sender = Cipher::initiator(None, &mut outbox).unwrap();
        let mut receiver = Cipher::responder(None).unwrap();
        outbox.flush(&near).unwrap();
        receiver.receive(&far, &mut outbox, |_| {}).unwrap();
        outbox.flush(&far).unwrap();
        sender.receive(&near, &mut outbox, |_| {}).unwrap();

        for number in 0..3 * RECORDS_PER_KEY {
            let mut text = Vec::new();
            sender.send(&number.to_le_bytes(), &mut outbox);
            outbox.flush(&near).unwrap();
            receiver.receive(&far, &mut outbox, |bytes| text.extend_from_slice(bytes)).unwrap();
            assert_eq!(text, number.to_le_bytes());
        }
    }
}
