//! The things that the catalog defines. Each is immutable, and shared by `Arc` among a node's shards.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use warren_proto::{PartitionId, QueueId, SessionId, VhostId};

use crate::{Applied, Candidates, FormerTtls, Move};

/// An exchange. Never reused, so an exchange declared again under its old name is a new exchange.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ExchangeId(pub u64);

/// A binding. Never reused, and larger for later bindings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BindingId(pub u64);

/// One catalog's whole life. Ids and indexes of different clusters have nothing to do with each other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ClusterId(pub u64);

/// A namespace of exchanges and queues.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Vhost {
    /// Its id.
    pub id: VhostId,
    /// Its name.
    pub name: Bytes,
    /// What it is for.
    pub description: String,
    /// Labels for operators.
    pub tags: Vec<String>,
    /// The type of a queue that is declared with none, and can be of this one.
    pub default_queue_type: QueueKind,
}

impl Vhost {
    /// A vhost with no id yet.
    pub(crate) fn named(name: &str) -> Self {
        Self { name: name.to_owned().into(), ..Self::default() }
    }
}

/// How an exchange matches messages against its bindings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ExchangeKind {
    /// By equal keys.
    #[default]
    Direct,
    /// Every binding matches.
    Fanout,
    /// By patterns of words.
    Topic,
    /// By the message's headers.
    Headers,
    /// One binding is picked by a hash. Binding keys are weights.
    ConsistentHash,
}

impl ExchangeKind {
    /// Every one.
    pub const ALL: [Self; 5] = [Self::Direct, Self::Fanout, Self::Topic, Self::Headers, Self::ConsistentHash];

    /// The name that clients use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Fanout => "fanout",
            Self::Topic => "topic",
            Self::Headers => "headers",
            Self::ConsistentHash => "x-consistent-hash",
        }
    }

    /// The kind with this name.
    pub fn named(name: &[u8]) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name().as_bytes() == name)
    }
}

/// What a consistent-hash exchange hashes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum HashOn {
    /// The routing key.
    #[default]
    RoutingKey,
    /// The value of this header.
    Header(Bytes),
    /// The `message-id` property.
    MessageId,
    /// The `correlation-id` property.
    CorrelationId,
    /// The `timestamp` property.
    Timestamp,
}

/// An exchange. Each vhost has one with the empty name: it has no bindings, and routes to the queue that the key names.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Exchange {
    /// Its id.
    pub id: ExchangeId,
    /// Where it lives.
    pub vhost: VhostId,
    /// Its name.
    pub name: Bytes,
    /// How it matches.
    pub kind: ExchangeKind,
    /// It survives a restart of the whole broker.
    pub durable: bool,
    /// It goes with the last binding that it is the source of.
    pub auto_delete: bool,
    /// Clients may not publish to it.
    pub internal: bool,
    /// The entries of the field table that it was declared with, without a length in front.
    pub arguments: Bytes,
    /// The name of the exchange that takes what this one cannot route, by argument or policy. It need not exist.
    pub alternate: Option<Bytes>,
    /// What it hashes, if it is a consistent-hash exchange.
    pub hash_on: HashOn,
    /// The policies that apply to it.
    pub policies: Option<Arc<Applied>>,
}

/// A client connection, as the owner of exclusive queues.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Owner {
    /// The run of its front's node.
    pub session: SessionId,
    /// Unique within the session, across all shards.
    pub connection: u64,
}

/// A queue.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Queue {
    /// Its id.
    pub id: QueueId,
    /// Where it lives.
    pub vhost: VhostId,
    /// Its name.
    pub name: Bytes,
    /// It survives a restart of its node. An exclusive queue is never durable.
    pub durable: bool,
    /// It goes with its last consumer.
    pub auto_delete: bool,
    /// The only connection that may use it, if it is exclusive.
    pub owner: Option<Owner>,
    /// The entries of the field table that it was declared with, without a length in front.
    pub arguments: Bytes,
    /// What its arguments and policies come to.
    pub settings: QueueSettings,
    /// The policies that apply to it.
    pub policies: Option<Arc<Applied>>,
    /// The times to live of messages that came under earlier policies.
    pub former_ttls: FormerTtls,
    /// Where its messages are.
    pub partition: PartitionId,
    /// The move that is under way.
    pub moving: Option<Move>,
    /// The nodes that it is pinned to, if it is not replicated. Otherwise its partition says.
    pub pinned: Option<Arc<Candidates>>,
}

/// Which of RabbitMQ's sets of rules a queue follows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum QueueKind {
    /// A classic queue.
    #[default]
    Classic,
    /// A quorum queue.
    Quorum,
}

impl QueueKind {
    /// The name that clients use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::Quorum => "quorum",
        }
    }

    /// The kind with this name.
    pub fn named(name: &[u8]) -> Option<Self> {
        [Self::Classic, Self::Quorum].into_iter().find(|kind| kind.name().as_bytes() == name)
    }
}

/// What happens at a length limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Overflow {
    /// The oldest messages are dead-lettered or dropped.
    #[default]
    DropHead,
    /// New messages are refused.
    RejectPublish,
    /// New messages are refused and dead-lettered.
    RejectPublishDlx,
}

/// A queue's behaviour. The default is a classic queue with no arguments.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QueueSettings {
    /// `x-queue-type`.
    pub kind: QueueKind,
    /// `x-message-ttl`.
    pub message_ttl: Option<Duration>,
    /// `x-expires`: how long it may go unused.
    pub expires: Option<Duration>,
    /// `x-max-length`, in ready messages.
    pub max_length: Option<u64>,
    /// `x-max-length-bytes`, in bytes of ready bodies.
    pub max_length_bytes: Option<u64>,
    /// `x-overflow`.
    pub overflow: Overflow,
    /// `x-dead-letter-exchange`.
    pub dead_letter_exchange: Option<Bytes>,
    /// `x-dead-letter-routing-key`.
    pub dead_letter_routing_key: Option<Bytes>,
    /// `x-max-priority`; zero for a queue without priorities, and for quorum queues, whose two levels are fixed.
    pub max_priority: u8,
    /// `x-single-active-consumer`.
    pub single_active_consumer: bool,
    /// `x-delivery-limit`: how often a message may come back. Quorum queues only, where it defaults to 20.
    pub delivery_limit: Option<u32>,
    /// `x-consumer-timeout`: how long a delivery may stay unsettled, in place of the broker's default.
    pub consumer_timeout: Option<Duration>,
    /// `x-quorum-initial-group-size`: the most replicas wanted.
    pub replicas: Option<u32>,
}

/// Where a binding leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Destination {
    /// To a queue.
    Queue(QueueId),
    /// To another exchange of the vhost.
    Exchange(ExchangeId),
}

/// A binding. It is announced after both of its ends, and removed before either.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Binding {
    /// Its id.
    pub id: BindingId,
    /// The exchange that it leads from.
    pub source: ExchangeId,
    /// Where it leads.
    pub destination: Destination,
    /// Its key. For a consistent-hash source, see [`Binding::weight`].
    pub key: Bytes,
    /// The entries of its field table, sorted by name, without a length in front.
    pub arguments: Bytes,
}

impl Binding {
    /// The key as a consistent-hash weight. Every binding of such an exchange has one.
    pub fn weight(&self) -> Option<u32> {
        std::str::from_utf8(&self.key).ok()?.parse().ok()
    }
}
