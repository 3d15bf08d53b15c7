//! What an endpoint does about an encrypted connection that the network alters.
//!
//! A record that fails authentication ends its connection, and the streams resume on a new one.
//! Bytes that have been cut out show only in what follows them, so a connection that has gone quiet
//! sends a little more.

use std::io;

use convoy_core::{Error, error};

use super::{Endpoint, State};
use crate::frame::FrameKind;
use crate::noise::Forged;
use crate::records::Filler;
use crate::resources::SharedResources;

/// The most connections in a row that may end inside their first record. More would be a job that
/// reconnects without end.
const MAX_FRUITLESS_CONNECTIONS: u32 = 64;

/// An unacknowledged stream is followed up at the checks 1, 2, 4 and so on, up to this one.
const LAST_FOLLOW_UP: u32 = 8;

/// The connections that have ended inside a record since the stream last advanced.
#[derive(Default)]
pub(super) struct FruitlessConnections {
    count: u32,
    bytes_received: u64,
}

/// For how many checks a connection has been quiet.
#[derive(Default)]
pub(super) struct Quiet {
    /// Where the outgoing stream ended at the last check.
    end_position: u64,
    /// Where it ended before the follow-ups.
    unconfirmed_end: u64,
    checks_since_sending: u32,
    checks_inside_record: u32,
}

impl Endpoint {
    /// Takes note of the error that ends the connection. Returns the peer's failure if it is of no
    /// use to connect again.
    pub(super) fn note_lost_record(
        &mut self,
        cause: &io::Error,
        resources: &mut SharedResources,
    ) -> Option<Error> {
        let State::Connected(connection) = &self.state else { return None };
        let peer = &self.contact.description;
        if Forged::is_cause_of(cause) {
            resources.counters.records_rejected.add(1);
            let message = format!(
                "data from {peer} failed authentication, and was discarded with its connection. \
                 Something on the network alters traffic: look for a proxy or a faulty device."
            );
            resources.pending_reports.warn("btl_tcp_authentication", message);
        }
        let (fruitless, bytes_received) = (&mut self.fruitless, self.incoming.bytes_received);
        if fruitless.bytes_received != bytes_received {
            *fruitless = FruitlessConnections { count: 0, bytes_received };
        }
        fruitless.count += u32::from(connection.channel.is_inside_record());
        (fruitless.count >= MAX_FRUITLESS_CONNECTIONS).then(|| {
            error!(
                Other,
                "{MAX_FRUITLESS_CONNECTIONS} encrypted connections in a row from {peer} have \
                 brought nothing intact ({cause}); look for a proxy or a faulty device that alters \
                 traffic, or choose another network with btl_tcp_if_include"
            )
        })
    }

    /// Follows a read of an encrypted connection.
    #[inline]
    pub(super) fn attend_to_records(&mut self, resources: &mut SharedResources) {
        let State::Connected(connection) = &mut self.state else { return };
        let Some(records) = &mut connection.channel.records else { return };
        if std::mem::take(&mut records.is_filler_wanted) {
            self.follow_up(Some(Filler::Answer), resources);
        } else if records.is_inside_record() {
            self.watch(resources);
        }
    }

    /// Sends what would reveal a cut, if the connection is encrypted and has gone quiet. It is part
    /// of each check of the link.
    pub(super) fn check_for_cuts(&mut self, has_heard: bool, resources: &mut SharedResources) {
        let State::Connected(connection) = &mut self.state else { return };
        let (channel, quiet) = (&connection.channel, &mut connection.quiet);
        // Unread input shows that the program is outside MPI. Its next read resumes the checks.
        if channel.records.is_none() || channel.socket.has_input() {
            return;
        }
        let end_position = self.outgoing.end_position();
        if quiet.end_position != end_position || self.outgoing.unwritten_len() > 0 {
            (quiet.unconfirmed_end, quiet.checks_since_sending) = (end_position, 0);
        } else {
            quiet.checks_since_sending = quiet.checks_since_sending.saturating_add(1);
        }
        let is_unconfirmed = self.incoming.acknowledged_by_peer < quiet.unconfirmed_end
            && quiet.checks_since_sending <= LAST_FOLLOW_UP;
        let is_stuck = !has_heard && channel.is_inside_record();
        quiet.checks_inside_record = if is_stuck { quiet.checks_inside_record + 1 } else { 0 };

        let needs_watch = is_unconfirmed || channel.is_inside_record();
        if quiet.checks_inside_record.is_power_of_two() {
            self.follow_up(Some(Filler::Request), resources);
        } else if is_unconfirmed && quiet.checks_since_sending.is_power_of_two() {
            self.follow_up(None, resources);
        }
        if let State::Connected(connection) = &mut self.state {
            connection.quiet.end_position = self.outgoing.end_position();
        }
        if needs_watch {
            self.watch(resources);
        }
    }

    /// Sends an acknowledgement that nobody has asked for, after `filler`. A connection that is
    /// closed both ways needs neither, since its end reveals a cut.
    #[cold]
    fn follow_up(&mut self, filler: Option<Filler>, resources: &mut SharedResources) {
        if self.is_closed_both_ways() {
            return;
        }
        if let State::Connected(connection) = &mut self.state
            && let Some(records) = &mut connection.channel.records
        {
            records.due_filler = records.due_filler.max(filler);
            self.queue_control_frame(FrameKind::Ack, resources);
            self.write_queued(resources);
        }
    }
}
