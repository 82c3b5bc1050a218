//! The router matches messages against an in-memory copy of the exchanges and bindings, and hands each partition its
//! part of a batch.
//!
//! It must never know about AMQP frames or disks, and it holds no backlog: what it cannot pass on, the source sends
//! again. [`Router`] is all of the logic, and knows no socket or clock. [`run`] drives it on a shard.

mod arena;
mod flows;
mod matching;
mod rewrite;
mod router;
mod routes;
mod service;
mod split;

pub use flows::{MAX_CATALOG_WAIT, MAX_WAITING_BYTES};
pub use router::{MAX_NODE_OUTAGE, Outlet, Router};
pub use service::run;

#[cfg(test)]
mod tests;
