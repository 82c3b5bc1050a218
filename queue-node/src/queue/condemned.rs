//! A queue's dead letters, from their death until their new queues have them.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use warren_proto::parcel::{Batch, Death, DeathReason};
use warren_proto::record::{Flags, Records};
use warren_proto::{IdRange, IdSet, QueueId, Timestamp};
use warren_store::{Headroom, Store};

use super::{Mode, Queue};
use crate::context::Context;
use crate::rules::DeadLetterRoute;

/// Short runs are gathered into one batch until it has this size. The message that reaches it is the last.
const BATCH_BYTES: usize = 64 * 1024;

/// How many dead letters are brought to the front at a time.
const HASTENED_LETTERS: u64 = 64;

/// The pause before dead letters are sent again to a destination that was unavailable. It doubles each time, since
/// every attempt reads them all.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(5 * 60);

/// The counts of returns above this stand for [`CAUSES`], where a death must outlast a failover or a move.
pub(super) const MAX_RETURNS: u32 = u32::MAX - 16;
const CAUSES: [DeathReason; 4] =
    [DeathReason::Rejected, DeathReason::Expired, DeathReason::MaxLength, DeathReason::DeliveryLimit];

pub(super) fn mark_of_death(reason: DeathReason) -> u32 {
    MAX_RETURNS + 1 + CAUSES.iter().take_while(|cause| **cause != reason).count() as u32
}

pub(super) fn cause_of_death(returns: u32) -> Option<DeathReason> {
    CAUSES.get(returns.checked_sub(MAX_RETURNS + 1)? as usize).copied()
}

/// Consecutive messages that died in the same way.
#[derive(Clone, Debug)]
pub(crate) struct Letters {
    ids: IdRange,
    reason: DeathReason,
    /// Once they have been sent in vain: the queues that lack them, or none if that is not known.
    owed_to: Option<Arc<[QueueId]>>,
    is_hastened: bool,
}

/// The part of a batch of dead letters that did not get through.
#[derive(Debug, Default)]
pub(crate) struct Shortfall {
    pub positions: Vec<Range<u32>>,
    /// Where they were bound for. If this is empty, it may have been anywhere.
    pub queues: Vec<QueueId>,
}

#[derive(Debug, Default)]
pub(crate) struct Condemned {
    /// Those that wait their turn, in the order of their deaths.
    waiting: VecDeque<Letters>,
    in_flight: VecDeque<IdRange>,
    /// Those for which a destination was unavailable. They wait until `retry_at`, and hold up no others.
    bounced: VecDeque<Letters>,
    retry_at: Option<Timestamp>,
    pause: Duration,
    /// Whether some of the last batch came to rest on the disk that it left.
    stays_here: Option<bool>,
    /// The route that a policy has taken away, for those that died before that.
    last_route: Option<Box<DeadLetterRoute>>,
}

fn append(line: &mut VecDeque<Letters>, next: Letters) {
    match line.back_mut() {
        Some(last)
            if last.ids.end == next.ids.start
                && (last.reason, &last.owed_to, last.is_hastened) == (next.reason, &next.owed_to, false) =>
        {
            last.ids.end = next.ids.end;
        }
        _ => line.push_back(next),
    }
}

impl Condemned {
    pub(super) fn push(&mut self, ids: IdRange, reason: DeathReason) {
        append(&mut self.waiting, Letters { ids, reason, owed_to: None, is_hastened: false });
    }

    pub(super) fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.bounced.is_empty() && self.in_flight.is_empty()
    }

    pub(super) fn has_any_in_flight(&self) -> bool {
        !self.in_flight.is_empty()
    }

    /// Those that are not in flight, oldest first.
    pub(super) fn waiting(&self) -> impl Iterator<Item = (IdRange, DeathReason)> {
        self.bounced.iter().chain(&self.waiting).map(|letters| (letters.ids, letters.reason))
    }

    pub(super) fn ranges(&self) -> impl Iterator<Item = IdRange> {
        self.waiting().map(|(ids, _)| ids).chain(self.in_flight.iter().copied())
    }

    pub(super) fn retry_at(&self) -> Option<Timestamp> {
        self.retry_at
    }

    fn retry(&mut self) {
        self.retry_at = None;
        self.bounced.drain(..).rev().for_each(|letters| self.waiting.push_front(letters));
    }
}

impl Queue {
    /// Whether it has dead letters to send now.
    #[inline]
    pub fn is_mourning(&mut self, now: Timestamp) -> bool {
        let Some(condemned) = &mut self.condemned else { return false };
        if condemned.retry_at.is_some_and(|at| at <= now) {
            condemned.retry();
        }
        !condemned.waiting.is_empty() && matches!(self.mode, Mode::Serving | Mode::Gathering) && !self.is_weighing()
    }

    pub fn note_destination(&mut self, is_here: bool) {
        self.condemned.iter_mut().for_each(|condemned| condemned.stays_here = Some(is_here));
    }

    /// How large its next batch of dead letters may be, if it may send one.
    ///
    /// Letters that stay on this disk take more of it than they free, so while room is scarce only urgent ones go.
    /// Until a queue knows where its letters end up, it sends one to find out.
    pub fn dead_letter_allowance<S: Store>(&mut self, headroom: Headroom, cx: &mut Context<S>) -> Option<usize> {
        let Some(condemned) = &self.condemned else { return Some(BATCH_BYTES) };
        let is_ignorant = condemned.stays_here.is_none() && condemned.in_flight.is_empty();
        let is_free = headroom != Headroom::Scarce || condemned.stays_here == Some(false) || self.hasten(cx);
        if is_free { Some(BATCH_BYTES) } else { is_ignorant.then_some(1) }
    }

    /// Brings urgent dead letters to the front, and says whether there are any.
    ///
    /// Expired ones may be on their way to an ack. So may those that have died before, and they hardly grow. They came
    /// back behind the others, so they are looked for at the end.
    fn hasten<S: Store>(&mut self, cx: &mut Context<S>) -> bool {
        let Some(Condemned { waiting, .. }) = self.condemned.as_deref_mut() else { return false };
        if waiting.front().is_some_and(|first| first.is_hastened || first.reason == DeathReason::Expired) {
            return true;
        }
        let Some(last) = waiting.back_mut() else { return false };
        let is_urgent = last.reason == DeathReason::Expired
            || (cx.store.read(self.id, last.ids.start.plus(last.ids.len() - 1)))
                .is_some_and(|run| run.records.first().is_some_and(|record| record.flags.has(Flags::DEAD_LETTERED)));
        if is_urgent {
            let start = last.ids.start.plus(last.ids.len().saturating_sub(HASTENED_LETTERS));
            let hastened = Letters { ids: IdRange { start, ..last.ids }, is_hastened: true, ..last.clone() };
            last.ids.end = start;
            waiting.pop_back_if(|last| last.ids.is_empty());
            waiting.push_front(hastened);
        }
        is_urgent
    }

    /// Follows a change of rules, of which `former` was the route.
    pub(super) fn reroute_dead_letters(&mut self, former: Option<Box<DeadLetterRoute>>) {
        if self.rules.dead_letters == former {
            return;
        }
        let condemned = self.condemned.get_or_insert_default();
        (condemned.last_route, condemned.stays_here) = (former, None);
        self.retry_dead_letters();
    }

    /// Ends a pause, since a destination may have come back.
    pub fn retry_dead_letters(&mut self) {
        if let Some(condemned) = &mut self.condemned {
            condemned.pause = Duration::ZERO;
            condemned.retry();
        }
    }

    /// The next `bytes` or so of dead letters, unless there are none or the store has to load them.
    pub fn next_dead_letters<S: Store>(&mut self, bytes: usize, cx: &mut Context<S>) -> Option<(Batch, Letters)> {
        if !self.is_mourning(cx.now) {
            return None;
        }
        let condemned = self.condemned.as_mut()?;
        let route = self.rules.dead_letters.as_ref().or(condemned.last_route.as_ref())?;
        let mut letters = condemned.waiting.front()?.clone();
        let rest = &mut condemned.waiting.front_mut()?.ids;
        let mut read = |size: usize| {
            let wanted = Some(*rest).filter(|rest| !rest.is_empty() && size < bytes)?;
            let count = u32::try_from(wanted.len()).unwrap_or(u32::MAX);
            let records = cx.store.read(self.id, wanted.start)?.records.take_within(count, bytes - size);
            rest.start = wanted.start.plus(records.count().into());
            Some(records)
        };
        let mut records = read(0)?;
        if let Some(second) = read(records.size()) {
            let mut joined = [&records.bytes()[..], second.bytes()].concat();
            let mut count = records.count() + second.count();
            while let Some(more) = read(joined.len()) {
                joined.extend_from_slice(more.bytes());
                count += more.count();
            }
            records = Records::new(joined.into(), count);
        }
        letters.ids.end = rest.start;
        condemned.waiting.pop_front_if(|rest| rest.ids.is_empty());
        condemned.in_flight.push_back(letters.ids);
        let death = Death {
            reason: letters.reason,
            queue: route.queue.clone(),
            at: cx.now,
            exchange: route.exchange.clone(),
            routing_key: route.routing_key.clone(),
            only: letters.owed_to.as_deref().unwrap_or_default().to_vec(),
        };
        Some((Batch { vhost: route.vhost, records, death: Some(Box::new(death)) }, letters))
    }

    /// Drops the dead letters of a settled batch, but for its shortfall, which is tried again.
    pub fn dead_letters_settled<S: Store>(&mut self, letters: Letters, shortfall: Shortfall, cx: &mut Context<S>) {
        let Letters { ids, reason, owed_to, .. } = letters;
        // The queue may have moved away and back meanwhile.
        let Some(condemned) = self.condemned.as_mut().filter(|it| it.in_flight.front() == Some(&ids)) else { return };
        condemned.in_flight.pop_front();
        if shortfall.positions.is_empty() {
            if owed_to.is_some() && condemned.bounced.is_empty() {
                condemned.pause = Duration::ZERO;
            }
            return self.remove(ids, cx);
        }
        let at = |position: u32| ids.start.plus(position.into());
        let range = |positions: &Range<u32>| IdRange { start: at(positions.start), end: at(positions.end) };
        let bounced: IdSet = shortfall.positions.iter().map(|positions| range(positions).intersect(ids)).collect();
        let owed_to = owed_to.filter(|_| shortfall.queues.is_empty()).or_else(|| Some(shortfall.queues.into()));
        for ids in bounced.ranges() {
            append(&mut condemned.bounced, Letters { ids, reason, owed_to: owed_to.clone(), is_hastened: false });
        }
        if condemned.retry_at.is_none() {
            condemned.pause = (condemned.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
            condemned.retry_at = Some(cx.now + condemned.pause);
        }
        let mut done = IdSet::from_iter([ids]);
        bounced.ranges().for_each(|ids| _ = done.remove(ids));
        done.ranges().for_each(|ids| self.remove(ids, cx));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_marks_of_format_1_read_the_same() {
        use DeathReason::{DeliveryLimit, Expired, MaxLength, Rejected};
        let causes = [0xffff_ffef, 0xffff_fff0, 0xffff_fff1, 0xffff_fff2, 0xffff_fff3].map(cause_of_death);
        assert_eq!(causes, [None, Some(Rejected), Some(Expired), Some(MaxLength), Some(DeliveryLimit)]);
    }
}
