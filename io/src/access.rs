//! Checking a read or a write, finding its offset in the file, and running it.
//!
//! The view's *stream* is the bytes that the rank can see, one after another with no gaps.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;

use convoy_core::buffer::Buffer;
use convoy_core::coll::{Form, Team};
use convoy_core::request::{ActiveRequest, Status};
use convoy_core::task::Task;
use convoy_core::{Error, Result, ensure};

use crate::representation::{self, Data};
use crate::{Direction, File, Position, View};

/// An access that has been checked.
pub struct Access {
    pub(crate) file: Rc<File>,
    pub(crate) view: Rc<View>,
    pub(crate) direction: Direction,
    /// Whether the system calls run on the caller's thread or in the background.
    pub(crate) form: Form,
    /// The data in the file's representation.
    pub(crate) file_data: Buffer,
    /// The range of the view's stream that is read or written.
    pub(crate) stream_range: Range<usize>,
    /// Whether `stream_range` has yet to be set from the shared pointer. That may need a reply from
    /// rank 0, and a nonblocking call must not wait for one.
    awaits_shared_pointer: bool,
    data: Data,
    is_collective: bool,
    /// The reason why this rank's part of a collective access was refused. The rank still takes
    /// part with no data, so that all fail together and none is left waiting.
    pub(crate) argument_error: Option<Error>,
}

impl File {
    /// Checks an independent access. Unless it is at the shared pointer, this also finds its offset
    /// and moves the pointer past it.
    pub async fn check_independent_access(
        self: &Rc<Self>,
        direction: Direction,
        position: Position,
        data: Data,
    ) -> Result<Access> {
        let mut access = Access::empty(self, direction);
        access.set_data(data)?;
        access.resolve_position(position).await?;
        Ok(access)
    }

    /// Checks a collective access and finds its offset. Its errors are reported when it runs.
    pub async fn check_collective_access(
        self: &Rc<Self>,
        direction: Direction,
        position: Position,
        data: Result<Data>,
    ) -> Access {
        let mut access = Access::empty(self, direction);
        let checked = data.and_then(|data| access.set_data(data));
        // Finding the offset of an ordered access is collective, so a rank that was refused joins
        // in with no data.
        let located = match checked {
            Ok(()) => access.resolve_position(position).await,
            Err(error) if position == Position::Ordered => {
                access.resolve_position(position).await.and(Err(error))
            }
            Err(error) => Err(error),
        };
        if let Err(error) = located {
            access = Access { argument_error: Some(error), ..Access::empty(self, direction) };
        }
        Access { is_collective: true, ..access }
    }
}

impl Access {
    fn empty(file: &Rc<File>, direction: Direction) -> Self {
        let view = file.view();
        Self {
            file: file.clone(),
            data: Data::empty(view.etype.clone()),
            view,
            direction,
            form: Form::Blocking,
            file_data: Buffer::EMPTY,
            stream_range: 0..0,
            awaits_shared_pointer: false,
            is_collective: false,
            argument_error: None,
        }
    }

    fn set_data(&mut self, data: Data) -> Result<()> {
        match self.direction {
            Direction::Write => self.file.check_writable()?,
            Direction::Read => self.file.check_readable()?,
        }
        let stored = match (self.view.representation.as_deref(), self.direction) {
            (None, _) => data.buffer().clone(),
            (Some(representation), Direction::Write) => {
                representation::encode(representation, &data)?
            }
            (Some(representation), Direction::Read) => {
                Buffer::scratch(representation::stored_len(representation, &data)?)?
            }
        };
        let (len, unit) = (stored.len(), self.view.etype_size);
        ensure!(
            len % unit == 0,
            Type,
            "the data has {len} bytes, which is no multiple of the etype's {unit}"
        );
        (self.file_data, self.data) = (stored, data);
        Ok(())
    }

    async fn resolve_position(&mut self, position: Position) -> Result<()> {
        self.awaits_shared_pointer = position == Position::Shared;
        if self.awaits_shared_pointer { Ok(()) } else { self.set_stream_range(position).await }
    }

    async fn set_stream_range(&mut self, position: Position) -> Result<()> {
        let len = self.file_data.len();
        let offset =
            self.file.get_offset_and_advance(position, (len / self.view.etype_size) as u64).await?;
        self.stream_range = self.view.stream_range(offset, len)?;
        Ok(())
    }

    /// Runs the access as a blocking call. The result is how many bytes of the program's data were
    /// moved, which for a read may be fewer than were asked for.
    pub async fn run(self) -> Result<usize> {
        let team = self.next_team();
        self.move_data(team).await
    }

    /// Starts the access as a nonblocking call.
    pub fn start(mut self) -> ActiveRequest {
        self.form = Form::Nonblocking;
        let (file, team) = (self.file.clone(), self.next_team());
        let engine = file.comm.engine().clone();
        let status = Rc::new(Cell::new(Status::FileAccess(0)));
        let reported = status.clone();
        file.accesses_in_progress.update(|count| count + 1);
        let task = Task::new(engine.pool(), || async move {
            let moved = self.move_data(team).await;
            file.accesses_in_progress.update(|count| count - 1);
            reported.set(Status::FileAccess(moved?));
            Ok(())
        });
        ActiveRequest::TaskWithStatus(engine.tasks().start(task), status)
    }

    /// Takes the team of a collective access. That must happen in the order of the program's calls.
    fn next_team(&self) -> Option<Team> {
        self.is_collective.then(|| self.file.team(self.form))
    }

    async fn move_data(mut self, team: Option<Team>) -> Result<usize> {
        if self.awaits_shared_pointer {
            self.set_stream_range(Position::Shared).await?;
        }
        let moved = match &team {
            Some(team) => self.run_collective(team).await?,
            None => self.run_independent().await?,
        };
        match (self.view.representation.as_deref(), self.direction) {
            (None, _) => Ok(moved),
            (Some(_), Direction::Write) => Ok(self.data.buffer().len()),
            (Some(representation), Direction::Read) => {
                representation::decode(representation, &self.data, &self.file_data.slice(0..moved))
            }
        }
    }
}
