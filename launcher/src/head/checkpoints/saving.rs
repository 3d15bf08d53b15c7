//! Takes a running job through a checkpoint.
//!
//! Each stage begins when every rank, or every host, has finished the one before. A rank can refuse
//! only the first, so that the others can go on as if nothing had happened.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use convoy_bootstrap::wire::{SaveOrder, SaveStep};

use super::input::InputPosition;
use super::{Savable, SavedJob};
use crate::Result;
use crate::head::Head;
use crate::head::input::StdinForwarder;
use crate::node::Node;
use crate::node::channel::Channel;
use crate::node::outbox::encode_frame;
use crate::protocol::{Checksum, DownMessage, Host, HostId, Launch, RankEvent, SaveReport};
use crate::query::{SaveNews, SaveRequest};
use crate::shell::quote;

/// The exit status of a job that has been saved and stopped: `EX_TEMPFAIL`.
const STOPPED: u8 = 75;
/// How long a rank may take to come to a point where its MPI can be stopped.
const PAUSE_TIME_LIMIT: Duration = Duration::from_secs(60);
const PROGRESS_PERIOD: Duration = Duration::from_secs(2);

pub(in crate::head) struct Saver {
    savable: Savable,
    /// The hosts of this run.
    pub hosts: Vec<Host>,
    /// The ranks that take orders.
    savable_ranks: BTreeSet<u32>,
    /// Some rank has finalized or exited.
    is_finishing: bool,
    /// The timer has asked for a checkpoint.
    is_due: bool,
    /// The signal of `--checkpoint-on` has asked for a checkpoint and a stop.
    is_signalled: bool,
    /// The user has been told that the signal waits for the ranks to finish `MPI_Init`.
    has_said_it_waits: bool,
    /// How many hosts have verified their parts of the checkpoint that is being resumed.
    verified: usize,
    /// How much input the ranks of this run had been given at its last checkpoint.
    saved_input_bytes: u64,
    next_due: Option<Instant>,
    attempts: u32,
    attempt: Option<Attempt>,
    /// The connections of `convoy checkpoint`, each with its request once that has come.
    clients: Vec<(Channel, Option<SaveRequest>)>,
}

struct Attempt {
    stage: Stage,
    /// How many ranks or hosts have yet to finish the stage.
    missing: usize,
    folder: PathBuf,
    began: Instant,
    report_at: Instant,
    error: Option<String>,
    written: BTreeMap<HostId, u64>,
    indices: BTreeMap<HostId, Checksum>,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Ranks(SaveStep),
    Stopping,
    Saving,
}

impl Attempt {
    fn megabytes(&self) -> u64 {
        self.written.values().sum::<u64>().div_ceil(1_000_000)
    }

    fn note(&mut self, who: &str, result: Result<()>) {
        self.missing = self.missing.saturating_sub(1);
        self.error = self.error.take().or(result.err().map(|cause| format!("{who}: {cause}")));
    }
}

impl Saver {
    pub(super) fn new(savable: Savable, hosts: &[Host]) -> Self {
        Self {
            savable,
            hosts: hosts.into(),
            savable_ranks: BTreeSet::new(),
            is_finishing: false,
            is_due: false,
            is_signalled: false,
            has_said_it_waits: false,
            verified: 0,
            saved_input_bytes: 0,
            next_due: None,
            attempts: 0,
            attempt: None,
            clients: Vec::new(),
        }
    }

    pub(super) fn finish(mut self) -> Savable {
        self.answer(Err("the job has ended".into()));
        self.savable.store.discard_partial();
        self.savable
    }

    /// Returns the placement of an earlier run, and whether its ranks have been restored.
    pub fn earlier_launch(&self) -> Option<(Launch, bool)> {
        Some((self.savable.job.as_ref()?.launch.clone(), self.savable.latest.is_some()))
    }

    pub fn note_launch(&mut self, launch: &Launch, is_restored: bool) {
        let used = BTreeSet::from_iter(launch.ranks.iter().map(|plan| plan.host));
        let hosts = Vec::from_iter(self.hosts.iter().filter(|it| used.contains(&it.id)).cloned());
        let (policy, indices) = (self.savable.policy, BTreeMap::new());
        self.savable.job.get_or_insert(SavedJob {
            launch: launch.clone(),
            policy,
            hosts,
            indices,
            input: InputPosition::now(),
        });
        self.savable_ranks.extend((0..launch.ranks.len() as u32).filter(|_| is_restored));
        self.schedule_next();
    }

    fn schedule_next(&mut self) {
        let period = self.savable.policy.every_seconds.filter(|&seconds| seconds > 0);
        self.next_due = period.map(|seconds| Instant::now() + Duration::from_secs(seconds.into()));
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.attempt.as_ref().map(|attempt| attempt.report_at).or(self.next_due)
    }

    /// Asks for a checkpoint and a stop if this is the job's signal for that, and returns whether it
    /// is. A repeat that finds the job still unable to be saved has its usual effect.
    pub fn takes_signal(&mut self, signal: i32) -> bool {
        let is_in_vain = self.is_signalled && self.has_said_it_waits && self.attempt.is_none();
        let is_ours = self.savable.policy.signal == Some(signal) && !is_in_vain;
        self.is_signalled |= is_ours;
        is_ours
    }

    pub fn was_last_to_verify(&mut self) -> bool {
        self.verified += 1;
        self.verified == self.hosts.len()
    }

    /// Whether input may be forwarded. During a checkpoint it is held back, since it might or might
    /// not become part of that.
    pub fn lets_input_through(&self) -> bool {
        self.attempt.is_none()
    }

    pub fn can_replay_input(&self, forwarded_bytes: u64) -> bool {
        forwarded_bytes == self.saved_input_bytes
            || self.savable.job.iter().any(|it| it.input.is_some())
    }

    fn requests(&self) -> impl Iterator<Item = &SaveRequest> {
        self.clients.iter().filter_map(|(_, request)| request.as_ref())
    }

    fn is_wanted(&self) -> bool {
        self.is_due || self.is_signalled || self.requests().next().is_some()
    }

    fn stops(&self) -> bool {
        self.is_signalled || self.requests().any(|request| request.stops)
    }

    pub fn on_rank_event(&mut self, rank: u32, event: &RankEvent) {
        match (event, &mut self.attempt) {
            (RankEvent::Savable, _) => {
                self.savable_ranks.insert(rank);
                self.is_finishing = false;
            }
            (RankEvent::Finalized | RankEvent::Exited { .. }, attempt) => {
                self.savable_ranks.remove(&rank);
                self.is_finishing = true;
                if let Some(attempt) =
                    attempt.as_mut().filter(|it| it.stage == Stage::Ranks(SaveStep::Pause))
                {
                    attempt.error.get_or_insert(format!("rank {rank} has finished"));
                }
            }
            (RankEvent::Stepped { attempt: number, result }, Some(attempt))
                if *number == self.attempts =>
            {
                attempt.note(&format!("rank {rank}"), result.clone())
            }
            _ => {}
        }
    }

    pub fn on_host_report(&mut self, host: HostId, report: SaveReport) {
        let Some(attempt) = &mut self.attempt else { return };
        let result = match report {
            SaveReport::Written(bytes) => return attempt.written.extend([(host, bytes)]),
            SaveReport::Stopped(result) => result,
            SaveReport::Saved(result) => {
                result.map(|index| _ = attempt.indices.insert(host, index))
            }
        };
        let name = self.hosts.iter().find(|it| it.id == host).map_or("", |it| &it.name);
        attempt.note(&format!("on {name}"), result);
    }

    /// Reads the clients' requests. A client that has gone has withdrawn its own.
    fn take_requests(&mut self) {
        self.clients.retain_mut(|(client, request)| {
            client.receive().map(|new| *request = new.or(request.take())).is_ok()
        });
    }

    fn tell(&mut self, news: &SaveNews) {
        for (client, _) in self.clients.iter_mut().filter(|(_, request)| request.is_some()) {
            client.send(encode_frame(news));
        }
    }

    fn answer(&mut self, result: Result<String>) {
        self.tell(&SaveNews::Ended(result));
        self.clients.retain(|(_, request)| request.is_none());
        (self.is_due, self.is_signalled) = (false, false);
        self.schedule_next();
    }

    /// Makes the checkpoint whole, removes the one before it, and describes it.
    fn commit(
        &mut self,
        attempt: Attempt,
        input: &StdinForwarder,
        node: &mut Node,
    ) -> Result<String> {
        let (megabytes, Savable { store, policy, job, latest }) =
            (attempt.megabytes(), &mut self.savable);
        let job = job.as_mut().expect("the ranks have been launched");
        let position = InputPosition::now().filter(|_| !input.is_over());
        let earlier = (
            std::mem::replace(&mut job.indices, attempt.indices),
            std::mem::replace(&mut job.input, position),
        );
        job.policy = *policy;
        let committed = node.while_beating(|| store.commit(job));
        let number = committed.inspect_err(|_| (job.indices, job.input) = earlier)?;
        self.saved_input_bytes = input.forwarded_bytes;
        let (folder, seconds) = (store.folder(number), attempt.began.elapsed().as_secs_f64());
        if let Some(before) = latest.replace(number) {
            node.while_beating(|| store.remove(before));
        }
        Ok(format!("saved {} ({megabytes} MB in {seconds:.1} s)", folder.display()))
    }
}

impl Head {
    /// Begins a checkpoint if one is wanted, and moves on the one that is under way.
    pub(in crate::head) fn advance_checkpoint(&mut self, now: Instant) {
        let Some(mut saver) = self.saver.take() else { return };
        let clients = self.query_server.accept_savers(self.node.registry());
        saver.clients.extend(clients.into_iter().map(|client| (client, None)));
        saver.take_requests();
        let is_due = saver.attempt.is_none() && saver.next_due.take_if(|due| *due <= now).is_some();
        saver.is_due |= is_due;
        match saver.attempt.take() {
            _ if self.rank_states.is_ending() => saver.answer(Err("the job is being ended".into())),
            Some(attempt) => self.continue_attempt(&mut saver, attempt, now),
            // A periodic checkpoint of a job that is finishing is not worth a warning.
            None if is_due && saver.is_finishing => {
                saver.answer(Err("the job is finishing".into()))
            }
            None if saver.is_wanted() => self.begin_attempt(&mut saver, now),
            None => {}
        }
        self.saver = Some(saver);
    }

    fn begin_attempt(&mut self, saver: &mut Saver, now: Instant) {
        let ranks = self.rank_states.size();
        let folder = if saver.is_finishing {
            Err("some ranks have finished".into())
        } else if !self.dpm_server.child_jobs.is_empty() {
            Err("it has spawned another job".into())
        } else if ranks == 0 || saver.savable_ranks.len() < ranks {
            let progress = "saving: waiting for every rank to finish MPI_Init";
            if saver.is_signalled && !std::mem::replace(&mut saver.has_said_it_waits, true) {
                self.console.print_message(progress);
            }
            return saver.tell(&SaveNews::Progress(progress.into()));
        } else {
            self.node.while_beating(|| saver.savable.store.begin())
        };
        let folder = match folder {
            Ok(folder) => folder,
            Err(reason) => return self.give_up(saver, &reason),
        };
        saver.attempts += 1;
        let (stage, report_at) = (Stage::Ranks(SaveStep::Pause), now + PROGRESS_PERIOD);
        let attempt = Attempt {
            stage,
            missing: 0,
            folder,
            began: now,
            report_at,
            error: None,
            written: BTreeMap::new(),
            indices: BTreeMap::new(),
        };
        self.begin_stage(saver, attempt, stage);
    }

    fn begin_stage(&mut self, saver: &mut Saver, attempt: Attempt, stage: Stage) {
        let hosts = saver.savable.job.as_ref().map_or(0, |job| job.hosts.len());
        let (message, missing) = match stage {
            Stage::Ranks(step) => {
                let order = SaveOrder::Step { attempt: saver.attempts, step };
                (DownMessage::SaveOrder(order), self.rank_states.size())
            }
            Stage::Stopping => (DownMessage::StopRanks, hosts),
            Stage::Saving => (DownMessage::SaveInto(attempt.folder.clone()), hosts),
        };
        self.node.handle_down(message);
        saver.attempt = Some(Attempt { stage, missing, ..attempt });
    }

    fn continue_attempt(&mut self, saver: &mut Saver, mut attempt: Attempt, now: Instant) {
        let is_pausing = attempt.stage == Stage::Ranks(SaveStep::Pause);
        if is_pausing && now >= attempt.began + PAUSE_TIME_LIMIT {
            let (ranks, seconds) = (attempt.missing, PAUSE_TIME_LIMIT.as_secs());
            attempt.error.get_or_insert(format!(
                "{ranks} ranks are stuck in one system call inside MPI after {seconds} s"
            ));
        }
        if attempt.missing > 0 && !(is_pausing && attempt.error.is_some()) {
            if attempt.report_at <= now {
                attempt.report_at = now + PROGRESS_PERIOD;
                self.show_progress(saver, &attempt);
            }
            saver.attempt = Some(attempt);
            return;
        }
        let next = match attempt.stage {
            _ if attempt.error.is_some() => None,
            Stage::Ranks(SaveStep::Pause) => Some(Stage::Ranks(SaveStep::Drain)),
            Stage::Ranks(SaveStep::Drain) => Some(Stage::Ranks(SaveStep::Close)),
            Stage::Ranks(SaveStep::Close) => Some(Stage::Ranks(SaveStep::Release)),
            Stage::Ranks(SaveStep::Release) => Some(Stage::Stopping),
            Stage::Stopping => Some(Stage::Saving),
            Stage::Saving => None,
        };
        match next {
            Some(stage) => self.begin_stage(saver, attempt, stage),
            None => self.end_attempt(saver, attempt),
        }
    }

    fn show_progress(&mut self, saver: &mut Saver, attempt: &Attempt) {
        let progress = match attempt.stage {
            Stage::Ranks(_) => {
                format!("saving: waiting for ranks to pause ({} left)", attempt.missing)
            }
            Stage::Stopping => "saving: writing the ranks' open files to disk".to_owned(),
            Stage::Saving => format!("saving: {} MB written", attempt.megabytes()),
        };
        if saver.clients.is_empty() {
            self.console.print_message(&progress);
        }
        saver.tell(&SaveNews::Progress(progress));
    }

    fn end_attempt(&mut self, saver: &mut Saver, mut attempt: Attempt) {
        let error = attempt.error.take();
        match error.map_or_else(|| saver.commit(attempt, &self.input, &mut self.node), Err) {
            Ok(saved) if saver.stops() => {
                let directory = quote(saver.savable.store.directory.as_os_str());
                let directory = directory.display();
                let message = format!(
                    "{saved}, and stopped the job; `convoy resume {directory}` continues it"
                );
                self.console.print_message(&message);
                saver.answer(Ok(message));
                self.interrupt_family(STOPPED, libc::SIGKILL, Duration::ZERO);
            }
            Ok(saved) => {
                self.node.handle_down(DownMessage::ContinueRanks);
                self.console.print_message(&saved);
                saver.answer(Ok(saved));
            }
            Err(reason) => {
                self.node.handle_down(DownMessage::ContinueRanks);
                self.node.while_beating(|| saver.savable.store.discard_partial());
                self.give_up(saver, &reason);
            }
        }
    }

    fn give_up(&mut self, saver: &mut Saver, reason: &str) {
        let message = format!("the job was not saved, and runs on: {reason}");
        self.console.print_message(&format!("warning: {message}"));
        saver.answer(Err(message));
    }
}
