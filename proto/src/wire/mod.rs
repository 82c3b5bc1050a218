//! How parcels are written on a link.
//!
//! ```text
//! ┌──────────────┬───────────┬─────────────────────────────┬───────────────────────────┐
//! │ payload size │ head size │ payload: each buffer, once  │ head: the parcels' fields │
//! └──────────────┴───────────┴─────────────────────────────┴───────────────────────────┘
//! ```
//!
//! That is a frame. Its sizes come as a [`FrameSize`]. In the head, integers are LEB128, a list is its length and then
//! its items, a choice is a tag and then its fields, and a buffer is a place in this frame's payload or a recent one's.
//! So messages are not copied to be encoded or decoded, and bytes that are mentioned twice cross the link once.

mod field;
mod frame;
mod parcels;
mod recall;

pub use field::Field;
pub use frame::{Decoder, Encoder, FrameSize, Malformed};
pub use recall::Payloads;

use crate::parcel::Lane;
use crate::{FlowId, QueueId};

/// Goes up with every change to what a link carries. Nodes of different versions refuse each other.
pub const PROTOCOL_VERSION: u32 = 4;

/// A part of the way of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Leg {
    /// From a source to a router.
    Published,
    /// From a router to a partition.
    Routed,
    /// From a partition to a front.
    Delivered,
    /// To a replica, or to the partition that its queue moves to.
    Copied,
}

/// Data that has to stay in order. A link may let that of one strand pass that of another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Strand {
    /// A source's batches.
    Flow(FlowId),
    /// A queue's deliveries.
    Queue(QueueId),
    /// What replicas say to each other.
    Replication,
}

/// All that a transport knows of what it carries. Encoding and decoding come from [`Field`].
pub trait Wire: Field + Send + 'static {
    /// The lane that it travels on.
    fn lane(&self) -> Lane;

    /// About how many bytes it keeps in memory while it waits.
    fn size(&self) -> usize;

    /// How many messages it carries, and on which leg of their way.
    fn messages(&self) -> Option<(Leg, u32)> {
        None
    }

    /// Whether its sender copes with a full receiver.
    fn refusable(&self) -> bool;

    /// Names the strands that it is part of, and says whether its order ends with them. If not, it passes no data, and
    /// none passes it.
    fn strands(&self, _each: impl FnMut(Strand)) -> bool {
        false
    }

    /// If it is larger than `most_bytes`, takes out those of its strands that together are not.
    fn split_off_light(&mut self, _most_bytes: usize) -> Option<Self> {
        None
    }

    /// For how many frames its messages may well be mentioned again, so that both ends should keep them.
    fn echo_frames(&self) -> u16 {
        0
    }
}

#[cfg(test)]
mod tests;
