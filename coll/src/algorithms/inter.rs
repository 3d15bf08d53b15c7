//! Collectives between the two groups of an intercommunicator (MPI 5.0, section 6.2.2). A rank that
//! is passed to a send or a receive of the [`Team`] is in the remote group, and `team.size()` is
//! that group's size. Rank 0 of each group is its leader. `Root::Me` is `MPI_ROOT`, and
//! `Root::Other` is `MPI_PROC_NULL`.

use convoy_core::buffer::Buffer;
use convoy_core::coll::{
    Allgather, Allreduce, Alltoall, Bcast, Blocks, Gather, Reduce, ReduceScatter, Root, Scatter,
    Team,
};
use convoy_core::op::Reducer;
use convoy_core::{Result, bail};

use super::{barrier, bcast, reduce, reduce_scatter, scatter};
use crate::parts::{Branching, InFlight, Tree};

pub async fn barrier(team: &Team) -> Result<()> {
    let local = team.local();
    let tree = Tree::new(&local, 0, Branching::BINOMIAL);
    barrier::fan_in(&local, &tree).await?;
    if team.rank() == 0 {
        team.exchange_empty(0, 0).await?;
    }
    bcast::down_tree(&local, &Buffer::EMPTY, &tree).await
}

pub async fn bcast(team: &Team, Bcast { data, root }: &Bcast) -> Result<()> {
    match *root {
        Root::Me => team.send(data, 0).await?,
        Root::Other => {}
        Root::Rank(root) => {
            if team.rank() == 0 {
                team.receive(data, root).await?;
            }
            bcast::binomial(&team.local(), data, 0).await?;
        }
    }
    Ok(())
}

pub async fn gather(team: &Team, Gather { send, receive, root }: &Gather) -> Result<()> {
    match *root {
        Root::Me => {
            let receives = (0..team.size()).map(|rank| team.receive(&receive.block(rank), rank));
            InFlight::post(receives).wait_all().await?;
        }
        Root::Other => {}
        Root::Rank(root) => team.send(send, root).await?,
    }
    Ok(())
}

pub async fn scatter(team: &Team, Scatter { send, receive, root }: &Scatter) -> Result<()> {
    match *root {
        Root::Me => {
            let sends = (0..team.size()).map(|rank| team.send(&send.block(rank), rank));
            InFlight::post(sends).wait_all().await?;
        }
        Root::Other => {}
        Root::Rank(root) => team.receive(receive, root).await?,
    }
    Ok(())
}

pub async fn allgather(team: &Team, Allgather { send, receive }: &Allgather) -> Result<()> {
    exchange(team, |_| send.clone(), receive).await
}

pub async fn alltoall(team: &Team, Alltoall { send, receive }: &Alltoall) -> Result<()> {
    let Some(send) = send else {
        bail!(Buffer, "MPI_IN_PLACE has no meaning on an intercommunicator; pass a send buffer");
    };
    exchange(team, |rank| send.block(rank), receive).await
}

pub async fn reduce(team: &Team, Reduce { send, receive, reducer, root }: &Reduce) -> Result<()> {
    match *root {
        Root::Me => team.receive(receive, 0).await?,
        Root::Other => {}
        Root::Rank(root) => {
            let ours = reduce::to_rank_zero(&team.local(), send, reducer).await?;
            if team.rank() == 0 {
                team.send(&ours, root).await?;
            }
        }
    }
    Ok(())
}

pub async fn allreduce(team: &Team, call: &Allreduce) -> Result<()> {
    swap_reductions(team, &call.send, &call.receive, &call.reducer).await?;
    bcast::binomial(&team.local(), &call.receive, 0).await
}

pub async fn reduce_scatter(team: &Team, call: &ReduceScatter) -> Result<()> {
    let theirs = call.send.scratch_beside(if team.rank() == 0 { call.send.len() } else { 0 })?;
    swap_reductions(team, &call.send, &theirs, &call.reducer).await?;
    let part = |rank| reduce_scatter::part_for_rank(call, &theirs, rank);
    scatter::scatter_blocks(&team.local(), part, &call.receive, 0).await
}

/// Gives rank 0 of each group the reduction of the other group's data.
async fn swap_reductions(
    team: &Team,
    send: &Buffer,
    theirs: &Buffer,
    reducer: &Reducer,
) -> Result<()> {
    let ours = reduce::to_rank_zero(&team.local(), send, reducer).await?;
    if team.rank() == 0 {
        team.exchange(&ours, 0, theirs, 0).await?;
    }
    Ok(())
}

/// Both groups step around a ring of the larger one's size, so that each send is posted in the same
/// step as its receive.
async fn exchange(team: &Team, data: impl Fn(usize) -> Buffer, receive: &Blocks) -> Result<()> {
    let ring = team.size().max(team.comm().size());
    let remote_rank_at = |position: usize| Some(position % ring).filter(|&rank| rank < team.size());
    let transfers = (0..ring).flat_map(|distance| {
        let sent = remote_rank_at(team.rank() + distance).map(|to| team.send(&data(to), to));
        let from = remote_rank_at(team.rank() + ring - distance);
        sent.into_iter().chain(from.map(|from| team.receive(&receive.block(from), from)))
    });
    InFlight::post(transfers).wait_all().await
}
