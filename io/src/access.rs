//! Reading and writing.

use std::ops::Range;
use std::rc::Rc;

use convoy_core::buffer::Buffer;
use convoy_core::coll::Team;
use convoy_core::datatype::{Datatype, Primitive};
use convoy_core::{Result, ensure};

use crate::representation;
use crate::{File, Position, View};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Read,
    Write,
}

/// Elements in the program's memory.
#[derive(Clone)]
pub struct Data {
    base: *mut u8,
    count: usize,
    datatype: Rc<Datatype>,
}

impl Data {
    /// # Safety
    /// As for [`Buffer::typed`].
    pub unsafe fn new(base: *mut u8, count: usize, datatype: Rc<Datatype>) -> Self {
        Self { base, count, datatype }
    }

    pub fn base(&self) -> *mut u8 {
        self.base
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// The bytes of its packed stream.
    pub(crate) fn len(&self) -> usize {
        self.count * self.datatype.size()
    }

    pub fn datatype(&self) -> &Rc<Datatype> {
        &self.datatype
    }
}

/// An access that has been checked.
pub struct Access {
    pub(crate) file: Rc<File>,
    pub(crate) view: Rc<View>,
    pub(crate) direction: Direction,
    /// The data as it is stored, and the part of the view's stream that it is.
    pub(crate) stored: Buffer,
    pub(crate) stream: Range<usize>,
    /// Whether the stream's place has yet to be claimed. That may need rank 0, for which no
    /// nonblocking call waits.
    at_shared_pointer: bool,
    data: Data,
    /// An error if it only stands in for an access that was refused.
    pub(crate) soundness: Result<()>,
}

impl File {
    /// Checks an access. Unless it is at the shared pointer, that also finds its place and moves the
    /// pointer past it.
    pub async fn prepare(
        self: &Rc<Self>,
        direction: Direction,
        position: Position,
        data: Data,
    ) -> Result<Access> {
        let stored = self.as_stored(direction, &data)?;
        self.place(direction, position, stored, data).await
    }

    /// The same for a collective access. A rank whose own is refused takes part with no data, so
    /// that all fail together and none is left waiting.
    pub async fn prepare_together(
        self: &Rc<Self>,
        direction: Direction,
        position: Position,
        data: Result<Data>,
    ) -> Access {
        let placed = match data.and_then(|data| Ok((self.as_stored(direction, &data)?, data))) {
            Ok((stored, data)) => self.place(direction, position, stored, data).await,
            Err(error) if position == Position::Ordered => {
                self.claim(position, 0).await.and(Err(error))
            }
            Err(error) => Err(error),
        };
        placed.unwrap_or_else(|error| {
            let datatype = Datatype::primitive(Primitive::Byte);
            let data = Data { base: std::ptr::null_mut(), count: 0, datatype };
            let (file, view, stored) = (self.clone(), self.view(), Buffer::EMPTY);
            let (stream, at_shared_pointer, soundness) = (0..0, false, Err(error));
            Access { file, view, direction, stored, stream, at_shared_pointer, data, soundness }
        })
    }

    fn as_stored(&self, direction: Direction, data: &Data) -> Result<Buffer> {
        match direction {
            Direction::Write => self.check_writable()?,
            Direction::Read => ensure!(
                self.mode.read,
                Access,
                "{} was opened with MPI_MODE_WRONLY",
                self.storage.path().display()
            ),
        }
        let view = self.view();
        let stored = match &view.representation {
            // SAFETY: whoever made `data` vouched for its elements.
            None => unsafe { Buffer::typed(data.base, data.count, &data.datatype) }?,
            Some(other) if direction == Direction::Write => representation::encode(&**other, data)?,
            Some(other) => Buffer::scratch(representation::stored_len(&**other, data)?)?,
        };
        let (len, unit) = (stored.len(), view.unit);
        ensure!(
            len % unit == 0,
            Type,
            "the data has {len} bytes, which is no multiple of the etype's {unit}"
        );
        Ok(stored)
    }

    async fn place(
        self: &Rc<Self>,
        direction: Direction,
        position: Position,
        stored: Buffer,
        data: Data,
    ) -> Result<Access> {
        let mut access = Access {
            file: self.clone(),
            view: self.view(),
            direction,
            stored,
            stream: 0..0,
            at_shared_pointer: position == Position::Shared,
            data,
            soundness: Ok(()),
        };
        if !access.at_shared_pointer {
            access.claim(position).await?;
        }
        Ok(access)
    }
}

impl Access {
    async fn claim(&mut self, position: Position) -> Result<()> {
        let len = self.stored.len();
        let offset = self.file.claim(position, (len / self.view.unit) as u64).await?;
        self.view.stream(offset, len).map(|stream| self.stream = stream)
    }

    /// Moves the data, together with the team's ranks if there is one. Returns how many bytes of the
    /// program's data that was, which for a read may be fewer than were asked for.
    pub async fn run(mut self, team: Option<&Team>) -> Result<usize> {
        if self.at_shared_pointer {
            self.claim(Position::Shared).await?;
        }
        let moved = match team {
            Some(team) => self.run_together(team).await?,
            None => self.run_alone().await?,
        };
        match (&self.view.representation, self.direction) {
            (None, _) => Ok(moved),
            (Some(_), Direction::Write) => Ok(self.data.len()),
            (Some(other), Direction::Read) => {
                representation::decode(&**other, &self.data, &self.stored.slice(0..moved))
            }
        }
    }
}
