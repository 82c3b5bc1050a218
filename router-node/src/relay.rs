//! Passing on parts that a router at another site has made. They are not routed again, and their stamps and shares stay
//! as they are, so a partition cannot tell. Whatever goes wrong is told to the router that made them.

use std::collections::BTreeMap;

use warren_proto::flow::FLOW_IDLE_LIMIT;
use warren_proto::parcel::{Parcel, Relay};
use warren_proto::{Address, Epoch, FlowId, NodeId, Port, Timestamp};
use warren_transport::SendError;

use crate::Outlet;
use crate::dispatch::crowded_out;

#[derive(Default)]
pub(crate) struct Relayed {
    flows: BTreeMap<FlowId, Passage>,
}

struct Passage {
    router: Address,
    epoch: Epoch,
    /// Where this epoch has gone.
    nodes: Vec<NodeId>,
    heard_at: Timestamp,
}

impl Relayed {
    pub(crate) fn is_empty(&self) -> bool {
        self.flows.is_empty()
    }

    pub(crate) fn pass_on(&mut self, router: Address, relay: Relay, now: Timestamp, outlet: &mut impl Outlet) {
        let Relay { to, routed } = relay;
        let (stamp, share, dead_letters) = (routed.stamp, routed.share, routed.dead_letters);
        let fresh = || Passage { router, epoch: stamp.epoch, nodes: Vec::new(), heard_at: now };
        let passage = self.flows.entry(stamp.flow).or_insert_with(fresh);
        if stamp.epoch < passage.epoch {
            return;
        } else if stamp.epoch > passage.epoch {
            *passage = fresh();
        }
        passage.heard_at = now;
        if !passage.nodes.contains(&to.node) {
            passage.nodes.push(to.node);
        }
        let news = match (outlet.send(to, Parcel::Routed(routed)), to.port) {
            (Ok(()), _) => return,
            (Err(SendError::Full), Port::Partition(partition)) if !dead_letters => {
                crowded_out(&stamp, share, partition)
            }
            (Err(_), _) => Parcel::EpochFailed(stamp.flow, stamp.epoch),
        };
        // If this cannot be sent the link is down, and that router fails the epoch by itself.
        _ = outlet.send(router, news);
    }

    pub(crate) fn end(&mut self, flow: FlowId) {
        self.flows.remove(&flow);
    }

    pub(crate) fn handle_down(&mut self, node: NodeId, outlet: &mut impl Outlet) {
        self.flows.retain(|&flow, passage| {
            let is_cut = passage.nodes.contains(&node);
            if is_cut {
                _ = outlet.send(passage.router, Parcel::EpochFailed(flow, passage.epoch));
            }
            !is_cut && passage.router.node != node
        });
    }

    pub(crate) fn forget_idle(&mut self, now: Timestamp) {
        self.flows.retain(|_, passage| now.since(passage.heard_at) < FLOW_IDLE_LIMIT);
    }
}
