//! The stream by which nodes follow the catalog.

use std::sync::Arc;

use foldhash::HashSet;
use warren_proto::CatalogIndex;

use crate::{Binding, ClusterId, Exchange, Node, Partition, Queue, User, Vhost};

/// One step of the stream. A thing is announced after whatever it refers to, and removed before it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// A new vhost.
    VhostAdded(Arc<Vhost>),
    /// A user is new or has changed.
    UserSet(Arc<User>),
    /// A node has registered, or its session has ended.
    NodeSet(Arc<Node>),
    /// A partition is new or has moved.
    PartitionSet(Partition),
    /// A new exchange.
    ExchangeAdded(Arc<Exchange>),
    /// An exchange is gone.
    ExchangeRemoved(Arc<Exchange>),
    /// A new queue.
    QueueAdded(Arc<Queue>),
    /// A queue is gone.
    QueueRemoved(Arc<Queue>),
    /// A new binding.
    BindingAdded(Arc<Binding>),
    /// A binding is gone.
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
        let since = || history.iter().flat_map(|update| &update.changes);
        let added: HashSet<_> = since().filter(|change| change.undone().is_none()).map(Change::key).collect();
        let mut base: Vec<_> = (self.changes.iter().cloned().chain(since().filter_map(Change::undone)))
            .filter(|change| change.key() < (Kind::Exchange, 0) || !added.contains(&change.key()))
            .collect();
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
            Self::VhostAdded(vhost) => (Kind::Vhost, vhost.id.0),
            Self::UserSet(user) => (Kind::User, user.id),
            Self::NodeSet(node) => (Kind::Node, node.id.0),
            Self::PartitionSet(partition) => (Kind::Partition, partition.id.0.into()),
            Self::ExchangeAdded(exchange) | Self::ExchangeRemoved(exchange) => (Kind::Exchange, exchange.id.0),
            Self::QueueAdded(queue) | Self::QueueRemoved(queue) => (Kind::Queue, queue.id.0),
            Self::BindingAdded(binding) | Self::BindingRemoved(binding) => (Kind::Binding, binding.id.0),
        }
    }

    /// For a removal, the change that brings the thing back.
    pub(crate) fn undone(&self) -> Option<Self> {
        match self {
            Self::ExchangeRemoved(exchange) => Some(Self::ExchangeAdded(exchange.clone())),
            Self::QueueRemoved(queue) => Some(Self::QueueAdded(queue.clone())),
            Self::BindingRemoved(binding) => Some(Self::BindingAdded(binding.clone())),
            _ => None,
        }
    }
}
