//! The listener's side of a port.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use convoy_core::{Result, ensure, error};
use mio::net::TcpListener;
use parking_lot::Mutex;
use rustix::event::PollFlags;
use rustix::net::Shutdown;

use super::name::Name;
use super::{
    Answer, Knock, LINGER, MESSAGE_LIMIT, await_any, deadline, is_reset, receive_message,
    send_message,
};
use crate::address::Local;
use crate::handshake::{Arriving, Challenge, Message, Nonce, PairKey, fresh_nonce};
use crate::listen::{Listening, listen};
use crate::settings::Settings;
use crate::socket::Socket;

/// The most callers that are held before they have knocked. Beyond that the oldest is dropped.
const SILENT: usize = 64;

pub struct Port {
    name: String,
    key: PairKey,
    listeners: Vec<TcpListener>,
    /// In order of arrival. Those that one `accept` leaves wait for the next.
    callers: Mutex<VecDeque<Caller>>,
}

struct Caller {
    socket: Socket,
    arriving: Arriving,
    /// Its call, and the proof that it has been challenged to give.
    challenged: Option<(Nonce, blake3::Hash)>,
    has_proved: bool,
}

impl Port {
    pub fn open(settings: &Settings) -> Result<Self> {
        let Listening { listeners, endpoints } = listen(&Local::find(settings)?.chosen, settings)?;
        ensure!(
            !listeners.is_empty(),
            Port,
            "this host has no address to listen on; check btl_tcp_if_exclude and \
             btl_tcp_disable_family, and that the interface lo is up"
        );
        let name = Name::new(endpoints)?;
        Ok(Self { name: name.to_string(), key: name.key(), listeners, callers: Mutex::default() })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Stops listening, which also ends an `accept` in another thread.
    pub fn shut(&self) {
        for listener in &self.listeners {
            // It fails only if it has been shut already.
            let _ = rustix::net::shutdown(listener, Shutdown::Both);
        }
    }

    /// Gives `ours` to the first caller that knows the name, and returns that caller's message.
    pub fn accept(&self, ours: &[u8], timeout: Option<Duration>) -> Result<Vec<u8>> {
        self.serve(ours, timeout).map_err(|why| match (why.kind(), timeout) {
            (ErrorKind::TimedOut, Some(time)) => {
                let seconds = convoy_core::float::seconds(time);
                error!(Port, "no process connected to the port in {seconds} s")
            }
            (ErrorKind::InvalidInput, _) => error!(Port, "another thread has closed the port"),
            _ => error!(Port, "cannot accept a connection at the port: {why}"),
        })
    }

    fn serve(&self, ours: &[u8], timeout: Option<Duration>) -> io::Result<Vec<u8>> {
        let (mut deadline, mut callers) = (deadline(timeout), self.callers.lock());
        // The call that this end is bound to, and its message.
        let mut bound: Option<(Nonce, Vec<u8>)> = None;
        loop {
            for _ in 0..callers.len() {
                let Some(mut caller) = callers.pop_front() else { break };
                let call = match caller.prove(&self.key) {
                    Ok(call) if bound.as_ref().is_none_or(|(chosen, _)| *chosen == call) => call,
                    // It has given up, or never knew the name.
                    Err(why) if why.kind() != ErrorKind::WouldBlock => continue,
                    _ => {
                        callers.push_back(caller);
                        continue;
                    }
                };
                let Ok(theirs) = caller.swap(ours) else { continue };
                if caller.confirm().is_ok() {
                    return Ok(theirs);
                }
                (bound, deadline) = (Some((call, theirs)), Some(Instant::now() + LINGER));
            }
            let listeners = self.listeners.iter().map(AsFd::as_fd);
            // One that has proved itself has no more to say, unless it hangs up.
            let speaking = callers.iter().filter(|caller| !caller.has_proved);
            let all = listeners.chain(speaking.map(|caller| caller.socket.as_fd()));
            let heard = await_any(all.map(|file| (file, PollFlags::IN)), deadline).and_then(|()| {
                self.listeners.iter().try_for_each(|listener| take_call(listener, &mut callers))
            });
            if let Err(why) = heard {
                return bound.map(|(_, theirs)| theirs).ok_or(why);
            }
        }
    }
}

/// Takes one call, if there is any. The others stay with the kernel, where they cost no descriptor.
fn take_call(listener: &TcpListener, callers: &mut VecDeque<Caller>) -> io::Result<()> {
    let socket = match Socket::accept(listener) {
        Ok(socket) => socket,
        Err(why) if why.kind() == ErrorKind::WouldBlock || is_reset(&why) => return Ok(()),
        Err(why) => return Err(why),
    };
    let mut silent = (0..callers.len()).filter(|&place| callers[place].challenged.is_none());
    if let Some(oldest) = silent.next().filter(|_| silent.count() >= SILENT) {
        callers.remove(oldest);
    }
    callers.push_back(Caller {
        socket,
        arriving: Arriving::default(),
        challenged: None,
        has_proved: false,
    });
    Ok(())
}

impl Caller {
    /// Fails with `WouldBlock` until the caller has proved that it knows the name. Returns its call.
    fn prove(&mut self, key: &PairKey) -> io::Result<Nonce> {
        let (call, owed) = match self.challenged {
            Some(challenged) => challenged,
            None => {
                let (knock, nonce) =
                    (self.arriving.receive::<Knock>(&self.socket)?, fresh_nonce()?);
                let proofs = key.proofs(&knock, &nonce);
                Challenge { nonce, proof: proofs.listener.into() }.send(&self.socket)?;
                *self.challenged.insert((knock.call, proofs.caller))
            }
        };
        if !self.has_proved {
            let Answer(proof) = self.arriving.receive(&self.socket)?;
            self.has_proved = owed == proof;
        }
        if self.has_proved { Ok(call) } else { Err(ErrorKind::InvalidData.into()) }
    }

    fn swap(&self, ours: &[u8]) -> io::Result<Vec<u8>> {
        send_message(&self.socket, ours)?;
        receive_message(&self.socket, MESSAGE_LIMIT)
    }

    fn confirm(&self) -> io::Result<()> {
        send_message(&self.socket, &[])?;
        receive_message(&self.socket, 0).map(drop)
    }
}
