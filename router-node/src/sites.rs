//! Which way a part goes to a node at another site, so that its messages cross between the sites once.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use warren_catalog::Node;
use warren_proto::{Address, FlowId, Leaders, NodeId, Port, Timestamp};

/// How long a router that could not pass something on is left out. Another takes its place, or else parts go direct.
pub const RELAY_PAUSE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Sites {
    nodes: BTreeMap<NodeId, Arc<Node>>,
    /// The routers at each queue node's site, if that is another one and has several queue nodes. A link sends a body
    /// once by itself, so a lone node needs none.
    relays: BTreeMap<NodeId, Vec<NodeId>>,
    paused_until: BTreeMap<NodeId, Timestamp>,
}

impl Sites {
    /// Notes what the catalog has for a node, as seen from `own`.
    pub(crate) fn set(&mut self, own: NodeId, id: NodeId, node: Option<&Arc<Node>>) {
        _ = if let Some(node) = node { self.nodes.insert(id, node.clone()) } else { self.nodes.remove(&id) };
        let mut sites = BTreeMap::<_, Vec<_>>::new();
        let members = self.nodes.values().filter(|node| !node.profile.is_peer || node.id == own);
        members.for_each(|node| sites.entry(&node.profile.site).or_default().push(node));
        self.relays.clear();
        for nodes in sites.values().filter(|nodes| nodes.iter().all(|node| node.id != own)) {
            let routers: Vec<_> = nodes.iter().filter(|node| node.roles.router).map(|node| node.id).collect();
            let queue_nodes = nodes.iter().filter(|node| node.roles.queue);
            if self.nodes.contains_key(&own) && queue_nodes.clone().count() > 1 {
                self.relays.extend(queue_nodes.map(|node| (node.id, routers.clone())));
            }
        }
    }

    /// `None` if `node` needs no relay. Otherwise the one for this flow, which is the same for its whole site.
    #[inline]
    pub(crate) fn way(&self, node: NodeId, flow: FlowId, links: &Leaders, now: Timestamp) -> Option<Option<Address>> {
        let is_fit =
            |router: &&NodeId| links.is_up(**router) && self.paused_until.get(router).is_none_or(|&at| at <= now);
        let mut routers = self.relays.get(&node)?.iter().filter(is_fit);
        let spread = (flow.session.0 ^ flow.serial).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        let router = (spread as usize).checked_rem(routers.clone().count()).and_then(|turn| routers.nth(turn));
        Some(router.map(|&node| Address { node, port: Port::Router((spread >> 16) as u16) }))
    }

    pub(crate) fn pause(&mut self, router: NodeId, now: Timestamp) {
        self.paused_until.insert(router, now + RELAY_PAUSE);
    }
}
