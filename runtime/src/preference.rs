//! The one setting for latency against throughput.

use std::time::Duration;

/// What a node gives up for what.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Preference {
    /// Batches are small, and a shard spends processor time on staying awake between messages.
    Latency,
    /// Nothing waits for a batch to fill, and a shard sleeps unless its next work is likely to come at once.
    #[default]
    Balanced,
    /// Batches are large, and a shard that runs out of work lets more gather before it looks again.
    Throughput,
}

impl Preference {
    /// How long a consumer in the node's own process may look for its next message before its thread sleeps. The default
    /// is enough for an answer from another process on the same machine, even one that has to be woken first.
    pub fn vigil(self) -> Duration {
        Duration::from_micros(match self {
            Self::Latency => 1000,
            Self::Balanced => 100,
            Self::Throughput => 0,
        })
    }

    /// How long a shard's bulk work should keep its other clients waiting.
    pub fn lap(self) -> Duration {
        Duration::from_micros(match self {
            Self::Latency => 250,
            Self::Balanced => 1000,
            Self::Throughput => 4000,
        })
    }
}
