//! A store with no disk beneath it. What does not fit waits at its publisher.

use std::collections::BTreeMap;
use std::task::Poll;

use bytes::Bytes;
use warren_proto::flow::Mark;
use warren_proto::record::Records;
use warren_proto::{FlowId, IdRange, IdSet, MessageId, QueueId};
use warren_runtime::Budget;

use crate::sizes::RESIDENT_OVERHEAD_BYTES;
use crate::{Claim, Commit, Headroom, Run, Store};

/// A store is full at one part in this many of the node's budget, so that a few full ones leave the others room to work.
const STORES_PER_BUDGET: usize = 4;

/// One partition's messages, for as long as the process lives.
pub struct MemoryStore {
    queues: BTreeMap<QueueId, Queue>,
    held_bytes: usize,
    budget: Budget,
    /// It has filled up, and has not yet said that there is room again.
    was_full: bool,
}

#[derive(Default)]
struct Queue {
    live: IdSet,
    /// Each run that has a live message, by the id after its last.
    runs: BTreeMap<MessageId, (IdRange, Run)>,
    /// What the last read gave, so that the next need not go over its run from the start.
    cursor: Option<(IdRange, Run)>,
}

fn cost(run: &Run) -> usize {
    run.records.size() + RESIDENT_OVERHEAD_BYTES
}

impl MemoryStore {
    /// An empty store on a node with this budget.
    pub fn new(budget: Budget) -> Self {
        Self { queues: BTreeMap::new(), held_bytes: 0, budget, was_full: false }
    }

    /// Ready once each time that it has room again. Only its own partition can make room, so nothing needs waking.
    pub fn poll_progress(&mut self) -> Poll<()> {
        let is_full = self.is_full(Claim::Publisher);
        if std::mem::replace(&mut self.was_full, is_full) && !is_full { Poll::Ready(()) } else { Poll::Pending }
    }
}

impl Store for MemoryStore {
    fn create(&mut self, queue: QueueId, _: bool) {
        self.queues.entry(queue).or_default();
    }

    fn delete(&mut self, queue: QueueId) {
        let runs = self.queues.remove(&queue).map(|queue| queue.runs).unwrap_or_default();
        self.held_bytes -= runs.values().map(|(_, run)| cost(run)).sum::<usize>();
    }

    fn append(&mut self, run: &Run, targets: &[(QueueId, MessageId)]) -> bool {
        // A run keeps its whole batch alive. While memory is short, it must cost no more than it counts for.
        let copy = self.budget.is_short().then(|| Run {
            records: Records::new(self.budget.share(run.records.bytes().to_vec()), run.records.count()),
            at: run.at,
        });
        let run = copy.as_ref().unwrap_or(run);
        for &(id, first) in targets {
            let Some(queue) = self.queues.get_mut(&id) else { continue };
            let ids = IdRange::new(first, run.records.count().into());
            queue.live.insert(ids);
            queue.runs.insert(ids.end, (ids, run.clone()));
            self.held_bytes += cost(run);
        }
        self.was_full |= self.is_full(Claim::Publisher);
        false
    }

    fn read(&mut self, queue: QueueId, from: MessageId) -> Option<Run> {
        let queue = self.queues.get_mut(&queue)?;
        let (ids, mut run) = match queue.cursor.take().filter(|(ids, _)| ids.contains(from)) {
            Some(cursor) => cursor,
            None => queue.runs.range(from.plus(1)..).next().filter(|(_, (ids, _))| ids.contains(from))?.1.clone(),
        };
        if from > ids.start {
            run.records.take((from.0 - ids.start.0) as u32);
            queue.cursor = Some((IdRange { start: from, ..ids }, run.clone()));
        }
        Some(run)
    }

    fn remove(&mut self, queue: QueueId, ids: IdRange) {
        let Some(queue) = self.queues.get_mut(&queue) else { return };
        queue.live.remove(ids);
        let mut next = ids.start;
        while let Some((_, &(whole, _))) = queue.runs.range(next.plus(1)..).next().filter(|it| it.1.0.start < ids.end) {
            if !queue.live.intersects(whole) {
                self.held_bytes -= queue.runs.remove(&whole.end).map_or(0, |(_, run)| cost(&run));
                queue.cursor.take_if(|(rest, _)| rest.end == whole.end);
            }
            next = whole.end;
        }
    }

    // These three are only for what a restart would read.
    fn set_returns(&mut self, _: QueueId, _: IdRange, _: u32) {}

    fn set_memo(&mut self, _: QueueId, _: Bytes) {}

    fn set_mark(&mut self, _: FlowId, _: Option<&Mark>) {}

    fn commit(&mut self) -> Commit {
        Commit::default()
    }

    fn safe(&self) -> Commit {
        Commit::default()
    }

    fn has_room(&self, claim: Claim) -> bool {
        !self.is_full(claim)
    }

    fn is_full(&self, claim: Claim) -> bool {
        let limit = (self.budget.limit_bytes() / STORES_PER_BUDGET).max(1);
        self.held_bytes >= (claim as usize + 1) * limit
    }

    fn fits(&self, _: usize) -> bool {
        true
    }

    fn headroom(&self) -> Headroom {
        if self.is_full(Claim::Consumer) { Headroom::Scarce } else { Headroom::Ample }
    }
}

#[cfg(test)]
mod tests {
    use warren_proto::Timestamp;
    use warren_proto::record::Record;

    use super::*;

    const QUEUE: QueueId = QueueId(1);

    fn run(bodies: std::ops::Range<u8>) -> Run {
        let mut bytes = Vec::new();
        bodies.for_each(|body| Record { body: &[body], ..Record::default() }.write(&mut bytes));
        Run { records: Records::parse(bytes.into()).unwrap(), at: Timestamp(0) }
    }

    #[test]
    fn messages_are_read_in_any_order_and_a_run_goes_with_its_last() {
        let mut store = MemoryStore::new(Budget::new(STORES_PER_BUDGET * 2 * RESIDENT_OVERHEAD_BYTES));
        store.create(QUEUE, false);
        store.append(&run(0..4), &[(QUEUE, MessageId(0))]);
        store.append(&run(4..8), &[(QUEUE, MessageId(4))]);
        for id in [0, 1, 3, 2, 6, 7, 4] {
            assert_eq!(store.read(QUEUE, MessageId(id)).unwrap().records.first().unwrap().body, [id as u8]);
        }
        store.remove(QUEUE, IdRange::new(MessageId(1), 6));
        assert!(store.is_full(Claim::Publisher) && store.poll_progress().is_pending());
        store.remove(QUEUE, IdRange::new(MessageId(0), 1));
        assert!(store.has_room(Claim::Publisher) && store.poll_progress().is_ready());
        store.delete(QUEUE);
        assert_eq!(store.held_bytes, 0);
    }
}
