//! Which nodes hold a replicated partition, and which of them should lead.

use std::sync::Arc;

use warren_proto::{NodeId, PartitionId};

use super::State;
use super::placement::is_available;
use crate::{Change, Node, Partition};

impl Partition {
    fn take_in(&mut self, node: NodeId) {
        self.leaving.retain(|&other| other != node);
        self.replicas.push(node);
        self.joining.push(node);
    }

    fn let_go(&mut self, node: NodeId) {
        self.replicas.retain(|&other| other != node);
        self.joining.retain(|&other| other != node);
        self.leaving.push(node);
    }
}

impl State {
    pub(super) fn groups(&self) -> impl Iterator<Item = &Arc<Partition>> {
        self.view.partitions().filter(|partition| partition.is_group())
    }

    /// The best node for one more replica: at another site than the others, with other labels, and with few replicas.
    fn spare_for(&self, partition: &Partition) -> Option<&Arc<Node>> {
        let others: Vec<_> = partition.replicas.iter().filter_map(|&id| self.view.node(id)).collect();
        let is_spare =
            |node: &Node| node.live && !self.head.removed.contains(&node.id) && !partition.replicas.contains(&node.id);
        self.nodes().filter(|node| partition.candidates.admits(node) && is_spare(node)).min_by_key(|node| {
            let same_site = others.iter().filter(|other| other.profile.site == node.profile.site).count();
            let same_labels = others.iter().flat_map(|other| other.profile.labels.intersection(&node.profile.labels));
            let held = self.groups().filter(|group| group.replicas.contains(&node.id)).count();
            (node.draining, same_site, same_labels.count(), held)
        })
    }

    /// Adds replicas until there are as many as are wanted, or no node is left.
    pub(super) fn fill(&self, partition: &mut Partition) {
        while partition.replicas.len() < partition.candidates.replicas.into()
            && let Some(spare) = self.spare_for(partition)
        {
            partition.take_in(spare.id);
        }
    }

    /// Brings each replica set in line with the nodes that there are. A node that is merely down keeps its replicas.
    pub(super) fn tend_replicas(&mut self) {
        for before in self.groups().cloned().collect::<Vec<_>>() {
            let mut partition = Partition::clone(&before);
            for &id in &before.replicas {
                let node = self.view.node(id).filter(|_| !self.head.removed.contains(&id));
                let is_wanted = node.is_some_and(|node| match before.founder {
                    // Nothing is stored yet, so the group need not wait for a node that is down. But it must not
                    // start with fewer than a majority of the replicas that were asked for.
                    Some(_) => {
                        let can_shrink = partition.replicas.len() > usize::from(partition.candidates.replicas / 2 + 1);
                        node.live || !can_shrink && self.spare_for(&partition).is_none()
                    }
                    None => !node.draining || self.spare_for(&partition).is_none_or(|spare| spare.draining),
                });
                if !is_wanted {
                    partition.let_go(id);
                    self.fill(&mut partition);
                }
            }
            self.fill(&mut partition);
            if partition.replicas.is_empty() {
                continue;
            }
            self.choose_leader(&mut partition);
            partition.founder =
                before.founder.map(|it| if partition.replicas.contains(&it) { it } else { partition.node });
            partition.version += u32::from(partition.replicas != before.replicas);
            if partition != *before {
                self.make(Change::PartitionSet(Arc::new(partition)));
            }
        }
    }

    fn choose_leader(&self, partition: &mut Partition) {
        let is_replica = partition.replicas.contains(&partition.node);
        if is_replica && self.view.node(partition.node).is_some_and(|node| !node.draining) {
            return;
        }
        let loads = self.loads(true);
        let best = (partition.replicas.iter().filter_map(|&id| self.view.node(id)))
            .filter(|node| !is_replica || is_available(node))
            .min_by_key(|node| (!is_available(node), loads.get(&node.id)));
        partition.node = best.map_or(partition.node, |node| node.id);
    }

    /// Hands whole partitions to other replicas where that evens the load out, which copies nothing.
    pub(super) fn rebalance_leaders(&mut self) {
        for partition in self.groups().cloned().collect::<Vec<_>>() {
            let (loads, count) = (self.loads(true), self.placement.count(partition.id));
            let load = |node: NodeId| loads.get(&node).copied().unwrap_or(0);
            let available =
                partition.replicas.iter().filter(|&&id| self.view.node(id).is_some_and(|it| is_available(it)));
            if let Some(&node) = available.min_by_key(|&&id| load(id))
                && count > 0
                && load(node) + count < load(partition.node)
            {
                self.make(Change::PartitionSet(Arc::new(Partition { node, ..Partition::clone(&partition) })));
            }
        }
    }

    /// Notes that a partition's voters are the replicas of this version.
    pub(super) fn settle(&mut self, id: PartitionId, version: u32) {
        let Some(known) = self.view.partition(id).filter(|it| it.version == version && !it.is_settled()) else {
            return;
        };
        let settled = Partition { joining: Vec::new(), leaving: Vec::new(), founder: None, ..Partition::clone(known) };
        let matters = known.founder.is_some() || !known.leaving.is_empty();
        self.make(Change::PartitionSet(Arc::new(settled)));
        if matters {
            self.tend();
        }
    }
}
