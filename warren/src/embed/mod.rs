//! Warren inside an application: its router and its queues in your process, with or without a cluster around them.
//!
//! | Start with | For |
//! | --- | --- |
//! | [`Peer::local`] | Events within one process, with no socket or file |
//! | [`Peer::join`] | Routing in a producer, queueing in a consumer, or both: one hop, with no broker on the way |
//! | [`Peer::member`] | The same between applications that a topology names, with no broker at all |
//! | [`Broker::start`] | A whole broker on a free port |
//!
//! All of them deref to a [`Session`], which declares, binds, and makes [`Publisher`]s and [`Consumer`]s.
//!
//! ```
//! use futures_util::StreamExt;
//! use warren_broker::embed::{Exchange, Peer, Queue};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let peer = Peer::local().await?;
//! peer.declare_exchange(Exchange::topic("events")).await?;
//! let queue = peer.declare_queue(Queue::private()).await?;
//! peer.bind(&queue, "events", "order.*").await?;
//! let mut orders = peer.consume(&queue, 100).await?;
//!
//! let mut events = peer.publisher("events").await?;
//! events.publish("order.paid", b"order 41").await?;
//!
//! let order = orders.next().await.expect("the stream goes on")?;
//! assert_eq!(order.body(), b"order 41");
//! order.ack();
//! peer.close().await?;
//! # Ok(())
//! # }
//! ```

mod broker;
mod options;
mod peer;

pub use broker::Broker;
pub use options::Options;
pub use peer::Peer;
pub use warren_catalog::Refusal;
pub use warren_front::native::{Confirm, Consumer, Delivery, Draft, Exchange, Publisher, Queue, Session};
pub use warren_proto::properties::Properties;
pub use warren_proto::table::{Table, TableWriter, Value};
pub use warren_transport::datagram::Intake;

#[cfg(doctest)]
#[doc = include_str!("../../embedding.md")]
struct Manual;
