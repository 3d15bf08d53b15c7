//! The pml's part in [shared memory](crate::shared): it finds the areas, wakes peers, and polls the
//! words that tasks wait for.

use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Pml;
use crate::btl::{AwaitedWords, Region, WordId};
use crate::engine::Progress;
use crate::peer::Peer;
use crate::task::TaskId;

/// A word in shared memory, on which a task or a blocking call waits until it is at least `value`.
pub(super) struct WatchedWord {
    word: NonNull<AtomicU64>,
    /// This is `None` for a word in private memory, whose writer has its own way to end a sleep.
    id: Option<WordId>,
    value: u64,
    /// The task to wake. `None` stands for a blocking call.
    task: Option<TaskId>,
    /// The waiter has been woken.
    reported: bool,
}

impl WatchedWord {
    pub fn needs_wake_up(&self) -> bool {
        // SAFETY: the caller of `watch` keeps the word alive.
        !self.reported && unsafe { self.word.as_ref() }.load(Relaxed) >= self.value
    }
}

impl Pml {
    pub(crate) fn shared_area(&self, owner: Peer) -> Option<Region> {
        self.btls.iter().find_map(|(_, btl)| btl.shared_area(owner))
    }

    /// Wakes the processes that sleep for a word of a shared area, after a write to it.
    #[inline]
    pub fn notify(&mut self, word: WordId) {
        for (_, btl) in &mut self.btls {
            btl.notify(word);
        }
    }

    /// Tells the BTLs for which words this process would sleep.
    pub(super) fn publish_awaited_words(&mut self) {
        let mut ids = self.watched_words.iter().filter_map(|(_, watch)| watch.id);
        let words = match (ids.next(), ids.next()) {
            (None, _) => AwaitedWords::None,
            (Some(id), None) => AwaitedWords::One(id),
            (Some(_), Some(_)) => AwaitedWords::Several,
        };
        for (_, btl) in &mut self.btls {
            btl.set_awaited_words(words);
        }
    }

    /// Wakes `task` once `word` is at least `value`.
    ///
    /// # Safety
    /// `word` lives until the key is passed to [`Pml::unwatch`].
    pub(crate) unsafe fn watch(
        &mut self,
        word: &AtomicU64,
        id: Option<WordId>,
        value: u64,
        task: Option<TaskId>,
    ) -> usize {
        let watch = WatchedWord { word: word.into(), id, value, task, reported: false };
        let key = self.watched_words.insert(watch);
        // Another thread may be asleep on behalf of this one.
        if self.is_armed {
            self.publish_awaited_words();
        }
        key
    }

    pub(crate) fn unwatch(&mut self, key: usize) {
        self.watched_words.remove(key);
        // A poll visits the vacant entries of the slab too, so they are dropped.
        if self.watched_words.is_empty() {
            self.watched_words.clear();
        }
    }

    /// Wakes the waiter of each word that has reached its value.
    #[inline(never)]
    pub(super) fn poll_watched_words(&mut self) -> Progress {
        let mut progress = Progress::Idle;
        for (_, watch) in self.watched_words.iter_mut().filter(|(_, watch)| watch.needs_wake_up()) {
            watch.reported = true;
            self.state.operations.wake(watch.task);
            progress = Progress::Made;
        }
        progress
    }

    /// Wakes every waiter, since a process that was to write a word may have failed.
    pub(super) fn wake_word_waiters(&mut self) {
        for (_, watch) in &self.watched_words {
            self.state.operations.wake(watch.task);
        }
    }
}
