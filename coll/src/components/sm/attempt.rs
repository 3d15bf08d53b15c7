//! What a call does on a board before it has a task.
//!
//! A short collective among ranks that are running is over in less time than making a task takes.
//! So the call goes as far as it can without a real wait, and [`steps`](super::steps) does the rest.

use convoy_core::buffer::Buffer;
use convoy_core::coll::{Call, Team};
use convoy_core::op::Reducer;

use super::board::{Board, Stage};
use super::steps::is_short;
use crate::parts::rank_of;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Headway {
    None,
    /// This rank has arrived, or has posted its input.
    Posted,
    Over,
}

#[inline]
pub fn attempt(team: &Team, board: &Board, call: &Call) -> Headway {
    let patience = board.patience(team.form());
    match call {
        Call::Barrier if board.arrive() || patience > 0 && board.all_arrive_soon(patience) => {
            Headway::Over
        }
        Call::Barrier => Headway::Posted,
        Call::Bcast(it) => bcast(team, board, &it.data, rank_of(it.root), patience),
        Call::Reduce(it) => {
            let out = (rank_of(it.root) == team.rank()).then_some(&it.receive);
            reduce(team, board, &it.send, out, &it.reducer, patience)
        }
        Call::Allreduce(it) => {
            reduce(team, board, &it.send, Some(&it.receive), &it.reducer, patience)
        }
        _ => Headway::None,
    }
}

#[inline(never)]
fn bcast(team: &Team, board: &Board, data: &Buffer, root: usize, patience: u32) -> Headway {
    let (len, is_root) = (data.len(), team.rank() == root);
    if !(1..=board.fragment).contains(&len) {
        return Headway::None;
    }
    if is_root && board.has_slot() {
        board.data(root, len).copy_from(data);
        board.post(Stage::Input, len);
    } else if !is_root && board.posts_soon(root, len, patience) {
        data.copy_from(&board.data(root, len));
    } else {
        return Headway::None;
    }
    board.leave_round();
    if is_root {
        board.prepare_slot(len);
    }
    Headway::Over
}

#[inline(never)]
fn reduce(
    team: &Team,
    board: &Board,
    send: &Buffer,
    out: Option<&Buffer>,
    reducer: &Reducer,
    patience: u32,
) -> Headway {
    let (me, len) = (team.rank(), send.len());
    if !(is_short(team, board, len) && board.has_slot()) {
        return Headway::None;
    }
    board.data(me, len).copy_from(send);
    board.post(Stage::Input, len);
    if let Some(out) = out {
        let (Some(kernel), Some(mine), Some(out)) = (reducer.kernel(), send.region(), out.region())
        else {
            return Headway::Posted;
        };
        if !board.other_ranks().all(|rank| board.posts_soon(rank, len, patience)) {
            return Headway::Posted;
        }
        assert_eq!(out.len(), len, "operands are equally long");
        let (mine, out) = (mine.cast::<u8>().as_ptr(), out.cast::<u8>().as_ptr());
        // Others have taken this rank's slot from its cache, so the original is nearer while it lasts.
        let intact = me < 2 || mine != out;
        let operand = |rank| if rank == me && intact { mine } else { board.address(rank) };
        for rank in 1..team.size() {
            // SAFETY: all are `len` bytes long, and `out` is an operand or apart from both.
            unsafe { kernel(if rank == 1 { operand(0) } else { out }, operand(rank), out, len) };
        }
        board.note_all_posted();
    }
    board.leave_round();
    Headway::Over
}
