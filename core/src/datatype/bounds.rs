//! Lower and upper bounds, in checked arithmetic.

use crate::{Error, Result, error};

#[cold]
pub(super) fn too_large() -> Error {
    error!(Arg, "the datatype's size or bounds exceed the limit of 2^63 - 1 bytes")
}

/// A product or sum of 64-bit numbers, if it too fits in 64 bits.
pub(super) fn narrow(value: i128) -> Result<isize> {
    value.try_into().map_err(|_| too_large())
}

/// Two offsets whose difference does not overflow. A resized type's `end` may be the lower.
#[derive(Clone, Copy, Default)]
pub(super) struct Span {
    pub start: isize,
    end: isize,
}

impl Span {
    pub fn new(start: i128, end: i128) -> Result<Self> {
        let span = Self { start: narrow(start)?, end: narrow(end)? };
        narrow(end - start).map(|_| span)
    }

    #[inline]
    pub fn len(self) -> isize {
        self.end - self.start
    }

    fn moved(self, start_by: isize, end_by: isize) -> Result<Self> {
        Self::new(self.start as i128 + start_by as i128, self.end as i128 + end_by as i128)
    }

    fn union(self, other: Self) -> Result<Self> {
        Self::new(self.start.min(other.start) as i128, self.end.max(other.end) as i128)
    }
}

/// What set a type's bounds. Where types are joined, only those of the highest origin count.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Origin {
    Nothing,
    Data,
    Resizing,
}

#[derive(Clone, Copy)]
pub(super) struct Bounds {
    /// The lower and upper bound.
    pub outer: Span,
    /// The true bounds, which are both 0 if there is no data.
    pub data: Span,
    pub alignment: usize,
    origin: Origin,
}

impl Bounds {
    pub const EMPTY: Self = Self::of(0, 1, Origin::Nothing);

    pub fn scalar(size: usize, alignment: usize) -> Self {
        Self::of(size, alignment, Origin::Data)
    }

    const fn of(size: usize, alignment: usize, origin: Origin) -> Self {
        let span = Span { start: 0, end: size as isize };
        Self { outer: span, data: span, alignment, origin }
    }

    /// The bounds of copies whose displacements range from `least` to `most`.
    pub fn spread(mut self, least: isize, most: isize) -> Result<Self> {
        if self.origin != Origin::Nothing {
            self.outer = self.outer.moved(least, most)?;
        }
        if self.data.len() != 0 {
            self.data = self.data.moved(least, most)?;
        }
        Ok(self)
    }

    pub fn join(self, other: Self) -> Result<Self> {
        let outer = match self.origin.cmp(&other.origin) {
            std::cmp::Ordering::Less => other.outer,
            std::cmp::Ordering::Equal => self.outer.union(other.outer)?,
            std::cmp::Ordering::Greater => self.outer,
        };
        let data = match (self.data.len(), other.data.len()) {
            (0, _) => other.data,
            (_, 0) => self.data,
            _ => self.data.union(other.data)?,
        };
        let alignment = self.alignment.max(other.alignment);
        Ok(Self { outer, data, alignment, origin: self.origin.max(other.origin) })
    }

    pub fn resized(self, lb: isize, extent: isize) -> Result<Self> {
        let outer = Span::new(lb as i128, lb as i128 + extent as i128)?;
        Ok(Self { outer, origin: Origin::Resizing, ..self })
    }

    /// Rounds the extent up as C does for a struct, unless the program has set it.
    pub fn padded(mut self) -> Result<Self> {
        if self.origin == Origin::Data {
            let padding = (-self.outer.len()).rem_euclid(self.alignment as isize);
            self.outer = self.outer.moved(0, padding)?;
        }
        Ok(self)
    }
}
