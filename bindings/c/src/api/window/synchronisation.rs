//! Epochs on windows.

use std::sync::atomic::{Ordering, fence};

use convoy_runtime::osc::LockKind;

use crate::api::prelude::*;

/// Checks that a program asserts only what it may, and says whether it asserts the first of that.
fn asserts(assert: i32, allowed: &[i32]) -> Result<bool> {
    let unknown = allowed.iter().fold(assert, |rest, mode| rest & !mode);
    ensure!(
        unknown == 0,
        Assert,
        "the assertion {assert:#x} holds a mode that this function does not take"
    );
    Ok(assert & allowed[0] != 0)
}

/// Runs a step of an epoch. Programs wait for each other in loops of these.
#[inline(never)]
fn serving_others(step: impl Future<Output = Result<()>>) -> Result<()> {
    mpi().block_on(step)?;
    mpi().keep_company(true);
    Ok(())
}

#[inline(always)]
fn flush(win: &Win, rank: Option<usize>, local: bool) -> Result<()> {
    let Some(step) = win.core.flush(rank, local)? else {
        mpi().keep_company(false);
        return Ok(());
    };
    serving_others(step)
}

#[mpi]
fn win_fence(assert: i32, win: Win) -> Result<()> {
    let last = asserts(
        assert,
        &[abi::MODE_NOSUCCEED, abi::MODE_NOPRECEDE, abi::MODE_NOPUT, abi::MODE_NOSTORE],
    )?;
    serving_others(win.core.fence(last))
}

#[mpi]
fn win_post(group: Group, assert: i32, win: Win) -> Result<()> {
    win.core
        .post(&group.0, !asserts(assert, &[abi::MODE_NOCHECK, abi::MODE_NOPUT, abi::MODE_NOSTORE])?)
}

#[mpi]
fn win_start(group: Group, assert: i32, win: Win) -> Result<()> {
    mpi().block_on(win.core.start(&group.0, !asserts(assert, &[abi::MODE_NOCHECK])?))
}

#[mpi]
fn win_complete(win: Win) -> Result<()> {
    serving_others(win.core.complete())
}

#[mpi]
fn win_wait(win: Win) -> Result<()> {
    win.core.is_exposure_over()?;
    mpi().wait_until(|| win.core.is_exposure_over().unwrap_or(true));
    win.core.end_exposure();
    mpi().keep_company(false);
    Ok(())
}

#[mpi]
fn win_test(win: Win, flag: Out<bool>) -> Result<()> {
    win.core.is_exposure_over()?;
    let over = mpi().poll_unless(|| win.core.is_exposure_over().unwrap_or(true));
    if over {
        win.core.end_exposure();
        mpi().keep_company(false);
    }
    flag.set(over)
}

#[mpi]
fn win_lock(lock_type: i32, rank: i32, assert: i32, win: Win) -> Result<()> {
    let kind = match lock_type {
        abi::LOCK_SHARED => LockKind::Shared,
        abi::LOCK_EXCLUSIVE => LockKind::Exclusive,
        _ => bail!(Locktype, "{lock_type} is neither MPI_LOCK_SHARED nor MPI_LOCK_EXCLUSIVE"),
    };
    let checks = !asserts(assert, &[abi::MODE_NOCHECK])?;
    win.target(rank)?.map_or(Ok(()), |rank| mpi().block_on(win.core.lock(rank, kind, checks)))
}

#[mpi]
fn win_unlock(rank: i32, win: Win) -> Result<()> {
    win.target(rank)?.map_or(Ok(()), |rank| serving_others(win.core.unlock(rank)))
}

#[mpi]
fn win_lock_all(assert: i32, win: Win) -> Result<()> {
    mpi().block_on(win.core.lock_all(!asserts(assert, &[abi::MODE_NOCHECK])?))
}

#[mpi]
fn win_unlock_all(win: Win) -> Result<()> {
    serving_others(win.core.unlock_all())
}

#[mpi]
#[inline(always)]
fn win_flush(rank: i32, win: Win) -> Result<()> {
    let Some(rank) = win.target(rank)? else { return Ok(()) };
    flush(&win, Some(rank), false)
}

#[mpi]
fn win_flush_all(win: Win) -> Result<()> {
    flush(&win, None, false)
}

#[mpi]
fn win_flush_local(rank: i32, win: Win) -> Result<()> {
    win.target(rank)?.map_or(Ok(()), |rank| flush(&win, Some(rank), true))
}

#[mpi]
fn win_flush_local_all(win: Win) -> Result<()> {
    flush(&win, None, true)
}

#[mpi]
fn win_sync(_win: Win) -> Result<()> {
    fence(Ordering::SeqCst);
    serving_others(std::future::ready(Ok(())))
}
