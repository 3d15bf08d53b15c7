//! Holds callers until they prove the job's secret: the listener's part in the handshake.

use std::io::{self, ErrorKind};

use convoy_core::error;
use convoy_core::peer::Directory;
use mio::net::TcpListener;
use slab::Slab;

use crate::handshake::{Arriving, Challenge, Hello, Message, Response, Standing, fresh_nonce};
use crate::links::Links;
use crate::site::{Site, Source};
use crate::socket::Socket;

/// The most callers that are held before they name a rank of the job, and after. Beyond that the
/// oldest is dropped; if it was a peer, it calls again.
const STRANGERS: usize = 64;
const CLAIMANTS: usize = 1024;

/// The most calls that one poll accepts.
const ACCEPTS: usize = 32;

/// Who a caller says that it is, and what would show it.
struct Claim {
    link: usize,
    incarnation: u64,
    proof: blake3::Hash,
}

struct Caller {
    socket: Socket,
    arriving: Arriving,
    arrival: u64,
    claim: Option<Claim>,
}

/// A caller that has proved its claim.
pub struct Proven {
    pub link: usize,
    pub socket: Socket,
    pub standing: Standing,
}

pub struct Door {
    listeners: Vec<TcpListener>,
    callers: Slab<Caller>,
    arrivals: u64,
    /// Calls may be waiting to be accepted.
    pub knocked: bool,
}

impl Door {
    pub fn new(listeners: Vec<TcpListener>) -> Self {
        Self { listeners, callers: Slab::new(), arrivals: 0, knocked: false }
    }

    /// Stops listening, and drops every caller.
    pub fn shut(&mut self) {
        *self = Self::new(Vec::new());
    }

    pub fn accept(&mut self, links: &mut Links, directory: &Directory, site: &mut Site) {
        self.knocked = false;
        for listener in 0..self.listeners.len() {
            let drained = (0..ACCEPTS).any(|_| match Socket::accept(&self.listeners[listener]) {
                Ok(socket) => {
                    self.hold(socket, links, directory, site);
                    false
                }
                Err(error) => !self.recover_from(&error, site),
            });
            self.knocked |= !drained;
        }
    }

    /// Says whether to accept again.
    fn recover_from(&mut self, error: &io::Error, site: &mut Site) -> bool {
        use ErrorKind::*;
        match error.kind() {
            WouldBlock => false,
            ConnectionAborted | ConnectionReset | HostUnreachable | NetworkUnreachable
            | NetworkDown => true,
            QuotaExceeded if self.drop_oldest_beyond(0, false, site) => true,
            _ => {
                site.news.failures.push(error!(Other, "cannot accept a TCP connection: {error}"));
                false
            }
        }
    }

    fn hold(&mut self, mut socket: Socket, links: &mut Links, directory: &Directory, site: &Site) {
        let key = self.callers.vacant_key();
        if socket.register(&site.registry, Source::Caller(key).into()).is_err() {
            return site.counters.strays_dropped.add(1);
        }
        self.arrivals += 1;
        let arriving = Arriving::default();
        self.callers.insert(Caller { socket, arriving, arrival: self.arrivals, claim: None });
        self.hear_hello(key, links, directory, site);
        self.drop_oldest_beyond(STRANGERS, false, site);
    }

    /// Says whether there were more than `limit` callers of that kind.
    fn drop_oldest_beyond(&mut self, limit: usize, claiming: bool, site: &Site) -> bool {
        let held = || self.callers.iter().filter(|(_, caller)| caller.claim.is_some() == claiming);
        let oldest = held().min_by_key(|(_, caller)| caller.arrival).map(|(key, _)| key);
        let Some(key) = oldest.filter(|_| held().count() > limit) else { return false };
        self.drop_caller(key, site);
        true
    }

    fn drop_caller(&mut self, key: usize, site: &Site) {
        self.callers.remove(key);
        site.counters.strays_dropped.add(1);
    }

    pub fn hear_hello(
        &mut self,
        key: usize,
        links: &mut Links,
        directory: &Directory,
        site: &Site,
    ) {
        let Some(caller @ Caller { claim: None, .. }) = self.callers.get_mut(key) else { return };
        match caller.challenge(links, directory) {
            Ok(claim) => {
                caller.claim = Some(claim);
                self.drop_oldest_beyond(CLAIMANTS, true, site);
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(_) => self.drop_caller(key, site),
        }
    }

    pub fn hear_response(&mut self, key: usize, links: &Links, site: &Site) -> Option<Proven> {
        let caller = self.callers.get_mut(key)?;
        let &Claim { link, incarnation, proof } = caller.claim.as_ref()?;
        match caller.arriving.receive::<Response>(&caller.socket) {
            Ok(response) if proof == response.proof && links[link].incarnation == incarnation => {
                let socket = self.callers.remove(key).socket;
                return Some(Proven { link, socket, standing: response.standing });
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            _ => self.drop_caller(key, site),
        }
        None
    }

    /// Each caller that has been challenged, with the link that it claims.
    pub fn claimants(&self) -> impl Iterator<Item = (usize, usize)> {
        self.callers.iter().filter_map(|(key, caller)| Some((key, caller.claim.as_ref()?.link)))
    }
}

impl Caller {
    fn challenge(&mut self, links: &mut Links, directory: &Directory) -> io::Result<Claim> {
        let hello: Hello = self.arriving.receive(&self.socket)?;
        if directory.name(directory.me()) != hello.to.into() {
            Challenge::WRONG_PROCESS.send(&self.socket)?;
            return Err(ErrorKind::NotFound.into());
        }
        let Some(peer) = directory.find(hello.from.into()) else {
            Challenge::UNKNOWN_CALLER.send(&self.socket)?;
            return Err(ErrorKind::NotFound.into());
        };
        if peer == directory.me() {
            return Err(ErrorKind::NotFound.into());
        }
        let link = links.key(peer, directory);
        let nonce = fresh_nonce()?;
        let proofs = links[link].contact.key.proofs(&hello, &nonce);
        Challenge { nonce, proof: proofs.listener.into() }.send(&self.socket)?;
        Ok(Claim { link, incarnation: links[link].incarnation, proof: proofs.caller })
    }
}
