//! Confirms, retries and restarts.

use warren_proto::flow::FLOW_IDLE_LIMIT;
use warren_proto::parcel::*;
use warren_proto::{BatchSeq, ConsumerId, Epoch, FlowId, QueueId};

use super::rig::*;
use crate::{Kind, Overflow, Rules, refuse};

/// The batch as a new epoch sends it.
fn resent(routed: &Routed, after: Option<u64>) -> Routed {
    let stamp = Stamp { epoch: Epoch(2), after: after.map(BatchSeq), resent: true, ..routed.stamp };
    Routed { stamp, ..routed.clone() }
}

fn marks(sent: &Sent) -> Vec<(u32, bool)> {
    sent.seen().iter().map(|seen| (seen.number, seen.redelivered)).collect()
}

#[test]
fn a_logged_batch_is_delivered_at_once_but_confirmed_only_when_it_is_safe() {
    let mut rig = Rig::new(durable());
    let sent = rig.subscribe(terms(1)).publish(&plain(0..2)).flush();
    assert_eq!((sent.numbers_for(1), sent.verdicts()), (vec![0, 1], vec![]));
    rig.store().sync();
    assert_eq!(rig.publish(&plain(2..3)).flush().verdicts(), [(1, vec![])]);
}

#[test]
fn a_batch_that_logs_nothing_is_confirmed_at_once() {
    assert_eq!(Rig::new(Rules::default()).publish(&plain(0..2)).flush().verdicts(), [(1, vec![])]);
}

#[test]
fn a_batch_for_a_deleted_queue_is_accepted_and_dropped() {
    let mut rig = Rig::new(durable());
    rig.partition.handle_removed(QUEUE);
    assert_eq!(rig.publish(&plain(0..2)).flush().verdicts(), [(1, vec![])]);
    assert_eq!((rig.store().appends, rig.store().state.queues.len()), (0, 0));
}

#[test]
fn a_duplicate_gets_the_verdict_of_its_original_once_that_is_safe_and_after_a_crash() {
    let mut rig = Rig::new(Rules { max_length: Some(2), overflow: Overflow::RejectPublish, ..durable() });
    let batch = rig.batch(&plain(0..3), &[QUEUE]);
    rig.route(batch.clone()).flush();
    assert_eq!(rig.route(resent(&batch, None)).flush().verdicts(), []);
    assert_eq!(rig.finish().verdicts(), [(1, vec![2]), (1, vec![2])]);

    let mut rig = rig.crash();
    assert_eq!(rig.route(resent(&batch, None)).finish().verdicts(), [(1, vec![2])]);
    assert_eq!(rig.stored(), [0, 1]);
}

#[test]
fn a_gap_fails_the_epoch_and_takes_nothing() {
    let mut rig = Rig::new(durable());
    rig.batch(&plain(0..1), &[QUEUE]);
    assert_eq!(rig.publish(&plain(1..2)).finish().0, [Parcel::EpochFailed(FLOW, Epoch(1))]);
    assert!(rig.stored().is_empty());
}

#[test]
fn whatever_may_have_been_delivered_before_a_crash_is_marked() {
    let mut rig = Rig::new(durable());
    rig.subscribe(terms(1)).publish(&plain(0..1)).finish();
    let [lost, new] = [1..2, 2..3].map(|numbers| rig.batch(&plain(numbers), &[QUEUE]));
    assert_eq!(marks(&rig.route(lost.clone()).flush()), [(1, false)]);

    let mut rig = rig.crash();
    let new = Routed { stamp: Stamp { epoch: Epoch(2), ..new.stamp }, ..new };
    let sent = rig.route(resent(&lost, None)).route(new).subscribe(terms(2)).finish();
    assert_eq!(marks(&sent), [(0, true), (1, true), (2, false)]);
}

#[test]
fn a_resent_batch_that_no_earlier_run_can_have_seen_is_not_marked() {
    let mut rig = Rig::new(durable());
    let batch = rig.batch(&plain(0..1), &[QUEUE]);
    assert_eq!(marks(&rig.subscribe(terms(1)).route(resent(&batch, None)).finish()), [(0, false)]);
}

#[test]
fn closing_says_where_the_undelivered_messages_begin() {
    let mut rig = Rig::new(durable());
    let seen = rig.subscribe(Subscription { prefetch: 2, ..terms(1) }).publish(&plain(0..5)).finish().seen();
    assert_eq!(rig.partition.close().1, [(QUEUE, seen[1].id.plus(1))]);
}

#[test]
fn delivery_counts_expiry_and_weights_survive_a_crash() {
    let kind = Kind::Quorum { delivery_limit: None };
    let mut rig = Rig::new(Rules { kind, max_bytes: Some(10), ..durable() });
    let message = |number, ttl_ms| Message { number, size: 3, ttl_ms, ..Message::default() };
    rig.publish(&[message(0, Some(50))]).publish(&[message(1, None), message(2, None)]);
    rig.subscribe(terms(1)).finish();
    rig.command(Command::Release(ConsumerId(1))).finish();

    let mut rig = rig.crash();
    rig.pass(51).finish();
    assert_eq!(rig.stored(), [1, 2]);
    let mut batch = rig.batch(&[message(3, None), message(4, None)], &[QUEUE]);
    batch.stamp.flow.serial += 1;
    rig.route(batch).finish();
    let seen = rig.subscribe(terms(2)).finish().seen();
    assert_eq!(seen.iter().map(|seen| (seen.number, seen.returns)).collect::<Vec<_>>(), [(2, 1), (3, 0), (4, 0)]);
}

#[test]
fn a_queue_that_was_deleted_while_the_partition_was_down_is_dropped() {
    let mut rig = Rig::new(durable());
    rig.publish(&plain(0..2)).finish();
    let mut rig = rig.crash_into(vec![(QueueId(2), durable())]);
    assert_eq!(rig.store().state.queues.keys().collect::<Vec<_>>(), [&QueueId(2)]);
}

#[test]
fn without_room_batches_wait_in_order_while_consumers_and_dead_letters_go_on() {
    let mut rig = Rig::new(durable());
    rig.publish(&plain(0..1)).finish();
    rig.store().no_room = true;
    let [first, second] = [2..3, 3..4].map(|numbers| rig.batch(&plain(numbers), &[QUEUE]));
    let mut letter = Routed { dead_letters: true, ..rig.batch(&plain(1..2), &[QUEUE]) };
    letter.stamp = Stamp { flow: FlowId { serial: 2, ..FLOW }, after: None, ..letter.stamp };
    rig.route(first.clone()).route(second.clone()).route(resent(&first, None)).route(letter);
    let sent = rig.subscribe(terms(1)).finish();
    assert_eq!((sent.numbers_for(1), sent.verdicts()), (vec![0, 1], vec![(4, vec![])]));

    rig.store().no_room = false;
    let sent = rig.route(resent(&second, Some(2))).finish();
    assert_eq!((sent.numbers_for(1), sent.verdicts()), (vec![2, 3], vec![(2, vec![]), (3, vec![])]));
}

#[test]
fn a_full_disk_is_announced_once_and_a_source_that_starts_to_consume_gets_past_it() {
    let mut rig = Rig::new(durable());
    rig.store().no_room = true;
    let [first, second, mut third] = [0..1, 1..2, 2..3].map(|numbers| rig.batch(&plain(numbers), &[QUEUE]));
    assert_eq!(rig.route(first).finish().0, [Parcel::DiskFull(FLOW, BatchSeq(1))]);
    assert!(rig.route(second).finish().0.is_empty());
    third.stamp.from_consumer = true;
    assert_eq!(rig.route(third).finish().verdicts(), [1, 2, 3].map(|batch| (batch, vec![])));
}

#[test]
fn while_the_disk_is_behind_small_batches_overtake_a_flood_up_to_a_bound() {
    let mut rig = Rig::new(durable());
    rig.store().is_behind = true;
    let mut flood = rig.batch(&[Message { size: 250, ..Message::default() }; 400], &[QUEUE]);
    flood.stamp.flow.serial += 1;
    assert!(rig.route(flood).finish().0.is_empty());
    let mut small = |number| {
        let mut batch = rig.batch(&[Message { number, size: 230, ..Message::default() }; 16], &[QUEUE]);
        batch.stamp.after.take_if(|_| number == 0);
        rig.route(batch).finish().verdicts().len()
    };
    let taken: usize = (0..400).map(&mut small).sum();
    assert!((200..270).contains(&taken), "{taken}");
    rig.store().is_behind = false;
    assert_eq!(rig.finish().verdicts().len(), 401 - taken);
}

#[test]
fn a_fan_out_is_stored_once_and_leaves_as_one_parcel_of_identical_slices() {
    let queues = [1, 2, 3].map(QueueId);
    let mut rig = Rig::with_queues(queues.map(|id| (id, durable())).into());
    queues.iter().for_each(|&id| drop(rig.request_of(id, Operation::Subscribe(terms(id.0))).flush()));
    let batch = rig.batch(&plain(0..9), &queues);
    let slice = batch.spans[0].records.bytes().as_ptr_range();
    let [Parcel::Deliveries(deliveries)] = &rig.route(batch).flush().0[..] else { panic!("one parcel") };
    assert_eq!(deliveries.iter().map(|it| it.records.bytes().as_ptr_range()).collect::<Vec<_>>(), vec![slice; 3]);
    assert_eq!(rig.store().appends, 1);
}

#[test]
fn a_fan_out_that_full_queues_turn_into_dead_letters_is_stored_once_too() {
    let rules = Rules { max_length: Some(0), overflow: Overflow::RejectPublishDlx, ..with_dead_letters() };
    let queues = [1, 2, 3].map(QueueId);
    let mut rig = Rig::with_queues(queues.map(|id| (id, rules.clone())).into());
    let batch = rig.batch(&plain(0..9), &queues);
    assert_eq!((rig.route(batch).finish().dead().len(), rig.store().appends), (27, 1));
}

#[test]
fn a_flow_is_forgotten_when_it_ends_or_stays_silent() {
    let almost = FLOW_IDLE_LIMIT.as_millis() as u64 - 1;
    let mut rig = Rig::new(durable());
    rig.publish(&plain(0..1)).finish();
    rig.pass(almost).publish(&plain(1..2)).finish();
    rig.pass(almost).finish();
    assert_eq!(rig.store().state.marks.len(), 1);
    rig.pass(1).finish();
    assert_eq!((rig.store().state.marks.len(), rig.partition.deadline()), (0, None));

    let mut rig = Rig::new(durable());
    rig.publish(&plain(0..1)).finish();
    rig.give(FRONT, Parcel::FlowEnded(FLOW)).finish();
    assert_eq!((rig.store().state.marks.len(), rig.partition.deadline()), (0, None));
}

#[test]
fn a_flow_that_says_it_waits_is_known_again_after_hours() {
    let mut rig = Rig::new(durable());
    let batch = rig.batch(&plain(0..1), &[QUEUE]);
    rig.route(batch.clone()).finish();
    for _ in 0..9 {
        rig.pass(FLOW_IDLE_LIMIT.as_millis() as u64 / 2).finish();
        rig.give(FRONT, Parcel::FlowWaits(FLOW)).finish();
    }
    assert_eq!(rig.route(resent(&batch, None)).finish().verdicts(), [(1, vec![])]);
    assert_eq!(rig.store().appends, 1);
}

#[test]
fn a_stopped_partition_confirms_nothing_and_leaves_nobody_waiting() {
    let mut rig = Rig::new(durable());
    rig.subscribe(Subscription { prefetch: 1, ..terms(1) });
    let batch = rig.batch(&plain(0..2), &[QUEUE]);
    rig.route(batch.clone()).flush();
    rig.store().misses = Some((100, fastrand::Rng::with_seed(0)));
    rig.request(Operation::Get { holder: ConsumerId(2), no_ack: true }).flush();

    let last = Sent(rig.partition.abort().1.into_iter().map(|(_, parcel)| parcel).collect());
    assert_eq!((&last.0[0], last.verdicts()), (&Parcel::EpochFailed(FLOW, Epoch(1)), vec![]));
    assert_eq!(last.replies(), [Err(Refusal::Unavailable)]);
    assert!(last.notices().contains(&(1, Notice::Cancelled)));
    let (to, verdict) = refuse(id_of(HERE), ROUTER, &Parcel::Routed(resent(&batch, None))).unwrap();
    assert_eq!((to, Sent(vec![verdict]).verdicts()), (FRONT, vec![(1, vec![0, 1])]));
}

#[test]
fn refusals_of_regrouped_records_name_their_positions_in_the_batch() {
    let mut rig = Rig::new(Rules { max_length: Some(1), overflow: Overflow::RejectPublish, ..durable() });
    let mut routed = Routed { positions: vec![1, 0, 2, 3, 7], ..rig.batch(&plain(0..4), &[QUEUE]) };
    routed.spans[0].position = 1;
    let (_, refusal) = refuse(id_of(HERE), ROUTER, &Parcel::Routed(routed.clone())).unwrap();
    assert_eq!(Sent(vec![refusal]).verdicts(), [(1, vec![0, 2, 3, 7])]);
    assert_eq!(rig.route(routed.clone()).finish().verdicts(), [(1, vec![2, 3, 7])]);
    assert_eq!(rig.crash().route(resent(&routed, None)).finish().verdicts(), [(1, vec![2, 3, 7])]);
}
