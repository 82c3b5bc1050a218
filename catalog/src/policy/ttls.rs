//! A message keeps the time to live that its queue had when it came, as in RabbitMQ.

use std::sync::Arc;

use warren_proto::Timestamp;

/// How many changes of its time to live a queue remembers. Beyond that, its oldest messages get the longer of theirs.
const MAX_FORMER_TTLS: usize = 8;

/// The moment until which a time to live held, and what it was in milliseconds.
type FormerTtl = (Timestamp, Option<u64>);

/// The times to live that policies have replaced, oldest first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FormerTtls(Option<Arc<[FormerTtl]>>);

impl FormerTtls {
    /// The time to live of a message that came at `arrived`, given the queue's present one.
    #[inline]
    pub fn as_of(&self, arrived: Timestamp, present_ms: Option<u64>) -> Option<u64> {
        self.iter().find(|&(until, _)| arrived <= until).map_or(present_ms, |(_, ttl_ms)| ttl_ms)
    }

    /// Adds the one that is replaced now.
    pub fn ending(&self, until: Timestamp, ttl_ms: Option<u64>) -> Self {
        let mut all: Vec<_> = self.iter().chain([(until, ttl_ms)]).collect();
        if all.len() > MAX_FORMER_TTLS {
            let (_, oldest) = all.remove(0);
            all[0].1 = oldest.zip(all[0].1).map(|(one, other)| one.max(other));
        }
        all.into_iter().collect()
    }

    #[inline]
    pub(crate) fn iter(&self) -> impl Iterator<Item = FormerTtl> {
        self.0.as_deref().unwrap_or_default().iter().copied()
    }
}

impl FromIterator<FormerTtl> for FormerTtls {
    fn from_iter<I: IntoIterator<Item = FormerTtl>>(ttls: I) -> Self {
        let ttls: Vec<_> = ttls.into_iter().collect();
        Self((!ttls.is_empty()).then(|| ttls.into()))
    }
}
