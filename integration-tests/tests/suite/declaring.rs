//! Queues and exchanges: their names, their equivalence and their lifetimes.

use lapin::ExchangeKind;

use crate::harness::*;

in_every_shape!(
    a_redeclare_must_be_equivalent,
    a_passive_declare_reports_counts_and_creates_nothing,
    the_amq_exchanges_exist_and_are_protected,
    nowait_methods_take_effect_without_a_reply,
    an_exclusive_queue_belongs_to_its_connection,
    an_auto_delete_exchange_goes_with_its_last_binding,
    bad_and_unsupported_arguments_are_refused_by_name,
);
also_replicated!(
    an_auto_delete_queue_goes_with_its_last_consumer,
    a_conditional_delete_spares_what_is_in_use,
    a_purge_spares_unacknowledged_messages,
    an_unused_queue_expires,
);

async fn a_redeclare_must_be_equivalent(cluster: &mut Cluster) {
    let (first, second) = cluster.clients().await;
    first.queue_with("orders", table! { "x-max-length" => 5 }).await;
    first.exchange("events", "topic").await;
    second.queue_with("orders", table! { "x-max-length" => 5_i64 }).await;
    second.exchange("events", "topic").await;

    let durable = QueueDeclareOptions::durable();
    for (what, options, arguments) in [
        ("x-max-length", durable, table! { "x-max-length" => 6 }),
        ("x-max-length", durable, table! {}),
        ("auto_delete", durable.auto_delete(), table! { "x-max-length" => 5 }),
    ] {
        let text = format!("inequivalent arg '{what}' for queue 'orders' in vhost '/'");
        refused(406, &text, second.channel().await.queue_declare("orders".into(), options, arguments)).await;
    }
    let options = ExchangeDeclareOptions { durable: true, ..Default::default() };
    let redeclare = second.exchange_declare("events".into(), ExchangeKind::Fanout, options, table! {});
    refused(406, "inequivalent arg 'type' for exchange 'events'", redeclare).await;
}

async fn a_passive_declare_reports_counts_and_creates_nothing(cluster: &mut Cluster) {
    let (publisher, consumer) = cluster.clients().await;
    assert!(!publisher.has_queue("jobs").await && !consumer.has_queue("jobs").await);
    assert!(!publisher.has_exchange("jobs").await && !consumer.has_exchange("jobs").await);
    publisher.queue("jobs").await;
    publisher.fill("jobs", 3).await;
    consumer.prefetch(1).await;
    let mut jobs = consumer.consume("jobs").await;
    jobs.next().await;

    let queue = publisher.inspect("jobs").await;
    assert_eq!((queue.message_count(), queue.consumer_count()), (2, 1));
}

async fn the_amq_exchanges_exist_and_are_protected(cluster: &mut Cluster) {
    let client = cluster.client().await;
    for name in ["amq.direct", "amq.fanout", "amq.topic", "amq.headers", "amq.match"] {
        assert!(client.has_exchange(name).await, "{name}");
    }
    client.queue("jobs").await;
    let channel = async || client.channel().await;
    let (direct, durable) = (ExchangeKind::Direct, QueueDeclareOptions::durable());
    refused(403, "amq.", channel().await.exchange_declare("amq.x".into(), direct, Default::default(), table! {})).await;
    refused(403, "amq.", channel().await.queue_declare("amq.x".into(), durable, table! {})).await;
    refused(403, "amq.topic", channel().await.exchange_delete("amq.topic".into(), Default::default())).await;
    let bind = client.queue_bind("jobs".into(), "".into(), "key".into(), Default::default(), table! {});
    refused(403, "operation not permitted on the default exchange", bind).await;
}

async fn nowait_methods_take_effect_without_a_reply(cluster: &mut Cluster) {
    let mut raw = cluster.raw().await;
    let (queue, exchange, nowait) = (|| "quiet".into(), || "hush".into(), true);
    let declare = exchange::Declare { exchange: exchange(), kind: "fanout".into(), nowait, ..Default::default() };
    raw.exchange(exchange::AMQPMethod::Declare(declare));
    let declare = queue::Declare { queue: queue(), durable: true, nowait, ..Default::default() };
    raw.queue(queue::AMQPMethod::Declare(declare));
    let bind = queue::Bind { queue: queue(), exchange: exchange(), nowait, ..Default::default() };
    raw.queue(queue::AMQPMethod::Bind(bind));
    raw.publish("hush", "", "purged");
    raw.queue(queue::AMQPMethod::Purge(queue::Purge { queue: queue(), nowait }));
    raw.publish("hush", "", "kept");
    let consume = basic::Consume { queue: queue(), consumer_tag: "tag".into(), nowait, ..Default::default() };
    raw.basic(basic::AMQPMethod::Consume(consume));

    assert_eq!(raw.delivery().await.1, "kept");
}

async fn an_exclusive_queue_belongs_to_its_connection(cluster: &mut Cluster) {
    let (owner, other) = cluster.clients().await;
    let name = owner.declare("", QueueDeclareOptions::exclusive(), table! {}).await.name().clone();
    assert!(name.as_str().starts_with("amq.gen-"), "{name}");
    refused(405, "exclusive access", other.channel().await.basic_get(name.clone(), Default::default())).await;
    refused(405, "exclusive access", other.channel().await.queue_delete(name.clone(), Default::default())).await;
    other.publish("", name.as_str(), "anyone may publish").await;
    assert_eq!(owner.channel().await.drain(name.as_str()).await, ["anyone may publish"]);

    owner.disconnect().await;
    until("the queue to go", async || !other.has_queue(name.as_str()).await).await;
}

async fn an_auto_delete_queue_goes_with_its_last_consumer(cluster: &mut Cluster) {
    let (first, second) = cluster.clients().await;
    first.declare("brief", QueueDeclareOptions::durable().auto_delete(), table! {}).await;
    let (one, _two) = (first.consume("brief").await, second.consume("brief").await);
    first.cancel(&one).await;
    assert_eq!(first.inspect("brief").await.consumer_count(), 1);

    second.disconnect().await;
    until("the queue to go", async || !first.has_queue("brief").await).await;
}

async fn an_auto_delete_exchange_goes_with_its_last_binding(cluster: &mut Cluster) {
    let (client, observer) = cluster.clients().await;
    let options = ExchangeDeclareOptions { auto_delete: true, ..Default::default() };
    client.exchange_with("brief", "direct", options, table! {}).await;
    client.queue("jobs").await;
    client.bind("jobs", "brief", "a").await;
    client.bind("jobs", "brief", "b").await;
    client.unbind("jobs", "brief", "a").await;
    assert!(observer.has_exchange("brief").await);

    client.delete("jobs").await;
    assert!(!observer.has_exchange("brief").await);
}

async fn a_conditional_delete_spares_what_is_in_use(cluster: &mut Cluster) {
    let (client, other) = cluster.clients().await;
    client.exchange("events", "fanout").await;
    client.queue("full").await;
    client.bind("full", "events", "").await;
    client.fill("full", 2).await;
    client.queue("watched").await;
    let _watcher = other.consume("watched").await;

    let if_empty = QueueDeleteOptions { if_empty: true, ..Default::default() };
    refused(406, "not empty", client.channel().await.queue_delete("full".into(), if_empty)).await;
    let if_unused = QueueDeleteOptions { if_unused: true, ..Default::default() };
    refused(406, "in use", client.channel().await.queue_delete("watched".into(), if_unused)).await;
    let if_unused = ExchangeDeleteOptions { if_unused: true, ..Default::default() };
    refused(406, "in use", client.channel().await.exchange_delete("events".into(), if_unused)).await;
    assert_eq!([client.delete("full").await, client.delete("full").await], [2, 0]);
}

async fn a_purge_spares_unacknowledged_messages(cluster: &mut Cluster) {
    let (publisher, consumer) = cluster.clients().await;
    publisher.queue("jobs").await;
    publisher.fill("jobs", 5).await;
    let held = consumer.take("jobs").await;

    assert_eq!(publisher.purge("jobs").await, 4);
    consumer.requeue(&held).await;
    assert_eq!(consumer.drain("jobs").await, ["0"]);
}

async fn an_unused_queue_expires(cluster: &mut Cluster) {
    let client = cluster.client().await;
    client.queue("used").await;
    let _consumer = client.consume("used").await;
    // By a policy, so that its time cannot run out before its consumer has come.
    cluster.api().put("/api/policies/%2F/used", json!({"pattern": "^used$", "definition": {"expires": 1000}})).await;
    client.queue_with("unused", table! { "x-expires" => 1000 }).await;

    // A publish does not count as a use, as a passive declare would.
    until("the queue to expire", async || !client.routes("", "unused").await).await;
    assert!(client.has_queue("used").await);
}

async fn bad_and_unsupported_arguments_are_refused_by_name(cluster: &mut Cluster) {
    let client = cluster.client().await;
    for (name, value) in [
        ("x-message-ttl", (-1).into_field()),
        ("x-expires", 0.into_field()),
        ("x-max-length", "many".into_field()),
        ("x-max-priority", 256.into_field()),
        ("x-overflow", "spill".into_field()),
        ("x-dead-letter-routing-key", "no exchange".into_field()),
    ] {
        let channel = client.channel().await;
        let declare = channel.queue_declare("odd".into(), QueueDeclareOptions::durable(), table! { name => value });
        refused(406, name, declare).await;
    }
    assert!(!client.has_queue("odd").await);
    let stream = table! { "x-queue-type" => "stream" };
    refused(406, "stream", client.queue_declare("odd".into(), QueueDeclareOptions::durable(), stream)).await;
}
