//! A thread that connects queue pairs and hears the device's events, even while the program is
//! outside MPI. It touches no message.

mod rounds;

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;

use convoy_plugin::Name;

use self::rounds::Rounds;
use crate::address::{Address, Pair};
use crate::door::Door;
use crate::ibv::{Event, QueuePair};
use crate::rail::Sockets;
use crate::settings::Settings;
use crate::system::{self, Bell};

/// Each with its pair of ports: the lane of frames, then one for RDMA on every pair of ports.
pub type QueuePairs = Vec<(Pair, Arc<QueuePair>)>;

pub enum News {
    /// The peer may send from now on. It is told only after this has been posted.
    Receiving(Name, QueuePairs),
    /// The peer is receiving.
    Sending(Name),
    Unreachable {
        peer: Name,
        rail: usize,
        cause: String,
    },
    Fault {
        rail: usize,
        event: Event,
    },
}

struct Desk {
    mail: Mutex<Mail>,
    has_news: AtomicBool,
    for_engine: Bell,
    for_warden: Bell,
}

#[derive(Default)]
struct Mail {
    wanted: Vec<Address>,
    news: Vec<News>,
    stop: bool,
}

impl Desk {
    fn mail(&self) -> MutexGuard<'_, Mail> {
        self.mail.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn tell(&self, news: News) {
        self.mail().news.push(news);
        self.has_news.store(true, Ordering::SeqCst);
        self.for_engine.ring();
    }
}

/// The engine's end. Dropping it ends the thread.
pub struct Warden {
    desk: Arc<Desk>,
    thread: Option<JoinHandle<()>>,
}

impl Warden {
    pub fn start(me: Address, rails: Vec<(Sockets, Door)>, settings: Settings) -> io::Result<Self> {
        let (for_engine, for_warden) = (Bell::new()?, Bell::new()?);
        let desk = Arc::new(Desk {
            mail: Mutex::default(),
            has_news: false.into(),
            for_engine,
            for_warden,
        });
        let rounds = Rounds::new(desk.clone(), me, rails, settings);
        Ok(Self { desk, thread: Some(system::spawn("convoy-verbs", || rounds.run())?) })
    }

    pub fn call(&self, peer: Address) {
        self.desk.mail().wanted.push(peer);
        self.desk.for_warden.ring();
    }

    #[inline]
    pub fn has_news(&self) -> bool {
        self.desk.has_news.load(Ordering::Acquire)
    }

    pub fn news(&self) -> Vec<News> {
        self.desk.has_news.store(false, Ordering::SeqCst);
        std::mem::take(&mut self.desk.mail().news)
    }

    /// Rung with every piece of news.
    pub fn bell(&self) -> &Bell {
        &self.desk.for_engine
    }
}

impl Drop for Warden {
    fn drop(&mut self) {
        self.desk.mail().stop = true;
        self.desk.for_warden.ring();
        self.thread.take().map(JoinHandle::join);
    }
}
