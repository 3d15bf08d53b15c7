//! Hands a session's frames to the BTL that is its route.

use super::Failover;
use super::session::{Route, Session};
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
        match self.state.sessions.get(to) {
            Some(session) if session.is_clear => {
                send(&mut *self.primary)?;
                session.sent += 1;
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
        let session = self.state.session(to);
        let btl = btl_for(session.route, &mut self.primary, &mut self.backup);
        Refused::unless(session.failure.is_none())?;
        session.send_backlog(to, btl)?;
        Refused::unless(session.unconfirmed.is_none_or(|(_, frames_left)| frames_left > 0))?;
        send(btl)?;
        session.count_new_frame();
        session.update_is_clear();
        Ok(())
    }

    pub(super) fn flush_scheduled(&mut self) -> Progress {
        let (mut peers, mut progress) =
            (std::mem::take(&mut self.state.sessions.scheduled), Progress::Idle);
        peers.retain(|&peer| {
            let extent = |session: &Session| (session.sent, session.has_work());
            let before = extent(self.state.session(peer));
            // What is refused stays, and the BTL wakes the process when there is room.
            let _ = self.flush(peer);
            let session = self.state.session(peer);
            progress |= Progress::made_if(extent(session) != before);
            session.update_is_clear();
            session.is_scheduled = session.has_work();
            session.is_scheduled
        });
        self.state.sessions.scheduled = peers;
        progress
    }

    fn flush(&mut self, peer: Peer) -> Result<(), Refused> {
        let Some(session) = self.state.sessions.get(peer).filter(|it| it.has_work()) else {
            return Ok(());
        };
        let btl = btl_for(session.route, &mut self.primary, &mut self.backup);
        Refused::unless(session.failure.is_none())?;
        if session.backlog.len() + session.streams.len() > 0 || session.unconfirmed.is_some() {
            session.send_backlog(peer, btl)?;
        }
        while let Some(mut stream) = session.streams.pop_front() {
            let has_room = session.unconfirmed.is_none_or(|(_, frames_left)| frames_left > 0);
            let sent = Refused::unless(has_room)
                .and_then(|()| stream.send_next(peer, btl, self.longest_frame));
            if sent.is_err() || !stream.is_done() {
                session.streams.push_front(stream);
            }
            sent?;
            session.count_new_frame();
        }
        if std::mem::take(&mut session.wants_disconnect) {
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

impl Session {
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
