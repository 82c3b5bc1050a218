use std::hash::Hash;

use foldhash::HashMap;

/// Keys in each of a map's two generations: a few megabytes at most. At the limit, the older one is forgotten.
const MAX_KEYS: usize = 14_000;

/// A map that forgets what has gone unused the longest, at a constant cost for each use.
#[derive(Debug)]
pub(crate) struct Recent<K, V> {
    young: HashMap<K, V>,
    old: HashMap<K, V>,
}

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self { young: HashMap::default(), old: HashMap::default() }
    }
}

impl<K: Copy + Eq + Hash, V: Copy> Recent<K, V> {
    pub fn get(&mut self, key: K) -> Option<V> {
        self.young.get(&key).copied().or_else(|| self.old.remove(&key).inspect(|&value| self.set(key, value)))
    }

    pub fn set(&mut self, key: K, value: V) {
        if self.young.len() >= MAX_KEYS {
            self.old = std::mem::take(&mut self.young);
        }
        self.young.insert(key, value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_that_is_in_use_outlasts_any_number_of_others() {
        let mut recent = Recent::default();
        for key in 0..5 * MAX_KEYS {
            recent.set(key, key + 1);
            assert_eq!(recent.get(0), Some(1));
        }
        assert_eq!(recent.get(1), None);
        assert!(recent.young.len() + recent.old.len() <= 2 * MAX_KEYS);
    }
}
