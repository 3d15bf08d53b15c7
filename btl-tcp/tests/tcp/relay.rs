//! A relay between two ranks, which damages their connections on purpose.

use std::io::{Read, Write};
use std::mem;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use socket2::SockRef;

/// What happens to one direction of one connection.
#[derive(Clone, Copy, Debug)]
pub enum Damage {
    None,
    /// After this many bytes both ends are cut off, and what was under way is lost.
    CutAfter(usize),
    /// The byte at this offset has its top bit flipped.
    FlipAt(usize),
    /// Bytes are left out from this offset, but none beyond the read that holds it.
    Omit {
        at: usize,
        len: usize,
    },
    /// The read that holds this offset is left out.
    DropAt(usize),
    /// The read that holds this offset is passed on twice.
    ReplayAt(usize),
    /// The read that holds this offset is passed on after the next.
    DelayAt(usize),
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
    let (mut buffer, mut passed, mut delayed) = (vec![0; 64 << 10], 0, Vec::new());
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
        let (mut bytes, mut ends) = ([&buffer[..count], &mem::take(&mut delayed)].concat(), false);
        match damage {
            Damage::CutAfter(limit) if here.contains(&limit) => {
                bytes.truncate(limit - here.start);
                ends = true;
            }
            Damage::FlipAt(at) if here.contains(&at) => bytes[at - here.start] ^= 0x80,
            Damage::Omit { at, len } if here.contains(&at) => {
                bytes.drain(at - here.start..count.min(at - here.start + len));
            }
            Damage::DropAt(at) if here.contains(&at) => bytes.clear(),
            Damage::ReplayAt(at) if here.contains(&at) => bytes.extend_from_within(..),
            Damage::DelayAt(at) if here.contains(&at) => delayed = mem::take(&mut bytes),
            _ => {}
        }
        if to.write_all(&bytes).is_err() || ends {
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
