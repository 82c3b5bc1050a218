//! The router's logic: admits batches in order, routes each as of its stamp, and sends the parts on.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use foldhash::HashMap;
use warren_catalog::Update;
use warren_proto::flow::FLOW_IDLE_LIMIT;
use warren_proto::parcel::{Parcel, Publish, Routed, Settled, Share, Span, Stamp};
use warren_proto::{Address, FlowId, NodeId, Port, Timestamp};
use warren_runtime::Budget;
use warren_transport::SendError;

use crate::flows::{FlowState, MAX_CATALOG_WAIT, MAX_WAITING_BYTES, waiting_size};
use crate::matching::{Receiver, Scope};
use crate::routes::Routes;
use crate::split::{Part, Splitter};

/// How long publishers wait for a queue node that is down: enough for it to restart. After that, the messages that are
/// bound for it are refused, so that their publishers are nacked and the rest of their traffic moves again.
pub const MAX_NODE_OUTAGE: Duration = Duration::from_secs(30);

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
    next_tick: Option<Timestamp>,
}

/// What it takes to route a batch whose turn has come.
struct Dispatcher {
    node: NodeId,
    budget: Budget,
    routes: Routes,
    splitter: Splitter,
    /// Since when each peer has been out of reach.
    down_since: HashMap<NodeId, Timestamp>,
}

impl Router {
    /// A router on `node` that knows no definitions. It charges the messages that it rewrites to `budget`.
    pub fn new(node: NodeId, budget: Budget) -> Self {
        let (routes, splitter, down_since) = Default::default();
        Self {
            dispatcher: Dispatcher { node, budget, routes, splitter, down_since },
            flows: BTreeMap::new(),
            stalled: BTreeSet::new(),
            waiting_bytes: 0,
            next_tick: None,
        }
    }

    /// Takes in the catalog's next update, and routes the batches that waited for it.
    pub fn handle_update(&mut self, update: &Update, now: Timestamp, outlet: &mut impl Outlet) {
        let Self { dispatcher, flows, stalled, waiting_bytes, .. } = self;
        dispatcher.routes.apply(update);
        if update.snapshot.is_some() {
            // It remembers slots of the table that has just been replaced.
            dispatcher.splitter = Splitter::default();
        }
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
    pub fn handle_parcel(&mut self, parcel: Parcel, now: Timestamp, outlet: &mut impl Outlet) {
        match parcel {
            Parcel::Publish(publish) => self.handle_publish(publish, now, outlet),
            Parcel::FlowEnded(id) => {
                if let Some(mut flow) = self.flows.remove(&id) {
                    flow.drop_epoch(&mut self.waiting_bytes);
                }
            }
            _ => {}
        }
    }

    fn handle_publish(&mut self, publish: Publish, now: Timestamp, outlet: &mut impl Outlet) {
        let Self { dispatcher, flows, stalled, waiting_bytes, next_tick } = self;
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

    /// Notes that a peer can be sent to.
    pub fn handle_up(&mut self, node: NodeId) {
        self.dispatcher.down_since.remove(&node);
    }

    /// Fails the epoch of every flow that may have lost a batch on the link to `node`, and forgets those from it.
    pub fn handle_down(&mut self, node: NodeId, now: Timestamp, outlet: &mut impl Outlet) {
        self.dispatcher.down_since.entry(node).or_insert(now);
        self.flows.retain(|_, flow| {
            if flow.source.node == node {
                flow.drop_epoch(&mut self.waiting_bytes);
            } else if flow.has_used(node) {
                flow.fail(&mut self.waiting_bytes, outlet);
            }
            flow.source.node != node
        });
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
        // Each tick visits every flow, so ticks keep their distance and a deadline may be met a period late.
        let period = if self.waiting_bytes > 0 { MAX_CATALOG_WAIT / 5 } else { FLOW_IDLE_LIMIT / 5 };
        self.next_tick = (!self.flows.is_empty()).then(|| now + period);
    }

    #[cfg(test)]
    pub(crate) fn definition_entries(&self) -> usize {
        self.dispatcher.routes.entries()
    }
}

impl Dispatcher {
    /// Sends a batch's parts, and then the router's own verdict if it has one. An error must fail the epoch.
    fn dispatch(
        &mut self,
        flow: &mut FlowState,
        Publish { stamp, batch }: &Publish,
        now: Timestamp,
        outlet: &mut impl Outlet,
    ) -> Result<(), SendError> {
        let mut verdict = Settled::accepting(stamp, Share::WHOLE);
        if stamp.catalog < self.routes.horizon() {
            // Routed by newer bindings, a retry could land below a partition's mark and pass for a duplicate.
            verdict.refused.push(0..batch.records.count());
            return outlet.send(stamp.source, Parcel::Settled(verdict));
        }
        let Self { node: own_node, budget, routes, splitter, down_since } = self;
        splitter.split(routes, Scope { vhost: batch.vhost, at: stamp.catalog }, batch, budget);
        verdict.unrouted = std::mem::take(&mut splitter.unrouted);

        // The router keeps whatever it does not hand to a partition, and some of it if it has anything to report.
        let partitions = splitter.parts.iter().filter(|part| matches!(part.receiver, Receiver::Partition(_))).count();
        let mut shares = Share::WHOLE.split(partitions + usize::from(!verdict.unrouted.is_empty()));
        for Part { receiver, spans, queues, .. } in splitter.parts.drain(..) {
            let routed = |after, share, spans| {
                let stamp = Stamp { after, ..*stamp };
                let dead_letters = batch.death.is_some();
                Parcel::Routed(Routed { stamp, share, dead_letters, spans, queues, positions: Vec::new() })
            };
            match receiver {
                Receiver::Partition(partition) => {
                    let share = shares.next().unwrap_or_default();
                    let Some(node) = routes.node_of(partition) else {
                        verdict.refused.extend(positions(&spans));
                        continue;
                    };
                    let to = Address { node, port: Port::Partition(partition) };
                    // A refused batch counts too. Should the node return, the next batch then shows as a gap, where
                    // otherwise it would raise the partition's mark above one that may yet be sent again.
                    let after = flow.last_sent.insert(to, stamp.batch);
                    if down_since.get(&node).is_some_and(|&since| now.since(since) >= MAX_NODE_OUTAGE) {
                        verdict.refused.extend(positions(&spans));
                        continue;
                    }
                    outlet.send(to, routed(after, share, spans)).inspect_err(|&error| {
                        // A peer that has never been up gives no other sign.
                        if error == SendError::Unreachable && node != *own_node {
                            down_since.entry(node).or_insert(now);
                        }
                    })?;
                    verdict.share.0 -= share.0;
                }
                // A direct reply arrives at most once, and its address is a client's word. So no verdict waits for it.
                Receiver::Front(node, shard) => {
                    let to = Address { node, port: Port::Front(shard) };
                    match outlet.send(to, routed(flow.last_sent.get(&to).copied(), Share(0), spans)) {
                        Ok(()) => _ = flow.last_sent.insert(to, stamp.batch),
                        Err(SendError::Unreachable) => {}
                        Err(full) => return Err(full),
                    }
                }
            }
        }
        if verdict.share == Share(0) { Ok(()) } else { outlet.send(stamp.source, Parcel::Settled(verdict)) }
    }
}

fn positions(spans: &[Span]) -> impl Iterator<Item = Range<u32>> {
    spans.iter().map(|span| span.position..span.position + span.records.count())
}
