//! The sink of the two BTLs, which passes each frame on once and in order.

use super::State;
use super::endpoint::{Frame, Route};
use super::wire::{Control, Marker};
use crate::btl::{Header, Region, Sink, Token};
use crate::peer::Peer;
use crate::{Error, error};

/// The end of a connection of the primary's.
pub struct Loss {
    pub peer: Peer,
    pub cause: Option<Error>,
    /// The primary has given the peer up.
    pub is_final: bool,
}

pub struct Receiver<'a> {
    /// The BTL that is being polled.
    pub route: Route,
    pub state: &'a mut State,
    pub sink: &'a mut dyn Sink,
}

impl Receiver<'_> {
    /// Whether the backup serves this peer in its own right. A peer that has moved there from the
    /// primary begins with a marker.
    fn bypasses_failover(&mut self, peer: Peer) -> bool {
        self.route == Route::Backup && self.state.endpoints.get(peer).is_none()
    }

    #[inline(never)]
    fn receive(&mut self, from: Peer, header: &Header, payload: &[u8]) {
        if let Some(Control::Resume(marker)) = Control::decode(header) {
            return self.resume(from, marker);
        }
        if self.bypasses_failover(from) {
            return self.sink.deliver(from, header, payload);
        }
        let endpoint = self.state.endpoint(from);
        let incoming = &mut endpoint.incoming;
        let number = incoming.next_on[self.route as usize];
        incoming.next_on[self.route as usize] = number.wrapping_add(1);
        if number < incoming.expected || endpoint.failure.is_some() {
            return;
        }
        if number > incoming.expected {
            incoming.early.insert(number, Frame { header: *header, payload: payload.into() });
            return;
        }
        incoming.early.remove(&number);
        self.pass_on(from, header, payload);
        while let Some(frame) = self.take_next_if_early(from) {
            self.pass_on(from, &frame.header, &frame.payload);
        }
        self.confirm_if_due(from);
    }

    fn take_next_if_early(&mut self, from: Peer) -> Option<Frame> {
        let incoming = &mut self.state.endpoint(from).incoming;
        incoming.early.remove(&incoming.expected)
    }

    fn pass_on(&mut self, from: Peer, header: &Header, payload: &[u8]) {
        let endpoint = self.state.endpoint(from);
        endpoint.incoming.expected += 1;
        match Control::decode(header) {
            None => self.sink.deliver(from, header, payload),
            Some(Control::Confirm { marker }) => {
                endpoint.unconfirmed.take_if(|(id, _)| *id == marker);
                endpoint.update_is_clear();
            }
            Some(control) => {
                if self.state.serve_transfer(from, control, payload, self.sink).is_none() {
                    let peer = self.state.describe(from);
                    let cause = error!(Intern, "{peer} has named memory that it may not access");
                    self.state.doom(from, cause);
                }
            }
        }
    }

    fn resume(&mut self, from: Peer, marker: Marker) {
        let endpoint = self.state.endpoint(from);
        let incoming = &mut endpoint.incoming;
        if std::mem::replace(&mut incoming.generation, marker.generation) != marker.generation {
            incoming.expected = marker.next;
        }
        incoming.next_on[self.route as usize] = marker.next;
        let is_ahead = marker.next > incoming.expected;
        if marker.id != 0 {
            // Markers on different routes may overtake each other.
            incoming.to_confirm =
                incoming.to_confirm.filter(|it| it.id > marker.id).or(Some(marker));
        }
        if self.route == Route::Backup {
            incoming.sent_for_good = marker.next;
            // The reset spares this end its own timeout, and brings in what the adapter still holds.
            let is_news = marker.has_lost_primary && endpoint.route == Route::Primary;
            endpoint.peer_has_lost_primary |= is_news;
            self.state.to_reset.extend((is_news || is_ahead).then_some(from));
        } else if is_ahead && marker.id == 0 {
            self.state.doom(from, self.state.lost_frames(from));
        }
        self.confirm_if_due(from);
    }

    fn confirm_if_due(&mut self, from: Peer) {
        let incoming = &mut self.state.endpoint(from).incoming;
        if let Some(marker) = incoming.to_confirm.take_if(|it| it.next <= incoming.expected) {
            self.state.queue(from, Control::Confirm { marker: marker.id }.encode(), &[]);
        }
    }
}

impl Sink for Receiver<'_> {
    #[inline]
    fn deliver(&mut self, from: Peer, header: &Header, payload: &[u8]) {
        if self.route == Route::Primary
            && !Control::is_one(header)
            && let Some(endpoint) = self.state.endpoints.get(from)
            && let incoming = &mut endpoint.incoming
            && incoming.next_on[Route::Primary as usize] == incoming.expected
            && incoming.early.is_empty()
            && incoming.to_confirm.is_none()
            && endpoint.failure.is_none()
        {
            incoming.expected += 1;
            incoming.next_on[Route::Primary as usize] += 1;
            return self.sink.deliver(from, header, payload);
        }
        self.receive(from, header, payload);
    }

    fn has_nothing_pending(&self) -> bool {
        self.sink.has_nothing_pending()
    }

    fn should_stop_polling(&self, from: Peer) -> bool {
        self.sink.should_stop_polling(from)
    }

    /// A counted frame may be early or a duplicate, so it is taken only when it is whole.
    fn payload_destination(
        &mut self,
        from: Peer,
        header: &Header,
        len: usize,
    ) -> Option<(Region, Token)> {
        self.bypasses_failover(from).then(|| self.sink.payload_destination(from, header, len))?
    }

    fn finished(&mut self, token: Token) {
        self.sink.finished(match self.route {
            Route::Primary => self.state.transfers.finish(token),
            Route::Backup => token,
        });
    }

    fn undelivered(&mut self, to: Peer, header: &Header, payload: &[u8]) {
        if !matches!(Control::decode(header), Some(Control::Resume(_))) {
            let frame = Frame { header: *header, payload: payload.into() };
            self.state.endpoint(to).undelivered.push(frame);
        }
    }

    fn route_lost(&mut self, peer: Peer, cause: Option<Error>) {
        self.state.losses.push(Loss { peer, cause, is_final: false });
    }

    fn peer_failed(&mut self, peer: Peer, cause: Error) {
        if self.route == Route::Primary {
            return self.state.losses.push(Loss { peer, cause: Some(cause), is_final: true });
        }
        let Some(endpoint) = self.state.endpoints.get(peer) else {
            return self.sink.peer_failed(peer, cause);
        };
        endpoint.has_lost_backup = true;
        // A backup that holds none of the counted frames can go without harm.
        if endpoint.route == Route::Backup
            || endpoint.unconfirmed.is_some()
            || endpoint.incoming.to_confirm.is_some()
        {
            self.state.doom(peer, cause);
        }
    }

    fn failed(&mut self, error: Error) {
        self.sink.failed(error);
    }

    fn warn(&mut self, topic: &'static str, message: String) {
        self.sink.warn(topic, message);
    }
}

impl State {
    pub(super) fn lost_frames(&self, peer: Peer) -> Error {
        error!(
            ProcAborted,
            "this host's adapter has acknowledged messages from {} and then lost them. Check the \
             kernel's log.",
            self.describe(peer)
        )
    }
}
