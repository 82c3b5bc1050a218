use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use crate::{IdRange, MessageId};

/// A set of message ids, in memory proportional to its gaps and not to its size.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct IdSet {
    /// The highest range. It is usually the only one, and then the set touches no tree.
    last: Option<IdRange>,
    /// The start of each other range, by its end, so that taking from the front changes no key. Ranges never touch.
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

    /// How many ranges it holds.
    pub fn range_count(&self) -> usize {
        self.starts.len() + usize::from(self.last.is_some())
    }

    /// The lowest range.
    #[inline]
    pub fn first(&self) -> Option<IdRange> {
        self.starts.first_key_value().map(|(&end, &start)| IdRange { start, end }).or(self.last)
    }

    /// Every range, in order.
    pub fn ranges(&self) -> impl DoubleEndedIterator<Item = IdRange> + '_ {
        self.starts.iter().map(|(&end, &start)| IdRange { start, end }).chain(self.last)
    }

    /// The ranges from `id` upwards, with the first cut so that it starts no lower.
    #[inline]
    pub fn from(&self, id: MessageId) -> impl Iterator<Item = IdRange> + '_ {
        let lower = self.last.filter(|last| id < last.start).map(|_| self.starts.range((Excluded(id), Unbounded)));
        let lower = lower.into_iter().flatten().map(|(&end, &start)| IdRange { start, end });
        let ranges = lower.chain(self.last.filter(|last| id < last.end));
        ranges.map(move |range| IdRange { start: range.start.max(id), ..range })
    }

    /// Whether any id of `range` is in the set.
    #[inline]
    pub fn intersects(&self, range: IdRange) -> bool {
        self.within(range).next().is_some()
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
    #[inline]
    pub fn insert(&mut self, range: IdRange) {
        match &mut self.last {
            _ if range.is_empty() => {}
            Some(last) if last.end == range.start => {
                last.end = range.end;
                self.len += range.len();
            }
            None => (self.last, self.len) = (Some(range), range.len()),
            Some(_) => self.in_tree(|set| set.insert_in_tree(range)),
        }
    }

    /// Takes a range out, and says how many of its ids were there.
    #[inline]
    pub fn remove(&mut self, range: IdRange) -> u64 {
        let before = self.len;
        match &mut self.last {
            None => {}
            Some(last) if self.starts.is_empty() && range.start <= last.start => {
                last.start = last.intersect(range).end;
                self.len = last.len();
                self.last.take_if(|last| last.is_empty());
            }
            Some(last) if range.end <= last.start => self.remove_in_tree(range),
            Some(_) => self.in_tree(|set| set.remove_in_tree(range)),
        }
        before - self.len
    }

    /// Runs `change` with every range in the tree.
    fn in_tree(&mut self, change: impl FnOnce(&mut Self)) {
        self.starts.extend(self.last.map(|last| (last.end, last.start)));
        change(self);
        self.last = self.starts.pop_last().map(|(end, start)| IdRange { start, end });
    }

    fn insert_in_tree(&mut self, mut range: IdRange) {
        while let Some((&end, &start)) = self.starts.range(range.start..).next().filter(|(_, low)| **low <= range.end) {
            self.starts.remove(&end);
            self.len -= IdRange { start, end }.len();
            range = IdRange { start: range.start.min(start), end: range.end.max(end) };
        }
        self.len += range.len();
        self.starts.insert(range.end, range.start);
    }

    fn remove_in_tree(&mut self, range: IdRange) {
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
