//! Visiting the memory behind any range of a packed stream.
//!
//! A range is a partial item, whole items and another partial item at each level of the tree. Only
//! the partial ones need seeking; the whole ones go to the sink in bulk. Throughout, `at` is the
//! offset of the first byte of the layout that it comes with. Offsets wrap, as addresses do.

use super::layout::{Layout, Pattern};

/// Takes runs in stream order. The bulk methods may be overridden with faster equivalents.
pub(super) trait Sink: Sized {
    fn run(&mut self, at: isize, len: usize);

    fn strided(&mut self, at: isize, item: &Layout, count: usize, stride: isize) {
        each_strided(self, at, item, count, stride);
    }

    fn indexed(&mut self, at: isize, item: &Layout, offsets: &[isize]) {
        each_indexed(self, at, item, offsets);
    }

    fn sequence(&mut self, at: isize, parts: &[Layout]) {
        for part in parts {
            whole(self, at.wrapping_add(part.at), part);
        }
    }
}

#[inline]
pub(super) fn step(at: isize, index: usize, stride: isize) -> isize {
    at.wrapping_add(stride.wrapping_mul(index as isize))
}

pub(super) fn each_strided(
    sink: &mut impl Sink,
    at: isize,
    item: &Layout,
    count: usize,
    stride: isize,
) {
    for index in 0..count {
        whole(sink, step(at, index, stride), item);
    }
}

pub(super) fn each_indexed(sink: &mut impl Sink, at: isize, item: &Layout, offsets: &[isize]) {
    for &offset in offsets {
        whole(sink, at.wrapping_add(offset), item);
    }
}

/// Visits `len` bytes, from `skip` on, of the stream of elements that lie `extent` apart.
#[inline]
pub(super) fn elements(
    sink: &mut impl Sink,
    element: &Layout,
    extent: isize,
    skip: usize,
    len: usize,
) {
    if len == 0 || element.size == 0 {
        return;
    }
    if element.is_run() && extent == element.size as isize {
        sink.run(element.at.wrapping_add_unsigned(skip), len);
    } else {
        strided_range(sink, element.at, element, extent, skip, len);
    }
}

#[inline]
pub(super) fn whole(sink: &mut impl Sink, at: isize, layout: &Layout) {
    match layout.pattern() {
        None => sink.run(at, layout.size),
        Some(pattern) => whole_pattern(sink, at, pattern),
    }
}

pub(super) fn whole_pattern(sink: &mut impl Sink, at: isize, pattern: &Pattern) {
    match pattern {
        Pattern::Strided { item, count, stride } => sink.strided(at, item, *count, *stride),
        Pattern::Indexed { item, offsets } => sink.indexed(at, item, offsets),
        Pattern::Sequence { parts, .. } => sink.sequence(at, parts),
    }
}

/// Visits the `len` bytes of one layout from `skip` on. There is at least one.
fn range<S: Sink>(sink: &mut S, at: isize, layout: &Layout, skip: usize, len: usize) {
    match layout.pattern() {
        None => sink.run(at.wrapping_add_unsigned(skip), len),
        Some(Pattern::Strided { item, stride, .. }) => {
            strided_range(sink, at, item, *stride, skip, len);
        }
        Some(Pattern::Indexed { item, offsets }) => {
            let place = |index: usize| at.wrapping_add(offsets[index]);
            items(sink, item, skip, len, place, |sink, first, count| {
                sink.indexed(at, item, &offsets[first..][..count]);
            });
        }
        Some(Pattern::Sequence { parts, starts }) => {
            let end = skip + len;
            let first = starts.partition_point(|&start| start <= skip) - 1;
            let last = first + starts[first..].partition_point(|&start| start < end) - 1;
            let clipped = |sink: &mut S, index: usize| {
                let (part, start) = (&parts[index], starts[index]);
                let (from, to) = (skip.max(start), end.min(start + part.size));
                range(sink, at.wrapping_add(part.at), part, from - start, to - from);
            };
            clipped(sink, first);
            if last > first {
                sink.sequence(at, &parts[first + 1..last]);
                clipped(sink, last);
            }
        }
    }
}

fn strided_range(
    sink: &mut impl Sink,
    at: isize,
    item: &Layout,
    stride: isize,
    skip: usize,
    len: usize,
) {
    let place = |index| step(at, index, stride);
    items(sink, item, skip, len, place, |sink, first, count| {
        sink.strided(place(first), item, count, stride);
    });
}

/// Splits a range of equal items. `bulk` takes the index and the number of the whole ones.
#[inline]
fn items<S: Sink>(
    sink: &mut S,
    item: &Layout,
    skip: usize,
    mut len: usize,
    place: impl Fn(usize) -> isize,
    bulk: impl FnOnce(&mut S, usize, usize),
) {
    let (mut index, within) = (skip / item.size, skip % item.size);
    if within != 0 {
        let head = len.min(item.size - within);
        range(sink, place(index), item, within, head);
        index += 1;
        len -= head;
    }
    let (count, tail) = (len / item.size, len % item.size);
    if count != 0 {
        bulk(sink, index, count);
    }
    if tail != 0 {
        range(sink, place(index + count), item, 0, tail);
    }
}

/// Passes runs on, joining those that touch.
pub(super) struct Coalescer<'a> {
    visit: &'a mut dyn FnMut(isize, usize),
    at: isize,
    len: usize,
}

impl<'a> Coalescer<'a> {
    pub fn new(visit: &'a mut dyn FnMut(isize, usize)) -> Self {
        Self { visit, at: 0, len: 0 }
    }

    pub fn flush(&mut self) {
        if self.len != 0 {
            (self.visit)(self.at, std::mem::take(&mut self.len));
        }
    }
}

impl Sink for Coalescer<'_> {
    fn run(&mut self, at: isize, len: usize) {
        if self.at.wrapping_add_unsigned(self.len) != at {
            self.flush();
            self.at = at;
        }
        self.len += len;
    }
}
