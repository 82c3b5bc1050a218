//! Confirms, returns, order and properties.

use std::collections::BTreeSet;

use crate::harness::*;

in_every_shape!(
    a_message_arrives_with_its_envelope_and_every_property,
    messages_of_each_channel_keep_their_order,
    each_publish_is_confirmed_exactly_once,
    only_a_mandatory_message_is_returned,
    invalid_publishes_are_refused,
);

async fn a_message_arrives_with_its_envelope_and_every_property(cluster: &mut Cluster) {
    let (publisher, consumer) = cluster.clients().await;
    consumer.queue("letters").await;
    consumer.bind("letters", "amq.topic", "#").await;
    let mut letters = consumer.consume("letters").await;
    let properties = persistent()
        .with_content_type("text/plain".into())
        .with_content_encoding("identity".into())
        .with_headers(table! { "trace" => table! { "hops" => [1, 2] } })
        .with_priority(3)
        .with_correlation_id("c-1".into())
        .with_reply_to("answers".into())
        .with_expiration("600000".into())
        .with_message_id("m-1".into())
        .with_timestamp(1_700_000_000)
        .with_type("greeting".into())
        .with_user_id("guest".into())
        .with_app_id("suite".into())
        .with_cluster_id("here".into());
    let key = "k".repeat(255);
    publisher.publish_with("amq.topic", &key, "héllo", properties.clone()).await;

    let letter = letters.next().await;
    assert_eq!((letter.exchange.as_str(), letter.routing_key.as_str(), letter.body()), ("amq.topic", &*key, "héllo"));
    assert_eq!((letter.delivery_tag, letter.redelivered, &letter.properties), (1, false, &properties));
}

async fn messages_of_each_channel_keep_their_order(cluster: &mut Cluster) {
    let (first, second) = cluster.clients().await;
    first.queue("merged").await;
    let mut merged = second.consume("merged").await;
    let publishers = [first.channel().await, first, second.channel().await];
    for number in 0..300 {
        for (index, publisher) in publishers.iter().enumerate() {
            // Transient messages must not overtake persistent ones that wait for the disk.
            let properties = BasicProperties::default().with_delivery_mode(1 + u8::from(number % 3 == 0));
            publisher.send("", "merged", &format!("{index}:{number}"), properties).await;
        }
    }
    let bodies = merged.bodies(900).await;
    for prefix in ["0:", "1:", "2:"] {
        assert_eq!(Vec::from_iter(bodies.iter().filter_map(|body| body.strip_prefix(prefix))), numbers(0..300));
    }
}

async fn each_publish_is_confirmed_exactly_once(cluster: &mut Cluster) {
    let queues = cluster.client().await.scattered_queues().await;
    let mut raw = cluster.raw().await;
    raw.publish("", &queues[0], "before confirm.select, so it has no number");
    raw.select_confirms().await;
    for queue in queues.iter().cycle().take(100) {
        raw.publish("", queue, "to one");
        raw.publish("", "nowhere", "to none");
        raw.publish("amq.fanout", "", "to all");
    }
    let mut outstanding = BTreeSet::from_iter(1..=300);
    while !outstanding.is_empty() {
        let ack = receive!(raw, Basic, basic::Ack);
        assert!(outstanding.remove(&ack.delivery_tag), "{ack:?} is not outstanding");
        outstanding.retain(|&tag| !ack.multiple || tag > ack.delivery_tag);
    }
    raw.expect_nothing().await;
}

async fn only_a_mandatory_message_is_returned(cluster: &mut Cluster) {
    let mut raw = cluster.raw().await;
    raw.publish("amq.direct", "nobody", "dropped");
    raw.begin_publish("amq.direct", "nobody", true);
    raw.content(b"returned");

    let returned = receive!(raw, Basic, basic::Return);
    assert_eq!((returned.reply_code, returned.reply_text.as_str()), (312, "NO_ROUTE"));
    assert_eq!((returned.exchange.as_str(), returned.routing_key.as_str()), ("amq.direct", "nobody"));
    assert_eq!(raw.read_body().await, "returned");
    raw.expect_nothing().await;
}

async fn invalid_publishes_are_refused(cluster: &mut Cluster) {
    let client = cluster.client().await;
    client.queue("guarded").await;
    for (cause, properties) in [
        (
            "user_id property set to 'admin' but authenticated user was 'guest'",
            persistent().with_user_id("admin".into()),
        ),
        ("invalid expiration 'soon'", persistent().with_expiration("soon".into())),
        ("unacceptable_type_in_header", persistent().with_headers(table! { "CC" => "not an array" })),
    ] {
        let mut raw = cluster.raw().await;
        raw.begin_publish("", "guarded", false);
        raw.header(0, properties);
        let text = raw.expect_channel_close(406).await;
        assert!(text.contains(cause), "{text}");
    }
    let mut raw = cluster.raw().await;
    let immediate = basic::Publish { routing_key: "guarded".into(), immediate: true, ..Default::default() };
    raw.basic(basic::AMQPMethod::Publish(immediate));
    raw.content(b"");
    assert_eq!(raw.expect_connection_close(540).await, "NOT_IMPLEMENTED - immediate=true");
    assert_eq!(client.ready("guarded").await, 0);
}
