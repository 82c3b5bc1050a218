//! One shard's front: every way in and out of the logic.

mod access;
mod inquiry;
mod moves;
mod native;
mod shifts;

use std::io::IoSlice;

use foldhash::HashMap;
use warren_access::Origin;
use warren_catalog::Verdict;
use warren_observe::inquiry::Inquiry;
use warren_proto::parcel::{Command, Operation, Parcel, Refusal, Reply, Routed};
use warren_proto::{Address, CatalogIndex, ConsumerId, Epoch, FlowId, Port, RequestId, Timestamp, earlier};

use crate::Config;
use crate::channel::Scope;
use crate::connection::{Connection, Needs};
use crate::drain::Drain;
use crate::hub::{ConnectionId, Effect, Hub, Place, Seat, Ticket};
use crate::registry::Registry;
use crate::reply_flows::ReplyFlows;

/// Connections whose timers fire in one go. A crowd that connected together has its heartbeats together too.
const MAX_TIMERS_PER_CALL: usize = 64;

/// What a front must be told if a parcel could not be sent.
#[derive(Clone, Copy, Debug)]
pub enum Undelivered {
    /// A batch of this epoch.
    Batch(FlowId, Epoch),
    /// A request.
    Request(RequestId),
}

impl Undelivered {
    /// What to report if `parcel` is not sent. For other parcels, the `Down` that follows says enough.
    pub fn of(parcel: &Parcel) -> Option<Self> {
        match parcel {
            Parcel::Publish(publish) => Some(Self::Batch(publish.stamp.flow, publish.stamp.epoch)),
            Parcel::Command(Command::Request { id, .. }) => Some(Self::Request(*id)),
            _ => None,
        }
    }
}

/// The connections of one shard. After any `handle_` call, take what [`Front::poll_effect`] has.
///
/// Every call seals the batches that it opens, so a batch is always stamped with the view that it was checked against.
#[derive(Debug)]
pub struct Front {
    hub: Hub,
    connections: Registry<Box<Connection>>,
    flows: HashMap<FlowId, ConnectionId>,
    reply_flows: ReplyFlows,
    drain: Option<Drain>,
}

impl Front {
    /// A front with no connections, no definitions and no peers. It takes its lease to hold.
    pub fn new(config: Config, seat: Seat, now: Timestamp) -> Self {
        let (connections, flows, reply_flows) = Default::default();
        Self { hub: Hub::new(config, seat, now), connections, flows, reply_flows, drain: None }
    }

    /// Sets the time for the calls that follow. It must not go back.
    #[inline]
    pub fn set_time(&mut self, now: Timestamp) {
        self.hub.now = now;
    }

    /// The next thing for the driver to do.
    #[inline]
    pub fn poll_effect(&mut self) -> Option<Effect> {
        self.hub.effects.pop_front()
    }

    /// When [`Front::handle_timers`] is next due.
    pub fn next_timer(&self) -> Option<Timestamp> {
        let drain = self.drain.as_ref().and_then(|drain| drain.due);
        earlier(earlier(self.hub.timers.first().map(|&(at, _)| at), self.hub.uncommitted.due), drain)
    }

    /// The lowest catalog index that a batch of this front bears, now or later.
    pub fn oldest_catalog(&self) -> CatalogIndex {
        self.hub.stamps.first_key_value().map_or(self.hub.definitions.index(), |(&index, _)| index)
    }

    /// For how long connections that have much to be read should wait, unless verdicts come first.
    pub fn flood_pause(&self) -> Option<std::time::Duration> {
        // The way to another site needs more in flight.
        self.hub.flight.pause(self.hub.now).filter(|_| !self.hub.network.spans_sites)
    }

    /// Whether it was last told that its lease holds.
    pub fn is_leased(&self) -> bool {
        self.hub.leased
    }

    /// Whether it has no connection, and nothing left to settle for one that has gone.
    pub fn is_empty(&self) -> bool {
        self.connections.is_empty()
    }

    /// How many connections it still has, if its node is being drained. Then it should be given no more.
    #[inline]
    pub fn draining_clients(&self) -> Option<usize> {
        self.drain.as_ref().map(|_| self.connections.len())
    }

    /// Takes in a new socket. `flow` is unique to it, and also names it as the owner of exclusive queues.
    pub fn handle_accept(&mut self, flow: FlowId, origin: Origin) -> ConnectionId {
        let connection = |key| Box::new(Connection::new(ConnectionId(key), flow, origin, &mut self.hub));
        let id = ConnectionId(self.connections.insert_with(connection));
        self.flows.insert(flow, id);
        self.drain.iter_mut().for_each(|drain| drain.go_on(self.hub.now));
        id
    }

    /// What to do with a connection's socket.
    pub fn needs(&mut self, id: ConnectionId) -> Needs {
        self.connections.get_mut(id.0).map_or(Needs::HANG_UP, |connection| connection.needs(&mut self.hub))
    }

    /// Notes whether a socket waits for its turn to be read. Its client's silence does not count meanwhile.
    pub fn set_in_line(&mut self, id: ConnectionId, is_in_line: bool) {
        self.connections.get_mut(id.0).into_iter().for_each(|connection| connection.client.set_in_line(is_in_line));
    }

    /// Takes in bytes from a socket.
    pub fn handle_input(&mut self, id: ConnectionId, bytes: &[u8]) {
        self.with_connection(id, |connection, hub| connection.handle_input(hub, bytes));
    }

    /// If a large body is arriving: its record, and how many bytes may be appended to it straight from the socket.
    /// Call [`Front::handle_body_input`] right after appending.
    pub fn body_buffer(&mut self, id: ConnectionId) -> Option<(&mut Vec<u8>, usize)> {
        self.connections.get_mut(id.0)?.body_buffer()
    }

    /// Takes in the bytes that were appended to [`Front::body_buffer`].
    pub fn handle_body_input(&mut self, id: ConnectionId, appended: usize) {
        self.with_connection(id, |connection, hub| connection.handle_body_input(hub, appended));
    }

    /// Fills `slices` with the start of what waits for a socket, and says how many it used.
    pub fn output<'a>(&'a mut self, id: ConnectionId, slices: &mut [IoSlice<'a>]) -> usize {
        self.connections.get_mut(id.0).map_or(0, |connection| connection.client.output.slices(slices))
    }

    /// Notes that a socket took this many bytes of its output.
    pub fn handle_written(&mut self, id: ConnectionId, bytes: usize) {
        self.with_connection(id, |connection, hub| connection.handle_written(hub, bytes));
    }

    /// Notes that a socket is closed, by either side. What it had published is still settled.
    pub fn handle_disconnect(&mut self, id: ConnectionId) {
        self.with_connection(id, |connection, _| connection.client.disconnected());
    }

    /// Takes in a parcel.
    pub fn handle_parcel(&mut self, from: Address, parcel: Parcel) {
        match parcel {
            Parcel::Settled(settled) => {
                self.with_flow(settled.flow, |connection, hub| connection.handle_settled(hub, from, settled));
            }
            Parcel::EpochFailed(flow, epoch) => self.handle_undelivered(from, Undelivered::Batch(flow, epoch)),
            Parcel::Deliveries(deliveries) => {
                for delivery in deliveries {
                    self.with_consumer(delivery.consumer, |scope| scope.handle_delivery(from, &delivery));
                }
            }
            Parcel::Notice(id, notice) => self.with_consumer(id, |scope| scope.handle_notice(from, id, notice)),
            Parcel::Reply(id, reply) => self.handle_reply(id, reply),
            Parcel::Deferred(deferred) => {
                self.with_flow(deferred.flow, |connection, hub| connection.handle_deferred(hub, deferred));
            }
            Parcel::DiskFull(flow, batch) => {
                self.with_flow(flow, |connection, _| connection.client.publisher.handle_disk_full(batch));
            }
            Parcel::Unwanted(unwanted) => self.hub.sieve.learn(unwanted),
            Parcel::Leading { term, serving } => self.handle_leading(from, term, serving),
            Parcel::Committed(barrier) => {
                if let Port::Partition(partition) = from.port {
                    self.hub.uncommitted.handle_committed(partition, barrier, self.hub.now);
                }
            }
            Parcel::Routed(routed) => self.handle_direct_replies(&routed),
            Parcel::Inquiry(bytes) => Inquiry::open(&bytes).iter().for_each(|it| self.handle_inquiry(from, it)),
            Parcel::FlowEnded(flow) => self.reply_flows.end(flow),
            Parcel::FlowWaits(flow) => self.reply_flows.keep(flow, self.hub.now),
            // Another front asks whether a direct reply-to consumer is still here.
            Parcel::Command(Command::Request { id, queue, operation: Operation::Inspect, .. }) => {
                let counts = self.hub.reply_consumers.get(&queue).map(|_| Reply::Counts { messages: 0, consumers: 1 });
                self.hub.send(from, Parcel::Reply(id, counts.ok_or(Refusal::NoQueue)));
            }
            _ => tracing::warn!(?from, "a front got a parcel for another role"),
        }
    }

    /// Notes that a parcel could not be sent to `to`.
    pub fn handle_undelivered(&mut self, to: Address, parcel: Undelivered) {
        match parcel {
            Undelivered::Batch(flow, epoch) => {
                self.with_flow(flow, |connection, hub| connection.client.publisher.fail(hub, epoch));
            }
            Undelivered::Request(id) if to.node == self.hub.seat.node => {
                self.handle_reply(id, Err(Refusal::Unavailable));
            }
            // The `Down` that follows makes its asker try again.
            Undelivered::Request(_) => {}
        }
    }

    /// Takes in the verdict that an [`Effect::Submit`] asked for.
    pub fn handle_verdict(&mut self, Ticket(place): Ticket, verdict: Verdict) {
        if place.channel == 0 {
            self.with_connection(place.connection, |connection, _| connection.client.exclusive_queues_dropped());
        } else {
            self.with_channel(place, |scope| scope.handle_verdict(verdict));
        }
    }

    /// Notes whether the catalog's lease holds. Ask the lease, then hand in the feed's updates, then call this.
    #[inline]
    pub fn handle_lease(&mut self, holds: bool) {
        if std::mem::replace(&mut self.hub.leased, holds) != holds {
            self.with_each_connection(Connection::resume);
        }
    }

    /// Notes that the catalog gave this node up for dead. The connections whose exclusive queues it deleted are closed.
    pub fn handle_lease_expired(&mut self) {
        self.with_each_connection(|connection, hub| connection.client.lose_exclusive_queues(hub));
    }

    /// Closes every connection, each after confirming what it has published.
    pub fn handle_shutdown(&mut self) {
        self.with_each_connection(|connection, hub| connection.client.shut_down(hub));
    }

    /// Does whatever has come due, or the first of it.
    pub fn handle_timers(&mut self) {
        for _ in 0..MAX_TIMERS_PER_CALL {
            let Some(&(at, id)) = self.hub.timers.first().filter(|(at, _)| *at <= self.hub.now) else { break };
            self.hub.timers.remove(&(at, id));
            self.with_connection(id, Connection::handle_timer);
        }
        let now = self.hub.now;
        if self.hub.uncommitted.due.is_some_and(|due| due <= now) {
            for (partition, barrier) in self.hub.uncommitted.barriers() {
                self.hub.tell(partition, Command::Barrier(barrier));
            }
        }
        if let Some(drain) = &mut self.drain
            && drain.due.take_if(|due| *due <= now).is_some()
        {
            let (open, count) = (self.connections.keys(|it| !it.client.is_ending()), drain.step_clients);
            if open.len() > count {
                drain.go_on(now);
            }
            for key in open.into_iter().take(count) {
                self.with_connection(ConnectionId(key), |connection, hub| connection.client.shut_down(hub));
            }
        }
    }

    fn handle_reply(&mut self, id: RequestId, reply: Result<Reply, Refusal>) {
        let Some(asked) = self.hub.requests.remove(id.0) else { return };
        if asked.by.channel == 0 {
            let is_done = reply.is_ok();
            return self
                .with_connection(asked.by.connection, |connection, hub| connection.handle_suspended(hub, is_done));
        }
        self.with_channel(asked.by, |scope| match asked.reattaching {
            Some(consumer) => scope.handle_reattached(asked.to, consumer, reply),
            None => scope.handle_reply(reply),
        });
    }

    fn handle_direct_replies(&mut self, routed: &Routed) {
        let mut flows = std::mem::take(&mut self.reply_flows);
        let answer = flows.receive(routed, self.hub.now, |token, span| {
            // A reply to a requester that has left is dropped, and that is no error.
            let mut taken = true;
            if let Some(&place) = self.hub.reply_consumers.get(&token) {
                self.with_channel(place, |scope| taken = scope.deliver_replies(routed.vhost, &span.records));
            }
            taken
        });
        self.reply_flows = flows;
        if let Some(answer) = answer {
            self.hub.send(routed.stamp.source, answer);
        }
    }

    /// Acts on a connection, and then does whatever that has made due.
    #[inline]
    fn with_connection(&mut self, id: ConnectionId, act: impl FnOnce(&mut Connection, &mut Hub)) {
        let Some(connection) = self.connections.get_mut(id.0) else { return };
        act(connection, &mut self.hub);
        connection.follow_up(&mut self.hub);
        if connection.client.is_finished() {
            self.flows.remove(&connection.client.publisher.flow.id());
            self.hub.tally.churn.connections_closed += u64::from(connection.client.is_counted);
            connection.client.forget(&mut self.hub);
            self.connections.remove(id.0);
        }
    }

    fn with_each_connection(&mut self, mut act: impl FnMut(&mut Connection, &mut Hub)) {
        for key in self.connections.keys(|_| true) {
            self.with_connection(ConnectionId(key), &mut act);
        }
    }

    fn with_flow(&mut self, flow: FlowId, act: impl FnOnce(&mut Connection, &mut Hub)) {
        if let Some(&id) = self.flows.get(&flow) {
            self.with_connection(id, act);
        }
    }

    #[inline]
    fn with_channel(&mut self, place: Place, act: impl FnOnce(&mut Scope<'_>)) {
        self.with_connection(place.connection, |connection, hub| connection.with_channel(hub, place.channel, act));
    }

    #[inline]
    fn with_consumer(&mut self, id: ConsumerId, act: impl FnOnce(&mut Scope<'_>)) {
        if let Some(place) = self.hub.consumers.get_mut(id.0).map(|consumer| consumer.place) {
            self.with_channel(place, act);
        }
    }
}
