//! Taking in new messages.

use std::ops::Range;

use warren_proto::parcel::DeathReason;
use warren_proto::record::Records;
use warren_proto::{IdRange, MessageId};
use warren_store::{Run, Store};

use super::{Mode, Queue};
use crate::context::Context;
use crate::rules::REFUSED;

/// What [`Queue::accept_part`] has done with a span. A whole one is left to the caller, who keeps it once for all
/// queues.
pub enum Stored {
    /// It must be stored under this id.
    NotYet(MessageId),
    /// It must be stored under these, and then be given to [`Queue::condemn_refused`].
    Refused(IdRange),
    InParts {
        logged: bool,
    },
}

impl Queue {
    /// Whether batches for it have to wait.
    pub fn holds_batches(&self) -> bool {
        match self.mode {
            Mode::Arriving => true,
            // What becomes of a new message would depend on consumers that are not back yet.
            Mode::Gathering if self.rules.is_limited() || self.rules.message_ttl_ms == Some(0) => true,
            _ => self.trail.as_ref().is_some_and(|trail| trail.holds_back_publishers()),
        }
    }

    /// Takes all of a span and gives the id under which the caller must store it, or takes none of it if a limit is in
    /// the way. `doubtful` messages are delivered as `redelivered`.
    #[inline]
    pub fn accept<S: Store>(&mut self, records: &Records, doubtful: bool, cx: &mut Context<S>) -> Option<MessageId> {
        let first = records.first()?;
        let sub_queue = self.rules.sub_queue(first.priority);
        if self.overfilled || (sub_queue != self.arrivals_in && self.arrivals > 0) {
            // What came first has its effect first: a requeue trims none of these, and a waiting consumer gets the
            // earlier message and not the more urgent one. A stall is met again at the flush.
            let _ = self.run(cx);
        }
        if self.rules.is_limited() && self.admissible(records) < records.count() {
            return None;
        }
        let present = self.ready.len() + self.consumers.held();
        let ids = self.ready.push(sub_queue, records.count().into());
        let tally = self.tally();
        tally.weigh(records, first.head_size(), present);
        tally.traffic.published += ids.len();
        cx.tally.enqueued += ids.len();
        self.arrivals += ids.len();
        self.arrivals_in = sub_queue;
        self.timed |= first.ttl_ms.is_some();
        if let Some(scale) = &mut self.scale {
            scale.add(records);
        }
        if let Some(trail) = &mut self.trail {
            trail.add(ids, records.size());
        }
        if doubtful {
            self.ready.doubt(ids);
        }
        Some(ids.start)
    }

    /// Takes and stores what fits of a span that [`Queue::accept`] would not take, as if it came message by message.
    ///
    /// Adds the positions of the rest to `refused`.
    pub fn accept_part<S: Store>(
        &mut self,
        (mut position, mut records): (u32, Records),
        doubtful: bool,
        refused: &mut Vec<Range<u32>>,
        cx: &mut Context<S>,
    ) -> Stored {
        let (mut logged, whole) = (false, records.count());
        while records.first().is_some() {
            // Consumers may make room. A stall is met again at the flush.
            let _ = self.run(cx);
            let fitting = self.admissible(&records);
            let count = if fitting > 0 { fitting } else { self.inadmissible(&records) };
            let run = Run { records: records.take(count), at: cx.now };
            let positions = position..position.saturating_add(count);
            position = positions.end;
            if run.records.is_empty() {
                break;
            }
            if fitting > 0
                && let Some(first) = self.accept(&run.records, doubtful, cx)
            {
                if count == whole {
                    return Stored::NotYet(first);
                }
                logged |= cx.store.append(&run, &[(self.id, first)]);
                continue;
            }
            refused.push(positions);
            cx.tally.refusals += u64::from(count);
            if self.rules.keeps_refused() {
                let ids = self.ready.push(REFUSED, count.into());
                self.ready.pop_from_lane(ids);
                self.trail.iter_mut().for_each(|trail| trail.add(ids, run.records.size()));
                if count == whole {
                    return Stored::Refused(ids);
                }
                logged |= cx.store.append(&run, &[(self.id, ids.start)]);
                self.condemn_refused(ids, cx);
            }
        }
        Stored::InParts { logged }
    }

    pub fn condemn_refused<S: Store>(&mut self, ids: IdRange, cx: &mut Context<S>) {
        self.kill(ids, DeathReason::MaxLength, cx);
    }
}
