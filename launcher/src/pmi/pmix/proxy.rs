//! Passes this user's connections on to the port of the PMIx library.

use std::io;
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;

/// Waits for a connection of this user's. The library itself believes what a client says of its user.
pub fn accept(listener: &TcpListener) -> io::Result<TcpStream> {
    loop {
        let (client, from) = listener.accept()?;
        if owner_of(from, listener.local_addr()?) == Some(rustix::process::geteuid().as_raw()) {
            return Ok(client);
        }
    }
}

/// Returns the user whose socket on loopback is connected from one address to another.
fn owner_of(from: SocketAddr, to: SocketAddr) -> Option<u32> {
    let host = u32::from_ne_bytes(Ipv4Addr::LOCALHOST.octets());
    let ends = format!(" {host:08X}:{:04X} {host:08X}:{:04X} 01 ", from.port(), to.port());
    // The kernel may pass over a line while other sockets come and go.
    (0..3).find_map(|_| {
        let table = std::fs::read_to_string("/proc/net/tcp").ok()?;
        table.split_once(&ends)?.1.split_whitespace().nth(3)?.parse().ok()
    })
}

pub fn serve(mut client: TcpStream, listener: &TcpListener, port: u16) -> io::Result<()> {
    loop {
        let ends = [client, TcpStream::connect((Ipv4Addr::LOCALHOST, port))?].map(Arc::new);
        for (from, to) in [(0, 1), (1, 0)].map(|(from, to)| (ends[from].clone(), ends[to].clone()))
        {
            to.set_nodelay(true)?;
            std::thread::Builder::new().spawn(move || {
                let _ = io::copy(&mut &*from, &mut &*to);
                let _ = to.shutdown(Shutdown::Both);
            })?;
        }
        client = accept(listener)?;
    }
}
