//! The names by which nodes refer to things.

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident($inner:ty);)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

ids! {
    /// A node, derived from its name by [`NodeId::of`].
    NodeId(u64);
    /// One run of a node, chosen at random when it starts.
    SessionId(u64);
    /// A virtual host. Never reused.
    VhostId(u64);
    /// A queue. Never reused, so a queue declared again under its old name is a new queue.
    QueueId(u64);
    /// A set of queues that share one log.
    PartitionId(u32);
    /// How many updates the catalog has made.
    CatalogIndex(u64);
    /// Whatever holds deliveries: a subscription, or one channel's gets from one queue.
    /// A front shard chooses it and never uses it twice; it means nothing to the queue.
    ConsumerId(u64);
    /// Pairs a reply with its request. Chosen by the front shard that asks.
    RequestId(u64);
    /// A batch's place in its flow, from 1.
    BatchSeq(u64);
    /// One attempt at sending a flow's batches, from 1.
    Epoch(u32);
}

impl NodeId {
    /// The id of the node with this name: its 64-bit FNV-1a hash, which every node can work out alone.
    pub fn of(name: &str) -> Self {
        Self(
            name.bytes()
                .fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)),
        )
    }
}

/// An ordered stream of batches from one source: a publishing connection, or a partition's dead letters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FlowId {
    /// The run of the source's node.
    pub session: SessionId,
    /// Unique within the session.
    pub serial: u64,
}

/// Where a parcel goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    /// The process.
    pub node: NodeId,
    /// The stage within it.
    pub port: Port,
}

/// A stage within a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Port {
    /// The front on this shard.
    Front(u16),
    /// The router on this shard, modulo the node's number of shards.
    Router(u16),
    /// A partition, on whichever shard runs it.
    Partition(PartitionId),
    /// The node's observer, which asks and answers questions about its state.
    Observer,
    /// What sends and receives the node's datagrams.
    Cast,
}

/// A message's place in one queue: a sub-queue in the top byte, then a number that counts up from zero.
///
/// Each priority is a sub-queue. Numbers are dense, so sets of messages are a few ranges.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct MessageId(pub u64);

impl MessageId {
    const NUMBER_BITS: u32 = 56;

    /// The first id in a sub-queue.
    pub const fn first_in(sub_queue: u8) -> Self {
        Self((sub_queue as u64) << Self::NUMBER_BITS)
    }

    /// The sub-queue that this id belongs to.
    pub const fn sub_queue(self) -> u8 {
        (self.0 >> Self::NUMBER_BITS) as u8
    }

    /// The id `count` places later.
    pub const fn plus(self, count: u64) -> Self {
        Self(self.0.saturating_add(count))
    }
}

/// Consecutive messages of one sub-queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct IdRange {
    /// The first id.
    pub start: MessageId,
    /// The id after the last.
    pub end: MessageId,
}

impl IdRange {
    /// `count` ids from `start`.
    pub const fn new(start: MessageId, count: u64) -> Self {
        Self { start, end: start.plus(count) }
    }

    /// How many ids there are.
    pub const fn len(self) -> u64 {
        self.end.0.saturating_sub(self.start.0)
    }

    /// Whether there are none.
    pub const fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// Whether `id` is among them.
    pub fn contains(self, id: MessageId) -> bool {
        self.start <= id && id < self.end
    }

    /// The ids in both ranges, which may be none.
    pub fn intersect(self, other: Self) -> Self {
        let start = self.start.max(other.start);
        Self { start, end: self.end.min(other.end).max(start) }
    }
}
