//! What a queue says of itself, and a look at its messages that changes nothing about them.

use std::ops::Range;

use warren_observe::{PeekedMessage, QueueReport, Traffic};
use warren_proto::record::Records;
use warren_proto::{IdRange, Port, Timestamp};
use warren_store::Store;

use super::Queue;

/// What has passed through a queue. One that has had no message has none.
#[derive(Debug, Default)]
pub(super) struct Tally {
    pub traffic: Traffic,
    /// About how large the bodies of `weighed` of its messages are. A queue forgets the size of each.
    bytes: u64,
    weighed: u64,
}

impl Tally {
    /// Weighs messages that join `present` others, without reading more than the first.
    #[inline]
    pub fn weigh(&mut self, records: &Records, head_bytes: usize, present: u64) {
        if self.weighed > present {
            (self.bytes, self.weighed) = (self.size_of(present), present);
        }
        let count = u64::from(records.count());
        self.bytes += (records.size() as u64).saturating_sub(count * head_bytes as u64);
        self.weighed += count;
    }

    /// Lets messages that were recovered, and so never weighed, go by the first that are read.
    #[inline]
    pub fn weigh_if_unknown(&mut self, records: &Records) {
        if self.weighed == 0 {
            self.weigh(records, records.first().map_or(0, |first| first.head_size()), 0);
        }
    }

    #[inline]
    fn size_of(&self, messages: u64) -> u64 {
        if messages == 0 { 0 } else { (self.bytes as f64 * messages as f64 / self.weighed.max(1) as f64) as u64 }
    }
}

impl Queue {
    #[inline]
    pub(super) fn tally(&mut self) -> &mut Tally {
        self.tally.get_or_insert_default()
    }

    #[inline]
    pub fn report(&self, changed_at: Timestamp) -> QueueReport {
        let (ready, unacked) = (self.ready.len(), self.consumers.held());
        let size_of = |messages| self.tally.as_ref().map_or(0, |tally| tally.size_of(messages));
        let single_active = self.consumers.active().and_then(|key| match key.front.port {
            Port::Front(shard) => Some((key.front.node, shard, key.id)),
            _ => None,
        });
        QueueReport {
            id: self.id,
            ready,
            unacked,
            ready_bytes: self.scale.as_ref().map_or_else(|| size_of(ready), |scale| scale.ready_bytes),
            unacked_bytes: size_of(unacked),
            consumers: self.consumers.count(),
            single_active,
            changed_at,
            traffic: self.tally.as_ref().map(|tally| tally.traffic).unwrap_or_default(),
        }
    }

    /// Shows the ready messages at these places in the order of delivery, for as long as `show` wants more.
    ///
    /// Says whether it came to the end of them. It stops early at a message that has to be read from disk.
    pub fn peek(
        &self,
        places: Range<u64>,
        body_bytes: usize,
        store: &mut impl Store,
        mut show: impl FnMut(PeekedMessage) -> bool,
    ) -> bool {
        let mut ready = self.ready.preview(places.end);
        for place in 0..places.end {
            let Some(head) = ready.head() else { break };
            let (ids, redelivered) = ready.redelivered(IdRange::new(head.start, 1));
            ready.pop(ids);
            if place < places.start {
                continue;
            }
            let Some(run) = store.read(self.id, ids.start) else { return false };
            let Some(record) = run.records.first() else { break };
            let ((exchange, key), buffer) = (record.exchange_and_key(), run.records.bytes());
            let wants_more = show(PeekedMessage {
                exchange: buffer.slice_ref(exchange),
                routing_key: buffer.slice_ref(key),
                properties: buffer.slice_ref(record.properties),
                body: buffer.slice_ref(&record.body[..record.body.len().min(body_bytes)]),
                body_bytes: record.body.len() as u64,
                redelivered,
                enqueued_at: run.at,
            });
            if !wants_more {
                return false;
            }
        }
        true
    }
}
