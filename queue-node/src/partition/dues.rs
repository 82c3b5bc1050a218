//! What is done only once the changes before it are safe.

use std::collections::VecDeque;

use warren_proto::parcel::Parcel;
use warren_proto::{Address, CatalogIndex, NodeId, QueueId};
use warren_store::{Commit, Store};

use super::Partition;

#[derive(Clone, Copy, Debug)]
pub(super) enum Due {
    /// Answering a front's barrier.
    Barrier(Address, u64),
    /// Asking the catalog to delete a replicated queue. A leader that has been replaced never gets this far.
    Deletion(QueueId),
    /// Serving a queue that this move has brought.
    Opening(QueueId, CatalogIndex),
    /// Letting an arriving queue have messages again, after the deletion with this number.
    Clearing(QueueId, u64),
}

#[derive(Default)]
pub(super) struct Dues {
    /// Those of this round.
    uncommitted: Vec<Due>,
    committed: VecDeque<(Commit, Due)>,
}

impl Dues {
    pub fn push(&mut self, due: Due) {
        self.uncommitted.push(due);
    }

    pub fn commit(&mut self, commit: Commit) {
        if !self.uncommitted.is_empty() {
            self.committed.extend(self.uncommitted.drain(..).map(|due| (commit, due)));
        }
    }
}

impl<S: Store> Partition<S> {
    pub(super) fn has_dues(&self) -> bool {
        self.dues.committed.front().is_some_and(|(commit, _)| *commit <= self.cx.store.safe())
    }

    pub(super) fn pay_dues(&mut self) {
        while self.has_dues()
            && let Some((_, due)) = self.dues.committed.pop_front()
        {
            match due {
                Due::Barrier(front, number) => self.cx.out.send(front, Parcel::Committed(number)),
                Due::Deletion(queue) => self.deletions.push(queue),
                Due::Opening(queue, id) => self.open_arrival(queue, id),
                Due::Clearing(queue, number) => self.note_cleared(queue, number),
            }
        }
    }

    pub(super) fn forget_barriers(&mut self, node: NodeId) {
        let stays = |due: &Due| !matches!(due, Due::Barrier(front, _) if front.node == node);
        self.dues.uncommitted.retain(stays);
        self.dues.committed.retain(|(_, due)| stays(due));
    }
}
