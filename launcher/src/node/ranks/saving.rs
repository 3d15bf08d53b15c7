//! The ranks' part in a checkpoint, as their agent sees it.

use convoy_bootstrap::wire::{Reply, SaveOrder};

use super::LocalRanks;
use crate::node::outbox::encode_frame;
use crate::protocol::{Host, RankEvent, UpMessage};

impl LocalRanks {
    /// Notes that a connection is the one on which a rank takes orders.
    pub(super) fn admit_save_channel(
        &mut self,
        key: usize,
        rank: u32,
        reports: &mut Vec<UpMessage>,
    ) {
        if self.index_of(rank).is_some() {
            self.clients.connections[key].saves_rank = Some(rank);
            reports.push(UpMessage::Rank(rank, RankEvent::Savable));
        }
    }

    pub fn send_save_order(&mut self, order: SaveOrder) {
        let frame = encode_frame(&Reply::Save(order));
        for (_, client) in
            self.clients.connections.iter_mut().filter(|(_, it)| it.saves_rank.is_some())
        {
            client.channel.send(frame.clone());
        }
    }

    /// Stops the ranks, and reports all their output, so that none is part of the checkpoint.
    pub fn stop(&mut self, reports: &mut Vec<UpMessage>) {
        self.signal(libc::SIGSTOP);
        for process in &self.processes {
            process.wait_until_stopped();
            self.outputs.drain(process.rank, reports);
        }
    }

    pub fn continue_after_checkpoint(&mut self, host: &Host) {
        let may_bind = host.keeper.as_ref().is_some_and(|keeper| keeper.is_alone);
        self.send_save_order(SaveOrder::Continue { host_name: host.name.clone(), may_bind });
        self.signal(libc::SIGCONT);
    }
}
