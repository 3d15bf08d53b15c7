//! What carries the bytes of a link to an agent: a remote shell, or the relay of a rendezvous.

use std::io;
use std::os::fd::OwnedFd;

use super::remote;
use crate::protocol::{Host, KEEPER_ARGUMENT, RemoteShell, ShellKind, TUNNEL_ARGUMENT};

pub enum Carrier {
    /// A child process runs the agent, and its standard input and output are the link.
    Shell {
        /// The child's process id, until it is reaped.
        pid: Option<i32>,
        stderr: OwnedFd,
    },
    /// The link is a socket to the relay, so no process of this host ends with it.
    Relay,
}

impl Carrier {
    /// Starts an agent on `host`. Also returns the descriptors that lead to it and from it.
    pub fn open(host: &Host, shell: &RemoteShell) -> io::Result<(Self, [OwnedFd; 2])> {
        if remote::kind_for(host, shell) == ShellKind::Rendezvous {
            let socket = OwnedFd::from(remote::connect_through_relay(host, shell)?);
            return Ok((Self::Relay, [socket.try_clone()?, socket]));
        }
        let (agent_input, to_agent) = io::pipe()?;
        let (from_agent, agent_output) = io::pipe()?;
        let (stderr, agent_errors) = io::pipe()?;
        let child = remote::command(host, shell)
            .args(remote::has_tunnel(host, shell).then_some(TUNNEL_ARGUMENT))
            .args(host.keeper.as_ref().map(|_| KEEPER_ARGUMENT))
            .stdin(agent_input)
            .stdout(agent_output)
            .stderr(agent_errors)
            .spawn()?;
        let this = Self::Shell { pid: Some(child.id() as i32), stderr: stderr.into() };
        Ok((this, [to_agent.into(), from_agent.into()]))
    }
}
