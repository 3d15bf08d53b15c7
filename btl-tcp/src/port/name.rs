//! A port's name: its scheme, its secret, the id of its loopback network, a checksum, `@`, and its
//! socket addresses.

use std::fmt;
use std::net::SocketAddr;
use std::os::unix::ffi::OsStrExt;

use convoy_core::bootstrap::Secret;
use convoy_core::{Result, error};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::address;
use crate::handshake::fresh_nonce;
use crate::keys::{Key, Mode};

const SCHEME: &str = "convoy:";
/// This is no longer than the other, so that as many addresses fit.
const ENCRYPTED_SCHEME: &str = "convoy+";
/// MPICH's `MPI_MAX_PORT_NAME` is the smallest of any ABI. Addresses that do not fit are left out.
const MAX_LEN: usize = 255;

pub type LoopbackNetworkId = [u8; 8];

/// Returns a value that is equal for processes that can reach each other over loopback, which are
/// those of one running kernel and one network namespace.
pub fn network() -> LoopbackNetworkId {
    let boot = std::fs::read("/proc/sys/kernel/random/boot_id")
        .unwrap_or_else(|_| rustix::system::uname().nodename().to_bytes().into());
    let namespace = std::fs::read_link("/proc/self/ns/net").unwrap_or_default();
    digest(&[&boot, namespace.as_os_str().as_bytes()])
}

fn digest<const N: usize>(parts: &[&[u8]]) -> [u8; N] {
    let hash = blake3::hash(&parts.concat());
    std::array::from_fn(|index| hash.as_bytes()[index])
}

fn scheme(mode: Mode) -> &'static str {
    if mode == Mode::Encrypted { ENCRYPTED_SCHEME } else { SCHEME }
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Credentials {
    secret: [u8; 16],
    network: LoopbackNetworkId,
    /// A port answers only inside `MPI_Comm_accept`, so only a checksum can detect a damaged name
    /// at once.
    checksum: [u8; 4],
}

pub struct PortName {
    /// This only lets a client name a mismatch. Its own mode decides whether it encrypts.
    pub mode: Mode,
    pub secret: [u8; 16],
    pub network: LoopbackNetworkId,
    pub socket_addrs: Vec<SocketAddr>,
}

impl PortName {
    pub fn new(socket_addrs: Vec<SocketAddr>, mode: Mode) -> Result<Self> {
        let random = fresh_nonce().map_err(|why| error!(Port, "cannot draw a secret: {why}"))?;
        Ok(Self { mode, secret: digest(&[&random]), network: network(), socket_addrs })
    }

    pub fn key(&self) -> Key {
        Key::from_secret(&Secret(digest(&[&self.secret])), self.mode)
    }

    pub fn parse(text: &str) -> Result<Self> {
        let read = || {
            let with_scheme_of = |mode| Some((mode, text.trim().strip_prefix(scheme(mode))?));
            let (mode, rest) =
                [Mode::Clear, Mode::Encrypted].into_iter().find_map(with_scheme_of)?;
            let (credentials, socket_addrs) = rest.split_once('@')?;
            let Credentials { secret, network, checksum } =
                Credentials::read_from_bytes(&hex::decode(credentials).ok()?).ok()?;
            let is_intact = checksum == digest(&[&secret, &network, socket_addrs.as_bytes()]);
            let socket_addrs = address::decode(socket_addrs.as_bytes()).filter(|_| is_intact)?;
            Some(Self { mode, secret, network, socket_addrs })
        };
        read().ok_or_else(|| {
            // The message shows only the start of the name, because the rest may hold a secret.
            let start: String = text.chars().take(SCHEME.len() + 8).collect();
            error!(
                Port,
                "the name that begins {start:?} is not one that MPI_Open_port gave; pass that on \
                 whole and unchanged"
            )
        })
    }
}

impl fmt::Display for PortName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { mode, secret, network, socket_addrs } = self;
        let scheme = scheme(*mode);
        let room = MAX_LEN - scheme.len() - 2 * size_of::<Credentials>() - "@".len();
        let lists = (1..=socket_addrs.len()).map(|count| address::encode(&socket_addrs[..count]));
        let socket_addrs = lists.take_while(|list| list.len() <= room).last().unwrap_or_default();
        let checksum = digest(&[secret, network, &socket_addrs]);
        let credentials = Credentials { secret: *secret, network: *network, checksum };
        let socket_addrs = String::from_utf8_lossy(&socket_addrs);
        write!(f, "{scheme}{}@{socket_addrs}", hex::encode(credentials.as_bytes()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_name_fits_and_no_part_of_it_passes_for_a_name() {
        let longest = "[fd00:1111:2222:3333:4444:5555:6666:7777]:65535".parse().unwrap();
        for mode in [Mode::Clear, Mode::Encrypted] {
            let socket_addrs = vec![longest; 40];
            let text =
                PortName { mode, secret: [7; 16], network: network(), socket_addrs }.to_string();
            assert!(text.len() <= MAX_LEN);
            let parsed = PortName::parse(&text).unwrap();
            assert_eq!((parsed.mode, parsed.socket_addrs), (mode, vec![longest; 4]));
            for index in 0..text.len() {
                assert!(PortName::parse(&text[..index]).is_err());
                assert!(
                    PortName::parse(&format!("{}{}", &text[..index], &text[index + 1..])).is_err()
                );
            }
        }
    }
}
