//! Serves the requests of this host's ranks: joining the job, the modex, and the reports that go
//! on to mpiexec.
//!
//! `index` is a rank's position among those of this host, and `key` identifies its connection.

use std::time::{Duration, Instant};

use bytes::Bytes;
use convoy_bootstrap::wire::{self, DpmResult, Reply, Request, Welcome};
use convoy_core::ft::Notice;

use super::LocalRanks;
use crate::node::channel::Channel;
use crate::node::outbox::encode_frame;
use crate::node::process::MpiProcess;
use crate::node::version3::{self, FullModex};
use crate::protocol::{EntryKey, RankEvent, Requester, UpMessage};

/// How long a wrapper has to pass on the exit status of an MPI process that died.
const WRAPPER_GRACE: Duration = Duration::from_secs(2);
/// The time is shorter in a fault-tolerant job, whose other ranks wait to hear of the death.
const SHORT_WRAPPER_GRACE: Duration = Duration::from_millis(300);

impl LocalRanks {
    pub fn send_to_all(&mut self, reply: &Reply) {
        // A rank that is held expects nothing but its welcome.
        if self.held_welcomes.is_none() {
            self.send(0..self.processes.len(), reply);
        }
    }

    pub fn notify(&mut self, notice: Notice) {
        match &notice {
            Notice::Failed { .. } => self.failures.push(notice.clone()),
            Notice::Revoked(revocation) => _ = self.revoked.insert(revocation.comm),
        }
        self.send_to_all(&Reply::Notice(notice));
    }

    fn send(&mut self, indices: impl IntoIterator<Item = usize>, reply: &Reply) {
        let mut current = None;
        for index in indices {
            let MpiProcess::Joined(key) = self.processes[index].mpi_process else { continue };
            let encoded = match self.clients.is_version3(key) {
                true => version3::encode(reply, &self.host_names),
                false => Some(current.get_or_insert_with(|| encode_frame(reply)).clone()),
            };
            if let Some(encoded) = encoded {
                self.clients.connections[key].channel.send(encoded);
            }
        }
    }

    /// Caches a modex entry, and sends it to the ranks that wait for it.
    pub fn store_entry(&mut self, key: EntryKey, entry: Bytes) {
        let waiting = self.modex.insert(key, entry.clone());
        self.send(waiting, &Reply::Entry { rank: key.rank, entry: entry.into() });
        self.advance_full_modex();
    }

    pub fn complete_round(&mut self, round: u32, reports: &mut Vec<UpMessage>) {
        let mut waiting = self.modex.complete_round(round);
        self.send(waiting.iter().copied(), &Reply::Fenced);
        // A rank that speaks protocol version 3 goes on waiting until it has every entry of the
        // round.
        waiting.retain(|&index| match self.processes[index].mpi_process {
            MpiProcess::Joined(key) => self.clients.is_version3(key),
            _ => false,
        });
        if let Some(&first) = waiting.first() {
            let full_modex = FullModex::new(waiting, round, self.welcome.hosts.size());
            let get = |key| UpMessage::Rank(self.processes[first].rank, RankEvent::Get(key));
            reports.extend(full_modex.missing(&self.modex).map(get));
            self.full_modex = Some(full_modex);
            self.advance_full_modex();
        }
    }

    fn advance_full_modex(&mut self) {
        let Some(full_modex) = &mut self.full_modex else { return };
        let Some(entries) = full_modex.poll(&self.modex) else { return };
        for &index in &full_modex.waiting {
            if let MpiProcess::Joined(key) = self.processes[index].mpi_process {
                self.clients.connections[key].channel.send(entries.clone());
            }
        }
        self.full_modex = None;
    }

    pub fn send_dpm_reply(&mut self, to: Requester, answer: DpmResult) {
        let mut clients = self.clients.connections.iter_mut().map(|(_, client)| client);
        if to.host == self.last_requester.host
            && let Some(client) = clients.find(|client| client.request_id == Some(to.request_id))
        {
            client.channel.send(encode_frame(&Reply::Dpm(answer)));
        }
    }

    /// Handles every request that has arrived on a connection.
    pub fn serve(&mut self, key: usize, reports: &mut Vec<UpMessage>) {
        while self.clients.connections.contains(key) {
            let is_version3 = self.clients.is_version3(key);
            let client = &mut self.clients.connections[key];
            let receive = if is_version3 { version3::receive } else { Channel::receive };
            match (receive(&mut client.channel), client.local_index) {
                (Ok(None), _) => return,
                (Ok(Some(Request::Join { version, rank })), None) => {
                    self.handle_join(key, version, rank, reports)
                }
                (Ok(Some(Request::Dpm(request))), None) => {
                    self.last_requester.request_id += 1;
                    client.request_id = Some(self.last_requester.request_id);
                    reports.push(UpMessage::Dpm(self.last_requester, request));
                }
                (Ok(Some(Request::Savable { rank })), None) => {
                    self.admit_save_channel(key, rank, reports)
                }
                (Ok(Some(Request::Stepped { attempt, result })), None) => {
                    let event = RankEvent::Stepped { attempt, result };
                    reports.extend(client.saves_rank.map(|rank| UpMessage::Rank(rank, event)));
                }
                (Ok(Some(request)), Some(index)) => {
                    self.handle_request(key, index, request, reports)
                }
                _ => self.close_connection(key),
            }
        }
    }

    pub(super) fn drain_requests(&mut self, index: usize, reports: &mut Vec<UpMessage>) {
        if let MpiProcess::Joined(key) = self.processes[index].mpi_process {
            self.serve(key, reports);
        }
    }

    fn handle_join(&mut self, key: usize, version: u32, rank: u32, reports: &mut Vec<UpMessage>) {
        match self.check_join(version, rank, reports) {
            Err(reason) => {
                self.clients.connections[key].channel.send(encode_frame(&Reply::Refused(reason)))
            }
            Ok(index) => {
                self.modex.cancel_requests(index);
                let process = &mut self.processes[index];
                // Programs that a script runs one after another must not take each other's
                // messages.
                let id = self.welcome.id.wrapping_add(process.join_count);
                // The parents wait only for the first program that runs as this rank.
                let parent_port =
                    self.welcome.parent_port.clone().filter(|_| process.join_count == 0);
                process.join_count += 1;
                (process.mpi_process, process.is_idle) = (MpiProcess::Joined(key), false);
                self.clients.note_join(key, index, version);
                let app_number = process.app_number;
                if let Some(pid) = self.clients.connections[key].channel.peer_pid() {
                    self.note_mpi_pid(index, pid, reports);
                }
                reports.push(UpMessage::Rank(rank, RankEvent::Joined { version }));
                let welcome = Welcome { id, app_number, parent_port, ..self.welcome.clone() };
                match &mut self.held_welcomes {
                    Some(held) => held.push((index, welcome)),
                    None => self.send_welcome(index, welcome),
                }
            }
        }
    }

    fn send_welcome(&mut self, index: usize, welcome: Welcome) {
        self.send([index], &Reply::Welcome(welcome));
        for notice in self.failures.clone() {
            self.send([index], &Reply::Notice(notice));
        }
    }

    pub fn release(&mut self) {
        for (index, welcome) in self.held_welcomes.take().unwrap_or_default() {
            self.send_welcome(index, welcome);
        }
    }

    fn check_join(
        &mut self,
        version: u32,
        rank: u32,
        reports: &mut Vec<UpMessage>,
    ) -> Result<usize, String> {
        if version != wire::VERSION && version != version3::VERSION {
            return Err(format!(
                "this program's MPI library speaks protocol {version}, and mpiexec speaks {}: \
                 use the mpiexec that was installed with the library",
                wire::VERSION
            ));
        }
        let index = self.index_of(rank).filter(|&index| self.processes[index].running);
        let index =
            index.ok_or_else(|| format!("the job has no running rank {rank} on this host"))?;
        let has_parents =
            self.welcome.parent_port.is_some() && self.processes[index].join_count == 0;
        if version == version3::VERSION && has_parents {
            return Err(version3::CANNOT_BE_SPAWNED.into());
        }
        if version == version3::VERSION
            && (self.welcome.is_fault_tolerant || self.welcome.is_savable)
        {
            return Err(version3::CANNOT_TOLERATE_FAILURES.into());
        }
        self.drain_requests(index, reports);
        match self.processes[index].mpi_process {
            MpiProcess::Absent => Ok(index),
            MpiProcess::Lost(_) => {
                Err(format!("an earlier program ran as rank {rank} and did not call MPI_Finalize"))
            }
            MpiProcess::Joined(_) => Err(format!(
                "another process has already called MPI_Init as rank {rank}: to run this one as a job \
                 of its own, start it with mpiexec or unset {}",
                wire::AGENT_VARIABLE
            )),
        }
    }

    fn handle_request(
        &mut self,
        key: usize,
        index: usize,
        request: Request,
        reports: &mut Vec<UpMessage>,
    ) {
        let process = &mut self.processes[index];
        let (rank, is_joined) = (process.rank, process.mpi_process == MpiProcess::Joined(key));
        let event = match request {
            // Once the ranks are being ended, their warnings about lost peers are only noise.
            Request::Warn { .. } if self.ending => return,
            // The rank waits to be killed, and has no use for the rest of its grace period.
            Request::Abort { .. } if self.ending => return process.signal(libc::SIGKILL),
            Request::Warn { topic, message } => {
                return reports.push(UpMessage::Warn { topic, message });
            }
            Request::Abort { status, message } => {
                self.outputs.drain(process.rank, reports);
                RankEvent::Aborted { status, message }
            }
            Request::Put(entry) if is_joined && entry.len() <= wire::MAX_ENTRY => {
                let (round, entry) = (self.modex.begin_round(index), Bytes::from(entry));
                self.store_entry(EntryKey { round, rank }, entry.clone());
                reports.push(UpMessage::Rank(rank, RankEvent::Put { round, entry }));
                if self.clients.is_version3(key) {
                    self.handle_request(key, index, Request::Fence, reports);
                }
                return;
            }
            Request::Fence if is_joined => {
                let finished = self.modex.enter_fence(index);
                self.send(finished, &Reply::Fenced);
                RankEvent::Fence
            }
            Request::Get { rank } if is_joined => match self.modex.get(index, rank) {
                Ok(entry) => {
                    return self.send([index], &Reply::Entry { rank, entry: entry.into() });
                }
                Err(key) => RankEvent::Get(key),
            },
            Request::Finalize if is_joined => {
                process.mpi_process = MpiProcess::Absent;
                RankEvent::Finalized
            }
            Request::Stalled(stall) if is_joined => RankEvent::Stalled(stall.into()),
            Request::StallConfirmed { query_id } if is_joined => {
                RankEvent::StallConfirmed { query_id }
            }
            Request::StallWithdrawn if is_joined => RankEvent::StallWithdrawn,
            Request::Idle(idle) if is_joined => {
                process.is_idle = idle;
                RankEvent::Idle(idle)
            }
            Request::Unreachable { process, cause } if is_joined => {
                RankEvent::Unreachable { process, cause }
            }
            Request::Revoke(revocation) if self.revoked.insert(revocation.comm) => {
                RankEvent::Revoked(revocation)
            }
            Request::Leave if is_joined => RankEvent::Leaving,
            Request::Finalize
            | Request::Unreachable { .. }
            | Request::Revoke(_)
            | Request::Leave
            | Request::Idle(_)
            | Request::Stalled(_)
            | Request::StallConfirmed { .. }
            | Request::StallWithdrawn => {
                return;
            }
            Request::Join { .. }
            | Request::Put(_)
            | Request::Fence
            | Request::Get { .. }
            | Request::Savable { .. }
            | Request::Stepped { .. }
            | Request::Dpm(_) => {
                return self.close_connection(key);
            }
        };
        reports.push(UpMessage::Rank(rank, event));
    }

    fn close_connection(&mut self, key: usize) {
        if let Some(index) = self.clients.connections.remove(key).local_index
            && self.processes[index].mpi_process == MpiProcess::Joined(key)
        {
            if self.processes[index].is_idle {
                self.processes[index].mpi_process = MpiProcess::Absent;
                return;
            }
            let is_urgent = self.welcome.is_fault_tolerant;
            let due = Instant::now() + if is_urgent { SHORT_WRAPPER_GRACE } else { WRAPPER_GRACE };
            self.processes[index].mpi_process = MpiProcess::Lost(Some(due));
            self.next_exit_status_deadline.get_or_insert(due);
        }
    }
}
