//! Queues: they hold messages in order until a consumer settles them.
//!
//! This crate must never know about exchanges, bindings or AMQP frames: messages arrive already routed. A
//! [`Partition`] and its queues also know no socket, file or clock, so any run can be replayed. They keep ranges of
//! ids, and ask a [`Store`](warren_store::Store) for a message only when it leaves.

mod context;
mod outbound;
mod partition;
mod queue;
mod replica;
mod rules;
mod service;
#[cfg(test)]
mod tests;

pub use partition::{Identity, Neighbours, Partition, refuse};
pub use replica::{check_survivor, make_sole_replica};
pub use rules::{DeadLetterRoute, Kind, Overflow, Rules};
pub use service::{
    CLUSTER_FILE, CloseError, Volume, VolumeError, is_partition_folder, missing_partitions, run, run_on,
};
