//! What a queue's next leader, or its next partition, must know besides its messages.

use prost::Message;
use warren_proto::{Address, CatalogIndex, ConsumerId, NodeId, Port};
use warren_store::Store;

use super::{Life, Mode, Queue};
use crate::context::{ConsumerKey, Context};

/// It is logged by replicated queues whenever it changes, and by any durable queue when it has moved in.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Memo {
    /// The last move that brought all of the queue here.
    #[prost(uint64, tag = 1)]
    pub arrived_by: u64,
    /// For each sub-queue, the next id at that time. Fronts may still name lower ones.
    #[prost(uint64, repeated, tag = 2)]
    pub next: Vec<u64>,
    /// For each sub-queue that ends in messages which were never delivered, the first of those. So it does not change
    /// while consumers keep up.
    #[prost(uint64, repeated, tag = 3)]
    pub undelivered: Vec<u64>,
    /// It is deleted for want of consumers, and has had one.
    #[prost(bool, tag = 4)]
    pub consumed: bool,
    /// The catalog is to delete it.
    #[prost(bool, tag = 5)]
    pub doomed: bool,
    /// Its single active consumer.
    #[prost(message, optional, tag = 6)]
    pub active: Option<ConsumerName>,
}

/// A [`ConsumerKey`], as it is logged and sent.
#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct ConsumerName {
    #[prost(fixed64, tag = 1)]
    node: u64,
    #[prost(uint32, tag = 2)]
    shard: u32,
    #[prost(uint64, tag = 3)]
    id: u64,
}

impl From<ConsumerKey> for ConsumerName {
    fn from(ConsumerKey { front, id }: ConsumerKey) -> Self {
        let shard = if let Port::Front(shard) = front.port { shard.into() } else { 0 };
        Self { node: front.node.0, shard, id: id.0 }
    }
}

impl From<ConsumerName> for ConsumerKey {
    fn from(ConsumerName { node, shard, id }: ConsumerName) -> Self {
        Self { front: Address { node: NodeId(node), port: Port::Front(shard as u16) }, id: ConsumerId(id) }
    }
}

impl Queue {
    /// Whether this move has brought all of it here.
    pub fn has_arrived_by(&self, id: CatalogIndex) -> bool {
        self.memo.as_ref().is_some_and(|memo| memo.arrived_by == id.0)
    }

    /// The single active consumer, or the one that was until its consumers had to reattach.
    pub(super) fn active_name(&self) -> Option<ConsumerName> {
        let former = self.memo.as_ref().filter(|_| self.mode != Mode::Serving).and_then(|memo| memo.active);
        former.or_else(|| self.consumers.active().map(ConsumerName::from))
    }

    /// Logs what has changed, in the same commit as its cause. So no delivery gets ahead of it.
    pub fn update_memo<S: Store>(&mut self, cx: &mut Context<S>) {
        if self.is_deleted() || self.is_arriving() {
            return;
        }
        let state = (self.consumed, self.life == Life::Doomed, self.active_name());
        let (memo, undelivered) = (self.memo.get_or_insert_default(), || self.ready.backlogs().map(|id| id.0));
        if state != (memo.consumed, memo.doomed, memo.active) || !undelivered().eq(memo.undelivered.iter().copied()) {
            (memo.consumed, memo.doomed, memo.active) = state;
            memo.undelivered.clear();
            memo.undelivered.extend(undelivered());
            cx.store.set_memo(self.id, memo.encode_to_vec().into());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_memo_of_format_1_reads_the_same() {
        let stored = b"\x08\x01\x12\x01\x02\x1a\x01\x03\x20\x01\x28\x01\x32\x0d\x09\x04\0\0\0\0\0\0\0\x10\x05\x18\x06";
        let active = Some(ConsumerName { node: 4, shard: 5, id: 6 });
        let memo = Memo { arrived_by: 1, next: vec![2], undelivered: vec![3], consumed: true, doomed: true, active };
        assert_eq!(Memo::decode(&stored[..]), Ok(memo));
    }
}
