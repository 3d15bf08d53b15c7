//! The target's side: a task that carries out requests in the order in which each origin sent them.
//!
//! It never waits for one origin, so no origin can hold up another.

use std::collections::VecDeque;
use std::rc::Rc;

use convoy_core::buffer::Buffer;
use convoy_core::comm::Comm;
use convoy_core::datatype::{Datatype, Form, Primitive, Recipe};
use convoy_core::op::Builtin;
use convoy_core::pml::{Mode, Ticket};
use convoy_core::task::Task;
use convoy_core::{Result, error};
use rustc_hash::{FxHashMap, FxHashSet};

use super::predefined::Predefined;
use super::wire::{self, Head, Run, Sequel, Verb};
use crate::access::Access;
use crate::memory::Exposed;
use crate::{LockKind, tag};

pub struct Server {
    comm: Rc<Comm>,
    base: *mut u8,
    exposed: Rc<Exposed>,
    predefined: Predefined,
    lock: Rc<std::cell::RefCell<Lock>>,
    /// For each origin, its long puts that may not have landed.
    landing: FxHashMap<usize, Vec<Ticket>>,
    /// The origins that have named memory outside the window, and have not yet been told.
    strayed: FxHashSet<usize>,
}

impl Server {
    /// # Safety
    /// What is `exposed` is valid from `base` on.
    pub unsafe fn task(comm: Rc<Comm>, base: *mut u8, exposed: Rc<Exposed>) -> Task {
        let (pool, (predefined, lock, landing, strayed)) =
            (comm.engine().pool(), Default::default());
        let server = Box::new(Self { comm, base, exposed, predefined, lock, landing, strayed });
        Task::new(pool, || server.run())
    }

    async fn run(mut self: Box<Self>) -> Result<()> {
        let engine = self.comm.engine().clone();
        let served = self.serve().await;
        // Origins would wait for ever for a server that has gone.
        served.inspect_err(|error| {
            engine.rte().abort(1, &format!("one-sided communication failed: {error}"))
        })
    }

    async fn serve(&mut self) -> Result<()> {
        let (engine, inbox) = (self.comm.engine().clone(), Buffer::scratch(wire::LONGEST)?);
        loop {
            let ticket =
                engine.pml().receive(inbox.clone(), self.comm.pattern(None, Some(tag::REQUEST)));
            let receipt = engine.transfer(ticket).await;
            let (origin, request) = (receipt.source as usize, inbox.slice(0..receipt.received));
            // SAFETY: the inbox is scratch memory, which nothing writes until the next receive.
            let bytes = request.region().map_or(&[][..], |region| unsafe { region.as_ref() });
            let (head, runs, data) = wire::parse(bytes).ok_or_else(|| garbled(origin))?;
            let data = request.slice(request.len() - data.len()..request.len());
            match head.verb {
                Verb::Stop => return Ok(()),
                Verb::LockShared => {
                    self.lock.borrow_mut().ask(&self.comm, origin, head.tag, LockKind::Shared)
                }
                Verb::LockExclusive => {
                    self.lock.borrow_mut().ask(&self.comm, origin, head.tag, LockKind::Exclusive)
                }
                Verb::Nothing => {}
                _ => self.access(origin, head, runs, data)?,
            }
            if head.sequel != Sequel::None {
                self.flush(origin, head)?;
            }
        }
    }

    fn access(&mut self, origin: usize, head: Head, runs: &[Run], data: Buffer) -> Result<()> {
        let target = self.locate(runs)?;
        if target.is_none() {
            self.strayed.insert(origin);
        }
        // A stray access is answered with no data, and its own data is dropped.
        match (head.verb, target) {
            (Verb::LongPut, target) => self.land(origin, head.tag, target.unwrap_or(Buffer::EMPTY)),
            (Verb::Get, Some(target)) => answer(&self.comm, origin, head.tag, &target),
            (Verb::Put | Verb::Accumulate, None) => {}
            (_, None) => answer(&self.comm, origin, head.tag, &Buffer::EMPTY),
            (_, Some(target)) => self.update(origin, head, &target, data)?,
        }
        Ok(())
    }

    /// Carries out a request that brings its own data.
    fn update(&self, origin: usize, head: Head, target: &Buffer, data: Buffer) -> Result<()> {
        let len = target.len();
        let fetches = matches!(head.verb, Verb::FetchAndAccumulate | Verb::CompareAndSwap);
        let result = if fetches { Buffer::scratch(len)? } else { Buffer::EMPTY };
        let access = match (head.verb, self.predefined.update(head.op, head.primitive)) {
            (Verb::Put, _) if data.len() == len => Access::Put(data),
            (Verb::CompareAndSwap, _) if data.len() == 2 * len && len <= 16 => {
                let (origin, compare) = (data.slice(0..len), data.slice(len..2 * len));
                Access::CompareAndSwap { origin, compare, result: result.clone() }
            }
            (Verb::Accumulate | Verb::FetchAndAccumulate, Some(update))
                if update.op == Builtin::NoOp || data.len() == len =>
            {
                Access::Accumulate { update, origin: data, result: result.clone() }
            }
            _ => return Err(garbled(origin)),
        };
        access.apply(target)?;
        if fetches {
            answer(&self.comm, origin, head.tag, &result);
        }
        Ok(())
    }

    /// The memory that the runs name, unless some of it is outside the window.
    fn locate(&self, runs: &[Run]) -> Result<Option<Buffer>> {
        if !runs.iter().all(|run| self.exposed.covers(run.offset, run.len)) {
            return Ok(None);
        }
        if let [run] = runs {
            // SAFETY: the run is exposed.
            return Ok(Some(unsafe {
                Buffer::bytes(self.base.wrapping_offset(run.offset as isize), run.len as usize)
            }));
        }
        let (displacements, lengths) = runs.iter().map(|run| (run.offset, run.len as i64)).unzip();
        let old = self.predefined.datatype(Primitive::Byte).clone();
        let layout =
            Datatype::new(Recipe::Hindexed { lengths, displacements, old }, Form::LargeCount)?;
        // SAFETY: every run is exposed.
        unsafe { Buffer::typed(self.base, 1, &layout) }.map(Some)
    }

    fn land(&mut self, origin: usize, tag: i32, into: Buffer) {
        let mut pml = self.comm.engine().pml();
        let ticket = pml.receive(into, self.comm.pattern(Some(origin), Some(tag)));
        self.landing.entry(origin).or_default().push(ticket);
    }

    /// The answer is empty, or one byte if the origin has strayed.
    fn flush(&mut self, origin: usize, head: Head) -> Result<()> {
        let verdict =
            if self.strayed.remove(&origin) { Buffer::copy_of(&[1])? } else { Buffer::EMPTY };
        let (comm, lock) = (self.comm.clone(), self.lock.clone());
        let conclude = move || {
            answer(&comm, origin, head.tag, &verdict);
            if head.sequel == Sequel::Unlock {
                lock.borrow_mut().release(&comm);
            }
        };
        let Some(tickets) = self.landing.remove(&origin) else {
            conclude();
            return Ok(());
        };
        let engine = self.comm.engine().clone();
        let task = Task::new(engine.pool(), || async move {
            for ticket in tickets {
                engine.transfer(ticket).await;
            }
            conclude();
            Ok(())
        });
        let tasks = self.comm.engine().tasks();
        tasks.release(tasks.spawn(task));
        Ok(())
    }
}

fn answer(comm: &Comm, origin: usize, tag: i32, data: &Buffer) {
    comm.send_detached(data, origin, tag, Mode::Standard);
}

fn garbled(origin: usize) -> convoy_core::Error {
    error!(
        Intern,
        "rank {origin} of the window sent a request that makes no sense; check that every host runs the same version of Convoy"
    )
}

/// The lock on this process's part of the window. A shared lock does not queue behind those who
/// wait for an exclusive one, or two ranks that each lock two targets could deadlock.
#[derive(Default)]
struct Lock {
    holders: usize,
    exclusive: bool,
    /// Each origin, the tag of its answer, and what it wants.
    waiting: VecDeque<(usize, i32, LockKind)>,
}

impl Lock {
    fn ask(&mut self, comm: &Comm, origin: usize, tag: i32, kind: LockKind) {
        let exclusive = kind == LockKind::Exclusive;
        if self.holders > 0 && (exclusive || self.exclusive) {
            return self.waiting.push_back((origin, tag, kind));
        }
        (self.holders, self.exclusive) = (self.holders + 1, exclusive);
        answer(comm, origin, tag, &Buffer::EMPTY);
    }

    fn release(&mut self, comm: &Comm) {
        self.holders = self.holders.saturating_sub(1);
        if self.holders == 0 {
            for (origin, tag, kind) in std::mem::take(&mut self.waiting) {
                self.ask(comm, origin, tag, kind);
            }
        }
    }
}
