//! The connection on which a rank of a savable job takes part in checkpoints.

use convoy_core::{Result, bail};

use super::connection::{Connection, connect, connection_lost};
use crate::wire::{AGENT_VARIABLE, Reply, Request, SaveOrder};

/// A second connection to the agent, on which a thread can wait for orders with no lock.
pub struct SaveChannel(Connection);

impl SaveChannel {
    /// Tells the launcher that the rank can be saved from now on.
    pub fn open(rank: u32) -> Result<Self> {
        let address = std::env::var_os(AGENT_VARIABLE).unwrap_or_default();
        let agent = Connection::new(connect(&address)?);
        agent.send(&Request::Savable { rank }).map_err(connection_lost)?;
        Ok(Self(agent))
    }

    pub fn has_order(&self) -> bool {
        self.0.has_input()
    }

    pub fn next_order(&self) -> Result<SaveOrder> {
        match self.0.receive().map_err(connection_lost)? {
            Reply::Save(order) => Ok(order),
            _ => bail!(Intern, "mpiexec sent a reply that this rank did not ask for"),
        }
    }

    /// Reports that a step of this attempt is done, or why the rank cannot be saved.
    pub fn report(&self, attempt: u32, result: Result<(), String>) -> Result<()> {
        self.0.send(&Request::Stepped { attempt, result }).map_err(connection_lost)
    }
}
