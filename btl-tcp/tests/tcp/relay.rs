//! A relay between two ranks, which damages their connections on purpose.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use socket2::SockRef;

/// What happens to one direction of one connection.
#[derive(Clone, Copy)]
pub enum Damage {
    None,
    /// After this many bytes both ends are cut off, and what was under way is lost.
    CutAfter(usize),
    /// The byte at this offset has its top bit flipped.
    FlipAt(usize),
}

/// Relays to `target` for as long as that listens. `plan` gives each connection's damage: from the
/// caller, and to it.
pub fn to(
    target: SocketAddr,
    mut plan: impl FnMut() -> [Damage; 2] + Send + 'static,
) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for caller in listener.incoming().flatten() {
            let Ok(callee) = TcpStream::connect(target) else { return };
            let [forth, back] = plan();
            thread::spawn(move || {
                let cut = AtomicBool::new(false);
                thread::scope(|scope| {
                    scope.spawn(|| pump(&caller, &callee, forth, &cut));
                    pump(&callee, &caller, back, &cut);
                });
            });
        }
    });
    address
}

fn pump(mut from: &TcpStream, mut to: &TcpStream, damage: Damage, cut: &AtomicBool) {
    let _ = to.set_nodelay(true);
    let (mut buffer, mut passed) = (vec![0; 64 << 10], 0);
    while let Ok(count) = from.read(&mut buffer) {
        if cut.load(SeqCst) {
            return;
        }
        if count == 0 {
            let _ = to.shutdown(Shutdown::Write);
            return;
        }
        let here = passed..passed + count;
        passed += count;
        let mut kept = count;
        match damage {
            Damage::CutAfter(limit) if here.contains(&limit) => kept = limit - here.start,
            Damage::FlipAt(offset) if here.contains(&offset) => buffer[offset - here.start] ^= 0x80,
            _ => {}
        }
        if to.write_all(&buffer[..kept]).is_err() || kept < count {
            break;
        }
    }
    cut.store(true, SeqCst);
    for stream in [from, to] {
        // This ends the other pump's read, and makes the close that follows a reset.
        let _ = SockRef::from(stream).set_linger(Some(Duration::ZERO));
        let _ = stream.shutdown(Shutdown::Read);
    }
}
