//! Expiry, length limits, priorities, and the rules of quorum queues.

use crate::harness::*;

in_every_shape!(the_shorter_of_the_two_ttls_applies, a_quorum_queue_must_be_durable_and_shared,);
also_replicated!(
    a_queue_ttl_expires_messages_that_nobody_asks_for,
    a_ttl_of_zero_delivers_only_to_a_waiting_consumer,
    a_full_queue_drops_its_oldest_message,
    a_byte_limit_counts_bodies,
    a_full_queue_can_refuse_publishes_until_it_has_room,
    higher_priorities_go_first_and_each_keeps_its_order,
    a_quorum_queue_counts_deliveries_up_to_its_limit,
);

async fn a_queue_ttl_expires_messages_that_nobody_asks_for(cluster: &mut Cluster) {
    let (publisher, observer) = cluster.clients().await;
    publisher.queue_with("brief", table! { "x-message-ttl" => 50 }).await;
    publisher.fill("brief", 3).await;
    observer.await_ready("brief", 0).await;
    assert!(observer.drain("brief").await.is_empty());
}

async fn the_shorter_of_the_two_ttls_applies(cluster: &mut Cluster) {
    let client = cluster.client().await;
    client.queue_with("long", table! { "x-message-ttl" => 600_000 }).await;
    client.queue_with("short", table! { "x-message-ttl" => 20 }).await;
    client.publish_with("", "long", "expires", persistent().with_expiration("20".into())).await;
    client.publish("", "long", "stays").await;
    client.publish_with("", "short", "expires", persistent().with_expiration("600000".into())).await;

    client.await_ready("short", 0).await;
    client.await_ready("long", 1).await;
    assert_eq!(client.drain("long").await, ["stays"]);
}

async fn a_ttl_of_zero_delivers_only_to_a_waiting_consumer(cluster: &mut Cluster) {
    let (publisher, consumer) = cluster.clients().await;
    publisher.queue_with("now", table! { "x-message-ttl" => 0 }).await;
    publisher.publish("", "now", "too early").await;
    let mut now = consumer.consume("now").await;
    publisher.publish("", "now", "in time").await;
    assert_eq!(now.next().await.body(), "in time");
}

async fn a_full_queue_drops_its_oldest_message(cluster: &mut Cluster) {
    let (publisher, consumer) = cluster.clients().await;
    publisher.queue_with("latest", table! { "x-max-length" => 3 }).await;
    publisher.fill("latest", 10).await;
    assert_eq!(consumer.drain("latest").await, numbers(7..10));
}

async fn a_byte_limit_counts_bodies(cluster: &mut Cluster) {
    let (publisher, consumer) = cluster.clients().await;
    publisher.queue_with("small", table! { "x-max-length-bytes" => 10 }).await;
    for body in ["aaaa", "bbbb", "cc", "dddd"] {
        publisher.publish("", "small", body).await;
    }
    assert_eq!(consumer.drain("small").await, ["bbbb", "cc", "dddd"]);
}

async fn a_full_queue_can_refuse_publishes_until_it_has_room(cluster: &mut Cluster) {
    let (publisher, consumer) = cluster.clients().await;
    publisher.queue_with("strict", table! { "x-max-length" => 2, "x-overflow" => "reject-publish" }).await;
    publisher.fill("strict", 2).await;
    assert!(publisher.offer("", "strict", "refused").await.is_nack());

    // An unacknowledged message no longer counts.
    consumer.take("strict").await;
    publisher.publish("", "strict", "taken").await;
    assert_eq!(consumer.drain("strict").await, ["1", "taken"]);
}

async fn higher_priorities_go_first_and_each_keeps_its_order(cluster: &mut Cluster) {
    let (publisher, consumer) = cluster.clients().await;
    publisher.queue_with("triage", table! { "x-max-priority" => 5 }).await;
    publisher.publish("", "triage", "none").await;
    for (body, priority) in [("2a", 2), ("5", 5), ("0", 0), ("capped", 200), ("2b", 2)] {
        publisher.publish_with("", "triage", body, persistent().with_priority(priority)).await;
    }
    assert_eq!(consumer.consume("triage").await.bodies(6).await, ["5", "capped", "2a", "2b", "none", "0"]);
}

async fn a_quorum_queue_must_be_durable_and_shared(cluster: &mut Cluster) {
    let client = cluster.client().await;
    let durable = QueueDeclareOptions::durable();
    for (property, options) in [
        ("non-durable", QueueDeclareOptions::default()),
        ("auto-delete", durable.auto_delete()),
        ("exclusive-owner", QueueDeclareOptions { exclusive: true, ..durable }),
    ] {
        let channel = client.channel().await;
        refused(406, property, channel.queue_declare("q".into(), options, table! { "x-queue-type" => "quorum" })).await;
    }
}

async fn a_quorum_queue_counts_deliveries_up_to_its_limit(cluster: &mut Cluster) {
    let (publisher, consumer) = cluster.clients().await;
    publisher.queue("poison").await;
    let arguments = dead_letters_to("poison", table! { "x-queue-type" => "quorum", "x-delivery-limit" => 2 });
    publisher.queue_with("jobs", arguments).await;
    publisher.publish("", "jobs", "hard").await;
    let mut jobs = consumer.consume("jobs").await;
    for count in [None, Some(1_i64), Some(2)] {
        let job = jobs.next().await;
        assert_eq!((job.header("x-delivery-count"), job.redelivered), (count.map(Into::into), count.is_some()));
        consumer.requeue(&job).await;
    }
    assert_eq!(publisher.take("poison").await.header("x-first-death-reason"), Some("delivery_limit".into_field()));
}
