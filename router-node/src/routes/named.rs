//! Exchanges or queues, by name as of an index.

use std::hash::BuildHasher;
use std::ops::Index;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use warren_proto::{CatalogIndex, VhostId};

use super::Life;
use crate::arena::{Arena, Slot};

/// One bearer of a name. Those that bore the same name are linked, in order of age.
pub(crate) struct Version<T> {
    vhost: VhostId,
    name: Box<[u8]>,
    life: Life,
    older: Option<Slot<Self>>,
    newer: Option<Slot<Self>>,
    value: T,
}

pub(crate) struct Named<T> {
    versions: Arena<Version<T>>,
    /// The newest bearer of each name.
    newest: HashTable<Slot<Version<T>>>,
    /// Those that exist now, by their id in the catalog.
    present: HashMap<u64, Slot<Version<T>>>,
    hasher: RandomState,
}

impl<T> Default for Named<T> {
    fn default() -> Self {
        Self {
            versions: Arena::default(),
            newest: HashTable::new(),
            present: HashMap::default(),
            hasher: RandomState::default(),
        }
    }
}

impl<T> Named<T> {
    /// What had this name at an index.
    #[inline]
    pub(crate) fn find(&self, vhost: VhostId, name: &[u8], at: CatalogIndex) -> Option<Slot<Version<T>>> {
        let newest = self.newest.find(self.hasher.hash_one((vhost, name)), |&slot| self.is_named(slot, vhost, name));
        std::iter::successors(newest.copied(), |&slot| self.versions[slot].older)
            .find(|&slot| self.versions[slot].life.from <= at)
            .filter(|&slot| at < self.versions[slot].life.until)
    }

    fn is_named(&self, slot: Slot<Version<T>>, vhost: VhostId, name: &[u8]) -> bool {
        let version = &self.versions[slot];
        version.vhost == vhost && *version.name == *name
    }

    pub(super) fn by_id(&self, id: u64) -> Option<Slot<Version<T>>> {
        self.present.get(&id).copied()
    }

    pub(super) fn add(&mut self, id: u64, vhost: VhostId, name: &[u8], value: T, at: CatalogIndex) {
        let hash = self.hasher.hash_one((vhost, name));
        let older = self.newest.find(hash, |&slot| self.is_named(slot, vhost, name)).copied();
        let Self { versions, newest, present, hasher } = self;
        let life = Life::starting(at);
        let slot = versions.insert(Version { vhost, name: name.into(), life, older, newer: None, value });
        if let Some(older) = older {
            versions[older].newer = Some(slot);
        }
        let rehash = |&slot: &Slot<Version<T>>| hasher.hash_one((versions[slot].vhost, &*versions[slot].name));
        newest.entry(hash, |&other| Some(other) == older, rehash).insert(slot);
        present.insert(id, slot);
    }

    /// Ends a life. The version is still found as of earlier indexes, until it is forgotten.
    pub(super) fn retire(&mut self, id: u64, at: CatalogIndex) -> Option<Slot<Version<T>>> {
        let slot = self.present.remove(&id)?;
        self.versions[slot].life.until = at;
        Some(slot)
    }

    /// Drops a retired version, which must be the oldest of its name.
    pub(super) fn forget(&mut self, slot: Slot<Version<T>>) -> T {
        let version = self.versions.remove(slot);
        let hash = self.hasher.hash_one((version.vhost, &*version.name));
        if let Some(newer) = version.newer {
            self.versions[newer].older = None;
        } else if let Ok(entry) = self.newest.find_entry(hash, |&other| other == slot) {
            entry.remove();
        }
        version.value
    }

    #[cfg(test)]
    pub(super) fn entries(&self) -> usize {
        self.versions.len() + self.newest.len() + self.present.len()
    }
}

impl<T> Index<Slot<Version<T>>> for Named<T> {
    type Output = T;

    fn index(&self, slot: Slot<Version<T>>) -> &T {
        &self.versions[slot].value
    }
}
