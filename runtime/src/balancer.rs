//! Decides when work should go to another shard.

use std::time::Duration;

use crate::machine::Idleness;
use crate::{Overflow, Shard, unblock};

/// Watches one shard for whoever can move work off it.
#[derive(Debug)]
pub struct Balancer {
    shard: Shard,
    /// The last reading, if the shard has been saturated since.
    idleness: Option<Idleness>,
}

impl Balancer {
    /// The least time between two looks. The shards' averages need this long to show the last moves.
    pub const PERIOD: Duration = Duration::from_millis(300);

    /// One that has seen nothing yet.
    pub fn new(shard: Shard) -> Self {
        Self { shard, idleness: None }
    }

    /// What the shard should give away, if it was saturated at the last look too and the machine has a core to spare.
    pub async fn overflow(&mut self) -> Option<Overflow> {
        let before = self.idleness.take();
        let overflow = self.shard.overflow()?;
        self.idleness = unblock(Idleness::read).await.ok().flatten();
        let Some(now) = self.idleness else { return Some(overflow) };
        let has_cores = now.cores_since(before?) >= overflow.idle_cores;
        self.shard.set_cramped_for(if has_cores { Duration::ZERO } else { 2 * Self::PERIOD });
        has_cores.then_some(overflow)
    }
}
