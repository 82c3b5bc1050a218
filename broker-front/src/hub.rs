//! What the connections of one shard share.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use foldhash::HashMap;
use warren_access::Attempt;
use warren_catalog::{Definitions, Queue, Request};
use warren_proto::parcel::{Command, Operation, Outcome, Parcel};
use warren_proto::{
    Address, CatalogIndex, ConsumerId, IdRange, NodeId, PartitionId, Port, QueueId, RequestId, Timestamp,
};
use warren_runtime::Budget;

use crate::Config;
use crate::census::Census;
use crate::consumer::{Bond, Consumer};
use crate::crowd::Crowd;
use crate::flight::Flight;
use crate::limits::{MAX_MESSAGE_BYTES, MAX_WINDOW_BYTES, MEMORY_PER_BUFFERS, MIN_WINDOW_BYTES};
use crate::network::Network;
use crate::passes::Passes;
use crate::permits::Permits;
use crate::registry::Registry;
use crate::sieve::Sieve;
use crate::tally::Tally;
use crate::uncommitted::{Settlement, Uncommitted};

/// A connection on one shard. Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId(pub(crate) u64);

/// Who waits for a catalog verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket(pub(crate) Place);

/// A channel of a connection. Channel zero is the connection itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    pub connection: ConnectionId,
    pub channel: u16,
}

/// What a front asks of its driver, in order.
#[derive(Debug)]
pub enum Effect {
    /// Send a parcel. If that fails, see [`crate::Undelivered`].
    Send(Address, Parcel),
    /// Submit a request to the catalog, and hand back its verdict once the front has caught up with the feed.
    Submit(Ticket, Request),
    /// Have a login checked, and hand the verdict to [`crate::Front::handle_login`].
    CheckLogin(ConnectionId, Box<Attempt>),
    /// The connection's [`crate::Needs`] have changed. It is not woken again until they have been asked for.
    Wake(ConnectionId),
}

/// Where a front runs.
#[derive(Clone, Debug)]
pub struct Seat {
    /// Its node.
    pub node: NodeId,
    /// Its shard.
    pub shard: u16,
    /// How many shards share the budget.
    pub shards: u16,
    /// The memory that the process may use.
    pub memory_bytes: usize,
    /// The node's memory budget.
    pub budget: Budget,
    /// Counts the node's half-received messages and open transactions. Its own limit means nothing.
    pub unfinished: Budget,
    /// Counts the node's connections and channels.
    pub census: Census,
    /// Counts those who share the budget.
    pub crowd: Arc<Crowd>,
    /// Secret randomness, from which it makes names that cannot be guessed.
    pub seed: u128,
}

/// A request that a partition, or another front, has yet to answer.
#[derive(Debug)]
pub(crate) struct Asked {
    pub by: Place,
    pub to: Address,
    /// Set if it attaches this consumer again, so that no method waits for it. It has this bond if that fails.
    pub reattaching: Option<(ConsumerId, Bond)>,
}

#[derive(Debug)]
pub(crate) struct Hub {
    pub config: Config,
    pub seat: Seat,
    pub now: Timestamp,
    pub definitions: Definitions,
    /// Without the catalog's lease the view may be stale, so nothing is taken or confirmed.
    pub leased: bool,
    pub effects: VecDeque<Effect>,
    pub timers: BTreeSet<(Timestamp, ConnectionId)>,
    pub consumers: Registry<Consumer>,
    pub consumers_by_queue: BTreeSet<(QueueId, ConsumerId)>,
    /// Consumers with settlements that have not been sent.
    pub settling: Vec<ConsumerId>,
    pub requests: Registry<Asked>,
    pub reply_consumers: HashMap<QueueId, Place>,
    /// How many unsettled batches bear each catalog index.
    pub stamps: BTreeMap<CatalogIndex, usize>,
    /// For publishers, and for connections that also work through deliveries. The former may keep theirs for as long as
    /// a disk is full, and it is the latter that empty it.
    pub passes: [Passes; 2],
    /// Memory set aside for bodies that have been announced. Past its limit, buffers grow only as bytes arrive.
    pub set_aside: Budget,
    pub flight: Flight,
    pub network: Network,
    pub sieve: Sieve,
    pub tally: Tally,
    pub permits: Permits,
    pub uncommitted: Uncommitted,
    /// Every front is known to have the changes up to this index.
    pub confirmed: CatalogIndex,
    /// Counts the flows that have chosen a router, so that they take turns.
    pub router_turns: usize,
    draws: u64,
}

impl Hub {
    pub fn new(mut config: Config, seat: Seat, now: Timestamp) -> Self {
        config.max_message_bytes = config.max_message_bytes.min(MAX_MESSAGE_BYTES);
        let (mut network, definitions) = (Network::new(seat.node), Definitions::default());
        network.review_routers(&config.routers, &definitions, now);
        let large_body_bytes = seat.budget.limit_bytes() / 2 / usize::from(seat.shards.max(1));
        Self {
            router_turns: usize::from(seat.shard) + usize::from(seat.node.0 as u16),
            set_aside: Budget::new(large_body_bytes),
            passes: [large_body_bytes; 2].map(Passes::new),
            permits: Permits::new(seat.seed as u64),
            config,
            seat,
            now,
            definitions,
            leased: true,
            effects: VecDeque::new(),
            timers: BTreeSet::new(),
            consumers: Registry::default(),
            consumers_by_queue: BTreeSet::new(),
            settling: Vec::new(),
            requests: Registry::default(),
            reply_consumers: HashMap::default(),
            stamps: BTreeMap::new(),
            flight: Flight::default(),
            network,
            sieve: Sieve::default(),
            tally: Tally::default(),
            uncommitted: Uncommitted::default(),
            confirmed: CatalogIndex(0),
            draws: 0,
        }
    }

    pub fn address(&self) -> Address {
        Address { node: self.seat.node, port: Port::Front(self.seat.shard) }
    }

    pub fn is_up(&self, node: NodeId) -> bool {
        self.network.leaders.is_up(node)
    }

    /// Where a queue is served, if it is and that can be reached.
    pub fn partition_of(&self, queue: &Queue) -> Option<Address> {
        self.network.leaders.server(queue.partition)
    }

    /// Whether a queue's consumers may be carried over to another server.
    pub fn may_shift(&self, queue: &Queue) -> bool {
        queue.moving.is_some() || self.network.leaders.is_replicated(queue.partition)
    }

    /// The unsettled bytes that each flow may have: an equal part of half of the budget, and less while that is short.
    #[inline]
    pub fn window_bytes(&self) -> usize {
        let Seat { budget, crowd, .. } = &self.seat;
        let (half, flows) = (budget.limit_bytes() / 2, crowd.flows().max(1));
        // It is asked several times for each batch, and a division is slow.
        let part = if flows.saturating_mul(MAX_WINDOW_BYTES) <= half { MAX_WINDOW_BYTES } else { half / flows };
        budget.ration(part).max(MIN_WINDOW_BYTES)
    }

    /// Whether memory has room for this much more of what can neither wait nor go to disk.
    pub fn can_hold(&self, bytes: usize) -> bool {
        self.seat.budget.used_bytes() + bytes <= self.seat.memory_bytes / MEMORY_PER_BUFFERS
    }

    /// Gives a consumer its id.
    pub fn insert_consumer(&mut self, mut consumer: Consumer) -> ConsumerId {
        let queue = consumer.queue.id;
        let id = ConsumerId(self.consumers.insert_with(|key| {
            consumer.id = ConsumerId(key);
            consumer.subscriber.iter_mut().for_each(|subscriber| subscriber.terms.consumer = ConsumerId(key));
            consumer
        }));
        self.consumers_by_queue.insert((queue, id));
        id
    }

    pub fn remove_consumer(&mut self, id: ConsumerId) -> Option<Consumer> {
        let consumer = self.consumers.remove(id.0)?;
        self.consumers_by_queue.remove(&(consumer.queue.id, id));
        Some(consumer)
    }

    /// Lets a consumer go on if it was suspended, by this shard under this id. If its server no longer knows it, it is
    /// attached again as after a failover.
    pub fn resume(&mut self, id: ConsumerId, (old_shard, old_id): (u16, ConsumerId)) {
        let Some(consumer) = self.consumers.get_mut(id.0) else { return };
        let (place, to, queue) = (consumer.place, consumer.partition, consumer.queue.id);
        if std::mem::take(&mut consumer.is_suspended) && self.network.leaders.is_up(to.node) {
            let credit = consumer.note_written(0, &self.seat, self.now);
            let operation = Operation::Resume { consumer: id, old_shard, old_id };
            self.request(place, Some((id, Bond::Adrift)), to, queue, operation);
            self.effects.extend(credit);
        }
    }

    pub fn send(&mut self, to: Address, parcel: Parcel) {
        self.effects.push_back(Effect::Send(to, parcel));
    }

    /// Sends a command, behind the settlements that came before it.
    pub fn command(&mut self, to: Address, command: Command) {
        self.send_settlements();
        self.send(to, Parcel::Command(command));
    }

    pub fn request(
        &mut self,
        by: Place,
        reattaching: Option<(ConsumerId, Bond)>,
        to: Address,
        queue: QueueId,
        operation: Operation,
    ) -> RequestId {
        let id = RequestId(self.requests.insert_with(|_| Asked { by, to, reattaching }));
        self.command(to, Command::Request { id, catalog: self.definitions.index(), queue, operation });
        id
    }

    pub fn submit(&mut self, by: Place, request: Request) {
        self.effects.push_back(Effect::Submit(Ticket(by), request));
    }

    /// Notes what became of messages that a consumer held, and says whether it is retired and now holds none.
    #[inline]
    pub fn settle(&mut self, id: ConsumerId, ids: IdRange, outcome: Outcome) -> bool {
        let Some(consumer) = self.consumers.get_mut(id.0) else { return false };
        if !consumer.has_settlement() {
            self.settling.push(id);
        }
        self.effects.extend(consumer.settle(ids, outcome, self.definitions.index()));
        // Whatever a consumer does not claim from a new server is requeued there anyway.
        if consumer.may_shift && outcome != Outcome::Requeue {
            let settlement = Settlement { queue: consumer.queue.id, consumer: id, outcome, ids };
            self.uncommitted.note(consumer.queue.partition, settlement, self.now);
        }
        consumer.retired && consumer.held == 0
    }

    /// Sends a partition's new server the settlements that it may have missed. Nobody waits for the replies.
    pub fn resend_settlements(&mut self, partition: PartitionId, only: Option<QueueId>) {
        let Some(to) = self.network.leaders.server(partition) else { return };
        for (queue, settlements) in self.uncommitted.resend(partition, only, self.now) {
            let (id, operation) = (RequestId(u64::MAX), Operation::Reattach(Box::new(settlements)));
            self.command(to, Command::Request { id, catalog: self.definitions.index(), queue, operation });
        }
    }

    /// Sends a command to a partition's server, if it has one.
    pub fn tell(&mut self, partition: PartitionId, command: Command) {
        if let Some(to) = self.network.leaders.server(partition) {
            self.command(to, command);
        }
    }

    /// Sends one command for each consumer whose messages have been settled since the last call.
    #[inline]
    pub fn send_settlements(&mut self) {
        for id in self.settling.drain(..) {
            if let Some(consumer) = self.consumers.get_mut(id.0) {
                self.effects.extend(consumer.take_settlement());
            }
        }
    }

    /// A number that cannot be told from earlier ones: SipHash of the secret seed and a counter.
    pub fn random(&mut self) -> u64 {
        self.draws += 1;
        let mut hasher = DefaultHasher::new();
        (self.seat.seed, self.draws).hash(&mut hasher);
        hasher.finish()
    }

    /// `prefix`, then 22 random characters, as RabbitMQ names queues and consumers.
    pub fn random_name(&mut self, prefix: &str) -> String {
        let bytes = [self.random(), self.random()].map(u64::to_le_bytes);
        format!("{prefix}{}", URL_SAFE_NO_PAD.encode(bytes.as_flattened()))
    }
}
