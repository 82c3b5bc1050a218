//! Values that refer to each other by small typed numbers.

use std::marker::PhantomData;
use std::num::NonZeroU32;
use std::ops::{Index, IndexMut};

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
