//! What the queues of a partition share.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use warren_observe::{Deaths, Delay};
use warren_proto::parcel::{Refusal, Reply};
use warren_proto::{Address, ConsumerId, MessageId, QueueId, RequestId, Timestamp};
use warren_runtime::Budget;
use warren_store::{Run, Store};

use crate::outbound::Outbound;

/// Names a consumer among those of all fronts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ConsumerKey {
    pub front: Address,
    pub id: ConsumerId,
}

/// A consumer's place in its queue's table.
pub(crate) type Slot = usize;

/// Who awaits a reply.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Asker {
    pub front: Address,
    pub request: RequestId,
}

pub(crate) type Response = Result<Reply, Refusal>;

/// Why a queue stopped with work left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stall {
    /// The store is reading from disk, and will report the queue as loaded.
    Loading,
    /// It has used its steps, and goes on in a later round.
    Yielded,
    /// Its next message is large, and consumers have too many of those unread. See [`Context::overdrafts`].
    Crowded,
}

/// What a partition counts over all its queues.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tally {
    pub enqueued: u64,
    pub deaths: Deaths,
    pub queueing: Delay,
    /// Flows that had to wait for room.
    pub stalls: u64,
    /// Messages that a limit kept out.
    pub refusals: u64,
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.enqueued += other.enqueued;
        self.deaths += other.deaths;
        self.queueing += other.queueing;
        self.stalls += other.stalls;
        self.refusals += other.refusals;
    }
}

/// A queue's inputs and effects.
pub(crate) struct Context<S> {
    pub store: S,
    /// Another leader may have to carry on from what the store holds.
    pub replicated: bool,
    pub now: Timestamp,
    pub out: Outbound,
    /// Where each consumer is.
    pub consumers: HashMap<ConsumerKey, (QueueId, Slot)>,
    /// The queues that the catalog has yet to delete, with the replies that wait for that.
    pub deleting: BTreeMap<QueueId, Vec<(Asker, Response)>>,
    /// Those of `deleting` that were doomed in this round.
    pub unrequested: Vec<QueueId>,
    /// How many more runs or ranges the running queue may handle.
    pub steps: u64,
    pub tally: Tally,
    /// What consumers have been sent beyond their credit, and their sockets have yet to take. A front cannot bound it,
    /// as it gives credit without knowing how large the next message is.
    pub overdrafts: Budget,
    /// The queues that wait while that is short.
    pub crowded: BTreeSet<QueueId>,
}

impl<S: Store> Context<S> {
    pub fn new(store: S, replicated: bool, now: Timestamp) -> Self {
        Self {
            store,
            replicated,
            now,
            out: Outbound::default(),
            consumers: HashMap::default(),
            deleting: BTreeMap::new(),
            unrequested: Vec::new(),
            steps: 0,
            tally: Tally::default(),
            overdrafts: Budget::new(usize::MAX),
            crowded: BTreeSet::new(),
        }
    }

    #[inline]
    pub fn step(&mut self) -> Result<(), Stall> {
        self.steps = self.steps.checked_sub(1).ok_or(Stall::Yielded)?;
        Ok(())
    }

    #[inline]
    pub fn read(&mut self, queue: QueueId, from: MessageId) -> Result<Run, Stall> {
        self.step()?;
        self.store.read(queue, from).ok_or(Stall::Loading)
    }

    /// Replies now, or once the catalog has deleted `queue` if that is under way.
    pub fn reply_after_deletion(&mut self, queue: QueueId, asker: Asker, response: Response) {
        match self.deleting.get_mut(&queue) {
            Some(replies) => replies.push((asker, response)),
            None => self.out.reply(asker, response),
        }
    }
}
