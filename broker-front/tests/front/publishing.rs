//! Batches, confirms, retries and back-pressure.

use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use warren_catalog::{Change, Update};
use warren_front::limits::*;
use warren_proto::CatalogIndex;
use warren_proto::parcel::{Operation, Parcel, Publish, Reply, Settled, Share};

use crate::rig::*;

fn fail(rig: &mut Rig, publish: &Publish) {
    rig.give(Parcel::EpochFailed(publish.stamp.flow, publish.stamp.epoch));
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(48))]

    #[test]
    fn messages_are_the_same_wherever_reads_end_and_wherever_they_are_read_to(
        sizes in vec(prop_oneof![0..40usize, 0..300_000usize], 1..6),
        reads in vec(prop_oneof![1..60usize, 1..200_000usize], 8),
    ) {
        let sent: Vec<Vec<u8>> = sizes.iter().map(|&size| (0..size).map(|n| (n % 251) as u8).collect()).collect();
        let stream: Vec<u8> = sent.iter().flat_map(|body| publish(1, "", body)).collect();
        let (mut rig, mut rest) = (Rig::new().past_first_flight(), &stream[..]);
        for read in reads.into_iter().chain([5000]).cycle() {
            let mut take = |limit: usize| rest.split_off(..read.min(limit).min(rest.len())).unwrap();
            if let Some((record, limit)) = rig.front.body_buffer(rig.id) {
                let bytes = take(limit);
                record.extend_from_slice(bytes);
                rig.front.handle_body_input(rig.id, bytes.len());
            } else {
                rig.write(take(READ_BYTES));
            }
            if rest.is_empty() {
                break;
            }
        }
        let batches = rig.batches();
        prop_assert!(bodies(&batches) == sent);
        rig.accept(&batches);
        drop(batches);
        prop_assert_eq!(rig.budget.used_bytes(), 0);
    }
}

#[test]
fn one_read_is_one_batch_and_its_confirms_are_coalesced_around_refusals() {
    let mut rig = Rig::confirming();
    rig.write(&[publish(1, "", b"m"), publish(2, "x", b"m")].concat().repeat(6));
    let [batch] = &rig.batches()[..] else { panic!("not one batch") };
    assert_eq!(rig.heard(), NOTHING);
    rig.give(Parcel::Settled(Settled { refused: vec![6..9, 5..7], ..Settled::accepting(&batch.stamp, Share::WHOLE) }));
    assert_eq!(rig.heard(), ["1 Ack ..=3", "1 Nack ..=5", "1 Ack 6"]);
}

#[test]
fn large_messages_on_channels_in_turn_share_a_batch_as_those_on_one_channel_do() {
    let (mut rig, sent) = (Rig::new().past_first_flight(), [1, 2, 3, 4].map(|byte| vec![byte; 20_000]));
    let frames = [1, 2, 1, 2].into_iter().zip(&sent).flat_map(|(channel, body)| publish(channel, "", body));
    rig.write(&Vec::from_iter(frames));
    let batches = rig.batches();
    assert_eq!(batches.len(), 1);
    assert!(bodies(&batches) == sent);
}

#[test]
fn a_method_waits_for_its_own_channels_publishes_and_holds_up_no_other_channel() {
    let mut rig = Rig::new();
    let (get, qos) = (method!(Basic, basic::Get, queue: "a".into()), method!(Basic, basic::Qos));
    rig.write(&[publish(1, "", b"before"), frame(1, get), publish(1, "", b"after"), frame(2, qos)].concat());
    let before = rig.batches();
    assert_eq!((bodies(&before), rig.heard()), (vec![b"before".to_vec()], vec!["2 QosOk".into()]));
    rig.accept(&before);
    assert!(matches!(rig.reply(Reply::Empty), Operation::Get { .. }));
    assert_eq!((bodies(&rig.batches()), rig.heard()), (vec![b"after".to_vec()], vec!["1 GetEmpty".into()]));
}

#[test]
fn frames_behind_a_waiting_method_pause_reading_at_their_limit() {
    let mut rig = Rig::new().past_first_flight();
    rig.call(1, method!(Queue, queue::Purge, queue: "a".into()));
    let mut held = 0;
    while !rig.is_paused() {
        rig.write(&publish(1, "", &[0; 1000]));
        held += 1;
    }
    assert!((MAX_HELD_BYTES / 1100..=MAX_HELD_BYTES / 1000).contains(&held));
    rig.reply(Reply::Removed(0));
    assert_eq!((bodies(&rig.batches()).len(), rig.is_paused()), (held, false));
}

#[test]
fn a_channel_error_follows_the_confirms_of_what_came_before_it() {
    let mut rig = Rig::confirming();
    rig.write(&[publish(1, "x", b"good"), publish(1, "xx", b"bad"), publish(1, "x", b"discarded")].concat());
    let batches = rig.batches();
    rig.accept(&batches);
    assert_eq!(rig.heard(), ["1 Ack 1", "1 NOT_FOUND - no exchange 'xx' in vhost '/'"]);
    assert_eq!((bodies(&batches).len(), rig.sent()), (1, vec![]));
}

#[test]
fn a_batch_pins_the_view_that_it_was_checked_against_and_a_deleted_exchange_is_noticed() {
    let mut rig = Rig::new();
    rig.write(&publish(1, "x", b"m"));
    rig.front.handle_update(&Update::new(CatalogIndex(2), vec![Change::ExchangeRemoved(exchange("x"))]));
    rig.write(&publish(2, "x", b"m"));
    assert_eq!(rig.heard(), ["2 NOT_FOUND - no exchange 'x' in vhost '/'"]);
    let batches = rig.batches();
    assert_eq!((batches[0].stamp.catalog, rig.front.oldest_catalog()), (CatalogIndex(1), CatalogIndex(1)));
    rig.accept(&batches);
    assert_eq!(rig.front.oldest_catalog(), CatalogIndex(2));
}

#[test]
fn a_failed_epoch_is_sent_again_at_once_and_then_after_a_pause() {
    let mut rig = Rig::confirming();
    rig.write(&publish(1, "", b"m"));
    let first = rig.batches();
    fail(&mut rig, &first[0]);
    let second = rig.batches();
    fail(&mut rig, &second[0]);
    rig.accept(&second);
    assert_eq!((rig.sent(), rig.heard()), (vec![], vec![]));
    rig.wait(MAX_RETRY_PAUSE);
    let third = rig.batches();
    assert_eq!(third[0].batch, first[0].batch);
    rig.accept(&third);
    assert_eq!(rig.heard(), ["1 Ack 1"]);
}

#[test]
fn a_flow_that_keeps_overfilling_a_link_sends_less_ahead_until_it_gets_through() {
    let mut rig = Rig::confirming().past_first_flight();
    (0..20).for_each(|_| rig.write(&publish(1, "", &[0; 100_000])));
    let mut batches = rig.batches();
    for _ in 0..8 {
        fail(&mut rig, &batches[0]);
        rig.wait(MAX_RETRY_PAUSE);
        batches = rig.batches();
    }
    assert_eq!(batches.len(), 1);
    rig.accept(&batches);
    assert_eq!(rig.batches().len(), 19);
}

#[test]
fn publishes_are_nacked_after_waiting_in_vain_for_a_router() {
    let mut rig = Rig::confirming();
    rig.write(&publish(1, "", b"m").repeat(2));
    rig.front.handle_link(ROUTER, false);
    rig.wait(ROUTER_WAIT - Duration::from_millis(1));
    assert_eq!(rig.heard(), NOTHING);
    rig.wait(MAX_RETRY_PAUSE);
    assert_eq!(rig.heard(), ["1 Nack ..=2"]);
}

#[test]
fn a_publisher_at_its_window_is_paused_and_told_so_but_not_dropped_for_its_silence() {
    let mut rig = Rig::with_heartbeat(1).past_first_flight();
    while !rig.is_paused() {
        rig.write(&publish(1, "", &[0; 100_000]));
    }
    let batches = rig.batches();
    assert_eq!(batches.len(), MAX_WINDOW_BYTES.div_ceil(100_000));
    rig.wait(Duration::from_secs(60));
    assert!(rig.heard().contains(&"0 Blocked: waiting for queues to take messages".into()) && !rig.is_hung_up());
    rig.accept(&batches);
    assert_eq!((rig.heard(), rig.is_paused()), (vec!["0 Unblocked".into()], false));
}

#[test]
fn a_front_without_its_lease_neither_confirms_nor_takes_messages() {
    let mut rig = Rig::confirming();
    rig.write(&publish(1, "", b"before"));
    let batches = rig.batches();
    rig.front.handle_lease(false);
    rig.accept(&batches);
    rig.write(&publish(2, "", b"meanwhile"));
    assert_eq!((rig.heard(), rig.sent(), rig.is_paused()), (vec![], vec![], true));
    rig.front.handle_lease(true);
    assert_eq!((rig.heard(), bodies(&rig.batches())), (vec!["1 Ack 1".into()], vec![b"meanwhile".to_vec()]));
}

#[test]
fn a_flow_outlives_its_socket_until_it_is_settled() {
    let mut rig = Rig::new();
    rig.write(&publish(1, "", b"m"));
    let lost = rig.batches();
    rig.front.handle_disconnect(rig.id);
    fail(&mut rig, &lost[0]);
    let again = rig.batches();
    assert!(!rig.front.is_empty());
    rig.accept(&again);
    assert!(rig.front.is_empty());
    assert_eq!((rig.sent(), rig.front.next_timer()), (vec![Parcel::FlowEnded(lost[0].stamp.flow)], None));
}

#[test]
fn half_received_messages_are_capped_and_their_headers_cost_little() {
    let mut rig = Rig::new();
    let whole = |channel| publish(channel, "", &vec![0; DEFAULT_MESSAGE_BYTES]);
    for channel in 3..=3 + MAX_HALF_RECEIVED_BODIES as u16 {
        rig.call(channel, method!(Channel, channel::Open));
        rig.heard();
        let frames = whole(channel);
        let heads = publish(channel, "", b"").len();
        rig.write(&frames[..heads]);
    }
    let refusal =
        "7 PRECONDITION_FAILED - the half-received messages of this connection would take more than 67108864 bytes";
    assert_eq!((rig.heard(), rig.budget.used_bytes()), (vec![refusal.into()], 0));
}

#[test]
fn open_transactions_are_capped_and_give_their_memory_back() {
    let mut rig = Rig::new();
    rig.call(1, method!(Tx, tx::Select));
    let message = publish(1, "", &vec![0; DEFAULT_MESSAGE_BYTES]);
    (1..MAX_UNCOMMITTED_BODIES).for_each(|_| rig.write(&message));
    assert_eq!(rig.heard(), ["1 SelectOk"]);
    rig.write(&message);
    let refusal =
        "1 PRECONDITION_FAILED - the open transactions of this connection would take more than 134217728 bytes";
    assert_eq!((rig.heard(), rig.sent(), rig.budget.used_bytes()), (vec![refusal.into()], vec![], 0));
}

#[test]
fn a_node_that_is_full_of_unfinished_messages_refuses_large_ones_only() {
    let mut rig = Rig::new();
    let others = rig.unfinished.charge(MAX_UNFINISHED_BODIES * DEFAULT_MESSAGE_BYTES - 2 * READ_BYTES);
    let head = |channel, size| publish(channel, "", &vec![0; size])[..publish(channel, "", b"").len()].to_vec();
    rig.write(&head(1, 2 * READ_BYTES));
    assert_eq!(rig.unfinished.used_bytes(), MAX_UNFINISHED_BODIES * DEFAULT_MESSAGE_BYTES);
    rig.write(&head(2, 1));
    assert!(rig.heard()[0].starts_with("2 PRECONDITION_FAILED - the half-received messages and open transactions"));
    drop(others);
    rig.front.handle_disconnect(rig.id);
    assert_eq!(rig.unfinished.used_bytes(), 0);

    let mut rig = Rig::new();
    let _others = rig.unfinished.charge(MAX_UNFINISHED_BODIES * DEFAULT_MESSAGE_BYTES);
    rig.write(&publish(1, "", &vec![0; READ_BYTES]));
    assert_eq!((rig.heard(), rig.batches().len()), (vec![], 1));
}
