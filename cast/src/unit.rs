//! What one datagram says, unless a message is too large for one. It needs no other datagram to be understood.
//!
//! ```text
//! unit = catalog index, run*
//! run  = set, size, records
//! set  = the place of an earlier set of this unit, from 1 | 0, count, the differences between its sorted queue ids
//! ```
//!
//! Integers are LEB128. So one more receiver of a multicast adds a byte or two to a datagram.

use std::ops::Range;

use bytes::Bytes;
use prost::{decode_length_delimiter, encode_length_delimiter};
use warren_proto::record::{Record, Records};
use warren_proto::{CatalogIndex, QueueId};

/// The most that a run's size takes, if its unit is not split.
const SIZE_BYTES: usize = 3;

fn put(number: u64, out: &mut Vec<u8>) {
    // It fails only for want of room, and a vector grows.
    let _ = encode_length_delimiter(number as usize, out);
}

fn take(bytes: &mut Bytes) -> Option<u64> {
    decode_length_delimiter(bytes).ok().map(|number| number as u64)
}

/// A unit that is being filled.
#[derive(Default)]
pub(crate) struct Packer {
    bytes: Vec<u8>,
    catalog: CatalogIndex,
    messages: u16,
    /// Where each of its sets is spelt out.
    sets: Vec<Range<usize>>,
    sorted: Vec<QueueId>,
}

impl Packer {
    pub fn is_empty(&self) -> bool {
        self.messages == 0
    }

    /// Moves as many of `records` into the unit as keep it within `capacity`. An empty unit takes one in any case.
    pub fn add(&mut self, catalog: CatalogIndex, queues: &[QueueId], records: &mut Records, capacity: usize) {
        if self.is_empty() {
            self.bytes.clear();
            self.sets.clear();
            self.catalog = catalog;
            put(catalog.0, &mut self.bytes);
        } else if catalog != self.catalog {
            return;
        }
        let start = self.bytes.len();
        self.put_set(queues);
        let (room, mut rest, mut count) =
            (capacity.saturating_sub(self.bytes.len() + SIZE_BYTES), &records.bytes()[..], 0);
        while let Some((_, after)) = Record::split_first(rest)
            && (records.size() - after.len() <= room || (count == 0 && self.is_empty()))
        {
            (rest, count) = (after, count + 1);
        }
        if count == 0 {
            self.sets.pop_if(|set| set.start == start);
            return self.bytes.truncate(start);
        }
        let taken = records.take(count.into());
        put(taken.size() as u64, &mut self.bytes);
        self.bytes.extend_from_slice(taken.bytes());
        self.messages += count;
    }

    fn put_set(&mut self, queues: &[QueueId]) {
        let Self { bytes, sets, sorted, .. } = self;
        queues.clone_into(sorted);
        sorted.sort_unstable();
        let (start, mut last) = (bytes.len(), 0);
        [0, sorted.len() as u64].into_iter().for_each(|number| put(number, bytes));
        sorted.iter().for_each(|queue| put(queue.0 - std::mem::replace(&mut last, queue.0), bytes));
        match sets.iter().rposition(|set| bytes[set.clone()] == bytes[start..]) {
            Some(place) => {
                bytes.truncate(start);
                put(place as u64 + 1, bytes);
            }
            None => sets.push(start..bytes.len()),
        }
    }

    /// The unit and its number of messages. The next addition starts another.
    pub fn finish(&mut self) -> (&[u8], u16) {
        (&self.bytes, std::mem::take(&mut self.messages))
    }

    /// Lets go of the room that a large message took.
    pub fn shrink(&mut self) {
        self.bytes.clear();
        self.bytes.shrink_to(64 * 1024);
    }
}

/// The index that a unit's messages were routed as of.
pub(crate) fn catalog_of(unit: &Bytes) -> Option<CatalogIndex> {
    decode_length_delimiter(&unit[..]).ok().map(|index| CatalogIndex(index as u64))
}

/// Gives `each` the queues and the encoded records of every run, up to the first that is malformed.
pub(crate) fn unpack(mut unit: Bytes, mut each: impl FnMut(&[QueueId], Bytes)) -> Option<()> {
    let (mut queues, mut sets) = (Vec::new(), Vec::new());
    take(&mut unit)?;
    while !unit.is_empty() {
        let place = take(&mut unit)?.checked_sub(1);
        if place.is_none() {
            let (start, mut last) = (queues.len(), 0u64);
            for _ in 0..take(&mut unit)? {
                last = last.checked_add(take(&mut unit)?)?;
                queues.push(QueueId(last));
            }
            sets.push(start..queues.len());
        }
        let set = place.map_or(sets.last(), |place| sets.get(place as usize))?.clone();
        let size = take(&mut unit).map(|size| size as usize).filter(|&size| size <= unit.len())?;
        each(&queues[set], unit.split_to(size));
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn records(sizes: &[usize]) -> Records {
        let mut bytes = Vec::new();
        sizes.iter().for_each(|&size| Record { body: &vec![size as u8; size], ..Record::default() }.write(&mut bytes));
        Records::parse(bytes.into()).unwrap()
    }

    /// Packs runs as tightly as it can.
    fn pack(runs: &[(Vec<QueueId>, Records)], capacity: usize) -> Vec<(Bytes, u16)> {
        let (mut packer, mut units) = (Packer::default(), Vec::new());
        let mut finish = |packer: &mut Packer| {
            let (unit, messages) = packer.finish();
            units.push((Bytes::copy_from_slice(unit), messages));
        };
        for (queues, mut records) in runs.iter().cloned() {
            packer.add(CatalogIndex(300), &queues, &mut records, capacity);
            while !records.is_empty() {
                finish(&mut packer);
                packer.add(CatalogIndex(300), &queues, &mut records, capacity);
            }
        }
        finish(&mut packer);
        units
    }

    fn messages(queues: &[QueueId], records: &Records) -> Vec<(Vec<QueueId>, Vec<u8>)> {
        records.iter().map(|record| (queues.to_vec(), record.body.to_vec())).collect()
    }

    #[test]
    fn units_give_back_each_message_with_its_queues_and_only_a_lone_message_overflows() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut run = |_| {
                let queues = [1, 2, 900, u64::MAX].into_iter().filter(|_| random.bool()).map(QueueId).collect();
                let sizes: Vec<_> = (0..random.usize(1..9)).map(|_| [0, 16, 200, 3000][random.usize(..4)]).collect();
                (queues, records(&sizes))
            };
            let (runs, mut found) = ((0..20).map(&mut run).collect::<Vec<(Vec<_>, _)>>(), Vec::new());
            for (unit, count) in pack(&runs, 500) {
                assert!((unit.len() <= 500 || count == 1) && catalog_of(&unit) == Some(CatalogIndex(300)));
                let before = found.len();
                unpack(unit, |queues, bytes| found.extend(messages(queues, &Records::parse(bytes).unwrap()))).unwrap();
                assert_eq!(found.len() - before, usize::from(count));
            }
            assert_eq!(found, runs.iter().flat_map(|(queues, run)| messages(queues, run)).collect::<Vec<_>>());
        }
    }

    #[test]
    fn seven_more_queues_cost_seven_bytes_however_many_runs_name_them() {
        let size = |queues: u64| {
            pack(&vec![((5000..5000 + queues).map(QueueId).collect(), records(&[16])); 9], 1400)[0].0.len()
        };
        assert_eq!(size(8), size(1) + 7);
    }

    #[test]
    fn a_damaged_unit_gives_no_more_than_it_holds() {
        let (unit, _) = &pack(&[(vec![QueueId(7)], records(&[9, 9])), (vec![QueueId(7)], records(&[9]))], 500)[0];
        for (at, value) in (0..unit.len()).flat_map(|at| [0, 1, 127, 255].map(|value| (at, value))) {
            let (mut damaged, mut size) = (unit.to_vec(), 0);
            damaged[at] = value;
            unpack(damaged.into(), |_, bytes| size += bytes.len());
            assert!(size < unit.len());
        }
    }
}
