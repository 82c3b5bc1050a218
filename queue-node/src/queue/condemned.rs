//! A queue's dead letters, from their death until their new queues have them.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use warren_proto::parcel::{Batch, Death, DeathReason};
use warren_proto::record::Records;
use warren_proto::{IdRange, IdSet, Timestamp};
use warren_store::Store;

use super::Queue;
use crate::context::Context;

/// Short runs are gathered into one batch until it has this size. The message that reaches it is the last.
const BATCH_BYTES: usize = 64 * 1024;

/// The pause after a destination was unavailable. It doubles each time, since every attempt gives the destinations
/// that are available another copy.
const FIRST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(10 * 60);

#[derive(Debug, Default)]
pub(crate) struct Condemned {
    /// Those that wait their turn, in the order of their deaths.
    waiting: VecDeque<(IdRange, DeathReason)>,
    batches_in_flight: u32,
    /// Those that came back because a destination was unavailable. Nothing is sent until `retry_at`.
    bounced: Vec<(IdRange, DeathReason)>,
    retry_at: Option<Timestamp>,
    pause: Duration,
}

impl Condemned {
    pub(super) fn push(&mut self, ids: IdRange, reason: DeathReason) {
        match self.waiting.back_mut() {
            Some((last, same)) if last.end == ids.start && *same == reason => last.end = ids.end,
            _ => self.waiting.push_back((ids, reason)),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.bounced.is_empty() && self.batches_in_flight == 0
    }

    pub(super) fn retry_at(&self) -> Option<Timestamp> {
        self.retry_at
    }

    /// Whether there is something to send now.
    pub fn is_due(&mut self, now: Timestamp) -> bool {
        if self.retry_at.is_some_and(|at| at <= now) {
            self.resume();
        }
        self.retry_at.is_none() && !self.waiting.is_empty()
    }

    /// Ends a pause.
    pub fn resume(&mut self) {
        self.retry_at = None;
        self.bounced.drain(..).rev().for_each(|letters| self.waiting.push_front(letters));
    }
}

impl Queue {
    /// The next batch of dead letters with their ids, unless there are none or the store has to load them.
    pub fn next_dead_letters<S: Store>(&mut self, cx: &mut Context<S>) -> Option<(Batch, IdRange)> {
        let (condemned, route) = (self.condemned.as_mut()?, self.rules.dead_letters.as_ref()?);
        if !condemned.is_due(cx.now) {
            return None;
        }
        let (rest, reason) = condemned.waiting.front_mut()?;
        let (first, reason) = (rest.start, *reason);
        let mut read = |size: usize| {
            let wanted = Some(*rest).filter(|rest| !rest.is_empty() && size < BATCH_BYTES)?;
            let count = u32::try_from(wanted.len()).unwrap_or(u32::MAX);
            let records = cx.store.read(self.id, wanted.start)?.records.take_within(count, BATCH_BYTES - size);
            rest.start = wanted.start.plus(records.count().into());
            Some(records)
        };
        let mut records = read(0)?;
        if let Some(second) = read(records.size()) {
            let mut bytes = [&records.bytes()[..], second.bytes()].concat();
            let mut count = records.count() + second.count();
            while let Some(more) = read(bytes.len()) {
                bytes.extend_from_slice(more.bytes());
                count += more.count();
            }
            records = Records::new(bytes.into(), count);
        }
        condemned.waiting.pop_front_if(|(rest, _)| rest.is_empty());
        condemned.batches_in_flight += 1;
        let (queue, exchange, routing_key) = (route.queue.clone(), route.exchange.clone(), route.routing_key.clone());
        let death = Some(Box::new(Death { reason, queue, at: cx.now, exchange, routing_key, only: Vec::new() }));
        let ids = IdRange::new(first, records.count().into());
        Some((Batch { vhost: route.vhost, records, death }, ids))
    }

    /// Drops the dead letters of a settled batch, but for those at the `bounced` positions, which are tried again.
    pub fn dead_letters_settled<S: Store>(
        &mut self,
        (ids, reason): (IdRange, DeathReason),
        bounced: &[Range<u32>],
        cx: &mut Context<S>,
    ) {
        let Some(condemned) = &mut self.condemned else { return };
        condemned.batches_in_flight -= 1;
        if bounced.is_empty() {
            condemned.pause = Duration::ZERO;
            return cx.store.remove(self.id, ids);
        }
        let at = |position: u32| ids.start.plus(position.into());
        let bounced: IdSet =
            bounced.iter().map(|range| IdRange { start: at(range.start), end: at(range.end) }.intersect(ids)).collect();
        let mut next = ids.start;
        for again in bounced.ranges().chain([IdRange::new(ids.end, 0)]) {
            if next < again.start {
                cx.store.remove(self.id, IdRange { start: next, end: again.start });
            }
            next = again.end;
        }
        condemned.bounced.extend(bounced.ranges().map(|again| (again, reason)));
        if condemned.retry_at.is_none() {
            condemned.pause = (condemned.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
            condemned.retry_at = Some(cx.now + condemned.pause);
        }
    }
}
