//! The kinds of store that a partition runs on.

use std::task::{Context, Poll};

use bytes::Bytes;
use warren_proto::flow::Mark;
use warren_proto::{FlowId, IdRange, MessageId, QueueId};
use warren_store::{Claim, Commit, Headroom, LogStore, MemoryStore, Run, Store};

use crate::replica::Proposer;

#[expect(clippy::large_enum_variant, reason = "there is one for each partition")]
pub(super) enum Backing {
    Local(LogStore),
    Replicated(Proposer),
    Memory(MemoryStore),
}

macro_rules! either {
    ($backing:expr, $store:ident => $call:expr) => {
        match $backing {
            Backing::Local($store) => $call,
            Backing::Replicated($store) => $call,
            Backing::Memory($store) => $call,
        }
    };
}

impl Backing {
    /// Ready when the partition may be able to do more.
    pub fn poll_progress(&mut self, context: &mut Context<'_>) -> Poll<()> {
        match self {
            Self::Local(store) => store.poll_progress(context),
            Self::Replicated(store) => store.poll_progress(context),
            Self::Memory(store) => store.poll_progress(),
        }
    }

    pub fn take_loaded(&mut self) -> Vec<QueueId> {
        match self {
            Self::Local(store) => store.take_loaded(),
            Self::Replicated(store) => store.take_loaded(),
            Self::Memory(_) => Vec::new(),
        }
    }
}

impl Store for Backing {
    fn create(&mut self, queue: QueueId, durable: bool) {
        either!(self, store => store.create(queue, durable));
    }

    fn delete(&mut self, queue: QueueId) {
        either!(self, store => store.delete(queue));
    }

    fn append(&mut self, run: &Run, targets: &[(QueueId, MessageId)]) -> bool {
        either!(self, store => store.append(run, targets))
    }

    fn read(&mut self, queue: QueueId, from: MessageId) -> Option<Run> {
        either!(self, store => store.read(queue, from))
    }

    fn remove(&mut self, queue: QueueId, ids: IdRange) {
        either!(self, store => store.remove(queue, ids));
    }

    fn set_returns(&mut self, queue: QueueId, ids: IdRange, returns: u32) {
        either!(self, store => store.set_returns(queue, ids, returns));
    }

    fn set_memo(&mut self, queue: QueueId, memo: Bytes) {
        either!(self, store => store.set_memo(queue, memo));
    }

    fn set_mark(&mut self, flow: FlowId, mark: Option<&Mark>) {
        either!(self, store => store.set_mark(flow, mark));
    }

    fn commit(&mut self) -> Commit {
        either!(self, store => store.commit())
    }

    fn safe(&self) -> Commit {
        either!(self, store => store.safe())
    }

    fn fits(&self, bytes: usize) -> bool {
        either!(self, store => store.fits(bytes))
    }

    fn has_room(&self, claim: Claim) -> bool {
        either!(self, store => store.has_room(claim))
    }

    fn is_full(&self, claim: Claim) -> bool {
        either!(self, store => store.is_full(claim))
    }

    fn headroom(&self) -> Headroom {
        either!(self, store => store.headroom())
    }
}
