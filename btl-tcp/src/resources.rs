//! What all of a process's endpoints share.

use std::cell::OnceCell;

use convoy_core::Error;
use convoy_core::btl::{Sink, Token};

use crate::buffer::BufferPool;
use crate::records::RecordPool;
use crate::settings::{Counters, Settings};
use crate::socket::largest_send_buffer;
use crate::splice::Pipe;

/// The size up to which Linux grows a send buffer by default.
pub const MIN_UNACKNOWLEDGED_BYTES: usize = 4 << 20;

pub struct SharedResources {
    /// The epoll set that holds every socket.
    pub epoll_registry: mio::Registry,
    pub settings: Settings,
    pub counters: Counters,
    pub pool: BufferPool,
    pub record_pool: RecordPool,
    pub pending_reports: PendingReports,
    /// The most bytes of copies that an endpoint keeps until they are acknowledged. A socket's send
    /// buffer holds no more, so this limit does not slow a stream down.
    pub max_unacknowledged: usize,
    /// The keys of the endpoints whose links the flush thread checks.
    pub watched_keys: Vec<usize>,
    /// The pipe is opened on first use, and is `None` if that failed or zero copy is off.
    pipe: OnceCell<Option<Pipe>>,
}

impl SharedResources {
    pub fn new(epoll_registry: mio::Registry, settings: Settings, counters: Counters) -> Self {
        Self {
            epoll_registry,
            max_unacknowledged: largest_send_buffer(&settings).max(MIN_UNACKNOWLEDGED_BYTES),
            watched_keys: Vec::new(),
            settings,
            counters,
            pool: BufferPool::default(),
            record_pool: RecordPool::default(),
            pending_reports: PendingReports::default(),
            pipe: OnceCell::new(),
        }
    }

    /// Returns the pipe for zero-copy sends, or `None` if long frames must be copied. Zero copy
    /// needs `btl_tcp_reconnect`, because only an acknowledgement shows that pages are free again.
    pub fn splice_pipe(&self) -> Option<&Pipe> {
        let wanted = self.settings.zero_copy && self.settings.reconnect;
        self.pipe
            .get_or_init(|| wanted.then(Pipe::open)?.ok())
            .as_ref()
            .filter(|pipe| pipe.is_usable())
    }
}

/// Events that the next poll reports. Sends and the flush thread have no sink to report them to.
#[derive(Default)]
pub struct PendingReports {
    pub finished: Vec<Token>,
    /// Failures of the BTL as a whole. An endpoint reports its own peer's failure.
    pub failures: Vec<Error>,
    /// Warnings, each with its topic.
    pub warnings: Vec<(&'static str, String)>,
    /// There is room for a frame that was refused, or an endpoint has closed, so the pml should try
    /// its call again.
    pub should_retry: bool,
}

impl PendingReports {
    pub fn warn(&mut self, topic: &'static str, message: String) {
        self.warnings.push((topic, message));
        // This makes the next poll report it, and spares `is_empty` a test.
        self.should_retry = true;
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        !self.should_retry && self.finished.is_empty() && self.failures.is_empty()
    }

    pub fn deliver(&mut self, sink: &mut dyn Sink) {
        self.should_retry = false;
        for token in self.finished.drain(..) {
            sink.finished(token);
        }
        for error in self.failures.drain(..) {
            sink.failed(error);
        }
        for (topic, message) in self.warnings.drain(..) {
            sink.warn(topic, message);
        }
    }
}

/// The owner of the descriptor that an epoll event is about.
#[derive(Clone, Copy)]
pub enum EventSource {
    /// The connection of the endpoint with this key, or any of the endpoint's attempts to connect.
    Endpoint(usize),
    /// The acceptor's client with this key.
    Client(usize),
    Listeners,
    Waker,
}

/// An epoll token holds the variant in its two low bits, and the key above them.
impl From<EventSource> for mio::Token {
    fn from(source: EventSource) -> Self {
        Self(match source {
            EventSource::Endpoint(key) => key << 2,
            EventSource::Client(key) => key << 2 | 1,
            EventSource::Listeners => 2,
            EventSource::Waker => 3,
        })
    }
}

impl From<mio::Token> for EventSource {
    fn from(mio::Token(token): mio::Token) -> Self {
        match token & 3 {
            0 => Self::Endpoint(token >> 2),
            1 => Self::Client(token >> 2),
            2 => Self::Listeners,
            _ => Self::Waker,
        }
    }
}
