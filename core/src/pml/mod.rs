//! The point-to-point messaging layer: matching, protocols and flow control over the BTLs.
//!
//! [`wire`] describes the protocol. A message goes from `send` into a BTL, through `outgoing` if it
//! cannot leave at once. The peer's BTL hands it to `incoming`, which matches it with a `receive`.
//!
//! `device` and `dmabuf` serve buffers on a GPU. `failure`, `revocation` and `tolerance` end
//! operations that cannot finish, and `network` replaces the BTLs around a checkpoint.

mod completion;
mod counts;
mod device;
mod dmabuf;
mod eager_id;
mod endpoint;
mod failure;
mod failure_record;
mod flow_control;
mod incoming;
mod network;
mod observer;
mod operation;
mod outgoing;
mod posted;
mod progress;
mod queues;
mod rdma;
mod receive;
mod revocation;
mod send;
mod send_queue;
mod settings;
mod stall;
mod timer;
mod tolerance;
mod unexpected;
mod watch;
mod wire;

use std::rc::Rc;

pub use counts::{AllCounts, Direction, PeerCounts};
pub use eager_id::EagerSendId;
pub use failure::OnPeerFailure;
pub use failure_record::Failure;
pub(crate) use failure_record::Members;
pub use observer::{Event, MessageInfo, Observer};
pub(crate) use operation::Reduction;
pub use operation::{Completion, RequestId};
pub use queues::Pattern;
pub use rdma::{RemoteKey, RmaOp};
pub use receive::ProbedMessage;
pub use send::Mode;
pub use settings::{COMPONENT, Queue};
pub use wire::{Context, Envelope, MAX_EAGER, MAX_RANKS};

use self::endpoint::Endpoints;
use self::failure::Fault;
use self::failure_record::Failures;
use self::flow_control::FlowControl;
pub use self::network::DetachedNetwork;
use self::operation::Operations;
use self::posted::Posted;
use self::settings::{Counters, Settings};
use self::unexpected::Unexpected;
use crate::bootstrap::Bootstrap;
use crate::btl::{Btl, Key};
use crate::mca::Registry;
use crate::peer::{Peer, ProcTable};

/// Started BTLs with their names, the most preferred first.
pub type Btls = Vec<(String, Box<dyn Btl>)>;

pub struct Pml {
    btls: Btls,
    state: State,
    /// The words in shared memory that tasks or blocking calls wait on.
    watched_words: slab::Slab<watch::WatchedWord>,
    eager_send_log: eager_id::EagerSendLog,
    timers: timer::Timers,
    dmabufs: dmabuf::DmabufCache,
    proc_table: Rc<ProcTable>,
    bootstrap: Rc<dyn Bootstrap>,
    settings: Settings,
    on_peer_failure: Box<dyn Fn() -> OnPeerFailure>,
    /// This is set in a fault-tolerant job.
    tolerance: Option<Box<tolerance::Tolerance>>,
    is_network_replaceable: bool,
    /// The BTLs are shutting down, and take no more frames.
    is_closing: bool,
    /// Some thread has called [`Pml::arm`], and has yet to call [`Pml::disarm`].
    is_armed: bool,
    has_warned_of_limit: bool,
}

/// Everything that the arrival of a frame may change. It is the [`Sink`](crate::btl::Sink) that a
/// BTL's poll borrows, so it cannot own the BTLs.
struct State {
    operations: Operations,
    posted: Posted,
    unexpected: Unexpected,
    endpoints: Endpoints,
    flow_control: FlowControl,
    failures: Failures,
    /// What has gone wrong during a poll. It is handled when the poll has ended.
    faults: Vec<Fault>,
    /// A CTS has been queued since the last flush, and the sender of the message waits for it.
    has_unsent_cts: bool,
    /// Registrations that are no longer needed. They cannot be undone during a poll.
    unused_keys: Vec<(Peer, Key)>,
    counters: Counters,
    /// The messages that were counted as sent and will never be received. The deadlock detector's
    /// count of messages in flight subtracts this. A `Revoke` frame takes 1 from this at its sender
    /// and adds 1 on arrival, so that it counts as in flight in between.
    never_received: i64,
    /// The profiler, checker or tool that gets every [`Event`].
    observer: Option<Rc<dyn Observer>>,
    /// This observer gets only the changes to the queue of unexpected messages.
    queue_observer: Option<Rc<dyn Observer>>,
}

impl Pml {
    pub fn new(
        btls: Btls,
        proc_table: Rc<ProcTable>,
        bootstrap: Rc<dyn Bootstrap>,
        registry: &Registry,
    ) -> Self {
        let settings = Settings::read(registry);
        let endpoints = Endpoints::default();
        let state = State {
            operations: Operations::default(),
            posted: Posted::new(),
            unexpected: Unexpected::new(),
            counters: Counters::attach_with_sums(&endpoints.counts, registry),
            endpoints,
            flow_control: FlowControl::new(settings.unexpected_limit),
            failures: Failures::default(),
            faults: Vec::new(),
            has_unsent_cts: false,
            unused_keys: Vec::new(),
            never_received: 0,
            observer: None,
            queue_observer: None,
        };
        Self {
            btls,
            state,
            watched_words: slab::Slab::new(),
            eager_send_log: eager_id::EagerSendLog::new(),
            timers: timer::Timers::default(),
            dmabufs: dmabuf::DmabufCache::default(),
            proc_table,
            bootstrap,
            settings,
            on_peer_failure: Box::new(|| OnPeerFailure::EndJob),
            tolerance: None,
            is_network_replaceable: false,
            is_closing: false,
            is_armed: false,
            has_warned_of_limit: false,
        }
    }
}
