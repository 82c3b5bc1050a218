//! A store with an entry for each message, which checks how it is used and can miss reads, lag and crash.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use warren_proto::flow::Mark;
use warren_proto::record::{Flags, Records};
use warren_proto::{FlowId, IdRange, MessageId, QueueId, Timestamp};
use warren_store::{Claim, Commit, Contents, Headroom, QueueContents, Run, Store};

#[derive(Clone)]
pub struct Stored {
    /// The message and the rest of its run.
    pub records: Records,
    at: Timestamp,
    logged: bool,
    returns: u32,
    /// It came before this round, so a read may miss it.
    cold: bool,
}

#[derive(Clone, Default)]
pub struct Shelf {
    durable: bool,
    pub messages: BTreeMap<MessageId, Stored>,
    next: BTreeMap<u8, MessageId>,
    memo: Bytes,
}

#[derive(Clone, Default)]
pub struct State {
    pub queues: BTreeMap<QueueId, Shelf>,
    pub marks: BTreeMap<FlowId, Mark>,
}

#[derive(Default)]
pub struct TestStore {
    pub state: State,
    synced: State,
    last: Commit,
    safe: Commit,
    dirty: bool,
    /// Its commits cover every change, and not only messages.
    pub replicated: bool,
    pub appends: usize,
    pub reads: usize,
    pub no_room: bool,
    pub is_behind: bool,
    pub headroom: Headroom,
    /// The percentage of reads of cold messages that miss.
    pub misses: Option<(u8, fastrand::Rng)>,
    pub loading: BTreeSet<QueueId>,
}

fn each(ids: IdRange) -> impl Iterator<Item = MessageId> {
    (ids.start.0..ids.end.0).map(MessageId)
}

impl TestStore {
    /// Whether a sync would make anything safe.
    pub fn is_behind(&self) -> bool {
        self.safe < self.last
    }

    pub fn sync(&mut self) {
        (self.safe, self.synced) = (self.last, self.state.clone());
    }

    /// What is found after a power loss.
    pub fn crash(self) -> (Self, Contents) {
        let mut state = self.synced;
        state.queues.retain(|_, shelf| shelf.durable);
        let queues = state.queues.iter_mut().map(|(&queue, shelf)| {
            shelf.messages.retain(|_, stored| stored.logged);
            let messages = || shelf.messages.iter().map(|(&id, stored)| (IdRange::new(id, 1), stored));
            QueueContents {
                queue,
                memo: shelf.memo.clone(),
                live: messages().map(|(ids, _)| ids).collect(),
                next: shelf.next.values().copied().collect(),
                undelivered: shelf.next.values().copied().collect(),
                returns: messages().map(|(ids, stored)| (ids, stored.returns)).filter(|(_, n)| *n > 0).collect(),
                body_bytes: Some(messages().map(|(_, stored)| stored.records.first().unwrap().body.len() as u64).sum()),
            }
        });
        let contents = Contents { queues: queues.collect(), marks: state.marks.clone().into_iter().collect() };
        (Self { synced: state.clone(), state, misses: self.misses, ..Self::default() }, contents)
    }

    fn shelf(&mut self, queue: QueueId) -> &mut Shelf {
        self.state.queues.get_mut(&queue).expect("the queue exists")
    }
}

impl Store for TestStore {
    fn create(&mut self, queue: QueueId, durable: bool) {
        self.state.queues.entry(queue).or_insert(Shelf { durable, ..Shelf::default() });
    }

    fn delete(&mut self, queue: QueueId) {
        self.dirty |= self.replicated;
        self.state.queues.remove(&queue).expect("the queue exists");
    }

    fn append(&mut self, run: &Run, targets: &[(QueueId, MessageId)]) -> bool {
        self.appends += 1;
        let persistent = run.records.first().expect("a run is not empty").flags.has(Flags::PERSISTENT);
        let mut any_logged = false;
        for &(queue, first) in targets {
            let shelf = self.shelf(queue);
            let (ids, logged) = (IdRange::new(first, run.records.count().into()), persistent && shelf.durable);
            assert!(shelf.next.insert(first.sub_queue(), ids.end).is_none_or(|next| next <= first), "ids only go up");
            let mut records = run.records.clone();
            for id in each(ids) {
                shelf
                    .messages
                    .insert(id, Stored { records: records.clone(), at: run.at, logged, returns: 0, cold: false });
                records.take(1);
            }
            any_logged |= logged;
        }
        self.dirty |= any_logged;
        any_logged
    }

    fn read(&mut self, queue: QueueId, from: MessageId) -> Option<Run> {
        self.reads += 1;
        let stored = self.shelf(queue).messages.get(&from).expect("only live messages are read").clone();
        if stored.cold && self.misses.as_mut().is_some_and(|(percent, random)| random.u8(..100) < *percent) {
            self.loading.insert(queue);
            return None;
        }
        Some(Run { records: stored.records, at: stored.at })
    }

    fn remove(&mut self, queue: QueueId, ids: IdRange) {
        self.dirty |= self.replicated;
        each(ids).for_each(|id| drop(self.shelf(queue).messages.remove(&id).expect("a message is removed once")));
    }

    fn set_returns(&mut self, queue: QueueId, ids: IdRange, returns: u32) {
        self.dirty |= self.replicated;
        each(ids).for_each(|id| self.shelf(queue).messages.get_mut(&id).expect("it is live").returns = returns);
    }

    fn set_memo(&mut self, queue: QueueId, memo: Bytes) {
        self.shelf(queue).memo = memo;
        self.dirty = true;
    }

    fn set_mark(&mut self, flow: FlowId, mark: Option<&Mark>) {
        match mark {
            Some(mark) => self.state.marks.insert(flow, mark.clone()),
            None => self.state.marks.remove(&flow),
        };
    }

    fn commit(&mut self) -> Commit {
        let messages = self.state.queues.values_mut().flat_map(|shelf| shelf.messages.values_mut());
        messages.for_each(|stored| stored.cold = true);
        self.last.0 += u64::from(std::mem::take(&mut self.dirty));
        self.last
    }

    fn safe(&self) -> Commit {
        self.safe
    }

    fn fits(&self, _: usize) -> bool {
        true
    }

    fn has_room(&self, claim: Claim) -> bool {
        !self.is_behind && !self.is_full(claim)
    }

    fn is_full(&self, claim: Claim) -> bool {
        claim == Claim::Publisher && self.no_room
    }

    fn headroom(&self) -> Headroom {
        self.headroom
    }
}
