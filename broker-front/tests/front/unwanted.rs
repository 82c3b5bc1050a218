//! Messages that lead nowhere stop at the front.

use std::sync::Arc;

use warren_catalog::{Change, Queue};
use warren_front::limits::FIRST_FLIGHT_BYTES;
use warren_proto::CatalogIndex;
use warren_proto::parcel::{Parcel, Settled, Share, Unwanted};

use crate::rig::*;

fn teach(rig: &mut Rig, catalog: u64, address: &'static str) {
    rig.give(Parcel::Unwanted(Unwanted {
        vhost: VHOST,
        catalog: CatalogIndex(catalog),
        addresses: vec![address.into()],
    }));
}

fn passes(rig: &mut Rig, address: (&str, &str)) -> bool {
    rig.write(&publish_to(2, address, false, b"m"));
    !rig.batches().is_empty()
}

#[test]
fn unwanted_messages_are_confirmed_and_returned_in_their_turn_without_being_sent() {
    let mut rig = Rig::confirming();
    teach(&mut rig, 1, "\x01x\x02no");
    let [unwanted, mandatory] = [false, true].map(|mandatory| publish_to(1, ("x", "no"), mandatory, b"unwanted"));
    rig.write(&[&unwanted[..], &publish(1, "x", b"refused"), &mandatory, &publish(1, "x", b"taken")].concat());
    rig.write(&mandatory);
    let batches = rig.batches();
    assert_eq!((bodies(&batches), rig.heard()), (vec![b"refused".to_vec(), b"taken".to_vec()], vec![]));
    let refused = std::iter::once(0..1).collect();
    rig.give(Parcel::Settled(Settled { refused, ..Settled::accepting(&batches[0].stamp, Share::WHOLE) }));
    assert_eq!(rig.heard(), ["1 Ack 1", "1 Return", "1 Nack 2", "1 Return", "1 Ack ..=5"]);
    rig.write(&unwanted);
    assert_eq!((rig.sent(), rig.heard()), (vec![], vec!["1 Ack 6".into()]));
}

#[test]
fn a_flood_to_an_exchange_without_bindings_costs_only_its_first_flight() {
    let mut rig = Rig::confirming();
    (0..20).for_each(|key| rig.write(&publish_to(1, ("x", &key.to_string()), false, &[0; FIRST_FLIGHT_BYTES])));
    let first = rig.batches();
    teach(&mut rig, 1, "\x01x");
    rig.accept(&first);
    assert_eq!((first.len(), rig.sent(), rig.heard().pop().unwrap()), (1, vec![], "1 Ack ..=20".into()));
}

#[test]
fn what_was_learned_holds_until_a_change_that_could_matter() {
    let mut rig = Rig::new();
    ["\x01x\x02no", "\0\x01c"].into_iter().for_each(|address| teach(&mut rig, 1, address));
    assert!(!passes(&mut rig, ("", "c")));
    rig.update(vec![Change::QueueAdded(Arc::new(Queue { vhost: VHOST, name: "c".into(), ..Queue::default() }))]);
    teach(&mut rig, 1, "\0\x01c");
    assert_eq!([("x", "no"), ("", "c")].map(|address| passes(&mut rig, address)), [false, true]);

    rig.update(vec![Change::ExchangeAdded(exchange("alternate"))]);
    teach(&mut rig, 2, "\x01x\x02no");
    assert!(passes(&mut rig, ("x", "no")));
}

#[test]
fn what_was_learned_is_forgotten_when_a_policy_gives_the_exchange_an_alternate() {
    let mut rig = Rig::new();
    teach(&mut rig, 1, "\x01x\x02no");
    assert!(!passes(&mut rig, ("x", "no")));
    let after = warren_catalog::Exchange { alternate: Some("spare".into()), ..Arc::unwrap_or_clone(exchange("x")) };
    rig.update(vec![Change::ExchangeChanged { before: exchange("x"), after: after.into() }]);
    assert!(passes(&mut rig, ("x", "no")));
}
