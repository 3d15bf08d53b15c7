//! What surrounds the body of every MPI function. All panics are caught here.

use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};

use convoy_core::{Class, Error, Result};
use convoy_runtime::{lock, watch};

use crate::api::tool::ToolError;
use crate::errors::{Blame, Verdict};
use crate::objects::WatchedCall;
use crate::{abi, state};

#[global_allocator]
static ALLOCATOR: convoy_core::memory::Allocator = convoy_core::memory::Allocator;

#[inline(always)]
pub fn running(
    name: &'static &'static str,
    subject: impl FnOnce() -> Option<Blame> + Copy,
    body: impl FnOnce() -> Result<()>,
) -> c_int {
    let guard = lock::enter();
    convoy_runtime::note_call(name);
    let result = match state::running() {
        Some(_) => contain(
            #[inline(always)]
            || watched(name, subject, body),
        ),
        None => Err(state::not_running()),
    };
    match result {
        Ok(()) => abi::SUCCESS,
        Err(error) => fail(name, error, subject, guard),
    }
}

#[inline(always)]
fn watched(
    name: &'static str,
    subject: impl FnOnce() -> Option<Blame>,
    body: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let call = if watch::is_on() { Some(WatchedCall::begin(name, subject)?) } else { None };
    let result = body();
    if let Some(call) = call {
        call.end();
    }
    result
}

pub fn anytime(name: &'static str, body: impl FnOnce() -> Result<()>) -> c_int {
    match contain(body) {
        Ok(()) => abi::SUCCESS,
        Err(error) => fail(name, error, || None, state::enter_from_any_thread()),
    }
}

pub fn tool(body: impl FnOnce() -> Result<(), ToolError>) -> c_int {
    contain(body).map_or_else(|ToolError(code)| code, |()| abi::SUCCESS)
}

#[inline(always)]
fn contain<E>(body: impl FnOnce() -> Result<(), E>) -> Result<(), E> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|_| panicked())
}

/// No handler may let the program go on: operations may still be posted on its buffers.
#[cold]
fn panicked() -> ! {
    let code = abi::ERROR_CLASSES[Class::Intern as usize];
    state::abort(
        code,
        "Convoy failed at the place shown above. If several threads call MPI at once, ask \
         MPI_Init_thread for MPI_THREAD_MULTIPLE; otherwise please report this",
    )
}

#[cold]
#[inline(never)]
fn fail(
    name: &str,
    error: Error,
    subject: impl FnOnce() -> Option<Blame>,
    guard: lock::Guard,
) -> c_int {
    let verdict = Verdict::of(name, error, state::running().and_then(|_| subject()));
    // The program's handler may throw or jump, so nothing that needs dropping is left.
    drop(guard);
    verdict.carry_out()
}
