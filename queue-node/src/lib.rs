//! Queues: they hold messages in order until a consumer settles them.
//!
//! This crate must never know about exchanges, bindings or AMQP frames: messages arrive already routed. A
//! partition and its queues also know no socket, file or clock, so any run can be replayed. They keep ranges of ids,
//! and ask a [`Store`](warren_store::Store) for a message only when it leaves.
//!
//! | Module | Job |
//! | --- | --- |
//! | `service` | The task on each shard: takes parcels, follows the catalog, and opens and closes partitions |
//! | `partition` | A set of queues over one store. A publish comes in at `batches`, and is confirmed from there |
//! | `queue`, `rules` | One queue, and its settings. A message comes in at `arrivals`, and leaves from `dealing` |
//! | `context`, `outbound` | What the queues of a partition share, and the parcels that they produce |
//! | `replica` | Raft beneath a replicated partition |

mod context;
mod outbound;
mod partition;
mod queue;
mod replica;
mod rules;
mod service;
#[cfg(test)]
mod tests;

use partition::{Identity, Neighbours, Partition, refuse};
pub use replica::{check_survivor, make_sole_replica};
use rules::{DeadLetterRoute, Kind, Overflow, Rules};
pub use service::{
    CLUSTER_FILE, CloseError, Volume, VolumeError, give_up_partition, is_partition_folder, missing_partitions, run,
};
