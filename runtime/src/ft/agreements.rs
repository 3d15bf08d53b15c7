//! Runs a process's agreements: one at a time on each communicator, in the order of the calls.
//!
//! A member that has returned from an agreement may still be asked for its decision. So one task
//! listens for the rest of the process's life, and each communicator's last decision is kept.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;

use convoy_core::comm::CommId;
use convoy_core::engine::Engine;
use convoy_core::peer::Peer;
use convoy_core::pml::{Pattern, RequestId};
use convoy_core::task::{Task, Turns};
use convoy_core::{Error, Result, error};
use rustc_hash::FxHashMap;

use super::consensus::{Consensus, Step};
use super::members::Members;
use super::messages::{self, Body, Message};
use super::vote::Vote;

/// The last decisions of this many freed communicators are kept. A member that asks for one is
/// still inside that agreement, so it cannot lag by more unless thousands leave it out.
const KEPT_DECISIONS: usize = 1 << 14;

pub struct Agreements {
    engine: Rc<Engine>,
    series: RefCell<FxHashMap<CommId, Series>>,
    /// The communicators that have had an agreement here, with the oldest first.
    by_age: RefCell<VecDeque<CommId>>,
    /// The agreements that are undecided here, by communicator and number.
    undecided: RefCell<BTreeMap<(CommId, u64), Consensus>>,
}

/// The agreements of one communicator.
#[derive(Default)]
struct Series {
    calls: u64,
    decided: u64,
    /// No member can ask for an earlier one, since all have voted in this.
    last_decision: Option<Vote>,
    /// The sends of that decision, which the call waits for before it returns.
    sends: Vec<RequestId>,
    /// Agreement n begins at turn 2n, and is decided at turn 2n + 1.
    turns: Rc<Turns>,
}

impl Agreements {
    /// The receive with which the task listens. No call waits for it.
    pub const LISTENER: Pattern = messages::ANY_HEAD;

    pub fn start(engine: &Rc<Engine>) -> Rc<Self> {
        let agreements = Rc::new(Self {
            engine: engine.clone(),
            series: RefCell::default(),
            by_age: RefCell::default(),
            undecided: RefCell::default(),
        });
        let listener = agreements.clone();
        let task = Task::new(engine.pool(), || async move { listener.listen().await });
        engine.tasks().release(engine.tasks().start(task));
        agreements
    }

    /// Takes the communicator's next agreement. The future ends once this process knows of every
    /// failure that the decision names.
    pub(super) fn decide(
        self: &Rc<Self>,
        members: Members,
        vote: Vote,
    ) -> impl Future<Output = Vote> + use<> {
        let (this, id) = (self.clone(), members.comm().id());
        let (number, turns) = self.count_call(id);
        async move {
            turns.wait_for_turn(2 * number).await;
            this.with_undecided((id, number), |it| it.begin(members.clone(), vote.clone()));
            turns.wait_for_turn(2 * number + 1).await;
            let outcome =
                |it: &mut Series| (it.last_decision.clone(), std::mem::take(&mut it.sends));
            let (decision, sends) = outcome(this.series.borrow_mut().entry(id).or_default());
            let decision = decision.expect("the turn has come with a decision");
            turns.advance(&this.engine);
            for send in sends {
                // The member that has failed needs no decision.
                let _ = this.engine.wait(send).await;
            }
            this.learn_failures(&members, &decision).await;
            decision
        }
    }

    fn count_call(&self, id: CommId) -> (u64, Rc<Turns>) {
        let (mut all, mut by_age) = (self.series.borrow_mut(), self.by_age.borrow_mut());
        if !all.contains_key(&id) {
            if let Some(oldest) = by_age.front().copied().filter(|_| by_age.len() > KEPT_DECISIONS)
            {
                by_age.pop_front();
                if self.engine.pml().has_comm(oldest) {
                    by_age.push_back(oldest);
                } else {
                    all.remove(&oldest);
                }
            }
            by_age.push_back(id);
        }
        let series = all.entry(id).or_default();
        series.calls += 1;
        (series.calls - 1, series.turns.clone())
    }

    /// Waits until this process knows of each failure in a decision. Another member may have had the
    /// launcher's notice sooner, or from another launcher.
    async fn learn_failures(&self, members: &Members, decision: &Vote) {
        let (engine, me) = (&self.engine, members.own_index());
        if engine.pml().failure_detector().is_none() {
            return;
        }
        for &index in decision.failed.iter().filter(|&&index| index != me) {
            let peer = members.peer(index);
            let cause = error!(ProcFailed, "{} has failed", engine.proc_table().describe(peer));
            engine.pml().evict(peer, cause);
            poll_fn(|context| {
                if members.check(index).is_err() {
                    return Poll::Ready(());
                }
                engine.pml().wake_on_failure(context);
                Poll::Pending
            })
            .await;
        }
    }

    async fn listen(&self) -> Result<()> {
        let mut failure_events = 0;
        loop {
            let mut next = pin!(messages::receive(&self.engine));
            let received = poll_fn(|context| {
                let events = self.engine.pml().failure_events();
                if std::mem::replace(&mut failure_events, events) != events {
                    let keys = Vec::from_iter(self.undecided.borrow().keys().copied());
                    keys.into_iter().for_each(|key| self.with_undecided(key, |_| {}));
                }
                self.engine.pml().wake_on_failure(context);
                next.as_mut().poll(context)
            });
            match received.await {
                Ok(Some((from, message))) => self.handle(from, message),
                Ok(None) => {}
                Err(error) => self.give_up(error),
            }
        }
    }

    fn handle(&self, from: Peer, Message { comm, number, body }: Message) {
        let last = |it: &Series| (it.decided, it.last_decision.clone());
        let (decided, last_decision) = self.series.borrow().get(&comm).map_or((0, None), last);
        let key = (comm, number);
        match (body, last_decision) {
            (Body::Vote(_) | Body::Query, Some(decision)) if number + 1 == decided => {
                self.send_detached(from, key, Body::Decision(decision))
            }
            _ if number < decided => {}
            (Body::Vote(vote), _) => self.with_undecided(key, |it| it.add_vote(from, vote)),
            (Body::Query, _) => self.with_undecided(key, |it| _ = it.waiting.insert(from)),
            (Body::Decision(decision), _) => self.finish(key, decision),
        }
    }

    /// Changes an agreement, and takes the steps that follow.
    fn with_undecided(&self, key: (CommId, u64), change: impl FnOnce(&mut Consensus)) {
        let steps = {
            let mut undecided = self.undecided.borrow_mut();
            let consensus = undecided.entry(key).or_default();
            change(consensus);
            consensus.advance()
        };
        for step in steps {
            match step {
                Step::Query(child) => self.send_detached(child, key, Body::Query),
                Step::SendVote(parent, vote) => self.send_detached(parent, key, Body::Vote(vote)),
                Step::Decide(vote) => {
                    let cid = vote.cid.map(|cid| cid.with_new_id(&self.engine));
                    self.finish(key, Vote { cid, ..vote });
                }
            }
        }
    }

    fn finish(&self, key @ (id, _): (CommId, u64), decision: Vote) {
        let Some(consensus) = self.undecided.borrow_mut().remove(&key) else { return };
        let tell = |member| self.send(member, key, Body::Decision(decision.clone()));
        let sends = consensus.waiting.into_iter().flat_map(tell).collect();
        let mut all = self.series.borrow_mut();
        let series = all.entry(id).or_default();
        (series.last_decision, series.sends) = (Some(decision), sends);
        series.decided += 1;
        series.turns.advance(&self.engine);
    }

    fn send(&self, to: Peer, (comm, number): (CommId, u64), body: Body) -> Vec<RequestId> {
        messages::send(&self.engine, to, &Message { comm, number, body })
            .unwrap_or_else(|error| self.give_up(error))
    }

    fn send_detached(&self, to: Peer, key: (CommId, u64), body: Body) {
        for send in self.send(to, key, body) {
            self.engine.pml().abandon(send);
        }
    }

    /// Ends this process, since the other members would wait for it for as long as it lives.
    fn give_up(&self, error: Error) -> ! {
        let me = self.engine.proc_table().describe(self.engine.proc_table().me());
        let message = format!("{me} cannot take part in an agreement: {error}");
        self.engine.bootstrap().abort_alone(1, &message)
    }
}
