//! Sharing among consumers, metering, and requests that wait for the disk.

use warren_proto::parcel::*;
use warren_proto::{Address, ConsumerId, Port, RequestId};
use warren_runtime::Budget;

use super::rig::*;
use crate::{Kind, Rules};

fn metered(consumer: u64) -> Subscription {
    Subscription { metered: true, ..terms(consumer) }
}

#[test]
fn a_long_backlog_is_dealt_evenly_in_few_reads() {
    let mut rig = Rig::new(durable());
    let sent = rig.subscribe(terms(1)).subscribe(terms(2)).subscribe(terms(3)).publish(&plain(0..1000)).flush();
    assert_eq!([1, 2, 3].map(|consumer| sent.numbers_for(consumer).len()), [334, 333, 333]);
    assert!(sent.seen().iter().map(|seen| seen.number).eq(0..1000));
    assert!(rig.store().reads < 10);
}

#[test]
fn a_waiting_consumer_gets_messages_in_order_of_arrival_whatever_their_priority() {
    let mut rig = Rig::new(Rules { kind: Kind::Classic { max_priority: 9 }, ..durable() });
    rig.subscribe(Subscription { prefetch: 1, ..terms(1) }).publish(&plain(0..1));
    assert_eq!(rig.publish(&[Message { number: 1, priority: 9, ..Message::default() }]).flush().numbers_for(1), [0]);
}

#[test]
fn deliveries_stay_between_the_replies_that_start_and_stop_them() {
    let mut rig = Rig::new(durable());
    let sent = rig.subscribe(terms(1)).publish(&plain(0..2)).request(Operation::Cancel(ConsumerId(1))).flush();
    assert!(matches!(sent.0[..], [Parcel::Reply(..), Parcel::Deliveries(_), Parcel::Reply(..)]));
    assert_eq!(rig.publish(&plain(2..3)).flush().seen(), []);
}

#[test]
fn an_exclusive_consumer_is_alone_until_it_leaves() {
    let exclusive = |consumer| Subscription { exclusive: true, ..terms(consumer) };
    let mut rig = Rig::new(durable());
    rig.subscribe(exclusive(1)).subscribe(terms(2)).command(Command::Release(ConsumerId(1)));
    let (done, refused) = (Ok(Reply::Done), Err(Refusal::ExclusiveUse));
    let replies = rig.subscribe(terms(3)).subscribe(exclusive(4)).flush().replies();
    assert_eq!(replies, [done.clone(), refused.clone(), done, refused.clone()]);

    let mut rig = Rig::new(Rules { single_active_consumer: true, ..durable() });
    assert_eq!(rig.subscribe(exclusive(1)).flush().replies(), [refused]);
}

#[test]
fn a_consumer_cannot_settle_what_it_does_not_hold() {
    let mut rig = Rig::new(durable());
    let seen = rig.subscribe(terms(1)).subscribe(terms(2)).publish(&plain(0..2)).flush().seen();
    rig.settle(Outcome::Ack, &[seen[0], seen[0], seen[1]]).flush();
    assert_eq!(rig.stored(), [1]);
}

#[test]
fn the_loss_of_a_front_requeues_what_its_consumers_held() {
    let mut rig = Rig::new(durable());
    rig.subscribe(terms(1)).publish(&plain(0..2)).finish();
    rig.partition.handle_down(ROUTER.node, rig.now);
    assert_eq!(rig.request(Operation::Inspect).flush().replies(), [Ok(Reply::Counts { messages: 0, consumers: 1 })]);
    rig.request(Operation::Inspect);
    rig.partition.handle_down(FRONT.node, rig.now);
    assert_eq!(rig.flush().0, []);
    assert_eq!(rig.request(Operation::Inspect).flush().replies(), [Ok(Reply::Counts { messages: 2, consumers: 0 })]);
}

#[test]
fn a_subscriber_with_a_short_cut_is_told_while_it_alone_would_get_any_message_at_once() {
    let (mut rig, clear) = (Rig::new(durable()), |is_clear| [(1, Notice::Clear(is_clear))]);
    let own = Subscription { no_ack: true, has_short_cut: true, credit_bytes: 1000, ..terms(1) };
    assert_eq!(rig.subscribe(own).flush().notices(), clear(true));
    assert_eq!(rig.publish(&plain(0..1)).flush().notices(), []);
    assert_eq!(rig.publish(&plain(1..500)).flush().notices(), clear(false));
    assert_eq!(rig.command(Command::Credit(ConsumerId(1), 100)).flush().notices(), []);
    assert_eq!(rig.command(Command::Credit(ConsumerId(1), 1 << 20)).finish().notices(), clear(true));
    assert_eq!(rig.subscribe(terms(2)).flush().notices(), clear(false));
    assert_eq!(rig.command(Command::Release(ConsumerId(2))).flush().notices(), clear(true));
}

#[test]
fn a_metered_consumer_takes_only_what_it_is_granted_and_keeps_no_grant() {
    let mut rig = Rig::new(durable());
    assert_eq!(rig.subscribe(metered(1)).flush().notices(), []);
    let sent = rig.publish(&plain(0..3)).flush();
    assert_eq!((sent.seen(), sent.notices()), (vec![], vec![(1, Notice::Starved)]));
    assert_eq!(rig.publish(&plain(3..4)).flush().notices(), []);

    let sent = rig.command(Command::Grant(ConsumerId(1), 3)).flush();
    assert_eq!(sent.numbers_for(1), [0, 1, 2]);
    assert_eq!(sent.notices(), [(1, Notice::Granted { unused: 0 }), (1, Notice::Starved)]);
    let sent = rig.command(Command::Grant(ConsumerId(1), 3)).flush();
    assert_eq!((sent.numbers_for(1), sent.notices()), (vec![3], vec![(1, Notice::Granted { unused: 2 })]));
    assert_eq!(rig.publish(&plain(4..5)).flush().seen(), []);
    assert_eq!(rig.command(Command::Meter(ConsumerId(1), false)).flush().numbers_for(1), [4]);
}

#[test]
fn one_message_asks_one_metered_consumer_and_the_next_if_that_does_not_answer() {
    let mut rig = Rig::new(durable());
    (1..100).for_each(|consumer| drop(rig.subscribe(metered(consumer)).flush()));
    assert_eq!(rig.publish(&plain(0..1)).finish().notices(), [(1, Notice::Starved)]);
    assert_eq!(rig.pass(5).finish().notices(), [(2, Notice::Starved)]);
}

#[test]
fn a_metered_consumer_gets_its_turn_beside_others_even_with_a_zero_ttl() {
    let mut rig = Rig::new(Rules { message_ttl_ms: Some(0), ..durable() });
    assert_eq!(rig.subscribe(metered(1)).subscribe(terms(2)).publish(&plain(0..1)).finish().seen(), []);
    assert_eq!(rig.pass(2).command(Command::Grant(ConsumerId(1), 9)).finish().numbers_for(1), [0]);
    assert_eq!(rig.publish(&plain(1..2)).finish().numbers_for(2), [1]);
}

#[test]
fn a_full_channel_delays_one_message_once() {
    let mut rig = Rig::new(durable());
    assert_eq!(rig.subscribe(metered(1)).subscribe(terms(2)).publish(&plain(0..3)).finish().numbers_for(2), [0, 1]);
    assert_eq!(rig.pass(5).finish().numbers_for(2), [2]);
    assert_eq!(rig.publish(&plain(3..4)).finish().numbers_for(2), [3]);
}

#[test]
fn gets_and_purges_keep_their_order_while_the_disk_is_read() {
    let mut rig = Rig::new(durable());
    rig.publish(&plain(0..5)).finish();
    rig.store().misses = Some((100, fastrand::Rng::with_seed(0)));
    let get = |holder| Operation::Get { holder: ConsumerId(holder), no_ack: false };
    assert_eq!(rig.request(get(1)).request(get(2)).request(Operation::Purge).request(get(1)).flush().0, []);
    assert_eq!(rig.command(Command::Release(ConsumerId(2))).flush().replies(), [Ok(Reply::Empty)]);

    rig.store().misses = None;
    let replies = rig.finish().replies();
    assert!(matches!(replies[..], [Ok(Reply::Got { remaining: 4, .. }), Ok(Reply::Removed(4)), Ok(Reply::Empty)]));
    assert_eq!(rig.stored(), [0]);
}

#[test]
fn a_requeue_does_not_trim_a_burst_of_the_same_round_that_a_consumer_can_take() {
    let mut rig = Rig::new(Rules { max_length: Some(2), ..durable() });
    let seen = rig.subscribe(terms(1)).publish(&plain(0..1)).finish().seen();
    let sent = rig.publish(&plain(1..5)).settle(Outcome::Requeue, &seen).publish(&plain(5..9)).flush();
    assert_eq!(sent.numbers_for(1), [1, 2, 3, 4, 0, 5, 6, 7, 8]);
}

#[test]
fn a_consumer_that_resumes_from_another_shard_keeps_its_messages_and_stays_the_active_one() {
    let mut rig = Rig::new(Rules { single_active_consumer: true, ..durable() });
    let held = rig.subscribe(terms(1)).subscribe(terms(2)).publish(&plain(0..1)).finish().seen();
    assert!(rig.request(Operation::Suspend(ConsumerId(1))).publish(&plain(1..2)).finish().seen().is_empty());

    let (shard, consumer) = (Address { port: Port::Front(1), ..FRONT }, ConsumerId(7));
    let operation = Operation::Resume { consumer, old_shard: 0, old_id: ConsumerId(1) };
    let resume = Parcel::Command(Command::Request { id: RequestId(0), catalog: INDEX, queue: QUEUE, operation });
    let sent = rig.give(shard, resume.clone()).give(shard, resume).finish();
    assert_eq!((sent.replies(), sent.numbers_for(7)), (vec![Ok(Reply::Done), Err(Refusal::Unavailable)], vec![1]));
    rig.give(
        shard,
        Parcel::Command(Command::Settle { consumer, outcome: Outcome::Ack, ids: ids_of(&held), catalog: INDEX }),
    )
    .finish();
    assert_eq!(rig.stored(), [1]);
}

#[test]
fn large_messages_wait_in_their_queue_while_consumers_have_too_many_unread() {
    const SIZE: u32 = 200_000;
    let (mut rig, overdrafts) = (Rig::new(durable()), Budget::new(SIZE as usize));
    rig.partition.limit_overdrafts(overdrafts.clone());
    for consumer in 1..=9 {
        rig.subscribe(Subscription { credit_bytes: 1000, ..terms(consumer) });
    }
    let large: Vec<_> = (0..9).map(|number| Message { number, size: SIZE, ..Message::default() }).collect();
    assert_eq!(rig.publish(&large).finish().seen().len(), 2);
    assert_eq!(rig.command(Command::Credit(ConsumerId(1), SIZE.into())).finish().numbers_for(3), [2]);
    assert_eq!(rig.command(Command::Release(ConsumerId(2))).finish().numbers_for(4), [1]);
    assert_eq!(rig.request(Operation::Cancel(ConsumerId(3))).finish().numbers_for(5), [3]);
    drop(rig);
    assert_eq!(overdrafts.used_bytes(), 0);
}

#[test]
fn consumers_that_settle_nothing_and_have_no_prefetch_come_to_be_dealt_long_stretches() {
    let mut rig = Rig::new(durable());
    (1..=100).for_each(|consumer| _ = rig.subscribe(terms(consumer)));
    let mut deliveries = |first: u32| {
        let sent = rig.publish(&plain(first..first + 1000)).finish();
        assert_eq!(sent.seen().len(), 1000);
        sent.seen().chunk_by(|this, next| this.consumer == next.consumer).count()
    };
    let counts: Vec<_> = (0..20).map(|batch| deliveries(1000 * batch)).collect();
    assert_eq!((counts[0], counts[15], counts[19]), (1000, 1000, 4));
}
