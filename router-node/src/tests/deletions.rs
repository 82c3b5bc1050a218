//! Deleting something with many bindings.

use super::*;
use crate::routes::{FORGOTTEN_AT_A_GO, Routes};

const BINDINGS: usize = 20 * FORGOTTEN_AT_A_GO;

#[test]
fn a_queue_with_many_bindings_is_gone_at_once_and_is_taken_down_in_short_steps() {
    let mut rig = Rig::new();
    let fallback = rig.exchange("fallback", ExchangeKind::Fanout);
    let direct = rig.exchange_with("d", ExchangeKind::Direct, |it| it.alternate = Some(text("fallback")));
    rig.bound_queue("unrouted", &fallback, "");
    let (before, doomed) = (rig.router.definition_entries(), rig.queue("doomed"));
    let bind = |key: usize| rig.bind(&direct, Destination::Queue(doomed.id), &key.to_string(), Bytes::new());
    let removals: Vec<_> = (0..BINDINGS).map(bind).map(Change::BindingRemoved).collect();
    let (bound_at, bound) = (rig.index, rig.router.definition_entries());

    rig.update([removals, vec![Change::QueueRemoved(doomed.clone())]].concat());
    assert!(rig.router.definition_entries().abs_diff(bound) < 10, "no binding has been touched");
    assert_eq!(rig.route(message("d", "7")), "unrouted");
    assert_eq!(arrivals(&rig.send_as_of(bound_at, batch(&[message("d", "7")])))[0].1, doomed.id);

    rig.update(vec![Change::Horizon(rig.index)]);
    let mut steps = 1;
    while rig.router.tidy() {
        steps += 1;
        assert_eq!(rig.route(message("d", &(BINDINGS - steps).to_string())), "unrouted");
    }
    assert_eq!((steps, rig.router.definition_entries()), (BINDINGS / FORGOTTEN_AT_A_GO, before));
}

#[test]
fn an_exchange_that_is_only_kept_for_older_batches_does_not_exist() {
    let (mut routes, exchange) = (Routes::default(), Rig::new().exchange("x", ExchangeKind::Fanout));
    routes.apply(&Update::new(CatalogIndex(1), vec![Change::ExchangeAdded(exchange.clone())]).into());
    assert!(routes.has_exchange(exchange.id));
    routes.apply(&Update::new(CatalogIndex(2), vec![Change::ExchangeRemoved(exchange.clone())]).into());
    assert!(!routes.has_exchange(exchange.id));
}
