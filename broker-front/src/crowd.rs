//! How many publishers and consumers share a node's memory budget. All of its shards count together.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use warren_proto::Timestamp;
use warren_runtime::{Shard, Stage};

/// The publishers, consumers and handshakes that a node has at work. Idle ones take no share of the budget.
#[derive(Debug, Default)]
pub struct Crowd {
    is_out_of_descriptors: AtomicBool,
    flows: AtomicUsize,
    handshakes: AtomicUsize,
    /// The node's uptime, in whole seconds, until which established clients count as being at work.
    serving_until: AtomicU64,
    /// For an even and an odd second: which it is, above the number of consumers that were given credit in it.
    consumers: [AtomicU64; 2],
}

/// A second, in the low half of its number.
pub(crate) type Second = u32;

fn second_of(now: Timestamp) -> Second {
    (now.0 / 1000) as Second
}

fn count_in(cell: u64, second: Second) -> u64 {
    if (cell >> 32) as Second == second { cell & u64::from(u32::MAX) } else { 0 }
}

impl Crowd {
    /// Whether new clients wait for file descriptors.
    pub(crate) fn is_out_of_descriptors(&self) -> bool {
        self.is_out_of_descriptors.load(Relaxed)
    }

    pub(crate) fn set_out_of_descriptors(&self, is_out: bool) {
        self.is_out_of_descriptors.store(is_out, Relaxed);
    }

    /// Notes that an established client has had a turn.
    #[inline]
    pub(crate) fn note_served(&self, uptime: Duration) {
        // Read first, so that the shards seldom take the line of the cache from each other.
        if self.serving_until.load(Relaxed) < uptime.as_secs() + 2 {
            self.serving_until.store(uptime.as_secs() + 2, Relaxed);
        }
    }

    /// Whether one has in the last second or two. Newcomers then make way.
    pub(crate) fn is_serving(&self, uptime: Duration) -> bool {
        uptime.as_secs() < self.serving_until.load(Relaxed)
    }

    /// Counts a flow in when it gets its first unsettled batch, and out when it has none left.
    pub(crate) fn count_flow(&self, change: isize) {
        self.flows.fetch_add(change.cast_unsigned(), Relaxed);
    }

    pub(crate) fn flows(&self) -> usize {
        self.flows.load(Relaxed)
    }

    /// Counts a handshake in or out, here and as the depth of its shard's first stage.
    pub(crate) fn count_handshake(&self, shard: &Shard, change: isize) {
        self.handshakes.fetch_add(change.cast_unsigned(), Relaxed);
        shard.meter(Stage::Accept).add_depth(change as i64);
    }

    pub(crate) fn handshakes(&self) -> usize {
        self.handshakes.load(Relaxed)
    }

    /// Counts a consumer, unless it was `counted` in this second, and says how many have been at work of late.
    pub(crate) fn count_consumer(&self, counted: &mut Second, now: Timestamp) -> usize {
        let (this, last) = (second_of(now), second_of(now).wrapping_sub(1));
        let cell = |second: Second| &self.consumers[second as usize % 2];
        if std::mem::replace(counted, this) != this {
            cell(this).update(Relaxed, Relaxed, |cell| u64::from(this) << 32 | (count_in(cell, this) + 1));
        }
        count_in(cell(this).load(Relaxed), this).max(count_in(cell(last).load(Relaxed), last)) as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_consumer_counts_once_and_is_forgotten_when_it_has_rested_for_a_second() {
        let (crowd, mut counted) = (Crowd::default(), [0; 2]);
        let mut count = |consumer: usize, ms| crowd.count_consumer(&mut counted[consumer], Timestamp(ms));
        assert_eq!([count(0, 5000), count(0, 5100), count(1, 5900)], [1, 1, 2]);
        assert_eq!([count(0, 6000), count(0, 7000), count(1, 9000)], [2, 1, 1]);
    }
}
