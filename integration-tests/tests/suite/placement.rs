//! Which nodes a queue and a flow end up on, as the bytes on their sockets show.

use std::collections::BTreeSet;

use crate::harness::*;

in_shapes!([wide]: a_new_queue_goes_to_the_node_with_the_fewest);

/// Declares a queue, and gives its nodes.
async fn place(cluster: &Cluster, client: &Client, queue: &str) -> Vec<&'static str> {
    client.queue(queue).await;
    cluster.trace(client, queue, "queue").await
}

/// The routers that new connections to this front use, once `count` have been seen.
async fn routers_of(cluster: &Cluster, front: &str, count: usize) -> Vec<&'static str> {
    const CONNECTIONS: usize = 6;
    let (mut routers, mut connections) = (BTreeSet::new(), 0);
    until("connections to spread over routers", async || {
        routers.extend(cluster.trace(&Client::connect(cluster.amqp(front)).await, "jobs", "router").await);
        connections += 1;
        connections >= CONNECTIONS && routers.len() >= count
    })
    .await;
    routers.into_iter().collect()
}

async fn a_new_queue_goes_to_the_node_with_the_fewest(cluster: &mut Cluster) {
    let client = cluster.client().await;
    let mut on_second = Vec::new();
    for queue in numbers(0..6) {
        if place(cluster, &client, &queue).await == ["queue-2"] {
            on_second.push(queue);
        }
    }
    assert_eq!(on_second.len(), 3);

    for queue in &on_second {
        client.delete(queue).await;
    }
    for queue in numbers(6..9) {
        assert_eq!(place(cluster, &client, &queue).await, ["queue-2"]);
    }
}

#[tokio::test]
async fn the_first_matching_rule_pins_a_queue_to_nodes_or_labels() {
    let shape = Shape::split()
        .and("queue-2", &["queue"])
        .and("queue-3", &["queue"])
        .set("queue-2", "labels", "['ssd']")
        .set("queue-3", "labels", "['ssd', 'large']")
        .tuned("replicas", "1")
        .rule("vhost = 'elsewhere'\nqueues = '*'\nnodes = ['queue-3']")
        .rule("queues = 'orders.*.urgent'\nnodes = ['queue-1']")
        .rule("vhost = '/'\nqueues = 'orders.*'\nlabels = ['ssd']")
        .rule("queues = '*.archive'\nlabels = ['ssd', 'large']");
    let mut cluster = Cluster::start(shape).await;
    let client = cluster.client().await;

    for (queue, node) in [
        ("a.archive", "queue-3"),
        ("b.archive", "queue-3"),
        ("c.archive", "queue-3"),
        // Load decides among the nodes that a rule allows.
        ("orders.archive", "queue-2"),
        ("orders.eu", "queue-2"),
        ("orders.eu.urgent", "queue-1"),
        ("no rule", "queue-1"),
    ] {
        assert_eq!(place(&cluster, &client, queue).await, [node], "{queue}");
    }
    cluster.assert_healthy();
}

#[tokio::test]
async fn a_front_spreads_its_flows_over_its_own_routers_only() {
    let shape = Shape::split()
        .and("front-2", &["front"])
        .and("router-2", &["router"])
        .and("router-3", &["router"])
        .set("front-1", "routers", "['router-2', 'router-3']");
    let mut cluster = Cluster::start(shape).await;
    cluster.client().await.queue("jobs").await;

    assert_eq!(routers_of(&cluster, "front-2", 3).await, ["router-1", "router-2", "router-3"]);
    assert_eq!(routers_of(&cluster, "front-1", 2).await, ["router-2", "router-3"]);
    cluster.kill("router-2");
    assert_eq!(routers_of(&cluster, "front-1", 1).await, ["router-3"]);
    cluster.assert_healthy();
}

#[tokio::test]
async fn a_front_prefers_the_router_in_its_own_process() {
    let shape = Shape::of(&[("edge", &["front", "router"]), ("router", &["router"]), ("queue", &["queue", "catalog"])]);
    let cluster = Cluster::start(shape).await;
    cluster.client().await.queue("jobs").await;
    assert!(routers_of(&cluster, "edge", 0).await.is_empty());
    assert_eq!(cluster.trace(&cluster.client().await, "jobs", "queue").await, ["queue"]);
}
