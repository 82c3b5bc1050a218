//! A queue whose rules change while it has messages.

use std::ops::Range;

use warren_catalog::FormerTtls;
use warren_proto::parcel::*;

use super::rig::*;
use crate::{Overflow, Rules};

fn of_ten_bytes(numbers: Range<u32>) -> Vec<Message> {
    numbers.map(|number| Message { number, size: 10, ..Message::default() }).collect()
}

fn at_most(bytes: u64) -> Rules {
    Rules { max_bytes: Some(bytes), ..durable() }
}

#[test]
fn a_lower_length_limit_dead_letters_the_oldest_by_a_route_that_came_with_it() {
    for mut rig in [Rig::new(durable()), Rig::replicated(durable())] {
        rig.publish(&plain(0..5)).finish();
        let sent = rig.declare(Rules { max_length: Some(3), ..with_dead_letters() }).finish();
        assert_eq!(sent.dead(), [0, 1].map(|number| (number, DeathReason::MaxLength)));
        rig.answer(&sent.batches()[0], None).declare(durable()).publish(&plain(5..7)).finish();
        assert_eq!(rig.stored(), [2, 3, 4, 5, 6]);
    }
}

#[test]
fn a_new_byte_limit_counts_the_backlog_and_what_comes_back_from_consumers() {
    let mut rig = Rig::new(durable());
    let held = rig.subscribe(Subscription { prefetch: 2, ..terms(1) }).publish(&of_ten_bytes(0..2)).finish().seen();
    (2..200).for_each(|number| _ = rig.publish(&of_ten_bytes(number..number + 1)).finish());
    rig.store().misses = Some((30, fastrand::Rng::with_seed(1)));
    rig.declare(at_most(30)).finish();
    assert_eq!(rig.stored(), [0, 1, 197, 198, 199]);
    rig.declare(at_most(40)).command(Command::Release(terms(1).consumer)).finish();
    assert_eq!((held.len(), rig.stored()), (2, vec![1, 197, 198, 199]));
}

#[test]
fn a_queue_serves_its_clients_while_it_counts_its_backlog() {
    let mut rig = Rig::new(durable());
    (0..500).for_each(|number| _ = rig.publish(&of_ten_bytes(number..number + 1)).finish());
    let sent = rig.declare(at_most(4000)).subscribe(Subscription { prefetch: 1, ..terms(1) }).flush();
    assert_eq!((sent.numbers_for(1), rig.stored().len()), (vec![0], 500));
    rig.publish(&of_ten_bytes(500..510)).finish();
    assert_eq!(rig.stored(), [0].into_iter().chain(110..510).collect::<Vec<_>>());
}

#[test]
fn a_byte_limit_is_exact_in_whatever_order_it_meets_traffic_a_crash_and_a_move() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut rig, mut next) = (Rig::new(durable()), 0);
        rig.store().misses = Some((40, fastrand::Rng::with_seed(seed)));
        let mut held = rig.subscribe(Subscription { prefetch: 5, ..terms(1) }).finish().seen();
        for _ in 0..40 {
            match random.u8(0..6) {
                0 => _ = rig.declare(if random.bool() { durable() } else { at_most(1 << 20) }),
                1 | 2 if !held.is_empty() => {
                    let outcome = if random.bool() { Outcome::Ack } else { Outcome::Requeue };
                    rig.settle(outcome, &[held.swap_remove(random.usize(..held.len()))]);
                }
                3 => rig.load(),
                _ => {
                    let first = next;
                    next += random.u32(1..6);
                    rig.publish(&of_ten_bytes(first..next));
                }
            }
            held.extend(rig.flush().seen());
        }
        rig.declare(at_most(1 << 20)).command(Command::Release(terms(1).consumer)).finish();
        let mut rig = match random.u8(0..3) {
            0 => rig.crash(),
            1 => rig.move_away(false),
            _ => rig,
        };
        rig.reattached().finish();
        let before = rig.stored();
        rig.declare(at_most(70)).finish();
        assert_eq!(rig.stored(), before[before.len().saturating_sub(7)..], "seed {seed}");
    }
}

#[test]
fn a_message_keeps_the_time_to_live_that_it_came_under_through_a_failover() {
    let mut rig = Rig::replicated(Rules { message_ttl_ms: Some(100), ..durable() });
    rig.publish(&plain(0..1)).finish();
    let former_ttls = FormerTtls::default().ending(rig.now, Some(100));
    rig.declare(Rules { former_ttls: former_ttls.clone(), ..durable() }).pass(1).publish(&plain(1..2)).finish();
    let former_ttls = former_ttls.ending(rig.now, None);
    rig.declare(Rules { message_ttl_ms: Some(5), former_ttls, ..durable() }).pass(1).publish(&plain(2..3)).finish();
    let mut rig = rig.crash();
    rig.reattached().pass(50).finish();
    assert_eq!(rig.stored(), [0, 1, 2]);
    assert_eq!(rig.pass(100).subscribe(terms(1)).finish().numbers_for(1), [1]);
    assert_eq!(rig.stored(), [1]);
}

#[test]
fn a_queue_that_is_given_an_expiry_counts_its_disuse_from_then() {
    let mut rig = Rig::new(durable());
    rig.pass(1000).declare(Rules { expires_ms: Some(100), ..durable() }).pass(100).finish();
    assert_eq!(rig.partition.poll_deletion(), None);
    rig.pass(1).finish();
    assert_eq!(rig.partition.poll_deletion(), Some(QUEUE));
}

#[test]
fn messages_that_died_before_their_route_was_taken_away_still_go_by_it() {
    let mut rig = Rig::new(with_dead_letters());
    rig.learn(|neighbours| neighbours.routers.clear());
    let seen = rig.subscribe(terms(1)).publish(&plain(0..2)).finish().seen();
    rig.settle(Outcome::Reject, &seen[..1]).declare(durable()).settle(Outcome::Reject, &seen[1..]).finish();
    rig.learn(|neighbours| neighbours.routers.push(ROUTER));
    assert_eq!((rig.finish().dead(), rig.stored()), (vec![(0, DeathReason::Rejected)], vec![0]));
}

#[test]
fn a_refused_message_is_never_delivered_after_the_rule_that_kept_it_has_gone() {
    let mut rig = Rig::new(Rules { max_length: Some(1), overflow: Overflow::RejectPublishDlx, ..with_dead_letters() });
    assert_eq!(rig.publish(&plain(0..2)).finish().verdicts(), [(1, vec![1])]);
    rig.declare(durable()).finish();
    assert_eq!(rig.crash().subscribe(terms(1)).finish().numbers_for(1), [0]);
}
