//! Reading and writing, and the file pointers that say where.

use std::ops::Range;
use std::rc::Rc;

use convoy_core::buffer::Buffer;
use convoy_core::coll::{Call, Team};
use convoy_core::datatype::Datatype;
use convoy_core::{Result, ensure, error};

use crate::representation::as_stored;
use crate::{File, View};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Read,
    Write,
}

/// Where an access begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    /// In etypes.
    At(i64),
    Individual,
    Shared,
    /// At the shared pointer, behind the lower ranks. Finding that place is collective.
    Ordered,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Whence {
    Start,
    Current,
    End,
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
}

impl File {
    /// Checks an access, finds its place, and moves the pointer past it.
    pub async fn prepare(
        self: &Rc<Self>,
        direction: Direction,
        position: Position,
        data: Data,
    ) -> Result<Access> {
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
                    with_bytes(&stored, |bytes| other.encode(&data, bytes))?;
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
        let stream = view.stream(self.claim(position, (len / unit) as u64).await?, len)?;
        Ok(Access { file: self.clone(), view, direction, stored, stream, data })
    }

    async fn claim(&self, position: Position, etypes: u64) -> Result<u64> {
        match position {
            Position::At(offset) => self.check_random_access().and(not_negative(offset.into())),
            Position::Individual => self
                .check_random_access()
                .map(|()| self.position.replace(self.position.get().saturating_add(etypes))),
            Position::Shared => self.shared.advance(etypes).await,
            Position::Ordered => {
                let team = self.team();
                let amounts = team.gather_all(etypes).await?;
                let start = if team.rank() == 0 {
                    self.shared.advance(amounts.iter().sum()).await?
                } else {
                    0
                };
                Ok(team.gather_all(start).await?[0] + amounts[..team.rank()].iter().sum::<u64>())
            }
        }
    }

    pub fn position(&self) -> Result<u64> {
        self.check_random_access().map(|()| self.position.get())
    }

    pub fn seek(&self, offset: i64, whence: Whence) -> Result<()> {
        self.position.set(self.sought(self.position()?, offset, whence)?);
        Ok(())
    }

    pub async fn shared_position(&self) -> Result<u64> {
        self.check_random_access()?;
        self.shared.advance(0).await
    }

    /// Collective.
    pub async fn seek_shared(&self, offset: i64, whence: Whence) -> Result<()> {
        self.check_random_access()?;
        let team = self.team();
        team.check_same(offset as u64, "the offset").await?;
        let current = if team.rank() == 0 { Some(self.shared.advance(0).await?) } else { None };
        let sought = current.map(|current| self.sought(current, offset, whence)).transpose();
        sought.iter().flatten().for_each(|&sought| self.shared.set(sought));
        team.agree(sought).await?;
        team.collective(&Call::Barrier).await
    }

    fn sought(&self, current: u64, offset: i64, whence: Whence) -> Result<u64> {
        let origin = match whence {
            Whence::Start => 0,
            Whence::Current => current,
            Whence::End => self.view().end_offset(self.size()?),
        };
        not_negative(i128::from(origin) + i128::from(offset))
    }
}

fn not_negative(offset: i128) -> Result<u64> {
    offset
        .try_into()
        .map_err(|_| error!(Arg, "the offset {offset} lies before the start of the view"))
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
