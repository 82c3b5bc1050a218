//! Keeps a partition's sums, and its queues in order of their last change, so that no question looks at them all.

use std::collections::BTreeSet;

use warren_observe::inquiry::{Edition, Peek};
use warren_observe::{Backlog, PeekedMessage, QueueReport};
use warren_proto::{QueueId, Timestamp};
use warren_store::Store;

use super::Partition;
use crate::context::Tally;
use crate::queue::Queue;

/// A look at a queue is answered in slices of about this size.
const PEEK_SLICE_BYTES: usize = 256 * 1024;

/// An edition's number, and a queue that last changed in it.
type Place = (u64, QueueId);

#[derive(Default)]
pub(super) struct Census {
    edition: u64,
    order: BTreeSet<Place>,
    backlog: Backlog,
}

/// What the census has of one queue.
#[derive(Default)]
pub(super) struct Record {
    edition: Option<u64>,
    changed_at: Timestamp,
    backlog: Backlog,
}

impl Census {
    /// Notes that a queue may have changed. One that is being copied here is still counted where it comes from.
    #[inline]
    pub fn note(&mut self, id: QueueId, queue: &Queue, record: &mut Record, now: Timestamp) {
        let is_counted = !queue.is_deleted() && !queue.is_arriving();
        let backlog = if is_counted { Backlog::of(&queue.report(now)) } else { Backlog::default() };
        self.backlog.replace(std::mem::replace(&mut record.backlog, backlog), backlog);
        record.changed_at = now;
        let edition = (!queue.is_deleted()).then_some(self.edition);
        if record.edition != edition {
            std::mem::replace(&mut record.edition, edition).inspect(|&old| _ = self.order.remove(&(old, id)));
            self.order.extend(edition.map(|new| (new, id)));
        }
    }
}

impl<S: Store> Partition<S> {
    /// Its messages.
    pub fn backlog(&self) -> Backlog {
        self.census.backlog
    }

    pub(crate) fn tally(&self) -> Tally {
        self.cx.tally
    }

    /// What a queue says of itself, if it is here.
    pub fn report(&self, id: QueueId) -> Option<QueueReport> {
        let entry = self.roster.entries.get(&id).filter(|entry| !entry.queue.is_deleted())?;
        Some(entry.queue.report(entry.record.changed_at))
    }

    /// Starts the edition that changes belong to from now on.
    pub(crate) fn next_edition(&mut self) -> Edition {
        self.census.edition += 1;
        Edition { run: self.identity.flow, number: self.census.edition }
    }

    /// The place from which queues have changed since an edition.
    pub(crate) fn place_of(&self, edition: Option<Edition>) -> Place {
        (edition.filter(|it| it.run == self.identity.flow).map_or(0, |it| it.number), QueueId(0))
    }

    /// The queues from a place on. One that changes meanwhile moves to the end, so a walk in slices misses none.
    pub(crate) fn changed_from(&self, place: Place) -> impl Iterator<Item = Place> {
        self.census.order.range(place..).copied()
    }

    /// Some of a queue's first messages, from the one at `first`, and whether they are the last that were asked for.
    pub fn peek(&mut self, peek: &Peek, first: u64) -> Option<(Vec<PeekedMessage>, bool)> {
        let entry =
            self.roster.entries.get(&peek.queue).filter(|it| !it.queue.is_deleted() && !it.queue.is_arriving())?;
        let (mut messages, mut bytes) = (Vec::new(), 0);
        let is_done =
            entry.queue.peek(first..peek.count.into(), peek.body_bytes as usize, &mut self.cx.store, |message| {
                bytes += message.properties.len() + message.body.len();
                messages.push(message);
                bytes < PEEK_SLICE_BYTES
            });
        Some((messages, is_done))
    }
}
