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
            from_consumer: false,
        };
        let routing_key = also.then(|| Bytes::from(bodies.concat()));
        let (queue, exchange, only) = ("queue".into(), Bytes::new(), vec![QueueId(a)]);
        let death = Death { reason, queue, at: Timestamp(a), exchange, routing_key, only };
        let batch = Batch { vhost: VhostId(h), records: records.clone(), death: maybe.then(|| Box::new(death)) };
        let spans = ranges.iter().map(|range| Span { position: small, records: records.clone(), queues: range.clone() });
        let queues = vec![QueueId(a), QueueId(b)];
        let (share, positions) = (Share(h), vec![small]);
        let routed = Routed { stamp, vhost: crate::VhostId(7), share, dead_letters: maybe, spans: spans.collect(), queues, positions };
        let (partition, positions) = (PartitionId(small), ranges.clone());
        let deferred = Deferred { flow, epoch, batch: BatchSeq(d), share, partition, positions, queues: vec![QueueId(b)] };
        let runs = vec![(Timestamp(a), records.clone())];
        let envelope = Envelope { head: "head".into(), runs, lane: if yes { Lane::Data } else { Lane::Insight } };
        let settled = Settled { refused: ranges.clone(), unrouted: vec![1..2, 3..4], ..Settled::accepting(&stamp, Share(h)) };
        let delivery = Delivery { consumer, queue: QueueId(a), first: MessageId(a), redelivered: yes, returns: small, records };
        let subscription = Subscription {
            consumer,
            no_ack: yes,
            exclusive: also,
            priority: a.wrapping_sub(b).cast_signed(),
            prefetch: small,
            credit_bytes: c,
            metered: maybe,
            carrier: yes != also,
            has_short_cut: yes != maybe,
        };
        let [held, acked, rejected] = [a, b, c].map(|first| vec![IdRange::new(MessageId(first), d)]);
        let reattachment = Reattachment { consumer, subscription: yes.then(|| subscription.clone()), held, acked, rejected };
        let requests = [
            Operation::Reattach(Box::new(reattachment)),
            Operation::Subscribe(subscription),
            Operation::Cancel(consumer),
            Operation::Get { holder: consumer, no_ack: yes },
            Operation::Inspect,
            Operation::Purge,
            Operation::Delete { if_unused: yes, if_empty: also },
        ]
        .map(|operation| Command::Request { id: RequestId(a), catalog: CatalogIndex(b), queue: QueueId(c), operation });
        let commands = [
            Command::Settle { consumer, outcome, ids: vec![IdRange::new(MessageId(a), b)], catalog: CatalogIndex(b) },
            Command::Credit(consumer, a),
            Command::Meter(consumer, yes),
            Command::Grant(consumer, small),
            Command::Release(consumer),
            Command::Reattached(CatalogIndex(a)),
            Command::Barrier(b),
        ];
        let got = Reply::Got { delivery: delivery.clone(), remaining: b };
        let replies = [Reply::Done, got, Reply::Empty, Reply::Counts { messages: a, consumers: small }, Reply::Removed(a)];
        use Refusal::*;
        let refusals = [NoQueue, ExclusiveUse, InUse, NotEmpty, Unavailable, NotLeader];
        let notices = [Notice::Cancelled, Notice::Starved, Notice::Granted { unused: small }, Notice::Clear(yes)];

        let mut parcels = vec![
            Parcel::Publish(Publish { stamp, batch }),
            Parcel::Relay(Box::new(Relay { to: stamp.source, routed: routed.clone() })),
            Parcel::Routed(routed),
            Parcel::Deferred(deferred),
            Parcel::Unwanted(Unwanted { vhost: VhostId(a), catalog: CatalogIndex(b), addresses: vec!["\x01x".into()] }),
            Parcel::WhoLeads,
            Parcel::Leading { term: a, serving: yes },
            Parcel::Committed(b),
            Parcel::Replication(envelope.clone()),
            Parcel::Transfer(envelope),
            Parcel::Settled(settled),
            Parcel::EpochFailed(flow, epoch),
            Parcel::FlowEnded(flow),
            Parcel::FlowWaits(flow),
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
    let size = FrameSize { payload_bytes: payload.len() as u64, head_bytes: head.len() as u64, kept_payloads: 0 };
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
    assert_eq!(
        decode::<Bytes>(&none, &[&[1, 0], &huge[..], &huge].concat()),
        Err(Malformed("a buffer lies outside the payload"))
    );
    assert_eq!(decode::<Records>(&none, &[1, 0, 0, 0, 1]), Err(Malformed("more records than their buffer can hold")));
    assert_eq!(decode::<Bytes>(&none, &[1, 1, 0, 0]), Err(Malformed("a buffer lies in a payload that was not kept")));
    let (payload, pieces) = (Bytes::from(vec![0; 1 << 20]), [&[9][..], &[0, 0, 0x80, 0x80, 0x40].repeat(9)].concat());
    assert_eq!(decode::<Bytes>(&payload, &pieces), Err(Malformed("too much of it comes in pieces")));
    assert_eq!(decode::<u64>(&none, &[0xff; 11]), Err(Malformed("an integer is too large")));
}

/// Both ends of a link.
#[derive(Default)]
struct Ends(Encoder, Payloads);

impl Ends {
    /// Carries buffers in one frame, and says how much payload that took.
    fn carry(&mut self, buffers: Vec<Bytes>, echo_frames: u16) -> usize {
        let Self(frame, earlier) = self;
        frame.expect_echo(echo_frames);
        buffers.encode(frame);
        let (size, payload) = (FrameSize::from_bytes(frame.finish().to_bytes()), Bytes::from(frame.payload().concat()));
        let read = Vec::<Bytes>::decode(&mut Decoder::new(&payload, frame.head()).after(earlier, &Bytes::from));
        assert!(read == Ok(buffers));
        earlier.keep(payload, size.kept_payloads);
        frame.clear();
        size.payload_bytes as usize
    }
}

proptest! {
    #[test]
    fn slices_cross_once_however_they_overlap_and_arrive_whole_however_little_is_kept(
        frames in vec((vec((0..3000usize, 128..1000usize), 0..4), 0..4u16), 1..12),
    ) {
        let body: Bytes = (0..4000).map(|n| (n % 251) as u8).collect();
        let (mut long, mut short, mut sent, mut wanted) = (Ends::default(), Ends::default(), 0, vec![false; 4000]);
        for (slices, echo_frames) in frames {
            slices.iter().for_each(|&(start, size)| wanted[start..start + size].fill(true));
            let slices: Vec<_> = slices.iter().map(|&(start, size)| body.slice(start..start + size)).collect();
            sent += long.carry(slices.clone(), 100);
            short.carry(slices, echo_frames);
        }
        prop_assert_eq!(sent, wanted.iter().filter(|&&wanted| wanted).count());
    }
}

#[test]
fn a_link_lets_go_of_payloads_when_told_to_and_when_nothing_repeats() {
    let (mut ends, body) = (Ends::default(), || Bytes::from(vec![7; 1 << 20]));
    let first = body();
    assert_eq!([(); 2].map(|()| ends.carry(vec![first.clone()], 9)), [first.len(), 0]);
    ends.0.forget();
    ends.carry(Vec::new(), 0);
    assert!(first.is_unique());

    (0..9).for_each(|_| _ = ends.carry(vec![body()], 9));
    ends.carry(vec![first.clone()], 9);
    assert!(first.is_unique());
    ends.0.note_idle();
    assert_eq!([(); 2].map(|()| ends.carry(vec![first.clone()], 9)), [first.len(), 0]);
}

#[test]
fn the_deliveries_of_quiet_queues_are_split_off_from_a_floods() {
    let parcel = |parts: &[(u64, usize)]| {
        let delivery = |&(queue, bytes): &(u64, usize)| {
            let (consumer, first, records) = (ConsumerId(0), MessageId(0), Records::new(vec![0; bytes].into(), 1));
            Delivery { consumer, queue: QueueId(queue), first, redelivered: false, returns: 0, records }
        };
        Parcel::Deliveries(parts.iter().map(delivery).collect())
    };
    let mut mixed = parcel(&[(1, 5000), (2, 10), (1, 10), (3, 10)]);
    assert_eq!(mixed.split_off_light(1000), Some(parcel(&[(2, 10), (3, 10)])));
    assert_eq!(mixed, parcel(&[(1, 5000), (1, 10)]));
    for parts in [[(1, 10), (2, 10)], [(1, 600), (2, 600)]] {
        assert_eq!(parcel(&parts).split_off_light(1000), None);
    }
}
