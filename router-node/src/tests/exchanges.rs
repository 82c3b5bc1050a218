use ExchangeKind::{ConsistentHash, Direct, Fanout, Headers, Topic};
use Value::{Bytes as Binary, F32, F64, I64, String as Text, U8, Void};
use warren_proto::reply_to::ReplyTo;

use super::*;

#[test]
fn the_default_exchange_routes_by_name_within_the_vhost() {
    let mut rig = Rig::new();
    rig.queue("a");
    assert_eq!([rig.route(message("", "a")), rig.route(message("", "b"))], ["a", ""]);
    let elsewhere = Batch { vhost: VhostId(2), ..batch(&[message("", "a")]) };
    assert_eq!(arrivals(&rig.send_as_of(rig.index, elsewhere)), []);
}

#[test]
fn many_hashes_against_a_long_key_finish() {
    let mut rig = Rig::new();
    let topic = rig.exchange("t", Topic);
    rig.bound_queue("fits", &topic, &["#.a"; 63].join("."));
    rig.bound_queue("fails", &topic, &format!("{}.b", ["#.*"; 62].join(".")));
    assert_eq!(rig.route(message("t", &["a"; 128].join("."))), "fits");
    assert_eq!(rig.route(with_headers("t", "", &key_lists(&[("CC", &[&["a"; 5000].join(".")])]))), "fits");
}

#[test]
fn a_long_ring_of_exchanges_is_followed_once() {
    let mut rig = Rig::new();
    let ring: Vec<_> = (0..20_000).map(|number| rig.exchange(&format!("x{number}"), Fanout)).collect();
    for (this, next) in ring.iter().zip(ring.iter().cycle().skip(1)) {
        rig.bind(this, Destination::Exchange(next.id), "", Bytes::new());
    }
    rig.bound_queue("end", &ring[19_999], "");
    assert_eq!(rig.route(message("x0", "")), "end");
}

#[test]
fn an_alternate_takes_only_what_matches_no_binding() {
    let mut rig = Rig::new();
    let main = rig.exchange_with("main", Direct, |main| main.alternate = Some(text("spare")));
    assert_eq!(rig.route(message("main", "other")), "");
    let (spare, dead_end) = (rig.exchange("spare", Fanout), rig.exchange("dead-end", Fanout));
    rig.bound_queue("wanted", &main, "k");
    rig.bound_queue("rest", &spare, "");
    rig.bind(&main, Destination::Exchange(dead_end.id), "lost", Bytes::new());
    assert_eq!(["k", "other", "lost"].map(|key| rig.route(message("main", key))), ["wanted", "rest", ""]);
}

#[test]
fn a_batch_goes_by_the_alternate_of_its_own_index_until_the_horizon_passes() {
    let mut rig = Rig::new();
    let (mut main, mut indexes) = (rig.exchange("main", Direct), Vec::new());
    for name in ["first", "second"] {
        let spare = rig.exchange(name, Fanout);
        rig.bound_queue(name, &spare, "");
    }
    for alternate in [Some("first"), Some("second"), None] {
        indexes.push(rig.index);
        let after = Arc::new(Exchange { alternate: alternate.map(text), ..Exchange::clone(&main) });
        rig.update(vec![Change::ExchangeChanged { before: std::mem::replace(&mut main, after.clone()), after }]);
    }
    let route = |rig: &mut Rig, at| {
        let sent = rig.send_as_of(at, batch(&[message("main", "k")]));
        rig.names(&sent)
    };
    indexes.push(rig.index);
    assert_eq!(indexes.iter().map(|&at| route(&mut rig, at)).collect::<Vec<_>>(), ["", "first", "second", ""]);
    rig.update(vec![Change::Horizon(indexes[2])]);
    assert_eq!([2, 3].map(|step| route(&mut rig, indexes[step])), ["second", ""]);
}

#[test]
fn each_match_mode_counts_its_own_headers() {
    let mut rig = Rig::new();
    let exchange = rig.exchange("h", Headers);
    for mode in ["all", "any", "all-with-x", "any-with-x"] {
        let arguments = table(&[("a", U8(1)), ("b", Void), ("x-c", U8(3)), ("x-match", Text(mode.as_bytes()))]);
        let queue = rig.queue(mode);
        rig.bind(&exchange, Destination::Queue(queue.id), "", arguments);
    }
    let mut route = |headers: &[_]| rig.route(with_headers("h", "", &table(headers)));
    assert_eq!(route(&[("a", U8(2))]), "");
    assert_eq!(route(&[("x-c", U8(3))]), "any-with-x");
    assert_eq!(route(&[("b", U8(9))]), "any any-with-x");
    assert_eq!(route(&[("b", Void), ("a", U8(1))]), "all any any-with-x");
    assert_eq!(route(&[("x-c", U8(3)), ("b", Void), ("a", U8(1))]), "all all-with-x any any-with-x");
    assert_eq!(route(&[("a", U8(1)), ("a", U8(2))]), "", "of two headers with one name, the last counts");
}

#[test]
fn with_no_condition_all_matches_everything_and_any_nothing() {
    let mut rig = Rig::new();
    let (exchange, any) = (rig.exchange("h", Headers), rig.queue("any"));
    rig.bound_queue("all", &exchange, "");
    rig.bind(&exchange, Destination::Queue(any.id), "", table(&[("x-match", Text(b"any"))]));
    assert_eq!(rig.route(message("h", "")), "all");
}

#[test]
fn header_values_compare_as_in_rabbitmq() {
    for (bound, sent, matches) in [
        (U8(7), I64(7), true),
        (F32(0.5), F64(0.5), true),
        (Text(b"a"), Binary(b"a"), true),
        (I64(7000), Value::Timestamp(7), true),
        (Value::Timestamp(7), Value::Timestamp(7), false),
        (U8(1), F64(1.0), false),
        (U8(1), Value::Bool(true), false),
        (U8(1), Text(b"1"), false),
        (Text(b""), Void, false),
    ] {
        let mut rig = Rig::new();
        let (exchange, queue) = (rig.exchange("h", Headers), rig.queue("q"));
        rig.bind(&exchange, Destination::Queue(queue.id), "", table(&[("k", bound)]));
        let reached = rig.route(with_headers("h", "", &table(&[("k", sent)])));
        assert_eq!(reached == "q", matches, "{bound:?} against {sent:?}");
    }
}

/// Where 3,000 keys go, with queues bound in this order.
fn hash_placement(weights: &[(&str, &str)]) -> Vec<String> {
    let mut rig = Rig::new();
    let exchange = rig.exchange("c", ConsistentHash);
    weights.iter().for_each(|(name, weight)| _ = rig.bound_queue(name, &exchange, weight));
    (0..3000).map(|number| rig.route(message("c", &format!("key-{number}")))).collect()
}

#[test]
fn keys_spread_by_weight_whatever_the_order_of_binding() {
    let placed = hash_placement(&[("a", "1"), ("b", "1"), ("c", "4")]);
    assert_eq!(placed, hash_placement(&[("c", "4"), ("b", "1"), ("a", "1")]));
    for (name, expected) in [("a", 500), ("b", 500), ("c", 2000)] {
        let count = placed.iter().filter(|queue| *queue == name).count();
        assert!(count.abs_diff(expected) < 80, "{name} has {count}");
    }
}

#[test]
fn a_new_destination_moves_only_the_keys_that_it_takes() {
    let before = hash_placement(&[("a", "1"), ("b", "3")]);
    let after = hash_placement(&[("a", "1"), ("new", "2"), ("b", "3")]);
    assert_ne!(before, after);
    assert!(before.iter().zip(&after).all(|(before, after)| before == after || after == "new"));
}

#[test]
fn a_hashed_header_or_property_takes_the_place_of_the_key() {
    for on in [HashOn::Header(text("tenant")), HashOn::MessageId, HashOn::CorrelationId, HashOn::Timestamp] {
        let mut rig = Rig::new();
        let exchange = rig.exchange_with("c", ConsistentHash, |exchange| exchange.hash_on = on.clone());
        ["a", "b"].iter().for_each(|name| _ = rig.bound_queue(name, &exchange, "1"));
        let mut route = |key: &str, number: u8| {
            let (id, headers, mut properties) = ([number], table(&[("tenant", U8(number))]), Properties::default());
            match on {
                HashOn::MessageId => properties.message_id = Some(&id),
                HashOn::CorrelationId => properties.correlation_id = Some(&id),
                HashOn::Timestamp => properties.timestamp = Some(number.into()),
                _ => properties.headers = Table::parse(&headers).ok(),
            }
            rig.route(message_from("c", key, properties, Record::default()))
        };
        let placed: Vec<_> = (0..20).map(|number| route("same", number)).collect();
        assert!(placed.contains(&"a".into()) && placed.contains(&"b".into()), "{on:?}");
        assert_eq!(placed, (0..20).map(|number| route(&number.to_string(), number)).collect::<Vec<_>>());
    }
}

#[test]
fn copies_reach_each_queue_once_and_blind_ones_are_hidden() {
    let mut rig = Rig::new();
    ["a", "b", "c"].iter().for_each(|name| _ = rig.queue(name));
    let copied = with_headers("", "a", &key_lists(&[("BCC", &["c", "b"]), ("CC", &["b", "a"])]));
    let sent = rig.send(&[copied]);
    assert_eq!(rig.names(&sent), "a b c");
    let arrived = &arrivals(&sent)[0].2;
    assert_eq!(headers_of(arrived).bytes(), key_lists(&[("CC", &["b", "a"])]));
    assert_eq!(record(arrived).hidden_keys, b"\x01c\x01b");
    assert_eq!(rig.route(message("", "a")), "a");
}

#[test]
fn a_direct_reply_goes_to_its_front_and_never_holds_up_the_publisher() {
    let reply_to = ReplyTo { node: NodeId(7), shard: 3, token: QueueId(99) };
    let (mut rig, reply) = (Rig::new(), [flagged("", &reply_to.to_string(), Flags::MANDATORY)]);
    let accepted = |sent: &[_]| verdict(sent).map(|verdict| (verdict.share, verdict.unrouted.len()));

    let sent = rig.send(&reply);
    assert_eq!((sent[0].0, &parts(&sent)[0].queues[..]), (reply_to.front(), &[reply_to.token][..]));
    assert_eq!(accepted(&sent), Some((warren_proto::parcel::Share::WHOLE, 0)));

    rig.wires.faults.push((reply_to.node, SendError::Unreachable));
    assert_eq!(accepted(&rig.send(&reply)), accepted(&sent));
}
