//! The messages that wait for a consumer, and the order in which they leave.

use std::collections::VecDeque;

use warren_proto::{IdRange, IdSet, MessageId};
use warren_store::QueueContents;

use crate::rules::{HIGH, NORMAL};

/// A quorum queue sends this many high-priority messages before it considers a normal one.
const HIGH_TURNS: u64 = 2;

/// How many alternations between its two priorities a quorum queue remembers, at 16 bytes each. Beyond that a normal
/// message counts as older than it is, and gets its turn a little early.
const MAX_ALTERNATIONS: usize = 1024;

#[derive(Debug, Default)]
pub(super) struct Ready {
    /// The sub-queues that have been used, highest first.
    lanes: Vec<Lane>,
    len: u64,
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
struct QuorumOrder {
    /// Requeued messages, which go first.
    returned: VecDeque<IdRange>,
    /// Messages taken from the lanes, modulo one more than [`HIGH_TURNS`].
    turn: u64,
    /// A normal message, and the first high-priority id that came after it.
    alternations: VecDeque<(MessageId, MessageId)>,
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
            self.lane(undelivered.sub_queue()).undelivered = undelivered;
        }
        for ids in contents.live.ranges() {
            self.lane(ids.start.sub_queue()).older.insert(ids);
        }
        self.len = contents.live.len();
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

    /// Takes out everything.
    pub fn clear(&mut self) -> Vec<IdRange> {
        let mut all = self.quorum.as_mut().map_or_else(Vec::new, |order| std::mem::take(&mut **order).returned.into());
        for lane in &mut self.lanes {
            all.extend(std::mem::take(&mut lane.older).ranges());
            all.extend(lane.head());
            lane.fresh.start = lane.fresh.end;
        }
        (self.len, self.doubtful) = (0, IdSet::default());
        all
    }

    #[inline]
    fn lane(&mut self, sub_queue: u8) -> &mut Lane {
        let place = self.lanes.binary_search_by(|lane| sub_queue.cmp(&lane.sub_queue())).unwrap_or_else(|place| {
            let first = MessageId::first_in(sub_queue);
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
