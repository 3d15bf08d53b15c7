//! The pml's notices as MPI_T's events.

use convoy_core::pml::{Notice, Pattern, Traffic};
use convoy_tool::{Event, Events};

pub fn raise(events: &Events, notice: Notice<'_>) {
    let (event, Traffic { peer, envelope, size }) = match notice {
        Notice::SendBegun(traffic, _) => (Event::SendBegun, traffic),
        Notice::ReceivePosted(traffic, _) => (Event::ReceivePosted, traffic),
        Notice::Kept(traffic) => (Event::MessageUnexpected, traffic),
        Notice::Matched(traffic) => (Event::MessageMatched, traffic),
        Notice::CommMade { id, size, rank } => {
            return events.raise(Event::CommMade, &[id.0 as i64, size as i64, rank as i64]);
        }
        Notice::Slept(time) => return events.raise(Event::Slept, &[time.as_nanos() as i64]),
        Notice::Released(_) | Notice::Discarded(_) => return,
    };
    let peer = if peer == Pattern::ANY_SOURCE { -1 } else { peer.0.into() };
    let (comm, internal) = (envelope.context.comm().0, !envelope.context.is_point_to_point());
    events.raise(event, &[comm as i64, peer, envelope.tag.into(), size as i64, internal.into()]);
}
