//! Exchanges or queues, by name as of an index.

use std::hash::BuildHasher;
use std::ops::Index;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use warren_proto::{CatalogIndex, VhostId};

use super::Life;
use crate::arena::{Arena, Lookup, Slot};

/// One bearer of a name. Those that bore the same name are linked, in order of age.
pub(crate) struct Version<T> {
    id: u64,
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
    newest: Lookup<Version<T>>,
    /// By their id in the catalog, until they are forgotten.
    ids: HashMap<u64, Slot<Version<T>>>,
    hasher: RandomState,
}

impl<T> Default for Named<T> {
    fn default() -> Self {
        Self {
            versions: Arena::default(),
            newest: Lookup::default(),
            ids: HashMap::default(),
            hasher: RandomState::default(),
        }
    }
}

impl<T> Named<T> {
    /// What had this name at an index.
    #[inline]
    pub(crate) fn find(&self, vhost: VhostId, name: &[u8], at: CatalogIndex) -> Option<Slot<Version<T>>> {
        let newest = self.newest.find(self.hasher.hash_one((vhost, name)), |slot| self.is_named(slot, vhost, name));
        std::iter::successors(newest, |&slot| self.versions[slot].older)
            .find(|&slot| self.versions[slot].life.from <= at)
            .filter(|&slot| at < self.versions[slot].life.until)
    }

    fn is_named(&self, slot: Slot<Version<T>>, vhost: VhostId, name: &[u8]) -> bool {
        let version = &self.versions[slot];
        version.vhost == vhost && *version.name == *name
    }

    pub(super) fn by_id(&self, id: u64) -> Option<Slot<Version<T>>> {
        self.ids.get(&id).copied()
    }

    #[inline]
    pub(super) fn has_ended(&self, slot: Slot<Version<T>>, at: CatalogIndex) -> bool {
        self.versions[slot].life.until <= at
    }

    pub(super) fn get_mut(&mut self, slot: Slot<Version<T>>) -> &mut T {
        &mut self.versions[slot].value
    }

    pub(super) fn add(&mut self, id: u64, vhost: VhostId, name: &[u8], value: T, at: CatalogIndex) {
        let hash = self.hasher.hash_one((vhost, name));
        let older = self.newest.find(hash, |slot| self.is_named(slot, vhost, name));
        let life = Life::starting(at);
        let slot = self.versions.insert(Version { id, vhost, name: name.into(), life, older, newer: None, value });
        if let Some(older) = older {
            self.versions[older].newer = Some(slot);
            self.newest.remove(hash, older);
        }
        self.newest.insert(hash, slot);
        self.ids.insert(id, slot);
    }

    /// Ends a life. The version is still found as of earlier indexes, until it is forgotten.
    pub(super) fn retire(&mut self, id: u64, at: CatalogIndex) -> Option<Slot<Version<T>>> {
        let slot = self.by_id(id)?;
        self.versions[slot].life.until = at;
        Some(slot)
    }

    /// Drops a retired version, which must be the oldest of its name.
    pub(super) fn forget(&mut self, slot: Slot<Version<T>>) -> T {
        let version = self.versions.remove(slot);
        self.ids.remove(&version.id);
        match version.newer {
            Some(newer) => self.versions[newer].older = None,
            None => self.newest.remove(self.hasher.hash_one((version.vhost, &*version.name)), slot),
        }
        version.value
    }

    #[cfg(test)]
    pub(super) fn entries(&self) -> usize {
        self.versions.len() + self.newest.len() + self.ids.len()
    }
}

impl<T> Index<Slot<Version<T>>> for Named<T> {
    type Output = T;

    fn index(&self, slot: Slot<Version<T>>) -> &T {
        &self.versions[slot].value
    }
}
