//! The stream by which nodes follow the catalog.

use std::collections::BTreeMap;
use std::sync::Arc;

use warren_proto::CatalogIndex;

use crate::{Binding, ClusterId, Exchange, Node, Partition, Queue, Setting, User, Vhost};

/// One step of the stream. A thing is announced after whatever it refers to, and removed before it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// A vhost is new or has changed.
    VhostSet(Arc<Vhost>),
    /// A vhost is gone.
    VhostRemoved(Arc<Vhost>),
    /// A user is new or has changed.
    UserSet(Arc<User>),
    /// A user is gone.
    UserRemoved(Arc<User>),
    /// The setting with this number is new or has changed. What a policy does to queues and exchanges follows apart.
    SettingSet(u64, Setting),
    /// A setting is gone.
    SettingRemoved(u64, Setting),
    /// A node has registered, its session has ended, or it has begun or ceased to drain.
    NodeSet(Arc<Node>),
    /// A node has left the cluster for good. Partitions may still name it.
    NodeRemoved(Arc<Node>),
    /// A partition is new, or its replicas have changed.
    PartitionSet(Arc<Partition>),
    /// A partition is gone, with the peer that had it.
    PartitionRemoved(Arc<Partition>),
    /// A new exchange.
    ExchangeAdded(Arc<Exchange>),
    /// An exchange has other policies. A snapshot has the exchange as added.
    ExchangeChanged {
        /// What it was.
        before: Arc<Exchange>,
        /// What it is.
        after: Arc<Exchange>,
    },
    /// An exchange is gone.
    ExchangeRemoved(Arc<Exchange>),
    /// A new queue.
    QueueAdded(Arc<Queue>),
    /// A queue has other policies, or has made a step of its move. A snapshot has the queue as added.
    QueueChanged {
        /// What it was.
        before: Arc<Queue>,
        /// What it is.
        after: Arc<Queue>,
    },
    /// A queue is gone.
    QueueRemoved(Arc<Queue>),
    /// A new binding.
    BindingAdded(Arc<Binding>),
    /// A binding is gone. Unless this is its update's only change, one of its ends goes in the same update.
    BindingRemoved(Arc<Binding>),
    /// No batch is stamped below this index any more, so routers may forget what was removed at or below it.
    Horizon(CatalogIndex),
}

/// Changes that take effect together.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Update {
    /// One more than the last update's, unless this is a snapshot. It never falls.
    pub index: CatalogIndex,
    /// What changed, in order. In a snapshot: everything that exists at `index`.
    pub changes: Vec<Change>,
    /// Set if this update replaces all that the follower knew.
    ///
    /// A feed starts with a snapshot, and has another whenever its node fell too far behind. A snapshot is always
    /// complete: what it leaves out is gone. Before the first one, a follower knows nothing.
    pub snapshot: Option<Snapshot>,
}

/// What a snapshot says besides the present state.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Snapshot {
    /// The catalog that it is of.
    pub cluster: ClusterId,
    /// The lowest index that a router can route by.
    pub horizon: CatalogIndex,
    /// The updates above the horizon, up to the snapshot's own index.
    pub history: Vec<Arc<Update>>,
}

impl Update {
    /// An update that is not a snapshot.
    pub fn new(index: CatalogIndex, changes: Vec<Change>) -> Self {
        Self { index, changes, snapshot: None }
    }

    /// For routers: a snapshot as the exchanges, queues and bindings at its horizon, then each update since.
    /// Applied in order to an empty table, they allow routing as of any of their indexes. `None` for other updates.
    pub fn replay(&self) -> Option<Vec<Arc<Update>>> {
        let Snapshot { horizon, history, .. } = self.snapshot.as_ref()?;
        let undone = history.iter().flat_map(|update| &update.changes).rev().filter(|it| it.key().0 >= Kind::Exchange);
        let mut earlier = BTreeMap::new();
        earlier.extend(undone.map(|change| (change.key(), change.replaced())));
        let unchanged = self.changes.iter().filter(|change| !earlier.contains_key(&change.key()));
        let mut base: Vec<_> = unchanged.chain(earlier.values().flatten()).cloned().collect();
        // Both parts are in order, so this only merges them.
        base.sort_by_key(Change::key);
        Some(std::iter::once(Arc::new(Self::new(*horizon, base))).chain(history.iter().cloned()).collect())
    }
}

/// What a change is about. Later kinds refer to earlier ones. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Kind {
    Horizon = 0,
    Vhost = 10,
    User = 20,
    Setting = 25,
    Node = 30,
    Partition = 40,
    Exchange = 50,
    Queue = 60,
    Binding = 70,
}

impl Change {
    /// Names the thing that changes.
    pub(crate) fn key(&self) -> (Kind, u64) {
        match self {
            Self::Horizon(_) => (Kind::Horizon, 0),
            Self::VhostSet(vhost) | Self::VhostRemoved(vhost) => (Kind::Vhost, vhost.id.0),
            Self::UserSet(user) | Self::UserRemoved(user) => (Kind::User, user.id),
            Self::SettingSet(id, _) | Self::SettingRemoved(id, _) => (Kind::Setting, *id),
            Self::NodeSet(node) | Self::NodeRemoved(node) => (Kind::Node, node.id.0),
            Self::PartitionSet(it) | Self::PartitionRemoved(it) => (Kind::Partition, it.id.0.into()),
            Self::ExchangeAdded(exchange)
            | Self::ExchangeChanged { after: exchange, .. }
            | Self::ExchangeRemoved(exchange) => (Kind::Exchange, exchange.id.0),
            Self::QueueAdded(queue) | Self::QueueChanged { after: queue, .. } | Self::QueueRemoved(queue) => {
                (Kind::Queue, queue.id.0)
            }
            Self::BindingAdded(binding) | Self::BindingRemoved(binding) => (Kind::Binding, binding.id.0),
        }
    }

    /// The thing as a snapshot announces it after this change, unless it is gone.
    pub(crate) fn result(&self) -> Option<Self> {
        match self {
            Self::NodeRemoved(_) | Self::ExchangeRemoved(_) | Self::QueueRemoved(_) | Self::BindingRemoved(_) => None,
            Self::VhostRemoved(_) | Self::UserRemoved(_) | Self::SettingRemoved(..) | Self::PartitionRemoved(_) => None,
            Self::ExchangeChanged { after, .. } => Some(Self::ExchangeAdded(after.clone())),
            Self::QueueChanged { after, .. } => Some(Self::QueueAdded(after.clone())),
            other => Some(other.clone()),
        }
    }

    /// The exchange, queue or binding as a snapshot announced it before this change, if it was there.
    fn replaced(&self) -> Option<Self> {
        match self {
            Self::ExchangeChanged { before: exchange, .. } | Self::ExchangeRemoved(exchange) => {
                Some(Self::ExchangeAdded(exchange.clone()))
            }
            Self::QueueChanged { before: queue, .. } | Self::QueueRemoved(queue) => {
                Some(Self::QueueAdded(queue.clone()))
            }
            Self::BindingRemoved(binding) => Some(Self::BindingAdded(binding.clone())),
            _ => None,
        }
    }
}
