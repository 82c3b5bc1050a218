//! Gives disk space back. A dead segment is recycled or deleted, and a sparse one has its survivors rewritten,
//! both only once a durable checkpoint has stopped naming it.

use super::LogStore;
use super::victims::MAX_VICTIMS;
use crate::Claim;
use crate::format::checkpoint::{self, Head};
use crate::format::segment::{SegmentId, SegmentKind};
use crate::inventory::{Index, Tier, Usage};
use crate::work::{Chore, Compacted, Job, Reclaim};

/// Dead log segments that are kept for reuse, since overwriting a file syncs faster than growing one.
const MAX_SPARES: usize = 24;
/// A spare that has not been needed for this many seconds is deleted.
const SPARE_TICKS: u32 = 20;
/// The log grows by at least this many times a checkpoint's size before the next, which bounds their cost.
const CHECKPOINT_SPACING: u64 = 16;
/// A log that has grown at all gets a checkpoint after this many seconds.
const CHECKPOINT_TICKS: u32 = 5;
/// Both waits are a second longer for each so many bytes of the last checkpoint, unless the disk is low. Making one
/// takes the shard about a millisecond for each.
const CHECKPOINT_BYTES_PER_TICK: u64 = 256 * 1024;
/// A segment is surveyed when it stops losing messages, or after it has gone on doing so for this many seconds.
const SURVEY_TICKS: u32 = 10;

/// A segment that nothing uses, and its size.
type Dead = (SegmentId, u64);

#[derive(Debug, Default)]
pub struct Upkeep {
    pub free_bytes: u64,
    pub closing: bool,
    /// A write has found no space since the ballast was last taken.
    pub was_refused: bool,
    low: bool,
    has_ballast: bool,
    /// The last checkpoint that was started, its size, and the log's growth and the tick at that time.
    head: Head,
    head_bytes: u64,
    head_logged_bytes: u64,
    head_tick: u32,
    /// The tick at which the open segments were last looked at.
    reviewed_tick: u32,
    /// Dead segments that the last checkpoint may name.
    retired: Vec<Dead>,
    /// Those that the checkpoint under way, if there is one, sets free.
    freeing: Option<Vec<Dead>>,
    /// With the tick at which each became one.
    spares: Vec<(Dead, u32)>,
    /// Segments that are due for a survey.
    unsurveyed: Vec<SegmentId>,
    reclaiming: bool,
    /// The segments of the last compaction.
    compacting: Vec<SegmentId>,
}

impl Upkeep {
    pub fn new(head: Head, free_bytes: u64) -> Self {
        Self { head, free_bytes, head_tick: 1, ..Self::default() }
    }

    pub fn take_spare(&mut self) -> Option<Dead> {
        self.spares.pop().map(|(id, _)| id)
    }

    /// The size of both checkpoint files.
    pub fn checkpoints_bytes(&self) -> u64 {
        2 * self.head_bytes
    }

    pub fn is_checkpointing(&self) -> bool {
        self.freeing.is_some()
    }
}

impl LogStore {
    /// Whether workers wait for space, or are about to. They free none meanwhile, so it has to come from waste.
    pub(super) fn is_pressed(&self) -> bool {
        let is_quota = self.upkeep.was_refused && self.upkeep.free_bytes == 0;
        self.is_down_to(self.sizes.floor(Claim::Consumer).free_bytes) && !is_quota
    }

    /// To be called between commits.
    pub(super) fn give_back_space(&mut self) {
        if std::mem::replace(&mut self.upkeep.reviewed_tick, self.tick) != self.tick && self.is_pressed() {
            Tier::BOTH.into_iter().for_each(|tier| self.roll_if_wasteful(tier));
        }
        let mut dead = self.inventory.segments.take_dead(self.journal.written);
        self.upkeep.retired.extend(dead.extract_if(.., |(id, _)| id.kind != SegmentKind::Spill));
        self.delete_files(dead);

        let (upkeep, journal) = (&self.upkeep, &self.journal);
        let pressing = !upkeep.retired.is_empty() || journal.log.segment.id.number != upkeep.head.open_segment;
        let spaced = journal.logged_bytes - upkeep.head_logged_bytes >= CHECKPOINT_SPACING * upkeep.head_bytes;
        let rest = if upkeep.low { 0 } else { upkeep.head_bytes / CHECKPOINT_BYTES_PER_TICK };
        let ticks = (self.tick - upkeep.head_tick).saturating_sub(rest as u32);
        let due = (pressing && (spaced || ticks > 0))
            || (!upkeep.retired.is_empty() && self.is_pressed())
            || (ticks >= CHECKPOINT_TICKS && journal.logged_bytes != upkeep.head_logged_bytes);
        if due && !upkeep.is_checkpointing() {
            self.start_checkpoint();
        }
    }

    pub(super) fn next_head(&self) -> Head {
        let (generation, log) = (self.upkeep.head.generation + 1, &self.journal.log);
        Head {
            generation,
            position: self.journal.position,
            open_segment: log.segment.id.number,
            open_size: log.size() as u32,
        }
    }

    pub(super) fn start_checkpoint(&mut self) {
        if self.failure.is_some() {
            return;
        }
        let (head, upkeep, journal) = (self.next_head(), &mut self.upkeep, &self.journal);
        upkeep.head = head;
        let bytes = checkpoint::encode(upkeep.head, &self.inventory);
        (upkeep.head_bytes, upkeep.head_logged_bytes, upkeep.head_tick) =
            (bytes.len() as u64, journal.logged_bytes, self.tick);
        upkeep.freeing = Some(std::mem::take(&mut upkeep.retired));
        self.sync();
        self.after_writes(Job::Keep(Chore::Checkpoint(bytes)));
    }

    pub(super) fn checkpointed(&mut self, durable: bool) {
        let mut freed = self.upkeep.freeing.take().unwrap_or_default();
        if !durable {
            return self.upkeep.retired.append(&mut freed);
        }
        let spares =
            freed.extract_if(.., |(id, _)| id.kind == SegmentKind::Log).take(MAX_SPARES - self.upkeep.spares.len());
        self.upkeep.spares.extend(spares.map(|id| (id, self.tick)));
        self.delete_files(freed);
        self.trim_spares();
        if self.is_pressed() {
            self.reclaim();
        }
    }

    fn trim_spares(&mut self) {
        let tight =
            self.upkeep.closing || self.upkeep.free_bytes < self.sizes.reserve_bytes + 2 * self.sizes.segment_bytes;
        let unwanted = self.upkeep.spares.extract_if(.., |(_, since)| tight || self.tick - *since >= SPARE_TICKS);
        let unwanted = unwanted.map(|(id, _)| id).collect();
        self.delete_files(unwanted);
    }

    fn delete_files(&mut self, segments: Vec<Dead>) {
        if !segments.is_empty() {
            self.workers.submit(Job::Reclaim(Reclaim::Delete(segments.into_iter().map(|(id, _)| id).collect())));
        }
    }

    pub(super) fn measured(&mut self, free_bytes: u64) {
        let (upkeep, reserve, ballast) = (&mut self.upkeep, self.sizes.reserve_bytes, self.sizes.ballast_bytes());
        let is_plenty = free_bytes > reserve + ballast;
        // A quota does not show as a lack of free space, so plenty is believed only once the ballast is back.
        let free_bytes = if is_plenty && upkeep.was_refused { 0 } else { free_bytes };
        upkeep.free_bytes = free_bytes;
        if !upkeep.low && free_bytes <= reserve {
            tracing::warn!(
                "the disk has only {} MB free: this node's publishers wait until it has more",
                free_bytes >> 20
            );
        } else if upkeep.low && free_bytes > 2 * reserve {
            tracing::info!("the disk has room again");
        }
        upkeep.low = free_bytes <= if upkeep.low { 2 * reserve } else { reserve };
        if !upkeep.has_ballast && is_plenty {
            upkeep.has_ballast = true;
            self.workers.submit(Job::Keep(Chore::Ballast(ballast)));
        }
        self.trim_spares();
    }

    pub(super) fn found_full(&mut self) {
        (self.upkeep.has_ballast, self.upkeep.was_refused) = (false, true);
        self.measured(0);
    }

    pub(super) fn tick_upkeep(&mut self) {
        self.sync();
        self.upkeep.unsurveyed.clear();
        let patience = if self.is_pressed() { 0 } else { SURVEY_TICKS };
        for (id, usage) in self.inventory.segments.iter_mut() {
            let thinned = std::mem::take(&mut usage.thinned);
            usage.unsurveyed_ticks = usage.unsurveyed_ticks.map(|ticks| ticks + 1).or(thinned.then_some(0));
            let due = usage.unsurveyed_ticks.is_some_and(|ticks| !thinned || ticks >= patience);
            if due && usage.last_index == 0 && usage.sealed_by.is_some_and(|number| number <= self.journal.written) {
                self.upkeep.unsurveyed.push(id);
            }
        }
        self.reclaim();
    }

    /// Starts the next compaction or survey, if any is worth it.
    fn reclaim(&mut self) {
        let Upkeep { reclaiming, closing, retired, freeing, .. } = &self.upkeep;
        // There may be room for only one output beside its victims.
        let has_victims = !retired.is_empty() || freeing.as_ref().is_some_and(|dead| !dead.is_empty());
        if *reclaiming || *closing || (has_victims && self.is_pressed()) {
            return;
        }
        let sparse = Tier::BOTH.into_iter().find_map(|tier| Some((tier, self.sparse(tier)?)));
        let job = if let Some((tier, (sparse, room))) = sparse {
            let kind = if tier == Tier::Logged { SegmentKind::Archive } else { SegmentKind::Spill };
            self.upkeep.compacting.clone_from(&sparse);
            Reclaim::Compact(self.victims(sparse), self.new_segment(kind), room)
        } else if !self.upkeep.unsurveyed.is_empty() {
            let due = self.upkeep.unsurveyed.drain(..self.upkeep.unsurveyed.len().min(MAX_VICTIMS)).collect();
            Reclaim::Survey(self.victims(due))
        } else {
            return;
        };
        self.upkeep.reclaiming = true;
        self.workers.submit(Job::Reclaim(job));
    }

    pub(super) fn surveyed(&mut self, found: Vec<(SegmentId, u64)>) {
        for (id, live_bytes) in found {
            if let Some(usage) = self.inventory.segments.get(id) {
                usage.live_bytes = live_bytes;
            }
        }
        self.upkeep.reclaiming = false;
        self.reclaim();
    }

    pub(super) fn compacted(&mut self, Compacted { output, moves }: Compacted) {
        self.upkeep.reclaiming = false;
        let Some((size, listings)) = moves else {
            // They may hold less than was last found, and trying them again would keep every survey waiting.
            for &id in &self.upkeep.compacting {
                self.inventory.segments.get(id).into_iter().for_each(Usage::forget_survey);
            }
            return;
        };
        let tier = if output.id.kind == SegmentKind::Spill { Tier::Transient } else { Tier::Logged };
        self.inventory.segments.add(output).seal(size, 0);
        for listing in listings {
            let lane = self.inventory.lane(listing.queue, listing.ids.start);
            let Some(extent) = lane.and_then(|lane| lane.shelf_mut(tier).extent(listing.ids.start)) else { continue };
            if !self.upkeep.compacting.contains(&extent.segment) {
                // Its queue was deleted meanwhile, and has been copied here again.
                continue;
            }
            extent.index = Index::Sealed(listing.index);
            let victim = std::mem::replace(&mut extent.segment, output.id);
            self.inventory.segments.hold(output.id, listing.queue);
            self.inventory.segments.release(victim);
        }
        if !self.is_pressed() {
            self.reclaim();
        }
    }
}
