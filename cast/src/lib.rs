//! Carries routed messages to other nodes' queues as datagrams, for the exchanges that a topology sends that way.
//!
//! To a router it is one more receiver, which settles its share of a batch once that has left. To the partitions at
//! the far end it is one more source. It must never know how messages are matched or queued, and how a datagram is
//! sealed, paced or repaired is the transport's affair.

mod inbound;
mod outbound;
mod service;
mod unit;

pub use service::{Config, run};
