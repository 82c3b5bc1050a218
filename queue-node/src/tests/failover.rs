//! What clients see of a queue under a new leader.

use warren_catalog::LEASE;
use warren_proto::parcel::*;

use super::rig::*;
use crate::{Overflow, Rules};

const LEASE_MS: u64 = LEASE.as_millis() as u64;

fn two_at_a_time(consumer: u64) -> Subscription {
    Subscription { prefetch: 2, ..terms(consumer) }
}

/// The next leader of a queue of five messages, of which consumer 1 held the first two.
fn after_failover(rules: Rules) -> (Rig, Vec<Seen>) {
    let mut rig = Rig::replicated(rules);
    let held = rig.subscribe(two_at_a_time(1)).publish(&plain(0..5)).finish().seen();
    (rig.crash(), held)
}

fn marks(sent: &Sent) -> Vec<(u64, u32, bool)> {
    sent.seen().iter().map(|seen| (seen.consumer, seen.number, seen.redelivered)).collect()
}

#[test]
fn a_new_leader_delivers_once_its_fronts_have_reattached_and_marks_nothing_new_as_redelivered() {
    let (mut rig, held) = after_failover(durable());
    let sent = rig.subscribe(terms(2)).reattach(claim(1, Some(two_at_a_time(1)), &held)).finish();
    assert_eq!((sent.replies().len(), sent.seen()), (1, vec![]));
    assert_eq!(marks(&rig.reattached().finish()), [(2, 2, false), (2, 3, false), (2, 4, false)]);
    rig.settle(Outcome::Ack, &held).finish();
    assert_eq!(rig.stored(), [2, 3, 4]);
}

#[test]
fn a_front_that_misses_the_grace_does_not_get_back_what_another_has_been_given() {
    let (mut rig, held) = after_failover(durable());
    assert_eq!(rig.subscribe(Subscription { prefetch: 1, ..terms(2) }).pass(499).finish().0, []);
    assert_eq!(marks(&rig.pass(1).finish()), [(2, 0, true)]);
    rig.reattach(claim(1, None, &held)).settle(Outcome::Ack, &held).finish();
    assert_eq!(rig.stored(), [0, 2, 3, 4]);
}

#[test]
fn a_barrier_is_answered_once_the_settlements_before_it_are_safe() {
    let (mut rig, held) = after_failover(Rules { max_bytes: Some(100), ..durable() });
    rig.store().misses = Some((100, fastrand::Rng::with_seed(0)));
    rig.reattach(Reattachment { acked: ids_of(&held), ..claim(1, None, &[]) }).command(Command::Barrier(3));
    let is_answered = |sent: Sent| sent.0.contains(&Parcel::Committed(3));
    for _ in 0..3 {
        rig.store().sync();
        assert!(!is_answered(rig.flush()), "the acks wait for a read");
    }
    rig.store().misses = None;
    rig.load();
    assert!(!(0..3).any(|_| is_answered(rig.flush())), "the acks are not safe");
    assert!(is_answered(rig.finish()));
    assert_eq!(rig.crash().stored(), [2, 3, 4]);
}

#[test]
fn held_messages_do_not_count_against_a_limit_or_expire_while_their_consumer_is_on_its_way() {
    let limit = Rules { max_length: Some(4), overflow: Overflow::RejectPublish, ..with_dead_letters() };
    let mut rig = Rig::replicated(limit);
    let short_lived = [Message { ttl_ms: Some(5), ..Message::default() }];
    let held = rig.subscribe(two_at_a_time(1)).publish(&short_lived).publish(&plain(1..5)).finish().seen();
    let mut next = rig.batch(&plain(5..7), &[QUEUE]);
    next.stamp.after = None;
    let mut rig = rig.crash();
    assert_eq!(rig.route(next).pass(100).finish().0, []);
    let sent = rig.reattach(claim(1, None, &held)).reattached().finish();
    assert_eq!((sent.verdicts(), sent.dead()), (vec![(3, vec![1])], vec![]));
}

#[test]
fn an_exclusive_consumer_keeps_its_queue_against_a_newcomer_that_asks_first() {
    let (mut rig, held) = after_failover(durable());
    let exclusive = Subscription { exclusive: true, ..two_at_a_time(1) };
    let sent = rig.subscribe(terms(2)).reattach(claim(1, Some(exclusive), &held)).reattached().finish();
    assert_eq!(sent.replies(), [Ok(Reply::Done), Err(Refusal::ExclusiveUse)]);
}

#[test]
fn the_single_active_consumer_stays_active_whoever_reattaches_first() {
    let (mut rig, _) = after_failover(Rules { single_active_consumer: true, ..durable() });
    rig.reattach(claim(2, Some(terms(2)), &[])).finish();
    let mut rig = rig.crash();
    let sent =
        rig.reattach(claim(2, Some(terms(2)), &[])).reattach(claim(1, Some(terms(1)), &[])).reattached().finish();
    assert_eq!(sent.numbers_for(1), [0, 1, 2, 3, 4]);
}

#[test]
fn a_dead_letter_does_not_come_back_to_life() {
    let mut rig = Rig::replicated(with_dead_letters());
    let seen = rig.subscribe(terms(1)).publish(&plain(0..2)).finish().seen();
    rig.settle(Outcome::Reject, &seen[..1]).finish();
    let sent = rig.crash().reattached().subscribe(terms(2)).finish();
    assert_eq!((sent.numbers_for(2), sent.dead()), (vec![1], vec![(0, DeathReason::Rejected)]));
}

#[test]
fn a_queue_whose_consumers_do_not_come_back_is_deleted_after_a_lease() {
    for rules in [Rules { auto_delete: true, ..durable() }, Rules { expires_ms: Some(10), ..durable() }] {
        let (mut rig, _) = after_failover(rules);
        rig.reattached().pass(LEASE_MS - 1).finish();
        assert_eq!(rig.partition.poll_deletion(), None);
        rig.pass(1).finish();
        assert_eq!(rig.partition.poll_deletion(), Some(QUEUE));
    }
    let mut unused = Rig::replicated(Rules { auto_delete: true, ..durable() }).crash();
    unused.reattached().pass(2 * LEASE_MS).finish();
    assert_eq!(unused.partition.poll_deletion(), None);
}

#[test]
fn only_a_leader_that_can_commit_has_a_queue_deleted_and_the_next_one_finishes_the_job() {
    let mut rig = Rig::replicated(durable());
    rig.request(Operation::Delete { if_unused: false, if_empty: false }).flush();
    rig.flush();
    assert_eq!(rig.partition.poll_deletion(), None);
    rig.store().sync();
    let mut rig = rig.crash();
    rig.finish();
    assert_eq!(rig.partition.poll_deletion(), Some(QUEUE));
}

#[test]
fn an_ack_from_before_a_restart_matches_no_new_message() {
    let mut rig = Rig::new(durable());
    let lost = rig.subscribe(terms(1)).publish(&plain(0..1)).flush().seen();
    rig.pass(1);
    let seen = rig.crash().subscribe(terms(2)).publish(&plain(1..2)).finish().seen();
    assert!(seen[0].id > lost[0].id);
}
