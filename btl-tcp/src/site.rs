//! What all of a process's connections share.

use std::cell::OnceCell;

use convoy_core::Error;
use convoy_core::btl::{Sink, Token};

use crate::buffer::Spares;
use crate::settings::{Counters, Settings};
use crate::splice::Pipe;

pub struct Site {
    pub registry: mio::Registry,
    pub settings: Settings,
    pub counters: Counters,
    pub spares: Spares,
    pub news: News,
    pipe: OnceCell<Option<Pipe>>,
}

impl Site {
    pub fn new(registry: mio::Registry, settings: Settings, counters: Counters) -> Self {
        let (spares, news, pipe) = Default::default();
        Self { registry, settings, counters, spares, news, pipe }
    }

    /// None if long frames are to be copied. Only acknowledgements tell when pages are free again.
    pub fn pipe(&self) -> Option<&Pipe> {
        let wanted = self.settings.zero_copy && self.settings.reconnect;
        self.pipe
            .get_or_init(|| wanted.then(Pipe::open)?.ok())
            .as_ref()
            .filter(|pipe| pipe.is_usable())
    }
}

/// What the next poll reports.
#[derive(Default)]
pub struct News {
    pub finished: Vec<Token>,
    pub failures: Vec<Error>,
    /// There is room for a frame that was refused, or a link has closed.
    pub worth_retrying: bool,
}

impl News {
    #[inline]
    pub fn any(&self) -> bool {
        self.worth_retrying || !self.finished.is_empty() || !self.failures.is_empty()
    }

    /// Says whether there was any.
    #[inline]
    pub fn report(&mut self, sink: &mut dyn Sink) -> bool {
        let any = self.any();
        if any {
            self.worth_retrying = false;
            self.finished.drain(..).for_each(|token| sink.finished(token));
            self.failures.drain(..).for_each(|error| sink.failed(error));
        }
        any
    }
}

/// Whose descriptor an event is about.
#[derive(Clone, Copy)]
pub enum Source {
    /// A link's connection, or any of its attempts at one.
    Link(usize),
    Caller(usize),
    Listeners,
    Waker,
}

impl From<Source> for mio::Token {
    fn from(source: Source) -> Self {
        Self(match source {
            Source::Link(key) => key << 2,
            Source::Caller(key) => key << 2 | 1,
            Source::Listeners => 2,
            Source::Waker => 3,
        })
    }
}

impl From<mio::Token> for Source {
    fn from(mio::Token(token): mio::Token) -> Self {
        match token & 3 {
            0 => Self::Link(token >> 2),
            1 => Self::Caller(token >> 2),
            2 => Self::Listeners,
            _ => Self::Waker,
        }
    }
}
