//! Every Wait and Test, and the other functions on requests (MPI 5.0, "Nonblocking Communication").

use std::cell::Cell;
use std::ffi::c_int;
use std::task::Poll;

use super::prelude::*;
use super::request_set::{CallKind, RequestSet, WhenFinished, is_still_pending};
use crate::abi::Handle;

type Requests = ArrayMut<Request>;
type QueryFunction = Option<unsafe extern "C-unwind" fn(Memory, StatusOut) -> c_int>;
type FreeFunction = Option<unsafe extern "C-unwind" fn(Memory) -> c_int>;
type CancelFunction = Option<unsafe extern "C-unwind" fn(Memory, c_int) -> c_int>;

passed_as_is!(QueryFunction, FreeFunction, CancelFunction);

fn test_one(
    mpi: Mpi,
    variable: &Cell<Handle>,
    when_finished: WhenFinished,
    flag: Out<bool>,
    status: StatusOut,
) -> Result<()> {
    let over = mpi.test_with_progress(|| !mpi.requests.is_pending(variable.get()));
    let result = if over { when_finished.apply(mpi, variable, status) } else { Ok(()) };
    flag.set(over && !is_still_pending(&result)).and(result)
}

#[inline(always)]
fn wait_one(mpi: Mpi, variable: &Cell<Handle>, status: StatusOut) -> Result<()> {
    #[inline(never)]
    fn wait_and_complete(mpi: Mpi, variable: &Cell<Handle>, status: StatusOut) -> Result<()> {
        let (handle, requests) = (variable.get(), &mpi.requests);
        mpi.wait_until(
            #[inline(always)]
            || !requests.is_pending(handle),
        );
        requests.complete(variable, status)
    }
    match mpi.requests.try_complete(variable, status) {
        Poll::Ready(result) => result,
        Poll::Pending => wait_and_complete(mpi, variable, status),
    }
}

#[mpi]
#[inline(always)]
fn wait(mpi: Mpi, request: InOut<Request>, status: StatusOut) -> Result<()> {
    wait_one(mpi, request.cell(), status)
}

#[mpi]
fn test(mpi: Mpi, request: InOut<Request>, flag: Out<bool>, status: StatusOut) -> Result<()> {
    test_one(mpi, request.cell(), WhenFinished::Complete, flag, status)
}

#[mpi]
fn request_get_status(
    mpi: Mpi,
    request: Raw<Request>,
    flag: Out<bool>,
    status: StatusOut,
) -> Result<()> {
    test_one(mpi, &Cell::new(request.0), WhenFinished::Inspect, flag, status)
}

#[mpi]
fn waitall(
    mpi: Mpi,
    count: i32,
    array_of_requests: Requests,
    array_of_statuses: StatusesOut,
) -> Result<()> {
    let set = RequestSet::new(count, &array_of_requests)?;
    set.check()?;
    if mpi.is_fault_tolerant() {
        return set.wait_for_all_or_failure(array_of_statuses);
    }
    // Each request is completed as soon as it can be, while later ones are still pending.
    set.finish_each(
        0..set.variables.len(),
        array_of_statuses,
        #[inline(always)]
        move |variable, status| wait_one(mpi, variable, status),
    )
}

#[mpi]
fn testall(
    count: i32,
    array_of_requests: Requests,
    flag: Out<bool>,
    array_of_statuses: StatusesOut,
) -> Result<()> {
    let set = RequestSet::new(count, &array_of_requests)?;
    set.test_all(WhenFinished::Complete, flag, array_of_statuses)
}

#[mpi]
fn request_get_status_all(
    count: i32,
    array_of_requests: Array<Request>,
    flag: Out<bool>,
    array_of_statuses: StatusesOut,
) -> Result<()> {
    let set = RequestSet::new(count, &array_of_requests)?;
    set.test_all(WhenFinished::Inspect, flag, array_of_statuses)
}

#[mpi]
fn waitany(
    count: i32,
    array_of_requests: Requests,
    indx: Out<usize>,
    status: StatusOut,
) -> Result<()> {
    let set = RequestSet::new(count, &array_of_requests)?;
    set.wait_or_test_any(CallKind::Wait, WhenFinished::Complete, indx, status)
}

#[mpi]
fn testany(
    count: i32,
    array_of_requests: Requests,
    indx: Out<usize>,
    flag: Out<bool>,
    status: StatusOut,
) -> Result<()> {
    let set = RequestSet::new(count, &array_of_requests)?;
    set.wait_or_test_any(CallKind::Test(flag), WhenFinished::Complete, indx, status)
}

#[mpi]
fn request_get_status_any(
    count: i32,
    array_of_requests: Array<Request>,
    indx: Out<usize>,
    flag: Out<bool>,
    status: StatusOut,
) -> Result<()> {
    let set = RequestSet::new(count, &array_of_requests)?;
    set.wait_or_test_any(CallKind::Test(flag), WhenFinished::Inspect, indx, status)
}

#[mpi]
fn waitsome(
    incount: i32,
    array_of_requests: Requests,
    outcount: Out<usize>,
    array_of_indices: ArrayMut<usize>,
    array_of_statuses: StatusesOut,
) -> Result<()> {
    let set = RequestSet::new(incount, &array_of_requests)?;
    set.wait_some(outcount, array_of_indices, array_of_statuses)
}

#[mpi]
fn testsome(
    incount: i32,
    array_of_requests: Requests,
    outcount: Out<usize>,
    array_of_indices: ArrayMut<usize>,
    array_of_statuses: StatusesOut,
) -> Result<()> {
    let set = RequestSet::new(incount, &array_of_requests)?;
    set.test_some(WhenFinished::Complete, outcount, array_of_indices, array_of_statuses)
}

#[mpi]
fn request_get_status_some(
    incount: i32,
    array_of_requests: Array<Request>,
    outcount: Out<usize>,
    array_of_indices: ArrayMut<usize>,
    array_of_statuses: StatusesOut,
) -> Result<()> {
    let set = RequestSet::new(incount, &array_of_requests)?;
    set.test_some(WhenFinished::Inspect, outcount, array_of_indices, array_of_statuses)
}

#[mpi]
fn start(mpi: Mpi, request: InOut<Request>) -> Result<()> {
    mpi.requests.start(request.raw())
}

#[mpi]
fn startall(mpi: Mpi, count: i32, array_of_requests: Requests) -> Result<()> {
    RequestSet::new(count, &array_of_requests)?
        .variables
        .iter()
        .try_for_each(|variable| mpi.requests.start(variable.get()))
}

#[mpi]
fn cancel(mpi: Mpi, request: InOut<Request>) -> Result<()> {
    mpi.requests.cancel(request.raw())?;
    // Programs expect the cancellation of a send to their own rank to take effect at once.
    mpi.engine().poll_briefly();
    Ok(())
}

#[mpi]
fn request_free(mpi: Mpi, request: InOut<Request>) -> Result<()> {
    mpi.requests.free(request.raw()).map(|()| request.set_raw(abi::REQUEST_NULL))
}

#[mpi]
fn grequest_start(
    mpi: Mpi,
    language: Language,
    query_fn: QueryFunction,
    free_fn: FreeFunction,
    cancel_fn: CancelFunction,
    extra_state: Memory,
    request: Out<Request>,
) -> Result<()> {
    let generalized = Generalized {
        query: query_fn,
        free: free_fn,
        cancel: cancel_fn,
        state: extra_state,
        language,
        is_complete: Cell::new(false),
        is_freed: Cell::new(false),
    };
    request.set(Request::generalized(mpi, generalized))
}

#[mpi]
fn grequest_complete(mpi: Mpi, request: Raw<Request>) -> Result<()> {
    mpi.requests.complete_generalized(request.0)
}
