//! How busy a shard has been of late.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// How long a shard's past counts for. A burst much shorter than this does not make it look saturated.
const MEMORY: Duration = Duration::from_millis(200);

/// The busy share from which a shard gets no new work while another has room. Waits grow steeply above it.
const SATURATED: f32 = 0.9;

/// A moving average of the time that a thread spends awake. That thread writes it; any thread reads it.
///
/// Times count from the node's start. A reader may see the two fields from different updates, which skews one reading.
#[derive(Debug, Default)]
#[repr(align(128))] // Each shard writes its own at every park, so they must not share a cache line.
pub(crate) struct Load {
    /// When it last woke or parked, in nanoseconds, above a bit that is set while it is awake.
    changed: AtomicU64,
    /// The bits of the average at that time.
    share: AtomicU64,
    /// The time that it had been awake by then, in nanoseconds.
    awake_ns: AtomicU64,
}

impl Load {
    pub(crate) fn set_awake(&self, awake: bool, now: Duration) {
        self.awake_ns.store(self.time_awake(now).as_nanos() as u64, Relaxed);
        self.share.store(self.average(now).to_bits(), Relaxed);
        self.changed.store((now.as_nanos() as u64) << 1 | u64::from(awake), Relaxed);
    }

    /// The busy share, from 0 to 1.
    pub(crate) fn share(&self, now: Duration) -> f32 {
        self.average(now) as f32
    }

    /// All the time that it has been awake.
    pub(crate) fn time_awake(&self, now: Duration) -> Duration {
        let changed = self.changed.load(Relaxed);
        let since_ns = (now.as_nanos() as u64).saturating_sub(changed >> 1);
        Duration::from_nanos(self.awake_ns.load(Relaxed) + since_ns * (changed & 1))
    }

    fn average(&self, now: Duration) -> f64 {
        let changed = self.changed.load(Relaxed);
        let (target, elapsed_ns) = ((changed & 1) as f64, (now.as_nanos() as u64).saturating_sub(changed >> 1));
        let weight = (-(elapsed_ns as f64) / MEMORY.as_nanos() as f64).exp();
        target + (f64::from_bits(self.share.load(Relaxed)) - target) * weight
    }
}

/// The first shard that is not saturated, or `None` if all are.
pub(crate) fn first_with_room(mut shares: impl Iterator<Item = f32>) -> Option<usize> {
    shares.position(|share| share < SATURATED)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn share_after(awake_us: u64, parked_us: u64, rounds: u32) -> f32 {
        let (load, mut now) = (Load::default(), Duration::ZERO);
        for _ in 0..rounds {
            load.set_awake(true, now);
            now += Duration::from_micros(awake_us);
            load.set_awake(false, now);
            now += Duration::from_micros(parked_us);
        }
        load.share(now)
    }

    #[test]
    fn the_share_settles_on_the_part_of_the_time_spent_awake() {
        assert!((share_after(30, 70, 20_000) - 0.3).abs() < 0.01);
    }

    #[test]
    fn only_long_and_recent_work_saturates_a_shard() {
        let (long, burst, long_ago) =
            (share_after(1_000_000, 0, 1), share_after(20_000, 0, 1), share_after(1_000_000, 100_000, 1));
        assert_eq!(first_with_room([long, burst, 0.0].into_iter()), Some(1));
        assert_eq!(first_with_room([long_ago, 0.0].into_iter()), Some(0));
        assert_eq!(first_with_room([long, long].into_iter()), None);
    }
}
