//! Nodes, and the partitions on them.

use std::collections::BTreeSet;

use warren_proto::{CatalogIndex, NodeId, PartitionId, SessionId};

/// How many unreplicated partitions a queue node has at most. A node with more shards leaves some without queues.
pub const SLOTS: u16 = 16;

/// The data roles of a node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Roles {
    /// It serves clients.
    pub front: bool,
    /// It routes.
    pub router: bool,
    /// It holds queues.
    pub queue: bool,
}

impl Roles {
    /// Those that it has, by their names in a topology.
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        let all = [(self.front, "front"), (self.router, "router"), (self.queue, "queue")];
        all.into_iter().filter_map(|(has, name)| has.then_some(name))
    }
}

/// What a node's own topology says of it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Profile {
    /// The `HOST:PORT` where other nodes link with it. A node that is the whole broker has none.
    pub address: Option<String>,
    /// Where it is. Nodes without one are all in the same place.
    pub site: Option<String>,
    /// What placement rules know it by.
    pub labels: BTreeSet<String>,
    /// It lives in an application and is in no topology. It serves only that, and is forgotten when its session ends.
    pub is_peer: bool,
}

/// A node that has registered.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    /// Its id.
    pub id: NodeId,
    /// Its name in the topology.
    pub name: String,
    /// What it does.
    pub roles: Roles,
    /// Where it is.
    pub profile: Profile,
    /// Its latest run.
    pub session: SessionId,
    /// When that run first registered.
    pub since: CatalogIndex,
    /// That run has neither left nor let its lease run out.
    pub live: bool,
    /// An operator wants its queues and clients elsewhere. This outlasts a restart.
    pub draining: bool,
}

impl Node {
    /// Whether `source` may send its batches here to be routed.
    pub fn routes_for(&self, source: NodeId) -> bool {
        self.roles.router && (!self.profile.is_peer || self.id == source)
    }

    /// Whether queues may be placed here that did not ask for this very node.
    pub fn takes_queues(&self) -> bool {
        self.roles.queue && !self.profile.is_peer
    }
}

/// Where a queue may go. With neither nodes nor labels, that is any queue node but a peer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Candidates {
    /// These nodes may hold it.
    pub nodes: Vec<NodeId>,
    /// Unless this is empty, so may any node that has all of these.
    pub labels: BTreeSet<String>,
    /// How many hold it, if it is durable and not exclusive. Zero means one, whatever its arguments ask for.
    pub replicas: u8,
}

impl Candidates {
    /// Whether they rule some nodes out.
    pub fn is_pinned(&self) -> bool {
        !self.nodes.is_empty() || !self.labels.is_empty()
    }

    /// Whether `node` is among them.
    pub fn admits(&self, node: &Node) -> bool {
        let has_labels = !self.labels.is_empty() && self.labels.is_subset(&node.profile.labels);
        (node.roles.queue && self.nodes.contains(&node.id))
            || (node.takes_queues() && (!self.is_pinned() || has_labels))
    }
}

/// A set of queues with one log. It is replicated or not for all its life. Only a peer's is ever removed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Partition {
    /// Its id, whose low byte is its slot. The slot picks the shard that runs it.
    pub id: PartitionId,
    /// The node that serves it. If it is replicated, this is the one that should lead.
    pub node: NodeId,
    /// The nodes that should be its voters. None if it is not replicated, and too few while nodes are missing.
    pub replicas: Vec<NodeId>,
    /// Those of `replicas` that have not been reported as voters yet.
    pub joining: Vec<NodeId>,
    /// Nodes that are no longer wanted, and may still be voters. One may be gone for good.
    pub leaving: Vec<NodeId>,
    /// The only node that may start its group, until that has been reported. It serves nobody meanwhile.
    pub founder: Option<NodeId>,
    /// Counts the changes to `replicas`.
    pub version: u32,
    /// Where its replicas may be, and how many are wanted.
    pub candidates: Candidates,
}

impl Partition {
    /// A partition that is not replicated.
    pub fn single(id: PartitionId, node: NodeId) -> Self {
        Self { id, node, ..Self::default() }
    }

    /// Whether it is a Raft group.
    pub fn is_replicated(&self) -> bool {
        !self.replicas.is_empty()
    }

    /// Whether it is replicated, and has not been given up for the loss of every copy.
    pub fn is_group(&self) -> bool {
        self.candidates.replicas > 1
    }

    /// The nodes that are known to have its messages.
    pub fn holders(&self) -> impl Iterator<Item = NodeId> {
        self.hosts().filter(|host| !self.joining.contains(host))
    }

    /// Whether its voters are known to be `replicas`.
    pub fn is_settled(&self) -> bool {
        self.joining.is_empty() && self.leaving.is_empty()
    }

    /// The nodes that run it.
    pub fn hosts(&self) -> impl Iterator<Item = NodeId> {
        self.replicas.iter().chain(&self.leaving).copied().chain((!self.is_replicated()).then_some(self.node))
    }
}

/// A queue's way from one partition to another. Both keep the queue until the move ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Move {
    /// When it began, which tells it from other attempts.
    pub id: CatalogIndex,
    /// The source.
    pub from: PartitionId,
    /// The target.
    pub to: PartitionId,
    /// When the target became the queue's partition. Batches stamped below this still go to the source.
    pub switched: Option<CatalogIndex>,
}

impl Move {
    /// What the horizon must reach for the next step: the start for the switch, and the switch for the hand-over.
    pub fn awaited_horizon(&self) -> CatalogIndex {
        self.switched.unwrap_or(self.id)
    }
}
