//! Length and byte limits. Only ready messages count.

use warren_proto::parcel::DeathReason;
use warren_proto::record::Records;
use warren_proto::{IdRange, IdSet};
use warren_store::{RangeMap, Store};

use super::{Mode, Queue};
use crate::context::{Context, Stall};
use crate::rules::Overflow;

/// A full quorum queue takes messages again at this percentage of its limits.
const QUORUM_RESUME_PERCENT: u128 = 80;

/// Runs of a backlog that are counted at a go. The queue serves its clients between goes.
const RUNS_COUNTED_PER_GO: usize = 32;

/// Body sizes, for a byte limit.
#[derive(Debug, Default)]
pub(super) struct Scale {
    pub ready_bytes: u64,
    /// The sizes of held messages, so that a requeue needs no read.
    held: RangeMap,
    /// Messages that were taken back unread, and so are still counted as ready.
    unweighed: IdSet,
    /// Those of them that nobody holds.
    dead: IdSet,
    /// Ready messages that came before the limit and have not been read since, and so are missing from `ready_bytes`.
    uncounted: IdSet,
    /// Held messages of that kind.
    held_uncounted: IdSet,
}

fn body_sizes(records: &Records) -> impl Iterator<Item = u64> {
    records.iter().map(|record| record.body.len() as u64)
}

impl Scale {
    /// For a queue that has messages, and does not know their sizes.
    pub fn for_backlog(ready: IdSet, held: IdSet) -> Self {
        Self { uncounted: ready, held_uncounted: held, ..Self::default() }
    }

    /// Adds those of `ids` that are uncounted. `records` starts with them.
    #[inline]
    fn count(&mut self, ids: IdRange, records: &Records) {
        if self.uncounted.is_empty() {
            return;
        }
        let ids = ids.intersect(IdRange::new(ids.start, records.count().into()));
        let (mut sizes, mut next) = (body_sizes(records), ids.start);
        for part in self.uncounted.within(ids) {
            let skipped = IdRange { start: next, end: part.start }.len();
            self.ready_bytes += sizes.by_ref().skip(skipped as usize).take(part.len() as usize).sum::<u64>();
            next = part.end;
        }
        self.uncounted.remove(ids);
    }

    /// Notes that ready messages have been taken out unread.
    pub fn take_back(&mut self, ids: IdRange) {
        self.unweighed.insert(ids);
        for part in self.uncounted.within(ids) {
            self.unweighed.remove(part);
            self.held_uncounted.insert(part);
        }
        self.uncounted.remove(ids);
    }

    /// Notes that nobody is going to hold messages that were taken back.
    pub fn bury(&mut self, ids: IdRange) {
        self.dead.extend(self.unweighed.within(ids));
        self.held_uncounted.remove(ids);
    }

    pub fn requeue(&mut self, ids: IdRange) {
        self.uncounted.extend(self.held_uncounted.within(ids));
        self.ready_bytes += self.let_go(ids);
    }

    pub fn purge(&mut self) {
        (self.ready_bytes, self.uncounted) = (0, IdSet::default());
    }

    pub fn add(&mut self, records: &Records) {
        self.ready_bytes += body_sizes(records).sum::<u64>();
    }

    pub fn hold(&mut self, ids: IdRange, records: &Records) {
        for (offset, size) in (0..).zip(body_sizes(records)) {
            self.held.set(IdRange::new(ids.start.plus(offset), 1), size as u32);
        }
    }

    /// Forgets held messages, and gives their size.
    pub fn let_go(&mut self, ids: IdRange) -> u64 {
        let size = self.held.sum(ids);
        self.held.clear(ids);
        self.unweighed.remove(ids);
        self.held_uncounted.remove(ids);
        size
    }

    /// `None` while some are uncounted.
    pub fn ready_and_held_bytes(&self) -> Option<u64> {
        let held = self.held.iter().map(|(ids, size)| ids.len() * u64::from(size));
        (self.uncounted.is_empty() && self.held_uncounted.is_empty()).then(|| self.ready_bytes + held.sum::<u64>())
    }
}

impl Queue {
    /// Takes messages from the head. `records` starts with them.
    #[inline]
    pub(super) fn pop(&mut self, ids: IdRange, records: &Records) {
        self.ready.pop(ids);
        if let Some(scale) = &mut self.scale {
            scale.count(ids, records);
            let size = body_sizes(records).take(ids.len() as usize).sum();
            scale.ready_bytes = if self.ready.is_empty() { 0 } else { scale.ready_bytes.saturating_sub(size) };
        }
    }

    /// Whether it has yet to read messages to know how full it is. Nothing may remove them meanwhile.
    #[inline]
    pub fn is_weighing(&self) -> bool {
        self.scale.as_ref().is_some_and(|scale| !scale.unweighed.is_empty())
    }

    #[inline]
    pub(super) fn weigh<S: Store>(&mut self, cx: &mut Context<S>) -> Result<(), Stall> {
        while let Some(scale) = &mut self.scale
            && let Some(ids) = scale.unweighed.first()
        {
            let records = cx.read(self.id, ids.start)?.records.take(u32::try_from(ids.len()).unwrap_or(u32::MAX));
            let ids = IdRange::new(ids.start, records.count().into());
            scale.unweighed.remove(ids);
            scale.ready_bytes = scale.ready_bytes.saturating_sub(body_sizes(&records).sum());
            scale.hold(ids, &records);
            scale.dead.within(ids).for_each(|dead| scale.held.clear(dead));
            scale.dead.remove(ids);
        }
        Ok(())
    }

    /// Reads some of the messages that were there before the byte limit. Until all have been, the queue takes itself for
    /// smaller than it is, so it never drops or refuses too much.
    #[inline]
    pub(super) fn count_backlog<S: Store>(&mut self, cx: &mut Context<S>) -> Result<(), Stall> {
        let Some(scale) = self.scale.as_mut().filter(|_| self.mode == Mode::Serving) else { return Ok(()) };
        // Whatever is counted may call for a trim, and so for another run.
        let mut progress = Ok(());
        for _ in 0..RUNS_COUNTED_PER_GO {
            let Some(ids) = scale.uncounted.first() else { break };
            let Some(run) = cx.store.read(self.id, ids.start) else { return progress.and(Err(Stall::Loading)) };
            scale.count(ids, &run.records);
            progress = Err(Stall::Yielded);
        }
        progress
    }

    /// The number and the size of the ready messages.
    pub(super) fn load(&self) -> (u64, u64) {
        (self.ready.len(), self.scale.as_ref().map_or(0, |scale| scale.ready_bytes))
    }

    pub(super) fn is_over(&self, (length, bytes): (u64, u64)) -> bool {
        self.rules.max_length.is_some_and(|max| length > max) || self.rules.max_bytes.is_some_and(|max| bytes > max)
    }

    /// How many of `records` it would take if none left meanwhile.
    pub(super) fn admissible(&self, records: &Records) -> u32 {
        let (length, mut bytes) = self.load();
        if self.rules.overflow == Overflow::DropHead {
            return records.count();
        } else if self.full || self.is_over((length, bytes)) {
            return 0;
        }
        let mut fitting = self.rules.max_length.map_or(u64::MAX, |max| max - length).min(records.count().into()) as u32;
        if let Some(max) = self.rules.max_bytes {
            let fits = |size: &u64| {
                bytes += size;
                bytes <= max
            };
            fitting = body_sizes(records).take(fitting as usize).take_while(fits).count() as u32;
        }
        // A quorum queue also takes the message that puts it over.
        records.count().min(fitting.saturating_add(self.rules.is_quorum().into()))
    }

    /// How many of `records` it refuses before one fits, given that the first does not.
    pub(super) fn inadmissible(&self, records: &Records) -> u32 {
        let (length, bytes) = self.load();
        if self.full || self.is_over((length + 1, bytes)) {
            return records.count();
        }
        body_sizes(records).take_while(|size| self.is_over((length, bytes + size))).count() as u32
    }

    pub(super) fn review_fullness(&mut self) {
        if self.rules.overflow == Overflow::DropHead || !self.rules.is_quorum() {
            return;
        }
        let (length, bytes) = self.load();
        let is_low = |amount: u64, max: Option<u64>| {
            max.is_none_or(|max| u128::from(amount) * 100 <= u128::from(max) * QUORUM_RESUME_PERCENT)
        };
        let low = is_low(length, self.rules.max_length) && is_low(bytes, self.rules.max_bytes);
        self.full = self.is_over((length, bytes)) || (self.full && !low);
    }

    /// Drops from the head until the queue is within its limits.
    pub(super) fn trim<S: Store>(&mut self, cx: &mut Context<S>) -> Result<(), Stall> {
        self.overfilled = true;
        while self.rules.overflow == Overflow::DropHead
            && self.is_over(self.load())
            && let Some(head) = self.ready.head()
        {
            let (records, surplus) = if let Some(scale) = &mut self.scale {
                let records = cx.read(self.id, head.start)?.records;
                scale.count(head, &records);
                let (mut length, mut bytes) = self.load();
                let is_surplus = |size: &u64| {
                    let over = self.is_over((length, bytes));
                    (length, bytes) = (length - 1, bytes.saturating_sub(*size));
                    over
                };
                let surplus = body_sizes(&records).take(head.len() as usize).take_while(is_surplus).count();
                (records, surplus as u64)
            } else {
                cx.step()?;
                let length = self.ready.len();
                (Records::default(), length - self.rules.max_length.unwrap_or(length))
            };
            let ids = IdRange::new(head.start, surplus.min(head.len()));
            self.pop(ids, &records);
            self.kill(ids, DeathReason::MaxLength, cx);
        }
        self.overfilled = false;
        Ok(())
    }
}
