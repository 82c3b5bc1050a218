//! Which messages are live, and where they are.
//!
//! It holds no entry for a message or a run on disk: only ranges of ids, and for each sub-queue a list of *extents*,
//! each of which names a segment and an index in its footer.

mod cache;
mod ledger;
mod segments;
mod shelf;

use std::collections::{BTreeSet, HashMap};

use bytes::Bytes;
pub use cache::{Cache, Held, Resident};
use foldhash::fast::FixedState;
pub use ledger::Ledger;
pub use segments::{Pinned, Segments, Usage};
pub use shelf::{Extent, Index, Shelf};
use warren_proto::flow::Mark;
use warren_proto::{FlowId, IdRange, MessageId, QueueId};

use crate::RangeMap;
use crate::format::entry::{Data, Layout};
use crate::format::index::{Listing, RunRef};
use crate::format::segment::SegmentId;

/// Whether a message survives a restart, and so which kind of segment it goes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tier {
    Logged,
    Transient,
}

impl Tier {
    pub const BOTH: [Self; 2] = [Self::Logged, Self::Transient];
}

#[derive(Debug, Default)]
pub struct Inventory {
    pub queues: HashMap<QueueId, Queue, FixedState>,
    pub marks: HashMap<FlowId, Mark, FixedState>,
    pub segments: Segments,
    pub ledger: Ledger,
    /// The queues that pending entries delete, with those entries' indexes.
    deletions: BTreeSet<(QueueId, u64)>,
}

#[derive(Debug, Default)]
pub struct Queue {
    pub durable: bool,
    /// In order of sub-queue.
    pub lanes: Vec<Lane>,
    /// How often its logged messages have come back.
    pub returns: RangeMap,
    pub memo: Bytes,
    /// It is in the engine's list of queues that may have runs in memory.
    pub listed: bool,
}

/// One sub-queue.
#[derive(Debug, Default)]
pub struct Lane {
    /// The id after the last that was logged.
    pub next: MessageId,
    shelves: [Shelf; 2],
    pub cache: Cache,
}

impl Lane {
    pub fn shelf(&self, tier: Tier) -> &Shelf {
        &self.shelves[tier as usize]
    }

    pub fn shelf_mut(&mut self, tier: Tier) -> &mut Shelf {
        &mut self.shelves[tier as usize]
    }

    /// Notes that these messages exist.
    pub fn add(&mut self, tier: Tier, ids: IdRange) {
        self.shelf_mut(tier).live.insert(ids);
        if tier == Tier::Logged {
            self.next = self.next.max(ids.end);
        }
    }

    /// Drops messages, and says whether any was logged.
    pub fn remove(&mut self, ids: IdRange, segments: &mut Segments, held: &mut Held) -> bool {
        let [logged, transient] = &mut self.shelves;
        transient.remove(ids, segments);
        let any_logged = logged.remove(ids, segments);
        self.cache.drop_dead(ids, |run| logged.live.intersects(run) || transient.live.intersects(run), held);
        any_logged
    }
}

impl Queue {
    fn find(&self, id: MessageId) -> Result<usize, usize> {
        self.lanes.binary_search_by_key(&id.sub_queue(), |lane| lane.next.sub_queue())
    }

    /// The sub-queue that `id` belongs to.
    #[inline]
    pub fn lane(&mut self, id: MessageId) -> Option<&mut Lane> {
        self.find(id).ok().map(|at| &mut self.lanes[at])
    }

    #[inline]
    pub fn lane_or_new(&mut self, id: MessageId) -> &mut Lane {
        let at = self.find(id).unwrap_or_else(|at| {
            self.lanes.reserve_exact(1);
            self.lanes.insert(at, Lane { next: MessageId::first_in(id.sub_queue()), ..Lane::default() });
            at
        });
        &mut self.lanes[at]
    }

    pub fn shelves(&self) -> impl Iterator<Item = &Shelf> {
        self.lanes.iter().flat_map(|lane| &lane.shelves)
    }

    /// Whether the log knows of this queue.
    pub fn has_logged(&self) -> bool {
        !self.memo.is_empty() || self.lanes.iter().any(|lane| lane.next != MessageId::first_in(lane.next.sub_queue()))
    }

    /// Forgets the indexes that were rebuilt for the segment that is being replayed.
    pub fn drop_extents(&mut self, segment: SegmentId, segments: &mut Segments) {
        for lane in &mut self.lanes {
            while lane.shelf_mut(Tier::Logged).extents.pop_back_if(|extent| extent.segment == segment).is_some() {
                segments.release(segment);
            }
        }
    }
}

impl Inventory {
    /// A queue that the log names. The log has no record of a queue's creation.
    pub fn logged_queue(&mut self, queue: QueueId) -> &mut Queue {
        self.queues.entry(queue).or_insert_with(|| Queue { durable: true, ..Queue::default() })
    }

    #[inline]
    pub fn lane(&mut self, queue: QueueId, id: MessageId) -> Option<&mut Lane> {
        self.queues.get_mut(&queue)?.lane(id)
    }

    /// Notes where a run is in an open segment. Returns the memory that this took.
    pub fn place(&mut self, queue: QueueId, tier: Tier, segment: SegmentId, run: RunRef) -> usize {
        let lane = self.queues.get_mut(&queue).and_then(|queue| queue.lane(run.ids.start));
        lane.map_or(0, |lane| lane.shelf_mut(tier).place(queue, segment, run, &mut self.segments))
    }

    /// Takes in an extent that a footer or a checkpoint lists.
    pub fn adopt(&mut self, queue: QueueId, extent: Extent) {
        if let Some(lane) = self.queues.get_mut(&queue).and_then(|queue| queue.lane(extent.ids.start)) {
            lane.shelf_mut(Tier::Logged).adopt(queue, extent, &mut self.segments);
        }
    }

    /// Drops messages, and says whether any was logged.
    #[inline]
    pub fn remove(&mut self, queue: QueueId, ids: IdRange, held: &mut Held) -> bool {
        let Some(queue) = self.queues.get_mut(&queue) else { return false };
        queue.returns.clear(ids);
        queue.lane(ids.start).is_some_and(|lane| lane.remove(ids, &mut self.segments, held))
    }

    /// Drops a queue, and says whether the log knows of it.
    pub fn delete(&mut self, queue: QueueId, held: &mut Held) -> bool {
        let Some(mut queue) = self.queues.remove(&queue) else { return false };
        for lane in &mut queue.lanes {
            lane.cache.retain(held, |_| false);
            let extents = lane.shelves.iter().flat_map(|shelf| &shelf.extents);
            extents.for_each(|extent| self.segments.release(extent.segment));
        }
        queue.has_logged()
    }

    /// Moves the indexes of `layout`'s segment out of memory, into the entry that will be its footer.
    pub fn write_footer(&mut self, tier: Tier, layout: &mut Layout) {
        let segment = layout.segment.id;
        for queue in self.segments.holders(segment) {
            let lanes = self.queues.get_mut(&queue).into_iter().flat_map(|held| &mut held.lanes);
            for extent in lanes.flat_map(|lane| lane.shelf_mut(tier).open_extents(segment)) {
                if let Index::Open(builder) = &mut extent.index {
                    let index = layout.push(Data::Index(std::mem::take(&mut builder.bytes).into()));
                    Listing { queue, ids: extent.ids, index }.encode(&mut layout.closing);
                    extent.index = Index::Sealed(index);
                }
            }
        }
    }

    /// Forgets the indexes that were rebuilt for a segment whose footer has turned up.
    pub fn drop_extents(&mut self, segment: SegmentId) {
        self.queues.values_mut().for_each(|queue| queue.drop_extents(segment, &mut self.segments));
    }

    /// Every shelf of every queue.
    pub fn shelves(&self) -> impl Iterator<Item = (QueueId, &Shelf)> {
        self.queues.iter().flat_map(|(&id, queue)| queue.shelves().map(move |shelf| (id, shelf)))
    }
}
