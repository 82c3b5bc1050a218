//! Which message each outstanding delivery tag stands for, in memory proportional to the runs and not the tags.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use warren_proto::{ConsumerId, IdRange, MessageId, Timestamp};

/// Consecutive tags of consecutive messages that were delivered together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Run {
    pub tags: Range<u64>,
    pub consumer: ConsumerId,
    pub first: MessageId,
    pub delivered_at: Timestamp,
    pub timeout: Duration,
    /// They count against the channel's prefetch, as gets do not.
    pub prefetched: bool,
}

impl Run {
    pub fn ids(&self) -> IdRange {
        IdRange::new(self.first, self.tags.end - self.tags.start)
    }

    /// When its consumer has held it for too long.
    pub fn due(&self) -> Timestamp {
        self.delivered_at + self.timeout
    }

    fn part(&self, tags: Range<u64>) -> Self {
        Self { first: self.first.plus(tags.start - self.tags.start), tags, ..*self }
    }
}

#[derive(Debug, Default)]
pub(super) struct Unacked {
    /// By last tag, so that taking from the front of a run changes no key.
    runs: BTreeMap<u64, Run>,
}

impl Unacked {
    /// Adds a run, which is not empty and overlaps none.
    pub fn insert(&mut self, run: Run) {
        self.runs.insert(run.tags.end - 1, run);
    }

    pub fn oldest(&self) -> Option<&Run> {
        self.runs.values().next()
    }

    pub fn runs(&self) -> impl Iterator<Item = &Run> {
        self.runs.values()
    }

    pub fn runs_mut(&mut self) -> impl Iterator<Item = &mut Run> {
        self.runs.values_mut()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    pub fn retime(&mut self, timeout_of: impl Fn(ConsumerId) -> Option<Duration>) {
        self.runs.values_mut().for_each(|run| run.timeout = timeout_of(run.consumer).unwrap_or(run.timeout));
    }

    pub fn contains(&self, tag: u64) -> bool {
        self.runs.range(tag..).next().is_some_and(|(_, run)| run.tags.start <= tag)
    }

    /// Takes out the lowest run of outstanding tags within `tags`.
    pub fn take_first(&mut self, tags: Range<u64>) -> Option<Run> {
        let (&last, run) = self.runs.range_mut(tags.start..).next()?;
        let common = tags.start.max(run.tags.start)..tags.end.min(run.tags.end);
        if common.is_empty() {
            return None;
        }
        let (before, taken) = (run.part(run.tags.start..common.start), run.part(common));
        if taken.tags.end < run.tags.end {
            *run = run.part(taken.tags.end..run.tags.end);
        } else {
            self.runs.remove(&last);
        }
        if !before.tags.is_empty() {
            self.insert(before);
        }
        Some(taken)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn behaves_like_a_map_of_tags(steps in prop::collection::vec((any::<bool>(), 0..60u64, 1..9u64), 0..50)) {
            let (mut unacked, mut model, mut next) = (Unacked::default(), BTreeMap::new(), 1);
            for (delivers, start, count) in steps {
                if delivers {
                    let (tags, first) = (next..next + count, MessageId(start));
                    model.extend(tags.clone().zip(start..));
                    next = tags.end;
                    let (consumer, delivered_at, timeout) = Default::default();
                    unacked.insert(Run { tags, consumer, first, delivered_at, timeout, prefetched: true });
                } else {
                    prop_assert_eq!(unacked.contains(start), model.contains_key(&start));
                    let runs = std::iter::from_fn(|| unacked.take_first(start..start + count));
                    let taken: Vec<_> = runs.flat_map(|run| run.tags.zip(run.first.0..)).collect();
                    prop_assert_eq!(taken, model.extract_if(start..start + count, |_, _| true).collect::<Vec<_>>());
                }
                prop_assert_eq!(unacked.oldest().map(|run| run.tags.start), model.keys().next().copied());
            }
        }
    }
}
