//! A rank that another launcher started: srun, Hydra, or anything else that speaks PMI or PMIx.
//!
//! Such a launcher offers little more than a key-value store with a barrier, so the ranks work out
//! for themselves what Convoy's own would tell them.

mod census;
mod pmi;
mod pmi1;
mod pmi2;
mod pmix;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use convoy_core::rte::{Placement, Rte};
use convoy_core::{Result, bail};

use crate::wire::RANK_VARIABLE;
use crate::{ALONE_VARIABLE, stdio};

/// What a launcher says of this process.
#[derive(Clone, Copy)]
struct Seat {
    rank: u32,
    size: u32,
    app_number: Option<u32>,
    universe_size: Option<u32>,
}

/// One protocol's way to the launcher.
trait Launcher {
    /// Gives every rank's `value`, in order of rank. Each call has a `key` of its own.
    fn gather(&self, key: &str, value: &[u8]) -> Result<Vec<Vec<u8>>>;

    /// Asks for the job to be ended.
    fn abort(&self, status: u8);

    fn finalize(&self);
}

pub struct Foreign {
    launcher: Box<dyn Launcher>,
    placement: Placement,
    exchanges: Cell<u32>,
    warned: RefCell<BTreeSet<String>>,
}

impl Foreign {
    /// `None` if no launcher started this process as one of a job.
    pub fn join() -> Result<Option<Self>> {
        let is_set = |name| std::env::var_os(name).is_some();
        // Whatever Convoy's launcher inherited from another one is not meant for its ranks.
        if is_set(ALONE_VARIABLE) || is_set(RANK_VARIABLE) {
            return Ok(None);
        }
        let (launcher, seat) = if is_set(pmi::SOCKET_VARIABLE) {
            // Only launchers that speak PMI-2 name the job.
            if is_set("PMI_JOBID") { pmi2::connect()? } else { pmi1::connect()? }
        } else if is_set("PMIX_NAMESPACE") {
            pmix::connect()?
        } else {
            return refuse_if_one_of_several().map(|()| None);
        };
        stdio::buffer_by_line();
        let placement = census::take(&*launcher, seat)?;
        Ok(Some(Self { launcher, placement, exchanges: Cell::new(0), warned: RefCell::default() }))
    }
}

impl Rte for Foreign {
    fn placement(&self) -> &Placement {
        &self.placement
    }

    fn exchange(&self, card: &[u8]) -> Result<Vec<Vec<u8>>> {
        crate::check_card(card)?;
        let round = self.exchanges.replace(self.exchanges.get() + 1);
        self.launcher.gather(&format!("convoy-card{round}"), card)
    }

    /// Nobody sifts the ranks' warnings, so those that come with start-up, which every rank has,
    /// are left to rank 0.
    fn warn(&self, topic: &str, message: &str) {
        let is_ours = self.placement.rank == 0 || self.exchanges.get() > 0;
        if self.warned.borrow_mut().insert(topic.to_owned()) && is_ours {
            stdio::say(&format!("warning: {message}"));
        }
    }

    fn abort(&self, status: i32, message: &str) -> ! {
        stdio::flush();
        stdio::say(message);
        stdio::await_reader();
        self.launcher.abort(crate::abort_status(status));
        stdio::exit_at_once(status)
    }

    fn finalize(&self) {
        self.launcher.finalize();
    }
}

fn number(variable: &str) -> Option<u32> {
    std::env::var(variable).ok()?.parse().ok()
}

/// Running each task as a job of one would give wrong results and a status of 0.
fn refuse_if_one_of_several() -> Result<()> {
    const USE_OURS: &str = "start it with Convoy's mpiexec";
    let signs = [
        ("SLURM_STEP_NUM_TASKS", "give srun --mpi=pmi2 or --mpi=pmix, or use Convoy's mpiexec"),
        ("PMI_SIZE", USE_OURS),
        ("OMPI_COMM_WORLD_SIZE", USE_OURS),
        ("MPI_LOCALNRANKS", USE_OURS),
    ];
    for (variable, fix) in signs {
        if let Some(tasks @ 2..) = number(variable) {
            bail!(
                Other,
                "this process is one of {tasks} tasks ({variable}), and its launcher gave it no \
                 way to find the others: {fix}. To run each task as a job of one, set \
                 {ALONE_VARIABLE}=1"
            );
        }
    }
    Ok(())
}
