//! Tells queue logic what was recovered.

use std::collections::BTreeMap;

use warren_proto::{MessageId, QueueId};

use super::replay::Replay;
use crate::error::Result;
use crate::format::index;
use crate::inventory::{Queue, Shelf, Tier};
use crate::work::SegmentReader;
use crate::{Contents, QueueContents};

pub fn of(replay: &Replay, weigh: &dyn Fn(QueueId) -> bool) -> Result<Contents> {
    let undelivered: BTreeMap<_, _> =
        replay.undelivered.iter().map(|&(queue, id)| ((queue, id.sub_queue()), id)).collect();
    let describe = |(&id, queue): (&QueueId, &Queue)| {
        let shelves = || queue.lanes.iter().map(|lane| lane.shelf(Tier::Logged));
        let next: Vec<_> = queue.lanes.iter().map(|lane| lane.next).collect();
        let first_undelivered = |next: &MessageId| *undelivered.get(&(id, next.sub_queue())).unwrap_or(next).min(next);
        Ok(QueueContents {
            queue: id,
            live: shelves().flat_map(|shelf| shelf.live.ranges()).collect(),
            undelivered: next.iter().map(first_undelivered).collect(),
            next,
            returns: queue.returns.iter().collect(),
            body_bytes: weigh(id).then(|| shelves().map(|shelf| body_bytes(replay, shelf)).sum()).transpose()?,
        })
    };
    let mut queues = replay.inventory.queues.iter().map(describe).collect::<Result<Vec<_>>>()?;
    let mut marks: Vec<_> = replay.inventory.marks.iter().map(|(flow, mark)| (*flow, mark.clone())).collect();
    queues.sort_unstable_by_key(|contents| contents.queue);
    marks.sort_unstable_by_key(|(flow, _)| *flow);
    Ok(Contents { queues, marks })
}

/// Reads indexes, and only those runs that are partly gone.
fn body_bytes(replay: &Replay, shelf: &Shelf) -> Result<u64> {
    let mut total = 0;
    for extent in &shelf.extents {
        let reader = SegmentReader::open(&replay.folder, replay.inventory.segments.segment(extent.segment))?;
        for run in index::runs(&reader.index(&extent.index)?) {
            total += match shelf.live.count_within(run.ids) {
                0 => 0,
                count if count == run.ids.len() => run.body_bytes.into(),
                _ => {
                    let records = reader.run(run)?.records;
                    let live =
                        records.iter().zip(run.ids.start.0..).filter(|(_, id)| shelf.live.contains(MessageId(*id)));
                    live.map(|(record, _)| record.body.len() as u64).sum()
                }
            };
        }
    }
    Ok(total)
}
