use std::collections::VecDeque;

use warren_proto::{IdRange, IdSet, MessageId, QueueId};

use super::Segments;
use crate::format::index::{IndexBuilder, RunRef};
use crate::format::segment::{Place, SegmentId};
use crate::sizes::MAX_INDEX_BYTES;

/// The messages of one sub-queue and one tier.
#[derive(Debug, Default)]
pub struct Shelf {
    pub live: IdSet,
    /// In order of id, and never overlapping. Each holds at least one live message.
    pub extents: VecDeque<Extent>,
}

/// Runs of one sub-queue that are in one segment and one index.
#[derive(Clone, Debug)]
pub struct Extent {
    pub ids: IdRange,
    pub segment: SegmentId,
    pub index: Index,
}

#[derive(Clone, Debug)]
pub enum Index {
    /// The segment has no footer yet.
    Open(Box<IndexBuilder>),
    Sealed(Place),
}

impl Index {
    pub fn place(&self) -> Option<Place> {
        match self {
            Self::Open(_) => None,
            Self::Sealed(place) => Some(*place),
        }
    }
}

impl Shelf {
    /// The position of the first extent that ends after `id`.
    fn position(&self, id: MessageId) -> usize {
        self.extents.partition_point(|extent| extent.ids.end <= id)
    }

    pub fn extent(&mut self, id: MessageId) -> Option<&mut Extent> {
        let at = self.position(id);
        self.extents.get_mut(at).filter(|extent| extent.ids.contains(id))
    }

    /// Notes where a run is, unless all of it is gone already. Returns the memory that this took.
    pub fn place(&mut self, queue: QueueId, segment: SegmentId, run: RunRef, segments: &mut Segments) -> usize {
        if !self.live.intersects(run.ids) {
            return 0;
        }
        if let Some(Extent { ids, segment: last, index: Index::Open(builder) }) = self.extents.back_mut()
            && *last == segment
            && builder.bytes.len() < MAX_INDEX_BYTES
        {
            let before = builder.bytes.len();
            builder.push(run);
            ids.end = run.ids.end;
            return builder.bytes.len() - before;
        }
        let mut builder = Box::<IndexBuilder>::default();
        builder.push(run);
        let taken = size_of::<IndexBuilder>() + builder.bytes.len();
        segments.hold(segment, queue);
        self.make_room();
        self.extents.push_back(Extent { ids: run.ids, segment, index: Index::Open(builder) });
        taken
    }

    /// Takes in an extent, unless it has nothing live or another covers its place.
    pub fn adopt(&mut self, queue: QueueId, extent: Extent, segments: &mut Segments) {
        if self.live.intersects(extent.ids) && !self.covers_any(extent.ids) {
            segments.hold(extent.segment, queue);
            self.make_room();
            self.extents.insert(self.position(extent.ids.start), extent);
        }
    }

    /// Most shelves never have a second extent, and a deque would start with room for four.
    fn make_room(&mut self) {
        if self.extents.is_empty() {
            self.extents.reserve_exact(1);
        }
    }

    /// Its extents in a segment that has no footer yet. They lie together, at or near the end.
    pub fn open_extents(&mut self, segment: SegmentId) -> impl Iterator<Item = &mut Extent> {
        let newest_first = self.extents.iter_mut().rev();
        newest_first.skip_while(move |it| it.segment != segment).take_while(move |it| it.segment == segment)
    }

    pub fn covers_any(&self, ids: IdRange) -> bool {
        self.extents.get(self.position(ids.start)).is_some_and(|extent| extent.ids.start < ids.end)
    }

    /// Drops messages, with the extents that they leave empty, and says whether any was here.
    #[inline]
    pub fn remove(&mut self, ids: IdRange, segments: &mut Segments) -> bool {
        if self.live.remove(ids) == 0 {
            return false;
        }
        let mut at = self.position(ids.start);
        while let Some(extent) = self.extents.get(at).filter(|extent| extent.ids.start < ids.end) {
            if self.live.intersects(extent.ids) {
                segments.thin(extent.segment);
                at += 1;
            } else {
                segments.release(extent.segment);
                self.extents.remove(at);
            }
        }
        true
    }
}
