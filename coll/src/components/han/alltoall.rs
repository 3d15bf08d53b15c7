//! Alltoall and Alltoallv, in which a rank gets one message from each host and not from each rank
//! (Kalé, Kumar and Varadarajan, "A Framework for Collective Personalized Communication", 2003).
//!
//! On each host, one *forwarder* collects the short blocks for a destination and sends them as one
//! message. It is the rank with the destination's local rank, modulo the size of its host, so all
//! ranks share the work. Long blocks gain nothing from that, and go straight to their destinations.

use convoy_core::Result;
use convoy_core::buffer::Buffer;
use convoy_core::coll::{Alltoall, Blocks, Call};
use zerocopy::IntoBytes;

use super::operation::Operation;
use crate::algorithms::alltoall;
use crate::parts::{InFlight, consecutive_blocks, pack, total_block_bytes, unpack};

/// The length of a block, as its receiver is told it. It is the greatest value for a long block.
type Length = u32;
const LONG: Length = Length::MAX;

/// The forwarders to and from this rank's host.
struct Forwarders<'a> {
    hosts: &'a [Vec<usize>],
    own_host: usize,
    local_rank: usize,
}

impl<'a> Forwarders<'a> {
    fn new(operation: &Operation<'a>) -> Self {
        let levels = operation.levels;
        let hosts = levels.ranks_by_host(operation.team);
        Self { hosts, own_host: levels.own_host_index(), local_rank: levels.local_rank() }
    }

    fn local_size(&self) -> usize {
        self.hosts[self.own_host].len()
    }

    /// Lists the destinations of a forwarder of this host. They begin at the next host, so that no
    /// host is everybody's first.
    fn destinations(&self, forwarder: usize) -> impl Iterator<Item = usize> {
        let (earlier, later) = self.hosts.split_at(self.own_host + 1);
        let step = self.local_size();
        later
            .iter()
            .chain(earlier)
            .flat_map(move |ranks| ranks.iter().copied().skip(forwarder).step_by(step))
    }

    /// Lists all ranks, forwarder by forwarder.
    fn all_destinations(&self) -> impl Iterator<Item = usize> {
        (0..self.local_size()).flat_map(|forwarder| self.destinations(forwarder))
    }

    /// Lists each host's forwarder for this rank, with the host's ranks.
    fn sources(&self) -> impl Iterator<Item = (usize, &'a [usize])> {
        let (earlier, later) = self.hosts.split_at(self.own_host);
        let local_rank = self.local_rank;
        later
            .iter()
            .chain(earlier)
            .rev()
            .map(move |ranks| (ranks[local_rank % ranks.len()], &ranks[..]))
    }
}

/// Whether [`uniform`] beats the algorithms that ignore hosts, for blocks of `each` bytes.
pub fn is_worth_forwarding(each: usize, ranks: usize, hosts: usize) -> bool {
    /// A rank holds up to four copies of its blocks.
    const MAX_BYTES: usize = 8 << 20;
    /// A link carries about this much in the time that a rank takes to send a message.
    const BYTES_PER_MESSAGE_TIME: usize = 4 << 10;
    // Bruck's algorithm sends one message a round, and each block in half of the rounds. Forwarding
    // sends each block once, but a message to every host.
    let (rounds, ranks_per_host) = (ranks.ilog2() as usize, ranks / hosts);
    let saved_per_host = each * ranks_per_host * ranks_per_host * rounds / 2;
    (1..=MAX_BYTES).contains(&(each * ranks))
        && (hosts <= 4 * rounds || saved_per_host >= BYTES_PER_MESSAGE_TIME)
}

/// All blocks are short, and have `each` bytes.
pub async fn uniform(operation: &Operation<'_>, send: &Blocks, receive: &Blocks, each: usize) {
    let (team, forwarders) = (operation.team, Forwarders::new(operation));
    let (senders, destinations) =
        (forwarders.local_size(), forwarders.destinations(forwarders.local_rank).count());
    let packed = operation.scratch(total_block_bytes(send, 0..team.size()));
    pack(&packed, send, forwarders.all_destinations());
    let to_forwarder = |rank| forwarders.destinations(rank).count() * total_block_bytes(send, 0..1);
    let collected = operation.scratch(senders * destinations * each);
    let local = Alltoall {
        send: Some(consecutive_blocks(&packed, (0..senders).map(to_forwarder))),
        receive: consecutive_blocks(&collected, (0..senders).map(|_| destinations * each)),
    };
    operation.before(Call::Alltoallv(local)).await;
    operation.end_steps_before().await;

    let forward = async {
        let (by_sender, messages) = (
            Blocks::Uniform { whole: collected, each },
            Buffer::scratch(senders * destinations * each)?,
        );
        let by_destination =
            (0..destinations).flat_map(|to| (0..senders).map(move |from| from * destinations + to));
        pack(&messages, &by_sender, by_destination);
        let arrivals = Buffer::scratch(team.size() * each)?;
        let into = consecutive_blocks(
            &arrivals,
            forwarders.sources().map(|(_, ranks)| ranks.len() * each),
        );
        let messages = Blocks::Uniform { whole: messages, each: senders * each };
        exchange(operation, &forwarders, &messages, &into).await?;
        unpack(
            &arrivals,
            receive,
            forwarders.sources().flat_map(|(_, ranks)| ranks.iter().copied()),
        );
        Ok(())
    };
    operation.record(team.clean_up_on_error(forward).await);
}

/// Blocks of up to `max_short` bytes are forwarded. A message begins with the [`Length`] of each
/// sender's block, and none is sent if all are empty. So a sparse exchange stays sparse.
pub async fn varying(operation: &Operation<'_>, send: &Blocks, receive: &Blocks, max_short: usize) {
    let (team, forwarders) = (operation.team, Forwarders::new(operation));
    let (senders, destinations) =
        (forwarders.local_size(), forwarders.destinations(forwarders.local_rank).count());
    let length = |rank| {
        Some(send.block(rank).len())
            .filter(|&len| len <= max_short)
            .map_or(LONG, |len| len as Length)
    };
    let own_lengths = Vec::from_iter(forwarders.all_destinations().map(length));
    let (sent_lengths, received_lengths) = (
        Buffer::small(size_of_val(&own_lengths[..])),
        Buffer::small(senders * destinations * size_of::<Length>()),
    );
    sent_lengths.write(0, own_lengths.as_bytes());
    let to_forwarder = |rank| forwarders.destinations(rank).count() * size_of::<Length>();
    let local = Alltoall {
        send: Some(consecutive_blocks(&sent_lengths, (0..senders).map(to_forwarder))),
        receive: consecutive_blocks(
            &received_lengths,
            (0..senders).map(|_| destinations * size_of::<Length>()),
        ),
    };
    operation.before(Call::Alltoallv(local)).await;
    let lengths = if operation.has_failed() {
        vec![0; senders * destinations]
    } else {
        received_lengths.decode()
    };
    let from_sender = |sender: usize| &lengths[sender * destinations..][..destinations];

    let packed = operation.scratch(short_bytes(&own_lengths));
    pack(&packed, send, forwarders.all_destinations().filter(|&rank| length(rank) != LONG));
    let to_forwarder =
        |rank| short_bytes(&Vec::from_iter(forwarders.destinations(rank).map(length)));
    let collected = operation.scratch(short_bytes(&lengths));
    let by_sender = consecutive_blocks(&collected, (0..senders).map(from_sender).map(short_bytes));
    let local = Alltoall {
        send: Some(consecutive_blocks(&packed, (0..senders).map(to_forwarder))),
        receive: by_sender.clone(),
    };
    operation.before(Call::Alltoallv(local)).await;
    operation.end_steps_before().await;

    let forward = async {
        team.check_revoked()?;
        let mut unsent = Vec::from_iter((0..senders).map(|sender| by_sender.block(sender)));
        let message = |to| {
            make_message(
                &Vec::from_iter((0..senders).map(|from| from_sender(from)[to])),
                &mut unsent,
            )
        };
        let messages = Blocks::Separate((0..destinations).map(message).collect::<Result<_>>()?);
        let room = |(_, ranks): (_, &[usize])| {
            let data: usize =
                ranks.iter().map(|&rank| receive.block(rank).len().min(max_short)).sum();
            let is_expected = total_block_bytes(receive, ranks.iter().copied()) > 0;
            Buffer::scratch(if is_expected { ranks.len() * size_of::<Length>() + data } else { 0 })
        };
        let arrivals = Blocks::Separate(forwarders.sources().map(room).collect::<Result<_>>()?);
        exchange(operation, &forwarders, &messages, &arrivals).await?;

        let mut long_receives = vec![Buffer::EMPTY; team.size()];
        for (index, (_, ranks)) in forwarders.sources().enumerate() {
            open_message(operation, &arrivals.block(index), ranks, receive, &mut long_receives);
        }
        let long_send = |rank| if length(rank) == LONG { send.block(rank) } else { Buffer::EMPTY };
        let send = Some(Blocks::Separate((0..team.size()).map(long_send).collect()));
        alltoall::linear(team, &Alltoall { send, receive: Blocks::Separate(long_receives.into()) })
            .await
    };
    operation.record(team.clean_up_on_error(forward).await);
}

fn short_bytes(lengths: &[Length]) -> usize {
    lengths.iter().filter(|&&len| len != LONG).map(|&len| len as usize).sum()
}

/// Packs the message for one destination. It takes each sender's block from the start of its
/// `unsent` data.
fn make_message(lengths: &[Length], unsent: &mut [Buffer]) -> Result<Buffer> {
    if lengths.iter().all(|&len| len == 0) {
        return Ok(Buffer::EMPTY);
    }
    let mut end = size_of_val(lengths);
    let message = Buffer::scratch(end + short_bytes(lengths))?;
    message.write(0, lengths.as_bytes());
    for (&len, unsent) in lengths.iter().zip(unsent) {
        let len = short_bytes(&[len]);
        message.slice(end..end + len).copy_from(unsent);
        (end, *unsent) = (end + len, unsent.slice(len..unsent.len()));
    }
    Ok(message)
}

/// Delivers the short blocks in a message from the host of `senders`, and lists the long ones that
/// are still to come.
fn open_message(
    operation: &Operation<'_>,
    message: &Buffer,
    senders: &[usize],
    receive: &Blocks,
    long_receives: &mut [Buffer],
) {
    let mut end = (senders.len() * size_of::<Length>()).min(message.len());
    for (len, &sender) in message.slice(0..end).decode::<Length>().into_iter().zip(senders) {
        let block = receive.block(sender);
        if len == LONG {
            long_receives[sender] = block;
            continue;
        }
        let start = end;
        end += len as usize;
        operation.team.check_block_length(sender, end - start, block.len());
        block.copy_from(&message.slice(start.min(message.len())..end.min(message.len())));
    }
}

/// Sends each of this rank's destinations its message, and receives one from each host. Empty
/// messages do not travel, and one may be shorter than its buffer.
async fn exchange(
    operation: &Operation<'_>,
    forwarders: &Forwarders<'_>,
    messages: &Blocks,
    into: &Blocks,
) -> Result<()> {
    let team = operation.team;
    team.check_revoked()?;
    let sources =
        forwarders.sources().enumerate().map(|(index, (from, _))| (from, into.block(index)));
    let receives = Vec::from_iter(
        sources
            .filter(|(_, into)| !into.is_empty())
            .map(|(from, into)| team.receive_at_most(&into, from)),
    );
    let destinations = forwarders
        .destinations(forwarders.local_rank)
        .enumerate()
        .map(|(index, to)| (to, messages.block(index)));
    let sends = destinations
        .filter(|(_, message)| !message.is_empty())
        .map(|(to, message)| team.send(&message, to));
    InFlight::post(sends).wait_all().await?;
    InFlight::post(receives.into_iter()).wait_all().await
}

#[cfg(test)]
mod tests {
    use super::is_worth_forwarding;

    #[test]
    fn forwarding_is_left_out_where_it_takes_much_memory_or_many_tiny_messages() {
        assert!(is_worth_forwarding(8, 16, 8));
        assert!(is_worth_forwarding(8, 128_000, 1000));
        assert!(!is_worth_forwarding(8, 2000, 1000));
        assert!(!is_worth_forwarding(2 << 10, 32 << 10, 256));
        assert!(!is_worth_forwarding(0, 16, 8));
    }
}
