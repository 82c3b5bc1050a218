use warren_proto::parcel::Share;

use super::*;

/// Each span's position, length and number of queues.
fn shape(part: &Routed) -> Vec<(u32, u32, usize)> {
    part.spans.iter().map(|span| (span.position, span.records.count(), span.queues.len())).collect()
}

#[test]
fn a_fan_out_is_one_slice_of_the_batch_for_each_partition() {
    let mut rig = Rig::new();
    let fanout = rig.exchange("f", ExchangeKind::Fanout);
    for number in 0..10 {
        let queue = rig.queue_in(number % 2, &number.to_string());
        rig.bind(&fanout, Destination::Queue(queue.id), "", Bytes::new());
    }
    let batch = batch(&(0..100).map(|number| message("f", &number.to_string())).collect::<Vec<_>>());
    let sent = rig.send_as_of(rig.index, batch.clone());

    assert_eq!(sent.iter().map(|(to, _)| to.node).collect::<Vec<_>>(), QUEUE_NODES);
    for part in parts(&sent) {
        assert_eq!((shape(part), part.share.0), (vec![(0, 100, 5)], Share::WHOLE.0 / 2));
        assert_eq!(part.spans[0].records.bytes().as_ptr(), batch.records.bytes().as_ptr());
    }
    assert_eq!(rig.budget.used_bytes(), 0);
}

#[test]
fn a_span_ends_where_persistence_priority_or_having_a_ttl_changes() {
    let mut rig = Rig::new();
    rig.queue("q");
    let messages = [(Flags::NONE, 0, None), (Flags::MANDATORY, 0, None), (Flags::PERSISTENT, 0, None)]
        .into_iter()
        .chain([None, Some(1), Some(2)].map(|ttl_ms| (Flags::PERSISTENT, 1, ttl_ms)))
        .map(|(flags, priority, ttl_ms)| Record { flags, priority, ttl_ms, ..Record::default() })
        .map(|base| message_from("", "q", Properties::default(), base));
    let sent = rig.send(&messages.collect::<Vec<_>>());
    assert_eq!(shape(parts(&sent)[0]), [(0, 2, 1), (2, 1, 1), (3, 1, 1), (4, 2, 1)]);
}

#[test]
fn a_partitions_span_goes_on_while_only_other_partitions_differ() {
    let mut rig = Rig::new();
    let topic = rig.exchange("t", ExchangeKind::Topic);
    rig.bound_queue("everything", &topic, "#");
    let some = rig.queue_in(1, "some");
    rig.bind(&topic, Destination::Queue(some.id), "b", Bytes::new());
    let sent = rig.send(&["a", "b", "a", "b"].map(|key| message("t", key)));
    assert_eq!(parts(&sent).into_iter().map(shape).collect::<Vec<_>>(), [vec![(0, 4, 1)], vec![(1, 1, 1), (3, 1, 1)]]);
}

#[test]
fn small_records_that_alternate_between_queues_are_gathered_by_queue_in_their_order() {
    let mut rig = Rig::new();
    let queues = ["a", "b"].map(|name| rig.queue(name).id);
    let flags = |number| if number == 20 { Flags::PERSISTENT } else { Flags::NONE };
    let messages: Vec<_> = (0..40).map(|number| flagged("", ["a", "b"][number % 2], flags(number))).collect();
    let sent = rig.send(&messages);
    let part = parts(&sent)[0];

    assert_eq!(shape(part), [(0, 10, 1), (10, 20, 1), (30, 1, 1), (31, 9, 1)]);
    let destinations = part.spans.iter().map(|span| part.queues[span.queues.start as usize]);
    assert!(destinations.eq([0, 1, 0, 0].map(|at| queues[at])));
    let positions = (0..20).step_by(2).chain((1..40).step_by(2)).chain((20..40).step_by(2));
    assert_eq!(part.positions, Vec::from_iter(positions));
    let original = batch(&messages).records;
    let at = |&position: &u32| original.iter().nth(position as usize).unwrap();
    assert!(part.spans.iter().flat_map(|span| span.records.iter()).eq(part.positions.iter().map(at)));
}

#[test]
fn only_rewritten_messages_are_copied_and_they_are_charged() {
    let mut rig = Rig::new();
    rig.queue("q");
    let copied = |header| with_headers("", "q", &key_lists(&[(header, &["q"])]));
    let sent = rig.send(&[copied("CC"), copied("BCC"), message("", "q")]);
    assert_eq!(shape(parts(&sent)[0]), [(0, 1, 1), (1, 1, 1), (2, 1, 1)]);
    assert_eq!(rig.budget.used_bytes(), arrivals(&sent)[1].2.len());
    drop(sent);
    assert_eq!(rig.budget.used_bytes(), 0);
}

#[test]
fn the_router_reports_mandatory_messages_that_go_nowhere() {
    let mut rig = Rig::new();
    rig.queue("q");
    let mandatory = |key| flagged("", key, Flags::MANDATORY);
    let sent = rig.send(&[mandatory("x"), mandatory("y"), mandatory("q"), message("", "x"), mandatory("x")]);
    let verdict = verdict(&sent).unwrap();
    assert_eq!(verdict.unrouted, [0..2, 4..5]);
    assert_eq!([verdict.share.0, parts(&sent)[0].share.0], [Share::WHOLE.0 / 2; 2]);
}

#[test]
fn a_batch_that_nobody_wants_is_settled_by_the_router() {
    let sent = Rig::new().send(&[message("missing", "k")]);
    assert_eq!((sent.len(), sent[0].0, verdict(&sent).unwrap().share), (1, SOURCE, Share::WHOLE));
}
