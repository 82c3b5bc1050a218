//! The router's copy of the definitions, as of every index from the catalog's horizon to the latest.

mod forgetting;
mod links;
mod named;
mod trie;

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use warren_catalog::{self as catalog, Binding, Change, ExchangeKind, Update};
use warren_proto::{CatalogIndex, PartitionId, QueueId};

#[cfg(test)]
pub(crate) use self::forgetting::FORGOTTEN_AT_A_GO;
use self::forgetting::Retired;
pub(crate) use self::links::{Destination, Route};
use self::links::{Link, Links, List};
use self::named::{Named, Version};
pub(crate) use self::trie::{Node, Step, Trie};
use crate::arena::Slot;
use crate::matching::{hash, headers, topic};

/// A longer update deletes queues or exchanges with many bindings. Those are left hanging, where nothing follows them,
/// and are taken down later and a few at a time. Tests use few bindings, and must meet both ways.
const MAX_CHANGES_UNBOUND_AT_ONCE: usize = if cfg!(test) { 3 } else { 64 };

pub(crate) type ExchangeSlot = Slot<Version<Exchange>>;
pub(crate) type QueueSlot = Slot<Version<Queue>>;

/// The indexes at which something exists.
#[derive(Clone, Copy)]
struct Life {
    from: CatalogIndex,
    until: CatalogIndex,
}

impl Life {
    fn starting(from: CatalogIndex) -> Self {
        Self { from, until: CatalogIndex(u64::MAX) }
    }
}

pub(crate) struct Exchange {
    pub(crate) definition: Arc<catalog::Exchange>,
    pub(crate) root: Slot<Node>,
    /// Stands for its name when a consistent-hash exchange picks a destination.
    pub(crate) seed: u64,
    /// The alternate exchanges that policies have replaced, and when, oldest first.
    former_alternates: Vec<(Option<Bytes>, CatalogIndex)>,
}

impl Exchange {
    pub(crate) fn alternate_as_of(&self, at: CatalogIndex) -> Option<&Bytes> {
        let former = self.former_alternates.iter().find(|&&(_, replaced)| at < replaced);
        former.map_or(&self.definition.alternate, |(alternate, _)| alternate).as_ref()
    }
}

pub(crate) struct Queue {
    pub(crate) id: QueueId,
    partition: PartitionId,
    /// The partitions that it has left, and when, oldest first.
    left: Vec<(PartitionId, CatalogIndex)>,
    /// See [`Exchange::seed`].
    pub(crate) seed: u64,
}

impl Queue {
    #[inline]
    pub(crate) fn partition_as_of(&self, at: CatalogIndex) -> PartitionId {
        self.left.iter().find(|&&(_, left)| at < left).map_or(self.partition, |&(partition, _)| partition)
    }
}

#[derive(Default)]
pub(crate) struct Routes {
    pub(crate) exchanges: Named<Exchange>,
    pub(crate) queues: Named<Queue>,
    pub(crate) trie: Trie,
    links: Links,
    /// In order of removal, so bindings come before their ends.
    retired: VecDeque<(CatalogIndex, Retired)>,
    /// How many of those are [`Retired::Bindings`]. While there is none, no link leads to something that is gone.
    hanging: usize,
    horizon: CatalogIndex,
    latest: Option<CatalogIndex>,
}

impl Routes {
    /// Whether the update with this index has come.
    pub(crate) fn has_reached(&self, index: CatalogIndex) -> bool {
        Some(index) <= self.latest
    }

    /// The index of the latest update.
    #[inline]
    pub(crate) fn latest(&self) -> CatalogIndex {
        self.latest.unwrap_or_default()
    }

    /// Whether an exchange exists as of the latest update.
    pub(crate) fn has_exchange(&self, id: catalog::ExchangeId) -> bool {
        self.exchanges.by_id(id.0).is_some_and(|slot| !self.exchanges.has_ended(slot, self.latest()))
    }

    /// The lowest index that can be routed by.
    pub(crate) fn horizon(&self) -> CatalogIndex {
        self.horizon
    }

    /// The routes in `list` at an index.
    #[inline]
    pub(crate) fn as_of(&self, list: &List, at: CatalogIndex) -> impl Iterator<Item = Route> {
        let has_ended = move |destination| match destination {
            Destination::Queue(queue) => self.queues.has_ended(queue, at),
            Destination::Exchange(exchange) => self.exchanges.has_ended(exchange, at),
        };
        self.links.as_of(list, at).filter(move |route| self.hanging == 0 || !has_ended(route.destination))
    }

    pub(crate) fn apply(&mut self, update: &Arc<Update>) {
        match update.replay() {
            Some(updates) => {
                *self = Self { horizon: updates.first().map_or(update.index, |base| base.index), ..Self::default() };
                updates.iter().for_each(|update| self.apply_changes(update));
            }
            None => self.apply_changes(update),
        }
        self.latest = Some(update.index);
    }

    fn apply_changes(&mut self, update: &Arc<Update>) {
        let at = update.index;
        let is_unbinding = |change: &Change| matches!(change, Change::BindingRemoved(_));
        let leaves_hanging =
            update.changes.len() > MAX_CHANGES_UNBOUND_AT_ONCE && update.changes.iter().any(is_unbinding);
        if leaves_hanging {
            self.hanging += 1;
            self.retired.push_back((at, Retired::Bindings { update: update.clone(), done: 0 }));
        }
        for change in &update.changes {
            match change {
                Change::ExchangeAdded(added) => {
                    let seed = hash::seed(b'x', &added.name);
                    let (definition, root) = (added.clone(), self.trie.add_root());
                    let exchange = Exchange { definition, root, seed, former_alternates: Vec::new() };
                    self.exchanges.add(added.id.0, added.vhost, &added.name, exchange, at);
                }
                Change::ExchangeChanged { after, .. } => self.redefine(after, at),
                Change::ExchangeRemoved(removed) => {
                    self.retired.extend(self.exchanges.retire(removed.id.0, at).map(|x| (at, Retired::Exchange(x))));
                }
                Change::QueueAdded(added) => {
                    let seed = hash::seed(b'q', &added.name);
                    let queue = Queue { id: added.id, partition: added.partition, left: Vec::new(), seed };
                    self.queues.add(added.id.0, added.vhost, &added.name, queue, at);
                }
                Change::QueueChanged { after, .. } => self.place(after, at),
                Change::QueueRemoved(removed) => {
                    self.retired.extend(self.queues.retire(removed.id.0, at).map(|queue| (at, Retired::Queue(queue))));
                }
                Change::BindingAdded(binding) => self.bind(binding, at),
                Change::BindingRemoved(_) if leaves_hanging => {}
                Change::BindingRemoved(binding) => {
                    self.unbind(binding, at, |routes, link| routes.retired.push_back((at, Retired::Link(link))));
                }
                Change::Horizon(horizon) => self.horizon = self.horizon.max(*horizon),
                Change::VhostSet(_) | Change::VhostRemoved(_) | Change::UserSet(_) | Change::UserRemoved(_) => {}
                Change::SettingSet(..) | Change::SettingRemoved(..) => {}
                Change::NodeSet(_) | Change::NodeRemoved(_) | Change::PartitionSet(_) | Change::PartitionRemoved(_) => {
                }
            }
        }
    }

    fn redefine(&mut self, changed: &Arc<catalog::Exchange>, at: CatalogIndex) {
        let Some(slot) = self.exchanges.by_id(changed.id.0) else { return };
        let exchange = self.exchanges.get_mut(slot);
        let before = std::mem::replace(&mut exchange.definition, changed.clone());
        if before.alternate != changed.alternate {
            exchange.former_alternates.push((before.alternate.clone(), at));
            self.retired.push_back((at, Retired::Alternate(slot)));
        }
    }

    fn place(&mut self, changed: &catalog::Queue, at: CatalogIndex) {
        let Some(slot) = self.queues.by_id(changed.id.0) else { return };
        let queue = self.queues.get_mut(slot);
        if queue.partition != changed.partition {
            queue.left.push((std::mem::replace(&mut queue.partition, changed.partition), at));
            self.retired.push_back((at, Retired::Place(slot)));
        }
    }

    fn bind(&mut self, binding: &Binding, at: CatalogIndex) {
        let Some((root, paths)) = self.resolve(binding) else { return };
        for path in paths {
            let node = self.trie.grow(root.node, &path);
            self.links.bind(&mut self.trie.nodes, Route { node, ..root }, at);
        }
    }

    /// `retired` is told of each link that this leaves with no binding.
    fn unbind(&mut self, binding: &Binding, at: CatalogIndex, retired: impl Fn(&mut Self, Slot<Link>)) {
        let Some((root, paths)) = self.resolve(binding) else { return };
        for path in paths {
            let Some(node) = self.trie.find(root.node, &path) else { continue };
            if let Some(link) = self.links.unbind(&mut self.trie.nodes, Route { node, ..root }, at) {
                retired(self, link);
            }
        }
    }

    /// A binding as a route on its source's root, and the paths from there of which a message must match one.
    pub(crate) fn resolve<'a>(&self, binding: &'a Binding) -> Option<(Route, Vec<Vec<Step<'a>>>)> {
        let source = &self.exchanges[self.exchanges.by_id(binding.source.0)?];
        let destination = match binding.destination {
            catalog::Destination::Queue(id) => Destination::Queue(self.queues.by_id(id.0)?),
            catalog::Destination::Exchange(id) => Destination::Exchange(self.exchanges.by_id(id.0)?),
        };
        let (paths, weight) = match source.definition.kind {
            ExchangeKind::Direct => (vec![vec![Step::Exact(binding.key[..].into())]], 0),
            ExchangeKind::Fanout => (vec![Vec::new()], 0),
            ExchangeKind::Topic => (vec![topic::path(&binding.key)], 0),
            ExchangeKind::Headers => (headers::paths(&binding.arguments), 0),
            ExchangeKind::ConsistentHash => (vec![Vec::new()], binding.weight()?),
        };
        Some((Route { node: source.root, destination, weight }, paths))
    }

    /// How many things are held, in all tables together.
    #[cfg(test)]
    pub(crate) fn entries(&self) -> usize {
        self.exchanges.entries()
            + self.queues.entries()
            + self.trie.entries()
            + self.links.entries()
            + self.retired.len()
    }
}
