//! Starts the job's ranks, once every host has answered.

use super::Head;
use super::checkpoints::Saver;
use super::deadlock::DeadlockDetector;
use super::display::{self, ExitCodes};
use super::input::StdinForwarder;
use super::mpir::{self, ProcessTable};
use super::rank_states::OnDeath;
use super::terminal::RawTerminal;
use crate::protocol::{DownMessage, Stream};

impl Head {
    /// Places the ranks and has the hosts start them. A resumed or restarted job keeps its earlier
    /// placement, and ranks that have been restored are only told to go on.
    pub(super) fn launch(&mut self) {
        let earlier = self.saver.as_ref().and_then(Saver::earlier_launch);
        let is_restored = earlier.as_ref().is_some_and(|&(_, is_restored)| is_restored);
        let plan = || {
            self.console.print(Stream::Err, display::hosts_report(&self.job, &self.topologies));
            self.job.plan_launch(&self.topologies)
        };
        let mut launch = match earlier.map(|(launch, _)| Ok(launch)).unwrap_or_else(plan) {
            Ok(launch) => launch,
            Err(message) => return self.rank_states.fail(1, message),
        };
        if self.job.options.dry_run {
            self.console.print(Stream::Out, display::bindings_report(&launch));
            return self.end_ranks();
        }
        let wanted = &self.job.options.display;
        if wanted.bindings {
            self.console.print(Stream::Err, display::bindings_report(&launch));
        }
        if wanted.rank_map {
            self.console.print(Stream::Out, display::rank_map_report(&launch));
        }
        self.exit_codes = wanted.exit_codes.then(|| ExitCodes::new(&launch));
        if let Err(message) = self.console.create_output_files(&launch) {
            return self.rank_states.fail(1, message);
        }
        let on_death = match (self.job.is_fault_tolerant, self.job.options.failed_ranks_set_status)
        {
            (false, _) => OnDeath::EndJob,
            (true, false) => OnDeath::GoOn,
            (true, true) => OnDeath::GoOnAndFail,
        };
        self.rank_states.note_launch(&launch, on_death);
        self.rank_states.tolerates_nonzero_status =
            self.job.options.tolerates_nonzero_status.unwrap_or(false);
        self.dpm_server.note_launch(&launch);
        self.running_ranks = launch.ranks.len();
        self.deadlock_detector = DeadlockDetector::new(launch.ranks.len());
        launch.holds_ranks = mpir::is_being_debugged() && !is_restored;
        launch.watches_ranks &= !self.is_debugged();
        self.process_table = ProcessTable::new(launch.ranks.len(), launch.holds_ranks);
        self.raw_terminal = launch.debugged.and_then(|_| RawTerminal::enter());
        self.input = StdinForwarder::new(&self.node, &launch);
        if let Some(saver) = &mut self.saver {
            saver.note_launch(&launch, is_restored);
        }
        if is_restored {
            self.rank_states.note_restored();
            self.node.skip_launch();
            return self.node.handle_down(DownMessage::ContinueRanks);
        }
        self.node.handle_down(DownMessage::Launch(launch));
        self.replay_failures();
    }
}
