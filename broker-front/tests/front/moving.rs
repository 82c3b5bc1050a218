//! Connections that move to another shard.

use std::time::Duration;

use warren_catalog::{Change, User};
use warren_front::Migrant;
use warren_proto::parcel::{Command, Operation, Outcome, Parcel, Refusal, Reply};
use warren_proto::reply_to::PSEUDO_QUEUE;
use warren_proto::{ConsumerId, IdRange, MessageId, NodeId, Port};

use crate::rig::*;

fn is_ready(rig: &mut Rig) -> bool {
    rig.front.needs(rig.id).move_to == Some(1)
}

/// Takes the connection off its shard, where nothing may be left of it, and switches the rig to the next.
fn take(rig: &mut Rig) -> Migrant {
    assert!(is_ready(rig));
    let migrant = rig.front.take_migrant(rig.id).unwrap();
    let left = rig.switch_shard();
    assert_eq!((left.is_empty(), left.next_timer()), (true, None));
    migrant
}

fn arrive(rig: &mut Rig, migrant: Migrant) {
    let flow = rig.next_flow();
    rig.id = rig.front.handle_migrant(migrant, flow).unwrap();
}

/// A connection between shards, whose consumer holds messages 10 and 11 and is known by the id that is given too.
fn consumer_under_way(rig: &mut Rig) -> (Migrant, ConsumerId) {
    rig.call(2, method!(Basic, basic::Get, queue: "b".into()));
    rig.reply(Reply::Empty);
    let old_id = rig.consume("a");
    rig.deliver(old_id, 10, records(1, b"m"));
    assert!(rig.front.move_connection(rig.id, 1));
    let commands = rig.commands();
    let [Command::Release(_), Command::Request { id, operation: Operation::Suspend(suspended), .. }] = commands[..]
    else {
        panic!("{commands:?}")
    };
    rig.deliver(old_id, 11, records(1, b"m"));
    assert_eq!((suspended, is_ready(rig)), (old_id, false));
    rig.give(Parcel::Reply(id, Ok(Reply::Done)));
    (take(rig), old_id)
}

#[test]
fn a_publisher_moves_once_it_is_settled_with_its_half_message_its_confirms_and_its_heartbeats() {
    let (mut rig, second) = (Rig::with_heartbeat(2), publish(1, "", b"second"));
    rig.call(1, method!(Confirm, confirm::Select, nowait: true));
    rig.write(&[&publish(1, "", b"first"), &second[..30]].concat());
    let before = rig.batches();
    assert!(rig.front.move_connection(rig.id, 1));
    assert_eq!((rig.is_paused(), is_ready(&mut rig)), (true, false));
    rig.accept(&before);
    let migrant = take(&mut rig);
    arrive(&mut rig, migrant);

    rig.write(&second[30..]);
    let after = rig.batches();
    assert_eq!((bodies(&after), after[0].stamp.source.port), (vec![b"second".to_vec()], Port::Front(1)));
    assert_ne!(after[0].stamp.flow, before[0].stamp.flow);
    rig.accept(&after);
    assert_eq!(rig.heard(), ["1 Ack 1", "1 Ack 2"]);
    rig.wait(Duration::from_secs(2));
    assert_eq!(rig.heard(), ["heartbeat"]);
}

#[test]
fn a_consumer_moves_with_its_tags_and_its_unwritten_deliveries() {
    let mut rig = Rig::new();
    let (migrant, was) = consumer_under_way(&mut rig);
    arrive(&mut rig, migrant);
    let Operation::Resume { consumer, old_shard: 0, old_id } = rig.reply(Reply::Done) else { panic!("not resumed") };
    assert!(old_id == was && consumer != was);
    rig.deliver(consumer, 12, records(1, b"m"));
    assert_eq!(rig.heard(), ["2 GetEmpty", "1 Deliver 1", "1 Deliver 2", "1 Deliver 3"]);
    rig.ack([1, 2, 3]);
    let ids = vec![IdRange::new(MessageId(10), 3)];
    assert_eq!(
        rig.commands(),
        [Command::Settle { consumer, outcome: Outcome::Ack, ids, catalog: warren_proto::CatalogIndex(0) }]
    );
}

#[test]
fn a_consumer_that_its_queue_has_forgotten_on_the_way_is_attached_again() {
    let mut rig = Rig::new();
    let (migrant, _) = consumer_under_way(&mut rig);
    arrive(&mut rig, migrant);
    let [Command::Request { id, .. }] = rig.commands()[..] else { panic!("not resumed") };
    rig.give(Parcel::Reply(id, Err(Refusal::Unavailable)));
    rig.wait(Duration::from_secs(1));
    let Operation::Reattach(claim) = rig.reply(Reply::Done) else { panic!("not attached") };
    assert_eq!((claim.held.len(), claim.subscription.is_some()), (2, true));
}

#[test]
fn a_shard_that_does_not_reach_a_consumers_queue_gives_the_connection_back() {
    let mut rig = Rig::new();
    let (migrant, _) = consumer_under_way(&mut rig);
    rig.front.handle_link(PARTITION.node, false);
    let flow = rig.next_flow();
    assert_eq!(rig.front.handle_migrant(migrant, flow).unwrap_err().origin(), 0);
}

#[test]
fn a_connection_whose_user_is_deleted_on_the_way_is_closed() {
    let mut rig = Rig::new();
    assert!(rig.front.move_connection(rig.id, 1));
    let migrant = take(&mut rig);
    rig.update(vec![Change::UserRemoved(User { id: 1, name: "guest".into(), ..User::default() }.into())]);
    arrive(&mut rig, migrant);
    assert!(rig.heard()[0].starts_with("0 CONNECTION_FORCED"));
}

#[test]
fn a_move_that_takes_too_long_is_called_off_and_a_late_answer_changes_nothing() {
    let mut rig = Rig::new();
    let consumer = rig.consume("a");
    assert!(rig.front.move_connection(rig.id, 1));
    let [Command::Request { id, .. }] = rig.commands()[..] else { panic!("not suspended") };
    rig.wait(Duration::from_secs(1));
    assert_eq!(rig.reply(Reply::Done), Operation::Resume { consumer, old_shard: 0, old_id: consumer });
    assert!(!rig.is_paused() && rig.front.move_connection(rig.id, 1));
    rig.give(Parcel::Reply(id, Ok(Reply::Done)));
    assert!(!is_ready(&mut rig));
}

#[test]
fn a_connection_stays_during_its_handshake_and_while_it_has_a_reply_address_or_a_shared_prefetch() {
    let (new, mut replies, mut shared) = (Rig::accepted("127.0.0.1:1"), Rig::new(), Rig::new());
    replies.call(1, method!(Basic, basic::Consume, queue: PSEUDO_QUEUE.into(), no_ack: true));
    shared.call(1, method!(Basic, basic::Qos, prefetch_count: 1, global: true));
    assert_eq!([new, replies, shared].map(|mut rig| rig.front.move_connection(rig.id, 1)), [false; 3]);
}

#[test]
fn a_client_that_was_waiting_for_its_turn_when_it_moved_is_still_dropped_for_its_silence() {
    let mut rig = Rig::with_heartbeat(1);
    rig.front.set_in_line(rig.id, true);
    assert!(rig.front.move_connection(rig.id, 1));
    let migrant = take(&mut rig);
    arrive(&mut rig, migrant);
    rig.wait(Duration::from_secs(9));
    assert!(rig.is_hung_up());
}

#[test]
fn a_publisher_keeps_its_routers_node() {
    let mut rig = Rig::opened(0, vec![ROUTER, NodeId(4)]);
    let used = |rig: &mut Rig| {
        rig.front.handle_link(NodeId(4), true);
        rig.write(&publish(1, "", b"m"));
        let batches = rig.batches();
        rig.accept(&batches);
        rig.receivers[0].node
    };
    let before = used(&mut rig);
    assert!(rig.front.move_connection(rig.id, 1));
    let migrant = take(&mut rig);
    arrive(&mut rig, migrant);
    assert_eq!(used(&mut rig), before);
}

#[test]
fn a_client_that_has_taken_a_message_without_holding_it_is_still_a_worker_afterwards() {
    let mut rig = Rig::new().past_first_flight();
    rig.get_without_ack("a");
    rig.wait(Duration::from_secs(9));
    assert!(rig.front.move_connection(rig.id, 1));
    let migrant = take(&mut rig);
    arrive(&mut rig, migrant);
    rig.sent();
    rig.write(&publish(1, "", b"m"));
    assert!(rig.batches()[0].stamp.from_consumer);
}
