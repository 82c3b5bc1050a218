use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use crate::{IdRange, MessageId};

/// A set of message ids, in memory proportional to its gaps and not to its size.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct IdSet {
    /// The start of each range, by its end, so that taking from the front changes no key. Ranges never touch.
    starts: BTreeMap<MessageId, MessageId>,
    len: u64,
}

impl IdSet {
    /// How many ids it holds.
    pub fn len(&self) -> u64 {
        self.len
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The lowest range.
    pub fn first(&self) -> Option<IdRange> {
        self.starts.first_key_value().map(|(&end, &start)| IdRange { start, end })
    }

    /// Every range, in order.
    pub fn ranges(&self) -> impl DoubleEndedIterator<Item = IdRange> + ExactSizeIterator + '_ {
        self.starts.iter().map(|(&end, &start)| IdRange { start, end })
    }

    /// The ranges from `id` upwards, with the first cut so that it starts no lower.
    pub fn from(&self, id: MessageId) -> impl Iterator<Item = IdRange> + '_ {
        self.starts.range((Excluded(id), Unbounded)).map(move |(&end, &start)| IdRange { start: start.max(id), end })
    }

    /// The parts of `range` that are in the set, in order.
    pub fn within(&self, range: IdRange) -> impl Iterator<Item = IdRange> + '_ {
        self.from(range.start).map(move |held| held.intersect(range)).take_while(|part| !part.is_empty())
    }

    /// How many ids of `range` are in the set.
    pub fn count_within(&self, range: IdRange) -> u64 {
        self.within(range).map(IdRange::len).sum()
    }

    /// Whether it holds `id`.
    pub fn contains(&self, id: MessageId) -> bool {
        self.from(id).next().is_some_and(|range| range.start == id)
    }

    /// Adds a range, which may overlap what is there.
    pub fn insert(&mut self, mut range: IdRange) {
        if range.is_empty() {
            return;
        }
        while let Some((&end, &start)) =
            self.starts.range(range.start..).next().filter(|(_, start)| **start <= range.end)
        {
            self.starts.remove(&end);
            self.len -= IdRange { start, end }.len();
            range = IdRange { start: range.start.min(start), end: range.end.max(end) };
        }
        self.len += range.len();
        self.starts.insert(range.end, range.start);
    }

    /// Takes a range out, and says how many of its ids were there.
    pub fn remove(&mut self, range: IdRange) -> u64 {
        let before = self.len;
        while let Some((&end, start)) = self.starts.range_mut((Excluded(range.start), Unbounded)).next() {
            let held = IdRange { start: *start, end };
            let common = held.intersect(range);
            if common.is_empty() {
                break;
            }
            self.len -= common.len();
            if common.end < end {
                *start = common.end;
            } else {
                self.starts.remove(&end);
            }
            if held.start < common.start {
                self.starts.insert(common.start, held.start);
            }
            if range.end <= end {
                break;
            }
        }
        before - self.len
    }
}

impl Extend<IdRange> for IdSet {
    fn extend<I: IntoIterator<Item = IdRange>>(&mut self, ranges: I) {
        ranges.into_iter().for_each(|range| self.insert(range));
    }
}

impl FromIterator<IdRange> for IdSet {
    fn from_iter<I: IntoIterator<Item = IdRange>>(ranges: I) -> Self {
        let mut set = Self::default();
        set.extend(ranges);
        set
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    fn ids(ranges: impl Iterator<Item = IdRange>) -> Vec<u64> {
        ranges.flat_map(|range| range.start.0..range.end.0).collect()
    }

    proptest! {
        #[test]
        fn behaves_like_a_plain_set(steps in prop::collection::vec((any::<bool>(), 0..60u64, 0..12u64), 0..60)) {
            let (mut set, mut model) = (IdSet::default(), BTreeSet::new());
            for (insert, start, count) in steps {
                let range = IdRange::new(MessageId(start), count);
                let present: Vec<u64> = model.range(start..start + count).copied().collect();
                prop_assert_eq!(&ids(set.within(range)), &present);
                prop_assert_eq!(set.contains(range.start), model.contains(&start));
                if insert {
                    set.insert(range);
                    model.extend(start..start + count);
                } else {
                    prop_assert_eq!(set.remove(range), present.len() as u64);
                    model.retain(|id| !present.contains(id));
                }
                prop_assert_eq!(ids(set.ranges()), model.iter().copied().collect::<Vec<_>>());
                prop_assert_eq!(set.len(), model.len() as u64);
                prop_assert!(set.ranges().zip(set.ranges().skip(1)).all(|(low, high)| low.end < high.start));
            }
        }
    }
}
