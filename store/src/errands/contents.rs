use std::collections::BTreeMap;

use warren_proto::{IdSet, MessageId, QueueId};

use crate::disk::Folder;
use crate::error::Result;
use crate::format::index;
use crate::inventory::{Extent, Inventory, Pinned, Queue, Tier};
use crate::work::SegmentReader;
use crate::{Contents, QueueContents};

/// Tells queue logic what a store holds. It reads only to weigh queues: their indexes, and runs that are partly gone.
pub struct ContentsErrand {
    folder: Folder,
    contents: Contents,
    /// The extents of the queues to weigh.
    extents: BTreeMap<QueueId, Vec<(Pinned, Extent)>>,
}

impl ContentsErrand {
    pub(crate) fn new(
        folder: &Folder,
        inventory: &Inventory,
        undelivered: &[(QueueId, MessageId)],
        weigh: &dyn Fn(QueueId) -> bool,
    ) -> Self {
        let undelivered: BTreeMap<_, _> =
            undelivered.iter().map(|&(queue, id)| ((queue, id.sub_queue()), id)).collect();
        let mut extents = BTreeMap::new();
        let describe = |(&id, queue): (&QueueId, &Queue)| {
            let shelves = || queue.lanes.iter().map(|lane| lane.shelf(Tier::Logged));
            if weigh(id) {
                let pin = |extent: &Extent| (inventory.segments.pin(extent.segment), extent.clone());
                extents.insert(id, shelves().flat_map(|shelf| &shelf.extents).map(pin).collect());
            }
            let next: Vec<_> = queue.lanes.iter().map(|lane| lane.next).collect();
            let first_undelivered =
                |next: &MessageId| *undelivered.get(&(id, next.sub_queue())).unwrap_or(next).min(next);
            QueueContents {
                queue: id,
                live: shelves().flat_map(|shelf| shelf.live.ranges()).collect(),
                undelivered: next.iter().map(first_undelivered).collect(),
                next,
                returns: queue.returns.iter().collect(),
                body_bytes: None,
                memo: queue.memo.clone(),
            }
        };
        let mut queues: Vec<_> = inventory.queues.iter().map(describe).collect();
        let mut marks: Vec<_> = inventory.marks.iter().map(|(flow, mark)| (*flow, mark.clone())).collect();
        queues.sort_unstable_by_key(|contents| contents.queue);
        marks.sort_unstable_by_key(|(flow, _)| *flow);
        Self { folder: folder.clone(), contents: Contents { queues, marks }, extents }
    }

    /// Runs it. It blocks.
    pub fn run(mut self) -> Result<Contents> {
        for queue in &mut self.contents.queues {
            let weigh = |(segment, extent): &(Pinned, Extent)| body_bytes(&self.folder, segment, extent, &queue.live);
            let extents = self.extents.get(&queue.queue);
            queue.body_bytes = extents.map(|extents| extents.iter().map(weigh).sum()).transpose()?;
        }
        Ok(self.contents)
    }
}

fn body_bytes(folder: &Folder, segment: &Pinned, extent: &Extent, live: &IdSet) -> Result<u64> {
    let (reader, mut total) = (SegmentReader::open(folder, **segment)?, 0);
    for run in index::runs(&reader.index(&extent.index)?) {
        total += match live.count_within(run.ids.intersect(extent.ids)) {
            0 => 0,
            count if count == run.ids.len() => run.body_bytes.into(),
            _ => {
                let records = reader.run(run)?.records;
                let kept = records.iter().zip(run.ids.start.0..).filter(|(_, id)| live.contains(MessageId(*id)));
                kept.map(|(record, _)| record.body.len() as u64).sum()
            }
        };
    }
    Ok(total)
}
