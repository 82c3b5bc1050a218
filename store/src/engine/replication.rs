//! The store as the log of one replica. It is changed only through these methods, and read through [`Store::read`].
//!
//! [`Store::read`]: crate::Store::read

use bytes::Bytes;

use super::LogStore;
use crate::errands::{ContentsErrand, EntriesErrand, SnapshotErrand};
use crate::format::checkpoint;
use crate::format::entry::{EntryKind, Position};
use crate::format::operation::Operation;
use crate::format::segment::RUN_PREFIX_BYTES;
use crate::inventory::{Resident, Tier};
use crate::sizes::MAX_ENTRY_BYTES;
use crate::{Change, Claim, Commit, Ledger};
use warren_proto::QueueId;

/// An entry does not follow the last, is too large for a segment, or its operations and runs do not agree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("entry {} of term {} is out of order, too large or malformed", .0.index, .0.term)]
pub struct BadEntry(pub Position);

impl LogStore {
    /// The state of the replicated log.
    pub fn ledger(&self) -> &Ledger {
        &self.inventory.ledger
    }

    /// Replaces [`Ledger::facts`]. They are durable once the result is safe.
    pub fn set_facts(&mut self, facts: Bytes) -> Commit {
        self.log_locally(Operation::Facts(facts));
        self.roll_if_full(Tier::Logged);
        self.journal.last_with_messages
    }

    /// Logs the entry that follows the last. It is durable once the result is safe.
    ///
    /// A leader will deliver its messages soon, so it has them kept in memory.
    pub fn log_entry(&mut self, position: Position, change: &Change, keep: bool) -> Result<Commit, BadEntry> {
        let operations = Operation::decode_all(&change.operations).ok_or(BadEntry(position))?;
        let shape = |operation: &Operation| match *operation {
            Operation::Append { size, count, .. } => Some((size as usize, count)),
            _ => None,
        };
        let runs = change.runs.iter().map(|run| (RUN_PREFIX_BYTES as usize + run.records.size(), run.records.count()));
        let is_next = position.index == self.ledger().last().index + 1;
        if !is_next || change.size() as u64 > 2 * MAX_ENTRY_BYTES || !operations.iter().filter_map(shape).eq(runs) {
            return Err(BadEntry(position));
        }
        self.inventory.expect_entry(position.index, &operations, &mut self.paging.held);
        for (operation, run) in operations.iter().filter(|operation| shape(operation).is_some()).zip(&change.runs) {
            let Operation::Append { body_bytes, targets, .. } = operation else { continue };
            self.inventory.add_appended(operation);
            self.place_run(Tier::Logged, run.clone(), *body_bytes, targets);
            if keep {
                let origin = self.paging.arrive(run, targets.len());
                for &(id, first) in targets.iter() {
                    let queue = self.inventory.logged_queue(id);
                    self.paging.list(id, queue);
                    let resident = Resident { first, run: run.clone(), origin, saved: true, compact: false };
                    queue.lane_or_new(first).cache.push(resident, &mut self.paging.held);
                }
            }
        }
        self.journal.log.closing.extend_from_slice(&change.operations);
        // A copy, since the original may be a slice of a whole link frame.
        self.inventory.push_pending(position, Bytes::copy_from_slice(&change.operations));
        if let Some(open) = self.inventory.segments.get(self.journal.log.segment.id) {
            open.last_index = position.index;
        }
        self.submit_entry(EntryKind::Replicated, position, true);
        self.roll_if_full(Tier::Logged);
        Ok(self.journal.last_with_messages)
    }

    /// The entries up to `index` are committed.
    pub fn apply_through(&mut self, index: u64) {
        self.inventory.apply_through(index, &mut self.paging.held);
    }

    /// Undoes the entries after `index`, none of which has been applied. That is durable once the result is safe.
    pub fn truncate_after(&mut self, index: u64) -> Commit {
        if index < self.ledger().last().index {
            self.log_locally(Operation::Truncate(index));
            self.paging.truncations += 1;
            // So that a segment never holds two entries with one index, nor two runs with one id.
            self.roll(Tier::Logged, true);
        }
        self.journal.last_with_messages
    }

    /// Nobody needs the entries up to `index`, so their segments may be compacted and recycled.
    pub fn purge_through(&mut self, index: u64) {
        self.inventory.purge_through(index);
    }

    /// How far to purge so that the log which is kept for a lagging replica is no larger than `allowed_bytes`, or than
    /// twice what a snapshot would take. When the disk is low, only what costs no space is kept.
    pub fn overdue_purge(&self, allowed_bytes: u64) -> u64 {
        let mut room = allowed_bytes.max(2 * self.inventory.segments.backlog_bytes());
        let is_low = self.is_low(Claim::Publisher);
        let mut kept = self.inventory.segments.iter().rev().filter(|(_, usage)| usage.last_index > 0 && usage.size > 0);
        let beyond = kept.find(|(_, usage)| {
            (is_low && usage.may_have_waste()) || room.checked_sub(usage.size).map(|left| room = left).is_none()
        });
        beyond.map_or(0, |(_, usage)| usage.last_index)
    }

    /// Whether there is room for this much of what the replica has missed. Its group may need it for a majority.
    pub fn can_catch_up(&self, bytes: usize, is_needed: bool) -> bool {
        !self.is_down_to(self.sizes.catch_up_floor_bytes(is_needed) + bytes as u64)
    }

    /// How large a snapshot its disk could receive.
    pub fn room_for_snapshot(&self) -> u64 {
        let free_bytes = self.upkeep.free_bytes.saturating_sub(self.journal.unwritten_bytes());
        free_bytes - self.sizes.snapshot_floor_bytes(free_bytes)
    }

    /// About how large a snapshot would be, once all but the last applied entry had been purged.
    pub fn least_snapshot_bytes(&self) -> u64 {
        let applied = self.ledger().applied.index.max(1);
        let kept = self.inventory.segments.iter().filter(|(_, it)| it.has_messages() || it.last_index >= applied);
        kept.map(|(_, usage)| usage.size).sum::<u64>() + self.journal.log.size() + self.upkeep.checkpoints_bytes()
    }

    /// Seals the open segment if all its messages are gone. Says whether one more entry would let a snapshot do without
    /// such a segment.
    pub fn seal_dead_tail(&mut self) -> bool {
        if self.inventory.segments.get(self.journal.log.segment.id).is_some_and(|open| !open.has_messages()) {
            self.roll_if_wasteful(Tier::Logged);
        }
        let last = self.ledger().last().index.max(1);
        self.inventory.segments.iter().any(|(_, it)| it.size > 0 && !it.has_messages() && it.last_index >= last)
    }

    /// Reads entries from `start` on, as far as they are safe and in one segment. `None` if it has been purged.
    pub fn entries(&self, start: u64) -> Option<EntriesErrand> {
        let (id, usage) = self.inventory.segments.iter().find(|(_, usage)| usage.last_index >= start.max(1))?;
        let (folder, segment) = (self.folder.clone(), self.inventory.segments.pin(id));
        (start > self.ledger().purged.index).then_some(EntriesErrand { folder, segment, start, last: usage.last_index })
    }

    /// What a new leader starts from. Every entry must be safe and applied.
    pub fn contents(&self, weigh: &dyn Fn(QueueId) -> bool) -> ContentsErrand {
        ContentsErrand::new(&self.folder, &self.inventory, &[], weigh)
    }

    /// The files that make a copy of this replica as of [`Ledger::applied`]. They can be read once the commit is safe.
    pub fn snapshot(&mut self) -> (Commit, SnapshotErrand) {
        let (head, open) = (self.next_head(), self.journal.log.segment.id);
        let segments = &self.inventory.segments;
        let named = segments.iter().filter(|(_, usage)| usage.is_named()).map(|(id, usage)| (id, usage.size));
        let segments =
            named.chain([(open, self.journal.log.size())]).map(|(id, size)| (segments.pin(id), size)).collect();
        let checkpoint = checkpoint::encode(head, &self.inventory).into();
        (self.sync(), SnapshotErrand { folder: self.folder.clone(), checkpoint, segments })
    }

    /// Writes and carries out an operation that concerns this replica alone.
    fn log_locally(&mut self, operation: Operation) {
        self.journal.log(&operation);
        self.inventory.apply(self.journal.position, operation, &mut self.paging.held);
        self.submit_entry(EntryKind::Commit, self.ledger().last(), true);
    }
}
