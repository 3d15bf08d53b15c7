//! Whether connections are encrypted, and the key with which each peer is authenticated.

use std::io;
use std::sync::Arc;

use convoy_core::bootstrap::{Job, Secret};
use convoy_core::encryption;
use convoy_core::mca::Registry;
use convoy_core::peer::{Peer, ProcTable};
use snow::Keypair;

use crate::handshake::PairKey;
use crate::noise::{self, Credentials};
use crate::{NAME, address};

/// What `mpi_encrypt` asks for. It is never negotiated, so the network cannot lower it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Clear,
    Encrypted,
}

impl Mode {
    pub fn read(registry: &Registry) -> Self {
        if encryption::Settings::read(registry).encrypt { Self::Encrypted } else { Self::Clear }
    }
}

/// What two processes prove to each other in a handshake.
#[derive(Clone)]
pub enum Key {
    Clear(PairKey),
    Encrypted(Credentials),
}

impl Key {
    pub fn from_secret(secret: &Secret, mode: Mode) -> Self {
        match mode {
            Mode::Clear => Self::Clear(PairKey::new(secret)),
            Mode::Encrypted => {
                let key = blake3::derive_key("Convoy TCP encryption 1", &secret.0);
                Self::Encrypted(Credentials::Shared(key))
            }
        }
    }

    pub fn mode(&self) -> Mode {
        match self {
            Self::Clear(_) => Mode::Clear,
            Self::Encrypted(_) => Mode::Encrypted,
        }
    }
}

/// The source of this process's keys.
pub struct Keyring {
    pub mode: Mode,
    /// PMI and PMIx carry the modex in the clear, so a secret that ranks derive from it is no
    /// secret. Under those launchers each rank has a key pair, and publishes the public key.
    keypair: Option<Arc<Keypair>>,
}

impl Keyring {
    pub fn new(mode: Mode, job: &Job) -> io::Result<Self> {
        let needs_keypair = mode == Mode::Encrypted && job.secret.is_none();
        let keypair = needs_keypair.then(noise::generate_keypair).transpose()?;
        Ok(Self { mode, keypair: keypair.map(Arc::new) })
    }

    pub fn public_key(&self) -> Option<&[u8]> {
        self.keypair.as_ref().map(|keypair| &keypair.public[..])
    }

    pub fn key_for(&self, peer: Peer, proc_table: &ProcTable) -> Key {
        match &self.keypair {
            Some(own) if !proc_table.is_foreign(peer) => {
                // Every handshake with a peer that has published no key fails.
                let published = proc_table.modex_value(peer, NAME).unwrap_or_default();
                let theirs = address::public_key(&published).unwrap_or_default();
                Key::Encrypted(Credentials::Static { own: own.clone(), theirs })
            }
            _ => Key::from_secret(&proc_table.secret(peer), self.mode),
        }
    }
}
