//! Reading and writing.

use std::ops::Range;
use std::rc::Rc;

use convoy_core::buffer::Buffer;
use convoy_core::coll::Team;
use convoy_core::datatype::{Datatype, Primitive};
use convoy_core::{Result, ensure};

use crate::representation::as_stored;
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

    pub fn datatype(&self) -> &Rc<Datatype> {
        &self.datatype
    }
}

/// An access whose place in the file is settled.
pub struct Access {
    pub(crate) file: Rc<File>,
    pub(crate) view: Rc<View>,
    pub(crate) direction: Direction,
    /// The data as it is stored, and the part of the view's stream that it is.
    pub(crate) stored: Buffer,
    pub(crate) stream: Range<usize>,
    data: Data,
    /// An error if it only stands in for an access that was refused.
    pub(crate) soundness: Result<()>,
}

impl File {
    /// Checks an access, finds its place, and moves the pointer past it.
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
            Access { file, view, direction, stored, stream: 0..0, data, soundness: Err(error) }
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
            Some(other) => {
                let stored = Buffer::scratch(
                    as_stored(&data.datatype, Some(&**other))?.size().saturating_mul(data.count),
                )?;
                if direction == Direction::Write {
                    with_bytes(&stored, |bytes| other.encode(data, bytes))?;
                }
                stored
            }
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
        let (view, len) = (self.view(), stored.len());
        let stream = view.stream(self.claim(position, (len / view.unit) as u64).await?, len)?;
        Ok(Access { file: self.clone(), view, direction, stored, stream, data, soundness: Ok(()) })
    }
}

impl Access {
    /// The most that is packed or unpacked at a time.
    const STAGE_BYTES: usize = 1 << 20;

    /// Moves the data, together with the team's ranks if there is one. Returns how many bytes of the
    /// program's data that was, which for a read may be fewer than were asked for.
    pub async fn run(self, team: Option<&Team>) -> Result<usize> {
        let moved = match team {
            Some(team) => self.run_together(team).await?,
            None => self.run_alone()?,
        };
        let Some(representation) = &self.view.representation else { return Ok(moved) };
        let count = moved.checked_div(self.stored.len() / self.data.count.max(1)).unwrap_or(0);
        if self.direction == Direction::Read && count > 0 {
            with_bytes(&self.stored, |bytes| {
                representation.decode(&Data { count, ..self.data.clone() }, bytes)
            })?;
        }
        Ok(count * self.data.datatype.size())
    }

    pub(crate) fn run_alone(&self) -> Result<usize> {
        if self.file.is_atomic() && !self.stream.is_empty() {
            let writes = self.direction == Direction::Write;
            return self
                .file
                .storage
                .exclusively(self.view.span(&self.stream), writes, || self.move_in_stages());
        }
        self.move_in_stages()
    }

    fn move_in_stages(&self) -> Result<usize> {
        if self.stored.region().is_some() {
            return with_bytes(&self.stored, |bytes| self.move_bytes(self.stream.start, bytes));
        }
        let (len, mut moved) = (self.stored.len(), 0);
        let mut stage = vec![0; len.min(Self::STAGE_BYTES)];
        while moved < len {
            let stage = &mut stage[..(len - moved).min(Self::STAGE_BYTES)];
            if self.direction == Direction::Write {
                self.stored.read(moved, stage);
            }
            let count = self.move_bytes(self.stream.start + moved, stage)?;
            if self.direction == Direction::Read {
                self.stored.write(moved, &stage[..count]);
            }
            moved += count;
            if count < stage.len() {
                break;
            }
        }
        Ok(moved)
    }

    /// Moves the stream's bytes from `start` on, until the first failure or the end of the file.
    fn move_bytes(&self, start: usize, bytes: &mut [u8]) -> Result<usize> {
        let (storage, mut moved, mut going) = (&self.file.storage, 0, Ok(true));
        self.view.for_each_run(start..start + bytes.len(), |offset, len| {
            if let Ok(true) = going {
                let run = &mut bytes[moved..moved + len];
                let count = match self.direction {
                    Direction::Read => storage.read(offset, run),
                    Direction::Write => storage.write(offset, run).map(|()| len),
                };
                going = count.inspect(|count| moved += count).map(|count| count == len);
            }
        });
        going.map(|_| moved)
    }
}

/// Lends out the bytes of a buffer that is contiguous.
pub(crate) fn with_bytes<T>(buffer: &Buffer, action: impl FnOnce(&mut [u8]) -> T) -> T {
    // SAFETY: no operation is using the buffer, and what is written from is only read.
    action(buffer.region().map_or(&mut [], |mut region| unsafe { region.as_mut() }))
}
