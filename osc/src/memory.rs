//! The memory that a process exposes in a window.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;

use convoy_core::{Result, ensure, error};

/// One rank's part of a window.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    /// Null where this process cannot reach it.
    pub base: *mut u8,
    pub size: usize,
    pub unit: usize,
}

impl Part {
    /// Of a dynamic window, whose displacements are addresses.
    pub(crate) const DYNAMIC: Self = Self { base: std::ptr::null_mut(), size: 0, unit: 1 };
}

/// The ranges that accesses may touch, as offsets from the window's base.
#[derive(Default)]
pub(crate) struct Exposed(RefCell<BTreeMap<i64, i64>>);

impl Exposed {
    pub fn attach(&self, range: Range<i64>) -> Result<()> {
        let mut ranges = self.0.borrow_mut();
        let before = ranges.range(..range.end).next_back();
        let overlaps = before.is_some_and(|(_, &end)| end > range.start) && !range.is_empty();
        ensure!(
            !overlaps,
            RmaAttach,
            "the memory overlaps some that is already attached to the window"
        );
        let end = ranges.entry(range.start).or_insert(range.end);
        *end = range.end.max(*end);
        Ok(())
    }

    pub fn detach(&self, start: i64) -> Result<()> {
        let removed = self.0.borrow_mut().remove(&start);
        removed
            .map(drop)
            .ok_or_else(|| error!(Base, "no memory is attached to the window at {start:#x}"))
    }

    /// Whether every one of `len` bytes at `offset` is exposed, perhaps by ranges that touch.
    pub fn covers(&self, mut offset: i64, len: u64) -> bool {
        let Some(end) = offset.checked_add_unsigned(len) else { return false };
        let ranges = self.0.borrow();
        while offset < end {
            match ranges.range(..=offset).next_back() {
                Some((_, &reached)) if reached > offset => offset = reached,
                _ => return false,
            }
        }
        true
    }
}
