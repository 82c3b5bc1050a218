//! Which routers a front uses, and where each partition is served.

use std::collections::BTreeMap;

use warren_catalog::{Definitions, Partition};
use warren_proto::{Address, Leaders, NodeId, PartitionId, Timestamp};

#[derive(Debug)]
pub(crate) struct Network {
    own: NodeId,
    pub leaders: Leaders,
    /// Each partition's server and term at the last review, and since when.
    reviewed: BTreeMap<PartitionId, (Option<(Address, u64)>, Timestamp)>,
    /// The routers that are up, the nearest first.
    routers: Vec<NodeId>,
    /// How many of them are the nearest.
    nearest: usize,
    /// Since when no router has been up.
    pub routerless_since: Option<Timestamp>,
    /// Since when some partition has been out of this front's reach though its node runs. A router may still reach it,
    /// and its verdicts are then lost.
    pub cut_off_since: Option<Timestamp>,
    /// Some node is at another site than this one.
    pub spans_sites: bool,
}

impl Network {
    pub fn new(own: NodeId) -> Self {
        let (reviewed, routers, nearest, routerless_since, cut_off_since, spans_sites) = Default::default();
        Self {
            own,
            leaders: Leaders::new(own),
            reviewed,
            routers,
            nearest,
            routerless_since,
            cut_off_since,
            spans_sites,
        }
    }

    pub fn set_partition(&mut self, partition: &Partition) {
        if partition.is_replicated() {
            self.leaders.set_replicas(partition.id, partition.hosts());
        } else {
            self.leaders.set_single(partition.id, partition.node);
        }
    }

    /// The partitions whose server or term has changed since the last call, or that are gone.
    pub fn review_partitions(&mut self, definitions: &Definitions, now: Timestamp) -> Vec<PartitionId> {
        let gone = self.reviewed.extract_if(.., |&id, _| definitions.partition(id).is_none());
        let (mut changed, mut cut_off) = (Vec::from_iter(gone.map(|(id, _)| id)), Vec::new());
        changed.iter().for_each(|&id| self.leaders.remove(id));
        let is_cut_off = |node| !self.leaders.is_up(node) && definitions.node(node).is_some_and(|node| node.live);
        for partition in definitions.partitions() {
            let tenure = self.leaders.tenure(partition.id);
            let reviewed = self.reviewed.entry(partition.id).or_insert((tenure, now));
            if reviewed.0 != tenure {
                *reviewed = (tenure, now);
                changed.push(partition.id);
            }
            cut_off.extend((tenure.is_none() && partition.hosts().any(is_cut_off)).then_some(reviewed.1));
        }
        self.cut_off_since = cut_off.into_iter().min();
        changed
    }

    pub fn unserved_since(&self, partition: PartitionId) -> Option<Timestamp> {
        self.reviewed.get(&partition).filter(|(tenure, _)| tenure.is_none()).map(|&(_, since)| since)
    }

    /// Ranks the routers again, and says whether that changed anything. See [`crate::Config::routers`].
    pub fn review_routers(&mut self, listed: &[NodeId], definitions: &Definitions, now: Timestamp) -> bool {
        let site_of = |node| definitions.node(node).map(|node| &node.profile.site);
        self.spans_sites = definitions
            .nodes()
            .any(|node| !node.profile.is_peer && site_of(self.own).is_some_and(|own| *own != node.profile.site));
        let distance = |node| {
            let is_draining = definitions.node(node).is_some_and(|node| node.draining);
            (listed.is_empty() && site_of(node) != site_of(self.own), is_draining)
        };
        let registered =
            definitions.nodes().filter(|node| listed.is_empty() && node.routes_for(self.own)).map(|node| node.id);
        let mut routers: Vec<_> =
            listed.iter().copied().chain(registered).filter(|&node| self.leaders.is_up(node)).collect();
        if routers.contains(&self.own) {
            routers = vec![self.own];
        }
        routers.sort_by_key(|&node| distance(node));
        let nearest = routers.iter().take_while(|&&node| distance(node) == distance(routers[0])).count();
        self.routerless_since = routers.is_empty().then(|| self.routerless_since.unwrap_or(now));
        let has_changed = (&routers, nearest) != (&self.routers, self.nearest);
        (self.routers, self.nearest) = (routers, nearest);
        has_changed
    }

    /// The router whose `turn` it is. Those further away count once each of the nearest has failed twice in a row.
    pub fn router(&self, turn: usize, failures: u32) -> Option<NodeId> {
        let count = if failures as usize > 2 * self.nearest { self.routers.len() } else { self.nearest };
        Some(self.routers[turn.checked_rem(count)?])
    }

    pub fn is_nearest(&self, router: NodeId) -> bool {
        self.routers[..self.nearest].contains(&router)
    }
}
