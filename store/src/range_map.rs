//! A number for each message, kept by range.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use warren_proto::{IdRange, MessageId};

/// Maps every id to a number, zero unless it was set. Neighbours that agree share an entry.
#[derive(Debug, Default)]
pub struct RangeMap {
    /// The start and the number of each range, by its end.
    entries: BTreeMap<MessageId, (MessageId, u32)>,
}

impl RangeMap {
    /// The number of the first of `ids`, and the ids from there that are known to share it.
    #[inline]
    pub fn first(&self, ids: IdRange) -> (IdRange, u32) {
        if self.entries.is_empty() {
            return (ids, 0);
        }
        let (end, number) = match self.entry_from(ids.start) {
            Some((range, number)) if range.start <= ids.start => (range.end, number),
            Some((range, _)) => (range.start, 0),
            None => (ids.end, 0),
        };
        (IdRange { start: ids.start, end: end.min(ids.end) }, number)
    }

    /// The ranges whose number is not zero, in order.
    pub fn iter(&self) -> impl Iterator<Item = (IdRange, u32)> {
        self.entries.iter().map(|(&end, &(start, number))| (IdRange { start, end }, number))
    }

    /// The sum of the numbers of `ids`.
    pub fn sum(&self, mut ids: IdRange) -> u64 {
        let mut sum = 0;
        while !ids.is_empty() {
            let (part, number) = self.first(ids);
            sum += part.len() * u64::from(number);
            ids.start = part.end;
        }
        sum
    }

    /// Gives all of `ids` this number.
    pub fn set(&mut self, mut ids: IdRange, number: u32) {
        self.clear(ids);
        if number == 0 || ids.is_empty() {
            return;
        }
        if let Some(&(start, _)) = self.entries.get(&ids.start).filter(|(_, before)| *before == number) {
            self.entries.remove(&ids.start);
            ids.start = start;
        }
        self.entries.insert(ids.end, (ids.start, number));
    }

    /// Gives all of `ids` zero.
    #[inline]
    pub fn clear(&mut self, ids: IdRange) {
        while !self.entries.is_empty()
            && let Some((range, number)) = self.entry_from(ids.start)
            && !range.intersect(ids).is_empty()
        {
            self.entries.remove(&range.end);
            if range.start < ids.start {
                self.entries.insert(ids.start, (range.start, number));
            }
            if ids.end < range.end {
                self.entries.insert(range.end, (ids.end, number));
            }
        }
    }

    /// The entry that holds `id`, or else the next.
    fn entry_from(&self, id: MessageId) -> Option<(IdRange, u32)> {
        let (&end, &(start, number)) = self.entries.range((Excluded(id), Unbounded)).next()?;
        Some((IdRange { start, end }, number))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn behaves_like_an_array(steps in prop::collection::vec((0..40usize, 1..10usize, 0..4u32), 0..40)) {
            let (mut map, mut model) = (RangeMap::default(), [0; 50]);
            for (start, count, number) in steps {
                let ids = IdRange::new(MessageId(start as u64), count as u64);
                let numbers = &mut model[start..start + count];
                let (part, first) = map.first(ids);
                prop_assert!(!part.is_empty() && numbers[..part.len() as usize].iter().all(|n| *n == first));
                prop_assert_eq!(map.sum(ids), u64::from(numbers.iter().sum::<u32>()));
                numbers.fill(number);
                map.set(ids, number);
                prop_assert!(map.iter().all(|(_, number)| number > 0));
            }
        }
    }
}
