//! The router matches messages against an in-memory copy of the exchanges and bindings, and hands each partition its
//! part of a batch.
//!
//! It must never know about AMQP frames or disks, and it holds no backlog: what it cannot pass on, the source sends
//! again. [`Router`] is all of the logic, and knows no socket or clock. [`run`] drives it on a shard.

mod arena;
mod dispatch;
mod flows;
mod lookup;
mod matching;
mod regroup;
mod relay;
mod rewrite;
mod router;
mod routes;
mod service;
mod sites;
mod split;
mod tally;
mod unwanted;
mod ways;

pub use flows::{MAX_CATALOG_WAIT, MAX_WAITING_BYTES};
pub use lookup::Lookup;
pub use matching::explain::{Probe, Visit, Way};
pub use router::{Outlet, Router};
pub use service::run;
pub use sites::RELAY_PAUSE;
pub use ways::CastWay;

#[cfg(test)]
mod tests;
