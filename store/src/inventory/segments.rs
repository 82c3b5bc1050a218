use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;

use warren_proto::QueueId;

use crate::format::segment::{Segment, SegmentId};

/// The segments that are in use, and how much of each is.
#[derive(Debug, Default)]
pub struct Segments {
    all: BTreeMap<SegmentId, Usage>,
    /// Some segment may have become dead since the last look.
    any_dead: bool,
}

#[derive(Debug, Default)]
pub struct Usage {
    pub salt: u32,
    /// Known once it is sealed.
    pub size: u64,
    /// The writer's job that seals it.
    pub sealed_by: Option<u64>,
    extents: u32,
    /// Every queue that has an extent in it, and some that had, so that work on a segment visits no other queue.
    holders: Vec<QueueId>,
    /// Shared with each job that reads it.
    pin: Arc<()>,
    /// Its last entry of a replicated log, while that has not been purged; otherwise zero.
    pub last_index: u64,
    /// What the last survey found.
    pub live_bytes: u64,
    /// It was begun since the store was opened, and has lost no message.
    pub is_intact: bool,
    /// It has lost messages since the last tick.
    pub thinned: bool,
    /// Ticks since it first lost a message that no survey has seen.
    pub unsurveyed_ticks: Option<u32>,
}

/// A segment that is not reused or deleted while this lives.
#[derive(Clone, Debug)]
pub struct Pinned {
    segment: Segment,
    _pin: Option<Arc<()>>,
}

impl Deref for Pinned {
    type Target = Segment;

    fn deref(&self) -> &Segment {
        &self.segment
    }
}

impl Usage {
    pub fn seal(&mut self, size: u64, job: u64) {
        (self.size, self.live_bytes, self.sealed_by, self.thinned) = (size, size, Some(job), true);
    }

    /// Has it count as full until it is surveyed again.
    pub fn forget_survey(&mut self) {
        (self.live_bytes, self.thinned) = (self.size, true);
    }

    /// Whether a checkpoint must name it.
    pub fn is_named(&self) -> bool {
        self.sealed_by.is_some() && !self.is_unused()
    }

    pub fn has_messages(&self) -> bool {
        self.extents > 0
    }

    pub fn may_have_waste(&self) -> bool {
        !self.is_intact || !self.has_messages()
    }

    pub fn is_unused(&self) -> bool {
        self.extents == 0 && self.last_index == 0
    }
}

impl Segments {
    pub fn add(&mut self, segment: Segment) -> &mut Usage {
        self.any_dead = true;
        self.all.entry(segment.id).or_insert(Usage { salt: segment.salt, ..Usage::default() })
    }

    pub fn get(&mut self, id: SegmentId) -> Option<&mut Usage> {
        self.all.get_mut(&id)
    }

    pub fn pin(&self, id: SegmentId) -> Pinned {
        let usage = self.all.get(&id);
        let segment = Segment { id, salt: usage.map_or(0, |usage| usage.salt) };
        Pinned { segment, _pin: usage.map(|usage| usage.pin.clone()) }
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (SegmentId, &Usage)> {
        self.all.iter().map(|(id, usage)| (*id, usage))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (SegmentId, &mut Usage)> {
        self.all.iter_mut().map(|(id, usage)| (*id, usage))
    }

    fn change(&mut self, id: SegmentId, change: impl FnOnce(&mut Usage)) {
        if let Some(usage) = self.all.get_mut(&id) {
            change(usage);
            self.any_dead |= usage.sealed_by.is_some() && usage.is_unused();
        }
    }

    /// An extent has been made in it.
    pub fn hold(&mut self, id: SegmentId, queue: QueueId) {
        self.change(id, |usage| {
            if usage.extents == 0 {
                usage.holders.clear();
            }
            usage.extents += 1;
            usage.holders.push(queue);
        });
    }

    /// The queues that may have extents in it, in order.
    pub fn holders(&mut self, id: SegmentId) -> Vec<QueueId> {
        let Some(Usage { holders, .. }) = self.all.get_mut(&id) else { return Vec::new() };
        holders.sort_unstable();
        holders.dedup();
        holders.shrink_to_fit();
        holders.clone()
    }

    /// One of its extents has lost messages.
    pub fn thin(&mut self, id: SegmentId) {
        self.change(id, |usage| (usage.is_intact, usage.thinned) = (false, true));
    }

    /// One of its extents has gone.
    pub fn release(&mut self, id: SegmentId) {
        self.change(id, |usage| (usage.extents, usage.is_intact, usage.thinned) = (usage.extents - 1, false, true));
    }

    /// The replicated entries up to `index` are no longer needed.
    pub fn purge(&mut self, index: u64) {
        for usage in self.all.values_mut().filter(|usage| (1..=index).contains(&usage.last_index)) {
            (usage.last_index, usage.thinned, self.any_dead) = (0, true, true);
        }
    }

    /// The size of the sealed segments that hold messages.
    pub fn backlog_bytes(&self) -> u64 {
        self.all.values().filter(|usage| usage.has_messages()).map(|usage| usage.size).sum()
    }

    /// Takes out, with their sizes, the sealed segments that nothing uses and that the writer, which has come to job
    /// `written`, has left.
    pub fn take_dead(&mut self, written: u64) -> Vec<(SegmentId, u64)> {
        if !std::mem::take(&mut self.any_dead) {
            return Vec::new();
        }
        let dead = self.all.extract_if(.., |_, usage| {
            let Some(job) = usage.sealed_by.filter(|_| usage.is_unused()) else { return false };
            let busy = job > written || Arc::strong_count(&usage.pin) > 1;
            self.any_dead |= busy;
            !busy
        });
        dead.map(|(id, usage)| (id, usage.size)).collect()
    }
}
