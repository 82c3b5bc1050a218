//! Consumers and requests whose queue gets a new leader, or moves.

use std::sync::Arc;
use std::time::Duration;

use warren_catalog::{Change, Move, Partition, Queue};
use warren_proto::parcel::*;
use warren_proto::*;

use crate::rig::*;

const GROUP: PartitionId = PartitionId(1);
const OLD: Address = Address { node: PARTITION.node, port: Port::Partition(GROUP) };
const NEW: Address = Address { node: NodeId(4), ..OLD };

fn queue(partition: PartitionId, moving: Option<Move>) -> Arc<Queue> {
    Arc::new(Queue { id: QueueId(3), vhost: VHOST, name: "r".into(), partition, moving, ..Queue::default() })
}

/// A rig with a replicated partition that [`OLD`] leads, and the queue `r` in `partition`.
fn rig_with_queue_in(partition: PartitionId) -> Rig {
    let mut rig = Rig::new();
    rig.front.handle_link(NEW.node, true);
    let group = Partition { id: GROUP, replicas: vec![OLD.node, NEW.node], ..Partition::default() };
    rig.update(vec![Change::PartitionSet(group.into()), Change::QueueAdded(queue(partition, None))]);
    assert_eq!(rig.sent(), [Parcel::WhoLeads, Parcel::WhoLeads]);
    assert_eq!(lead(&mut rig, OLD, 1), ["Reattached"]);
    rig
}

fn ids(ranges: &[IdRange]) -> Vec<u64> {
    ranges.iter().flat_map(|range| range.start.0..range.end.0).collect()
}

/// Describes the commands that have been sent, which must all be for `to`.
fn told(rig: &mut Rig, to: Address) -> Vec<String> {
    let describe = |command| match command {
        Command::Request { operation: Operation::Reattach(it), .. } => {
            let role = if it.subscription.is_some() { "subscriber" } else { "holder" };
            format!("{role} holds {:?} acked {:?} rejected {:?}", ids(&it.held), ids(&it.acked), ids(&it.rejected))
        }
        Command::Settle { outcome, ids: ranges, .. } => format!("{outcome:?} {:?}", ids(&ranges)),
        Command::Request { operation, .. } => format!("{operation:?}").split(['(', ' ']).next().unwrap().into(),
        other => format!("{other:?}").split('(').next().unwrap().into(),
    };
    let commands = rig.commands().into_iter().map(describe).collect();
    assert!(rig.receivers.iter().all(|&receiver| receiver == to), "{commands:?} to {:?}", rig.receivers);
    commands
}

fn lead(rig: &mut Rig, leader: Address, term: u64) -> Vec<String> {
    rig.front.handle_parcel(leader, Parcel::Leading { term, serving: true });
    told(rig, leader)
}

fn deliver(rig: &mut Rig, from: Address, consumer: ConsumerId, first: u64, count: u32) {
    let delivery = delivery(consumer, first, records(count, b"m"));
    rig.front.handle_parcel(from, Parcel::Deliveries(vec![delivery]));
}

#[test]
fn a_new_leader_is_told_what_is_held_and_what_may_not_be_committed_and_tags_stay_valid() {
    let mut rig = rig_with_queue_in(GROUP);
    let consumer = rig.consume("r");
    deliver(&mut rig, OLD, consumer, 10, 6);
    rig.ack([1]);
    rig.wait(Duration::from_millis(100));
    let Some(Command::Barrier(barrier)) = rig.commands().pop() else { panic!("no barrier") };
    rig.ack([2]);
    rig.front.handle_parcel(OLD, Parcel::Committed(barrier));
    rig.front.handle_link(OLD.node, false);
    rig.call(1, method!(Basic, basic::Reject, delivery_tag: 3));
    rig.call(1, method!(Basic, basic::Reject, delivery_tag: 4, requeue: true));
    rig.sent();

    let expected =
        ["holder holds [] acked [11] rejected [12]", "subscriber holds [14, 15] acked [] rejected []", "Reattached"];
    assert_eq!(lead(&mut rig, NEW, 2), expected);
    rig.ack([5]);
    assert_eq!((told(&mut rig, NEW), rig.heard().len()), (vec!["Ack [14]".into()], 6));
}

#[test]
fn the_acks_of_a_closed_channel_are_sent_again_until_a_barrier_of_the_present_term_is_answered() {
    let mut rig = rig_with_queue_in(GROUP);
    let consumer = rig.consume("r");
    deliver(&mut rig, OLD, consumer, 0, 1);
    rig.ack([1]);
    rig.call(1, method!(Channel, channel::Close));
    let barrier = |rig: &mut Rig| {
        rig.wait(Duration::from_millis(100));
        let Some(Command::Barrier(barrier)) = rig.commands().pop() else { panic!("no barrier") };
        Parcel::Committed(barrier)
    };
    let (stale, again) = (barrier(&mut rig), ["holder holds [] acked [0] rejected []", "Reattached"]);
    assert_eq!(lead(&mut rig, NEW, 2), again);
    rig.front.handle_parcel(OLD, stale);
    assert_eq!(lead(&mut rig, OLD, 3), again);
    let committed = barrier(&mut rig);
    rig.front.handle_parcel(OLD, committed);
    assert_eq!(lead(&mut rig, NEW, 4), ["Reattached"]);
}

#[test]
fn a_late_delivery_from_the_old_leader_is_passed_on_only_if_it_needs_no_ack() {
    for no_ack in [false, true] {
        let mut rig = rig_with_queue_in(GROUP);
        rig.call(1, method!(Basic, basic::Consume, queue: "r".into(), no_ack: no_ack, nowait: true));
        let consumer = rig.subscribed().consumer;
        lead(&mut rig, NEW, 2);
        deliver(&mut rig, OLD, consumer, 0, 1);
        assert_eq!(rig.heard().len(), usize::from(no_ack));
    }
}

#[test]
fn a_request_is_made_again_at_the_next_leader_and_a_get_loses_nothing_meanwhile() {
    let mut rig = rig_with_queue_in(GROUP);
    rig.call(1, method!(Basic, basic::Get, queue: "r".into(), no_ack: true));
    let [Command::Request { id, operation: Operation::Get { no_ack: false, .. }, .. }] = rig.commands()[..] else {
        panic!("the message would be gone with the reply")
    };
    rig.give(Parcel::Reply(id, Err(Refusal::NotLeader)));
    rig.wait(Duration::from_millis(20));
    assert_eq!(told(&mut rig, OLD), ["Get"]);

    rig.front.handle_parcel(NEW, Parcel::Leading { term: 2, serving: true });
    let [Command::Request { id, operation: Operation::Get { holder, .. }, .. }, _] = rig.commands()[..] else {
        panic!("not asked again")
    };
    let delivery = Delivery { redelivered: true, ..delivery(holder, 7, records(1, b"m")) };
    rig.give(Parcel::Reply(id, Ok(Reply::Got { delivery, remaining: 0 })));
    assert_eq!((rig.heard(), told(&mut rig, NEW)), (vec!["1 GetOk 1".into()], vec!["Ack [7]".into()]));
}

#[test]
fn a_consume_and_a_cancel_that_a_failover_cuts_short_each_end_once() {
    let mut rig = rig_with_queue_in(GROUP);
    rig.call(1, method!(Basic, basic::Consume, queue: "r".into(), consumer_tag: "t".into()));
    rig.sent();
    rig.front.handle_parcel(NEW, Parcel::Leading { term: 2, serving: true });
    let [Command::Request { id, operation: Operation::Subscribe(terms), .. }, _] = &rig.commands()[..] else {
        panic!("not asked again")
    };
    rig.give(Parcel::Reply(*id, Ok(Reply::Done)));
    deliver(&mut rig, NEW, terms.consumer, 0, 1);
    rig.call(1, method!(Basic, basic::Cancel, consumer_tag: "t".into()));
    rig.sent();
    assert_eq!(lead(&mut rig, OLD, 3), ["holder holds [0] acked [] rejected []", "Reattached"]);
    assert_eq!(rig.heard(), ["1 ConsumeOk", "1 Deliver 1", "1 CancelOk"]);
}

#[test]
fn unsettled_publishes_are_sent_again_when_a_leader_changes() {
    let mut rig = rig_with_queue_in(GROUP);
    rig.write(&publish(1, "", b"m"));
    let first = rig.batches().remove(0);
    rig.front.handle_parcel(NEW, Parcel::Leading { term: 2, serving: true });
    assert!(matches!(&rig.sent()[0], Parcel::Publish(again) if again.batch == first.batch && again.stamp.resent));
}

#[test]
fn a_consumer_follows_its_queue_to_another_partition() {
    let (from, to) = (PartitionId(0), GROUP);
    let mut rig = rig_with_queue_in(from);
    let consumer = rig.consume("r");
    deliver(&mut rig, PARTITION, consumer, 0, 2);
    let moving = |switched| Some(Move { id: CatalogIndex(3), from, to, switched });
    let steps = [queue(from, None), queue(from, moving(None)), queue(to, moving(Some(CatalogIndex(4))))];
    let step = |n: usize| vec![Change::QueueChanged { before: steps[n].clone(), after: steps[n + 1].clone() }];
    rig.update(step(0));
    rig.ack([1]);
    assert_eq!(told(&mut rig, PARTITION), ["Ack [0]"]);
    rig.update(step(1));
    let expected = ["holder holds [] acked [0] rejected []", "subscriber holds [1] acked [] rejected []", "Reattached"];
    assert_eq!(told(&mut rig, OLD), expected);
    rig.give(Parcel::Notice(consumer, Notice::Cancelled));
    rig.ack([2]);
    assert_eq!((told(&mut rig, OLD), rig.heard().len()), (vec!["Ack [1]".into()], 2));
}
