//! The messages that wait for a consumer, and the order in which they leave.

use std::collections::VecDeque;

use warren_proto::{IdRange, IdSet, MessageId, Timestamp};
use warren_store::QueueContents;

use crate::rules::{HIGH, NORMAL};

/// A quorum queue sends this many high-priority messages before it considers a normal one.
const HIGH_TURNS: u64 = 2;

/// How many alternations between its two priorities a quorum queue remembers, at 16 bytes each. Beyond that a normal
/// message counts as older than it is, and gets its turn a little early.
const MAX_ALTERNATIONS: usize = 1024;

/// After a restart, numbers go on from the time in milliseconds, with this many bits to spare. The earlier run would
/// have had to give out 16 million a second to get there.
const NUMBER_BITS_PER_MS: u32 = 14;
const TIME_BITS: u32 = 42;

#[derive(Debug, Default)]
pub(super) struct Ready {
    /// The sub-queues that have been used, highest first.
    lanes: Vec<Lane>,
    len: u64,
    /// The number of a new sub-queue's first message.
    first_number: u64,
    /// Messages that an earlier run of the partition may have delivered before it lost them.
    doubtful: IdSet,
    quorum: Option<Box<QuorumOrder>>,
}

#[derive(Debug)]
struct Lane {
    /// Requeued and recovered messages. They are all below `fresh`.
    older: IdSet,
    /// The newest messages, which have no gaps. Its end is the next id to give out.
    fresh: IdRange,
    /// No message from here on has been delivered.
    undelivered: MessageId,
}

#[derive(Debug, Default)]
pub(super) struct QuorumOrder {
    /// Requeued messages, which go first.
    pub returned: VecDeque<IdRange>,
    /// Messages taken from the lanes, modulo one more than [`HIGH_TURNS`].
    pub turn: u64,
    /// A normal message, and the first high-priority id that came after it.
    pub alternations: VecDeque<(MessageId, MessageId)>,
}

impl Lane {
    fn sub_queue(&self) -> u8 {
        self.fresh.end.sub_queue()
    }

    #[inline]
    fn head(&self) -> Option<IdRange> {
        if self.older.is_empty() { Some(self.fresh).filter(|ids| !ids.is_empty()) } else { self.older.first() }
    }
}

impl Ready {
    pub fn new(quorum: bool) -> Self {
        Self { quorum: quorum.then(Box::default), ..Self::default() }
    }

    pub fn recover(&mut self, contents: &QueueContents) {
        for &next in &contents.next {
            let lane = self.lane(next.sub_queue());
            (lane.fresh, lane.undelivered) = (IdRange::new(next, 0), next);
        }
        for &undelivered in &contents.undelivered {
            self.set_undelivered(undelivered);
        }
        for ids in contents.live.ranges() {
            self.lane(ids.start.sub_queue()).older.insert(ids);
        }
        self.len = contents.live.len();
    }

    pub fn set_undelivered(&mut self, first: MessageId) {
        self.lane(first.sub_queue()).undelivered = first;
    }

    /// Gives out no id below `next` in its sub-queue, which has had no new message yet.
    pub fn skip_to(&mut self, next: MessageId) {
        let lane = self.lane(next.sub_queue());
        lane.fresh = IdRange::new(lane.fresh.end.max(next), 0);
    }

    /// The same for every sub-queue, with a number that depends on the time.
    pub fn start_numbers_at(&mut self, now: Timestamp) {
        self.first_number = (now.0 % (1 << TIME_BITS)) << NUMBER_BITS_PER_MS;
        for sub_queue in self.lanes.iter().map(Lane::sub_queue).collect::<Vec<_>>() {
            self.skip_to(MessageId::first_in(sub_queue).plus(self.first_number));
        }
    }

    /// For each sub-queue, the next id to give out.
    pub fn next_ids(&self) -> impl Iterator<Item = MessageId> {
        self.lanes.iter().map(|lane| lane.fresh.end)
    }

    pub fn quorum_order(&self) -> Option<&QuorumOrder> {
        self.quorum.as_deref()
    }

    /// Takes up the order that another partition had, after [`Ready::recover`].
    pub fn restore_quorum_order(
        &mut self,
        returned: impl Iterator<Item = IdRange>,
        alternations: impl Iterator<Item = (MessageId, MessageId)>,
        turn: u64,
    ) {
        let Some(order) = &mut self.quorum else { return };
        (order.alternations, order.turn) = (alternations.collect(), turn);
        for ids in returned {
            self.take_back(IdSet::from_iter([ids]), |_| false).ranges().for_each(|ids| self.requeue(ids));
        }
    }

    /// Takes out those of `wanted` that are here and may have been delivered. `has_returned` says whether any of a
    /// range can be among a quorum queue's requeued messages, which take a search.
    pub fn take_back(&mut self, mut wanted: IdSet, has_returned: impl Fn(IdRange) -> bool) -> IdSet {
        let mut taken = IdSet::default();
        for lane in &mut self.lanes {
            for ids in wanted.ranges().flat_map(|ids| lane.older.within(ids)).collect::<Vec<_>>() {
                lane.older.remove(ids);
                lane.undelivered = lane.undelivered.max(ids.end);
                wanted.remove(ids);
                taken.insert(ids);
            }
        }
        if let Some(order) = self.quorum.as_mut().filter(|_| wanted.ranges().any(has_returned)) {
            for mut rest in std::mem::take(&mut order.returned) {
                for ids in wanted.within(rest) {
                    order.returned.extend(Some(IdRange { end: ids.start, ..rest }).filter(|kept| !kept.is_empty()));
                    taken.insert(ids);
                    rest.start = ids.end;
                }
                order.returned.extend(Some(rest).filter(|kept| !kept.is_empty()));
            }
        }
        self.len -= taken.len();
        taken
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Adds new messages, and gives them their ids.
    #[inline]
    pub fn push(&mut self, sub_queue: u8, count: u64) -> IdRange {
        let lane = self.lane(sub_queue);
        let ids = IdRange::new(lane.fresh.end, count);
        lane.fresh.end = ids.end;
        self.len += count;
        if let (NORMAL, Some(order), [high, _]) = (sub_queue, &mut self.quorum, &self.lanes[..])
            && high.head().is_some()
            && order.alternations.len() < MAX_ALTERNATIONS
            && order.alternations.back().is_none_or(|(_, after)| *after != high.fresh.end)
        {
            order.alternations.push_back((ids.start, high.fresh.end));
        }
        ids
    }

    /// Has new messages delivered as `redelivered`.
    pub fn doubt(&mut self, ids: IdRange) {
        self.doubtful.insert(ids);
    }

    /// Puts back messages that were delivered.
    pub fn requeue(&mut self, ids: IdRange) {
        self.len += ids.len();
        let Some(order) = &mut self.quorum else { return self.lane(ids.start.sub_queue()).older.insert(ids) };
        match order.returned.back_mut() {
            Some(last) if last.end == ids.start => last.end = ids.end,
            _ => order.returned.push_back(ids),
        }
    }

    /// Messages that leave next, one after the other.
    #[inline]
    pub fn head(&self) -> Option<IdRange> {
        if let Some(order) = &self.quorum {
            if let Some(&ids) = order.returned.front() {
                return Some(ids);
            }
            if let [high, normal] = &self.lanes[..]
                && let (Some(high), Some(normal)) = (high.head(), normal.head())
            {
                return Some(order.choose(high, normal));
            }
        }
        self.lanes.iter().find_map(Lane::head)
    }

    /// Whether the first of `ids` may have been delivered before, and the ids from there of which the same is true.
    #[inline]
    pub fn redelivered(&mut self, ids: IdRange) -> (IdRange, bool) {
        let undelivered = self.lane(ids.start.sub_queue()).undelivered;
        let (end, redelivered) = if ids.start < undelivered {
            (undelivered, true)
        } else if self.doubtful.is_empty() {
            (ids.end, false)
        } else {
            match self.doubtful.within(ids).next() {
                Some(doubtful) if doubtful.start == ids.start => (doubtful.end, true),
                Some(doubtful) => (doubtful.start, false),
                None => (ids.end, false),
            }
        };
        (IdRange { start: ids.start, end: end.min(ids.end) }, redelivered)
    }

    /// Takes out `ids`, which are the start of [`Ready::head`].
    #[inline]
    pub fn pop(&mut self, ids: IdRange) {
        if let Some(order) = &mut self.quorum
            && order.pop(ids)
        {
            self.len -= ids.len();
            return;
        }
        self.pop_from_lane(ids);
    }

    /// Takes out `ids`, which are the first of their sub-queue.
    #[inline]
    pub fn pop_from_lane(&mut self, ids: IdRange) {
        self.len -= ids.len();
        if !self.doubtful.is_empty() {
            self.doubtful.remove(ids);
        }
        let lane = self.lane(ids.start.sub_queue());
        lane.undelivered = lane.undelivered.max(ids.end);
        if lane.older.is_empty() {
            lane.fresh.start = ids.end;
        } else {
            lane.older.remove(ids);
        }
    }

    /// For each sub-queue, the id from which no message can have been delivered.
    pub fn undelivered(&self) -> impl Iterator<Item = MessageId> + '_ {
        self.lanes.iter().map(|lane| {
            let rest = IdRange { start: lane.undelivered, end: lane.fresh.end };
            self.doubtful.within(rest).last().map_or(rest.start, |doubtful| doubtful.end)
        })
    }

    /// For each sub-queue whose newest message has not been delivered, the id from which none has.
    #[inline]
    pub fn backlogs(&self) -> impl Iterator<Item = MessageId> {
        self.lanes.iter().filter(|lane| lane.undelivered < lane.fresh.end).map(|lane| lane.undelivered)
    }

    pub fn ranges(&self) -> impl Iterator<Item = IdRange> {
        let returned = self.quorum.iter().flat_map(|order| order.returned.iter().copied());
        let lanes = self.lanes.iter().flat_map(|lane| lane.older.ranges().chain([lane.fresh]));
        returned.chain(lanes).filter(|ids| !ids.is_empty())
    }

    /// A copy that has at least the `count` messages that leave next, and little else.
    pub fn preview(&self, count: u64) -> Self {
        let most = usize::try_from(count).unwrap_or(usize::MAX);
        let lane = |lane: &Lane| Lane { older: lane.older.ranges().take(most).collect(), ..*lane };
        let order = |order: &QuorumOrder| QuorumOrder {
            returned: order.returned.iter().take(most).copied().collect(),
            turn: order.turn,
            alternations: order.alternations.clone(),
        };
        let (lanes, quorum) = (self.lanes.iter().map(lane).collect(), self.quorum_order().map(order).map(Box::new));
        Self { lanes, quorum, doubtful: self.doubtful.clone(), ..*self }
    }

    /// Takes out everything.
    pub fn clear(&mut self) -> Vec<IdRange> {
        let all = self.ranges().collect();
        self.quorum.iter_mut().for_each(|order| **order = QuorumOrder::default());
        for lane in &mut self.lanes {
            lane.older = IdSet::default();
            lane.fresh.start = lane.fresh.end;
        }
        (self.len, self.doubtful) = (0, IdSet::default());
        all
    }

    #[inline]
    fn lane(&mut self, sub_queue: u8) -> &mut Lane {
        let place = self.lanes.binary_search_by(|lane| sub_queue.cmp(&lane.sub_queue())).unwrap_or_else(|place| {
            let first = MessageId::first_in(sub_queue).plus(self.first_number);
            self.lanes.reserve_exact(1);
            self.lanes
                .insert(place, Lane { older: IdSet::default(), fresh: IdRange::new(first, 0), undelivered: first });
            place
        });
        &mut self.lanes[place]
    }
}

impl QuorumOrder {
    /// Two high-priority messages go, and then the older of the two heads.
    fn choose(&self, high: IdRange, normal: IdRange) -> IdRange {
        if self.turn < HIGH_TURNS {
            return IdRange::new(high.start, high.len().min(HIGH_TURNS - self.turn));
        }
        let known = self.alternations.iter().take_while(|(first, _)| *first <= normal.start).last();
        let high_is_older = known.is_some_and(|(_, after)| high.start < *after);
        IdRange::new(if high_is_older { high.start } else { normal.start }, 1)
    }

    /// Notes that `ids` have left, and says whether they were returned ones.
    fn pop(&mut self, ids: IdRange) -> bool {
        if let Some(first) = self.returned.front_mut() {
            first.start = ids.end;
            self.returned.pop_front_if(|rest| rest.is_empty());
            return true;
        }
        self.turn = (self.turn + ids.len()) % (HIGH_TURNS + 1);
        while ids.start.sub_queue() != HIGH && self.alternations.get(1).is_some_and(|(first, _)| *first <= ids.end) {
            self.alternations.pop_front();
        }
        false
    }
}
