//! The component `sm`: collectives inside one host, straight through shared memory.
//!
//! A *slot* is a buffer in shared memory, in which a rank publishes its data for one round. A
//! communicator's blocking and nonblocking collectives use one set of [`SharedSlots`] one after
//! another, since all ranks begin them in the same order. A call's *turn* is its number in that
//! order. Persistent collectives may start in any order, so each has its own set.
//!
//! All ranks must make the same choice between the slots and the next module. The choice depends
//! only on the count of calls, on the call's length and operand size, and on the outcome of the
//! set-up.

#[cfg(test)]
mod model;
mod rounds;
mod slots;
mod steps;

use std::cell::{Cell, OnceCell};
use std::rc::Rc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use convoy_core::coll::{Call, Collective, Component, Form, Module, Offer, Selection, Slots, Team};
use convoy_core::comm::CommSpec;
use convoy_core::engine::Engine;
use convoy_core::mca::{self, Registry};
use convoy_core::shared;
use convoy_core::task::{Task, Turns};
use convoy_core::{Error, Result};

use self::rounds::{StepResult, WouldBlock};
use self::slots::SharedSlots;
use self::steps::ResumePoint;

convoy_core::parameters! {
    struct Settings: "coll_sm" {
        /// Of the components that offer a function, the highest serves it. Below 0, this one is
        /// off.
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
        /// The most bytes that a rank puts in shared memory at a time. It has room for 8 such
        /// pieces.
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
    Slots::of(&[Barrier, Bcast, Reduce, Allreduce])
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
    /// Set when a member fails during an operation, which leaves the ranks out of step for good.
    failure: OnceCell<Error>,
    /// Whether the ranks outnumber the CPUs, in which case a rank does not spin.
    is_oversubscribed: bool,
}

enum Availability {
    Ready(SharedSlots),
    Unavailable,
}

impl Module for SmModule {
    fn start(&self, team: Team, call: &Call) -> Result<Task, Team> {
        let Some(queue) = self.queue_for(&team, call) else { return Err(team) };
        let earlier_calls = queue.calls_started.replace(queue.calls_started.get() + 1);
        let Some(turn) = earlier_calls.checked_sub(self.component.settings.setup_after.into())
        else {
            return Err(team);
        };
        let mut resume_point = ResumePoint::default();
        match queue.slots.get() {
            Some(Availability::Unavailable) => return Err(team),
            Some(Availability::Ready(slots))
                if queue.turns.current() == turn && queue.failure.get().is_none() =>
            {
                if let Ok(result) = queue.run_without_task(&team, slots, call, &mut resume_point) {
                    queue.end_turn(team.comm().engine());
                    return Ok(result
                        .map_or_else(|error| team.task(async |_| Err(error)), |()| Task::DONE));
                }
            }
            _ => {}
        }
        Ok(queue.clone().make_task(turn, team, call, resume_point))
    }
}

impl SmModule {
    /// Returns the queue that takes this call, if any does.
    #[inline(always)]
    fn queue_for(&self, team: &Team, call: &Call) -> Option<&Rc<Queue>> {
        let settings = &self.component.settings;
        let (len, unit) = match call {
            Call::Bcast(call) => (call.data.len(), 1),
            Call::Reduce(call) => (call.send.len(), call.reducer.unit()),
            Call::Allreduce(call) => (call.send.len(), call.reducer.unit()),
            _ => (0, 1),
        };
        let is_blocking_bcast_to_many =
            || matches!(call, Call::Bcast(_)) && team.form() == Form::Blocking && team.size() > 2;
        let fits = len <= settings.max_size
            || is_blocking_bcast_to_many() && len <= settings.max_bcast_size;
        if !(fits && unit <= settings.fragment_size && team.is_begun_by_all_in_order()) {
            return None;
        }
        let queue = self.queues.get(team.persistent_number().map_or(0, |number| number + 1))?;
        Some(queue.get_or_init(|| {
            Rc::new(Queue {
                component: self.component.clone(),
                calls_started: Cell::new(0),
                turns: Turns::default(),
                slots: OnceCell::new(),
                failure: OnceCell::new(),
                is_oversubscribed: team.comm().engine().bootstrap().rank_info().oversubscribed,
            })
        }))
    }
}

impl Queue {
    /// Runs a collective until it would block for longer than a short spin.
    #[inline(always)]
    fn run_without_task(
        &self,
        team: &Team,
        slots: &SharedSlots,
        call: &Call,
        resume_point: &mut ResumePoint,
    ) -> StepResult<Result<()>> {
        let spins =
            if team.form() == Form::Blocking && !self.is_oversubscribed { SPINS } else { 0 };
        loop {
            match steps::resume(team, slots, call, resume_point) {
                Err(WouldBlock { word, value })
                    if spin_until_at_least(slots.memory.word(word), value, spins) => {}
                outcome => return outcome,
            }
        }
    }

    #[inline(never)]
    fn make_task(
        self: Rc<Self>,
        turn: u64,
        team: Team,
        call: &Call,
        resume_point: ResumePoint,
    ) -> Task {
        let call = call.clone();
        team.task(async move |team| self.run_in_turn(turn, team, &call, resume_point).await)
    }

    async fn run_in_turn(
        &self,
        turn: u64,
        team: &Team,
        call: &Call,
        mut resume_point: ResumePoint,
    ) -> Result<()> {
        let engine = team.comm().engine();
        self.turns.wait_for_turn(turn).await;
        if turn == 0 {
            // The set-up is rare, and would make every task larger if it were not boxed.
            Box::pin(self.set_up(team)).await;
        }
        if let Some(error) = self.failure.get() {
            self.turns.advance(engine);
            return Err(error.clone());
        }
        let Some(Availability::Ready(slots)) = self.slots.get() else {
            self.turns.advance(engine);
            return team.pass_to_next_module(DESCRIPTOR.name, call)?.await;
        };
        let result = loop {
            let WouldBlock { word, value } =
                match steps::resume(team, slots, call, &mut resume_point) {
                    Ok(result) => break result,
                    Err(blocked) => blocked,
                };
            let word = slots.memory.word(word);
            if let Err(error) =
                shared::wait_until_at_least_or_fail(engine, team.members(), word, value).await
            {
                break Err(self.failure.get_or_init(|| error).clone());
            }
        };
        self.end_turn(engine);
        result
    }

    async fn set_up(&self, team: &Team) {
        let ComponentState { settings, counters } = &*self.component;
        match SharedSlots::set_up(&team.for_set_up(), settings.fragment_size).await {
            Ok(Some(slots)) => _ = self.slots.set(Availability::Ready(slots)),
            Ok(None) => {
                counters.refusals.add(1);
                _ = self.slots.set(Availability::Unavailable);
            }
            // Only the failure of a member fails the set-up.
            Err(error) => _ = self.failure.set(error),
        }
    }

    #[inline]
    fn end_turn(&self, engine: &Engine) {
        self.component.counters.calls.add(1);
        self.turns.advance(engine);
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
