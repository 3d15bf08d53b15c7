//! The point-to-point messaging layer: matching, protocols and flow control over the BTLs.
//!
//! [`wire`] describes the protocol. A send goes from [`Pml::send`] through `departure` into a BTL,
//! and comes out of the peer's BTL into `arrival`.

mod arrival;
mod budget;
mod departure;
mod link;
mod observer;
mod operation;
mod posted;
mod progress;
mod queues;
mod remote;
mod settings;
mod survey;
mod tally;
mod unexpected;
mod watch;
mod wire;

use std::rc::Rc;

pub use observer::{Notice, Observer, Traffic};
pub(crate) use operation::Fold;
pub use operation::{Receipt, Ticket};
pub use queues::Pattern;
pub use remote::{Exposure, Way};
pub use settings::{COMPONENT, Queue};
pub use tally::{Flow, Tallies, Tally};
pub use wire::{Context, Envelope, MAX_PREFIX, MAX_RANKS};

use self::budget::Budget;
use self::link::{Link, Links, Route, Target};
use self::operation::{Flight, Operation, Operations, Stage, Waiter};
use self::posted::Posted;
use self::settings::{Counters, Settings};
use self::unexpected::Unexpected;
use self::wire::{Frame, Opening, Protocol};
use crate::Error;
use crate::btl::{Btl, Header, Key, Urgency};
use crate::buffer::Buffer;
use crate::mca::Registry;
use crate::peer::{Directory, Peer};
use crate::rte::Rte;
use crate::task::TaskId;

/// Started BTLs with their names, the most preferred first.
pub type Btls = Vec<(String, Box<dyn Btl>)>;

/// When a send may complete, and how soon it must leave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Standard,
    /// A standard send that others are likely to follow.
    Burst,
    /// It completes only when a receive has matched it.
    Synchronous,
}

/// An unexpected message that a matched probe has hidden from every other receive.
#[derive(Debug)]
#[must_use]
pub struct Claim(u32);

pub struct Pml {
    btls: Btls,
    watches: slab::Slab<watch::Watch>,
    state: State,
    directory: Rc<Directory>,
    rte: Rc<dyn Rte>,
    settings: Settings,
    /// The BTLs are shutting down, and take no more frames.
    closing: bool,
    warned_of_budget: bool,
}

/// Everything that a frame's arrival may change, apart from the BTLs so that they can call it.
struct State {
    operations: Operations,
    posted: Posted,
    unexpected: Unexpected,
    links: Links,
    budget: Budget,
    /// Registrations that are no longer needed, which cannot be undone during a poll.
    released: Vec<(Peer, Key)>,
    counters: Counters,
    /// Messages that were counted as sent, here or by a peer, and will never be received.
    withdrawn: u64,
    fault: Option<Fault>,
    observer: Option<Rc<dyn Observer>>,
    /// Hears only of the messages that are kept and released.
    queue_observer: Option<Rc<dyn Observer>>,
}

enum Fault {
    Failed(Error),
    Garbled(Peer, Header),
}

impl Pml {
    pub fn new(
        btls: Btls,
        directory: Rc<Directory>,
        rte: Rc<dyn Rte>,
        registry: &Registry,
    ) -> Self {
        let settings = Settings::read(registry);
        let links = Links::default();
        let state = State {
            operations: Operations::default(),
            posted: Posted::new(),
            unexpected: Unexpected::new(),
            budget: Budget::new(settings.unexpected_limit),
            released: Vec::new(),
            counters: Counters::over(&links.tallies, registry),
            links,
            withdrawn: 0,
            fault: None,
            observer: None,
            queue_observer: None,
        };
        Self {
            btls,
            watches: slab::Slab::new(),
            state,
            directory,
            rte,
            settings,
            closing: false,
            warned_of_budget: false,
        }
    }

    /// Starts a send. With no ticket, it is already complete.
    #[inline(always)]
    pub fn send(
        &mut self,
        data: &Buffer,
        to: Peer,
        envelope: Envelope,
        mode: Mode,
    ) -> Option<Ticket> {
        let size = data.len();
        self.state.tell(|| Notice::SendBegun(Traffic { peer: to, envelope, size }, data));
        if mode != Mode::Synchronous
            && let Some(Link { route: Some(route), backlogged: false, held: false, tally, .. }) =
                self.state.links.get(to)
            && size <= route.immediate
        {
            let opening =
                Opening { protocol: Protocol::Eager, envelope, size, prefix: size, send: 0 };
            let (btl, header) = (&mut *self.btls[route.btl].1, Frame::Open(opening).encode());
            if departure::send_copy(btl, to, &header, data, mode.urgency()) {
                tally.count(envelope.flow(), size);
                return None;
            }
        }
        self.queue_send(data, to, envelope, mode)
    }

    #[inline(never)]
    fn queue_send(
        &mut self,
        data: &Buffer,
        to: Peer,
        envelope: Envelope,
        mode: Mode,
    ) -> Option<Ticket> {
        let Route { btl, limits, .. } = self.route(to);
        self.state.links.tally(to, envelope.flow(), data.len());
        let long = data.len() > limits.eager;
        let gettable = data.region().filter(|_| long && limits.get > 0);
        let key = gettable.and_then(|region| self.btls[btl].1.register(to, region));
        let mut flight = match key {
            Some(_) => Flight::new(Protocol::Keyed, 0),
            // The prefix keeps the BTL busy until the answer comes. It ends on a frame's boundary.
            None if long => Flight::new(Protocol::Rendezvous, limits.eager / 64 * 64),
            None if mode == Mode::Synchronous => Flight::new(Protocol::Rendezvous, data.len()),
            None => Flight::new(Protocol::Eager, data.len()),
        };
        flight.key = key;
        let id = self.state.operations.insert(|| Operation {
            flight: Some(flight),
            ..Operation::new(data.clone(), to, envelope, Stage::Queued)
        });
        self.state.links.for_work(to).openings.push_back(id);
        self.flush_link(to, mode.urgency());
        self.state.links.retire_if_drained(to);
        self.finish(Ticket(id)).err()
    }

    #[inline(always)]
    pub fn receive(&mut self, into: Buffer, wanted: Pattern) -> Ticket {
        self.receive_folding(into, wanted, None)
    }

    #[inline(always)]
    pub(crate) fn receive_folding(
        &mut self,
        into: Buffer,
        wanted: Pattern,
        fold: Option<Fold>,
    ) -> Ticket {
        let envelope = Envelope { context: wanted.context, source: 0, tag: wanted.tag };
        self.state.tell(|| {
            Notice::ReceivePosted(
                Traffic { peer: wanted.source, envelope, size: into.len() },
                &into,
            )
        });
        let id = self.state.operations.insert(|| Operation {
            fold,
            ..Operation::new(into, wanted.source, envelope, Stage::Posted)
        });
        match self.state.unexpected.find(&wanted) {
            None => self.state.posted.push(wanted, id),
            Some(message) => self.hand_over(message, id),
        }
        Ticket(id)
    }

    /// Describes the message that a receive of `wanted` would match now.
    pub fn probe(&mut self, wanted: &Pattern) -> Option<Receipt> {
        self.state.unexpected.find(wanted).map(|id| self.describe(id))
    }

    pub fn claim(&mut self, wanted: &Pattern) -> Option<(Claim, Receipt)> {
        let id = self.state.unexpected.find(wanted)?;
        self.state.unexpected.claim(id);
        Some((Claim(id), self.describe(id)))
    }

    pub fn receive_claimed(&mut self, into: Buffer, Claim(message): Claim) -> Ticket {
        let unexpected::Message { from, opening, .. } = *self.state.unexpected.message(message);
        let wanted = Traffic { peer: from, envelope: opening.envelope, size: into.len() };
        self.state.tell(|| Notice::ReceivePosted(wanted, &into));
        let id = self
            .state
            .operations
            .insert(|| Operation::new(into, from, opening.envelope, Stage::Posted));
        self.hand_over(message, id);
        Ticket(id)
    }

    fn describe(&mut self, message: u32) -> Receipt {
        let Opening { envelope: Envelope { source, tag, .. }, size, .. } =
            self.state.unexpected.message(message).opening;
        Receipt { source, tag, size, received: size, cancelled: false }
    }

    /// Gives an unexpected message to a receive.
    #[inline(never)]
    fn hand_over(&mut self, message: u32, receive: u32) {
        let message = self.state.take_unexpected(message, Target::Receive(receive));
        self.state.adopt(receive, message.from, &message.opening, &message.payload);
        self.flush();
    }

    #[inline]
    pub fn is_over(&self, ticket: &Ticket) -> bool {
        self.state.operations[ticket.0].is_over()
    }

    /// How the operation ended, if it has.
    #[inline]
    pub fn peek(&self, ticket: &Ticket) -> Option<Receipt> {
        let operation = &self.state.operations[ticket.0];
        operation.is_over().then(|| operation.receipt())
    }

    /// Exchanges the ticket of an operation that has ended for its receipt, or gives it back.
    #[inline(always)]
    pub fn finish(&mut self, ticket: Ticket) -> Result<Receipt, Ticket> {
        let Some(receipt) = self.peek(&ticket) else { return Err(ticket) };
        self.state.operations.remove(ticket.0);
        Ok(receipt)
    }

    /// [`Pml::finish`] for an operation that has moved all of its message, which spends the ticket.
    #[inline(always)]
    pub(crate) fn finish_if_whole(&mut self, ticket: &Ticket) -> Option<Receipt> {
        let operation = &self.state.operations[ticket.0];
        let whole = operation.stage == Stage::Complete && operation.size <= operation.buffer.len();
        let receipt = whole.then(|| operation.receipt())?;
        self.state.operations.remove(ticket.0);
        Some(receipt)
    }

    /// Lets an operation run to its end with nobody waiting for it.
    pub fn abandon(&mut self, ticket: Ticket) {
        if let Err(Ticket(id)) = self.finish(ticket) {
            let operation = &mut self.state.operations[id];
            (operation.waiter, operation.fold) = (Waiter::Nobody, None);
        }
    }

    /// [`Pml::finish`], which otherwise has the task of `context` polled when the operation ends.
    #[inline(always)]
    pub(crate) fn poll_ticket(
        &mut self,
        ticket: Ticket,
        context: &std::task::Context<'_>,
    ) -> Result<Receipt, Ticket> {
        self.finish(ticket).inspect_err(|ticket| {
            if let Some(task) = TaskId::of(context) {
                self.state.operations[ticket.0].waiter = Waiter::Task(task);
            }
        })
    }

    #[inline]
    pub(crate) fn next_woken(&mut self) -> Option<TaskId> {
        self.state.operations.woken.pop_front()
    }

    /// Cancels an operation if no match has been made. It ends either way, and its receipt tells.
    pub fn cancel(&mut self, &Ticket(id): &Ticket) {
        let State { operations, posted, links, released, withdrawn, .. } = &mut self.state;
        let operation = &mut operations[id];
        let Operation { peer, envelope: Envelope { context, tag, .. }, .. } = *operation;
        match operation.stage {
            Stage::Posted => {
                posted.cancel(&Pattern { context, source: peer, tag }, id);
                operations.end(id, Stage::Cancelled);
            }
            Stage::Queued => {
                released.extend(operation.flight().key.take().map(|key| (peer, key)));
                links.of(peer).openings.retain(|&other| other != id);
                *withdrawn += 1;
                operations.end(id, Stage::Cancelled);
            }
            Stage::Offered => {
                let flight = operation.flight();
                // While the prefix is still leaving, the retraction waits to follow it.
                if !std::mem::replace(&mut flight.retract, true) && flight.next == flight.prefix {
                    links.reply(peer, Frame::Retract { send: id });
                }
            }
            _ => {}
        }
        self.flush();
    }

    /// Drops the messages of a context that no receive will ever name again.
    pub fn forget(&mut self, context: Context) {
        // A rendezvous stays, since its sender may still cancel it.
        let eager: Vec<u32> = (self.state.unexpected.in_context(context))
            .filter_map(|(id, message)| (!message.opening.awaits_answer()).then_some(id))
            .collect();
        for id in eager {
            let message = self.state.take_unexpected(id, Target::Nowhere);
            self.state.tell(|| Notice::Discarded(message.traffic()));
            self.state.withdrawn += 1;
        }
    }

    /// The source that each posted receive of a context asks for.
    pub fn posted_sources(&self, context: Context) -> impl Iterator<Item = Peer> {
        self.state
            .posted
            .patterns()
            .filter(move |wanted| wanted.context == context)
            .map(|wanted| wanted.source)
    }

    /// The sender of each unexpected message of a context.
    pub fn unexpected_sources(&self, context: Context) -> impl Iterator<Item = Peer> {
        self.state.unexpected.in_context(context).map(|(_, message)| message.from)
    }
}

impl Envelope {
    #[inline(always)]
    fn flow(self) -> Flow {
        if self.context.is_point_to_point() { Flow::Sent } else { Flow::SentInternally }
    }
}

impl Mode {
    #[inline]
    fn urgency(self) -> Urgency {
        if self == Self::Burst { Urgency::Burst } else { Urgency::Now }
    }
}
