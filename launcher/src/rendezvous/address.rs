//! The address of the rendezvous, which tells each mpiexec whether it leads.

use std::fmt;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};

use convoy_bootstrap::system;
use socket2::{Domain, Socket, Type};

use crate::Result;

#[derive(Clone)]
pub struct Address {
    host: String,
    port: u16,
}

/// Where an [`Address`] leads, as seen from this host.
pub struct Place {
    pub addresses: Vec<SocketAddr>,
    /// If that is this host, the addresses to listen on, the better first.
    own: Vec<SocketAddr>,
}

impl Address {
    pub fn parse(text: &str) -> Result<Self> {
        let parts = || {
            let (host, port) = text.trim().rsplit_once(':')?;
            let bracketed = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
            let host = bracketed.or(Some(host).filter(|host| !host.contains([':', '/'])))?;
            let port = port.parse().ok().filter(|&port| port > 0 && !host.is_empty())?;
            Some(Self { host: host.into(), port })
        };
        match parts() {
            Some(it) if it.host.parse().is_ok_and(|host: IpAddr| host.is_unspecified()) => {
                Err(format!("{text} names every host; give the one that is to lead"))
            }
            Some(address) => Ok(address),
            None => {
                Err(format!("{text:.80?} is not HOST:PORT, such as node0:29400 or [::1]:29400"))
            }
        }
    }

    /// Looks the name up. An error may pass, since a platform may publish a name late.
    pub fn resolve(&self) -> Result<Place> {
        let own_name = system::host_name();
        let mut own_names = [&*own_name].into_iter().chain(own_name.split('.').next());
        let is_own_name = own_names.any(|name| name.eq_ignore_ascii_case(&self.host));
        let addresses = match (&*self.host, self.port).to_socket_addrs() {
            Ok(found) => Vec::from_iter(found),
            Err(_) if is_own_name => vec![(Ipv4Addr::LOCALHOST, self.port).into()],
            Err(cause) => return Err(format!("the name does not resolve ({cause})")),
        };
        let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
        let is_own = |ip: IpAddr| ip.is_loopback() || interfaces.iter().any(|it| it.ip() == ip);
        let is_exact = self.host == "localhost" || self.host.parse::<IpAddr>().is_ok();
        let own = match addresses.iter().find(|address| is_own(address.ip())) {
            None if !is_own_name => Vec::new(),
            Some(&address) if is_exact => vec![address],
            // Other hosts may resolve a name to another of this host's addresses.
            _ => vec![
                (Ipv6Addr::UNSPECIFIED, self.port).into(),
                (Ipv4Addr::UNSPECIFIED, self.port).into(),
            ],
        };
        Ok(Place { addresses, own })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') {
            write!(out, "[{host}]:{port}")
        } else {
            write!(out, "{host}:{port}")
        }
    }
}

impl Place {
    /// Returns the listening socket if this process is to lead. Of several on the named host, the
    /// first to come does.
    pub fn listen(&self) -> Result<Option<TcpListener>> {
        for (tried, &address) in (1..).zip(&self.own) {
            match listen_on(address) {
                Ok(listener) => return Ok(Some(listener)),
                Err(cause) if cause.kind() == ErrorKind::AddrInUse => break,
                // The host may have no IPv6.
                Err(_) if tried < self.own.len() => {}
                Err(cause) => return Err(format!("cannot listen on {address}: {cause}")),
            }
        }
        Ok(None)
    }

    pub fn is_this_host(&self) -> bool {
        !self.own.is_empty()
    }
}

fn listen_on(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    socket.listen(i32::MAX)?;
    Ok(socket.into())
}
