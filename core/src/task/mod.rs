//! Tasks: the futures of operations that take several steps, polled by the engine's progress.

mod storage;
mod turns;

use std::cell::RefCell;
use std::pin::Pin;
use std::task::{Context, Poll, RawWaker, RawWakerVTable, Waker};

use slab::Slab;
pub use storage::{Pool, Task};
pub use turns::Turns;

use crate::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TaskId(u32);

impl TaskId {
    /// Waking does nothing with these wakers. A waker only carries the id of its task, which the
    /// pml queues when the task can go on.
    const VTABLE: &RawWakerVTable = &WAKER_VTABLE;

    /// Returns the task that `context` polls, or `None` if a blocking call polls the future itself.
    #[inline]
    pub(crate) fn of(context: &Context<'_>) -> Option<Self> {
        let waker = context.waker();
        std::ptr::eq(waker.vtable(), Self::VTABLE).then(|| Self(waker.data().addr() as u32))
    }

    fn waker(self) -> Waker {
        // SAFETY: no function of the table looks at the data.
        unsafe { Waker::new(std::ptr::without_provenance(self.0 as usize), Self::VTABLE) }
    }
}

static WAKER_VTABLE: RawWakerVTable =
    RawWakerVTable::new(|id| RawWaker::new(id, &WAKER_VTABLE), |_| {}, |_| {}, |_| {});

/// The handle of a task that has been started. Its holder must finish or release it.
#[derive(Debug)]
#[must_use]
pub struct TaskHandle(TaskId);

struct Entry {
    state: State,
    abandoned: bool,
    /// See [`Tasks::start_server`].
    is_server: bool,
}

enum State {
    Waiting(Task),
    /// The task is being polled. While it is in a user's callback, another thread may wake it,
    /// which sets `woken_again`.
    Running {
        woken_again: bool,
    },
    Finished(Result<()>),
}

#[derive(Default)]
pub struct Tasks {
    entries: RefCell<Slab<Entry>>,
}

impl Tasks {
    /// Runs `task` as far as it can go now, and leaves the rest to progress.
    #[inline]
    pub fn start(&self, task: Task) -> TaskHandle {
        let done = task.is_done();
        let state =
            if done { State::Finished(Ok(())) } else { State::Running { woken_again: false } };
        let id = TaskId(self.entries.borrow_mut().insert(Entry {
            state,
            abandoned: false,
            is_server: false,
        }) as u32);
        if !done {
            self.run(id, task);
        }
        TaskHandle(id)
    }

    /// Starts a task that nobody waits for, and that answers other ranks. It runs none of the
    /// program's code, so a thread of Convoy's may poll it while the program computes.
    pub fn start_server(&self, task: Task) {
        let entry = Entry {
            state: State::Running { woken_again: false },
            abandoned: true,
            is_server: true,
        };
        let id = TaskId(self.entries.borrow_mut().insert(entry) as u32);
        self.run(id, task);
    }

    pub fn has_servers(&self) -> bool {
        self.entries.borrow().iter().any(|(_, entry)| entry.is_server)
    }

    pub(crate) fn is_server(&self, id: TaskId) -> bool {
        self.entries.borrow().get(id.0 as usize).is_some_and(|entry| entry.is_server)
    }

    /// Polls a task that has been woken. An id that is out of date does no harm.
    pub(crate) fn wake(&self, id: TaskId) {
        let mut entries = self.entries.borrow_mut();
        let Some(Entry { state, .. }) = entries.get_mut(id.0 as usize) else { return };
        match std::mem::replace(state, State::Running { woken_again: false }) {
            State::Waiting(task) => {
                drop(entries);
                self.run(id, task);
            }
            State::Running { .. } => *state = State::Running { woken_again: true },
            finished => *state = finished,
        }
    }

    fn run(&self, id: TaskId, mut task: Task) {
        let waker = id.waker();
        loop {
            let poll = Pin::new(&mut task).poll(&mut Context::from_waker(&waker));
            let mut entries = self.entries.borrow_mut();
            let entry = &mut entries[id.0 as usize];
            match (poll, &mut entry.state) {
                (Poll::Pending, State::Running { woken_again: woken_again @ true }) => {
                    *woken_again = false
                }
                (Poll::Pending, state) => return *state = State::Waiting(task),
                (Poll::Ready(_), _) if entry.abandoned => {
                    return drop(entries.remove(id.0 as usize));
                }
                (Poll::Ready(result), state) => return *state = State::Finished(result),
            }
        }
    }

    #[inline]
    pub fn is_over(&self, TaskHandle(id): &TaskHandle) -> bool {
        matches!(self.entries.borrow()[id.0 as usize].state, State::Finished(_))
    }

    pub fn is_empty(&self) -> bool {
        self.entries.borrow().is_empty()
    }

    /// Drops every task, finished or not. No handle may be used afterwards.
    pub fn clear(&self) {
        drop(self.entries.take());
    }

    /// Returns how the task ended, if it has.
    pub fn peek(&self, TaskHandle(id): &TaskHandle) -> Option<Result<()>> {
        match &self.entries.borrow()[id.0 as usize].state {
            State::Finished(result) => Some(result.clone()),
            _ => None,
        }
    }

    /// Frees a task that has ended and returns its result, or else gives the handle back.
    #[inline]
    pub fn finish(&self, task: TaskHandle) -> Result<Result<()>, TaskHandle> {
        if !self.is_over(&task) {
            return Err(task);
        }
        match self.entries.borrow_mut().remove(task.0.0 as usize).state {
            State::Finished(result) => Ok(result),
            State::Waiting(_) | State::Running { .. } => unreachable!("the task is over"),
        }
    }

    /// Gives up a task. One that has not ended runs on, since others' operations depend on it.
    pub fn release(&self, task: TaskHandle) {
        let index = task.0.0 as usize;
        if self.is_over(&task) {
            self.entries.borrow_mut().remove(index);
        } else {
            self.entries.borrow_mut()[index].abandoned = true;
        }
    }
}
