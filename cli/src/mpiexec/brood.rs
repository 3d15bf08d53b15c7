//! The jobs that this one has spawned, each under a launcher of its own.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use convoy_rte::wire::{Direction, Fruit, Load, News, Order};
use convoy_rte::{refusal, start_launcher};
use mio::Registry;

use super::roster::Roster;
use crate::node::channel::Channel;
use crate::node::events::Source;
use crate::node::outbox::frame;
use crate::node::protocol::{Down, Petitioner};
use crate::node::{Node, limits};
use crate::{Result, own_path};

#[derive(Default)]
pub struct Brood {
    pub begun: u64,
    running: Vec<Offspring>,
}

struct Offspring {
    tie: Channel,
    number: String,
    /// The rank that waits for it to start.
    petitioner: Option<Petitioner>,
    load: Load,
}

impl Brood {
    pub fn is_empty(&self) -> bool {
        self.running.is_empty()
    }

    pub fn load(&self) -> impl Iterator<Item = &(String, u32)> {
        self.running.iter().flat_map(|job| &job.load)
    }

    pub fn start(&mut self, registry: &Registry, order: Order, by: Petitioner) -> Result<()> {
        let mut convoy = Command::new(own_path()?);
        // A terminal's signals must reach it only through the tie. The node reaps it.
        convoy.process_group(0);
        let (_, tie) = start_launcher(convoy, &order)?;
        let tie =
            Channel::adopt(registry, tie, Source::Owner).map_err(|it| limits::explain(&it))?;
        let number = order.lineage.number;
        self.running.push(Offspring { tie, number, petitioner: Some(by), load: Load::new() });
        self.begun += 1;
        Ok(())
    }

    pub fn direct(&mut self, direction: &Direction) {
        self.running.iter_mut().for_each(|job| job.tie.send(frame(direction)));
    }

    /// Acts on all that the launchers have said.
    pub fn hear(&mut self, node: &mut Node, roster: &mut Roster) {
        self.running.retain_mut(|job| job.hear(node, roster));
    }
}

impl Offspring {
    /// Says whether it is still running.
    fn hear(&mut self, node: &mut Node, roster: &mut Roster) -> bool {
        let last_word = loop {
            let news: io::Result<_> = self.tie.receive();
            match news {
                Ok(None) => return true,
                Ok(Some(News::Started { counts, load })) => {
                    self.load = load;
                    let answer = Ok(Fruit::Spawned(counts));
                    if let Some(to) = self.petitioner.take() {
                        node.obey(Down::Answer { to, answer });
                    }
                }
                Ok(Some(News::Failed { status, died })) => roster.kin_failed(status, died),
                last_word => break last_word.ok().flatten(),
            }
        };
        match (self.petitioner, last_word) {
            (Some(to), last_word) => {
                node.obey(Down::Answer { to, answer: Err(refusal(last_word)) })
            }
            (None, Some(News::Ended { status })) => roster.kin_ended(status),
            (None, _) => {
                roster.fail(1, format!("the launcher of spawned job {} died", self.number))
            }
        }
        false
    }
}
