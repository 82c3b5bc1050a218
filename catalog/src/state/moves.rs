//! The steps of a queue's move, and the moves that drains and rebalances start.

use std::collections::BTreeMap;
use std::sync::Arc;

use warren_proto::{CatalogIndex, NodeId, PartitionId, QueueId};

use super::State;
use super::placement::{Loads, is_available, pin};
use crate::{Candidates, Change, Move, Queue};

/// Moves under way at which drains and rebalances start no more. Each takes several round trips and syncs however
/// little it copies, which many can share.
pub const MAX_MOVES: usize = 256;

impl State {
    pub(super) fn start_move(&mut self, queue: &Arc<Queue>, to: PartitionId, wanted: &Candidates) {
        let moving = Move { id: self.next_index(), from: queue.partition, to, switched: None };
        let moving = (to != queue.partition).then_some(moving);
        self.change_queue(queue, Queue { moving, pinned: pin(wanted), ..Queue::clone(queue) });
    }

    pub(super) fn switch_move(&mut self, queue: QueueId, id: CatalogIndex) {
        if let Some((queue, moving @ Move { switched: None, .. })) = self.move_of(queue, id) {
            let switched = Move { switched: Some(self.next_index()), ..moving };
            self.change_queue(&queue, Queue { partition: moving.to, moving: Some(switched), ..Queue::clone(&queue) });
        }
    }

    pub(super) fn finish_move(&mut self, queue: QueueId, id: CatalogIndex) {
        if let Some((queue, Move { switched: Some(_), .. })) = self.move_of(queue, id) {
            self.end_move(&queue);
            // The target may have begun to drain meanwhile.
            if self.view.node_of(queue.partition).and_then(|node| self.view.node(node)).is_some_and(|it| it.draining) {
                self.drain();
            }
        }
    }

    /// Leaves the queue in the partition that it has now.
    pub(super) fn end_move(&mut self, queue: &Arc<Queue>) {
        self.change_queue(queue, Queue { moving: None, ..Queue::clone(queue) });
    }

    fn move_of(&self, queue: QueueId, id: CatalogIndex) -> Option<(Arc<Queue>, Move)> {
        let queue = self.view.queue_by_id(queue)?;
        Some((queue.clone(), queue.moving.filter(|moving| moving.id == id)?))
    }

    fn change_queue(&mut self, before: &Arc<Queue>, after: Queue) {
        if after != **before {
            self.make(Change::QueueChanged { before: before.clone(), after: Arc::new(after) });
        }
    }

    /// Does what drains, removals and rebalances call for now.
    pub(super) fn tend(&mut self) {
        self.forget_peers();
        self.tend_replicas();
        self.drain();
        if self.head.rebalancing {
            self.rebalance_leaders();
            self.rebalance_queues(false);
            self.rebalance_queues(true);
            self.head.rebalancing = !self.placement.moving.is_empty();
        }
        self.forget_removed();
    }

    /// Starts more moves if half or all have ended since there were `earlier`. Looking for them after each one would
    /// take time in proportion to all queues, each time.
    pub(super) fn replenish_moves(&mut self, earlier: usize) {
        if [0, MAX_MOVES / 2].iter().any(|mark| (self.placement.moving.len()..earlier).contains(mark)) {
            self.tend();
        }
    }

    fn drain(&mut self) {
        let mut loads = self.loads(false);
        for node in self.nodes().filter(|node| node.draining && node.live).map(|node| node.id).collect::<Vec<_>>() {
            for queue in self.queues_touching(&self.singles_of(node)).iter().filter(|queue| queue.moving.is_none()) {
                if self.placement.moving.len() >= MAX_MOVES {
                    return;
                }
                self.move_to_lightest(queue, &mut loads, usize::MAX);
            }
        }
    }

    /// Takes queues from whichever node has the most. Exclusive queues stay, since most do not live long.
    fn rebalance_queues(&mut self, replicated: bool) {
        let mut loads = self.loads(replicated);
        let mut movable = BTreeMap::<NodeId, Vec<QueueId>>::new();
        for partition in self.view.partitions().filter(|it| it.is_replicated() == replicated && self.can_serve(it)) {
            movable.entry(partition.node).or_default().extend(self.placement.queues_of(partition.id));
        }
        while self.placement.moving.len() < MAX_MOVES
            && let Some((node, queues)) =
                movable.iter_mut().filter(|(_, queues)| !queues.is_empty()).max_by_key(|(node, _)| loads.get(node))
        {
            let (node, load) = (*node, loads.get(node).copied().unwrap_or(0));
            let is_lighter = |other: &NodeId| loads.get(other).is_some_and(|other| other + 1 < load);
            if !self.nodes().any(|other| other.takes_queues() && is_available(other) && is_lighter(&other.id)) {
                return;
            }
            if let Some(queue) = queues.pop().and_then(|id| self.view.queue_by_id(id)).cloned()
                && queue.moving.is_none()
                && queue.owner.is_none()
                && self.move_to_lightest(&queue, &mut loads, load - 1)
            {
                loads.insert(node, load - 1);
            }
        }
    }

    /// Starts a move to the queue's lightest candidate, if that has fewer than `limit` queues.
    fn move_to_lightest(&mut self, queue: &Arc<Queue>, loads: &mut Loads, limit: usize) -> bool {
        let wanted = match self.view.partition(queue.partition) {
            Some(partition) if partition.is_replicated() => partition.candidates.clone(),
            _ => Candidates { replicas: 1, ..queue.pinned.as_deref().cloned().unwrap_or_default() },
        };
        let Ok(node) = self.lightest(&wanted, loads) else { return false };
        let Some(load) = loads.get_mut(&node).filter(|load| **load < limit) else { return false };
        *load += 1;
        let to = self.partition_on(&[node], &wanted, slot_of(queue));
        self.start_move(queue, to, &wanted);
        true
    }
}

/// A queue keeps its shard when it moves.
pub(super) fn slot_of(queue: &Queue) -> u16 {
    u16::from(queue.partition.0 as u8)
}
