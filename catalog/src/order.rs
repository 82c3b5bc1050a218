//! What operators tell the catalog, and what they see of it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use warren_proto::{NodeId, PartitionId, QueueId};

use crate::{Candidates, Definitions, Partition, Queue};

/// An operator's command. The catalog records it, and the cluster carries it out whether or not anyone watches.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Order {
    /// Moves a queue, unless it is in such a place already.
    Move {
        /// The queue.
        queue: QueueId,
        /// Where it may be from now on.
        candidates: Candidates,
        /// The nodes to hold it, with the leader first. If there are none, the catalog chooses.
        to: Vec<NodeId>,
    },
    /// Gives a queue's move up, if it has not been switched.
    CancelMove(QueueId),
    /// Takes queues, replicas and clients off a node, and gives it no new ones.
    Drain(NodeId),
    /// Undoes a drain or a removal. Nothing moves back.
    Restore(NodeId),
    /// Drains a node, also of replicas that no other can take. Then it is stopped, and forgotten.
    Remove(NodeId),
    /// Forgets a node that is down, and deletes the queues that only it held.
    Abandon(NodeId),
    /// Moves leaders and queues until the nodes serve about as many queues each.
    Rebalance,
    /// Starts no more moves for a rebalance.
    StopRebalancing,
}

impl Order {
    /// Moves a queue within its placement `rule`: to the nodes `to`, or with none wherever there is room.
    ///
    /// So that no replica is dropped by accident, `to` must have a node for each. If not, this gives how many that is.
    pub fn to_move(
        definitions: &Definitions,
        queue: &Queue,
        rule: Candidates,
        to: &[NodeId],
        replicas: Option<u8>,
    ) -> Result<Self, u8> {
        let partition = definitions.partition(queue.moving.map_or(queue.partition, |moving| moving.to));
        let wanted = replicas.unwrap_or(partition.map_or(1, |partition| partition.candidates.replicas.max(1)));
        if !to.is_empty() && to.len() != usize::from(wanted) {
            return Err(wanted);
        }
        let candidates = Candidates { replicas: replicas.unwrap_or(rule.replicas), ..rule };
        Ok(Self::Move { queue: queue.id, candidates, to: to.into() })
    }
}

/// Why an operator's call failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum OperatorError {
    /// The catalog will not do it.
    #[error("{0}")]
    Refused(String),
    /// No leader has given a sound answer. An order may have been recorded even so.
    #[error("{0}")]
    Unreachable(String),
}

/// A figure that a service has for operators. It reaches the leader with the next renewal, and is never logged.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Report {
    /// This node leads a replicated partition.
    Leading {
        /// The partition.
        partition: PartitionId,
        /// Of two claims, the one with the higher term is true.
        term: u64,
        /// The replicas that have not caught up.
        behind: Vec<NodeId>,
    },
    /// This node is the source of a move.
    Copying {
        /// The queue.
        queue: QueueId,
        /// Messages that the target has.
        copied: u64,
        /// Those, and the ones that it lacks.
        total: u64,
    },
    /// One shard of a draining front has this many connections.
    Clients(u64),
}

/// The cluster as its catalog's leader sees it.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    /// Vhosts, nodes, partitions, and the queues that are moving; or all queues, if that was asked for.
    pub definitions: Definitions,
    /// How many queues each partition has. A moving queue counts where it is going.
    pub queue_counts: BTreeMap<PartitionId, u64>,
    /// What each node has last reported.
    pub reports: Vec<(NodeId, Report)>,
    /// How long ago that was, for each node that is in touch.
    pub silences: BTreeMap<NodeId, Duration>,
    /// The name of the catalog's leader.
    pub leader: String,
    /// The names of its voters.
    pub voters: BTreeSet<String>,
    /// The nodes that are to vote, but whose present data directories do not count yet.
    pub learners: BTreeSet<String>,
    /// The nodes that are being removed, or have been.
    pub removed: BTreeSet<NodeId>,
    /// A rebalance is under way.
    pub rebalancing: bool,
}

impl Survey {
    /// The node that says that it leads a partition, and the replicas that have not caught up with it.
    pub fn leader_of(&self, partition: PartitionId) -> Option<(NodeId, &[NodeId])> {
        let claims = self.reports.iter().filter_map(|(node, report)| match report {
            Report::Leading { partition: led, term, behind } if *led == partition => Some((term, *node, &**behind)),
            _ => None,
        });
        claims.max().map(|(_, node, behind)| (node, behind))
    }

    /// For each queue whose source has said so: the messages that have been copied, and all of them.
    pub fn copies(&self) -> BTreeMap<QueueId, (u64, u64)> {
        let figures = |(_, report): &(_, Report)| match *report {
            Report::Copying { queue, copied, total } => Some((queue, (copied, total))),
            _ => None,
        };
        self.reports.iter().filter_map(figures).collect()
    }

    /// The connections of a draining front, once it has said.
    pub fn clients_of(&self, front: NodeId) -> Option<u64> {
        let count = |(node, report): &(_, Report)| match *report {
            Report::Clients(count) if *node == front => Some(count),
            _ => None,
        };
        self.reports.iter().filter_map(count).reduce(u64::saturating_add)
    }

    /// How many queues are in the partitions that `is_counted` picks, or on their way there.
    pub fn count_queues(&self, is_counted: impl Fn(&Partition) -> bool) -> u64 {
        self.definitions.partitions().filter(|it| is_counted(it)).filter_map(|it| self.queue_counts.get(&it.id)).sum()
    }

    /// The replicated partitions that are in use.
    pub fn groups(&self) -> impl Iterator<Item = &Partition> {
        self.definitions.partitions().map(|it| &**it).filter(|it| it.is_group())
    }
}
