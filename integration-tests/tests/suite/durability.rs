//! What is still there after `kill -9` of every node, and after a clean restart.

use lapin::ExchangeKind;

use crate::harness::*;

in_every_shape!(durable_definitions_survive_a_crash_and_others_do_not,);
also_replicated!(
    confirmed_messages_survive_a_crash_in_order,
    deletions_and_purges_survive_a_crash,
    a_message_that_was_delivered_before_a_crash_is_marked,
    a_clean_restart_keeps_acknowledgements_and_marks_only_what_was_delivered,
    acknowledgements_survive_a_crash_once_a_later_publish_is_confirmed,
    priorities_survive_a_crash,
    expiry_times_survive_a_crash,
    delivery_counts_survive_a_restart,
    length_limits_count_what_was_there_before_a_crash,
    a_backlog_larger_than_the_memory_budget_comes_back_whole,
);

async fn confirmed_messages_survive_a_crash_in_order(cluster: &mut Cluster) {
    let client = cluster.client().await;
    let queues = client.scattered_queues().await;
    let properties = persistent().with_headers(table! { "kept" => true }).with_message_id("m-1".into());
    client.publish_with("amq.fanout", "key", "first", properties.clone()).await;
    cluster.crash().await;
    // What is written after one recovery must come through the next.
    let client = cluster.client().await;
    for queue in &queues {
        client.fill(queue, 20).await;
    }
    cluster.crash().await;

    let client = cluster.client().await;
    for queue in &queues {
        let first = client.take(queue).await;
        assert_eq!((first.exchange.as_str(), first.routing_key.as_str()), ("amq.fanout", "key"));
        assert_eq!((first.body(), &first.properties), ("first", &properties));
        assert_eq!(client.drain(queue).await, numbers(0..20));
    }
}

async fn durable_definitions_survive_a_crash_and_others_do_not(cluster: &mut Cluster) {
    let client = cluster.client().await;
    client.exchange("outer", "topic").await;
    client.exchange("inner", "fanout").await;
    client.bind_exchange("inner", "outer", "order.*").await;
    client.queue_with("orders", table! { "x-max-length" => 5 }).await;
    client.bind("orders", "inner", "").await;
    client.exchange_with("transient", "fanout", Default::default(), table! {}).await;
    client.declare("transient", Default::default(), table! {}).await;
    client.declare("exclusive", QueueDeclareOptions::exclusive(), table! {}).await;
    cluster.crash().await;

    let client = cluster.client().await;
    assert!(client.routes("outer", "order.paid").await && !client.routes("outer", "refund.made").await);
    assert_eq!(client.ready("orders").await, 1);
    for queue in ["transient", "exclusive"] {
        until("a queue that is not durable to go", async || !client.has_queue(queue).await).await;
    }
    assert!(!client.has_exchange("transient").await);
    let redeclare = client.queue_declare("orders".into(), QueueDeclareOptions::durable(), table! {});
    refused(406, "x-max-length", redeclare).await;
}

async fn deletions_and_purges_survive_a_crash(cluster: &mut Cluster) {
    let client = cluster.client().await;
    for queue in ["deleted", "recreated", "purged"] {
        client.queue(queue).await;
        client.fill(queue, 3).await;
    }
    client.delete("deleted").await;
    client.delete("recreated").await;
    client.queue("recreated").await;
    client.purge("purged").await;
    client.publish("", "purged", "after the purge").await;
    client.bind("purged", "amq.direct", "key").await;
    client.unbind("purged", "amq.direct", "key").await;
    client.exchange("events", "topic").await;
    client.exchange_delete("events".into(), Default::default()).await.unwrap();
    cluster.crash().await;

    let client = cluster.client().await;
    assert!(!client.has_queue("deleted").await && !client.routes("amq.direct", "key").await);
    assert!(client.drain("recreated").await.is_empty());
    assert_eq!(client.drain("purged").await, ["after the purge"]);
    client.exchange_declare("events".into(), ExchangeKind::Fanout, Default::default(), table! {}).await.unwrap();
}

async fn a_message_that_was_delivered_before_a_crash_is_marked(cluster: &mut Cluster) {
    let client = cluster.client().await;
    client.queue("jobs").await;
    client.fill("jobs", 1).await;
    assert!(!client.take("jobs").await.redelivered);
    cluster.crash().await;
    assert!(cluster.client().await.take("jobs").await.redelivered);
}

/// Of five messages, acknowledges "0" and "2", holds "1", and leaves the rest ready.
async fn acknowledge_around_a_held_message(cluster: &Cluster) -> Client {
    let client = cluster.client().await;
    client.queue("jobs").await;
    client.fill("jobs", 5).await;
    let jobs = [client.take("jobs").await, client.take("jobs").await, client.take("jobs").await];
    client.ack(&jobs[2]).await;
    client.ack(&jobs[0]).await;
    // Its answer comes from the queue, so the acks have arrived there.
    assert_eq!(client.ready("jobs").await, 2);
    client
}

async fn a_clean_restart_keeps_acknowledgements_and_marks_only_what_was_delivered(cluster: &mut Cluster) {
    let _holder = acknowledge_around_a_held_message(cluster).await;
    cluster.restart().await;
    if cluster.nodes_with("queue").len() > 1 {
        // A get that is made again after a change of leader may be marked.
        cluster.await_preferred_leaders().await;
    }

    let client = cluster.client().await;
    for expected in [("1", true), ("3", false), ("4", false)] {
        let job = client.take("jobs").await;
        assert_eq!((job.body(), job.redelivered), expected);
    }
    assert_eq!(client.ready("jobs").await, 0);
}

async fn acknowledgements_survive_a_crash_once_a_later_publish_is_confirmed(cluster: &mut Cluster) {
    let holder = acknowledge_around_a_held_message(cluster).await;
    holder.publish("", "jobs", "5").await;
    cluster.crash().await;
    assert_eq!(cluster.client().await.drain("jobs").await, ["1", "3", "4", "5"]);
}

async fn priorities_survive_a_crash(cluster: &mut Cluster) {
    let client = cluster.client().await;
    client.queue_with("triage", table! { "x-max-priority" => 9 }).await;
    for (body, priority) in [("1a", 1), ("9a", 9), ("1b", 1), ("4", 4)] {
        client.publish_with("", "triage", body, persistent().with_priority(priority)).await;
    }
    cluster.crash().await;

    let client = cluster.client().await;
    client.publish_with("", "triage", "9b", persistent().with_priority(9)).await;
    assert_eq!(client.drain("triage").await, ["9a", "9b", "4", "1a", "1b"]);
}

async fn expiry_times_survive_a_crash(cluster: &mut Cluster) {
    const TTL: std::time::Duration = std::time::Duration::from_secs(1);
    let client = cluster.client().await;
    client.queue("own-ttl").await;
    client.queue_with("queue-ttl", table! { "x-message-ttl" => TTL.as_millis() as i64 }).await;
    client.publish("", "queue-ttl", "expires").await;
    for (body, ttl) in [("expires", TTL), ("stays", 1000 * TTL)] {
        client
            .publish_with("", "own-ttl", body, persistent().with_expiration(ttl.as_millis().to_string().into()))
            .await;
    }
    let expired = std::time::Instant::now() + TTL;
    cluster.nodes().into_iter().for_each(|node| cluster.kill(node));
    // The time runs out while the broker is down. If a restart began it again, the messages would still be there.
    until("the TTL to run out", async || std::time::Instant::now() > expired).await;
    cluster.launch_all().await;

    let client = cluster.client().await;
    assert!(client.drain("queue-ttl").await.is_empty());
    assert_eq!(client.drain("own-ttl").await, ["stays"]);
}

async fn delivery_counts_survive_a_restart(cluster: &mut Cluster) {
    let client = cluster.client().await;
    client.queue_with("jobs", table! { "x-queue-type" => "quorum" }).await;
    client.fill("jobs", 1).await;
    for _ in 0..3 {
        client.requeue(&client.take("jobs").await).await;
    }
    client.await_ready("jobs", 1).await;
    client.publish("", "jobs", "its confirm follows a sync").await;
    cluster.restart().await;
    cluster.crash().await;

    assert_eq!(cluster.client().await.take("jobs").await.header("x-delivery-count"), Some(3_i64.into()));
}

async fn length_limits_count_what_was_there_before_a_crash(cluster: &mut Cluster) {
    let limits = ["x-max-length", "x-max-length-bytes"];
    let client = cluster.client().await;
    for limit in limits {
        client.queue_with(limit, table! { limit => 3 }).await;
        client.fill(limit, 5).await;
    }
    cluster.crash().await;

    let client = cluster.client().await;
    for limit in limits {
        client.publish("", limit, "5").await;
        assert_eq!(client.drain(limit).await, numbers(3..6), "{limit}");
    }
}

async fn a_backlog_larger_than_the_memory_budget_comes_back_whole(cluster: &mut Cluster) {
    // Twice the budget, and more than one segment.
    const BODIES: u32 = 256;
    cluster.retune("memory_budget", r#""16MiB""#).await;
    let client = cluster.client().await;
    client.queue("backlog").await;
    let body = |number: u32| format!("{number:08}").repeat(16 * 1024);
    let mut confirms = Vec::new();
    for number in 0..BODIES {
        let properties = BasicProperties::default().with_delivery_mode(1 + u8::from(number % 8 == 0));
        confirms.push(client.send("", "backlog", &body(number), properties).await);
    }
    all_confirmed(confirms).await;

    let mut consumer = cluster.raw().await;
    consumer.consume("backlog", true).await;
    for number in 0..BODIES {
        assert!(consumer.delivery().await.1 == body(number), "message {number} differs");
    }
}
