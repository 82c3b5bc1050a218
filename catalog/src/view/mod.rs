//! A shard's own copy of the definitions.

mod settings;

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use warren_proto::{CatalogIndex, NodeId, PartitionId, QueueId, VhostId};

use crate::update::Kind;
use crate::{Change, Cursor, Exchange, ExchangeId, Node, Partition, Queue, Setting, SettingKey, Update, User, Vhost};

/// Everything but bindings, as of one index. The catalog checks requests against the same type.
#[derive(Clone, Debug, Default)]
pub struct Definitions {
    index: CatalogIndex,
    changed_at: CatalogIndex,
    access_changed_at: CatalogIndex,
    complete: bool,
    vhosts: BTreeMap<Bytes, Arc<Vhost>>,
    namespaces: HashMap<VhostId, Namespace>,
    exchanges: HashMap<ExchangeId, Arc<Exchange>>,
    queues: HashMap<QueueId, Arc<Queue>>,
    partitions: BTreeMap<PartitionId, Arc<Partition>>,
    users: BTreeMap<Bytes, Arc<User>>,
    settings: BTreeMap<SettingKey, (u64, Setting)>,
    nodes: BTreeMap<NodeId, Arc<Node>>,
}

#[derive(Clone, Debug, Default)]
struct Namespace {
    vhost: Arc<Vhost>,
    settings: settings::Index,
    exchanges: HashMap<Bytes, Arc<Exchange>>,
    queues: HashMap<Bytes, Arc<Queue>>,
}

impl Definitions {
    /// Takes in the next update.
    pub fn apply(&mut self, update: &Update) {
        if update.snapshot.is_some() {
            *self = Self { complete: true, access_changed_at: update.index, ..Self::default() };
        }
        self.index = update.index;
        for change in &update.changes {
            self.change(change);
            match change.key().0 {
                Kind::Exchange | Kind::Queue => self.changed_at = update.index,
                Kind::Vhost | Kind::User | Kind::Setting => self.access_changed_at = update.index,
                _ => {}
            }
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
            Change::VhostSet(vhost) => {
                self.vhosts.insert(vhost.name.clone(), vhost.clone());
                self.namespace(vhost.id).vhost = vhost.clone();
            }
            Change::VhostRemoved(vhost) => {
                self.vhosts.remove(&vhost.name);
                self.namespaces.remove(&vhost.id);
            }
            Change::UserSet(user) => _ = self.users.insert(user.name.clone(), user.clone()),
            Change::UserRemoved(user) => _ = self.users.remove(&user.name),
            Change::SettingSet(id, setting) => self.change_setting(setting.key(), Some((*id, setting))),
            Change::SettingRemoved(_, setting) => self.change_setting(setting.key(), None),
            Change::NodeSet(node) => _ = self.nodes.insert(node.id, node.clone()),
            Change::NodeRemoved(node) => _ = self.nodes.remove(&node.id),
            Change::PartitionSet(partition) => _ = self.partitions.insert(partition.id, partition.clone()),
            Change::PartitionRemoved(partition) => _ = self.partitions.remove(&partition.id),
            Change::ExchangeAdded(exchange) | Change::ExchangeChanged { after: exchange, .. } => {
                self.namespace(exchange.vhost).exchanges.insert(exchange.name.clone(), exchange.clone());
                self.exchanges.insert(exchange.id, exchange.clone());
            }
            Change::ExchangeRemoved(exchange) => {
                self.namespace(exchange.vhost).exchanges.remove(&exchange.name);
                self.exchanges.remove(&exchange.id);
            }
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
        Some(&self.vhost_by_id(vhost)?.name)
    }

    /// The vhost with this id.
    pub fn vhost_by_id(&self, id: VhostId) -> Option<&Arc<Vhost>> {
        Some(&self.namespaces.get(&id)?.vhost)
    }

    /// Every vhost, in order of name.
    pub fn vhosts(&self) -> impl ExactSizeIterator<Item = &Arc<Vhost>> {
        self.vhosts.values()
    }

    /// Every user, in order of name.
    pub fn users(&self) -> impl ExactSizeIterator<Item = &Arc<User>> {
        self.users.values()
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

    /// The exchange with this id.
    pub fn exchange_by_id(&self, id: ExchangeId) -> Option<&Arc<Exchange>> {
        self.exchanges.get(&id)
    }

    /// Every exchange, in no order.
    pub fn exchanges(&self) -> impl ExactSizeIterator<Item = &Arc<Exchange>> {
        self.exchanges.values()
    }

    /// A vhost's exchanges, in no order.
    pub fn exchanges_in(&self, vhost: VhostId) -> impl ExactSizeIterator<Item = &Arc<Exchange>> {
        self.namespaces.get(&vhost).map(|namespace| namespace.exchanges.values()).unwrap_or_default()
    }

    /// A vhost's queues, in no order.
    pub fn queues_in(&self, vhost: VhostId) -> impl ExactSizeIterator<Item = &Arc<Queue>> {
        self.namespaces.get(&vhost).map(|namespace| namespace.queues.values()).unwrap_or_default()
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
    pub fn queues(&self) -> impl ExactSizeIterator<Item = &Arc<Queue>> {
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
