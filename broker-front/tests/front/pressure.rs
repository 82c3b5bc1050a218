//! Windows and credit that follow the budget, large messages that take turns, and acks that get past a full disk.

use std::time::Duration;

use warren_front::Effect;
use warren_front::limits::*;
use warren_proto::ConsumerId;
use warren_proto::flow::FLOW_IDLE_LIMIT;
use warren_proto::parcel::{Command, Parcel, Publish, Reply};

use crate::rig::*;

const BODY_BYTES: usize = 16 * 1024;

/// Publishes until it is paused, and says how much that was.
fn flood(rig: &mut Rig) -> usize {
    std::iter::from_fn(|| (!rig.is_paused()).then(|| rig.write(&publish(1, "", &[0; BODY_BYTES])))).count() * BODY_BYTES
}

fn is_about(bytes: usize, expected: usize) -> bool {
    (expected * 9 / 10..=expected * 11 / 10).contains(&bytes)
}

#[test]
fn a_flood_makes_way_for_a_quiet_publisher_until_it_has_verdicts() {
    let mut rig = Rig::new().past_first_flight();
    rig.wait(Duration::from_secs(2));
    (0..8).for_each(|_| rig.write(&publish(1, "", &[0; MAX_FLIGHT_BYTES / 8])));
    assert_eq!(rig.front.flood_pause(), None);
    let batches = rig.batches();
    rig.open_another();
    rig.write(&publish(1, "", b"quiet"));
    assert_eq!(rig.front.flood_pause(), Some(FLIGHT_TIME));
    rig.accept(&batches[..1]);
    assert_eq!(rig.front.flood_pause(), None);
}

#[test]
fn a_flood_of_tiny_messages_is_not_taken_for_quiet_by_its_first_short_read() {
    let mut rig = Rig::new().past_first_flight();
    rig.wait(Duration::from_secs(2));
    (0..8).for_each(|_| rig.write(&publish(1, "", &[0; MAX_FLIGHT_BYTES / 8])));
    rig.open_another();
    rig.write(&publish(1, "", b"tiny").repeat(1000)[..16 * 1024]);
    assert_eq!(rig.front.flood_pause(), None);
}

#[test]
fn windows_shrink_while_the_budget_is_short_and_grow_again() {
    let mut rig = Rig::new().past_first_flight();
    for (charged, window) in
        [(0, MAX_WINDOW_BYTES), (36, MAX_WINDOW_BYTES / 2), (99, MAX_WINDOW_BYTES / 16), (0, MAX_WINDOW_BYTES)]
    {
        let _others = rig.budget.charge(charged << 20);
        let taken = flood(&mut rig);
        assert!(is_about(taken, window), "{taken} with {charged} MiB charged");
        let batches = rig.batches();
        rig.accept(&batches);
    }
}

#[test]
fn the_last_of_a_window_is_read_in_a_large_piece_only_while_the_budget_has_room() {
    let mut rig = Rig::new().past_first_flight();
    rig.write(&publish(1, "", &vec![0; MAX_WINDOW_BYTES - 2000]));
    assert_eq!(rig.front.needs(rig.id).read_bytes, 64 * 1024);
    let _others = rig.budget.charge(rig.budget.limit_bytes() / 4 * 3);
    assert_eq!(rig.front.needs(rig.id).read_bytes, 4096);
}

#[test]
fn tiny_batches_fill_a_window_by_what_they_cost() {
    let mut rig = Rig::new().past_first_flight();
    let count = std::iter::from_fn(|| (!rig.is_paused()).then(|| rig.write(&publish(1, "", b"")))).count();
    assert!(is_about(count, MAX_WINDOW_BYTES / BATCH_OVERHEAD_BYTES), "{count}");
}

/// Plays a queue that spends all of a consumer's credit, and a client that reads it. Gives the credit after that.
fn spend(rig: &mut Rig, consumer: ConsumerId, credit: u64) -> u64 {
    let records = records(1, &vec![0; credit as usize]);
    let overdrawn = records.size() as u64 - credit;
    rig.deliver(consumer, 0, records);
    rig.heard();
    let [Command::Credit(_, returned)] = rig.commands()[..] else {
        panic!("the consumer has been left with no credit")
    };
    returned - overdrawn
}

#[test]
fn credit_follows_the_budget_and_the_number_of_consumers_at_work() {
    let (mut rig, most) = (Rig::new(), MAX_DISTANT_CREDIT_BYTES as u64);
    let consumer = rig.consume("a");
    let others = rig.budget.charge(99 << 20);
    assert_eq!(spend(&mut rig, consumer, FIRST_CREDIT_BYTES as u64), most / 16);
    drop(others);
    let grow = |rig: &mut Rig| (0..3).fold(most / 16, |credit, _| spend(rig, consumer, credit));
    assert_eq!(grow(&mut rig), most);

    for _ in 1..128 {
        rig.call(1, method!(Basic, basic::Consume, queue: "b".into(), nowait: true));
        let terms = rig.subscribed();
        spend(&mut rig, terms.consumer, terms.credit_bytes);
    }
    assert_eq!(spend(&mut rig, consumer, most), most / 16);
    rig.wait(Duration::from_secs(2));
    assert_eq!(grow(&mut rig), most);
}

#[test]
fn a_consumer_of_another_nodes_queue_earns_its_larger_credit_by_reading() {
    let mut rig = Rig::new();
    let consumer = rig.consume("a");
    let credit = spend(&mut rig, consumer, FIRST_CREDIT_BYTES as u64);
    assert_eq!(credit, MAX_CREDIT_BYTES as u64);
    assert!(is_about(spend(&mut rig, consumer, credit) as usize, 2 * MAX_CREDIT_BYTES));
}

#[test]
fn a_consumer_of_its_own_nodes_queue_gets_no_more_than_the_usual_credit() {
    let mut rig = Rig::new();
    rig.move_partition_here();
    let consumer = rig.consume("a");
    let credit = (0..5).fold(FIRST_CREDIT_BYTES as u64, |credit, _| spend(&mut rig, consumer, credit));
    assert_eq!(credit, MAX_CREDIT_BYTES as u64);
}

#[test]
fn a_publisher_that_waits_for_disk_space_is_told_so_however_little_it_has_sent() {
    let mut rig = Rig::confirming();
    let other = rig.open_another();
    rig.write(&publish(1, "", b"m"));
    let batches = rig.batches();
    rig.give(Parcel::DiskFull(batches[0].stamp.flow, batches[0].stamp.batch));
    rig.wait(BLOCKED_AFTER);
    assert_eq!(rig.heard(), ["0 Blocked: low on disk"]);
    rig.accept(&batches);
    assert_eq!(rig.heard(), ["0 Unblocked"]);
    rig.id = other;
    assert_eq!((rig.heard(), rig.is_paused()), (vec![], false));
}

#[test]
fn a_blocked_connection_is_read_on_for_its_acks_within_a_bound() {
    let mut rig = Rig::new().past_first_flight();
    let consumer = rig.consume("a");
    flood(&mut rig);
    rig.wait(BLOCKED_AFTER);
    assert!(rig.is_paused());

    rig.deliver(consumer, 0, records(2, b"m"));
    assert!(!rig.is_paused());
    rig.sent();
    rig.ack([1]);
    assert!(matches!(rig.commands()[..], [Command::Settle { .. }]));
    assert!(is_about(flood(&mut rig), rig.budget.limit_bytes() / 2));
}

#[test]
fn a_blocked_connection_is_woken_for_its_acks_once_others_have_given_memory_back() {
    let mut rig = Rig::new().past_first_flight();
    let consumer = rig.consume("a");
    rig.deliver(consumer, 0, records(1, b"m"));
    flood(&mut rig);
    let others = rig.budget.charge(2 * rig.budget.limit_bytes());
    rig.wait(2 * BLOCKED_AFTER);
    rig.heard();
    rig.sent();
    assert!(rig.is_paused());

    drop(others);
    rig.wait(Duration::from_secs(1));
    assert!(matches!(rig.front.poll_effect(), Some(Effect::Wake(_))) && !rig.is_paused());
}

#[test]
fn a_connection_whose_acks_are_not_committed_is_still_working_through_deliveries() {
    let mut rig = Rig::new();
    let consumer = rig.consume("a");
    rig.call(1, method!(Tx, tx::Select));
    rig.deliver(consumer, 0, records(1, b"m"));
    rig.ack([1]);
    rig.wait(Duration::from_secs(9));
    rig.write(&publish(1, "", b"m"));
    rig.call(1, method!(Tx, tx::Commit));
    assert!(rig.batches()[0].stamp.from_consumer);
}

#[test]
fn batches_say_whether_their_connection_is_working_through_deliveries() {
    let mut rig = Rig::new().past_first_flight();
    let from_consumer = |rig: &mut Rig| {
        rig.sent();
        rig.write(&publish(2, "", b"m"));
        rig.batches()[0].stamp.from_consumer
    };
    let consumer = rig.consume("a");
    assert!(!from_consumer(&mut rig));
    rig.deliver(consumer, 0, records(1, b"m"));
    rig.wait(Duration::from_secs(9));
    assert!(from_consumer(&mut rig));
    rig.ack([1]);
    assert!(from_consumer(&mut rig));
    rig.wait(Duration::from_secs(9));
    assert!(!from_consumer(&mut rig));
}

#[test]
fn a_client_that_takes_a_message_without_holding_it_counts_as_a_worker_for_one_window() {
    let mut rig = Rig::new().past_first_flight();
    rig.get_without_ack("a");
    rig.wait(Duration::from_secs(9));
    let from_consumer = |_| {
        rig.sent();
        rig.write(&publish(2, "", &[0; BODY_BYTES]));
        let batches = rig.batches();
        rig.accept(&batches);
        batches[0].stamp.from_consumer
    };
    let granted = (0..2 * MAX_WINDOW_BYTES / BODY_BYTES).map(from_consumer).filter(|it| *it).count();
    assert!(granted.abs_diff(MAX_WINDOW_BYTES / BODY_BYTES) <= 1, "{granted}");
}

/// Two connections have begun a message of the largest size while the budget is short. The rig has the later one.
fn with_two_uploads(message: &[u8]) -> (Rig, warren_front::ConnectionId, warren_runtime::Charge) {
    let mut rig = Rig::new();
    let others = rig.budget.charge(rig.budget.limit_bytes());
    rig.write(&message[..1000]);
    assert!(!rig.is_paused());
    let first = rig.open_another();
    rig.write(&message[..1000]);
    assert!(rig.is_paused());
    (rig, first, others)
}

#[test]
fn large_messages_take_turns_while_the_budget_is_short_and_small_ones_go_on() {
    let message = publish(1, "", &vec![0; DEFAULT_MESSAGE_BYTES]);
    let (mut rig, first, _others) = with_two_uploads(&message);
    let second = rig.open_another();
    rig.write(&publish(1, "", b"small"));
    assert_eq!((rig.batches().len(), rig.is_paused()), (1, false));

    rig.front.handle_input(first, &message[1000..]);
    rig.id = second;
    let batches = rig.batches();
    rig.wait(BLOCKED_AFTER);
    assert_eq!((rig.heard(), rig.is_paused()), (vec!["0 Blocked: low on memory".into()], true));
    rig.accept(&batches);
    assert!(!rig.is_paused());
}

#[test]
fn a_workers_large_message_does_not_wait_behind_a_publisher_that_is_stuck() {
    let (mut rig, message) = (Rig::new(), publish(2, "", &vec![0; DEFAULT_MESSAGE_BYTES]));
    let _others = rig.budget.charge(rig.budget.limit_bytes());
    rig.write(&message[..1000]);
    rig.write(&message[1000..]);
    rig.open_another();
    rig.sent();
    let consumer = rig.consume("a");
    rig.write(&message[..1000]);
    rig.wait(Duration::from_secs(9));
    assert!(rig.is_paused());
    rig.deliver(consumer, 0, records(1, b"m"));
    assert!(!rig.is_paused());
}

#[test]
fn a_large_message_that_stops_coming_or_whose_sender_leaves_holds_no_other_up() {
    let message = publish(1, "", &vec![0; DEFAULT_MESSAGE_BYTES]);
    let (mut rig, _, _others) = with_two_uploads(&message);
    rig.wait(Duration::from_millis(1100));
    assert!(!rig.is_paused());

    let (mut rig, first, _others) = with_two_uploads(&message);
    rig.front.handle_disconnect(first);
    assert!(!rig.is_paused());
}

#[test]
fn where_memory_is_running_out_a_large_message_that_stops_coming_is_refused_before_the_next_begins() {
    let message = publish(1, "", &vec![0; DEFAULT_MESSAGE_BYTES]);
    let (mut rig, first, _others) = with_two_uploads(&message);
    let _halves = rig.budget.charge(MEMORY_BYTES / MEMORY_PER_BUFFERS);
    for piece in message[1000..].chunks(READ_BYTES).take(9) {
        rig.front.handle_input(first, piece);
        rig.wait(Duration::from_secs(1));
    }
    rig.wait(Duration::from_secs(4));
    assert!(rig.is_paused());
    rig.wait(Duration::from_millis(1500));
    assert!(!rig.is_paused());
    rig.id = first;
    assert!(rig.heard()[0].starts_with("1 PRECONDITION_FAILED - a large message is arriving too slowly"));
}

#[test]
fn pauses_do_not_save_a_client_that_is_silent_whenever_it_is_read() {
    let mut rig = Rig::with_heartbeat(2);
    for is_in_line in [false, true].repeat(6) {
        assert!(!rig.is_hung_up() || is_in_line);
        rig.front.set_in_line(rig.id, is_in_line);
        rig.wait(Duration::from_secs(1));
    }
    assert!(rig.is_hung_up());
}

#[test]
fn a_client_with_a_large_answer_unread_lives_just_as_long_as_it_reads() {
    let mut rig = Rig::with_heartbeat(1);
    rig.call(1, method!(Basic, basic::Get, queue: "a".into()));
    let delivery = delivery(ConsumerId(0), 0, records(1, &vec![0; 2 * MAX_UNSENT_ANSWER_BYTES]));
    rig.reply(Reply::Got { delivery, remaining: 0 });
    for _ in 0..9 {
        rig.front.handle_written(rig.id, 1000);
        rig.wait(Duration::from_secs(2));
    }
    assert_eq!((rig.is_paused(), rig.is_hung_up()), (true, false));
    rig.wait(Duration::from_secs(2));
    assert!(rig.is_hung_up());
}

/// A worker holds a delivery, and its result has been waiting for disk space for hours.
fn blocked_for_hours() -> (Rig, Vec<Publish>) {
    let mut rig = Rig::new();
    let consumer = rig.consume("a");
    rig.deliver(consumer, 0, records(1, b"work"));
    rig.write(&publish(2, "", b"result"));
    let batches = rig.batches();
    rig.give(Parcel::DiskFull(batches[0].stamp.flow, batches[0].stamp.batch));
    rig.wait(3 * FLOW_IDLE_LIMIT);
    assert_eq!(rig.heard(), ["1 Deliver 1", "0 Blocked: low on disk"]);
    (rig, batches)
}

#[test]
fn a_worker_that_was_blocked_has_its_whole_time_to_ack_afterwards() {
    let (mut rig, batches) = blocked_for_hours();
    rig.accept(&batches);
    rig.wait(DEFAULT_CONSUMER_TIMEOUT - Duration::from_millis(1));
    assert_eq!(rig.heard(), ["0 Unblocked"]);
    rig.wait(Duration::from_millis(1));
    assert!(rig.heard()[0].starts_with("1 PRECONDITION_FAILED - delivery acknowledgement on channel 1 timed out"));
}

#[test]
fn partitions_are_reminded_of_a_flow_for_as_long_as_it_waits() {
    let (mut rig, batches) = blocked_for_hours();
    assert_eq!(rig.sent(), vec![Parcel::FlowWaits(batches[0].stamp.flow); 18]);
    assert_eq!(rig.receivers, [PARTITION; 18]);
    rig.accept(&batches);
    rig.ack([1]);
    rig.sent();
    rig.wait(FLOW_IDLE_LIMIT);
    assert_eq!(rig.sent(), []);
}

#[test]
fn a_client_that_waits_for_its_turn_to_be_read_is_not_dropped_for_its_silence() {
    let mut rig = Rig::with_heartbeat(1);
    for is_in_line in [true, false] {
        rig.front.set_in_line(rig.id, is_in_line);
        rig.wait(Duration::from_secs(9));
        assert_eq!(rig.is_hung_up(), !is_in_line);
    }
}

#[test]
fn a_flood_of_changes_to_a_crowded_channels_prefetch_is_paced() {
    let mut rig = Rig::new();
    (0..160).for_each(|_| _ = rig.consume("a"));
    let qos = |global| frame(1, method!(Basic, basic::Qos, prefetch_count: 1, global: global));
    rig.write(&[qos(true), qos(false)].concat().repeat(50));
    assert_eq!(rig.commands().len(), 160);
    rig.wait(Duration::from_secs(1));
    assert_eq!((rig.commands().len(), rig.heard().len()), (99 * 160, 100));
}

#[test]
fn a_transaction_that_the_machine_has_no_memory_for_is_refused_unless_it_is_small() {
    let mut rig = Rig::new();
    let _others = rig.budget.charge(MEMORY_BYTES / MEMORY_PER_BUFFERS);
    rig.call(1, method!(Tx, tx::Select));
    rig.write(&publish(1, "", &[0; BODY_BYTES]));
    assert_eq!(rig.heard(), ["1 SelectOk"]);
    rig.write(&publish(1, "", &[0; BODY_BYTES]).repeat(READ_BYTES / BODY_BYTES));
    assert!(rig.heard()[0].starts_with("1 PRECONDITION_FAILED - the transaction is too large"));
}
