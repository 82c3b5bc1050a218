//! A shard's own copy of the definitions.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use warren_proto::{CatalogIndex, NodeId, PartitionId, QueueId, VhostId};

use crate::update::Kind;
use crate::{Change, Cursor, Exchange, Node, Partition, Queue, Update, User, Vhost};

/// Everything but bindings, as of one index. The catalog checks requests against the same type.
#[derive(Clone, Debug, Default)]
pub struct Definitions {
    index: CatalogIndex,
    changed_at: CatalogIndex,
    complete: bool,
    vhosts: HashMap<Bytes, Arc<Vhost>>,
    namespaces: HashMap<VhostId, Namespace>,
    queues: HashMap<QueueId, Arc<Queue>>,
    partitions: BTreeMap<PartitionId, Arc<Partition>>,
    users: HashMap<Bytes, Arc<User>>,
    nodes: BTreeMap<NodeId, Arc<Node>>,
}

#[derive(Clone, Debug, Default)]
struct Namespace {
    name: Bytes,
    exchanges: HashMap<Bytes, Arc<Exchange>>,
    queues: HashMap<Bytes, Arc<Queue>>,
}

impl Definitions {
    /// Takes in the next update.
    pub fn apply(&mut self, update: &Update) {
        if update.snapshot.is_some() {
            *self = Self { complete: true, ..Self::default() };
        }
        update.changes.iter().for_each(|change| self.change(change));
        self.index = update.index;
        if update.changes.iter().any(|change| matches!(change.key().0, Kind::Exchange | Kind::Queue)) {
            self.changed_at = update.index;
        }
    }

    /// Takes in every update that `cursor` has waiting.
    #[inline]
    pub fn catch_up(&mut self, cursor: &mut Cursor) {
        while let Some(update) = cursor.try_next() {
            self.apply(&update);
        }
    }

    pub(crate) fn change(&mut self, change: &Change) {
        match change {
            Change::VhostAdded(vhost) => {
                self.vhosts.insert(vhost.name.clone(), vhost.clone());
                self.namespace(vhost.id).name = vhost.name.clone();
            }
            Change::UserSet(user) => _ = self.users.insert(user.name.clone(), user.clone()),
            Change::NodeSet(node) => _ = self.nodes.insert(node.id, node.clone()),
            Change::NodeRemoved(node) => _ = self.nodes.remove(&node.id),
            Change::PartitionSet(partition) => _ = self.partitions.insert(partition.id, partition.clone()),
            Change::ExchangeAdded(exchange) => {
                self.namespace(exchange.vhost).exchanges.insert(exchange.name.clone(), exchange.clone());
            }
            Change::ExchangeRemoved(exchange) => _ = self.namespace(exchange.vhost).exchanges.remove(&exchange.name),
            Change::QueueAdded(queue) | Change::QueueChanged { after: queue, .. } => {
                self.namespace(queue.vhost).queues.insert(queue.name.clone(), queue.clone());
                self.queues.insert(queue.id, queue.clone());
            }
            Change::QueueRemoved(queue) => {
                self.namespace(queue.vhost).queues.remove(&queue.name);
                self.queues.remove(&queue.id);
            }
            Change::BindingAdded(_) | Change::BindingRemoved(_) | Change::Horizon(_) => {}
        }
    }

    fn namespace(&mut self, vhost: VhostId) -> &mut Namespace {
        self.namespaces.entry(vhost).or_default()
    }

    /// The index of the last update taken in.
    #[inline]
    pub fn index(&self) -> CatalogIndex {
        self.index
    }

    /// The index of the last update that concerned an exchange or a queue. Other fronts may not have it yet.
    pub fn changed_at(&self) -> CatalogIndex {
        self.changed_at
    }

    /// Whether a snapshot has come. Until then, a thing's absence means nothing.
    pub fn is_complete(&self) -> bool {
        self.complete
    }

    /// The vhost with this name.
    pub fn vhost(&self, name: &[u8]) -> Option<&Arc<Vhost>> {
        self.vhosts.get(name)
    }

    /// The name of a vhost.
    pub fn vhost_name(&self, vhost: VhostId) -> Option<&Bytes> {
        Some(&self.namespaces.get(&vhost)?.name)
    }

    /// The user with this name.
    pub fn user(&self, name: &[u8]) -> Option<&Arc<User>> {
        self.users.get(name)
    }

    /// The exchange with exactly this name. The default exchange has the empty one.
    #[inline]
    pub fn exchange(&self, vhost: VhostId, name: &[u8]) -> Option<&Arc<Exchange>> {
        self.namespaces.get(&vhost)?.exchanges.get(name)
    }

    /// The queue with exactly this name.
    #[inline]
    pub fn queue(&self, vhost: VhostId, name: &[u8]) -> Option<&Arc<Queue>> {
        self.namespaces.get(&vhost)?.queues.get(name)
    }

    /// The queue with this id.
    #[inline]
    pub fn queue_by_id(&self, id: QueueId) -> Option<&Arc<Queue>> {
        self.queues.get(&id)
    }

    /// Every queue, in no order.
    pub fn queues(&self) -> impl Iterator<Item = &Arc<Queue>> {
        self.queues.values()
    }

    /// The partition with this id.
    #[inline]
    pub fn partition(&self, id: PartitionId) -> Option<&Arc<Partition>> {
        self.partitions.get(&id)
    }

    /// Every partition, in order of id.
    pub fn partitions(&self) -> impl Iterator<Item = &Arc<Partition>> {
        self.partitions.values()
    }

    /// The node that serves a partition, or should lead it.
    #[inline]
    pub fn node_of(&self, partition: PartitionId) -> Option<NodeId> {
        Some(self.partition(partition)?.node)
    }

    /// Every node that has registered, in order of id.
    pub fn nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.nodes.values()
    }

    /// A node that has registered.
    pub fn node(&self, id: NodeId) -> Option<&Arc<Node>> {
        self.nodes.get(&id)
    }
}
