//! What partitions are told of the other nodes.

use std::collections::BTreeMap;
use std::sync::Arc;

use warren_catalog::{Change, Node};
use warren_proto::{Address, CatalogIndex, NodeId, Port};
use warren_runtime::Shard;
use warren_transport::Outbox;

use crate::Neighbours;

#[derive(Default)]
pub(super) struct Neighbourhood {
    nodes: BTreeMap<NodeId, Arc<Node>>,
    neighbours: Arc<Neighbours>,
    /// A node or a link has changed since the routers were ranked.
    is_stale: bool,
}

impl Neighbourhood {
    pub fn start_snapshot(&mut self, horizon: CatalogIndex) {
        let neighbours = Arc::new(Neighbours { horizon, ..Neighbours::default() });
        *self = Self { nodes: BTreeMap::new(), neighbours, is_stale: true };
    }

    pub fn apply(&mut self, change: &Change) {
        match change {
            Change::NodeSet(node) => drop(self.nodes.insert(node.id, node.clone())),
            Change::NodeRemoved(node) => drop(self.nodes.remove(&node.id)),
            Change::PartitionSet(partition) => {
                Arc::make_mut(&mut self.neighbours).hosts.insert(partition.id, partition.hosts().collect());
            }
            Change::PartitionRemoved(it) => drop(Arc::make_mut(&mut self.neighbours).hosts.remove(&it.id)),
            Change::Horizon(index) => Arc::make_mut(&mut self.neighbours).horizon = *index,
            _ => {}
        }
        self.is_stale |= matches!(change, Change::NodeSet(_) | Change::NodeRemoved(_));
    }

    pub fn handle_link(&mut self) {
        self.is_stale = true;
    }

    /// The nearest router is this shard's own, and the next are those of the same site.
    pub fn neighbours(&mut self, shard: &Shard, outbox: &Outbox) -> &Arc<Neighbours> {
        if std::mem::take(&mut self.is_stale) {
            let here = shard.node();
            let site = self.nodes.get(&here).and_then(|node| node.profile.site.as_ref());
            let is_usable = |node: &&Arc<Node>| node.routes_for(here) && (node.id == here || outbox.is_up(node.id));
            let mut routers: Vec<_> = self.nodes.values().filter(is_usable).collect();
            // Each queue node ranks equals in an order of its own, which spreads the load.
            routers.sort_by_key(|node| (node.id != here, node.profile.site.as_ref() != site, node.id.0 ^ here.0));
            let address = |node: &Arc<Node>| Address { node: node.id, port: Port::Router(shard.index()) };
            Arc::make_mut(&mut self.neighbours).routers = routers.into_iter().map(address).collect();
        }
        &self.neighbours
    }
}
