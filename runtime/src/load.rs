//! How busy a shard has been of late.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// How long a shard's past counts for. A burst much shorter than this does not make it look saturated.
const MEMORY: Duration = Duration::from_millis(200);

/// The busy share from which a shard gets no new work while another has room. Waits grow steeply above it.
const SATURATED: f32 = 0.9;

/// The busy share up to which a shard has time for more: work of a saturated one, or a crowd of new clients.
pub(crate) const ROOMY: f32 = 0.7;

/// The busy share that two shards may have between them for work to be brought back together. It is well below
/// [`SATURATED`], so that work does not go back and forth.
const TOGETHER: f32 = 0.5;

/// How much of a shard's unused time must be matched by idle cores for it to take work. With less, it would only take
/// its processor time from other threads, and every message would pay for crossing between two.
const BACKED: f32 = 0.75;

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
    /// Until when the machine is taken to have no core on which another shard could relieve it, in nanoseconds.
    cramped_until_ns: AtomicU64,
}

impl Load {
    pub(crate) fn set_awake(&self, awake: bool, now: Duration) {
        self.awake_ns.store(self.time_awake(now).as_nanos() as u64, Relaxed);
        self.share.store(self.average(now).to_bits(), Relaxed);
        self.changed.store((now.as_nanos() as u64) << 1 | u64::from(awake), Relaxed);
    }

    pub(crate) fn set_cramped_until(&self, time: Duration) {
        self.cramped_until_ns.store(time.as_nanos() as u64, Relaxed);
    }

    /// Whether new work is best done here: it is not saturated, or another shard would only compete for its core.
    pub(crate) fn takes_more(&self, now: Duration) -> bool {
        self.share(now) < SATURATED || (now.as_nanos() as u64) < self.cramped_until_ns.load(Relaxed)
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

/// The work that a saturated shard should give away.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Overflow {
    /// The shard that has the most room.
    pub to: u16,
    /// The part of the giver's work that would even them out.
    pub part: f32,
    /// How many cores must be idle for that to help.
    pub(crate) idle_cores: f32,
}

impl Overflow {
    /// Whether to move something that is this `part` of the work. Moving much more than is wanted only moves the problem.
    pub fn takes(&self, part: f32) -> bool {
        part <= 1.5 * self.part
    }
}

pub(crate) fn overflow(own: f32, shares: impl Iterator<Item = f32>) -> Option<Overflow> {
    let (to, least) = (0..).zip(shares).min_by(|a, b| a.1.total_cmp(&b.1))?;
    let overflow = || Overflow { to, part: (own - least) / own / 2.0, idle_cores: BACKED * (1.0 - least) };
    (own >= SATURATED && least <= ROOMY).then(overflow)
}

pub(crate) fn fit_together(one: f32, other: f32) -> bool {
    one + other <= TOGETHER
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
    fn a_saturated_shard_evens_out_with_the_one_that_has_the_most_room() {
        let of = |shares: &[f32]| overflow(shares[0], shares.iter().copied());
        assert_eq!(of(&[1.0, 0.5, 0.0]), Some(Overflow { to: 2, part: 0.5, idle_cores: 0.75 }));
        assert_eq!(of(&[1.0, 0.5]), Some(Overflow { to: 1, part: 0.25, idle_cores: 0.375 }));
        assert_eq!([of(&[0.8, 0.0]), of(&[1.0, 0.8]), of(&[1.0])], [None; 3]);
        assert!(!fit_together(SATURATED / 2.0, SATURATED / 2.0));
    }

    #[test]
    fn only_long_and_recent_work_saturates_a_shard() {
        let (long, burst, long_ago) =
            (share_after(1_000_000, 0, 1), share_after(20_000, 0, 1), share_after(1_000_000, 100_000, 1));
        assert_eq!([long, burst, long_ago].map(|share| share >= SATURATED), [true, false, false]);
    }

    #[test]
    fn a_saturated_shard_takes_more_only_while_there_is_no_core_for_another() {
        let (load, at) = (Load::default(), Duration::from_secs);
        load.set_awake(true, at(0));
        assert_eq!([0, 1].map(|seconds| load.takes_more(at(seconds))), [true, false]);
        load.set_cramped_until(at(2));
        assert_eq!([1, 2].map(|seconds| load.takes_more(at(seconds))), [true, false]);
    }
}
