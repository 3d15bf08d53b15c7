//! The jobs that this one has spawned, each under a launcher of its own.
//!
//! A family is a launched job with all the jobs that it has spawned, directly or not.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use convoy_bootstrap::wire::{
    DpmReply, Failure, FamilyEvent, LaunchRequest, ToChild, ToParent, UsedSlots,
};
use convoy_bootstrap::{start_failure_reason, start_launcher};
use mio::Registry;

use super::rank_states::RankStates;
use crate::node::channel::Channel;
use crate::node::events::EventSource;
use crate::node::outbox::encode_frame;
use crate::node::{Node, limits};
use crate::protocol::{DownMessage, Requester};
use crate::{Result, own_path};

#[derive(Default)]
pub struct ChildJobs {
    /// How many launchers have been started. The count gives each new job its number.
    pub spawn_count: u64,
    running: Vec<ChildJob>,
}

/// An event of a spawned job that this job's mpiexec must act on.
pub enum ChildJobEvent {
    Failed(Failure),
    Caught(i32),
    Family(FamilyEvent),
    Ended { status: u8, has_survivor: bool },
}

#[derive(PartialEq)]
enum State {
    Running,
    Ended,
}

struct ChildJob {
    control: Channel,
    number: String,
    /// The rank that waits for the job to start.
    requester: Option<Requester>,
    used_slots: UsedSlots,
}

impl ChildJobs {
    pub fn is_empty(&self) -> bool {
        self.running.is_empty()
    }

    pub fn used_slots(&self) -> impl Iterator<Item = &(String, u32)> {
        self.running.iter().flat_map(|job| &job.used_slots)
    }

    pub fn start(
        &mut self,
        registry: &Registry,
        request: LaunchRequest,
        spawner: Requester,
        past_events: impl Iterator<Item = FamilyEvent>,
    ) -> Result<()> {
        let mut convoy = Command::new(own_path()?);
        // A terminal's signals must reach the launcher only through its control socket. The node
        // reaps it.
        convoy.process_group(0);
        let (_, control) = start_launcher(convoy, &request)?;
        let mut control = Channel::new_registered(registry, control, EventSource::MainLoop)
            .map_err(|it| limits::describe_error(&it))?;
        past_events.for_each(|event| control.send(encode_frame(&ToChild::Event(event))));
        let number = request.family_position.number;
        self.running.push(ChildJob {
            control,
            number,
            requester: Some(spawner),
            used_slots: UsedSlots::new(),
        });
        self.spawn_count += 1;
        Ok(())
    }

    pub fn send_to_all(&mut self, message: &ToChild) {
        for job in &mut self.running {
            job.control.send(encode_frame(message));
        }
    }

    /// Sends a message to every job but the one with this number.
    pub fn send_to_others(&mut self, number: &str, message: &ToChild) {
        for job in self.running.iter_mut().filter(|job| job.number != number) {
            job.control.send(encode_frame(message));
        }
    }

    /// Handles every message from the spawned jobs' launchers. Returns the events that concern the
    /// whole family, each with the number of the job whose launcher sent it.
    pub fn poll(
        &mut self,
        node: &mut Node,
        rank_states: &mut RankStates,
    ) -> Vec<(String, ChildJobEvent)> {
        let mut events = Vec::new();
        self.running.retain_mut(|job| job.poll(node, rank_states, &mut events) == State::Running);
        events
    }
}

impl ChildJob {
    /// Acts on all that the job's launcher has reported.
    fn poll(
        &mut self,
        node: &mut Node,
        rank_states: &mut RankStates,
        events: &mut Vec<(String, ChildJobEvent)>,
    ) -> State {
        let last_report = loop {
            let report: io::Result<_> = self.control.receive();
            match report {
                Ok(None) => return State::Running,
                Ok(Some(ToParent::Started { job, counts, used_slots })) => {
                    self.used_slots = used_slots;
                    let answer = Ok(DpmReply::Spawned(job, counts));
                    if let Some(to) = self.requester.take() {
                        node.handle_down(DownMessage::Dpm { to, answer });
                    }
                }
                Ok(Some(ToParent::Failed(failure))) => {
                    events.push((self.number.clone(), ChildJobEvent::Failed(failure)));
                }
                Ok(Some(ToParent::Caught(signal))) => {
                    events.push((self.number.clone(), ChildJobEvent::Caught(signal)));
                }
                Ok(Some(ToParent::Event(event))) => {
                    events.push((self.number.clone(), ChildJobEvent::Family(event)));
                }
                last_report => break last_report.ok().flatten(),
            }
        };
        match (self.requester, last_report) {
            (Some(to), last_report) => node.handle_down(DownMessage::Dpm {
                to,
                answer: Err(start_failure_reason(last_report)),
            }),
            (None, Some(ToParent::Ended { status, has_survivor })) => {
                events.push((self.number.clone(), ChildJobEvent::Ended { status, has_survivor }));
            }
            (None, _) => {
                rank_states.fail(1, format!("the launcher of spawned job {} died", self.number))
            }
        }
        State::Ended
    }
}
