//! Prefix reductions. An exclusive one leaves the receive buffer of rank 0 alone.
//!
//! In the costs, p is the number of ranks.

use convoy_core::Result;
use convoy_core::buffer::Buffer;
use convoy_core::coll::{Allreduce, Team};
use convoy_core::op::Reducer;

use crate::parts::{powers_of_two_below, receive_and_reduce, reduce_while_sending};

/// Passes the result along a chain, in p − 1 rounds of one message each.
pub async fn linear(team: &Team, Allreduce { send, receive, reducer }: &Allreduce) -> Result<()> {
    match team.rank().checked_sub(1) {
        Some(previous) => receive_and_reduce(team, previous, send, receive, reducer).await?,
        None => receive.copy_from(send),
    }
    if let Some(next) = higher_rank(team, 1) {
        team.send(receive, next).await?;
    }
    Ok(())
}

/// Takes ⌈log₂ p⌉ rounds (Hillis and Steele, 1986).
pub async fn recursive_doubling(team: &Team, call: &Allreduce) -> Result<()> {
    scan_by_doubling(team, 0, &call.send, &call.receive, &call.reducer).await
}

/// Works as [`linear`] does, but each rank keeps the result from before its own data.
pub async fn exclusive_linear(team: &Team, call: &Allreduce) -> Result<()> {
    let Allreduce { send, receive, reducer } = call;
    match (team.rank().checked_sub(1), higher_rank(team, 1)) {
        (None, None) => {}
        (None, Some(next)) => team.send(send, next).await?,
        (Some(previous), None) => team.receive(receive, previous).await?,
        (Some(previous), Some(next)) => {
            let inclusive = send.duplicate_beside()?;
            team.receive(receive, previous).await?;
            reducer.combine(receive, &inclusive, &inclusive)?;
            team.send(&inclusive, next).await?;
        }
    }
    Ok(())
}

/// Each rank sends its data to the next, and then all but rank 0 scan what they received.
pub async fn exclusive_recursive_doubling(team: &Team, call: &Allreduce) -> Result<()> {
    let Allreduce { send, receive, reducer } = call;
    let sent = match higher_rank(team, 1) {
        Some(next) if send.aliases(receive) => Some(team.send(&send.duplicate_beside()?, next)),
        next => next.map(|next| team.send(send, next)),
    };
    if let Some(previous) = team.rank().checked_sub(1) {
        team.receive(receive, previous).await?;
        scan_by_doubling(team, 1, receive, receive, reducer).await?;
    }
    if let Some(sent) = sent {
        sent.await?;
    }
    Ok(())
}

/// Scans among the ranks from `first` on. After round k, `out` covers the last 2ᵏ of them.
async fn scan_by_doubling(
    team: &Team,
    first: usize,
    send: &Buffer,
    out: &Buffer,
    reducer: &Reducer,
) -> Result<()> {
    let mut mine = send;
    for distance in powers_of_two_below(team.size() - first) {
        let sent = higher_rank(team, distance).map(|to| team.send(mine, to));
        let from = team.rank().checked_sub(distance).filter(|&from| from >= first);
        match (sent, from) {
            (Some(sent), Some(from)) => {
                reduce_while_sending(team, sent, from, mine, out, reducer).await?;
            }
            (None, Some(from)) => receive_and_reduce(team, from, mine, out, reducer).await?,
            (Some(sent), None) => sent.await?,
            (None, None) => {}
        }
        mine = if from.is_some() { out } else { mine };
    }
    out.copy_from(mine);
    Ok(())
}

/// Returns this rank plus `distance`, if there is such a rank.
fn higher_rank(team: &Team, distance: usize) -> Option<usize> {
    Some(team.rank() + distance).filter(|&rank| rank < team.size())
}
