//! What a front does when links, leaders, or the places of queues change.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use warren_catalog::{Change, Queue, Update};
use warren_proto::parcel::{Command, Parcel};
use warren_proto::{Address, ConsumerId, NodeId, Port};

use super::Front;
use crate::ConnectionId;
use crate::drain::Drain;
use crate::hub::Place;

impl Front {
    /// Notes that the link to a node has come up or gone down.
    pub fn handle_link(&mut self, node: NodeId, up: bool) {
        self.hub.network.leaders.handle_link(node, up);
        self.review(Some((node, up)));
    }

    pub(super) fn handle_leading(&mut self, from: Address, term: u64, serving: bool) {
        if self.hub.network.leaders.handle_leading(from, term, serving).is_some() {
            self.review(None);
        }
    }

    /// Takes in the catalog's next update.
    pub fn handle_update(&mut self, update: &Update) {
        self.hub.definitions.apply(update);
        self.hub.sieve.handle_update(update);
        self.review_access(update);
        let (mut concerns_nodes, mut moving) = (update.snapshot.is_some(), Vec::new());
        for change in &update.changes {
            match change {
                Change::PartitionSet(partition) => {
                    self.hub.network.set_partition(partition);
                    concerns_nodes = true;
                }
                Change::NodeSet(_) | Change::NodeRemoved(_) | Change::PartitionRemoved(_) => concerns_nodes = true,
                Change::QueueChanged { before, after } => moving.push((after, before.partition != after.partition)),
                Change::QueueAdded(queue) if update.snapshot.is_some() => moving.push((queue, false)),
                _ => {}
            }
        }
        let mut retimed = BTreeSet::new();
        moving.into_iter().for_each(|(queue, has_switched)| self.follow_queue(queue, has_switched, &mut retimed));
        for (connection, channel) in retimed {
            self.with_channel(Place { connection, channel }, |scope| scope.follow_consumer_timeouts());
        }
        if concerns_nodes {
            self.review(None);
            let is_draining = self.hub.definitions.node(self.hub.seat.node).is_some_and(|node| node.draining);
            let start = || Drain::new(self.connections.len(), self.hub.now);
            self.drain = is_draining.then(|| self.drain.take().unwrap_or_else(start));
        }
    }

    /// Brings every flow, consumer and request into line with the links and leaders that there are now.
    fn review(&mut self, link: Option<(NodeId, bool)>) {
        let hub = &mut self.hub;
        while let Some(replica) = hub.network.leaders.poll_question() {
            hub.send(replica, Parcel::WhoLeads);
        }
        let has_other_routers = hub.network.review_routers(&hub.config.routers, &hub.definitions, hub.now);
        let was_cut_off = hub.network.cut_off_since.is_some();
        let shifted = hub.network.review_partitions(&hub.definitions, hub.now);
        if link.is_none()
            && shifted.is_empty()
            && !has_other_routers
            && was_cut_off >= hub.network.cut_off_since.is_some()
        {
            return;
        }
        let is_lost = |at: Address| {
            link == Some((at.node, false)) || matches!(at.port, Port::Partition(id) if shifted.contains(&id))
        };
        for request in hub.requests.keys(|asked| is_lost(asked.to)) {
            hub.requests.remove(request);
        }
        for &partition in &shifted {
            if hub.network.leaders.is_replicated(partition) || hub.network.leaders.server(partition).is_some() {
                hub.resend_settlements(partition, None);
            } else {
                hub.uncommitted.forget(partition);
            }
        }
        self.with_each_connection(|connection, hub| connection.handle_shift(hub, &shifted, is_lost));
        for &partition in &shifted {
            if self.hub.network.leaders.is_replicated(partition) {
                self.hub.tell(partition, Command::Reattached(self.hub.definitions.index()));
            }
        }
    }

    /// Takes a queue's consumers along with a step of its move, or a change of its policies. Adds their channels to
    /// `retimed` if it has another consumer timeout.
    fn follow_queue(
        &mut self,
        queue: &Arc<Queue>,
        mut has_switched: bool,
        retimed: &mut BTreeSet<(ConnectionId, u16)>,
    ) {
        let hub = &mut self.hub;
        let (may_shift, mut by_channel) = (hub.may_shift(queue), BTreeMap::<_, Vec<_>>::new());
        for &(_, id) in hub.consumers_by_queue.range((queue.id, ConsumerId(0))..=(queue.id, ConsumerId(u64::MAX))) {
            let Some(consumer) = hub.consumers.get_mut(id.0) else { continue };
            has_switched |= consumer.queue.partition != queue.partition;
            if consumer.queue.settings.consumer_timeout != queue.settings.consumer_timeout {
                retimed.insert((consumer.place.connection, consumer.place.channel));
            }
            (consumer.queue, consumer.may_shift) = (queue.clone(), may_shift);
            by_channel.entry((consumer.place.connection, consumer.place.channel)).or_default().push(id);
        }
        if has_switched {
            hub.uncommitted.relocate(queue.id, queue.partition, hub.now);
            hub.resend_settlements(queue.partition, Some(queue.id));
            for ((connection, channel), ids) in by_channel {
                self.with_channel(Place { connection, channel }, |scope| scope.follow_queues(&ids));
            }
            self.hub.tell(queue.partition, Command::Reattached(self.hub.definitions.index()));
        }
    }
}
