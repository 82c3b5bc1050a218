//! Chooses the segments to compact, and says what is live in them.

use std::collections::{BTreeMap, BTreeSet};

use super::LogStore;
use crate::Claim;
use crate::format::segment::{SegmentId, SegmentKind};
use crate::inventory::Tier;
use crate::work::{LiveExtent, Room, Victim};

/// The most segments in one survey or compaction.
pub(super) const MAX_VICTIMS: usize = 16;

impl LogStore {
    /// Segments that are worth compacting, and whose survivors fit in one segment and on the disk.
    ///
    /// They are less than half live. While publishers wait an eighth of waste will do, and while workers wait, any.
    pub(super) fn sparse(&self, tier: Tier) -> Option<(Vec<SegmentId>, Room)> {
        let of_tier = |id: SegmentId| (id.kind == SegmentKind::Spill) == (tier == Tier::Transient);
        let (is_pressed, least) = (self.is_pressed(), self.sizes.least_file_bytes());
        let is_low = self.is_down_to(self.sizes.floor(Claim::Publisher).free_bytes);
        let is_worth = |&(live, size, _): &(u64, u64, SegmentId)| match is_pressed {
            true => live + least < size,
            false => 2 * live < size || (is_low && live + least.max(size / 8) < size),
        };
        let mut sparse: Vec<_> = (self.inventory.segments.iter())
            .filter(|(id, usage)| {
                of_tier(*id)
                    && usage.is_named()
                    && usage.last_index == 0
                    && usage.sealed_by <= Some(self.journal.written)
            })
            .map(|(id, usage)| (usage.live_bytes, usage.size.max(least), id))
            .filter(is_worth)
            .collect();
        if !is_pressed && sparse.iter().map(|(live, size, _)| size - live).sum::<u64>() < self.sizes.waste_bytes() {
            return None;
        }
        // Small files come last, since one of them alone would gain nothing.
        sparse.sort_unstable_by_key(|&(live, size, _)| (size == least, live * 1024 / size));
        let (margin, mut total) = (self.sizes.ballast_bytes() / 2, 0);
        // Once the ballast has been given up, its space may be all that there is, and only compaction frees more.
        let last_resort = match (self.upkeep.was_refused, self.upkeep.free_bytes) {
            (false, _) => 0,
            // A quota hides how much is left.
            (true, 0) => margin,
            (true, free_bytes) => margin.min(free_bytes),
        };
        let most = self.upkeep.free_bytes.saturating_sub(margin).max(last_resort);
        let fits = |&(live, ..): &(u64, u64, SegmentId)| {
            total += live;
            total < most && (total == live || total <= self.sizes.segment_bytes)
        };
        let chosen = sparse.into_iter().take(MAX_VICTIMS).take_while(fits);
        let (lives, chosen): (Vec<_>, Vec<_>) = chosen.map(|(live, _, id)| (live, id)).unzip();
        let room = Room { bytes: lives.iter().sum(), spare_bytes: if self.upkeep.was_refused { 0 } else { margin } };
        (!chosen.is_empty()).then_some((chosen, room))
    }

    /// Pins segments for a survey or a compaction, and lists what is live in them.
    pub(super) fn victims(&mut self, segments: Vec<SegmentId>) -> Vec<Victim> {
        let (mut victims, mut holders) = (BTreeMap::new(), BTreeSet::new());
        for id in segments {
            let Some(usage) = self.inventory.segments.get(id) else { continue };
            usage.unsurveyed_ticks = None;
            victims.insert(id, Victim { segment: self.inventory.segments.pin(id), extents: Vec::new() });
            holders.extend(self.inventory.segments.holders(id));
        }
        let queues = holders.into_iter().filter_map(|id| Some((id, self.inventory.queues.get(&id)?)));
        for (queue, shelf) in queues.flat_map(|(id, queue)| queue.shelves().map(move |shelf| (id, shelf))) {
            for extent in &shelf.extents {
                if let (Some(victim), Some(index)) = (victims.get_mut(&extent.segment), extent.index.place()) {
                    let live = shelf.live.within(extent.ids).collect();
                    victim.extents.push(LiveExtent { queue, ids: extent.ids, index, live });
                }
            }
        }
        victims.into_values().collect()
    }
}
