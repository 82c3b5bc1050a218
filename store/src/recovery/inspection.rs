//! Checks every live message of a stopped partition, and gives up those that are damaged.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use fastrand::Rng;
use warren_proto::{IdSet, QueueId};

use super::reindex::reindex;
use super::replay::{Replay, Unreadable};
use crate::disk::{Disk, Folder};
use crate::error::{Damage, Result, StoreError};
use crate::format::index;
use crate::inventory::{Held, Ledger, Shelf};
use crate::work::SegmentReader;

/// What a full read of one partition found.
pub struct Inspection {
    /// Each bad place.
    pub damage: Vec<Damage>,
    /// The messages that cannot be read, by queue.
    pub losses: Vec<Loss>,
    /// Part of the log itself is gone. Messages that it added are lost, and those that it acked will come again.
    pub lost_history: bool,
    /// How many messages can be read.
    pub sound_messages: u64,
    replay: Replay,
}

/// The messages of one queue that a repair gives up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loss {
    /// Which queue.
    pub queue: QueueId,
    /// Which of its messages.
    pub ids: IdSet,
}

impl Inspection {
    /// Reads a partition's folder, and changes nothing in it.
    pub fn of(disk: Arc<dyn Disk>) -> Result<Self> {
        let mut replay = Replay::run(&Folder(disk), Unreadable::IsDamage)?;
        let mut damage = std::mem::take(&mut replay.damage);
        damage.extend(replay.spare_checkpoint_damage.take());
        reindex(&mut replay, &mut damage)?;
        let (mut losses, mut sound_messages) = (BTreeMap::<QueueId, IdSet>::new(), 0);
        for (queue, shelf) in replay.inventory.shelves() {
            let lost = unreadable(&replay, shelf, &mut damage)?;
            sound_messages += shelf.live.len() - lost.len();
            if !lost.is_empty() {
                losses.entry(queue).or_default().extend(lost.ranges());
            }
        }
        let mut seen = BTreeSet::new();
        damage.retain(|damage| seen.insert((damage.path.clone(), damage.offset)));
        let losses = losses.into_iter().map(|(queue, ids)| Loss { queue, ids }).collect();
        Ok(Self { damage, losses, lost_history: replay.lost_history, sound_messages, replay })
    }

    /// Whether nothing is wrong.
    pub fn is_sound(&self) -> bool {
        self.damage.is_empty() && self.losses.is_empty()
    }

    /// Whether this is a replica. A damaged one must be rebuilt from the others, never repaired.
    pub fn is_replica(&self) -> bool {
        !self.replay.inventory.ledger.facts.is_empty()
    }

    /// Makes a sound copy of another replica into one with these facts, and with only what had been applied.
    pub(crate) fn adopt(mut self, facts: Bytes) -> Result<Ledger> {
        if let Some(damage) = self.damage.pop() {
            return Err(damage.into());
        }
        let inventory = &mut self.replay.inventory;
        inventory.truncate_after(inventory.ledger.applied.index, &mut Held::default());
        inventory.purge_through(inventory.ledger.applied.index);
        inventory.ledger.facts = facts;
        Ok(super::finish(self.replay, &mut Rng::new())?.inventory.ledger)
    }

    /// Gives up what was found lost, so that the partition opens again.
    pub fn repair(mut self) -> Result<()> {
        for Loss { queue, ids } in self.losses {
            ids.ranges().for_each(|ids| _ = self.replay.inventory.remove(queue, ids, &mut Held::default()));
        }
        for (id, usage) in self.replay.inventory.segments.iter_mut() {
            usage.size = usage.size.min(self.replay.files.get(&id.file_name()).copied().unwrap_or(0));
        }
        super::finish(self.replay, &mut Rng::new()).map(drop)
    }
}

fn unreadable(replay: &Replay, shelf: &Shelf, damage: &mut Vec<Damage>) -> Result<IdSet> {
    let mut lost = shelf.live.clone();
    for extent in &shelf.extents {
        let segment = replay.inventory.segments.pin(extent.segment);
        let Some(reader) = noting(damage, 0, SegmentReader::open(&replay.folder, *segment))? else { continue };
        let Some(bytes) = noting(damage, extent.index.place().unwrap_or_default().offset, reader.index(&extent.index))?
        else {
            continue;
        };
        for run in index::runs(&bytes).filter(|run| shelf.live.intersects(run.ids.intersect(extent.ids))) {
            if noting(damage, run.place.offset, reader.run(run))?.is_some() {
                lost.remove(run.ids);
            }
        }
    }
    Ok(lost)
}

pub(super) fn noting<T>(damage: &mut Vec<Damage>, offset: u32, outcome: Result<T>) -> Result<Option<T>> {
    match outcome.map_err(|error| error.or_damage(offset.into())) {
        Err(StoreError::Damaged(found)) => {
            damage.push(found);
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}
