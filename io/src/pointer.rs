//! The shared file pointer. Rank 0 keeps it, and answers the others whenever it is inside MPI, so
//! no second file is needed beside the program's.

use std::cell::Cell;
use std::rc::Rc;

use convoy_core::Result;
use convoy_core::buffer::Buffer;
use convoy_core::comm::Comm;
use convoy_core::pml::Mode;
use convoy_core::task::Task;

const ASK: i32 = 0;
const ANSWER: i32 = 1;

pub struct SharedPointer {
    comm: Rc<Comm>,
    /// It counts only at rank 0.
    value: Rc<Cell<u64>>,
    /// How many of this rank's questions rank 0 has yet to answer.
    unanswered: Cell<usize>,
}

impl SharedPointer {
    pub fn new(comm: Rc<Comm>, value: u64) -> Self {
        let pointer = Self { comm, value: Rc::new(Cell::new(value)), unanswered: Cell::new(0) };
        if pointer.is_served_here() {
            let (engine, comm, value) =
                (pointer.comm.engine(), pointer.comm.clone(), pointer.value.clone());
            engine
                .tasks()
                .release(engine.tasks().spawn(Task::new(engine.pool(), || serve(comm, value))));
        }
        pointer
    }

    fn is_served_here(&self) -> bool {
        self.comm.rank() == 0 && self.comm.size() > 1
    }

    /// Every rank calls it, at a time when none is using the pointer.
    pub fn set(&self, value: u64) {
        self.value.set(value);
    }

    /// Moves the pointer on, and returns where it was.
    pub async fn advance(&self, by: u64) -> Result<u64> {
        if self.comm.rank() == 0 {
            return Ok(self.value.replace(self.value.get().saturating_add(by)));
        }
        let (engine, answer) = (self.comm.engine(), Buffer::scratch(size_of::<u64>())?);
        self.comm.send_detached(&Buffer::copy_of(&by.to_ne_bytes())?, 0, ASK, Mode::Standard);
        let ticket = engine.pml().receive(answer.clone(), self.comm.pattern(Some(0), Some(ANSWER)));
        self.unanswered.update(|count| count + 1);
        engine.transfer(ticket).await;
        self.unanswered.update(|count| count - 1);
        Ok(answer.decode()[0])
    }

    /// Waits until this rank's nonblocking accesses have moved the pointer, so that a collective
    /// call cannot overtake them.
    pub async fn catch_up(&self) {
        self.comm.engine().until(|| self.unanswered.get() == 0).await;
    }

    /// When no rank will use the pointer again.
    pub fn retire(&self) {
        if self.is_served_here() {
            self.comm.send_detached(&Buffer::EMPTY, 0, ASK, Mode::Standard);
        }
    }
}

/// Runs until it gets an empty question.
async fn serve(comm: Rc<Comm>, value: Rc<Cell<u64>>) -> Result<()> {
    let (engine, question) = (comm.engine(), Buffer::scratch(size_of::<u64>())?);
    loop {
        let ticket = engine.pml().receive(question.clone(), comm.pattern(None, Some(ASK)));
        let receipt = engine.transfer(ticket).await;
        if receipt.size != question.len() {
            return Ok(());
        }
        let before = value.replace(value.get().saturating_add(question.decode()[0]));
        comm.send_detached(
            &Buffer::copy_of(&before.to_ne_bytes())?,
            receipt.source as usize,
            ANSWER,
            Mode::Standard,
        );
    }
}
