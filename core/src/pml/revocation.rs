//! Revoking a collective or a communicator.
//!
//! A rank that cannot finish a collective would leave the others waiting for its messages. So it
//! *revokes* that collective's context and tag, which fails their unmatched operations on all
//! ranks. A whole communicator can be revoked too.

use super::wire::Frame;
use super::{Context, Pattern, Pml};
use crate::comm::{CommId, ContextKind};
use crate::peer::Peer;
use crate::{Class, Error, Result};

impl Pml {
    /// Fails if this context and tag are revoked.
    #[inline]
    pub(crate) fn check_revoked(&self, context: Context, tag: i32) -> Result<()> {
        self.check(self.state.failures.for_revoked(context, tag))
    }

    /// Fails if the whole communicator is revoked.
    #[inline]
    pub(crate) fn check_comm_revoked(&self, id: CommId) -> Result<()> {
        self.check(self.state.failures.for_revoked_comm(id))
    }

    /// Fails the unmatched operations with this context and tag, now and later, here and at
    /// `peers`. It does nothing if they are revoked already.
    #[cold]
    pub(crate) fn revoke(
        &mut self,
        context: Context,
        tag: i32,
        cause: &Error,
        peers: impl Iterator<Item = Peer>,
    ) {
        if self.check_revoked(context, tag).is_err() {
            return;
        }
        self.revoke_locally(context, tag, cause.clone());
        // The frames would number N², and each member learns of the failure anyway.
        let is_known_to_all = self.tolerance.is_some()
            && context.kind().is_collective()
            && !self.failed_members(context.comm()).is_empty();
        if !is_known_to_all {
            self.send_revocation(context, tag, cause.class(), peers);
        }
    }

    /// Fails every unmatched operation on a communicator, now and later, on all its members.
    #[cold]
    pub(crate) fn revoke_comm(
        &mut self,
        id: CommId,
        cause: &Error,
        members: impl Iterator<Item = Peer>,
    ) {
        if self.check_comm_revoked(id).is_err() {
            return;
        }
        let context = id.context(ContextKind::PointToPoint);
        self.revoke_locally(context, Pattern::ANY_TAG, cause.clone());
        if self.tolerance.is_some() {
            let me = self.proc_table.describe(self.proc_table.me());
            self.announce_revocation(id, &cause.clone().context(me));
            let beyond_launcher = self.one_of_each_other_job(members).into_iter();
            self.send_revocation(context, Pattern::ANY_TAG, cause.class(), beyond_launcher);
        } else {
            self.send_revocation(context, Pattern::ANY_TAG, cause.class(), members);
        }
    }

    fn send_revocation(
        &mut self,
        context: Context,
        tag: i32,
        class: Class,
        peers: impl Iterator<Item = Peer>,
    ) {
        let me = self.proc_table.me();
        for peer in peers.filter(|&peer| peer != me) {
            self.state.endpoints.queue_control(peer, Frame::Revoke { context, tag, class });
            self.state.never_received -= 1;
        }
        self.flush();
    }

    /// [`Pattern::ANY_TAG`] stands for the context's whole communicator.
    pub(super) fn revoke_locally(&mut self, context: Context, tag: i32, cause: Error) {
        if tag == Pattern::ANY_TAG {
            self.state.failures.add_revoked_comm(context.comm(), cause);
            self.discard_messages_of(context.comm(), ContextKind::is_revocable);
        } else {
            self.state.failures.add_revoked(context, tag, cause);
            self.discard_matching(Pattern { context, source: Pattern::ANY_SOURCE, tag });
        }
        self.fail_unmatched();
    }

    pub(super) fn discard_messages_of(&mut self, id: CommId, kinds: fn(ContextKind) -> bool) {
        for kind in ContextKind::ALL.into_iter().filter(|&kind| kinds(kind)) {
            let (source, tag) = (Pattern::ANY_SOURCE, Pattern::ANY_TAG);
            self.discard_matching(Pattern { context: id.context(kind), source, tag });
        }
    }

    pub(super) fn on_revocation(&mut self, by: Peer, context: Context, tag: i32, cause: Error) {
        if self.check_revoked(context, tag).is_err() {
            return;
        }
        let by = self.proc_table.describe(by);
        let cause = match cause.class() {
            Class::Revoked => cause.context(by),
            _ => cause.context(format_args!("the call failed on {by}")),
        };
        if tag == Pattern::ANY_TAG {
            self.announce_revocation(context.comm(), &cause);
        }
        self.revoke_locally(context, tag, cause);
    }
}
