//! Values found by keys that are never used twice, at the cost of indexing a vector.

/// A key is a slot's number and how often that slot has been emptied. A slot whose count runs out is not used again.
#[derive(Debug)]
pub(crate) struct Registry<T> {
    slots: Vec<(u32, Option<T>)>,
    free: Vec<u32>,
    len: usize,
}

impl<T> Default for Registry<T> {
    fn default() -> Self {
        Self { slots: Vec::new(), free: Vec::new(), len: 0 }
    }
}

fn key(slot: u32, generation: u32) -> u64 {
    u64::from(generation) << 32 | u64::from(slot)
}

impl<T> Registry<T> {
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Adds the value that `make` builds from its key.
    pub fn insert_with(&mut self, make: impl FnOnce(u64) -> T) -> u64 {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots.push((0, None));
            self.slots.len() as u32 - 1
        });
        let (generation, value) = &mut self.slots[slot as usize];
        *value = Some(make(key(slot, *generation)));
        self.len += 1;
        key(slot, *generation)
    }

    pub fn get(&self, key: u64) -> Option<&T> {
        let (generation, value) = self.slots.get(key as u32 as usize)?;
        value.as_ref().filter(|_| u64::from(*generation) == key >> 32)
    }

    /// The values in the slots from `first` on, each with its slot.
    pub fn starting_at(&self, first: u64) -> impl Iterator<Item = (u64, &T)> {
        let slots = (first..).zip(self.slots.get(first as usize..).unwrap_or_default());
        slots.filter_map(|(slot, (_, value))| Some((slot, value.as_ref()?)))
    }

    #[inline]
    pub fn get_mut(&mut self, key: u64) -> Option<&mut T> {
        let (generation, value) = self.slots.get_mut(key as u32 as usize)?;
        value.as_mut().filter(|_| u64::from(*generation) == key >> 32)
    }

    pub fn remove(&mut self, key: u64) -> Option<T> {
        self.get_mut(key)?;
        let (generation, value) = &mut self.slots[key as u32 as usize];
        if let Some(next) = generation.checked_add(1) {
            *generation = next;
            self.free.push(key as u32);
        }
        self.len -= 1;
        value.take()
    }

    /// The keys of the values that `wanted` picks.
    pub fn keys(&self, wanted: impl Fn(&T) -> bool) -> Vec<u64> {
        let slots = (0..).zip(&self.slots).filter(|(_, (_, value))| value.as_ref().is_some_and(&wanted));
        slots.map(|(slot, (generation, _))| key(slot, *generation)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_key_does_not_find_the_next_value_in_its_slot() {
        let mut registry = Registry::default();
        let old = registry.insert_with(|_| "old");
        assert_eq!(registry.remove(old), Some("old"));
        let new = registry.insert_with(|_| "new");
        assert_eq!((registry.remove(old), registry.keys(|_| true)), (None, vec![new]));
        assert_eq!(registry.slots.len(), 1);
    }
}
