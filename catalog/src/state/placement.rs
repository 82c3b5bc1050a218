//! Which partition gets a new queue.

use std::collections::{BTreeMap, BTreeSet};

use warren_proto::{NodeId, PartitionId, QueueId};

use super::State;
use crate::{Change, Definitions, Partition, Queue, Refusal, SLOTS};

#[derive(Clone, Debug, Default)]
pub(super) struct Placement {
    partitions: BTreeMap<(NodeId, u8), PartitionId>,
    queue_counts: BTreeMap<NodeId, u64>,
    /// The queues that go when their node restarts.
    transient: BTreeSet<(NodeId, QueueId)>,
}

impl Placement {
    pub(super) fn change(&mut self, change: &Change, view: &Definitions) {
        let node_of = |queue: &Queue| view.node_of(queue.partition).unwrap_or_default();
        match change {
            Change::PartitionSet(Partition { id, node }) => _ = self.partitions.insert((*node, id.0 as u8), *id),
            Change::QueueAdded(queue) => {
                *self.queue_counts.entry(node_of(queue)).or_default() += 1;
                if !queue.durable && queue.owner.is_none() {
                    self.transient.insert((node_of(queue), queue.id));
                }
            }
            Change::QueueRemoved(queue) => {
                self.queue_counts.entry(node_of(queue)).and_modify(|count| *count -= 1);
                self.transient.remove(&(node_of(queue), queue.id));
            }
            _ => {}
        }
    }

    pub(super) fn transient_queues(&self, node: NodeId) -> Vec<QueueId> {
        self.transient.range((node, QueueId(0))..=(node, QueueId(u64::MAX))).map(|&(_, queue)| queue).collect()
    }
}

impl State {
    /// The partition for `shard` on the live queue node with the fewest queues, made if need be.
    pub(super) fn place(&mut self, shard: u16) -> Result<PartitionId, Refusal> {
        let node = (self.nodes().filter(|node| node.roles.queue))
            .min_by_key(|node| (!node.live, self.placement.queue_counts.get(&node.id).copied().unwrap_or(0), node.id))
            .ok_or_else(|| Refusal::internal("no queue node has joined the cluster yet"))?
            .id;
        let slot = (shard % SLOTS) as u8;
        if let Some(&id) = self.placement.partitions.get(&(node, slot)) {
            return Ok(id);
        }
        self.head.last_partition += 1;
        let id = PartitionId(self.head.last_partition << 8 | u32::from(slot));
        self.make(Change::PartitionSet(Partition { id, node }));
        Ok(id)
    }
}
