//! Closing connections without loss: one for `MPI_Comm_disconnect`, or all at `MPI_Finalize`.

use std::time::{Duration, Instant};

use super::State;
use crate::endpoint::{FRAME_QUEUE, Phase};
use crate::ibv::WorkRequest;
use crate::send_queue::Purpose;

/// How often a process that waits for a peer's `Close` tests that the link and the peer are alive.
const TEST_INTERVAL: Duration = Duration::from_secs(1);

impl State {
    pub fn disconnect(&mut self, peer: u32) {
        let Some(&index) = self.by_peer.get(&peer) else { return };
        self.endpoints[index].is_probing = false;
        if !matches!(self.endpoints[index].phase, Phase::Unconnected) {
            self.leave(index);
            self.needs_poll = true;
        }
    }

    pub fn is_disconnecting(&self, peer: u32) -> bool {
        let Some(&index) = self.by_peer.get(&peer) else { return false };
        let endpoint = &self.endpoints[index];
        endpoint.is_leaving || self.farewells.iter().any(|it| it.to == endpoint.name)
    }

    /// Each end of a connection sends an empty message, `Close`, behind its frames, and stays until
    /// the other's has come. Until then, the other end may still send, or may have to repeat a packet
    /// whose acknowledgement was lost.
    pub fn close(&mut self) -> bool {
        self.is_closing = true;
        let (now, mut is_closed) = (Instant::now(), self.farewells.is_empty());
        for index in Vec::from_iter(self.endpoints.iter().map(|(index, _)| index)) {
            is_closed &= self.advance_close(index, now);
        }
        is_closed
    }

    fn advance_close(&mut self, index: usize, now: Instant) -> bool {
        let endpoint = &mut self.endpoints[index];
        let close = &mut endpoint.close;
        match (&endpoint.phase, close.posted_at) {
            (Phase::Unconnected, _) => return true,
            (Phase::Open { .. }, _) if close.is_delivered && close.is_received => return true,
            (Phase::Open { .. }, None) if endpoint.frames.next_to_post().is_none() => {
                close.posted_at = Some(now);
                self.post_signal(index, WorkRequest::send(None), Purpose::Close);
            }
            (Phase::Open { .. }, Some(at))
                if now - at >= TEST_INTERVAL && endpoint.queues[FRAME_QUEUE].is_idle() =>
            {
                close.posted_at = Some(now);
                self.post_signal(index, WorkRequest::empty_rdma_write(), Purpose::Confirmation);
            }
            (Phase::Waiting | Phase::Requesting(_), _) if endpoint.frames.is_empty() => {
                self.leave(index)
            }
            _ => {}
        }
        false
    }
}
