//! The cache behind the mappings of other processes' GPU memory, and the registrations of this
//! process's with the network.

use std::hash::Hash;
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

/// A mapping or a registration that has been used within this time is kept whatever its size. It
/// costs memory only once its allocation has been freed.
pub const RECENT_USE: Duration = Duration::from_secs(1);

/// A table that evicts the least recently used of its *idle* values, which are those that nothing
/// else holds. Its owner decides when it is too full.
pub struct Cache<K, V>(FxHashMap<K, Entry<V>>);

struct Entry<V> {
    value: Rc<V>,
    last_used: Instant,
}

impl<K, V> Default for Cache<K, V> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<K: Copy + Eq + Hash, V> Cache<K, V> {
    pub fn entry_count(&self) -> usize {
        self.0.len()
    }

    /// Looks a value up, which counts as a use.
    pub fn get(&mut self, key: &K) -> Option<Rc<V>> {
        let entry = self.0.get_mut(key)?;
        entry.last_used = Instant::now();
        Some(entry.value.clone())
    }

    pub fn insert(&mut self, key: K, value: Rc<V>) {
        self.0.insert(key, Entry { value, last_used: Instant::now() });
    }

    /// Removes the values that `keep` rejects, whether or not they are idle.
    pub fn retain(&mut self, keep: impl Fn(&K, &V) -> bool) {
        self.0.retain(|key, entry| keep(key, &entry.value));
    }

    /// Removes and returns the least recently used of the idle values that are `chosen`, unless it
    /// has been used within `min_age`.
    pub fn evict(&mut self, min_age: Duration, chosen: impl Fn(&K, &V) -> bool) -> Option<Rc<V>> {
        let idle = self.0.iter().filter(|(_, it)| Rc::strong_count(&it.value) == 1);
        let candidates = idle.filter(|(key, it)| chosen(key, &it.value));
        let oldest = candidates.min_by_key(|(_, it)| it.last_used);
        let (&key, _) = oldest.filter(|(_, it)| it.last_used.elapsed() >= min_age)?;
        self.0.remove(&key).map(|entry| entry.value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn evicts_the_least_recently_used_idle_value() {
        let mut cache = Cache::default();
        for key in 0..4 {
            cache.insert(key, Rc::new(key));
            std::thread::sleep(Duration::from_millis(2));
        }
        let held = cache.0[&0].value.clone();
        drop(cache.get(&1));
        assert_eq!(cache.evict(Duration::MAX, |_, _| true), None);
        let mut evict = |spared| cache.evict(Duration::ZERO, |&key, _| key != spared).map(|it| *it);
        assert_eq!([evict(2), evict(2), evict(2), evict(9)], [Some(3), Some(1), None, Some(2)]);
        drop(held);
        assert_eq!([evict(9), evict(9)], [Some(0), None]);
    }
}
