//! Whether other threads keep taking a shard's core, as when several busy nodes share a small machine.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use crate::Shard;
use crate::rest::WATCHED;

/// The least time over which a shard is looked at.
const PERIOD: Duration = Duration::from_millis(20);

/// A shard is contended once it has been kept from its core for this share of the time that it was awake.
const LOST_SHARE: f32 = 0.1;

/// It then counts as such for this long, since whatever is done about it hides the cause.
const MEMORY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Default)]
struct Reading {
    uptime: Duration,
    awake: Duration,
    running: Duration,
}

/// Watches one shard, from its own thread.
#[derive(Debug, Default)]
pub struct Contention {
    last: Reading,
    until: Duration,
}

impl Contention {
    /// Whether the shard is contended. One that is a guest on its thread cannot tell, and is taken not to be.
    pub fn holds(&mut self, shard: &Shard) -> bool {
        let uptime = shard.uptime();
        if uptime >= self.last.uptime + PERIOD && !shard.is_guest() {
            let running = clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default();
            self.note(Reading { uptime, awake: shard.time_awake() + WATCHED.get(), running });
        }
        uptime < self.until
    }

    fn note(&mut self, now: Reading) {
        let before = std::mem::replace(&mut self.last, now);
        let (awake, running) = (now.awake.saturating_sub(before.awake), now.running.saturating_sub(before.running));
        if awake.saturating_sub(running) > awake.mul_f32(LOST_SHARE) {
            self.until = now.uptime + MEMORY;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_asleep_is_no_contention_and_time_awake_without_a_core_is() {
        let mut contention = Contention::default();
        let mut is_contended_after = |milliseconds: [u64; 3]| {
            let [uptime, awake, running] = milliseconds.map(Duration::from_millis);
            contention.note(Reading { uptime, awake, running });
            uptime < contention.until
        };
        let readings = [[100, 50, 48], [200, 150, 120], [1100, 200, 170], [1300, 300, 270]];
        assert_eq!(readings.map(&mut is_contended_after), [false, true, true, false]);
    }
}
