//! Keeps what was read of a process.

use std::hash::Hash;

use rustc_hash::FxHashMap;

/// A cache that grows past this starts again.
const MAX_ENTRIES: usize = 1 << 16;

#[derive(Debug)]
pub struct Cache<K, V>(FxHashMap<K, Entry<V>>);

#[derive(Debug)]
struct Entry<V> {
    value: V,
    is_doubted: bool,
}

impl<K, V> Default for Cache<K, V> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<K: Hash + Eq, V: Clone> Cache<K, V> {
    /// Has each value read again when it is next needed.
    pub fn doubt(&mut self) {
        self.0
            .values_mut()
            .for_each(|entry| entry.is_doubted = true);
    }

    /// A failure is not kept: the assembly may become known. A doubted value still serves once the
    /// process `has_ended`, since every runtime unloads its modules as it exits.
    pub fn get(
        &mut self,
        key: K,
        has_ended: impl FnOnce() -> bool,
        find: impl FnOnce() -> Option<V>,
    ) -> Option<V> {
        let known = self.0.get(&key);
        if let Some(entry) = known.filter(|entry| !entry.is_doubted) {
            return Some(entry.value.clone());
        }
        let Some(value) = find() else {
            return known
                .filter(|_| has_ended())
                .map(|entry| entry.value.clone());
        };
        if self.0.len() >= MAX_ENTRIES {
            self.0.clear();
        }
        self.0.insert(
            key,
            Entry {
                value: value.clone(),
                is_doubted: false,
            },
        );
        Some(value)
    }
}

#[cfg(test)]
mod tests {
    use super::Cache;

    #[test]
    fn a_doubted_value_serves_only_for_a_process_that_has_ended() {
        let mut cache = Cache::default();
        assert_eq!(cache.get(1, || false, || Some('a')), Some('a'));
        assert_eq!(cache.get(1, || false, || Some('b')), Some('a'));
        cache.doubt();
        assert_eq!(cache.get(1, || false, || None), None);
        assert_eq!(cache.get(1, || true, || None), Some('a'));
        assert_eq!(cache.get(1, || false, || Some('b')), Some('b'));
    }
}
