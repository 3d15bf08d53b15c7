//! Hands a peer's frames to the BTL that is its route.

use super::Failover;
use super::endpoint::{Endpoint, Route};
use super::wire::{Control, Marker};
use crate::btl::{Btl, Refused, Urgency};
use crate::engine::Progress;
use crate::peer::Peer;

impl Failover {
    /// Sends a frame of the layer above, by calling `send` with the BTL to use.
    #[inline(always)]
    pub(super) fn send(
        &mut self,
        to: Peer,
        send: impl FnOnce(&mut dyn Btl) -> Result<(), Refused>,
    ) -> Result<(), Refused> {
        match self.state.endpoints.get(to) {
            Some(endpoint) if endpoint.is_clear => {
                send(&mut *self.primary)?;
                endpoint.sent += 1;
                Ok(())
            }
            _ => self.send_behind_own_frames(to, send),
        }
    }

    #[inline(never)]
    fn send_behind_own_frames(
        &mut self,
        to: Peer,
        send: impl FnOnce(&mut dyn Btl) -> Result<(), Refused>,
    ) -> Result<(), Refused> {
        let endpoint = self.state.endpoint(to);
        let btl = btl_for(endpoint.route, &mut self.primary, &mut self.backup);
        Refused::unless(endpoint.failure.is_none())?;
        endpoint.send_backlog(to, btl)?;
        Refused::unless(endpoint.unconfirmed.is_none_or(|(_, frames_left)| frames_left > 0))?;
        send(btl)?;
        endpoint.count_new_frame();
        endpoint.update_is_clear();
        Ok(())
    }

    pub(super) fn flush_scheduled(&mut self) -> Progress {
        let (mut peers, mut progress) =
            (std::mem::take(&mut self.state.endpoints.scheduled), Progress::Idle);
        peers.retain(|&peer| {
            let extent = |endpoint: &Endpoint| (endpoint.sent, endpoint.has_work());
            let before = extent(self.state.endpoint(peer));
            // What is refused stays, and the BTL wakes the process when there is room.
            let _ = self.flush(peer);
            let endpoint = self.state.endpoint(peer);
            progress |= Progress::made_if(extent(endpoint) != before);
            endpoint.update_is_clear();
            endpoint.is_scheduled = endpoint.has_work();
            endpoint.is_scheduled
        });
        self.state.endpoints.scheduled = peers;
        progress
    }

    fn flush(&mut self, peer: Peer) -> Result<(), Refused> {
        let Some(endpoint) = self.state.endpoints.get(peer).filter(|it| it.has_work()) else {
            return Ok(());
        };
        let btl = btl_for(endpoint.route, &mut self.primary, &mut self.backup);
        Refused::unless(endpoint.failure.is_none())?;
        if endpoint.backlog.len() + endpoint.streams.len() > 0 || endpoint.unconfirmed.is_some() {
            endpoint.send_backlog(peer, btl)?;
        }
        while let Some(mut stream) = endpoint.streams.pop_front() {
            let has_room = endpoint.unconfirmed.is_none_or(|(_, frames_left)| frames_left > 0);
            let sent = Refused::unless(has_room)
                .and_then(|()| stream.send_next(peer, btl, self.longest_frame));
            if sent.is_err() || !stream.is_done() {
                endpoint.streams.push_front(stream);
            }
            sent?;
            endpoint.count_new_frame();
        }
        if std::mem::take(&mut endpoint.wants_disconnect) {
            self.primary.disconnect(peer);
            self.backup.iter_mut().for_each(|backup| backup.disconnect(peer));
        }
        Ok(())
    }
}

fn btl_for<'a>(
    route: Route,
    primary: &'a mut Box<dyn Btl>,
    backup: &'a mut Option<Box<dyn Btl>>,
) -> &'a mut dyn Btl {
    &mut **backup.as_mut().filter(|_| route == Route::Backup).unwrap_or(primary)
}

impl Endpoint {
    /// Sends the marker if one is due, and then the frames that must go before any new one.
    fn send_backlog(&mut self, peer: Peer, btl: &mut dyn Btl) -> Result<(), Refused> {
        if let Some(marker) = self.marker {
            let header = Control::Resume(Marker { next: self.sent, ..marker }).encode();
            btl.send(peer, &header, &[], Urgency::Now)?;
            self.marker = None;
        }
        while let Some(frame) = self.backlog.front() {
            btl.send(peer, &frame.header, &frame.payload, Urgency::Now)?;
            self.backlog.pop_front();
            self.sent += 1;
        }
        Ok(())
    }

    fn count_new_frame(&mut self) {
        self.sent += 1;
        if let Some((_, frames_left)) = &mut self.unconfirmed {
            *frames_left -= 1;
        }
    }
}
