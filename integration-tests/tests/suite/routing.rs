//! Which queues a message reaches.

use crate::harness::*;

in_every_shape!(
    a_direct_exchange_matches_the_whole_key,
    a_fanout_exchange_gives_each_queue_one_copy,
    a_topic_exchange_matches_words,
    a_headers_exchange_has_four_ways_to_match,
    a_consistent_hash_exchange_keeps_each_key_on_one_queue,
    exchange_bindings_are_followed_once_even_in_a_cycle,
    an_internal_exchange_takes_messages_only_from_exchanges,
    an_alternate_exchange_gets_what_nothing_else_wants,
    cc_and_bcc_add_keys_and_bcc_stays_hidden,
    a_deleted_exchange_takes_its_bindings_along,
    a_direct_reply_reaches_the_channel_that_asked,
);

async fn bound_queue(client: &Client, queue: &str, exchange: &str, key: &str) {
    client.queue(queue).await;
    client.bind(queue, exchange, key).await;
}

async fn a_direct_exchange_matches_the_whole_key(cluster: &mut Cluster) {
    let (publisher, consumer) = cluster.clients().await;
    bound_queue(&consumer, "red", "amq.direct", "red").await;
    bound_queue(&consumer, "warm", "amq.direct", "red").await;
    consumer.bind("warm", "amq.direct", "").await;
    for key in ["red", "reddish", "", "Red"] {
        publisher.publish("amq.direct", key, key).await;
    }
    assert_eq!(consumer.drain("red").await, ["red"]);
    assert_eq!(consumer.drain("warm").await, ["red", ""]);
}

async fn a_fanout_exchange_gives_each_queue_one_copy(cluster: &mut Cluster) {
    let (publisher, consumer) = cluster.clients().await;
    let queues = consumer.scattered_queues().await;
    consumer.bind(&queues[0], "amq.fanout", "a second binding").await;
    publisher.publish("amq.fanout", "ignored", "news").await;
    for queue in &queues {
        assert_eq!(consumer.drain(queue).await, ["news"], "{queue}");
    }
}

async fn a_topic_exchange_matches_words(cluster: &mut Cluster) {
    let (publisher, consumer) = cluster.clients().await;
    let keys = ["", "eu", "eu.paid", "us.paid", "eu.de.paid", "eu..paid"];
    let cases: [(&str, &[&str]); 6] = [
        ("#", &keys),
        ("*", &["eu"]),
        ("*.paid", &["eu.paid", "us.paid"]),
        ("eu.#", &["eu", "eu.paid", "eu.de.paid", "eu..paid"]),
        ("eu.*.paid", &["eu.de.paid", "eu..paid"]),
        ("#.eu.#.#.paid", &["eu.paid", "eu.de.paid", "eu..paid"]),
    ];
    for (pattern, _) in cases {
        bound_queue(&consumer, pattern, "amq.topic", pattern).await;
    }
    for key in keys {
        publisher.publish("amq.topic", key, key).await;
    }
    for (pattern, expected) in cases {
        assert_eq!(consumer.drain(pattern).await, expected, "{pattern}");
    }
}

async fn a_headers_exchange_has_four_ways_to_match(cluster: &mut Cluster) {
    let (publisher, consumer) = cluster.clients().await;
    let cases: [(&str, &[&str]); 4] = [
        ("all", &["both", "every"]),
        ("any", &["one", "both", "every"]),
        ("all-with-x", &["every"]),
        ("any-with-x", &["one", "both", "x", "every"]),
    ];
    for (mode, _) in cases {
        consumer.queue(mode).await;
        let arguments = table! { "x-match" => mode, "kind" => "pdf", "pages" => 2, "x-site" => "north" };
        consumer.bind_with(mode, "amq.headers", "", arguments).await;
    }
    for (body, headers) in [
        ("none", table! { "kind" => "png" }),
        ("one", table! { "kind" => "pdf", "pages" => 3 }),
        ("both", table! { "kind" => "pdf", "pages" => 2_i64 }),
        ("x", table! { "x-site" => "north" }),
        ("every", table! { "kind" => "pdf", "pages" => 2, "x-site" => "north", "more" => true }),
    ] {
        publisher.publish_with("amq.headers", "", body, persistent().with_headers(headers)).await;
    }
    for (mode, expected) in cases {
        assert_eq!(consumer.drain(mode).await, expected, "{mode}");
    }
}

async fn a_consistent_hash_exchange_keeps_each_key_on_one_queue(cluster: &mut Cluster) {
    // Two publishers, so that two routers must agree where there are two.
    let (first, second) = cluster.clients().await;
    first.exchange("ring", "x-consistent-hash").await;
    bound_queue(&first, "light", "ring", "2").await;
    bound_queue(&first, "heavy", "ring", "8").await;
    for publisher in [&first, &second] {
        let mut confirms = Vec::new();
        for key in numbers(0..100) {
            confirms.push(publisher.send("ring", &key, &key, persistent()).await);
        }
        all_confirmed(confirms).await;
    }
    let (light, heavy) = (first.drain("light").await, first.drain("heavy").await);
    assert_eq!(light.len() + heavy.len(), 200);
    assert!(!light.is_empty() && light.len() < heavy.len(), "{} went to the light queue", light.len());
    assert!(light.iter().all(|key| !heavy.contains(key)));
}

async fn exchange_bindings_are_followed_once_even_in_a_cycle(cluster: &mut Cluster) {
    let (publisher, consumer) = cluster.clients().await;
    consumer.exchange("outer", "topic").await;
    consumer.exchange("inner", "fanout").await;
    consumer.bind_exchange("inner", "outer", "in.*").await;
    consumer.bind_exchange("outer", "inner", "").await;
    bound_queue(&consumer, "end", "inner", "").await;
    consumer.bind("end", "outer", "*.twice").await;
    for key in ["in.once", "out.never", "in.twice"] {
        publisher.publish("outer", key, key).await;
    }
    assert_eq!(consumer.drain("end").await, ["in.once", "in.twice"]);

    consumer
        .exchange_unbind("inner".into(), "outer".into(), "in.*".into(), Default::default(), table! {})
        .await
        .unwrap();
    assert!(!publisher.routes("outer", "in.once").await);
}

async fn an_internal_exchange_takes_messages_only_from_exchanges(cluster: &mut Cluster) {
    let client = cluster.client().await;
    let options = ExchangeDeclareOptions { internal: true, ..Default::default() };
    client.exchange_with("inside", "fanout", options, table! {}).await;
    client.bind_exchange("inside", "amq.direct", "door").await;
    bound_queue(&client, "end", "inside", "").await;
    let mut raw = cluster.raw().await;
    raw.publish("inside", "", "straight in");
    assert!(raw.expect_channel_close(403).await.contains("cannot publish to internal exchange 'inside'"));

    client.publish("amq.direct", "door", "by the door").await;
    assert_eq!(client.drain("end").await, ["by the door"]);
}

async fn an_alternate_exchange_gets_what_nothing_else_wants(cluster: &mut Cluster) {
    let (publisher, consumer) = cluster.clients().await;
    consumer.exchange_with("main", "direct", Default::default(), table! { "alternate-exchange" => "spare" }).await;
    bound_queue(&consumer, "wanted", "main", "known").await;
    assert!(!publisher.routes("main", "unknown").await);
    consumer.exchange("spare", "fanout").await;
    bound_queue(&consumer, "leftovers", "spare", "").await;

    assert!(publisher.routes("main", "known").await && publisher.routes("main", "unknown").await);
    let leftover = consumer.take("leftovers").await;
    assert_eq!((leftover.exchange.as_str(), leftover.routing_key.as_str()), ("main", "unknown"));
    assert_eq!([consumer.ready("wanted").await, consumer.ready("leftovers").await], [1, 0]);
}

async fn cc_and_bcc_add_keys_and_bcc_stays_hidden(cluster: &mut Cluster) {
    let (publisher, consumer) = cluster.clients().await;
    for queue in ["to", "cc", "bcc"] {
        consumer.queue(queue).await;
    }
    let headers = table! { "CC" => ["cc", "to"], "BCC" => ["bcc", "nobody"] };
    publisher.publish_with("", "to", "memo", persistent().with_headers(headers)).await;
    for queue in ["to", "cc", "bcc"] {
        let memo = consumer.take(queue).await;
        assert_eq!(memo.routing_key.as_str(), "to");
        assert_eq!(memo.properties.headers(), &Some(table! { "CC" => ["cc", "to"] }));
        assert_eq!(consumer.ready(queue).await, 0);
    }
}

async fn a_deleted_exchange_takes_its_bindings_along(cluster: &mut Cluster) {
    let (publisher, admin) = cluster.clients().await;
    admin.exchange("events", "fanout").await;
    bound_queue(&admin, "log", "events", "").await;
    assert!(publisher.routes("events", "").await);
    admin.exchange_delete("events".into(), Default::default()).await.unwrap();
    admin.exchange("events", "fanout").await;
    assert!(!publisher.routes("events", "").await);
}

async fn a_direct_reply_reaches_the_channel_that_asked(cluster: &mut Cluster) {
    const REPLY_TO: &str = "amq.rabbitmq.reply-to";
    let (first, server) = cluster.clients().await;
    server.queue("requests").await;
    let mut requests = server.consume("requests").await;
    let mut askers = Vec::new();
    for (asker, question) in [(first.channel().await, "one"), (first, "two")] {
        let no_ack = BasicConsumeOptions { no_ack: true, ..Default::default() };
        let replies = asker.consume_with(REPLY_TO, no_ack, table! {}).await;
        asker.publish_with("", "requests", question, persistent().with_reply_to(REPLY_TO.into())).await;
        askers.push((asker, replies, question));
    }
    for _ in &askers {
        let request = requests.next().await;
        let reply_to = request.properties.reply_to().as_ref().unwrap().as_str();
        assert!(reply_to.starts_with("amq.rabbitmq.reply-to."), "{reply_to}");
        server.publish("", reply_to, request.body()).await;
    }
    for (_, replies, question) in &mut askers {
        assert_eq!(replies.next().await.body(), *question);
    }

    let mut deaf = cluster.raw().await;
    deaf.begin_publish("", "requests", false);
    deaf.header(0, persistent().with_reply_to(REPLY_TO.into()));
    assert!(deaf.expect_channel_close(406).await.contains("fast reply consumer does not exist"));
}
