//! Windows of each component, with delays and refusals and under faults.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use convoy_core::Result;
use convoy_core::comm::CommSpec;
use convoy_core::datatype::{Datatype, Primitive};
use convoy_core::group::Group;
use convoy_core::mca::Registry;
use convoy_core::op::{Builtin, Op};
use convoy_core::osc::{
    Access, Flavor, LockKind, Operand, Segment, SharedLayout, Target, Targets, Update, WindowSpec,
};
use convoy_core::peer::Peer;
use convoy_runtime::osc::{Components, Conflicts, DESCRIPTORS, NextEpoch, PostOrder, Window};
use convoy_sim::{Conditions, Fault, Job, Rank};

use crate::failures::class_of;
use crate::memory::{BLANK, Memory, pattern, word_type};

/// A kind of window, and the parameters of `osc` under which it is made.
#[derive(Clone, Copy)]
pub struct Kind(Flavor, &'static [(&'static str, &'static str)]);

pub const CREATED: Kind = Kind(Flavor::Create, &[]);
const ON_DEMAND: Kind = Kind(Flavor::Create, &[("osc_pt2pt_gather_limit", "0")]);
const PRIVATE: Kind = Kind(Flavor::Allocate, &[("osc", "pt2pt")]);
const MAPPED: Kind = Kind(Flavor::Allocate, &[]);
const CONTIGUOUS: Kind = Kind(Flavor::Shared(SharedLayout::Contiguous), &[]);

/// Makes a window on a copy of the world, in which a displacement counts words.
pub async fn make_window(
    rank: &Rank,
    Kind(flavor, values): Kind,
    memory: &Memory,
) -> Result<Window> {
    let registry = Registry::with_values(DESCRIPTORS, values.iter().copied()).unwrap();
    let comm = rank.comm(0, CommSpec::new(rank.world.group().clone(), rank.number()));
    let local = Segment { base: address_of(memory), size: memory.buffer.len(), disp_unit: 8 };
    let spec = WindowSpec { comm, flavor, local, alignment: 1 };
    let components = Components::open(&registry);
    // SAFETY: the caller keeps the memory until it has freed the window.
    unsafe { Window::new(spec, &components) }.await
}

fn address_of(memory: &Memory) -> *mut u8 {
    memory.buffer.region().expect("the memory is contiguous").cast().as_ptr()
}

/// Memory that MPI must no longer touch, with what it held when its call returned.
type Returned = RefCell<Vec<(Memory, Vec<u64>)>>;

fn assert_untouched(returned: &Returned) {
    for (memory, words) in returned.take() {
        assert_eq!(memory.words(), words, "memory changed after its call had returned");
    }
}

/// One rank's use of a window. Each segment holds a counter, a word that a lock protects, and then
/// an area for each origin. Higher ranks have some words more.
struct Program<'a> {
    rank: &'a Rank,
    window: Window,
    words: usize,
    fault: Option<Fault>,
    /// Once a call has failed here, the data is no longer checked.
    has_failed: Cell<bool>,
    in_use: RefCell<Vec<Memory>>,
    returned: &'a Returned,
}

const COUNTER: usize = 0;
const PROTECTED: usize = 1;

impl Program<'_> {
    fn succeeds(&self, result: Result<()>) -> bool {
        if let Err(error) = &result {
            assert_eq!(Some(error.class()), self.fault.map(class_of), "{error}");
            self.has_failed.set(true);
        }
        result.is_ok()
    }

    /// Starts an access to the words of `target` that are `stride` apart from `displacement` on.
    async fn access(
        &self,
        make: fn(Operand<'static>, Operand<'static>) -> Access<Operand<'static>>,
        words: &[u64],
        (target, displacement, stride): (usize, usize, usize),
    ) {
        let buffers = [words, &vec![BLANK; words.len()]].map(|words| Memory::new(words, 1));
        // SAFETY: the buffers are kept until the epoch is over.
        let operand =
            |memory: &Memory| unsafe { Operand::bytes(address_of(memory), 8 * words.len()) };
        let (datatype, count) = (&word_type(stride), words.len());
        let target = Target {
            rank: target,
            displacement: displacement as i64,
            count,
            datatype,
            len: 8 * count,
        };
        let access = make(operand(&buffers[0]), operand(&buffers[1]));
        // SAFETY: both buffers are as long as the target's words.
        let started = unsafe { self.window.access(access, target) }.unwrap().await;
        for memory in buffers {
            match &started {
                Ok(()) => self.in_use.borrow_mut().push(memory),
                Err(_) => self.give_back(memory),
            }
        }
        self.succeeds(started);
    }

    fn give_back(&self, memory: Memory) {
        assert!(
            !self.rank.is_borrowed(&memory.buffer),
            "a buffer is in use under {:?}",
            self.fault
        );
        let words = memory.words();
        self.returned.borrow_mut().push((memory, words));
    }

    /// Takes the result of a call that completes the accesses so far. Returns what the last of them
    /// fetched, unless a call has failed.
    fn completed(&self, result: Result<()>) -> Option<Vec<u64>> {
        self.succeeds(result);
        let fetched = self.in_use.borrow().last().map(Memory::words);
        for memory in self.in_use.take() {
            self.give_back(memory);
        }
        fetched.filter(|_| !self.has_failed.get())
    }

    fn area(&self, target: usize, stride: usize) -> (usize, usize, usize) {
        (target, 2 + self.rank.number() * 2 * self.words, stride)
    }

    fn neighbours(&self) -> [usize; 2] {
        let (me, size) = (self.rank.number(), self.window.size());
        [(me + size - 1) % size, (me + 1) % size]
    }

    async fn fences(&self) {
        let [_, next] = self.neighbours();
        self.completed(self.window.fence(NextEpoch::MayFollow).await);
        for (stride, epoch) in [(1, NextEpoch::MayFollow), (2, NextEpoch::None)] {
            let data = pattern([self.rank.number(), stride, 0], self.words);
            self.access(put, &data, self.area(next, stride)).await;
            self.completed(self.window.fence(NextEpoch::MayFollow).await);
            self.access(get, &data, self.area(next, stride)).await;
            let found = self.completed(self.window.fence(epoch).await);
            assert!(found.is_none_or(|found| found == data));
        }
    }

    async fn post_and_start(&self) {
        let [previous, next] = self.neighbours().map(|rank| Group::range(Peer(rank as u32), 1));
        self.window.post(&previous, PostOrder::Unknown).unwrap();
        if self.succeeds(self.window.start(&next, PostOrder::Unknown).await) {
            let (data, area) = (pattern([1, 2, 3], self.words), self.area(self.neighbours()[1], 2));
            self.access(replace, &data, area).await;
            self.access(fetch_and_add, &data, area).await;
            let found = self.completed(self.window.complete().await);
            assert!(found.is_none_or(|found| found == data));
        }
        self.succeeds(self.window.end_exposure().await);
    }

    /// Adds 1 to rank 0's protected word, by a get and a put.
    async fn exclusive_lock(&self) {
        if self.succeeds(self.window.lock(0, LockKind::Exclusive, Conflicts::Possible).await) {
            self.access(get, &[0], (0, PROTECTED, 1)).await;
            if let Some(old) = self.completed(self.window.flush(Targets::One(0)).unwrap().await) {
                self.access(put, &[old[0] + 1], (0, PROTECTED, 1)).await;
            }
            self.completed(self.window.unlock(0).await);
        }
    }

    /// Adds 1 to every rank's counter.
    async fn lock_all(&self) {
        if self.succeeds(self.window.lock_all(Conflicts::Possible).await) {
            for target in 0..self.window.size() {
                self.access(fetch_and_add, &[1], (target, COUNTER, 1)).await;
            }
            self.completed(self.window.flush_local(Targets::All).unwrap().await);
            self.completed(self.window.unlock_all().await);
        }
    }

    async fn barrier(&self) {
        self.completed(self.window.fence(NextEpoch::None).await);
    }
}

fn put<'a>(origin: Operand<'a>, _: Operand<'a>) -> Access<Operand<'a>> {
    Access::Put(origin)
}

fn get<'a>(_: Operand<'a>, result: Operand<'a>) -> Access<Operand<'a>> {
    Access::Get(result)
}

fn replace<'a>(origin: Operand<'a>, _: Operand<'a>) -> Access<Operand<'a>> {
    Access::Accumulate { update: update(Builtin::Replace), origin, result: Operand::EMPTY }
}

fn fetch_and_add<'a>(origin: Operand<'a>, result: Operand<'a>) -> Access<Operand<'a>> {
    Access::Accumulate { update: update(Builtin::Sum), origin, result }
}

fn update(op: Builtin) -> Update {
    let (primitive, datatype): (_, Rc<Datatype>) = (Primitive::UnsignedLong, word_type(1));
    Update { op, primitive, kernel: Op::builtin(op).reducer(&datatype).unwrap().kernel() }
}

/// Makes a window, uses it in every kind of epoch, and frees it.
///
/// A rank frees a revoked window without waiting for the others, whose RDMA then meets a stale key.
/// An adapter refuses that, but the simulated network treats it as a bug. So with `rdma_origins`,
/// each rank holds a reference during its epochs, and none frees the window while another does.
async fn use_window(
    rank: &Rank,
    kind: Kind,
    words: usize,
    fault: Option<Fault>,
    returned: &Returned,
    rdma_origins: Option<&Rc<()>>,
) {
    let size = rank.world.size();
    let memory = Memory::new(&vec![0; 2 + size * 2 * words + rank.number()], 1);
    match make_window(rank, kind, &memory).await {
        Ok(window) => {
            let (has_failed, in_use) = (Cell::new(false), RefCell::default());
            let program = Program { rank, window, words, fault, has_failed, in_use, returned };
            let as_origin = rdma_origins.cloned();
            program.lock_all().await;
            // A reader that meets a writer waits for some real time, which would add many steps to
            // fail at.
            if fault.is_some() {
                program.barrier().await;
            }
            program.exclusive_lock().await;
            program.barrier().await;
            program.fences().await;
            program.post_and_start().await;
            if fault.is_none() {
                // SAFETY: the segment begins with these words, and no access to them is in
                // progress.
                let [counter, protected] =
                    unsafe { *program.window.local_segment().base.cast::<[u64; 2]>() };
                assert_eq!(
                    [counter, protected],
                    [size as u64, if rank.number() == 0 { size as u64 } else { 0 }]
                );
            }
            drop(as_origin);
            while rdma_origins.is_some_and(|origins| Rc::strong_count(origins) > 1) {
                rank.pause(1).await;
            }
            program.window.check_no_open_epoch().unwrap();
            program.succeeds(program.window.free().await);
        }
        Err(error) => assert_eq!(Some(error.class()), fault.map(class_of), "{error}"),
    }
    assert!(!rank.is_borrowed(&memory.buffer), "the window's memory is in use under {fault:?}");
    let words = memory.words();
    returned.borrow_mut().push((memory, words));
}

/// Runs [`use_window`] on the program's own memory, with no fault.
pub async fn use_created_window(rank: &Rank, words: usize) {
    use_window(rank, CREATED, words, None, &Returned::default(), None).await;
}

#[test]
fn every_kind_of_epoch_moves_the_right_data_in_any_weather() {
    let kinds = [CREATED, ON_DEMAND, PRIVATE, MAPPED, CONTIGUOUS].into_iter().cycle();
    for (seed, kind) in (0..120).zip(kinds) {
        let (size, words) = (1 + seed as usize % 4, [1, 40, 700, 2500][seed as usize / 4 % 4]);
        let returned = Returned::default();
        let job = Job::new(size, Conditions::of(seed), &[]);
        job.run(async |rank| use_window(rank, kind, words, None, &returned, None).await);
        assert_untouched(&returned);
    }
}

/// Runs [`use_window`] under every fault of rank 0, which holds the contended lock, and of rank 2.
fn survives_every_fault(kind: Kind, words: usize, conditions: Conditions) -> [usize; 2] {
    let (mut runs, rdma_origins) = ([0; 2], (conditions.limits.get > 0).then(Rc::default));
    for victim in [0, 2] {
        let returned = Returned::default();
        let new = || {
            assert_untouched(&returned);
            Job::new(3, conditions, &[])
        };
        let [kills, refusals] = Job::under_every_fault(new, victim, async |rank, fault| {
            use_window(rank, kind, words, Some(fault), &returned, rdma_origins.as_ref()).await;
        });
        runs = [runs[0] + kills, runs[1] + refusals];
    }
    runs
}

#[test]
fn pt2pt_fails_cleanly() {
    for (seed, kind) in (0..6).zip([CREATED, ON_DEMAND, PRIVATE].into_iter().cycle()) {
        let mut conditions = Conditions::of(seed);
        // Without RDMA, some ranks free the window while others still use it.
        conditions.limits.get *= seed as usize % 2;
        let [kills, refusals] = survives_every_fault(kind, 3, conditions);
        assert!(kills > 50 && refusals > 20, "{kills} {refusals}");
    }
}

/// The accesses are too long for a request's header to carry, and go by rendezvous or by RDMA.
#[test]
fn long_accesses_fail_cleanly() {
    for (seed, get) in [(1, 0), (2, 2000)] {
        let mut conditions =
            Conditions { seed, delay_chance: 0.1, direct_chance: 0.5, ..Conditions::IDEAL };
        (conditions.limits.get, conditions.limits.zero_copy_frame) = (get, 2048);
        survives_every_fault(ON_DEMAND, 700, conditions);
    }
}

/// Among these runs are those in which a rank dies while it holds a lock or waits for one.
#[test]
fn sm_fails_cleanly() {
    for (seed, kind) in (0..4).zip([MAPPED, CONTIGUOUS].into_iter().cycle()) {
        let [kills, _] = survives_every_fault(kind, 3, Conditions::of(seed));
        assert!(kills > 50, "{kills}");
    }
}
