//! The encoding of each parcel. Its fields are listed once, in their order on a link, for both directions.

use foldhash::HashMap;

use super::{Decoder, Encoder, Field, Leg, Malformed, Strand, Wire};
use crate::parcel::*;
use crate::record::Records;
use crate::*;

macro_rules! structs {
    ($($name:ident { $($field:tt),* })*) => {$(
        impl Field for $name {
            #[inline]
            fn encode(&self, frame: &mut Encoder) {
                $(self.$field.encode(frame);)*
            }

            #[inline]
            fn decode(frame: &mut Decoder<'_>) -> Result<Self, Malformed> {
                Ok(Self { $($field: Field::decode(frame)?),* })
            }
        }
    )*};
}

macro_rules! enums {
    ($($name:ident { $($tag:literal: $variant:ident $(($($item:ident),*))? $({$($field:ident),*})?,)* })*) => {$(
        impl Field for $name {
            fn encode(&self, frame: &mut Encoder) {
                match self {$(
                    Self::$variant $(($($item),*))? $({$($field),*})? => {
                        frame.integer($tag);
                        $($($item.encode(frame);)*)?
                        $($($field.encode(frame);)*)?
                    }
                )*}
            }

            fn decode(frame: &mut Decoder<'_>) -> Result<Self, Malformed> {
                match frame.integer()? {
                    $($tag => {
                        $($(let $item = Field::decode(frame)?;)*)?
                        $($(let $field = Field::decode(frame)?;)*)?
                        Ok(Self::$variant $(($($item),*))? $({$($field),*})?)
                    })*
                    _ => Err(Malformed(concat!("unknown kind of ", stringify!($name)))),
                }
            }
        }
    )*};
}

structs! {
    NodeId { 0 }
    SessionId { 0 }
    VhostId { 0 }
    QueueId { 0 }
    PartitionId { 0 }
    CatalogIndex { 0 }
    ConsumerId { 0 }
    RequestId { 0 }
    BatchSeq { 0 }
    Epoch { 0 }
    MessageId { 0 }
    Timestamp { 0 }
    Share { 0 }
    FlowId { session, serial }
    Address { node, port }
    IdRange { start, end }
    Stamp { flow, source, epoch, batch, after, settled_below, catalog, resent, from_consumer }
    Publish { stamp, batch }
    Batch { vhost, records, death }
    Death { reason, queue, at, exchange, routing_key, only }
    Routed { stamp, vhost, share, dead_letters, spans, queues, positions }
    Relay { to, routed }
    Cast { way, to, is_doubtful, routed }
    Deferred { flow, epoch, batch, share, partition, positions, queues }
    Unwanted { vhost, catalog, addresses }
    Envelope { head, runs, lane }
    Reattachment { consumer, subscription, held, acked, rejected }
    Span { position, records, queues }
    Settled { flow, epoch, batch, share, refused, unrouted }
    Subscription { consumer, no_ack, exclusive, priority, prefetch, credit_bytes, metered, carrier, has_short_cut }
    Delivery { consumer, queue, first, redelivered, returns, records }
}

enums! {
    Parcel {
        0: Publish(publish),
        1: Routed(routed),
        2: Settled(settled),
        3: EpochFailed(flow, epoch),
        4: FlowEnded(flow),
        5: Command(command),
        6: Deliveries(deliveries),
        7: Reply(request, result),
        8: Notice(consumer, notice),
        9: Relay(relay),
        10: Deferred(deferred),
        11: Unwanted(unwanted),
        12: WhoLeads,
        13: Leading { term, serving },
        14: Committed(barrier),
        15: Replication(envelope),
        16: Transfer(envelope),
        17: Inquiry(bytes),
        18: DiskFull(flow, batch),
        19: Cast(cast),
        20: FlowWaits(flow),
    }
    Lane {
        0: Data,
        1: Insight,
    }
    Port {
        0: Front(shard),
        1: Router(shard),
        2: Partition(partition),
        3: Observer,
        4: Cast,
    }
    DeathReason {
        0: Rejected,
        1: Expired,
        2: MaxLength,
        3: DeliveryLimit,
    }
    Command {
        0: Request { id, catalog, queue, operation },
        1: Settle { consumer, outcome, ids, catalog },
        2: Credit(consumer, bytes),
        3: Meter(consumer, metered),
        4: Grant(consumer, count),
        5: Release(consumer),
        6: Reattached(catalog),
        7: Barrier(barrier),
    }
    Operation {
        0: Subscribe(subscription),
        1: Cancel(consumer),
        2: Get { holder, no_ack },
        3: Inspect,
        4: Purge,
        5: Delete { if_unused, if_empty },
        6: Reattach(reattachment),
        7: Suspend(consumer),
        8: Resume { consumer, old_shard, old_id },
    }
    Outcome {
        0: Ack,
        1: Requeue,
        2: Reject,
    }
    Reply {
        0: Done,
        1: Got { delivery, remaining },
        2: Empty,
        3: Counts { messages, consumers },
        4: Removed(count),
    }
    Refusal {
        0: NoQueue,
        1: ExclusiveUse,
        2: InUse,
        3: NotEmpty,
        4: Unavailable,
        5: NotLeader,
    }
    Notice {
        0: Cancelled,
        1: Starved,
        2: Granted { unused },
        3: Clear(is_clear),
    }
}

impl Field for Records {
    fn encode(&self, frame: &mut Encoder) {
        self.bytes().encode(frame);
        self.count().encode(frame);
    }

    fn decode(frame: &mut Decoder<'_>) -> Result<Self, Malformed> {
        let (bytes, count) = (frame.buffer()?, u32::decode(frame)?);
        // Walking the records would cost time for each message. This much keeps a count from sizing an allocation.
        if count as usize > bytes.len() / record::HEADER_BYTES {
            return Err(Malformed("more records than their buffer can hold"));
        }
        Ok(Self::new(bytes, count))
    }
}

impl Wire for Parcel {
    fn lane(&self) -> Lane {
        Parcel::lane(self)
    }

    fn size(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Publish(publish) => publish.batch.records.size(),
                Self::Routed(routed) => routed.spans.iter().map(|span| span.records.size()).sum(),
                Self::Relay(relay) => relay.routed.spans.iter().map(|span| span.records.size()).sum(),
                Self::Replication(Envelope { head, runs, .. }) | Self::Transfer(Envelope { head, runs, .. }) => {
                    head.len() + runs.iter().map(|(_, records)| records.size()).sum::<usize>()
                }
                Self::Deliveries(deliveries) => deliveries.iter().map(|delivery| delivery.records.size()).sum(),
                Self::Reply(_, Ok(Reply::Got { delivery, .. })) => delivery.records.size(),
                _ => 0,
            }
    }

    fn messages(&self) -> Option<(Leg, u32)> {
        let in_spans = |routed: &Routed| routed.spans.iter().map(|span| span.records.count()).sum();
        Some(match self {
            Self::Publish(publish) => (Leg::Published, publish.batch.records.count()),
            Self::Routed(routed) => (Leg::Routed, in_spans(routed)),
            Self::Relay(relay) => (Leg::Routed, in_spans(&relay.routed)),
            Self::Deliveries(all) => (Leg::Delivered, all.iter().map(|delivery| delivery.records.count()).sum()),
            Self::Reply(_, Ok(Reply::Got { .. })) => (Leg::Delivered, 1),
            Self::Replication(envelope) | Self::Transfer(envelope) => {
                (Leg::Copied, envelope.runs.iter().map(|(_, records)| records.count()).sum())
            }
            _ => return None,
        })
    }

    fn refusable(&self) -> bool {
        matches!(self, Self::Publish(_) | Self::Routed(_) | Self::Relay(_))
    }

    fn strands(&self, mut each: impl FnMut(Strand)) -> bool {
        match self {
            Self::Publish(Publish { stamp, .. }) | Self::Routed(Routed { stamp, .. }) => each(Strand::Flow(stamp.flow)),
            Self::Relay(relay) => each(Strand::Flow(relay.routed.stamp.flow)),
            Self::Deliveries(all) => all.iter().for_each(|delivery| each(Strand::Queue(delivery.queue))),
            Self::Replication(_) => each(Strand::Replication),
            // It has to follow only what no data passes.
            Self::Committed(_) => {}
            _ => return false,
        }
        true
    }

    fn split_off_light(&mut self, most_bytes: usize) -> Option<Self> {
        let is_heavy = matches!(self, Self::Deliveries(all) if all.len() > 1) && self.size() > most_bytes;
        let Self::Deliveries(all) = Some(self).filter(|_| is_heavy)? else { return None };
        let mut sizes = HashMap::<_, usize>::default();
        all.iter().for_each(|delivery| *sizes.entry(delivery.queue).or_default() += delivery.records.size());
        sizes.retain(|_, bytes| *bytes <= most_bytes);
        let is_light = !sizes.is_empty() && size_of::<Self>() + sizes.values().sum::<usize>() <= most_bytes;
        is_light.then(|| Self::Deliveries(all.extract_if(.., |it| sizes.contains_key(&it.queue)).collect()))
    }

    fn echo_frames(&self) -> u16 {
        match self {
            // A batch's parts follow each other at once.
            Self::Routed(_) | Self::Relay(_) => 3,
            // Each consumer, and each shard, goes at its own pace.
            Self::Deliveries(_) => 1024,
            _ => 0,
        }
    }
}
