//! A *team* is the ranks, the context and the tag with which one collective call sends and
//! receives.

use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;

use super::{Call, Form, Subgroup, Table, Transfer};
use crate::buffer::Buffer;
use crate::comm::{Comm, ContextKind};
use crate::group::Group;
use crate::op::Reducer;
use crate::pml::{Context, Envelope, Mode, Pattern, Reduction, RequestId};
use crate::task::Task;
use crate::{Error, Result, error};

/// All of a team's messages carry one tag, so between two ranks they match in the order posted.
/// One algorithm may therefore follow another on the same team, or on a part of it.
#[derive(Clone)]
pub struct Team {
    comm: Rc<Comm>,
    /// The group in which a destination or source rank is looked up. On an intercommunicator, it
    /// is the remote group.
    members: Rc<Group>,
    /// A sub-team's own table. Other teams use the communicator's.
    table: Option<Rc<Table>>,
    rank: usize,
    context: Context,
    tag: i32,
    form: Form,
    is_begun_by_all_in_order: bool,
}

/// Which operand of a reduction the arriving data is. Lower ranks' data belongs on the left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Left,
    Right,
}

impl Team {
    #[inline]
    pub(crate) fn new(comm: &Rc<Comm>, kind: ContextKind, tag: i32, form: Form) -> Self {
        Self {
            comm: comm.clone(),
            members: comm.targets().clone(),
            table: None,
            rank: comm.rank(),
            context: comm.context(kind),
            tag,
            form,
            is_begun_by_all_in_order: true,
        }
    }

    /// Returns a team for the same operation among other processes, of which this one is `rank`. It
    /// keeps this team's table of modules, which is a good choice only if the new team has the same
    /// size and the same layout on the hosts.
    pub fn with_members(&self, members: Rc<Group>, rank: usize) -> Self {
        Self { members, rank, is_begun_by_all_in_order: false, ..self.clone() }
    }

    /// Returns the team of this rank's own group. On an intercommunicator, that is the local group
    /// instead of the remote one.
    pub fn local(&self) -> Self {
        self.with_members(self.comm.group().clone(), self.comm.rank())
    }

    /// Returns the sub-team for one level of a hierarchy, with that level's table.
    pub fn for_subgroup(&self, Subgroup { group, rank, table }: &Subgroup) -> Self {
        Self { members: group.clone(), rank: *rank, table: Some(table.clone()), ..self.clone() }
    }

    /// Returns a team on which a module can set itself up. It has a context of its own, so revoking
    /// `self` does not affect it.
    pub fn for_set_up(&self) -> Self {
        let tag = self.tag.wrapping_mul(2) & i32::MAX | i32::from(self.form == Form::Persistent);
        Self { context: self.comm.context(ContextKind::SetUp), tag, ..self.clone() }
    }

    /// Whether every member begins this call, and all begin their calls on this table in the same
    /// order. A module that keeps state from one call to the next must decline a call if not.
    ///
    /// That holds for the program's calls (MPI 5.0, section 6.12), but not for their steps. A rank
    /// may fail between two steps, and those of two nonblocking calls may interleave in any way.
    #[inline]
    pub fn is_begun_by_all_in_order(&self) -> bool {
        self.is_begun_by_all_in_order
    }

    /// Makes the task of an operation from its body.
    #[inline(always)]
    pub fn task(self, body: impl AsyncFnOnce(&Self) -> Result<()> + 'static) -> Task {
        Task::new(self.comm.engine().pool(), || async move {
            let result = body(&self).await;
            if let Err(error) = &result {
                self.fail(error).await;
            }
            result.and(self.take_mismatch())
        })
    }

    /// Makes the task that runs one algorithm on its own copy of a call's arguments. The algorithm
    /// does not begin if the team is revoked.
    #[inline(always)]
    pub fn run<A: Clone + 'static>(
        self,
        arguments: &A,
        algorithm: impl AsyncFnOnce(&Self, &A) -> Result<()> + 'static,
    ) -> Task {
        Task::new(self.comm.engine().pool(), || {
            let arguments = arguments.clone();
            async move {
                self.check_revoked()?;
                let result = algorithm(&self, &arguments).await;
                if let Err(error) = &result {
                    self.fail(error).await;
                }
                result.and(self.take_mismatch())
            }
        })
    }

    /// Runs steps that use this team outside any task, and cleans up as a task does if they fail.
    pub async fn clean_up_on_error<T>(&self, steps: impl Future<Output = Result<T>>) -> Result<T> {
        let mut steps = pin!(steps);
        let watched = poll_fn(|context| {
            let polled = steps.as_mut().poll(context);
            if polled.is_pending() && !self.context.kind().is_collective() {
                self.revoke_if_member_has_failed();
            }
            polled
        });
        let result = watched.await;
        if let Err(error) = &result {
            self.fail(error).await;
        }
        result
    }

    /// The pml ends the collectives of a communicator that has lost a member. It does not know the
    /// members of any other team, which only blocking calls use.
    fn revoke_if_member_has_failed(&self) {
        let mut pml = self.comm.engine().pml();
        if let Err(cause) = pml.check_group_past_grace(&self.members) {
            pml.revoke(self.context, self.tag, &cause, std::iter::empty());
        }
    }

    /// Revokes the operation if other ranks may be waiting for this one. The failed steps have
    /// dropped their transfers, and the future waits until those no longer use their buffers.
    #[cold]
    fn fail(&self, error: &Error) -> impl Future<Output = ()> + use<'_> {
        if error.class().may_differ_between_ranks() {
            self.revoke_operation(error);
        }
        self.comm.engine().drain()
    }

    /// Fails the operation on every rank that has not finished it.
    #[cold]
    pub fn revoke_operation(&self, cause: &Error) {
        let mut pml = self.comm.engine().pml();
        match self.context.kind() {
            ContextKind::Subset | ContextKind::SetUp | ContextKind::Runtime => {
                pml.revoke(self.context, self.tag, cause, self.members.peers());
            }
            _ => pml.revoke(self.context, self.tag, cause, self.comm.all_peers()),
        }
    }

    #[inline]
    pub fn check_revoked(&self) -> Result<()> {
        self.comm.engine().pml().check_revoked(self.context, self.tag)
    }

    /// Fails if the team's operation can never end, whatever its live members do. One that is only
    /// revoked by itself may still go through all its steps.
    #[inline]
    pub fn check_usable(&self) -> Result<()> {
        let pml = self.comm.engine().pml();
        pml.check_revoked(self.context, Pattern::ANY_TAG)
            .and_then(|()| pml.check_group(&self.members))
    }

    /// Runs a whole collective, by the module in the team's table, as one step of an operation.
    pub async fn collective(&self, call: &Call) -> Result<()> {
        self.start_step(call)?.await
    }

    /// Returns the task of [`Team::collective`], or an error if no module takes the call.
    pub fn start_step(&self, call: &Call) -> Result<Task> {
        self.table().start(Self { is_begun_by_all_in_order: false, ..self.clone() }, call)
    }

    /// Works as [`Team::start_step`] does, for a caller that makes every member begin its steps on
    /// this table in the same order, even after a failure.
    pub fn start_step_in_order(&self, call: &Call) -> Result<Task> {
        self.table().start(self.clone(), call)
    }

    /// Passes the call to the next module after that of `component`, and returns its task. It is
    /// for a module that learns only inside its task that it cannot serve the call.
    pub fn pass_to_next_module(&self, component: &str, call: &Call) -> Result<Task> {
        self.table().start_after_component(component, self.clone(), call)
    }

    #[inline]
    fn table(&self) -> &Table {
        self.table.as_deref().unwrap_or(self.comm.table())
    }

    #[inline]
    pub fn form(&self) -> Form {
        self.form
    }

    /// For a persistent collective, returns how many the communicator had made before it.
    #[inline]
    pub fn persistent_number(&self) -> Option<usize> {
        (self.form == Form::Persistent).then_some(self.tag as usize)
    }

    #[inline]
    pub fn comm(&self) -> &Rc<Comm> {
        &self.comm
    }

    #[inline]
    pub fn members(&self) -> &Rc<Group> {
        &self.members
    }

    #[inline]
    pub fn rank(&self) -> usize {
        self.rank
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.members.size()
    }

    /// Returns this rank plus `distance`, modulo the size. The distance is at most the size.
    #[inline]
    pub fn rank_ahead(&self, distance: usize) -> usize {
        let rank = self.rank + distance;
        if rank < self.size() { rank } else { rank - self.size() }
    }

    /// Returns this rank minus `distance`, modulo the size. The distance is at most the size.
    #[inline]
    pub fn rank_behind(&self, distance: usize) -> usize {
        self.rank_ahead(self.size() - distance)
    }

    /// Posts a send now, whether or not the result is awaited at once.
    #[inline]
    pub fn send(&self, data: &Buffer, to: usize) -> Transfer<'_> {
        Transfer::new(self, self.post_send(data, to), 0)
    }

    #[inline(never)]
    fn post_send(&self, data: &Buffer, to: usize) -> Option<RequestId> {
        let envelope =
            Envelope { context: self.context, source: self.comm.rank() as u32, tag: self.tag };
        self.comm.engine().pml().send(data, self.members.peer(to), envelope, Mode::Standard)
    }

    /// Posts a receive now, whether or not the result is awaited at once.
    #[inline]
    pub fn receive(&self, into: &Buffer, from: usize) -> Transfer<'_> {
        self.post_receive(into, from, None)
    }

    /// Posts a receive whose message may rightly be shorter than its buffer.
    pub fn receive_at_most(&self, into: &Buffer, from: usize) -> Transfer<'_> {
        self.post_receive(into, from, None).of_any_length()
    }

    /// Posts a receive that stores in `out` the reduction of what arrives and the bytes of
    /// `operand` from `start` on, with no copy in between. Returns `None` if the reducer or the
    /// buffers do not allow that.
    ///
    /// Those bytes and `out` are the same memory or do not overlap.
    #[inline]
    pub fn receive_reducing<'a>(
        &'a self,
        from: usize,
        arrival: Side,
        (operand, start): (&'a Buffer, usize),
        out: &Buffer,
        reducer: &Reducer,
    ) -> Option<Transfer<'a>> {
        assert!(start + out.len() <= operand.len(), "the operand is as long as the result");
        let unit = reducer.unit();
        let kernel = reducer.kernel().filter(|_| unit.is_power_of_two() && unit <= 64)?;
        let operand =
            out.region().and(operand.region_of(start..start + out.len()))?.cast().as_ptr();
        let reduction = Reduction { kernel, operand, arrival_is_left: arrival == Side::Left };
        Some(self.post_receive(out, from, Some(reduction)))
    }

    #[inline(never)]
    fn post_receive(
        &self,
        into: &Buffer,
        from: usize,
        reduction: Option<Reduction>,
    ) -> Transfer<'_> {
        let wanted =
            Pattern { context: self.context, source: self.members.peer(from), tag: self.tag };
        let request = self.comm.engine().pml().receive_reducing(into, wanted, reduction);
        Transfer::new(self, Some(request), into.len())
    }

    /// Sends and receives at once. The send goes first, since the peer is waiting for it.
    pub async fn exchange(
        &self,
        data: &Buffer,
        to: usize,
        into: &Buffer,
        from: usize,
    ) -> Result<()> {
        let sent = self.send(data, to);
        self.receive(into, from).await?;
        sent.await
    }

    /// Sends an empty message to `to`, and waits for one from `from`.
    pub async fn exchange_empty(&self, to: usize, from: usize) -> Result<()> {
        let sent = self.send(&Buffer::EMPTY, to);
        self.receive(&Buffer::EMPTY, from).await?;
        sent.await
    }

    /// Delivers what this rank sends to itself.
    #[inline]
    pub fn copy_to_self(&self, data: &Buffer, into: &Buffer) {
        into.copy_bulk_from(data);
        if data.len() != into.len() {
            self.note_mismatch(self.comm.rank() as u32, data.len(), into.len());
        }
    }

    /// Checks the length of a block that has come from a member by some way other than a receive.
    #[inline]
    pub fn check_block_length(&self, from: usize, size: usize, capacity: usize) {
        if size != capacity {
            self.note_mismatch(self.rank_in_comm(from) as u32, size, capacity);
        }
    }

    /// Returns the rank by which the program knows a member.
    #[cold]
    pub fn rank_in_comm(&self, member: usize) -> usize {
        self.comm.targets().rank_of(self.members.peer(member)).unwrap_or(member)
    }

    /// Records that a message did not fit its buffer. The task reports that only at its end, so
    /// that the algorithm leaves no other rank waiting.
    #[cold]
    pub(super) fn note_mismatch(&self, source: u32, size: usize, capacity: usize) {
        const RULE: &str = "the ranks of a collective must pass counts and datatypes that agree";
        let error = if size > capacity {
            error!(
                Truncate,
                "rank {source} sent {size} bytes where this rank has room for {capacity}; {RULE}"
            )
        } else if self.comm.engine().refuses_short_transfers.get() {
            error!(
                Count,
                "rank {source} sent {size} bytes where this rank expects {capacity}; {RULE}"
            )
        } else {
            return;
        };
        self.comm.note_mismatch(self.context, self.tag, error);
    }

    /// Returns the error of a block that did not fit. A task does this when it ends.
    #[inline]
    pub fn take_mismatch(&self) -> Result<()> {
        self.comm.take_mismatch(self.context, self.tag)
    }
}
