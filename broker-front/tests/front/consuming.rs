//! Tags, credit, prefetch, and queue nodes that come and go.

use std::time::Duration;

use warren_catalog::{Outcome as Done, Request};
use warren_front::limits::*;
use warren_proto::parcel::*;
use warren_proto::properties::Properties;
use warren_proto::reply_to::{PSEUDO_QUEUE, ReplyTo};
use warren_proto::{ConsumerId, IdRange, MessageId, QueueId};

use crate::rig::*;

fn acked(consumer: ConsumerId, ranges: &[(u64, u64)]) -> Command {
    let ids = ranges.iter().map(|&(first, count)| IdRange::new(MessageId(first), count)).collect();
    Command::Settle { consumer, outcome: Outcome::Ack, ids, catalog: warren_proto::CatalogIndex(0) }
}

#[test]
fn the_acks_of_one_read_become_one_command_for_each_consumer() {
    let mut rig = Rig::new();
    let (a, b) = (rig.consume("a"), rig.consume("b"));
    for (consumer, first) in [(a, 10), (b, 50), (a, 13)] {
        rig.deliver(consumer, first, records(3, b"m"));
    }
    rig.ack([1, 2, 3, 4, 7, 6, 8]);
    assert_eq!(rig.commands(), [acked(a, &[(10, 5)]), acked(b, &[(50, 1), (52, 1)])]);
}

#[test]
fn acks_before_an_unknown_tag_count_and_the_rest_is_requeued() {
    let mut rig = Rig::new();
    let consumer = rig.consume("a");
    rig.deliver(consumer, 0, records(4, b"m"));
    rig.heard();
    rig.ack([3, 1, 2, 3, 4]);
    assert_eq!(rig.commands(), [acked(consumer, &[(2, 1), (0, 2)]), Command::Release(consumer)]);
    assert_eq!(rig.heard(), ["1 PRECONDITION_FAILED - unknown delivery tag 3"]);
}

#[test]
fn credit_returns_only_as_the_socket_takes_deliveries_and_they_never_pause_reading() {
    let mut rig = Rig::new();
    let (consumer, large) = (rig.consume("a"), records(1, &vec![0; 2 * MAX_UNSENT_ANSWER_BYTES]));
    rig.deliver(consumer, 0, large.clone());
    assert_eq!((rig.sent(), rig.is_paused()), (vec![], false));
    assert_eq!(rig.heard(), ["1 Deliver 1"]);
    let raise = MAX_DISTANT_CREDIT_BYTES - FIRST_CREDIT_BYTES;
    assert_eq!(rig.commands(), [Command::Credit(consumer, (large.size() + raise) as u64)]);
}

#[test]
fn a_client_that_does_not_read_its_gets_is_given_no_more() {
    let mut rig = Rig::new();
    rig.write(&frame(1, method!(Basic, basic::Get, queue: "a".into(), no_ack: true)).repeat(2));
    let delivery = delivery(ConsumerId(0), 0, records(1, &vec![0; MAX_UNSENT_ANSWER_BYTES]));
    rig.reply(Reply::Got { delivery, remaining: 1 });
    assert_eq!((rig.sent(), rig.is_paused()), (vec![], true));
    assert_eq!(rig.heard(), ["1 GetOk 1"]);
    assert!(matches!(rig.reply(Reply::Empty), Operation::Get { .. }));
}

#[test]
fn a_channels_prefetch_goes_to_starved_consumers_in_turn() {
    let mut rig = Rig::new();
    rig.call(1, method!(Basic, basic::Qos, prefetch_count: 1, global: true));
    let (a, b) = (rig.consume("a"), rig.consume("b"));
    rig.give(Parcel::Notice(a, Notice::Starved));
    rig.give(Parcel::Notice(b, Notice::Starved));
    assert_eq!(rig.commands(), [Command::Grant(a, 1)]);
    for (tag, (served, next)) in (1..).zip([(a, b), (b, a), (a, b)]) {
        rig.deliver(served, tag, records(1, b"m"));
        rig.give(Parcel::Notice(served, Notice::Granted { unused: 0 }));
        rig.give(Parcel::Notice(served, Notice::Starved));
        assert_eq!(rig.commands(), []);
        rig.ack([tag]);
        assert_eq!(rig.commands(), [acked(served, &[(tag, 1)]), Command::Grant(next, 1)]);
    }
}

#[test]
fn a_consumer_resumes_when_its_node_returns_and_its_old_tags_stay_valid() {
    let mut rig = Rig::new();
    let old = rig.consume("a");
    rig.deliver(old, 0, records(2, b"m"));
    rig.front.handle_link(PARTITION.node, false);
    rig.wait(Duration::from_secs(100));
    rig.front.handle_link(PARTITION.node, true);
    let new = rig.subscribed().consumer;
    assert_ne!(new, old);
    rig.deliver(new, 0, records(2, b"m"));
    rig.ack([1, 2, 3]);
    assert_eq!(rig.commands(), [acked(new, &[(0, 1)])]);
    assert_eq!(rig.heard(), ["1 Deliver 1", "1 Deliver 2", "1 Deliver 3", "1 Deliver 4"]);
}

#[test]
fn a_request_that_a_broken_link_lost_is_made_again() {
    let mut rig = Rig::new();
    rig.call(1, method!(Basic, basic::Consume, queue: "a".into()));
    rig.sent();
    rig.front.handle_link(PARTITION.node, false);
    rig.front.handle_link(PARTITION.node, true);
    rig.subscribed();
    assert_eq!(rig.heard(), ["1 ConsumeOk"]);
}

#[test]
fn without_its_node_a_queue_cannot_be_read_but_can_be_deleted() {
    let mut rig = Rig::new();
    rig.front.handle_link(PARTITION.node, false);
    rig.call(1, method!(Basic, basic::Get, queue: "a".into()));
    rig.call(2, method!(Queue, queue::Delete, queue: "b".into()));
    assert_eq!((rig.heard(), rig.sent(), rig.submitted.len()), (vec![], vec![], 0));
    rig.wait(METHOD_WAIT);
    rig.sent();
    let (ticket, request) = rig.submitted.remove(0);
    assert_eq!(request, Request::DeleteQueue(QueueId(2)));
    rig.front.handle_verdict(ticket, Ok(Done::Done));
    let down = "1 NOT_FOUND - home node 'queue-1' of durable queue 'a' in vhost '/' is down or inaccessible";
    assert_eq!(rig.heard(), [down, "2 DeleteOk"]);
}

#[test]
fn a_delivery_that_is_held_too_long_closes_its_channel() {
    let mut rig = Rig::new();
    let consumer = rig.consume("a");
    rig.deliver(consumer, 0, records(1, b"acked in time"));
    rig.wait(DEFAULT_CONSUMER_TIMEOUT / 2);
    rig.deliver(consumer, 1, records(1, b"held"));
    rig.ack([1]);
    rig.wait(DEFAULT_CONSUMER_TIMEOUT - Duration::from_millis(1));
    assert_eq!((rig.heard().len(), rig.commands().len()), (2, 1));
    rig.wait(Duration::from_millis(1));
    assert!(rig.heard()[0].starts_with("1 PRECONDITION_FAILED - delivery acknowledgement on channel 1 timed out"));
    assert_eq!(rig.commands(), [Command::Release(consumer)]);
}

#[test]
fn a_transaction_settles_only_after_its_publishes_are_safe() {
    let mut rig = Rig::new();
    let consumer = rig.consume("a");
    rig.deliver(consumer, 0, records(1, b"work"));
    rig.call(1, method!(Tx, tx::Select));
    rig.ack([1]);
    rig.write(&publish(1, "", b"result"));
    rig.heard();
    rig.call(1, method!(Tx, tx::Commit));
    let batches = rig.batches();
    rig.accept(&batches);
    assert_eq!((rig.commands(), rig.heard()), (vec![acked(consumer, &[(0, 1)])], vec!["1 CommitOk".into()]));
}

#[test]
fn a_delete_strips_line_ends_from_a_name_and_a_get_does_not() {
    let mut rig = Rig::new();
    rig.call(1, method!(Basic, basic::Get, queue: "a\n".into()));
    rig.call(2, method!(Queue, queue::Delete, queue: "a\n".into()));
    assert!(matches!(rig.reply(Reply::Removed(0)), Operation::Delete { .. }));
    assert_eq!(rig.heard(), ["1 NOT_FOUND - no queue 'a\n' in vhost '/'", "2 DeleteOk"]);
}

#[test]
fn a_direct_reply_that_is_sent_again_is_delivered_once() {
    let mut rig = Rig::new();
    rig.call(1, method!(Basic, basic::Consume, queue: PSEUDO_QUEUE.into(), no_ack: true, nowait: true));
    let (mut request, mut properties) = (Vec::new(), Vec::new());
    Properties { reply_to: Some(PSEUDO_QUEUE.as_bytes()), ..Properties::default() }.write(&mut properties);
    warren_amqp::Publish { address: &[0, 0], mandatory: false, immediate: false }.write(1, &mut request);
    warren_amqp::write_content(1, &properties, b"ping", 4088, &mut request);
    rig.write(&request);
    let Publish { mut stamp, batch } = rig.batches().remove(0);
    let address = Properties::parse(batch.records.first().unwrap().properties).unwrap().reply_to.unwrap();
    let queues = vec![ReplyTo::parse(address).unwrap().token];
    for _ in 0..2 {
        let spans = vec![Span { position: 0, records: records(1, b"pong"), queues: 0..1 }];
        let (queues, positions) = (queues.clone(), Vec::new());
        rig.give(Parcel::Routed(Routed {
            stamp,
            vhost: VHOST,
            share: Share(0),
            dead_letters: false,
            spans,
            queues,
            positions,
        }));
        assert_eq!(rig.sent(), [Parcel::Settled(Settled::accepting(&stamp, Share(0)))]);
        stamp.epoch.0 += 1;
    }
    assert_eq!(rig.heard(), ["1 Deliver 1"]);
}

#[test]
fn a_second_reply_consumer_closes_only_the_channel_even_under_the_same_tag() {
    let mut rig = Rig::new();
    let consume = method!(Basic, basic::Consume, queue: PSEUDO_QUEUE.into(), consumer_tag: "t".into(), no_ack: true);
    rig.write(&frame(1, consume).repeat(2));
    assert_eq!(rig.heard(), ["1 ConsumeOk", "1 PRECONDITION_FAILED - reply consumer already set"]);
}

#[test]
fn a_channel_that_deletes_its_consumers_queue_hears_the_answer_before_the_cancel() {
    let mut rig = Rig::new();
    let consumer = rig.consume("a");
    rig.call(1, method!(Queue, queue::Delete, queue: "a".into()));
    rig.give(Parcel::Notice(consumer, Notice::Cancelled));
    rig.reply(Reply::Removed(0));
    assert_eq!(rig.heard(), ["1 DeleteOk", "1 Cancel"]);
}
