//! Commands from fronts.

use warren_proto::parcel::{Command, Notice, Operation, Outcome, Reattachment, Refusal, Reply};
use warren_proto::{Address, CatalogIndex, ConsumerId, NodeId, QueueId};
use warren_store::Store;

use super::Partition;
use crate::context::{Asker, ConsumerKey, Context, Slot};
use crate::queue::Queue;

impl<S: Store> Partition<S> {
    #[inline]
    pub(super) fn handle_command(&mut self, front: Address, command: Command) {
        if self.parked.is_empty() && !matches!(command, Command::Request { .. }) {
            self.obey(front, command);
        } else {
            self.obey_or_park(front, command);
        }
    }

    pub(super) fn obey(&mut self, front: Address, command: Command) {
        let key = |id: ConsumerId| ConsumerKey { front, id };
        match command {
            Command::Request { id, catalog, queue, operation } => {
                self.request(Asker { front, request: id }, catalog, queue, operation);
            }
            Command::Settle { consumer, outcome, ids, .. } => {
                self.with_consumer(key(consumer), |queue, slot, cx| queue.settle(slot, outcome, &ids, cx));
            }
            Command::Credit(id, bytes) => {
                self.with_consumer(key(id), |queue, slot, _| queue.credit(slot, bytes));
            }
            Command::Meter(id, metered) => {
                self.with_consumer(key(id), |queue, slot, cx| queue.set_metered(slot, metered, cx));
            }
            Command::Grant(id, count) => {
                // The grant is part of a channel's prefetch, so it goes back even if its consumer has just ended.
                if !self.with_consumer(key(id), |queue, slot, cx| queue.grant(slot, count, cx)) {
                    self.cx.out.notify(key(id), Notice::Granted { unused: count });
                }
            }
            Command::Release(id) => {
                self.with_consumer(key(id), Queue::release);
            }
            Command::Reattached(index) => self.gatherings.note(front, index),
            Command::Barrier(number) => self.handle_barrier(front, number),
        }
    }

    fn request(&mut self, asker: Asker, catalog: CatalogIndex, queue: QueueId, operation: Operation) {
        let Some(entry) = self.roster.touch(queue) else {
            let response = match operation {
                Operation::Cancel(_) => Ok(Reply::Done),
                _ if catalog < self.moves.last_switch => Err(Refusal::NotLeader),
                _ => Err(Refusal::NoQueue),
            };
            return self.cx.reply_after_deletion(queue, asker, response);
        };
        entry.queue.request(asker, &operation, &mut self.cx);
        if let Operation::Reattach(claim) = operation {
            let Reattachment { consumer, acked, rejected, .. } = *claim;
            for (outcome, ids) in [(Outcome::Ack, acked), (Outcome::Reject, rejected)] {
                self.obey_or_park(asker.front, Command::Settle { consumer, outcome, ids, catalog: CatalogIndex(0) });
            }
        }
    }

    /// Releases the consumers of a node's fronts.
    pub(super) fn release_node(&mut self, node: NodeId) {
        self.parked.forget(node);
        self.gatherings.forget(node);
        self.forget_barriers(node);
        let mut keys: Vec<_> = self.cx.consumers.keys().copied().filter(|key| key.front.node == node).collect();
        keys.sort_unstable();
        for key in keys {
            self.with_consumer(key, Queue::release);
        }
        self.cx.out.retract(node);
    }

    /// Says whether there is such a consumer.
    fn with_consumer(&mut self, key: ConsumerKey, act: impl FnOnce(&mut Queue, Slot, &mut Context<S>)) -> bool {
        let Some(&(queue, slot)) = self.cx.consumers.get(&key) else { return false };
        let Some(entry) = self.roster.touch(queue) else { return false };
        act(&mut entry.queue, slot, &mut self.cx);
        true
    }
}
