//! Policies, set over HTTP, on queues and exchanges that are in use.

use crate::harness::*;

crate::in_shapes!([single, replicated]: live_queues_and_exchanges_follow_their_policies);

/// Sets the policy that is named for the one thing that it applies to.
async fn govern(cluster: &Cluster, kind: &str, name: &str, definition: Value) {
    let policy = json!({"pattern": format!("^{name}$"), "definition": definition});
    cluster.last_api().put(&format!("/api/{kind}/%2F/{name}"), policy).await;
}

async fn live_queues_and_exchanges_follow_their_policies(cluster: &mut Cluster) {
    lower_limits_drop_the_oldest_and_an_operators_bound_prevails(cluster).await;
    an_exchange_gains_and_loses_an_alternate(cluster).await;
    a_delivery_that_is_out_comes_under_a_new_timeout(cluster).await;
    a_quorum_queue_takes_a_delivery_limit_and_an_unused_queue_expires(cluster).await;
    a_ttl_spares_older_messages_even_after_a_crash(cluster).await;
}

async fn lower_limits_drop_the_oldest_and_an_operators_bound_prevails(cluster: &Cluster) {
    let client = cluster.client().await;
    client.queue("dead").await;
    client.queue("capped").await;
    client.fill("capped", 10).await;
    let cap = json!({"max-length": 6, "dead-letter-exchange": "", "dead-letter-routing-key": "dead"});
    govern(cluster, "policies", "capped", cap).await;
    client.await_ready("dead", 4).await;
    govern(cluster, "operator-policies", "capped", json!({"max-length": 8, "max-length-bytes": 3})).await;
    client.await_ready("dead", 7).await;
    assert_eq!(client.drain("dead").await, numbers(0..7));
    let queue = cluster.api().get("/api/queues/%2F/capped").await;
    let shown = [&queue["policy"], &queue["operator_policy"], &queue["effective_policy_definition"]["max-length"]];
    assert_eq!(shown, [&json!("capped"), &json!("capped"), &json!(6)]);

    govern(cluster, "operator-policies", "capped", json!({"max-length": 3, "overflow": "reject-publish"})).await;
    assert!(client.offer("", "capped", "refused").await.is_nack());
    cluster.last_api().delete("/api/operator-policies/%2F/capped").await;
    client.queue("capped").await;
    client.publish("", "capped", "10").await;
    assert_eq!(client.drain("capped").await, numbers(7..11));
}

async fn an_exchange_gains_and_loses_an_alternate(cluster: &Cluster) {
    let client = cluster.client().await;
    client.exchange("events", "topic").await;
    client.queue("unrouted").await;
    client.bind("unrouted", "amq.fanout", "").await;
    assert!(!client.routes("events", "key").await);
    govern(cluster, "policies", "events", json!({"alternate-exchange": "amq.fanout"})).await;
    assert!(client.routes("events", "key").await);
    cluster.last_api().delete("/api/policies/%2F/events").await;
    assert!(!client.routes("events", "key").await);
    assert_eq!(client.ready("unrouted").await, 1);
}

async fn a_delivery_that_is_out_comes_under_a_new_timeout(cluster: &Cluster) {
    let (client, mut raw) = (cluster.client().await, cluster.raw().await);
    client.queue("slow").await;
    client.fill("slow", 1).await;
    raw.consume("slow", false).await;
    raw.delivery().await;
    govern(cluster, "policies", "slow", json!({"consumer-timeout": 1})).await;
    assert!(raw.expect_channel_close(406).await.contains("Timeout value used: 1 ms"));
}

async fn a_quorum_queue_takes_a_delivery_limit_and_an_unused_queue_expires(cluster: &Cluster) {
    let client = cluster.client().await;
    client.queue_with("jobs", dead_letters_to("dead", table! { "x-queue-type" => "quorum" })).await;
    client.publish("", "jobs", "poison").await;
    govern(cluster, "policies", "jobs", json!({"delivery-limit": 0})).await;
    client.requeue(&client.take("jobs").await).await;
    client.await_ready("dead", 1).await;

    govern(cluster, "policies", "jobs", json!({"expires": 1})).await;
    until("the queue to expire", async || {
        cluster.api().status("GET", "/api/queues/%2F/jobs", Value::Null).await == 404
    })
    .await;
}

async fn a_ttl_spares_older_messages_even_after_a_crash(cluster: &mut Cluster) {
    let client = cluster.client().await;
    client.queue("brief").await;
    client.publish("", "brief", "before").await;
    govern(cluster, "policies", "brief", json!({"message-ttl": 0})).await;
    client.publish("", "brief", "during").await;
    cluster.last_api().delete("/api/policies/%2F/brief").await;
    client.publish("", "brief", "after").await;
    cluster.crash().await;
    assert_eq!(cluster.client().await.drain("brief").await, ["before", "after"]);
}
