use std::time::{Duration, Instant};

/// How much time's worth may leave at once. Timers tick each millisecond, so with less the rate could not be reached.
const BURST: Duration = Duration::from_millis(2);

/// Spreads bytes over time, so that a switch's or a receiver's buffer is not overrun.
#[derive(Debug)]
pub(super) struct Pacer {
    bytes_per_second: u64,
    /// When what has been sent would have left, at exactly the rate.
    paid_until: Instant,
}

impl Pacer {
    pub fn new(bytes_per_second: u64, now: Instant) -> Self {
        Self { bytes_per_second: bytes_per_second.max(1), paid_until: now }
    }

    /// How much may be sent now. A datagram may go while any is left.
    pub fn allowance(&self, now: Instant) -> usize {
        let spare = BURST.saturating_sub(self.paid_until.saturating_duration_since(now));
        (spare.as_secs_f64() * self.bytes_per_second as f64).ceil() as usize
    }

    pub fn spend(&mut self, bytes: usize, now: Instant) {
        self.paid_until =
            self.paid_until.max(now) + Duration::from_secs_f64(bytes as f64 / self.bytes_per_second as f64);
    }

    /// When there is an allowance again, with time left to be late.
    pub fn ready_at(&self) -> Instant {
        self.paid_until.checked_sub(BURST - BURST / 16).unwrap_or(self.paid_until)
    }
}
