//! Communicators.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;

use serde::{Deserialize, Serialize};

use crate::buffer::{Buffer, Payload};
use crate::coll::{Call, Component, Form, Table, Team};
use crate::engine::Engine;
use crate::group::Group;
use crate::info::Info;
use crate::peer::Peer;
use crate::pml::{Context, EagerSendId, Envelope, Event, Members, Mode, Pattern, Queue, RequestId};
use crate::task::Task;
use crate::topology::Topology;
use crate::{Error, Result, ensure};

/// Identifies a communicator. No member of it has ever had another communicator with that id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CommId(pub u64);

impl CommId {
    pub const WORLD: Self = Self(0);
    pub const SELF: Self = Self(1);
    /// The id of a communicator whose members have not yet agreed on one.
    pub const PENDING: Self = Self(2);
    const FIRST_PROPOSAL: u32 = 16;
    const PROPOSALS: u32 = 1 << 29;

    /// Returns an id that no other process proposes, made of a count and this process's number. The
    /// members of a new communicator take the greatest of their proposals.
    ///
    /// Processes of two jobs may have the same number. But as in a Lamport clock, a process's count
    /// exceeds that of every id that it has [adopted](CommId::adopt). So the agreed id is new to
    /// every member.
    pub fn propose(engine: &Engine) -> Result<Self> {
        let count = engine.next_comm_id_count.get().max(Self::FIRST_PROPOSAL);
        ensure!(
            count < Self::PROPOSALS,
            Other,
            "a job can make at most 2^29 communicators in turn"
        );
        engine.next_comm_id_count.set(count + 1);
        let me = engine.proc_table().name(engine.proc_table().me());
        let process = (me.job.0 as u32).wrapping_add(me.rank);
        Ok(Self(u64::from(count) << u32::BITS | u64::from(process)))
    }

    /// Notes the id that the members have agreed on.
    pub fn adopt(self, engine: &Engine) -> Self {
        let count = (self.0 >> u32::BITS) as u32;
        engine.next_comm_id_count.set(engine.next_comm_id_count.get().max(count.saturating_add(1)));
        self
    }

    #[inline]
    pub(crate) fn context(self, kind: ContextKind) -> Context {
        Context(self.0 << ContextKind::BITS | kind as u64)
    }
}

/// A communicator has a context for each of these uses, so that their tags cannot collide.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ContextKind {
    PointToPoint,
    Collective,
    Persistent,
    /// An operation among some of the members, which brings its own tag.
    Subset,
    /// The message by which the two ends of a partitioned send find each other.
    PartitionedSetUp,
    Partitioned,
    /// The messages with which a coll module sets itself up.
    SetUp,
    /// See [`Context::RUNTIME`].
    Runtime,
}

impl ContextKind {
    const BITS: u32 = 3;
    pub const ALL: [Self; 8] = [
        Self::PointToPoint,
        Self::Collective,
        Self::Persistent,
        Self::Subset,
        Self::PartitionedSetUp,
        Self::Partitioned,
        Self::SetUp,
        Self::Runtime,
    ];

    /// Whether every member of the communicator takes part in the context's operations.
    pub fn is_collective(self) -> bool {
        matches!(self, Self::Collective | Self::Persistent | Self::SetUp)
    }

    /// Whether the context is revoked with its communicator.
    pub fn is_revocable(self) -> bool {
        self != Self::Runtime
    }
}

impl Context {
    /// The context of the runtime's messages that belong to no communicator, or must outlast one
    /// that is revoked. It is the same in every job.
    pub const RUNTIME: Self =
        Self(CommId::WORLD.0 << ContextKind::BITS | ContextKind::Runtime as u64);

    pub fn comm(self) -> CommId {
        CommId(self.0 >> ContextKind::BITS)
    }

    pub(crate) fn kind(self) -> ContextKind {
        ContextKind::ALL[self.0 as usize % (1 << ContextKind::BITS)]
    }

    /// Whether the context's messages are the program's own, and not those inside collectives.
    pub fn is_point_to_point(self) -> bool {
        self.0 % (1 << ContextKind::BITS) == ContextKind::PointToPoint as u64
    }

    pub fn is_partitioned(self) -> bool {
        [ContextKind::PartitionedSetUp as u64, ContextKind::Partitioned as u64]
            .contains(&(self.0 % (1 << ContextKind::BITS)))
    }
}

/// What a communicator is made from.
#[derive(Clone)]
pub struct CommSpec {
    pub group: Rc<Group>,
    /// This process's rank in `group`.
    pub rank: usize,
    /// The other group of an intercommunicator.
    pub remote: Option<Rc<Group>>,
    pub topology: Option<Rc<Topology>>,
    pub hints: Info,
}

impl CommSpec {
    pub fn new(group: Rc<Group>, rank: usize) -> Self {
        Self { group, rank, remote: None, topology: None, hints: Info::default() }
    }
}

pub struct Comm {
    engine: Rc<Engine>,
    id: Cell<CommId>,
    spec: CommSpec,
    /// See [`Comm::targets`].
    targets: Rc<Group>,
    /// The coll module for each collective function.
    table: Table,
    /// How many collectives have begun, and how many persistent ones have been made.
    collective_counts: [Cell<u32>; 2],
    /// How many partitioned sends have been made. Each takes the count as its
    /// [channel](crate::partitioned).
    partitioned_send_count: Cell<u32>,
    /// For each collective in progress that got a message of the wrong size, the error that it will
    /// report when it ends. The key is the collective's context and tag.
    mismatches: RefCell<Vec<((Context, i32), Error)>>,
}

impl Comm {
    pub fn new(
        engine: &Rc<Engine>,
        id: CommId,
        spec: CommSpec,
        components: &[Box<dyn Component>],
    ) -> Rc<Self> {
        let comm = Rc::new(Self {
            engine: engine.clone(),
            id: Cell::new(id),
            targets: spec.remote.as_ref().unwrap_or(&spec.group).clone(),
            table: Table::select(components, &spec, engine.proc_table()),
            spec,
            collective_counts: Default::default(),
            partitioned_send_count: Cell::new(0),
            mismatches: RefCell::default(),
        });
        if id != CommId::PENDING {
            comm.set_id(id);
        }
        comm
    }

    pub fn id(&self) -> CommId {
        self.id.get()
    }

    /// Gives a communicator that was made with [`CommId::PENDING`] its id.
    pub fn set_id(&self, id: CommId) {
        self.id.set(id);
        let members = Members { local: self.group().clone(), sources: self.targets.clone() };
        self.engine.pml().add_comm(id, members);
        self.engine.pml().emit(Event::CommCreated { id, size: self.size(), rank: self.rank() });
    }

    #[inline]
    pub fn engine(&self) -> &Rc<Engine> {
        &self.engine
    }

    #[inline]
    pub fn spec(&self) -> &CommSpec {
        &self.spec
    }

    #[inline]
    pub fn group(&self) -> &Rc<Group> {
        &self.spec.group
    }

    /// The processes that the ranks in a call name: the other group, if there is one.
    #[inline]
    pub fn targets(&self) -> &Rc<Group> {
        &self.targets
    }

    #[inline]
    pub fn rank(&self) -> usize {
        self.spec.rank
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.spec.group.size()
    }

    #[inline]
    pub fn is_inter(&self) -> bool {
        self.spec.remote.is_some()
    }

    pub fn table(&self) -> &Table {
        &self.table
    }

    #[inline]
    pub(crate) fn context(&self, kind: ContextKind) -> Context {
        self.id.get().context(kind)
    }

    /// Starts a send to one of the targets, with a tag that is not negative. Returns its id unless
    /// it is already complete.
    #[inline(always)]
    pub fn send(&self, data: impl Payload, to: usize, tag: i32, mode: Mode) -> Option<RequestId> {
        self.send_in(ContextKind::PointToPoint, data, to, tag, mode)
    }

    /// Starts a send that may be cancelled. Returns its eager send id if it is already complete,
    /// and otherwise the id of its request.
    #[inline(always)]
    pub fn isend(&self, data: impl Payload, to: usize, tag: i32) -> Result<EagerSendId, RequestId> {
        let (mut pml, envelope) =
            (self.engine.pml(), self.envelope(ContextKind::PointToPoint, tag));
        pml.send(data, self.targets.peer(to), envelope, Mode::StandardNonblocking)
            .map_or(Ok(pml.latest_eager_id()), Err)
    }

    #[inline(always)]
    fn envelope(&self, kind: ContextKind, tag: i32) -> Envelope {
        Envelope { context: self.context(kind), source: self.rank() as u32, tag }
    }

    #[inline(always)]
    pub(crate) fn send_in(
        &self,
        kind: ContextKind,
        data: impl Payload,
        to: usize,
        tag: i32,
        mode: Mode,
    ) -> Option<RequestId> {
        self.engine.pml().send(data, self.targets.peer(to), self.envelope(kind, tag), mode)
    }

    /// Starts a send that nobody waits for.
    pub fn send_detached(&self, data: &Buffer, to: usize, tag: i32, mode: Mode) {
        if let Some(request) = self.send(data, to, tag, mode) {
            self.engine.pml().abandon(request);
        }
    }

    /// Returns what a receive or a probe asks for. `None` is a wildcard.
    #[inline(always)]
    pub fn pattern(&self, source: Option<usize>, tag: Option<i32>) -> Pattern {
        Pattern {
            context: self.context(ContextKind::PointToPoint),
            source: source.map_or(Pattern::ANY_SOURCE, |rank| self.targets.peer(rank)),
            tag: tag.unwrap_or(Pattern::ANY_TAG),
        }
    }

    /// Returns the source rank of each entry of a queue, or `None` for a receive from any.
    pub fn queued_sources(&self, queue: Queue) -> Vec<Option<usize>> {
        let (mut pml, context) = (self.engine.pml(), self.context(ContextKind::PointToPoint));
        let rank = |peer| self.targets.rank_of(peer);
        match queue {
            Queue::Posted => pml.posted_sources(context).map(rank).collect(),
            Queue::Unexpected => pml.unexpected_sources(context).map(rank).collect(),
        }
    }

    /// Returns the team for the next collective. Every rank must take its teams in the order of its
    /// calls, so the call itself does this, and never a task.
    #[inline]
    pub fn next_team(self: &Rc<Self>, form: Form) -> Team {
        let persistent = form == Form::Persistent;
        let sequence = &self.collective_counts[usize::from(persistent)];
        let tag = sequence.replace(sequence.get().wrapping_add(1))
            & (i32::MAX as u32 >> u8::from(persistent));
        Team::new(
            self,
            if persistent { ContextKind::Persistent } else { ContextKind::Collective },
            tag as i32,
            form,
        )
    }

    /// Returns the teams on which `--check` compares calls. Their tags are from the half that
    /// [`Comm::next_team`] leaves free.
    pub fn checking_teams(self: &Rc<Self>) -> [Team; 2] {
        [i32::MAX, i32::MAX - 1]
            .map(|tag| Team::new(self, ContextKind::Persistent, tag, Form::Nonblocking))
    }

    pub(crate) fn next_channel(&self) -> i32 {
        self.partitioned_send_count.replace(self.partitioned_send_count.get().wrapping_add(1))
            as i32
            & i32::MAX
    }

    /// Returns a team for an operation that not all the members take part in. `tag` tells it from
    /// other such operations.
    pub fn subset_team(self: &Rc<Self>, tag: i32) -> Team {
        Team::new(self, ContextKind::Subset, tag, Form::Blocking)
    }

    /// Returns a team in [`Context::RUNTIME`], for `MPI_COMM_WORLD` to lend. `tag` tells it from
    /// other such teams.
    pub fn runtime_team(self: &Rc<Self>, tag: i32) -> Team {
        Team::new(self, ContextKind::Runtime, tag, Form::Blocking)
    }

    /// Returns the task of the next collective, from the module in its slot.
    #[inline(always)]
    pub fn collective(self: &Rc<Self>, form: Form, call: &Call) -> Result<Task> {
        self.table.start(self.next_team(form), call)
    }

    /// Returns a function that makes the task for each start of a persistent collective.
    pub fn persistent(self: &Rc<Self>, call: Call) -> impl Fn() -> Result<Task> + use<> {
        let team = self.next_team(Form::Persistent);
        move || team.comm().table.start(team.clone(), &call)
    }

    /// Lists the members of both groups.
    pub(crate) fn all_peers(&self) -> impl Iterator<Item = Peer> {
        self.group().peers().chain(self.spec.remote.iter().flat_map(|remote| remote.peers()))
    }

    /// Fails every unmatched operation on this communicator, now and later, on all its ranks.
    #[cold]
    pub fn revoke(&self, cause: &Error) {
        self.engine.pml().revoke_comm(self.id(), cause, self.all_peers());
    }

    /// Fails if the communicator is revoked.
    #[inline]
    pub fn check_revoked(&self) -> Result<()> {
        self.engine.pml().check_comm_revoked(self.id())
    }

    /// Fails if the communicator is revoked, or if one of its targets has failed.
    #[inline]
    pub fn check(&self) -> Result<()> {
        self.engine.pml().check_group(&self.targets)?;
        self.check_revoked()
    }

    /// Returns the members of both groups that are known to have failed, in the order in which that
    /// became known here.
    pub fn failed(&self) -> Group {
        self.engine.pml().failed_members(self.id()).iter().copied().collect()
    }

    /// Acknowledges up to `count` of the first members of [`Comm::failed`], and returns how many are
    /// acknowledged now. Those no longer fail a receive from any source, or an agreement.
    pub fn acknowledge(&self, count: usize) -> usize {
        self.engine.pml().acknowledge(self.id(), count)
    }

    pub fn acknowledged(&self) -> Group {
        self.failed().peers().take(self.acknowledge(0)).collect()
    }

    /// Waits as [`Engine::until`] does, but gives up when [`Comm::check`] fails.
    pub fn until(&self, mut condition: impl FnMut() -> bool) -> impl Future<Output = Result<()>> {
        poll_fn(move |_| {
            if condition() {
                return Poll::Ready(Ok(()));
            }
            self.check()?;
            Poll::Pending
        })
    }

    pub(crate) fn note_mismatch(&self, context: Context, tag: i32, error: Error) {
        let mut mismatches = self.mismatches.borrow_mut();
        if mismatches.iter().all(|(operation, _)| *operation != (context, tag)) {
            mismatches.push(((context, tag), error));
        }
    }

    #[inline]
    pub(crate) fn take_mismatch(&self, context: Context, tag: i32) -> Result<()> {
        let mut mismatches = self.mismatches.borrow_mut();
        match mismatches.iter().position(|(operation, _)| *operation == (context, tag)) {
            None => Ok(()),
            Some(index) => Err(mismatches.swap_remove(index).1),
        }
    }
}

impl Drop for Comm {
    fn drop(&mut self) {
        self.engine.pml().remove_comm(self.id());
    }
}
