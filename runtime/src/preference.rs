//! The one setting for latency against throughput, and what a shard does about it when it runs out of work.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::Notify;

use crate::Shard;

/// How long a shard that prefers latency looks for more work before it sleeps.
const SPIN: Duration = Duration::from_millis(1);

/// A look for work that takes longer than this has found some.
const EMPTY_LOOK: Duration = Duration::from_micros(5);

/// How long a shard that prefers throughput lets work gather.
const LINGER: Duration = Duration::from_micros(200);

/// What a node gives up for what.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Preference {
    /// Batches are small, and a shard spends processor time on staying awake between messages.
    Latency,
    /// Nothing waits for a batch to fill, and an idle shard sleeps.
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

/// How a shard passes the time when it has no work.
#[derive(Debug, Default)]
pub(crate) struct Rest {
    has_spun: AtomicBool,
    spin: Notify,
}

impl Rest {
    /// To be called when the shard is about to sleep. It then does not, if this wakes [`Rest::spin`].
    pub(crate) fn begin(&self, preference: Preference) {
        match preference {
            Preference::Latency if !self.has_spun.swap(false, Relaxed) => self.spin.notify_one(),
            Preference::Throughput => std::thread::sleep(LINGER),
            _ => {}
        }
    }

    /// Keeps the shard polling for a while each time that it is woken. Only the work that it finds counts as load.
    pub(crate) async fn spin(self: Arc<Self>, shard: Shard) {
        loop {
            self.spin.notified().await;
            let mut now = shard.uptime();
            let until = now + SPIN;
            shard.set_awake(false, now);
            while now < until {
                tokio::task::yield_now().await;
                let before = std::mem::replace(&mut now, shard.uptime());
                if now - before > EMPTY_LOOK {
                    shard.set_awake(true, before);
                    shard.set_awake(false, now);
                }
            }
            shard.set_awake(true, now);
            self.has_spun.store(true, Relaxed);
        }
    }
}
