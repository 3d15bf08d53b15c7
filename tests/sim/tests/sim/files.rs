//! MPI-IO on real files, with delays and refusals and under faults.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::path::Path;
use std::pin::pin;
use std::rc::Rc;

use convoy_core::Result;
use convoy_core::comm::CommSpec;
use convoy_core::info::Info;
use convoy_core::mca::Registry;
use convoy_core::request::Status;
use convoy_runtime::io::{self, Data, Direction, Encoding, Executor, File, Mode, Position, View};
use convoy_sim::{Conditions, Fault, Job, Rank};
use fastrand::Rng;

use crate::failures::class_of;
use crate::memory::{BLANK, Memory, bytes_of, pattern, word_type};

/// Stands in for the thread of nonblocking accesses. Its jobs run when their rank lets them.
#[derive(Default)]
struct SlowDisk(RefCell<VecDeque<io::Job>>);

impl Executor for SlowDisk {
    fn run_unlocked(&self, work: &mut (dyn FnMut() + Send)) {
        work();
    }

    fn submit(&self, job: io::Job) -> Box<dyn Any> {
        self.0.borrow_mut().push_back(job);
        Box::new(())
    }
}

#[derive(Clone, Copy)]
struct Setup<'a> {
    path: &'a Path,
    words: usize,
    seed: u64,
    fault: Option<Fault>,
}

/// One rank's use of a file. The seed decides which accesses are nonblocking.
struct Program<'a> {
    rank: &'a Rank,
    file: Rc<File>,
    disk: Rc<SlowDisk>,
    setup: Setup<'a>,
    accesses: Cell<u64>,
    /// Once a call has failed here, the data is no longer checked.
    has_failed: Cell<bool>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Ranks {
    Independent,
    Collective,
}

impl Program<'_> {
    fn check<T>(&self, result: Result<T>) -> Option<T> {
        if let Err(error) = &result {
            assert_eq!(Some(error.class()), self.setup.fault.map(class_of), "{error}");
            self.has_failed.set(true);
        }
        result.ok()
    }

    /// Moves words between the file and memory that has gaps, and returns what the memory then
    /// holds.
    async fn access(
        &self,
        ranks: Ranks,
        direction: Direction,
        position: Position,
        words: &[u64],
    ) -> Vec<u64> {
        let spread: Vec<_> = words.iter().flat_map(|&word| [word, BLANK]).collect();
        let memory = Memory::new(&spread, 1);
        let base = memory.buffer.region().unwrap().cast().as_ptr();
        // SAFETY: the memory is kept until the access has ended.
        let data = unsafe {
            Data::new(
                base,
                words.len(),
                word_type(2),
                convoy_core::buffer::Buffer::typed(base, words.len(), &word_type(2)).unwrap(),
            )
        };
        let access = match ranks {
            Ranks::Independent => {
                self.file.check_independent_access(direction, position, data).await.unwrap()
            }
            Ranks::Collective => {
                self.file.check_collective_access(direction, position, Ok(data)).await
            }
        };
        let number = self.accesses.replace(self.accesses.get() + 1);
        let moved = if Rng::with_seed(self.setup.seed << 8 | number).bool() {
            self.with_the_disk(access.run()).await
        } else {
            self.wait(access).await
        };
        assert!(!self.rank.is_borrowed(&memory.buffer) && self.disk.0.borrow().is_empty());
        let moved = self.check(moved);
        assert!(self.has_failed.get() || moved == Some(8 * words.len()));
        let found = memory.words();
        assert!(found.iter().skip(1).step_by(2).all(|&gap| gap == BLANK), "a gap was written");
        found.into_iter().step_by(2).collect()
    }

    async fn wait(&self, access: io::Access) -> Result<usize> {
        let (request, engine) = (access.start(), self.rank.engine());
        self.with_the_disk(engine.until(|| request.is_over(engine))).await;
        let (Status::FileAccess(bytes), result) = request.finish(engine) else {
            panic!("no byte count")
        };
        result.map(|()| bytes)
    }

    /// Runs the disk's jobs, late, until `work` has ended. A blocking read has some too.
    async fn with_the_disk<T>(&self, work: impl Future<Output = T>) -> T {
        let (mut work, mut rng) =
            (pin!(work), Rng::with_seed(self.setup.seed + self.rank.number() as u64));
        poll_fn(|context| {
            let polled = work.as_mut().poll(context);
            let mut jobs = self.disk.0.borrow_mut();
            if polled.is_pending() && !jobs.is_empty() {
                context.waker().wake_by_ref();
                if rng.u8(..3) == 0 {
                    jobs.pop_front().unwrap()();
                }
            }
            polled
        })
        .await
    }

    /// Writes this rank's words at an offset, and reads them back.
    async fn write_and_read(&self, ranks: Ranks, part: usize) {
        let words = self.setup.words;
        let (data, at) =
            (pattern([self.rank.number(), part, 0], words), Position::At((part * words) as i64));
        self.access(ranks, Direction::Write, at, &data).await;
        let found = self.access(ranks, Direction::Read, at, &vec![BLANK; words]).await;
        assert!(self.has_failed.get() || found == data);
    }

    async fn run(&self) {
        let (me, size) = (self.rank.number(), self.rank.world.size());
        let view = |offset: usize, stride| {
            View::new(
                8 * offset as u64,
                word_type(1),
                word_type(stride),
                "native".into(),
                Encoding::Native,
            )
        };
        // The ranks' words interleave, so collective accesses go through the aggregators.
        self.check(self.file.set_view(view(me, size)).await);
        self.write_and_read(Ranks::Collective, 0).await;
        self.write_and_read(Ranks::Independent, 1).await;
        self.check(self.file.sync().await);
        self.check(self.file.set_view(view(2 * self.setup.words * size, 1)).await);
        self.access(Ranks::Collective, Direction::Write, Position::Ordered, &[me as u64]).await;
        self.access(Ranks::Independent, Direction::Write, Position::Shared, &[u64::MAX]).await;
        self.check(self.file.set_atomic(true).await);
        self.check(self.file.close().await);
    }
}

async fn use_file(rank: &Rank, setup: Setup<'_>) {
    let comm = rank.comm(0, CommSpec::new(rank.world.group().clone(), rank.number()));
    let mode = Mode {
        read: true,
        write: true,
        create: true,
        exclusive: false,
        append: false,
        sequential: false,
        delete_on_close: false,
    };
    let mut hints = Info::new();
    hints.set("cb_buffer_size", "4096").unwrap();
    hints.set("cb_nodes", "2").unwrap();
    let driver = if setup.seed.is_multiple_of(3) { "buffered" } else { "posix" };
    let registry = Registry::with_values(io::DESCRIPTORS, [("io_driver", driver)]).unwrap();
    let disk = Rc::new(SlowDisk::default());
    match File::open(comm, disk.clone(), setup.path, Ok(mode), &hints, &registry).await {
        Ok(file) => {
            let (accesses, has_failed) = (Cell::new(0), Cell::new(false));
            Program { rank, file, disk, setup, accesses, has_failed }.run().await;
        }
        Err(error) => assert_eq!(Some(error.class()), setup.fault.map(class_of), "{error}"),
    }
}

/// Odd seeds put each rank on a host of its own, so that rank 0 serves the shared pointer.
fn job(size: usize, seed: u64) -> Job {
    let hosts = (0..size as u32).map(|rank| rank * (seed % 2) as u32);
    Job::placed(hosts.collect(), Conditions::of(seed), &[])
}

/// Returns a directory in memory if there is one, since every run flushes its file.
fn directory() -> tempfile::TempDir {
    tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap()
}

#[test]
fn every_kind_of_access_puts_every_byte_in_its_place_in_any_weather() {
    let directory = directory();
    for seed in 0..80 {
        let (size, words) = (1 + seed as usize / 2 % 4, [1, 30, 900][seed as usize / 8 % 3]);
        let path = &directory.path().join(seed.to_string());
        job(size, seed)
            .run(async |rank| use_file(rank, Setup { path, words, seed, fault: None }).await);
        let mut expected = Vec::new();
        for part in 0..2 {
            let data: Vec<_> = (0..size).map(|rank| pattern([rank, part, 0], words)).collect();
            expected.extend((0..words * size).map(|index| data[index % size][index / size]));
        }
        expected.extend((0..size as u64).chain(vec![u64::MAX; size]));
        assert!(std::fs::read(path).unwrap() == bytes_of(&expected), "seed {seed}");
    }
}

#[test]
fn every_call_on_a_file_fails_cleanly() {
    let directory = directory();
    let path = &directory.path().join("file");
    for (seed, victim) in (0..6).zip([0, 0, 2, 2].into_iter().cycle()) {
        let new = || {
            std::fs::write(path, []).unwrap();
            job(3, seed)
        };
        let [kills, refusals] = Job::under_every_fault(new, victim, async |rank, fault| {
            use_file(rank, Setup { path, words: 5, seed, fault: Some(fault) }).await;
        });
        assert!(kills > 50 && refusals > 10, "{kills} {refusals}");
    }
}
