//! The checker that `mpi_check` (`mpiexec --check`) turns on. It finds a program's mistakes in
//! using MPI, and ends the job with a message that names the ranks and the calls.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::{Rc, Weak};

use convoy_core::Result;
use convoy_core::coll::{Call, Form};
use convoy_core::comm::{Comm, CommId};
use convoy_core::engine::Engine;
use convoy_core::pml::{Event, MessageInfo, Pattern};

use super::buffers::{self, Accesses, WriteSet};
use super::call_matching;
use crate::Process;
use crate::internal_coll;
use crate::window_thread::WindowThread;

/// A rank lists at most this many unfinished operations.
const MAX_LISTED: usize = 8;
/// The report has at most this many lines.
const MAX_LINES: usize = 32;

#[derive(Default)]
pub struct Checker {
    engine: Weak<Engine>,
    call: Cell<&'static str>,
    /// What the call in progress has started, until a request takes it over.
    current: RefCell<Operation>,
    /// The operation of each pending request, by the number that the language binding gives the
    /// request.
    pending: RefCell<BTreeMap<usize, Operation>>,
    pending_writes: RefCell<WriteSet>,
    /// The first few messages that were dropped when their communicators were freed.
    discarded: RefCell<Vec<MessageInfo>>,
}

#[derive(Default)]
struct Operation {
    call: &'static str,
    /// The message, with "to" or "from" for the report.
    message: Option<(&'static str, MessageInfo)>,
    accesses: Accesses,
}

impl Checker {
    pub(super) fn new(process: &Process) -> Self {
        process.engine().refuse_short_transfers();
        Self { engine: Rc::downgrade(process.engine()), ..Self::default() }
    }

    pub(super) fn begin_call(&self, name: &'static str) {
        self.call.set(name);
        self.forget_buffers();
    }

    /// Compares the call in progress, which is collective over `comm`, with the other ranks'.
    #[cold]
    pub fn compare_collective_calls(
        &self,
        process: &Process,
        comm: &Rc<Comm>,
        form: Form,
        call: Option<&Call>,
    ) -> Result<()> {
        let name = self.call.get().trim_end_matches("_c");
        let arguments =
            call.map(|call| call_matching::describe_arguments(call, comm)).unwrap_or_default();
        call_matching::compare_collective_calls(process, comm, form, format!("{name}{arguments}"))
    }

    /// Records the buffers of a collective that is about to start.
    #[cold]
    pub fn record_collective_buffers(&self, call: &Call, comm: &Comm) {
        self.current.borrow_mut().accesses = Accesses::for_collective(call, comm);
        let current = self.current.borrow();
        self.check_no_overlap(&current, &current.accesses.writes);
    }

    /// Forgets the buffers of the call in progress. A caller uses it when what was sent is a copy
    /// and not the program's own memory.
    pub fn forget_buffers(&self) {
        self.current.take();
    }

    /// Attaches the operation that the call in progress has started to `request`.
    #[cold]
    pub fn on_request_started(&self, request: usize) {
        let operation = Operation { call: self.call.get(), ..self.current.take() };
        self.pending_writes.borrow_mut().insert(&operation.accesses.writes, request);
        self.pending.borrow_mut().insert(request, operation);
    }

    /// Checks the send buffers of a request that the program has completed or freed.
    #[cold]
    pub fn on_request_ended(&self, request: usize) {
        let Some(operation) = self.pending.borrow_mut().remove(&request) else { return };
        self.pending_writes.borrow_mut().remove(&operation.accesses.writes);
        if operation.accesses.reads_have_changed() {
            self.abort_job(&format!(
                "changed the send buffer of {} while the request was pending. Leave it alone until \
                 a Wait or Test has completed the request.",
                operation.describe(operation.call)
            ));
        }
    }

    pub(super) fn on_event(&self, event: Event<'_>) {
        let is_point_to_point_message =
            |message: MessageInfo| message.envelope.context.is_point_to_point();
        match event {
            // These belong to no call of the program's.
            Event::SendStarted(..) | Event::ReceivePosted(..) if WindowThread::is_current() => {}
            Event::SendStarted(message, data) if is_point_to_point_message(message) => {
                let mut current = self.current.borrow_mut();
                current.message = Some(("to", message));
                current.accesses.record_read(data);
            }
            Event::ReceivePosted(message, into) if is_point_to_point_message(message) => {
                let mut current = self.current.borrow_mut();
                (current.message, current.accesses.writes) =
                    (Some(("from", message)), buffers::address_runs(into));
                self.check_no_overlap(&current, &current.accesses.writes);
            }
            Event::Discarded(message) if is_point_to_point_message(message) => {
                let mut discarded = self.discarded.borrow_mut();
                if discarded.len() <= MAX_LISTED {
                    discarded.push(message);
                }
            }
            _ => {}
        }
    }

    fn check_no_overlap(&self, operation: &Operation, runs: &[Range<usize>]) {
        if let Some((request, address)) = self.pending_writes.borrow().find_overlap(runs) {
            let earlier = &self.pending.borrow()[&request];
            self.abort_job(&format!(
                "called {} with a receive buffer that overlaps, at {address:#x}, that of {}, which \
                 is pending. Give each its own memory, or wait for the first.",
                operation.describe(self.call.get()),
                earlier.describe(earlier.call),
            ));
        }
    }

    pub(super) fn finalize(&self, process: &Process) -> Result<()> {
        let world = process.world();
        call_matching::compare_collective_calls(
            process,
            world,
            Form::Blocking,
            "MPI_Finalize".to_owned(),
        )?;
        // The messages between two ranks arrive in order, so once a last one has come from each
        // rank, all earlier ones have too.
        let team = world.next_team(Form::Blocking);
        for distance in 0..team.size() {
            process.block_on(
                team.exchange_empty(team.rank_ahead(distance), team.rank_behind(distance)),
            )?;
        }
        let all = process
            .block_on(internal_coll::gather_texts(&team, &self.describe_unfinished(process)))?;
        if let Some(all) = all.filter(|all| !all.is_empty()) {
            let mut lines: Vec<_> = all.lines().take(MAX_LINES).collect();
            lines.extend(all.lines().nth(MAX_LINES).map(|_| "  and more"));
            let message = format!("check failed: at MPI_Finalize,\n{}", lines.join("\n"));
            process.engine().bootstrap().abort(1, &message);
        }
        Ok(())
    }

    fn describe_unfinished(&self, process: &Process) -> String {
        let (pending, mut messages) = (self.pending.borrow(), self.discarded.take());
        messages.extend(process.engine().pml().unexpected_messages());
        messages.retain(|message| message.envelope.context.is_point_to_point());
        let requests = (pending.values()).map(|request| {
            format!("never completed the request of {}", request.describe(request.call))
        });
        let messages = (messages.into_iter())
            .map(|message| format!("never received a message {}", describe("from", message)));
        let mut unfinished: Vec<_> = requests.chain(messages).take(MAX_LISTED + 1).collect();
        if let Some(last) = unfinished.get_mut(MAX_LISTED) {
            *last = "left more than these".to_owned();
        }
        let proc_table = process.engine().proc_table();
        let me = proc_table.describe(proc_table.me());
        unfinished.iter().map(|item| format!("  {me} {item}\n")).collect()
    }

    fn abort_job(&self, mistake: &str) -> ! {
        let engine = self.engine.upgrade().expect("the engine outlives every call");
        let me = engine.proc_table().describe(engine.proc_table().me());
        engine.bootstrap().abort(1, &format!("check failed: {me} {mistake}"))
    }
}

impl Operation {
    fn describe(&self, call: &str) -> String {
        match self.message {
            Some((direction, message)) => format!("{call} {}", describe(direction, message)),
            None => call.to_owned(),
        }
    }
}

/// Describes a message. Its peer is a rank of `MPI_COMM_WORLD`, as in all of Convoy's reports, and
/// the processes of other jobs are numbered after those.
fn describe(direction: &str, MessageInfo { peer, envelope, size }: MessageInfo) -> String {
    let peer = match peer {
        Pattern::ANY_SOURCE => "any rank".to_owned(),
        peer => format!("rank {}", peer.0),
    };
    let tag = match envelope.tag {
        Pattern::ANY_TAG => "any tag".to_owned(),
        tag => format!("tag {tag}"),
    };
    format!("{direction} {peer} ({tag}, {size} bytes, {})", comm_name(envelope.context.comm()))
}

pub(super) fn comm_name(comm: CommId) -> &'static str {
    match comm {
        CommId::WORLD => "MPI_COMM_WORLD",
        CommId::SELF => "MPI_COMM_SELF",
        _ => "a communicator that the program made",
    }
}
