//! The router's logic: admits batches in order, routes each as of its stamp, and sends the parts on.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use warren_catalog::Update;
use warren_observe::inquiry::Inquiry;
use warren_proto::flow::FLOW_IDLE_LIMIT;
use warren_proto::parcel::{Parcel, Publish};
use warren_proto::{Address, FlowId, NodeId, PartitionId, Timestamp};
use warren_runtime::Budget;
use warren_transport::SendError;

use crate::dispatch::Dispatcher;
use crate::flows::{FlowState, MAX_CATALOG_WAIT, MAX_WAITING_BYTES, waiting_size};
use crate::relay::Relayed;
use crate::ways::{CastWay, Ways};

/// Where a router's parcels go. What it does next depends on whether a parcel was taken, so this answers at once.
pub trait Outlet {
    /// Hands a parcel over, or drops it and says why.
    fn send(&mut self, to: Address, parcel: Parcel) -> Result<(), SendError>;
}

/// One shard's router. The same calls, with the same answers from the outlet, always send the same parcels.
pub struct Router {
    dispatcher: Dispatcher,
    flows: BTreeMap<FlowId, FlowState>,
    /// Includes every flow that has batches waiting for the catalog.
    stalled: BTreeSet<FlowId>,
    waiting_bytes: usize,
    relayed: Relayed,
    next_tick: Option<Timestamp>,
}

impl Router {
    /// A router on `node` that knows no definitions. It charges the messages that it rewrites to `budget`.
    pub fn new(node: NodeId, budget: Budget) -> Self {
        Self {
            dispatcher: Dispatcher::new(node, budget),
            flows: BTreeMap::new(),
            stalled: BTreeSet::new(),
            waiting_bytes: 0,
            relayed: Relayed::default(),
            next_tick: None,
        }
    }

    /// Has it send these exchanges' messages as datagrams, where they may go that way. It must know no definitions yet.
    pub fn casting(mut self, ways: Vec<CastWay>) -> Self {
        self.dispatcher.splitter.ways = Ways::new(ways);
        self
    }

    /// Takes in the catalog's next update, and routes the batches that waited for it.
    pub fn handle_update(&mut self, update: &Arc<Update>, now: Timestamp, outlet: &mut impl Outlet) {
        for partition in self.dispatcher.apply(update) {
            self.fail_flows_to(partition, outlet);
        }
        self.ask_who_leads(outlet);
        let Self { dispatcher, flows, stalled, waiting_bytes, .. } = self;
        stalled.retain(|id| {
            let Some(flow) = flows.get_mut(id) else { return false };
            while let Some(publish) =
                flow.waiting.pop_front_if(|next| dispatcher.routes.has_reached(next.stamp.catalog))
            {
                *waiting_bytes -= waiting_size(&publish);
                flow.moved_at = now;
                if dispatcher.dispatch(flow, &publish, now, outlet).is_err() {
                    flow.fail(waiting_bytes, outlet);
                }
            }
            !flow.waiting.is_empty()
        });
    }

    /// Takes in a parcel. Those that are not meant for a router are ignored.
    pub fn handle_parcel(&mut self, from: Address, parcel: Parcel, now: Timestamp, outlet: &mut impl Outlet) {
        match parcel {
            Parcel::Publish(publish) => self.handle_publish(publish, now, outlet),
            Parcel::FlowEnded(id) => {
                self.relayed.end(id);
                if let Some(mut flow) = self.flows.remove(&id) {
                    flow.relays().for_each(|relay| _ = outlet.send(relay, Parcel::FlowEnded(id)));
                    flow.drop_epoch(&mut self.waiting_bytes);
                }
            }
            Parcel::Leading { term, serving } => {
                if let Some(partition) = self.dispatcher.leaders.handle_leading(from, term, serving) {
                    self.fail_flows_to(partition, outlet);
                }
            }
            Parcel::Relay(relay) => {
                self.next_tick.get_or_insert(now + FLOW_IDLE_LIMIT);
                self.relayed.pass_on(from, *relay, now, outlet);
            }
            Parcel::Inquiry(bytes) => {
                Inquiry::open(&bytes).inspect(|inquiry| _ = outlet.send(from, self.dispatcher.tally.answer(inquiry)));
            }
            // These two are what a relay has to say.
            Parcel::Deferred(deferred) => {
                if let Some(flow) = self.flows.get(&deferred.flow) {
                    _ = outlet.send(flow.source, Parcel::Deferred(deferred));
                }
            }
            Parcel::EpochFailed(id, epoch) => {
                if let Some(flow) = self.flows.get_mut(&id).filter(|flow| flow.epoch == epoch) {
                    // If this router has lost the same node, the epoch has failed already and the relay is not to blame.
                    if flow.has_used(from.node) {
                        self.dispatcher.sites.pause(from.node, now);
                    }
                    flow.fail(&mut self.waiting_bytes, outlet);
                }
            }
            _ => {}
        }
    }

    /// Has whatever is bound for a partition sent again, now that its server has changed.
    fn fail_flows_to(&mut self, partition: PartitionId, outlet: &mut impl Outlet) {
        for flow in self.flows.values_mut().filter(|flow| flow.concerns(partition)) {
            flow.fail(&mut self.waiting_bytes, outlet);
        }
    }

    fn ask_who_leads(&mut self, outlet: &mut impl Outlet) {
        while let Some(replica) = self.dispatcher.leaders.poll_question() {
            // If the link is down, it is asked again when that comes up.
            _ = outlet.send(replica, Parcel::WhoLeads);
        }
    }

    fn handle_publish(&mut self, publish: Publish, now: Timestamp, outlet: &mut impl Outlet) {
        let Self { dispatcher, flows, stalled, waiting_bytes, next_tick, .. } = self;
        let stamp = publish.stamp;
        let flow = flows.entry(stamp.flow).or_insert_with(|| FlowState::new(&stamp, now));
        let tick = next_tick.get_or_insert(now + FLOW_IDLE_LIMIT);
        if !flow.admit(&stamp, waiting_bytes, outlet) {
            return;
        }
        if flow.waiting.is_empty() {
            flow.moved_at = now;
        }
        if flow.waiting.is_empty() && dispatcher.routes.has_reached(stamp.catalog) {
            if dispatcher.dispatch(flow, &publish, now, outlet).is_err() {
                flow.fail(waiting_bytes, outlet);
            }
        } else if *waiting_bytes < MAX_WAITING_BYTES {
            *waiting_bytes += waiting_size(&publish);
            flow.waiting.push_back(publish);
            stalled.insert(stamp.flow);
            *tick = (*tick).min(flow.moved_at + MAX_CATALOG_WAIT);
        } else {
            flow.fail(waiting_bytes, outlet);
        }
    }

    /// Notes that a peer can be sent to, and has whatever waited for it sent again.
    pub fn handle_up(&mut self, node: NodeId, outlet: &mut impl Outlet) {
        let leaders = &mut self.dispatcher.leaders;
        leaders.handle_link(node, true);
        for flow in self.flows.values_mut() {
            if flow.deferred.iter().any(|&partition| leaders.server(partition).is_some_and(|at| at.node == node)) {
                flow.fail(&mut self.waiting_bytes, outlet);
            }
        }
        self.ask_who_leads(outlet);
    }

    /// Fails the epoch of every flow that may have lost a batch on the link to `node`, and forgets those from it.
    pub fn handle_down(&mut self, node: NodeId, outlet: &mut impl Outlet) {
        self.dispatcher.leaders.handle_link(node, false);
        self.relayed.handle_down(node, outlet);
        self.flows.retain(|_, flow| {
            if flow.source.node == node {
                flow.drop_epoch(&mut self.waiting_bytes);
            } else if flow.has_used(node) {
                flow.fail(&mut self.waiting_bytes, outlet);
            }
            flow.source.node != node
        });
    }

    /// Frees a little of what deletions have left behind, and says whether to call again soon.
    #[inline]
    pub fn tidy(&mut self) -> bool {
        self.dispatcher.routes.forget_some()
    }

    /// When [`Self::handle_tick`] is next due.
    pub fn next_tick(&self) -> Option<Timestamp> {
        self.next_tick
    }

    /// Fails the flows that have waited too long for the catalog, and forgets those that have long been silent.
    pub fn handle_tick(&mut self, now: Timestamp, outlet: &mut impl Outlet) {
        self.flows.retain(|_, flow| {
            let still = now.since(flow.moved_at);
            if !flow.waiting.is_empty() && still >= MAX_CATALOG_WAIT {
                flow.fail(&mut self.waiting_bytes, outlet);
            }
            still < FLOW_IDLE_LIMIT
        });
        self.relayed.forget_idle(now);
        // Each tick visits every flow, so ticks keep their distance and a deadline may be met a period late.
        let period = if self.waiting_bytes > 0 { MAX_CATALOG_WAIT / 5 } else { FLOW_IDLE_LIMIT / 5 };
        self.next_tick = (!self.flows.is_empty() || !self.relayed.is_empty()).then(|| now + period);
    }

    #[cfg(test)]
    pub(crate) fn definition_entries(&self) -> usize {
        self.dispatcher.routes.entries()
    }
}
