//! Reads messages back, and checks each before anyone sees it.

use std::io::ErrorKind;

use bytes::Bytes;
use warren_proto::record::Records;
use warren_proto::{IdSet, MessageId, QueueId};
use warren_runtime::Budget;

use crate::Run;
use crate::disk::{Access, File, Folder};
use crate::error::{Result, StoreError};
use crate::format::index::{self, RunRef};
use crate::format::segment::{FrameKind, Place, Segment};
use crate::inventory::{Index, Pinned};
use crate::sizes::{MAX_RUN_BYTES, RESIDENT_OVERHEAD_BYTES};

/// Runs that are no further apart are fetched by one read, since a call costs about as much as copying this.
const MAX_GAP_BYTES: u32 = 4096;

/// Asks for the first `size` bytes of the `wanted` messages of one extent.
#[derive(Debug)]
pub struct Load {
    pub queue: QueueId,
    pub segment: Pinned,
    /// Comes back with the result.
    pub truncations: u64,
    pub index: Index,
    pub wanted: IdSet,
    pub size: usize,
}

#[derive(Debug)]
pub struct Loaded {
    pub queue: QueueId,
    pub truncations: u64,
    /// At least one, in order, each with its first id.
    pub runs: Vec<(MessageId, Run)>,
}

pub struct SegmentReader {
    segment: Segment,
    file: File,
}

impl SegmentReader {
    pub fn open(folder: &Folder, segment: Segment) -> Result<Self> {
        let name = segment.id.file_name();
        match folder.open(&name, Access::Read) {
            Err(error) if error.is(ErrorKind::NotFound) => Err(folder.damage(&name, 0, "the file is missing").into()),
            file => Ok(Self { segment, file: file? }),
        }
    }

    /// The encoded index of an extent.
    pub fn index(&self, index: &Index) -> Result<Vec<u8>> {
        match index {
            Index::Open(builder) => Ok(builder.bytes.clone()),
            Index::Sealed(place) => {
                let frame = self.read(*place)?;
                let index = self.segment.verify(FrameKind::Index, *place, &frame);
                Ok(index.ok_or_else(|| self.damage(*place, "an index's checksum is wrong"))?.to_vec())
            }
        }
    }

    pub fn run(&self, run: RunRef) -> Result<Run> {
        self.verify(run, &self.read(run.place)?.into())
    }

    fn read(&self, place: Place) -> Result<Vec<u8>> {
        self.file.read_at(place.offset.into(), place.size as usize)
    }

    fn verify(&self, run: RunRef, frame: &Bytes) -> Result<Run> {
        let verified = self.segment.verify_run(run.place, run.ids.len() as u32, frame);
        verified.ok_or_else(|| self.damage(run.place, "the checksum of some messages is wrong"))
    }

    fn damage(&self, place: Place, what: &'static str) -> StoreError {
        self.file.damage(place.offset.into(), what).into()
    }
}

pub struct Reader {
    pub folder: Folder,
    pub budget: Budget,
}

impl Reader {
    pub fn run(&self, load: Load) -> Result<Loaded> {
        let reader = SegmentReader::open(&self.folder, *load.segment)?;
        let chosen = choose(&load, &reader.index(&load.index)?);
        let (mut runs, mut room, mut read_bytes) = (Vec::new(), load.size, 0);
        for near in chosen.chunk_by(|low, high| gap(low, high).is_some()) {
            let (offset, end) = (near[0].place.offset, near[near.len() - 1].place.end());
            let buffer = self.budget.share(reader.read(Place { offset, size: end - offset })?);
            read_bytes += buffer.len();
            for &run in near {
                let frame = buffer.slice(((run.place.offset - offset) as usize).min(buffer.len())..);
                let (Run { mut records, at }, mut next) = (reader.verify(run, &frame)?, run.ids.start);
                for ids in load.wanted.within(run.ids) {
                    if room == 0 {
                        break;
                    }
                    records.take((ids.start.0 - next.0) as u32);
                    let records = records.take_within(ids.len() as u32, room);
                    (room, next) = (room.saturating_sub(records.size() + RESIDENT_OVERHEAD_BYTES), ids.end);
                    runs.push((ids.start, Run { records, at }));
                }
            }
        }
        if runs.first().map(|(first, _)| *first) != load.wanted.first().map(|ids| ids.start) {
            return Err(reader.damage(load.index.place().unwrap_or_default(), "an index lacks a message"));
        }
        let kept_bytes = runs.iter().map(|(_, run)| run.records.size()).sum();
        if 4 * kept_bytes < 3 * read_bytes {
            self.copy_out(&mut runs, kept_bytes);
        }
        Ok(Loaded { queue: load.queue, truncations: load.truncations, runs })
    }

    fn copy_out(&self, runs: &mut [(MessageId, Run)], size: usize) {
        let mut buffer = Vec::with_capacity(size);
        runs.iter().for_each(|(_, run)| buffer.extend_from_slice(run.records.bytes()));
        let mut buffer = self.budget.share(buffer);
        for (_, Run { records, .. }) in runs {
            *records = Records::new(buffer.split_to(records.size()), records.count());
        }
    }
}

fn gap(low: &RunRef, high: &RunRef) -> Option<u32> {
    high.place.offset.checked_sub(low.place.end()).filter(|&gap| gap <= MAX_GAP_BYTES)
}

/// The runs to read: enough for the load's size, but never much more than that with the gaps between them.
fn choose(load: &Load, index: &[u8]) -> Vec<RunRef> {
    let (mut chosen, mut run_bytes, mut read_bytes) = (Vec::<RunRef>::new(), 0, 0);
    let first = load.wanted.first().unwrap_or_default().start;
    for run in index::runs(index).skip_while(|run| run.ids.end <= first).filter(|run| load.wanted.intersects(run.ids)) {
        run_bytes += run.place.size as usize + RESIDENT_OVERHEAD_BYTES;
        read_bytes += (run.place.size + chosen.last().and_then(|last| gap(last, &run)).unwrap_or(0)) as usize;
        chosen.push(run);
        if run_bytes >= load.size || read_bytes >= load.size.max(MAX_RUN_BYTES) {
            break;
        }
    }
    chosen
}
