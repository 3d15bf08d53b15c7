//! Opens the listening sockets to which peers connect.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use convoy_core::{Result, bail};
use mio::net::TcpListener;

use crate::address::LocalAddress;
use crate::settings::Settings;
use crate::socket;

#[derive(Default)]
pub struct Listeners {
    pub listeners: Vec<TcpListener>,
    pub socket_addrs: Vec<SocketAddr>,
}

/// Listens on each chosen address if the user named any, and otherwise once for each family.
pub fn listen(selected: &[LocalAddress], settings: &Settings) -> Result<Listeners> {
    let has_interface_filter = !(settings.if_include.is_empty() && settings.if_exclude.is_empty());
    let bind_address_for = |address: IpAddr| match address {
        _ if has_interface_filter => address,
        IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let addresses = || selected.iter().map(|it| it.net.addr());
    let mut bound: Vec<_> = addresses().map(bind_address_for).collect();
    bound.sort();
    bound.dedup();

    let mut listening = Listeners::default();
    for address in bound {
        let (listener, port) = match listen_in_range(address, settings) {
            Ok(opened) => opened,
            // The kernel lists an IPv6 address before duplicate address detection has made it
            // usable.
            Err(why) if address.is_ipv6() && why.kind() == ErrorKind::AddrNotAvailable => continue,
            Err(why) => bail!(Other, "cannot listen for TCP connections on {address}: {why}"),
        };
        let served = addresses().filter(|&it| bind_address_for(it) == address);
        listening.socket_addrs.extend(served.map(|it| SocketAddr::new(it, port)));
        listening.listeners.push(listener);
    }
    Ok(listening)
}

fn listen_in_range(address: IpAddr, settings: &Settings) -> io::Result<(TcpListener, u16)> {
    let (ports, family) = settings.ports_for(address);
    for port in ports.clone() {
        match socket::listen(SocketAddr::new(address, port), settings) {
            Ok(listener) => return listener.local_addr().map(|bound| (listener, bound.port())),
            Err(why) if why.kind() == ErrorKind::AddrInUse && port != 0 => {}
            Err(why) => return Err(why),
        }
    }
    Err(io::Error::other(format!(
        "ports {} to {} are all in use, and each rank on a host needs its own; change \
         btl_tcp_port_min_{family} or raise btl_tcp_port_range_{family}",
        ports.start(),
        ports.end()
    )))
}
