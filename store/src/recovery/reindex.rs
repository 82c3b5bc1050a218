//! Makes a damaged index again from its segment's entries, so that the messages behind it need not be given up.

use std::collections::BTreeMap;

use warren_proto::{IdRange, QueueId};

use super::inspection::noting;
use super::replay::Replay;
use super::scan::{Body, Found, Scan, run_places};
use crate::disk::Access;
use crate::error::{Damage, Result};
use crate::format::entry::Layout;
use crate::format::index::{IndexBuilder, RunRef};
use crate::format::operation::Operation;
use crate::format::segment::{SEGMENT_HEADER_BYTES, SegmentId, SegmentKind};
use crate::inventory::{Index, Tier};
use crate::work::SegmentReader;

/// The new indexes go into a second footer. An archive's runs have no operations, so its indexes cannot be made again.
pub(super) fn reindex(replay: &mut Replay, damage: &mut Vec<Damage>) -> Result<()> {
    for (id, extents) in damaged_indexes(replay, damage)? {
        let file = replay.folder.open(&id.file_name(), Access::Read)?;
        let scan = Scan::new(*replay.inventory.segments.pin(id), file).salvaging();
        let runs = runs_by_queue(&scan)?;
        for (queue, ids) in extents {
            let mut builder = Box::<IndexBuilder>::default();
            let own = runs.get(&queue).into_iter().flatten().filter(|run| !run.ids.intersect(ids).is_empty());
            own.for_each(|run| builder.push(*run));
            let lane = replay.inventory.lane(queue, ids.start);
            if let Some(extent) = lane.and_then(|lane| lane.shelf_mut(Tier::Logged).extent(ids.start)) {
                extent.index = Index::Open(builder);
            }
        }
        replay.unsealed.push(Layout::resume(scan.segment, scan.file.size()? as u32));
    }
    Ok(())
}

type Extents = Vec<(QueueId, IdRange)>;

fn damaged_indexes(replay: &Replay, damage: &mut Vec<Damage>) -> Result<BTreeMap<SegmentId, Extents>> {
    let mut damaged = BTreeMap::<_, Extents>::new();
    for (queue, shelf) in replay.inventory.shelves() {
        for extent in shelf.extents.iter().filter(|extent| extent.segment.kind == SegmentKind::Log) {
            let (segment, place) = (replay.inventory.segments.pin(extent.segment), extent.index.place());
            if let Some(reader) = noting(damage, 0, SegmentReader::open(&replay.folder, *segment))?
                && noting(damage, place.unwrap_or_default().offset, reader.index(&extent.index))?.is_none()
            {
                damaged.entry(extent.segment).or_default().push((queue, extent.ids));
            }
        }
    }
    Ok(damaged)
}

/// What the segment's whole entries append.
fn runs_by_queue(scan: &Scan) -> Result<BTreeMap<QueueId, Vec<RunRef>>> {
    let (mut runs, mut offset) = (BTreeMap::<_, Vec<_>>::new(), SEGMENT_HEADER_BYTES);
    loop {
        let Some(Found { header, body: Body::Commit(operations, _), .. }) = scan.entry(offset)? else {
            let Some(next) = scan.search(offset, |_| true)? else { return Ok(runs) };
            offset = next.offset;
            continue;
        };
        let mut places = run_places(&header, &operations);
        for operation in &operations {
            match *operation {
                Operation::Append { body_bytes, .. } => {
                    let (place, _) = places.next().unwrap_or_default();
                    for (queue, ids) in operation.appended() {
                        runs.entry(queue).or_default().push(RunRef { ids, place, body_bytes });
                    }
                }
                // It may be copied here again, under the same ids.
                Operation::Delete(queue) => _ = runs.remove(&queue),
                _ => {}
            }
        }
        offset = header.end();
    }
}
