//! Applies the log's operations, and keeps what a replicated log needs to know of itself.
//!
//! A replicated entry's messages take their places as soon as it is logged. All else in it waits until it is known to
//! be committed. So undoing an entry only means dropping its messages.

use std::collections::VecDeque;

use bytes::Bytes;
use warren_proto::{CatalogIndex, IdRange, QueueId};

use super::{Held, Inventory, Tier};
use crate::format::entry::Position;
use crate::format::operation::Operation;

/// The state of a replicated log. Indexes count from 1, and the default position comes before every entry.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ledger {
    /// What the replica keeps for itself, such as its id and its vote. Empty in a new or unreplicated store.
    pub facts: Bytes,
    /// The last entry that can no longer be read.
    pub purged: Position,
    /// The last entry that has been applied. A restart may go back to an earlier one, but not to before `purged`.
    pub applied: Position,
    /// The first entry of each term, from the term of `purged` on.
    pub terms: Vec<Position>,
    /// The entries after `applied`, with their operations.
    pub pending: VecDeque<(Position, Bytes)>,
    /// The last note that has been applied.
    pub note: Option<(Position, Bytes)>,
    /// A leader must know the catalog up to here, or it would take stored queues for deleted ones.
    pub catalog: CatalogIndex,
}

impl Ledger {
    /// The last entry.
    pub fn last(&self) -> Position {
        self.pending.back().map_or(self.applied, |(position, _)| *position)
    }

    /// The entry with this index, if it is `purged` or a later one.
    pub fn position(&self, index: u64) -> Option<Position> {
        let first = self.terms.iter().rfind(|first| first.index <= index)?;
        (self.purged.index..=self.last().index).contains(&index).then_some(Position { term: first.term, index })
    }
}

fn deletions(index: u64, operations: &[Operation]) -> impl Iterator<Item = (QueueId, u64)> {
    operations.iter().filter_map(move |it| if let Operation::Delete(queue) = it { Some((*queue, index)) } else { None })
}

impl Inventory {
    /// Prepares for the replicated entry at `index`, before its messages are added.
    ///
    /// A queue that has moved away may come back, and its deletion must not take the new messages too. A leader adds
    /// them only after the deletion is committed, so the log is applied up to there first.
    pub fn expect_entry(&mut self, index: u64, operations: &[Operation], held: &mut Held) {
        if !self.deletions.is_empty() {
            let deletion = |(queue, _)| Some(self.deletions.range((queue, 0)..=(queue, index)).next_back()?.1);
            let committed = operations.iter().flat_map(Operation::appended).filter_map(deletion).max();
            self.apply_through(committed.unwrap_or(0), held);
        }
        self.deletions.extend(deletions(index, operations));
    }

    /// Finds the deletions among the pending entries of a checkpoint.
    pub fn find_deletions(&mut self) {
        for (position, operations) in &self.ledger.pending {
            self.deletions.extend(deletions(position.index, &Operation::decode_all(operations).unwrap_or_default()));
        }
    }

    /// Notes the messages that an operation appends.
    pub fn add_appended(&mut self, operation: &Operation) {
        for (queue, ids) in operation.appended() {
            self.logged_queue(queue).lane_or_new(ids.start).add(Tier::Logged, ids);
        }
    }

    /// Carries out any other operation of the entry at `position`.
    pub fn apply(&mut self, position: Position, operation: Operation, held: &mut Held) {
        match operation {
            Operation::Append { .. } | Operation::Undelivered(..) => {}
            Operation::Remove(queue, ids) => _ = self.remove(queue, ids, held),
            Operation::Delete(queue) => {
                self.deletions.remove(&(queue, position.index));
                self.delete(queue, held);
            }
            Operation::Returns(queue, ids, returns) => self.logged_queue(queue).returns.set(ids, returns),
            Operation::Memo(queue, memo) => self.logged_queue(queue).memo = memo,
            Operation::Mark(flow, mark) => _ = self.marks.insert(flow, mark.into_owned()),
            Operation::Unmark(flow) => _ = self.marks.remove(&flow),
            Operation::Note(note) => self.ledger.note = Some((position, note)),
            Operation::Catalog(index) => self.ledger.catalog = self.ledger.catalog.max(index),
            Operation::Facts(facts) => self.ledger.facts = facts,
            Operation::Truncate(index) => self.truncate_after(index, held),
        }
    }

    pub fn push_pending(&mut self, position: Position, operations: Bytes) {
        if self.ledger.terms.last().is_none_or(|first| first.term != position.term) {
            self.ledger.terms.push(position);
        }
        self.ledger.pending.push_back((position, operations));
    }

    pub fn apply_through(&mut self, index: u64, held: &mut Held) {
        while let Some((position, operations)) =
            self.ledger.pending.pop_front_if(|(position, _)| position.index <= index)
        {
            for operation in Operation::decode_all(&operations).unwrap_or_default() {
                self.apply(position, operation, held);
            }
            self.ledger.applied = position;
        }
    }

    pub fn truncate_after(&mut self, index: u64, held: &mut Held) {
        while let Some((_, operations)) = self.ledger.pending.pop_back_if(|(position, _)| position.index > index) {
            let operations = Operation::decode_all(&operations).unwrap_or_default();
            for (queue, ids) in operations.iter().rev().flat_map(Operation::appended) {
                self.remove(queue, ids, held);
                let Some(lane) = self.lane(queue, ids.start) else { continue };
                // The ids will be used again, so the extent stops short of the runs that its index still lists.
                lane.next = ids.start;
                if let Some(extent) = lane.shelf_mut(Tier::Logged).extents.back_mut() {
                    extent.ids = extent.ids.intersect(IdRange { end: ids.start, ..extent.ids });
                }
            }
        }
        let last = self.ledger.last().index;
        self.ledger.terms.retain(|first| first.index <= last);
        self.deletions.retain(|(_, index)| *index <= last);
        self.segments.iter_mut().for_each(|(_, usage)| usage.last_index = usage.last_index.min(last));
        self.segments.purge(self.ledger.purged.index);
    }

    /// Lets go of the entries up to `index`, or up to the last that has been applied.
    pub fn purge_through(&mut self, index: u64) {
        let Some(purged) = self.ledger.position(index.min(self.ledger.applied.index)) else { return };
        self.ledger.purged = purged;
        self.ledger.terms.retain(|first| first.term >= purged.term);
        self.segments.purge(purged.index);
    }
}
