//! Carries parcels between services: by pointer within a node, and over encrypted TCP links between nodes.
//!
//! It must never know what a batch means. All that it asks of a parcel is [`warren_proto::wire::Wire`].
//!
//! A node has one [`Switchboard`]. Each service opens its [`Inbox`] and [`Outbox`] there, on its own shard. A
//! [`Mesh`] joins it to the switchboards of other nodes. Beside that, [`datagram`] has streams that may lose data.

pub mod datagram;
mod gauges;
mod line;
mod link;
mod mailbox;
mod secure;
mod service;
mod switchboard;
mod tcp;

pub use gauges::{Crossed, LinkReading, LinkTotals};
pub use line::Line;
pub use link::{Merger, Mesh, Peer, Placed, Sorter, Track};
pub use mailbox::{MAX_ROUTER_WAITING_BYTES, MAX_WAITING_BYTES, Mailbox, Receiver};
pub use secure::{ClusterKey, KeyError, Reloaded, SecureListener, SecureStream};
pub use service::{Event, Inbox, Outbox, SendError};
pub use switchboard::{Outgoing, Service, Switchboard, shard_of};
pub use tcp::{BoundPort, unpace_loopback};

#[cfg(test)]
mod tests;
