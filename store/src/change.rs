//! What a replicated partition's leader proposes, and every replica logs.

use std::borrow::Cow;

use bytes::Bytes;
use warren_proto::flow::Mark;
use warren_proto::{CatalogIndex, FlowId, IdRange, MessageId, QueueId};

use crate::Run;
use crate::format::operation::Operation;
use crate::format::segment::RUN_PREFIX_BYTES;

/// The payload of one entry of a replicated log. The default changes nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Change {
    /// Encoded as on disk.
    pub operations: Bytes,
    /// The messages that the operations append, in their order.
    pub runs: Vec<Run>,
}

impl Change {
    /// An entry that the store only remembers, such as a change of membership. See [`crate::Ledger::note`].
    pub fn note(note: Bytes) -> Self {
        let mut operations = Vec::new();
        Operation::Note(note).encode(&mut operations);
        Self { operations: operations.into(), runs: Vec::new() }
    }

    /// What [`Change::note`] was given.
    pub fn as_note(&self) -> Option<Bytes> {
        Operation::decode_note(&self.operations)
    }

    /// Its size on a link or on disk, near enough.
    pub fn size(&self) -> usize {
        self.operations.len() + self.runs.iter().map(|run| run.records.size()).sum::<usize>()
    }
}

/// Gathers a [`Change`]. The methods are those of [`crate::Store`], and every message is logged.
#[derive(Debug, Default)]
pub struct Draft {
    operations: Vec<u8>,
    runs: Vec<Run>,
    run_bytes: usize,
}

impl Draft {
    /// The size of what has been gathered.
    pub fn size(&self) -> usize {
        self.operations.len() + self.run_bytes
    }

    /// See [`crate::Store::append`].
    pub fn append(&mut self, run: &Run, targets: &[(QueueId, MessageId)]) {
        for (skipped, piece) in run.pieces() {
            let (count, body_bytes) = (piece.records.count(), piece.body_bytes());
            let size = RUN_PREFIX_BYTES + piece.records.size() as u32;
            Operation::Append { size, count, body_bytes, targets: moved_on(targets, skipped) }
                .encode(&mut self.operations);
            self.run_bytes += piece.records.size();
            self.runs.push(piece);
        }
    }

    /// See [`crate::Store::remove`].
    pub fn remove(&mut self, queue: QueueId, ids: IdRange) {
        Operation::Remove(queue, ids).encode(&mut self.operations);
    }

    /// See [`crate::Store::delete`].
    pub fn delete(&mut self, queue: QueueId) {
        Operation::Delete(queue).encode(&mut self.operations);
    }

    /// See [`crate::Store::set_returns`].
    pub fn set_returns(&mut self, queue: QueueId, ids: IdRange, returns: u32) {
        Operation::Returns(queue, ids, returns).encode(&mut self.operations);
    }

    /// See [`crate::Store::set_memo`].
    pub fn set_memo(&mut self, queue: QueueId, memo: Bytes) {
        Operation::Memo(queue, memo).encode(&mut self.operations);
    }

    /// See [`crate::Store::set_mark`].
    pub fn set_mark(&mut self, flow: FlowId, mark: Option<&Mark>) {
        mark.map_or(Operation::Unmark(flow), |mark| Operation::Mark(flow, Cow::Borrowed(mark)))
            .encode(&mut self.operations);
    }

    /// Takes what has been gathered, if anything has. `catalog` is the index of the definitions that it was decided by.
    pub fn finish(&mut self, catalog: CatalogIndex) -> Option<Change> {
        if self.operations.is_empty() {
            return None;
        }
        let Self { mut operations, runs, .. } = std::mem::take(self);
        Operation::Catalog(catalog).encode(&mut operations);
        Some(Change { operations: operations.into(), runs })
    }
}

/// The same queues, with first ids that are `skipped` messages later.
pub(crate) fn moved_on(targets: &[(QueueId, MessageId)], skipped: u64) -> Cow<'_, [(QueueId, MessageId)]> {
    if skipped == 0 {
        targets.into()
    } else {
        targets.iter().map(|&(queue, first)| (queue, first.plus(skipped))).collect()
    }
}
