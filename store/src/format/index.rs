//! A segment's footer: where each queue's runs are.

use warren_proto::{IdRange, MessageId, QueueId};

use super::numbers::{Numbers, Put};
use super::segment::Place;

/// One run of one queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RunRef {
    pub ids: IdRange,
    pub place: Place,
    pub body_bytes: u32,
}

/// Lists runs, in rising order of id and of offset, each as its difference from the one before.
#[derive(Clone, Debug, Default)]
pub struct IndexBuilder {
    pub bytes: Vec<u8>,
    last_id: MessageId,
    last_offset: u32,
}

impl IndexBuilder {
    pub fn push(&mut self, run: RunRef) {
        self.bytes.put(run.ids.start.0.wrapping_sub(self.last_id.0));
        self.bytes.put(run.ids.len());
        self.bytes.put(run.place.offset.wrapping_sub(self.last_offset).into());
        self.bytes.put(run.place.size.into());
        self.bytes.put(run.body_bytes.into());
        (self.last_id, self.last_offset) = (run.ids.end, run.place.end());
    }
}

pub fn runs(index: &[u8]) -> impl Iterator<Item = RunRef> {
    let (mut numbers, mut last) = (Numbers(index), RunRef::default());
    std::iter::from_fn(move || {
        let ids = IdRange::new(MessageId(last.ids.end.0.wrapping_add(numbers.next()?)), numbers.next::<u32>()?.into());
        let place = Place { offset: last.place.end().wrapping_add(numbers.next()?), size: numbers.next()? };
        last = RunRef { ids, place, body_bytes: numbers.next()? };
        Some(last)
    })
}

/// A line of the directory: whose index is where.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Listing {
    pub queue: QueueId,
    /// From the first id of its first run to the last of its last.
    pub ids: IdRange,
    pub index: Place,
}

impl Listing {
    pub fn encode(&self, directory: &mut Vec<u8>) {
        directory.put(self.queue.0);
        directory.put_ids(self.ids);
        directory.put(self.index.offset.into());
        directory.put(self.index.size.into());
    }

    pub fn decode_all(directory: &[u8]) -> Option<Vec<Self>> {
        let (mut numbers, mut listings) = (Numbers(directory), Vec::new());
        while !numbers.0.is_empty() {
            let (queue, ids) = (QueueId(numbers.next()?), numbers.ids()?);
            listings.push(Self { queue, ids, index: Place { offset: numbers.next()?, size: numbers.next()? } });
        }
        Some(listings)
    }
}
