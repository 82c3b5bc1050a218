//! What queue logic asks of storage. No call blocks or does I/O.

use bytes::Bytes;
use warren_proto::flow::Mark;
use warren_proto::record::Records;
use warren_proto::{FlowId, IdRange, IdSet, MessageId, QueueId, Timestamp};

use crate::sizes::MAX_RUN_BYTES;

/// A point in a partition's history. Changes between two commits survive a crash together or not at all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Commit(pub u64);

/// Consecutive messages of one queue that arrived together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    /// At least one record. They agree on persistence and on having a TTL.
    pub records: Records,
    /// When they were enqueued.
    pub at: Timestamp,
}

impl Run {
    /// The run in the pieces that it is written in, each with the number of messages before it.
    pub(crate) fn pieces(&self) -> impl Iterator<Item = (u64, Self)> {
        let mut rest = self.records.clone();
        std::iter::from_fn(move || {
            let skipped = u64::from(self.records.count() - rest.count());
            let records = rest.take_within(u32::MAX, MAX_RUN_BYTES);
            (!records.is_empty()).then_some((skipped, Self { records, at: self.at }))
        })
    }

    pub(crate) fn body_bytes(&self) -> u32 {
        self.records.iter().map(|record| record.body.len() as u32).sum()
    }
}

/// Whose messages ask for room. Each kind may use some of the space that is reserved from those before it, so that
/// what empties a full disk keeps moving.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claim {
    /// Those of a client that only adds.
    Publisher,
    /// Those of a client that also acknowledges, and may do so only once they are confirmed.
    Consumer,
    /// Those that leave another queue.
    DeadLetter,
}

/// How much space a store has left, for a source of dead letters. They grow as they move, by their `x-death` header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Headroom {
    /// Publishers have room.
    #[default]
    Ample,
    /// Only reserved space is left.
    Low,
    /// What is left of that is for the dead letters that are on their way to an ack, or that grow no more.
    Scarce,
}

/// The messages of one partition's queues.
pub trait Store {
    /// Starts a queue, unless the store has it already. A durable one keeps its persistent messages over a restart.
    fn create(&mut self, queue: QueueId, durable: bool);

    /// Forgets a queue and all that it holds, in time that does not depend on its size.
    ///
    /// It may be created again, and be given messages under its old ids once the next commit is safe.
    fn delete(&mut self, queue: QueueId);

    /// Adds one run to several queues, under the given first ids, and keeps it once. Ids only go up in each sub-queue.
    ///
    /// Returns whether it is logged, in which case its confirm waits for the next [`Store::commit`] to be safe.
    fn append(&mut self, run: &Run, targets: &[(QueueId, MessageId)]) -> bool;

    /// The message `from`, which must not have been removed, and some that follow it, which may have been.
    ///
    /// `None` means that it is being read from disk: the queue is reported as loaded when it is worth asking again.
    /// Reading forwards costs a constant time for each message.
    fn read(&mut self, queue: QueueId, from: MessageId) -> Option<Run>;

    /// Drops messages for good.
    fn remove(&mut self, queue: QueueId, ids: IdRange);

    /// Records how often messages have come back to a queue that counts that.
    fn set_returns(&mut self, queue: QueueId, ids: IdRange, returns: u32);

    /// Replaces the few bytes that a durable queue's logic keeps for itself. The next commit waits for them.
    fn set_memo(&mut self, queue: QueueId, memo: Bytes);

    /// Records how far a flow has come, or with `None` forgets it. Only for flows that have had messages logged.
    fn set_mark(&mut self, flow: FlowId, mark: Option<&Mark>);

    /// Ends the group of changes made since the last call. Cheap when there were none.
    fn commit(&mut self) -> Commit;

    /// The latest commit whose logged messages will survive a power loss.
    fn safe(&self) -> Commit;

    /// Whether there is room for more messages. Without it, batches wait unanswered, which holds their publishers back.
    fn has_room(&self, claim: Claim) -> bool;

    /// Whether there is no room for lack of space or for a failure, rather than because writing has to catch up.
    fn is_full(&self, claim: Claim) -> bool;

    /// Whether a batch of this size leaves space for acks. A large one may have to wait although there is room.
    fn fits(&self, bytes: usize) -> bool;

    /// How much space is left.
    fn headroom(&self) -> Headroom;
}

/// What a store held when it was opened.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Contents {
    /// Its durable queues.
    pub queues: Vec<QueueContents>,
    /// Its flows.
    pub marks: Vec<(FlowId, Mark)>,
}

/// What one queue held when its store was opened.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QueueContents {
    /// Which queue.
    pub queue: QueueId,
    /// The messages that were not removed.
    pub live: IdSet,
    /// For each sub-queue that has been used, an id above all that it has logged.
    pub next: Vec<MessageId>,
    /// For each such sub-queue, the id from which no message has been delivered. After a crash, the same as `next`.
    pub undelivered: Vec<MessageId>,
    /// How often live messages have come back, where that is not zero.
    pub returns: Vec<(IdRange, u32)>,
    /// The sum of the live messages' body sizes, for the queues that the store was asked to weigh.
    pub body_bytes: Option<u64>,
    /// What [`Store::set_memo`] was last given.
    pub memo: Bytes,
}
