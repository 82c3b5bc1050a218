//! Where each partition is served, found out without the catalog, so that a failover does not wait for it.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Address, NodeId, PartitionId, Port};

/// One service's view of who serves each partition. After any other call, send what [`Leaders::poll_question`] has.
#[derive(Debug)]
pub struct Leaders {
    up: BTreeSet<NodeId>,
    partitions: BTreeMap<PartitionId, Hosts>,
    questions: Vec<Address>,
}

#[derive(Debug)]
enum Hosts {
    Single(NodeId),
    /// Each replica, and the term in which it says that it serves.
    Replicas(Vec<(NodeId, Option<u64>)>),
}

impl Leaders {
    /// For a service on `node`, which is the only one that is up so far.
    pub fn new(node: NodeId) -> Self {
        Self { up: BTreeSet::from([node]), partitions: BTreeMap::new(), questions: Vec::new() }
    }

    /// Notes where an unreplicated partition is.
    pub fn set_single(&mut self, partition: PartitionId, node: NodeId) {
        self.partitions.insert(partition, Hosts::Single(node));
    }

    /// Notes every node that has a replica of a partition.
    pub fn set_replicas(&mut self, partition: PartitionId, nodes: impl IntoIterator<Item = NodeId>) {
        let known = match self.partitions.remove(&partition) {
            Some(Hosts::Replicas(known)) => known,
            _ => Vec::new(),
        };
        let replica = |node| {
            known.iter().copied().find(|&(known, _)| known == node).unwrap_or_else(|| {
                self.questions.extend(self.up.contains(&node).then_some(address(node, partition)));
                (node, None)
            })
        };
        self.partitions.insert(partition, Hosts::Replicas(nodes.into_iter().map(replica).collect()));
    }

    /// Forgets a partition that is gone.
    pub fn remove(&mut self, partition: PartitionId) {
        self.partitions.remove(&partition);
    }

    /// Notes that a link has come up or gone down.
    pub fn handle_link(&mut self, node: NodeId, up: bool) {
        _ = if up { self.up.insert(node) } else { self.up.remove(&node) };
        for (&partition, hosts) in &mut self.partitions {
            if let Some(term) = hosts.term_of(node) {
                *term = None;
                self.questions.extend(up.then_some(address(node, partition)));
            }
        }
    }

    /// Takes in a [`crate::parcel::Parcel::Leading`], and gives its partition if that changes [`Leaders::tenure`].
    pub fn handle_leading(&mut self, from: Address, term: u64, serving: bool) -> Option<PartitionId> {
        let Port::Partition(partition) = from.port else { return None };
        let before = self.tenure(partition);
        *self.partitions.get_mut(&partition)?.term_of(from.node)? = serving.then_some(term);
        (self.tenure(partition) != before).then_some(partition)
    }

    /// The next replica to send [`crate::parcel::Parcel::WhoLeads`] to.
    pub fn poll_question(&mut self) -> Option<Address> {
        self.questions.pop()
    }

    /// Where a partition is served, if it is and that node is up.
    #[inline]
    pub fn server(&self, partition: PartitionId) -> Option<Address> {
        self.tenure(partition).map(|(server, _)| server)
    }

    /// Where each partition is served, of those that are.
    pub fn servers(&self) -> impl Iterator<Item = Address> {
        self.partitions.keys().filter_map(|&partition| self.server(partition))
    }

    /// Where a partition is served, and the term, which is zero if it is unreplicated. Of rival claims the highest wins.
    #[inline]
    pub fn tenure(&self, partition: PartitionId) -> Option<(Address, u64)> {
        let (term, node) = match self.partitions.get(&partition)? {
            Hosts::Single(node) => self.is_up(*node).then_some((0, *node))?,
            Hosts::Replicas(replicas) => replicas.iter().filter_map(|&(node, term)| Some((term?, node))).max()?,
        };
        Some((address(node, partition), term))
    }

    /// Whether a partition is known to be replicated.
    pub fn is_replicated(&self, partition: PartitionId) -> bool {
        matches!(self.partitions.get(&partition), Some(Hosts::Replicas(_)))
    }

    /// Whether `node` is this one, or its link is up.
    #[inline]
    pub fn is_up(&self, node: NodeId) -> bool {
        self.up.contains(&node)
    }
}

impl Hosts {
    fn term_of(&mut self, node: NodeId) -> Option<&mut Option<u64>> {
        let Self::Replicas(replicas) = self else { return None };
        replicas.iter_mut().find(|(replica, _)| *replica == node).map(|(_, term)| term)
    }
}

fn address(node: NodeId, partition: PartitionId) -> Address {
    Address { node, port: Port::Partition(partition) }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PARTITION: PartitionId = PartitionId(7);

    fn at(node: u64) -> Address {
        address(NodeId(node), PARTITION)
    }

    fn asked(leaders: &mut Leaders) -> Vec<Address> {
        std::iter::from_fn(|| leaders.poll_question()).collect()
    }

    #[test]
    fn each_replica_is_asked_once_for_each_link() {
        let mut leaders = Leaders::new(NodeId(0));
        leaders.handle_link(NodeId(1), true);
        leaders.set_replicas(PARTITION, [1, 2].map(NodeId));
        assert_eq!(asked(&mut leaders), [at(1)]);
        leaders.set_replicas(PARTITION, [0, 1, 2].map(NodeId));
        assert_eq!(asked(&mut leaders), [at(0)]);
        leaders.handle_link(NodeId(1), false);
        leaders.handle_link(NodeId(1), true);
        assert_eq!(asked(&mut leaders), [at(1)]);
    }

    #[test]
    fn the_highest_term_that_serves_and_is_up_wins() {
        let mut leaders = Leaders::new(NodeId(0));
        leaders.set_replicas(PARTITION, [1, 2].map(NodeId));
        [1, 2].into_iter().for_each(|node| leaders.handle_link(NodeId(node), true));
        assert_eq!(leaders.handle_leading(at(2), 5, true), Some(PARTITION));
        assert_eq!(leaders.handle_leading(at(1), 4, true), None);
        assert_eq!(leaders.handle_leading(at(1), 4, false), None);
        assert_eq!(leaders.tenure(PARTITION), Some((at(2), 5)));
        leaders.handle_link(NodeId(2), false);
        assert_eq!(leaders.server(PARTITION), None);
    }
}
