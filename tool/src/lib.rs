//! MPI_T, the tool information interface: control variables, performance variables, events and
//! their categories. The variables are those of the MCA [`Registry`].
//!
//! Each method of [`Tool`] is the `MPI_T_` function of the same name, and may be called from any
//! thread. Indices are `i32` as in C, and a negative one is refused like any other that is out of
//! range. Nothing here needs MPI to be running.

// A program may trap on any floating-point exception.
#![cfg_attr(not(test), deny(clippy::float_arithmetic))]
#![forbid(unsafe_code)]

mod category;
mod cvar;
mod data;
mod error;
mod event;
mod handle;
mod pvar;
mod pvar_handle;
mod registration;
mod session;

use std::sync::Arc;

use convoy_core::mca::Registry;
use parking_lot::{Mutex, MutexGuard};

pub use category::Category;
pub use cvar::CvarInfo;
pub use data::{CvarValue, Datatype, Layout, PvarValues, copy_string};
pub use error::{Error, Result};
pub use event::{Event, Source};
pub use handle::{CvarHandle, EnumHandle, PvarHandle, SessionHandle};
pub use pvar::{PvarClass, PvarInfo};
pub use pvar_handle::CommReader;
pub use registration::{
    Callback, DroppedHandler, Events, FreeHandler, Instance, InstanceHandle, Registration, Safety,
};

/// The state of MPI_T in one process. A registry may have only one `Tool`, since reading the peak
/// of a high watermark resets it.
pub struct Tool {
    registry: Arc<Registry>,
    state: Mutex<State>,
    events: Arc<Events>,
}

#[derive(Default)]
struct State {
    /// The number of calls to `init`, minus the calls to `finalize`.
    init_count: u64,
    /// Each handle's index in the registry, and its value if it is bound to a communicator.
    cvars: handle::Table<(usize, Option<String>)>,
    sessions: handle::Table<()>,
    /// The state of each performance variable handle.
    pvar_handles: handle::Table<pvar_handle::PvarHandleState>,
}

impl Tool {
    pub fn new(registry: Arc<Registry>) -> Self {
        Self { registry, state: Mutex::default(), events: Arc::default() }
    }

    pub fn init(&self) {
        self.state.lock().init_count += 1;
    }

    /// Undoes one `init`. The last call frees every handle and session.
    pub fn finalize(&self) -> Result<()> {
        let mut state = self.lock_state()?;
        state.init_count -= 1;
        if state.init_count == 0 {
            state.cvars.clear();
            state.sessions.clear();
            state.pvar_handles.clear();
            self.events.clear();
        }
        Ok(())
    }

    /// Fails unless MPI_T is initialised. A binding calls it first, so that this error takes
    /// precedence over errors in the arguments.
    pub fn check_initialized(&self) -> Result<()> {
        self.lock_state().map(drop)
    }

    /// Locks the state, or fails if MPI_T is not initialised.
    fn lock_state(&self) -> Result<MutexGuard<'_, State>> {
        Some(self.state.lock()).filter(|state| state.init_count > 0).ok_or(Error::NotInitialized)
    }
}

fn checked_index(index: i32) -> Result<usize> {
    index.try_into().map_err(|_| Error::InvalidIndex)
}
