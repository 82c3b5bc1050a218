//! What nodes report of themselves: metrics, health, stages and logs.

use std::collections::BTreeSet;

use crate::harness::*;

in_shapes!([single, split, wide, replicated]: every_message_is_counted_once_whatever_the_shape);
in_shapes!([single, split]: a_consumer_that_does_not_keep_up_is_named_as_the_bottleneck);
in_shapes!([single, replicated]: a_look_at_a_queue_shows_the_order_of_delivery_and_changes_nothing);

const DASHBOARD: &str = include_str!("../../../deploy/monitoring/dashboard.json");
const ALERTS: &str = include_str!("../../../deploy/monitoring/alerts.yaml");

async fn await_health(cluster: &Cluster, node: &str, expected: Value) {
    Http::new(cluster.http(node)).anonymous().await_value("/health/ready", "", expected).await;
}

async fn every_message_is_counted_once_whatever_the_shape(cluster: &mut Cluster) {
    let (publisher, consumer) = cluster.clients().await;
    publisher.queue("jobs").await;
    publisher.queue_with("short", table! {"x-max-length" => 1}).await;
    publisher.exchange("void", "topic").await;
    publisher.fill("jobs", 10).await;
    publisher.fill("short", 3).await;
    for _ in 0..5 {
        publisher.publish("void", "nobody", "dropped").await;
    }
    assert!(!publisher.routes("void", "nobody").await);
    let first = consumer.take("jobs").await;
    consumer.requeue(&first).await;
    consumer.await_ready("jobs", 10).await;
    consumer.prefetch(3).await;
    let mut jobs = consumer.consume("jobs").await;
    for _ in 0..2 {
        consumer.ack(&jobs.next().await).await;
    }

    let totals = [
        ("rabbitmq_global_messages_received_total", 19),
        ("rabbitmq_global_messages_confirmed_total", 19),
        ("rabbitmq_global_messages_routed_total", 13),
        ("rabbitmq_global_messages_unroutable_dropped_total", 5),
        ("rabbitmq_global_messages_unroutable_returned_total", 1),
        ("rabbitmq_global_messages_delivered_total", 6),
        ("rabbitmq_global_messages_delivered_get_manual_ack_total", 1),
        ("rabbitmq_global_messages_redelivered_total", 1),
        ("rabbitmq_global_messages_acknowledged_total", 2),
        ("rabbitmq_global_messages_dead_lettered_maxlen_total", 2),
        ("rabbitmq_queue_messages_ready", 6),
        ("rabbitmq_queue_messages_unacked", 3),
        ("rabbitmq_queues", 2),
        ("rabbitmq_queues_created_total", 2),
        ("rabbitmq_connections", 2),
        ("rabbitmq_channels", 2),
        ("rabbitmq_consumers", 1),
        (r#"warren_stage_items_total{stage="decode"}"#, 19),
        (r#"warren_stage_items_total{stage="deliver"}"#, 6),
        ("warren_ready", cluster.nodes().len() as u64),
    ];
    cluster.await_metrics("/metrics", &totals).await;
    let objects = [
        (r#"rabbitmq_queue_messages_ready{vhost="/",queue="jobs"}"#, 5),
        (r#"rabbitmq_queue_messages_bytes{vhost="/",queue="jobs"}"#, 8),
        (r#"rabbitmq_queue_messages_published_total{queue="jobs"}"#, 10),
        (r#"rabbitmq_queue_messages_acked_total{queue="jobs"}"#, 2),
        (r#"rabbitmq_queue_consumers{queue="jobs"}"#, 1),
        (r#"warren_exchange_messages_routed_total{exchange=""}"#, 13),
        (r#"warren_exchange_messages_routed_total{exchange="void"}"#, 0),
        ("rabbitmq_channel_messages_unacked", 3),
        ("rabbitmq_channel_messages_confirmed_total", 19),
        ("rabbitmq_consumer_prefetch", 3),
    ];
    cluster.await_metrics("/metrics/per-object", &objects).await;

    consumer.disconnect().await;
    publisher.delete("short").await;
    let after = [
        ("rabbitmq_connections_closed_total", 1),
        ("rabbitmq_channels_closed_total", 1),
        ("rabbitmq_queues_deleted_total", 1),
        ("rabbitmq_consumers", 0),
        ("rabbitmq_queue_messages_ready", 8),
        ("rabbitmq_queue_messages_unacked", 0),
    ];
    cluster.await_metrics("/metrics", &after).await;
}

async fn a_consumer_that_does_not_keep_up_is_named_as_the_bottleneck(cluster: &mut Cluster) {
    let (client, api) = (cluster.client().await, cluster.api());
    let front = if cluster.nodes().len() == 1 { "warren" } else { "front-1" };
    client.queue("jobs").await;
    client.fill("jobs", 300).await;
    api.await_value("/api/warren/stages", "/bottleneck", Value::Null).await;
    client.prefetch(1).await;
    let _jobs = client.consume("jobs").await;
    let reason = "299 messages wait for consumers that are at their prefetch limit";
    api.await_value("/api/warren/stages", "/bottleneck", json!({"node": front, "stage": "deliver", "reason": reason}))
        .await;
    client.purge("jobs").await;
    api.await_value("/api/warren/stages", "/bottleneck", Value::Null).await;
}

/// The key, size and redelivered flag of each of a queue's first messages.
async fn look(cluster: &Cluster, queue: &str, count: u32) -> Vec<(String, u64, bool)> {
    let (api, path) = (cluster.api(), format!("/api/warren/messages/%2F/{queue}?count={count}"));
    let reply =
        until_some("a look", async || Some(api.send("GET", &path, Value::Null).await).filter(|it| it.status == 200))
            .await;
    let summary = |it: &Value| {
        (it["routing_key"].as_str().unwrap().into(), it["payload_bytes"].as_u64().unwrap(), it["redelivered"] == true)
    };
    reply.json().as_array().unwrap().iter().map(summary).collect()
}

async fn a_look_at_a_queue_shows_the_order_of_delivery_and_changes_nothing(cluster: &mut Cluster) {
    let queues = [("ranked", table! {"x-max-priority" => 9}), ("quorum", table! {"x-queue-type" => "quorum"})];
    let client = cluster.client().await;
    for (queue, arguments) in queues.clone() {
        client.queue_with(queue, arguments).await;
        client.bind(queue, "amq.fanout", "").await;
    }
    for number in 0..12 {
        let (body, properties) = ("x".repeat(40_000 + number), persistent().with_priority([0, 9, 9][number % 3]));
        client.publish_with("amq.fanout", &number.to_string(), &body, properties).await;
    }
    // The messages are then on disk alone.
    cluster.restart().await;
    // A new leader starts a quorum queue's order afresh.
    if cluster.nodes_with("queue").len() > 1 {
        cluster.await_preferred_leaders().await;
    }
    let client = cluster.client().await;
    for (queue, _) in queues {
        assert_eq!(look(cluster, queue, 100).await.len(), 12);
        client.requeue(&client.take(queue).await).await;
        client.await_ready(queue, 12).await;
        let seen = look(cluster, queue, 100).await;
        assert!(seen[0].2 && seen[..5] == look(cluster, queue, 5).await, "{seen:?}");
        for expected in seen {
            let Message(it) = client.take(queue).await;
            assert_eq!((it.routing_key.to_string(), it.data.len() as u64, it.redelivered), expected, "{queue}");
        }
        assert_eq!(look(cluster, queue, 100).await, []);
    }
}

#[tokio::test]
async fn answers_that_take_several_slices_miss_nothing() {
    let cluster = Cluster::start(Shape::split()).await;
    let (client, api) = (cluster.client().await, cluster.api());
    let names = numbers(0..1200);
    let queues = names.iter().map(|name| json!({"vhost": "/", "name": name, "durable": true}));
    let binding = |name| json!({"vhost": "/", "source": "amq.fanout", "destination": name, "destination_type": "queue", "routing_key": ""});
    api.post(
        "/api/definitions",
        json!({"queues": Vec::from_iter(queues), "bindings": Vec::from_iter(names.iter().map(binding))}),
    )
    .await;
    for round in 1..=2 {
        client.publish("amq.fanout", "", "to all").await;
        assert_eq!(api.get("/api/overview").await["queue_totals"]["messages"], 1200 * round);
    }
    let mut idle = Vec::new();
    for _ in 0..600 {
        idle.push(cluster.raw().await);
    }
    assert_eq!(cluster.scrape("front-1", "/metrics").await.sum("rabbitmq_connections"), 601.0);
    assert_eq!(api.get("/api/channels?columns=name").await.as_array().unwrap().len(), 601);
}

#[tokio::test]
async fn a_replicated_cluster_exports_all_that_the_dashboard_and_the_alerts_name_and_follows_a_failover() {
    let mut cluster = Cluster::start(Shape::replicated()).await;
    let client = cluster.client().await;
    client.queue("jobs").await;
    client.fill("jobs", 7).await;
    cluster.await_whole().await;
    let mut exported = BTreeSet::new();
    for node in cluster.nodes() {
        exported.extend(cluster.scrape(node, "/metrics").await.names().map(String::from));
    }
    serde_json::from_str::<Value>(DASHBOARD).unwrap();
    for (file, least) in [(DASHBOARD, 30), (ALERTS, 15)] {
        let words = file.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
        let is_metric = |word: &&str| ["rabbitmq_", "warren_", "process_"].iter().any(|start| word.starts_with(start));
        let named = BTreeSet::from_iter(words.filter(is_metric).filter(|&word| word != "rabbitmq_node"));
        assert!(named.len() >= least, "{named:?}");
        assert_eq!(Vec::from_iter(named.into_iter().filter(|&name| !exported.contains(name))), [""; 0]);
    }

    let Home { leader, followers } = cluster.home().await;
    cluster.kill(leader);
    client.fill("jobs", 3).await;
    cluster.api().await_value("/api/queues/%2F/jobs", "/messages_ready", json!(10)).await;
    cluster.api().await_value("/api/overview", "/queue_totals/messages_ready", json!(10)).await;
    let lag = format!(r#"warren_partition_replica_lag_entries{{replica="{leader}"}}"#);
    until("the new leader to miss the old one", async || {
        let (first, second) =
            (cluster.scrape(followers[0], "/metrics").await, cluster.scrape(followers[1], "/metrics").await);
        first.values(&lag).chain(second.values(&lag)).any(|entries| entries > 0.0)
            && first.sum("rabbitmq_unreachable_cluster_peers_count") == 1.0
    })
    .await;
}

#[tokio::test]
async fn counts_and_health_tell_the_truth_while_nodes_are_frozen_or_gone() {
    let mut cluster =
        Cluster::start(Shape::split().and("catalog-1", &["catalog"]).and("catalog-2", &["catalog"])).await;
    let (client, api) = (cluster.client().await, cluster.api());
    client.queue("jobs").await;
    client.fill("jobs", 12).await;
    api.await_value("/api/queues/%2F/jobs", "/messages", json!(12)).await;
    let sent = cluster.scrape("router-1", "/metrics").await;
    assert_eq!(sent.sum(r#"warren_link_received_messages_total{peer="front-1"}"#), 12.0);
    assert_eq!(sent.sum(r#"warren_link_sent_messages_total{peer="queue-1"}"#), 12.0);
    for node in cluster.nodes() {
        await_health(&cluster, node, json!({"status": "ok"})).await;
    }

    cluster.process("queue-1").freeze();
    let stages = api.get("/api/warren/stages").await;
    let node = stages["nodes"].as_array().unwrap().iter().find(|node| node["name"] == "queue-1").unwrap();
    assert_ne!(node["state"], "up");
    assert_eq!((&stages["totals"]["messages"]["ready"], &stages["queues"][0]["stale"]), (&json!(12), &json!(true)));
    assert_eq!(api.get("/api/queues/%2F/jobs").await["messages"], 12);
    cluster.process("queue-1").thaw();
    api.await_value("/api/warren/stages", "/queues/0/stale", json!(false)).await;

    cluster.kill("router-1");
    await_health(&cluster, "front-1", json!({"status": "failed", "reason": "it reaches no router"})).await;
    assert_eq!(api.anonymous().status("GET", "/health/live", Value::Null).await, 200);
    let mut health = cluster.start_admin("health front-1");
    assert!(!health.exit().await.success() && health.stderr().contains("it reaches no router"));
    cluster.launch("router-1");
    await_health(&cluster, "front-1", json!({"status": "ok"})).await;
    cluster.admin("health front-1").await;
}

#[tokio::test]
async fn only_monitoring_users_see_names_in_metrics_and_any_name_stays_a_label() {
    let cluster = Cluster::start(Shape::split()).await;
    let (client, api) = (cluster.client().await, cluster.api());
    client.queue(r#"a"} 1\b"#).await;
    api.put("/api/vhosts/other", json!({})).await;
    api.put("/api/queues/other/elsewhere", json!({"durable": true})).await;
    for tag in ["management", "monitoring"] {
        api.put(&format!("/api/users/{tag}"), json!({"password": "secret", "tags": tag})).await;
    }
    let detailed = "/metrics/detailed?family=queue_coarse_metrics&vhost=%2F";
    for node in cluster.nodes() {
        let http = Http::new(cluster.http(node));
        let open = http.anonymous().send("GET", "/metrics", Value::Null).await;
        assert!(open.status == 200 && !open.text.contains("vhost") && !open.text.contains("elsewhere"), "{open:?}");
        for path in ["/metrics/per-object", detailed] {
            let watcher = http.as_user("monitoring", "secret");
            until("the user to be known", async || watcher.status("GET", path, Value::Null).await == 200).await;
            for stranger in
                [http.anonymous(), http.as_user("management", "secret"), http.as_user("monitoring", "wrong")]
            {
                assert_eq!(stranger.status("GET", path, Value::Null).await, 401, "{node} {path}");
            }
        }
    }
    let metrics = cluster.scrape("queue-1", detailed).await;
    assert_eq!(metrics.sum(r#"rabbitmq_detailed_queue_messages{vhost="/",queue="a\"} 1\\b"}"#), 0.0);
    assert_eq!(metrics.names().count(), 4, "{metrics:?}");
}

#[tokio::test]
async fn a_log_in_json_is_one_object_a_line_marked_with_its_node_to_the_last() {
    let cluster = Cluster::prepare(Shape::split());
    let mut up = cluster.start_admin("cluster up --log-format json");
    until("the front to open", async || up.stdout().contains("Warren is ready")).await;
    let intruder = Http::new(cluster.http("front-1")).as_user("eve\"}\n{", "guess");
    assert_eq!(intruder.status("GET", "/api/overview", Value::Null).await, 401);
    let mut second = cluster.start_admin("node front-1 --log-format json");
    assert!(!second.exit().await.success());
    up.signal(Signal::TERM);
    assert!(up.exit().await.success());

    let parse = |log: String| Vec::from_iter(log.lines().map(|line| serde_json::from_str::<Value>(line).expect(line)));
    let lines = parse(up.stderr());
    assert!(lines.iter().all(|line| line["timestamp"].is_string() && line["message"].is_string()), "{lines:?}");
    let is_refusal =
        |line: &&Value| line["level"] == "WARN" && line["user"].as_str().is_some_and(|it| it.contains("eve"));
    assert_eq!(lines.iter().find(is_refusal).expect("a refusal")["node"], "front-1");
    let last = parse(second.stderr()).pop().unwrap();
    assert!(last["level"] == "ERROR" && last["message"].as_str().unwrap().contains("cannot listen"), "{last}");
}
