//! A dead letter is never lost between its two queues.

use warren_proto::parcel::*;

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
    rig.partition.set_router(None);
    assert_eq!(rig.publish(&plain(0..1)).finish().dead(), []);
    rig.partition.set_router(Some(ROUTER));
    assert_eq!(rig.finish().dead(), [(0, DeathReason::MaxLength)]);
}

#[test]
fn a_dead_letter_for_an_unavailable_queue_is_tried_again_later_or_when_a_node_returns() {
    let (mut rig, batch) = after_rejection();
    assert_eq!(rig.answer(&batch, Some(1..2)).finish().0, []);
    assert_eq!(rig.stored(), [1]);
    let sent = rig.pass(5000).finish();
    assert_eq!(sent.dead(), [(1, DeathReason::Rejected)]);
    rig.answer(&sent.batches()[0], Some(0..1)).finish();
    assert_eq!(rig.pass(5000).finish().0, []);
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
