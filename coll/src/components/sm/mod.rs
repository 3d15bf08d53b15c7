//! The component `sm`: collectives inside one host, straight through shared memory.
//!
//! Operations take turns on a [`Board`]. A communicator's blocking and nonblocking ones share one,
//! since all ranks begin them in one order. Persistent ones may start in any order, so each needs
//! its own. What decides between a board and the module beneath is the same on every rank: the count
//! of calls, the operation's length and unit, and the outcome of the set-up.

mod attempt;
mod board;
mod steps;

use std::cell::{Cell, OnceCell};
use std::rc::Rc;

use convoy_core::Result;
use convoy_core::coll::{Call, Collective, Component, Form, Module, Offer, Slots, Team};
use convoy_core::comm::Shape;
use convoy_core::engine::Engine;
use convoy_core::mca::{self, Registry};
use convoy_core::peer::Directory;
use convoy_core::task::{Task, Turns};

use self::attempt::{Headway, attempt};
use self::board::Board;
use crate::parts::rank_of;

convoy_core::parameters! {
    struct Settings: "coll_sm" {
        /// Of the components that offer a function, the highest serves it. Below 0, this one is off.
        priority: i32 = 32, level 6, scope AllEq, anytime;
        /// The most ranks in a communicator that it serves. Each rank reads every other's memory.
        max_ranks: usize = 16, level 6, scope AllEq, anytime;
        /// The longest buffer that it serves. The next component gets the rest.
        max_size: usize = 4 << 10, level 6, scope AllEq, anytime;
        /// The same for a blocking broadcast among more than two ranks, whose root then copies the
        /// data once for all of them.
        max_bcast_size: usize = 1 << 40, level 6, scope AllEq, anytime;
        /// How many of a communicator's calls go to the next component before shared memory is set
        /// up for it, so that a short-lived one takes none.
        setup_after: u32 = 4, level 6, scope AllEq, anytime;
        /// The most bytes that a rank puts in shared memory at a time. It has room for 8 such pieces.
        fragment_size: usize = 32 << 10, level 6, range 64..=1 << 20, scope AllEq, anytime;
    }
}

convoy_core::counters! {
    struct Counters: "coll_sm" {
        /// Collectives that went straight through shared memory.
        calls: Counter;
        /// Set-ups that found no shared memory left on some rank.
        refusals: Counter;
    }
}

pub const DESCRIPTOR: mca::Component =
    mca::Component::new("coll", "sm", "Collectives inside one host, through shared memory.")
        .parameters(Settings::DECLARED)
        .counters(Counters::DECLARED);

const SLOTS: Slots = {
    use Collective::*;
    Slots::of(&[Barrier, Bcast, Reduce, Allreduce])
};

/// How many of a communicator's persistent collectives, the first that it makes, may have a board.
const PERSISTENT: usize = 8;

pub fn open(registry: &Registry) -> Result<Box<dyn Component>> {
    let common =
        Common { settings: Settings::read(registry), counters: Counters::attach(registry) };
    Ok(Box::new(Sm(Rc::new(common))))
}

struct Common {
    settings: Settings,
    counters: Counters,
}

struct Sm(Rc<Common>);

impl Component for Sm {
    fn name(&self) -> &'static str {
        DESCRIPTOR.name
    }

    fn query(&self, comm: &Shape, directory: &Directory) -> Option<Offer> {
        let here = directory.host(directory.me());
        let serves = comm.remote.is_none()
            && (2..=self.0.settings.max_ranks).contains(&comm.group.size())
            && comm.group.peers().all(|peer| directory.host(peer) == here);
        serves.then(|| {
            let module = Rc::new(Queues { common: self.0.clone(), queues: Default::default() });
            Offer { priority: self.0.settings.priority, slots: SLOTS, module }
        })
    }
}

struct Queues {
    common: Rc<Common>,
    queues: [OnceCell<Rc<Queue>>; 1 + PERSISTENT],
}

/// The operations that take turns on one board.
struct Queue {
    common: Rc<Common>,
    calls: Cell<u64>,
    turns: Turns,
    /// Set by the first turn. None if some rank had no memory for it.
    board: OnceCell<Option<Board>>,
}

impl Module for Queues {
    fn start(&self, team: Team, call: &Call) -> Result<Task, Team> {
        let settings = &self.common.settings;
        let (len, unit) = match call {
            Call::Bcast(call) => (call.data.len(), 1),
            Call::Reduce(call) => (call.send.len(), call.reducer.unit()),
            Call::Allreduce(call) => (call.send.len(), call.reducer.unit()),
            _ => (0, 1),
        };
        let is_wide_bcast =
            || matches!(call, Call::Bcast(_)) && team.form() == Form::Blocking && team.size() > 2;
        let fits = len <= settings.max_size || is_wide_bcast() && len <= settings.max_bcast_size;
        let queue = self.queues.get(team.persistent_number().map_or(0, |number| number + 1));
        let Some(queue) = queue.filter(|_| fits && unit <= settings.fragment_size) else {
            return Err(team);
        };
        let queue = queue.get_or_init(|| {
            Rc::new(Queue {
                common: self.common.clone(),
                calls: Cell::new(0),
                turns: Turns::default(),
                board: OnceCell::new(),
            })
        });
        let earlier = queue.calls.replace(queue.calls.get() + 1);
        let Some(turn) = earlier.checked_sub(settings.setup_after.into()) else { return Err(team) };
        let headway = match queue.board.get() {
            Some(None) => return Err(team),
            Some(Some(board)) if queue.turns.current() == turn => attempt(&team, board, call),
            _ => Headway::None,
        };
        if headway == Headway::Over {
            queue.end_turn(team.comm().engine());
            return Ok(Task::DONE);
        }
        Ok(queue.clone().task(turn, headway, team, call))
    }
}

impl Queue {
    #[inline(never)]
    fn task(self: Rc<Self>, turn: u64, headway: Headway, team: Team, call: &Call) -> Task {
        if let (Call::Barrier, Headway::Posted) = (call, headway) {
            // The commonest, and all that is left of it is to wait.
            let engine = team.comm().engine().clone();
            return Task::new(engine.pool(), || async move {
                if let Some(Some(board)) = self.board.get() {
                    board.all_arrived().await;
                }
                self.end_turn(&engine);
                Ok(())
            });
        }
        team.run(call, async move |team, call| self.serve(turn, headway, team, call).await)
    }

    #[inline]
    fn end_turn(&self, engine: &Engine) {
        self.common.counters.calls.add(1);
        self.turns.advance(engine);
    }

    async fn serve(&self, turn: u64, headway: Headway, team: &Team, call: &Call) -> Result<()> {
        let Common { settings, counters } = &*self.common;
        let engine = team.comm().engine();
        self.turns.reach(turn).await;
        if turn == 0 {
            // Boxed, since it is rare and would make every task larger.
            let board = Box::pin(Board::set_up(team, settings.fragment_size)).await?;
            counters.refusals.add(board.is_none().into());
            self.board.get_or_init(|| board);
        }
        let Some(Some(board)) = self.board.get() else {
            self.turns.advance(engine);
            return team.defer(DESCRIPTOR.name, call)?.await;
        };
        let result = match call {
            Call::Bcast(call) => steps::bcast(team, board, &call.data, rank_of(call.root)).await,
            Call::Reduce(it) => {
                let root = Some(rank_of(it.root));
                steps::reduce(team, board, &it.send, &it.receive, &it.reducer, root, headway).await
            }
            Call::Allreduce(it) => {
                steps::reduce(team, board, &it.send, &it.receive, &it.reducer, None, headway).await
            }
            _ => steps::barrier(board).await,
        };
        self.end_turn(engine);
        result
    }
}
