//! Operators' commands, and the end of a node's membership.

use std::sync::Arc;

use warren_proto::{NodeId, PartitionId, QueueId};

use super::State;
use super::moves::slot_of;
use super::placement::is_available;
use crate::update::Kind;
use crate::{Candidates, Change, Destination, Node, Order, Partition, Queue};

impl State {
    /// Why an order would be ignored now.
    pub fn check(&self, order: &Order) -> Result<(), String> {
        match order {
            Order::Move { queue, candidates, to } => self.check_move(self.known_queue(*queue)?, candidates, to),
            Order::CancelMove(queue) => match self.known_queue(*queue)?.moving.and_then(|moving| moving.switched) {
                Some(_) => Err("the move has gone too far to be cancelled; move the queue back afterwards".into()),
                None => Ok(()),
            },
            Order::Restore(node) | Order::Remove(node) | Order::Abandon(node) if self.is_removed(*node) => Ok(()),
            Order::Drain(node) | Order::Restore(node) => self.known_node(*node).map(drop),
            Order::Remove(node) => self.check_remove(self.known_node(*node)?),
            Order::Abandon(node) => match self.known_node(*node)?.live {
                true => Err("it is running, or its lease has not run out yet".into()),
                false => self.check_abandon(*node),
            },
            Order::Rebalance | Order::StopRebalancing => Ok(()),
        }
    }

    fn known_queue(&self, id: QueueId) -> Result<&Arc<Queue>, String> {
        self.view.queue_by_id(id).ok_or_else(|| "the queue has been deleted".into())
    }

    fn known_node(&self, id: NodeId) -> Result<&Arc<Node>, String> {
        self.view.node(id).ok_or_else(|| "the cluster has no such node".into())
    }

    fn check_remove(&self, node: &Node) -> Result<(), String> {
        let stalls = |group: &Partition| {
            let others: Vec<_> = group.replicas.iter().copied().filter(|&other| other != node.id).collect();
            group.replicas.contains(&node.id) && !others.is_empty() && !self.are_mostly_live(others)
        };
        match self.groups().find(|group| node.live && stalls(group)) {
            Some(group) => Err(format!("too few replicas of partition {} would be up without it", group.id)),
            None => Ok(()),
        }
    }

    /// A durable queue that has been switched to a dead node is still whole at its source.
    fn check_abandon(&self, node: NodeId) -> Result<(), String> {
        let singles = self.singles_of(node);
        let is_at_source = |queue: &&Arc<Queue>| {
            let source = queue.moving.and_then(|moving| self.view.partition(moving.from));
            queue.durable && singles.contains(&queue.partition) && source.is_some_and(|it| self.can_serve(it))
        };
        match self.moving_queues().find(is_at_source) {
            Some(queue) => Err(format!(
                "queue {:?} is moving to it and would be lost; start it, with an empty data folder if need be, and \
                 let the move finish, or delete the queue",
                queue.name
            )),
            None => Ok(()),
        }
    }

    fn check_move(&self, queue: &Queue, candidates: &Candidates, to: &[NodeId]) -> Result<(), String> {
        if queue.moving.is_some() {
            return Err("it is being moved already".into());
        }
        if to.is_empty() {
            return self.lightest(&self.wanted_for(queue, candidates), &Default::default()).map(drop);
        }
        if to.len() > usize::from(if queue.durable { u8::MAX } else { 1 }) {
            return Err("it cannot have that many replicas; one that is exclusive or not durable has one".into());
        }
        for (place, &id) in to.iter().enumerate() {
            let node = self.known_node(id)?;
            let mistakes = [
                (to[..place].contains(&id), "is named twice"),
                (!node.roles.queue, "lacks the queue role"),
                (!candidates.admits(node), "is ruled out by the topology's placement rule for this queue"),
                (!node.live, "is down"),
                (node.draining, "is draining"),
            ];
            if let Some((_, mistake)) = mistakes.iter().find(|(is_made, _)| *is_made) {
                return Err(format!("{} {mistake}", node.name));
            }
        }
        Ok(())
    }

    pub(super) fn obey(&mut self, order: &Order) {
        if self.check(order).is_err() {
            return;
        }
        match *order {
            Order::Move { queue, ref candidates, ref to } => return self.move_queue(queue, candidates, to),
            Order::CancelMove(queue) => {
                if let Some(queue) = self.view.queue_by_id(queue).cloned() {
                    self.end_move(&queue);
                }
            }
            Order::Drain(node) => self.set_draining(node, true),
            Order::Restore(node) => {
                self.head.removed.remove(&node);
                self.set_draining(node, false);
            }
            Order::Remove(node) => {
                self.head.removed.insert(node);
                self.set_draining(node, true);
            }
            Order::Abandon(node) => self.abandon(node),
            Order::Rebalance => self.head.rebalancing = true,
            Order::StopRebalancing => self.head.rebalancing = false,
        }
        self.tend();
    }

    fn move_queue(&mut self, queue: QueueId, candidates: &Candidates, to: &[NodeId]) {
        let Some(queue) = self.view.queue_by_id(queue).cloned() else { return };
        let wanted = match to.len() {
            0 => self.wanted_for(&queue, candidates),
            count => Candidates { replicas: count as u8, ..candidates.clone() },
        };
        let is_fit = |id: NodeId| self.view.node(id).is_some_and(|node| wanted.admits(node) && is_available(node));
        let stays = self.view.partition(queue.partition).is_some_and(|now| {
            let is_same_kind = if wanted.replicas > 1 { now.candidates == wanted } else { !now.is_replicated() };
            let is_named = to.first() == Some(&now.node) && to.iter().all(|&id| now.hosts().any(|host| host == id));
            is_same_kind && (is_named || to.is_empty() && is_fit(now.node))
        });
        let target = match to {
            _ if stays => Some(queue.partition),
            [] => self.place(&wanted, slot_of(&queue)).ok(),
            _ => Some(self.partition_on(to, &wanted, slot_of(&queue))),
        };
        if let Some(target) = target {
            self.start_move(&queue, target, &wanted);
        }
    }

    fn set_draining(&mut self, node: NodeId, draining: bool) {
        if let Some(node) = self.view.node(node).filter(|node| node.draining != draining) {
            self.make(Change::NodeSet(Arc::new(Node { draining, ..Node::clone(node) })));
        }
    }

    /// Whether a node has left the cluster for good.
    pub fn is_removed(&self, node: NodeId) -> bool {
        self.head.removed.contains(&node) && self.view.node(node).is_none()
    }

    /// Whether a node is being removed and holds nothing any more, so that it should stop.
    pub fn is_dismissed(&self, node: NodeId) -> bool {
        self.head.removed.contains(&node)
            && !self.groups().any(|group| group.hosts().any(|host| host == node))
            && self.queues_touching(&self.singles_of(node)).is_empty()
    }

    /// A node is forgotten only when its lease has ended, or a front could miss changes and go on confirming.
    pub(super) fn forget_removed(&mut self) {
        for node in self.nodes().filter(|it| !it.live && self.is_dismissed(it.id)).cloned().collect::<Vec<_>>() {
            self.forget(node);
        }
    }

    fn forget(&mut self, node: Arc<Node>) {
        self.head.removed.insert(node.id);
        self.head.sessions.remove(&node.session);
        self.make(Change::NodeRemoved(node));
    }

    fn abandon(&mut self, id: NodeId) {
        let Some(node) = self.view.node(id).cloned() else { return };
        self.forget(node);
        let mut lost = self.singles_of(id);
        for group in self.groups().filter(|group| group.founder.is_none()).cloned().collect::<Vec<_>>() {
            if group.holders().all(|holder| self.view.node(holder).is_none()) {
                lost.push(group.id);
                let candidates = Candidates::default();
                self.make(Change::PartitionSet(Arc::new(Partition { candidates, ..Partition::clone(&group) })));
            }
        }
        self.lose(&lost);
    }

    /// Leaves nothing of the peers whose sessions have ended. Their names are free at once.
    pub(super) fn forget_peers(&mut self) {
        for peer in self.nodes().filter(|it| it.profile.is_peer && !it.live).cloned().collect::<Vec<_>>() {
            let partitions = self.singles_of(peer.id);
            self.lose(&partitions);
            for id in partitions {
                self.make(Change::PartitionRemoved(Arc::new(Partition::single(id, peer.id))));
            }
            self.head.removed.remove(&peer.id);
            self.head.sessions.remove(&peer.session);
            self.make(Change::NodeRemoved(peer));
        }
    }

    /// Deletes the queues of these partitions, and ends the moves that involve them.
    fn lose(&mut self, lost: &[PartitionId]) {
        for queue in self.queues_touching(lost) {
            match lost.contains(&queue.partition) {
                true => self.delete(Destination::Queue(queue.id)),
                false => self.end_move(&queue),
            }
        }
    }

    /// For a survey: vhosts, nodes, partitions, and either all queues or those that are moving.
    pub(crate) fn outline(&self, all_queues: bool) -> Vec<Change> {
        let is_shown = |change: &&Change| !matches!(change, Change::UserSet(_));
        let frame = self.things.range(..(Kind::Exchange, 0)).map(|(_, it)| it).filter(is_shown).cloned();
        let queues: Vec<_> = if all_queues { self.view.queues().collect() } else { self.moving_queues().collect() };
        frame.chain(queues.into_iter().cloned().map(Change::QueueAdded)).collect()
    }

    /// How many queues each partition has. A moving queue counts where it is going.
    pub(crate) fn queue_counts(&self) -> impl Iterator<Item = (PartitionId, u64)> {
        self.view.partitions().map(|partition| (partition.id, self.placement.count(partition.id) as u64))
    }
}
