//! Commands from fronts.

use warren_proto::parcel::{Command, Notice, Operation, Refusal, Reply};
use warren_proto::{Address, ConsumerId, NodeId};
use warren_store::Store;

use super::Partition;
use crate::context::{Asker, ConsumerKey, Context, Slot};
use crate::queue::Queue;

impl<S: Store> Partition<S> {
    pub(super) fn handle_command(&mut self, front: Address, command: Command) {
        let key = |id: ConsumerId| ConsumerKey { front, id };
        match command {
            Command::Request { id, queue, operation, .. } => {
                let asker = Asker { front, request: id };
                match (self.roster.touch(queue), operation) {
                    (Some(entry), operation) => entry.queue.request(asker, operation, &mut self.cx),
                    (None, Operation::Cancel(_)) => self.cx.reply_after_deletion(queue, asker, Ok(Reply::Done)),
                    (None, _) => self.cx.reply_after_deletion(queue, asker, Err(Refusal::NoQueue)),
                }
            }
            Command::Settle { consumer, outcome, ids } => {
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
            Command::Reattached(_) | Command::Barrier(_) => {}
            Command::Release(id) => {
                self.with_consumer(key(id), Queue::release);
            }
        }
    }

    /// Releases the consumers of a node's fronts.
    pub(super) fn release_node(&mut self, node: NodeId) {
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
