use bytes::Bytes;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::*;
use crate::parcel::*;
use crate::record::{Record, Records};
use crate::*;

/// Numbers of every length, and the largest.
fn number() -> impl Strategy<Value = u64> {
    prop_oneof![9 => (any::<u64>(), 0..64u32).prop_map(|(bits, shift)| bits >> shift), 1 => Just(u64::MAX)]
}

fn records_of(bodies: &[Vec<u8>]) -> Records {
    let mut bytes = Vec::new();
    bodies.iter().for_each(|body| Record { body, ..Record::default() }.write(&mut bytes));
    Records::parse(bytes.into()).unwrap()
}

prop_compose! {
    /// One parcel of every kind, made from the same random parts.
    fn parcels()(
        [a, b, c, d, e, f, g, h] in prop::array::uniform8(number()),
        [yes, also, maybe] in any::<[bool; 3]>(),
        bodies in vec(vec(any::<u8>(), 0..20), 0..4),
        ranges in vec((any::<u32>(), any::<u32>()).prop_map(|(start, end)| start..end), 0..4),
        reason in select(&[DeathReason::Rejected, DeathReason::Expired, DeathReason::MaxLength, DeathReason::DeliveryLimit]),
        outcome in select(&[Outcome::Ack, Outcome::Requeue, Outcome::Reject]),
        port in 0..3usize,
    ) -> Vec<Parcel> {
        let (records, consumer, small) = (records_of(&bodies), ConsumerId(h), g as u32);
        let (flow, epoch) = (FlowId { session: SessionId(a), serial: b }, Epoch(small));
        let port = [Port::Front(a as u16), Port::Router(b as u16), Port::Partition(PartitionId(small))][port];
        let stamp = Stamp {
            flow,
            source: Address { node: NodeId(c), port },
            epoch,
            batch: BatchSeq(d),
            after: yes.then_some(BatchSeq(e)),
            settled_below: BatchSeq(f),
            catalog: CatalogIndex(g),
            resent: also,
        };
        let routing_key = also.then(|| Bytes::from(bodies.concat()));
        let death = Death { reason, queue: "queue".into(), at: Timestamp(a), exchange: Bytes::new(), routing_key };
        let batch = Batch { vhost: VhostId(h), records: records.clone(), death: maybe.then(|| Box::new(death)) };
        let spans = ranges.iter().map(|range| Span { position: small, records: records.clone(), queues: range.clone() });
        let queues = vec![QueueId(a), QueueId(b)];
        let routed = Routed { stamp, share: Share(h), dead_letters: maybe, spans: spans.collect(), queues };
        let settled = Settled { refused: ranges.clone(), unrouted: vec![1..2, 3..4], ..Settled::accepting(&stamp, Share(h)) };
        let delivery = Delivery { consumer, first: MessageId(a), redelivered: yes, returns: small, records };
        let subscription = Subscription {
            consumer,
            no_ack: yes,
            exclusive: also,
            priority: a.wrapping_sub(b).cast_signed(),
            prefetch: small,
            credit_bytes: c,
            metered: maybe,
        };
        let requests = [
            Operation::Subscribe(subscription),
            Operation::Cancel(consumer),
            Operation::Get { holder: consumer, no_ack: yes },
            Operation::Inspect,
            Operation::Purge,
            Operation::Delete { if_unused: yes, if_empty: also },
        ]
        .map(|operation| Command::Request { id: RequestId(a), catalog: CatalogIndex(b), queue: QueueId(c), operation });
        let commands = [
            Command::Settle { consumer, outcome, ids: vec![IdRange::new(MessageId(a), b)] },
            Command::Credit(consumer, a),
            Command::Meter(consumer, yes),
            Command::Grant(consumer, small),
            Command::Release(consumer),
        ];
        let got = Reply::Got { delivery: delivery.clone(), remaining: b };
        let replies = [Reply::Done, got, Reply::Empty, Reply::Counts { messages: a, consumers: small }, Reply::Removed(a)];
        let refusals = [Refusal::NoQueue, Refusal::ExclusiveUse, Refusal::InUse, Refusal::NotEmpty, Refusal::Unavailable];
        let notices = [Notice::Cancelled, Notice::Starved, Notice::Granted { unused: small }];

        let mut parcels = vec![
            Parcel::Publish(Publish { stamp, batch }),
            Parcel::Routed(routed),
            Parcel::Settled(settled),
            Parcel::EpochFailed(flow, epoch),
            Parcel::FlowEnded(flow),
            Parcel::Deliveries(vec![delivery; ranges.len()]),
        ];
        parcels.extend(requests.into_iter().chain(commands).map(Parcel::Command));
        parcels.extend(replies.map(Ok).into_iter().chain(refusals.map(Err)).map(|result| Parcel::Reply(RequestId(c), result)));
        parcels.extend(notices.map(|notice| Parcel::Notice(consumer, notice)));
        parcels
    }
}

fn encode(value: &impl Field) -> (Bytes, Vec<u8>) {
    let mut frame = Encoder::default();
    value.encode(&mut frame);
    let (payload, head) = (frame.payload().concat(), frame.head().to_vec());
    let size = FrameSize { payload_bytes: payload.len() as u64, head_bytes: head.len() as u64 };
    assert_eq!(FrameSize::from_bytes(frame.size().to_bytes()), size);
    (payload.into(), head)
}

fn decode<T: Field>(payload: &Bytes, head: &[u8]) -> Result<T, Malformed> {
    T::decode(&mut Decoder::new(payload, head))
}

proptest! {
    #[test]
    fn every_parcel_reads_back_as_written(parcels in parcels()) {
        let (payload, head) = encode(&parcels);
        prop_assert_eq!(decode(&payload, &head), Ok(parcels));
    }

    #[test]
    fn a_cut_frame_is_malformed(parcels in parcels(), cut: Index) {
        let (payload, head) = encode(&parcels);
        prop_assert!(decode::<Vec<Parcel>>(&payload, &head[..cut.index(head.len())]).is_err());
        prop_assert!(payload.is_empty() || decode::<Vec<Parcel>>(&payload.slice(1..), &head).is_err());
    }

    #[test]
    fn a_damaged_frame_is_malformed_or_means_something(parcels in parcels(), damage in vec(any::<(Index, u8)>(), 1..4)) {
        for parcel in parcels {
            let (payload, mut head) = encode(&parcel);
            damage.iter().for_each(|(place, byte)| *place.get_mut(&mut head) = *byte);
            if let Ok(read) = decode::<Parcel>(&payload, &head) {
                let (payload, head) = encode(&read);
                prop_assert_eq!(decode(&payload, &head), Ok(read));
            }
        }
    }
}

#[test]
fn a_fan_out_crosses_once_and_is_not_copied_on_arrival() {
    let records = records_of(&[vec![7; 1000]]);
    let (payload, head) = encode(&vec![records.clone(); 20]);
    assert_eq!(payload.len(), records.size());
    let read: Vec<Records> = decode(&payload, &head).unwrap();
    assert_eq!(read.iter().filter(|records| records.bytes().as_ptr() == payload.as_ptr()).count(), 20);
}

#[test]
fn sizes_that_the_frame_cannot_back_are_refused() {
    let (none, huge) = (Bytes::new(), encode(&u64::MAX).1);
    assert_eq!(decode::<Vec<Span>>(&none, &huge), Err(Malformed("a list is longer than its frame")));
    assert_eq!(decode::<Bytes>(&none, &huge.repeat(2)), Err(Malformed("a buffer lies outside the payload")));
    assert_eq!(decode::<Records>(&none, &[0, 0, 1]), Err(Malformed("more records than their buffer can hold")));
    assert_eq!(decode::<u64>(&none, &[0xff; 11]), Err(Malformed("an integer is too large")));
}
