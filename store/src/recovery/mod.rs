//! Opens a folder: reads the checkpoint, replays the log after it, trims a torn tail and starts a fresh segment.
//!
//! Each step leaves a folder that the same steps can open, so the power may fail here too.

mod inspection;
mod reindex;
mod replay;
mod scan;

use fastrand::Rng;
pub use inspection::{Inspection, Loss};
use replay::{Replay, Unreadable};
pub use scan::{Body, Found, Scan};
use warren_proto::QueueId;

use crate::disk::{Access, Folder};
use crate::error::Result;
use crate::format::checkpoint::{self, CHECKPOINT_FILES, Head};
use crate::format::entry::EntryKind;
use crate::format::segment::{Segment, SegmentId, SegmentKind};
use crate::inventory::{Inventory, Tier};
use crate::sizes::Sizes;
use crate::work::{BALLAST_FILE, Keeper, SegmentFile};
use crate::{Contents, ContentsErrand};

/// A folder that is ready to be written to.
pub struct Recovered {
    pub inventory: Inventory,
    pub head: Head,
    /// The fresh log segment, and its file.
    pub log: Segment,
    pub file: SegmentFile,
    pub keeper: Keeper,
    pub sizes: Sizes,
    /// The highest number that an archive has had.
    pub last_number: u32,
}

pub fn recover(folder: &Folder, rng: &mut Rng, weigh: &dyn Fn(QueueId) -> bool) -> Result<(Recovered, Contents)> {
    let mut replay = Replay::run(folder, Unreadable::Fails)?;
    if let Some(damage) = replay.damage.drain(..).next() {
        return Err(damage.into());
    }
    if let Some(damage) = &replay.spare_checkpoint_damage {
        tracing::warn!("{damage}; its twin is whole, so nothing is lost");
    }
    let contents = ContentsErrand::new(folder, &replay.inventory, &replay.undelivered, weigh).run()?;
    Ok((finish(replay, rng)?, contents))
}

/// Whether a file of a partition holds nothing that outlasts a restart.
pub fn is_scratch(name: &str) -> bool {
    name == BALLAST_FILE || SegmentId::from_file_name(name).is_some_and(|id| id.kind == SegmentKind::Spill)
}

/// Makes what was replayed the folder's durable state.
fn finish(replay: Replay, rng: &mut Rng) -> Result<Recovered> {
    let Replay { folder, files, mut inventory, head, position, older_checkpoint, unsealed, next_segment, .. } = replay;
    // These go first, since the disk may be full. No checkpoint has named the output of a compaction that was cut short.
    let archives = files.keys().filter_map(|name| SegmentId::from_file_name(name));
    let is_cut_short = |id: &SegmentId| id.kind == SegmentKind::Archive && inventory.segments.get(*id).is_none();
    archives.filter(is_cut_short).try_for_each(|id| folder.remove(&id.file_name()))?;
    files.keys().filter(|name| is_scratch(name)).try_for_each(|name| folder.remove(name))?;
    for layout in &unsealed {
        folder.open(&layout.segment.id.file_name(), Access::Write)?.truncate(layout.size())?;
    }

    let once = &mut |write: &dyn Fn() -> Result<()>| write();
    let log = Segment { id: SegmentId::log(next_segment), salt: rng.u32(..) };
    let file = SegmentFile::create(&folder, log, None, once)?;
    for mut layout in unsealed {
        let mut file = SegmentFile::resume(&folder, layout.segment, layout.size() as u32)?;
        inventory.write_footer(Tier::Logged, &mut layout);
        file.append(&layout.finish(EntryKind::Seal, position), once)?;
        file.sync(once)?;
        inventory.segments.add(layout.segment).seal(layout.size(), 0);
    }

    let head = Head { generation: head.generation + 1, position, open_segment: next_segment, open_size: 0 };
    let mut keeper = Keeper { folder: folder.clone(), older: older_checkpoint };
    keeper.checkpoint(&checkpoint::encode(head, &inventory))?;
    if !CHECKPOINT_FILES.iter().all(|name| files.contains_key(*name)) {
        folder.sync()?;
    }

    inventory.segments.take_dead(0);
    inventory.segments.add(log);
    let mut last_number = 0;
    for id in files.keys().filter_map(|name| SegmentId::from_file_name(name)) {
        if inventory.segments.get(id).is_none() {
            folder.remove(&id.file_name())?;
        }
        last_number = last_number.max(if id.kind == SegmentKind::Log { 0 } else { id.number });
    }
    let sizes = Sizes::for_disk(folder.space()?.total_bytes);
    Ok(Recovered { inventory, head, log, file, keeper, sizes, last_number })
}
