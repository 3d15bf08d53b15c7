//! Waiting for and testing this PE's variables (OpenSHMEM 1.5, "Point-To-Point Synchronization
//! Routines").

use std::cmp::Ordering::{self, Equal, Greater, Less};
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicU64, fence};

use super::prelude::*;
use crate::args::byte_len;

const CMP_NE: c_int = 1;

/// Some variables, and the condition that each is to meet.
struct Watch<'a, T> {
    call: Call,
    ivars: *const T,
    nelems: usize,
    /// A variable whose entry is not 0 is left out.
    status: Option<&'a [c_int]>,
    /// A variable meets the condition if its comparison gives this result, or if it does not.
    wanted: (Ordering, bool),
    values: Values<'a, T>,
}

enum Values<'a, T> {
    Same(T),
    Each(&'a [T]),
}

impl<T> Values<'_, T> {
    fn vector(call: Call, values: In<T>, nelems: usize) -> Self {
        values.bytes(call, byte_len(call, nelems, size_of::<T>()));
        Self::Each(values.slice(nelems).unwrap_or_default())
    }
}

impl<'a, T: Copy + Ord> Watch<'a, T> {
    #[inline]
    fn one(call: Call, ivar: Symmetric<T>, cmp: c_int, value: T) -> Self {
        Self::new(call, ivar, 1, None, cmp, Values::Same(value))
    }

    fn many(
        call: Call,
        ivars: Symmetric<T>,
        nelems: usize,
        status: In<c_int>,
        cmp: c_int,
        values: Values<'a, T>,
    ) -> Self {
        byte_len(call, nelems, size_of::<c_int>());
        Self::new(call, ivars, nelems, status.slice(nelems), cmp, values)
    }

    #[inline]
    fn new(
        call: Call,
        ivars: Symmetric<T>,
        nelems: usize,
        status: Option<&'a [c_int]>,
        cmp: c_int,
        values: Values<'a, T>,
    ) -> Self {
        // These are SHMEM_CMP_EQ, NE, GT, LE, LT and GE.
        const COMPARISONS: [(Ordering, bool); 6] = [
            (Equal, true),
            (Equal, false),
            (Greater, true),
            (Greater, false),
            (Less, true),
            (Less, false),
        ];
        let Some(&wanted) = COMPARISONS.get(cmp as usize) else {
            call.fail(format_args!("{cmp} is no comparison; pass a SHMEM_CMP_ constant"))
        };
        if nelems > 0 {
            call.check_symmetric(ivars.address(), byte_len(call, nelems, size_of::<T>()));
            call.check_aligned(ivars.address(), size_of::<T>());
        }
        Self { call, ivars: ivars.0, nelems, status, wanted, values }
    }

    fn is_included(&self, index: usize) -> bool {
        self.status.is_none_or(|status| status[index] == 0)
    }

    fn included(&self) -> impl Iterator<Item = usize> {
        (0..self.nelems).filter(|&index| self.is_included(index))
    }

    /// Returns a variable's value if it meets the condition.
    #[inline]
    fn met(&self, index: usize) -> Option<T> {
        // SAFETY: the variables are symmetric and aligned, and the index is below `nelems`.
        let found = unsafe { self.ivars.add(index).read_volatile() };
        let value = match self.values {
            Values::Same(value) => value,
            Values::Each(values) => values[index],
        };
        ((found.cmp(&value) == self.wanted.0) == self.wanted.1).then_some(found)
    }

    /// Returns some variable that meets the condition. A series of calls must return each such
    /// variable in the end, so the search begins at a random one.
    fn any(&self) -> Option<usize> {
        let start = random_number().checked_rem(self.nelems)?;
        let mut indices = (start..self.nelems).chain(0..start);
        indices.find(|&index| self.is_included(index) && self.met(index).is_some())
    }

    /// Lists the variables that meet the condition, and returns their number unless it is 0.
    fn some(&self, indices: Out<usize>) -> Option<usize> {
        let mut count = 0;
        for index in self.included().filter(|&index| self.met(index).is_some()) {
            indices.set_at(self.call, count, index);
            count += 1;
        }
        (count > 0).then_some(count)
    }

    /// Makes the attempt once or until it succeeds, as `mode` says. With no variables there is
    /// nothing to wait for.
    #[inline]
    fn run<R>(&self, mode: Mode, mut attempt: impl FnMut() -> Option<R>) -> Option<R> {
        if mode == Mode::Wait && self.included().next().is_some() {
            return Some(self.call.wait_for(attempt));
        }
        let result = attempt();
        match result {
            Some(_) => fence(Acquire),
            None => self.call.poll(),
        }
        result
    }

    fn wait_for_each(&self) {
        for index in self.included() {
            self.call.wait_for(|| self.met(index));
        }
    }

    fn test_all(&self) -> c_int {
        let all = || self.included().try_for_each(|index| self.met(index).map(drop));
        self.run(Mode::Test, all).is_some().into()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Wait,
    Test,
}

/// This is Knuth's linear congruential generator for MMIX. Threads may lose each other's steps.
fn random_number() -> usize {
    static SEED: AtomicU64 = AtomicU64::new(0);
    let next =
        SEED.load(Relaxed).wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
    SEED.store(next, Relaxed);
    (next >> 32) as usize
}

#[shmem("shmem_{sync}_wait_until", open_mpi = "shmemx_{int32,int64}_wait_until")]
#[shmem("shmem_{old_integer}_wait", open_mpi = "shmemx_{int32,int64}_wait", cmp = CMP_NE)]
fn wait_until<T: Copy + Ord>(call: Call, ivar: Symmetric<T>, cmp: c_int, cmp_value: T) {
    let watch = Watch::one(call, ivar, cmp, cmp_value);
    call.wait_for(|| watch.met(0));
}

#[shmem("shmem_wait_until")]
#[shmem("shmem_wait", cmp = CMP_NE)]
fn wait_until_long(call: Call, ivar: Symmetric<c_long>, cmp: c_int, cmp_value: c_long) {
    wait_until(call, ivar, cmp, cmp_value);
}

#[shmem("shmem_signal_wait_until")]
fn signal_wait_until(call: Call, sig_addr: Symmetric<u64>, cmp: c_int, cmp_value: u64) -> u64 {
    let watch = Watch::one(call, sig_addr, cmp, cmp_value);
    call.wait_for(|| watch.met(0))
}

#[shmem("shmem_{sync}_test")]
fn test<T: Copy + Ord>(call: Call, ivar: Symmetric<T>, cmp: c_int, cmp_value: T) -> c_int {
    Watch::one(call, ivar, cmp, cmp_value).test_all()
}

#[shmem("shmem_{sync}_wait_until_all")]
fn wait_until_all<T: Copy + Ord>(
    call: Call,
    ivars: Symmetric<T>,
    nelems: usize,
    status: In<c_int>,
    cmp: c_int,
    cmp_value: T,
) {
    Watch::many(call, ivars, nelems, status, cmp, Values::Same(cmp_value)).wait_for_each();
}

#[shmem("shmem_{sync}_test_all")]
fn test_all<T: Copy + Ord>(
    call: Call,
    ivars: Symmetric<T>,
    nelems: usize,
    status: In<c_int>,
    cmp: c_int,
    cmp_value: T,
) -> c_int {
    Watch::many(call, ivars, nelems, status, cmp, Values::Same(cmp_value)).test_all()
}

#[shmem("shmem_{sync}_wait_until_any", mode = Mode::Wait)]
#[shmem("shmem_{sync}_test_any", mode = Mode::Test)]
fn any<T: Copy + Ord>(
    call: Call,
    ivars: Symmetric<T>,
    nelems: usize,
    status: In<c_int>,
    cmp: c_int,
    cmp_value: T,
    mode: Mode,
) -> usize {
    let watch = Watch::many(call, ivars, nelems, status, cmp, Values::Same(cmp_value));
    watch.run(mode, || watch.any()).unwrap_or(usize::MAX)
}

#[shmem("shmem_{sync}_wait_until_some", mode = Mode::Wait)]
#[shmem("shmem_{sync}_test_some", mode = Mode::Test)]
fn some<T: Copy + Ord>(
    call: Call,
    ivars: Symmetric<T>,
    nelems: usize,
    indices: Out<usize>,
    status: In<c_int>,
    cmp: c_int,
    cmp_value: T,
    mode: Mode,
) -> usize {
    let watch = Watch::many(call, ivars, nelems, status, cmp, Values::Same(cmp_value));
    watch.run(mode, || watch.some(indices)).unwrap_or(0)
}

#[shmem("shmem_{sync}_wait_until_all_vector")]
fn wait_until_all_vector<T: Copy + Ord>(
    call: Call,
    ivars: Symmetric<T>,
    nelems: usize,
    status: In<c_int>,
    cmp: c_int,
    cmp_values: In<T>,
) {
    Watch::many(call, ivars, nelems, status, cmp, Values::vector(call, cmp_values, nelems))
        .wait_for_each();
}

#[shmem("shmem_{sync}_test_all_vector")]
fn test_all_vector<T: Copy + Ord>(
    call: Call,
    ivars: Symmetric<T>,
    nelems: usize,
    status: In<c_int>,
    cmp: c_int,
    cmp_values: In<T>,
) -> c_int {
    Watch::many(call, ivars, nelems, status, cmp, Values::vector(call, cmp_values, nelems))
        .test_all()
}

#[shmem("shmem_{sync}_wait_until_any_vector", mode = Mode::Wait)]
#[shmem("shmem_{sync}_test_any_vector", mode = Mode::Test)]
fn any_vector<T: Copy + Ord>(
    call: Call,
    ivars: Symmetric<T>,
    nelems: usize,
    status: In<c_int>,
    cmp: c_int,
    cmp_values: In<T>,
    mode: Mode,
) -> usize {
    let watch =
        Watch::many(call, ivars, nelems, status, cmp, Values::vector(call, cmp_values, nelems));
    watch.run(mode, || watch.any()).unwrap_or(usize::MAX)
}

#[shmem("shmem_{sync}_wait_until_some_vector", mode = Mode::Wait)]
#[shmem("shmem_{sync}_test_some_vector", mode = Mode::Test)]
fn some_vector<T: Copy + Ord>(
    call: Call,
    ivars: Symmetric<T>,
    nelems: usize,
    indices: Out<usize>,
    status: In<c_int>,
    cmp: c_int,
    cmp_values: In<T>,
    mode: Mode,
) -> usize {
    let watch =
        Watch::many(call, ivars, nelems, status, cmp, Values::vector(call, cmp_values, nelems));
    watch.run(mode, || watch.some(indices)).unwrap_or(0)
}
