//! The collectives that gather or scatter a block for each rank. Between the hosts, the blocks
//! travel packed, host by host.

use convoy_core::buffer::Buffer;
use convoy_core::coll::{Allgather, Bcast, Blocks, Call, Gather, Root, Scatter};

use super::operation::Operation;
use crate::parts::{consecutive_blocks, pack, total_block_bytes, unpack};

/// All of a call's blocks, packed host by host.
struct Packed<'a> {
    bytes: Buffer,
    blocks: &'a Blocks,
    hosts: &'a [Vec<usize>],
}

impl<'a> Packed<'a> {
    /// Uses the call's own buffer if that has this layout, and otherwise scratch memory.
    fn new(operation: &Operation<'a>, blocks: &'a Blocks) -> Self {
        let len = total_block_bytes(blocks, 0..operation.team.size());
        let bytes = match blocks {
            Blocks::Uniform { whole, .. } if operation.levels.is_block_mapped() => {
                whole.slice(0..len)
            }
            _ => operation.scratch(len),
        };
        Self { bytes, blocks, hosts: operation.levels.ranks_by_host(operation.team) }
    }

    fn by_host(&self) -> Blocks {
        let len = |ranks: &Vec<usize>| total_block_bytes(self.blocks, ranks.iter().copied());
        consecutive_blocks(&self.bytes, self.hosts.iter().map(len))
    }

    fn ranks(&self) -> impl Iterator<Item = usize> {
        self.hosts.iter().flatten().copied()
    }
}

pub async fn allgather(operation: &Operation<'_>, Allgather { send, receive }: &Allgather) {
    let (packed, root) = (Packed::new(operation, receive), operation.local_root);
    let (by_host, host) = (packed.by_host(), operation.levels.own_host_index());
    let local_lengths = packed.hosts[host].iter().map(|&rank| receive.block(rank).len());
    let local_blocks = consecutive_blocks(&by_host.block(host), local_lengths);
    operation
        .before(Call::Gatherv(Gather { send: send.clone(), receive: local_blocks, root }))
        .await;
    operation.end_steps_before().await;
    let among_leaders = || Allgather { send: by_host.block(host), receive: by_host.clone() };
    operation.between_hosts(|| Call::Allgatherv(among_leaders())).await;
    operation.after(Call::Bcast(Bcast { data: packed.bytes.clone(), root })).await;
    if !operation.has_failed() {
        unpack(&packed.bytes, receive, packed.ranks());
    }
}

/// Lets `run` receive blocks of `each` bytes. A program's receive count may be larger than what is
/// sent, and the blocks then arrive in scratch memory.
pub async fn receive_with_stride(
    operation: &Operation<'_>,
    receive: &Blocks,
    each: usize,
    run: impl AsyncFnOnce(&Blocks),
) {
    let team = operation.team;
    if total_block_bytes(receive, 0..1) == each {
        return run(receive).await;
    }
    let arrivals = Blocks::Uniform { whole: operation.scratch(each * team.size()), each };
    run(&arrivals).await;
    for rank in (0..team.size()).filter(|_| !operation.has_failed()) {
        receive.block(rank).copy_from(&arrivals.block(rank));
        team.check_block_length(rank, each, receive.block(rank).len());
    }
}

/// Returns blocks of `each` bytes with the data of `send`, padded with zeros if that is shorter.
fn with_stride(operation: &Operation<'_>, send: &Blocks, each: usize) -> Blocks {
    let (team, len) = (operation.team, total_block_bytes(send, 0..1));
    if len == each {
        return send.clone();
    }
    team.check_block_length(team.rank(), len, each);
    let padded = Blocks::Uniform { whole: operation.scratch(each * team.size()), each };
    let zeros = vec![0; each];
    for rank in (0..team.size()).filter(|_| !operation.has_failed()) {
        padded.block(rank).write(0, &zeros);
        padded.block(rank).copy_from(&send.block(rank));
    }
    padded
}

/// `each` is the length of a block.
pub async fn gather(operation: &Operation<'_>, call: &Gather, each: usize) {
    if call.root != Root::Rank(operation.team.rank()) {
        return gather_with_stride(operation, call, each).await;
    }
    let into = async |into: &Blocks| {
        gather_with_stride(operation, &Gather { receive: into.clone(), ..call.clone() }, each).await
    };
    receive_with_stride(operation, &call.receive, each, into).await
}

async fn gather_with_stride(operation: &Operation<'_>, call: &Gather, each: usize) {
    let at_root = (call.root == Root::Rank(operation.team.rank()))
        .then(|| Packed::new(operation, &call.receive));
    let (by_host, of_this_host) = host_blocks(operation, at_root.as_ref(), each);
    let receive = Blocks::Uniform { whole: of_this_host.clone(), each };
    let local = Gather { send: call.send.clone(), receive, root: operation.local_root };
    operation.before(Call::Gather(local)).await;
    operation.end_steps_before().await;
    let among_leaders = || {
        let call = |receive| Gather { send: of_this_host, receive, root: operation.root_host };
        match uniform_host_blocks(operation, at_root.as_ref(), each) {
            Some(uniform) => Call::Gather(call(uniform)),
            None => Call::Gatherv(call(by_host)),
        }
    };
    operation.between_hosts(among_leaders).await;
    if let Some(packed) = at_root.filter(|_| !operation.has_failed()) {
        unpack(&packed.bytes, &call.receive, packed.ranks());
    }
}

/// `each` is the length of a block.
pub async fn scatter(operation: &Operation<'_>, call: &Scatter, each: usize) {
    operation.end_steps_before().await;
    let all = (call.root == Root::Rank(operation.team.rank()))
        .then(|| with_stride(operation, &call.send, each));
    let at_root = all.as_ref().map(|all| Packed::new(operation, all));
    if let Some(packed) = &at_root {
        pack(&packed.bytes, packed.blocks, packed.ranks());
    }
    let (by_host, of_this_host) = host_blocks(operation, at_root.as_ref(), each);
    let among_leaders = || {
        let call =
            |send| Scatter { send, receive: of_this_host.clone(), root: operation.root_host };
        match uniform_host_blocks(operation, at_root.as_ref(), each) {
            Some(uniform) => Call::Scatter(call(uniform)),
            None => Call::Scatterv(call(by_host)),
        }
    };
    operation.between_hosts(among_leaders).await;
    // In place, the root's block is part of a send buffer, which must not be written.
    let is_in_place =
        at_root.is_some() && call.receive.aliases(&call.send.block(operation.team.rank()));
    let send = Blocks::Uniform { whole: of_this_host, each };
    let receive =
        if is_in_place { send.block(operation.levels.local_rank()) } else { call.receive.clone() };
    operation.after(Call::Scatter(Scatter { send, receive, root: operation.local_root })).await;
}

/// Returns the blocks of each host at the root, and those of this host at its leader.
fn host_blocks(
    operation: &Operation<'_>,
    at_root: Option<&Packed<'_>>,
    each: usize,
) -> (Blocks, Buffer) {
    match at_root.map(Packed::by_host) {
        Some(by_host) => (by_host.clone(), by_host.block(operation.levels.own_host_index())),
        None if operation.is_leader() => {
            (Blocks::NONE, operation.scratch(each * operation.levels.local_size()))
        }
        None => (Blocks::NONE, Buffer::EMPTY),
    }
}

/// Returns the hosts' blocks at the root, if all hosts have as many ranks. Only then can the leaders
/// use a tree.
fn uniform_host_blocks(
    operation: &Operation<'_>,
    at_root: Option<&Packed<'_>>,
    each: usize,
) -> Option<Blocks> {
    let local_size = operation.levels.local_size();
    let hosts = operation.levels.ranks_by_host(operation.team);
    hosts.iter().all(|ranks| ranks.len() == local_size).then(|| match at_root {
        Some(packed) => Blocks::Uniform { whole: packed.bytes.clone(), each: each * local_size },
        None => Blocks::NONE,
    })
}
