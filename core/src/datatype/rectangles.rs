//! A datatype's bytes as the rectangles that a GPU's two-dimensional copies move.

use super::Datatype;
use super::layout::Layout;
use super::walk::{self, Coalescer, RunVisitor};

/// `height` rows of `width` bytes, which lie at equal distances in memory and in the packed stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rectangle {
    /// The offset of the first row from the buffer's base, and the distance to the next.
    pub at: isize,
    pub pitch: usize,
    /// The same in the part of the packed stream that is visited.
    pub position: usize,
    pub packed_pitch: usize,
    pub width: usize,
    pub height: usize,
}

impl Rectangle {
    pub fn row(at: isize, position: usize, width: usize) -> Self {
        Self { at, pitch: width, position, packed_pitch: width, width, height: 1 }
    }

    /// Appends `next` if the two together are a rectangle, and returns whether it has.
    fn try_extend(&mut self, next: Self) -> bool {
        let distance = usize::try_from(next.at.wrapping_sub(self.at)).unwrap_or(0);
        let is_adjacent = next.position == self.position + self.width && distance == self.width;
        if self.height == 1 && next.height == 1 && is_adjacent {
            *self = Self::row(self.at, self.position, self.width + next.width);
            return true;
        }
        let pitch = if self.height == 1 { distance } else { self.pitch };
        let continues = next.width == self.width
            && pitch >= self.width
            && Some(distance) == pitch.checked_mul(self.height)
            && next.position == self.position + self.height * self.packed_pitch
            && (next.height == 1 || (next.pitch, next.packed_pitch) == (pitch, self.packed_pitch));
        if continues {
            (self.pitch, self.height) = (pitch, self.height + next.height);
        }
        continues
    }
}

impl Datatype {
    /// Visits rectangles that together hold the `len` bytes of the packed stream from `offset` on.
    pub fn for_each_rectangle(&self, offset: usize, len: usize, visit: impl FnMut(Rectangle)) {
        let mut collector = Collector { visit, pending: None, position: 0 };
        walk::visit_elements(&mut collector, &self.map.layout, self.extent, offset, len);
        collector.pending.map(collector.visit);
    }
}

struct Collector<F> {
    visit: F,
    pending: Option<Rectangle>,
    /// How many bytes of the packed stream have been visited.
    position: usize,
}

impl<F: FnMut(Rectangle)> Collector<F> {
    fn push(&mut self, next: Rectangle) {
        if !self.pending.as_mut().is_some_and(|pending| pending.try_extend(next)) {
            self.pending.replace(next).map(&mut self.visit);
        }
    }
}

impl<F: FnMut(Rectangle)> RunVisitor for Collector<F> {
    fn run(&mut self, at: isize, len: usize) {
        self.push(Rectangle::row(at, self.position, len));
        self.position += len;
    }

    /// An array of many small structures becomes one rectangle for each field.
    fn strided(&mut self, at: isize, item: &Layout, count: usize, stride: isize) {
        if item.run_count() >= count || stride < item.size as isize {
            return walk::visit_each_strided(self, at, item, count, stride);
        }
        let (pitch, packed_pitch, mut position) = (stride as usize, item.size, self.position);
        let mut push_field = |at, width| {
            self.push(Rectangle { at, pitch, position, packed_pitch, width, height: count });
            position += width;
        };
        let mut fields = Coalescer::new(&mut push_field);
        walk::visit_layout(&mut fields, at, item);
        fields.flush();
        self.position += count * item.size;
    }
}
