//! The component `sm`: collectives inside one host, straight through shared memory.
//!
//! A *slot* is a buffer in shared memory, in which a rank publishes its data for one round. A
//! communicator's blocking and nonblocking collectives use one set of [`SharedSlots`] one after
//! another, since all ranks begin them in the same order. A call's *turn* is its number in that
//! order. Persistent collectives may start in any order, so each has its own set.
//!
//! All ranks must make the same choice between the slots and the next module. The choice depends
//! only on the count of calls, on the call's length and operand size, and on what the ranks have
//! told each other: the outcome of the set-up, and whether one of them uses a GPU.

mod device;
mod errors;
mod exchange;
#[cfg(test)]
mod model;
mod reduction;
mod resumable;
mod rounds;
mod slots;
#[cfg(test)]
mod traffic;
mod tree;

use std::cell::{Cell, OnceCell};
use std::rc::Rc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use convoy_core::coll::{
    Alltoall, Call, Collective, Component, Form, Gather, Module, Offer, Scatter, Selection, Slots,
    Team,
};
use convoy_core::comm::CommSpec;
use convoy_core::engine::Engine;
use convoy_core::mca::{self, Registry};
use convoy_core::task::{Task, Turns};
use convoy_core::{Error, Result};

use self::reduction::Reduction;
use self::rounds::{StepResult, WouldBlock};
use self::slots::SharedSlots;
use crate::parts::{rooted_block_bytes, total_block_bytes};

convoy_core::parameters! {
    struct Settings: "coll_sm" {
        /// Of the components that offer a function, the highest serves it. Below 0, this one is
        /// off.
        priority: i32 = 32, level 6, scope AllEq, anytime;
        /// The most ranks in a communicator that it serves.
        max_ranks: usize = 1 << 20, level 6, scope AllEq, anytime;
        /// The longest vector or block that it serves between two ranks, or in a nonblocking or
        /// persistent call. The next component gets the rest.
        max_size: usize = 4 << 10, level 6, scope AllEq, anytime;
        /// The longest blocking broadcast that it serves among more than two ranks. The root then
        /// copies the data once for all of them.
        max_bcast_size: usize = 1 << 40, level 6, scope AllEq, anytime;
        /// The longest vector or block of any other blocking call among more than two ranks.
        max_blocking_size: usize = 1 << 40, level 6, scope AllEq, anytime;
        /// How many of a communicator's calls go to the next component before shared memory is set
        /// up for it, so that a short-lived one takes none. A sum, a product or a user's operation
        /// among more than two ranks sets it up at once, so that every call rounds alike.
        setup_after: u32 = 4, level 6, scope AllEq, anytime;
        /// The bytes in each of the 8 slots that a rank has for a communicator. A long exchange or
        /// reduction fills 4 of them at a time.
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

/// The collective functions that this component offers.
const OFFERED_FUNCTIONS: Slots = {
    use Collective::*;
    Slots::of(&[
        Barrier,
        Bcast,
        Gather,
        Scatter,
        Allgather,
        Allgatherv,
        Alltoall,
        Alltoallv,
        Reduce,
        Allreduce,
        ReduceScatter,
        ReduceScatterBlock,
    ])
};

/// Only this many of a communicator's persistent collectives get slots. They are the first that it
/// makes.
const MAX_PERSISTENT_WITH_SLOTS: usize = 8;
/// How many times a blocking call polls a shared word before it makes a task. Making one takes a
/// microsecond or two.
const SPINS: u32 = 64;

pub fn open(registry: &Registry) -> Result<Box<dyn Component>> {
    let component =
        ComponentState { settings: Settings::read(registry), counters: Counters::attach(registry) };
    Ok(Box::new(Sm(Rc::new(component))))
}

/// The state that the component shares with all of its modules.
struct ComponentState {
    settings: Settings,
    counters: Counters,
}

struct Sm(Rc<ComponentState>);

impl Component for Sm {
    fn name(&self) -> &'static str {
        DESCRIPTOR.name
    }

    fn query(&self, comm: &CommSpec, selection: &Selection<'_>) -> Option<Offer> {
        let proc_table = selection.proc_table;
        let this_host = proc_table.host(proc_table.me());
        let serves = comm.remote.is_none()
            && (2..=self.0.settings.max_ranks).contains(&comm.group.size())
            && comm.group.peers().all(|peer| proc_table.host(peer) == this_host);
        serves.then(|| {
            let module =
                Rc::new(SmModule { component: self.0.clone(), queues: Default::default() });
            Offer { priority: self.0.settings.priority, slots: OFFERED_FUNCTIONS, module }
        })
    }
}

struct SmModule {
    component: Rc<ComponentState>,
    /// The first queue is for blocking and nonblocking calls. Each other one is for one persistent
    /// collective.
    queues: [OnceCell<Rc<Queue>>; 1 + MAX_PERSISTENT_WITH_SLOTS],
}

/// The operations that take turns on one set of slots.
struct Queue {
    component: Rc<ComponentState>,
    calls_started: Cell<u64>,
    turns: Turns,
    /// The call that has turn 0 sets this.
    slots: OnceCell<Availability>,
    /// Whether the ranks outnumber the CPUs, in which case a rank does not spin.
    is_oversubscribed: bool,
}

enum Availability {
    Ready(SharedSlots),
    Unavailable,
    /// A member has failed during the set-up.
    Failed(Error),
}

impl Module for SmModule {
    fn start(&self, team: Team, call: &Call) -> Result<Task, Team> {
        let Some((queue, length)) = self.queue_for(&team, call) else { return Err(team) };
        let Some(turn) = queue.next_turn(&team, call) else { return Err(team) };
        let mut done = None;
        match queue.slots.get() {
            Some(Availability::Unavailable) => return Err(team),
            Some(Availability::Ready(slots))
                if queue.turns.current() == turn
                    && slots.memory.failure.get().is_none()
                    && resumable::serves(&team, slots, call)
                    && !length.may_be_on_device(slots) =>
            {
                if let Ok(result) = queue.run_without_task(&team, slots, call, done.insert(0)) {
                    queue.end_turn(team.comm().engine());
                    return Ok(result
                        .and(team.take_mismatch())
                        .map_or_else(|error| team.task(async |_| Err(error)), |()| Task::DONE));
                }
            }
            _ => {}
        }
        Ok(queue.clone().make_task((turn, length), team, call, done))
    }
}

/// Whether a call's length is past `coll_sm_max_size`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Length {
    Short,
    Long,
}

impl Length {
    /// Whether the ranks must [agree](device::is_in_call) before they use the slots.
    #[inline(always)]
    fn may_be_on_device(self, slots: &SharedSlots) -> bool {
        self == Self::Long && slots.has_rank_with_device()
    }
}

impl Settings {
    #[inline(always)]
    fn length_if_accepted(&self, team: &Team, call: &Call) -> Option<Length> {
        let len = match call {
            Call::Barrier => return Some(Length::Short),
            Call::Bcast(call) => Some(call.data.len()),
            Call::Gather(Gather { send: own, receive: all, root })
            | Call::Scatter(Scatter { send: all, receive: own, root }) => {
                Some(rooted_block_bytes(team, *root, own, all))
                    .filter(|&len| len <= self.fragment_size)
            }
            Call::Allgather(call) | Call::Allgatherv(call) => {
                Some(total_block_bytes(&call.receive, 0..team.size()) / team.size())
            }
            // In place, a block could be overwritten before it has been published.
            Call::Alltoall(Alltoall { send: None, .. })
            | Call::Alltoallv(Alltoall { send: None, .. }) => None,
            Call::Alltoall(call) => Some(total_block_bytes(&call.receive, 0..1)),
            // The ranks agree on no length here, so the blocks count as one slot's worth.
            Call::Alltoallv(_) => {
                let capacity = SharedSlots::MAX_WIDTH * self.fragment_size;
                (exchange::table_bytes(team) <= capacity).then_some(self.fragment_size)
            }
            _ => Reduction::of(team, call)
                .filter(|reduction| reduction.reducer.unit() <= self.fragment_size)
                .map(|reduction| reduction.send.len()),
        };
        let most_if_blocking = match call {
            Call::Bcast(_) => self.max_bcast_size,
            _ => self.max_blocking_size,
        };
        if len? <= self.max_size {
            return Some(Length::Short);
        }
        (team.form() == Form::Blocking && team.size() > 2 && len? <= most_if_blocking)
            .then_some(Length::Long)
    }
}

impl SmModule {
    /// Returns the queue that takes this call, if any does.
    #[inline(always)]
    fn queue_for(&self, team: &Team, call: &Call) -> Option<(&Rc<Queue>, Length)> {
        if !team.is_begun_by_all_in_order() {
            return None;
        }
        let length = self.component.settings.length_if_accepted(team, call)?;
        let queue = self.queues.get(team.persistent_number().map_or(0, |number| number + 1))?;
        let queue = queue.get_or_init(|| {
            Rc::new(Queue {
                component: self.component.clone(),
                calls_started: Cell::new(0),
                turns: Turns::default(),
                slots: OnceCell::new(),
                is_oversubscribed: team.comm().engine().bootstrap().rank_info().oversubscribed,
            })
        });
        Some((queue, length))
    }
}

impl Queue {
    /// Counts a call, and returns its turn unless the set-up is still to be put off.
    #[inline(always)]
    fn next_turn(&self, team: &Team, call: &Call) -> Option<u64> {
        let setup_after = u64::from(self.component.settings.setup_after);
        let mut earlier_calls = self.calls_started.get();
        // The next module reduces in another order, and a repeated call must give the same bits.
        if earlier_calls < setup_after
            && team.size() > 2
            && Reduction::of(team, call).is_some_and(|it| it.reducer.may_round())
        {
            earlier_calls = setup_after;
        }
        self.calls_started.set(earlier_calls + 1);
        earlier_calls.checked_sub(setup_after)
    }

    /// Runs a collective until it would block for longer than a short spin.
    #[inline(always)]
    fn run_without_task(
        &self,
        team: &Team,
        slots: &SharedSlots,
        call: &Call,
        done: &mut usize,
    ) -> StepResult<Result<()>> {
        let spins =
            if team.form() == Form::Blocking && !self.is_oversubscribed { SPINS } else { 0 };
        loop {
            match resumable::resume(team, slots, call, done) {
                Err(WouldBlock { word, value })
                    if spin_until_at_least(slots.memory.word(word), value, spins) => {}
                outcome => return outcome,
            }
        }
    }

    #[inline(never)]
    fn make_task(
        self: Rc<Self>,
        turn: (u64, Length),
        team: Team,
        call: &Call,
        done: Option<usize>,
    ) -> Task {
        let call = call.clone();
        team.task(async move |team| self.run_in_turn(turn, team, &call, done).await)
    }

    /// `done` says how far [`Queue::run_without_task`] has come, if it has run.
    async fn run_in_turn(
        &self,
        (turn, length): (u64, Length),
        team: &Team,
        call: &Call,
        done: Option<usize>,
    ) -> Result<()> {
        let (has_begun, mut done) = (done.is_some(), done.unwrap_or(0));
        let engine = team.comm().engine();
        self.turns.wait_for_turn(turn).await;
        if turn == 0 {
            // The set-up is rare, and would make every task larger if it were not boxed.
            let availability = Box::pin(self.set_up(team)).await;
            self.slots.get_or_init(|| availability);
        }
        let slots = match self.slots.get() {
            Some(Availability::Ready(slots)) => slots.memory.failure.get().map_or(Ok(slots), Err),
            Some(Availability::Failed(error)) => Err(error),
            Some(Availability::Unavailable) | None => {
                self.turns.advance(engine);
                return team.pass_to_next_module(DESCRIPTOR.name, call)?.await;
            }
        };
        let slots = slots.map_err(Error::clone).inspect_err(|_| self.turns.advance(engine))?;
        if !has_begun && length.may_be_on_device(slots) {
            let is_on_device = Box::pin(device::is_in_call(team, slots, call)).await;
            if is_on_device.inspect_err(|_| self.turns.advance(engine))? {
                self.turns.advance(engine);
                return team.pass_to_next_module(DESCRIPTOR.name, call)?.await;
            }
        }
        let result = if resumable::serves(team, slots, call) {
            slots.wait(team, || resumable::resume(team, slots, call, &mut done)).await.flatten()
        } else {
            Box::pin(run_long(team, slots, call)).await
        };
        self.end_turn(engine);
        result
    }

    async fn set_up(&self, team: &Team) -> Availability {
        let ComponentState { settings, counters } = &*self.component;
        match SharedSlots::set_up(&team.for_set_up(), settings.fragment_size).await {
            Ok(Some(slots)) => Availability::Ready(slots),
            Ok(None) => {
                counters.refusals.add(1);
                Availability::Unavailable
            }
            Err(error) => Availability::Failed(error),
        }
    }

    #[inline]
    fn end_turn(&self, engine: &Engine) {
        self.component.counters.calls.add(1);
        self.turns.advance(engine);
    }
}

/// Runs a call that is not one of [`resumable`]'s.
async fn run_long(team: &Team, slots: &SharedSlots, call: &Call) -> Result<()> {
    match (call, Reduction::of(team, call)) {
        (_, Some(reduction)) => reduction::reduce(team, slots, reduction).await,
        (Call::Allgather(call) | Call::Allgatherv(call), _) => {
            exchange::allgather(team, slots, call).await
        }
        (
            Call::Alltoall(Alltoall { send: Some(send), receive })
            | Call::Alltoallv(Alltoall { send: Some(send), receive }),
            _,
        ) => exchange::alltoall(team, slots, send, receive).await,
        _ => unreachable!("the module takes no other call"),
    }
}

/// Reads a word up to `spins` times, and returns true as soon as it has reached its value.
#[inline(always)]
fn spin_until_at_least(word: &AtomicU64, value: u64, spins: u32) -> bool {
    (0..spins).any(|_| {
        std::hint::spin_loop();
        word.load(Relaxed) >= value
    })
}
