//! One role fails, and the others carry on.

use crate::harness::*;

in_shapes!([split, wide]:
    publishes_wait_out_a_router_crash_and_arrive_once_in_order,
    clients_stay_connected_through_a_queue_node_crash,
    a_crashed_front_gives_up_its_deliveries_and_exclusive_queues,
    a_dead_letter_waits_for_a_router_even_through_a_crash,
);
in_shapes!([wide]: one_router_is_enough, queues_on_other_nodes_outlive_a_queue_node);

/// Publishes "0" to "299" to "jobs" while `role` crashes with some of them on their way.
async fn publish_through_a_crash(cluster: &mut Cluster, publisher: &Client, role: &str) {
    let mut confirms = Vec::new();
    for number in 0..300 {
        if number == 150 {
            cluster.nodes_with(role).into_iter().for_each(|node| cluster.kill(node));
        }
        confirms.push(publisher.send("", "jobs", &number.to_string(), persistent()).await);
    }
    cluster.launch_all().await;
    all_confirmed(confirms).await;
}

async fn publishes_wait_out_a_router_crash_and_arrive_once_in_order(cluster: &mut Cluster) {
    let (publisher, consumer) = cluster.clients().await;
    publisher.queue("jobs").await;
    publish_through_a_crash(cluster, &publisher, "router").await;
    assert_eq!(consumer.drain("jobs").await, numbers(0..300));
}

async fn clients_stay_connected_through_a_queue_node_crash(cluster: &mut Cluster) {
    let (publisher, consumer) = cluster.clients().await;
    publisher.queue("jobs").await;
    publisher.queue("watched").await;
    let mut watched = consumer.consume("watched").await;
    publisher.publish("", "watched", "held").await;
    let held = watched.next().await;

    publish_through_a_crash(cluster, &publisher, "queue").await;
    assert_eq!(consumer.drain("jobs").await, numbers(0..300));
    let again = watched.next().await;
    assert_eq!((again.body(), again.redelivered), ("held", true));
    consumer.ack(&held).await;
    consumer.ack(&again).await;
    publisher.publish("", "watched", "new").await;
    assert_eq!(watched.next().await.body(), "new");
}

async fn a_crashed_front_gives_up_its_deliveries_and_exclusive_queues(cluster: &mut Cluster) {
    let client = cluster.client().await;
    client.declare("private", QueueDeclareOptions::exclusive(), table! {}).await;
    client.queue("jobs").await;
    client.fill("jobs", 3).await;
    let mut jobs = client.consume("jobs").await;
    jobs.bodies(3).await;
    cluster.crash_role("front").await;

    let client = cluster.client().await;
    client.await_ready("jobs", 3).await;
    assert_eq!(client.inspect("jobs").await.consumer_count(), 0);
    assert!(client.take("jobs").await.redelivered);
    until("the exclusive queue to go", async || !client.has_queue("private").await).await;
}

async fn a_dead_letter_waits_for_a_router_even_through_a_crash(cluster: &mut Cluster) {
    let client = cluster.client().await;
    client.queue("dead").await;
    client.queue_with("jobs", dead_letters_to("dead", table! { "x-message-ttl" => 300 })).await;
    client.fill("jobs", 3).await;
    cluster.nodes_with("router").into_iter().for_each(|node| cluster.kill(node));
    client.await_ready("jobs", 0).await;
    cluster.crash_role("queue").await;

    assert_eq!(cluster.client().await.consume("dead").await.bodies(3).await, numbers(0..3));
}

async fn one_router_is_enough(cluster: &mut Cluster) {
    let (first, second) = cluster.clients().await;
    first.queue("jobs").await;
    for router in cluster.nodes_with("router") {
        cluster.kill(router);
        for publisher in [&first, &second] {
            publisher.fill("jobs", 20).await;
            assert_eq!(publisher.drain("jobs").await, numbers(0..20));
        }
        cluster.launch(router);
    }
}

/// This also shows that `scattered_queues`, on which other tests rely, does use both queue nodes.
async fn queues_on_other_nodes_outlive_a_queue_node(cluster: &mut Cluster) {
    let client = cluster.client().await;
    let queues = client.scattered_queues().await;
    cluster.kill("queue-2");
    let mut publishers = Vec::new();
    for queue in &queues {
        let publisher = cluster.client().await;
        publishers.push((tokio::spawn(publisher.send("", queue, "job", persistent()).await), publisher));
    }
    let confirmed = || publishers.iter().filter(|(confirm, _)| confirm.is_finished()).count();
    until("confirms from the surviving node", async || confirmed() > 0).await;
    for _ in 0..50 {
        assert!(!client.routes("", "nowhere").await);
    }
    assert!(confirmed() < queues.len(), "no queue was on the node that is down");

    cluster.launch("queue-2");
    for ((confirm, _publisher), queue) in publishers.into_iter().zip(&queues) {
        assert!(step("a confirm", confirm).await.unwrap().unwrap().is_ack());
        assert_eq!(client.drain(queue).await, ["job"]);
    }
}
