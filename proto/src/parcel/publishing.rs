//! Batches on their way to queues, and the verdicts that come back.

use std::ops::Range;

use bytes::Bytes;

use crate::record::Records;
use crate::{Address, BatchSeq, CatalogIndex, Epoch, FlowId, NodeId, PartitionId, QueueId, Timestamp, VhostId};

/// What names a batch, and lets its receiver notice a gap or a duplicate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    /// The flow that it belongs to.
    pub flow: FlowId,
    /// Where verdicts go.
    pub source: Address,
    /// The attempt that it is part of.
    pub epoch: Epoch,
    /// Its place in the flow. A batch is always sent again whole and unchanged.
    pub batch: BatchSeq,
    /// The batch that this receiver was sent before it in this epoch, if any.
    pub after: Option<BatchSeq>,
    /// No batch below this will be sent again.
    pub settled_below: BatchSeq,
    /// It is routed by the definitions as of this index, at every attempt.
    pub catalog: CatalogIndex,
    /// An earlier epoch may have carried it too.
    pub resent: bool,
    /// Its source is also working through deliveries, so taking it may be what lets a full disk empty.
    pub from_consumer: bool,
}

/// A batch for a router.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Publish {
    /// Which batch it is.
    pub stamp: Stamp,
    /// What it carries.
    pub batch: Batch,
}

/// Messages of one vhost that are sent and settled together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch {
    /// Where their exchanges are looked up.
    pub vhost: VhostId,
    /// The messages.
    pub records: Records,
    /// Set when they are dead letters, still as their queue held them. The router rewrites them.
    pub death: Option<Box<Death>>,
}

/// Why, where and when a batch of messages died, and where they go next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Death {
    /// Why.
    pub reason: DeathReason,
    /// The name of the queue that they leave.
    pub queue: Bytes,
    /// When.
    pub at: Timestamp,
    /// The dead-letter exchange.
    pub exchange: Bytes,
    /// The key that replaces their own, if the queue has one.
    pub routing_key: Option<Bytes>,
    /// The queues that an earlier batch could not bring them to, in order. Unless it is empty, no other gets them.
    pub only: Vec<QueueId>,
}

/// Why a message left its queue unconsumed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DeathReason {
    /// A consumer refused it without requeueing.
    Rejected,
    /// Its time ran out.
    Expired,
    /// The queue was over a length limit.
    MaxLength,
    /// It was returned too many times.
    DeliveryLimit,
}

/// A part of the responsibility for a batch. The batch is settled when the shares that came back make a whole.
///
/// So partitions answer the source directly, and a router remembers nothing about a batch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Share(pub u64);

impl Share {
    /// All of a batch.
    pub const WHOLE: Self = Self(1 << 62);

    /// `parts` shares that add up to this one.
    pub fn split(self, parts: usize) -> impl Iterator<Item = Self> {
        let parts = parts as u64;
        (0..parts).map(move |part| Self(self.0 / parts + u64::from(part < self.0 % parts)))
    }
}

/// The part of a batch that one partition wants.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Routed {
    /// The batch's stamp, with `after` set for this receiver.
    pub stamp: Stamp,
    /// The batch's vhost. A front gives replies only to consumers that are in it.
    pub vhost: VhostId,
    /// To be returned with the verdict.
    pub share: Share,
    /// These are dead letters, which may use reserved space.
    pub dead_letters: bool,
    /// The messages, in order.
    pub spans: Vec<Span>,
    /// The destinations of all spans. For a front they are the tokens of direct reply-to consumers.
    pub queues: Vec<QueueId>,
    /// If the router has regrouped the records by queue, their positions in the batch, which [`Span::position`] then
    /// indexes. Otherwise empty.
    pub positions: Vec<u32>,
}

/// A partition's part of a batch, for a router at its site to pass on as it is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Relay {
    /// The partition.
    pub to: Address,
    /// Its part.
    pub routed: Routed,
}

/// The part of a batch that goes to other nodes' queues in one stream of datagrams.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cast {
    /// Which of the topology's transports it takes.
    pub way: u8,
    /// Where to, unless that is a multicast group.
    pub to: Option<NodeId>,
    /// Another router may have sent it already. So it is not sent, and its receivers count it as missed.
    pub is_doubtful: bool,
    /// The part. Its share is returned once it has left.
    pub routed: Routed,
}

/// A router's word that it cannot reach a partition, and has passed the rest of the batch on.
///
/// The source sends the batch again under a later epoch, or gives up on these records.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Deferred {
    /// The batch's flow.
    pub flow: FlowId,
    /// The attempt that is answered.
    pub epoch: Epoch,
    /// The batch.
    pub batch: BatchSeq,
    /// The partition's share of it.
    pub share: Share,
    /// The partition.
    pub partition: PartitionId,
    /// Positions of the records that are bound for it.
    pub positions: Vec<Range<u32>>,
    /// If they are dead letters, the queues there that they are bound for.
    pub queues: Vec<QueueId>,
}

/// What a router found to reach no queue, whatever a message's properties, short of `CC` and `BCC`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unwanted {
    /// Where.
    pub vhost: VhostId,
    /// As of when.
    pub catalog: CatalogIndex,
    /// Each is an exchange and a key as in a record, or only its first half if no key at all leads anywhere.
    pub addresses: Vec<Bytes>,
}

/// Consecutive records of a batch that go to the same queues.
///
/// They agree on persistence, on priority and on having a TTL, so the first speaks for all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span {
    /// The first record's position in its batch.
    pub position: u32,
    /// The records.
    pub records: Records,
    /// Their destinations, as a range of [`Routed::queues`]. No queue comes twice.
    pub queues: Range<u32>,
}

/// One stage's verdict on its part of a batch. Records that it does not name were accepted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settled {
    /// The batch's flow.
    pub flow: FlowId,
    /// The attempt that is answered.
    pub epoch: Epoch,
    /// The batch.
    pub batch: BatchSeq,
    /// How much of the batch this answers for.
    pub share: Share,
    /// Positions of records that a queue did not take, or may not have. Their publisher is nacked.
    pub refused: Vec<Range<u32>>,
    /// Positions of mandatory records that reached no queue.
    pub unrouted: Vec<Range<u32>>,
}

impl Settled {
    /// The verdict that accepts all of `share`.
    pub fn accepting(stamp: &Stamp, share: Share) -> Self {
        let Stamp { flow, epoch, batch, .. } = *stamp;
        Self { flow, epoch, batch, share, refused: Vec::new(), unrouted: Vec::new() }
    }
}
