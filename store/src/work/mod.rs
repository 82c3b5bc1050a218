//! Disk work, which never runs on a shard. Each kind has a worker of its own, so that none waits for another.

mod compactor;
mod keeper;
mod pool;
mod reader;
mod segment_file;
mod stepper;
mod threads;
mod writer;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll};

pub use compactor::{Compacted, LiveExtent, Reclaim, Room, Victim};
pub use keeper::{BALLAST_FILE, Chore, Keeper};
pub use reader::{Load, Loaded, SegmentReader};
pub use segment_file::SegmentFile;
pub use stepper::Stepper;
pub use threads::Threads;
use warren_runtime::StageCounts;
pub use writer::{Step, Write, Writer};

use crate::StoreError;
use crate::format::segment::SegmentId;

#[derive(Debug)]
pub enum Job {
    Write(Write),
    Load(Load),
    Keep(Chore),
    Reclaim(Reclaim),
}

/// What a worker reports.
#[derive(Debug)]
pub enum Done {
    /// The writer has come to job `written`, which took `bytes`; the log is synced up to job `synced`.
    Written {
        written: u64,
        synced: u64,
        bytes: u64,
    },
    Loaded(Loaded),
    /// Whether the checkpoint is durable. If not, the disk was full.
    Checkpointed(bool),
    /// The live bytes of each segment.
    Surveyed(Vec<(SegmentId, u64)>),
    Compacted(Compacted),
    /// The disk's free bytes.
    Space(u64),
    /// A write found no space, and the ballast was given up for it.
    Full,
    /// The disk has let the ballast be taken.
    Ballasted,
    /// A second has passed.
    Tick,
    Failed(StoreError),
}

/// Whatever runs jobs.
pub trait Workers: Send {
    fn submit(&mut self, job: Job);
    /// The next report, or `None` once every worker has ended.
    fn poll_done(&mut self, cx: &mut Context<'_>) -> Poll<Option<Done>>;
    /// Tells the writer that something waits for all that it has been given.
    fn prod(&mut self) {}
    /// Tells long jobs to give up, since the store is closing.
    fn hurry(&mut self);
    /// Lets the workers end, once they have done what they were given.
    fn finish(&mut self);
    /// What the writer has done, if it is timed.
    fn read_meter(&self) -> StageCounts {
        StageCounts::default()
    }
}

/// Set when the store is closing.
#[derive(Clone, Debug, Default)]
pub struct Hurry(Arc<AtomicBool>);

impl Hurry {
    pub fn set(&self) {
        self.0.store(true, Relaxed);
    }

    pub fn is_set(&self) -> bool {
        self.0.load(Relaxed)
    }
}

/// The workers of one partition, ready to be run.
pub struct Crew {
    pub writer: Writer,
    pub reader: reader::Reader,
    pub keeper: Keeper,
    pub compactor: compactor::Compactor,
    pub hurry: Hurry,
}

impl Crew {
    pub fn new(writer: Writer, keeper: Keeper, budget: warren_runtime::Budget) -> Self {
        let (folder, hurry) = (writer.folder.clone(), writer.hurry.clone());
        let compactor = compactor::Compactor { folder: folder.clone(), hurry: hurry.clone() };
        Self { writer, reader: reader::Reader { folder, budget }, keeper, compactor, hurry }
    }
}
