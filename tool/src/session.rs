//! MPI_T's performance experiment sessions, and the calls on a performance variable's handle.
//!
//! A `PvarCell` is where the library stores one value of a variable.

use std::sync::Arc;

use convoy_core::mca::{Pvar, PvarCell, PvarClass};
use parking_lot::MutexGuard;

use crate::pvar::is_readonly;
use crate::pvar_handle::{Peaks, PvarHandleState};
use crate::{
    CommReader, Error, Layout, PvarHandle, PvarValues, Result, SessionHandle, State, Tool,
    checked_index,
};

impl Tool {
    pub fn pvar_session_create(&self) -> Result<SessionHandle> {
        self.lock_state()?.sessions.insert(()).map(SessionHandle).ok_or(Error::OutOfSessions)
    }

    /// Frees a session and all its handles.
    pub fn pvar_session_free(&self, session: SessionHandle) -> Result<()> {
        let mut state = self.lock_state()?;
        state.sessions.remove(session.0).ok_or(Error::InvalidSession)?;
        state.pvar_handles.retain(|pvar_handle| pvar_handle.session != session);
        Ok(())
    }

    /// Allocates a handle. `comm` is required if the variable is bound to a communicator, and is
    /// otherwise ignored.
    pub fn pvar_handle_alloc(
        &self,
        session: SessionHandle,
        index: i32,
        comm: Option<Box<dyn CommReader>>,
    ) -> Result<(PvarHandle, Layout)> {
        let mut state = self.lock_session(session)?;
        let entry = self.registry.pvar(checked_index(index)?).ok_or(Error::InvalidIndex)?;
        let pvar_handle = PvarHandleState::new(session, entry, comm)?;
        state.distribute_peaks(watermark_cells(&pvar_handle).cloned().collect());
        let layout = pvar_handle.layout();
        let handle = state.pvar_handles.insert(pvar_handle).ok_or(Error::OutOfHandles)?;
        Ok((PvarHandle(handle), layout))
    }

    pub fn pvar_handle_free(&self, session: SessionHandle, handle: PvarHandle) -> Result<()> {
        let mut state = self.lock_session(session)?;
        state.handle_state(session, handle)?;
        state.pvar_handles.remove(handle.0);
        Ok(())
    }

    /// Returns the datatype and count of the buffer that `MPI_T_pvar_write` is given for this
    /// handle.
    pub fn pvar_layout(&self, session: SessionHandle, handle: PvarHandle) -> Result<Layout> {
        self.with_handle(session, handle, |pvar_handle| Ok(pvar_handle.layout()))
    }

    pub fn pvar_start(&self, session: SessionHandle, handle: PvarHandle) -> Result<()> {
        let applies = |pvar: &Pvar| !pvar.continuous;
        self.with_one_or_all_handles(
            session,
            handle,
            applies,
            Error::PvarNoStartStop,
            PvarHandleState::start,
        )
    }

    pub fn pvar_stop(&self, session: SessionHandle, handle: PvarHandle) -> Result<()> {
        let applies = |pvar: &Pvar| !pvar.continuous;
        self.with_one_or_all_handles(
            session,
            handle,
            applies,
            Error::PvarNoStartStop,
            PvarHandleState::stop,
        )
    }

    pub fn pvar_reset(&self, session: SessionHandle, handle: PvarHandle) -> Result<()> {
        let reset = |pvar_handle: &mut PvarHandleState| pvar_handle.read_and_reset().map(drop);
        self.with_one_or_all_handles(
            session,
            handle,
            |pvar| !is_readonly(pvar),
            Error::PvarNoWrite,
            reset,
        )
    }

    pub fn pvar_read(&self, session: SessionHandle, handle: PvarHandle) -> Result<PvarValues> {
        self.with_handle(session, handle, PvarHandleState::read)
    }

    pub fn pvar_readreset(&self, session: SessionHandle, handle: PvarHandle) -> Result<PvarValues> {
        self.with_handle(session, handle, PvarHandleState::read_and_reset)
    }

    pub fn pvar_write(
        &self,
        session: SessionHandle,
        handle: PvarHandle,
        values: &PvarValues,
    ) -> Result<()> {
        self.with_handle(session, handle, |pvar_handle| pvar_handle.write(values))
    }

    fn lock_session(&self, session: SessionHandle) -> Result<MutexGuard<'_, State>> {
        let mut state = self.lock_state()?;
        state.sessions.get_mut(session.0).ok_or(Error::InvalidSession)?;
        Ok(state)
    }

    fn with_handle<T>(
        &self,
        session: SessionHandle,
        handle: PvarHandle,
        action: impl FnOnce(&mut PvarHandleState) -> Result<T>,
    ) -> Result<T> {
        let mut state = self.lock_session(session)?;
        let cells = watermark_cells(state.handle_state(session, handle)?).cloned().collect();
        state.distribute_peaks(cells);
        action(state.handle_state(session, handle)?)
    }

    /// Applies `action` to one handle, or returns `not_applicable` if it does not apply to that
    /// variable. With `MPI_T_PVAR_ALL_HANDLES`, it applies `action` to each of the session's
    /// handles for which `applies` holds.
    fn with_one_or_all_handles(
        &self,
        session: SessionHandle,
        handle: PvarHandle,
        applies: fn(&Pvar) -> bool,
        not_applicable: Error,
        action: fn(&mut PvarHandleState) -> Result<()>,
    ) -> Result<()> {
        if handle != PvarHandle::ALL {
            let checked = |pvar_handle: &mut PvarHandleState| {
                if applies(pvar_handle.declared) {
                    action(pvar_handle)
                } else {
                    Err(not_applicable)
                }
            };
            return self.with_handle(session, handle, checked);
        }
        let mut state = self.lock_session(session)?;
        let cells = state
            .pvar_handles
            .values_mut()
            .flat_map(|pvar_handle| watermark_cells(pvar_handle))
            .cloned()
            .collect();
        state.distribute_peaks(cells);
        // A failure on one handle does not stop the others. The standard gives it the same error
        // code as `not_applicable`.
        let mut outcome = Ok(());
        for pvar_handle in state.pvar_handles.values_mut() {
            if pvar_handle.session == session
                && applies(pvar_handle.declared)
                && action(pvar_handle).is_err()
            {
                outcome = Err(not_applicable.clone());
            }
        }
        outcome
    }
}

impl State {
    fn handle_state(
        &mut self,
        session: SessionHandle,
        handle: PvarHandle,
    ) -> Result<&mut PvarHandleState> {
        let pvar_handle = self.pvar_handles.get_mut(handle.0);
        pvar_handle.filter(|pvar_handle| pvar_handle.session == session).ok_or(Error::InvalidHandle)
    }

    /// Distributes the peaks of these watermarks to the started handles, and resets the peaks. A
    /// cell holds one peak however many handles watch it, so this runs before any of them is used.
    /// Each handle then sees only the peaks from the time for which it was started.
    fn distribute_peaks(&mut self, cells: Vec<Arc<PvarCell>>) {
        let mut peaks = Peaks::new();
        for cell in &cells {
            peaks.entry(Arc::as_ptr(cell)).or_insert_with(|| cell.take_peak());
        }
        if !peaks.is_empty() {
            for pvar_handle in self.pvar_handles.values_mut() {
                pvar_handle.merge_peaks(&peaks);
            }
        }
    }
}

fn watermark_cells(pvar_handle: &PvarHandleState) -> impl Iterator<Item = &Arc<PvarCell>> {
    pvar_handle.cells().iter().filter(|_| pvar_handle.declared.class == PvarClass::HighWatermark)
}
