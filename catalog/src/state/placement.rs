//! Which partition gets a queue.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use warren_proto::{NodeId, PartitionId, QueueId};

use super::State;
use crate::{Candidates, Change, Move, Node, Partition, Queue, SLOTS};

/// How many replicated partitions a node is given to lead for each placement rule. They let it use as many shards,
/// and each costs a Raft group's heartbeats and a sync of its own.
const REPLICATED_SLOTS: u16 = 4;

/// How many queues each node serves.
pub(super) type Loads = BTreeMap<NodeId, usize>;

#[derive(Clone, Debug, Default)]
pub(super) struct Placement {
    /// A moving queue counts where it is going.
    queues: BTreeMap<PartitionId, BTreeSet<QueueId>>,
    pub(super) moving: BTreeSet<QueueId>,
}

impl Placement {
    pub(super) fn change(&mut self, change: &Change) {
        let home = |queue: &Queue| queue.moving.map_or(queue.partition, |moving| moving.to);
        if let Change::QueueChanged { before: queue, .. } | Change::QueueRemoved(queue) = change {
            self.queues.entry(home(queue)).or_default().remove(&queue.id);
            self.moving.remove(&queue.id);
        }
        if let Change::QueueChanged { after: queue, .. } | Change::QueueAdded(queue) = change {
            self.queues.entry(home(queue)).or_default().insert(queue.id);
            self.moving.extend(queue.moving.map(|_| queue.id));
        }
        if let Change::PartitionRemoved(partition) = change {
            self.queues.remove(&partition.id);
        }
    }

    pub(super) fn queues_of(&self, partition: PartitionId) -> impl Iterator<Item = QueueId> {
        self.queues.get(&partition).into_iter().flatten().copied()
    }

    pub(super) fn count(&self, partition: PartitionId) -> usize {
        self.queues.get(&partition).map_or(0, BTreeSet::len)
    }
}

/// What an unreplicated queue has to remember of where it may be.
pub(super) fn pin(wanted: &Candidates) -> Option<Arc<Candidates>> {
    (wanted.replicas == 1 && wanted.is_pinned()).then(|| Arc::new(wanted.clone()))
}

/// Whether a node may be given more.
pub(super) fn is_available(node: &Node) -> bool {
    node.live && !node.draining
}

impl State {
    /// `candidates`, with the number of replicas that this queue gets.
    pub(super) fn wanted_for(&self, queue: &Queue, candidates: &Candidates) -> Candidates {
        let replicas = match queue.settings.replicas {
            _ if !queue.durable || candidates.replicas == 0 => 1,
            None => candidates.replicas,
            Some(asked) => {
                let nodes = self.nodes().filter(|node| candidates.admits(node)).count();
                u8::try_from(nodes.max(candidates.replicas.into()).min(asked as usize)).unwrap_or(u8::MAX)
            }
        };
        Candidates { replicas, ..candidates.clone() }
    }

    /// Counts either replicated queues, by their leaders, or the others. Each kind is spread by itself.
    pub(super) fn loads(&self, replicated: bool) -> Loads {
        let mut loads: Loads = self.nodes().map(|node| (node.id, 0)).collect();
        for partition in self.view.partitions().filter(|partition| partition.is_replicated() == replicated) {
            *loads.entry(partition.node).or_default() += self.placement.count(partition.id);
        }
        loads
    }

    /// The candidate with the least load, or why the queue cannot be served now.
    pub(super) fn lightest(&self, wanted: &Candidates, loads: &Loads) -> Result<NodeId, String> {
        let candidates = || self.nodes().filter(|node| wanted.admits(node));
        let (live, needed) = (candidates().filter(|node| node.live).count(), usize::from(wanted.replicas / 2 + 1));
        let lightest = candidates().filter(|node| is_available(node)).min_by_key(|node| loads.get(&node.id));
        lightest.filter(|_| live >= needed).map(|node| node.id).ok_or_else(|| {
            let state = |node: &Node| match (node.live, node.draining) {
                (false, _) => "down",
                (true, true) => "draining",
                (true, false) => "up",
            };
            let mut states: Vec<_> = candidates().map(|node| format!("{} is {}", node.name, state(node))).collect();
            states.sort();
            match &*states {
                [] => "no queue node that may hold it has joined the cluster".into(),
                _ => format!("it needs {needed} of the queue nodes that may hold it, and {}", states.join(", ")),
            }
        })
    }

    /// The partition for `shard` on the candidate with the least load, made if need be.
    pub(super) fn place(&mut self, wanted: &Candidates, shard: u16) -> Result<PartitionId, String> {
        let node = self.lightest(wanted, &self.loads(wanted.replicas > 1))?;
        Ok(self.partition_on(&[node], wanted, shard))
    }

    /// A partition that the first of `nodes` serves, and of which the others have replicas, made if need be.
    pub(super) fn partition_on(&mut self, nodes: &[NodeId], wanted: &Candidates, shard: u16) -> PartitionId {
        let (node, replicated) = (nodes.first().copied().unwrap_or_default(), wanted.replicas > 1);
        let slot = (shard % if replicated { REPLICATED_SLOTS } else { SLOTS }) as u8;
        let fits = |it: &Partition| match replicated {
            false => !it.is_replicated(),
            true => it.candidates == *wanted && nodes.iter().all(|id| it.replicas.contains(id)) && self.can_serve(it),
        };
        if let Some(found) = self.view.partitions().find(|it| it.node == node && it.id.0 as u8 == slot && fits(it)) {
            return found.id;
        }
        let id = self.next_partition(slot);
        let mut partition = Partition::single(id, node);
        if replicated {
            (partition.replicas, partition.joining) = (nodes.to_vec(), nodes.to_vec());
            (partition.founder, partition.candidates) = (Some(node), wanted.clone());
            self.fill(&mut partition);
        }
        self.make(Change::PartitionSet(Arc::new(partition)));
        id
    }

    /// Every run of a peer takes new ids, so in time they come round. Only those of peers, who have no disk, are freed.
    fn next_partition(&mut self, slot: u8) -> PartitionId {
        loop {
            self.head.last_partition = self.head.last_partition % (u32::MAX >> 8) + 1;
            let id = PartitionId(self.head.last_partition << 8 | u32::from(slot));
            if self.view.partition(id).is_none() {
                return id;
            }
        }
    }

    /// Whether its node is up, or most of its replicas.
    pub(super) fn can_serve(&self, partition: &Partition) -> bool {
        self.are_mostly_live(partition.hosts())
    }

    /// Whether more than half of these nodes are up.
    pub(crate) fn are_mostly_live(&self, nodes: impl IntoIterator<Item = NodeId>) -> bool {
        let weight = |id| if self.view.node(id).is_some_and(|node| node.live) { 1 } else { -1 };
        nodes.into_iter().map(weight).sum::<i32>() > 0
    }

    /// The unreplicated partitions of a node.
    pub(super) fn singles_of(&self, node: NodeId) -> Vec<PartitionId> {
        self.view.partitions().filter(|it| it.node == node && !it.is_replicated()).map(|it| it.id).collect()
    }

    /// The queues that are in these partitions, on their way in, or on their way out.
    pub(super) fn queues_touching(&self, partitions: &[PartitionId]) -> Vec<Arc<Queue>> {
        let within = partitions.iter().flat_map(|&partition| self.placement.queues_of(partition));
        let is_leaving = |it: Move| partitions.contains(&it.from) && !partitions.contains(&it.to);
        let leaving = self.moving_queues().filter(|queue| queue.moving.is_some_and(is_leaving));
        within.filter_map(|id| self.view.queue_by_id(id)).chain(leaving).cloned().collect()
    }

    pub(super) fn moving_queues(&self) -> impl Iterator<Item = &Arc<Queue>> {
        self.placement.moving.iter().filter_map(|&id| self.view.queue_by_id(id))
    }

    /// The queues that go when this node restarts.
    pub(super) fn transient_queues(&self, node: NodeId) -> Vec<QueueId> {
        let partitions = self.singles_of(node);
        let goes = |queue: &Queue| !queue.durable && queue.owner.is_none() && partitions.contains(&queue.partition);
        self.queues_touching(&partitions).iter().filter(|queue| goes(queue)).map(|queue| queue.id).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn partition_ids_that_come_round_pass_over_those_in_use() {
        let (mut state, wanted) = (State::default(), Candidates { replicas: 1, ..Candidates::default() });
        let first = state.partition_on(&[NodeId(1)], &wanted, 0);
        state.head.last_partition = (u32::MAX >> 8) - 1;
        (2..6).for_each(|node| _ = state.partition_on(&[NodeId(node)], &wanted, 0));
        assert_eq!((state.view.partition(first).unwrap().node, state.view.partitions().count()), (NodeId(1), 5));
    }
}
