//! The rates of things that are read only when somebody asks.

use std::hash::Hash;
use std::time::Duration;

use foldhash::HashMap;
use warren_proto::Timestamp;

use crate::Counters;

/// A rate is taken over at least this long.
pub(super) const MIN_WINDOW: Duration = Duration::from_millis(900);

/// What nobody has asked about for this long is forgotten.
const MEMORY: Duration = Duration::from_secs(60);

/// The last two readings of each thing that were a window apart.
pub(super) struct Paces<K, C>(HashMap<K, [(Timestamp, C); 2]>);

impl<K, C> Default for Paces<K, C> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<K: Hash + Eq, C: Counters> Paces<K, C> {
    /// Takes in a reading, and gives its rates. The first one is taken to have grown from zero `since` then.
    pub(super) fn note(&mut self, key: K, counts: C, since: Timestamp, now: Timestamp) -> C::Rates {
        let [older, newer] = self.0.entry(key).or_insert([(since, C::default()); 2]);
        if now.since(newer.0) >= MIN_WINDOW {
            *older = std::mem::replace(newer, (now, counts));
        }
        counts.rates(&older.1, now.since(older.0))
    }

    pub(super) fn forget_old(&mut self, now: Timestamp) {
        self.0.retain(|_, [_, newer]| now.since(newer.0) < MEMORY);
        self.0.shrink_to(2 * self.0.len());
    }
}
