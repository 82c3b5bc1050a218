//! When each message of a fixed rate is due.
//!
//! A message's latency counts from when it was due, not from when it could at last be sent. Otherwise a broker that
//! stalls would hold back the very messages that would have shown the stall ("coordinated omission").

use std::num::NonZeroU64;
use std::time::{Duration, Instant};

/// The timer wakes up to this much late. That is not the broker's doing, so it is left out of latencies.
const TIMER_SLACK: Duration = Duration::from_millis(2);
const NANOS_PER_SECOND: u128 = 1_000_000_000;

/// The publishers take the rate's slots in turn, so that they do not all send at once.
#[derive(Clone, Copy)]
pub struct Schedule {
    pub start: Instant,
    pub rate: NonZeroU64,
    pub publisher: u16,
    pub publishers: u16,
}

impl Schedule {
    pub fn due(&self, message: u64) -> Instant {
        let slot = u128::from(message) * u128::from(self.publishers) + u128::from(self.publisher);
        self.start + Duration::from_nanos((slot * NANOS_PER_SECOND).div_ceil(self.rate.get().into()) as u64)
    }

    /// How many of this publisher's messages are due by `now`.
    pub fn due_by(&self, now: Instant) -> u64 {
        let slots = (now - self.start).as_nanos() * u128::from(self.rate.get()) / NANOS_PER_SECOND + 1;
        slots.saturating_sub(self.publisher.into()).div_ceil(self.publishers.into()) as u64
    }

    /// When a message's latency starts. `held_up` says that the broker, not the timer, has made it late.
    pub fn latency_start(&self, message: u64, now: Instant, held_up: bool) -> Instant {
        if held_up { self.due(message) } else { now.min(self.due(message) + TIMER_SLACK) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn second_of_two(rate: u64) -> Schedule {
        Schedule { start: Instant::now(), rate: NonZeroU64::new(rate).unwrap(), publisher: 1, publishers: 2 }
    }

    #[test]
    fn a_message_is_counted_as_due_from_its_time_and_no_sooner() {
        let schedule = second_of_two(7);
        for message in 0..20 {
            let due = schedule.due(message);
            assert_eq!([schedule.due_by(due - Duration::from_nanos(1)), schedule.due_by(due)], [message, message + 1]);
        }
    }

    #[test]
    fn a_stall_counts_towards_latency_and_a_late_timer_does_not() {
        let schedule = second_of_two(1000);
        let (due, millisecond) = (schedule.due(5), Duration::from_millis(1));
        assert_eq!(schedule.latency_start(5, due + 900 * millisecond, true), due);
        assert_eq!(schedule.latency_start(5, due + millisecond, false), due + millisecond);
        assert_eq!(schedule.latency_start(5, due + 900 * millisecond, false), due + TIMER_SLACK);
    }
}
