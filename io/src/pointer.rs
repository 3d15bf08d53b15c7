//! The shared file pointer, which needs no second file beside the program's.
//!
//! Ranks that share memory keep it there. Otherwise rank 0 keeps it, and a task there replies to
//! the other ranks whenever rank 0 is inside MPI.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::atomic::Ordering::SeqCst;

use convoy_core::Result;
use convoy_core::buffer::Buffer;
use convoy_core::coll::Team;
use convoy_core::comm::Comm;
use convoy_core::pml::Mode;
use convoy_core::shared::SharedBlock;
use convoy_core::task::{Task, TaskHandle};

use crate::agreement::bcast_from_root;

/// A request holds the distance to move the pointer, and its reply the old value. An empty request
/// stops the server.
const REQUEST_TAG: i32 = 0;
const REPLY_TAG: i32 = 1;

pub struct SharedPointer {
    comm: Rc<Comm>,
    location: Location,
}

enum Location {
    /// The pointer is the first word of this shared memory.
    SharedMemory(SharedBlock),
    /// This is rank 0, which keeps the pointer. If the file has other ranks, `server` is the task
    /// that replies to them.
    Local { value: Rc<Cell<u64>>, server: Cell<Option<TaskHandle>> },
    /// Rank 0 keeps the pointer, and has yet to reply to this many of this rank's requests.
    Remote { outstanding: Cell<usize> },
}

impl SharedPointer {
    /// Makes a pointer at `value`. The call is collective.
    pub async fn new(team: &Team, value: u64) -> Result<Self> {
        let comm = team.comm().clone();
        let location = match allocate_shared_word(team, value).await? {
            Some(memory) => Location::SharedMemory(memory),
            None if team.rank() > 0 => Location::Remote { outstanding: Cell::new(0) },
            None => {
                let (engine, value) = (comm.engine(), Rc::new(Cell::new(value)));
                let server = (team.size() > 1).then(|| {
                    let task = Task::new(engine.pool(), || serve(comm.clone(), value.clone()));
                    engine.tasks().start(task)
                });
                Location::Local { value, server: Cell::new(server) }
            }
        };
        Ok(Self { comm, location })
    }

    /// Sets the pointer, at a time when no rank is using it. Only rank 0's call counts.
    pub fn set(&self, new: u64) {
        match &self.location {
            Location::SharedMemory(memory) if self.comm.rank() == 0 => {
                memory.word(0).store(new, SeqCst);
            }
            Location::Local { value, .. } => value.set(new),
            _ => {}
        }
    }

    /// Moves the pointer on, and returns where it was.
    pub async fn fetch_add(&self, distance: u64) -> Result<u64> {
        match &self.location {
            Location::SharedMemory(memory) => {
                let moved = |old: u64| Some(old.saturating_add(distance));
                let (Ok(old) | Err(old)) = memory.word(0).fetch_update(SeqCst, SeqCst, moved);
                Ok(old)
            }
            Location::Local { value, .. } => {
                Ok(value.replace(value.get().saturating_add(distance)))
            }
            Location::Remote { outstanding } => {
                let (comm, reply) = (&self.comm, Buffer::of_value(0u64));
                comm.send_detached(&Buffer::of_value(distance), 0, REQUEST_TAG, Mode::Standard);
                let from_root = comm.pattern(Some(0), Some(REPLY_TAG));
                let request_id = comm.engine().pml().receive(&reply, from_root);
                outstanding.update(|count| count + 1);
                let received = comm.engine().wait(request_id).await;
                outstanding.update(|count| count - 1);
                received.map(|_| reply.value())
            }
        }
    }

    /// Waits until this rank's nonblocking accesses have moved the pointer, so that a collective
    /// call cannot overtake them.
    pub async fn wait_for_own_requests(&self) {
        if let Location::Remote { outstanding } = &self.location {
            self.comm.engine().until(|| outstanding.get() == 0).await;
        }
    }

    /// Ends the server. `agreement` is the outcome of a collective after which no rank uses the
    /// pointer. If that has failed on some ranks only, others may still be waiting for replies.
    pub async fn stop_server(&self, agreement: &Result<()>) {
        let Location::Local { server, .. } = &self.location else { return };
        let Some(server) = server.take() else { return };
        match agreement {
            Err(error) if error.class().may_differ_between_ranks() => self.comm.revoke(error),
            _ if self.comm.check().is_err() => {}
            _ => self.comm.send_detached(&Buffer::EMPTY, 0, REQUEST_TAG, Mode::Standard),
        }
        let engine = self.comm.engine();
        engine.until(|| engine.tasks().is_over(&server)).await;
        engine.tasks().release(server);
    }
}

/// Puts `value` in a word of rank 0's shared area, if every rank can reach that.
async fn allocate_shared_word(team: &Team, value: u64) -> Result<Option<SharedBlock>> {
    const LEN: usize = size_of::<u64>();
    const NO_MEMORY: usize = usize::MAX;
    let (engine, members) = (team.comm().engine(), team.members());
    let is_owner = team.rank() == 0 && team.size() > 1;
    let offset = is_owner.then(|| SharedBlock::reserve(engine, LEN, members.peers())).flatten();
    let offset = bcast_from_root(team, offset.unwrap_or(NO_MEMORY)).await?;
    if offset == NO_MEMORY {
        return Ok(None);
    }
    let block = SharedBlock::attach(engine, members.peer(0), offset, LEN);
    if let Some(block) = block.as_ref().filter(|_| is_owner) {
        block.word(0).store(value, SeqCst);
    }
    let [any_lacks_it] = team.max_values([block.is_none().into()]).await?;
    Ok(block.filter(|_| any_lacks_it == 0))
}

/// Replies to the other ranks' requests. A failure revokes the file's communicator, since they
/// would otherwise wait for ever.
async fn serve(comm: Rc<Comm>, value: Rc<Cell<u64>>) -> Result<()> {
    let (engine, request) = (comm.engine(), Buffer::of_value(0u64));
    loop {
        let request_id = engine.pml().receive(&request, comm.pattern(None, Some(REQUEST_TAG)));
        let completion = engine.wait(request_id).await.inspect_err(|error| comm.revoke(error))?;
        if completion.size != request.len() {
            return Ok(());
        }
        let old = value.replace(value.get().saturating_add(request.value()));
        let origin = completion.source as usize;
        comm.send_detached(&Buffer::of_value(old), origin, REPLY_TAG, Mode::Standard);
    }
}
