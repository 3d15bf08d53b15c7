//! Each collective as rounds on a board. Even ranks whose lengths disagree take equally many.

use convoy_core::buffer::Buffer;
use convoy_core::coll::Team;
use convoy_core::op::Reducer;
use convoy_core::{Result, error};

use super::attempt::Headway;
use super::board::{Board, Stage};
use crate::parts::{Shares, combine, segments};

/// Up to this many bytes from all the ranks together, reading them all is cheaper than the second
/// wait that sharing the work would take.
const SHORT: usize = 8 << 10;

#[inline]
pub fn is_short(team: &Team, board: &Board, len: usize) -> bool {
    len <= board.fragment && len * team.size() <= SHORT
}

pub async fn barrier(board: &Board) -> Result<()> {
    if !board.arrive() {
        board.all_arrived().await;
    }
    Ok(())
}

/// The root copies each piece in once, and may run 8 pieces ahead of the slowest reader.
pub async fn bcast(team: &Team, board: &Board, data: &Buffer, root: usize) -> Result<()> {
    let is_root = team.rank() == root;
    let len = if is_root { data.len() } else { board.posted(root, Stage::Input).await };
    for bytes in segments(len, board.fragment, 1) {
        let slot = board.data(root, bytes.len());
        if is_root {
            board.claim().await;
            slot.copy_from(&data.slice(bytes));
            board.post(Stage::Input, len);
        } else {
            board.posted(root, Stage::Input).await;
            data.slice(bytes.start.min(data.len())..data.len()).copy_from(&slot);
        }
        board.leave_round();
    }
    if len > data.len() { Err(disagreement(root, len, data.len())) } else { Ok(()) }
}

/// Reduces to `root`, or with none to every rank, in the order of the ranks.
pub async fn reduce(
    team: &Team,
    board: &Board,
    send: &Buffer,
    receive: &Buffer,
    reducer: &Reducer,
    root: Option<usize>,
    headway: Headway,
) -> Result<()> {
    let (me, len) = (team.rank(), send.len());
    let out = root.is_none_or(|root| root == me).then_some(receive);
    if is_short(team, board, len) {
        if headway == Headway::None {
            board.claim().await;
            board.data(me, len).copy_from(send);
            board.post(Stage::Input, len);
        }
        let mut result = Ok(());
        if let Some(out) = out {
            let inputs = inputs(board, len).await;
            result = inputs.and_then(|()| fold(team, reducer, |rank| board.data(rank, len), out));
        }
        board.leave_round();
        return result;
    }
    for bytes in segments(len, board.fragment, reducer.unit()) {
        let out = out.map(|out| out.slice(bytes.clone()));
        let result = share_out(team, board, &send.slice(bytes), out, reducer, len).await;
        board.leave_round();
        result?;
    }
    Ok(())
}

/// One piece of a long vector, of which each rank reduces a share.
async fn share_out(
    team: &Team,
    board: &Board,
    send: &Buffer,
    out: Option<Buffer>,
    reducer: &Reducer,
    whole_len: usize,
) -> Result<()> {
    let (me, shares) = (team.rank(), Shares::new(send.len(), team.size(), reducer.unit()));
    let slot = |rank| board.data(rank, send.len());
    board.claim().await;
    for others in [0..me, me + 1..team.size()].map(|ranks| shares.bytes(ranks)) {
        slot(me).slice(others.clone()).copy_from(&send.slice(others));
    }
    board.post(Stage::Input, whole_len);
    inputs(board, whole_len).await?;
    let operand = |rank| shares.of(&if rank == me { send.clone() } else { slot(rank) }, me);
    fold(team, reducer, operand, &shares.of(&slot(me), me))?;
    board.post(Stage::Reduced, whole_len);
    if let Some(out) = out {
        for rank in (0..team.size()).map(|distance| team.ahead(distance)) {
            board.posted(rank, Stage::Reduced).await;
            shares.of(&out, rank).copy_from(&shares.of(&slot(rank), rank));
        }
    }
    Ok(())
}

/// Waits for every rank's input, each of which must be part of `len` bytes.
async fn inputs(board: &Board, len: usize) -> Result<()> {
    for rank in board.other_ranks() {
        let theirs = board.posted(rank, Stage::Input).await;
        if theirs != len {
            return Err(disagreement(rank, theirs, len));
        }
    }
    Ok(())
}

fn fold(
    team: &Team,
    reducer: &Reducer,
    operand: impl Fn(usize) -> Buffer,
    out: &Buffer,
) -> Result<()> {
    combine(reducer, &operand(0), &operand(1), out)?;
    (2..team.size()).try_for_each(|rank| combine(reducer, out, &operand(rank), out))
}

#[cold]
fn disagreement(rank: usize, theirs: usize, ours: usize) -> convoy_core::Error {
    error!(
        Truncate,
        "rank {rank} passed {theirs} bytes where this rank passed {ours}; the ranks of a collective \
         must pass counts and datatypes that agree"
    )
}
