//! What the connections of one shard share.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use foldhash::HashMap;
use warren_catalog::{Definitions, Queue, Request};
use warren_proto::parcel::{Command, Operation, Parcel};
use warren_proto::{Address, CatalogIndex, ConsumerId, FlowId, NodeId, Port, QueueId, RequestId, Timestamp};
use warren_runtime::Budget;

use crate::Config;
use crate::consumer::Consumer;
use crate::limits::{MAX_MESSAGE_BYTES, MAX_WINDOW_BYTES, MIN_WINDOW_BYTES};
use crate::registry::Registry;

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
    /// The node's memory budget.
    pub budget: Budget,
    /// Secret randomness, from which it makes names that cannot be guessed.
    pub seed: u128,
}

/// A request that a partition, or another front, has yet to answer.
#[derive(Debug)]
pub(crate) struct Asked {
    pub by: Place,
    pub node: NodeId,
    /// Set if it subscribes this consumer again, so that no method waits for it.
    pub reattaching: Option<ConsumerId>,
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
    /// Consumers with settlements that have not been sent.
    pub settling: Vec<ConsumerId>,
    pub requests: Registry<Asked>,
    pub reply_consumers: HashMap<QueueId, Place>,
    /// How many unsettled batches bear each catalog index.
    pub stamps: BTreeMap<CatalogIndex, usize>,
    /// How many flows have unsettled batches.
    pub busy_flows: usize,
    /// Memory set aside for bodies that have been announced. Past its limit, buffers grow only as bytes arrive.
    pub set_aside: Budget,
    /// Since when no router has been up.
    pub routerless_since: Option<Timestamp>,
    peers_up: BTreeSet<NodeId>,
    draws: u64,
}

impl Hub {
    pub fn new(mut config: Config, seat: Seat, now: Timestamp) -> Self {
        config.max_message_bytes = config.max_message_bytes.min(MAX_MESSAGE_BYTES);
        Self {
            routerless_since: (!config.routers.contains(&seat.node)).then_some(now),
            set_aside: Budget::new(seat.budget.limit_bytes() / 2 / usize::from(seat.shards.max(1))),
            config,
            seat,
            now,
            definitions: Definitions::default(),
            leased: true,
            effects: VecDeque::new(),
            timers: BTreeSet::new(),
            consumers: Registry::default(),
            settling: Vec::new(),
            requests: Registry::default(),
            reply_consumers: HashMap::default(),
            stamps: BTreeMap::new(),
            busy_flows: 0,
            peers_up: BTreeSet::new(),
            draws: 0,
        }
    }

    pub fn address(&self) -> Address {
        Address { node: self.seat.node, port: Port::Front(self.seat.shard) }
    }

    pub fn is_up(&self, node: NodeId) -> bool {
        node == self.seat.node || self.peers_up.contains(&node)
    }

    pub fn set_link(&mut self, node: NodeId, up: bool) {
        if up {
            self.peers_up.insert(node);
        } else {
            self.peers_up.remove(&node);
            for request in self.requests.keys(|asked| asked.node == node) {
                self.requests.remove(request);
            }
        }
        let routerless = !self.config.routers.iter().any(|&router| self.is_up(router));
        self.routerless_since = routerless.then(|| self.routerless_since.unwrap_or(self.now));
    }

    /// The router for a flow's next epoch: this shard's own, or else one of those that are up.
    pub fn router_for(&self, flow: FlowId) -> Option<Address> {
        let up = || self.config.routers.iter().copied().filter(|&router| self.is_up(router));
        let spread = || up().nth(flow.serial.checked_rem(up().count() as u64)? as usize);
        let node = up().find(|&router| router == self.seat.node).or_else(spread)?;
        Some(Address { node, port: Port::Router(self.seat.shard) })
    }

    /// Where a queue is served, if that can be reached.
    pub fn partition_of(&self, queue: &Queue) -> Option<Address> {
        let node = self.definitions.node_of(queue.partition).filter(|&node| self.is_up(node))?;
        Some(Address { node, port: Port::Partition(queue.partition) })
    }

    /// The unsettled bytes that each flow may have: an equal part of half of this shard's budget.
    pub fn window_bytes(&self) -> usize {
        let parts = 2 * usize::from(self.seat.shards.max(1)) * self.busy_flows.max(1);
        (self.seat.budget.limit_bytes() / parts).clamp(MIN_WINDOW_BYTES, MAX_WINDOW_BYTES)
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
        reattaching: Option<ConsumerId>,
        to: Address,
        queue: QueueId,
        operation: Operation,
    ) {
        let id = RequestId(self.requests.insert_with(|_| Asked { by, node: to.node, reattaching }));
        self.command(to, Command::Request { id, catalog: self.definitions.index(), queue, operation });
    }

    pub fn submit(&mut self, by: Place, request: Request) {
        self.effects.push_back(Effect::Submit(Ticket(by), request));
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
