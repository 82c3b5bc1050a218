//! Everything that travels between stages.
//!
//! ```text
//! front ──Publish──▶ router ──Routed──▶ partition ──Deliveries, Reply, Notice──▶ front
//!   ▲                  │                  │    ▲                                   │
//!   └──── Settled, EpochFailed ───────────┘    └───────────── Command ─────────────┘
//! ```

mod consuming;
mod publishing;

pub use consuming::*;
pub use publishing::*;

use bytes::Bytes;

use crate::record::Records;
use crate::{BatchSeq, ConsumerId, Epoch, FlowId, RequestId, Timestamp};

/// One thing that a stage says to another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Parcel {
    /// Source to router: a batch.
    Publish(Publish),
    /// Router to partition: its part of a batch. A front gets one for direct replies.
    Routed(Routed),
    /// Router or partition to source: the verdict on its part of a batch.
    Settled(Settled),
    /// Router or partition to source: send again, from the first unsettled batch.
    EpochFailed(FlowId, Epoch),
    /// Source to every stage that answered it: the flow's state can go.
    FlowEnded(FlowId),
    /// Front to partition.
    Command(Command),
    /// Partition to front: one round's deliveries.
    Deliveries(Vec<Delivery>),
    /// Partition to front: the answer to a [`Command::Request`].
    Reply(RequestId, Result<Reply, Refusal>),
    /// Partition to front: news of a consumer.
    Notice(ConsumerId, Notice),
    /// Router to a router at another site.
    Relay(Box<Relay>),
    /// Router to its own node's datagram service.
    Cast(Box<Cast>),
    /// Router to front: part of a batch has to wait.
    Deferred(Deferred),
    /// Partition to source: this batch, and so those behind it, wait for disk space.
    DiskFull(FlowId, BatchSeq),
    /// Router to a front on another node: what it need not send.
    Unwanted(Unwanted),
    /// To a replica: send [`Parcel::Leading`] now if you serve, and at each change until the link goes down. It may
    /// come before the replica has heard of its partition.
    WhoLeads,
    /// Replica to whoever asked, in order with its deliveries and replies.
    Leading {
        /// The term in which it leads, or led.
        term: u64,
        /// Whether it has started or stopped.
        serving: bool,
    },
    /// Partition to front: the answer to a [`Command::Barrier`]. It must not overtake the news of its term.
    Committed(u64),
    /// Replica to replica.
    Replication(Envelope),
    /// Between the two partitions of a queue's move.
    Transfer(Envelope),
    /// From or to an observer: a question about a node's state, or a piece of its answer.
    Inquiry(Bytes),
    /// Source to all that may have taken a batch: it has long been waiting and may send again, so keep its mark.
    FlowWaits(FlowId),
}

/// What queue nodes say to each other. Only they know what it means.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Envelope {
    /// All but the messages.
    pub head: Bytes,
    /// Messages, and when they were enqueued.
    pub runs: Vec<(Timestamp, Records)>,
    /// The lane that it takes. It is never refused, so its sender must keep to a window.
    pub lane: Lane,
}

/// Parcels between two stages keep their order within a lane, but for data of different [strands](crate::wire::Strand).
/// The insight lane is always emptied first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// Messages, and whatever must not overtake them.
    Data,
    /// Answers and changes of state. Each stands for a message or a request, which bounds the lane.
    Insight,
}

impl Parcel {
    /// The lane that it travels on.
    pub fn lane(&self) -> Lane {
        match self {
            Self::Publish(_) | Self::Routed(_) | Self::Deliveries(_) | Self::Reply(..) | Self::Notice(..) => Lane::Data,
            Self::Settled(_) | Self::EpochFailed(..) | Self::Command(_) => Lane::Insight,
            Self::FlowEnded(_) | Self::FlowWaits(_) => Lane::Insight,
            Self::Relay(_) | Self::Cast(_) | Self::Leading { .. } | Self::Committed(_) => Lane::Data,
            Self::Deferred(_) | Self::DiskFull(..) | Self::Unwanted(_) | Self::WhoLeads | Self::Inquiry(_) => {
                Lane::Insight
            }
            Self::Replication(envelope) | Self::Transfer(envelope) => envelope.lane,
        }
    }
}
