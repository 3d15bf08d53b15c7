//! The performance variables for each peer and each BTL, which run once a tool has a handle on one.

use std::cell::RefCell;

use convoy_core::comm::{Comm, CommId};
use convoy_core::mca::{Aggregate, Binding, Component, Counter, Gauge, Pvar, PvarClass};
use convoy_core::peer::Peer;
use convoy_core::pml::{Notice, Traffic};
use rustc_hash::FxHashMap;

use crate::Process;

macro_rules! per_btl {
    ($($btl:literal)+) => {
        const BTLS: &[&str] = &[$($btl),+];
        const PER_BTL: &[Pvar] = &[$(
            per_btl!($btl "messages_sent" Counter "Messages sent"),
            per_btl!($btl "bytes_sent" Aggregate "Bytes of payload sent"),
            per_btl!($btl "unexpected" Level "Messages that wait for a receive, and came"),
            per_btl!($btl "unexpected_peak" HighWatermark "The most that have waited of those that came"),
            per_btl!($btl "unexpected_time" Timer "The time for which any waited of those that came"),
        )+];
    };
    ($btl:literal $name:literal $class:ident $help:literal) => {
        Pvar::new(
            concat!("pml_monitoring_", $btl, "_", $name),
            PvarClass::$class,
            concat!($help, " through the BTL ", $btl, "."),
        )
    };
}
per_btl!("self" "sm" "tcp" "verbs");

const fn per_peer(name: &'static str, class: PvarClass, help: &'static str) -> Pvar {
    Pvar::new(name, class, help).bound_to(Binding::CommPeers)
}

/// A count and then its bytes, for each [`Flow`].
const PER_PEER: [Pvar; 6] = {
    use PvarClass::{Aggregate, Counter};
    [
        per_peer("pml_monitoring_messages_count", Counter, "The program's messages to each rank."),
        per_peer("pml_monitoring_messages_size", Aggregate, "The program's bytes to each rank."),
        per_peer("coll_monitoring_messages_count", Counter, "Collectives' messages to each rank."),
        per_peer("coll_monitoring_messages_size", Aggregate, "Collectives' bytes to each rank."),
        per_peer(
            "pml_monitoring_received_count",
            Counter,
            "The program's messages from each rank.",
        ),
        per_peer("pml_monitoring_received_size", Aggregate, "The program's bytes from each rank."),
    ]
};

#[derive(Clone, Copy)]
enum Flow {
    Sent,
    SentInCollectives,
    Received,
}

pub const COMPONENT: Component =
    Component::new("pml", "monitoring", "Counts of the messages for each peer and each BTL.")
        .counters(PER_BTL)
        .comm_counters(&PER_PEER);

struct BtlCounters {
    messages: Counter,
    bytes: Aggregate,
    unexpected: Gauge,
}

type Totals = FxHashMap<Peer, [u64; PER_PEER.len()]>;

pub struct Monitor {
    btls: Vec<BtlCounters>,
    /// For each peer, a place in `btls`.
    routes: Vec<Option<usize>>,
    /// Only the communicators that a tool has read.
    comms: RefCell<FxHashMap<CommId, Totals>>,
}

impl Monitor {
    pub fn provides(pvar: &str) -> bool {
        PER_BTL.iter().chain(&PER_PEER).any(|declared| declared.name == pvar)
    }

    pub(super) fn new(process: &Process) -> Self {
        let (registry, mut pml) = (process.registry(), process.engine().pml());
        let counters = |btl| BtlCounters {
            messages: registry.cell(&format!("pml_monitoring_{btl}_messages_sent")).into(),
            bytes: registry.cell(&format!("pml_monitoring_{btl}_bytes_sent")).into(),
            unexpected: Gauge::attach(registry, &format!("pml_monitoring_{btl}_unexpected")),
        };
        let route = |peer| {
            pml.transport_if_any(peer).and_then(|name| BTLS.iter().position(|btl| *btl == name))
        };
        let routes = process.world().group().peers().map(route).collect();
        let btls = BTLS.iter().map(counters).collect();
        let monitor = Self { btls, routes, comms: RefCell::default() };
        pml.kept().into_iter().for_each(|message| monitor.notice(Notice::Kept(message)));
        monitor
    }

    /// A value for each rank, which counts from the first read of any on that communicator.
    pub fn read(&self, pvar: &str, comm: &Comm) -> Option<Vec<u64>> {
        let column = PER_PEER.iter().position(|declared| declared.name == pvar)?;
        let mut comms = self.comms.borrow_mut();
        let totals = comms.entry(comm.id()).or_default();
        let value = |peer| totals.get(&peer).map_or(0, |row| row[column]);
        Some(comm.targets().peers().map(value).collect())
    }

    pub(super) fn notice(&self, notice: Notice<'_>) {
        match notice {
            Notice::SendBegun(message, _) => {
                if let Some(btl) = self.btl(message) {
                    btl.messages.add(1);
                    btl.bytes.add(message.size as u64);
                }
                let own = message.envelope.context.is_point_to_point();
                self.count(message, if own { Flow::Sent } else { Flow::SentInCollectives });
            }
            Notice::Matched(message) if message.envelope.context.is_point_to_point() => {
                self.count(message, Flow::Received);
            }
            Notice::Kept(message) => {
                self.btl(message).inspect(|btl| btl.unexpected.rise());
            }
            Notice::Released(message) => {
                self.btl(message).inspect(|btl| btl.unexpected.fall());
            }
            _ => {}
        }
    }

    fn btl(&self, message: Traffic) -> Option<&BtlCounters> {
        self.routes.get(message.peer.index())?.map(|place| &self.btls[place])
    }

    fn count(&self, message: Traffic, flow: Flow) {
        if let Some(totals) = self.comms.borrow_mut().get_mut(&message.envelope.context.comm()) {
            let row = totals.entry(message.peer).or_default();
            row[2 * flow as usize] += 1;
            row[2 * flow as usize + 1] += message.size as u64;
        }
    }
}
