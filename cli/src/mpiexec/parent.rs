//! A spawned job's tie to whoever started its launcher.

use std::io;
use std::os::unix::net::UnixStream;

use convoy_rte::wire::{Direction, Load, News};
use mio::Registry;
use rustix::process::{Pid, Signal, getppid, kill_process};

use crate::node::channel::Channel;
use crate::node::events::Source;
use crate::node::outbox::frame;

pub struct Parent {
    /// None once the other end has gone.
    tie: Option<Channel>,
    /// The spawning process, if it has no mpiexec to end it when this job fails.
    unlaunched: Option<Pid>,
    /// What has gone wrong, until the job has started. It is the spawning call's error to report.
    complaints: Option<Vec<String>>,
    has_failed: bool,
}

impl Parent {
    pub fn new(registry: &Registry, tie: Channel, is_mpiexec: bool) -> io::Result<Self> {
        Ok(Self {
            tie: Some(tie.watched(registry, Source::Owner)?),
            unlaunched: getppid().filter(|_| !is_mpiexec),
            complaints: Some(Vec::new()),
            has_failed: false,
        })
    }

    /// The end of the tie counts as [`Direction::End`].
    pub fn direction(&mut self) -> Option<Direction> {
        self.tie.as_mut()?.receive().unwrap_or_else(|_| {
            self.tie = None;
            Some(Direction::End)
        })
    }

    /// Gives a message back, if it is for the user.
    pub fn intercept(&mut self, message: String) -> Option<String> {
        let Some(complaints) = &mut self.complaints else { return Some(message) };
        complaints.push(message);
        None
    }

    pub fn started(&mut self, counts: Vec<u32>, load: Load) {
        if self.complaints.take().is_some() {
            self.tell(&News::Started { counts, load });
        }
    }

    pub fn failed(&mut self, status: u8, died: bool) {
        if self.complaints.is_none() {
            self.has_failed = true;
            self.tell(&News::Failed { status, died });
        }
    }

    pub fn ended(mut self, status: u8) {
        let last_word = match self.complaints.take().as_deref() {
            None => News::Ended { status },
            Some([]) => News::Refused("the new processes ended without calling MPI_Init".into()),
            Some(complaints) => News::Refused(complaints.join("\n")),
        };
        // While it is still the parent, its number cannot have gone to another process.
        if let Some(pid) = self.unlaunched.filter(|&pid| self.has_failed && getppid() == Some(pid))
        {
            let _ = kill_process(pid, Signal::TERM);
        }
        self.tie.into_iter().for_each(|tie| tie.close_with(frame(&last_word)));
    }

    fn tell(&mut self, news: &News) {
        self.tie.iter_mut().for_each(|tie| tie.send(frame(news)));
    }
}

/// The socket that is standard input.
pub fn tie() -> io::Result<Channel> {
    let socket = UnixStream::from(rustix::stdio::stdin().try_clone_to_owned()?);
    Ok(Channel::new(socket, convoy_rte::wire::MAX_FRAME))
}
