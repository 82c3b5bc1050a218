//! Finds the queues for one message after another, and does no work twice for a run of like messages.
//!
//! A message with the exchange and key of the one before is not matched at all. Any other is matched to a few hits,
//! each of which may stand for many queues, and those are listed only if the hits differ from the last message's.

pub(crate) mod explain;
pub(crate) mod hash;
pub(crate) mod headers;
pub(crate) mod topic;
mod walk;

use warren_proto::record::{Flags, Record};
use warren_proto::{CatalogIndex, NodeId, PartitionId, QueueId, VhostId};

use self::walk::Walk;
use crate::arena::Slot;
use crate::routes::{Destination, ExchangeSlot, Node, QueueSlot, Routes};

/// The definitions that a batch is routed by.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Scope {
    pub(crate) vhost: VhostId,
    pub(crate) at: CatalogIndex,
}

/// The exchange that a message was published to.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Origin {
    #[default]
    Default,
    /// `None` if there is no such exchange.
    Named(Option<ExchangeSlot>),
}

/// A stage that takes routed messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Receiver {
    Partition(PartitionId),
    /// The front on a node and shard, for direct replies.
    Front(NodeId, u16),
    /// A stream of datagrams: its way, and its node unless it goes to a group.
    Cast(u8, Option<NodeId>),
}

/// One place that a message goes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Target {
    pub(crate) receiver: Receiver,
    pub(crate) queue: QueueId,
}

impl Target {
    fn of(routes: &Routes, slot: QueueSlot, at: CatalogIndex) -> Self {
        let queue = &routes.queues[slot];
        Self { receiver: Receiver::Partition(queue.partition_as_of(at)), queue: queue.id }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Hit {
    /// Every queue that is bound at this node.
    Node(Slot<Node>),
    One(Target),
}

#[derive(Default)]
pub(crate) struct Matcher {
    scope: Scope,
    walk: Walk,
    /// The last message's exchange and key, if they alone decided its targets.
    address: Vec<u8>,
    /// Its hits, if `targets` is still what they stand for.
    hits: Option<Vec<Hit>>,
    barred: Vec<QueueId>,
    /// Unless it is empty, no other queue is a target.
    only: Vec<QueueId>,
    /// Sorted, so that they do not depend on the order in which this router learnt of its bindings.
    targets: Vec<Target>,
    spare_targets: Vec<Target>,
}

impl Matcher {
    /// Starts on a batch. What is remembered holds while the scope does, since the past never changes.
    pub(crate) fn begin(&mut self, scope: Scope) {
        if scope != self.scope {
            self.scope = scope;
            self.walk.forget();
            self.forget();
        }
        self.bar(&[]);
    }

    /// Leaves these queues, which must be sorted, out of the targets from now on.
    pub(crate) fn bar(&mut self, queues: &[QueueId]) {
        if queues != self.barred {
            queues.clone_into(&mut self.barred);
            self.forget();
        }
    }

    /// Keeps the targets to these queues, which must be sorted, from now on. With none, any will do.
    pub(crate) fn confine(&mut self, queues: &[QueueId]) {
        if queues != self.only {
            queues.clone_into(&mut self.only);
            self.forget();
        }
    }

    fn forget(&mut self) {
        self.address.clear();
        self.hits = None;
    }

    pub(crate) fn scope(&self) -> Scope {
        self.scope
    }

    /// Whether the exchange and key of the last message, which is `record`, alone decided its targets.
    pub(crate) fn went_by_address(&self, record: &Record<'_>) -> bool {
        !self.walk.read_properties && !record.flags.has(Flags::COPIES)
    }

    /// Where the last message goes, grouped by receiver. No queue comes twice.
    pub(crate) fn targets(&self) -> &[Target] {
        &self.targets
    }

    pub(crate) fn origin(&self) -> Origin {
        self.walk.origin
    }

    /// Routes a message, and says whether its exchange or its targets differ from the last one's.
    #[inline]
    pub(crate) fn route(&mut self, routes: &Routes, record: &Record<'_>) -> bool {
        let repeats = !self.address.is_empty() && record.address == self.address && !record.flags.has(Flags::COPIES);
        !repeats && self.route_afresh(routes, record)
    }

    fn route_afresh(&mut self, routes: &Routes, record: &Record<'_>) -> bool {
        let origin = self.walk.origin;
        self.walk.run(routes, self.scope, record);
        let has_other_origin = origin != self.walk.origin;
        self.address.clear();
        if !self.walk.read_properties {
            self.address.extend_from_slice(record.address);
        }
        if self.hits.as_ref() == Some(&self.walk.hits) {
            return has_other_origin;
        }
        let hits = self.hits.get_or_insert_default();
        std::mem::swap(hits, &mut self.walk.hits);

        let targets = &mut self.spare_targets;
        targets.clear();
        for &hit in hits.iter() {
            match hit {
                Hit::One(target) => targets.push(target),
                Hit::Node(node) => {
                    routes.as_of(&routes.trie.nodes[node].lists.queues, self.scope.at).for_each(|route| {
                        if let Destination::Queue(queue) = route.destination {
                            targets.push(Target::of(routes, queue, self.scope.at));
                        }
                    });
                }
            }
        }
        if targets.len() > 1 {
            targets.sort_unstable();
            targets.dedup();
        }
        if !self.barred.is_empty() {
            targets.retain(|target| self.barred.binary_search(&target.queue).is_err());
        }
        if !self.only.is_empty() {
            targets.retain(|target| self.only.binary_search(&target.queue).is_ok());
        }
        std::mem::swap(&mut self.targets, targets);
        has_other_origin || self.targets != *targets
    }
}
