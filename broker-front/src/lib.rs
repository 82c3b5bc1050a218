//! The front serves AMQP clients: their sockets, logins, channels, delivery tags and confirms.
//!
//! It must never know about disks, or how messages are matched to queues.
//!
//! [`Front`] is one shard's whole state. It does no I/O and reads no clock: bytes, parcels, catalog verdicts and the
//! time go in, and bytes and [`Effect`]s come out. [`run`] drives it, with one light task for each connection.

mod census;
mod channel;
mod config;
mod connection;
mod consumer;
mod crowd;
mod drain;
mod driver;
mod fault;
mod flight;
mod front;
mod hub;
pub mod limits;
pub mod native;
mod network;
mod passes;
mod permits;
mod registry;
mod reply_flows;
mod sieve;
mod tally;
mod uncommitted;

pub use census::Census;
pub use config::{Config, Placement};
pub use connection::{Migrant, Needs};
pub use crowd::Crowd;
pub use driver::{Acceptor, Door, entrance, run};
pub use front::{Front, Undelivered};
pub use hub::{ConnectionId, Effect, Seat, Ticket};
