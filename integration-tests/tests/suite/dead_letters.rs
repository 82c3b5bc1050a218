//! Where rejected, expired and surplus messages go, and the history that they carry.

use crate::harness::*;

in_every_shape!(a_cycle_without_a_rejection_is_cut, a_missing_dead_letter_exchange_drops_the_message,);
also_replicated!(
    a_rejected_message_carries_its_history,
    an_expired_message_loses_its_expiration,
    overflow_dead_letters_the_oldest_or_the_newest,
    a_retry_loop_counts_its_rounds,
    dead_letters_keep_their_order_in_every_queue,
);

/// An entry of `x-death`, for a message that came through the default exchange.
fn death(queue: &str, reason: &str, count: i64) -> FieldTable {
    table! { "queue" => queue, "reason" => reason, "count" => count, "exchange" => "", "routing-keys" => [queue] }
}

async fn a_rejected_message_carries_its_history(cluster: &mut Cluster) {
    let (publisher, consumer) = cluster.clients().await;
    publisher.queue_with("jobs", table! { "x-dead-letter-exchange" => "amq.direct" }).await;
    publisher.queue("dead").await;
    publisher.bind("dead", "amq.direct", "jobs").await;
    publisher.publish_with("", "jobs", "bad", persistent().with_headers(table! { "mine" => 7 })).await;
    consumer.discard(&consumer.take("jobs").await).await;

    let letter = publisher.take("dead").await;
    assert_eq!((letter.exchange.as_str(), letter.routing_key.as_str(), letter.body()), ("amq.direct", "jobs", "bad"));
    assert_eq!(letter.deaths(), [death("jobs", "rejected", 1)]);
    assert_eq!((letter.header("mine"), letter.redelivered), (Some(7.into()), false));
    for end in ["first", "last"] {
        for (field, value) in [("queue", "jobs"), ("reason", "rejected"), ("exchange", "")] {
            assert_eq!(letter.header(&format!("x-{end}-death-{field}")), Some(value.into_field()));
        }
    }
}

async fn an_expired_message_loses_its_expiration(cluster: &mut Cluster) {
    let (publisher, consumer) = cluster.clients().await;
    publisher.queue("dead").await;
    publisher.queue_with("waiting", dead_letters_to("dead", table! {})).await;
    publisher.publish_with("", "waiting", "late", persistent().with_expiration("10".into())).await;

    let letter = consumer.take("dead").await;
    let mut expected = death("waiting", "expired", 1);
    expected.insert("original-expiration".into(), "10".into_field());
    assert_eq!((letter.deaths(), letter.properties.expiration()), (vec![expected], &None));
}

async fn overflow_dead_letters_the_oldest_or_the_newest(cluster: &mut Cluster) {
    let (publisher, consumer) = cluster.clients().await;
    publisher.queue("dead").await;
    for (mode, confirmed, dead, kept) in
        [("drop-head", true, "old", "new"), ("reject-publish-dlx", false, "new", "old")]
    {
        publisher.queue_with(mode, dead_letters_to("dead", table! { "x-max-length" => 1, "x-overflow" => mode })).await;
        publisher.publish("", mode, "old").await;
        assert_eq!(publisher.offer("", mode, "new").await.is_ack(), confirmed);

        let letter = consumer.take("dead").await;
        assert_eq!((letter.body(), letter.deaths()), (dead, vec![death(mode, "maxlen", 1)]));
        assert_eq!(consumer.drain(mode).await, [kept]);
    }
}

async fn a_retry_loop_counts_its_rounds(cluster: &mut Cluster) {
    let (publisher, consumer) = cluster.clients().await;
    publisher.queue_with("jobs", dead_letters_to("wait", table! {})).await;
    publisher.queue_with("wait", dead_letters_to("jobs", table! { "x-message-ttl" => 5 })).await;
    publisher.publish("", "jobs", "stubborn").await;
    let mut jobs = consumer.consume("jobs").await;
    for _ in 0..3 {
        consumer.discard(&jobs.next().await).await;
    }
    let job = jobs.next().await;
    assert_eq!(job.deaths(), [death("wait", "expired", 3), death("jobs", "rejected", 3)]);
    assert_eq!(job.header("x-first-death-queue"), Some("jobs".into_field()));
    assert_eq!(job.header("x-last-death-queue"), Some("wait".into_field()));
}

async fn a_cycle_without_a_rejection_is_cut(cluster: &mut Cluster) {
    let (publisher, consumer) = cluster.clients().await;
    publisher.queue_with("loop", table! { "x-max-length" => 0, "x-dead-letter-exchange" => "amq.fanout" }).await;
    publisher.queue("witness").await;
    publisher.bind("loop", "amq.fanout", "").await;
    publisher.bind("witness", "amq.fanout", "").await;
    let mut witness = consumer.consume("witness").await;
    // A message that went round again would reach the witness in the place of a later one.
    for body in numbers(0..5) {
        publisher.publish("", "loop", &body).await;
        assert_eq!(witness.next().await.body(), body);
    }
}

async fn dead_letters_keep_their_order_in_every_queue(cluster: &mut Cluster) {
    let (publisher, consumer) = cluster.clients().await;
    let queues = publisher.scattered_queues().await;
    publisher.queue_with("source", table! { "x-message-ttl" => 1, "x-dead-letter-exchange" => "amq.fanout" }).await;
    publisher.fill("source", 50).await;
    for queue in &queues {
        assert_eq!(consumer.consume(queue).await.bodies(50).await, numbers(0..50));
    }
}

async fn a_missing_dead_letter_exchange_drops_the_message(cluster: &mut Cluster) {
    let client = cluster.client().await;
    client.queue_with("jobs", table! { "x-dead-letter-exchange" => "missing" }).await;
    client.fill("jobs", 2).await;
    client.discard(&client.take("jobs").await).await;
    assert_eq!(client.drain("jobs").await, ["1"]);
}
