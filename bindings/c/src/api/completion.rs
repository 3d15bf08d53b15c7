//! Every Wait and Test, and the other functions on requests.

use std::cell::Cell;
use std::ffi::c_int;

use convoy_core::{Class, Error};

use super::prelude::*;
use crate::abi::Handle;
use crate::errors::code_of;

type Requests = ArrayMut<Request>;
type QueryFunction = Option<unsafe extern "C-unwind" fn(Memory, StatusOut) -> c_int>;
type FreeFunction = Option<unsafe extern "C-unwind" fn(Memory) -> c_int>;
type CancelFunction = Option<unsafe extern "C-unwind" fn(Memory, c_int) -> c_int>;

passed_as_is!(QueryFunction, FreeFunction, CancelFunction);

/// What a call does with a request that is not pending.
#[derive(Clone, Copy)]
enum Then {
    Complete,
    Inspect,
}

impl Then {
    #[inline(always)]
    fn apply(self, slot: &Cell<Handle>, status: StatusOut) -> Result<()> {
        match self {
            Self::Complete => mpi().requests.complete(slot, status),
            Self::Inspect => mpi().requests.inspect(slot.get(), status),
        }
    }
}

/// Some of a program's requests.
#[derive(Clone, Copy)]
struct Set<'a>(&'a [Cell<Handle>]);

impl<'a> Set<'a> {
    fn new(count: i32, requests: &'a Requests) -> Result<Self> {
        requests.cells(Count(count.into()).get()?).map(Self)
    }

    fn check(self) -> Result<()> {
        mpi().requests.check(self.0)
    }

    fn any_is_active(self) -> bool {
        self.0.iter().any(|slot| !matches!(mpi().requests.progress(slot.get()), Ok(Progress::Idle)))
    }

    fn over(self) -> impl Iterator<Item = usize> {
        let is_over = move |&index: &usize| {
            matches!(mpi().requests.progress(self.0[index].get()), Ok(Progress::Over))
        };
        (0..self.0.len()).filter(is_over)
    }

    fn any_is_over(self) -> bool {
        self.over().next().is_some()
    }

    /// A condition that looks at each request once, however often it is asked.
    fn none_is_pending(self) -> impl FnMut() -> bool {
        let mut rest = self.0;
        move || {
            while let [first, others @ ..] = rest
                && !mpi().requests.is_pending(first.get())
            {
                rest = others;
            }
            rest.is_empty()
        }
    }

    /// Has `end` report on the requests at `indices`, in consecutive statuses.
    #[inline(always)]
    fn report(
        self,
        indices: impl Iterator<Item = usize>,
        statuses: StatusesOut,
        end: impl Fn(&Cell<Handle>, StatusOut) -> Result<()>,
    ) -> Result<()> {
        let mut first_error = None;
        for (place, index) in indices.enumerate() {
            let result = end(&self.0[index], statuses.at(place));
            statuses.at(place).set_error(result.as_ref().map_or_else(code_of, |()| abi::SUCCESS));
            if let Err(error) = result {
                first_error.get_or_insert((index, error));
            }
        }
        first_error.map_or(Ok(()), |(index, error)| {
            Err(Error::new(
                Class::InStatus,
                format_args!("request {index}: {}: {error}", error.class().name()),
            ))
        })
    }

    fn test_all(self, then: Then, flag: Out<bool>, statuses: StatusesOut) -> Result<()> {
        self.check()?;
        let over = mpi().poll_unless(self.none_is_pending());
        flag.set(over)?;
        let count = if over { self.0.len() } else { 0 };
        self.report(0..count, statuses, |slot, status| then.apply(slot, status))
    }

    /// Says whether it found a request that is over, or found none to be active.
    fn any(
        self,
        wait: bool,
        then: Then,
        index: Out<usize>,
        status: StatusOut,
    ) -> (bool, Result<()>) {
        index.set_raw(abi::UNDEFINED);
        match self.await_some(wait) {
            Err(error) => (false, Err(error)),
            Ok(false) => {
                status.set_empty();
                (true, Ok(()))
            }
            Ok(true) => self.over().next().map_or((false, Ok(())), |found| {
                (true, index.set(found).and(then.apply(&self.0[found], status)))
            }),
        }
    }

    fn some(
        self,
        wait: bool,
        then: Then,
        outcount: Out<usize>,
        indices: ArrayMut<usize>,
        statuses: StatusesOut,
    ) -> Result<()> {
        if !self.await_some(wait)? {
            return outcount.set_or_undefined(None);
        }
        let over: Vec<_> = self.over().collect();
        outcount.set(over.len())?;
        indices.set(over.len(), over.iter().copied())?;
        self.report(over.into_iter(), statuses, |slot, status| then.apply(slot, status))
    }

    /// Waits or polls for a request to be over, if any is active, and says whether any is.
    fn await_some(self, wait: bool) -> Result<bool> {
        self.check()?;
        let active = self.any_is_active();
        if active && wait {
            mpi().wait_until(|| self.any_is_over());
        } else if active {
            mpi().poll_unless(|| self.any_is_over());
        }
        Ok(active)
    }
}

fn test_one(slot: &Cell<Handle>, then: Then, flag: Out<bool>, status: StatusOut) -> Result<()> {
    let over = mpi().poll_unless(|| !mpi().requests.is_pending(slot.get()));
    flag.set(over)?;
    if over { then.apply(slot, status) } else { Ok(()) }
}

#[inline(always)]
fn wait_one(slot: &Cell<Handle>, status: StatusOut) -> Result<()> {
    #[inline(never)]
    fn wait_and_complete(slot: &Cell<Handle>, status: StatusOut) -> Result<()> {
        let (mpi, handle) = (mpi(), slot.get());
        mpi.wait_until(
            #[inline(always)]
            || !mpi.requests.is_pending(handle),
        );
        mpi.requests.complete(slot, status)
    }
    if mpi().requests.complete_quickly(slot, status) {
        Ok(())
    } else {
        wait_and_complete(slot, status)
    }
}

#[mpi]
#[inline(always)]
fn wait(request: InOut<Request>, status: StatusOut) -> Result<()> {
    wait_one(request.cell(), status)
}

#[mpi]
fn test(request: InOut<Request>, flag: Out<bool>, status: StatusOut) -> Result<()> {
    test_one(request.cell(), Then::Complete, flag, status)
}

#[mpi]
fn request_get_status(request: Raw<Request>, flag: Out<bool>, status: StatusOut) -> Result<()> {
    test_one(&Cell::new(request.0), Then::Inspect, flag, status)
}

#[mpi]
fn waitall(count: i32, array_of_requests: Requests, array_of_statuses: StatusesOut) -> Result<()> {
    let set = Set::new(count, &array_of_requests)?;
    set.check()?;
    // Each is completed as soon as it can be, while later ones are still on their way.
    set.report(
        0..set.0.len(),
        array_of_statuses,
        #[inline(always)]
        |slot, status| wait_one(slot, status),
    )
}

#[mpi]
fn testall(
    count: i32,
    array_of_requests: Requests,
    flag: Out<bool>,
    array_of_statuses: StatusesOut,
) -> Result<()> {
    Set::new(count, &array_of_requests)?.test_all(Then::Complete, flag, array_of_statuses)
}

#[mpi]
fn request_get_status_all(
    count: i32,
    array_of_requests: Array<Request>,
    flag: Out<bool>,
    array_of_statuses: StatusesOut,
) -> Result<()> {
    Set::new(count, &array_of_requests)?.test_all(Then::Inspect, flag, array_of_statuses)
}

#[mpi]
fn waitany(
    count: i32,
    array_of_requests: Requests,
    indx: Out<usize>,
    status: StatusOut,
) -> Result<()> {
    Set::new(count, &array_of_requests)?.any(true, Then::Complete, indx, status).1
}

#[mpi]
fn testany(
    count: i32,
    array_of_requests: Requests,
    indx: Out<usize>,
    flag: Out<bool>,
    status: StatusOut,
) -> Result<()> {
    let (found, result) =
        Set::new(count, &array_of_requests)?.any(false, Then::Complete, indx, status);
    flag.set(found).and(result)
}

#[mpi]
fn request_get_status_any(
    count: i32,
    array_of_requests: Array<Request>,
    indx: Out<usize>,
    flag: Out<bool>,
    status: StatusOut,
) -> Result<()> {
    let (found, result) =
        Set::new(count, &array_of_requests)?.any(false, Then::Inspect, indx, status);
    flag.set(found).and(result)
}

#[mpi]
fn waitsome(
    incount: i32,
    array_of_requests: Requests,
    outcount: Out<usize>,
    array_of_indices: ArrayMut<usize>,
    array_of_statuses: StatusesOut,
) -> Result<()> {
    let set = Set::new(incount, &array_of_requests)?;
    set.some(true, Then::Complete, outcount, array_of_indices, array_of_statuses)
}

#[mpi]
fn testsome(
    incount: i32,
    array_of_requests: Requests,
    outcount: Out<usize>,
    array_of_indices: ArrayMut<usize>,
    array_of_statuses: StatusesOut,
) -> Result<()> {
    let set = Set::new(incount, &array_of_requests)?;
    set.some(false, Then::Complete, outcount, array_of_indices, array_of_statuses)
}

#[mpi]
fn request_get_status_some(
    incount: i32,
    array_of_requests: Array<Request>,
    outcount: Out<usize>,
    array_of_indices: ArrayMut<usize>,
    array_of_statuses: StatusesOut,
) -> Result<()> {
    let set = Set::new(incount, &array_of_requests)?;
    set.some(false, Then::Inspect, outcount, array_of_indices, array_of_statuses)
}

#[mpi]
fn start(request: InOut<Request>) -> Result<()> {
    mpi().requests.start(request.raw())
}

#[mpi]
fn startall(count: i32, array_of_requests: Requests) -> Result<()> {
    Set::new(count, &array_of_requests)?
        .0
        .iter()
        .try_for_each(|slot| mpi().requests.start(slot.get()))
}

#[mpi]
fn cancel(request: InOut<Request>) -> Result<()> {
    mpi().requests.cancel(request.raw())?;
    // Programs expect to see at once how the cancelling of a send to their own rank has ended.
    mpi().engine().settle();
    Ok(())
}

#[mpi]
fn request_free(request: InOut<Request>) -> Result<()> {
    mpi().requests.free(request.raw()).map(|()| request.set_raw(abi::REQUEST_NULL))
}

#[mpi]
fn grequest_start(
    language: Language,
    query_fn: QueryFunction,
    free_fn: FreeFunction,
    cancel_fn: CancelFunction,
    extra_state: Memory,
    request: Out<Request>,
) -> Result<()> {
    request.set(Request::generalized(Generalized {
        query: query_fn,
        free: free_fn,
        cancel: cancel_fn,
        state: extra_state,
        language,
        complete: Cell::new(false),
        abandoned: Cell::new(false),
    }))
}

#[mpi]
fn grequest_complete(request: Raw<Request>) -> Result<()> {
    mpi().requests.complete_generalized(request.0)
}
