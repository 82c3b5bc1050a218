//! Values that refer to each other by small typed numbers.

use std::marker::PhantomData;
use std::num::NonZeroU32;
use std::ops::{Index, IndexMut};

use hashbrown::HashTable;
use slab::Slab;

/// A value's place in an [`Arena`]. It is reused once the value is removed, and differs from router to router.
pub(crate) struct Slot<T>(NonZeroU32, PhantomData<fn() -> T>);

impl<T> Slot<T> {
    pub(crate) fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

impl<T> Clone for Slot<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Slot<T> {}

impl<T> PartialEq for Slot<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> Eq for Slot<T> {}

impl<T> std::hash::Hash for Slot<T> {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

pub(crate) struct Arena<T>(Slab<T>);

impl<T> Default for Arena<T> {
    fn default() -> Self {
        Self(Slab::new())
    }
}

impl<T> Arena<T> {
    pub(crate) fn insert(&mut self, value: T) -> Slot<T> {
        let index = u32::try_from(self.0.insert(value)).expect("memory runs out long before four billion definitions");
        Slot(NonZeroU32::MIN.saturating_add(index), PhantomData)
    }

    pub(crate) fn remove(&mut self, slot: Slot<T>) -> T {
        self.0.remove(slot.index())
    }

    #[cfg(test)]
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }
}

impl<T> Index<Slot<T>> for Arena<T> {
    type Output = T;

    fn index(&self, slot: Slot<T>) -> &T {
        &self.0[slot.index()]
    }
}

impl<T> IndexMut<Slot<T>> for Arena<T> {
    fn index_mut(&mut self, slot: Slot<T>) -> &mut T {
        &mut self.0[slot.index()]
    }
}

/// Finds slots by a hash of what their values hold. It keeps part of each hash, so it grows without reading any value.
pub(crate) struct Lookup<T>(HashTable<(u32, Slot<T>)>);

impl<T> Default for Lookup<T> {
    fn default() -> Self {
        Self(HashTable::new())
    }
}

impl<T> Lookup<T> {
    #[inline]
    pub(crate) fn find(&self, hash: u64, is_it: impl Fn(Slot<T>) -> bool) -> Option<Slot<T>> {
        let kept = hash as u32;
        self.0.find(widen(kept), |&(other, slot)| other == kept && is_it(slot)).map(|&(_, slot)| slot)
    }

    pub(crate) fn insert(&mut self, hash: u64, slot: Slot<T>) {
        self.0.insert_unique(widen(hash as u32), (hash as u32, slot), |&(kept, _)| widen(kept));
    }

    pub(crate) fn remove(&mut self, hash: u64, slot: Slot<T>) {
        if let Ok(entry) = self.0.find_entry(widen(hash as u32), |&(_, other)| other == slot) {
            entry.remove();
        }
    }

    #[cfg(test)]
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }
}

/// The table reads a hash from both ends.
#[inline]
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

/// A set of slots that is emptied in constant time.
#[derive(Default)]
pub(crate) struct Visited {
    /// For each slot, the round in which it was last added, or zero.
    rounds: Vec<u32>,
    finished_rounds: u32,
}

impl Visited {
    pub(crate) fn clear(&mut self) {
        self.finished_rounds += 1;
        if self.finished_rounds == u32::MAX {
            *self = Self::default();
        }
    }

    /// Adds a slot, and says whether it is new.
    #[inline]
    pub(crate) fn insert<T>(&mut self, slot: Slot<T>) -> bool {
        if slot.index() >= self.rounds.len() {
            self.rounds.resize(slot.index() + 1, 0);
        }
        let round = self.finished_rounds + 1;
        std::mem::replace(&mut self.rounds[slot.index()], round) != round
    }
}
