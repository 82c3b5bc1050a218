use std::hash::Hash;
use std::time::Duration;

use tokio::time::Instant;

use crate::recent::Recent;

/// Gives each key a burst of turns, and then one turn each period. It keeps one time for a key: when its debt is paid.
#[derive(Debug)]
pub(super) struct Throttle<K> {
    burst: u32,
    period: Duration,
    paid_at: Recent<K, Instant>,
}

impl<K: Copy + Eq + Hash> Throttle<K> {
    pub fn new(burst: u32, period: Duration) -> Self {
        Self { burst, period, paid_at: Recent::default() }
    }

    /// Takes the next turn and says how far off that is, unless it is more than `patience`.
    pub fn take(&mut self, key: K, now: Instant, patience: Duration) -> Option<Duration> {
        let paid_at = self.paid_at.get(key).map_or(now, |paid_at| paid_at.max(now)) + self.period;
        let wait = Some((paid_at - now).saturating_sub(self.burst * self.period)).filter(|&wait| wait <= patience)?;
        self.paid_at.set(key, paid_at);
        Some(wait)
    }

    /// Gives back a turn that was taken.
    pub fn refund(&mut self, key: K) {
        if let Some(paid_at) = self.paid_at.get(key).and_then(|paid_at| paid_at.checked_sub(self.period)) {
            self.paid_at.set(key, paid_at);
        }
    }
}
