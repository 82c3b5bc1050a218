//! Deletion, and work that takes more than a round.

use warren_proto::parcel::*;
use warren_proto::{ConsumerId, QueueId};

use super::rig::*;
use crate::Rules;
use crate::partition::BACKLOGS_WOKEN_AT_ONCE;

#[test]
fn a_delete_is_answered_once_the_catalog_has_done_it() {
    let delete = |if_unused, if_empty| Operation::Delete { if_unused, if_empty };
    let mut rig = Rig::new(durable());
    rig.subscribe(Subscription { prefetch: 1, ..terms(1) }).publish(&plain(0..3)).finish();
    let replies = rig.request(delete(true, false)).request(delete(false, true)).flush().replies();
    assert_eq!((replies, rig.partition.poll_deletion()), (vec![Err(Refusal::InUse), Err(Refusal::NotEmpty)], None));

    assert_eq!(rig.request(delete(false, false)).request(Operation::Inspect).finish().0, []);
    assert_eq!([(); 2].map(|()| rig.partition.poll_deletion()), [Some(QUEUE), None]);
    rig.partition.handle_removed(QUEUE);
    let sent = rig.finish();
    assert_eq!((sent.notices(), sent.replies()), (vec![(1, Notice::Cancelled)], vec![]));
    rig.partition.handle_deleted(QUEUE);
    assert_eq!(rig.finish().replies(), [Ok(Reply::Removed(2)), Err(Refusal::NoQueue)]);
    assert!(rig.store().state.queues.is_empty());
}

#[test]
fn a_message_confirmed_while_a_deletion_is_pending_survives_if_the_queue_does() {
    let mut rig = Rig::new(durable());
    rig.request(Operation::Delete { if_unused: false, if_empty: false });
    assert_eq!(rig.publish(&plain(0..1)).finish().verdicts(), [(1, vec![])]);
    assert_eq!(rig.crash().stored(), [0]);
}

#[test]
fn an_auto_delete_queue_goes_before_its_last_cancel_is_answered() {
    let mut rig = Rig::new(Rules { auto_delete: true, ..durable() });
    rig.request(Operation::Get { holder: ConsumerId(9), no_ack: false }).command(Command::Release(ConsumerId(9)));
    rig.subscribe(terms(1)).subscribe(terms(2)).command(Command::Release(ConsumerId(1))).finish();
    assert_eq!(rig.partition.poll_deletion(), None);
    assert_eq!(rig.request(Operation::Cancel(ConsumerId(2))).finish().0, []);
    assert_eq!(rig.partition.poll_deletion(), Some(QUEUE));
    rig.partition.handle_deleted(QUEUE);
    assert_eq!(rig.finish().replies(), [Ok(Reply::Done)]);
}

#[test]
fn a_queue_expires_when_nobody_has_consumed_got_or_declared_for_its_time() {
    let mut rig = Rig::new(Rules { expires_ms: Some(100), ..durable() });
    rig.pass(100).request(Operation::Inspect).finish();
    rig.pass(100).request(Operation::Get { holder: ConsumerId(9), no_ack: true }).finish();
    rig.pass(100).subscribe(terms(1)).finish();
    rig.pass(500).command(Command::Release(ConsumerId(1))).finish();
    rig.pass(100).publish(&plain(0..1)).finish();
    assert_eq!(rig.partition.poll_deletion(), None);
    rig.pass(1).finish();
    assert_eq!(rig.partition.poll_deletion(), Some(QUEUE));
}

#[test]
fn expiring_a_long_backlog_is_spread_over_rounds() {
    let mut rig = Rig::new(Rules { message_ttl_ms: Some(10), ..durable() });
    for message in plain(0..2000) {
        rig.publish(&[message]);
    }
    rig.finish();
    rig.pass(11).flush();
    assert!((1000..2000).contains(&rig.stored().len()));
    rig.finish();
    assert!(rig.stored().is_empty());
}

#[test]
fn purging_and_trimming_read_no_message() {
    let mut rig = Rig::new(Rules { max_length: Some(10), ..durable() });
    let replies = rig.publish(&plain(0..1000)).request(Operation::Purge).flush().replies();
    assert_eq!((replies, rig.store().reads, rig.stored()), (vec![Ok(Reply::Removed(10))], 0, vec![]));
}

#[test]
fn after_a_restart_many_backlogs_are_looked_at_gradually_but_one_that_is_asked_for_at_once() {
    let ids: Vec<_> = (1..=1000).map(QueueId).collect();
    let queues: Vec<_> = ids.iter().map(|&id| (id, Rules { message_ttl_ms: Some(10), ..durable() })).collect();
    let mut rig = Rig::with_queues(queues.clone());
    let batch = rig.batch(&plain(0..1), &ids);
    rig.route(batch).finish();
    rig.pass(20);

    let mut rig = rig.crash_into(queues);
    rig.finish();
    let unexpired = |rig: &Rig| ids.iter().filter(|&&id| rig.partition.report(id).unwrap().ready > 0).count();
    assert_eq!(unexpired(&rig), ids.len() - BACKLOGS_WOKEN_AT_ONCE);
    assert_eq!(rig.partition.backlog().ready, unexpired(&rig) as u64);
    rig.request_of(ids[999], Operation::Inspect).finish();
    assert_eq!(unexpired(&rig), ids.len() - BACKLOGS_WOKEN_AT_ONCE - 1);
    rig.pass(50).finish();
    assert_eq!(unexpired(&rig), 0);
}
