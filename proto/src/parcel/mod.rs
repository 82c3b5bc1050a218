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

use crate::{ConsumerId, Epoch, FlowId, RequestId};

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
}

/// Parcels between two stages keep their order within a lane. The insight lane is always emptied first.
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
            Self::Settled(_) | Self::EpochFailed(..) | Self::FlowEnded(_) | Self::Command(_) => Lane::Insight,
        }
    }
}
