//! Opening and closing epochs on windows, and flushes.

use std::sync::atomic::{Ordering, fence};

use convoy_core::osc::{LockKind, Pending, Targets};
use convoy_runtime::osc::{Conflicts, NextEpoch, PostOrder};

use super::target::progress_for_pollers;
use crate::api::prelude::*;

/// Checks that `assert` holds only the modes that the function takes (MPI 5.0, "Assertions").
fn check_assert(assert: i32, allowed: i32) -> Result<()> {
    ensure!(
        assert & !allowed == 0,
        Assert,
        "the assertion {assert:#x} holds a mode that this function does not take"
    );
    Ok(())
}

/// With `MPI_MODE_NOCHECK`, the program asserts that `MPI_Win_post` precedes `MPI_Win_start`.
fn post_order(assert: i32) -> PostOrder {
    if assert & abi::MODE_NOCHECK == 0 { PostOrder::Unknown } else { PostOrder::PostFirst }
}

/// With `MPI_MODE_NOCHECK`, the program asserts that no other process holds or requests a
/// conflicting lock.
fn conflicts(assert: i32) -> Result<Conflicts> {
    check_assert(assert, abi::MODE_NOCHECK)?;
    Ok(if assert == 0 { Conflicts::Possible } else { Conflicts::None })
}

/// Runs a synchronization call, and then polls once. Programs wait for each other in loops of these
/// calls, which must therefore make progress even when they need not wait.
#[inline(never)]
fn synchronize(mpi: Mpi, call: impl Future<Output = Result<()>>) -> Result<()> {
    mpi.block_on(call)?;
    mpi.progress_now();
    Ok(())
}

/// A flush of shared memory waits for nobody. It still fails once a member has, since the program
/// may be polling for a word that the dead rank would have written.
#[inline(always)]
fn finish_flush(mpi: Mpi, win: &Win, flush: Pending<'_>) -> Result<()> {
    match flush.unfinished() {
        Some(rest) => synchronize(mpi, rest),
        None => {
            progress_for_pollers(mpi);
            let has_seen_failure = mpi.engine().pml().failure_events() > 0;
            if has_seen_failure { out_of_line(|| win.core.comm().check()) } else { Ok(()) }
        }
    }
}

fn end_exposure(mpi: Mpi, win: &Win) -> Result<()> {
    let ended = mpi.block_on(win.core.end_exposure());
    progress_for_pollers(mpi);
    ended
}

#[mpi]
fn win_fence(mpi: Mpi, assert: i32, win: Win) -> Result<()> {
    check_assert(
        assert,
        abi::MODE_NOSUCCEED | abi::MODE_NOPRECEDE | abi::MODE_NOPUT | abi::MODE_NOSTORE,
    )?;
    let may_follow = assert & abi::MODE_NOSUCCEED == 0;
    synchronize(
        mpi,
        win.core.fence(if may_follow { NextEpoch::MayFollow } else { NextEpoch::None }),
    )
}

#[mpi]
fn win_post(group: Group, assert: i32, win: Win) -> Result<()> {
    check_assert(assert, abi::MODE_NOCHECK | abi::MODE_NOPUT | abi::MODE_NOSTORE)?;
    win.core.post(&group.0, post_order(assert))
}

#[mpi]
fn win_start(mpi: Mpi, group: Group, assert: i32, win: Win) -> Result<()> {
    check_assert(assert, abi::MODE_NOCHECK)?;
    mpi.block_on(win.core.start(&group.0, post_order(assert)))
}

#[mpi]
fn win_complete(mpi: Mpi, win: Win) -> Result<()> {
    synchronize(mpi, win.core.complete())
}

#[mpi]
fn win_wait(mpi: Mpi, win: Win) -> Result<()> {
    win.core.check_exposed()?;
    end_exposure(mpi, &win)
}

#[mpi]
fn win_test(mpi: Mpi, win: Win, flag: Out<bool>) -> Result<()> {
    win.core.check_exposed()?;
    let is_over = mpi.test_with_progress(|| win.core.is_exposure_over());
    flag.set(is_over)?;
    if is_over { end_exposure(mpi, &win) } else { Ok(()) }
}

#[mpi]
fn win_lock(mpi: Mpi, lock_type: i32, rank: i32, assert: i32, win: Win) -> Result<()> {
    let kind = match lock_type {
        abi::LOCK_SHARED => LockKind::Shared,
        abi::LOCK_EXCLUSIVE => LockKind::Exclusive,
        _ => bail!(Locktype, "{lock_type} is neither MPI_LOCK_SHARED nor MPI_LOCK_EXCLUSIVE"),
    };
    let conflicts = conflicts(assert)?;
    let Some(rank) = win.checked_peer_rank(rank)? else { return Ok(()) };
    mpi.block_on(win.core.lock(rank, kind, conflicts))
}

#[mpi]
fn win_unlock(mpi: Mpi, rank: i32, win: Win) -> Result<()> {
    let Some(rank) = win.checked_peer_rank(rank)? else { return Ok(()) };
    synchronize(mpi, win.core.unlock(rank))
}

#[mpi]
fn win_lock_all(mpi: Mpi, assert: i32, win: Win) -> Result<()> {
    mpi.block_on(win.core.lock_all(conflicts(assert)?))
}

#[mpi]
fn win_unlock_all(mpi: Mpi, win: Win) -> Result<()> {
    synchronize(mpi, win.core.unlock_all())
}

#[mpi]
#[inline(always)]
fn win_flush(mpi: Mpi, rank: i32, win: Win) -> Result<()> {
    let Some(rank) = win.checked_peer_rank(rank)? else { return Ok(()) };
    finish_flush(mpi, &win, win.core.flush(Targets::One(rank))?)
}

#[mpi]
fn win_flush_all(mpi: Mpi, win: Win) -> Result<()> {
    finish_flush(mpi, &win, win.core.flush(Targets::All)?)
}

#[mpi]
fn win_flush_local(mpi: Mpi, rank: i32, win: Win) -> Result<()> {
    let Some(rank) = win.checked_peer_rank(rank)? else { return Ok(()) };
    finish_flush(mpi, &win, win.core.flush_local(Targets::One(rank))?)
}

#[mpi]
fn win_flush_local_all(mpi: Mpi, win: Win) -> Result<()> {
    finish_flush(mpi, &win, win.core.flush_local(Targets::All)?)
}

#[mpi]
fn win_sync(mpi: Mpi, _win: Win) -> Result<()> {
    fence(Ordering::SeqCst);
    mpi.progress_now();
    Ok(())
}
