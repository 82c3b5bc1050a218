//! How one queue behaves.

use bytes::Bytes;
pub use warren_catalog::Overflow;
use warren_catalog::{FormerTtls, Move};
use warren_proto::VhostId;

/// A queue's settings. The default is a plain, transient queue.
///
/// Policies may change its times, its limits and its dead-letter route at any moment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rules {
    /// Classic or quorum.
    pub kind: Kind,
    /// Its persistent messages survive a restart.
    pub durable: bool,
    /// It is deleted when its last consumer leaves.
    pub auto_delete: bool,
    /// One consumer at a time gets messages.
    pub single_active_consumer: bool,
    /// It is deleted when it has not been used for this long.
    pub expires_ms: Option<u64>,
    /// How long a message may wait.
    pub message_ttl_ms: Option<u64>,
    /// How long those may that came under earlier rules.
    pub former_ttls: FormerTtls,
    /// The most ready messages that it may hold.
    pub max_length: Option<u64>,
    /// The most that the bodies of its ready messages may add up to.
    pub max_bytes: Option<u64>,
    /// What happens at either limit.
    pub overflow: Overflow,
    /// Where messages go that leave it unconsumed. Without a route they are dropped.
    pub dead_letters: Option<Box<DeadLetterRoute>>,
    /// Its way to or from the partition, while it is on one.
    pub moving: Option<Box<Move>>,
}

/// Which of RabbitMQ's two sets of rules a queue follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Strict priorities, and a requeued message returns to its old place.
    Classic {
        /// Higher priorities count as this one. Zero for a queue without priorities.
        max_priority: u8,
    },
    /// Two priorities that share the consumers. Requeued messages are counted, and go first in the order of return.
    Quorum {
        /// A message that comes back more often than this is dead-lettered.
        delivery_limit: Option<u32>,
    },
}

impl Default for Kind {
    fn default() -> Self {
        Self::Classic { max_priority: 0 }
    }
}

/// Where a queue's dead letters go.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DeadLetterRoute {
    /// The vhost of the queue and the exchange.
    pub vhost: VhostId,
    /// The queue's own name, for `x-death`.
    pub queue: Bytes,
    /// The dead-letter exchange.
    pub exchange: Bytes,
    /// The key that replaces a message's own.
    pub routing_key: Option<Bytes>,
}

/// A quorum queue's sub-queue for priorities up to [`QUORUM_NORMAL_PRIORITY`].
pub(crate) const NORMAL: u8 = 0;
/// A quorum queue's sub-queue for the priorities above.
pub(crate) const HIGH: u8 = 1;
const QUORUM_NORMAL_PRIORITY: u8 = 4;

/// The sub-queue in which refused messages wait to be dead-lettered, so that a restart does not make them ready.
pub(crate) const REFUSED: u8 = u8::MAX;

impl Rules {
    pub(crate) fn is_quorum(&self) -> bool {
        matches!(self.kind, Kind::Quorum { .. })
    }

    pub(crate) fn is_limited(&self) -> bool {
        self.max_length.is_some() || self.max_bytes.is_some()
    }

    /// Whether it uses the sub-queue [`REFUSED`].
    pub(crate) fn keeps_refused(&self) -> bool {
        self.overflow == Overflow::RejectPublishDlx && self.dead_letters.is_some() && !self.is_quorum()
    }

    /// Whether what is in [`REFUSED`] was refused, under these rules or earlier ones.
    pub(crate) fn may_have_refused(&self) -> bool {
        self.keeps_refused() || self.kind != Kind::Classic { max_priority: REFUSED }
    }

    pub(crate) fn sub_queue(&self, priority: u8) -> u8 {
        match self.kind {
            Kind::Classic { max_priority: REFUSED } if self.keeps_refused() => priority.min(REFUSED - 1),
            Kind::Classic { max_priority } => priority.min(max_priority),
            Kind::Quorum { .. } if priority > QUORUM_NORMAL_PRIORITY => HIGH,
            Kind::Quorum { .. } => NORMAL,
        }
    }
}
