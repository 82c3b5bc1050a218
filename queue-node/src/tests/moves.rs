//! Moves, step by step. The model's test covers what a move keeps, and `moves_under_faults` what it survives.

use warren_catalog::{Move, Report, Request};
use warren_proto::parcel::*;
use warren_proto::{CatalogIndex, ConsumerId};

use super::rig::*;
use crate::Rules;

const AFTER: CatalogIndex = CatalogIndex(INDEX.0 + 1);

fn large(numbers: std::ops::Range<u32>) -> Vec<Message> {
    plain(numbers).into_iter().map(|message| Message { size: 255, ..message }).collect()
}

/// Both ends of a move of three messages, which has been switched at [`AFTER`].
fn after_switch(rules: Rules) -> (Rig, Rig, Vec<Seen>) {
    let mut source = Rig::new(rules);
    let held = source.subscribe(Subscription { prefetch: 1, ..terms(1) }).publish(&plain(0..3)).finish().seen();
    let (mut target, plan) = source.start_move(false);
    while source.exchange(&mut target) {}
    for rig in [&mut source, &mut target] {
        rig.plan(Some(Move { switched: Some(AFTER), ..plan }));
    }
    (source, target, held)
}

fn later_batch(target: &mut Rig, messages: &[Message]) -> Routed {
    let mut routed = target.batch(messages, &[QUEUE]);
    routed.stamp.catalog = AFTER;
    routed
}

fn pass_horizon(source: &mut Rig, target: &mut Rig) {
    for parcel in source.learn(|neighbours| neighbours.horizon = AFTER).finish().0 {
        target.give(HERE, parcel);
    }
}

#[test]
fn batches_from_before_the_switch_go_first_and_commands_wait_for_them() {
    let (mut source, mut target, held) = after_switch(durable());
    let later = later_batch(&mut target, &plain(4..5));
    target.route(later).reattach(claim(1, Some(terms(1)), &held)).settle(Outcome::Ack, &held);
    assert_eq!(target.command(Command::Barrier(1)).command(Command::Reattached(AFTER)).finish().0, []);
    let sent = source.publish(&plain(3..4)).request(Operation::Inspect).finish();
    assert_eq!((sent.verdicts(), sent.replies()), (vec![(2, vec![])], vec![Err(Refusal::NotLeader)]));
    sent.0.into_iter().for_each(|parcel| _ = target.give(HERE, parcel));

    pass_horizon(&mut source, &mut target);
    let sent = target.finish();
    assert_eq!((sent.numbers_for(1), sent.verdicts()), (vec![1, 2, 3, 4], vec![(1, vec![])]));
    assert!(sent.0.contains(&Parcel::Committed(1)) && sent.seen().iter().all(|seen| !seen.redelivered));
    assert_eq!(target.stored(), [1, 2, 3, 4]);
}

#[test]
fn a_batch_that_comes_after_the_handover_is_not_confirmed() {
    let (mut source, mut target, _) = after_switch(durable());
    pass_horizon(&mut source, &mut target);
    for _handed_over_then_gone in 0..2 {
        let sent = source.publish(&plain(3..4)).finish();
        assert!(matches!(sent.0[..], [Parcel::EpochFailed(..)]), "{sent:?}");
        source.remove().finish();
    }
    assert_eq!(source.request(Operation::Inspect).finish().replies(), [Err(Refusal::NotLeader)]);
}

#[test]
fn a_restarted_source_does_not_tell_a_front_that_is_behind_that_the_queue_is_gone() {
    let (source, ..) = after_switch(durable());
    let mut source = source.crash_into(Vec::new());
    assert_eq!(source.request(Operation::Inspect).finish().replies(), [Err(Refusal::NoQueue)]);
    source.partition.begin_at(AFTER);
    assert_eq!(source.request(Operation::Inspect).finish().replies(), [Err(Refusal::NotLeader)]);
}

#[test]
fn a_source_that_falls_silent_after_the_switch_gets_the_queues_clients_refused_until_it_is_back() {
    let (mut source, mut target, _) = after_switch(durable());
    let later = later_batch(&mut target, &plain(3..4));
    assert_eq!(target.route(later).request(Operation::Inspect).pass(29_900).finish().0, []);
    let sent = target.pass(100).finish();
    assert_eq!((sent.verdicts(), sent.replies()), (vec![(1, vec![0])], vec![Err(Refusal::Unavailable)]));
    pass_horizon(&mut source, &mut target);
    assert_eq!(target.command(Command::Reattached(AFTER)).subscribe(terms(2)).finish().numbers_for(2), [0, 1, 2]);
}

#[test]
fn a_move_that_ends_without_its_source_stores_new_messages_only_once_the_old_ones_are_safely_deleted() {
    let (_, mut target, held) = after_switch(durable());
    let later = later_batch(&mut target, &plain(3..4));
    assert_eq!(target.route(later).finish().0, []);
    target.store().replicated = true;
    target.pass(10).plan(None).flush();
    assert_eq!(target.stored(), [0; 0]);
    assert_eq!(target.finish().verdicts(), [(1, vec![])]);
    let seen = target.subscribe(terms(2)).finish().seen();
    assert!(matches!(seen[..], [Seen { number: 3, id, .. }] if id > held[0].id), "{seen:?}");
}

#[test]
fn a_part_that_follows_its_offers_second_acceptance_at_once_is_not_stored_with_the_deletion() {
    let mut source = Rig::new(durable());
    source.publish(&plain(0..3)).finish();
    let (mut target, _) = source.start_move(true);
    let stale = source.finish().0;
    let mut source = source.crash();
    let offer = source.pass(100).finish().0;
    let give = |rig: &mut Rig, from, parcels: &[Parcel]| parcels.iter().for_each(|it| _ = rig.give(from, it.clone()));
    give(&mut target, HERE, &offer);
    give(&mut source, THERE, &target.finish().0);
    give(&mut target, HERE, &[stale, offer, source.finish().0].concat());
    assert_eq!(target.stored(), [0; 0]);
    while source.exchange(&mut target) {}
    assert_eq!(target.stored(), [0, 1, 2]);
}

#[test]
fn a_replicated_source_logs_that_it_is_leaving() {
    let mut source = Rig::replicated(durable());
    source.command(Command::Reattached(INDEX)).finish();
    let (_, plan) = source.start_move(false);
    source.finish();
    source.plan(Some(Move { switched: Some(AFTER), ..plan })).flush();
    assert!(source.store().is_behind());
}

#[test]
fn an_auto_delete_queue_outlives_its_consumers_at_the_source_and_goes_at_the_target() {
    let (mut source, mut target, _) = after_switch(Rules { auto_delete: true, ..durable() });
    source.command(Command::Release(ConsumerId(1)));
    pass_horizon(&mut source, &mut target);
    target.finish();
    assert_eq!([source, target].map(|mut rig| rig.partition.poll_deletion()), [None, Some(QUEUE)]);
}

#[test]
fn a_dead_letter_that_waits_goes_along_and_is_sent_from_there() {
    let mut source = Rig::new(Rules { max_length: Some(1), ..with_dead_letters() });
    source.learn(|neighbours| neighbours.routers.clear()).publish(&plain(0..2)).finish();
    let mut target = source.move_away(true);
    let sent = target.learn(|neighbours| neighbours.routers.push(ROUTER)).subscribe(terms(1)).finish();
    assert_eq!((sent.numbers_for(1), sent.dead()), (vec![1], vec![(0, DeathReason::MaxLength)]));
}

#[test]
fn a_cancelled_move_leaves_the_queue_where_it_was() {
    let mut source = Rig::new(durable());
    source.publish(&plain(0..3)).finish();
    let (mut target, _) = source.start_move(false);
    while source.exchange(&mut target) {}
    assert_eq!(
        (target.stored(), target.remove().finish().0, target.store().state.queues.len()),
        (vec![0, 1, 2], vec![], 0)
    );
    assert_eq!(source.plan(None).subscribe(terms(1)).finish().numbers_for(1), [0, 1, 2]);
    assert_eq!(source.pass(100).finish().0, []);
    assert_eq!(source.partition.move_reports(), []);
}

#[test]
fn a_target_without_room_stops_the_copy_at_its_window_and_holds_back_no_publisher() {
    let mut source = Rig::new(durable());
    source.publish(&large(0..12_000)).finish();
    let (mut target, _) = source.start_move(false);
    target.store().no_room = true;
    while source.exchange(&mut target) {}
    assert!((7_000..9_000).contains(&target.stored().len()));
    assert_eq!(source.publish(&large(12_000..22_000)).publish(&plain(22_000..22_001)).finish().verdicts().len(), 2);
    source.pass(100).exchange(&mut target);
    assert_eq!(source.partition.move_reports(), [Report::Copying { queue: QUEUE, copied: 0, total: 22_001 }]);
    assert_eq!(source.partition.poll_move_request(), None);
}

#[test]
fn publishers_that_are_faster_than_the_copy_do_not_keep_it_from_catching_up() {
    const BATCH: u32 = 10_000;
    let mut source = Rig::new(durable());
    source.publish(&large(0..BATCH)).finish();
    let (mut target, plan) = source.start_move(false);
    let (mut published, mut confirmed) = (1, 1);
    for _ in 0..16 {
        // Each round trip copies one window, which is less than a batch.
        if confirmed == published {
            source.publish(&large(published * BATCH..(published + 1) * BATCH));
            published += 1;
        }
        let sent = source.finish();
        confirmed += sent.verdicts().len() as u32;
        sent.0.into_iter().for_each(|parcel| _ = target.give(HERE, parcel));
        target.finish().0.into_iter().for_each(|parcel| _ = source.give(THERE, parcel));
        if let Some(request) = source.partition.poll_move_request() {
            return assert_eq!((request, published > 3), (Request::SwitchMove { queue: QUEUE, id: plan.id }, true));
        }
    }
    panic!("the copy has not caught up");
}

#[test]
fn a_queue_is_not_switched_while_an_older_batch_is_stuck_or_its_target_is_silent() {
    let mut source = Rig::new(durable());
    let (mut target, plan) = source.start_move(false);
    source.learn(|neighbours| neighbours.horizon = CatalogIndex(plan.id.0 - 1));
    while source.exchange(&mut target) {}
    assert_eq!(source.partition.poll_move_request(), None);
    source.pass(1000).learn(|neighbours| neighbours.horizon = plan.id).finish();
    assert_eq!(source.partition.poll_move_request(), None);
    source.pass(100);
    while source.exchange(&mut target) {}
    assert_eq!(source.partition.poll_move_request(), Some(Request::SwitchMove { queue: QUEUE, id: plan.id }));
}

#[test]
fn batches_that_a_move_waits_for_get_past_a_low_disk() {
    let mut source = Rig::new(durable());
    let (mut target, plan) = source.start_move(false);
    while source.exchange(&mut target) {}
    source.store().no_room = true;
    let [waiting, late] = [0..1, 1..2].map(|numbers| source.batch(&plain(numbers), &[QUEUE]));
    assert_eq!(source.route(waiting).finish().verdicts(), []);
    assert_eq!(source.plan(Some(Move { switched: Some(AFTER), ..plan })).finish().verdicts(), [(1, vec![])]);
    assert_eq!(source.route(late).finish().verdicts(), [(2, vec![])]);
}
