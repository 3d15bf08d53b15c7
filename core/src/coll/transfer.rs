//! A send or a receive of a collective, as a future.

use std::pin::Pin;
use std::task::{Context, Poll};

use super::Team;
use crate::Result;
use crate::pml::{Completion, RequestId};

#[must_use = "a transfer that is dropped is cancelled"]
pub struct Transfer<'a> {
    team: &'a Team,
    /// This is `None` once the transfer has ended.
    request: Option<RequestId>,
    /// The length of a receive's buffer, or 0 for a send.
    capacity: usize,
}

impl<'a> Transfer<'a> {
    #[inline(always)]
    pub(super) fn new(team: &'a Team, request: Option<RequestId>, capacity: usize) -> Self {
        Self { team, request, capacity }
    }

    /// Lets the message be shorter than the buffer.
    pub(super) fn of_any_length(mut self) -> Self {
        self.capacity = 0;
        self
    }

    /// Whether the transfer has ended at this rank. That says nothing about its state at the peer.
    #[inline]
    pub fn is_over(&self) -> bool {
        self.request.as_ref().is_none_or(|request| self.team.comm().engine().pml().is_over(request))
    }

    #[inline(never)]
    fn poll_request(&mut self, request: RequestId, context: &Context<'_>) -> Poll<Result<()>> {
        let engine = self.team.comm().engine();
        let polled = engine.pml().poll_request(request, context);
        match polled {
            Ok(completion @ Completion { source, size, received, .. }) => {
                engine.check(&completion)?;
                if received < size.max(self.capacity) {
                    self.team.note_mismatch(source, size, self.capacity.max(received));
                }
                Poll::Ready(Ok(()))
            }
            Err(request) => {
                self.request = Some(request);
                Poll::Pending
            }
        }
    }
}

impl Future for Transfer<'_> {
    type Output = Result<()>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        self.request
            .take()
            .map_or(Poll::Ready(Ok(())), |request| self.poll_request(request, context))
    }
}

impl Drop for Transfer<'_> {
    #[inline]
    fn drop(&mut self) {
        #[cold]
        fn withdraw(team: &Team, request: RequestId) {
            team.comm().engine().pml().withdraw(request);
        }
        if let Some(request) = self.request.take() {
            withdraw(self.team, request);
        }
    }
}
