//! A dead letter is never lost between its two queues.

use warren_proto::parcel::*;
use warren_proto::record::{Flags, Record, Records};
use warren_proto::{Address, NodeId, QueueId};
use warren_store::Headroom;

use super::rig::*;
use crate::{Overflow, Rules};

/// A queue whose three messages have been rejected, and the batch that carries them.
fn after_rejection() -> (Rig, Publish) {
    let mut rig = Rig::new(with_dead_letters());
    let seen = rig.subscribe(terms(1)).publish(&plain(0..1)).publish(&plain(1..3)).finish().seen();
    let [batch] = &rig.settle(Outcome::Reject, &seen).finish().batches()[..] else { panic!("one batch") };
    assert_eq!(numbers(&batch.batch.records), [0, 1, 2]);
    (rig, batch.clone())
}

#[test]
fn a_dead_letter_is_kept_until_its_batch_is_settled() {
    let (mut rig, batch) = after_rejection();
    assert_eq!((rig.stored(), rig.partition.oldest_catalog()), (vec![0, 1, 2], Some(INDEX)));
    rig.answer(&batch, None).finish();
    assert_eq!((rig.stored(), rig.partition.oldest_catalog()), (vec![], None));
}

#[test]
fn a_failed_epoch_is_sent_again_at_once_and_then_after_a_pause() {
    let (mut rig, batch) = after_rejection();
    rig.partition.handle_down(ROUTER.node, rig.now);
    let again = rig.finish().batches().remove(0);
    assert_eq!((&again.batch, again.stamp.batch, again.stamp.resent), (&batch.batch, batch.stamp.batch, true));
    assert_eq!(rig.give(ROUTER, Parcel::EpochFailed(again.stamp.flow, again.stamp.epoch)).finish().0, []);
    assert_eq!(rig.partition.deadline().map(|at| at.0 - rig.now.0), Some(10));
    assert_eq!(rig.pass(10).finish().batches()[0].batch, batch.batch);
}

#[test]
fn dead_letters_wait_for_a_router() {
    let mut rig = Rig::new(Rules { max_length: Some(0), ..with_dead_letters() });
    rig.learn(|neighbours| neighbours.routers.clear());
    assert_eq!(rig.publish(&plain(0..1)).finish().dead(), []);
    rig.learn(|neighbours| neighbours.routers.push(ROUTER));
    assert_eq!(rig.finish().dead(), [(0, DeathReason::MaxLength)]);
}

#[test]
fn a_dead_letter_for_an_unavailable_queue_is_tried_again_later_or_when_a_node_returns() {
    let (mut rig, batch) = after_rejection();
    assert_eq!(rig.answer(&batch, Some(1..2)).finish().0, []);
    assert_eq!(rig.stored(), [1]);
    let sent = rig.pass(1000).finish();
    assert_eq!(sent.dead(), [(1, DeathReason::Rejected)]);
    rig.answer(&sent.batches()[0], Some(0..1)).finish();
    assert_eq!(rig.pass(1999).finish().0, []);
    rig.partition.handle_up(rig.now);
    assert_eq!(rig.finish().dead(), [(1, DeathReason::Rejected)]);
}

#[test]
fn a_full_queue_drops_a_dead_letter_and_does_not_have_it_sent_again() {
    let mut rig = Rig::new(Rules { max_length: Some(1), overflow: Overflow::RejectPublish, ..durable() });
    let letters = Routed { dead_letters: true, ..rig.batch(&plain(0..2), &[QUEUE]) };
    assert_eq!((rig.route(letters).finish().verdicts(), rig.stored()), (vec![(1, vec![])], vec![0]));
}

#[test]
fn dead_letters_outlive_their_queue() {
    let mut rig = Rig::new(with_dead_letters());
    let seen = rig.subscribe(Subscription { prefetch: 2, ..terms(1) }).publish(&plain(0..3)).finish().seen();
    rig.settle(Outcome::Reject, &seen[..1]).partition.handle_removed(QUEUE);
    let sent = rig.publish(&plain(3..4)).finish();
    assert_eq!((sent.dead(), rig.stored()), (vec![(0, DeathReason::Rejected)], vec![0]));
    rig.answer(&sent.batches()[0], None).finish();
    assert_eq!((rig.store().state.queues.len(), rig.partition.queues()), (0, vec![]));
}

#[test]
fn a_refused_message_is_still_a_dead_letter_after_a_crash() {
    let mut rig = Rig::new(Rules { max_length: Some(1), overflow: Overflow::RejectPublishDlx, ..with_dead_letters() });
    assert_eq!(rig.publish(&plain(0..2)).finish().verdicts(), [(1, vec![1])]);
    let sent = rig.crash().subscribe(terms(1)).finish();
    assert_eq!((sent.numbers_for(1), sent.dead()), (vec![0], vec![(1, DeathReason::MaxLength)]));
}

#[test]
fn dead_letters_beyond_the_window_wait_in_the_store() {
    let mut rig = Rig::new(Rules { max_length: Some(0), ..with_dead_letters() });
    let messages: Vec<_> = plain(0..10_000).into_iter().map(|message| Message { size: 255, ..message }).collect();
    let first = rig.publish(&messages).flush();
    assert!(first.dead().len() < messages.len());
    for batch in first.batches() {
        rig.answer(&batch, None);
    }
    assert!(first.dead().iter().chain(&rig.flush().dead()).map(|(number, _)| *number).eq(0..10_000));
}

#[test]
fn a_destination_that_is_down_holds_up_no_other_and_is_the_only_one_to_get_the_retry() {
    const DOWN: QueueId = QueueId(8);
    let defer = |rig: &mut Rig, Publish { stamp, .. }: &Publish| {
        let routed = Routed { stamp: *stamp, dead_letters: true, ..Rig::new(durable()).batch(&plain(0..2), &[DOWN]) };
        rig.give(ROUTER, crate::refuse(id_of(THERE), ROUTER, &Parcel::Routed(routed)).unwrap().1).finish()
    };
    let (mut rig, batch) = after_rejection();
    // Those that have it know the same batch for a duplicate.
    let again = defer(&mut rig, &batch).batches().remove(0);
    assert_eq!((&again.batch, again.stamp.batch), (&batch.batch, batch.stamp.batch));
    assert_eq!((defer(rig.pass(3000), &again).0, rig.stored()), (vec![], vec![0, 1]));
    assert_eq!(rig.partition.oldest_catalog(), None);

    let seen = rig.publish(&plain(3..4)).finish().seen();
    let sent = rig.settle(Outcome::Reject, &seen).finish();
    assert_eq!(sent.dead(), [(3, DeathReason::Rejected)]);
    let retry = rig.answer(&sent.batches()[0], None).pass(1000).finish().batches().remove(0);
    assert_eq!((numbers(&retry.batch.records), &retry.batch.death.as_ref().unwrap().only), (vec![0, 1], &vec![DOWN]));
    rig.answer(&retry, None).finish();
    assert!(rig.stored().is_empty());
}

#[test]
fn the_next_router_is_tried_when_the_nearest_keeps_failing_or_says_nothing() {
    let farther = Address { node: NodeId(9), ..ROUTER };
    let (mut rig, mut batch) = after_rejection();
    rig.learn(|neighbours| neighbours.routers.push(farther));
    let mut next = |rig: &mut Rig, pause: u64, fail: bool| {
        if fail {
            rig.give(ROUTER, Parcel::EpochFailed(batch.stamp.flow, batch.stamp.epoch));
        }
        let now = rig.pass(pause).now;
        let sent: Vec<_> = rig.partition.flush(INDEX, now).collect();
        let [(to, Parcel::Publish(publish))] = &sent[..] else { return None };
        batch = publish.clone();
        Some(*to)
    };
    assert_eq!([0, 10].map(|pause| next(&mut rig, pause, true)), [Some(ROUTER), Some(farther)]);
    assert_eq!([9_999, 1, 20].map(|pause| next(&mut rig, pause, false)), [None, None, Some(ROUTER)]);
}

#[test]
fn an_unfinished_dead_letter_is_marked_redelivered_after_a_crash() {
    let seen = after_rejection().0.crash().subscribe(terms(2)).finish().seen();
    assert!(seen.iter().map(|seen| (seen.number, seen.redelivered)).eq((0..3).map(|number| (number, true))));
}

#[test]
fn while_room_is_scarce_only_expired_messages_move_within_the_node() {
    const RETRY: QueueId = QueueId(2);
    for (destination, is_held) in [(HERE, true), (THERE, false)] {
        let retry = Rules { message_ttl_ms: Some(0), ..with_dead_letters() };
        let mut rig = Rig::with_queues(vec![(QUEUE, with_dead_letters()), (RETRY, retry)]);
        let seen = rig.subscribe(terms(1)).publish(&plain(0..2)).finish().seen();
        let first = rig.settle(Outcome::Reject, &seen[..1]).finish().batches().remove(0);
        rig.give(destination, Parcel::Settled(Settled::accepting(&first.stamp, Share::WHOLE)));

        rig.store().headroom = Headroom::Scarce;
        let expiring = rig.batch(&plain(2..3), &[RETRY]);
        let mut dead = rig.settle(Outcome::Reject, &seen[1..]).finish().dead();
        dead.extend(rig.route(expiring).pass(1).finish().dead());
        rig.store().headroom = Headroom::Low;
        dead.extend(rig.finish().dead());
        let (rejected, expired) = ((1, DeathReason::Rejected), (2, DeathReason::Expired));
        assert_eq!(dead, if is_held { [expired, rejected] } else { [rejected, expired] });
    }
}

#[test]
fn while_room_is_scarce_a_queue_sends_one_letter_to_learn_where_they_go() {
    for (destination, following) in [(HERE, 0), (THERE, 9)] {
        let mut rig = Rig::new(with_dead_letters());
        let seen = rig.subscribe(terms(1)).publish(&plain(0..10)).finish().seen();
        rig.store().headroom = Headroom::Scarce;
        let [first] = &rig.settle(Outcome::Reject, &seen).finish().batches()[..] else { panic!("one batch") };
        assert_eq!(numbers(&first.batch.records), [0]);
        rig.give(destination, Parcel::Settled(Settled::accepting(&first.stamp, Share::WHOLE)));
        assert_eq!(rig.finish().dead().len(), following);
    }
}

#[test]
fn while_room_is_scarce_a_message_that_is_rejected_again_passes_those_that_would_grow() {
    let (mut rig, first) = after_rejection();
    rig.give(HERE, Parcel::Settled(Settled::accepting(&first.stamp, Share::WHOLE)));
    rig.store().headroom = Headroom::Scarce;
    let mut returned = rig.batch(&plain(5..6), &[QUEUE]);
    let (records, mut bytes) = (&mut returned.spans[0].records, Vec::new());
    Record { flags: Flags::DEAD_LETTERED, ..records.first().unwrap() }.write(&mut bytes);
    *records = Records::new(bytes.into(), 1);
    let mut fresh = rig.batch(&plain(3..5), &[QUEUE]);
    std::mem::swap(&mut returned.stamp, &mut fresh.stamp);

    let seen = rig.route(fresh).route(returned).finish().seen();
    assert_eq!(rig.settle(Outcome::Reject, &seen[..1]).finish().dead(), []);
    rig.settle(Outcome::Ack, &seen[1..2]).settle(Outcome::Reject, &seen[2..]);
    assert_eq!(rig.finish().dead(), [(5, DeathReason::Rejected)]);
    rig.store().headroom = Headroom::Low;
    assert_eq!(rig.finish().dead(), [(3, DeathReason::Rejected)]);
}
