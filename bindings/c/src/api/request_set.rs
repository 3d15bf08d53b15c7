//! The steps of the calls that complete several requests (MPI 5.0, "Multiple Completions").
//!
//! A request is *finished* when its operation has ended but no wait or test has completed the
//! request yet. A *variable* is the program's `MPI_Request` variable, which holds a handle.

use std::cell::Cell;
use std::task::Poll;

use convoy_core::{Class, Error};

use super::prelude::*;
use crate::abi::Handle;
use crate::error_codes::error_code;
use crate::objects::Search;

/// What a call does with a request that is not pending. A wait or a test completes it, and
/// `MPI_Request_get_status` and its variants only inspect it.
#[derive(Clone, Copy)]
pub enum WhenFinished {
    Complete,
    Inspect,
}

/// Whether a call blocks until a request is finished, or polls and stores a flag.
pub enum CallKind {
    Wait,
    Test(Out<bool>),
}

impl WhenFinished {
    #[inline(always)]
    pub fn apply(self, mpi: Mpi, variable: &Cell<Handle>, status: StatusOut) -> Result<()> {
        match self {
            Self::Complete => mpi.requests.complete(variable, status),
            Self::Inspect => mpi.requests.inspect(variable.get(), status),
        }
    }
}

pub fn is_still_pending(result: &Result<()>) -> bool {
    matches!(result, Err(error) if error.class() == Class::ProcFailedPending)
}

/// The program's array of request handles.
#[derive(Clone, Copy)]
pub struct RequestSet<'a> {
    mpi: Mpi,
    pub variables: &'a [Cell<Handle>],
}

impl<'a> RequestSet<'a> {
    pub fn new(count: i32, requests: &'a ArrayMut<Request>) -> Result<Self> {
        requests
            .cells(Count(count.into()).get()?)
            .map(|variables| Self { mpi: requests.access, variables })
    }

    pub fn check(self) -> Result<()> {
        self.mpi.requests.check(self.variables)
    }

    fn search(self) -> Result<Search> {
        self.mpi.requests.find_finished(self.variables)
    }

    /// Lists the finished requests from the index `first` on, and checks every handle there.
    fn finished_indices(self, mut first: usize) -> Result<Vec<usize>> {
        let mut indices = Vec::new();
        while let Search::Finished(skipped) =
            self.mpi.requests.find_finished(&self.variables[first..])?
        {
            indices.push(first + skipped);
            first += skipped + 1;
        }
        Ok(indices)
    }

    /// Returns a condition that holds once no request is pending. It does not look again at a
    /// request that it has found complete.
    fn none_is_pending(self) -> impl FnMut() -> bool {
        let mut rest = self.variables;
        move || {
            while let [first, others @ ..] = rest
                && !self.mpi.requests.is_pending(first.get())
            {
                rest = others;
            }
            rest.is_empty()
        }
    }

    /// Runs `end` on the requests at `indices`, with consecutive statuses. If any fails, the result
    /// is `MPI_ERR_IN_STATUS`, and each status holds its request's error.
    #[inline(always)]
    pub fn finish_each(
        self,
        indices: impl Iterator<Item = usize>,
        statuses: StatusesOut,
        end: impl Fn(&Cell<Handle>, StatusOut) -> Result<()>,
    ) -> Result<()> {
        #[cold]
        fn record_error(
            first: &mut Option<(usize, Error)>,
            index: usize,
            error: Error,
            status: StatusOut,
        ) {
            status.set_error(error_code(&error));
            if first.as_ref().is_none_or(|(_, earlier)| earlier.class() == Class::Pending) {
                *first = Some((index, error));
            }
        }
        let mut first_error = None;
        for (position, index) in indices.enumerate() {
            let status = statuses.at(position);
            match end(&self.variables[index], status) {
                Ok(()) => status.set_error(abi::SUCCESS),
                Err(error) => record_error(&mut first_error, index, error, status),
            }
        }
        first_error.map_or(Ok(()), |(index, error)| {
            Err(Error::new(
                Class::InStatus,
                format_args!("request {index}: {}: {error}", error.class().name()),
            ))
        })
    }

    /// Implements `MPI_Waitall` in a fault-tolerant job. It returns as soon as one request meets a
    /// failure, since the others may wait for ranks that have given up.
    #[inline(never)]
    pub fn wait_for_all_or_failure(self, statuses: StatusesOut) -> Result<()> {
        let mut none_is_pending = self.none_is_pending();
        self.mpi.wait_until(|| none_is_pending() || self.has_met_failure());
        self.complete_after_failure(statuses)
    }

    fn has_met_failure(self) -> bool {
        let has_seen_failure = self.mpi.engine().pml().failure_events() > 0;
        has_seen_failure
            && self.variables.iter().any(|it| self.mpi.requests.has_met_failure(it.get()))
    }

    /// Completes the requests that can be, and gives the others `MPI_ERR_PENDING`.
    fn complete_after_failure(self, statuses: StatusesOut) -> Result<()> {
        let mpi = self.mpi;
        self.finish_each(0..self.variables.len(), statuses, |variable, status| {
            match mpi.requests.try_complete(variable, status) {
                Poll::Ready(result) => result,
                Poll::Pending => Err(error!(Pending, "another request has failed; wait again")),
            }
        })
    }

    pub fn test_all(
        self,
        when_finished: WhenFinished,
        flag: Out<bool>,
        statuses: StatusesOut,
    ) -> Result<()> {
        self.check()?;
        let finished = self.mpi.test_with_progress(self.none_is_pending());
        flag.set(finished)?;
        if !finished && matches!(when_finished, WhenFinished::Complete) && self.has_met_failure() {
            return self.complete_after_failure(statuses);
        }
        let count = if finished { self.variables.len() } else { 0 };
        self.finish_each(0..count, statuses, |variable, status| {
            when_finished.apply(self.mpi, variable, status)
        })
    }

    /// Completes or inspects one finished request. A test sets its flag if there was one, or if no
    /// request is active.
    pub fn wait_or_test_any(
        self,
        kind: CallKind,
        when_finished: WhenFinished,
        index: Out<usize>,
        status: StatusOut,
    ) -> Result<()> {
        index.set_raw(abi::UNDEFINED);
        let state = match kind {
            CallKind::Wait => self.wait_for_one(),
            CallKind::Test(_) => self.poll_for_one(),
        };
        let (is_found, result) = match state {
            Err(error) => (false, Err(error)),
            Ok(Search::NoneActive) => {
                status.set_empty();
                (true, Ok(()))
            }
            Ok(Search::NoneFinished) => (false, Ok(())),
            Ok(Search::Finished(found)) => (
                true,
                index.set(found).and(when_finished.apply(self.mpi, &self.variables[found], status)),
            ),
        };
        match kind {
            CallKind::Wait => result,
            CallKind::Test(flag) => flag.set(is_found && !is_still_pending(&result)).and(result),
        }
    }

    pub fn wait_some(
        self,
        outcount: Out<usize>,
        indices: ArrayMut<usize>,
        statuses: StatusesOut,
    ) -> Result<()> {
        self.finish_some(self.wait_for_one()?, WhenFinished::Complete, outcount, indices, statuses)
    }

    pub fn test_some(
        self,
        when_finished: WhenFinished,
        outcount: Out<usize>,
        indices: ArrayMut<usize>,
        statuses: StatusesOut,
    ) -> Result<()> {
        self.finish_some(self.poll_for_one()?, when_finished, outcount, indices, statuses)
    }

    /// Completes or inspects every finished request.
    fn finish_some(
        self,
        search: Search,
        when_finished: WhenFinished,
        outcount: Out<usize>,
        indices: ArrayMut<usize>,
        statuses: StatusesOut,
    ) -> Result<()> {
        let finished: Vec<_> = match search {
            Search::NoneActive => return outcount.set_or_undefined(None),
            Search::NoneFinished => return outcount.set(0),
            Search::Finished(first) => self.finished_indices(first)?,
        };
        outcount.set(finished.len())?;
        indices.set(finished.len(), finished.iter().copied())?;
        self.finish_each(finished.into_iter(), statuses, |variable, status| {
            when_finished.apply(self.mpi, variable, status)
        })
    }

    /// Waits until a request is finished, unless none is active.
    fn wait_for_one(self) -> Result<Search> {
        let mut search = Ok(Search::NoneFinished);
        self.mpi.wait_until(self.search_into(&mut search));
        search
    }

    /// Polls if requests are active and none is finished.
    fn poll_for_one(self) -> Result<Search> {
        let mut search = Ok(Search::NoneFinished);
        self.mpi.test_with_progress(self.search_into(&mut search));
        search
    }

    /// Returns a condition that holds once there is no reason to wait, and that keeps its result.
    fn search_into(self, search: &mut Result<Search>) -> impl FnMut() -> bool {
        move || {
            *search = self.search();
            !matches!(search, Ok(Search::NoneFinished))
        }
    }
}
