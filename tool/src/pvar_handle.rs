//! The state of one handle on a performance variable.
//!
//! The library's counters always run and are never reset. So that a tool can start, stop and reset
//! a handle, each handle keeps a value of its own, and updates it by the change in the library's
//! counter since it last sampled that.
//!
//! A `PvarCell` is where the library stores one value of a variable.

use std::collections::HashMap;
use std::sync::Arc;

use convoy_core::mca::{Binding, Pvar, PvarCell, PvarClass, PvarEntry};

use crate::{Error, Layout, PvarValues, Result, SessionHandle, pvar};

/// Computes the variables that are bound to one communicator.
///
/// It is called and dropped under the tool's lock, and must not call back into [`crate::Tool`].
pub trait CommReader: Send {
    /// Returns the number of values in a variable that has one for each peer.
    fn peers(&self) -> usize;

    /// Fills `values`, which start as zeros. Counters and sums are totals since the communicator
    /// was made. It fails with [`Error::NotAccessible`] once the communicator has been freed.
    fn read(&self, pvar: &Pvar, values: &mut [u64]) -> Result<()>;

    /// Returns a cell for each peer, if the variable is kept up to date and so need not be
    /// computed.
    fn cells(&self, _pvar: &Pvar) -> Option<Vec<Arc<PvarCell>>> {
        None
    }
}

/// The highest value that each high watermark has had since its peak was last taken.
pub(crate) type Peaks = HashMap<*const PvarCell, u64>;

enum Source {
    Cells(Vec<Arc<PvarCell>>),
    Comm(Box<dyn CommReader>),
}

pub(crate) struct PvarHandleState {
    pub session: SessionHandle,
    pub declared: &'static Pvar,
    source: Source,
    running: bool,
    values: Vec<u64>,
    /// The library's values at the last sample.
    last_sample: Vec<u64>,
}

impl PvarHandleState {
    pub fn new(
        session: SessionHandle,
        entry: PvarEntry,
        comm: Option<Box<dyn CommReader>>,
    ) -> Result<Self> {
        let declared = entry.declared;
        let (count, source) = match (declared.binding, comm) {
            (Binding::Process, _) => (1, Source::Cells(vec![entry.cell])),
            (Binding::Comm, Some(comm)) => (1, Source::Comm(comm)),
            (Binding::CommPeers, Some(comm)) => {
                (comm.peers(), comm.cells(declared).map_or(Source::Comm(comm), Source::Cells))
            }
            (_, None) => {
                return Err(Error::Invalid(format!("{} needs a communicator", entry.name)));
            }
        };
        let (values, last_sample) = (vec![0; count], vec![0; count]);
        let mut pvar_handle =
            Self { session, declared, source, running: false, values, last_sample };
        pvar_handle.set_running(declared.continuous);
        pvar_handle.sample()?;
        pvar_handle.set_starting_value();
        Ok(pvar_handle)
    }

    pub fn layout(&self) -> Layout {
        Layout { datatype: pvar::datatype(self.declared), count: self.values.len() }
    }

    pub fn start(&mut self) -> Result<()> {
        self.sample()?;
        self.set_running(true);
        // A level or a watermark includes the level at the moment of starting.
        self.accumulate(self.last_sample.clone());
        Ok(())
    }

    pub fn stop(&mut self) -> Result<()> {
        let outcome = self.sample_if_running();
        self.set_running(false);
        outcome
    }

    pub fn read(&mut self) -> Result<PvarValues> {
        self.sample_if_running()?;
        Ok(self.values())
    }

    /// Reads and resets from a single sample, so that no event is lost between the two.
    pub fn read_and_reset(&mut self) -> Result<PvarValues> {
        self.check_writable()?;
        self.sample()?;
        let values = self.values();
        self.set_starting_value();
        Ok(values)
    }

    pub fn write(&mut self, values: &PvarValues) -> Result<()> {
        self.check_writable()?;
        let mismatch = || Error::Invalid(format!("the values do not suit {}", self.declared.name));
        let values = values.to_raw(self.layout()).ok_or_else(mismatch)?;
        self.sample_if_running()?;
        self.values = values;
        Ok(())
    }

    pub fn cells(&self) -> &[Arc<PvarCell>] {
        match &self.source {
            Source::Cells(cells) => cells,
            Source::Comm(_) => &[],
        }
    }

    /// Includes the peaks of this handle's watermarks in its values, if it is started.
    pub fn merge_peaks(&mut self, peaks: &Peaks) {
        let (Source::Cells(cells), true) = (&self.source, self.running) else { return };
        for (value, cell) in self.values.iter_mut().zip(cells) {
            *value = peaks.get(&Arc::as_ptr(cell)).map_or(*value, |&peak| peak.max(*value));
        }
    }

    fn set_running(&mut self, running: bool) {
        if std::mem::replace(&mut self.running, running) != running {
            for cell in self.cells() {
                if running { cell.add_watcher() } else { cell.remove_watcher() }
            }
        }
    }

    fn values(&self) -> PvarValues {
        PvarValues::from_raw(self.layout().datatype, &self.values)
    }

    fn check_writable(&self) -> Result<()> {
        if pvar::is_readonly(self.declared) { Err(Error::PvarNoWrite) } else { Ok(()) }
    }

    /// Sets the starting value that the standard gives to the variable's class (MPI 5.0,
    /// "Performance Variable Classes").
    fn set_starting_value(&mut self) {
        match self.declared.class {
            PvarClass::Level | PvarClass::HighWatermark => {
                self.values.clone_from(&self.last_sample)
            }
            PvarClass::Counter | PvarClass::Aggregate | PvarClass::Timer => self.values.fill(0),
        }
    }

    /// Samples the variable if the handle is started. A stopped handle takes no sample, and so
    /// stays readable after its communicator is freed.
    fn sample_if_running(&mut self) -> Result<()> {
        if self.running { self.sample() } else { Ok(()) }
    }

    fn sample(&mut self) -> Result<()> {
        let mut now = vec![0; self.last_sample.len()];
        match &self.source {
            Source::Cells(cells) => {
                for (value, cell) in now.iter_mut().zip(cells) {
                    *value = cell.get();
                }
            }
            Source::Comm(comm) => comm.read(self.declared, &mut now)?,
        }
        self.accumulate(now);
        Ok(())
    }

    fn accumulate(&mut self, now: Vec<u64>) {
        if self.running {
            for ((value, &before), &now) in self.values.iter_mut().zip(&self.last_sample).zip(&now)
            {
                *value = match self.declared.class {
                    PvarClass::Level => now,
                    PvarClass::HighWatermark => now.max(*value),
                    PvarClass::Counter | PvarClass::Aggregate | PvarClass::Timer => {
                        value.wrapping_add(now.wrapping_sub(before))
                    }
                };
            }
        }
        self.last_sample = now;
    }
}

impl Drop for PvarHandleState {
    fn drop(&mut self) {
        self.set_running(false);
    }
}
