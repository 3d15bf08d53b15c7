//! Each collective as steps inside the hosts, around one among their leaders.

use convoy_core::Result;
use convoy_core::buffer::Buffer;
use convoy_core::coll::{Allgather, Allreduce, Bcast, Blocks, Reduce, Root, Team};

use super::hosts::{Hosts, Teams};
use crate::algorithms::{allgather, allreduce, barrier, bcast, reduce};
use crate::parts::{Branching, Tree, Window, bytes_in, packed_in, rank_of};

/// Up to here the number of rounds counts for more than the bytes that each moves.
const SHORT: usize = 16 << 10;
/// From here on the leaders' links are the limit, so each should carry as little as it can.
const LONG: usize = 512 << 10;
/// What a rank of a host passes on while more arrives.
const SEGMENT: usize = 256 << 10;
/// A hop inside a host is cheap for the sender, so trees there are wide.
const WIDE: Branching = Branching::Knomial(4);

pub async fn barrier(team: &Team, hosts: &Hosts) -> Result<()> {
    let Teams { host, leader, across } = hosts.teams(team, 0);
    let tree = Tree::new(&host, leader, WIDE);
    barrier::fan_in(&host, &tree).await;
    if let Some(leaders) = across {
        barrier::recursive_doubling(&leaders).await?;
    }
    bcast::down(&host, &Buffer::EMPTY, &tree).await;
    Ok(())
}

pub async fn bcast(team: &Team, Bcast { data, root }: &Bcast, hosts: &Hosts) -> Result<()> {
    let Teams { host, leader, across } = hosts.teams(team, rank_of(*root));
    if let Some(leaders) = across {
        let branching = if data.len() < LONG { Branching::BINOMIAL } else { Branching::Binary };
        bcast::tree(&leaders, data, hosts.host_of(rank_of(*root)), branching, SEGMENT).await?;
    }
    spread(&host, data, leader).await
}

pub async fn reduce(team: &Team, call: &Reduce, hosts: &Hosts) -> Result<()> {
    let root = rank_of(call.root);
    let Teams { host, leader, across } = hosts.teams(team, root);
    let receive = match across {
        Some(_) if team.rank() != root => Buffer::scratch(call.send.len())?,
        _ => call.receive.clone(),
    };
    let mut step = Reduce { receive, root: Root::Rank(leader), ..call.clone() };
    collect(&host, &step).await?;
    let Some(leaders) = across else { return Ok(()) };
    (step.send, step.root) = (step.receive.clone(), Root::Rank(hosts.host_of(root)));
    collect(&leaders, &step).await
}

pub async fn allreduce(team: &Team, call: &Allreduce, hosts: &Hosts) -> Result<()> {
    let Teams { host, leader, across } = hosts.teams(team, 0);
    let Allreduce { send, receive, reducer } = call.clone();
    collect(&host, &Reduce { send, receive, reducer, root: Root::Rank(leader) }).await?;
    if let Some(leaders) = across {
        let step = Allreduce { send: call.receive.clone(), ..call.clone() };
        match step.send.len() {
            ..=SHORT => allreduce::recursive_doubling(&leaders, &step).await?,
            LONG.. if step.reducer.commutes() => allreduce::ring(&leaders, &step, SEGMENT).await?,
            _ => allreduce::rabenseifner(&leaders, &step).await?,
        }
    }
    spread(&host, &call.receive, leader).await
}

/// The blocks travel packed, host by host, and each rank then puts them in their places.
pub async fn allgather(team: &Team, call: &Allgather, hosts: &Hosts) -> Result<()> {
    let Teams { host, leader, across } = hosts.teams(team, 0);
    let (blocks, here) = (&call.receive, hosts.host_of(team.rank()));
    let len = bytes_in(blocks, 0..team.size());
    let in_place = match blocks {
        Blocks::Even { whole, .. } if hosts.keep_order => Some(whole.slice(0..len)),
        _ => None,
    };
    let packed = in_place.map_or_else(|| Buffer::scratch(len), Ok)?;
    if let Some(leaders) = across {
        let runs = (0..hosts.count()).scan(0, |end, number| {
            let start = std::mem::replace(end, *end + bytes_in(blocks, hosts.ranks_on(number)));
            Some(packed.slice(start..*end))
        });
        let receive = Blocks::Listed(runs.collect());
        let step = Allgather { send: receive.block(here), receive };
        let mut places = packed_in(&step.send, blocks, hosts.ranks_on(here)).map(|(_, it)| it);
        if let Some(own) = places.next() {
            host.keep(&call.send, &own);
        }
        Window::open(places.zip(1..).map(|(into, rank)| host.receive(&into, rank))).close().await;
        match len {
            ..LONG => allgather::bruck(&leaders, &step).await?,
            _ => allgather::ring(&leaders, &step).await?,
        }
    } else {
        host.send(&call.send, leader).await;
    }
    spread(&host, &packed, leader).await?;
    packed_in(&packed, blocks, hosts.all_ranks()).for_each(|(block, it)| block.copy_from(&it));
    Ok(())
}

async fn collect(team: &Team, call: &Reduce) -> Result<()> {
    if call.send.len() >= LONG && team.size() > 2 {
        reduce::rabenseifner(team, call).await
    } else {
        reduce::tree(team, call, Branching::BINOMIAL, SEGMENT).await
    }
}

async fn spread(host: &Team, data: &Buffer, leader: usize) -> Result<()> {
    let branching = if data.len() <= SHORT { WIDE } else { Branching::Binary };
    bcast::tree(host, data, leader, branching, SEGMENT).await
}
