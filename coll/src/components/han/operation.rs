//! One call, as steps inside this host and steps among the hosts' leaders. Each step is a whole
//! collective, and is run by the module that was selected for it at its level.
//!
//! A rank goes on to its next step even when one has failed, since a module may count on every rank
//! beginning each call. The failure has revoked the operation by then, so the later steps fail too
//! and nobody takes their data for a result. The operation keeps the first error.

use std::cell::{Cell, OnceCell};
use std::ops::Range;
use std::rc::Rc;

use convoy_core::buffer::Buffer;
use convoy_core::coll::{Call, Form, Root, Team};
use convoy_core::task::Task;
use convoy_core::{Error, Result};
use futures_lite::future::zip;

use super::levels::{HostLevel, Levels};
use crate::algorithms::plain;

pub struct Operation<'a> {
    pub team: &'a Team,
    pub levels: &'a Levels,
    /// This host's leader, as the root of a step inside the host.
    pub local_root: Root,
    /// The root's host, as the root of a step among the leaders.
    pub root_host: Root,
    /// The leaders, if this rank is one.
    leaders: Option<Team>,
    before: HostSteps<'a>,
    after: HostSteps<'a>,
    error: OnceCell<Error>,
}

/// An operation's use of one [`HostLevel`].
struct HostSteps<'a> {
    level: &'a HostLevel,
    team: Team,
    /// The operation's turn at the level, until it has ended that. An operation whose ranks may not
    /// all begin it in order has none.
    turn: Cell<Option<u64>>,
}

impl HostSteps<'_> {
    async fn run(&self, call: &Call) -> Result<()> {
        let Some(turn) = self.turn.get() else { return run_step(&self.team, call).await };
        self.level.turns.wait_for_turn(turn).await;
        or_plain(self.team.start_step_in_order(call), &self.team, call)?.await
    }

    async fn end(&self) {
        if let Some(turn) = self.turn.take() {
            self.level.turns.wait_for_turn(turn).await;
            self.level.turns.advance(self.team.comm().engine());
        }
    }
}

/// Makes the task of a call. `root` leads its host.
pub fn start(
    team: Team,
    levels: Rc<Levels>,
    root: usize,
    steps: impl AsyncFnOnce(&Operation<'_>) + 'static,
) -> Task {
    let is_in_order = team.is_begun_by_all_in_order() && team.form() != Form::Persistent;
    let turns = [&levels.before, &levels.after].map(|it| is_in_order.then(|| it.take_turn()));
    team.task(async move |team| {
        let (leader_rank, leaders) = levels.leaders_for_root(team, root);
        let [before, after] =
            [(&levels.before, turns[0]), (&levels.after, turns[1])].map(|(level, turn)| {
                let host = team.for_subgroup(&level.subgroup);
                HostSteps { level, team: host, turn: Cell::new(turn) }
            });
        let operation = Operation {
            team,
            levels: &levels,
            local_root: Root::Rank(leader_rank),
            root_host: Root::Rank(levels.host_of(team, root)),
            leaders,
            before,
            after,
            error: OnceCell::new(),
        };
        steps(&operation).await;
        operation.before.end().await;
        operation.after.end().await;
        operation.error.into_inner().map_or(Ok(()), Err)
    })
}

impl Operation<'_> {
    pub fn is_leader(&self) -> bool {
        self.leaders.is_some()
    }

    /// Runs a step inside the host that comes before the steps between the hosts.
    pub async fn before(&self, call: Call) {
        self.record(self.before.run(&call).await);
    }

    /// Lets later operations run their steps [before](Operation::before) those between the hosts.
    pub async fn end_steps_before(&self) {
        self.before.end().await;
    }

    /// Runs a step among the leaders, if this rank is one.
    pub async fn between_hosts(&self, call: impl FnOnce() -> Call) {
        if let Some(leaders) = &self.leaders {
            self.record(run_step(leaders, &call()).await);
        }
    }

    /// Runs a step inside the host that comes after a step between the hosts.
    pub async fn after(&self, call: Call) {
        self.record(self.after.run(&call).await);
    }

    /// Runs the three steps for each segment. While one segment is between the hosts, the one
    /// before it and the one after it have their steps inside the host.
    pub async fn pipeline(
        &self,
        mut segments: impl Iterator<Item = Range<usize>>,
        before: impl Fn(Range<usize>) -> Option<Call>,
        between_hosts: impl Fn(Range<usize>) -> Call,
        after: impl Fn(Range<usize>) -> Option<Call>,
    ) {
        let (mut next, mut current, mut previous) = (segments.next(), None, None);
        while next.is_some() || current.is_some() || previous.is_some() {
            let on_network = async {
                if let Some(segment) = current.clone() {
                    self.between_hosts(|| between_hosts(segment)).await;
                }
            };
            let inside_host = async {
                match next.clone().and_then(&before) {
                    Some(call) => self.before(call).await,
                    None => self.end_steps_before().await,
                }
                if let Some(call) = previous.take().and_then(&after) {
                    self.after(call).await;
                }
            };
            zip(on_network, inside_host).await;
            (previous, current, next) = (current, next, segments.next());
        }
    }

    /// Allocates scratch memory, or fails the operation and returns a stand-in.
    pub fn scratch(&self, len: usize) -> Buffer {
        self.team.scratch_or_stand_in(len, |error| self.record(Err(error)))
    }

    /// Works as [`Operation::scratch`] does, but prefers the device that `buffer` is on.
    pub fn scratch_beside(&self, buffer: &Buffer, len: usize) -> Buffer {
        let beside = buffer.is_on_device().then(|| buffer.scratch_beside(len).ok());
        beside.flatten().unwrap_or_else(|| self.scratch(len))
    }

    pub fn record(&self, result: Result<()>) {
        if let Err(error) = result {
            self.error.get_or_init(|| error);
        }
    }

    pub fn has_failed(&self) -> bool {
        self.error.get().is_some()
    }
}

async fn run_step(level: &Team, call: &Call) -> Result<()> {
    or_plain(level.start_step(call), level, call)?.await
}

/// The parameter `coll` may leave no component that takes a step.
fn or_plain(task: Result<Task>, level: &Team, call: &Call) -> Result<Task> {
    task.or_else(|error| plain::start(level.clone(), call).or(Err(error)))
}
