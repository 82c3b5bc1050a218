//! Gives space back: measures what segments still hold, copies the survivors of sparse ones, and deletes files.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::ErrorKind;
use std::sync::Mutex;
use std::time::Instant;

use warren_proto::{IdRange, IdSet, MessageId, QueueId};

use super::{Done, Hurry, SegmentFile, SegmentReader};
use crate::Run;
use crate::disk::{Access, Folder};
use crate::error::{Result, StoreError};
use crate::format::entry::{Data, EntryKind, Layout, Position};
use crate::format::index::{self, IndexBuilder, Listing, RunRef};
use crate::format::segment::{Place, RUN_PREFIX_BYTES, Segment, SegmentId, SegmentKind};
use crate::inventory::{Index, Pinned};

/// After reading this much it rests for as long as it worked, and it syncs after writing this much.
/// So it takes at most half of a core or of the disk, and the log's own sync never waits behind much.
const STINT_BYTES: u32 = 2 * 1024 * 1024;

/// What a small run adds to an index at most, and an extent to a footer. With less, an archive would seem to have waste.
const INDEXED_RUN_BYTES: u64 = 12;
const LISTING_BYTES: u64 = 24;

#[derive(Debug)]
pub enum Reclaim {
    Survey(Vec<Victim>),
    Compact(Vec<Victim>, Segment, Room),
    Delete(Vec<SegmentId>),
}

/// The space that a compaction's output is expected to take, and what has to be left beside that.
#[derive(Clone, Copy, Debug)]
pub struct Room {
    pub bytes: u64,
    pub spare_bytes: u64,
}

/// A sealed segment, and what was live in it when the job was made.
#[derive(Debug)]
pub struct Victim {
    pub segment: Pinned,
    pub extents: Vec<LiveExtent>,
}

#[derive(Debug)]
pub struct LiveExtent {
    pub queue: QueueId,
    pub ids: IdRange,
    pub index: Place,
    pub live: IdSet,
}

#[derive(Debug)]
pub struct Compacted {
    pub output: Segment,
    /// The output's size, and where each extent went. `None` if the work was given up.
    pub moves: Option<(u64, Vec<Listing>)>,
}

/// The extents, by their position in a [`Victim`], that hold some records, with the id of the first in each.
type Holders = Vec<(usize, MessageId)>;

pub struct Compactor {
    pub folder: Folder,
    pub hurry: Hurry,
}

impl Compactor {
    pub fn run(&self, job: Reclaim, report: &mut dyn FnMut(Done)) -> Result<()> {
        match job {
            Reclaim::Survey(victims) => {
                let survey = |victim: &Victim| Ok((victim.segment.id, self.survey(victim)?));
                if let Some(found) = unless_given_up(victims.iter().map(survey).collect())? {
                    report(Done::Surveyed(found));
                }
            }
            Reclaim::Compact(victims, output, room) => {
                let moves = unless_given_up(self.take(room, output).and_then(|()| self.compact(&victims, output)))?;
                if moves.is_none() {
                    self.folder.remove(&output.id.file_name())?;
                }
                report(Done::Space(self.folder.space()?.free_bytes));
                report(Done::Compacted(Compacted { output, moves }));
            }
            Reclaim::Delete(segments) => {
                segments.iter().try_for_each(|id| self.folder.remove(&id.file_name()))?;
                report(Done::Space(self.folder.space()?.free_bytes));
            }
        }
        Ok(())
    }

    /// The size that a segment would have after compaction.
    fn survey(&self, victim: &Victim) -> Result<u64> {
        let mut bytes = LISTING_BYTES * victim.extents.len() as u64;
        let mut count = |size: usize, holders: usize| bytes += size as u64 + INDEXED_RUN_BYTES * holders as u64;
        self.walk(victim, |reader, stint, run, holders| {
            let whole = |&(extent, first): &(usize, MessageId)| {
                victim.extents[extent].live.count_within(IdRange::new(first, run.ids.len())) == run.ids.len()
            };
            if holders.iter().any(whole) {
                count(run.place.size as usize, holders.len());
                return Ok(());
            }
            stint.read_bytes += run.place.size;
            for (piece, holders) in survivors(victim, reader.run(run)?, holders) {
                count(RUN_PREFIX_BYTES as usize + piece.records.size(), holders.len());
            }
            Ok(())
        })?;
        Ok(bytes)
    }

    /// Takes the output's space before it is written, so that partitions which compact at once do not count on the same.
    fn take(&self, room: Room, output: Segment) -> Result<()> {
        static TAKING: Mutex<()> = Mutex::new(());
        let file = self.folder.open(&output.id.file_name(), Access::Write)?;
        let _turn = TAKING.lock();
        if self.folder.space()?.free_bytes < room.bytes + room.spare_bytes {
            return Err(self.gives_up(output.id, ErrorKind::StorageFull));
        }
        // A file system that cannot do this is only written to.
        file.allocate(room.bytes).or_else(|error| if error.is_disk_full() { Err(error) } else { Ok(()) })
    }

    fn gives_up(&self, segment: SegmentId, why: ErrorKind) -> StoreError {
        StoreError::Io { action: "compact", path: self.folder.0.path(&segment.file_name()), source: why.into() }
    }

    fn compact(&self, victims: &[Victim], output: Segment) -> Result<(u64, Vec<Listing>)> {
        let once = &mut |write: &dyn Fn() -> Result<()>| write();
        let durable = output.id.kind == SegmentKind::Archive;
        let (mut file, mut layout) = (SegmentFile::create(&self.folder, output, None, once)?, Layout::new(output));
        let mut indexes = Vec::new();
        for victim in victims {
            let base = indexes.len();
            indexes.extend(victim.extents.iter().map(|extent| (extent, IndexBuilder::default())));
            self.walk(victim, |reader, stint, run, holders| {
                stint.read_bytes += run.place.size;
                for (piece, holders) in survivors(victim, reader.run(run)?, holders) {
                    let (count, body_bytes) = (piece.records.count().into(), piece.body_bytes());
                    let place = layout.push(Data::Run(piece));
                    for (extent, first) in holders {
                        indexes[base + extent].1.push(RunRef { ids: IdRange::new(first, count), place, body_bytes });
                    }
                }
                // Survivors keep their whole runs in memory until they are written.
                if stint.is_over() && layout.gathered_bytes() > 0 {
                    file.append(&layout.finish(EntryKind::Commit, Position::default()), once)?;
                }
                if durable && file.unsynced_bytes() > STINT_BYTES { file.sync(once) } else { Ok(()) }
            })?;
            file.append(&layout.finish(EntryKind::Commit, Position::default()), once)?;
        }
        let list = |(extent, builder): (&LiveExtent, IndexBuilder)| {
            let index = layout.push(Data::Index(builder.bytes.into()));
            let listing = Listing { queue: extent.queue, ids: extent.ids, index };
            listing.encode(&mut layout.closing);
            listing
        };
        let listings = indexes.into_iter().map(list).collect();
        file.append(&layout.finish(EntryKind::Seal, Position::default()), once)?;
        file.cut(once)?;
        if durable {
            file.sync(once).and_then(|()| self.folder.sync())?;
        }
        Ok((layout.size(), listings))
    }

    /// Visits each run that has something live, once, in the order of the file.
    fn walk(
        &self,
        victim: &Victim,
        mut visit: impl FnMut(&SegmentReader, &mut Stint, RunRef, &Holders) -> Result<()>,
    ) -> Result<()> {
        let reader = SegmentReader::open(&self.folder, *victim.segment)?;
        let read = |extent: &LiveExtent| reader.index(&Index::Sealed(extent.index));
        let indexes = victim.extents.iter().map(read).collect::<Result<Vec<_>>>()?;
        let live_runs = indexes.iter().zip(&victim.extents);
        let live_runs =
            live_runs.map(|(bytes, extent)| index::runs(bytes).filter(|run| extent.live.intersects(run.ids)));
        let mut lists: Vec<_> = live_runs.map(Iterator::peekable).collect();
        let heads =
            lists.iter_mut().enumerate().filter_map(|(at, list)| Some(Reverse((list.peek()?.place.offset, at))));
        let mut heads: BinaryHeap<_> = heads.collect();

        let (mut holders, mut stint) = (Holders::new(), Stint::start());
        while let Some(Reverse((offset, extent))) = heads.pop() {
            let Some(run) = lists[extent].next() else { continue };
            heads.extend(lists[extent].peek().map(|next| Reverse((next.place.offset, extent))));
            holders.push((extent, run.ids.start));
            if heads.peek().is_some_and(|Reverse((next, _))| *next == offset) {
                continue;
            }
            visit(&reader, &mut stint, run, &holders)?;
            holders.clear();
            if stint.is_over() {
                if self.hurry.is_set() {
                    return Err(self.gives_up(victim.segment.id, ErrorKind::Interrupted));
                }
                self.folder.0.rest(stint.started.elapsed());
                stint = Stint::start();
            }
        }
        Ok(())
    }
}

struct Stint {
    started: Instant,
    read_bytes: u32,
}

impl Stint {
    fn start() -> Self {
        Self { started: Instant::now(), read_bytes: 0 }
    }

    fn is_over(&self) -> bool {
        self.read_bytes >= STINT_BYTES
    }
}

/// Closing, or a full disk, ends a job and nothing more.
fn unless_given_up<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.is_disk_full() || error.is(ErrorKind::Interrupted) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Cuts a run wherever the set of queues that still hold it changes, so that a fan-out's body stays shared.
fn survivors(victim: &Victim, Run { mut records, at }: Run, holders: &Holders) -> Vec<(Run, Holders)> {
    let live = |extent: usize| &victim.extents[extent].live;
    let mut cuts = Vec::new();
    for &(extent, first) in holders {
        let ranges = live(extent).within(IdRange::new(first, records.count().into()));
        cuts.extend(ranges.flat_map(|ids| [ids.start.0 - first.0, ids.end.0 - first.0]));
    }
    cuts.sort_unstable();
    cuts.dedup();
    let mut from = 0;
    let piece = |to: u64| {
        let from = std::mem::replace(&mut from, to);
        let records = records.take((to - from) as u32);
        let moved = holders.iter().map(|&(extent, first)| (extent, first.plus(from)));
        let holders: Holders = moved.filter(|&(extent, id)| live(extent).contains(id)).collect();
        (!records.is_empty() && !holders.is_empty()).then_some((Run { records, at }, holders))
    };
    cuts.into_iter().filter_map(piece).collect()
}
