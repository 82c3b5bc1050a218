//! A connection's move to another shard of its node, of which its client notices nothing but a pause.
//!
//! It is not read until its publishes are settled and its methods answered. Then its consumers are suspended, and once
//! their last deliveries are in, nothing is on its way to it or from it. On the other shard it begins a new flow, and
//! its consumers resume under new ids with all that they hold.

use std::time::Duration;

use foldhash::HashMap;
use warren_proto::parcel::Operation;
use warren_proto::{ConsumerId, FlowId, RequestId, Timestamp};

use super::Connection;
use super::client::{Phase, Socket};
use crate::consumer::{Bond, Consumer};
use crate::hub::{ConnectionId, Hub, Place};

/// How long a connection is paused for a move at most. Then it stays where it is.
const PATIENCE: Duration = Duration::from_millis(250);

/// An id that no consumer has. Delivery tags may outlive theirs, and must not come to name another.
const NOBODY: ConsumerId = ConsumerId(u64::MAX);

#[derive(Debug)]
pub(super) struct Departure {
    to: u16,
    by: Timestamp,
    /// Those that suspend its consumers, once they have been sent.
    requests: Option<Vec<RequestId>>,
    unanswered: usize,
}

/// A connection between two shards.
#[derive(Debug)]
pub struct Migrant {
    pub(crate) connection: Box<Connection>,
    consumers: Vec<Consumer>,
    from: u16,
}

impl Connection {
    fn consumers(&self) -> impl Iterator<Item = ConsumerId> {
        self.channels.iter().flatten().flat_map(|channel| channel.consumers())
    }

    fn can_move(&self, hub: &mut Hub) -> bool {
        let is_steady = |consumer: &mut Consumer| consumer.bond == Bond::Attached && consumer.queue.moving.is_none();
        matches!((&self.client.phase, self.client.socket, hub.leased), (Phase::Open, Socket::Open, true))
            && self.client.native.is_none()
            && self.channels.iter().flatten().all(|channel| channel.can_move())
            && self.consumers().all(|id| hub.consumers.get_mut(id.0).is_some_and(is_steady))
    }

    /// Begins to move to shard `to`, and says whether it can.
    pub fn depart(&mut self, hub: &mut Hub, to: u16) -> bool {
        let can = self.client.departure.is_none() && self.can_move(hub);
        if can {
            let by = hub.now + PATIENCE;
            self.client.departure = Some(Box::new(Departure { to, by, requests: None, unanswered: 0 }));
        }
        can
    }

    pub(super) fn go_on_departing(&mut self, hub: &mut Hub) {
        let Some(&Departure { by, ref requests, .. }) = self.client.departure.as_deref() else { return };
        if by <= hub.now || self.client.is_ending() {
            return self.stay(hub);
        }
        if requests.is_none()
            && self.client.publisher.flow.is_settled()
            && !self.channels.iter().flatten().any(|channel| channel.is_waiting())
        {
            self.suspend_consumers(hub);
        }
        self.client.wake_by(hub, by);
        let is_suspended =
            |hub: &mut Hub, id: ConsumerId| hub.consumers.get_mut(id.0).is_some_and(|it| it.is_suspended);
        if self.destination().is_some() && !(self.can_move(hub) && self.consumers().all(|id| is_suspended(hub, id))) {
            self.stay(hub);
        }
    }

    fn suspend_consumers(&mut self, hub: &mut Hub) {
        self.with_each_channel(hub, |scope| scope.retire_getter());
        let by = Place { connection: self.client.id, channel: 0 };
        let suspend = |id: ConsumerId| {
            let consumer = hub.consumers.get_mut(id.0).filter(|consumer| consumer.bond == Bond::Attached)?;
            consumer.is_suspended = true;
            let (to, queue) = (consumer.partition, consumer.queue.id);
            Some(hub.request(by, None, to, queue, Operation::Suspend(id)))
        };
        let requests: Vec<_> = self.consumers().filter_map(suspend).collect();
        if let Some(departure) = &mut self.client.departure {
            (departure.unanswered, departure.requests) = (requests.len(), Some(requests));
        }
    }

    /// Takes a partition's answer to the suspension of a consumer.
    pub fn handle_suspended(&mut self, hub: &mut Hub, is_done: bool) {
        match &mut self.client.departure {
            Some(departure) if is_done => departure.unanswered -= 1,
            _ => self.stay(hub),
        }
    }

    /// The shard that it moves to, once it is ready to leave.
    #[inline]
    pub(super) fn destination(&self) -> Option<u16> {
        self.client.departure.as_ref().filter(|it| it.requests.is_some() && it.unanswered == 0).map(|it| it.to)
    }

    /// Calls its move off, if it has one.
    pub(super) fn stay(&mut self, hub: &mut Hub) {
        let Some(departure) = self.client.departure.take() else { return };
        departure.requests.into_iter().flatten().for_each(|request| _ = hub.requests.remove(request.0));
        self.consumers().for_each(|id| hub.resume(id, (hub.seat.shard, id)));
    }

    /// Takes it, with its consumers, out of the shard's shared state.
    pub fn leave(mut self: Box<Self>, hub: &mut Hub) -> Migrant {
        self.client.forget(hub);
        (self.client.timer, self.client.departure) = (None, None);
        self.client.set_in_line(false);
        let consumers = self.consumers().filter_map(|id| hub.remove_consumer(id)).collect();
        Migrant { connection: self, consumers, from: hub.seat.shard }
    }
}

impl Migrant {
    /// Whether a shard sees its consumers' servers as the one that it left did. One that has yet to hear of a server
    /// could not take them over.
    pub(crate) fn fits(&self, hub: &Hub) -> bool {
        let agrees = |it: &Consumer| hub.network.leaders.tenure(it.queue.partition) == Some((it.partition, it.term));
        self.from == hub.seat.shard || self.consumers.iter().all(agrees)
    }

    /// The shard that it has left.
    pub fn origin(&self) -> u16 {
        self.from
    }

    pub(crate) fn settle_in(self, hub: &mut Hub, id: ConnectionId, flow: FlowId) -> Box<Connection> {
        let Self { mut connection, consumers, from } = self;
        let mut new_ids = HashMap::default();
        for mut consumer in consumers {
            let old_id = consumer.id;
            consumer.place.connection = id;
            if let Some(queue) = hub.definitions.queue_by_id(consumer.queue.id) {
                (consumer.queue, consumer.may_shift) = (queue.clone(), hub.may_shift(queue));
            }
            let new_id = hub.insert_consumer(consumer);
            hub.resume(new_id, (from, old_id));
            new_ids.insert(old_id, new_id);
        }
        let rename = |id| new_ids.get(&id).copied().unwrap_or(NOBODY);
        connection.channels.iter_mut().flatten().for_each(|channel| channel.rename_consumers(rename));
        let client = &mut connection.client;
        client.id = id;
        client.output.rename_consumers(rename);
        client.publisher.begin_flow(flow, hub.address());
        // When it fires, every deadline sets it again.
        client.wake_by(hub, hub.now);
        connection.woken = false;
        connection.with_each_channel(hub, |scope| scope.handle_shift(|_| false));
        connection
    }
}
