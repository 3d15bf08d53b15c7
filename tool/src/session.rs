//! Sessions, and the calls on a performance variable's handle.

use std::sync::Arc;

use convoy_core::mca::{Cell, Pvar, PvarClass};
use parking_lot::MutexGuard;

use crate::meter::{Meter, Peaks};
use crate::pvar::is_readonly;
use crate::{
    CommReader, Error, Layout, PvarHandle, PvarValues, Result, SessionHandle, State, Tool, position,
};

impl Tool {
    pub fn pvar_session_create(&self) -> Result<SessionHandle> {
        self.enter()?.sessions.insert(()).map(SessionHandle).ok_or(Error::OutOfSessions)
    }

    /// Frees the session's handles too.
    pub fn pvar_session_free(&self, session: SessionHandle) -> Result<()> {
        let mut state = self.enter()?;
        state.sessions.remove(session.0).ok_or(Error::InvalidSession)?;
        state.meters.retain(|meter| meter.session != session);
        Ok(())
    }

    /// `comm` is needed if the variable is bound to a communicator, and is ignored if not.
    pub fn pvar_handle_alloc(
        &self,
        session: SessionHandle,
        index: i32,
        comm: Option<Box<dyn CommReader>>,
    ) -> Result<(PvarHandle, Layout)> {
        let mut state = self.enter_session(session)?;
        let entry = self.registry.pvar(position(index)?).ok_or(Error::InvalidIndex)?;
        let meter = Meter::new(session, entry, comm)?;
        state.share_peaks(watermarks(&meter).cloned().collect());
        let layout = meter.layout();
        let handle = state.meters.insert(meter).ok_or(Error::OutOfHandles)?;
        Ok((PvarHandle(handle), layout))
    }

    pub fn pvar_handle_free(&self, session: SessionHandle, handle: PvarHandle) -> Result<()> {
        let mut state = self.enter_session(session)?;
        state.meter(session, handle)?;
        state.meters.remove(handle.0);
        Ok(())
    }

    /// Tells a binding what is in the buffer given to `MPI_T_pvar_write`.
    pub fn pvar_layout(&self, session: SessionHandle, handle: PvarHandle) -> Result<Layout> {
        self.with_meter(session, handle, |meter| Ok(meter.layout()))
    }

    pub fn pvar_start(&self, session: SessionHandle, handle: PvarHandle) -> Result<()> {
        let suits = |pvar: &Pvar| !pvar.continuous;
        self.with_each(session, handle, suits, Error::PvarNoStartStop, Meter::start)
    }

    pub fn pvar_stop(&self, session: SessionHandle, handle: PvarHandle) -> Result<()> {
        let suits = |pvar: &Pvar| !pvar.continuous;
        self.with_each(session, handle, suits, Error::PvarNoStartStop, Meter::stop)
    }

    pub fn pvar_reset(&self, session: SessionHandle, handle: PvarHandle) -> Result<()> {
        let reset = |meter: &mut Meter| meter.read_and_reset().map(drop);
        self.with_each(session, handle, |pvar| !is_readonly(pvar), Error::PvarNoWrite, reset)
    }

    pub fn pvar_read(&self, session: SessionHandle, handle: PvarHandle) -> Result<PvarValues> {
        self.with_meter(session, handle, Meter::read)
    }

    pub fn pvar_readreset(&self, session: SessionHandle, handle: PvarHandle) -> Result<PvarValues> {
        self.with_meter(session, handle, Meter::read_and_reset)
    }

    pub fn pvar_write(
        &self,
        session: SessionHandle,
        handle: PvarHandle,
        values: &PvarValues,
    ) -> Result<()> {
        self.with_meter(session, handle, |meter| meter.write(values))
    }

    fn enter_session(&self, session: SessionHandle) -> Result<MutexGuard<'_, State>> {
        let mut state = self.enter()?;
        state.sessions.get_mut(session.0).ok_or(Error::InvalidSession)?;
        Ok(state)
    }

    fn with_meter<T>(
        &self,
        session: SessionHandle,
        handle: PvarHandle,
        action: impl FnOnce(&mut Meter) -> Result<T>,
    ) -> Result<T> {
        let mut state = self.enter_session(session)?;
        let cells = watermarks(state.meter(session, handle)?).cloned().collect();
        state.share_peaks(cells);
        action(state.meter(session, handle)?)
    }

    /// Acts on one handle, which gets `refusal` unless the action suits it, or on all that it suits.
    fn with_each(
        &self,
        session: SessionHandle,
        handle: PvarHandle,
        suits: fn(&Pvar) -> bool,
        refusal: Error,
        action: fn(&mut Meter) -> Result<()>,
    ) -> Result<()> {
        if handle != PvarHandle::ALL {
            let checked = |meter: &mut Meter| {
                if suits(meter.declared) { action(meter) } else { Err(refusal) }
            };
            return self.with_meter(session, handle, checked);
        }
        let mut state = self.enter_session(session)?;
        let cells =
            state.meters.values_mut().flat_map(|meter| watermarks(meter)).cloned().collect();
        state.share_peaks(cells);
        // One failure does not spare the others, and the standard gives it the refusal's code.
        let mut outcome = Ok(());
        for meter in state.meters.values_mut() {
            if meter.session == session && suits(meter.declared) && action(meter).is_err() {
                outcome = Err(refusal.clone());
            }
        }
        outcome
    }
}

impl State {
    fn meter(&mut self, session: SessionHandle, handle: PvarHandle) -> Result<&mut Meter> {
        let meter = self.meters.get_mut(handle.0);
        meter.filter(|meter| meter.session == session).ok_or(Error::InvalidHandle)
    }

    /// A watermark's cell holds one peak, however many meters watch it. Before any of them is
    /// used, that peak goes to those that are running and the cell starts afresh, so each meter
    /// sees just the peaks of the time for which it ran.
    fn share_peaks(&mut self, cells: Vec<Arc<Cell>>) {
        let mut peaks = Peaks::new();
        for cell in &cells {
            peaks.entry(Arc::as_ptr(cell)).or_insert_with(|| cell.take_peak());
        }
        if !peaks.is_empty() {
            self.meters.values_mut().for_each(|meter| meter.note_peaks(&peaks));
        }
    }
}

fn watermarks(meter: &Meter) -> impl Iterator<Item = &Arc<Cell>> {
    meter.cells().iter().filter(|_| meter.declared.class == PvarClass::HighWatermark)
}
