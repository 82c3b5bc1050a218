use ExchangeKind::{ConsistentHash, Direct, Headers, Topic};
use Value::{I64, String as Text};

use super::*;
use crate::{Probe, Way};

fn probe(exchange: &str, key: &str, headers: &[u8]) -> Probe {
    let properties = Properties { headers: Some(Table::parse(headers).unwrap()), ..Properties::default() };
    Probe::new(exchange.as_bytes(), key.as_bytes(), &properties).unwrap()
}

fn follow(rig: &Rig, probe: &Probe, exchanges: &[&Arc<Exchange>], bindings: &[Arc<Binding>]) -> Way {
    let exchanges = exchanges.iter().map(|&exchange| Change::ExchangeAdded(exchange.clone()));
    let queues = rig.queues.iter().cloned().map(Change::QueueAdded);
    probe.follow(VHOST, exchanges.chain(queues).chain(bindings.iter().cloned().map(Change::BindingAdded)).collect())
}

#[test]
fn an_explanation_follows_hops_and_alternates_and_says_which_key_matched() {
    let mut rig = Rig::new();
    let first = rig.exchange("first", Topic);
    let second = rig.exchange_with("second", Direct, |second| second.alternate = Some(text("spare")));
    let spare = rig.exchange("spare", Topic);
    let bindings = [
        rig.bind(&first, Destination::Exchange(second.id), "a.#", Bytes::new()),
        rig.bound_queue("blind", &first, "*.hidden"),
        rig.bound_queue("missed", &second, "a"),
        rig.bound_queue("caught", &spare, "shown"),
    ];
    let headers = key_lists(&[("BCC", &["b.hidden"]), ("CC", &["shown"])]);
    let way = follow(&rig, &probe("first", "a.b", &headers), &[&first, &second, &spare], &bindings);

    let [hop, blind, missed, caught] = bindings;
    let visits = Vec::from_iter(way.visits.into_iter().map(|it| (it.exchange, it.matched, it.unmatched)));
    let expected = [
        (first, vec![(hop, 0), (blind, 2)], vec![]),
        (second, vec![], vec![missed]),
        (spare, vec![(caught, 1)], vec![]),
    ];
    assert_eq!(visits, expected);
    assert_eq!(way.queues, [rig.queues[0].id, rig.queues[2].id]);
    assert_eq!(rig.route(with_headers("first", "a.b", &headers)), "blind caught");
}

#[test]
fn an_explanation_names_the_binding_that_a_hash_picks() {
    let mut rig = Rig::new();
    let hash = rig.exchange("hash", ConsistentHash);
    let bindings = ["0", "1", "2"].map(|name| rig.bound_queue(name, &hash, "1"));
    for key in (0..20).map(|number| number.to_string()) {
        let way = follow(&rig, &probe("hash", &key, &[]), &[&hash], &bindings);
        let picked: usize = rig.route(message("hash", &key)).parse().unwrap();
        assert_eq!(way.visits[0].matched, [(bindings[picked].clone(), 0)]);
    }
}

#[test]
fn each_condition_on_a_header_is_judged_by_itself() {
    let mut rig = Rig::new();
    let (exchange, queue) = (rig.exchange("h", Headers), rig.queue("q"));
    let arguments = table(&[("a", I64(1)), ("b", Text(b"x")), ("c", Value::Void), ("x-match", Text(b"all"))]);
    let binding = rig.bind(&exchange, Destination::Queue(queue.id), "", arguments);
    let probe = probe("h", "", &table(&[("a", Text(b"1")), ("b", Text(b"x"))]));
    assert_eq!(probe.conditions(&binding), [(&b"a"[..], false), (b"b", true), (b"c", false)]);
}
