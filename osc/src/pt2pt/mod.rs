//! The `pt2pt` component: an origin sends requests to a server in the target, which runs whenever
//! that process is inside MPI. Each request is atomic, since the server holds the engine.
//! Puts and gets pass the server by where they can, and accumulates never do.

mod accesses;
mod direct;
mod predefined;
mod server;
mod wire;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use convoy_core::buffer::Buffer;
use convoy_core::comm::Comm;
use convoy_core::pml::{Mode, Ticket};
use convoy_core::task::Spawned;
use convoy_core::{Result, error};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use zerocopy::IntoBytes;

use self::direct::Direct;
use self::server::Server;
use self::wire::{Head, Request, Sequel, Verb};
use crate::memory::Exposed;
use crate::{LockKind, Part, tag};

/// What is unfinished with one target.
#[derive(Default)]
struct Traffic {
    /// Sends and receives, each with its number and the length that it should have.
    transfers: VecDeque<(u64, Ticket, usize)>,
    /// The number of the last request whose effect only a flush can confirm, and of the last such
    /// request that one has confirmed.
    written: u64,
    confirmed: u64,
    /// It has refused an access.
    strayed: bool,
}

pub struct Pt2pt {
    comm: Rc<Comm>,
    server: Cell<Option<Spawned>>,
    direct: Direct,
    targets: RefCell<FxHashMap<usize, Traffic>>,
    /// Counts requests, which it gives their numbers and their answers' tags.
    requests: Cell<u64>,
    /// The latest request, if it is a short write: a flush or an unlock often follows and can ride on it.
    held: Cell<Option<Request>>,
}

impl Pt2pt {
    /// Every rank of `comm` calls it.
    ///
    /// # Safety
    /// What is `exposed` is valid from `own.base` on, until [`Pt2pt::stop`].
    pub async unsafe fn new(comm: Rc<Comm>, own: Part, exposed: Rc<Exposed>) -> Result<Self> {
        let direct = Direct::open(&comm, own).await?;
        // SAFETY: as the caller promises.
        let task = unsafe { Server::task(comm.clone(), own.base, exposed) };
        let server = Cell::new(Some(comm.engine().tasks().spawn(task)));
        let (targets, requests, held) = Default::default();
        Ok(Self { comm, server, direct, targets, requests, held })
    }

    /// When no rank has anything left to ask.
    pub async fn stop(&self) -> Result<()> {
        let (engine, Some(server)) = (self.comm.engine(), self.server.take()) else {
            return Ok(());
        };
        self.direct.close(&self.comm);
        self.post(Request::new(self.comm.rank(), self.head(Verb::Stop), &[], &[])?, Mode::Standard);
        engine.until(|| engine.tasks().is_over(&server)).await;
        engine.tasks().release(server);
        self.finish_locally(self.comm.rank()).await;
        Ok(())
    }

    pub async fn lock(&self, rank: usize, kind: LockKind) -> Result<()> {
        let verb = if kind == LockKind::Exclusive { Verb::LockExclusive } else { Verb::LockShared };
        let request = Request::new(rank, self.head(verb), &[], &[])?;
        self.comm.engine().transfer(self.ask(request, Buffer::EMPTY, Mode::Standard)).await;
        Ok(())
    }

    pub async fn unlock(&self, rank: usize) -> Result<()> {
        // The target must not give the lock away while it is still sending what was got from it.
        self.await_transfers(rank).await;
        self.confirm(&[rank], Sequel::Unlock).await
    }

    /// The targets with which something is unfinished.
    pub fn busy_targets(&self) -> SmallVec<[usize; 4]> {
        self.targets.borrow().keys().copied().collect()
    }

    /// Completes every access so far to these targets, there as well as here.
    pub async fn flush(&self, ranks: &[usize]) -> Result<()> {
        self.confirm(ranks, Sequel::Flush).await
    }

    async fn confirm(&self, ranks: &[usize], sequel: Sequel) -> Result<()> {
        let (mut answers, mut strayed) = (SmallVec::<[_; 1]>::new(), None);
        for &rank in ranks {
            let unconfirmed = self
                .targets
                .borrow()
                .get(&rank)
                .is_some_and(|traffic| traffic.written > traffic.confirmed);
            if unconfirmed || sequel == Sequel::Unlock {
                let mut request = match self.held.take() {
                    Some(held) if held.rank == rank => held,
                    other => {
                        self.held.set(other);
                        Request::new(rank, self.head(Verb::Nothing), &[], &[])?
                    }
                };
                request.head.sequel = sequel;
                answers.push((
                    rank,
                    self.requests.get(),
                    self.ask(request, Buffer::EMPTY, Mode::Standard),
                ));
            }
        }
        for (rank, number, ticket) in answers {
            let refused = self.comm.engine().transfer(ticket).await.size > 0;
            self.with_traffic(rank, |traffic| {
                (traffic.confirmed, traffic.strayed) =
                    (traffic.confirmed.max(number), traffic.strayed | refused)
            });
        }
        for &rank in ranks {
            self.finish_locally(rank).await;
            let mut targets = self.targets.borrow_mut();
            let Some(traffic) = targets.get_mut(&rank) else { continue };
            strayed = strayed.or(std::mem::take(&mut traffic.strayed).then_some(rank));
            if traffic.transfers.is_empty() && traffic.written <= traffic.confirmed {
                targets.remove(&rank);
            }
        }
        strayed.map_or(Ok(()), |rank| Err(error!(RmaRange, "an access named memory that rank {rank} has not attached to the window, and was dropped")))
    }

    pub async fn finish_locally(&self, rank: usize) {
        self.release_held();
        self.await_transfers(rank).await;
    }

    async fn await_transfers(&self, rank: usize) {
        let mark = self.requests.get();
        self.comm.engine().until(|| self.has_finished_locally(rank, mark)).await;
    }

    /// Stands for every access so far, all of which are then on their way.
    pub fn mark(&self) -> u64 {
        self.release_held();
        self.requests.get()
    }

    /// Whether the buffers of the accesses to `rank` up to `mark` are the program's again.
    pub fn has_finished_locally(&self, rank: usize, mark: u64) -> bool {
        let mut targets = self.targets.borrow_mut();
        let Some(traffic) = targets.get_mut(&rank) else { return true };
        while let Some((number, ticket, len)) = traffic.transfers.pop_front() {
            match self.comm.engine().pml().finish(ticket) {
                Ok(receipt) => traffic.strayed |= receipt.size != len,
                Err(ticket) => {
                    traffic.transfers.push_front((number, ticket, len));
                    return number > mark;
                }
            }
        }
        true
    }

    fn next_number(&self) -> u64 {
        self.requests.set(self.requests.get() + 1);
        self.requests.get()
    }

    fn head(&self, verb: Verb) -> Head {
        const TAGS: u64 = (i32::MAX - tag::FIRST_ANSWER) as u64 / 2;
        // A long put's data goes the other way, so it must not share a tag with an answer.
        let way = i32::from(verb == Verb::LongPut);
        Head::new(verb, tag::FIRST_ANSWER + 2 * (self.next_number() % TAGS) as i32 + way)
    }

    /// Sends a request, and returns the receive of its answer.
    fn ask(&self, request: Request, into: Buffer, mode: Mode) -> Ticket {
        let answer = self.comm.pattern(Some(request.rank), Some(request.head.tag));
        self.post(request, mode);
        self.comm.engine().pml().receive(into, answer)
    }

    fn release_held(&self) {
        if let Some(held) = self.held.take() {
            self.post(held, Mode::Burst);
        }
    }

    fn post(&self, Request { rank, head, message }: Request, mode: Mode) {
        self.release_held();
        message.write(0, head.as_bytes());
        self.track(rank, self.comm.send(&message, rank, tag::REQUEST, mode), message.len());
    }

    fn track(&self, rank: usize, ticket: Option<Ticket>, len: usize) {
        if let Some(ticket) = ticket {
            self.with_traffic(rank, |traffic| {
                traffic.transfers.push_back((self.requests.get(), ticket, len))
            });
        }
    }

    fn with_traffic(&self, rank: usize, change: impl FnOnce(&mut Traffic)) {
        change(self.targets.borrow_mut().entry(rank).or_default());
    }
}
