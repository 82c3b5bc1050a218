//! Queues, and the messages in them.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use warren_proto::{ConsumerId, NodeId, QueueId, Timestamp};

use crate::Traffic;

/// What a queue's server says of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueReport {
    /// Which queue.
    pub id: QueueId,
    /// Messages that wait for a consumer.
    pub ready: u64,
    /// Messages that clients hold.
    pub unacked: u64,
    /// The bodies of the ready messages. It is exact with a byte limit, and otherwise goes by their mean size.
    pub ready_bytes: u64,
    /// The bodies of the held messages, by their mean size.
    pub unacked_bytes: u64,
    /// Its consumers.
    pub consumers: u32,
    /// If only one consumer gets messages at a time: its front's node and shard, and its id there.
    pub single_active: Option<(NodeId, u16, ConsumerId)>,
    /// When something last happened to it.
    pub changed_at: Timestamp,
    /// Its messages since this server took it on.
    pub traffic: Traffic,
}

impl QueueReport {
    /// Ready and held messages.
    pub fn messages(&self) -> u64 {
        self.ready + self.unacked
    }
}

/// How many messages a set of queues holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backlog {
    /// Those that wait for a consumer.
    pub ready: u64,
    /// Those that clients hold.
    pub unacked: u64,
    /// The ready ones in queues that have consumers, which are therefore behind.
    pub behind: u64,
    /// The size of all their bodies, as in [`QueueReport`].
    pub bytes: u64,
    /// The queues' consumers.
    pub consumers: u64,
    /// The queues.
    pub queues: u64,
}

impl Backlog {
    /// That of one queue.
    #[inline]
    pub fn of(queue: &QueueReport) -> Self {
        let QueueReport { ready, unacked, consumers, .. } = *queue;
        let (behind, bytes) = (if consumers > 0 { ready } else { 0 }, queue.ready_bytes + queue.unacked_bytes);
        Self { ready, unacked, behind, bytes, consumers: consumers.into(), queues: 1 }
    }

    /// Puts `new` in the place of `old`, which was part of it.
    #[inline]
    pub fn replace(&mut self, old: Self, new: Self) {
        self.ready = self.ready + new.ready - old.ready;
        self.unacked = self.unacked + new.unacked - old.unacked;
        self.behind = self.behind + new.behind - old.behind;
        self.bytes = self.bytes + new.bytes - old.bytes;
        self.consumers = self.consumers + new.consumers - old.consumers;
        self.queues = self.queues + new.queues - old.queues;
    }
}

impl std::iter::Sum for Backlog {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        let mut sum = Self::default();
        parts.for_each(|part| sum.replace(Self::default(), part));
        sum
    }
}

/// A copy of a ready message.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PeekedMessage {
    /// The exchange that it was published to.
    pub exchange: Bytes,
    /// Its routing key.
    pub routing_key: Bytes,
    /// Its properties as in a content header, for `warren_proto::properties::Properties::parse`.
    pub properties: Bytes,
    /// The start of its body.
    pub body: Bytes,
    /// The size of its whole body.
    pub body_bytes: u64,
    /// Its next delivery will be marked as redelivered.
    pub redelivered: bool,
    /// When it was enqueued.
    pub enqueued_at: Timestamp,
}
